"""One sheet of an Excel or OpenDocument workbook."""

import io
from dataclasses import replace
from functools import partial

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetVisibleEnum,
)

from bestsubset.errors import InputError
from bestsubset.tables.cells import SHEET_ERRORS
from bestsubset.tables.delimited import read_delimited
from bestsubset.tables.options import ReadOptions
from bestsubset.tables.splitting import as_csv
from bestsubset.tables.table import Table, listed, quoted


def read_workbook(raw: bytes, options: ReadOptions) -> Table:
    """Cells go the way of a text file's, so that both give the same table."""
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(raw))
        sheet = _sheet(book, options.sheet)
        rows = sheet.to_python(skip_empty_area=options.skip_rows is None, preserve_errors=True)
    except CalamineError as error:
        raise InputError(f"it is not a workbook that can be opened ({error})") from None
    decimal = options.decimal or "."
    text = as_csv([_text(cell, decimal) for cell in row] for row in rows)
    return read_delimited(text, replace(options, sep=",", encoding="utf-8"))


def _text(cell: object, decimal: str) -> object:
    if isinstance(cell, CellError):
        return cell.value if cell.value in SHEET_ERRORS else "#N/A"
    if not isinstance(cell, float):
        return cell
    # The exponent keeps 1.234 from being taken for grouped thousands.
    text = repr(cell)
    if text.endswith(".0"):
        return text[:-2]
    return (text + "e0" if text[-4:-3] == "." else text).replace(".", decimal)


def _sheet(book: CalamineWorkbook, wanted: str | int | None) -> CalamineSheet:
    names = book.sheet_names
    shown = [tab.name for tab in book.sheets_metadata if tab.visible == SheetVisibleEnum.Visible]
    load = partial(book.get_sheet_by_name, load_merged_cells=False)
    if wanted is None:
        used = {name: sheet for name in shown if (sheet := load(name)).height}
        if len(used) > 1:
            raise InputError(f"it has the sheets {listed(used, 20)}; choose one with --sheet")
        return next(iter(used.values()), None) or load(names[0])
    numbered = {str(number): name for number, name in enumerate(shown, 1)}
    name = str(wanted) if str(wanted) in names else numbered.get(str(wanted))
    if name is None:
        raise InputError(f"it has no sheet {quoted(str(wanted))}, only {listed(names, 20)}")
    return load(name)
