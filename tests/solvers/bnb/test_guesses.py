"""The dense engine fits few of the models that it finds, and no proof rests on a guess."""

from itertools import combinations
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import bestsubset as bs
from bestsubset.search.goal import Goal
from bestsubset.search.interface import SolverOptions
from bestsubset.search.problem import Problem
from bestsubset.solvers import bnb
from tests.support import code_paths
from tests.support.checks import check_search, run
from tests.support.problems import make_problem, random_problem

COLD = SolverOptions(warm_start=False, threads=1)


def counting_fits():
    return mock.patch.object(Problem, "evaluate", autospec=True, side_effect=Problem.evaluate)


@pytest.mark.parametrize("slices", [(), code_paths.SHORT_SLICES])
def test_a_guess_that_is_too_low_loses_no_model(slices):
    with code_paths.watching(code_paths.WRONG_GUESSES + slices) as seen:
        for seed in range(2):
            check_search(bnb.solve, random_problem(seed, "correlated", terms=8), COLD)
    assert "a guess that failed" in seen


def test_only_the_best_model_of_each_size_is_fitted():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(80, 20)).cumsum(axis=1)
    problem = make_problem(x, x[:, ::3].sum(axis=1) + 10 * rng.normal(size=80))
    with counting_fits() as fits, mock.patch.object(code_paths.TUNING, "report_seconds", 100.0):
        run(bnb.solve, problem, Goal(tuple(range(1, 20))), COLD)
    assert fits.call_count == 19


def test_exact_fits_take_the_earliest_terms_without_trying_the_others():
    x = np.random.default_rng(0).normal(size=(60, 24))
    with counting_fits() as fits:
        result = bs.select(x, x[:, 17] - x[:, 21], threads=1)
    assert [fit.support for fit in result.path[2:19]] == [(*range(k), 17, 21) for k in range(17)]
    assert fits.call_count < 60


@pytest.mark.slow
def test_factors_of_hundreds_of_levels_between_them_are_charged_in_full():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(1500, 10))).add_prefix("x")
    y = table["x0"] + rng.normal(size=1500)
    for name in "abc":
        codes = rng.permutation(1500) % 140
        table[name], y = pd.Categorical(codes), y + 2 * rng.normal(size=140)[codes]
    with counting_fits() as fits:
        result = bs.select(table, y, criterion="bic", threads=1, warm_start=False)
    dummies = pd.get_dummies(table[["a", "b", "c"]], dtype=float).to_numpy()
    both = np.column_stack([table.iloc[:, :10], y])
    left = both - dummies @ np.linalg.lstsq(dummies, both)[0]

    def bic(columns):
        rss = np.linalg.qr(left[:, [*columns, -1]], mode="r")[-1, -1] ** 2
        return 1500 * np.log(rss) + len(columns) * np.log(1500)

    best = min((c for size in range(11) for c in combinations(range(10), size)), key=bic)
    assert (result.best.support, result.status) == ((*best, 10, 11, 12), "optimal")
    assert fits.call_count < 150
