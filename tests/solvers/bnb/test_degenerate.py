"""Designs on which a plausible shortcut gives a false proof."""

import numpy as np
import pytest

from bestsubset.criteria.definitions import Criterion
from bestsubset.rules.linear_rules import Row
from bestsubset.search.goal import Goal, Incumbents
from bestsubset.search.interface import Search, SolverOptions
from bestsubset.solvers import bnb
from bestsubset.solvers.bnb.dense import engine as dense_engine
from bestsubset.solvers.bnb.tuning import TUNING
from tests.support import oracle
from tests.support.checks import Countdown, check_search, run
from tests.support.code_paths import lowest_eigenvalue
from tests.support.problems import make_problem, random_problem

COLD = SolverOptions(warm_start=False, threads=1)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [6, 10, 18, 29, 81])
def test_an_aliased_column_beside_a_nearly_aliased_one(seed):
    check_search(bnb.solve, random_problem(seed, "chained", terms=9), COLD)


def test_a_copy_with_a_smaller_mean_is_not_left_out():
    rng = np.random.default_rng(0)
    base, hidden = rng.integers(-2, 3, 64), rng.normal(size=64)
    x = np.column_stack([base + (1e9 + 0.1), base, base + 1e-7 * hidden, rng.normal(size=(64, 3))])
    problem = make_problem(x, hidden + 0.1 * rng.normal(size=64))
    assert run(bnb.solve, problem, Goal((2,)), COLD)[0].by_size[2].top()[0].support == (1, 2)


@pytest.mark.slow
@pytest.mark.sampled
@pytest.mark.parametrize("seed", range(6))
def test_the_bound_on_a_criterion_allows_for_forced_terms_that_add_no_rank(seed, monkeypatch):
    monkeypatch.setattr(TUNING, "slice_work", 1.0)
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(200, 14))
    x[:, 0:6:2] = rng.integers(0, 2, (200, 3))
    x[:, 1:6:2] = 1 - x[:, 0:6:2]
    forced = [Row({term: 1}, 1, np.inf, "forced") for term in range(6)]
    problem = make_problem(x, x[:, 6:9].sum(axis=1) / 4 + rng.normal(size=200), rows=forced)
    bic = Criterion("bic", 200, 14, problem.data.total, problem.data.exact_rss)
    goal = Goal(tuple(range(6, 15)), bic)
    models = oracle.all_models(problem, goal.sizes)
    best = min(bic.score(model.objective, model.rank, len(model.support)) for model in models)
    for looks in range(1, 15):
        search = Search(problem, goal, Incumbents(problem, goal), COLD, Countdown(looks=looks))
        assert bnb.solve(search).overall.value <= best * (1 + 1e-9)


def test_the_diagonal_stays_valid_when_factors_share_a_level_and_nodes_move(monkeypatch):
    """G − D is checked at every node that has a D."""
    lowest, explore = [], dense_engine.DenseEngine.advance

    def checked(self):
        event = explore(self)
        for depth in self._open_depths()[-1:]:
            node = self._header(depth)
            if node["has_diagonal"] and not node["stale"] and node["columns"]:
                lowest.append(lowest_eigenvalue(self, depth))
        return event

    monkeypatch.setattr(dense_engine.DenseEngine, "advance", checked)
    monkeypatch.setattr(TUNING, "arena_length", 0)
    monkeypatch.setattr(TUNING, "slice_work", 3000.0)
    for seed in range(8):
        rng = np.random.default_rng(seed)
        absent = rng.random(150) < 0.3
        first, second = (np.eye(4)[np.where(absent, 3, rng.integers(0, 3, 150)), 1:] for _ in "ab")
        x = np.column_stack([first, rng.normal(size=(150, 30)), second])
        y = x @ (rng.normal(size=36) * np.repeat([1, 0.05, 0.2], [3, 30, 3])) + rng.normal(size=150)
        run(bnb.solve, make_problem(x, y, [3, *[1] * 30, 3]), Goal((14,)), COLD)
    assert len(lowest) > 100
    assert min(lowest) > -1e-12
