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

from bestsubset.linalg.observations import Flags, Floats, Ints
from bestsubset.search.interface import Search
from bestsubset.solvers.bnb.cutoffs import Cutoffs
from bestsubset.solvers.bnb.frontier import Subtree
from bestsubset.solvers.bnb.glm.charges import ChargeFitter, Counts, Diagonal, Proposal
from bestsubset.solvers.bnb.glm.counting import (
    Charge,
    Ellipsoid,
    Quadratic,
    ellipsoid,
    lowered,
    rises,
)
from bestsubset.solvers.bnb.glm.layout import Layout
from bestsubset.solvers.bnb.glm.node_design import Dependences, NodeDesign, Unclear, node_design
from bestsubset.solvers.bnb.glm.quadratics import Deviance
from bestsubset.solvers.bnb.splitting import BranchingEngine, branches
from bestsubset.solvers.bnb.tuning import TUNING

_GUESSES, _GUESS_ROOM = 12, 1.15
_FIT_ROUNDING = 1e-9
_FEW_UNCLEAR = 8  # terms in near dependences; so few are settled before the others
# If a charge is too large for the curvature at its point of contact, the next gets this share.
_SHARES = (1.0, 1.0, 0.7)
_REFINEMENTS = 4
_OLDEST_MODEL = 4  # rounds that one matrix of the deviance's curvature serves
_PROGRESS = 0.85  # of the last gap, or of the free terms: a node that gets below goes round again
_RETRY = 0.75  # of the gap that a node had when it was left to the compiled search
_MANY_TERMS, _MANY_ROWS = 50, 1000  # with fewer, the compiled search is a closer rival
_BEND = 0.25  # of the gap: if the sizes at both ends have this much more than the middle, split
_LAST_LEVELS = 4.0  # of τ²: with less of a gap, the terms that the bound uses are split on too
_LEVEL = 0.9  # of τ²: about what either branch on a weak term takes off the gap


class Outlook(NamedTuple):
    """What a round leaves for fitting the next charge, so that two branches can share it."""

    basis: Ints
    rows: int  # that were kept
    model: Quadratic  # close to the deviance
    proved: Floats  # the matrix of a quadratic under it
    age: int  # rounds since the model's matrix was computed


class Prospect(NamedTuple):
    """What a guess at the work below a branch is made from; see effort.py."""

    seconds: float  # of one round
    levels: float  # the gap, in multiples of τ²
    costs: Floats  # of dropping each free term, in the same unit

    def guessed_seconds(self) -> float:
        """Count the nodes of a tree that splits on the costliest term until the gap is gone."""
        steps = 4  # to a level
        open_nodes = np.zeros(math.ceil(steps * min(max(self.levels, 0.1), 200) / _LEVEL))
        open_nodes[-1], total = 1.0, 0.0  # by the gap that is left
        for cost in np.sort(self.costs)[::-1]:
            total += open_nodes.sum()
            parents, open_nodes = open_nodes, np.zeros(len(open_nodes))
            for fall in (steps, round(steps * min(max(cost - 1, _LEVEL), 200) / _LEVEL)):
                open_nodes[: len(parents[fall:])] += parents[fall:]
        return self.seconds * total


@dataclass(frozen=True)
class Region:
    """Where a subtree's models of interest lie, and where the last bound on them was left."""

    low: Floats  # by row: the range of the linear predictor
    high: Floats
    dependences: Dependences | None  # of an ancestor's columns; they hold on every confined row
    # The rest only steers the search.
    predictor: Floats  # at which the quadratic touches the deviance
    is_assumed: bool = False  # the first ranges were given, and the compiled search cannot use them
    outlook: Outlook | None = None
    diagonal: Diagonal | None = None
    gap: float = math.inf  # between the bound and the cutoffs
    prospect: Prospect | None = None  # of the last node above that branched


