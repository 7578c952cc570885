"""The engine for logistic and Poisson models, against a brute force of its own."""

import math
from collections import Counter
from unittest import mock

import numpy as np
import pytest
from scipy import optimize, special

import bestsubset as bs
from bestsubset.heuristics.warm_start import warm_start
from bestsubset.losses import FAMILIES
from bestsubset.search.goal import Goal, Incumbents
from bestsubset.search.interface import Search
from bestsubset.selection.options import build_problem
from bestsubset.solvers.bnb.cutoffs import Cutoffs
from bestsubset.solvers.bnb.frontier import root_subtrees
from bestsubset.solvers.bnb.glm import engine, minorant
from bestsubset.solvers.bnb.tuning import TUNING
from tests.campaign import attempts as campaign
from tests.campaign import likelihoods

both_families = pytest.mark.parametrize("family", ["binomial", "poisson"])


def simulated(family, rows, width, seed, strength=0.6):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, width)) + 0.5 * rng.normal(size=(rows, 1))
    eta = strength * (x[:, 0] - x[:, 1] + 0.5 * x[:, 2])
    y = rng.poisson(np.exp(eta)) if family == "poisson" else rng.random(rows) < special.expit(eta)
    return x, y.astype(float)


def search_for(candidates, goal, **keywords):
    problem = build_problem(candidates, None, keywords, size=1)[2]
    return Search(problem, goal, Incumbents(problem, goal))


def check_every_bound(search, models):
    """After each piece of work, no open node's bound passes the best of its models.

    Returns how many bounds came within 1% of it, and how many there were.
    """
    cutoffs, counts = Cutoffs(search), Counter()
    every = {frozenset(m.support): m.objective for own in models.values() for m in own}
    for root in root_subtrees(search, cutoffs.add_rank_up_to):
        walker, more = engine.GlmEngine(search, cutoffs, root), True
        while more:
            cutoffs.refresh()
            top = int(walker._tree["depth"])
            with mock.patch.object(TUNING, "slice_work", 1.0):
                more = walker.advance()
            node = walker._subtree(top)
            chosen = set(node.chosen.tolist())
            allowed = chosen | set(node.free.tolist())
            for size, lower in enumerate(node.lower * cutoffs.unit, node.smallest):
                own = (v for s, v in every.items() if len(s) == size and chosen <= s <= allowed)
                if (least := min(own, default=math.inf)) < math.inf:
                    assert lower <= least * (1 + 1e-8) + 1e-9
                    counts.update(all=1, tight=int(lower > least * 0.99))
    return counts


@pytest.mark.slow
@both_families
def test_no_node_is_given_too_high_a_bound(family):
    counts = Counter()
    for seed in range(16):
        case = likelihoods.problem(family, seed, "bnb")
        limits = {
            name: case.keywords[name] for name in ("ridge", "bounds") if name in case.keywords
        }
        search = search_for(case.candidates, Goal(tuple(case.models)), **limits)
        counts += check_every_bound(search, case.models)
    assert counts["tight"] > 20


@pytest.mark.slow
@both_families
@pytest.mark.parametrize("distance", [1e-6, 1e-8])
def test_what_tells_near_copies_apart_is_kept(family, distance):
    x, y = simulated(family, 80, 6, 2, strength=1.0)
    x[:, 0] = x[:, 4] + distance * x[:, 0]
    candidates = bs.CandidateSet(x, y, family=family)
    models = likelihoods.every_model(candidates, family, range(7))
    search = search_for(candidates, Goal(tuple(models)))
    assert check_every_bound(search, models)["tight"]
    assert search.incumbents.by_size[3].top()[0].support == models[3][0].support == (0, 1, 4)


@pytest.mark.slow
@pytest.mark.sampled
@both_families
@pytest.mark.parametrize(("ridge", "limit"), [(0.1, None), (0.0, 0.4), (0.02, 0.6)])
def test_the_relaxation_of_wide_data(family, ridge, limit):
    candidates = bs.CandidateSet(*simulated(family, 30, 20, 3), family=family)
    keywords = {"ridge": ridge} | ({"bounds": (-limit, limit)} if limit else {})
    bounds = limit and [(-limit, limit)] * 20
    models = likelihoods.every_model(candidates, family, [2], ridge, bounds)
    search = search_for(candidates, Goal((2,)), **keywords)
    with mock.patch.object(
        TUNING, "widest_glm_node", 0
    ):  # which leaves no other bound above the leaves
        counts = check_every_bound(search, models)
    assert counts["tight"] and counts["all"] < 4 * 190
    assert search.incumbents.by_size[2].top()[0].support == models[2][0].support


