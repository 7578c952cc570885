"""A Pyomo model as arrays.

Pyomo's own solver interfaces take over the process's output, and lose the incumbent at Ctrl-C.
Arrays can go straight to a solver's library, from any thread.
"""

from typing import Any, NamedTuple

import numpy as np
from pyomo.core import ConcreteModel, Constraint, SOSConstraint, Var
from pyomo.repn import generate_standard_repn
from scipy import sparse

from bestsubset.errors import SolverError
from bestsubset.linalg.linear_program import Limits
from bestsubset.linalg.observations import Flags, Floats

Products = list[tuple[float, int, int]]  # weight × x[i] × x[j]


class Flat(NamedTuple):
    """Minimise constant + costs @ x + products."""

    indicators: int  # they are the first variables
    columns: Limits
    integer: Flags
    matrix: sparse.csr_array
    rows: Limits
    constant: float
    costs: Floats
    products: Products
    cones: list[Products]  # each sum is at most 0
    sets: list[list[int]]  # at most one variable of each is not 0


def flatten(model: ConcreteModel) -> Flat:
    variables = list(model.component_data_objects(Var))
    places = {id(variable): place for place, variable in enumerate(variables)}

    def products(form: Any) -> Products:
        pairs = zip(form.quadratic_coefs, form.quadratic_vars, strict=True)
        return [(weight, places[id(a)], places[id(b)]) for weight, (a, b) in pairs]

    values, indices, starts, limits, cones = [], [], [0], [], []
    for row in model.component_data_objects(Constraint, active=True):
        lower, body, upper = row.to_bounded_expression(evaluate_bounds=True)
        form = _polynomial(body, row)
        lower, upper = (None if side is None else side - form.constant for side in (lower, upper))
        if form.quadratic_vars:
            if form.linear_vars or lower is not None or upper != 0:
                raise SolverError(f"{row.name} is quadratic, but is not a sum of products ≤ 0.")
            cones.append(products(form))
            continue
        values.extend(form.linear_coefs)
        indices.extend([places[id(variable)] for variable in form.linear_vars])
        starts.append(len(values))
        limits.append((lower, upper))

    goal = _polynomial(model.objective.expr, model.objective)
    costs = np.zeros(len(variables))
    costs[[places[id(variable)] for variable in goal.linear_vars]] = goal.linear_coefs
    return Flat(
        indicators=len(model.z),
        columns=_limits([variable.bounds for variable in variables]),
        integer=np.array([variable.is_integer() for variable in variables]),
        matrix=sparse.csr_array((values, indices, starts), (len(limits), len(variables)), float),
        rows=_limits(limits),
        constant=goal.constant,
        costs=costs,
        products=products(goal),
        cones=cones,
        sets=[
            [places[id(variable)] for variable in members.get_variables()]
            for members in model.component_data_objects(SOSConstraint)
        ],
    )


def _polynomial(expression: Any, part: Any) -> Any:
    """Pyomo sets anything past degree 2 aside, and a solver would never see it."""
    form = generate_standard_repn(expression)
    if form.nonlinear_expr is not None:
        raise SolverError(f"{part.name} has a term that is neither linear nor quadratic.")
    return form


def _limits(pairs: list[tuple[float | None, float | None]]) -> Limits:
    lower, upper = np.array(pairs, float).T
    return np.where(np.isnan(lower), -np.inf, lower), np.where(np.isnan(upper), np.inf, upper)
