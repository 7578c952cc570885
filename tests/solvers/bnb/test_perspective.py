"""The perspective bound without ridge, held at every node against brute force."""

from collections import Counter
from functools import cache
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from scipy import optimize

import bestsubset as bs
from bestsubset.losses import FAMILIES
from bestsubset.losses.objective import Objective
from bestsubset.search.goal import Goal, Incumbents
from bestsubset.search.interface import Search
from bestsubset.selection.options import SelectionOptions, make_problem
from bestsubset.solvers.bnb.cutoffs import Cutoffs
from bestsubset.solvers.bnb.frontier import root_subtrees
from bestsubset.solvers.bnb.glm import charges, engines, node_design, perspective, quadratics
from bestsubset.solvers.bnb.glm.curvature import secant_curvatures
from bestsubset.solvers.bnb.glm.engine import GlmEngine
from bestsubset.solvers.bnb.tuning import TUNING
from tests.campaign import attempts as campaign
from tests.campaign import curvature, likelihoods
from tests.solvers.bnb.test_likelihood import both_families, search_for, simulated
from tests.support import code_paths


@both_families
def test_a_secant_curvature_holds_over_its_range_and_is_the_largest_that_does(family):
    mpmath = pytest.importorskip("mpmath")
    rng, objective = np.random.default_rng(0), Objective(FAMILIES[family])
    at = rng.normal(0, 8, 60)
    low = at + rng.normal(size=60) * 10 ** rng.uniform(-5, 2.5, 60)
    high = low + 10 ** rng.uniform(-5, 2.5, 60)
    cumulant = mpmath.exp if family == "poisson" else lambda eta: mpmath.log1p(mpmath.exp(eta))
    with mpmath.workdps(60):
        for found, eta, *ends in zip(
            secant_curvatures(objective, at, low, high), at, low, high, strict=True
        ):
            value, slope, variance = mpmath.diffs(cumulant, mpmath.mpf(eta), 2)
            moves = [mpmath.mpf(end) - eta for end in np.linspace(*ends, 9)]
            least = min(2 * (cumulant(eta + t) - value - slope * t) / t**2 for t in moves)
            assert found <= least
            assert found >= 0.99 * min(least, variance) or max(map(abs, moves)) > 300
    assert not secant_curvatures(objective, at, low - np.inf, high).any()


def farthest_predictors(candidates, family, problem, support, cutoff):
    """The model's best predictor, and some at which its deviance has risen to the cutoff."""
    data, fit = candidates.data, problem.maximum_likelihood(support)
    best = fit.linear_predictor(data)
    design = np.column_stack([np.ones((data.rows, int(data.intercept))), data.x[:, fit.columns]])

    def excess(step, way):
        return likelihoods.deviance(family, data.y, data.row_weights, best + step * way) - cutoff

    if fit.separated.any() or not design.size or excess(0.0, best) >= 0:
        return
    yield best
    weights = data.row_weights * FAMILIES[family].information(best)
    inverse = np.linalg.pinv(design.T @ (weights[:, None] * design), 1e-12)
    leverages = np.einsum("ij,jk,ik->i", design, inverse, design)
    for row in (leverages.argmax(), 0):
        way = design @ inverse @ design[row] / (leverages[row] + 1e-300)
        for end in (-30.0, 30.0):
            if 0 < excess(end, way) < np.inf:
                yield best + optimize.brentq(excess, 0, end, (way,)) * 0.999 * way


@cache
def brute_force(seed):
    _, family, candidates = curvature.candidates_for(seed)
    by_size = likelihoods.every_model(candidates, family, range(len(candidates.terms) + 1))
    return [model for own in by_size.values() for model in own]


