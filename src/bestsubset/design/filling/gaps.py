"""Which gaps are filled: the choice between dropping and filling, factors, and the note."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from bestsubset.design.coding.recipes import Factors, Recipe, Variables
from bestsubset.design.filling.filler import Blank, Filler, Rows
from bestsubset.design.filling.new_rows import ModelFiller
from bestsubset.design.frame.columns import BLANK, Factor
from bestsubset.design.frame.sample import gap_list
from bestsubset.design.options import CandidateOptions
from bestsubset.errors import Message, joined
from bestsubset.linalg.blas import one_blas_thread
from bestsubset.linalg.observations import Flags, Floats, Ints

if TYPE_CHECKING:
    from bestsubset.design.coding.coding import Coding

_SMALL_LOSS = 0.05  # the share of rows that `missing="auto"` drops
_MOSTLY = 0.5
_FEW_GAPS = 10  # cases, which could not estimate a level of their own
MOSTLY_EMPTY = Message("more than half of its values are missing; name it in `include` to use it")


def mostly_empty(gaps: Mapping[str, Flags], cases: Floats) -> list[str]:
    """Return the columns that most cases lack. A row that is not used has 0 `cases`."""
    limit = _MOSTLY * cases.sum()
    return [name for name, lacking in gaps.items() if cases @ lacking > limit]


def in_any(gaps: Mapping[str, Flags], rows: int) -> Flags:
    return np.any([np.zeros(rows, bool), *gaps.values()], axis=0)


def should_fill(options: CandidateOptions, gaps: Mapping[str, Flags], cases: Floats) -> bool:
    if options.missing != "auto":
        return options.missing == "fill"
    lost = cases @ in_any(gaps, len(cases))
    return bool(lost > min(_SMALL_LOSS, options.max_dropped) * cases.sum())


def without_gaps(factor: Factor, cases: Floats) -> Factor:
    """Make the gaps a last level. If they are very few, give them the commonest level."""
    lacking = factor.codes < 0
    if cases @ lacking >= min(_FEW_GAPS, _SMALL_LOSS * cases.sum()):
        levels = tuple(dict.fromkeys([*factor.levels, BLANK]))
        return Factor(np.where(lacking, levels.index(BLANK), factor.codes), levels)
    commonest = np.bincount(factor.codes[~lacking], cases[~lacking]).argmax()
    return Factor(np.where(lacking, commonest, factor.codes), factor.levels)


def without_blanks(recipe: Recipe, coding: "Coding", variables: Variables) -> Recipe:
    """Take out the columns of blank levels that these rows lack, unless none would be left."""
    if not recipe.factors:
        return recipe
    known = coding.cells[recipe.factors]
    counts = np.bincount(variables.cells[recipe.factors], minlength=len(known))
    is_kept = [bool(counts[cell]) or BLANK not in known[cell] for cell in recipe.coded]
    if not any(is_kept):
        return recipe
    columns = compress(recipe.columns, np.repeat(is_kept, recipe.numeric_width))
    return replace(recipe, columns=tuple(columns), coded=tuple(compress(recipe.coded, is_kept)))


@dataclass(frozen=True, eq=False)
class Gaps:
    """Where a candidate set's predictors were filled, by column, and what filled the numbers."""

    numbers: Mapping[str, Flags]
    factors: Mapping[str, Flags]  # not those in which most rows are blank: that is a level
    filler: Filler | None = None

    def on_rows(self, rows: Ints) -> "Gaps":
        numbers = {name: lacking[rows] for name, lacking in self.numbers.items()}
        factors = {name: lacking[rows] for name, lacking in self.factors.items()}
        return replace(self, numbers=numbers, factors=factors)

    def learned(self, rows: Rows, coding: "Coding", whole: Iterable[Recipe]) -> "Gaps":
        """With a filler for these terms, and for the `whole` recipes that may replace theirs."""
        blanks = self._blanks(coding)
        if not (self.numbers or blanks):
            return self
        recipes = [*coding.recipes.values(), *(r.learned(rows.variables) for r in whole)]
        with one_blas_thread():  # so that no digit depends on the number of threads
            filler = Filler.learned(rows, recipes, coding.cells, self.numbers, blanks)
        return replace(self, filler=filler)

    def for_model(self, rows: Rows, coding: "Coding") -> ModelFiller:
        """Learn how a model of these terms fills new rows."""
        if self.filler is None:
            return ModelFiller.of(rows, coding, {})
        blanks = {key: self.filler.columns.blanks[key] for key in self.filler.blank_means}
        return ModelFiller.of(rows, coding, blanks)

    def _blanks(self, coding: "Coding") -> dict[Factors, Blank]:
        """The blank levels that may lean towards the likely ones: those of uncrossed factors.

        Where factors are crossed, leaning would make the fit depend on the reference levels.
        """
        crossed = {name for key in coding.cells if len(key) > 1 for name in key}
        alone = self.factors.keys() - crossed
        return {
            key: Blank(known.index((BLANK,)), len(known))
            for key, known in coding.cells.items()
            if key[0] in alone and (BLANK,) in known
        }

    def filled(self, rows: Rows) -> Rows:
        if self.filler is None:
            return rows
        with one_blas_thread():
            return self.filler.filled(rows)

    def emptied(self, rows: Rows) -> Rows:
        """Return filled rows as they were. Their `block` is overwritten."""
        for place, name in enumerate(rows.names):
            if name in self.numbers:
                rows.block[self.numbers[name], place] = np.nan
        return rows._replace(variables=rows.variables._replace(filled={}, blends={}))

    def of(self, names: Iterable[str]) -> dict[str, Flags]:
        """Return the gaps of those of these columns that have any."""
        both = {**self.numbers, **self.factors}
        return {name: both[name] for name in names if name in both and both[name].any()}


def filling_note(counts: Mapping[str, int], factors: Mapping[str, Factor], rows: Flags) -> str:
    """Say what was filled, from each column's number of gaps and the factors as they became."""
    numeric = {name: count for name, count in counts.items() if name not in factors}
    blank = {n: c for n, c in counts.items() if n in factors and BLANK in factors[n].levels}
    few = {n: c for n, c in counts.items() if n in factors and n not in blank}
    ways = (
        (numeric, "from each row's other predictors"),
        (blank, f"with the level {BLANK}"),
        (few, "with the commonest level"),
    )
    parts = [f"{gap_list(own, most=4)} {way}" for own, way in ways if own]
    return Message(
        "Filled the gaps in {}. `missing='drop'` would drop {:,} of {:,} rows.",
        joined("; in ", parts),
        int(rows.sum()),
        len(rows),
    )
