"""With many rows, a sum of squares that lies under the deviance wherever that is of interest.

Every model under the cutoffs is near the fit of all terms, so each row's linear predictor has a
range, and its curvature a least value there. The least-squares engines can then list the few
models that have to be fitted, at a cost that does not depend on the number of rows.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import linalg

from bestsubset.heuristics.linearised import centre, quadratic_problem
from bestsubset.linalg.absorption import Absorbed
from bestsubset.linalg.observations import Floats
from bestsubset.losses.family import Family
from bestsubset.search.interface import Search
from bestsubset.search.problem import Problem
from bestsubset.solvers.bnb.tuning import TUNING

_ROWS_PER_COLUMN = 200
_LEAST_SHARE = 0.5  # of the curvature; a flatter minorant would let too many models through
_LEAST_PIVOT = 1e-4  # of the largest, in a Cholesky factor
_LEAST_CURVATURE = 1e-10  # of the mean
_FARTHEST_EFFECT = 10.0  # on the scale of the linear predictor
_ROUNDING = 1e-8  # of the deviance


def is_tall(problem: Problem) -> bool:
    rows, width = problem.data.x.shape
    if problem.data.absorbed:
        return problem.terms > TUNING.absorbed_minorant_terms
    is_large = problem.terms > TUNING.minorant_terms and rows >= _ROWS_PER_COLUMN * width
    return is_large and not problem.objective.ridge


def minorant(search: Search, highest: float) -> Problem | None:
    """A problem whose RSS is at most the deviance, at all coefficients where that is at most
    `highest`. None if there is no close one."""
    problem = search.problem.without_settled_levels or search.problem
    data, family = problem.data, problem.glm
    if not (is_tall(problem) and highest < math.inf and _has_its_ranks(problem, search.problem)):
        return None
    assert problem.full_likelihood is not None
    middle = problem.full_likelihood.linear_predictor(data)
    radii = _radii(problem, family, middle, highest)
    if radii is None or search.deadline.stop:
        return None
    # The search has this fit already, and it holds for the rows of any whole levels.
    predictor = search.problem.penalised(centre(search)).linear_predictor(data)
    curvatures = least_curvatures(family, predictor, middle - radii, middle + radii)
    if not curvatures.min() > _LEAST_CURVATURE * curvatures.mean():
        return None
    quadratic = quadratic_problem(problem, predictor, curvatures)
    working, fit = quadratic.data, quadratic.full
    if fit is None or not _has_its_ranks(quadratic, search.problem):
        return None
    # Scaling what no column explains sets the constant, and changes nothing else.
    fitted, taken = fit.linear_predictor(working), working.raw.y - working.y
    gain = working.row_weights @ np.square(fitted + taken + data.row_offsets - predictor)
    lowest = (data.row_weights @ family.errors(data.y, predictor)) * (1 - _ROUNDING) - gain
    if not (lowest > 0 and fit.rss > 0):
        return None
    response = fitted + math.sqrt(lowest / fit.rss) * (working.y - fitted)
    return replace(quadratic, data=replace(working, y=response))


def _has_its_ranks(other: Problem, problem: Problem) -> bool:
    """Whether each model has the same rank in both, and no column but one of zeros is aliased."""
    return other.is_full_rank or (
        other.is_full_rank_but_for_zeros
        and np.array_equal(other.zero_columns, problem.zero_columns)
    )


def least_curvatures(family: Family, predictor: Floats, low: Floats, high: Floats) -> Floats:
    """c such that b(η + t) ≥ b(η) + b′(η)t + ct²/2 wherever η + t is from `low` to `high`.

    ln b″ is concave, so on the way to either end it stays above the straight line to it.
    """
    variance = family.information(predictor)
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        fall = np.log(variance / np.minimum(family.information(low), family.information(high)))
        fall = np.maximum(fall, 1e-3)
        return np.nan_to_num(variance * 2 * (np.expm1(-fall) + fall) / fall**2)


def _radii(problem: Problem, family: Family, middle: Floats, highest: float) -> Floats | None:
    """How far from `middle` each row's predictor can be, at a deviance of at most `highest`.

    The deviance is convex, so it is enough that it passes `highest` all over an ellipsoid.
    """
    data = problem.data
    weights = data.row_weights * family.information(middle)
    scores = data.row_weights * family.scores(data.y, middle)
    information = _cross_products(problem, weights)
    if not information.size:
        return None
    factor, failed = linalg.lapack.dpotrf(information)
    if failed or factor.diagonal().min() < _LEAST_PIVOT * factor.diagonal().max():
        return None
    inverse, spreads, slopes = linalg.lapack.dtrtri(factor)[0], np.empty(data.rows), 0.0
    for rows, chunk in _chunks(problem, weights):
        whitened = chunk @ inverse
        spreads[rows], slopes = np.linalg.norm(whitened, axis=1), slopes + scores[rows] @ whitened
    room = highest * (1 + _ROUNDING) - data.row_weights @ family.errors(data.y, middle)
    if data.absorbed:  # the effects at `middle` are not quite the best
        room += 2 * _FARTHEST_EFFECT * np.abs(data.absorbed.totals(scores)).sum()
    for share in np.arange(0.95, _LEAST_SHARE, -0.025):
        radius = 1.001 * (math.sqrt(max(room, 0.0) / share) + 2 * np.linalg.norm(slopes) / share)
        radii = radius * spreads
        if data.absorbed:
            moves = _effect_moves(data.absorbed, radii, weights, scores)
            if not moves.max() <= _FARTHEST_EFFECT:
                return None
            radii = radii + moves[data.absorbed.codes]
        least = data.row_weights * least_curvatures(family, middle, middle - radii, middle + radii)
        # The sum only says whether the test that counts is worth its cost.
        if least.sum() >= 1.06 * share * weights.sum():
            kept = inverse.T @ _cross_products(problem, least) @ inverse
            if linalg.eigvalsh(kept)[0] >= share:
                return radii
    return None


def _effect_moves(absorbed: Absorbed, radii: Floats, weights: Floats, scores: Floats) -> Floats:
    """How far each level's best effect can move, if the slopes move its rows by up to `radii`.

    It makes up for their mean move, under their average weights on the way, and for the level's
    own score. Under `weights` that mean is 0. If no row moves by more than ρ in all, the weights'
    ratios differ by e^ρ at most, which shifts no more than the share tanh(ρ/4) of their sum.
    """
    largest = np.zeros(len(absorbed.shares))
    np.maximum.at(largest, absorbed.codes, radii)
    with np.errstate(over="ignore"):
        own = np.abs(absorbed.totals(scores)) / np.maximum(absorbed.totals(weights), 1e-300)
    moves = largest + np.where(own < 0.1, 2 * own, math.inf)
    if not moves.max() < math.inf:
        return moves
    for _ in range(3):
        reach = largest + moves
        moves = np.minimum(moves, 2 * np.tanh(reach / 4) * largest + own * (1 + reach))
    return moves


def _cross_products(problem: Problem, weights: Floats) -> Floats:
    roots = np.sqrt(weights)
    weighted = (chunk * roots[rows, None] for rows, chunk in _chunks(problem, weights))
    return np.asarray(sum(part.T @ part for part in weighted))


def _chunks(problem: Problem, weights: Floats) -> Iterator[tuple[slice, Floats]]:
    """The intercept's column and the others, centred and of about the same length.

    An absorbed factor's effects are at their best, so the columns lose its levels' weighted means.
    """
    data, compressed = problem.data, problem.standard.compressed
    assert compressed is not None
    width, height = data.x.shape[1], 1 / math.sqrt(data.row_weights.sum())
    if absorbed := data.absorbed:
        means = absorbed.means(weights, data.x)
        own = np.delete(np.arange(width), [absorbed.column, *problem.zero_columns])
        for rows in data.row_chunks(width):
            chunk = data.x[rows] - means[absorbed.codes[rows]]
            yield rows, chunk[:, own] / compressed.lengths[own]
        return
    for rows in data.row_chunks(width):
        chunk = (data.x[rows] - compressed.means[:width]) / compressed.lengths[:width]
        yield rows, np.column_stack([chunk, np.full((len(chunk), int(data.intercept)), height)])