class _Bound(NamedTuple):
    """A proved ellipsoid, and the quadratic that it was made from."""

    found: Ellipsoid
    proposal: Proposal
    minorant: Quadratic
    point: Floats  # of contact
    predictor: Floats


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
        terms = np.append(subtree.chosen, subtree.free)
        self._fitter = ChargeFitter(int(search.problem.widths[terms].sum()))
        live = search.problem.standard.live
        self._widths = np.maximum(np.add.reduceat(live, search.problem.starts[:-1], dtype=int), 1)

    def _takes(self, node: Subtree) -> bool:
        return node.retry is None

    def _children(self, node: Subtree) -> list[Subtree]:
        node = node.within(self._cutoffs.of_subtree(node))
        if not len(node.lower):
            return []
        if len(node.free) < TUNING.kept_perspective_terms or not node.terms_left:
            return [self._postponed(node)]
        with np.errstate(over="ignore", invalid="ignore"):  # a bound that is not finite is refused
            return self._begin(node) if node.region is None else self._round(node)

    def _postponed(self, node: Subtree) -> Subtree:
        """Leave the node to the compiled search, unless a much better model turns up."""
        cutoffs = self._cutoffs.table[node.smallest : node.largest + 1, 0]
        k = int(cutoffs.argmax())
        low = min(node.lower[k], cutoffs[k])
        return node._replace(
            region=None, retry=(node.smallest + k, low + _RETRY * (cutoffs[k] - low))
        )

    def _begin(self, node: Subtree) -> list[Subtree]:
        """Bound the node by the fit of all its terms, and find its first ranges."""
        problem, terms = self._problem, np.append(node.chosen, node.free)
        fit = problem.maximum_likelihood(tuple(sorted(terms.tolist())))
        # The compiled search has no bound for a wide node, so this one is kept whatever follows.
        lowest = fit.objective * (1 - _FIT_ROUNDING) / self._cutoffs.unit
        design = node_design(problem, node, ~fit.separated_rows)
        if isinstance(design, Unclear):
            owners = np.append(problem.owners, -1)[design.columns]
            unclear = np.intersect1d(node.free, owners)
            if 0 < len(unclear) <= _FEW_UNCLEAR and len(node.free) >= TUNING.perspective_terms:
                return branches(node, unclear[:1])
            return [self._postponed(node)]
        node = node._replace(lower=np.maximum(node.lower, lowest))
        highest = self._cutoffs.of_subtree(node)
        if not (node.lower <= highest).any():
            return []
        start = np.where(design.rows, fit.linear_predictor(problem.data), 0.0)
        region = self._first_region(design, start, highest.max())
        if region is None and not self._deadline.stop:
            return [self._postponed(node)]
        return [node._replace(region=region)]

    def _first_region(self, design: NodeDesign, start: Floats, highest: float) -> Region | None:
        """Guess ranges around the fit of all terms, until the ellipsoid that they give fits inside.

        The deviance is convex, so if coefficients of interest lay beyond the ranges, others would
        lie on their edge. The ellipsoid shows that none do.
        """
        deviance, kept = Deviance(self._problem, self._cutoffs.unit, design), design.rows
        if (found := ellipsoid(deviance.quadratic(start, deviance.curvatures(start)))) is None:
            return None
        predictor = deviance.predictor(found.centre)
        least = deviance.at(predictor)
        highest = max(highest, least * (1 + 1e-6))
        lengths = deviance.whitened(found).lengths
        radii = deviance.ranges(found, lengths, highest - least)[1] - predictor
        typical = np.median(radii[kept])
        if not typical < TUNING.perspective_radius:
            return None
        radii *= 1 + typical / 3  # curvature falls about as fast as a range grows
        for _ in range(_GUESSES):
            radii *= _GUESS_ROOM
            proved = deviance.proved_curvatures(predictor, predictor - radii, predictor + radii)
            found = ellipsoid(deviance.quadratic(predictor, proved))
            if found is None or not found.least < highest or self._deadline.stop:
                break
            lengths = deviance.whitened(found).lengths
            low, high = deviance.ranges(found, lengths, highest - found.least)
            needed = np.maximum(high - predictor, predictor - low)[kept]
            if (needed < radii[kept]).all():
                return Region(low, high, design.dependences, predictor)
            radii[kept] = needed * np.sqrt(np.maximum(needed / radii[kept], 1.0))
        return None

    def _round(self, node: Subtree) -> list[Subtree]:
        """Bound the node, shorten its ranges, and settle the terms that can be."""
        problem, cutoffs, region = self._problem, self._cutoffs, node.region
        began = time.thread_time()
        design = node_design(problem, node, region.dependences or np.isfinite(region.low))
        if isinstance(design, Unclear) or len(design.counted) == len(design.groups):
            return [self._postponed(node)]
        deviance = Deviance(problem, cutoffs.unit, design)
        by_columns = bool(self._widths[node.free].max() > 1) and cutoffs.rank_decides()
        weights = design.widths if by_columns else np.ones_like(design.widths)
        strata = self._strata(node, design.terms, weights)
        counts = Counts(*strata.counts[[0, -1]].astype(int), *strata.cutoffs[[0, -1]])
        self._fitter.start(design, by_columns, counts, region.diagonal)
        outlook = _outlook(region, design, deviance)
        if (bound := self._best_bound(node, strata, deviance, outlook)) is None:
            return [self._postponed(node)]
        found, charge = bound.found, bound.proposal.charge
        multiplier = charge.tau**2
        bounds = found.least - multiplier * strata.counts
        gaps = strata.cutoffs - bounds
        gap = float(gaps.max())
        if gap < 0:
            return []
        if_in, if_out = rises(found, charge, design.widths, weights, design.groups)
        is_in, is_out = if_out > gap, if_in > gap
        if (is_in & is_out).any():
            return []
        if (region := self._narrowed(region, design, deviance, outlook, bound, gap)) is None:
            return []

        # A size with no stratum of interest gets a bound past its cutoff.
        lower = 1 + 2 * np.abs(cutoffs.of_subtree(node))
        np.minimum.at(lower, strata.sizes[gaps >= 0] - node.smallest, bounds[gaps >= 0])
        is_settled, is_free = is_in | is_out, np.zeros(problem.terms, bool)
        is_free[node.free], is_free[design.terms[is_settled]] = True, False
        new = node._replace(
            chosen=np.append(node.chosen, design.terms[is_in]),
            free=is_free.nonzero()[0],
            lower=np.maximum(node.lower, lower),
            region=region,
        ).with_sizes(0, node.largest)
        new = new.within(cutoffs.of_subtree(new))
        is_smaller = len(new.free) < _PROGRESS * len(node.free)
        if not len(new.lower) or is_smaller or gap < _PROGRESS * node.region.gap:
            return [new]

        if (size := _size_to_split_at(new, strata.sizes, gaps)) is not None:
            new = new._replace(region=replace(region, gap=math.inf))
            return [new.with_sizes(size + 1, new.largest), new.with_sizes(0, size)]
        drop_gap = max(strata.cutoffs.max() - bound.proposal.least, 1e-300)
        if is_settled.all() or _is_outdone(new, design, gap / drop_gap):
            return [self._postponed(new)]
        return _branches(new, design, bound.proposal, is_settled, time.thread_time() - began)

    def _best_bound(
        self, node: Subtree, strata: _Strata, deviance: Deviance, outlook: Outlook
    ) -> _Bound | None:
        """Fit a charge, move the point of contact to where the bound is least, and prove it."""
        region, proved = node.region, outlook.proved
        tau = region.diagonal.tau if region.diagonal else _first_tau(strata, node.lower.min())
        levels = max(min(strata.cutoffs.max() - node.lower.min(), region.gap), 0.0) / tau**2
        for share in _SHARES:
            proposal = self._fitter.propose(outlook.model, share * lowered(proved), tau, levels)
            if proposal is None or (steered := ellipsoid(outlook.model, proposal.charge)) is None:
                break
            point, predictor = _contact(deviance, proposal.charge, steered)
            curvatures = deviance.proved_curvatures(predictor, region.low, region.high)
            minorant = deviance.quadratic(predictor, curvatures)
            if (found := ellipsoid(minorant, proposal.charge)) is not None:
                return _Bound(found, proposal, minorant, point, predictor)
            proved = minorant.matrix
        return None

    def _narrowed(
        self, region: Region, design: NodeDesign, deviance: Deviance, outlook: Outlook,
        bound: _Bound, gap: float,
    ) -> Region | None:  # fmt: skip
        """The region within the bound's ellipsoid; None if nothing is left of it."""
        whitened, predictor = deviance.whitened(bound.found), bound.predictor
        low, high = deviance.ranges(bound.found, whitened.lengths, gap)
        low, high = np.maximum(low, region.low), np.minimum(high, region.high)
        if (low > high).any():
            return None
        age, matrix = (outlook.age + 1) % _OLDEST_MODEL, outlook.model.matrix
        if not age:
            matrix = whitened.rough_matrix(deviance.curvatures(predictor))
        outlook = outlook._replace(
            model=bound.minorant.with_matrix(matrix, bound.point),
            proved=whitened.rough_matrix(deviance.proved_curvatures(predictor, low, high)),
            age=age,
        )
        diagonal, known = self._fitter.diagonal(), design.dependences
        return Region(
            low, high, known, predictor, region.is_assumed, outlook, diagonal, gap, region.prospect
        )

    def _strata(self, node: Subtree, terms: Ints, weights: Ints) -> _Strata:
        problem, cutoffs = self._problem, self._cutoffs
        added = np.arange(node.smallest, node.largest + 1) - len(node.chosen)
        weights, uncounted = np.sort(weights), len(node.free) - len(terms)
        counts = added
        if uncounted or weights[-1] > 1:
            least = np.append(0, weights.cumsum())[np.maximum(added - uncounted, 0)]
            most = np.append(0, weights[::-1].cumsum())[np.minimum(added, len(weights))]
            spans = most - least + 1
            counts = np.arange(spans.sum()) + (most + 1 - spans.cumsum()).repeat(spans)
            added = added.repeat(spans)
        sizes = len(node.chosen) + added
        columns = self._widths[node.chosen].sum() + np.maximum(counts, added)
        ranks = columns - problem.derived(Layout).nullity
        return _Strata(sizes, counts.astype(float), cutoffs.at(sizes, ranks))


