"""The built-in branch and bound."""

from bestsubset.solvers.bnb.engines import prepare
from bestsubset.solvers.bnb.run import solve

__all__ = ["prepare", "solve"]
