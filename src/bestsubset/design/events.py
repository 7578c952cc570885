"""What a partial likelihood needs beside the response: each row's event, and its stratum."""

import re
from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bestsubset.design.coding.recipes import Cell
from bestsubset.design.frame.columns import Factor, as_factor, distinct, merge_spellings, spelling
from bestsubset.design.frame.table import Frame
from bestsubset.errors import InputError, Message, listed, naming, quoted
from bestsubset.linalg.observations import Floats, Ints

# With fewer rows for each level, a coefficient for each overstates other effects by over a tenth.
FEW_ROWS = 10
_FEWEST_LEVELS = 5  # fewer cost no more than any other few coefficients do
_EVENT_WORDS = {
    "1",
    "true",
    "t",
    "yes",
    "y",
    "event",
    "dead",
    "died",
    "death",
    "deceased",
    "failed",
}
_CENSORED_WORDS = {"0", "false", "f", "no", "n", "censored", "alive", "living", "survived"}
_NAMES_CENSORING = re.compile(r"cnsr|(is.?)?censored|alive|survived", re.IGNORECASE)


class Strata(NamedTuple):
    """The combinations of levels of some columns. Rows are compared only within one."""

    names: tuple[str, ...]
    cells: tuple[Cell, ...]
    codes: Ints  # each row's place among the cells; negative where missing
    in_table: bool = True
    are_forced_levels: bool = False  # of a factor that the user forced in

    @property
    def name(self) -> str:
        return ", ".join(self.names)

    @property
    def levels(self) -> int:
        return int(np.count_nonzero(np.bincount(self.codes)))

    def on_rows(self, rows: Ints) -> "Strata":
        """The strata of these rows, with the same codes, so that parts can be joined again."""
        return self._replace(codes=self.codes[rows])


def wants_no_strata(given: Any) -> bool:
    return given is False or (isinstance(given, str | list | tuple) and list(given) in ([], [""]))


def read_strata(frame: Frame, given: Any, written: Sequence[str]) -> Strata | None:
    """Read the strata of every row, if there are any.

    `given` is a column's name, a list of them or a vector; `written` those in strata(...).
    """
    if given is None or wants_no_strata(given):
        return _crossed(frame, written) if written else None
    if written:
        raise InputError.of("The strata are given twice: as `strata`, and in the formula.")
    if given is True:
        raise InputError.of("`strata` takes a column's name, a list of them, or a vector.")
    if isinstance(given, str | Integral):
        return _crossed(frame, [str(given)])
    is_short = isinstance(given, list | tuple) and 0 < len(given) < frame.rows
    if is_short and all(isinstance(name, str) for name in given):
        return _crossed(frame, [frame.spelt(name) for name in given])
    series = frame.vector(given, "the strata vector").reset_index(drop=True)
    name = "strata" if series.name is None else str(series.name)
    if name in frame.places and frame.column(name).reset_index(drop=True).equals(series):
        return _crossed(frame, [name])
    return strata_of(name, _levels(series, name, frame.notes))._replace(in_table=False)


def strata_of(name: str, factor: Factor) -> Strata:
    return Strata((name,), tuple((level,) for level in factor.levels), factor.codes)


def _levels(column: pd.Series, name: str, notes: list[str]) -> Factor:
    return merge_spellings(as_factor(*distinct(column, name)), name, True, notes)


def _crossed(frame: Frame, names: Sequence[str]) -> Strata:
    factors = {name: _levels(frame.column(name), name, frame.notes) for name in names}
    levels = np.column_stack([factor.codes for factor in factors.values()])
    is_known, codes = (levels >= 0).all(axis=1), np.full(frame.rows, -1, np.intp)
    combinations, codes[is_known] = np.unique(levels[is_known], axis=0, return_inverse=True)
    cells = tuple(
        tuple(factor.levels[code] for factor, code in zip(factors.values(), row, strict=True))
        for row in combinations.tolist()
    )
    return Strata(tuple(factors), cells, codes)


def has_few_rows(cases: float, levels: int) -> bool:
    """Whether a coefficient for each level would bias the others (Neyman and Scott 1948)."""
    return levels >= _FEWEST_LEVELS and cases < FEW_ROWS * levels


def events_of(factor: Factor, name: str, notes: list[str]) -> Floats:
    """1 for an event and 0 for a censored row, where the column's values leave no doubt."""
    levels = factor.levels
    words = [spelling(level) for level in levels]
    if not levels:
        raise InputError(f"The event {quoted(name)} has no values.")
    if len(levels) > 2:
        raise _which_is_the_event(
            name, levels[-1], f"has {len(levels):,} values ({listed(levels)}), and needs two"
        )
    if len(levels) == 1 and (factor.codes < 0).any():
        raise InputError(
            f"The event {quoted(name)} is {quoted(levels[0])} or blank. If blank means censored, "
            "fill it in; if it means unknown, drop those rows."
        )
    if _NAMES_CENSORING.fullmatch(name):
        raise _which_is_the_event(name, levels[0], "is named for the rows without one")
    if sorted(words) == ["1", "2"]:
        notes.append(
            f"In {quoted(name)}, 2 is the event and 1 is censored, as R's Surv reads them."
        )
        is_event = [word == "2" for word in words]
    else:
        is_event = [word in _EVENT_WORDS for word in words]
        is_censored = [word in _CENSORED_WORDS for word in words]
        if len(levels) == 2 and not any(is_event) and sum(is_censored) == 1:
            is_event = [not each for each in is_censored]
            notes.append(f"In {quoted(name)}, the event is {quoted(levels[is_event.index(True)])}.")
        elif sum(is_event) != 1 and not all(is_censored):
            raise _which_is_the_event(name, levels[-1], f"has the values {listed(levels)}")
        if any(is_event) and len(levels) == 2 and not any(is_censored):
            raise _which_is_the_event(name, levels[-1], f"has the values {listed(levels)}")
    return np.append(np.array(is_event, float), np.nan)[factor.codes]


def _which_is_the_event(name: str, level: str, cause: str) -> InputError:
    column = name if name.isidentifier() else f"`{name}`"
    is_number = re.fullmatch(r"-?[\d.]+|True|False", level)
    test = f"{column} == {level if is_number else quoted(level)}"
    return InputError(
        "The event {} {}. Say which value is the event, as in {} or, in a formula, {}. {}",
        quoted(name),
        cause,
        naming("event", test),
        f"Surv(time, {test})",
        Message("All other values then count as censored."),
    )