def _branches(
    node: Subtree, design: NodeDesign, proposal: Proposal, is_settled: Flags, seconds: float
) -> list[Subtree]:
    """Split on the counted term that matters most. A round has taken these `seconds`."""
    charge, starts = proposal.charge, np.cumsum(design.widths) - design.widths
    multiplier = charge.tau**2
    levels = node.region.gap / multiplier
    costs, uses = (np.add.reduceat(own, starts) for own in (proposal.costs, proposal.uses))
    merits = costs + 0.4 * uses if levels < _LAST_LEVELS else costs
    # A member of an exact group costs nothing to drop, so it is judged by its score.
    scores = np.maximum(multiplier - charge.surplus, 0.0)
    merits = np.where(charge.is_grouped & (costs == 0), 0.5 * uses + 1.3 * scores, merits)
    best = np.where(is_settled, -np.inf, merits).argmax()
    others = np.delete(costs, [best, *is_settled.nonzero()[0]]) / multiplier
    falls = max(costs[best] / multiplier - 1, _LEVEL), _LEVEL  # without the term, and with it
    levels = min(levels, 2 * node.terms_left)
    return [
        part._replace(
            region=replace(node.region, prospect=Prospect(seconds, levels - fall, others))
        )
        for part, fall in zip(branches(node, design.terms[[best]]), falls, strict=True)
    ]


