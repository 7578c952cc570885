"""Delimited text: its encoding, its separator, and its fields."""

import codecs
import csv
import io
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bestsubset.errors import Message, quoted
from bestsubset.tables.cells import Cells, contains, without
from bestsubset.tables.layout import HEAD_ROWS, Fields, as_dataset, filled, find_header, is_remark
from bestsubset.tables.table import Dataset, ReadOptions, Unreadable

MOST_FILE_COLUMNS = 500_000

_HEAD_BYTES = 1 << 20
_WIDE, _SHORT = 5000, 50  # columns, and lines
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_SNIFFED_LINES = 30
_SNIFFED_CHARACTERS = 1000  # of each line


def split_delimited(raw: bytes, options: ReadOptions) -> Callable[[], Dataset]:
    """Split the text, and return a function that makes the table without keeping `raw`."""
    notes: list[str] = []
    text = as_utf8(raw, options.encoding, notes)
    if announced := re.match(rb'"?sep=([\t -~])"?[\r\n]', text):
        sep = options.sep or announced[1].decode()
        options = replace(options, sep=sep, skip_rows=options.skip_rows or 1)
    sep = options.sep or _separator(text, options.skip_rows or 0)
    options = replace(options, sep=sep)
    head, starts = _head(text, sep, options.skip_rows or 0)
    names, first = find_header(head, options, notes)
    body = list(filter(filled, head[first:]))
    start, width = starts[first], len(body[0])
    end = _end_of_rows(text, start, sep, notes) if width > 1 else len(text)

    columns, mark = None, "."
    if sep != " " and width >= filled(names) and f'{sep} "'.encode() not in text[: starts[-1]]:
        split = partial(_split, text, sep, width, start=start, end=end)
        if width > _WIDE and sum(text.count(mark, start, end) for mark in b"\r\n") < _SHORT:
            split = partial(_split_by_rows, text[start:end], width, options)
        floats, mark = _fractions(body, options)
        floats -= {place for place, name in enumerate(names) if name in options.levels}
        columns = split(floats, mark) if floats else None
        columns = columns or split()
    if not columns or not _fit_header(columns, len(names), text, end):
        columns = _split(_with_even_rows(text, end, sep, names, first), ",", len(names))
    if not columns:
        raise Unreadable("it has column names but no rows")
    return partial(as_dataset, names, columns, options, notes, mark)


def as_utf8(raw: bytes, encoding: str | None, notes: list[str]) -> bytes:
    if encoding is None and raw.isascii() and b"\0" not in raw[:4]:
        return raw
    import chardet

    name = encoding
    name = name or chardet.detect(raw, max_bytes=len(raw), include_encodings=_ENCODINGS)["encoding"]
    if name is None:
        raise Unreadable(
            Message("it is not text, or a known kind of table; for text, give `encoding`")
        )
    try:
        text = raw.decode(name).encode().removeprefix(codecs.BOM_UTF8)
    except LookupError:
        raise Unreadable(f"there is no text encoding {quoted(name)}") from None
    except UnicodeError:
        raise Unreadable("it is not {} text; give its `encoding`", name) from None
    if encoding is None and not name.lower().startswith(("utf", "ascii")):
        notes.append(Message("Read the text as {} (`encoding` sets another).", name))
    return text


def _separator(text: bytes, skipped: int) -> str:
    lines = filter(str.strip, islice(_lines(text), skipped, None))
    sample = [
        re.sub("[ \0]+", " ", line[:_SNIFFED_CHARACTERS]).strip(" \r\n")
        for line in islice(lines, _SNIFFED_LINES)
    ]
    # Where tabs and spaces both set columns apart, only the count of words is regular.
    regular = len({len(line.split()) for line in sample}) == 1
    mixed = any((" " in line and "\t" in line) or "\t\t" in line for line in sample)
    if regular and mixed and len({line.count("\t") for line in sample}) > 1:
        sample = [" ".join(line.split()) for line in sample]
    # A lone column of names such as `New York` is not split.
    choices = [",", ";", "\t", "|"]
    if sample and " " in sample[0]:
        choices.append(" ")
    joined = "\n".join(sample)
    if not any(rival in joined for rival in choices[1:]):
        return ","
    import clevercsv  # slow to load

    dialect = clevercsv.Sniffer().sniff(joined, delimiters=choices)
    return (dialect and dialect.delimiter) or ","


def _end_of_rows(text: bytes, start: int, sep: str, notes: list[str]) -> int:
    """Return where the rows end, and note each line of prose below them."""
    end, place = len(text), len(notes)
    for line in reversed(text[max(start, end - 5000) :].splitlines(keepends=True)[1:]):
        remark = line.decode().strip()
        if sep.encode() in line or '"' in remark or (remark and not is_remark(remark)):
            break
        end -= len(line)
        if remark:
            notes.insert(place, f"Skipped the remark {quoted(remark)} under the table.")
    return end


def _fractions(body: list[Fields], options: ReadOptions) -> tuple[set[int], str]:
    """Find the columns that start with fractions beyond doubt, and their decimal mark.

    They can be read as numbers straight away, which halves the time and memory of a large file.
    """
    if options.na:
        return set(), "."
    rows = (row for row in body if len(row) == len(body[0]))
    columns = ["\n".join(cells) for cells in zip(*rows, strict=True)]
    for mark in (options.decimal or ".,").replace(options.sep or "", ""):
        plain = re.compile(rf"[-+\deE\n{mark}]*")
        sure = re.compile(rf"^-?0[{mark}]|[{mark}](\d\d?|\d{{4,}})$", re.MULTILINE)
        twice = re.compile(rf"[{mark}]\d*[{mark}]")
        if floats := {
            place
            for place, cells in enumerate(columns)
            if plain.fullmatch(cells) and sure.search(cells) and not twice.search(cells)
        }:
            return floats, mark
    return set(), "."


