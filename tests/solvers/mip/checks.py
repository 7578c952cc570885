"""The Pyomo route against brute force."""

import itertools
import math
import time
from dataclasses import replace
from importlib.util import find_spec
from shutil import which

import numpy as np
import pytest
from scipy import optimize, sparse

from bestsubset.criteria.definitions import Criterion
from bestsubset.losses import ABSOLUTE, LOSSES
from bestsubset.rules.linear_rules import LinearRules
from bestsubset.search.deadline import Deadline, Stop
from bestsubset.search.goal import Goal, Incumbents
from bestsubset.search.interface import Search, SolverOptions
from bestsubset.solvers import mip
from tests.support import oracle
from tests.support.checks import check_ranking

INSTALLED = {
    "highs": True,
    "scip": find_spec("pyscipopt"),
    "gurobi": find_spec("gurobipy"),
    "cbc": which("cbc"),
    "glpk": which("glpsol"),
}
LINEAR = ("highs", "scip", "gurobi", "cbc", "glpk")
QUADRATIC = ("scip", "gurobi")


def need(solver):
    if not INSTALLED[solver]:
        pytest.skip(f"{solver} is not installed")


def run(problem, goal, deadline=None, **options):
    options = SolverOptions(**{"solver": "highs", "threads": 1} | options)
    need(options.solver)
    mip.check(problem, options)
    incumbents = Incumbents(problem, goal)
    deadline = deadline or Deadline(time.monotonic() + 600)
    return incumbents, mip.solve(Search(problem, goal, incumbents, options, deadline))


def with_limits(problem, seed, bounds=False, constraints=False, loss="squared"):
    """Random signs, boxes and linear constraints, of about the size of the coefficients."""
    rng = np.random.default_rng(seed)
    width = problem.data.x.shape[1]
    typical = problem.data.y.std() / np.where((spread := problem.data.x.std(axis=0)) > 0, spread, 1)
    numeric = problem.widths[problem.owners] == 1
    objective = replace(problem.objective, ridge=problem.objective.ridge * (loss == "squared"))
    objective = replace(objective, loss=LOSSES[loss])
    if bounds:
        lower, upper = rng.choice([0, 0.1, 0.3, np.inf, np.inf], (2, width)) * typical
        lower = -lower
        for term in problem.rules.forced:  # a forced term's interval need not hold 0
            column = problem.starts[term]
            lower[column], upper[column] = 0.2 * typical[column], np.inf
        limits = np.where(numeric, lower, -np.inf), np.where(numeric, upper, np.inf)
        objective = replace(objective, bounds=limits)
    if constraints:
        matrix = rng.integers(-1, 2, (2, width)) / typical
        rules = LinearRules(
            sparse.csr_array(matrix),
            np.array([0.23, -0.07]),
            np.array([rng.choice([0.23, 9]), 0.11]),
            ("first", "second"),
        )
        objective = replace(objective, constraints=rules)
    return replace(problem, objective=objective)


def reference_objective(problem, support):
    """By a primal linear program, or by trying every set of active constraints."""
    data, objective = problem.data, problem.objective
    columns = [j for t in support for j in range(problem.starts[t], problem.starts[t + 1])]
    weights = np.ones(data.rows) if data.weights is None else data.weights
    both = np.column_stack([data.x[:, columns], data.y])
    if data.intercept:
        both = both - both[0]
        both = both - np.average(both, axis=0, weights=weights)
    scales = np.where(both.any(axis=0), np.abs(both).max(axis=0), 1.0)
    x, y, units = both[:, :-1] / scales[:-1], both[:, -1] / scales[-1], scales[-1] / scales[:-1]
    rows = []  # row @ β ≤ limit
    for place, column in enumerate(columns if objective.bounds else ()):
        row = np.eye(len(columns))[place] * units
        rows += [(-row, -objective.bounds[0][column]), (row, objective.bounds[1][column])]
    if (rules := objective.constraints) is not None:
        for row, low, high in zip(rules.matrix.toarray(), rules.lower, rules.upper, strict=True):
            rows += [(-row[columns] * units, -low), (row[columns] * units, high)]
    rows = [(row, limit, np.abs(row).sum() or 1) for row, limit in rows if limit < math.inf]
    normals = np.array([row / size for row, _, size in rows]).reshape(len(rows), len(columns))
    limits = np.array([limit / size for _, limit, size in rows])

    if objective.loss == ABSOLUTE:
        design = np.column_stack([x, np.full(data.rows, float(data.intercept))])
        result = optimize.linprog(
            np.concatenate([np.zeros(design.shape[1]), weights, weights]),
            np.column_stack([normals, np.zeros((len(rows), 1 + 2 * data.rows))]),
            limits,
            np.column_stack([design, np.eye(data.rows), -np.eye(data.rows)]),
            y,
            [(None, None)] * design.shape[1] + [(0, None)] * (2 * data.rows),
        )
        return result.fun * scales[-1] if result.success else math.inf

    x, y = x * np.sqrt(weights)[:, None], y * np.sqrt(weights)
    owners = problem.owners[columns]
    gram = x.T @ x * (1 + objective.ridge * (owners[:, None] == owners))
    best = math.inf
    for count in range(min(len(rows), len(columns)) + 1):
        for active in map(list, itertools.combinations(range(len(rows)), count)):
            system = np.block(
                [[gram, normals[active].T], [normals[active], np.zeros((count,) * 2)]]
            )
            beta = np.linalg.lstsq(system, np.append(y @ x, limits[active]))[0][: len(columns)]
            if (normals @ beta <= limits + 1e-10).all():
                penalty = beta @ (gram - x.T @ x) @ beta
                best = min(best, np.square(y - x @ beta).sum() + penalty)
    return best * scales[-1] ** 2


def true_values(problem, size):
    """Every permitted model of a size, with its objective."""
    values = {model.support: model.objective for model in oracle.all_models(problem, [size])}
    if problem.objective.loss == ABSOLUTE or problem.objective.limits_coefficients:
        values = {support: reference_objective(problem, support) for support in values}
    return {support: max(value, problem.exact_objective) for support, value in values.items()}


def brute_force(problem, size):
    return sorted(true_values(problem, size).values())


def check_sizes(problem, sizes=None, nbest=1, **options):
    sizes = tuple(range(problem.terms + 1)) if sizes is None else sizes
    incumbents, outcome = run(problem, Goal(sizes, None, nbest), **options)
    for size in sizes:
        bound = outcome.by_size[size]
        check_ranking(incumbents.by_size[size], bound, true_values(problem, size), size)
        assert bound.stop == Stop.FINISHED
    return outcome


def check_criterion(problem, name, nbest=1, **options):
    data = problem.data
    variance = data.total / data.rows / 3
    criterion = Criterion(
        name, data.rows, problem.terms, data.total, data.exact_rss, data.intercept, variance
    )
    sizes = tuple(range(problem.terms + 1))
    incumbents, outcome = run(problem, Goal(sizes, criterion, nbest), **options)
    scores = {
        model.support: float(criterion.score(model.objective, model.rank, len(model.support)))
        for model in oracle.all_models(problem, sizes)
    }
    check_ranking(incumbents.by_criterion, outcome.overall, scores, name)
    assert outcome.overall.stop == Stop.FINISHED
