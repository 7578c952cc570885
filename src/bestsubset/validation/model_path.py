"""The models that one method offers for tuning, and their errors on other rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bestsubset.fitting.mixed import Modes
from bestsubset.linalg.observations import Floats, Ints, Observations
from bestsubset.losses import SQUARED
from bestsubset.losses.objective import Loss
from bestsubset.results import Fit
from bestsubset.search.problem import Problem, Support

_WORST = 1e100  # far from the training rows, a mean can overflow


class HeldOutLosses(NamedTuple):
    """Mean losses of some models on independent groups of rows."""

    means: Floats  # (groups, models)
    weights: Floats  # (groups,)

    def summary(self) -> tuple[Floats, Floats]:
        """Each model's mean loss over all rows, and its standard error (NaN for one group)."""
        shares = self.weights / self.weights.sum()
        error = shares @ self.means
        spread = shares @ np.square(self.means - error)
        return error, np.sqrt(spread / (len(shares) - 1 or np.nan))

    @classmethod
    def stacked(cls, folds: Iterable["HeldOutLosses"]) -> "HeldOutLosses":
        """The same models on different rows."""
        return cls(*map(np.concatenate, zip(*folds, strict=True)))

    @classmethod
    def side_by_side(cls, parts: Iterable["HeldOutLosses"]) -> "HeldOutLosses":
        """Different models on the same rows."""
        means, weights = zip(*parts, strict=True)
        return cls(np.hstack(means), weights[0])


@dataclass(frozen=True, eq=False)
class ModelPath:
    """Models in the user's units, one to a row."""

    columns: Ints  # those that any model uses
    coefficients: Floats  # (models, columns)
    intercepts: Floats
    supports: Sequence[Support]
    proved: Sequence[bool] = ()  # for each model, if the method proves anything
    effects: Floats | None = None  # (models, levels), where the design's structure has any

    @classmethod
    def of_fit(cls, fit: Fit) -> "ModelPath":
        intercept, slopes, effects = fit.linear_parts()
        effects = None if effects is None else effects[None]
        return cls(fit.columns, slopes[None], np.array([intercept]), [fit.support], (), effects)

    @classmethod
    def of_supports(
        cls, problem: Problem, supports: Sequence[Support], may_shrink: bool = True
    ) -> "ModelPath":
        """Each model at the coefficients that it would be reported with, had it been selected."""
        union = problem.columns(sorted(set().union(*supports)))
        coefficients, intercepts = np.zeros((len(supports), len(union))), np.zeros(len(supports))
        effects = []
        for row, support in enumerate(supports):
            fit = problem.predictive_fit(support) if may_shrink else problem.finite_fit(support)
            intercepts[row] = fit.intercept
            coefficients[row, np.searchsorted(union, fit.columns)] = fit.coefficients
            if fit.effects is not None:
                effects.append(fit.effects)
        return cls(
            union, coefficients, intercepts, supports, (), np.array(effects) if effects else None
        )

    def linear_predictors(self, data: Observations, rows: slice = slice(None)) -> Floats:
        """A column for each model."""
        values = data.x[rows, self.columns] @ self.coefficients.T + self.intercepts
        if self.effects is not None:
            values += data.structure.row_effects(self.effects, rows)
        return values if data.offset is None else values + data.offset[rows, None]

    def losses(
        self, data: Observations, loss: Loss = SQUARED, batches: Ints | None = None
    ) -> HeldOutLosses:
        """Weighted mean losses on these rows: as one group, or in the given batches."""
        groups = np.zeros(data.rows, np.intp) if batches is None else batches
        if data.has_group_effects:
            sums, totals = self._losses_in_groups(data, loss, groups)
        else:
            sums, totals = loss.batch_losses(
                data, self.linear_predictors, len(self.supports), groups
            )
        return HeldOutLosses(sums / totals[:, None], totals)

    def _losses_in_groups(
        self, data: Observations, loss: Loss, batches: Ints
    ) -> tuple[Floats, Floats]:
        """Each batch's losses and weight, with new groups at their penalised likeliest effects."""
        sums, effects = [], None
        for intercept, slopes in zip(self.intercepts, self.coefficients, strict=True):
            fixed = data.x[:, self.columns] @ slopes + intercept + data.row_offsets
            with np.errstate(over="ignore", invalid="ignore"):
                modes = Modes(loss, data, fixed, effects)
                sums.append(np.bincount(batches, np.fmin(modes.row_losses, _WORST)))
                effects = modes.effects if np.isfinite(modes.deviance) else None
        return np.transpose(sums), np.bincount(batches, data.row_weights).astype(float)
