import itertools

import numpy as np
import pytest

from tests.support import oracle
from tests.support.problems import NASTY, ORDINARY, make_problem, random_problem


def test_well_conditioned_models_are_valued_accurately_without_their_coefficients():
    seen = set()
    for seed, kind in itertools.product(range(4), (*ORDINARY, *NASTY)):
        problem = random_problem(seed, kind, terms=5, extras=True)
        ridge = problem.objective.ridge
        seen.add((problem.is_well_conditioned, ridge > 0))
        for size in range(problem.terms + 1) if problem.is_well_conditioned else ():
            for support in itertools.combinations(range(problem.terms), size):
                model = oracle.fit(problem.data, problem.starts, support, ridge)
                value, rank = problem.evaluate(support)
                assert value == pytest.approx(float(model.objective), rel=3e-11, abs=0)
                assert rank == model.rank
    assert len(seen) == 4


@pytest.mark.parametrize(("distance", "noise"), [(1e-7, 1.0), (1.0, 1e-7), (1.0, 0.0)])
def test_near_copies_and_nearly_exact_fits_are_not_well_conditioned(distance, noise):
    a, b, errors = np.random.default_rng(0).normal(size=(3, 30))
    problem = make_problem(np.column_stack([a, a + distance * b]), a + noise * errors)
    assert problem.is_full_rank
    assert not problem.is_well_conditioned
