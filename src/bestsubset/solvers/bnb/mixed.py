"""The engine for a family with a random intercept. It takes the steps of that in partial.py.

In these families, a row's curvature k changes by a factor of e^|t| at most when its predictor moves
by t. So its half deviance lies above the tangent plus k(e^−|t| + |t| − 1). Take Newton's step δ in
the coefficients and the effects together. If |δ| < 1 in every row, the conjugate of that curve at
kδ is at most kδ², and no model of the node is below the present loss less twice the promised gain.
"""

from typing import cast

import numpy as np

from bestsubset.fitting.mixed import Modes
from bestsubset.linalg.observations import Floats, Ints
from bestsubset.losses.mixed import MixedLikelihood
from bestsubset.search.problem import Problem, Support
from bestsubset.solvers.bnb.partial import PartialEngine
from bestsubset.solvers.bnb.scopes import MIXED_BOUND


def _standard_columns(problem: Problem) -> Floats:
    """The standard columns on every row, with the intercept's last."""
    data = problem.data
    centred = data.centre(data.x)[0] / np.sqrt(data.row_weights)[:, None]
    height = np.full(data.rows, data.row_weights.sum() ** -0.5)
    return np.column_stack([centred @ problem.standard.transform, height])


class MixedEngine(PartialEngine):
    _scope = MIXED_BOUND
    _effects: Floats | None = None  # the last that were found, from which the next are sought

    def _design(self) -> Floats:
        return self._problem.derived(_standard_columns)

    def _columns(self, support: Support) -> Ints:
        columns = super()._columns(support)
        return (
            np.append(columns, len(self._problem.owners))
            if self._problem.data.intercept
            else columns
        )

    def _expansion(self, predictor: Floats) -> Modes:
        family = cast(MixedLikelihood, self._problem.objective.loss).base
        with np.errstate(over="ignore", invalid="ignore"):
            self._modes = Modes(family, self._problem.data, predictor, self._effects)
            if np.isfinite(self._modes.deviance):
                self._effects = self._modes.effects
        return self._modes

    def _widest_gap(self, change: Floats) -> float:
        moves = self._modes.working_rows(change[:, None]).design[: len(change)]
        return float(np.abs(moves).max())
