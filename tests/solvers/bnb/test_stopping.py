import itertools
import subprocess
import sys

import numpy as np
import pytest

from bestsubset.criteria.definitions import Criterion
from bestsubset.search.deadline import Stop
from bestsubset.search.goal import Goal, Incumbents
from bestsubset.search.interface import Search, SolverOptions
from bestsubset.solvers import bnb
from bestsubset.solvers.bnb.tuning import TUNING
from tests.support import code_paths, oracle
from tests.support.checks import Countdown, check_search, run
from tests.support.problems import make_problem, random_problem

COLD = SolverOptions(warm_start=False, threads=1)


@pytest.mark.slow
@pytest.mark.sampled
@pytest.mark.parametrize("kind", ["correlated", "blocks", "near_copies", "wide"])
def test_the_bound_holds_wherever_the_search_stops(kind, monkeypatch):
    monkeypatch.setattr(TUNING, "slice_work", 1.0)
    problem = random_problem(4, kind, terms=10)
    data, sizes = problem.data, tuple(range(1, 7))
    models = oracle.all_models(problem, sizes)
    bic = Criterion("bic", data.rows, problem.terms, data.total, data.exact_rss)
    stops = set()
    for looks, criterion in itertools.product(range(1, 200, 7), [None, bic]):
        incumbents = Incumbents(problem, Goal(sizes, criterion))
        deadline = Countdown(looks=looks)
        outcome = bnb.solve(Search(problem, Goal(sizes, criterion), incumbents, COLD, deadline))
        goal = Goal(sizes, criterion)
        for size, bound in outcome.by_size.items():
            own = (m for m in models if len(m.support) == size)
            best = min(goal.value(max(m.objective, data.exact_rss), m.rank, size) for m in own)
            assert bound.value <= best * (1 + 1e-7)
            stops.add(bound.stop)
    assert Stop.TIME_LIMIT in stops


def test_a_gap_stops_early_with_a_valid_bound():
    noise = np.random.default_rng(0).normal(size=(60, 41))
    problem, goal = make_problem(noise[:, 1:], noise[:, 0]), Goal((20,))
    exact, full = run(bnb.solve, problem, goal, COLD)
    rough, outcome = run(bnb.solve, problem, goal, SolverOptions(gap=0.2, warm_start=False))
    bound = outcome.by_size[20]
    assert 0.8 * rough.by_size[20].cutoff <= bound.value <= exact.by_size[20].cutoff
    assert bound.stop == Stop.FINISHED
    assert outcome.nodes < full.nodes


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["correlated", "blocks", "ties"])
def test_subtrees_shared_between_threads_are_all_searched(kind):
    options = SolverOptions(warm_start=False, threads=3)
    with code_paths.watching(code_paths.SHARING) as paths:
        check_search(bnb.solve, random_problem(5, kind, terms=10), options, ["aic"], nbest=2)
    assert "shared work" in paths


@pytest.mark.slow
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("exact", [False, True])
def test_of_very_many_tied_models_the_earliest_wins(threads, exact):
    """Thirty orthogonal columns with equal effects, or with none past the last two."""
    signs = np.array([[(-1) ** (i & j).bit_count() for j in range(64)] for i in range(64)])
    x = signs[:, 1:31]
    y = x[:, 28] + x[:, 29] if exact else x.sum(axis=1) + signs[:, 63]
    options = SolverOptions(warm_start=False, threads=threads)
    incumbents, outcome = run(bnb.solve, make_problem(x, y), Goal((8,)), options)
    best = incumbents.by_size[8].top()[0]
    assert best.support == ((0, 1, 2, 3, 4, 5, 28, 29) if exact else tuple(range(8)))
    assert outcome.by_size[8].value >= best.value * (1 - 1e-6)


@pytest.mark.slow
def test_a_second_process_runs_from_the_cache():
    bnb.prepare(None, print)
    script = (
        "from bestsubset.solvers import bnb; bnb.prepare(None, lambda: print('compiled'));"
        "import numpy as np, bestsubset as bs; x = np.random.default_rng(0).normal(size=(50, 9));"
        "print(*bs.select(x, x[:, 2] + x[:, 7] + 0.01 * x[::-1, 0], size=2).best.terms)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "x2 x7\n", done.stderr
