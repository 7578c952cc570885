"""Proves one stratum, in rounds of presolve, cuts and a checked call to the solver."""

import math
import time
from dataclasses import replace

import numpy as np

from bestsubset.errors import Message, SolverError, message_of
from bestsubset.formulations.catalogue import FORMULATIONS, is_too_large
from bestsubset.presolve.coefficient_bounds import Box, coefficient_box
from bestsubset.presolve.cuts import MUCH_LOWER, Cuts
from bestsubset.presolve.fixing import reduce
from bestsubset.presolve.subproblem import Subproblem
from bestsubset.search.box import box_around, within_box
from bestsubset.search.deadline import Deadline, Stop
from bestsubset.search.interface import Bound
from bestsubset.search.tuning import TUNING
from bestsubset.solvers.mip.adapter import Refused, Report
from bestsubset.solvers.mip.master import Verdict, solve_master
from bestsubset.solvers.mip.strata import Stratum

_SHARE_FOR_PROOF = 0.8  # of the time; the rest raises the bound
_SHARE_FOR_FEW = 0.25
_ENOUGH_SHARE = 0.15  # of `few_cuts`
_LEAST_STEP = 0.1  # of the gap
_MOST_UNFINISHED = 4
_COURTESY_SECONDS = 0.5  # for a formulation asked for by name, where cuts will give the proof


