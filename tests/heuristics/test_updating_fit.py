import numpy as np
import pytest

from bestsubset.heuristics.updating_fit import Fitter
from tests.support import oracle
from tests.support.problems import NASTY, ORDINARY, random_problem


def refit(problem, terms):
    model = oracle.fit(problem.data, problem.starts, sorted(terms), problem.objective.ridge)
    return model.objective / problem.data.total, model.rank


def wander(problem, seed):
    """Fits reached by a random chain of additions and removals."""
    rng = np.random.default_rng(seed)
    fit = Fitter(problem).fit()
    for step, term in enumerate(rng.integers(problem.terms, size=24).tolist()):
        fit = fit.minus(term) if term in fit.support else fit.plus(term)
        if step % 8 == 7:
            yield fit


# At the very edge of the aliasing rule, updates only guide; the refit decides.
@pytest.mark.slow
@pytest.mark.parametrize("kind", [k for k in ORDINARY + NASTY if k not in ("chained", "means")])
def test_every_move_is_priced_as_a_refit_would(kind):
    for seed in range(4):
        problem = random_problem(seed, kind, extras=True)
        for fit in wander(problem, seed):
            gains, costs = fit.gains(), fit.costs()
            moves = [(fit.support, fit.loss, fit.rank)]
            for term in set(range(problem.terms)) - set(fit.support):
                after = fit.loss - gains.loss[term], fit.rank + gains.rank[term]
                moves.append(((*fit.support, term), *after))
            for place, term in enumerate(fit.support):
                after = fit.loss + costs.loss[place], fit.rank - costs.rank[place]
                moves.append((set(fit.support) - {term}, *after))
            for terms, loss, rank in moves:
                true_loss, true_rank = refit(problem, terms)
                assert loss == pytest.approx(true_loss, rel=1e-5, abs=1e-13)
                assert rank == true_rank or problem.objective.ridge


@pytest.mark.parametrize("kind", ["plain", "correlated", "blocks", "dominant"])
def test_swaps_are_priced_as_a_refit_would(kind):
    for seed in range(4):
        problem = random_problem(seed, kind, extras=True)
        fit = Fitter(problem).fit([3, 0, 2])
        for (row, entering), loss in np.ndenumerate(fit.swaps(fit.terms)):
            if entering in fit.support:
                assert loss == np.inf
            else:
                terms = {*fit.support, entering} - {fit.support[row]}
                assert loss == pytest.approx(refit(problem, terms)[0], rel=1e-6, abs=1e-14)
