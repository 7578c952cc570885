"""The formulations by name, and what each asks of a problem and of a solver."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from bestsubset.errors import InputError, Message

if TYPE_CHECKING:
    from bestsubset.search.problem import Problem

MOST_COLUMNS = 10_000
MOST_ENTRIES = 2_000_000  # of the dense matrix in a model


class Formulation(NamedTuple):
    """Its model is built by the module of the same name."""

    name: str
    losses: tuple[str, ...] = ("squared",)
    linear: bool = False  # otherwise the solver must take a quadratic objective and SOS1 sets
    takes_constraints: bool = True  # general ones on the coefficients; all take bounds


FORMULATIONS = {
    formulation.name: formulation
    for formulation in (
        Formulation("normal_equations", linear=True, takes_constraints=False),
        Formulation("big_m"),
        Formulation("sos1"),
        Formulation("fitted_values"),
        Formulation("perspective"),
        Formulation("absolute", ("absolute",), linear=True),
        Formulation("covers", ("squared", "absolute"), linear=True),
    )
}


def choose_formulation(problem: Problem, name: str | None, linear: bool) -> Formulation:
    """The one named, if it can state the problem; or the default for this kind of solver."""
    loss, constrained = problem.objective.loss, has_general_constraints(problem)
    able = [
        formulation
        for formulation in FORMULATIONS.values()
        if loss in formulation.losses and (formulation.takes_constraints or not constrained)
    ]
    if name is None:
        return next((each for each in able if each.linear == linear), able[0])
    if name not in FORMULATIONS:
        raise InputError(f"Unknown formulation {name!r}. Choose from {', '.join(FORMULATIONS)}.")
    if FORMULATIONS[name] not in able:
        cause = f"{loss} loss"
        if loss in FORMULATIONS[name].losses:
            cause = "general constraints on coefficients"
        solver = "highs" if able[0].linear else "scip"
        raise InputError(
            "The formulation {} takes no {}. Use `formulation={!r}` with `solver={!r}`.",
            name,
            cause,
            able[0].name,
            solver,
        )
    return FORMULATIONS[name]


def has_general_constraints(problem: Problem) -> bool:
    """A bound inside a block counts, since the standard form mixes a block's columns."""
    objective = problem.objective
    if objective.constraints is not None or objective.bounds is None:
        return objective.constraints is not None
    in_blocks = problem.widths[problem.owners] > 1
    return any((abs(side[in_blocks]) < float("inf")).any() for side in objective.bounds)


def dense_entries(problem: Problem, columns: int) -> int:
    rows = problem.data.rows
    return columns * (rows if problem.objective.loss == "absolute" else min(rows, columns))


def check_size(problem: Problem) -> None:
    """Refuse a model that is too large to build, before any memory is taken."""
    columns = problem.data.x.shape[1]
    entries = dense_entries(problem, columns)
    if columns > MOST_COLUMNS or entries > MOST_ENTRIES:
        other = (
            Message(", or use `solver='bnb'`")
            if problem.objective.is_unconstrained_quadratic
            else ""
        )
        raise InputError(
            f"A Pyomo model of this problem has {columns:,} columns and {entries:,} dense "
            f"entries; the limits are {MOST_COLUMNS:,} and {MOST_ENTRIES:,}. "
            "Exclude some terms" + other + "."
        )
