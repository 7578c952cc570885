"""Picks the solver, and loads only the route that is taken."""

import threading
import time
from collections.abc import Callable
from dataclasses import replace

from bestsubset.errors import InputError
from bestsubset.keywords import check_callback
from bestsubset.losses.objective import Objective, Scope
from bestsubset.search.deadline import Deadline
from bestsubset.search.interface import Outcome, Search, SolverOptions
from bestsubset.search.problem import Problem
from bestsubset.solvers.branches import solve_branches

COMPILING = (
    "Compiling the search. This happens once for each kind of problem, and is not counted in the "
    "time limit."
)
_LOADING = threading.Lock()


def built_in_obstacle(objective: Objective) -> str | None:
    """The part of the objective that the built-in search cannot take, if there is one."""
    losses = (objective.loss,) if objective.loss.is_monotone else ()
    return Scope(losses, bounds=True).obstacle(objective)


def resolve(problem: Problem, options: SolverOptions) -> SolverOptions:
    """The options with their solver named. A pairing that cannot work is refused here."""
    if options.solver == "auto" and options.solver_options:
        raise InputError.of(
            "`solver_options` belong to one solver: name it, as in `solver='highs'`."
        )
    obstacle = built_in_obstacle(problem.objective) or (options.formulation and "formulation")
    if options.solver == "bnb" and not options.presolve:
        raise InputError.of(
            "`presolve=False` hands a formulation to a Pyomo solver, and bnb has none. "
            "Use `solver='highs'`."
        )
    if options.solver in ("auto", "bnb") and not obstacle and options.presolve:
        if options.solver_options:
            raise InputError(
                f"Unknown solver option {next(iter(options.solver_options))!r}: the built-in "
                "solver has none. Options are passed on to highs, scip and gurobi."
            )
        return replace(options, solver="bnb")

    from bestsubset.solvers import mip

    assert problem.data.structure.is_dense or not problem.family, "its cuts need the dummies"
    if options.solver in ("auto", "bnb"):
        able = mip.choose_solver(problem, options.formulation, options.presolve)
        if options.solver == "bnb":
            raise InputError("The solver bnb takes no {}. Use `solver={!r}`.", obstacle, able)
        options = replace(options, solver=able)
    mip.check(problem, options)
    return options


def load_solver(
    problem: Problem | None,
    options: SolverOptions,
    deadline: Deadline,
    notify: Callable[[str], None],
) -> float:
    """The seconds spent compiling, or waiting for a thread that is. The deadline gets them back."""
    notify = check_callback("notify", notify)
    began: list[float] = []

    def announce() -> None:
        if not began:
            began.append(time.monotonic())
            notify(COMPILING)

    arrived = time.monotonic()
    with _LOADING:
        seconds = time.monotonic() - arrived
        prepare(problem, options, announce)
    if began:
        seconds += time.monotonic() - began[0]
    deadline.end += seconds
    return seconds


def prepare(problem: Problem | None, options: SolverOptions, notify: Callable[[], None]) -> None:
    """Load the solver's compiled code. `notify` is called first if it has to be compiled."""
    if problem is not None:
        problem.objective.loss.prepare(notify)
    if options.solver == "bnb":
        from bestsubset.solvers import bnb

        if problem is None:
            bnb.prepare(None, notify)
        else:
            for branch in problem.branches:
                bnb.prepare(branch, notify)
    elif options.presolve:
        from bestsubset.presolve.cuts import KERNELS

        for kernel in KERNELS:
            kernel.prepare(notify)


def solve(search: Search) -> Outcome:
    """Run the solver that `resolve` named."""
    if len(search.problem.branches) > 1:
        return solve_branches(search, solve)
    if search.options.solver == "bnb":
        from bestsubset.solvers import bnb

        return bnb.solve(search)
    from bestsubset.solvers import mip

    return mip.solve(search)
