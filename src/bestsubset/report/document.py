"""What a result says, apart from how a terminal or a page shows it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from bestsubset.errors import Alert, Message
from bestsubset.report.plain import MISSING, counted

Record = Mapping[str, Any]  # a row of a table, or a candidate set's `to_dict()`


@dataclass(frozen=True)
class Paragraph:
    text: str
    lead: str = ""  # a few words in bold before the text
    tone: Literal["plain", "good", "warning", "quiet"] = "plain"
    breaks: str = " "  # a pattern for the spaces at which a line had best end


@dataclass(frozen=True)
class Column:
    title: str
    cells: Sequence[str]
    words: bool = False  # words stand to the left and may wrap; numbers stand to the right


@dataclass(frozen=True)
class Table:
    columns: Sequence[Column]
    chosen: int | None = None  # the row to mark
    side_by_side: bool = False  # whether a terminal may cut it in two, to save lines

    @property
    def rows(self) -> list[tuple[str, ...]]:
        return list(zip(*(column.cells for column in self.columns), strict=True))


@dataclass(frozen=True)
class Section:
    title: str  # a page shows it; a terminal has no room for it
    parts: Sequence[Paragraph | Table]


@dataclass(frozen=True)
class Document:
    """Everything that a result says. A page puts the answer first, and a terminal last."""

    title: str
    evidence: Sequence[Section]
    answer: Sequence[Section] = ()
    notes: Sequence[str] = ()
    coefficients: Sequence[Section] = ()  # a page always has room for these, and for the caveats
    caveats: Sequence[str] = ()
    brief: "Document | None" = None  # what is printed by default, if that is less

    def shown(self, full: bool) -> "Document":
        return self if full or self.brief is None else self.brief

    @property
    def alerts(self) -> list[Paragraph]:
        """The notes that are printed above everything else."""
        alerts = (note for note in self.notes if isinstance(note, Alert))
        return [Paragraph(note, lead="Warning:", tone="warning") for note in alerts]

    @property
    def footnotes(self) -> list[str]:
        return [note for note in self.notes if not isinstance(note, Alert)]


def table_of(*columns: Column | None, chosen: int | None = None) -> Table:
    """Make a table, without the columns that are None or hold no value."""
    kept = [c for c in columns if c and any(cell not in ("", MISSING) for cell in c.cells)]
    return Table(kept, chosen)


def abridged(parts: Sequence[Paragraph | Table], most_rows: int) -> Iterator[Paragraph | Table]:
    """Cut each table to `most_rows`, since laying out thousands is slow. The chosen row stays."""
    for part in parts:
        if isinstance(part, Paragraph):
            yield part
        elif part.columns:
            count = len(part.columns[0].cells)
            rows, chosen = list(range(min(count, most_rows))), part.chosen
            if chosen is not None and chosen >= most_rows:
                rows[-1], chosen = chosen, most_rows - 1
            columns = [replace(c, cells=[c.cells[row] for row in rows]) for c in part.columns]
            yield replace(part, columns=columns, chosen=chosen)
            if (hidden := count - most_rows) > 0:
                text = Message("{}: `to_dict()|--json` has them all.", counted(hidden, "more row"))
                yield Paragraph(text, tone="quiet")
