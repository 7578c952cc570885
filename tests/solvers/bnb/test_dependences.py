"""Columns that share an exact or a near dependence, and what a criterion charges for them."""

import itertools
from collections import Counter

import numba
import numpy as np
import pytest

from bestsubset.criteria.definitions import Criterion
from bestsubset.search.dominance import needless_copies
from bestsubset.search.goal import Goal, Incumbents
from bestsubset.search.interface import Search, SolverOptions
from bestsubset.solvers import bnb
from bestsubset.solvers.bnb.cutoffs import Cutoffs
from bestsubset.solvers.bnb.dense import engine as dense_engine
from bestsubset.solvers.bnb.dense.node import as_node, as_tree, list_free_terms
from bestsubset.solvers.bnb.dense.perspective import relax
from bestsubset.solvers.bnb.frontier import root_subtrees
from bestsubset.solvers.bnb.tuning import TUNING
from tests.support import code_paths, oracle
from tests.support.checks import check_search, run
from tests.support.problems import dependent_data, make_problem

COLD = SolverOptions(warm_start=False, threads=1)
STEPWISE = code_paths.SHORT_SLICES + code_paths.EAGER_RENEWAL


def dependent_problem(seed, terms):
    return make_problem(*dependent_data(np.random.default_rng(seed), terms))


def criterion_goal(problem, name):
    data = problem.data
    criterion = Criterion(name, data.rows, problem.terms, data.total, data.exact_rss)
    return Goal(tuple(range(problem.terms + 1)), criterion)


@pytest.mark.slow
def test_groups_lose_no_model():
    with code_paths.watching(STEPWISE) as seen:
        for seed in range(8):
            problem = dependent_problem(seed, 9)
            check_search(bnb.solve, problem, COLD, ["aic", "ebic"], nbest=1 + 9 * (seed % 2))
    assert {"an exact group", "a near group"} <= seen


@pytest.mark.slow
@pytest.mark.parametrize("patience", [0.0, 1.0])
def test_every_node_has_a_valid_diagonal_and_valid_bounds(patience, monkeypatch):
    """A wrong bound seldom costs the optimum, so each is held against its own node's models."""
    advance, checked = dense_engine.DenseEngine.advance, Counter()

    def checking(self):
        more = advance(self)
        for depth in self._open_depths()[-2:]:
            node, vectors = self._header(depth), self._vectors(depth)
            if node["has_diagonal"] and node["columns"] and not node["stale"]:
                assert code_paths.lowest_eigenvalue(self, depth) > -1e-12
                chosen = self._arrays["chosen"][: node["size"]].tolist()
                free = set(self._arrays["owner"][vectors["column"].view(np.int64)].tolist())
                smallest, bounds = self._bounds(depth)
                for terms_left, bound in enumerate(bounds, smallest - len(chosen)):
                    added = itertools.combinations(free, terms_left)
                    least = min((rss[frozenset((*chosen, *a))] for a in added), default=np.inf)
                    assert bound * problem.data.total <= least * (1 + 1e-9)
                checked.update(set(np.sign(vectors["anchor"][vectors["group"] > 0])))
        return more

    monkeypatch.setattr(dense_engine.DenseEngine, "advance", checking)
    monkeypatch.setattr(TUNING, "slice_work", 1.0)
    monkeypatch.setattr(TUNING, "dense_patience", patience)
    for seed in range(10, 22):
        problem = dependent_problem(seed + 12 * int(patience), 9)
        models = oracle.all_models(problem, range(10))
        rss = {frozenset(model.support): model.objective for model in models}
        for sizes in [(4,), (5,), (7,), tuple(range(10))]:
            run(bnb.solve, problem, Goal(sizes, nbest=5), COLD)
    assert min(checked[-1], checked[1]) > 100


@numba.njit
def relax_once(tree_address, node_address):
    tree, node = as_tree(tree_address), as_node(node_address)
    list_free_terms(tree, node)
    relax(tree, node, node.smallest - node.size, node.largest - node.size, 0.0, 0.0)


@pytest.mark.slow
def test_a_members_score_is_what_it_adds_to_the_best_subset_of_its_group(monkeypatch):
    advance, checked = dense_engine.DenseEngine.advance, Counter()

    def checking(self):
        more = advance(self)
        for depth in self._open_depths()[-1:]:
            node, vectors = self._header(depth), self._vectors(depth)
            if node["has_diagonal"] and not node["stale"] and node["columns"]:
                relax_once(self._memory.address, self._frame(depth).ctypes.data)
                for label in set(vectors["group"][vectors["group"] > 0]):
                    check_group(self, depth, np.flatnonzero(vectors["group"] == label))
        return more

    def check_group(self, depth, members):
        node, vectors = self._header(depth), self._vectors(depth)
        gram, part = code_paths.matrices(self, depth)
        if not node["has_diagonal"] or vectors["diagonal"][members].min() < 1e-3:
            return
        slopes, multiplier = (
            vectors["cross"] - (gram - part) @ vectors["relaxed"],
            node["sqrt_multiplier"] ** 2,
        )
        is_whole, gains = vectors["anchor"][members[0]] < 0, {}
        for size in range(len(members) + 1 - is_whole):
            for subset in itertools.combinations(members, size):
                own, block = slopes[list(subset)], part[np.ix_(subset, subset)]
                gains[subset] = own @ np.linalg.solve(block, own) - multiplier * size
        scores = self._arrays["score"][self._arrays["owner"][vectors["column"].view(np.int64)]]
        for i in members:
            # With all the others, a member of an exact dependence is as good as in.
            spanning = len(members) - is_whole
            with_it = max(gain for s, gain in gains.items() if i in s or len(s) == spanning)
            without = max(gain for s, gain in gains.items() if i not in s)
            assert scores[i] - multiplier == pytest.approx(with_it - without, rel=1e-6, abs=1e-9)
        checked[bool(is_whole)] += 1

    monkeypatch.setattr(dense_engine.DenseEngine, "advance", checking)
    monkeypatch.setattr(TUNING, "slice_work", 2000.0)
    monkeypatch.setattr(TUNING, "dense_patience", 0.0)
    for seed in range(15):
        run(bnb.solve, dependent_problem(seed, 14), Goal((7,)), COLD)
    assert min(checked[True], checked[False]) > 20


