"""What was learned from some rows to fill the gaps in any rows. It never sees the response.

It fills expressions, such as log(x) or the columns of a spline, and not the table's columns. An
interaction is the product of its filled parts.

A factor's gaps are a level, blank, which may mean "none" or "unknown". For the second, a blank row
also leans towards the levels that its other predictors suggest: it gets their chances, less the
blank rows' average chances. Without that, those predictors would be selected in the factor's place.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from bestsubset.design.coding.recipes import (
    Blend,
    Cell,
    Expression,
    Factors,
    Recipe,
    Variables,
    evaluate,
    inputs_of,
    width_of,
)
from bestsubset.design.filling.neighbours import Neighbours
from bestsubset.design.filling.normal import Normal, has_crowded_rows
from bestsubset.linalg.observations import Flags, Floats, Ints

_MOST_LEVELS = 100  # of a factor whose dummies help to fill
_FEWEST_CASES = 5  # of a level whose dummy does
_MOST_JOINT_COLUMNS = 1000
_CASES_PER_JOINT_COLUMN = 4
# Blank rows stand apart if their levels' chances are shifted by this many of their own deviations.
_FAR, _SMALL_SHIFT = 1.3, 0.1
_NARROW = 1 / 3  # of a column's deviation


class Rows(NamedTuple):
    """The predictors of some rows, with NaN in their gaps."""

    block: Floats  # the terms that are numeric columns as they stand
    names: Sequence[str]  # of its columns
    variables: Variables  # what the other terms read

    def on_rows(self, rows: Ints | slice) -> "Rows":
        return Rows(self.block[rows], self.names, self.variables.on_rows(rows))

    def counted(self, frequencies: Floats | None) -> "Rows":
        return self._replace(variables=self.variables._replace(frequencies=frequencies))

    @property
    def counts(self) -> Floats:
        frequencies = self.variables.frequencies
        return np.ones(len(self.block)) if frequencies is None else frequencies

    def gaps_in(self, expression: Expression) -> Flags:
        """Mark the rows that lack a value which this expression of `variables` reads."""
        values = [self.variables.numbers[read] for read in inputs_of(expression)]
        return np.asarray(np.isnan(values).any(axis=0))


class Blank(NamedTuple):
    """The level that stands for a factor's gaps."""

    place: int
    levels: int


@dataclass(frozen=True, eq=False)
class Columns:
    """The columns that fill each other: those of the expressions, and then dummies."""

    numbers: tuple[Expression, ...]
    levels: Mapping[Factors, tuple[int, ...]]  # the cells that have a dummy
    blanks: Mapping[Factors, Blank]

    @cached_property
    def spans(self) -> dict[Expression, slice]:
        ends = np.cumsum([0, *map(width_of, self.numbers)]).tolist()
        return dict(zip(self.numbers, map(slice, ends, ends[1:]), strict=False))

    @cached_property
    def dummy_spans(self) -> dict[Factors, slice]:
        first = sum(map(width_of, self.numbers))
        ends = np.cumsum([first, *map(len, self.levels.values())]).tolist()
        return dict(zip(self.levels, map(slice, ends, ends[1:]), strict=False))

    @cached_property
    def width(self) -> int:
        return sum(map(width_of, self.numbers)) + sum(map(len, self.levels.values()))

    def of(self, rows: Rows) -> Floats:
        """Return a new matrix of them, with NaN for whatever is not a finite number."""
        x = np.empty((len(rows.block), self.width))
        x[:, self.places(rows.names)] = rows.block
        for expression in self.spans.keys() - set(rows.names):
            span = self.spans[expression]
            values = evaluate(expression, rows.variables.numbers).reshape(x[:, span].shape)
            x[:, span] = np.where(np.isfinite(values), values, np.nan)
        for key, coded in self.levels.items():
            cells = rows.variables.cells[key][:, None]
            is_unknown = cells == (self.blanks[key].place if key in self.blanks else -1)
            x[:, self.dummy_spans[key]] = np.where(is_unknown, np.nan, cells == coded)
        return x

    def places(self, names: Sequence[str]) -> Ints | slice:
        """Where these numeric columns are. A slice spares a copy."""
        if tuple(names) == self.numbers[: len(names)]:
            return slice(len(names))
        return np.array([self.spans[name].start for name in names], np.intp)


