"""The lasso for a likelihood: Newton's method on weighted least-squares lassos."""

from typing import cast

import numpy as np

from bestsubset.baselines.group_lasso import Groups, distinct_groups, group_lasso
from bestsubset.fitting.coordinates import coordinates
from bestsubset.fitting.firth import augmented
from bestsubset.fitting.newton import backtrack
from bestsubset.linalg.compression import compress
from bestsubset.linalg.least_squares import Estimate
from bestsubset.linalg.observations import Floats, Observations
from bestsubset.losses.mixed import MixedLikelihood
from bestsubset.losses.partial import PartialLikelihood
from bestsubset.search.problem import Problem, Support
from bestsubset.validation.model_path import ModelPath

_MOST_STEPS = 100
_CONVERGED = 1e-6  # what a step gained, as a share of the objective; the next gains its square
_ROUNDING = 1e-9
_DAMPING = 1e-3


class FamilyLasso:
    """Minimises ½ deviance + λ Σ √rank_t |β_t| over orthonormal terms X_t.

    The intercept and forced terms carry no penalty. If they separate the rows by themselves, the
    rows are those that give their Firth's estimates, so that every coefficient is finite.
    """

    def __init__(self, problem: Problem) -> None:
        assert problem.family is not None
        self.problem, self._family, data = problem, problem.family, problem.data
        self._forced = forced = tuple(problem.rules.forced.tolist())
        plain = problem.maximum_likelihood(forced)
        columns, first = plain.columns, problem.made_finite(plain, penalised=False)
        self._fixed = coordinates(
            compress(data, columns), columns, problem.owners[columns], problem.objective
        )
        self._is_separated, self._start = bool(plain.separated.any()), first.linear_predictor(data)
        self._rows = self._finite_rows(first) if self._is_separated else data

        standard = problem.raw.standard  # the penalty is on a term's whole spread
        free = np.flatnonzero(standard.live & ~np.isin(problem.owners, forced))
        self._means, self._transform = data.mean(data.raw.x) * data.intercept, standard.transform
        x = np.empty((data.rows, len(free)), order="F")
        for rows in data.row_chunks(len(self._means)):
            x[rows] = (problem.raw.data.x[rows] - self._means) @ self._transform[:, free]
        groups = Groups(np.unique(problem.owners[free], return_counts=True)[1])
        self.is_grouped = not groups.are_single
        if len(free) and not (distinct := distinct_groups(x, groups)).all():
            kept, groups = groups.spread(distinct), Groups(groups.widths[distinct])
            x, free = x[:, kept], free[kept]
        self._x, self._columns, self._groups = x, free, groups
        scores = self._family.linearised(self._rows, columns, lambda: self._start).scores
        self._largest = float((groups.norms(scores @ x) / groups.weights).max(initial=0.0))
        # In the units of glmnet, for columns of variance 1.
        self.largest_penalty = self._largest / (data.rows * data.mean_weight) ** 0.5 or 1.0

    def _finite_rows(self, firth: Estimate) -> Observations:
        problem = self.problem
        return augmented(problem.glm, problem.data, problem.linearised(firth).row_leverages)

    def path(self, shares: Floats) -> tuple[ModelPath, list[bool]]:
        """As `Lasso.path`."""
        problem, data, fixed = self.problem, self.problem.data, self._fixed
        shrunken, rough = np.zeros((len(shares), len(self._columns))), [False] * len(shares)
        points = np.zeros((len(shares), fixed.design.shape[1]))
        beta, predictor, effects = shrunken[0], self._start, []
        for row, share in enumerate(shares.tolist()):
            if share < 1 and self._largest**2 > problem.exact_objective:
                beta, predictor, rough[row] = self._solve(share * self._largest, beta, predictor)
            shrunken[row] = beta * (np.abs(beta) > _ROUNDING * np.abs(beta).max(initial=0.0))
            rest = predictor - data.row_offsets - self._x @ beta
            points[row] = (data.row_weights * rest) @ fixed.design
            # Every column has a mean of 0 in each level, so the effects can be fitted alone.
            own = data.structure.fitted_effects(data.row_weights, predictor - data.row_offsets)
            if own is not None:
                effects.append(own)
        owners = problem.owners[self._columns]
        supports = [tuple(sorted({*self._forced, *owners[b != 0].tolist()})) for b in shrunken]
        union = problem.columns(sorted(set().union(*supports)))
        lasso = shrunken @ self._transform[:, self._columns][union].T
        unpenalised = points @ fixed.to_coefficients.T
        intercepts = unpenalised[:, : fixed.first].sum(axis=1) - lasso @ self._means[union]
        lasso[:, np.searchsorted(union, fixed.columns)] = unpenalised[:, int(data.intercept) :]
        if effects:
            return ModelPath(union, lasso, 0 * intercepts, supports, (), np.array(effects)), rough
        return ModelPath(union, lasso, intercepts, supports), rough

    def refits(self, supports: list[Support]) -> ModelPath:
        return ModelPath.of_supports(self.problem, supports, may_shrink=False)

    def _solve(
        self, penalty: float, beta: Floats, predictor: Floats
    ) -> tuple[Floats, Floats, bool]:
        """The coefficients and the linear predictor, from these; and whether it stopped short."""
        groups, x = self._groups, self._x

        def evaluated(point: Floats) -> tuple[list[Floats], float]:
            """Split a point into coefficients and a linear predictor, and evaluate it."""
            beta, predictor = parts = np.split(point, [x.shape[1]])
            deviance = self._family.total(self._rows, predictor)
            return parts, float(deviance / 2 + penalty * groups.weights @ groups.norms(beta))

        point = np.append(beta, predictor)
        value = evaluated(point)[1]
        for _ in range(_MOST_STEPS):
            step, change = self._step(penalty, beta, predictor)
            if (trial := backtrack(evaluated, point, np.append(step, change), value)) is None:
                return beta, predictor, False
            point, (beta, predictor) = trial.point, trial.state
            if trial.share == 1 and value - trial.value <= _CONVERGED * trial.value:
                return beta, predictor, False
            value = trial.value
        return beta, predictor, True

    def _step(self, penalty: float, beta: Floats, predictor: Floats) -> tuple[Floats, Floats]:
        """Newton's step in the penalised coefficients, and the whole change of the predictor."""
        family, rows, groups, x = self.problem.glm, self._rows, self._groups, self._x
        weighted = np.empty_like(x)
        residuals = family.scores(rows.y, predictor)
        curvatures = np.maximum(
            family.curvatures(rows.y, predictor), _DAMPING * np.abs(residuals) + 1e-100
        )
        roots, fixed = np.sqrt(weights := rows.row_weights * curvatures), self._fixed
        # What carries no penalty is projected out of the weighted columns and residuals.
        vectors = np.linalg.qr(fixed.centred(weights) * roots[:, None])[0]
        left = roots * residuals / curvatures
        np.multiply(fixed.centred(weights, x), roots[:, None], out=weighted)
        if (along := vectors.T @ weighted).size:
            for part in rows.row_chunks(len(beta)):
                weighted[part] -= vectors[part] @ along
        explained = vectors @ (left @ vectors)
        explained += left - roots * fixed.centred(weights, left / roots)
        step = group_lasso(weighted, left - explained + weighted @ beta, groups, penalty, beta)
        step -= beta
        return step, (weighted @ step + explained) / roots


class PartialLasso(FamilyLasso):
    """The lasso for a loss that ties rows together.

    Forced terms with no finite estimates stay at Firth's.
    """

    def _finite_rows(self, firth: Estimate) -> Observations:
        return self.problem.data

    def _step(self, penalty: float, beta: Floats, predictor: Floats) -> tuple[Floats, Floats]:
        loss = cast(PartialLikelihood | MixedLikelihood, self._family)
        expansion = loss.expansion(self._rows, predictor)
        fixed = self._fixed.design[:, :0] if self._is_separated else self._fixed.design
        design, left = expansion.working_rows(np.hstack([fixed, self._x]), _DAMPING).whitened()
        unpenalised, weighted = np.hsplit(design, [fixed.shape[1]])
        along = np.linalg.lstsq(unpenalised, np.column_stack([weighted, left]))[0]
        weighted = np.asfortranarray(weighted - unpenalised @ along[:, :-1])
        left = left - unpenalised @ along[:, -1]
        step = group_lasso(weighted, left + weighted @ beta, self._groups, penalty, beta) - beta
        return step, self._x @ step + fixed @ (along[:, -1] - along[:, :-1] @ step)
