"""The engine that counts terms, from the curvature that can be proved.

Ranges for the rows' linear predictors give a quadratic under the deviance. That gives a bound and
an ellipsoid (see counting.py), and the ellipsoid gives shorter ranges. A node goes round this
circle while its bound rises, and then branches, or is left to the compiled search.
"""

import math
import time
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bestsubset.linalg.observations import Floats, Ints
from bestsubset.search.interface import Search
from bestsubset.solvers.bnb.core.stack import live_columns
from bestsubset.solvers.bnb.cutoffs import Cutoffs
from bestsubset.solvers.bnb.frontier import Subtree
from bestsubset.solvers.bnb.glm.counting import (
    Ellipsoid,
    Fitted,
    Terms,
    ellipsoid,
    fit_slopes,
    rises,
)
from bestsubset.solvers.bnb.glm.layout import Layout
from bestsubset.solvers.bnb.glm.node_design import NodeDesign, node_design
from bestsubset.solvers.bnb.glm.quadratics import Deviance
from bestsubset.solvers.bnb.splitting import BranchingEngine, branches
from bestsubset.solvers.bnb.tuning import TUNING

_GUESSES, _GUESS_ROOM = 8, 1.2
_FIT_ROUNDING = 1e-9
_REFINEMENTS = 4
_PROGRESS = 0.9  # of the last gap, or of the free terms: a node that gets below goes round again
_RETRY = 0.75  # of the gap that a node had when it was left to the compiled search
_MANY_TERMS = 60  # with fewer free terms, the compiled search is a closer rival
_BEND = 0.25  # of the gap: if the sizes at both ends have this much more than the middle, split


@dataclass(frozen=True)
class Region:
    """Where a subtree's models of interest lie, and where the last bound on them was left."""

    low: Floats  # by row: the range of the linear predictor
    high: Floats
    # The rest only steers the search.
    predictor: Floats  # at which the quadratic touches the deviance
    slopes: Floats  # u, by column of the layout
    tau: float = 0.0
    gap: float = math.inf  # between the bound and the cutoffs
    is_assumed: bool = False  # the first ranges were given, and the compiled search cannot use them
    guessed_seconds: float = 0.0  # that the search below would take at least; see effort.py


class _Strata(NamedTuple):
    """Each size and count that a subtree's models can have, with its cutoff."""

    sizes: Ints
    counts: Floats
    cutoffs: Floats


