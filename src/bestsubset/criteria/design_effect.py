"""How much more an idle term seems to explain when rows depend on one another.

With independent rows, an idle column lowers −2 ln(likelihood) by a χ²₁. With clusters it lowers it
by δ χ²₁, where δ is the clustered variance of its coefficient over the one that takes rows as
independent. Both are sandwiches, so that outlying rows do not pass for dependence.

A criterion divides by one figure, so that has to be the δ of the columns that have the largest:
those that vary between clusters. It is far too strict for a column that varies within them. So a
term that its own clustered test shows to matter, and that this figure could hide, is kept in.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
from scipy import linalg, sparse
from scipy.special import chdtrc, stdtrit

from bestsubset.linalg.absorption import level_adder
from bestsubset.linalg.jackknife import concentration, crossed
from bestsubset.linalg.observations import Floats, Ints, Observations

if TYPE_CHECKING:
    from bestsubset.search.problem import Problem, Support
    from bestsubset.search.two_way import TwoWayProblem

_CLEARLY = 0.05  # the level of the tests, before their number is allowed for
_SPANNED = 1e-7  # of a column's length
_CELLS_PER_BLOCK = 1 << 22
_MOST_ROUNDS, _REFITTED = 12, 3
_LEAST_EFFECT = 0.01
_ALIKE = 2.5  # design effects within this factor of the largest are pooled
_ENOUGH_FREEDOM = 29  # with under 30 clusters or cases, a variance's own error is allowed for
_FEWEST_DUMMIES, _MOST_DUMMIES = 16, 200  # that stand for all those of a factor of many levels


class DesignEffect(NamedTuple):
    value: float = 1.0  # in a family, it is on top of the dispersion
    kept: Support = ()  # terms that clearly matter, and that dividing by it could hide


class _Tests(NamedTuple):
    """The clustered test of each column that could join a model, if it did."""

    owners: Ints
    t: Floats  # clustered, and without its sign
    t_if_shifted: Floats  # if the only dependence were a shift of each cluster
    effects: Floats


def estimate_design_effect(
    problem: Problem, clusters: Ints, matched: Ints | None = None, dispersion: float = 1.0
) -> DesignEffect:
    """Estimate the design effect of the clusters. It is 1 unless it is clearly above that.

    Only columns that may be idle count, and their δ needs residuals without the others' signal.
    The model of all terms would not do: its idle columns use up the differences between clusters.
    So terms that are clearly significant by clustered tests are taken out, a few at a time.
    """
    forced, freedom = tuple(problem.rules.forced.tolist()), int(clusters.max())
    if not freedom or len(forced) == problem.terms:
        return DesignEffect()
    sampled, multiples = _sampled(problem)

    def tests(support: Support, term: int | None = None) -> _Tests:
        branch = problem.branch_of(support)
        branch = sampled if branch.data.structure.is_dense else branch
        return _clustered_tests(branch, support, clusters, matched, term)

    support, outside, charge = forced, tests(forced), math.log(problem.data.cases)
    bic_level = float(chdtrc(1, charge))  # how often BIC admits an idle column
    clear_t = -stdtrit(freedom, min(_CLEARLY / max(len(outside.t), 1), bic_level) / 2)
    for _ in range(_MOST_ROUNDS):
        ranked = outside.owners[np.argsort(-outside.t)][: np.count_nonzero(outside.t > clear_t)]
        if not len(ranked) and problem.family:
            # One step from a fit without it, a strong effect seems to differ between clusters.
            hopeful = np.argsort(-outside.t_if_shifted)[:_REFITTED]
            hopeful = outside.owners[hopeful[outside.t_if_shifted[hopeful] > clear_t]]
            ranked = hopeful[
                [(tests(support, term).t > clear_t).any() for term in hopeful.tolist()]
            ]
        if not len(ranked):
            break
        entering = [*dict.fromkeys(ranked.tolist())][: len(support) - len(forced) + 1]
        support = tuple(sorted({*support, *entering}))
        outside = tests(support)
    is_idle = outside.t <= clear_t
    value = _of_the_largest(outside.effects[is_idle], multiples[outside.owners[is_idle]], freedom)
    if value == 1:
        return DesignEffect()
    if freedom < _ENOUGH_FREEDOM:  # a gain over the estimate is then t², and not χ²
        few, enough = stdtrit([freedom, _ENOUGH_FREEDOM], bic_level / 2)
        value *= (few / enough) ** 2
    # Past this, a criterion's charge for the forced columns would overflow.
    value = min(value, 10 * problem.data.cases / (problem.forced_columns + 1))

    # A term may have entered as a proxy for a later one, so each is tested given all the others.
    kept, most_charge = [], charge + 2 * math.log(problem.terms)
    for term in sorted(set(support) - set(forced)):
        others = tuple(other for other in support if other != term)
        own = tests(others, term)
        if not (own.t > clear_t).any():
            support = others
            continue
        evidence = np.mean(own.t**2)
        gain = float(np.mean(own.t**2 * own.effects))  # for each column, in −2 ln(likelihood)
        is_understated = own.effects.mean() < value / 2
        if dispersion > 1:  # one that the largest means decide can be too strict as well
            before, after = (problem.branch_of(s).plain_fit(s).objective for s in (others, support))
            gain = min(gain, (before - after) / dispersion / len(own.t))
            is_understated |= gain < evidence * value / 2
        if is_understated and gain < 2 * most_charge * value:
            kept.append(term)
    return DesignEffect(float(value), tuple(kept))


def _of_the_largest(effects: Floats, multiples: Floats, freedom: int) -> float:
    """The mean of the largest design effects; 1 if chance explains them."""
    if not effects.any():
        return 1.0
    count = len(effects)
    of_one = count * chdtrc(freedom, freedom * effects.max())
    of_all = chdtrc(count * freedom, freedom * effects.sum())
    if 2 * min(of_one, of_all) >= _CLEARLY:
        return 1.0
    is_large = effects >= effects.max() / _ALIKE
    return max(float(np.average(effects[is_large], weights=multiples[is_large])), 1.0)


def _sampled(problem: Problem) -> tuple[Problem, Floats]:
    """The models without a factor of many levels, with dummies for some evenly spaced levels as
    its columns; and by term, how many columns each one stands for.
    """
    multiples = np.ones(problem.terms)
    if len(problem.branches) == 1:
        return problem, multiples
    problem = cast("TwoWayProblem", problem)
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


def _clustered_tests(
    problem: Problem, support: Support, clusters: Ints, matched: Ints | None, term: int | None
) -> _Tests:
    """Test each column that could join this model, by one step of Newton's method from its fit.

    With a `term`, only its columns are tested, from the fit that has them.
    """
    data, plain = problem.data, problem.least_squares(support)
    fit = problem.plain_fit(support if term is None else tuple(sorted((*support, term))))
    if fit.objective <= problem.exact_deviance or plain.rank + 1 >= data.cases:
        return _Tests(np.empty(0, np.intp), *np.empty((3, 0)))
    linearised = problem.linearised(fit)
    weights, means = linearised.weights, data.mean(data.raw.x) * data.intercept
    roots, structure = np.sqrt(weights), data.structure

    def centred(columns: Ints) -> Floats:
        origin = means[columns] if structure.is_dense else 0.0
        # Sparse products would each copy an array that is not stored by rows.
        return structure.demeaned(weights, np.subtract(data.x[:, columns], origin, order="C"))

    inside = plain.columns[plain.kept]
    ones = np.ones((data.rows, int(data.intercept and structure.is_dense)))
    design = np.hstack([ones, centred(inside[structure.has_slope(inside)])])
    basis = linalg.qr(roots[:, None] * design, mode="economic")[0]
    outside, residuals = np.delete(np.arange(data.x.shape[1]), plain.columns), linearised.residuals
    if term is not None:
        outside = problem.columns([term])
        own = roots * (centred(outside) @ fit.coefficients[np.isin(fit.columns, outside)])
        residuals = residuals + own - basis @ (own @ basis)
    totals, of_cases = _totals(clusters), _totals(clusters, 1 / data.row_frequencies)
    shifts = _Shifts(clusters, roots, basis, data)
    found, information_shares = [], weights / data.row_frequencies / weights.sum()
    for block in np.array_split(outside, len(outside) * data.rows // _CELLS_PER_BLOCK + 1):
        x = centred(block)
        x *= roots[:, None]
        # Before a factor is absorbed, which may leave only a column's rounding errors.
        raw = x if structure.is_dense else roots[:, None] * (data.raw.x[:, block] - means[block])
        whole = np.sqrt(np.einsum("ij,ij->j", raw, raw))
        work = basis @ (basis.T @ x)  # reused, since fresh memory costs more than the arithmetic
        x -= work
        lengths = np.sqrt(np.einsum("ij,ij->j", x, x))
        is_new = lengths > _SPANNED * whole
        x /= np.where(is_new, lengths, np.inf)
        slopes = residuals @ x
        # Fitting the column shrinks each cluster's score, the more so the more of it that holds.
        shares = np.square(x, out=work)
        room = 1 - totals @ shares
        rarity = np.minimum(_ENOUGH_FREEDOM * concentration(shares, data.row_frequencies), 1.0)
        left = np.subtract(residuals[:, None], np.multiply(x, slopes, out=work), out=work)
        of_shifts = shifts.design_effects(x, left)
        pooled = np.einsum("i,ij,ij->j", information_shares, left, left)
        scores, divisors = np.multiply(x, left, out=x), np.maximum(room, _SPANNED)
        clustered = (np.square(totals @ scores) / divisors).sum(axis=0)
        by_cases = of_cases @ np.square(scores, out=work) / divisors
        scaling = (1 - 1 / len(room)) * data.cases / (data.cases - plain.rank)
        independent = np.maximum(by_cases.sum(axis=0) * scaling, 1e-300)
        if matched is not None:
            # The likelihood already allows for what ties the rows of a matched set together.
            by_sets, by_parts = (
                np.square(_totals(units) @ scores).sum(axis=0)
                for units in (matched, crossed(matched, clusters))
            )
            by_rows = np.square(scores).T @ (1 / data.row_frequencies)
            independent = np.maximum(independent * by_sets / by_rows.clip(1e-300), 1e-300)
            clustered += by_sets - by_parts
        # A column that rests on a few cases fits them, which leaves its sandwich near 0.
        independent = np.maximum(independent, pooled * rarity)
        shifted = independent * of_shifts
        variances = np.maximum(clustered, shifted)
        # Within one cluster, nothing shows how clusters differ.
        tested = is_new & (room > _SPANNED).all(axis=0)
        figures = (
            problem.owners[block],
            np.abs(slopes) / np.sqrt(variances),
            np.abs(slopes) / np.sqrt(shifted),
            variances / independent,
        )
        found.append([each[tested] for each in figures])
    return _Tests(*map(np.concatenate, zip(*found, strict=True)))


def _totals(units: Ints, weights: Floats | None = None) -> sparse.csc_array:
    """The matrix that adds up the rows of each unit."""
    weights = np.ones(len(units)) if weights is None else weights
    return level_adder(units, int(units.max()) + 1, weights)


class _Shifts:
    """The dependence that comes from a random shift of each cluster.

    With few clusters a sandwich is often far too small. This model's variance is not, so it serves
    as a floor.
    """

    def __init__(self, clusters: Ints, roots: Floats, basis: Floats, data: Observations) -> None:
        self._information, self._cases = np.bincount(clusters, np.square(roots)), data.cases
        # Each cluster's indicator, in the weighted rows, with a length of 1.
        self._directions = _totals(clusters, roots * (self._information**-0.5)[clusters])
        self._freedom = len(self._information) - np.square(self._directions @ basis).sum()
        self._freedom -= data.structure.explained_squares(roots, self._directions)

    def design_effects(self, x: Floats, residuals: Floats) -> Floats:
        """The design effects of weighted columns of length 1, each with its own residuals."""
        loadings = np.square(self._directions @ x)
        freedom = np.maximum(self._freedom - loadings.sum(axis=0), 1.0)
        between = np.square(self._directions @ residuals).sum(axis=0) / freedom
        variance = np.maximum(np.einsum("ij,ij->j", residuals, residuals) / self._cases, 1e-300)
        size = self._cases / len(self._information)
        correlation = np.clip((between / variance - 1) / max(size - 1, 1e-9), 0.0, 1.0)
        sizes = self._information / self._information.mean() * size
        return np.maximum(1 + correlation * (sizes @ loadings - 1), _LEAST_EFFECT)
