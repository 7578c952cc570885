"""No fixing and no cut may lose a model under the cutoff. Nothing here has a warm start."""

import itertools
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import bestsubset as bs
from bestsubset.errors import InputError
from bestsubset.losses.absolute import AbsoluteLoss
from bestsubset.losses.squared import SquaredLoss
from bestsubset.presolve import covers
from bestsubset.presolve.coefficient_bounds import coefficient_box
from bestsubset.presolve.cuts import Cuts
from bestsubset.presolve.dual_sets import DualCovers
from bestsubset.presolve.fixing import fixed, reduce
from bestsubset.presolve.relaxation import relaxation_of
from bestsubset.presolve.subproblem import Subproblem
from bestsubset.search.deadline import Deadline
from bestsubset.search.goal import Goal, Incumbents
from bestsubset.search.tuning import TUNING
from bestsubset.selection.options import build_problem
from tests.campaign import likelihoods
from tests.solvers.mip.checks import true_values, with_limits
from tests.support.problems import NASTY, ORDINARY, make_problem, random_problem


def check_cuts(problem, values, count):
    """With the cutoff at the `count` best of `values`. Returns the cuts, if any were needed."""
    good = sorted((value, support) for support, value in values.items() if value < np.inf)[:count]
    if not good:
        return None
    size, cutoff = len(good[0][1]), good[-1][0] * (1 + 1e-7) + 1e-9 * bool(problem.family)
    left, floor, relaxation = reduce(Subproblem.of(problem, size), cutoff, Deadline())
    assert floor <= good[0][0] * (1 + 1e-7) + 1e-9
    kept = np.array([np.isin(left.terms, support) for _, support in good])
    assert [left.support(z) for z in kept] == [support for _, support in good]
    assert np.all(kept @ left.rules.T >= left.lower - 1e-8)
    if left.terms_left in (0, len(left.terms)):
        return None
    incumbents = Incumbents(problem, Goal((size,), nbest=10_000))
    cuts = Cuts(left, incumbents, lambda: cutoff, relaxation)
    assert cuts.separate_cuts(5000, Deadline())
    offered = {entry.support for entry in incumbents.by_size[size].top()}
    assert {left.support(z) for z in kept[~cuts.permit(kept)]} <= offered
    return cuts


@pytest.mark.slow
@pytest.mark.sampled
@pytest.mark.parametrize("kind", ORDINARY + NASTY)
def test_squared_loss(kind):
    for seed in range(8):
        problem = random_problem(seed, kind, 10, rules=seed % 2, extras=True)
        # Each size starts from the cuts of those before it.
        for size in (1 + seed % 3, 4 + seed % 3):
            check_cuts(problem, true_values(problem, size), 1 + seed % 3 * 4)


@pytest.mark.slow
@pytest.mark.sampled
@pytest.mark.parametrize("kind", ORDINARY)
@pytest.mark.parametrize("limits", [{"bounds": True}, {"loss": "absolute"}])
def test_bounds_and_the_absolute_loss(kind, limits):
    for seed in range(2):
        problem = with_limits(random_problem(seed, kind, 7, extras=True), seed, **limits)
        check_cuts(problem, true_values(problem, 2 + seed), 2 + seed)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_families(family):
    made = 0
    for seed in range(24):
        case = likelihoods.problem(family, seed, "highs")
        limits = {key: case.keywords[key] for key in ("ridge", "bounds") if key in case.keywords}
        problem = build_problem(case.candidates, None, limits, size=1)[2]
        for models in list(case.models.values())[:4]:
            values = {model.support: model.objective for model in models if model.support}
            made += len(check_cuts(problem, values, 1 + len(models) // 4) or ())
    assert made > 100


def wide(seed, **limits):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(14, 22)) + 0.5 * rng.normal(size=(14, 1))
    y = x[:, :3] @ [1.0, -1.0, 0.7] + 0.6 * rng.normal(size=14)
    return build_problem(x, y, limits, size=3)[2]


@pytest.mark.slow
@pytest.mark.parametrize("limits", [{"ridge": 0.2}, {"bounds": (-0.6, 0.9)}])
def test_gradient_cuts_alone_with_one_weight_for_most_terms(limits, monkeypatch):
    monkeypatch.setattr(covers.Covers, "cut", lambda *_: None)
    monkeypatch.setattr(TUNING, "dense_cut_terms", 0)
    monkeypatch.setattr(TUNING, "leading_cut_terms", 3)
    for seed in range(3):
        problem = wide(seed, **limits)
        values = {s: problem.evaluate(s).objective for s in itertools.combinations(range(22), 3)}
        assert 12 < len(check_cuts(problem, values, 12)) < len(values) / 8


def test_lifting_gives_every_good_set_a_whole():
    rng = np.random.default_rng(0)
    for enough in (3, 4) * 10:
        x = rng.normal(size=(12, 9)) + rng.normal(size=(12, 2)) @ rng.normal(size=(2, 9))
        x[:, 8] = x[:, 0] + x[:, 1] + 1e-4 * x[:, 8]
        y = rng.normal(size=12)
        room = rng.uniform(1.01, 2) * ((y @ x) ** 2 / np.square(x).sum(axis=0)).max()
        parts = covers.lift(x.T @ x, y @ x, room, enough)
        assert parts.min() == 12 // enough
        for size in (2, 3, 4):
            for some in map(list, itertools.combinations(range(9), size)):
                gain = y @ y - np.linalg.lstsq(x[:, some], y)[1][0]
                assert gain < room or parts[some].sum() >= 12


def test_lifted_covers_need_far_fewer_rows_than_plain_ones():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(60, 24)) + rng.normal(size=(60, 3)) @ rng.normal(size=(3, 24))
    problem = make_problem(x, x.sum(axis=1) + 6 * rng.normal(size=60))
    cutoff, counts = bs.select(problem.data.x, problem.data.y, size=5).best.rss, []
    for plain in (True, False):
        incumbents = Incumbents(problem, Goal((5,)))
        cuts = Cuts(Subproblem.of(problem, 5), incumbents, lambda: cutoff, plain=plain)
        assert cuts.separate_cuts(5000, Deadline())
        counts.append(len(cuts))
    assert counts[0] > 3 * counts[1]