class PerspectiveEngine(BranchingEngine):
    def __init__(self, search: Search, cutoffs: Cutoffs, subtree: Subtree) -> None:
        super().__init__(subtree)
        self._search = search
        self._problem, self._cutoffs, self._deadline = search.problem, cutoffs, search.deadline

    def _takes(self, node: Subtree) -> bool:
        return node.retry is None

    def _children(self, node: Subtree) -> list[Subtree]:
        node = node.within(self._cutoffs.of_subtree(node))
        if not len(node.lower):
            return []
        if len(node.free) < TUNING.kept_perspective_terms or not node.terms_left:
            return [self._postponed(node)]
        with np.errstate(over="ignore", invalid="ignore"):  # a bound that is not finite is refused
            return [self._with_first_region(node)] if node.region is None else self._round(node)

    def _postponed(self, node: Subtree) -> Subtree:
        """Leave the node to the compiled search, unless a much better model turns up."""
        cutoffs = self._cutoffs.table[node.smallest : node.largest + 1, 0]
        k = int(cutoffs.argmax())
        low = min(node.lower[k], cutoffs[k])
        return node._replace(
            region=None, retry=(node.smallest + k, low + _RETRY * (cutoffs[k] - low))
        )

    def _with_first_region(self, node: Subtree) -> Subtree:
        """Guess ranges around the fit of all terms, until the ellipsoid that they give fits inside.

        The deviance is convex, so if coefficients of interest lay beyond the ranges, others would
        lie on their edge. The ellipsoid shows that none do.
        """
        problem = self._problem
        fit = problem.maximum_likelihood(
            tuple(sorted([*node.chosen.tolist(), *node.free.tolist()]))
        )
        if (design := node_design(problem, node, ~fit.separated_rows)) is None:
            return self._postponed(node)
        # The compiled search has no bound for a wide node, so this one is kept whatever follows.
        lowest = fit.objective * (1 - _FIT_ROUNDING) / self._cutoffs.unit
        node = node._replace(lower=np.maximum(node.lower, lowest))
        if not (node.lower <= self._cutoffs.of_subtree(node)).any():
            return node
        deviance, kept = Deviance(problem, self._cutoffs.unit, design), design.rows
        start = np.where(kept, fit.linear_predictor(problem.data), 0.0)
        if (found := ellipsoid(deviance.model(start))) is None:
            return self._postponed(node)
        predictor = deviance.predictor(found.centre)
        least = deviance.at(predictor)
        highest = max(self._cutoffs.of_subtree(node).max(), least * (1 + 1e-6))
        radii = deviance.ranges(found, highest - least)[1] - predictor
        typical = np.median(radii[kept])
        if not typical < TUNING.perspective_radius:
            return self._postponed(node)
        radii *= 1 + typical / 3  # curvature falls about as fast as a range grows
        for _ in range(_GUESSES):
            radii *= _GUESS_ROOM
            found = ellipsoid(deviance.minorant(predictor, predictor - radii, predictor + radii))
            if found is None or not found.least < highest:
                break
            low, high = deviance.ranges(found, highest - found.least)
            needed = np.maximum(high - predictor, predictor - low)[kept]
            if (needed < radii[kept]).all():
                region = Region(low, high, predictor, np.zeros(problem.standard.width))
                return node._replace(region=region)
            if self._deadline.stop:
                return node
            radii[kept] = needed * np.maximum(needed / radii[kept], 1.0)
        return self._postponed(node)

    def _round(self, node: Subtree) -> list[Subtree]:
        """Bound the node, shorten its ranges, and settle the terms that can be."""
        problem, cutoffs, region = self._problem, self._cutoffs, node.region
        began = time.thread_time()
        design = node_design(problem, node, np.isfinite(region.low))
        if design is None or not len(design.terms):
            return [self._postponed(node)]
        deviance = Deviance(problem, cutoffs.unit, design)
        weights = design.widths if cutoffs.rank_decides() else np.ones_like(design.widths)
        terms = Terms(design.first_counted, design.widths, weights)
        strata = self._strata(node, terms)
        if (bound := _best_bound(region, design, deviance, terms, strata)) is None:
            return [self._postponed(node)]
        found, tau, predictor, drop_gap = bound
        bounds = found.least - tau**2 * strata.counts
        gaps = strata.cutoffs - bounds
        gap = float(gaps.max())
        if gap < 0:
            return []
        if_in, if_out = rises(found, terms, tau)
        is_in, is_out = if_out > gap, if_in > gap
        if (is_in & is_out).any():
            return []

        low, high = deviance.ranges(found, gap)
        slopes = np.zeros_like(region.slopes)
        slopes[design.columns[terms.first :]] = found.slopes
        low, high = np.maximum(low, region.low), np.minimum(high, region.high)
        if (low > high).any():
            return []
        # A size with no stratum of interest gets a bound past its cutoff.
        lower = 1 + 2 * np.abs(cutoffs.of_subtree(node))
        np.minimum.at(lower, strata.sizes[gaps >= 0] - node.smallest, bounds[gaps >= 0])
        new = node._replace(
            chosen=np.append(node.chosen, design.terms[is_in]),
            free=np.setdiff1d(node.free, design.terms[is_in | is_out]),
            lower=np.maximum(node.lower, lower),
            region=Region(low, high, predictor, slopes, tau, gap, region.is_assumed),
        ).with_sizes(0, node.largest)
        new = new.within(cutoffs.of_subtree(new))
        is_smaller = len(new.free) < _PROGRESS * len(node.free)
        if not len(new.lower) or is_smaller or gap < _PROGRESS * region.gap:
            return [new]

        if (size := _size_to_split_at(new, strata.sizes, gaps)) is not None:
            new = new._replace(region=replace(new.region, gap=math.inf))
            return [new.with_sizes(size + 1, new.largest), new.with_sizes(0, size)]
        # The compiled search has no bound for a wide node.
        has_rival = len(design.columns) <= TUNING.widest_glm_node and not region.is_assumed
        share = TUNING.perspective_gap_share * min(len(new.free) / _MANY_TERMS, 1.0)
        if (has_rival and gap > share * drop_gap) or (is_in | is_out).all():
            return [self._postponed(new)]
        merits = terms.totals(found.slopes * found.centre[terms.first :])
        term = design.terms[np.where(is_in | is_out, -np.inf, merits).argmax()]
        seconds = (time.thread_time() - began) * self._guessed_nodes(new, gap / tau**2)
        # With a last gap of 0, each branch gets one round before it branches in turn.
        new = new._replace(region=replace(new.region, gap=0.0, guessed_seconds=seconds))
        return branches(new, np.array([term]))

    def _guessed_nodes(self, node: Subtree, levels: float) -> float:
        """Guess the size of a branch's tree, on the low side, from its gap in multipliers.

        Each of those takes about one more level, and a level at least doubles the tree. The best
        model's terms do not count, since the branches without them close at once.
        """
        search = self._search
        best = search.incumbents.ranking(search.goal, node.largest).best
        missing = len(np.setdiff1d(best.support, node.chosen)) if best else 0
        return 2.0 ** min(min(levels, node.terms_left) - missing, 100)

    def _strata(self, node: Subtree, terms: Terms) -> _Strata:
        problem, cutoffs = self._problem, self._cutoffs
        added = np.arange(node.smallest, node.largest + 1) - len(node.chosen)
        weights, uncounted = np.sort(terms.weights), len(node.free) - len(terms.weights)
        least = np.append(0, weights.cumsum())[np.maximum(added - uncounted, 0)]
        most = np.append(0, weights[::-1].cumsum())[np.minimum(added, len(weights))]
        counts = np.concatenate([np.arange(a, b + 1) for a, b in zip(least, most, strict=True)])
        added = added.repeat(most - least + 1)
        sizes = len(node.chosen) + added
        columns = len(live_columns(problem, node.chosen)) + np.maximum(counts, added)
        ranks = columns - problem.derived(Layout).nullity
        return _Strata(sizes, counts.astype(float), cutoffs.at(sizes, ranks))


