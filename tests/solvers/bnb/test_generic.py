"""The engine that has no kernels, and the refusal of losses that a kernel does not name."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import bestsubset as bs
from bestsubset.losses import ABSOLUTE
from bestsubset.losses.objective import Objective
from bestsubset.losses.poisson import PoissonLoss
from bestsubset.search.goal import Goal, Incumbents
from bestsubset.search.interface import Search, SolverOptions
from bestsubset.selection.options import SelectionOptions, make_problem
from bestsubset.solvers import dispatch
from bestsubset.solvers.bnb.cutoffs import Cutoffs
from bestsubset.solvers.bnb.engines import LeastSquaresEngines
from bestsubset.solvers.bnb.frontier import root_subtrees
from bestsubset.solvers.bnb.generic import GenericEngine
from bestsubset.solvers.bnb.glm.engine import GlmEngine
from bestsubset.solvers.bnb.tuning import TUNING
from tests.campaign import attempts as campaign
from tests.campaign import likelihoods
from tests.solvers.bnb.test_likelihood import search_for, simulated
from tests.support import code_paths


class Unlisted(PoissonLoss):
    name = "unlisted"


def search_with(loss):
    candidates = bs.CandidateSet(*simulated("poisson", 80, 8, 0), family="poisson")
    problem = replace(make_problem(candidates, SelectionOptions()), objective=Objective(loss))
    goal, options = Goal((2, 3, 4)), SolverOptions(warm_start=False, threads=1)
    options = replace(options, solver="bnb")
    return candidates, Search(problem, goal, Incumbents(problem, goal), options)


@pytest.mark.slow
def test_a_monotone_loss_without_kernels_is_proved():
    candidates, search = search_with(Unlisted())
    assert dispatch.resolve(search.problem, SolverOptions()).solver == "bnb"
    with code_paths.watching() as paths:
        outcome = dispatch.solve(search)
    assert paths == {"the generic engine"}
    for size, (best, *_) in likelihoods.every_model(candidates, "poisson", (2, 3, 4)).items():
        assert search.incumbents.by_size[size].top()[0].support == best.support
        assert outcome.by_size[size].value == pytest.approx(best.objective)


@pytest.mark.parametrize(
    ("engine", "loss"),
    [
        (GlmEngine, Unlisted()),
        (lambda search, cutoffs, root: LeastSquaresEngines(search, cutoffs), Unlisted()),
        (GenericEngine, ABSOLUTE),
    ],
)
def test_an_engine_refuses_a_loss_that_it_does_not_hold_for(engine, loss):
    search = search_with(loss)[1]
    with pytest.raises(NotImplementedError):
        engine(search, Cutoffs(search), root_subtrees(search, -1)[0])


@pytest.mark.slow
def test_a_slice_of_the_campaign():
    attempts = [campaign.attempt(seed, "generic") for seed in range(6)]
    assert [line for _, _, wrong in attempts for line in wrong] == []
    assert sum("ran the generic engine" in outcomes for _, outcomes, _ in attempts) > 3


@pytest.mark.slow
def test_a_time_limit_leaves_a_valid_bound(monkeypatch):
    x = np.random.default_rng(0).normal(size=(90, 61))
    proved = bs.select(x[:, 1:], x[:, 0], size=6).best
    monkeypatch.setattr(TUNING, "uses_kernels", False)
    stopped = bs.select(x[:, 1:], x[:, 0], size=6, time_limit=0.3).best
    assert stopped.status == "time_limit" and 0 < stopped.bound < proved.objective


@pytest.mark.parametrize("kind", ["near-copy", "tiny part"])
def test_a_column_that_is_only_nearly_aliased_hides_no_model(kind, monkeypatch):
    """With a, c and b together b is aliased, yet a and b alone span z, which c only comes near."""
    rng = np.random.default_rng(0)
    a, z, w = rng.normal(size=(3, 1000))
    y, c = rng.poisson(np.exp(0.5 * z - 0.5 * w)), z + 0.02 * w
    b = a + 2e-10 * z if kind == "near-copy" else a + 1e-9 * (c - 0.005 * w)
    table = pd.DataFrame({"a": a, "c": c, "b": b})
    keywords = {"family": "poisson", "dispersion": 1}
    pair, single = (
        bs.verify(table, y, terms, **keywords).deviance for terms in (["a", "b"], ["a", "c"])
    )
    assert pair < single - 1
    monkeypatch.setattr(TUNING, "uses_kernels", False)
    found = bs.select(table, y, size=2, start=["b", "c"], warm_start=False, **keywords).best
    assert found.status == "optimal" and found.deviance == pytest.approx(pair, abs=0.05)
    search = search_for(found.candidates, Goal((2,)))
    cutoffs = Cutoffs(search)
    engine = GenericEngine(search, cutoffs, root_subtrees(search, -1)[0])
    engine.advance()
    assert max(lower[0] for _, lower in engine.open_bounds()) * cutoffs.unit <= pair
