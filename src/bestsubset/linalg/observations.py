"""The rows that every model is fitted to."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import NDArray

from bestsubset.linalg.structure import DENSE, Structure

if TYPE_CHECKING:
    from bestsubset.linalg.absorption import Absorbed
    from bestsubset.linalg.random_intercept import RandomIntercept
    from bestsubset.linalg.risk_sets import RiskSets

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Flags = NDArray[np.bool_]
# Frequencies and trials are counts, whose scale matters. That of the other kinds does not.
WeightKind = Literal["counts", "precision", "survey"]

# A column adds no rank when what is left of it, after the intercept and the model's other
# columns, is under this share of its reference length.
ALIASING = 1e-11
_STORED_ROUNDING = 1e-15  # of a value that came from a few operations on doubles
_SPARE_BITS = 4  # rounded values would not all end in this many zeros
_CELLS_PER_CHUNK = 1 << 18


@dataclass(frozen=True, eq=False)
class Observations:
    """Finite numbers in the user's units. `x` may be the user's own array: never write to it."""

    x: Floats  # (rows, columns), without the intercept
    y: Floats
    weights: Floats | None = None  # positive; the product of every kind of weight
    intercept: bool = True
    # Added to a family's linear predictor. Least squares has it taken from `y` instead.
    offset: Floats | None = None
    absorbed: "Absorbed | None" = None  # a factor whose levels were taken out of these rows
    frequencies: Floats | None = None  # the cases that each row stands for; a factor of `weights`
    survey_weights: Floats | None = None  # another factor of `weights`
    weight_kind: WeightKind = "precision"
    risk_sets: "RiskSets | None" = None  # which rows a partial likelihood compares
    random: "RandomIntercept | None" = None  # a search allows for it through `for_search`
    # How much a coefficient for each of a forced factor's small levels overstates the other terms.
    level_bias: float = 1.0
    _rounded: dict[int, bool] = field(default_factory=dict, init=False, repr=False)  # by column

    @property
    def rows(self) -> int:
        return len(self.y)

    @cached_property
    def cases(self) -> int:
        """The sample size: the rows of the table written one case to a row."""
        return self.rows if self.frequencies is None else int(self.frequencies.sum())

    @property
    def raw(self) -> "Observations":
        """With nothing taken from the columns."""
        structure = self.absorbed or self.risk_sets
        return structure.raw if structure else self

    @property
    def structure(self) -> Structure:
        return self.absorbed or self.risk_sets or DENSE

    @property
    def has_group_effects(self) -> bool:
        """Whether they have a random intercept, with a variance above 0."""
        return self.random is not None and self.random.variance > 0

    @cached_property
    def base_rank(self) -> int:
        """The rank of a model before its columns are counted. Every rank includes it."""
        return self.intercept + self.structure.rank

    @cached_property
    def total(self) -> float:
        """The RSS of the model with no terms, other than an absorbed one."""
        return float(np.square(self.centre(self.y[:, None])[0]).sum())

    @cached_property
    def exact_rss(self) -> float:
        """A fit with an RSS this low is exact: what is left is rounding."""
        if self.absorbed:
            return self.raw.exact_rss
        length = np.sqrt(self.total)
        rounding = self._rounding_lengths(self.mean(self.y[:, None]) * self.intercept)[0]
        if rounding > length and _may_be_rounded(self.y):
            length = rounding
        return max(float(ALIASING * length) ** 2, 1e-300)

    @cached_property
    def heaviest(self) -> int:
        """The first row with the largest weight."""
        return 0 if self.weights is None else int(self.weights.argmax())

    @cached_property
    def row_weights(self) -> Floats:
        return np.ones(self.rows) if self.weights is None else self.weights

    @cached_property
    def row_frequencies(self) -> Floats:
        return np.ones(self.rows) if self.frequencies is None else self.frequencies

    @cached_property
    def case_weights(self) -> Floats:
        """The weight of one of each row's cases."""
        return self.row_weights if self.frequencies is None else self.row_weights / self.frequencies

    @cached_property
    def total_log_weight(self) -> float:
        """The sum, over the cases, of the logarithms of their weights."""
        if self.weights is None:
            return 0.0
        return float(self.row_frequencies @ np.log(self.case_weights))

    @cached_property
    def multiplicities(self) -> Floats:
        """How much of the population each row stands for: its weight, less its precision."""
        survey = self.survey_weights
        return self.row_frequencies if survey is None else self.row_frequencies * survey

    @cached_property
    def precisions(self) -> Floats:
        """Each case's precision or, for a proportion, its number of trials."""
        return self.row_weights / self.multiplicities

    @property
    def has_arbitrary_scale(self) -> bool:
        """Whether multiplying all weights by one number must change no conclusion."""
        return self.weights is not None and self.weight_kind != "counts"

    @cached_property
    def unit_weight(self) -> float:
        """The weight that is worth one observation: Kish's Σw²/Σw, if their scale is arbitrary."""
        if not self.has_arbitrary_scale:
            return 1.0
        return float(self.row_weights @ self.case_weights / self.row_weights.sum())

    @cached_property
    def row_offsets(self) -> Floats:
        return np.zeros(self.rows) if self.offset is None else self.offset

    @cached_property
    def mean_weight(self) -> float:
        return 1.0 if self.weights is None else float(self.weights.mean())

    def mean(self, values: Floats) -> Floats:
        """Weighted means along the rows."""
        if self.weights is None:
            return values.mean(axis=0)
        return self.weights @ values / self.weights.sum()

    def centre(self, values: Floats) -> tuple[Floats, Floats]:
        """Whole columns with the intercept taken out and the weights folded in, and their means."""
        # Measured from one of its own values, a column loses no digits to a large mean.
        means = values[self.heaviest] * self.intercept
        centred = values - means
        if self.intercept:
            offsets = self.mean(centred)
            centred -= offsets
            means += offsets
        if self.weights is not None:
            centred *= np.sqrt(self.weights)[:, None]
        return centred, means

    def values(self, rows: slice, columns: Ints) -> Floats:
        """A copy of these columns, and then y."""
        return np.column_stack([self.x[rows, columns], self.y[rows]])

    def reference_row(self, columns: Ints) -> Floats:
        """These columns and y in the heaviest row; zeros without an intercept.

        Measured from a row, any fit's intercept is that row's residual, and so is small.
        """
        return np.append(self.x[self.heaviest, columns], self.y[self.heaviest]) * self.intercept

    def reference_lengths(self, columns: Ints, centred_lengths: Floats, means: Floats) -> Floats:
        """What aliasing is judged against: the centred length, or 1 for a column of zeros.

        Far from 0, the rounding of the stored values can be the larger error, and sets the length.
        Exact values have none, so adding a constant to them changes nothing.
        """
        lengths = np.where(centred_lengths > 0, centred_lengths, 1.0)
        if self.absorbed:
            return np.where(
                columns == self.absorbed.column, lengths, self.absorbed.lengths[columns]
            )
        rounding = self._rounding_lengths(means)
        far = rounding > centred_lengths
        far[far] = [self._is_rounded(column) for column in columns[far].tolist()]
        return np.where(far, rounding, lengths)

    def _rounding_lengths(self, means: Floats) -> Floats:
        return _STORED_ROUNDING / ALIASING * (self.rows * self.mean_weight) ** 0.5 * np.abs(means)

    def _is_rounded(self, column: int) -> bool:
        if column not in self._rounded:
            self._rounded[column] = _may_be_rounded(self.x[:, column])
        return self._rounded[column]

    def with_intercept(self, intercept: float, slopes: Floats) -> Floats:
        """Return a copy of the slopes, after the intercept if the model has one."""
        return np.append(intercept, slopes) if self.intercept else np.array(slopes, float)

    def row_chunks(self, width: int) -> Iterator[slice]:
        return row_chunks(self.rows, width)


def row_chunks(rows: int, width: int) -> Iterator[slice]:
    """Slices of rows that keep a working copy of `width` columns small."""
    step = max(_CELLS_PER_CHUNK // max(width, 1), 8 * width)
    return (slice(first, first + step) for first in range(0, rows, step))


def _may_be_rounded(values: Floats) -> bool:
    """Whether storing these values as doubles may have rounded them.

    Not if they are whole numbers that a double can count, or all leave its last bits unused.
    """
    last_bit = np.spacing(np.abs(values).max())
    grid = last_bit * 2**_SPARE_BITS
    steps = values / (min(grid, 1.0) if last_bit <= 1 else grid)
    return bool((steps != np.rint(steps)).any())


def are_whole(values: Floats) -> bool:
    return bool((values == np.rint(values)).all())
