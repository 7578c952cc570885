import numpy as np
import pytest
import statsmodels.api as sm
from scipy import optimize

from bestsubset import CandidateSet
from bestsubset.losses import FAMILIES
from bestsubset.search.goal import Goal
from bestsubset.selection.options import build_problem

THEIRS = {"binomial": sm.families.Binomial(), "poisson": sm.families.Poisson()}
both = pytest.mark.parametrize("family", THEIRS)


def draw(family, seed=0, rows=60, spread=0.5):
    rng = np.random.default_rng(seed)
    x, offset = rng.normal(size=(rows, 4)), spread * rng.normal(size=rows)
    trials = rng.integers(1, 5, rows)
    mean = FAMILIES[family].mean(x[:, 0] - 0.5 * x[:, 1] + np.clip(offset, -2, 2))
    y = rng.binomial(trials, mean) / trials if family == "binomial" else rng.poisson(mean)
    return x, y, {"family": family, "offset": offset, "weights": trials}


def problem_of(x, y, **keywords):
    return build_problem(x, y, keywords)[2]


@both
@pytest.mark.parametrize("intercept", [True, False])
def test_a_fit_is_that_of_statsmodels(family, intercept):
    x, y, keywords = draw(family)
    design = sm.add_constant(x) if intercept else x
    model = sm.GLM(y, design, THEIRS[family], keywords["offset"], var_weights=keywords["weights"])
    theirs = model.fit(tol=1e-13)
    problem = problem_of(x, y, **keywords, intercept=intercept)
    ours = problem.penalised((0, 1, 2, 3))
    assert ours.objective == pytest.approx(theirs.deviance, rel=1e-12)
    assert ours.coefficients == pytest.approx(theirs.params[-4:], abs=1e-9)
    assert ours.intercept == pytest.approx(theirs.params[0] * intercept, rel=1e-9)
    assert not ours.separated.any()
    bound = problem.family.dual_bound(
        problem.data, problem.data.y - theirs.fittedvalues, problem.family.link(theirs.fittedvalues)
    )
    assert bound == pytest.approx(theirs.deviance, rel=1e-9)


@both
@pytest.mark.parametrize("ridge", [0.0, 0.1])
def test_ridge_bounds_and_constraints_against_a_general_optimiser(family, ridge):
    x, y, keywords = draw(family, 1)
    x[:, 3] = x[:, 0] + x[:, 1]
    weights = keywords["weights"]
    squares = weights @ (x - np.average(x, 0, weights)) ** 2

    def objective(b):
        mean = THEIRS[family].fitted(b[0] + x @ b[1:] + keywords["offset"])
        return THEIRS[family].deviance(y, mean, weights) + ridge * squares @ b[1:] ** 2

    limits = [(None, None), (0, 0.3), (-0.1, 0.1), (None, None), (-0.2, 0.2)]
    rule = optimize.LinearConstraint([0, 1, 0, 1, 0], 0.6, np.inf)
    theirs = optimize.minimize(
        lambda b: objective(b) / 100, np.zeros(5), bounds=limits, constraints=rule, tol=1e-13
    )
    bounds = {f"x{place}": limit for place, limit in enumerate(limits[1:])}
    constraints = [({"x0": 1, "x2": 1}, 0.6, None)]
    problem = problem_of(x, y, **keywords, ridge=ridge, bounds=bounds, constraints=constraints)
    assert problem.evaluate((0, 1, 2, 3)).objective == pytest.approx(100 * theirs.fun, rel=1e-8)
    assert problem.evaluate((0, 1)).objective == np.inf


@both
def test_a_level_with_no_events_leaves_the_fit_of_the_other_rows(family):
    x, y, keywords = draw(family, 2)
    x[:, 3] = np.arange(len(y)) < 4
    y[:4] = 0
    fit = problem_of(x, y, **keywords).penalised((0, 1, 3))
    offset, weights = keywords["offset"][4:], keywords["weights"][4:]
    rest = sm.GLM(y[4:], sm.add_constant(x[4:, :2]), THEIRS[family], offset, var_weights=weights)
    assert fit.objective == pytest.approx(rest.fit().deviance, rel=1e-10)
    assert fit.separated.tolist() == [False, False, False, True]
    assert np.flatnonzero(fit.separated_rows).tolist() == [0, 1, 2, 3]
    for limit, separates in (((None, 0), True), ((-3, None), False)):
        bounded = problem_of(x, y, **keywords, bounds={"x3": limit}).penalised((0, 1, 3))
        assert bounded.separated.any() == separates


def test_complete_separation_has_a_deviance_of_zero():
    x = np.random.default_rng(0).normal(size=(200, 3))
    problem = problem_of(x, x[:, 0] > x[:, 1], family="binomial")
    assert problem.evaluate((0, 1)).objective == 0
    assert problem.penalised((0, 1)).separated.all()
    assert not problem.penalised((0, 2)).separated.any()


@both
@pytest.mark.parametrize("seed", range(5))
def test_extreme_offsets_still_reach_a_stationary_point(family, seed):
    x, y, keywords = draw(family, seed, spread=40)
    fit = problem_of(x, y, **keywords).penalised((0, 1, 2, 3))
    mean = FAMILIES[family].mean(fit.intercept + x @ fit.coefficients + keywords["offset"])
    scores = keywords["weights"] * (y - mean)
    assert np.abs(scores @ sm.add_constant(x)).max() < 1e-6 * np.abs(scores).sum()


@both
def test_a_goal_ranks_by_the_criterion_and_finds_the_deviance_that_ties(family):
    x, y, keywords = draw(family)
    problem = problem_of(x, y, **keywords)
    goal = Goal((0, 1, 2), problem.criterion("bic", 60, divisor=2.0))
    assert goal.value(50.0, 3, 2) == pytest.approx(50 + 2 * 3 * np.log(60))
    assert goal.tying_objective(goal.value(50.0, 3, 2), 2, 1) == pytest.approx(50 + 2 * np.log(60))
    assert goal.tying_objective(1.0, 3, 2) < 0


def test_an_offset_can_be_written_in_three_ways():
    table = {"y": [0, 2, 1, 5], "a": [1.0, 3, 2, 2], "t": [1.0, 2, 3, 4]}
    for keywords in (
        {"formula": "y ~ . + offset(log(t))"},
        {"response": "y", "offset": "log(t)"},
        {"response": "y", "offset": np.log(table["t"]), "exclude": "t"},
    ):
        candidates = CandidateSet(table, family="poisson", **keywords)
        assert candidates.terms == ("a",)
        assert candidates.data.offset == pytest.approx(np.log(table["t"]))


@both
@pytest.mark.parametrize("seed", range(8))
def test_separation_beside_near_copies_and_a_far_outlier(family, seed):
    x, y, keywords = draw(family, seed, rows=30)
    x[:, 3], y[:3] = np.arange(30) < 3, 0
    expected = problem_of(x, y, **keywords).penalised((0, 1, 2, 3))
    x[:, 2] = x[:, 3] + 1e-6 * x[:, 2]
    x[0, 1] = 1e7
    fit = problem_of(x, y, **keywords).penalised((0, 1, 2, 3))
    assert fit.objective == pytest.approx(expected.objective, rel=1e-7)
    assert fit.separated_rows.tolist() == expected.separated_rows.tolist()
