"""One call to the solver, on the cuts and perhaps a formulation, and the check of its answer."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from pyomo.core import Objective

from bestsubset.formulations.builder import Builder
from bestsubset.formulations.catalogue import Formulation, dense_entries
from bestsubset.linalg.observations import Floats
from bestsubset.presolve.coefficient_bounds import Box
from bestsubset.presolve.cuts import Cuts
from bestsubset.presolve.fixing import fixed
from bestsubset.search.deadline import Deadline
from bestsubset.search.interface import SolverOptions
from bestsubset.solvers.mip.adapter import End, adapter_for

_TOLERANCE = 1e-5  # how far a solver may put a model's excess, or its bound, too high
_SECONDS_PER_ENTRY = 3e-6  # to build a model and hand it over


class Verdict(NamedTuple):
    """A solver's answer once it is checked. It has `failed` if it cannot be right."""

    end: End
    bound: float = 0.0  # on the objectives that were not yet cut off; infinite past the cutoff
    nodes: int = 0
    was_asked: bool = True


def solve_master(
    cuts: Cuts,
    dense: tuple[Formulation, Box] | None,
    options: SolverOptions,
    deadline: Deadline,
    report: Callable[[float], None],
) -> Verdict:
    """Solve the cuts, and refit and cut off the models that the solver finds.

    `dense` adds a formulation within its box.
    """
    whole, box = cuts.subproblem, dense[1] if dense else None
    entries = cuts.entries + (dense_entries(whole.problem, len(box.lower)) if box else 0)
    if cuts.is_full or entries * _SECONDS_PER_ENTRY > deadline.seconds_left:
        return Verdict("stopped", was_asked=False)
    cutoff = cuts.cutoff()  # it falls as the solver's models come in
    excess_cutoff = box.excess(cutoff) + _TOLERANCE if box else math.inf
    handed = np.ones(len(whole.terms), bool) if box else cuts.distinct
    subproblem = whole if handed.all() else fixed(whole, np.zeros_like(handed), ~handed)

    def to_objective(excess: float) -> float:
        if excess >= excess_cutoff:
            return math.inf
        return box.objective(excess - _TOLERANCE) if box else 0.0

    def show(excess: float) -> None:
        report(to_objective(excess) if box and box.proved else 0.0)

    def found(indicators: Floats) -> None:
        cuts.incumbents.offer(subproblem.support(indicators > 0.5))

    builder, (matrix, levels) = Builder(subproblem, range(len(subproblem.terms))), cuts.rows
    builder.add_cuts(matrix[:, np.flatnonzero(handed)], levels)
    excess = builder.add_loss(dense[0].formulate, dense[1]) if dense else 0.0
    builder.model.objective = Objective(expr=excess)
    answer = adapter_for(options).run(builder.model, excess_cutoff, deadline, show, found)

    models = np.zeros((len(answer.solutions), len(handed)), bool)
    models[:, handed] = np.reshape(answer.solutions, (-1, len(subproblem.terms))) > 0.5
    models = np.unique(models, axis=0)
    new = models[(models.sum(axis=1) == whole.terms_left) & cuts.permit(models)]
    refits = [cuts.incumbents.offer(whole.support(model)) for model in new]
    for model in new:
        cuts.cut(np.flatnonzero(model))
    # A refit above the solver's value only costs another round. One below its bound refutes it.
    bound = to_objective(answer.bound)
    claimed, tolerance = min(bound, cutoff), cuts.incumbents.goal.tolerance
    refuted = any(tolerance.contradicts(refit.objective, claimed) for refit in refits if refit)
    stuck = answer.end == "closed" and not len(new) and bound < math.inf
    if answer.end == "failed" or refuted or stuck:
        return Verdict("failed", nodes=answer.nodes)
    return Verdict(answer.end, bound, answer.nodes)
