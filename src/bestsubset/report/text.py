"""A result as text for a terminal."""

import io
import re
from dataclasses import replace

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from bestsubset.errors import in_flags
from bestsubset.report.document import Document, Paragraph, Table, abridged
from bestsubset.report.plain import visible

WIDTH = 100
_MOST_ROWS = 250
_LEAST_FOR_WORDS, _LONG_NAME = 12, 36
_STYLES = {"plain": "", "good": "green", "warning": "yellow", "quiet": "dim"}


def as_text(document: Document) -> str:
    return "\n".join([body(document), *(f"Note: {visible(note)}" for note in document.notes)])


def body(
    document: Document, width: int = WIDTH, colour: bool = False, flagged: bool = False
) -> str:
    """All but the notes. Users' text reaches rich only as Text, which it never reads as markup."""
    blocks = [[Paragraph("", lead=document.title)]] + [
        [_in_flags(part) if flagged else part for part in abridged(section.parts, _MOST_ROWS)]
        for section in (*document.evidence, *document.answer)
    ]
    return "\n\n".join(
        "\n".join(_render(part, width, colour) for part in block) for block in blocks if block
    )


def _in_flags(part: Paragraph | Table) -> Paragraph | Table:
    return replace(part, text=in_flags(part.text)) if isinstance(part, Paragraph) else part


def _render(part: Paragraph | Table, width: int, colour: bool) -> str:
    if isinstance(part, Table):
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


def _narrowest(table: Table) -> int:
    """A narrow terminal may wrap a line, but no digit is cut off, nor any name of usual length."""
    width = 0
    for column in table.columns:
        cells = (column.title, *column.cells)
        if column.words:
            longest = max(map(cell_len, " ".join(cells).split()), default=0)
            width += 2 + min(max(map(cell_len, cells)), max(longest, _LEAST_FOR_WORDS), _LONG_NAME)
        else:
            width += 2 + max(map(cell_len, cells))
    return width
