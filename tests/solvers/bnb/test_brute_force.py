"""With the warm start off, so that a wrong bound cannot hide behind a good incumbent."""

import dataclasses

import numpy as np
import pytest

from bestsubset.criteria.definitions import CRITERIA
from bestsubset.search.goal import Goal
from bestsubset.search.interface import SolverOptions
from bestsubset.solvers import bnb
from bestsubset.solvers.bnb.dense.node import LARGEST_INVERSE
from bestsubset.solvers.bnb.tuning import TUNING
from tests.support import code_paths
from tests.support.checks import check_search, run
from tests.support.problems import NASTY, ORDINARY, make_problem, random_problem

COLD = SolverOptions(warm_start=False, threads=1)


@pytest.mark.slow
@pytest.mark.sampled
@pytest.mark.parametrize("kind", ORDINARY + NASTY)
def test_paths_single_sizes_and_criteria(kind):
    for seed in range(8):
        problem = random_problem(seed, kind, rules=seed % 3 == 2, extras=seed % 2 == 1)
        check_search(bnb.solve, problem, COLD, CRITERIA, nbest=3 if seed % 4 == 3 else 1)


@pytest.mark.slow
@pytest.mark.sampled
@pytest.mark.parametrize("kind", ORDINARY + NASTY)
def test_deeper_trees(kind, monkeypatch):
    monkeypatch.setattr(TUNING, "dense_patience", 0.0)  # D is renewed at every step
    problem = random_problem(20, kind, terms=11)
    check_search(bnb.solve, problem, COLD, ["bic", "aic"])


@pytest.mark.slow
@pytest.mark.sampled
@pytest.mark.parametrize("kind", ["plain", "correlated", "blocks"])
@pytest.mark.parametrize("ridge", [0.0, 0.1])
def test_the_perspective_bound(kind, ridge):
    problem = random_problem(20, kind, terms=11)
    objective = dataclasses.replace(problem.objective, ridge=ridge)
    with code_paths.watching(code_paths.SHORT_SLICES) as paths:
        problem = dataclasses.replace(problem, objective=objective)
        check_search(bnb.solve, problem, COLD, ["bic"], nbest=8, sizes=(6, 7))
    assert "the perspective bound" in paths


@pytest.mark.slow
@pytest.mark.parametrize("kind", ORDINARY + NASTY)
def test_the_last_two_places_by_matrix_products(kind):
    with code_paths.watching((*code_paths.SCREENING, (TUNING, "wide_term_columns", 3))) as paths:
        for seed, ridge in enumerate([0.0, 0.0, 0.001]):
            problem = random_problem(seed, kind, terms=8, rules=seed == 1)
            objective = dataclasses.replace(problem.objective, ridge=ridge)
            problem = dataclasses.replace(problem, objective=objective)
            check_search(bnb.solve, problem, COLD, ["bic"], nbest=1 + seed % 2, sizes=range(4))
    assert "screening" in paths or kind in ("blocks", "rare_levels")


@pytest.mark.parametrize("kind", ["wide", "collinear", "blocks"])
def test_too_many_columns_are_searched_in_overlapping_parts(kind):
    with code_paths.watching([(TUNING, "dense_columns", 6)]) as paths:
        check_search(bnb.solve, random_problem(1, kind, terms=10), COLD, ["bic"], sizes=range(4))
    assert "overlapping parts" in paths


def test_a_full_arena_loses_no_subtree():
    with code_paths.watching(code_paths.SMALL_ARENA) as paths:
        check_search(bnb.solve, random_problem(2, "correlated", terms=10), COLD, ["aic"])
    assert "a full arena" in paths


def test_a_root_just_too_wide_for_an_inverse_has_room_for_its_children():
    x = np.random.default_rng(0).normal(size=(40, LARGEST_INVERSE + 1))
    problem = make_problem(x, x[:, 5] - x[:, 900] + 0.01 * x[::-1, 0])
    incumbents, outcome = run(bnb.solve, problem, Goal((2,)), COLD)
    assert incumbents.by_size[2].top()[0].support == (5, 900)
    assert outcome.by_size[2].value == incumbents.by_size[2].cutoff
