"""`presolve=False`, `start` and the trace, as a researcher uses them."""

import json
import math
import threading
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import bestsubset as bs
from bestsubset.cli import commands
from bestsubset.errors import InputError
from bestsubset.heuristics.local_search import LocalSearch
from bestsubset.search.deadline import Progress
from bestsubset.search.goal import Goal
from bestsubset.search.tuning import TUNING
from bestsubset.selection.trace import Trace
from bestsubset.solvers.bnb import run as bnb
from bestsubset.solvers.mip import as_written
from bestsubset.solvers.mip.adapter import Adapter
from bestsubset.solvers.mip.highs import Highs
from tests.solvers.mip.checks import brute_force, need, run, with_limits
from tests.support.problems import random_problem

COLD = {"presolve": False, "warm_start": False, "threads": 1}
SOLVERS = ("highs", "scip", "gurobi")
POOR = ["x5", "x6", "x7"]


def table(rows=30, terms=8, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, terms)) + rng.normal(size=(rows, 1))
    y = x[:, :3].sum(axis=1) + 2 * rng.normal(size=rows)
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def rss(data, terms):
    x = np.column_stack([np.ones(len(data)), data[list(terms)]])
    return np.square(data.y - x @ np.linalg.lstsq(x, data.y)[0]).sum()


def all_rss(data, size):
    return np.array([rss(data, terms) for terms in combinations(data.columns[:-1], size)])


@pytest.fixture
def models(monkeypatch):
    """Each model that a solver is given, with its cutoff."""
    given, plain = [], Adapter.run

    def recorded(self, model, cutoff, *others):
        given.append((model, cutoff))
        return plain(self, model, cutoff, *others)

    monkeypatch.setattr(Adapter, "run", recorded)
    return given


@pytest.mark.slow
@pytest.mark.parametrize(
    ("solver", "formulation"),
    [
        ("auto", None),
        *(("scip", name) for name in ("big_m", "sos1", "fitted_values", "perspective")),
        *(("gurobi", name) for name in ("normal_equations", "big_m", "sos1", "perspective")),
    ],
)
def test_a_cold_solve_is_one_call_on_all_terms(solver, formulation, models, monkeypatch):
    need("highs" if solver == "auto" else solver)
    monkeypatch.delattr(LocalSearch, "__init__")  # every heuristic of ours needs one
    data = table()
    result = bs.select(data, "y", size=3, solver=solver, formulation=formulation, **COLD)
    assert (result.status, result.formulation) == ("optimal", formulation or "normal_equations")
    assert result.best.rss == pytest.approx(all_rss(data, 3).min())
    ((model, cutoff),) = models
    assert (len(model.z), cutoff, hasattr(model, "cuts")) == (8, math.inf, False)


@pytest.mark.slow
@pytest.mark.sampled
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("kind", ["correlated", "blocks", "collinear", "near_copies", "wide"])
def test_no_model_is_below_the_bound(solver, kind):
    limits = [{}, {"bounds": True}, {"loss": "absolute"}, {"constraints": solver != "highs"}]
    for seed, limit in enumerate(limits):
        problem = with_limits(random_problem(seed, kind, terms=6), seed, **limit)
        incumbents, outcome = run(problem, Goal((3,)), solver=solver, **COLD)
        truth = min(brute_force(problem, 3), default=math.inf)
        assert outcome.by_size[3].value <= truth * (1 + 1e-8) + problem.exact_objective
        if kind in ("correlated", "blocks") and truth < math.inf:
            assert incumbents.by_size[3].cutoff == pytest.approx(truth, rel=1e-5)


@pytest.mark.parametrize("question", [{}, {"max_size": 4}, {"max_size": 4, "ridge": 0.1}])
def test_a_criterion_takes_one_solve_for_each_size(question, models):
    data = table(terms=6)
    result, truth = bs.select(data, "y", **question, **COLD), bs.select(data, "y", **question)
    assert {fit.status for fit in (result.best, *result.path)} == {"optimal"}
    assert [fit.terms for fit in (result.best, *result.path)] == [
        fit.terms for fit in (truth.best, *truth.path)
    ]
    assert len(models) == question.get("max_size", 5)  # no terms and all terms need no solver


def test_a_criterion_with_factors_and_rules():
    data = table(40, 4).assign(f=list("abcd") * 10, g=list("uuvvw") * 8)
    data["y"] += data.f == "a"
    keywords = {"criterion": "aic", "include": ["x3"], "rules": [bs.at_most(1, ["x0", "x1"])]}
    result, truth = bs.select(data, "y", **keywords, **COLD), bs.select(data, "y", **keywords)
    assert (result.status, result.best.terms) == ("optimal", truth.best.terms)


