"""What a warm start or a solver is given, and what a solver hands back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from bestsubset.search.deadline import Deadline
from bestsubset.search.incumbents import Incumbents
from bestsubset.search.problem import Goal, Problem, Status


@dataclass(frozen=True)
class SolverOptions:
    solver: str = "auto"
    formulation: str | None = None
    time_limit: float = 60.0  # seconds, for the whole call
    gap: float = 0.0  # stop at this relative gap; 0 asks for a proof
    threads: int | None = None  # None: every core
    seed: int = 0
    solver_options: Mapping[str, Any] = field(default_factory=dict)
    warm_start: bool = True


@dataclass(frozen=True)
class Search:
    """One question. Models found go to `incumbents`, which later searches can start from."""

    problem: Problem
    goal: Goal
    incumbents: Incumbents
    options: SolverOptions = field(default_factory=SolverOptions)
    deadline: Deadline = field(default_factory=Deadline)


@dataclass(frozen=True)
class Bound:
    """No permitted model, other than those among the incumbents, is better than `value`.

    Infinite when there is no other model. The gap decides what is optimal; `stop` is the status
    of a model that `value` does not prove.
    """

    value: float
    stop: Status


@dataclass(frozen=True)
class Outcome:
    by_size: Mapping[int, Bound]  # on the objective; every size of a goal without a criterion
    by_criterion: Bound | None = None  # on the score, for a goal with a criterion
    nodes: int = 0
    formulation: str | None = None
    obstacle: str | None = (
        None  # what stopped a proof, other than the deadline, and what would help
    )
