"""What is claimed short of a proof, against brute force."""

import itertools
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest

import bestsubset as bs
from bestsubset.criteria.definitions import Criterion
from bestsubset.search.box import within_box
from bestsubset.search.cluster import Cluster
from bestsubset.search.deadline import Deadline
from bestsubset.search.goal import Goal, Incumbents
from bestsubset.search.interface import Resources, Search, SolverOptions
from bestsubset.selection import stages
from bestsubset.selection.searching import Searcher
from bestsubset.selection.stages import Stage
from bestsubset.solvers.bnb import task
from bestsubset.solvers.bnb.engines import starter
from bestsubset.solvers.bnb.frontier import root_subtrees
from bestsubset.solvers.bnb.run import _Run
from bestsubset.solvers.bnb.tuning import TUNING
from tests.campaign import long_runs
from tests.campaign.families import bounded_objective
from tests.support import code_paths, oracle
from tests.support.checks import Countdown
from tests.support.problems import make_problem

# Without a box, the search gives up at once.
ONLY_IN_A_BOX = ((TUNING, "dense_columns", -1), (TUNING, "most_terms_in_groups", -1))


def cold(gap=0.0):
    return SolverOptions(solver="bnb", warm_start=False, threads=1, gap=gap)


def assert_bounds_hold(searcher):
    for model in oracle.all_models(searcher.problem, searcher.goal.sizes):
        size = len(model.support)
        bound = min(searcher.by_size[size].value, searcher.incumbents.by_size[size].cutoff)
        assert bound <= model.objective * (1 + 1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_a_gap_does_not_weaken_the_proof_in_a_box(seed):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(10, 11)), rng.normal(size=10)
    searcher = Searcher(make_problem(x, y), Goal((3,)), cold(gap=0.9))
    searcher.incumbents.offer((0, 1, 2))
    limit = searcher.search_in_box(3, Deadline()) * y.std() / x.std(axis=0)
    candidates, supports = bs.CandidateSet(x, y), itertools.combinations(range(11), 3)
    least = min(bounded_objective(candidates, support, -limit, limit) for support in supports)
    assert searcher.incumbents.by_size[3].cutoff <= least * (1 + 1e-6)


def test_a_box_restricts_a_copy_that_shares_the_work_done():
    problem = with_copies()
    standard, boxed = problem.standard, within_box(within_box(problem, 2.0), 0.5)
    assert boxed.standard is standard and within_box(boxed, None) is problem
    assert np.array(boxed.standard_bounds).tolist() == [[-0.5] * 7, [0.5] * 7]
    assert np.isinf(problem.standard_bounds).all()


@pytest.mark.slow
def test_a_box_reaches_the_workers_of_a_cluster():
    x = np.random.default_rng(1).normal(size=(12, 21))
    problem, boxes = make_problem(x[:, 1:], x[:, 0] / 9 + x[:, 1:5].sum(axis=1)), set()

    def noting(search, cutoffs):
        boxes.add(search.problem.box)
        return starter(search, cutoffs)

    with long_runs.client_in_this_process() as client, closing(Cluster(client, print)) as cluster:
        searcher = Searcher(problem, Goal((4,)), replace(cold(), long_run=Resources(None, cluster)))
        searcher.incumbents.offer((0, 1, 2, 3))
        with code_paths.watching((*long_runs.ALL_ON_WORKERS, (task, "starter", noting))):
            box = searcher.search_in_box(4, Deadline())
    assert box and boxes == {box}


def with_copies():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 5))
    return make_problem(np.column_stack([x, x[:, :2]]), x.sum(axis=1) + 0.1 * rng.normal(size=40))


@pytest.mark.parametrize(("box", "searched"), [(None, 5), (0.5, 7)])
def test_copies_are_searched_in_a_box_since_they_can_share_a_large_coefficient(box, searched):
    problem, goal = with_copies(), Goal((3,))
    (root,) = root_subtrees(Search(within_box(problem, box), goal, Incumbents(problem, goal)), -1)
    assert len(root.free) == searched


@pytest.mark.slow
@pytest.mark.parametrize("looks", [1, 5, 10])
def test_a_criterion_that_skips_copies_gives_true_bounds_for_the_sizes_that_need_them(looks):
    problem = with_copies()
    goal = Goal(
        tuple(range(8)), Criterion("bic", 40, 7, problem.data.total, problem.data.exact_rss)
    )
    searcher = Searcher(problem, goal, cold())
    searcher.incumbents.offer((0,))
    searcher.search_criterion(Countdown(looks=looks))
    assert_bounds_hold(searcher)


