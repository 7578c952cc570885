"""Each step of the search over many columns, against brute force.

A bound that is a little too high seldom changes the answer, so answers alone would miss it.
"""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from bestsubset.rules.linear_rules import Row
from bestsubset.search.goal import Goal, Incumbents
from bestsubset.search.interface import Search, SolverOptions
from bestsubset.solvers import bnb
from bestsubset.solvers.bnb import splitting
from bestsubset.solvers.bnb.cutoffs import Cutoffs
from bestsubset.solvers.bnb.frontier import Subtree
from bestsubset.solvers.bnb.sparse import diagonal
from bestsubset.solvers.bnb.sparse.engine import SparseEngine
from bestsubset.solvers.bnb.sparse.projection import Projection
from tests.campaign.families import bounded_objective
from tests.support import code_paths, oracle
from tests.support.problems import make_problem

COLD = SolverOptions(warm_start=False, threads=1)


def random_search(seed, rows, widths, size, ridge=0.0, bounds=None, rules=()):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, sum(widths))) + 0.5 * rng.normal(size=(rows, 1))
    problem = make_problem(x, x[:, 3] - x[:, 7] + rng.normal(size=rows), widths, rules, ridge=ridge)
    if bounds:
        limits = tuple(np.full(sum(widths), side) for side in bounds)
        problem = replace(problem, objective=replace(problem.objective, bounds=limits))
    goal = Goal((size,))
    return Search(problem, goal, Incumbents(problem, goal), COLD)


def root_of(search, chosen=()):
    free = np.arange(len(chosen), search.problem.terms)
    return Subtree(np.array(chosen, np.intp), free, search.goal.sizes[0], np.zeros(1))


def brute_force(search):
    """A row of flags for each model, and its objective in standard units."""
    problem, (size,) = search.problem, search.goal.sizes
    limits = problem.objective.bounds or np.full((2, problem.starts[-1]), [[-np.inf], [np.inf]])
    supports = itertools.combinations(range(problem.terms), size)
    supports = [support for support in supports if not problem.rules.broken(support)]
    values = [bounded_objective(problem, s, *limits, problem.objective.ridge) for s in supports]
    flags = np.array([np.isin(np.arange(problem.terms), support) for support in supports])
    return flags, np.array(values) / problem.data.total


def held_by(subtree, flags):
    others = np.delete(flags, np.append(subtree.chosen, subtree.free), axis=1)
    return flags[:, subtree.chosen].all(axis=1) & ~others.any(axis=1)


def search_with(check, search, settings):
    advance = SparseEngine.advance

    def checked(engine):
        more = advance(engine)
        check(engine)
        return more

    patches = (*settings, *code_paths.SHORT_SLICES, (SparseEngine, "advance", checked))
    with code_paths.watching(patches) as paths:
        bnb.solve(search)
    return paths


@pytest.mark.slow
@pytest.mark.sampled
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("settings", "rows", "widths", "size", "keywords"),
    [
        (code_paths.RENEWING, 60, [1] * 10, 4, {}),
        (code_paths.RENEWING, 60, [3, 1, 2, 1, 3, 2, 1, 2], 3, {}),
        (code_paths.RENEWING, 30, [1] * 10, 3, {"bounds": (-0.4, 0.6)}),
        (code_paths.WORKING_SET, 12, [1] * 24, 2, {"bounds": (-0.4, 0.6)}),
        (code_paths.WORKING_SET, 12, [1, 2] * 7, 3, {"ridge": 1.0}),
    ],
)
def test_no_model_below_a_node_beats_its_bound(seed, settings, rows, widths, size, keywords):
    check_every_node(random_search(seed, rows, widths, size, **keywords), settings)


@pytest.mark.slow
@pytest.mark.sampled
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("precision", [(), code_paths.SINGLE_PRECISION])
@pytest.mark.parametrize(("widths", "ridge"), [([1] * 40, 1.0), ([1, 2] * 12, 0.3)])
def test_slopes_from_the_data_give_true_bounds(seed, precision, widths, ridge):
    search = random_search(seed, 12, widths, 2, ridge=ridge)
    assert "slopes from the data" in check_every_node(search, code_paths.FROM_THE_DATA + precision)


def test_the_bounds_allow_for_rounding_in_the_data(monkeypatch):
    search = random_search(0, 12, [1] * 14, 2, ridge=3.0)
    standard = search.problem.standard
    monkeypatch.setattr(standard, "precision", 0.021)
    monkeypatch.setattr(standard, "y", 1.01 * standard.y)
    check_every_node(search, code_paths.DESCENT)


@pytest.mark.slow
def test_the_bounds_allow_for_rounding_in_the_cross_products(monkeypatch):
    search = random_search(0, 12, [1] * 24, 3, ridge=1.0)
    standard = search.problem.standard
    products = standard.correlate(standard.y)

    def misleading(vectors):
        """As if the terms in use left nothing for the others to explain."""
        return np.clip(3 * np.multiply.outer(products, standard.y @ vectors), -1, 1)

    monkeypatch.setattr(standard, "correlation_error", 2.0)
    monkeypatch.setattr(standard, "correlate", misleading)
    check_every_node(search, code_paths.WORKING_SET)


