"""Proves one stratum, in rounds of presolve, cuts and a checked call to the solver."""

import math
import time

import numpy as np

from bestsubset.errors import Message, SolverError, message_of
from bestsubset.formulations.catalogue import FORMULATIONS, is_too_large
from bestsubset.presolve.coefficient_bounds import Box, coefficient_box
from bestsubset.presolve.cuts import MUCH_LOWER, Cuts
from bestsubset.presolve.fixing import reduce
from bestsubset.presolve.subproblem import Subproblem
from bestsubset.search.deadline import Deadline, Stop
from bestsubset.search.goal import box_around
from bestsubset.search.interface import Bound
from bestsubset.solvers.mip.adapter import Refused, Report
from bestsubset.solvers.mip.master import Verdict, solve_master
from bestsubset.solvers.mip.strata import Stratum

_FEW_CUTS = 300  # a solver is done with these in about a second
_FIRST_CUTS, _CUTS_PER_ROUND = 1500, 3000
_SHARE_OF_CUTS = 0.2  # that a step of the bound may take, of those at the ceiling
# The time for raising the floor, for each second of cuts: by whether those seem to be enough.
_CLIMBING = {True: 0.15, False: 1.0}
_SHARE_FOR_PROOF = 0.8  # of the time; the rest raises the bound
_SHARE_FOR_FEW = 0.25
_LEAST_STEP = 0.1  # of the gap
_MOST_UNFINISHED = 4
_COURTESY_SECONDS = 0.5  # for a formulation asked for by name, where cuts will give the proof