class LevelMeans(NamedTuple):
    """The means by level of a factor too large for dummies, taken out before filling."""

    factors: Factors
    means: Floats  # (levels, columns), standardised

    @classmethod
    def of(cls, factors: Factors, levels: int, rows: Rows, z: Floats, gaps: Flags) -> "LevelMeans":
        """Estimate the means, each shrunk as a random effect in a one-way analysis."""
        cells, counts = rows.variables.cells[factors], rows.counts
        members = sparse.csr_array((counts, (cells, np.arange(len(z)))), (levels, len(z)))
        sums, sizes = members @ z, members @ ~gaps
        explained = (sums**2 / np.maximum(sizes, 1)).sum(axis=0)
        freedom = sizes.sum(axis=0) - np.count_nonzero(sizes, axis=0)
        left = (counts @ z**2 - explained) / np.maximum(freedom, 1)
        within = np.where(freedom > 0, left, 1).clip(1e-12, 1)
        return cls(factors, sums * (1 - within) / (sizes * (1 - within) + within))


@dataclass(frozen=True, eq=False)
class Filler:
    columns: Columns
    centre: Floats
    scale: Floats  # 0 for a column that does not vary
    model: Normal | Neighbours
    limits: tuple[Floats, Floats] | None = None  # no filled value lies outside the known ones
    level_means: LevelMeans | None = None
    blank_means: Mapping[Factors, Floats] = field(default_factory=dict)

    @classmethod
    def learned(
        cls,
        rows: Rows,
        recipes: Iterable[Recipe],
        cells: Mapping[Factors, tuple[Cell, ...]],
        gappy: Collection[str],
        blanks: Mapping[Factors, Blank],
    ) -> "Filler":
        """Learn from these rows. `gappy` names the columns that other rows may lack."""
        columns, counts = columns_for(rows, recipes, cells, blanks), rows.counts
        z = columns.of(rows)
        limits = np.nan_to_num(np.fmin.reduce(z)), np.nan_to_num(np.fmax.reduce(z))
        gaps, centre, scale = standardise(z, counts)
        level_means, largest = None, max(cells, key=lambda key: len(cells[key]), default=None)
        if largest is not None and len(cells[largest]) > _MOST_LEVELS:
            level_means = LevelMeans.of(largest, len(cells[largest]), rows, z, gaps)
            z -= level_means.means[rows.variables.cells[largest]] * ~gaps
        most = min(counts.sum() / _CASES_PER_JOINT_COLUMN, _MOST_JOINT_COLUMNS)
        model: Normal | Neighbours
        if z.shape[1] <= most and not has_crowded_rows(gaps, counts):
            model = Normal.learned(z, gaps, counts)
        else:
            wanted = np.zeros(z.shape[1], bool)
            for expression, span in columns.spans.items():
                wanted[span] = any(read in gappy for read in inputs_of(expression))
            for key in blanks.keys() & columns.levels.keys():
                wanted[columns.dummy_spans[key]] = True
            model = Neighbours.learned(z, gaps, counts, wanted)
        return cls(columns, centre, scale, model, limits, level_means).with_blank_means(rows)

    def with_blank_means(self, rows: Rows) -> Self:
        """Learn the blank rows' average chances, for each factor whose blank may mean unknown.

        If those rows stand apart from the others, blank is a level like any other.
        """
        keys = [key for key in self.columns.blanks if key in self.columns.levels]
        if not keys:
            return self
        x, means = self._completed(rows), {}
        for key in keys:
            is_blank = rows.variables.cells[key] == self.columns.blanks[key].place
            if is_blank.all() or not is_blank.any():
                continue
            chances, blank = self._chances(x, key), rows.counts * is_blank
            shift, spread = _contrast(chances, blank, rows.counts - blank)
            is_apart = np.linalg.norm(shift) > max(_FAR * np.linalg.norm(spread), _SMALL_SHIFT)
            # As when a garage's area is 0 wherever its type is blank.
            shift, spread = _contrast(x, blank, rows.counts - blank)
            is_marked = (np.abs(shift) > self.scale) & (spread < _NARROW * self.scale)
            if not (is_apart or is_marked.any()):
                means[key] = np.average(chances, axis=0, weights=blank)
        return replace(self, blank_means=means)

    def filled(self, rows: Rows) -> Rows:
        """Return the rows with `block` filled, and with `filled` and `blends` in `variables`."""
        x = self._completed(rows)
        filled, blends = {}, dict(rows.variables.blends)
        for expression, lacking in self._lacking(rows).items():
            values = x[:, self.columns.spans[expression]]
            # What is not a number for another reason, such as log(-1), stays so.
            computed = evaluate(expression, rows.variables.numbers).reshape(values.shape)
            filled[expression] = np.where(lacking[:, None], values, computed)
        for key, means in self.blank_means.items():
            place = self.columns.blanks[key].place
            if (is_blank := rows.variables.cells[key] == place).any():
                chances = self._chances(x[is_blank], key) - means
                chances[:, place] = 1
                blends[key] = Blend(np.where(is_blank, is_blank.cumsum() - 1, -1), chances)
        block = x[:, self.columns.places(rows.names)]
        return Rows(block, rows.names, rows.variables._replace(filled=filled, blends=blends))

    def _completed(self, rows: Rows) -> Floats:
        """Return the matrix of `columns`, with the expected value in each gap."""
        x = self.columns.of(rows)
        gaps = np.isnan(x)
        if not gaps.any():
            return x
        with np.errstate(over="ignore", invalid="ignore"):
            z = x - self.centre
            z /= np.where(self.scale > 0, self.scale, np.inf)
            if self.level_means:
                means = self.level_means.means[rows.variables.cells[self.level_means.factors]]
                z -= means
            np.putmask(z, gaps, 0.0)
            self.model.fill(z, gaps)
            if self.level_means:
                z += means
            z *= self.scale
            z += self.centre
        if self.limits:
            np.clip(z, *self.limits, out=z)
        np.copyto(x, z, where=gaps)
        return x

    def _chances(self, x: Floats, key: Factors) -> Floats:
        """Turn a factor's expected dummies into each level's chance, of which blank has none."""
        chances = np.zeros((len(x), self.columns.blanks[key].levels))
        chances[:, self.columns.levels[key]] = x[:, self.columns.dummy_spans[key]].clip(1e-9, 1)
        return chances / np.maximum(chances.sum(axis=1, keepdims=True), 1e-300)

    def _lacking(self, rows: Rows) -> dict[Expression, Flags]:
        """The rows with a gap, for each expression that recipes read and that has one."""
        numbers = rows.variables.numbers
        read = (e for e in self.columns.numbers if not isinstance(e, str) or e in numbers)
        found = {expression: rows.gaps_in(expression) for expression in read}
        return {expression: gaps for expression, gaps in found.items() if gaps.any()}


