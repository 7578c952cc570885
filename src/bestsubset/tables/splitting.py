"""UTF-8 text, split into records and into columns of cells."""

import csv
import io
from collections.abc import Collection, Iterable, Iterator
from itertools import islice

import pyarrow as pa
import pyarrow.csv

from bestsubset.errors import InputError
from bestsubset.tables.cells import Cells
from bestsubset.tables.layout import Layout, Record, filled
from bestsubset.tables.table import quoted

MOST_FILE_COLUMNS = 500_000

_HEAD_ROWS = 100
_HEAD_BYTES = 1 << 20


def lines_of(text: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(text), "utf-8", newline="")


def as_csv(records: Iterable[Iterable[object]]) -> bytes:
    buffer = io.StringIO()
    csv.writer(buffer).writerows(records)
    return buffer.getvalue().encode()


def head_records(text: bytes, sep: str, skipped: int) -> tuple[list[Record], list[int]]:
    """The first records, and the byte at which each ends."""
    records: list[Record] = []
    ends: list[int] = []
    position = used = 0

    def counted() -> Iterator[str]:
        nonlocal position
        for line in lines_of(text):
            if len(line.split(None if sep == " " else sep, MOST_FILE_COLUMNS)) > MOST_FILE_COLUMNS:
                raise InputError(f"it has more than {MOST_FILE_COLUMNS:,} columns, the limit")
            position += len(line.encode())
            yield line

    for _, record in _records(counted(), sep):
        records.append(record)
        ends.append(position)
        used += len(records) > skipped and filled(record) > 0
        if used >= _HEAD_ROWS or (position > _HEAD_BYTES and used > 8):
            break
    return records, ends


def split_evenly(
    body: bytes | memoryview, sep: str, width: int, floats: Collection[int] = (), mark: str = "."
) -> list[Cells] | None:
    """The columns, if every row has this many fields and the `floats` columns hold only numbers."""
    types = {str(n): pa.float64() if n in floats else pa.string() for n in range(width)}
    # Long pieces of each column keep a wide file quick.
    block_size = min(max(1 << 21, width << 14), 1 << 29)
    try:
        return pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(body)),
            pyarrow.csv.ReadOptions(column_names=list(types), block_size=block_size),
            pyarrow.csv.ParseOptions(
                delimiter=sep, newlines_in_values=True, ignore_empty_lines=width > 1
            ),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                decimal_point=mark,
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        ).columns
    except pa.ArrowInvalid:
        return None


def split_unevenly(text: bytes, end: int, sep: str, layout: Layout) -> list[Cells]:
    """Slower, but rows may differ by empty fields at their end, and a bad line is named."""
    width, named = len(layout.names), filled(layout.names)

    def even_records() -> Iterator[Record]:
        for line, record in islice(_records(lines_of(text[:end]), sep), layout.first, None):
            if not (used := filled(record)):
                # An empty line is a row only in a table of one column.
                yield from [[""] * width] * (len(record) > 1 or width == 1)
                continue
            if runs_on(record[-1], text, end):
                raise InputError(f"line {line:,} opens a quote that is never closed")
            if used > width or len(record) < named:
                raise InputError(
                    f"line {line:,} has {len(record):,} fields where the header has {named:,}, "
                    f"split at {sep!r}: {quoted(sep.join(record))}; mend that line, or give --sep "
                    "or --skip-rows"
                )
            yield record[:width] + [""] * (width - len(record))

    columns = split_evenly(as_csv(even_records()), ",", width)
    if columns is None:
        raise InputError("it has column names but no rows")
    return columns


def runs_on(cell: object, text: bytes, end: int) -> bool:
    """Whether a row's last cell is a quote left open, which took in the rest of the file."""
    if not isinstance(cell, str) or not ("\n" in cell or "\r" in cell):
        return False
    tail = text[max(end - 100_000, 0) : end].decode(errors="ignore")
    return cell.strip().splitlines()[-1:] == tail.strip().splitlines()[-1:]


def _records(lines: Iterable[str], sep: str) -> Iterator[tuple[int, Record]]:
    """Each record, with the line that it starts on."""
    if sep == " ":
        lines = (line.replace("\t", " ").strip(" \r\n") + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=sep, skipinitialspace=True)
    line = 1
    try:
        for record in reader:
            yield line, record
            line = reader.line_num + 1
    except csv.Error:
        raise InputError(f"line {line:,} has a field that does not end; check its quotes") from None