class Prover:
    """Can be taken up again after a deadline, with all its cuts."""

    def __init__(self, stratum: Stratum, whole: Subproblem, formulation: str) -> None:
        self.stratum = stratum
        self.nodes = 0
        self.solved: set[str] = set()  # the formulations whose answers from the solver stood
        self.obstacle: str | None = None  # why the solver can do no more for this proof
        self._whole, self._formulation = whole, FORMULATIONS[formulation]
        self._options = stratum.search.options
        # On the objective of the models under the ceiling that have not been offered.
        self._floor = whole.to_objective(whole.quadratic.quick_floor)
        self._cuts: Cuts | None = None
        self._unfinished: dict[tuple[float, float], Cuts] = {}  # lesser claims, by aim and box
        self._reduced_at = math.inf
        self._hurried = False  # whether presolve ran out of time
        self._searched_box = 0.0  # a guess, searched to the end; infinite for a formulation's own
        self._seconds_owed = 0.0  # to raising the floor
        self._stop = Stop.TIME_LIMIT

    @property
    def finished(self) -> bool:
        return self._proves(self._floor)

    @property
    def may_lack_the_best(self) -> bool:
        """Whether a better model is likely enough to be worth a search by heuristics."""
        return not (self.finished or (self._cuts is not None and self._cuts.is_exhausted))

    @property
    def bound(self) -> Bound:
        stratum = self.stratum
        passed = self._floor >= stratum.ceiling()
        value = stratum.target if passed else min(stratum.value(self._floor), stratum.target)
        if self.finished or self._boxed:
            return Bound(value, Stop.FINISHED, within_box=not self.finished)
        return Bound(value, stratum.search.deadline.interruption or self._stop)

    @property
    def _boxed(self) -> bool:
        """Whether that box has room around the best models, which may have changed since."""
        box = self._searched_box
        return box > 0 and box_around(self._whole.problem, self.stratum.ranking.top(), box) == box

    def work(self, deadline: Deadline, report: Report, briefly: bool = False) -> None:
        """`report` is given this stratum's bound as it rises.

        `briefly` starts no long solve, since a solver that is stopped loses its tree.
        """
        self._report = lambda floor: report(self.stratum.value(max(floor, self._floor)))
        if self._hurried:
            self._cuts = None
        while not self.finished:
            self._report(0.0)
            if deadline.stop or self.obstacle or not self._advance(deadline, briefly):
                return
        self._report(0.0)
        self._cuts, self._unfinished = None, {}

    def _proves(self, floor: float) -> bool:
        stratum, ranking = self.stratum, self.stratum.ranking
        close = stratum.value(floor) >= ranking.tolerance.target_bound(ranking.cutoff)
        return close or floor > stratum.ceiling()

    def _advance(self, deadline: Deadline, briefly: bool) -> bool:
        """One round. False if it was cut short."""
        ceiling = self.stratum.ceiling()
        if self._cuts is None or ceiling < MUCH_LOWER * self._reduced_at:
            part = deadline.share(1 / 2)
            (self._cuts, floor), self._reduced_at = self._presolve(part), ceiling
            self._floor, self._hurried = max(self._floor, floor), bool(part.stop)
            self._report(0.0)
        if (cuts := self._cuts) is None:
            return True
        box = self._box(cuts.subproblem, ceiling, deadline)
        trusted = box is not None and box.proved

        # Without warm starts, a formulation that can be trusted is left to do the work itself.
        exhausted = False
        if not trusted or self._options.warm_start:
            most = _FIRST_CUTS if briefly else len(cuts) + _CUTS_PER_ROUND
            began = time.monotonic()
            exhausted = cuts.separate_cuts(most, deadline if briefly else deadline.share(1 / 3))
            self._seconds_owed += (time.monotonic() - began) * _CLIMBING[exhausted]
            if self.stratum.ceiling() < MUCH_LOWER * ceiling or self.finished:
                return True
        if box and not trusted and not self._boxed and self._options.formulation:
            seconds = min(deadline.seconds_left / 2, _COURTESY_SECONDS if exhausted else math.inf)
            verdict = self._solve(cuts, box, deadline.within(seconds))
            if verdict.end == "closed":
                self._searched_box = math.inf if self._proves(verdict.bound) else 0.0
                return True
        # Where many cuts seem to do all the work, dense rows beside them only slow each node.
        suffice = exhausted and len(cuts) > _FEW_CUTS and self._options.formulation is None
        if trusted and not suffice:
            return self._settle(cuts, box, deadline)
        if exhausted and len(cuts) <= _FEW_CUTS:
            # To stop so short a solve for the sake of another stratum would only waste it.
            longer = self.stratum.search.deadline.share(_SHARE_FOR_FEW)
            return self._settle(cuts, None, max(deadline, longer, key=lambda each: each.end))
        if briefly:
            return False
        return self._advance_far(cuts, exhausted, deadline)

    def _advance_far(self, cuts: Cuts, exhausted: bool, deadline: Deadline) -> bool:
        """Cuts say nothing until they prove the ceiling, so lesser claims are proved beside it."""
        seconds, self._seconds_owed = self._seconds_owed, 0.0
        self._climb(int(_SHARE_OF_CUTS * len(cuts)), deadline.share(1 / 3).within(seconds))
        if exhausted and self._settle(cuts, None, deadline.share(_SHARE_FOR_PROOF)):
            return True
        if self._stop != Stop.TIME_LIMIT:
            return False
        self._try_box(len(cuts), deadline.share(1 / 2))
        if exhausted or cuts.is_full:
            self._climb(len(cuts), deadline)
        return not (exhausted or cuts.is_full)

    def _settle(self, cuts: Cuts, box: Box | None, deadline: Deadline) -> bool:
        """Ask the solver for a model under the ceiling. False if it was cut short."""
        verdict = self._solve(cuts, box, deadline)
        self._floor = max(self._floor, verdict.bound)
        stopped = verdict.end == "stopped"
        if stopped and self._options.solver_options and deadline.seconds_left > 1:
            self._stop = Stop.NOT_TRIED  # a limit of the user's, such as one on nodes
        return not stopped

    def _climb(self, most: int, deadline: Deadline) -> None:
        """Raise the floor in steps, each of which rules out the models up to a lower ceiling."""
        step = 0.5
        while step >= _LEAST_STEP and not deadline.stop:
            ceiling = self.stratum.ceiling()
            if not self._floor * (1 + 1e-3) < ceiling < math.inf:
                return
            aim = self._floor + step * (ceiling - self._floor)
            if self._rules_out(aim, math.inf, most, deadline):
                self._floor = aim
                self._report(0.0)
            else:
                step /= 2

    def _try_box(self, most: int, deadline: Deadline) -> None:
        """With more columns than rows, a box around the best model makes the cuts strong."""
        problem, ranking = self._whole.problem, self.stratum.ranking
        if not (problem.is_least_squares and self._whole.quadratic.is_wide):
            return
        while (box := box_around(problem, ranking.top(), self._searched_box)) > self._searched_box:
            if not self._rules_out(math.inf, box, most, deadline):
                return
            self._searched_box = box

    def _rules_out(self, aim: float, box: float, most: int, deadline: Deadline) -> bool:
        """Whether `most` cuts show that every model within the box, up to `aim`, was offered."""
        cuts = self._unfinished.pop((aim, box), None)
        if cuts is None and (cuts := self._presolve(deadline, aim, box)[0]) is None:
            return True
        while cuts.separate_cuts(most, deadline):
            verdict = self._solve(cuts, None, deadline)
            if verdict.bound == math.inf:
                return True
            if verdict.end != "closed":
                break
        self._unfinished = dict([*self._unfinished.items(), ((aim, box), cuts)][-_MOST_UNFINISHED:])
        return False

    def _presolve(
        self, deadline: Deadline, aim: float = math.inf, box: float = math.inf
    ) -> tuple[Cuts | None, float]:
        """What is left under the ceiling and `aim`, if anything is, and a floor for that."""
        stratum, incumbents = self.stratum, self.stratum.search.incumbents

        def ceiling() -> float:
            return min(stratum.ceiling(), aim)

        left, floor, relaxation = reduce(stratum.restrict(self._whole), ceiling(), deadline, box)
        if left is None:
            return None, math.inf
        if left.places in (0, len(left.terms)):
            incumbents.offer(left.support(np.full(len(left.terms), left.places > 0)))
            return None, math.inf
        plain, seed = self._formulation.name == "covers", self._options.seed
        cuts = Cuts(left, incumbents, ceiling, relaxation, seed, plain=plain, boxed=box < math.inf)
        cuts.cut_known(deadline)
        return cuts, floor

    def _box(self, subproblem: Subproblem, ceiling: float, deadline: Deadline) -> Box | None:
        """For the formulation's coefficients, if it has any and there is room for them."""
        columns = len(subproblem.quadratic.columns)
        if self._formulation.grows or not columns or is_too_large(subproblem.problem, columns):
            return None
        return coefficient_box(subproblem, ceiling, deadline) if ceiling < math.inf else None

    def _solve(self, cuts: Cuts, box: Box | None, deadline: Deadline) -> Verdict:
        """On the formulation within a box or, without one, on the cuts alone."""
        formulation, cuts_alone = self._formulation, FORMULATIONS["cutting_planes"]
        if box is None and not formulation.grows:
            formulation = cuts_alone
        try:
            dense = None if box is None else (formulation, box)
            verdict = solve_master(cuts, dense, self._options, deadline, self._report)
        except Refused as refusal:
            if box is None:
                self.obstacle, self._stop = message_of(refusal), Stop.NOT_TRIED
                return Verdict("stopped")
            verdict = Verdict("failed")  # the cuts alone make a smaller model
        self.nodes += verdict.nodes
        if verdict.end == "closed":  # unless that was the proof, the walks missed a model
            cuts.patience = min(2 * cuts.patience, 8.0)
        if verdict.end != "failed":
            self.solved |= {formulation.name} if verdict.was_asked else set()
        elif box is None:
            raise SolverError(
                f"The solver {self._options.solver} gave no usable answer to a problem in binary "
                "variables. " + Message("Check its options, or use `solver='highs'`.")
            )
        else:
            self._formulation = cuts_alone  # which leaves no arithmetic to the solver
        return verdict
