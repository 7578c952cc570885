"""Cuts from the relaxation's linear bounds: generalised Benders cuts (Geoffrion 1972).

A bound taken at a model's own fit cuts off little else. So the model's terms are put in one by
one, and the more promising terms that it lacks are left out, only until the relaxation passes
the cutoff. That bound cuts off every model that shares those choices.
"""

import numpy as np

from bestsubset.linalg.observations import Floats, Ints
from bestsubset.presolve.covers import WHOLE, in_parts
from bestsubset.presolve.relaxation import FREE, IN, OUT, Relaxation, RelaxedNode, States
from bestsubset.search.tuning import TUNING

_CELLS_KEPT = 5_000_000


class GradientCuts:
    """Makes cuts from the relaxation's linear bounds.

    A cut is a weight for each open term. Those of a model under the cutoff add up to 1.
    """

    is_dear = False

    def __init__(self, relaxation: Relaxation) -> None:
        self._relaxation, self._ranks = relaxation, np.argsort(relaxation.order)
        # Many models share their first choices.
        self._nodes: dict[tuple[int, ...], RelaxedNode] = {}

    def cut(self, model: Ints, cutoff: float, frequency: Floats) -> Floats | None:
        relaxation, ranks = self._relaxation, self._ranks
        scaled_cutoff, node = relaxation.in_own_units(cutoff), relaxation.root
        states = relaxation.first_states.copy()
        if len(self._nodes) * len(node.beta) > _CELLS_KEPT:
            self._nodes.clear()
        path, first = list[int](), 0
        for rank in np.sort(ranks[model]).tolist():
            for state, last in ((OUT, rank), (IN, rank + 1)):
                terms, first = relaxation.order[first:last], last
                path.append(last)
                if (states[terms] != FREE).all():
                    continue
                states[terms] = state
                if (key := tuple(path)) not in self._nodes:
                    self._nodes[key] = relaxation.solve(states, node, scaled_cutoff)
                node = self._nodes[key]
                if (
                    node.floor > scaled_cutoff
                    and (weights := self._weights(node, states, scaled_cutoff)) is not None
                ):
                    return weights
        return None

    def _weights(self, node: RelaxedNode, states: States, scaled_cutoff: float) -> Floats | None:
        """The node's cut, rounded up; None if it then fails to cut off all the node's models."""
        parts = in_parts(node.bound.gains / (node.bound.constant - scaled_cutoff))
        inside, free = parts[states == IN], np.sort(parts[states == FREE])[::-1]
        count, room = self._relaxation.subproblem.terms_left - len(inside), WHOLE - inside.sum()
        if free[:count].sum() >= room:
            return None
        if len(parts) > TUNING.dense_cut_terms and len(free):
            # With one weight for nearly all terms, the size constraint makes the row sparse.
            common = free[0] if count * free[0] < room else free[count - 1]
            own = (states == IN) | (self._ranks < TUNING.leading_cut_terms)
            parts = np.where(own, parts, np.maximum(parts, common))
        return parts / WHOLE