def test_an_absolute_loss_is_bounded_closely_and_from_below():
    problem = with_limits(random_problem(1, "correlated", 7, extras=True), 0, loss="absolute")
    maker, every = DualCovers(Subproblem.of(problem, 3)), np.ones(7)
    for support, value in true_values(problem, 3).items():
        assert maker.cut(np.array(support), value * (1 + 1e-8), every) is None
        assert maker.cut(np.array(support), value * (1 - 1e-4), every) is not None


def test_a_fit_that_stops_early_gives_no_wrong_cut(monkeypatch):
    monkeypatch.setattr(TUNING, "dual_steps", 2)
    problem = with_limits(random_problem(1, "correlated", 7, extras=True), 0, loss="absolute")
    maker = DualCovers(Subproblem.of(problem, 3))
    for support, value in true_values(problem, 3).items():
        assert maker.cut(np.array(support), value * (1 + 1e-8), np.ones(7)) is None


def test_shared_cuts_hold_at_a_higher_cutoff_and_with_other_terms_open():
    for seed in range(4):
        problem = random_problem(seed, "correlated", 10)
        values = true_values(problem, 4)
        best, cutoff = min(values, key=values.get), sorted(values.values())[20]
        check_cuts(problem, values, 2)
        without = fixed(Subproblem.of(problem, 4), np.zeros(10, bool), np.arange(10) == best[0])
        Cuts(without, Incumbents(problem, Goal((4,))), lambda u=cutoff: u).separate_cuts(
            99, Deadline()
        )
        check_cuts(problem, values, 20)


def test_terms_that_no_row_tells_apart_have_enough_to_stand_for_them():
    problem = wide(0)
    cuts = Cuts(Subproblem.of(problem, 3), Incumbents(problem, Goal((3,))), lambda: np.inf)
    cuts.cut(np.array([0, 1, 2]))
    assert np.flatnonzero(cuts.distinct).tolist() == [0, 1, 2, 3, 4, 5]


@pytest.mark.slow
def test_a_term_without_bounds_beside_bounded_ones():
    for seed in range(3):
        problem = wide(seed, bounds={f"x{j}": (-0.3, 0.3) for j in range(1, 22)})
        values = {s: problem.evaluate(s).objective for s in itertools.combinations(range(22), 2)}
        check_cuts(problem, values, 5)


def test_a_family_has_no_model_to_export():
    table, y, _ = likelihoods.draw(np.random.default_rng(0), "poisson", "plain", 5)
    with pytest.raises(bs.InputError, match="no fixed Pyomo model"):
        bs.formulate(table, y, family="poisson", size=2)


@pytest.mark.parametrize("known", [SquaredLoss, AbsoluteLoss])
def test_a_loss_that_no_bound_names_gets_none(known):
    class UnknownLoss(known):
        name = "unknown"

    rng = np.random.default_rng(0)
    problem = make_problem(rng.normal(size=(20, 4)), rng.poisson(3.0, 20))
    problem = replace(problem, objective=replace(problem.objective, loss=UnknownLoss()))
    subproblem = Subproblem.of(problem, 2)
    assert relaxation_of(subproblem, Deadline()) is None
    for bound in (
        partial(Cuts, subproblem, Incumbents(problem, Goal((2,))), lambda: 1.0),
        partial(covers.Covers, subproblem),
        partial(coefficient_box, subproblem, 1.0, Deadline()),
    ):
        with pytest.raises(InputError, match="for the unknown loss"):
            bound()
