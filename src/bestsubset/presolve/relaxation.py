"""Bounds that are linear in the indicators, from the convex relaxation of the choice of terms.

Write the objective as a convex loss plus, for each term, dβ² within limits on β. Fenchel duality
then turns any residual into a constant and a gain for each term, such that no model's objective is
below the constant less its terms' gains (Bertsimas and Van Parys 2020; Bertsimas, Pauphilet and
Van Parys 2021). Coordinate descent only proposes the residual, so no bound rests on its accuracy.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from bestsubset.compiling import Compiled
from bestsubset.linalg.observations import Flags, Floats, Ints
from bestsubset.presolve.dual_sets import DEVIANCE_DUAL, IN_RANGE, UnweightedRows, unweighted_rows
from bestsubset.presolve.projection import dot, given, subtract
from bestsubset.presolve.subproblem import SUM_OF_SQUARES, Quadratic, Subproblem
from bestsubset.search.deadline import Deadline

OUT, FREE, IN = -1, 0, 1  # a term's state
States = Any  # an array of them
_ROOT_PASSES, _PASSES, _SWEEPS = 60, 20, 8
_ENTERING = 30  # terms in each pass, beyond those still to choose
_CONVERGED = 1e-4
_DEEPER = 0.02  # a bound this far past its cutoff makes a cut that reaches other models too
_LONGEST_STEP = 2.0  # in a family's linear predictor
_ROUNDING = 1e-13


class LinearBound(NamedTuple):
    """A model's value is at least `constant` − the sum of its terms' `gains`."""

    constant: float
    gains: Floats

    def floor(self, states: States, terms_left: int) -> float:
        """A bound on the models of `terms_left` terms that agree with these states."""
        free, inside = self.gains[states == FREE], self.gains[states == IN]
        count = terms_left - len(inside)
        best = np.partition(free, -count)[-count:].sum() if count else 0.0
        return float(self.constant - inside.sum() - best)

    def floors(self, states: States, terms_left: int) -> tuple[Floats, Floats]:
        """The floor once each free term is left out, and once it is put in.

        At least one free term must be in, and one out.
        """
        free, count = states == FREE, terms_left - int((states == IN).sum())
        # No value is negative. A larger gain, taken off and put back, would leave only rounding.
        gains = np.minimum(self.gains, max(self.constant, 0.0))
        runner_up, last = np.partition(gains[free], (-count - 1, -count))[[-count - 1, -count]]
        floor = np.where(free, self._replace(gains=gains).floor(states, terms_left), -np.inf)
        return floor + (gains - runner_up).clip(0), floor + (last - gains).clip(0)


class RelaxedNode(NamedTuple):
    """Where a descent ended, and the best bound on its way."""

    bound: LinearBound
    floor: float
    beta: Floats
    multiplier: float  # of the constraint on the size


class _Point(NamedTuple):
    """A loss at some coefficients: its quadratic model, and the constant of its dual."""

    value: float
    residuals: Floats
    weights: Floats
    constant: float
    slopes: Floats


class _Squares:
    """|y − Xβ|² + (ridge − d)β², which is convex."""

    has_intercept, longest_step = False, math.inf

    def __init__(self, quadratic: Quadratic, rest: Floats) -> None:
        self.vectors, self.rest = quadratic.vectors[:-1], rest
        self._y, self._weights = quadratic.vectors[-1], np.ones(len(quadratic.y))
        self.highest = 1.0  # curvature of a term, whose columns were orthonormal

    def at(self, beta: Floats, predictor: Floats) -> _Point:
        residuals, penalty_slopes = self._y - predictor, self.rest * beta
        value = float(residuals @ residuals + penalty_slopes @ beta)
        constant = self._y @ self._y - predictor @ predictor - penalty_slopes @ beta
        constant -= _ROUNDING * (self._y @ self._y + np.abs(beta).sum() ** 2)
        return _Point(
            value,
            residuals,
            self._weights,
            float(constant),
            self.vectors @ residuals - penalty_slopes,
        )


class _Deviance:
    """A family's deviance. The predictor is measured from that of the model with no terms."""

    longest_step = _LONGEST_STEP

    def __init__(self, subproblem: Subproblem, rows: UnweightedRows) -> None:
        self._family, self._data = subproblem.problem.glm, subproblem.problem.data
        self._rows, self.has_intercept, self.highest = rows, self._data.intercept, math.inf
        self.vectors = np.ascontiguousarray(rows.columns.T[subproblem.quadratic.columns])
        self.rest = np.zeros(len(self.vectors))

    def at(self, beta: Floats, predictor: Floats) -> _Point:
        data, family, predictor = self._data, self._family, self._rows.null + predictor
        residuals, variances = (
            family.scores(data.y, predictor),
            family.curvatures(data.y, predictor),
        )
        # The residuals of a dual bound add up to 0.
        shift = data.intercept * data.mean(residuals) / (data.mean(variances) + 1e-300)
        dual = (residuals - variances * shift) * (abs(shift) < IN_RANGE)
        constant = family.dual_bound(data, dual, predictor) - self._rows.rounding
        weights = data.row_weights
        return _Point(
            float(weights @ family.errors(data.y, predictor)),
            weights * residuals,
            weights * np.maximum(variances, 1e-6 * variances.mean() + 1e-100),
            constant,
            self.vectors @ (weights * dual),
        )


