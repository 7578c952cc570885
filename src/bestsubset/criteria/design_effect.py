"""How much more an idle term seems to explain when rows depend on one another.

With independent rows, an idle column lowers −2 ln(likelihood) by a χ²₁. With clusters it lowers it
by δ χ²₁, where δ is the clustered variance of its coefficient over the one that takes rows as
independent. Both are sandwiches, so that outlying rows do not pass for dependence. Criteria divide
by one figure for all columns: Σδ² / Σδ, the scale of Rao and Scott's second-order correction, which
leans to the columns that are likeliest to enter by chance.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from scipy import linalg, sparse
from scipy.special import chdtrc, stdtr

from bestsubset.linalg.observations import Floats, Ints

if TYPE_CHECKING:
    from bestsubset.search.problem import Problem, Support
    from bestsubset.search.two_way import TwoWayProblem

_CLEARLY = 0.05  # the level of the tests, before their number is allowed for
_SPANNED = 1e-7  # of a column's length
_CELLS_PER_BLOCK = 1 << 22
_MOST_ROUNDS = 12
_FEWEST_DUMMIES, _MOST_DUMMIES = 16, 200  # that stand for all those of a factor of many levels


def estimate_design_effect(problem: Problem, clusters: Ints) -> float:
    """1 unless it is clearly above that. In a family, it is on top of the dispersion.

    Only columns that may be idle count, and their δ needs residuals without the others' signal.
    The model of all terms would not do: its idle columns use up the differences between clusters.
    So terms that are clearly significant by clustered tests are taken out, a few at a time.
    """
    support, freedom = tuple(problem.rules.forced.tolist()), int(clusters.max())
    forced = len(support)
    if not freedom or forced == problem.terms:
        return 1.0
    sampled, multiples = _sampled(problem)
    for _ in range(_MOST_ROUNDS):
        branch = problem.branch_of(support)
        branch = branch if branch.data.absorbed else sampled
        columns, t, effects = _clustered_scores(branch, support, clusters)
        owners = branch.owners[columns]
        is_clear = 2 * stdtr(freedom, -t) * len(t) < _CLEARLY
        ranked = owners[is_clear][np.argsort(-t[is_clear])].tolist()
        if not ranked:
            break
        entering = [*dict.fromkeys(ranked)][: len(support) - forced + 1]
        support = tuple(sorted({*support, *entering}))
    effects, multiples = effects[~is_clear], multiples[owners[~is_clear]]
    if not effects.any():
        return 1.0
    count = len(effects)
    of_the_largest = count * chdtrc(freedom, freedom * effects.max())
    of_all = chdtrc(count * freedom, freedom * effects.sum())
    if 2 * min(of_the_largest, of_all) >= _CLEARLY:
        return 1.0
    # Each δ is estimated on `freedom` degrees of freedom, which alone would raise Σδ².
    mean, mean_square = np.average([effects, np.square(effects)], axis=1, weights=multiples)
    effect = max(mean_square / mean / (1 + 2 / freedom), mean)
    # Past this, a criterion's charge for the forced columns would overflow.
    most = 10 * problem.data.cases / (problem.forced_columns + 1)
    return float(np.clip(effect, 1.0, most))


def _sampled(problem: Problem) -> tuple[Problem, Floats]:
    """The models without a factor of many levels, with dummies for some evenly spaced levels as
    its columns; and by term, how many columns each one stands for.
    """
    multiples = np.ones(problem.terms)
    if not isinstance(problem, TwoWayProblem):
        return problem, multiples
    data, absorbed = problem.without.data, problem.absorbing.data.absorbed
    assert absorbed is not None
    levels = np.flatnonzero(absorbed.shares)
    levels = levels[levels >= data.intercept]  # the first is the reference
    count = min(max(_CELLS_PER_BLOCK // data.rows, _FEWEST_DUMMIES), _MOST_DUMMIES, len(levels))
    chosen = levels[np.linspace(0, len(levels) - 1, count).astype(int)]
    dummies, column = absorbed.codes[:, None] == chosen, absorbed.column
    x = np.hstack([data.x[:, :column], dummies, data.x[:, column + 1 :]])
    starts = problem.starts + (count - 1) * (problem.starts > column)
    multiples[problem.term] = len(levels) / count
    return replace(problem.without, data=replace(data, x=x), starts=starts), multiples


def _clustered_scores(
    problem: Problem, support: Support, clusters: Ints
) -> tuple[Ints, Floats, Floats]:
    """The columns that could join this model; and for each, if it did, its clustered |t| and δ."""
    data, family, plain = problem.data, problem.family, problem.least_squares(support)
    fit = problem.plain_fit(support)
    if fit.objective <= problem.exact_objective or plain.rank + 1 >= data.freedom:
        return np.empty(0, np.intp), np.empty(0), np.empty(0)
    predictor, weights = fit.linear_predictor(data), data.row_weights
    misses = data.y - predictor
    if family:
        misses = family.scores(data.y, predictor)
        weights = weights * np.maximum(family.information(predictor), 1e-200)
    roots = np.sqrt(weights)
    residuals, means = data.row_weights * misses / roots, data.mean(data.raw.x) * data.intercept

    def centred(columns: Ints) -> Floats:
        x = data.x[:, columns]
        return data.absorbed.demeaned(weights, x) if data.absorbed else x - means[columns]

    inside = plain.columns[plain.kept]
    if data.absorbed:
        design = centred(inside[inside != data.absorbed.column])
    else:
        design = np.hstack([np.ones((data.rows, int(data.intercept))), centred(inside)])
    basis = linalg.qr(roots[:, None] * design, mode="economic")[0]
    totals = sparse.csr_array((np.ones(data.rows), (clusters, np.arange(data.rows))))
    found = []
    outside = np.delete(np.arange(data.x.shape[1]), plain.columns)
    for block in np.array_split(outside, len(outside) * data.rows // _CELLS_PER_BLOCK + 1):
        x = roots[:, None] * centred(block)
        # Before a factor is absorbed, which may leave only a column's rounding errors.
        whole = np.sqrt(weights @ np.square(data.raw.x[:, block] - means[block]))
        x -= basis @ (basis.T @ x)
        lengths = np.linalg.norm(x, axis=0)
        is_new = lengths > _SPANNED * whole
        x = x[:, is_new] / lengths[is_new]
        slopes = residuals @ x
        left = residuals[:, None] - x * slopes
        # Fitting the column shrinks each cluster's score, the more so the more of it that holds.
        room = 1 - totals @ np.square(x)
        scores, divisors = x * left, np.maximum(room, _SPANNED)
        spread = (np.square(totals @ scores) / divisors).sum(axis=0)
        by_rows = ((totals @ (np.square(scores) / data.row_frequencies[:, None])) / divisors).sum(
            axis=0
        )
        variance = by_rows * (1 - 1 / len(room)) * data.cases / (data.freedom - plain.rank)
        t = np.abs(slopes) / np.sqrt(np.maximum(spread, 1e-300))
        # Within one cluster, nothing shows how clusters differ.
        tested = (room > _SPANNED).all(axis=0)
        effects = spread / np.maximum(variance, 1e-300)
        found.append((block[is_new][tested], t[tested], effects[tested]))
    columns, t, effects = map(np.concatenate, zip(*found, strict=True))
    return columns, t, effects