class Prover:
    """The proof of one stratum. It keeps its cuts, so it can go on after a deadline."""

    def __init__(self, stratum: Stratum, whole: Subproblem, formulation: str) -> None:
        self.stratum = stratum
        self.nodes = 0
        self.solved: set[str] = set()  # the formulations whose answers from the solver stood
        self.obstacle: str | None = None  # why the solver can do no more for this proof
        self._whole, self._formulation = whole, FORMULATIONS[formulation]
        self._options = stratum.search.options
        # On the objective of the models under the cutoff that have not been offered.
        self._floor = whole.to_objective(whole.quadratic.quick_floor)
        self._cuts: Cuts | None = None
        self._unfinished: dict[tuple[float, float | None], Cuts] = {}  # by cutoff and box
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
        passed = self._floor >= stratum.cutoff()
        value = (
            stratum.target_bound
            if passed
            else min(stratum.value(self._floor), stratum.target_bound)
        )
        if self.finished or self._boxed:
            return Bound(value, Stop.FINISHED, within_box=not self.finished)
        return Bound(value, stratum.search.deadline.interruption or self._stop)

    @property
    def _boxed(self) -> bool:
        """Whether that box has room around the best models, which may have changed since."""
        box = self._searched_box
        return box > 0 and box_around(self._whole.problem, self.stratum.ranking.top(), box) == box

    def work(self, deadline: Deadline, report: Report, briefly: bool = False) -> None:
        """Run rounds until the proof or the deadline, and `report` the bound as it rises.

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
        return close or floor > stratum.cutoff()

    def _advance(self, deadline: Deadline, briefly: bool) -> bool:
        """One round. False if it was cut short."""
        cutoff = self.stratum.cutoff()
        if self._cuts is None or cutoff < MUCH_LOWER * self._reduced_at:
            part = deadline.share(1 / 2)
            (self._cuts, floor), self._reduced_at = self._presolve(part), cutoff
            self._floor, self._hurried = max(self._floor, floor), bool(part.stop)
            self._report(0.0)
        if (cuts := self._cuts) is None:
            return True
        box = self._box(cuts.subproblem, cutoff, deadline)
        trusted = box is not None and box.proved

        # Without warm starts, a formulation that can be trusted is left to do the work itself.
        exhausted = False
        if not trusted or self._options.warm_start:
            most = TUNING.first_cuts if briefly else len(cuts) + TUNING.cuts_per_round
            began = time.monotonic()
            exhausted = cuts.separate_cuts(most, deadline if briefly else deadline.share(1 / 3))
            rate = TUNING.step_seconds_near_proof if exhausted else TUNING.step_seconds
            self._seconds_owed += rate * (time.monotonic() - began)
            if self.stratum.cutoff() < MUCH_LOWER * cutoff or self.finished:
                return True
        if box and not trusted and not self._boxed and self._options.formulation:
            seconds = min(deadline.seconds_left / 2, _COURTESY_SECONDS if exhausted else math.inf)
            verdict = self._solve(cuts, box, deadline.within(seconds))
            if verdict.end == "closed":
                self._searched_box = math.inf if self._proves(verdict.bound) else 0.0
                return True
        # Where many cuts seem to do all the work, dense rows beside them only slow each node.
        are_many = len(cuts) > _ENOUGH_SHARE * TUNING.few_cuts
        suffice = exhausted and are_many and self._options.formulation is None
        if trusted and not suffice:
            return self._settle(cuts, box, deadline)
        if exhausted and len(cuts) <= TUNING.few_cuts:
            # To stop so short a solve for the sake of another stratum would only waste it.
            longer = self.stratum.search.deadline.share(_SHARE_FOR_FEW)
            return self._settle(cuts, None, max(deadline, longer, key=lambda each: each.end))
        if briefly:
            return False
        return self._advance_far(cuts, exhausted, deadline)

    def _advance_far(self, cuts: Cuts, exhausted: bool, deadline: Deadline) -> bool:
        """One round of a long proof, with lesser claims beside it in case it never ends."""
        seconds, self._seconds_owed = self._seconds_owed, 0.0
        self._raise_floor(
            int(TUNING.step_share_of_cuts * len(cuts)), deadline.share(1 / 3).within(seconds)
        )
        if exhausted and self._settle(cuts, None, deadline.share(_SHARE_FOR_PROOF)):
            return True
        if self._stop != Stop.TIME_LIMIT:
            return False
        self._try_box(len(cuts), deadline.share(1 / 2))
        if exhausted or cuts.is_full:
            self._raise_floor(len(cuts), deadline)
        return not (exhausted or cuts.is_full)

    def _settle(self, cuts: Cuts, box: Box | None, deadline: Deadline) -> bool:
        """Ask the solver for a model under the cutoff. False if it was cut short."""
        verdict = self._solve(cuts, box, deadline)
        self._floor = max(self._floor, verdict.bound)
        stopped = verdict.end == "stopped"
        if stopped and self._options.solver_options and deadline.seconds_left > 1:
            self._stop = Stop.NOT_TRIED  # a limit of the user's, such as one on nodes
        return not stopped

    def _raise_floor(self, most: int, deadline: Deadline) -> None:
        """Raise the floor in steps, each of which rules out the models up to a lower cutoff."""
        step = 0.5
        while step >= _LEAST_STEP and not deadline.stop:
            cutoff = self.stratum.cutoff()
            if not self._floor * (1 + 1e-3) < cutoff < math.inf:
                return
            trial_cutoff = self._floor + step * (cutoff - self._floor)
            if self._rules_out(trial_cutoff, None, most, deadline):
                self._floor = trial_cutoff
                self._report(0.0)
            else:
                step /= 2

    def _try_box(self, most: int, deadline: Deadline) -> None:
        """Search a box around the best model, which makes the cuts strong on wide data."""
        problem, ranking = self._whole.problem, self.stratum.ranking
        if not (problem.is_least_squares and self._whole.quadratic.is_wide):
            return
        while (box := box_around(problem, ranking.top(), self._searched_box)) > self._searched_box:
            if not self._rules_out(math.inf, box, most, deadline):
                return
            self._searched_box = box

    def _rules_out(
        self, trial_cutoff: float, box: float | None, most: int, deadline: Deadline
    ) -> bool:
        """Whether `most` cuts show that every model in the box, up to this cutoff, was offered."""
        cuts = self._unfinished.pop((trial_cutoff, box), None)
        if cuts is None and (cuts := self._presolve(deadline, trial_cutoff, box)[0]) is None:
            return True
        while cuts.separate_cuts(most, deadline):
            verdict = self._solve(cuts, None, deadline)
            if verdict.bound == math.inf:
                return True
            if verdict.end != "closed":
                break
        self._unfinished = dict(
            [*self._unfinished.items(), ((trial_cutoff, box), cuts)][-_MOST_UNFINISHED:]
        )
        return False

    def _presolve(
        self, deadline: Deadline, trial_cutoff: float = math.inf, box: float | None = None
    ) -> tuple[Cuts | None, float]:
        """The cuts for what is left under both cutoffs, if anything is, and a floor for that."""
        stratum, incumbents = self.stratum, self.stratum.search.incumbents

        def cutoff() -> float:
            return min(stratum.cutoff(), trial_cutoff)

        whole = replace(self._whole, problem=within_box(self._whole.problem, box))
        left, floor, relaxation = reduce(stratum.restrict(whole), cutoff(), deadline)
        if left is None:
            return None, math.inf
        if left.terms_left in (0, len(left.terms)):
            incumbents.offer(left.support(np.full(len(left.terms), left.terms_left > 0)))
            return None, math.inf
        plain, seed = self._formulation.name == "covers", self._options.seed
        cuts = Cuts(left, incumbents, cutoff, relaxation, seed, plain=plain)
        cuts.cut_known(deadline)
        return cuts, floor

    def _box(self, subproblem: Subproblem, cutoff: float, deadline: Deadline) -> Box | None:
        """Bounds on the formulation's coefficients; None if it has none, or is too large."""
        columns = len(subproblem.quadratic.columns)
        if self._formulation.grows or not columns or is_too_large(subproblem.problem, columns):
            return None
        return coefficient_box(subproblem, cutoff, deadline) if cutoff < math.inf else None

    def _solve(self, cuts: Cuts, box: Box | None, deadline: Deadline) -> Verdict:
        """Call the solver on the formulation within a box or, without one, on the cuts alone."""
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