def _best_bound(
    region: Region, design: NodeDesign, deviance: Deviance, terms: Terms, strata: _Strata
) -> tuple[Ellipsoid, float, Floats, float] | None:
    """Fit u and τ, move the point of contact to where the bound is least, and prove it there.

    Returns the ellipsoid, τ, that point's predictor, and about the gap of the drop bound.
    """
    predictor = np.where(design.rows, region.predictor, 0.0)
    model = deviance.model(predictor)
    if (whole := ellipsoid(model)) is None:
        return None
    drop_gap = strata.cutoffs.max() - whole.least
    tau = region.tau or _first_tau(strata, drop_gap)
    slopes = region.slopes[design.columns[terms.first :]]
    minorant = deviance.minorant(predictor, region.low, region.high)
    for _ in range(2):  # again if the curvature at the new point is too low for these u
        fitted = fit_slopes(
            model, minorant.matrix, terms, slopes, tau, strata.counts, strata.cutoffs
        )
        if fitted is None:
            return None
        slopes, tau, predictor = fitted.slopes, fitted.tau, _refined(deviance, terms, fitted)
        minorant = deviance.minorant(predictor, region.low, region.high)
        if (found := ellipsoid(minorant, terms, slopes, tau)) is None:
            return None
        if np.array_equal(found.slopes, slopes):
            break
    assert found is not None
    return found, tau, predictor, drop_gap


def _first_tau(strata: _Strata, drop_gap: float) -> float:
    """A first guess at τ.

    τ² is the rate at which the cutoffs fall or, with a single count, a share of the gap.
    """
    fall, span = strata.cutoffs[0] - strata.cutoffs[-1], strata.counts[-1] - strata.counts[0]
    if fall > 0 and span > 0:
        return math.sqrt(fall / span)
    return math.sqrt(max(drop_gap, 1e-12) / (strata.counts[-1] + 1))


def _refined(deviance: Deviance, terms: Terms, fitted: Fitted) -> Floats:
    """The predictor at which the bound is least with the deviance itself, and not its model."""
    slopes, tau, point, inverse = fitted
    best, least = deviance.predictor(point), math.inf
    for _ in range(_REFINEMENTS):
        predictor, own = deviance.predictor(point), point[terms.first :]
        gradient = deviance.scores(predictor)
        gradient[terms.first :] -= slopes * (tau * terms.roots - terms.spread_totals(slopes * own))
        move = inverse @ gradient
        if not (promise := float(move @ gradient)) < least:
            break
        best, least, point = predictor, promise, point + move
        if least < 0.003 * tau**2:
            break
    return best


def _size_to_split_at(node: Subtree, sizes: Ints, gaps: Floats) -> int | None:
    """Where the cutoffs bend so much that no one multiplier suits the sizes on both sides."""
    by_size = np.full(sizes.max() + 1, -np.inf)
    np.maximum.at(by_size, sizes, gaps)
    own = by_size[node.smallest : node.largest + 1]
    is_bent = min(own[0], own[-1]) - own.min() > _BEND * gaps.max()
    return node.smallest + int(own.argmin()) if is_bent else None
