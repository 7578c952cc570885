import numpy as np
import pytest

import bestsubset as bs
from bestsubset.presolve.dual_sets import DualSets
from bestsubset.search.deadline import Deadline
from bestsubset.selection.question import posed
from tests import likelihoods


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_a_grown_set_holds_no_model_under_the_ceiling(family):
    added = 0
    for seed in range(16):
        case = likelihoods.problem(family, seed, "highs")
        limits = {
            name: case.keywords[name] for name in ("ridge", "bounds") if name in case.keywords
        }
        problem = posed(case.candidates, None, limits, size=1)[2]
        for models in list(case.models.values())[:3]:
            ceiling = 1.0001 * models[len(models) // 3].objective + 1e-6
            flags = np.array([np.isin(range(problem.terms), model.support) for model in models])
            sets = DualSets(problem)
            grown, poor = sets.grow(problem, flags, ceiling, Deadline())
            good = flags[[model.objective <= ceiling for model in models]]
            assert (good @ ~grown[poor].T).all()
            for model, own in zip(models, flags, strict=True):
                assert (~sets.above(model.objective * (1 + 1e-8) + 1e-9, 0) @ own).all()
            added += grown.sum() - flags.sum()
    assert added > 100


def test_a_family_has_no_model_to_export():
    table, y, _ = likelihoods.draw(np.random.default_rng(0), "poisson", "plain", 5)
    with pytest.raises(bs.InputError, match="no fixed Pyomo model"):
        bs.formulate(table, y, family="poisson", size=2)
