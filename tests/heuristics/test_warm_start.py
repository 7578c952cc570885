import itertools

import numpy as np
import pytest

from bestsubset.criteria.definitions import Criterion
from bestsubset.heuristics.intensify import first_order, intensify
from bestsubset.heuristics.local_search import LocalSearch
from bestsubset.heuristics.updating_fit import Fitter
from bestsubset.heuristics.warm_start import warm_start
from bestsubset.rules.linear_rules import Row
from bestsubset.search.deadline import Deadline
from bestsubset.search.goal import Goal, Incumbents
from bestsubset.search.interface import Search, SolverOptions
from tests.support import oracle
from tests.support.problems import NASTY, ORDINARY, make_problem, random_problem


def make_search(problem, sizes=None, criterion=None, nbest=1, **rest):
    sizes = tuple(range(problem.terms + 1) if sizes is None else sizes)
    data = problem.data
    if criterion:
        criterion = Criterion(criterion, data.rows, problem.terms, data.total, data.exact_rss)
    incumbents = Incumbents(problem, Goal(sizes, criterion, nbest))
    return Search(problem, Goal(sizes, criterion, nbest), incumbents, **rest)


def best(search, size):
    return search.incumbents.by_size[size].top()[0]


def polish(search, support):
    local = LocalSearch(search)
    local.descend(local.fitter.fit(support))
    local.submit()


def correlated(seed, rows, columns):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 3)) @ rng.normal(
        size=(3, columns)
    )
    return x, x[:, :6] @ rng.normal(size=6) + 2 * rng.normal(size=rows)


@pytest.mark.slow
@pytest.mark.parametrize("stopped", [False, True])
@pytest.mark.parametrize("kind", ORDINARY + NASTY)
def test_exactly_the_feasible_sizes_get_a_model(kind, stopped):
    for seed in range(4):
        problem = random_problem(seed, kind, rules=seed > 0, extras=True)
        search = make_search(problem, deadline=Deadline(end=0) if stopped else Deadline())
        warm_start(search)
        for size, ranking in search.incumbents.by_size.items():
            models = itertools.combinations(range(problem.terms), size)
            assert bool(ranking.top()) == any(not problem.rules.broken(m) for m in models)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["plain", "correlated", "blocks", "collinear", "pairs"])
def test_intensify_reaches_small_optima(kind):
    for seed in range(3):
        problem = random_problem(seed, kind, terms=7, rules=seed > 0, extras=True)
        search = make_search(problem, sizes=[2, 3, 4])
        intensify(search)
        for size in search.goal.sizes:
            if objectives := [model.objective for model in oracle.all_models(problem, [size])]:
                assert best(search, size).objective == pytest.approx(min(objectives))


def test_no_single_swap_improves_a_polished_model():
    problem = make_problem(*correlated(0, 30, 40))
    search = make_search(problem, [4])
    polish(search, (36, 37, 38, 39))
    found = best(search, 4)
    for leaving, entering in itertools.product(found.support, range(40)):
        terms = tuple(sorted({*found.support, entering} - {leaving}))
        assert problem.evaluate(terms).objective >= found.objective


def test_polish_mends_a_model_that_breaks_the_rules():
    rows = [Row({0: 1, 1: 1, 2: 1}, -np.inf, 1, "at most"), Row({9: 1}, 1, np.inf, "forced")]
    search = make_search(make_problem(*correlated(1, 40, 10), rows=rows), [3])
    polish(search, (0, 1, 2))
    assert 9 in best(search, 3).support


def test_runners_up_fill_the_ranking():
    search = make_search(make_problem(*correlated(2, 50, 12)), [1, 3], nbest=5)
    warm_start(search)
    singles = sorted(oracle.all_models(search.problem, [1]), key=lambda model: model.objective)
    found = search.incumbents.by_size
    assert [entry.support for entry in found[1].top()] == [m.support for m in singles[:5]]
    assert len(found[3].top()) == 5


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_a_criterion_counts_the_columns_of_a_block(seed):
    problem = random_problem(seed, "blocks", terms=7)
    search = make_search(problem, criterion="bic")
    intensify(search)
    data = problem.data
    expected = min(
        oracle.all_models(problem, range(8)),
        key=lambda model: oracle.criterion_value("bic", model, data.rows, 7, data.total),
    )
    assert search.incumbents.by_criterion.top()[0].support == expected.support


def test_a_criterion_leaves_hopeless_sizes_alone():
    search = make_search(make_problem(*correlated(3, 300, 60)), criterion="bic")
    warm_start(search)
    assert search.incumbents.by_criterion.top()
    assert not search.incumbents.by_size[40].top()


def test_the_first_order_method_recovers_a_clear_signal_and_keeps_forced_terms():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(150, 300))
    problem = make_problem(x, x[:, [5, 50, 200]].sum(axis=1), rows=[Row({7: 1}, 1, 1, "forced")])
    assert sorted(first_order(Fitter(problem), 4, rng, Deadline())) == [5, 7, 50, 200]


@pytest.mark.slow
def test_each_call_of_intensify_tries_new_starts():
    search = make_search(make_problem(*correlated(5, 30, 60)), [12])
    objectives = []
    for _ in range(6):
        intensify(search)
        objectives.append(best(search, 12).objective)
    assert objectives[-1] < objectives[0]


def test_intensify_beats_the_warm_start_and_repeats_for_a_seed():
    problem = make_problem(*correlated(4, 25, 60))
    found = []
    for method in (warm_start, intensify, intensify):
        search = make_search(problem, [7], options=SolverOptions(seed=3))
        method(search)
        found.append(best(search, 7))
    assert found[1] == found[2]
    assert found[1].objective < found[0].objective
