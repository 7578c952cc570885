"""The formulations by name, and what each asks of a problem and of a solver."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bestsubset.errors import InputError, Message
from bestsubset.formulations import linear, quadratic
from bestsubset.formulations.builder import Builder, Expression
from bestsubset.losses import ABSOLUTE, SQUARED
from bestsubset.losses.objective import Scope
from bestsubset.losses.squared import QUADRATIC
from bestsubset.presolve.dual_sets import ABSOLUTE_DUAL, DEVIANCE_DUAL, REFITTED
from bestsubset.presolve.subproblem import SUM_OF_SQUARES
from bestsubset.search.problem import Problem

MOST_COLUMNS = 10_000
_MOST_TALL_COLUMNS = 4_000  # presolve decomposes their matrix, and cannot be stopped in that
MOST_ENTRIES = 2_000_000  # of the dense matrix in a model


class Formulation(NamedTuple):
    name: str
    formulate: Callable[[Builder], Expression]  # adds its rows, and returns the excess
    scope: Scope = Scope((SQUARED,), bounds=True, constraints=True)
    linear: bool = False  # otherwise the solver must take a quadratic objective and SOS1 sets
    grows: bool = False  # it gains rows while it is solved, so it cannot be solved as written


_BOUNDED = Scope((SQUARED,), bounds=True)
_ABSOLUTE = Scope((ABSOLUTE,), bounds=True, constraints=True)
_CUTS = SUM_OF_SQUARES._replace(
    losses=SUM_OF_SQUARES.losses + ABSOLUTE_DUAL.losses + DEVIANCE_DUAL.losses + REFITTED.losses
)
FORMULATIONS = {
    formulation.name: formulation
    for formulation in (
        Formulation("normal_equations", linear.normal_equations, _BOUNDED, linear=True),
        Formulation("big_m", quadratic.big_m),
        Formulation("sos1", quadratic.sos1),
        Formulation("fitted_values", quadratic.fitted_values),
        Formulation("perspective", quadratic.perspective),
        Formulation("absolute", linear.absolute, _ABSOLUTE, linear=True),
        # These have only the cuts, which are added to the others too.
        Formulation("cutting_planes", lambda _: 0.0, _CUTS, linear=True, grows=True),
        Formulation("covers", lambda _: 0.0, _CUTS, linear=True, grows=True),
    )
}


def able_formulations(problem: Problem) -> list[Formulation]:
    """The formulations that can state the problem, the strongest first."""
    able = [each for each in FORMULATIONS.values() if each.scope.holds(problem.objective)]
    if not able:
        raise InputError(f"No formulation can state the {problem.objective.loss.name} loss.")
    return able


def suits_cutting_planes(problem: Problem) -> bool:
    """Whether the cuts can see all limits on coefficients that may decide the optimum."""
    objective = problem.objective
    if objective.constraints is not None:
        return False
    if objective.bounds is None:
        return True
    single = np.repeat(problem.widths == 1, problem.widths)
    is_finite = np.isfinite(objective.bounds[1] - objective.bounds[0])[single].all()
    return objective.loss == SQUARED and bool(objective.ridge or is_finite)


def choose_formulation(problem: Problem, name: str | None, linear: bool) -> Formulation:
    """The one named, if it can state the problem; or the strongest for this kind of solver."""
    able = able_formulations(problem)
    if name is None:
        return next((each for each in able if each.linear == linear), able[0])
    if name not in FORMULATIONS:
        raise InputError(f"Unknown formulation {name!r}. Choose from {', '.join(FORMULATIONS)}.")
    if cause := FORMULATIONS[name].scope.obstacle(problem.objective):
        solver = "highs" if able[0].linear else "scip"
        raise InputError(
            "The formulation {} takes no {}. Use `formulation={!r}` with `solver={!r}`.",
            name,
            cause,
            able[0].name,
            solver,
        )
    return FORMULATIONS[name]


def dense_entries(problem: Problem, columns: int) -> int:
    return columns * problem.objective.loss.dense_rows(problem.data.rows, columns)


def is_too_large(problem: Problem, columns: int) -> bool:
    """Whether a formulation with a variable for each of these columns is too large to build."""
    return columns > MOST_COLUMNS or dense_entries(problem, columns) > MOST_ENTRIES


def check_size(problem: Problem, presolve: bool = False) -> None:
    """Refuse what is too large to build, before any memory is taken."""
    rows, columns = problem.data.x.shape
    if presolve and rows > columns > _MOST_TALL_COLUMNS:
        other = Message(", or use `solver='bnb'`") if QUADRATIC.holds(problem.objective) else ""
        raise InputError(
            f"With more rows than columns, the Pyomo route takes up to {_MOST_TALL_COLUMNS:,} "
            f"columns, and this problem has {columns:,}. Exclude some terms" + other + "."
        )
    if not presolve and is_too_large(problem, columns):
        raise InputError(
            f"A Pyomo model of this problem has {columns:,} columns and "
            f"{dense_entries(problem, columns):,} dense entries; the limits are {MOST_COLUMNS:,} "
            f"and {MOST_ENTRIES:,}. Exclude some terms, or search with presolve on."
        )
