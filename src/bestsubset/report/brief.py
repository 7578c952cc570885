"""The parts of the one screen that a selection prints by default."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from bestsubset.design.coding.model_matrix import INTERCEPT
from bestsubset.errors import Detail, Message
from bestsubset.report import models
from bestsubset.report.document import Column, Paragraph, Table, table_of
from bestsubset.report.plain import counted, listed, number

if TYPE_CHECKING:
    from bestsubset.results import Fit, Result

_ROWS_OF_COEFFICIENTS = 20  # past this, terms of many columns get one row each
_MOST_ROWS_OF_COEFFICIENTS = 36
_NEIGHBOURS = 2  # rows on each side of the chosen one
_USUAL_NOTES, _MOST_NOTES = 3, 7
_LONGEST_CHANGE = 44  # characters


def coefficients(model: Fit) -> list[Paragraph | Table]:
    """Give the coefficients once: as an equation where that says it all, or else as a table."""
    if not models.beyond_the_equation(model):
        return [*models.equation(model)]
    whole = models.coefficient_section(model).parts[0]
    assert isinstance(whole, Table)
    rows = _coefficient_rows(model, whole)
    shown = rows[:_MOST_ROWS_OF_COEFFICIENTS]
    columns = [
        replace(column, cells=[row[place] for row in shown])
        for place, column in enumerate(whole.columns)
    ]
    parts: list[Paragraph | Table] = [
        *models.what_is_modelled(model),
        Table(columns, side_by_side=True),
    ]
    if len(rows) > len(shown):
        parts.append(Paragraph(f"and {len(rows) - len(shown):,} more", tone="quiet"))
    return parts + [Paragraph(note) for note in model.equation_notes]


def _coefficient_rows(model: Fit, whole: Table) -> list[tuple[str, ...]]:
    """Return the table's rows, with one row for the range of each of the widest terms."""
    candidates, by_name = model.candidates, {row[0]: row for row in whole.rows}
    columns = {term: candidates.coding.recipe(term).columns for term in model.terms}
    count, ranged = len(model.coefficients), set()
    for term in sorted(columns, key=lambda term: -len(columns[term])):
        is_too_wide = count > _ROWS_OF_COEFFICIENTS and len(columns[term]) > 2
        if is_too_wide or not candidates.is_listed(term):
            ranged.add(term)
            count -= len(columns[term]) - 1
    terms = list(model.terms)
    if count > _MOST_ROWS_OF_COEFFICIENTS:
        terms.sort(key=set(candidates.included).__contains__)

    rows = [by_name[INTERCEPT]] if INTERCEPT in by_name else []
    for term in terms:
        if term in ranged:
            own = [model.coefficients[column] for column in columns[term]]
            span = f"{number(min(own), 3)} to {number(max(own), 3)}"
            blanks = [""] * (len(whole.columns) - 2)
            rows.append((f"{term} ({len(own):,} columns)", span, *blanks))
        else:
            rows += [by_name[column] for column in columns[term]]
    return rows


def nearby_sizes(result: Result, criterion: str) -> Table:
    """Tabulate the best model found of each size near the chosen one."""
    best = result.best
    by_size = {fit.size: fit for fit in (*result.path, *(result.contenders or ()), best)}
    fits = [by_size[size] for size in sorted(by_size)]
    explained = models.fit_figures(result.candidates)[1]
    rows = rows_around(fits.index(best), len(fits))
    fits = [fits[row] for row in rows]
    return table_of(
        Column("size", [str(fit.size) for fit in fits]),
        models.count_column(fits),
        models.figure_column(explained, [getattr(fit, explained) for fit in fits]),
        models.figure_column(criterion, [getattr(fit, criterion) for fit in fits]),
        Column("terms added (+), dropped (-)", [_change(fit, best) for fit in fits], words=True),
        chosen=fits.index(best),
    )


def _change(fit: Fit, best: Fit) -> str:
    if fit is best:
        return "(chosen)"
    changes = models.changes(fit.terms, best.terms)
    shown = min(len(changes), _LONGEST_CHANGE)
    while shown > 1 and len(listed(changes[:shown])) > _LONGEST_CHANGE:
        shown -= 1
    return listed(changes, shown)


def rows_around(chosen: int, count: int) -> range:
    """Return the rows to keep of a table: the chosen one and its nearest neighbours."""
    kept = 2 * _NEIGHBOURS + 1
    first = max(min(chosen - _NEIGHBOURS, count - kept), 0)
    return range(first, min(first + kept, count))


def around_the_choice(table: Table) -> Table:
    """Cut a table down to its chosen row, or else its last, and the rows beside it."""
    count = len(table.rows)
    rows = rows_around(count - 1 if table.chosen is None else table.chosen, count)
    columns = [replace(c, cells=c.cells[rows.start : rows.stop]) for c in table.columns]
    return Table(columns, None if table.chosen is None else table.chosen - rows.start)


def main_notes(on_the_table: Sequence[str], on_the_model: Sequence[str]) -> list[str]:
    """Where notes are many, leave out details, and then the first of those on the table.

    The last notes on the table are about the rows and columns that are not used.
    """
    notes = list(dict.fromkeys([*on_the_table, *on_the_model]))
    if len(notes) > _USUAL_NOTES:
        notes = [note for note in notes if not isinstance(note, Detail)]
    cautions = [note for note in notes if note not in on_the_table]
    others = [note for note in notes if note in on_the_table]
    return others[-max(_MOST_NOTES - len(cautions), _USUAL_NOTES) :] + cautions


def where_the_rest_is(hidden_notes: int) -> Paragraph:
    notes = f", {counted(hidden_notes, 'more note')}" if hidden_notes else ""
    text = Message("`to_text(full=True)|--full` shows every size and coefficient{}", notes)
    return Paragraph(text + ", and how the search went.", tone="quiet")