class Relaxation:
    """The perspective relaxation: a term with indicator z pays dβ²/z, within z times its limits."""

    def __init__(
        self,
        subproblem: Subproblem,
        loss: _Squares | _Deviance,
        owners: Ints,
        penalties: Floats,
        deadline: Deadline,
    ) -> None:
        """`penalties` has three rows, by term: d, and how far β may go below and above 0."""
        self.subproblem, self._loss = subproblem, loss
        self._owners, self._penalties = owners, penalties
        terms = len(subproblem.terms)
        self._starts = np.searchsorted(owners, np.arange(terms + 1))
        self._is_simple = bool((np.diff(self._starts) == 1).all())
        self.first_states = np.where(subproblem.is_required, IN, FREE)
        nothing = RelaxedNode(
            LinearBound(0.0, np.zeros(terms)), 0.0, np.zeros(len(owners) + 1), 0.0
        )
        self.root = self.solve(self.first_states, nothing, math.inf, deadline)
        # The terms by their part in the relaxed optimum, largest first.
        self.order = np.lexsort((-self.root.bound.gains, -self._lengths(self.root.beta[:-1])))

    def in_own_units(self, cutoff: float) -> float:
        """An objective in the units of the bounds."""
        return cutoff if self.subproblem.problem.family else self.subproblem.to_standard(cutoff)

    @property
    def floor(self) -> float:
        """The root's bound on the objective."""
        floor = max(self.root.floor, 0.0)
        return floor if self.subproblem.problem.family else self.subproblem.to_objective(floor)

    def solve(
        self, states: States, start: RelaxedNode, cutoff: float, deadline: Deadline | None = None
    ) -> RelaxedNode:
        """Ends once the floor is well past `cutoff`, or plainly cannot get there."""
        loss, terms_left = self._loss, self.subproblem.terms_left
        beta, multiplier = start.beta.copy(), start.multiplier  # the intercept comes last
        used = np.flatnonzero(beta[:-1])
        predictor = beta[used] @ loss.vectors[used] + beta[-1]
        bound, floor, penalty = start.bound, start.bound.floor(states, terms_left), math.inf
        deep_cutoff, count = cutoff * (1 + _DEEPER), terms_left - int((states == IN).sum())
        for _ in range(_ROOT_PASSES if cutoff == math.inf else _PASSES):
            if floor > deep_cutoff:
                break
            point = loss.at(beta[:-1], predictor)
            found = LinearBound(float(point.constant), self._gains(point.slopes))
            if (value := found.floor(states, terms_left)) > floor:
                bound, floor = found, value
            relaxed = point.value + penalty  # about the most that the floor can reach
            enough = min(deep_cutoff, relaxed * (1 - _CONVERGED), (cutoff + 2 * relaxed) / 3)
            if relaxed < cutoff < math.inf or floor > enough or (deadline and deadline.stop):
                break
            gains = np.where(states == FREE, found.gains, 0.0)
            best = np.argpartition(-gains, min(count + _ENTERING, len(gains) - 1))
            best = best[: count + _ENTERING]
            multiplier = multiplier or float(np.sort(gains[best])[-max(count, 1)]) + 1e-12
            active = (states == IN) | (self._lengths(beta[:-1]) > 0)
            active[best[gains[best] > 0.9 * multiplier]] = True
            before, residuals = beta.copy(), point.residuals.copy()
            multiplier, penalty = descend(
                loss.vectors,
                self._starts,
                np.flatnonzero(active),
                states,
                self._penalties,
                loss.rest,
                loss.highest,
                loss.has_intercept,
                point.weights,
                residuals,
                beta,
                count,
                multiplier,
            )
            step = np.abs((point.residuals - residuals) / point.weights).max()
            if step > loss.longest_step:  # too far for the quadratic model
                beta, penalty = before + (beta - before) * loss.longest_step / step, math.inf
            used = np.flatnonzero(beta[:-1])
            predictor = beta[used] @ loss.vectors[used] + beta[-1]
        return RelaxedNode(bound, floor, beta, multiplier)

    def _lengths(self, values: Floats) -> Floats:
        if self._is_simple:
            return np.abs(values)
        return np.sqrt(np.bincount(self._owners, values**2, len(self._starts) - 1))

    def _gains(self, slopes: Floats) -> Floats:
        """The largest 2 slope'β − dβ² within the limits."""
        diagonal, below, above = self._penalties
        lengths = self._lengths(slopes) * (1 + 1e-9) + _ROUNDING
        totals = slopes if self._is_simple else np.bincount(self._owners, slopes, len(lengths))
        best = np.minimum(lengths / (diagonal + 1e-200), np.where(totals < 0, below, above))
        return best * (2 * lengths - diagonal * best)