def check_every_node(seed):
    """No step loses a model under its cutoff, bounds it too high, or leaves it out of range."""
    rng, family, candidates = curvature.candidates_for(seed)
    problem = make_problem(candidates, SelectionOptions())
    sizes, rows = tuple(range(problem.terms + 1)), candidates.data.rows
    models = brute_force(seed)
    criterion = problem.criterion(str(rng.choice(["aic", "bic", "ebic"])), rows)
    goal = Goal(sizes, criterion, 6) if rng.random() < 0.7 else Goal(sizes[2:5], nbest=3)
    search, counts = Search(problem, goal, Incumbents(problem, goal)), Counter()
    for model in models:
        search.incumbents.offer(model.support)
    cutoffs, wanted = Cutoffs(search), []
    for model in models:
        if (size := len(model.support)) in goal.sizes:
            value = search.incumbents.ranking(goal, size).cutoff
            cutoff = float(goal.tying_objective(value, model.rank, size))
            if model.objective <= cutoff * (1 + 1e-11) < np.inf:
                points = farthest_predictors(candidates, family, problem, model.support, cutoff)
                wanted.append((set(model.support), model.objective, list(points)))

    def holds(node, terms):
        chosen = set(node.chosen.tolist())
        is_size = node.smallest <= len(terms) <= node.largest
        return is_size and chosen <= terms <= chosen | set(node.free.tolist())

    open_nodes = root_subtrees(search, cutoffs.add_rank_up_to)
    with code_paths.watching(code_paths.COUNTING_TERMS):
        while open_nodes:
            node = open_nodes.pop()
            engine = perspective.PerspectiveEngine(search, cutoffs, node)
            engine.advance()
            children = engine.rest()
            counts.update(closed=not children)
            for terms, objective, predictors in wanted:
                if not holds(node, terms):
                    continue
                homes = [child for child in children if holds(child, terms)]
                assert len(homes) == 1, "a model is lost"
                lower = homes[0].lower[len(terms) - homes[0].smallest] * cutoffs.unit
                assert lower <= objective * (1 + 1e-9) + 1e-9, "a bound is too high"
                counts.update(tight=int(lower > objective - 0.5))
                if (region := homes[0].region) is not None:
                    for eta in predictors:
                        assert ((region.low <= eta) & (eta <= region.high)).all(), "out of range"
                        counts.update(points=1)
            open_nodes += [child for child in children if child.retry is None]
    return counts


@pytest.mark.slow
def test_no_node_loses_a_model_of_interest():
    counts = sum(map(check_every_node, range(len(curvature.OWN_KINDS))), Counter())
    assert min(counts["closed"], counts["tight"], counts["points"]) > 3


def root_engine(search):
    cutoffs = Cutoffs(search)
    root = root_subtrees(search, cutoffs.add_rank_up_to)[0]
    return perspective.PerspectiveEngine(search, cutoffs, root), root, cutoffs


@both_families
def test_first_ranges_that_are_guessed_too_short_are_not_accepted(family):
    """A rare column's rows lose their curvature much sooner than a typical row does."""
    x, y = simulated(family, 2000, 3, 0, strength=0.05)
    x[:, 2], y[:8] = np.arange(2000) < 8, np.arange(8) < 1
    x[:, :2] = np.sign(x[:, :2])
    candidates = bs.CandidateSet(x, y, family=family)
    search = search_for(candidates, Goal((3,)))
    engine, root, cutoffs = root_engine(search)
    cutoff = search.problem.maximum_likelihood((0, 1, 2)).objective + 30
    cutoffs.table[3] = cutoff / cutoffs.unit
    region = engine._begin(root)[0].region
    points = list(farthest_predictors(candidates, family, search.problem, (0, 1, 2), cutoff))
    assert min(eta[0] for eta in points) < -10
    assert all(((region.low <= eta) & (eta <= region.high)).all() for eta in points)


def test_no_stratum_is_charged_for_an_aliased_column():
    x, y = simulated("poisson", 120, 3, 0)
    table = pd.DataFrame(x).add_prefix("x")
    table["town"] = pd.Categorical(np.arange(120) % 6)
    table["county"] = pd.Categorical(np.arange(120) % 3)
    candidates = bs.CandidateSet(table, y, family="poisson", include=["town", "county"])
    problem = make_problem(candidates, SelectionOptions())
    goal = Goal((2, 3, 4, 5), problem.criterion("bic", 120), 3)
    search = Search(problem, goal, Incumbents(problem, goal))
    models = likelihoods.every_model(candidates, "poisson", goal.sizes)
    for own in models.values():
        search.incumbents.offer(own[0].support)
    engine, root, cutoffs = root_engine(search)
    strata = engine._strata(root, root.free, np.ones(3, int))
    value = search.incumbents.by_criterion.cutoff
    expected = [goal.tying_objective(value, models[size][0].rank, size) for size in strata.sizes]
    assert strata.cutoffs * cutoffs.unit == pytest.approx(np.array(expected))