@pytest.mark.slow
@pytest.mark.parametrize("solver", SOLVERS)
def test_a_wide_problem_is_optimal_only_within_the_users_bounds(solver):
    need(solver)
    data = table(10, 18)
    guessed = bs.select(data, "y", size=2, solver=solver, **COLD)
    assert guessed.status == "box_optimal" and guessed.best.bound < guessed.best.rss / 2
    bounded = bs.select(data, "y", size=2, bounds=(0, 1), solver=solver, **COLD)
    truth = bs.select(data, "y", size=2, bounds=(0, 1), solver="bnb")
    assert bounded.status == "optimal"
    assert bounded.best.objective == pytest.approx(truth.best.objective)


@pytest.mark.parametrize(("change", "cause"), [(0.05, "contradicts"), (-0.05, "leave a gap")])
def test_a_bound_that_differs_from_the_refit_proves_nothing(change, cause, monkeypatch):
    optimize = Highs.optimize

    def faulty(*arguments):
        answer = optimize(*arguments)
        return answer._replace(bound=answer.bound + change)

    monkeypatch.setattr(Highs, "optimize", faulty)
    result = bs.select(table(), "y", size=3, **COLD)
    assert result.status == "heuristic" and cause in result.advice


def test_a_gap_is_that_of_the_objective():
    result = bs.select(table(60, 12), "y", size=4, gap=0.3, **COLD)
    assert result.status == "gap_limit" and result.best.gap <= 0.3


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"solver": "bnb"}, "bnb has none"),
        ({"formulation": "covers"}, "covers grows.*formulation='normal_equations'"),
        ({"solver": "highs", "constraints": [({"x0": 1}, 0, 1)]}, "grows.*solver='scip'"),
        ({"family": "poisson"}, "grows.*poisson family has no other"),
        ({"nbest": 2}, "cannot go with nbest"),
        ({"within": 2}, "cannot go with within"),
        ({"solver": "cbc"}, "only from highs, scip and gurobi"),
        ({"presolve": "no"}, "presolve must be True or False"),
    ],
)
def test_what_one_solve_cannot_do_is_refused(keywords, message):
    need("cbc" if keywords.get("solver") == "cbc" else "highs")
    with pytest.raises(InputError, match=message):
        bs.select(table().assign(y=np.arange(30)), "y", max_size=3, **COLD | keywords)


@pytest.mark.slow
@pytest.mark.sampled
@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize("solver", SOLVERS)
def test_the_start_is_the_solvers_first_incumbent(solver, apart, monkeypatch):
    need(solver)
    told, tell, data = [], Adapter.tell_solution, table()
    monkeypatch.setattr(Adapter, "tell_solution", lambda a, z: (told.append(z), tell(a, z)))
    monkeypatch.setattr(TUNING, "separate_process_entries", 0 if apart else math.inf)
    result = bs.select(data, "y", size=3, start=POOR, solver=solver, **COLD)
    assert np.flatnonzero(told[0] > 0.5).tolist() == [5, 6, 7]
    assert result.status == "optimal"
    refits = np.minimum.accumulate([rss(data, data.columns[:-1][z > 0.5]) for z in told])
    traced = dict.fromkeys(point.incumbent for point in result.trace[:-1])
    assert list(traced) == pytest.approx(list(dict.fromkeys(refits)))


@pytest.mark.slow
@pytest.mark.sampled
@pytest.mark.parametrize("presolve", [False, True])
@pytest.mark.parametrize("solver", SOLVERS)
def test_incumbents_and_bounds_arrive_while_the_solver_runs(solver, presolve, monkeypatch):
    """The solver is held at each piece of news, until the user has been told of it."""
    need(solver)
    shown, heard, arrived = [], [], threading.Condition()
    data, tell_solution, tell_bound = table(40, 14, 1), Adapter.tell_solution, Adapter.tell_bound

    def show(update):
        with arrived:
            shown.append(update)
            arrived.notify_all()

    def hold_solution(self, z):
        tell_solution(self, z)
        if len(z) == 14:  # presolve has left every term in
            value = rss(data, data.columns[:-1][z > 0.5]) * (1 + 1e-9)
            with arrived:
                heard.append(arrived.wait_for(lambda: shown and shown[-1].incumbent <= value, 5))

    def hold_bound(self, bound):
        with arrived:
            is_news, count = bound > self.bound and shown, len(shown)
            tell_bound(self, bound)
            assert not is_news or arrived.wait_for(lambda: len(shown) > count, 5)

    monkeypatch.setattr(Adapter, "tell_solution", hold_solution)
    monkeypatch.setattr(Adapter, "tell_bound", hold_bound)
    start = [f"x{term}" for term in range(7, 14)]
    keywords = COLD | {"presolve": presolve, "solver": solver, "progress": show, "start": start}
    formulation = "normal_equations" if solver == "highs" else "big_m"
    result = bs.select(data, "y", size=7, formulation=formulation, **keywords)
    assert result.status == "optimal" and heard and all(heard)
    assert len({point.bound for point in result.trace}) > 2
    assert all(point.bound <= result.best.rss * (1 + 1e-9) for point in result.trace)


