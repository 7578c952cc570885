"""Weighted least squares in place of a family's deviance, so that the same moves serve both."""

from dataclasses import replace

import numpy as np

from bestsubset.fitting.partial import Expansion
from bestsubset.linalg.observations import Floats, Observations
from bestsubset.linalg.random_intercept import whitened
from bestsubset.losses.family import Family
from bestsubset.losses.mixed import MixedLikelihood
from bestsubset.losses.partial import PartialLikelihood
from bestsubset.losses.squared import SQUARED
from bestsubset.search.interface import Search
from bestsubset.search.problem import Problem, Support

_LEAST_CURVATURE = 0.05  # of a row's residual: a misfitted row would have a huge working response
_LEAST_WEIGHT = 1e-4  # of the mean


def _family_of(problem: Problem) -> Family:
    loss = problem.objective.loss
    return loss.base if isinstance(loss, MixedLikelihood) else problem.glm


def quadratic_problem(problem: Problem, predictor: Floats, curvatures: Floats) -> Problem:
    """The least-squares problem with the deviance's slope at `predictor`, and these curvatures."""
    data, family = problem.data, _family_of(problem)
    working = predictor - data.row_offsets + family.scores(data.y, predictor) / curvatures
    weights = data.row_weights * curvatures
    ridge = problem.objective.ridge * data.row_weights.sum() / weights.sum()
    rows = Observations(data.raw.x, working, weights, data.intercept)
    if data.has_group_effects:
        rows = whitened(replace(rows, random=data.random))
    return replace(
        problem,
        data=data.structure.on_rows(rows, slice(None), from_response=True),
        objective=replace(problem.objective, loss=SQUARED, ridge=float(ridge)),
    )


def linearised(problem: Problem, support: Support) -> Problem:
    """The problem that a step of Newton's method from this model would solve."""
    data, loss = problem.data, problem.objective.loss
    predictor = problem.penalised(support).linear_predictor(data)
    if isinstance(loss, PartialLikelihood):
        return _on_working_rows(problem, loss.expansion(data, predictor), predictor)
    if isinstance(loss, MixedLikelihood):
        predictor = loss.expansion(data, predictor).predictor
    family = _family_of(problem)
    misfit = np.abs(family.scores(data.y, predictor))
    curvatures = np.maximum(family.curvatures(data.y, predictor), _LEAST_CURVATURE * misfit)
    least = _LEAST_WEIGHT * float(data.mean(curvatures)) + 1e-12
    return quadratic_problem(problem, predictor, np.maximum(curvatures, least))


def _on_working_rows(problem: Problem, expansion: Expansion, predictor: Floats) -> Problem:
    data = problem.data
    both = np.column_stack([data.x, predictor - data.row_offsets])
    design, weights, scores = expansion.working_rows(both, _LEAST_CURVATURE)
    if not len(weights):  # a fold may have no event
        design, weights, scores = both[:1], np.ones(1), np.zeros(1)
    weights = np.maximum(weights, _LEAST_WEIGHT * weights.mean() + 1e-12)
    rows = Observations(design[:, :-1], design[:, -1] + scores / weights, weights, intercept=False)
    ridge = problem.objective.ridge * data.row_weights.sum() / max(expansion.information, 1e-12)
    objective = replace(problem.objective, loss=SQUARED, ridge=float(ridge))
    return replace(problem, data=rows, objective=objective)


def centre(search: Search) -> Support:
    """The model to linearise at: the criterion's best, or the best of the largest size."""
    goal, incumbents = search.goal, search.incumbents
    rankings = (incumbents.ranking(goal, size) for size in reversed(goal.sizes))
    best = next((top[0] for ranking in rankings if (top := ranking.top())), None)
    return best.support if best else tuple(search.problem.rules.forced.tolist())
