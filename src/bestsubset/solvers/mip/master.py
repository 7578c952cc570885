"""One call to the solver, with its answer checked by a refit and then cut off."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from pyomo.core import ConcreteModel, Objective

from bestsubset.formulations.build import add_loss, indicator_model
from bestsubset.formulations.catalogue import MOST_ENTRIES, dense_entries
from bestsubset.formulations.covers import add_covers
from bestsubset.presolve.coefficient_bounds import Box
from bestsubset.presolve.covers import Covers
from bestsubset.search.deadline import Deadline
from bestsubset.search.interface import SolverOptions
from bestsubset.search.problem import OPTIMAL_GAP
from bestsubset.solvers.mip.adapter import Answer, End
from bestsubset.solvers.mip.pairing import adapter_for

_TOLERANCE = 2e-7  # how far a solver's bound on the excess may be too high
_CUTOFF_MARGIN = 1e-5  # on the excess: better to find a tie than to lose a better model
_SECONDS_PER_ENTRY = 3e-6  # to build a model and hand it over


class Verdict(NamedTuple):
    end: End
    bound: float = 0.0  # on the objectives that were not yet cut off; infinite past the ceiling
    nodes: int = 0
    called: bool = True  # False if the model was too large to build


class Master(NamedTuple):
    """A formulation within a box or, without a box, the cover cuts alone."""

    covers: Covers
    formulation: str = "covers"
    box: Box | None = None

    def solve(
        self, options: SolverOptions, deadline: Deadline, report: Callable[[float], None]
    ) -> Verdict:
        covers, box = self.covers, self.box
        counts = covers.rows.sum(axis=1)
        entries = int(np.minimum(counts, covers.rows.shape[1] - counts).sum())
        dense = 0 if box is None else dense_entries(covers.subproblem.problem, len(box.lower))
        if entries > MOST_ENTRIES or (entries + dense) * _SECONDS_PER_ENTRY > deadline.seconds_left:
            return Verdict("stopped", called=False)
        cutoff = math.inf if box is None else box.excess(covers.ceiling()) + _CUTOFF_MARGIN

        def to_objective(excess: float) -> float:
            if excess >= cutoff:
                return math.inf
            return 0.0 if box is None else box.objective(excess - _TOLERANCE)

        def show(excess: float) -> None:
            report(to_objective(excess) if box is not None and box.proved else 0.0)

        answer = adapter_for(options).run(self._model(), cutoff, deadline, show)
        bound = to_objective(answer.bound)
        if not self._holds(answer, bound, deadline):
            return Verdict("failed", nodes=answer.nodes)
        return Verdict(answer.end, bound, answer.nodes)

    def _model(self) -> ConcreteModel:
        subproblem, box = self.covers.subproblem, self.box
        model = indicator_model(subproblem, range(len(subproblem.terms)))
        add_covers(model, self.covers.rows, subproblem.places)
        excess = 0.0 if box is None else add_loss(model, self.formulation, subproblem, box)
        model.objective = Objective(expr=excess)
        return model

    def _holds(self, answer: Answer, bound: float, deadline: Deadline) -> bool:
        """Refit and cut off what the solver found. False if its answer cannot be right.

        A refit above the solver's value only costs another round. One below its bound refutes it.
        """
        covers, subproblem = self.covers, self.covers.subproblem
        values = np.array(answer.solutions).reshape(-1, len(subproblem.terms))
        models = np.unique(values > 0.5, axis=0)
        new = (models.sum(axis=1) == subproblem.places) & (models @ covers.rows.T).all(axis=1)
        claimed = min(bound, covers.ceiling()) * (1 - OPTIMAL_GAP / 2)
        refits = [covers.incumbents.offer(subproblem.support(model)) for model in models[new]]
        covers.cut(models[new], deadline)
        refuted = any(refit is not None and refit.objective < claimed for refit in refits)
        stuck = answer.end == "closed" and not new.any() and bound < math.inf
        return not (answer.end == "failed" or refuted or stuck)
