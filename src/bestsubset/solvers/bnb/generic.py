"""The engine for any loss whose least value cannot fall when a term is dropped.

A node's bound is the problem's own fit of all its terms, and it branches on the term that this
fit needs most (Furnival and Wilson 1974).
"""

from typing import NamedTuple

import numpy as np

from bestsubset.linalg.least_squares import LeastSquares
from bestsubset.linalg.observations import Floats
from bestsubset.search.interface import Search
from bestsubset.search.problem import Support
from bestsubset.solvers.bnb.cutoffs import Cutoffs
from bestsubset.solvers.bnb.frontier import Subtree
from bestsubset.solvers.bnb.splitting import BranchingEngine, branches

_ROUNDING = 1e-9  # of a fit's objective


class NodeFit(NamedTuple):
    """Of all of a node's terms together."""

    lowest: float  # a bound on the objective
    aliased: int  # columns
    needs: Floats  # by term: how much the fit would lose without it


class GenericEngine(BranchingEngine):
    _bounds_single_models = False  # worth it where a bound costs less than a fit

    def __init__(self, search: Search, cutoffs: Cutoffs, subtree: Subtree) -> None:
        if not search.problem.objective.loss.is_monotone:
            raise NotImplementedError("The fit of all terms bounds only a monotone loss.")
        super().__init__(subtree)
        self._problem, self._cutoffs = search.problem, cutoffs

    def _children(self, node: Subtree) -> list[Subtree]:
        """What is left of a node after its bound: nothing, or its two branches."""
        cutoffs = self._cutoffs
        if not self._may_meet_rules(node):
            return []
        node = node.within(cutoffs.of_subtree(node))
        if not len(node.lower):
            return []
        free = node.free.tolist() if node.terms_left else []
        support = tuple(sorted([*node.chosen.tolist(), *free]))
        if node.smallest < len(support) or (support and self._bounds_single_models):
            fit = self._fit(node, support)
            node = node._replace(lower=np.maximum(node.lower, fit.lowest / cutoffs.unit))
            node = node.within(cutoffs.of_subtree(node, lost=fit.aliased))
            if not len(node.lower):
                return []
            if node.smallest < len(support):
                return branches(node, node.free[[fit.needs[node.free].argmax()]])
        cutoffs.offer(np.array(support, np.intp))
        return []

    def _fit(self, node: Subtree, support: Support) -> NodeFit:
        plain, lowest = self._problem.least_squares(support), 0.0
        if self._problem.spans_every_subset(plain):
            lowest = self._problem.penalised(support).objective * (1 - _ROUNDING)
        return NodeFit(lowest, int((~plain.kept).sum()), self._needs(support, plain))

    def _may_meet_rules(self, node: Subtree) -> bool:
        """Whether each rule, by itself, can still be met."""
        rules = self._problem.rules
        if not len(rules):
            return True
        (lower, upper), free = rules.limits, rules.matrix[:, node.free]
        settled = rules.matrix[:, node.chosen].sum(axis=1)
        least, most = settled + free.minimum(0).sum(axis=1), settled + free.maximum(0).sum(axis=1)
        return bool((least <= upper).all() and (most >= lower).all())

    def _needs(self, support: Support, plain: LeastSquares) -> Floats:
        """By term, Wald's statistics as if all rows had one variance. They only set an order.

        Aliased terms come first: until they are settled, a size does not tell its models' ranks.
        """
        problem = self._problem
        slopes = problem.penalised(support).coefficients[plain.kept]
        statistics = slopes**2 / np.square(plain.inverse_factor).sum(axis=1)
        owners = problem.owners[plain.columns[plain.kept]]
        needs = np.bincount(owners, statistics, problem.terms) / problem.widths
        needs[problem.owners[plain.columns[~plain.kept]]] = np.inf
        return needs
