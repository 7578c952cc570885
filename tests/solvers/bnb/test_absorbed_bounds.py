"""The bounds for a family with an absorbed factor, each held against what it bounds."""

import numpy as np
import pytest
from scipy.optimize import brentq

import bestsubset as bs
from bestsubset.design.coding import model_matrix
from bestsubset.search.goal import Goal, Incumbents
from bestsubset.search.interface import Search
from bestsubset.selection.options import SelectionOptions, make_problem
from bestsubset.solvers.bnb.cutoffs import Cutoffs
from bestsubset.solvers.bnb.frontier import lowest_by_size, root_subtrees
from bestsubset.solvers.bnb.generic import GenericEngine
from bestsubset.solvers.bnb.glm import minorant
from tests.campaign import likelihoods
from tests.design.test_absorption import panel

both_families = pytest.mark.parametrize("family", ["binomial", "poisson"])


@pytest.fixture(autouse=True)
def absorbing(monkeypatch):
    monkeypatch.setattr(model_matrix, "MOST_DUMMIES", 5)


@pytest.mark.slow
@both_families
def test_every_model_is_covered_after_each_step(family):
    candidates = bs.CandidateSet(panel(family, rows=140), "y", family=family, include=["firm"])
    problem, goal = make_problem(candidates, SelectionOptions()), Goal((2, 3, 4, 5))
    models = likelihoods.every_model(candidates.with_dummies(), family, goal.sizes)
    search = Search(problem, goal, Incumbents(problem, goal))
    cutoffs = Cutoffs(search)
    for root in root_subtrees(search, cutoffs.add_rank_up_to):
        engine, more = GenericEngine(search, cutoffs, root), True
        while more:
            cutoffs.refresh()
            more = engine.advance()
            lower = lowest_by_size(engine.open_bounds(), cutoffs.sizes) * cutoffs.unit
            for size in range(root.smallest, root.largest + 1):
                bound = min(lower[size], search.incumbents.by_size[size].cutoff)
                assert bound <= models[size][0].objective * (1 + 1e-8)
    assert engine.nodes > 10


@both_families
@pytest.mark.parametrize(("room", "misfit"), [(10.0, 0.0), (0.0, 1e-3)])
def test_no_row_moves_past_its_radius(family, room, misfit):
    """With one slope, the ends of its range are known. `misfit` spoils the levels' effects."""
    table = panel(family, rows=4000, firms=40, columns=2)[["x0", "firm", "y"]]
    candidates = bs.CandidateSet(table, "y", family=family, include=["firm"])
    problem = make_problem(candidates, SelectionOptions())
    data, loss, codes = problem.data, problem.family, problem.data.absorbed.codes
    best = problem.full_likelihood.linear_predictor(data)
    middle = best + misfit * (-1.0) ** codes
    highest = loss.errors(data.y, middle).sum() + room

    def with_best_effects(change):
        predictor = best + change * data.x[:, 0]
        for _ in range(20):
            scores = np.bincount(codes, data.y - loss.mean(predictor))
            predictor += (scores / np.bincount(codes, loss.information(predictor)))[codes]
        return predictor

    radii = minorant._radii(problem, loss, middle, highest)
    for end in (-0.5, 0.5):
        change = brentq(lambda c: loss.errors(data.y, with_best_effects(c)).sum() - highest, 0, end)
        shares = np.abs(with_best_effects(change) - middle) / radii
        assert (0 if misfit else 0.7) < shares.max() <= 1


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("is_aliased", [False, True])
def test_two_branches_have_the_ranks_and_the_floor_of_the_dummies(family, is_aliased):
    table = panel(family, columns=3)
    if is_aliased:
        table["x2"] = table.groupby("firm").x2.transform("first")
    candidates = bs.CandidateSet(table, "y", family=family)
    ours, theirs = (
        make_problem(c, SelectionOptions()) for c in (candidates, candidates.with_dummies())
    )
    assert len(ours.branches) == 2
    assert ours.is_full_rank == theirs.is_full_rank == (not is_aliased)
    assert ours.highest_ranks.tolist() == theirs.widths.tolist()
    assert ours.lowest_deviance == pytest.approx((theirs.full_likelihood or theirs.full).objective)


@pytest.mark.slow
@pytest.mark.sampled
@both_families
@pytest.mark.parametrize("seed", range(4))
def test_a_term_that_adds_no_rank_is_charged_nothing(family, seed):
    table = panel(family, rows=140, seed=seed).assign(copy=lambda rows: rows.x0)
    table["x4"] = table.groupby("firm").x4.transform("first")
    keywords = {"family": family, "include": ["firm"], "dispersion": 1}
    every = bs.all_subsets(table, "y", **keywords).groupby("size").bic.min()
    result = bs.select(table, "y", criterion="bic", warm_start=False, **keywords)
    assert [fit.bic for fit in result.contenders] == pytest.approx(every.tolist())


@pytest.mark.slow
@pytest.mark.parametrize("include", [[], ["firm"]])
def test_a_column_that_is_constant_within_levels_costs_few_nodes(include):
    table = panel("binomial", rows=500, firms=50, columns=10)
    keywords = {"family": "binomial", "include": include, "threads": 1, "warm_start": False}
    varying = bs.select(table, "y", **keywords)
    table["x9"] = table.groupby("firm").x9.transform("first")
    constant = bs.select(table, "y", **keywords)
    assert {fit.status for fit in constant.contenders} == {"optimal"}
    assert constant.nodes < 3 * varying.nodes


@both_families
def test_a_minorant_never_has_other_ranks_than_the_deviance(family):
    """It leaves out the level with no events, where alone this column varies."""
    table = panel(family, rows=6000, firms=40, columns=7, settled=True)
    for varies in (True, False):
        table["x6"] *= (table.firm == "f00003") * varies
        table["x6"] += table.firm == "f00005"
        candidates = bs.CandidateSet(table, "y", family=family, include=["firm"])
        problem, goal = make_problem(candidates, SelectionOptions()), Goal((4,))
        search = Search(problem, goal, Incumbents(problem, goal))
        best = search.incumbents.offer(candidates.support_of(["x0", "x1", "firm", "year"]))
        assert (minorant.minorant(search, best.objective) is None) == varies
