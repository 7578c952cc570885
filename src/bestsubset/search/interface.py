"""What a warm start or a solver is given, and what a solver hands back."""

import math
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from bestsubset.search.deadline import Deadline, Stop
from bestsubset.search.goal import Goal, Incumbents
from bestsubset.search.problem import Problem

if TYPE_CHECKING:
    from bestsubset.search.checkpoint import SearchFile
    from bestsubset.search.cluster import Cluster


class Default(float):
    """A number that the user did not give."""


DEFAULT_TIME_LIMIT: float = Default(60.0)


class Resources(NamedTuple):
    """What lets the built-in search outlast one call, or one machine."""

    checkpoint: "SearchFile | None" = None
    cluster: "Cluster | None" = None


@dataclass(frozen=True)
class SolverOptions:
    solver: str = "auto"
    formulation: str | None = None
    time_limit: float = DEFAULT_TIME_LIMIT  # seconds, for the whole call
    gap: float = 0.0  # stop at this relative gap; 0 asks for a proof
    threads: int | None = None  # None: every core
    seed: int = 0
    solver_options: Mapping[str, Any] = field(default_factory=dict)
    warm_start: bool = True
    start: tuple[str, ...] | None = None  # the terms of the user's first model
    presolve: bool = True  # otherwise a formulation goes to the solver as it is written
    long_run: Resources = field(default_factory=Resources)  # no keyword: `select` sets it up

    @property
    def thread_count(self) -> int:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return self.threads or cores or 1

    @property
    def has_own_limit(self) -> bool:
        """Whether the user gave `time_limit`."""
        return not isinstance(self.time_limit, Default)

    @property
    def may_end_early(self) -> bool:
        """Whether a hopeless search may stop: not with the user's own limit, or in a long run."""
        return not (self.has_own_limit or any(self.long_run))


SOLVER_KEYWORDS = tuple(name for name in SolverOptions.__annotations__ if name != "long_run")


@dataclass(frozen=True)
class Search:
    """What a solver is given. Models found go to `incumbents`, for later searches to start from."""

    problem: Problem
    goal: Goal
    incumbents: Incumbents
    options: SolverOptions = field(default_factory=SolverOptions)
    deadline: Deadline = field(default_factory=Deadline)
    may_give_up: bool = False  # once a proof is plainly out of reach, and no better model turns up
    remainder: Any = None  # of an earlier search for this goal, to go on from
    keep: Callable[[Any], None] | None = None  # is given one from time to time, to save it


class Proof(IntEnum):
    """What is known of a verified model, from the least."""

    NONE = 0
    WITHIN_BOX = 1  # it is the best of those whose coefficients lie in a guessed box
    WITHIN_GAP = 2
    OPTIMAL = 3


Status = Literal["interrupted", "time_limit", "heuristic", "box_optimal", "gap_limit", "optimal"]
_PROVED: dict[Proof, Status] = {
    Proof.WITHIN_BOX: "box_optimal",
    Proof.WITHIN_GAP: "gap_limit",
    Proof.OPTIMAL: "optimal",
}
_STOPPED: dict[Stop, Status] = {Stop.INTERRUPTED: "interrupted", Stop.TIME_LIMIT: "time_limit"}


def status_of(proof: Proof, stop: Stop) -> Status:
    """What was proved or, if nothing was, why not."""
    return _PROVED.get(proof) or _STOPPED.get(stop, "heuristic")


@dataclass(frozen=True)
class Bound:
    """No permitted model, other than the incumbents, is ranked below `value`.

    It is infinite when there is no other model.
    """

    value: float
    stop: Stop
    within_box: bool = False  # the search finished, but only inside a guessed box

    @classmethod
    def lowest(cls, bounds: Iterable["Bound"]) -> "Bound":
        """The bound for all their models together."""
        bounds = [cls(math.inf, Stop.FINISHED), *bounds]
        stop = min(bound.stop for bound in bounds)
        boxed = stop == Stop.FINISHED and any(bound.within_box for bound in bounds)
        return cls(min(bound.value for bound in bounds), stop, boxed)


@dataclass(frozen=True)
class Outcome:
    by_size: Mapping[int, Bound]  # for every size of the goal, on the value that it ranks by
    nodes: int = 0
    formulation: str | None = None
    obstacle: str | None = None  # what stopped a proof, other than time, and what would help
    is_hopeless: bool = False  # a proof would plainly need far more time than was left
    remainder: Any = None  # the open part of the search, if its solver can go on from there

    @property
    def overall(self) -> Bound:
        return Bound.lowest(self.by_size.values())
