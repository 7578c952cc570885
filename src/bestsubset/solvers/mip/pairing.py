"""Which solver takes which formulation."""

import importlib
from importlib.util import find_spec

from bestsubset.errors import InputError, how_to_install
from bestsubset.formulations.catalogue import (
    FORMULATIONS,
    Formulation,
    able_formulations,
    check_size,
    choose_formulation,
)
from bestsubset.search.interface import SolverOptions
from bestsubset.search.problem import Problem
from bestsubset.solvers.mip.adapter import Adapter

_LIBRARIES = {"highs": "highspy", "scip": "pyscipopt", "gurobi": "gurobipy"}


def choose_solver(problem: Problem, formulation: str | None = None) -> str:
    """HiGHS, unless the problem or the formulation is better off with a quadratic solver."""
    wanted = FORMULATIONS.get(formulation or "") or able_formulations(problem)[0]
    installed = (name for name in ("scip", "gurobi") if find_spec(_LIBRARIES[name]))
    return "highs" if wanted.linear else next(installed, "highs")


def check(problem: Problem, options: SolverOptions) -> None:
    """Refuse a solver, a formulation, an option or a size of model that cannot work."""
    formulation_for(problem, options)
    check_size(problem)
    adapter_for(options).check()


def adapter_for(options: SolverOptions) -> Adapter:
    name = options.solver if options.solver in _LIBRARIES else "external"
    if name in _LIBRARIES and not find_spec(_LIBRARIES[name]):
        raise InputError(f"The solver {name} is not installed. {how_to_install(name)}")
    importlib.import_module(f"bestsubset.solvers.mip.{name}")  # which registers its adapter
    return Adapter.by_name[name](options)


def formulation_for(problem: Problem, options: SolverOptions) -> Formulation:
    linear_only = adapter_for(options).linear_only
    formulation = choose_formulation(problem, options.formulation, linear_only)
    if linear_only and not formulation.linear:
        linear = choose_formulation(problem, None, linear=True).name
        advice = "" if find_spec(_LIBRARIES["scip"]) else f" {how_to_install('scip')}"
        raise InputError(
            "The formulation {} is quadratic, and the solver {} is given only linear "
            "models. Use `formulation={!r}`, or `solver='scip'`.{}",
            formulation.name,
            options.solver,
            linear,
            advice,
        )
    return formulation
