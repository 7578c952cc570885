"""The tilted sum of squares, and the covers that are made from it, against brute force."""

import itertools
from dataclasses import replace
from functools import cache
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from bestsubset.presolve import tilt
from bestsubset.presolve.covers import Covers
from bestsubset.presolve.subproblem import Subproblem
from tests.campaign.families import bounded_objective
from tests.support.problems import make_problem

TERMS, SIZE = 7, 3
SEEDS = range(6)


@cache
def problem_and_values(seed):
    """Correlated columns under signs and boxes. The limits of the first leave out 0."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(25, TERMS)) + rng.normal(size=(25, 1))
    y = x @ rng.normal(size=TERMS) + rng.normal(size=25)
    if seed % 3 == 2:
        x[:, 6] = x[:, 4] - x[:, 5]
    choices = np.array([(0, np.inf), (0, np.inf), (-np.inf, 0), (-0.3, 0.4)])
    lower, upper = choices[rng.integers(4, size=TERMS)].T
    lower[0], upper[0] = 0.5, np.inf
    problem = make_problem(x, y, ridge=0.1 * (seed % 3 == 1))
    problem = replace(problem, objective=replace(problem.objective, bounds=(lower, upper)))
    supports = [*itertools.combinations(range(TERMS), SIZE), tuple(range(TERMS))]
    ridge = problem.objective.ridge
    return problem, {s: bounded_objective(problem, s, lower, upper, ridge) for s in supports}


def check_covers(seed):
    """Returns how many models a tilted cover cuts off and a plain one does not."""
    problem, values = problem_and_values(seed)
    subproblem, gained = Subproblem.of(problem, SIZE), 0
    tilted, plain = Covers(subproblem, tilt=tilt.tilt_for(subproblem)), Covers(subproblem)
    models = sorted((list(s) for s in values if len(s) == SIZE), key=lambda s: values[tuple(s)])
    for count in (1, 4, 12):
        cutoff = values[tuple(models[count - 1])]
        for model in map(np.array, models):
            if (cut := tilted.cut(model, cutoff, np.ones(TERMS))) is not None:
                assert cut[models[:count]].sum(axis=1).min() > 1 - 1e-9, "a model is lost"
                gained += plain.cut(model, cutoff, np.ones(TERMS)) is None
    return gained


def test_tilted_covers_lose_no_model_and_cut_off_more():
    assert sum(map(check_covers, SEEDS)) > 20


def check_values(seed):
    problem, values = problem_and_values(seed)
    subproblem = Subproblem.of(problem, SIZE)
    found, root = tilt.tilt_for(subproblem), np.sqrt(problem.objective.ridge)
    for support, value in values.items():
        design = np.vstack([found.vectors[list(support)].T, root * np.eye(len(support))])
        target = np.append(found.vectors[-1], np.zeros(len(support)))
        least = np.square(target - design @ np.linalg.lstsq(design, target, 1e-12)[0]).sum()
        assert least <= found.cutoff(subproblem.to_standard(value)), "a model is lost"


@pytest.mark.parametrize("seed", SEEDS)
def test_no_model_fits_better_within_its_limits_than_on_the_tilted_squares(seed):
    check_values(seed)


def test_a_fit_that_is_far_from_the_best_gives_a_true_tilt(monkeypatch):
    def unfinished(design, target, limits, method, max_iter):
        assert max_iter == 1
        point = np.clip(0.0, *limits)
        return SimpleNamespace(x=point, active_mask=np.ones(len(point)))

    monkeypatch.setattr(tilt, "_FIT_WORK", 1)
    monkeypatch.setattr(tilt, "lsq_linear", unfinished)
    for seed in (0, 1, 3, 4):  # with a dependence, X'u cannot be any g
        check_values(seed)


@pytest.mark.parametrize("check", [check_values, check_covers])
def test_a_constant_that_is_too_high_is_caught(check):
    def raised(vectors, constant, noise, make=tilt.Tilt):
        return make(vectors, constant + 0.02, noise)

    with mock.patch.object(tilt, "Tilt", raised), pytest.raises(AssertionError, match="is lost"):
        for seed in SEEDS:
            check(seed)