def test_thinning_the_trace_loses_no_incumbent():
    trace = Trace(0.0, None, None)
    for step in range(9000):
        trace.report(Progress(3, 1000.0 - step // 10, step / 1000))
    assert {point.incumbent for point in trace.points} == set(range(101, 1001))
    assert len(trace.points) <= 900 + 400


@pytest.mark.parametrize("solver", ["bnb", "highs"])
@pytest.mark.parametrize("question", [{"size": 3}, {}, {"max_size": 3, "cv": 3}])
def test_a_poor_start_does_not_change_the_answer(solver, question):
    data = table()
    result = bs.select(data, "y", solver=solver, start=POOR, warm_start=False, **question)
    assert result.status == "optimal" and result.options["start"] == tuple(POOR)
    assert result.best.terms == bs.select(data, "y", **question).best.terms


@pytest.mark.parametrize("route", [bnb, as_written])
def test_a_start_does_not_displace_the_heuristics(route, monkeypatch):
    calls, warm_start = [], route.warm_start
    monkeypatch.setattr(route, "warm_start", lambda search: calls.append(warm_start(search)))
    bs.select(table(60, 50 if route is bnb else 8), "y", size=3, start=POOR, presolve=route is bnb)
    assert len(calls) == 1


@pytest.mark.parametrize("solver", ["bnb", "highs"])
def test_without_time_a_lone_start_is_the_answer(solver):
    keywords = {"solver": solver, "start": POOR, "warm_start": False, "time_limit": 1e-9}
    result = bs.select(table(), "y", size=3, **keywords)
    assert (list(result.best.terms), result.status) == (POOR, "time_limit")


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"start": ["x0", "X1"]}, "no term 'X1'; did you mean 'x1'"),
        ({"start": ["x0", "x1"], "exclude": ["x1"]}, "'x1' cannot be in a model"),
        ({"start": [None]}, "start takes names of terms"),
        ({"start": "x0", "size": 2}, "of size 1, but the search is for size 2"),
        ({"start": POOR, "max_size": 2, "cv": 3}, "of size 3, but the search is for sizes 0 to 2"),
        ({"start": POOR, "include": ["x0"]}, "breaks a rule: x0 is included"),
        ({"start": POOR, "constraints": [({"x0": 1}, 1, 2)]}, "no coefficients that meet"),
    ],
)
def test_a_start_that_is_not_permitted_is_refused(keywords, message):
    with pytest.raises(InputError, match=message):
        bs.select(table(), "y", **keywords)


def test_a_study_takes_no_start():
    with pytest.raises(InputError, match="start belongs to select"):
        bs.stability(table(), "y", start=POOR)


def test_the_command(tmp_path, capsys):
    table().to_csv(path := tmp_path / "table.csv", index=False)
    flags = ["-y", "y", "--size", "3", "--no-presolve", "--no-warm-start", "--json", "--start"]
    assert commands.run(["select", str(path), *flags, ",".join(POOR)]) == 0
    record = json.loads(capsys.readouterr().out)
    assert (record["options"]["start"], record["options"]["presolve"]) == (POOR, False)
    assert record["trace"][0]["incumbent"] == pytest.approx(rss(table(), POOR))
    assert commands.run(["select", str(path), *flags, "x0"]) == 2
    assert "--start is a model of size 1" in capsys.readouterr().err


@pytest.mark.slow
def test_scip_survives_many_solves_in_one_process():
    """Each has a thread of its own, and SCIP's nonlinear solver has room for only 64."""
    need("scip")
    data = table(12, 2, 1)
    for _ in range(70):
        keywords = COLD | {"presolve": False, "solver": "scip", "formulation": "big_m"}
        assert bs.select(data, "y", size=1, **keywords).status == "optimal"