def narrow_and_wide():
    """The factor has the lowest RSS of any one term, and the column `a` the lowest criterion."""
    rng = np.random.default_rng(0)
    levels = np.arange(40) % 5
    y = levels + 0.5 * rng.normal(size=40)
    means = np.bincount(levels, y)[levels] / 8
    noise = rng.normal(size=40)
    noise *= 1.07 * (y - means).std() / noise.std()
    noise -= (y - y.mean()) * np.cov(noise, y)[0, 1] / np.cov(y)
    table = pd.DataFrame(rng.normal(size=(40, 40))).add_prefix("z")
    return table.assign(a=y + 1.07 * noise, g=[f"l{level}" for level in levels], y=y)


@pytest.mark.parametrize(("criterion", "found"), [("bic", "g"), ("cv", "a")])
def test_a_proof_in_a_box_is_by_the_measure_that_the_model_is_ranked_by(
    criterion, found, monkeypatch
):
    table = narrow_and_wide()
    wide, narrow = (bs.select(table[[name, "y"]], "y", size=1).best for name in "ga")
    assert wide.rss < narrow.rss
    assert narrow.bic < wide.bic

    def fill(self, sizes, deadline):
        self.incumbents.offer([self.problem.names.index(found)])

    monkeypatch.setattr(Searcher, "fill", fill)
    with code_paths.watching(ONLY_IN_A_BOX):
        result = bs.select(table, "y", criterion=criterion, max_size=1, warm_start=False)
    assert (result.status, result.best.terms) == ("box_optimal", ["a"])
    assert result.contenders[1].status == "box_optimal"
    assert result.path[1].terms == ["g"] or result.path[1].status == "heuristic"


def with_factors(seed):
    rng, widths = np.random.default_rng(seed), [1, 4, 1, 3, 1, 4, 1]
    x = rng.normal(size=(40, sum(widths)))
    return make_problem(x, x[:, :6].sum(axis=1) + rng.normal(size=40), widths)


@pytest.mark.parametrize("seed", range(3))
def test_a_criterion_bounds_the_rss_of_each_size_at_its_highest_rank(seed):
    problem = with_factors(seed)
    bic = Criterion("bic", 40, 7, problem.data.total, problem.data.exact_rss)
    searcher = Searcher(problem, Goal(tuple(range(8)), bic), cold())
    searcher.search_criterion(Deadline())
    assert searcher.is_criterion_proved
    assert_bounds_hold(searcher)


def test_what_is_left_of_some_sizes_is_not_taken_for_the_search_of_others():
    searcher = Searcher(with_factors(0), Goal(tuple(range(1, 7))), cold())
    searcher.search_sizes([1, 2], Deadline())
    searcher.search_sizes([3, 4, 5], Deadline())
    assert all(map(searcher.proved, range(1, 6)))
    assert_bounds_hold(searcher)
    assert all(searcher.incumbents.by_size[size].top() for size in range(1, 6))


def test_the_bounds_that_are_found_apart_from_the_tree_hold():
    problem, goal = with_factors(0), Goal((2, 3, 4))
    problem = replace(problem, objective=replace(problem.objective, bounds=wide_limits(problem)))
    run = _Run(Search(problem, goal, Incumbents(problem, goal), cold()))
    run._raise_floors()
    models = oracle.all_models(with_factors(0), goal.sizes)
    shares = [run.frontier.floors[len(m.support)] / m.objective for m in models]
    assert 0.8 < max(shares) * problem.data.total <= 1


def wide_limits(problem):
    """They hold no coefficient back."""
    limits = np.where(problem.widths[problem.owners] == 1, 100.0, np.inf)
    return -limits, limits


def test_a_size_that_holds_a_better_model_is_not_said_to_be_proved(monkeypatch):
    monkeypatch.setattr(Searcher, "fill", lambda self, *_: self.incumbents.offer([1]))
    x = np.random.default_rng(0).normal(size=(30, 6))
    with code_paths.watching(ONLY_IN_A_BOX):
        result = bs.select(x[:, :5], x[:, 0] + 0.1 * x[:, 5], max_size=2, warm_start=False)
    assert "x0" not in result.best.terms
    assert result.proved_up_to == 0


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_an_unproved_size_fits_no_worse_than_the_one_before(family, monkeypatch):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(300, 12))).add_prefix("x")
    signal = table.iloc[:, :5].sum(axis=1) + rng.normal(size=300)
    table["y"] = signal if family == "gaussian" else (signal > 0) * 1

    def leave_a_poor_model(steps, deadline):
        for size in steps.path_sizes:
            steps.searcher.incumbents.offer(range(size) if size < 3 else range(12 - size, 12))

    def only_mend(steps):
        return [Stage(partial(leave_a_poor_model, steps)), Stage(steps.mend_path)]

    monkeypatch.setattr(stages, "for_criterion", only_mend)
    path = bs.select(table, "y", family=family, max_size=5, threads=1).path
    assert [fit.size for fit in path] == list(range(6))
    assert (np.diff([fit.objective for fit in path]) < 0).all()
    assert path[5].terms == ["x0", "x1", "x2", "x3", "x4"]
