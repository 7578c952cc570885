"""The lesser proof: no better model has a linear predictor near the best one's."""

import math
from unittest import mock

import numpy as np
import pytest

import bestsubset as bs
from bestsubset.search import tuning
from bestsubset.search.goal import Goal, Incumbents
from bestsubset.search.interface import Search, SolverOptions
from bestsubset.selection.options import SelectionOptions, make_problem
from bestsubset.solvers.bnb import run
from bestsubset.solvers.bnb.glm import nearby, quadratics
from bestsubset.solvers.bnb.tuning import TUNING
from tests.campaign import curvature, likelihoods
from tests.solvers.bnb.test_likelihood import both_families, simulated
from tests.support import code_paths


def check_nearby(seed):
    """Start from a poor model. Returns how many better ones are near it: none may stay better."""
    _, family, candidates = curvature.candidates_for(seed)
    problem = make_problem(candidates, SelectionOptions())
    models, seen = likelihoods.every_model(candidates, family, [3]).get(3, []), 0
    predictors = [
        problem.maximum_likelihood(m.support).linear_predictor(problem.data) for m in models
    ]
    for start in range(1, len(models), 3):
        distances = np.abs(np.array(predictors[:start]) - predictors[start]).max(axis=1)
        radius, goal = float(np.median(distances)) * 1.001, Goal((3,))
        options = SolverOptions(threads=1, warm_start=False)
        search = Search(problem, goal, Incumbents(problem, goal), options)
        search.incumbents.offer(models[start].support)
        with code_paths.watching(code_paths.COUNTING_TERMS):
            assert nearby.search_nearby(search, predictors[start], radius)
        near = [models[k].objective for k in np.flatnonzero(distances <= radius)]
        found = search.incumbents.by_size[3].cutoff
        assert found <= min(near) * (1 + 1e-7) + 1e-7, "a nearby model is missed"
        seen += len(near)
    return seen


@pytest.mark.slow
def test_every_better_model_within_the_radius_is_found():
    assert sum(map(check_nearby, range(5))) > 30


@pytest.mark.slow
def test_too_much_curvature_is_caught():
    def curvatures(objective, predictor, low, high):
        return 2 * objective.loss.information(predictor)

    broken = mock.patch.object(quadratics, "secant_curvatures", curvatures)
    with broken, pytest.raises(AssertionError, match="is missed"):
        for seed in range(len(curvature.KINDS)):
            check_nearby(seed)


@pytest.mark.slow
@both_families
@pytest.mark.parametrize("question", [{"criterion": "ebic"}, {"size": 6}])
def test_an_unproved_model_is_given_the_lesser_claim(family, question, monkeypatch):
    for name in ("floor_seconds", "first_estimate_seconds", "quiet_seconds"):
        monkeypatch.setattr(TUNING, name, 0.05)
    monkeypatch.setattr(TUNING, "perspective_terms", math.inf)  # which leaves no full proof
    monkeypatch.setattr(tuning.TUNING, "first_stage_seconds", 0.05)
    monkeypatch.setattr(tuning.TUNING, "nearby_seconds", 15.0)
    monkeypatch.setattr(run, "is_out_of_reach", lambda *_: True)
    x, y = simulated(family, 1500, 150, 0, strength=0.5)
    result = bs.select(x, y, family=family, dispersion=1, **question)
    assert result.best.terms[:3] == ["x0", "x1", "x2"] and result.status == "heuristic"
    assert result.to_dict()["proved_radius"] == pytest.approx(math.log(20))
    fitted = "odds" if family == "binomial" else "mean count"
    for full in (False, True):
        text = " ".join(result.to_text(full).split())
        assert f"change some row's fitted {fitted} by a factor of more than 20" in text


def test_a_proved_model_has_no_lesser_claim():
    assert bs.select(*simulated("binomial", 200, 6, 0)).proved_radius is None
