"""Proves one task, in rounds of presolve, cover cuts and a call to the solver."""

import math
from collections.abc import Callable

import numpy as np

from bestsubset.errors import SolverError, message_of
from bestsubset.presolve.coefficient_bounds import coefficient_box
from bestsubset.presolve.covers import MUCH_LOWER, Covers
from bestsubset.presolve.fixing import reduce
from bestsubset.presolve.subproblem import Subproblem
from bestsubset.search.deadline import Deadline
from bestsubset.search.interface import Bound
from bestsubset.search.problem import OPTIMAL_GAP, Status
from bestsubset.solvers.mip.adapter import Refused
from bestsubset.solvers.mip.master import Master, Verdict
from bestsubset.solvers.mip.tasks import Task

_COVERS_PER_ROUND = 4000
_MANY_COVERS = 400
_COURTESY_SECONDS = 0.5  # for a formulation asked for by name, where cuts will give the proof


class Proof:
    """Can be taken up again after a deadline."""

    def __init__(self, task: Task, whole: Subproblem, formulation: str) -> None:
        self.task = task
        self.nodes = 0
        self.solved: set[str] = set()  # the formulations whose answers from the solver stood
        self.obstacle: str | None = None  # why the solver can do no more for this proof
        self._whole, self._formulation = whole, formulation
        # On the objective of the models under the ceiling that have not been offered.
        self._floor = whole.to_objective(whole.quadratic.floor)
        self._covers: Covers | None = None
        self._reduced_at = math.inf
        self._hurried = False  # whether presolve ran out of time
        self._boxed = False  # whether a guessed box has been searched to the end
        self._stop: Status = "time_limit"

    @property
    def finished(self) -> bool:
        return self._proves(self._floor)

    @property
    def bound(self) -> Bound:
        task = self.task
        passed = self._floor >= task.ceiling()
        value = task.target if passed else min(task.value(self._floor), task.target)
        if self.finished:
            return Bound(value, "gap_limit" if task.search.options.gap > OPTIMAL_GAP else "optimal")
        return Bound(value, "box_optimal" if self._boxed else self._stop)

    def work(self, deadline: Deadline, report: Callable[[float], None]) -> None:
        """`report` is given this task's bound as it rises."""
        self._report = lambda floor: report(self.task.value(max(floor, self._floor)))
        if self._hurried:
            self._covers = None
        while not self.finished:
            self._report(0.0)
            if deadline.stop or self.obstacle or not self._advance(deadline):
                return
        self._covers = None

    def _proves(self, floor: float) -> bool:
        task = self.task
        close = task.value(floor) >= task.ranking.cutoff * (1 - OPTIMAL_GAP / 2)
        return close or floor > task.ceiling()

    def _advance(self, deadline: Deadline) -> bool:
        """One round. False if it was cut short."""
        options, ceiling = self.task.search.options, self.task.ceiling()
        if self._covers is None or ceiling < MUCH_LOWER * self._reduced_at:
            self._covers, self._reduced_at = self._presolve(ceiling, deadline), ceiling
        if (covers := self._covers) is None:
            return True
        subproblem = covers.subproblem
        box = None
        if self._formulation != "covers" and subproblem.widths.any() and ceiling < math.inf:
            box = coefficient_box(subproblem, ceiling, deadline)
        trusted = box is not None and box.proved

        # Without warm starts, a formulation that can be trusted is left to do the work itself.
        exhausted = False
        if not trusted or (options.warm_start and self._formulation != "absolute"):
            exhausted = covers.harvest(
                _COVERS_PER_ROUND, deadline.within(deadline.seconds_left / 3)
            )
            if self.task.ceiling() < MUCH_LOWER * ceiling or self.finished:
                return True

        master = Master(covers, self._formulation, box)
        hopeless = subproblem.quadratic.is_wide and not exhausted
        if box and not trusted and not self._boxed and (hopeless or options.formulation):
            seconds = min(deadline.seconds_left / 2, _COURTESY_SECONDS if exhausted else math.inf)
            verdict = self._solve(master, deadline.within(seconds))
            if verdict.end == "closed":
                self._boxed = self._proves(verdict.bound)
                return True
        # Where many cuts seem to do all the work, dense rows beside them only slow each node.
        suffice = exhausted and len(covers.rows) > _MANY_COVERS and options.formulation is None
        master = master if trusted and not suffice else Master(covers)
        verdict = self._solve(master, deadline)
        self._floor = max(self._floor, verdict.bound)
        if verdict.end == "stopped" and options.solver_options and deadline.seconds_left > 1:
            self._stop = "heuristic"  # a limit of the user's, such as one on nodes
        return verdict.end != "stopped"

    def _presolve(self, ceiling: float, deadline: Deadline) -> Covers | None:
        task, search = self.task, self.task.search
        part = deadline.within(deadline.seconds_left / 2)
        subproblem, floor = reduce(task.restrict(self._whole), ceiling, part)
        self._hurried = bool(part.stop)
        self._floor = max(self._floor, floor)
        if subproblem is None:
            return None
        if subproblem.places in (0, len(subproblem.terms)):
            only = np.full(len(subproblem.terms), subproblem.places > 0)
            search.incumbents.offer(subproblem.support(only))
            self._floor = math.inf
            return None
        covers = Covers(subproblem, search.incumbents, task.ceiling, search.options.seed)
        covers.cut(covers.known(), deadline)
        return covers

    def _solve(self, master: Master, deadline: Deadline) -> Verdict:
        options = self.task.search.options
        try:
            verdict = master.solve(options, deadline, self._report)
        except Refused as refusal:
            if master.box is None:
                self.obstacle, self._stop = message_of(refusal), "heuristic"
                return Verdict("stopped")
            verdict = Verdict("failed")  # the cuts alone make a smaller model
        self.nodes += verdict.nodes
        if verdict.end == "failed":
            if master.box is None:
                raise SolverError(
                    "The solver {} gave no usable answer to a problem in binary "
                    "variables. Check its options, or use `solver='highs'`.",
                    options.solver,
                )
            self._formulation = "covers"  # which leaves no arithmetic to the solver
        elif verdict.called:
            self.solved.add(master.formulation)
        return verdict