@pytest.mark.parametrize("seed", range(2))
def test_the_bounds_count_a_term_that_a_rule_brings_in_from_outside_the_working_set(seed):
    rules = [Row({a: 1, a + 8: -1}, 0, 0, "together") for a in range(8)]
    search = random_search(seed, 12, [1] * 16, 4, ridge=1.0, rules=rules)
    check_every_node(search, code_paths.WORKING_SET)


def check_every_node(search, settings):
    (flags, values), shares = brute_force(search), []

    def check(engine):
        parts = [*map(engine._subtree, engine._open_depths()), *engine._due]
        assert len(engine.open_bounds()) == len(parts)
        work, slots = engine._work.arrays, engine._slots
        taken = np.diag(work["diagonal"][engine._arrays["owner"][slots]])
        assert (
            np.linalg.eigvalsh(work["inner"][: len(slots), : len(slots)] - taken) > -1e-12
        ).all()
        for part in parts:
            shares.append(part.lower[0] / values[held_by(part, flags)].min(initial=np.inf))

    paths = search_with(check, search, settings)
    assert 0.4 < max(shares) <= 1 + 1e-9
    return paths


def test_no_node_counts_more_rank_than_the_rows_allow():
    search, ranks = random_search(0, 4, [1] * 8, 5, bounds=(-0.1, 0.1)), []

    def check(engine):
        ranks.extend(engine._header(depth)["rank"] for depth in engine._open_depths())

    search_with(check, search, ())
    assert max(ranks) <= 3


@pytest.mark.parametrize("distance", [1e-3, 1e-6, 1e-9])
def test_a_projection_beside_near_copies_is_as_precise_as_it_says(distance):
    x = np.random.default_rng(0).normal(size=(10, 13))
    x[:, 1] = x[:, 0] + distance * x[:, 1]
    problem, goal = make_problem(x[:, :-1], x[:, -1]), Goal((3,))
    search = Search(problem, goal, Incumbents(problem, goal))
    projection = Projection(search, root_of(search, (0, 1)))
    truth = oracle.fit(problem.data, problem.starts, (0, 1)).objective / problem.data.total
    assert abs(projection.total - truth) <= projection.precision


@pytest.mark.parametrize("precision", [(), code_paths.SINGLE_PRECISION])
def test_the_working_set_keeps_true_cross_products_as_terms_come_and_go(precision):
    search = random_search(0, 12, [1] * 40, 2, bounds=(-0.7, 0.9))
    x = search.problem.data.x
    correlations = np.corrcoef(x.T)

    def check(engine):
        work, slots = engine._work.arrays, engine._slots
        rows, count = correlations[engine._columns[slots]][:, engine._columns], len(slots)
        assert np.abs(work["inner"][:count, :count] - rows[:, slots]).max() < 1e-13
        if engine._work.fields["has_outer"]:
            error = np.abs(work["outer"][:count, : rows.shape[1]] - rows).max()
            assert error < 1e-13 + engine._work.fields["outer_error"]

    assert "a full working set" in search_with(check, search, code_paths.WORKING_SET + precision)


@pytest.mark.parametrize(("share", "is_proved"), [(0.99, True), (1.01, False)])
def test_a_diagonal_is_taken_only_if_it_leaves_the_matrix_definite(share, is_proved):
    search = random_search(0, 40, [1] * 10, 3)
    lowest = np.linalg.eigvalsh(np.corrcoef(search.problem.data.x.T))[0]
    found = diagonal._proved(Projection(search, root_of(search)), np.full(10, share * lowest))
    assert (found is not None) == is_proved


@pytest.mark.parametrize("chosen", [(), (0,)])
@pytest.mark.parametrize("terms_left", [1, 2])
def test_screening_keeps_a_model_that_only_just_reaches_the_cutoff(chosen, terms_left):
    search = random_search(0, 25, [1] * 14, len(chosen) + terms_left)
    problem, root = search.problem, root_of(search, chosen)
    for added in itertools.combinations(root.free.tolist(), terms_left):
        support = (*chosen, *added)
        cutoffs = Cutoffs(search)
        cutoffs.table[:] = oracle.fit(problem.data, problem.starts, support).objective
        cutoffs.table *= (1 + 1e-10) / problem.data.total
        flags = np.isin(np.arange(14), support)[None]
        assert any(held_by(part, flags)[0] for part in splitting.screened(search, cutoffs, root))


def test_overlapping_parts_hold_every_model():
    search = random_search(0, 25, [1] * 10, 3)
    flags, parts = brute_force(search)[0], splitting.in_groups(root_of(search))
    assert np.any([held_by(part, flags) for part in parts], axis=0).all()