@pytest.mark.parametrize("name", ["bic", "ebicc"])
def test_many_full_sets_of_dummies_take_few_nodes(name):
    """Branching on each dependence in turn would take over 4¹² nodes."""
    rng = np.random.default_rng(0)
    x = np.hstack([np.eye(levels)[rng.integers(levels, size=800)] for levels in [4, 5] * 6])
    true = (1, 6, 20, 31, 45)
    problem = make_problem(x, x[:, true].sum(axis=1) + rng.normal(size=800))
    with code_paths.watching(code_paths.SHORT_SLICES) as seen:
        incumbents, outcome = run(bnb.solve, problem, criterion_goal(problem, name), COLD)
    assert set(true) <= set(incumbents.by_criterion.top()[0].support)
    assert outcome.overall.value == incumbents.by_criterion.cutoff
    assert outcome.nodes < 2000
    assert "an exact group" in seen


def root_groups(x):
    problem = make_problem(x, np.random.default_rng(1).normal(size=len(x)))
    goal = Goal((6,))
    search = Search(problem, goal, Incumbents(problem, goal), COLD)
    searcher = dense_engine.DenseEngine(search, Cutoffs(search), root_subtrees(search, -1)[0])
    searcher._explore(1.0)
    vectors = searcher._vectors(0)
    return set(vectors["column"].view(np.int64)[vectors["group"] > 0].tolist())


def test_rounding_is_told_from_a_small_part_in_a_dependence():
    rng = np.random.default_rng(0)
    x = np.hstack([rng.normal(size=(100, 8)), np.eye(4)[rng.integers(4, size=100)]])
    x[:, 1] = x[:, 0] + 1e-4 * x[:, 1]
    assert len(root_groups(x) & {8, 9, 10, 11}) >= 3  # one may have been branched on
    x[:, 11] += 1e-8 * x[:, 5]
    assert not root_groups(x)


def test_one_small_factor_does_not_weaken_the_bound_on_a_criterion():
    rng = np.random.default_rng(0)
    x = np.hstack([rng.normal(size=(300, 70)), np.eye(3)[rng.integers(3, size=300), 1:]])
    y = x[:, :8].sum(axis=1) / 3 + rng.normal(size=300)
    nodes = [
        run(bnb.solve, problem, criterion_goal(problem, "bic"), COLD)[1].nodes
        for problem in (make_problem(x, y), make_problem(x, y, [1] * 70 + [2]))
    ]
    assert nodes[1] < 2 * nodes[0]


@pytest.mark.slow
@pytest.mark.sampled
@pytest.mark.parametrize("seed", range(8))
def test_ebic_past_half_of_the_terms(seed):
    """There a term lowers the penalty, so the best model takes in copies, and weak terms."""
    rng = np.random.default_rng(seed)
    factors = [np.eye(6)[rng.integers(6, size=90), 1:] for _ in range(2 * (seed > 1))]
    x = np.hstack([rng.normal(size=(90, 9 - len(factors))), *factors])
    if seed < 4:
        x[:, 1] = x[:, 0]
    y = x @ np.where(np.arange(x.shape[1]) < 7, 0.42, rng.random()) + rng.normal(size=90)
    problem = make_problem(x, y, [1] * (9 - len(factors)) + [5] * len(factors))
    check_search(bnb.solve, problem, COLD, ["ebic", "ebicc"])
    best = run(bnb.solve, problem, criterion_goal(problem, "ebic"), COLD)[0].by_criterion.top()[0]
    assert len(best.support) > 4


@pytest.mark.parametrize("intercept", [True, False])
def test_the_opposite_of_a_dummy_is_a_copy_only_beside_an_intercept(intercept):
    rng = np.random.default_rng(0)
    x = np.hstack([np.eye(2)[rng.integers(2, size=40)], rng.normal(size=(40, 3))])
    problem = make_problem(x, 3 * x[:, 1] + rng.normal(size=40), intercept=intercept)
    assert needless_copies(problem, Goal((2,)), False).tolist() == [1] * intercept
    check_search(bnb.solve, problem, COLD, ["bic"])
