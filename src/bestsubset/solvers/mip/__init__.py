"""The Pyomo route: a shared presolve, a formulation, and a general MIP solver."""

from bestsubset.solvers.mip.adapter import check, choose_solver
from bestsubset.solvers.mip.schedule import solve

__all__ = ["check", "choose_solver", "solve"]