def _is_outdone(node: Subtree, design: NodeDesign, share: float) -> bool:
    """Whether the compiled search would do better, if this share of its gap is left."""
    # It has no bound for a wide node.
    if len(design.basis) > TUNING.widest_glm_node or node.region.is_assumed:
        return False
    # Down the tree, a poor bound is due to a few rare columns, and recovers once they are settled.
    if node.region.prospect is not None:
        return False
    scale = (len(node.free) / _MANY_TERMS) ** 3 * (len(design.rows) / _MANY_ROWS) ** 0.25
    return share > TUNING.perspective_gap_share * min(scale, 1.2)


def _first_tau(strata: _Strata, lowest: float) -> float:
    """A first guess at τ.

    τ² is the rate at which the cutoffs fall or, with a single count, a share of the gap.
    """
    fall, span = strata.cutoffs[0] - strata.cutoffs[-1], strata.counts[-1] - strata.counts[0]
    if fall > 0 and span > 0:
        return math.sqrt(fall / span)
    return math.sqrt(max(strata.cutoffs.max() - lowest, 1e-12) / (strata.counts[-1] + 1))


def _outlook(region: Region, design: NodeDesign, deviance: Deviance) -> Outlook:
    """The last round's, on this node's basis; or a new one, if that has other columns or rows."""
    last, rows = region.outlook, int(design.rows.sum())
    if last is not None and last.rows == rows:
        places = np.full(design.dependences.parts.shape[1], -1)
        places[last.basis] = np.arange(len(last.basis))
        if (own := places[design.basis]).min() >= 0:
            constant, products, matrix = last.model
            model = Quadratic(constant, products[own], matrix[own][:, own])
            return Outlook(design.basis, rows, model, last.proved[own][:, own], last.age)
    predictor = np.where(design.rows, region.predictor, 0.0)
    proved = deviance.matrix(deviance.proved_curvatures(predictor, region.low, region.high))
    return Outlook(
        design.basis, rows, deviance.quadratic(predictor, deviance.curvatures(predictor)), proved, 0
    )


def _contact(deviance: Deviance, charge: Charge, model: Ellipsoid) -> tuple[Floats, Floats]:
    """The predictor at which the bound is least with the deviance itself, and not its model."""
    point, first = model.centre, len(model.centre) - len(charge.products)
    best, least = None, math.inf
    for _ in range(_REFINEMENTS):
        predictor = deviance.predictor(point)
        gradient = deviance.scores(predictor)
        gradient[first:] += charge.matrix @ point[first:] - charge.products
        whitened = gradient @ model.root
        if best is not None and not whitened @ whitened < least:
            break
        best, least = (point, predictor), float(whitened @ whitened)
        point = point + model.root @ whitened
        if least < 0.003 * charge.tau**2:
            break
    assert best is not None
    return best


def _size_to_split_at(node: Subtree, sizes: Ints, gaps: Floats) -> int | None:
    """Where the cutoffs bend so much that no one multiplier suits the sizes on both sides."""
    by_size = np.full(sizes.max() + 1, -np.inf)
    np.maximum.at(by_size, sizes, gaps)
    own = by_size[node.smallest : node.largest + 1]
    is_bent = min(own[0], own[-1]) - own.min() > _BEND * gaps.max()
    return node.smallest + int(own.argmin()) if is_bent else None
