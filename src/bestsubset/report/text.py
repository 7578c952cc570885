"""A result as text for a terminal."""

import io
import re
from collections.abc import Iterable
from dataclasses import replace

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from bestsubset.errors import in_flags
from bestsubset.report.document import Column, Document, Paragraph, Table, abridged
from bestsubset.report.plain import visible

WIDTH = 100
_MOST_ROWS = 250
_SHORT_TABLE = 12  # rows
_LEAST_FOR_WORDS, _LONG_NAME = 12, 36
_STYLES = {"plain": "", "good": "green", "warning": "yellow", "quiet": "dim"}


def as_text(document: Document) -> str:
    return "\n".join([body(document), *(f"Note: {visible(note)}" for note in document.footnotes)])


def body(
    document: Document, width: int = WIDTH, colour: bool = False, flagged: bool = False
) -> str:
    """Render all but the footnotes. Users' text reaches rich only as Text, never as markup."""
    sections = (*document.evidence, *document.answer)
    blocks: list[Iterable[Paragraph | Table]] = [
        document.alerts,
        [Paragraph("", lead=document.title)],
        *(abridged(section.parts, _MOST_ROWS) for section in sections),
    ]
    rendered = (
        "\n".join(_render(_in_flags(part) if flagged else part, width, colour) for part in block)
        for block in blocks
    )
    return "\n\n".join(filter(None, rendered))


def _in_flags(part: Paragraph | Table) -> Paragraph | Table:
    return replace(part, text=in_flags(part.text)) if isinstance(part, Paragraph) else part


def _render(part: Paragraph | Table, width: int, colour: bool) -> str:
    if isinstance(part, Table):
        part = _side_by_side(part, width) if part.side_by_side else part
        width = max(width, _narrowest(part))
    page = io.StringIO()
    console = Console(file=page, width=width, height=25, force_terminal=colour, force_jupyter=False)
    console.print(_table(part) if isinstance(part, Table) else _paragraph(part, width))
    return "\n".join(line.rstrip() for line in page.getvalue().splitlines())


def _paragraph(paragraph: Paragraph, width: int) -> Text:
    lead, style = visible(paragraph.lead), _STYLES[paragraph.tone]
    lines = [lead]
    for phrase in re.split(paragraph.breaks, visible(paragraph.text)):
        if not lines[-1]:
            lines[-1] = phrase
        elif cell_len(longer := f"{lines[-1]} {phrase}") <= width:
            lines[-1] = longer
        else:
            lines.append(f"  {phrase}")
    text = Text("\n".join(lines), "" if lead else style)
    text.stylize(f"bold {style}", 0, len(lead))
    return text


def _table(table: Table) -> RichTable:
    if table.chosen is not None:
        first = table.columns[0]
        cells = [("* " if row == table.chosen else "  ") + c for row, c in enumerate(first.cells)]
        table = replace(table, columns=[replace(first, cells=cells), *table.columns[1:]])
    drawn = RichTable(box=None, pad_edge=False, header_style="bold")
    for column in table.columns:
        drawn.add_column(
            Text(visible(column.title)),
            justify="left" if column.words else "right",
            no_wrap=not column.words,
            overflow="fold",
        )
    for place, row in enumerate(table.rows):
        style = "bold cyan" if place == table.chosen else None
        drawn.add_row(*(Text(visible(cell)) for cell in row), style=style)
    return drawn


def _side_by_side(table: Table, width: int) -> Table:
    """Put the second half of a long table beside the first, if the line has room for both."""
    half = (len(table.rows) + 1) // 2
    left = [replace(column, cells=column.cells[:half]) for column in table.columns]
    right = [replace(column, cells=[*column.cells[half:], ""][:half]) for column in table.columns]
    both = [*left, Column("", [""] * half), *right]
    needed = sum(2 + max(cell_len(visible(cell)) for cell in (c.title, *c.cells)) for c in both)
    return Table(both) if len(table.rows) > _SHORT_TABLE and needed <= width else table


def _narrowest(table: Table) -> int:
    """Return the least width that cuts off no digit, nor any name of usual length."""
    width = 0
    for column in table.columns:
        cells = (column.title, *column.cells)
        if column.words:
            longest = max(map(cell_len, " ".join(cells).split()), default=0)
            width += 2 + min(max(map(cell_len, cells)), max(longest, _LEAST_FOR_WORDS), _LONG_NAME)
        else:
            width += 2 + max(map(cell_len, cells))
    return width