@pytest.mark.parametrize(("distance", "is_exact"), [(0.0, True), (1e-6, False), (1e-10, False)])
def test_only_an_exact_dependence_is_reduced_to_a_basis(distance, is_exact):
    x, y = simulated("binomial", 200, 6, 0)
    x[:, 5] = x[:, 3] + x[:, 4]  # which keeps the problem from being of full rank
    x[:, 1] = 3 * x[:, 0] + distance * x[:, 1]
    search = search_for(bs.CandidateSet(x, y, family="binomial"), Goal((3,)))
    design = node_design.node_design(search.problem, root_engine(search)[1], np.ones(200, bool))
    if is_exact:
        assert sorted(design.terms) == list(range(6))
        assert sorted(np.count_nonzero(design.groups, axis=1)) == [2, 3]
        assert len(design.basis) == 5
    else:
        assert design.columns.tolist() == [0, 1]


def _too_curved(objective, predictor, low, high):
    return objective.loss.information(predictor)


def _too_short(self, found, lengths, gap, ranges=quadratics.Deviance.ranges):
    return ranges(self, found, lengths, gap / 2)


def _groups_overcharged(constant, products, matrix, tau, *others, charge=charges.Charge):
    return charge(constant + 0.5 * tau**2 * others[-1].any(), products, matrix, tau, *others)


def _surplus_doubled(*fields, charge=charges.Charge):
    return charge(*fields[:5], 2 * fields[5], fields[6])


def _reference_ignored(found, charge, widths, weights, groups, rises=perspective.rises):
    return rises(found, charge, widths, weights, 0 * groups)


def _too_sure(*arguments, rises=perspective.rises):
    return tuple(1.5 * rise for rise in rises(*arguments))


@pytest.mark.slow
@pytest.mark.parametrize(
    "fault",
    [
        (quadratics, "secant_curvatures", _too_curved),
        (quadratics.Deviance, "ranges", _too_short),
        (perspective, "rises", _too_sure),
        (charges, "Charge", _groups_overcharged),
        (charges, "Charge", _surplus_doubled),
        (perspective, "rises", _reference_ignored),
        (node_design, "_inherited", lambda known, is_present: known),
    ],
)
def test_a_broken_bound_is_caught(fault):
    message = "a model is lost|a bound is too high|out of range"
    with mock.patch.object(*fault), pytest.raises(AssertionError, match=message):
        for seed in range(4 * len(curvature.KINDS)):
            check_every_node(seed)


@pytest.mark.slow
def test_a_slice_of_the_campaign():
    attempts = [campaign.attempt(seed, "curvature") for seed in range(18, 23)]
    assert [line for _, _, wrong in attempts for line in wrong] == []
    paths = Counter(path for _, outcomes, _ in attempts for path in outcomes)
    for path in ("a count of terms without ridge", "an exact group in a count"):
        assert paths[f"ran {path}"]


@pytest.mark.slow
@both_families
def test_the_plain_call_needs_far_fewer_nodes(family, monkeypatch):
    x, y = simulated(family, 700, 40, 0, strength=0.4)
    keywords = {"family": family, "criterion": "aic", "threads": 1, "dispersion": 1}
    counted = bs.select(x, y, **keywords)
    monkeypatch.setattr(TUNING, "perspective_terms", np.inf)
    plain = bs.select(x, y, **keywords)
    assert counted.best.status == plain.best.status == "optimal"
    assert counted.best.terms == plain.best.terms
    assert counted.nodes < plain.nodes / 3


def test_lengths_in_single_precision_are_never_too_short():
    x, y = simulated("binomial", 300, 8, 0)
    x[:, 1] = x[:, 0] + 1e-2 * x[:, 1]
    search = search_for(bs.CandidateSet(x, y, family="binomial"), Goal((3,)))
    design = node_design.node_design(search.problem, root_engine(search)[1], np.ones(300, bool))
    deviance, start = quadratics.Deviance(search.problem, 1.0, design), np.zeros(300)
    found = perspective.ellipsoid(deviance.quadratic(start, deviance.curvatures(start)))
    whitened, exact = deviance.whitened(found), np.linalg.norm(found.root.T @ design.values, axis=0)
    assert whitened.values.dtype == np.float32
    assert (exact <= whitened.lengths).all() and (whitened.lengths < 1.02 * exact).all()