def _fit_header(columns: list[Cells], names: int, text: bytes, end: int) -> bool:
    """Whether the columns beyond the header are empty, and every quote was closed."""
    if any(cells.null_count < len(cells) for cells in columns[names:]):
        return False
    return len(columns[-1]) > 0 and not _is_open_quote(columns[-1][-1].as_py(), text, end)


def _lines(text: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(text), "utf-8", newline="")


def _head(text: bytes, sep: str, skipped: int) -> tuple[list[Fields], list[int]]:
    """Return the first records, and the bytes at which they start and the last one ends."""
    records, starts = [], [0]
    position = used = 0

    def counted() -> Iterator[str]:
        nonlocal position
        for line in _lines(text):
            if len(line.split(None if sep == " " else sep, MOST_FILE_COLUMNS)) > MOST_FILE_COLUMNS:
                raise Unreadable(f"it has more than {MOST_FILE_COLUMNS:,} columns, the limit")
            position += len(line.encode())
            yield line

    for _, record in _records(counted(), sep):
        records.append(record)
        starts.append(position)
        used += len(records) > skipped and filled(record) > 0
        if used >= HEAD_ROWS or (position > _HEAD_BYTES and used > 8):
            break
    return records, starts


def _split(
    text: bytes,
    sep: str,
    width: int,
    floats: Collection[int] = (),
    mark: str = ".",
    start: int = 0,
    end: int | None = None,
) -> list[Cells] | None:
    """Return the columns, if every row has this many fields and `floats` hold only numbers."""
    types = {str(n): pa.float64() if n in floats else pa.string() for n in range(width)}
    # Long pieces of each column keep a wide file quick.
    block_size = min(max(1 << 21, width << 14), 1 << 29)
    # Only quotes can hold a line break, and allowing for one costs a pass over the whole text.
    has_quotes = text.find(b'"', start, end) >= 0
    try:
        return pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(memoryview(text)[start:end])),
            pyarrow.csv.ReadOptions(column_names=list(types), block_size=block_size),
            pyarrow.csv.ParseOptions(
                delimiter=sep, newlines_in_values=has_quotes, ignore_empty_lines=width > 1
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


def _split_by_rows(
    text: bytes, width: int, options: ReadOptions, floats: Collection[int] = (), mark: str = "."
) -> list[Cells] | None:
    """Split a wide, short table, as `_split` does. Arrow's reader takes 5 kB for each column."""
    try:
        rows = [
            pa.array(row) for row in csv.reader(_lines(text), delimiter=options.sep or ",") if row
        ]
    except csv.Error:
        return None
    if not rows or any(len(row) != width for row in rows):
        return None
    cells, _ = without(pa.concat_arrays(rows), [""])
    positions = np.arange(len(cells)).reshape(len(rows), width).T
    is_float = np.zeros(width, bool)
    if options.sep != ";" and not (options.levels or options.decimal or contains(cells, ",")):
        # No column's decimal mark is in doubt, so whole numbers need not be read one by one.
        is_whole = pc.match_substring_regex(cells, r"^-?(0|[1-9]\d*)$").fill_null(True)
        is_float[:] = np.asarray(is_whole)[positions].all(axis=1)
    is_float[list(floats)] = True
    fractions = cells.take(positions[is_float].ravel())
    if mark == "," and contains(fractions, "."):
        return None
    try:
        numbers = pc.replace_substring(fractions, mark, ".").cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    texts = cells.take(positions[~is_float].ravel())
    firsts = len(rows) * (np.where(is_float, is_float.cumsum(), (~is_float).cumsum()) - 1)
    return [
        (numbers if is_number else texts).slice(first, len(rows))
        for is_number, first in zip(is_float.tolist(), firsts.tolist(), strict=True)
    ]


def _with_even_rows(text: bytes, end: int, sep: str, names: Fields, first: int) -> bytes:
    """Rewrite the rows with one field for each name. This is slow, but names a bad line."""
    width, named, even = len(names), filled(names), io.StringIO()
    writer = csv.writer(even)
    for line, record in islice(_records(_lines(text[:end]), sep), first, None):
        used = filled(record)
        if used and _is_open_quote(record[-1], text, end):
            raise Unreadable(f"line {line:,} opens a quote that is never closed")
        if used > width or (used and len(record) < named):
            raise Unreadable(
                f"line {line:,} has {len(record):,} fields where the header has {named:,}, "
                f"split at {sep!r}: {quoted(sep.join(record))}; "
                + Message("correct that line, or give `sep` or `skip_rows`")
            )
        if used or len(record) > 1 or width == 1:  # only with one column is an empty line a row
            writer.writerow(record[:used] + [""] * (width - used))
    return even.getvalue().encode()


def _is_open_quote(cell: object, text: bytes, end: int) -> bool:
    """Whether a row's last cell is a quote left open, which took in the rest of the file."""
    if not isinstance(cell, str) or not ("\n" in cell or "\r" in cell):
        return False
    tail = text[max(end - 100_000, 0) : end].decode(errors="ignore")
    return cell.strip().splitlines()[-1:] == tail.strip().splitlines()[-1:]


def _records(lines: Iterable[str], sep: str) -> Iterator[tuple[int, Fields]]:
    """Yield each record, with the line that it starts on."""
    if sep == " ":
        lines = (line.replace("\t", " ").strip(" \r\n") + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=sep, skipinitialspace=True)
    line = 1
    try:
        for record in reader:
            yield line, record
            line = reader.line_num + 1
    except csv.Error:
        raise Unreadable(f"line {line:,} has a field that does not end; check its quotes") from None
