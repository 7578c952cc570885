"""`checkpoint` and `scheduler`: what a call opens before its searches, and says after them."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import fields, replace
from numbers import Real
from typing import Any

from bestsubset.design.candidate_set import CandidateSet
from bestsubset.errors import InputError, Message, joined
from bestsubset.files import FilePath
from bestsubset.keywords import check_callback
from bestsubset.losses.family import Family
from bestsubset.report.proofs import SHORT_BY_ROUNDING
from bestsubset.results import Result
from bestsubset.search.checkpoint import SearchFile
from bestsubset.search.deadline import Deadline
from bestsubset.search.interface import Resources, SolverOptions
from bestsubset.search.problem import Problem
from bestsubset.selection.options import AUTO, SelectionOptions, coded_for, make_problem
from bestsubset.selection.resuming import digest, rows_digests
from bestsubset.solvers import dispatch
from bestsubset.validation.workers import Counted, Workers

_USE_A_CHECKPOINT = Message(
    "With `checkpoint`, an unfinished search is saved to a file, and a later run resumes it."
)


class LongRun:
    """The checkpoint and the cluster of one call, and the notes about them."""

    def __init__(self, checkpoint: FilePath | None, scheduler: Any, notify: Any) -> None:
        if not (checkpoint is None or (isinstance(checkpoint, str | os.PathLike) and checkpoint)):
            raise InputError("`checkpoint` must be a file's name, not {!r}.", checkpoint)
        self._path, self._scheduler = checkpoint, scheduler
        self._notify: Callable[[str], None] = check_callback("notify", notify)
        self._resources = Resources()
        self._notes: list[str] = []

    def fold_workers(self, jobs: int, progress: Counted) -> Workers:
        """The workers for cv. With a checkpoint the folds take turns, each with all the threads."""
        workers = Workers(jobs, self._scheduler, progress)
        return workers if self._path is None else Workers(progress=progress)

    @property
    def is_asked_for(self) -> bool:
        return self._path is not None or self._scheduler is not None

    def refuse(self, cause: str, has_folds: bool = False) -> None:
        """Raise if a checkpoint or a cluster was asked for. Folds can still go to a cluster."""
        if self._path is not None:
            raise InputError("`checkpoint` saves only the built-in search, and {}.", cause)
        if self._scheduler is not None and not has_folds:
            raise InputError(
                "`scheduler` spreads only the built-in search, or the folds of cv, and {}.", cause
            )

    @contextmanager
    def opened(
        self,
        candidates: CandidateSet,
        selection: SelectionOptions,
        options: SolverOptions,
        deadline: Deadline,
    ) -> Iterator[SolverOptions]:
        """The options for its searches. The deadline gets back the time spent waiting."""
        if not self.is_asked_for:
            yield options
            return
        widest = selection.with_one_ridge()
        problem = make_problem(coded_for(candidates, widest), widest)
        if (solver := dispatch.resolve(problem, options).solver) != "bnb":
            self.refuse(f"this problem goes to the solver {solver}", selection.criterion == "cv")
            yield options
            return
        with ExitStack() as stack:
            if self._path is not None:
                asked = _fingerprint(candidates, problem, selection, options)
                checkpoint = SearchFile(self._path, asked, self._warn)
                self._resources = self._resources._replace(checkpoint=checkpoint)
            if self._scheduler is not None:
                from bestsubset.search.cluster import Cluster, connected

                began, client = time.monotonic(), stack.enter_context(connected(self._scheduler))
                cluster = stack.enter_context(closing(Cluster(client, self._warn)))
                self._resources = self._resources._replace(cluster=cluster)
                deadline.end += time.monotonic() - began
            if self._path is not None:
                stack.callback(checkpoint.save)
            yield replace(options, long_run=self._resources)

    def with_notes(self, result: Result) -> Result:
        """The result, with what there is to say of the checkpoint and the cluster."""
        checkpoint, cluster = self._resources
        notes, advice = list(self._notes), result.advice
        if checkpoint and checkpoint.is_resumed:
            notes.insert(0, f"The search resumed from the checkpoint {checkpoint.name}.")
        if cluster and cluster.has_ended_a_search:
            notes.append(f"The search stopped, because the scheduler at {cluster.address} is gone.")
        has_failed_to_save = checkpoint and not checkpoint.is_saved
        needs_proof = checkpoint or result.options.get("ridge") != AUTO
        if result.solver == "bnb" and needs_proof and _is_open(result) and not has_failed_to_save:
            hint: str = _USE_A_CHECKPOINT
            if checkpoint:
                hint = f"The search is saved in {checkpoint.name}. Run it again to resume."
            advice = joined(" ", filter(None, (advice, hint)))
        return replace(result, notes=[*result.notes, *notes], advice=advice)

    def _warn(self, message: str) -> None:
        """Note the message, and show it at once, since the result may be hours away."""
        if message not in self._notes:
            self._notes.append(message)
            self._notify(message)


def _is_open(result: Result) -> bool:
    """Whether more time could prove more of what was asked for."""
    validation = result.details.get("validation")
    has_open_folds = validation is not None and validation["share_proved"] not in (None, 1)
    is_complete = getattr(result, "complete", True)
    is_unfinished = result.advice not in (None, SHORT_BY_ROUNDING)
    return is_unfinished or result.interrupted or has_open_folds or not is_complete


def _fingerprint(
    candidates: CandidateSet, problem: Problem, selection: SelectionOptions, options: SolverOptions
) -> dict[str, Any]:
    """All that the answer depends on.

    A keyword at its default is left out, so that a release which adds one reads earlier files.
    """
    rules, bounds = candidates.linear_rules, problem.objective.bounds
    matrix, clusters = rules.matrix.sorted_indices(), candidates.dependence.clusters
    gaps = candidates.gaps_in(candidates.terms)  # folds fill them again
    loss = candidates.loss  # with any parameters that are estimated still open
    asked: dict[str, Any] = {
        "the terms or their order": digest(list(candidates.terms), candidates.starts),
        **rows_digests(candidates.data),
        "the missing values": digest(list(gaps), *gaps.values()) if gaps else None,
        "the rules": digest(matrix.indptr, matrix.indices, matrix.data, rules.lower, rules.upper),
        "the groups or times": None if clusters is None else digest(clusters),
        "family": problem.objective.loss.family,
        "the family's parameters": (isinstance(loss, Family) and loss.parameters) or None,
        "min_size": int(candidates.min_size) or None,
        "gap": float(options.gap) or None,
    }
    for entry in fields(selection):
        value = getattr(selection, entry.name)
        if entry.name == "bounds":
            asked["bounds"] = bounds and digest(*bounds)
        elif entry.name == "cv" and not isinstance(value, Real | None):
            asked["cv"] = "given folds"  # each fold's search is saved under a digest of its rows
        elif entry.name != "constraints" and value != entry.default:
            is_number = isinstance(value, Real)
            asked[entry.name] = float(value) if is_number else digest(value)
    if selection.criterion == "cv":
        asked["seed"] = int(options.seed)
    return {name: value for name, value in asked.items() if value is not None}