def relaxation_of(subproblem: Subproblem, deadline: Deadline) -> Relaxation | None:
    """The solved relaxation, if the loss has one and something keeps the terms' gains finite.

    That can be a ridge, a diagonal or limits on the coefficients.
    """
    problem, quadratic = subproblem.problem, subproblem.quadratic
    if not (DEVIANCE_DUAL.holds(problem.objective) or SUM_OF_SQUARES.holds(problem.objective)):
        return None
    diagonal = np.full(len(subproblem.terms), quadratic.ridge)
    if not problem.family and (split := quadratic.diagonal) is not None:
        diagonal[:] = split.max()
        np.minimum.at(diagonal, subproblem.owners, split)
    lower, upper = (side[subproblem.terms] for side in problem.standard_bounds)
    reaches = np.maximum([-lower, upper], 0.0)
    unlimited: Flags = (diagonal == 0) & (reaches == math.inf).any(axis=0)
    reaches[:, unlimited | (subproblem.widths == 0)] = 0.0
    free, owners = unlimited[subproblem.owners], subproblem.owners
    loss: _Squares | _Deviance
    if free.all() or free.sum() > (0 if problem.family else len(quadratic.y) / 2):
        return None
    if problem.family:
        loss = _Deviance(subproblem, problem.derived(unweighted_rows))
        reaches *= problem.standard.y_length
    else:
        if free.any():  # such as factors beside bounded terms: every model gets them for nothing
            quadratic, owners = given(quadratic, free, ~free), owners[~free]
        loss = _Squares(quadratic, quadratic.ridge - diagonal[owners])
    return Relaxation(subproblem, loss, owners, np.vstack([diagonal, reaches]), deadline)


def _descend(
    vectors: Floats,
    starts: Ints,
    active: Ints,
    states: Ints,
    penalties: Floats,
    rest: Floats,
    highest: float,
    has_intercept: bool,
    weights: Floats,
    residuals: Floats,
    beta: Floats,
    terms_left: int,
    multiplier: float,
) -> tuple[float, float]:
    """Sweeps over the active terms, on the loss's quadratic model.

    After each, the multiplier moves so that the free terms' indicators come to add up to
    `terms_left`. Returns the multiplier, and about what the terms pay.
    """
    curvatures, targets = np.zeros(len(active)), np.empty(len(vectors))
    for index, term in enumerate(active):
        for column in range(starts[term], starts[term + 1]):
            for row in range(len(weights)):
                curvatures[index] += weights[row] * vectors[column, row] ** 2
        if starts[term] < starts[term + 1]:
            curvatures[index] = max(min(curvatures[index], highest) + rest[starts[term]], 1e-12)
    pace, last, paid = 0.5, 0.0, 0.0
    for _ in range(_SWEEPS):
        filled, paid = 0.0, 0.0
        if has_intercept:
            shift = residuals.sum() / weights.sum()
            beta[-1] += shift
            subtract(residuals, shift, weights)
        for index, term in enumerate(active):
            curvature, diagonal = curvatures[index], penalties[0, term]
            square, total = 0.0, 0.0
            for column in range(starts[term], starts[term + 1]):
                slope = dot(vectors[column], residuals) - rest[column] * beta[column]
                targets[column] = target = slope + curvature * beta[column]
                square, total = square + target**2, total + target
            gradient, reach = math.sqrt(square), penalties[1 if total < 0 else 2, term]
            length = min(gradient / (curvature + diagonal), reach) if gradient else 0.0
            if states[term] == OUT or (states[term] == FREE and not terms_left):
                length = 0.0
            elif states[term] == FREE and length:
                # Up to this length a term has an indicator under 1, and pays in proportion.
                whole = min(math.sqrt(multiplier / (diagonal + 1e-200)), reach)
                length = min(
                    length,
                    max(gradient - (multiplier / whole + diagonal * whole) / 2, 0) / curvature,
                )
                filled += min(length / whole, 1.0)
                paid += diagonal * length * max(whole - length, 0.0)
            paid += diagonal * length**2
            for column in range(starts[term], starts[term + 1]):
                change = (targets[column] * length / gradient if length else 0.0) - beta[column]
                if change:
                    beta[column] += change
                    for row in range(len(weights)):
                        residuals[row] -= change * weights[row] * vectors[column, row]
        if terms_left:
            excess = math.log(max(filled / terms_left, 0.3))
            pace, last = min(1.2 * pace, 1.5) if excess * last > 0 else 0.7 * pace, excess
            paid += multiplier * (filled - terms_left) + 3 * multiplier * abs(
                (filled - terms_left) * excess
            )
            multiplier = max(multiplier * math.exp(pace * min(excess, 1.0)), 1e-100)
    return multiplier, paid


descend = Compiled(
    _descend,
    "UniTuple(f8, 2)(f8[:, ::1], intp[::1], intp[::1], intp[::1], f8[:, ::1], f8[::1], f8, b1,"
    " f8[::1], f8[::1], f8[::1], intp, f8)",
)
