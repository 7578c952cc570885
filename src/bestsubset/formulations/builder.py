"""What every formulation is built from. Rows are built from Python floats, for speed."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from pyomo.core import Binary, ConcreteModel, ConstraintList, SOSConstraint, Var
from pyomo.core.expr import LinearExpression, MonomialTermExpression
from scipy import sparse

from bestsubset.linalg.observations import Floats
from bestsubset.presolve.coefficient_bounds import Box
from bestsubset.presolve.subproblem import Subproblem

Expression = Any  # Pyomo has no common type for variables and expressions
Variables = Sequence[Any]


def dot(weights: Floats | Sequence[float], variables: Variables) -> Expression:
    pairs = zip(np.asarray(weights, float).tolist(), variables, strict=True)
    return LinearExpression([MonomialTermExpression(pair) for pair in pairs if pair[0]])


def dots(matrix: sparse.csr_array, variables: Variables) -> Iterator[Expression]:
    for first, last in itertools.pairwise(matrix.indptr):
        yield dot(matrix.data[first:last], [variables[j] for j in matrix.indices[first:last]])


def cleaned(matrix: Floats) -> Floats:
    """The matrix, of entries up to about 1, with its rounding errors set to 0."""
    return np.where(np.abs(matrix) < 1e-14, 0.0, matrix)


class Builder:
    """A model of the indicators `z`, the size and the rules, to which a formulation adds a loss."""

    def __init__(self, subproblem: Subproblem, labels: Sequence[Any]) -> None:
        self.subproblem, self.quadratic = subproblem, subproblem.quadratic
        self.model = ConcreteModel("best_subset")
        self.model.z = Var(labels, domain=Binary)
        z = list(self.model.z.values())
        self.z = [z[owner] for owner in subproblem.owners]  # for each column
        self.add_rows("cardinality", [dot(np.ones(len(z)), z) == subproblem.terms_left])
        lower, upper = subproblem.lower.tolist(), subproblem.upper.tolist()
        rows = zip(lower, dots(subproblem.rules, z), upper, strict=True)
        binding = (row for row in rows if row[1].nargs() and row[::2] != (-np.inf, np.inf))
        self.add_rows("rules", binding)

    def add_loss(self, formulate: Callable[["Builder"], Expression], box: Box) -> Expression:
        """Add a formulation's variables and rows, and return its excess."""
        self.box = box
        return formulate(self)

    def add_variables(self, name: str, lower: Any, upper: Any) -> Variables:
        """Add variables with these limits, at least one of which must be an array."""
        limits = list(map(tuple, np.column_stack(np.broadcast_arrays(lower, upper)).tolist()))
        variables = Var(range(len(limits)), bounds=lambda _, index: limits[index])
        self.model.add_component(name, variables)
        return list(variables.values())

    def add_rows(self, name: str, rows: Iterable[Expression]) -> None:
        self.model.add_component(name, constraints := ConstraintList())
        for row in rows:
            constraints.add(row)

    def add_cuts(self, matrix: sparse.csr_array, levels: Floats) -> None:
        rows = zip(dots(matrix, list(self.model.z.values())), levels.tolist(), strict=True)
        self.add_rows("cuts", (body >= level for body, level in rows))

    def link_by_big_m(self, limited: bool = True) -> None:
        """β, with lower × z ≤ β ≤ upper × z; if `limited`, within the user's limits too."""
        box = self.box
        beta = self._add_coefficients(box.lower, box.upper)
        pairs = list(zip(beta, self.z, strict=True))
        self.add_rows("above", (dot([1, -box.lower[j]], pair) >= 0 for j, pair in enumerate(pairs)))
        self.add_rows("below", (dot([1, -box.upper[j]], pair) <= 0 for j, pair in enumerate(pairs)))
        if limited:
            self._limit_coefficients()

    def link_by_sos1(self) -> None:
        """β, with at most one of β and 1 − z away from 0. A guessed box is left out."""
        model, subproblem, box = self.model, self.subproblem, self.box
        free = np.full(len(box.lower), np.inf)
        beta = self._add_coefficients(*((box.lower, box.upper) if box.proved else (-free, free)))
        out = self.add_variables("out", np.zeros(len(subproblem.terms)), 1.0)
        pairs = zip(out, model.z.values(), strict=True)
        self.add_rows("complement", (dot([1, 1], pair) == 1 for pair in pairs))
        sets = list(zip(beta, [out[owner] for owner in subproblem.owners], strict=True))
        model.either = SOSConstraint(range(len(sets)), sos=1, rule=lambda _, j: (sets[j], [1, 2]))
        self._limit_coefficients()

    def _limit_coefficients(self) -> None:
        """The user's bounds and constraints. A row on no column that can be fitted is constant."""
        normals, levels = self.box.coefficient_rows()
        rows = zip(dots(normals, self.beta), levels.tolist(), strict=True)
        self.add_rows("limits", (body >= level for body, level in rows if body.nargs()))

    def _add_coefficients(self, lower: Floats, upper: Floats) -> Variables:
        self.beta = self.add_variables("beta", np.minimum(lower, 0), np.maximum(upper, 0))
        return self.beta
