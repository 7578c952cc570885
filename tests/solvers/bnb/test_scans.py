"""The search under limits, with cutoffs that some models only just reach."""

import itertools
from dataclasses import replace
from functools import cache
from unittest import mock

import numpy as np
import pytest

from bestsubset.search.goal import Goal, Incumbents
from bestsubset.search.interface import Search, SolverOptions
from bestsubset.solvers.bnb import engines
from bestsubset.solvers.bnb.core.node import NEEDS_SLOPES
from bestsubset.solvers.bnb.cutoffs import Cutoffs
from bestsubset.solvers.bnb.frontier import root_subtrees
from bestsubset.solvers.bnb.sparse.engine import SparseEngine, run
from bestsubset.solvers.bnb.sparse.projection import Projection
from tests.campaign.families import bounded_objective
from tests.support import code_paths
from tests.support.problems import make_problem

# Rows, terms, size, ridge, and the limits that the terms take in turn. Most leave little bound.
KINDS = {
    "box": (9, 11, 4, 0.0, [(-0.3, 8), (0, 6), (-8, 8)]),
    "signs": (13, 11, 4, 0.0, [(0, np.inf), (-np.inf, 0.3), (-0.2, np.inf)]),
    "ridge": (9, 11, 4, 0.003, [(0, np.inf), (-0.4, np.inf)]),
    "wide": (6, 60, 2, 0.3, [(0, np.inf), (-0.4, np.inf)]),
}
CLEARED = {"a scan that cleared pairs", "a scan that cleared triples"}


def limited_problem(kind, seed):
    """Correlated columns, of which one nearly repeats another."""
    (rows, terms, _, ridge, limits), rng = KINDS[kind], np.random.default_rng(seed)
    x = rng.normal(size=(rows, terms)) + rng.normal(size=(rows, 2)) @ rng.normal(size=(2, terms))
    x[:, 6] = x[:, 5] + 0.1 * x[:, 6]
    y = x[:, 0] + x[:, 1] + x[:, 2] + 3 * (x[:, 5] - x[:, 6]) + rng.normal(size=rows)
    problem, bounds = make_problem(x, y, ridge=ridge), np.resize(limits, (terms, 2)).T
    return replace(problem, objective=replace(problem.objective, bounds=tuple(bounds)))


@cache
def brute_force(kind, seed):
    """Each model's objective in standard units, and its terms; the best first."""
    problem = limited_problem(kind, seed)
    keywords = *problem.objective.bounds, problem.objective.ridge
    return sorted(
        (bounded_objective(problem, support, *keywords) / problem.data.total, support)
        for support in itertools.combinations(range(problem.terms), KINDS[kind][2])
    )


def offered_under(cutoff, problem, size):
    """The models that the engines cannot rule out, while the cutoff stays as it is."""
    goal, offered = Goal((size,)), set()
    search = Search(problem, goal, Incumbents(problem, goal), SolverOptions(threads=1))
    cutoffs = Cutoffs(search)
    cutoffs.table[size] = cutoff
    cutoffs.offer = lambda terms: offered.add(tuple(sorted(terms.tolist())))
    start, waiting = engines.starter(search, cutoffs), root_subtrees(search, -1)
    while waiting:
        engine = start(waiting.pop())
        while engine.advance():
            waiting += engine.shed(False)
        waiting += engine.rest()
    return offered


def check_no_model_is_lost(kind, settings, disturb=lambda standard: None):
    with code_paths.watching(settings) as paths:
        for seed in range(2):
            problem, models = limited_problem(kind, seed), brute_force(kind, seed)
            disturb(problem.standard)
            for count in (1, 3, 10, 30):
                value, last = models[count - 1]
                offered = offered_under(value * (1 + 1e-10), problem, len(last))
                assert {support for _, support in models[:count]} <= offered, "a model is lost"
    return paths


@pytest.mark.parametrize("kind", ["box", "signs", "ridge"])
def test_a_scan_keeps_every_model_that_reaches_the_cutoff(kind):
    assert check_no_model_is_lost(kind, code_paths.SCANNING) >= CLEARED


def test_a_scan_allows_for_rounding_in_the_data():
    def disturb(standard):
        standard.y, standard.precision = (1 + 1e-6) * standard.y, 2.1e-6

    assert check_no_model_is_lost("box", code_paths.SCANNING, disturb) >= CLEARED


@pytest.mark.parametrize("kind", ["box", "ridge"])
def test_a_search_goes_on_once_all_terms_are_admitted(kind):
    paths = check_no_model_is_lost(kind, code_paths.ADMITTING_ALL + code_paths.SINGLE_ROWS)
    assert {*CLEARED, "the admission of all terms", "single-precision rows"} <= paths


def test_slopes_for_one_node_lose_no_model():
    assert "partial slopes" in check_no_model_is_lost("wide", code_paths.FROM_THE_DATA)


@pytest.mark.parametrize("field", ["anchor_depth", "anchor_nodes"])
def test_slopes_for_another_node_at_the_same_point_are_not_used(field):
    events = set()

    def first_for_another(self, anchor=SparseEngine._anchor):
        anchor(self)
        if self._work.fields["anchor_depth"] >= 0:
            self._work.fields[field] += 1
            events.add(run(self._memory.address, self._work.address, self._focus.address, 1.0))
            assert events == {NEEDS_SLOPES}
            anchor(self)

    settings = (*code_paths.FROM_THE_DATA, (SparseEngine, "_anchor", first_for_another))
    with code_paths.watching(settings):
        offered_under(brute_force("wide", 0)[9][0], limited_problem("wide", 0), 2)
    assert events


def test_rows_in_single_precision_are_as_precise_as_they_say():
    with code_paths.watching(code_paths.SINGLE_ROWS):
        standard = limited_problem("signs", 0).standard
    error = np.abs(standard.cross_rows(np.arange(standard.width)) - standard.gram).max()
    assert standard.correlation_error < error <= standard.cross_error


def _new_products_left_out(self, admit_all=SparseEngine._admit_all):
    known = len(self._slots)
    admit_all(self)
    self._work.arrays["cross"][known:] = 0.0


def _other_columns(self, vectors, indices=None, correlate=Projection.correlate):
    return correlate(self, vectors, None if indices is None else indices // 2)


@pytest.mark.parametrize(
    ("kind", "settings", "fault"),
    [
        ("box", code_paths.ADMITTING_ALL, (SparseEngine, "_admit_all", _new_products_left_out)),
        ("wide", code_paths.FROM_THE_DATA, (Projection, "correlate", _other_columns)),
    ],
)
def test_a_broken_step_is_caught(kind, settings, fault):
    with mock.patch.object(*fault), pytest.raises(AssertionError, match="a model is lost"):
        check_no_model_is_lost(kind, settings)
