"""Nothing that presolve does may lose a model under the ceiling."""

import numpy as np
import pytest

from bestsubset.presolve.coefficient_bounds import coefficient_box
from bestsubset.presolve.covers import Covers
from bestsubset.presolve.fixing import reduce
from bestsubset.presolve.perspective import Relaxation, split_diagonal
from bestsubset.presolve.subproblem import Subproblem
from bestsubset.search.deadline import Deadline
from bestsubset.search.goal import Goal, Incumbents
from tests import oracle
from tests.problems import NASTY, ORDINARY, make_problem, random_problem
from tests.solvers.mip.checks import with_limits


def subproblem_of(problem, size):
    return Subproblem.of(problem, size)


def ranked(problem, size):
    return sorted(oracle.all_models(problem, [size]), key=lambda model: model.objective)


@pytest.mark.parametrize("kind", ORDINARY + NASTY)
def test_fixing_and_covers_keep_every_model_under_the_ceiling(kind):
    for seed in range(8):
        problem, size = random_problem(seed, kind, 8, rules=seed % 2, extras=True), 1 + seed % 5
        if not (good := ranked(problem, size)[: 1 + seed % 3]):
            continue
        ceiling = max(good[-1].objective, problem.exact_objective)
        left, floor = reduce(subproblem_of(problem, size), ceiling, Deadline())
        assert floor <= good[0].objective
        incumbents = Incumbents(problem, Goal((size,), nbest=100))
        covers = Covers(left, incumbents, lambda ceiling=ceiling: ceiling)
        if 0 < left.places < len(left.terms):
            assert covers.harvest(1000, Deadline())
        offered = [entry.support for entry in incumbents.by_size[size].top()]
        for model in good:
            z = np.isin(left.terms, model.support)
            assert left.support(z) == model.support
            assert np.all(left.rules @ z >= left.lower - 1e-8)
            assert (covers.rows @ z).all() or model.support in offered


def test_presolve_settles_a_clear_signal():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 60))
    problem = make_problem(x, x[:, :6].sum(axis=1) + rng.normal(size=300))
    ceiling = problem.evaluate(tuple(range(6))).objective
    left, _ = reduce(subproblem_of(problem, 6), ceiling, Deadline())
    assert (left.chosen, len(left.terms)) == (tuple(range(6)), 0)


@pytest.mark.parametrize("kind", ["plain", "correlated", "blocks", "wide", "scales"])
@pytest.mark.parametrize("ridge", [0.01, 1.0])
def test_the_perspective_bound_is_valid_and_beats_the_full_fit(kind, ridge):
    base = random_problem(1, kind, 8)
    problem = make_problem(base.data.x, base.data.y, base.widths, ridge=ridge)
    subproblem = subproblem_of(problem, 2)
    bound = Relaxation(subproblem, split_diagonal(subproblem.quadratic), np.inf).solve(Deadline())
    assert bound.floor(2) > subproblem.quadratic.floor
    for model in oracle.all_models(problem, [2, 3]):
        claimed = bound.constant - bound.gains[list(model.support)].sum()
        assert claimed <= model.objective / problem.data.total


@pytest.mark.parametrize("kind", ["plain", "correlated", "blocks", "scales"])
@pytest.mark.parametrize("limits", [{}, {"bounds": True}, {"loss": "absolute"}])
def test_the_box_holds_the_coefficients_of_every_model_under_the_ceiling(kind, limits):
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
