"""The engine for many columns and for limits, with the warm start off."""

import itertools
import math

import numpy as np
import pytest

import bestsubset as bs
from bestsubset.search.box import within_box
from bestsubset.search.goal import Goal, Incumbents
from bestsubset.search.interface import Search, SolverOptions
from bestsubset.solvers import bnb
from bestsubset.solvers.bnb import engines
from bestsubset.solvers.bnb.sparse import diagonal
from bestsubset.solvers.bnb.tuning import TUNING
from tests.campaign.families import bounded_objective
from tests.support import code_paths, oracle
from tests.support.checks import Countdown
from tests.support.problems import make_problem

COLD = SolverOptions(warm_start=False, threads=1)


def noisy(seed, rows, columns):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns)) + 0.5 * rng.normal(size=(rows, 1))
    return x, x[:, 3] - x[:, 7] + rng.normal(size=rows)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_a_working_set_that_is_too_small_for_all_the_terms(seed):
    candidates = bs.CandidateSet(*noisy(seed, 12, 40))
    lower, upper = np.full((2, 40), [[-0.7], [0.9]])
    pairs = itertools.combinations(range(40), 2)
    least = sorted(bounded_objective(candidates, pair, lower, upper) for pair in pairs)
    with code_paths.watching(code_paths.WORKING_SET) as paths:
        result = bs.select(candidates, size=2, bounds=(-0.7, 0.9), nbest=3, warm_start=False)
    assert "a full working set" in paths
    assert [fit.objective for fit in result.top] == pytest.approx(least[:3])
    assert (result.solver, result.status) == ("bnb", "optimal")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("box", [0.1, 0.4])
def test_no_model_within_a_box_beats_the_one_that_is_found(seed, box):
    x, y = noisy(seed, 8, 11)
    x, y = x / x.std(axis=0), y / y.std()
    problem, goal, candidates = make_problem(x, y), Goal((4,)), bs.CandidateSet(x, y)
    incumbents = Incumbents(problem, goal)
    with code_paths.watching() as paths:
        outcome = bnb.solve(Search(within_box(problem, box), goal, incumbents, COLD))
    limits = np.full((2, 11), [[-box], [box]])
    supports = itertools.combinations(range(11), 4)
    least = min(bounded_objective(candidates, support, *limits) for support in supports)
    assert "coordinate descent" in paths
    assert outcome.overall.value == incumbents.by_size[4].cutoff <= least * (1 + 1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_every_fitted_diagonal_leaves_the_matrix_definite(seed, monkeypatch):
    lowest, renewed = [], diagonal.renewed

    def checked(search, subtree, projection, limits):
        relaxed = renewed(search, subtree, projection, limits)
        # From the columns themselves, with the chosen terms fitted.
        standard = search.problem.standard
        chosen, free = (standard.columns(terms) for terms in (subtree.chosen, subtree.free))
        left = free - chosen @ np.linalg.lstsq(chosen, free)[0]
        rest = left.T @ left - np.diag(relaxed.diagonal[subtree.free])
        lowest.append(np.linalg.eigvalsh(rest)[0])
        return relaxed

    monkeypatch.setattr(engines, "renewed", checked)
    with code_paths.watching(code_paths.RENEWING) as paths:
        bs.select(*noisy(seed, 60, 18), size=6, warm_start=False, threads=1)
    assert "a fitted diagonal" in paths
    assert min(lowest) > 0


@pytest.mark.slow
@pytest.mark.parametrize("settings", [code_paths.RENEWING, code_paths.WORKING_SET])
def test_the_bound_holds_wherever_the_search_stops_and_it_can_go_on(settings):
    problem, goal = make_problem(*noisy(0, 30, 11), ridge=0.2), Goal((3, 4, 5))
    models = oracle.all_models(problem, goal.sizes)
    least = {k: min(m.objective for m in models if len(m.support) == k) for k in goal.sizes}
    incumbents, remainder, stops = Incumbents(problem, goal), None, 0
    with code_paths.watching((*settings, *code_paths.SHORT_SLICES)):
        while remainder is None or list(remainder):
            search = Search(problem, goal, incumbents, COLD, Countdown(looks=40))
            outcome = bnb.solve(Search(**vars(search) | {"remainder": remainder}))
            remainder, stops = outcome.remainder, stops + 1
            assert all(outcome.by_size[k].value <= least[k] * (1 + 1e-9) for k in goal.sizes)
    assert stops > 2
    assert {k: incumbents.by_size[k].cutoff for k in goal.sizes} == pytest.approx(least)


def test_a_criterion_over_hundreds_of_columns_agrees_with_the_other_engine(monkeypatch):
    x, y = noisy(1, 900, 230)
    with code_paths.watching() as paths:
        result = bs.select(x, y, warm_start=False)
    assert {"coordinate descent", "a fitted diagonal", "a focus"} <= paths
    monkeypatch.setattr(TUNING, "narrow_columns", math.inf)
    other = bs.select(x, y)
    assert (result.status, other.status, result.best.terms) == ("optimal",) * 2 + (
        other.best.terms,
    )


@pytest.mark.parametrize("seed", range(3))
def test_a_forced_column_that_is_constant_up_to_rounding_costs_nothing_at_its_limit(seed):
    x, y = noisy(seed, 7, 9)
    x[:, 0] = np.resize([0.3, 0.1 + 0.2], 7)
    bounds = {f"x{j}": (-1, 1) for j in range(1, 9)} | {"x0": (0.5, 3)}
    result = bs.select(x, y, include=["x0"], size=4, bounds=bounds, warm_start=False, threads=1)
    candidates, limits = bs.CandidateSet(x[:, 1:], y), np.full((2, 8), [[-1.0], [1.0]])
    triples = itertools.combinations(range(8), 3)
    least = min(bounded_objective(candidates, triple, *limits) for triple in triples)
    assert (result.status, result.best.objective) == ("optimal", pytest.approx(least))
