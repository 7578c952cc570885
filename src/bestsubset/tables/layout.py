"""Where the table lies among the rows of a file: under titles, above totals, between blanks."""

import re
from collections.abc import Sequence
from itertools import pairwise, zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bestsubset.errors import Message, listed, quoted
from bestsubset.tables.cells import (
    MISSING,
    MISSING_NUMBER,
    Cells,
    ColumnReader,
    MissingCodes,
    plain_numbers,
)
from bestsubset.tables.table import Dataset, ReadOptions, Unreadable

Fields = list[str]  # the fields of one row
HEAD_ROWS = 100  # the header is looked for among so many

_NUMBER = re.compile(r"[-+]?[\d.,]*\d[.,]?([eE][-+]?\d+)?")
_STARTS_AS_NUMBER = re.compile(r"\W*(\d(?!/)|inf)", re.IGNORECASE)
_SUMMARY = re.compile(r"(grand )?(totals?|sum|summe|gesamt|totaal|totale):?", re.IGNORECASE)


def filled(record: Fields) -> int:
    """Count the fields up to the last one that holds something."""
    end = len(record)
    while end and not record[end - 1].strip():
        end -= 1
    return end


def is_remark(text: str) -> bool:
    """Whether text that stands alone under a table is prose, rather than a row cut short."""
    return ":" in text or text.count(" ") > 1 or text.startswith(("#", "*", "```", "(", "\x1a"))


def find_header(
    head: Sequence[Fields], options: ReadOptions, notes: list[str]
) -> tuple[Fields, int]:
    """Return the columns' names, and the place of the first record below them and their units."""
    skip = options.skip_rows
    rows = {place: [field.strip() for field in record] for place, record in enumerate(head)}
    rows = {place: row for place, row in rows.items() if any(row) and place >= (skip or 0)}
    if not rows:
        raise Unreadable("it holds no table" + (Message(" below `skip_rows`") if skip else ""))
    if options.header is False:
        return [f"x{n}" for n in range(max(map(filled, rows.values())))], skip or 0
    top = _header(rows) if skip is None else min(rows)
    names, body = rows[top], [row for place, row in rows.items() if place > top]
    if titles := [" ".join(filter(None, row)) for place, row in rows.items() if place < top]:
        notes.append(
            Message("Skipped above the header: {} (`skip_rows` sets this).", listed(titles, 3))
        )
    if not options.header:
        notes += _check_header(names, body, bool(titles))
    if not body:
        raise Unreadable("it has column names but no rows")
    if _have_row_names(body, len(names)):
        names = ["", *names]
    units = body[0]
    if options.na:
        codes = MissingCodes(options.na, names)
        pairs = zip_longest(names, units, fillvalue="")
        units = ["" if text in codes.of(name) else text for name, text in pairs]
    if _are_units(units, body[1:6]):
        notes.append(f"Skipped a row of text under the header: {listed(filter(None, units), 3)}.")
        top = min(place for place in rows if place > top)
    return names, top + 1


def as_dataset(
    names: Fields, columns: list[Cells], options: ReadOptions, notes: list[str], mark: str = "."
) -> Dataset:
    """Drop blank rows, columns with neither name nor values, and totals or remarks at the foot."""
    pairs = [
        (name, cells)
        for name, cells in zip(names, columns, strict=False)
        if name or _used(cells).any()
    ]
    names = [name or f"Unnamed: {place}" for place, (name, _) in enumerate(pairs)]
    columns = [cells for _, cells in pairs]
    # In a table of one column, an empty cell is a missing value.
    kept = np.full(len(columns[0]), len(columns) == 1)
    for cells in columns:
        if (kept := kept | _used(cells)).all():
            break
    rows = np.flatnonzero(kept)
    if len(rows) and (blank := rows[-1] + 1 - len(rows)):
        notes.append(f"Skipped rows with no value at all: {blank:,}.")
    while len(rows) > 1 and (what := _describe_footer(columns, int(rows[-1]))):
        notes.append(f"Skipped {what} under the table.")
        kept[rows[-1]], rows = False, rows[:-1]
    if not kept.all():
        unbroken = kept[: len(rows)].all()  # then nothing is copied
        columns = [cells[: len(rows)] if unbroken else cells.take(rows) for cells in columns]
    reader = ColumnReader(options, names)
    return Dataset(reader.frame(columns, mark), (*notes, *reader.notes()), kept)


