"""A model that the user has extended -> the problem that it now states.

What was added becomes rules, which warm starts, bounds and the verifier obey like any other.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from pyomo.common.collections import ComponentMap, ComponentSet
from pyomo.core import Block, ConcreteModel, Constraint, Objective, Suffix, minimize, value
from pyomo.core.base.component import ActiveComponent
from pyomo.core.expr import identify_variables, replace_expressions
from pyomo.repn import generate_standard_repn
from scipy import sparse
from scipy.linalg import solve_triangular

from bestsubset.errors import InputError
from bestsubset.formulations.user_model import PYOMO_LOCK, Origin
from bestsubset.rules.linear_rules import RULE_TOLERANCE, LinearRules, Row
from bestsubset.search.problem import Problem

_READ = (Block, Constraint, Objective, Suffix)
_MOST_TABULATED = 12  # binary variables in a group of constraints that is not linear in z alone


class _Added(NamedTuple):
    """lower ≤ body ≤ upper"""

    body: Any
    lower: float
    upper: float
    label: str


def read_back(model: ConcreteModel) -> tuple[Problem, str | None]:
    """The problem, and the model's own formulation unless that cannot state what was added."""
    origin = getattr(model, "origin", None)
    if not isinstance(origin, Origin):
        raise InputError("Only a model that came from formulate can be handed back.")
    terms = ComponentMap((z, term) for term, z in enumerate(model.z.values()))
    columns = ComponentMap((beta, column) for column, beta in model.beta.items())
    rules, limits, others = list[Row](), list[Row](), list[_Added]()
    with PYOMO_LOCK:
        for added in _additions(model):
            form = generate_standard_repn(added.body, quadratic=False)
            for indices, rows in ((terms, rules), (columns, limits)):
                if form.is_linear() and all(each in indices for each in form.linear_vars):
                    pairs = zip(form.linear_vars, form.linear_coefs, strict=True)
                    weights = {indices[each]: float(weight) for each, weight in pairs}
                    lower, upper = added.lower - form.constant, added.upper - form.constant
                    rows.append(Row(weights, lower, upper, added.label))
                    break
            else:
                if not form.is_constant():
                    others.append(added)
        rules += _tabulated(others, terms, model)
    for z, term in terms.items():
        lower, upper = (z.value, z.value) if z.fixed else z.bounds
        if (lower, upper) != (0, 1):
            rules.append(Row({term: 1.0}, lower or -np.inf, upper, f"the limits set on {z.name}"))

    problem = origin.box.subproblem.problem
    added_rules = LinearRules.from_rows(problem.terms, rules)
    problem = replace(problem, rules=problem.rules.joined(added_rules))
    formulation: str | None = origin.formulation
    if limits:
        constraints = _in_user_units(origin, limits)
        if problem.objective.constraints is not None:
            constraints = problem.objective.constraints.joined(constraints)
        problem = replace(problem, objective=replace(problem.objective, constraints=constraints))
        formulation = None if formulation == "normal_equations" else formulation
    return problem, formulation


def _additions(model: ConcreteModel) -> Iterator[_Added]:
    """The new constraints. Any other change, but to an indicator's limits, is refused."""
    changed = [part for part, built in model.as_built if not part.active or part.expr is not built]
    changed += [
        variable
        for variable, bounds in model.variables_as_built
        if variable.parent_component() is not model.z
        and (variable.fixed or variable.bounds != bounds)
    ]
    own = ComponentSet(part for part, _ in model.as_built)
    present = ComponentSet(model.component_data_objects((Constraint, Objective)))
    changed += [part for part in own if part not in present]
    changed += [
        part
        for part in model.component_data_objects(Objective, active=True)
        if part not in own or part.sense != minimize
    ]
    # Any other kind of component that can be switched off, such as a disjunction, restricts models.
    sets = ComponentSet(model.sets_as_built)
    changed += [
        part
        for part in model.component_objects(active=True)
        if isinstance(part, ActiveComponent) and part.ctype not in _READ and part not in sets
    ]
    if changed:
        raise InputError(
            f"The model cannot be verified with the change to {changed[0].name}. Add constraints "
            "on model.z or model.coefficient, or fix model.z; or solve it with Pyomo yourself."
        )
    for row in model.component_data_objects(Constraint, active=True):
        if row not in own:
            lower, body, upper = row.to_bounded_expression(evaluate_bounds=True)
            lower, upper = -np.inf if lower is None else lower, np.inf if upper is None else upper
            yield _Added(body, lower, upper, f"the added constraint {row.name}")


def _tabulated(others: list[_Added], terms: ComponentMap, model: ConcreteModel) -> Iterator[Row]:
    """A no-good row for each pattern of indicators that no value of the user's binaries allows."""
    built = ComponentSet(variable for variable, _ in model.variables_as_built)
    groups: list[tuple[list[_Added], ComponentSet]] = []
    for added in others:
        members, variables = [added], ComponentSet(identify_variables(added.body, False))
        for group in [g for g in groups if any(v in g[1] and v not in terms for v in variables)]:
            groups = [other for other in groups if other is not group]
            members += group[0]
            variables.update(group[1])
        groups.append((members, variables))

    for members, variables in groups:
        z = [variable for variable in variables if variable in terms]
        extra = [variable for variable in variables if variable not in terms]
        label = members[0].label
        if len(variables) > _MOST_TABULATED or any(v in built or not v.is_binary() for v in extra):
            raise InputError(
                f"Cannot use {label}. It must be linear in model.z alone or in model.coefficient "
                f"alone, or involve at most {_MOST_TABULATED} of model.z and binaries of your own."
            )
        choices = [range(int(variable.lb), int(variable.ub) + 1) for variable in extra]
        for pattern in itertools.product((0, 1), repeat=len(z)):
            settings = (
                dict(zip(map(id, z + extra), pattern + rest, strict=True))
                for rest in itertools.product(*choices)
            )
            if not any(all(_holds(added, each) for added in members) for each in settings):
                signs = {terms[each]: 2.0 * on - 1 for each, on in zip(z, pattern, strict=True)}
                yield Row(signs, -np.inf, sum(pattern) - 1, label)


def _holds(added: _Added, setting: dict[int, int]) -> bool:
    level = value(replace_expressions(added.body, setting))
    return added.lower - RULE_TOLERANCE <= level <= added.upper + RULE_TOLERANCE


def _in_user_units(origin: Origin, rows: list[Row]) -> LinearRules:
    """Rows on the model's `beta` -> rows on the user's coefficients."""
    live = origin.box.subproblem.quadratic.columns
    mixing = origin.box.to_user_units()
    square = mixing[live].toarray()
    scaled = LinearRules.from_rows(len(live), rows)
    on_beta = scaled.matrix.toarray()
    weights = solve_triangular(square, on_beta.T, trans="T").T
    # Undoing the mixing of a block's columns leaves rounding errors where zeros belong.
    rounding = np.abs(weights * square.diagonal()) < 1e-12 * np.abs(on_beta).max(axis=1)[:, None]
    matrix = np.zeros((len(rows), mixing.shape[0]))
    matrix[:, live] = np.where(rounding, 0.0, weights)
    return replace(scaled, matrix=sparse.csr_array(matrix))
