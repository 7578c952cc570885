"""One sheet of an Excel or OpenDocument workbook."""

import io
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import pyarrow as pa
import python_calamine as calamine

from bestsubset.errors import listed, quoted
from bestsubset.tables.cells import SHEET_ERRORS, Cells
from bestsubset.tables.layout import HEAD_ROWS, as_dataset, find_header
from bestsubset.tables.table import Dataset, ReadOptions, Unreadable


def read_workbook(raw: bytes, options: ReadOptions) -> Dataset:
    try:
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(raw))
        sheet = _sheet(book, options.sheet)
        rows = sheet.to_python(skip_empty_area=options.skip_rows is None, preserve_errors=True)
    except calamine.CalamineError as error:
        raise Unreadable(f"it is not a workbook that can be opened ({error})") from None
    decimal = options.decimal or "."
    used = (
        place for place in range(options.skip_rows or 0, len(rows)) if any(map(str, rows[place]))
    )
    last = max(islice(used, HEAD_ROWS), default=0)
    notes: list[str] = []
    head = [[_text(cell, decimal) for cell in row] for row in rows[: last + 1]]
    names, first = find_header(head, options, notes)
    names += [""] * (len(rows[0]) - len(names))
    columns = [
        _column(cells, decimal, as_text=name in options.levels)
        for name, *cells in zip(names, *rows[first:], strict=True)
    ]
    # Numbers that were typed as text are read as in a comma-separated file.
    return as_dataset(names, columns, replace(options, sep=","), notes, decimal)


def _column(cells: list[Any], decimal: str, as_text: bool) -> Cells:
    """Return a column as floats or text. Whole numbers show no decimal mark, so they are text."""
    numeric = not as_text and all(isinstance(cell, float) or cell == "" for cell in cells)
    if numeric and any(cell % 1 for cell in filter(None, cells)):
        return pa.chunked_array([[None if cell == "" else cell for cell in cells]], pa.float64())
    return pa.array([_text(cell, decimal) or None for cell in cells], pa.string())


def _text(cell: object, decimal: str) -> str:
    if isinstance(cell, calamine.CellError):
        return cell.value if cell.value in SHEET_ERRORS else "#N/A"
    if not isinstance(cell, float):
        return str(cell)
    # The exponent keeps 1.234 from being taken for grouped thousands.
    text = repr(cell)
    if text.endswith(".0"):
        return text[:-2]
    return (text + "e0" if text[-4:-3] == "." else text).replace(".", decimal)


def _sheet(book: calamine.CalamineWorkbook, wanted: str | int | None) -> calamine.CalamineSheet:
    names = book.sheet_names
    visible = calamine.SheetVisibleEnum.Visible
    shown = [tab.name for tab in book.sheets_metadata if tab.visible == visible]
    load = partial(book.get_sheet_by_name, load_merged_cells=False)
    if wanted is None:
        used = {name: sheet for name in shown if (sheet := load(name)).height}
        if len(used) > 1:
            raise Unreadable("it has the sheets {}; choose one with `sheet`", listed(used, 20))
        return next(iter(used.values()), None) or load(names[0])
    numbered = {str(number): name for number, name in enumerate(shown, 1)}
    name = str(wanted) if str(wanted) in names else numbered.get(str(wanted))
    if name is None:
        raise Unreadable(f"it has no sheet {quoted(str(wanted))}, only {listed(names, 20)}")
    return load(name)
