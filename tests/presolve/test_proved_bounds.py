"""Nothing that presolve does may lose a model under the cutoff."""

import numpy as np
import pytest

from bestsubset.presolve.coefficient_bounds import coefficient_box
from bestsubset.presolve.fixing import reduce
from bestsubset.presolve.relaxation import relaxation_of
from bestsubset.presolve.subproblem import Subproblem
from bestsubset.search.deadline import Deadline
from tests.solvers.mip.checks import with_limits
from tests.support import oracle
from tests.support.problems import make_problem, random_problem


def subproblem_of(problem, size):
    return Subproblem.of(problem, size)


def test_presolve_settles_a_clear_signal():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 60))
    problem = make_problem(x, x[:, :6].sum(axis=1) + rng.normal(size=300))
    cutoff = problem.evaluate(tuple(range(6))).objective
    left = reduce(subproblem_of(problem, 6), cutoff, Deadline()).subproblem
    assert (left.chosen, len(left.terms)) == (tuple(range(6)), 0)


@pytest.mark.parametrize("kind", ["plain", "correlated", "blocks", "wide", "scales"])
@pytest.mark.parametrize("ridge", [0.01, 1.0])
def test_the_perspective_bound_is_valid_and_beats_the_full_fit(kind, ridge):
    base = random_problem(1, kind, 8)
    problem = make_problem(base.data.x, base.data.y, base.widths, ridge=ridge)
    subproblem = subproblem_of(problem, 2)
    bound, floor, *_ = relaxation_of(subproblem, Deadline()).root
    assert floor > subproblem.quadratic.floor
    for model in oracle.all_models(problem, [2, 3]):
        claimed = bound.constant - bound.gains[list(model.support)].sum()
        assert claimed <= model.objective / problem.data.total


@pytest.mark.parametrize("kind", ["plain", "correlated", "blocks", "scales"])
@pytest.mark.parametrize("limits", [{}, {"bounds": True}, {"loss": "absolute"}])
def test_the_box_holds_the_coefficients_of_every_model_under_the_cutoff(kind, limits):
    problem = with_limits(random_problem(3, kind, 6), 0, **limits)
    fits = []
    for model in oracle.all_models(problem, [3]):
        columns = problem.columns(model.support)
        compressed, owners = problem.standard.compressed, problem.owners[columns]
        fits.append((problem.objective.fit(compressed, columns, owners), columns))
    fits = sorted(fits, key=lambda each: each[0].objective)[:4]
    subproblem = subproblem_of(problem, 3)
    box = coefficient_box(subproblem, fits[-1][0].objective, Deadline())
    assert box.proved
    mixing = box.to_user_units().toarray()
    for fit, columns in fits:
        coefficients = np.zeros(len(mixing))
        coefficients[columns] = fit.coefficients
        beta = np.linalg.solve(mixing, coefficients)
        assert np.all((box.lower <= beta + 1e-9) & (beta - 1e-9 <= box.upper))


@pytest.mark.parametrize(
    ("distance", "proved"), [(0, True), (1e-2, True), (1e-5, False), (1e-9, False)]
)
def test_a_box_is_proved_for_copies_but_not_for_near_copies(distance, proved):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30, 5))
    x[:, 1] = x[:, 0] + distance * x[:, 1]
    problem = make_problem(x, rng.normal(size=30))
    assert (
        coefficient_box(subproblem_of(problem, 2), problem.data.total, Deadline()).proved == proved
    )