def columns_for(
    rows: Rows,
    recipes: Iterable[Recipe],
    cells: Mapping[Factors, tuple[Cell, ...]],
    blanks: Mapping[Factors, Blank],
) -> Columns:
    """Choose the columns that fill each other.

    Every common level has a dummy, so that the choice of a reference level changes nothing.
    """
    numbers = dict.fromkeys([*rows.names, *(each for r in recipes for each in r.numbers)])
    levels = {}
    for key, known in cells.items():
        has_own_dummies = len(key) > 1 and all((name,) in cells for name in key)
        if len(known) <= _MOST_LEVELS and not has_own_dummies:
            cases = np.bincount(rows.variables.cells[key], rows.counts, len(known))
            if key in blanks:
                cases[blanks[key].place] = 0
            levels[key] = tuple(np.flatnonzero(cases >= _FEWEST_CASES).tolist())
    return Columns(tuple(numbers), levels, blanks)


def _contrast(x: Floats, own: Floats, others: Floats) -> tuple[Floats, Floats]:
    """Return how far some cases' means are from the others', and those cases' deviations."""
    rows, counts = x[own > 0], own[own > 0]
    mean = np.average(rows, axis=0, weights=counts)
    variance = np.average(np.square(rows - mean), axis=0, weights=counts)
    return mean - others @ x / others.sum(), np.sqrt(variance)


def standardise(x: Floats, counts: Floats) -> tuple[Flags, Floats, Floats]:
    """Standardise in place, with 0 in the gaps. Return the gaps, the means and the deviations."""
    gaps = np.isnan(x)
    varies = np.fmin.reduce(x) < np.fmax.reduce(x)
    known = np.maximum(np.einsum("i,ij->j", counts, ~gaps), 1)
    np.putmask(x, gaps, 0.0)
    with np.errstate(over="ignore", invalid="ignore"):
        centre = counts @ x / known
        x -= centre
        np.putmask(x, gaps, 0.0)
        scale = np.sqrt(np.einsum("i,ij,ij->j", counts, x, x) / known)
        is_sound = varies & np.isfinite(scale) & (scale > 0)
        x /= np.where(is_sound, scale, np.inf)
    return gaps, centre, np.where(is_sound, scale, 0.0)