@pytest.mark.slow
@both_families
@pytest.mark.parametrize("trouble", ["heavy tails", "rare columns", "dummies", "near-copy"])
def test_ordinary_troubles_leave_the_bound_on(family, trouble, monkeypatch):
    """The bound at the first branch is well above that of the fit of all terms."""
    monkeypatch.setattr(TUNING, "perspective_gap_share", np.inf)
    x, y = simulated(family, 1500, 40, 0, strength=0.4)
    rng = np.random.default_rng(0)
    if trouble == "heavy tails":
        x[:, 5:20] = rng.standard_t(1.5, (1500, 15))
    elif trouble == "rare columns":  # the first has no events
        x[:, 5:15] = rng.random((1500, 10)) < 0.005
        y[x[:, 5] > 0] = 0
    elif trouble == "dummies":
        x[:, 5:29] = np.eye(8)[rng.integers(8, size=(1500, 3))].reshape(1500, -1)
    else:
        x[:, 6] = x[:, 5] + 1e-7 * x[:, 6]
    problem = make_problem(bs.CandidateSet(x, y, family=family), SelectionOptions())
    goal = Goal(tuple(range(41)), problem.criterion("bic", 1500))
    search = Search(problem, goal, Incumbents(problem, goal))
    search.incumbents.offer(range(3))
    engine, node, cutoffs = root_engine(search)
    while node.region is None or node.region.prospect is None:
        if not (children := engine._children(node)) or not len(children[0].lower):
            return  # it is proved without a branch
        node = children[0]
        if len(node.free) < TUNING.kept_perspective_terms:
            return  # it has settled nearly every term
        assert node.retry is None
    full = problem.maximum_likelihood(tuple(range(40))).objective
    bound, cutoff = node.lower[3 - node.smallest] * cutoffs.unit, cutoffs.table[3, 0] * cutoffs.unit
    assert bound > full + (cutoff - full) / 3


def test_a_guess_at_the_work_doubles_with_each_level_but_not_for_strong_terms():
    def guess(levels, strong=0):
        costs = np.append(np.full(strong, 50.0), np.zeros(60))
        return perspective.Prospect(1.0, 0.9 * levels - 0.01, costs).guessed_seconds()

    assert [guess(3), guess(10), guess(10, strong=7)] == [7, 1023, 14]


def test_the_bound_is_tried_again_once_a_much_better_model_is_known():
    candidates = bs.CandidateSet(*simulated("binomial", 400, 40, 0, 1.5), family="binomial")
    search = search_for(candidates, Goal((3,)))
    search.incumbents.offer([10, 11, 12])
    engine, root, cutoffs = root_engine(search)
    postponed = engine._postponed(root)
    assert isinstance(engines.start(search, cutoffs, postponed), GlmEngine)
    search.incumbents.offer([0, 1, 2])
    cutoffs.refresh()
    assert isinstance(engines.start(search, cutoffs, postponed), perspective.PerspectiveEngine)


@pytest.mark.parametrize("seed", range(4))
def test_near_copies_beside_an_exact_dependence_leave_the_drop_bound_whole(seed):
    x, y = simulated("binomial", 400, 10, seed)
    x[:, 4] = x[:, 3] + 1e-4 * x[:, 4]
    x[:, 9] = 0.3 * x[:, 0] + 0.7 * x[:, 7]
    problem = make_problem(bs.CandidateSet(x, y, family="binomial"), SelectionOptions())
    goal = Goal((5,))
    search = Search(problem, goal, Incumbents(problem, goal))
    search.incumbents.offer(range(5))
    cutoffs = Cutoffs(search)
    engine = GlmEngine(search, cutoffs, root_subtrees(search, -1)[0])
    with mock.patch.object(TUNING, "slice_work", 1.0):
        while not engine.nodes:
            engine.advance()
    full = problem.maximum_likelihood(tuple(range(10))).objective
    assert full - 2 < engine.open_bounds()[0][1][0] * cutoffs.unit <= full
