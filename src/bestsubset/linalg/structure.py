"""How a design holds its coefficients. Code that fits or predicts asks this, and not its kind."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from bestsubset.linalg.observations import Flags, Floats, Ints, Observations


class Structure:
    """A dense design, in which every coefficient but the intercept has a column of `x`.

    Another structure gives each level of a factor an effect that has no column: see `Absorbed`.
    A model is then its intercept and slopes on `x`, and an array of `effects`, one for each level.
    """

    is_dense = True

    @property
    def rank(self) -> int:
        """What it adds to every model's rank, beyond the intercept and the columns."""
        return 0

    @property
    def levels(self) -> int:
        """The length of a model's `effects`."""
        return 0

    @property
    def row_labels(self) -> tuple[Ints | Floats, ...]:
        """What tells rows apart, beside their columns and their response."""
        return ()

    def has_slope(self, columns: Ints) -> Flags:
        """False for a column that only holds a factor's place among the terms."""
        return np.ones(len(columns), bool)

    def on_rows(self, raw: Observations, rows: Any, from_response: bool) -> Observations:
        """Give this structure to `raw`: these of its rows, with their own response and weights."""
        return raw

    def demeaned(self, weights: Floats, values: Floats) -> Floats:
        """Columns, less their weighted fit by the effects."""
        return values

    def explained_squares(self, roots: Floats, vectors: Any) -> float:
        """How much of these sparse rows' sum of squares the effects would explain.

        Each row has an entry for every row of the data, weighted by `roots`.
        """
        return 0.0

    def fitted_effects(self, weights: Floats, values: Floats) -> Floats | None:
        """The effects that fit one column best."""
        return None

    def row_effects(self, effects: Floats | None, rows: slice = slice(None)) -> Floats | float:
        """What effects add to these rows' linear predictor. A row of effects gives a column."""
        return 0.0

    def coefficients(self, columns: Ints, values: Floats, effects: Floats | None) -> Floats:
        """A model's coefficients as users see them, from its intercept and slopes on `x`."""
        return values

    def linear_parts(self, columns: Ints, values: Floats) -> tuple[float, Floats, Floats | None]:
        """The reverse: the intercept, the slopes on `x`, and the effects."""
        first = len(values) - len(columns)
        return values[:first].sum(), values[first:], None

    def by_coefficient(self, columns: Ints, by_column: Any, by_level: Any) -> Any:
        """Figures for the intercept and the columns, and for levels, in the order users see."""
        return by_column

    def undetermined(self, columns: Ints, directions: Floats, own: Flags, rows: Flags) -> Flags:
        """The coefficients that these rows leave open, if the slopes of the `own` columns can take
        these directions.
        """
        return own

    def for_jackknife(
        self, design: Floats, residuals: Floats, clusters: Ints | None, roots: Floats
    ) -> tuple[Floats, Floats, Ints | None]:
        """Rows whose jackknife allows for what leaving some out does to the effects.

        The design and the residuals are multiplied by `roots`, those of the working weights.
        """
        return design, residuals, clusters

    def without_settled_levels(self, signs: Floats) -> Observations | None:
        """The rows, less the levels that their effect alone fits exactly, in the limit.

        `signs` has the direction in which each row is fitted so. None if no level is, or all are.
        """
        return None


DENSE = Structure()