@pytest.mark.slow
@both_families
def test_the_minorant_lies_under_the_deviance_and_close_to_it(family):
    x, y = simulated(family, 3000, 6, 5, strength=0.15)
    candidates = bs.CandidateSet(x, y, family=family, offset=np.linspace(-1, 0, 3000))
    search = search_for(candidates, Goal((3,)))
    warm_start(search)
    models = likelihoods.every_model(candidates, family, range(7))
    highest = models[6][0].objective + 60
    with mock.patch.object(TUNING, "minorant_terms", 0):
        lower = minorant.minorant(search, highest)
        found = bs.select(candidates, criterion="aic", nbest=5, dispersion=1)
        listed = bs.select(candidates, criterion="aic", within=40, dispersion=1, warm_start=False)
    near = [model for own in models.values() for model in own if model.objective <= highest]
    gaps = [model.objective - lower.evaluate(model.support).objective for model in near]
    assert len(gaps) > 10 and min(gaps) >= 0 and max(gaps) < 30
    # At any coefficients too, out to where the deviance reaches `highest`.
    design, rng = np.column_stack([np.ones(3000), x]), np.random.default_rng(0)

    def deviance(eta):
        return likelihoods.deviance(family, y, np.ones(3000), eta + candidates.data.offset)

    middle = optimize.minimize(lambda b: deviance(design @ b) / 3000, np.zeros(7)).x
    for way in [*rng.normal(size=(20, 7)), *np.eye(7), *-np.eye(7)]:
        reach = optimize.brentq(
            lambda t, way=way: deviance(design @ (middle + t * way)) - highest, 0, 2
        )
        eta = design @ (middle + reach * way)
        assert lower.data.weights @ np.square(lower.data.y - eta) <= highest
    ranked = likelihoods.ranked_values(candidates, family, models, "aic")
    assert [fit.aic for fit in found.top] == pytest.approx([value for _, value in ranked[:5]])
    expected = [value for _, value in ranked if value <= ranked[0][1] + 40]
    assert listed.complete and [fit.aic for fit in listed.top] == pytest.approx(expected)


@both_families
def test_a_rows_least_curvature_holds_over_its_whole_range(family):
    loss, rng = FAMILIES[family], np.random.default_rng(0)
    at, low, width = rng.normal(0, 3, 500), rng.normal(0, 3, 500), rng.uniform(0, 4, 500)
    cumulant = np.exp if family == "poisson" else lambda eta: np.logaddexp(0, eta)
    curvatures = minorant.least_curvatures(loss, at, low, low + width)
    for t in low + np.linspace(0, 1, 9)[:, None] * width - at:
        rise = cumulant(at + t) - cumulant(at) - loss.mean(at) * t
        assert (rise >= curvatures * t**2 / 2 - 1e-9).all()


@both_families
@pytest.mark.filterwarnings("error")
def test_a_range_so_wide_that_the_variance_underflows_has_no_curvature(family):
    reach = np.array([720.0, 800.0])
    assert not minorant.least_curvatures(FAMILIES[family], np.zeros(2), -reach, reach).any()


@pytest.mark.slow
@pytest.mark.sampled
@both_families
@pytest.mark.parametrize(("solver", "count"), [("bnb", 24), ("highs", 8)])
def test_a_slice_of_the_campaign(family, solver, count):
    draw = {family: lambda seed: likelihoods.problem(family, seed, solver)}
    with mock.patch.dict(campaign.FAMILIES, draw):
        attempts = [campaign.attempt(seed, family) for seed in range(100, 100 + count)]
    assert [line for _, _, wrong in attempts for line in wrong] == []


@pytest.mark.slow
def test_very_many_separating_models_are_not_all_fitted():
    x, y = simulated("binomial", 24, 30, 0)
    x[:, :2] = np.random.default_rng(1).normal(size=(24, 2))
    result = bs.select(x, y, family="binomial", criterion="aic", warm_start=False, threads=1)
    assert result.best.status == "optimal" and result.best.deviance < 1e-9