def _have_row_names(body: list[Fields], names: int) -> bool:
    """Whether each row starts with a name that has no header, as R's write.table gives."""
    labels = [row[0] for row in body]
    longer = (
        names > 1 and all(len(row) == names + 1 for row in body) and any(row[-1] for row in body)
    )
    distinct = all(labels) and len(set(labels)) == len(labels)
    return longer and distinct and (not _count_numbers(labels) or _counts_up(labels))


def _check_header(names: Fields, below: list[Fields], titled: bool) -> list[str]:
    """Refuse a header that is like the rows below: numbers wherever they have numbers."""
    numbers, recurs = [], False
    for name, *cells in zip_longest(names, *below[:20], fillvalue=""):
        if _NUMBER.fullmatch(name):
            numbers.append(name)
        elif name not in MISSING_NUMBER:
            if _count_numbers(cells) > len(cells) / 2:
                return []
            recurs |= name in cells
    if not numbers:
        return []
    if recurs or not _counts_up(numbers) or (titled and len(numbers) == len(names)):
        raise Unreadable(
            "its header seems to be missing, as the first row holds {}; give "
            "`header=False`, or `header=True` if those are column names, or else `sep` "
            "or `skip_rows`",
            listed(names, 4),
        )
    tip = Message("`header=False` if the header is missing")
    return [Message("Took {} as column names ({}).", listed(names, 4), tip)]


def _text(cells: Cells, row: int) -> str:
    value = cells[row].as_py()
    return "" if value is None else str(value).strip()


def _used(cells: Cells) -> np.ndarray:
    if cells.type != pa.string():
        return cells.is_valid().to_numpy(zero_copy_only=False)
    has_text = pc.not_equal(pc.utf8_trim_whitespace(cells), "")
    return has_text.fill_null(False).to_numpy(zero_copy_only=False)


def _header(rows: dict[int, Fields]) -> int:
    """Find the first row that names most columns, or a better one above the numbers.

    A row of text is better if it has more different names, or if an empty row sets it off.
    """
    counts = {place: len(row) - row.count("") for place, row in rows.items()}
    widest = max(counts.values())
    top, *later = (place for place, count in counts.items() if count > widest / 2)
    for place in later:
        row = rows[place]
        numbers = _count_numbers(row)
        if max(numbers, _count_numbers(rows[top])) >= _count_numbers(rows[later[-1]]):
            break
        is_text = not numbers and set(row[1 : filled(row)]).isdisjoint(MISSING_NUMBER)
        if is_text and (place - 1 not in rows or len({*row, ""}) > len({*rows[top], ""})):
            top = place
    return top


def _count_numbers(row: Fields) -> int:
    return sum(1 for text in row if _NUMBER.fullmatch(text))


def _counts_up(texts: Fields) -> bool:
    """Whether the texts are ascending whole numbers, such as years or wavelengths."""
    texts = [text for text in texts if text]
    return all(map(str.isdecimal, texts)) and all(int(a) < int(b) for a, b in pairwise(texts))


def _are_units(row: Fields, below: list[Fields]) -> bool:
    """Whether a row has some text, and never a number, over two or more columns of numbers."""
    if not below or _count_numbers(row) or not set(row).isdisjoint(MISSING):
        return False
    above = []
    for text, *cells in zip(row, *below, strict=False):
        known = [cell for cell in cells if cell not in MISSING_NUMBER]
        above += [text] if 0 < _count_numbers(known) == len(known) else []
    units = set(above) - {*MISSING_NUMBER}
    return len(above) > 1 and bool(units) and not any(map(_STARTS_AS_NUMBER.match, units))


def _describe_footer(columns: list[Cells], row: int) -> str | None:
    """Describe the last row if it is a total or a remark, and otherwise return None."""
    first = _text(columns[0], row)
    alone = len(columns) > 2 and not any(_text(cells, row) for cells in columns[1:])
    if alone and is_remark(first):
        return f"the remark {quoted(first)}"
    for cells in columns[:3]:
        label = _text(cells, row)
        if _SUMMARY.fullmatch(label) and pc.index(cells, cells[row]).as_py() == row:
            return f"the row {quoted(label)}"
    return "a row of totals" if row > 3 and _holds_sums(columns, row) else None


def _holds_sums(columns: list[Cells], row: int) -> bool:
    """Whether the row's first few numbers each add up the column above them."""
    sums = 0
    for cells in columns[:20]:
        if not _NUMBER.fullmatch(_text(cells, row)):
            continue
        values = plain_numbers(cells[: row + 1])
        if values is None:
            continue
        if not np.isclose(np.nansum(values[:-1]), values[-1], rtol=1e-6, atol=0):
            return False
        sums += bool(np.count_nonzero(values[:-1]) > 2)
    return sums > 1
