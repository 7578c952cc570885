import json

import numpy as np
import pytest

from bestsubset.linalg.compression import compress, compress_quickly, triangle
from bestsubset.linalg.least_squares import fit_compressed, least_squares
from bestsubset.linalg.observations import Observations
from tests.support import oracle
from tests.support.problems import NASTY, ORDINARY, random_problem


@pytest.mark.slow
@pytest.mark.sampled
@pytest.mark.parametrize("kind", ORDINARY + NASTY)
def test_objective_and_rank_match_extended_precision(kind):
    for seed in range(6):
        problem = random_problem(seed, kind, terms=6, extras=True)
        for model in oracle.all_models(problem, range(7)):
            objective, rank = problem.evaluate(model.support)
            assert rank == model.rank
            assert objective == pytest.approx(model.objective, 1e-7, problem.data.exact_rss)


@pytest.mark.parametrize(
    ("name", "digits"), [("longley", 7), ("wampler1", 7), ("wampler4", 7), ("filip", 6)]
)
def test_nist_certified_coefficients(data_folder, name, digits):
    certified = json.loads((data_folder / "nist_certified.json").read_text())[name]
    table = np.loadtxt(data_folder / certified["file"], delimiter=",", skiprows=1)
    fit = least_squares(Observations(table[:, :-1], table[:, -1]), np.arange(table.shape[1] - 1))
    expected = list(certified["coef"].values())
    assert [fit.intercept, *fit.coefficients] == pytest.approx(expected, rel=10.0**-digits, abs=0)


def test_several_pairs_of_near_copies_reach_the_least_rss():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        sources, differences = rng.normal(size=(2, 50, 3))
        x = np.hstack([sources, sources + 1e-10 * differences])[:, rng.permutation(6)]
        data = Observations(x, differences.sum(axis=1) + rng.normal(size=50))
        expected = oracle.fit(data, range(7), range(6)).objective
        assert least_squares(data, np.arange(6)).rss == pytest.approx(expected, rel=1e-7)


def test_every_column_of_a_dependence_is_named():
    x = np.random.default_rng(0).normal(size=(20, 4))
    x[:, 3] = x[:, 0] - x[:, 2]
    fit = least_squares(Observations(x, x[:, 1] ** 2), np.arange(4))
    assert fit.kept.tolist() == [True, True, True, False]
    assert fit.identifiable.tolist() == [False, True, False, False]


@pytest.mark.parametrize("distance", [1.0, 1e-7])
@pytest.mark.parametrize("method", [compress, compress_quickly])
def test_many_weighted_rows_compress_to_the_same_fit(method, distance):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(40_000, 20)) + 50
    x[:, 1] = x[:, 0] + distance * rng.normal(size=len(x))
    data = Observations(x, x[:, 2] + rng.normal(size=len(x)), rng.uniform(0.5, 2, len(x)))
    fit = fit_compressed(method(data, np.arange(20)), np.arange(3))
    assert fit.rss == pytest.approx(oracle.fit(data, np.arange(21), (0, 1, 2)).objective, 1e-10)


@pytest.mark.parametrize("kind", ["blocks", "wide", "scales"])
def test_standard_form_maps_back_to_the_users_units(kind):
    problem = random_problem(3, kind, terms=8)
    standard, columns = problem.standard, problem.columns((0, 3))
    beta = np.zeros(standard.width)
    beta[columns] = np.linalg.lstsq(standard.columns(columns), standard.y)[0]
    ours = (standard.transform @ beta * standard.y_length)[columns]
    assert ours == pytest.approx(problem.least_squares((0, 3)).coefficients)


@pytest.mark.slow
@pytest.mark.parametrize("dropped", [[], [0, 17, 100], [259]])
def test_columns_picked_from_a_triangle_keep_their_cross_products(dropped):
    picked = np.delete(np.triu(np.random.default_rng(0).normal(size=(260, 260))), dropped, axis=1)
    factor = triangle(picked)
    assert not np.tril(factor, -1).any()
    assert factor.T @ factor == pytest.approx(picked.T @ picked, abs=1e-10)
