"""Where rounding alone would make a cut or a fixing lose a model."""

import numpy as np
import pytest

from bestsubset.presolve import relaxation
from bestsubset.presolve.covers import WHOLE, Covers, in_parts
from bestsubset.presolve.dual_sets import DualCovers
from bestsubset.presolve.projection import fit_first
from bestsubset.presolve.subproblem import Quadratic, Subproblem
from bestsubset.selection.options import build_problem


def chained(seed, first, second):
    """Columns 0 and 1 differ by `first` × u, and column 2 is u but for `second` × v."""
    rng = np.random.default_rng(seed)
    a, u, v, w = rng.normal(size=(4, 60))
    return np.column_stack([a, a + first * u, u + second * v, w]), u, v, rng


@pytest.mark.parametrize("question", [{"loss": "absolute"}, {"family": "poisson"}, {}])
def test_a_set_that_is_all_but_dependent_fits_as_well_as_its_subsets(question):
    for seed in range(6):
        x, u, v, rng = chained(seed, 1e-10, 1e-3 if question else 1e-5)
        y = rng.poisson(np.exp(1 + (u - v) / 2)).astype(float)
        problem = build_problem(x, y, dict(question), size=2)[2]
        maker = (DualCovers if question else Covers)(Subproblem.of(problem, 2))
        cutoff = problem.evaluate((0, 1)).objective * (1 + 1e-9)
        for model in ([0, 1], [0, 2], [0, 1, 2]):
            cut = maker.cut(np.array(model), cutoff, np.ones(4))
            assert cut is None or cut[:2].sum() >= 1


@pytest.mark.parametrize(("first", "second"), [(4e-3, 4e-3), (1e-4, 1e-4), (1e-8, 1)])
def test_lifting_columns_that_gain_only_together(first, second):
    for seed in range(12):
        x, _, v, rng = chained(seed, first, second)
        problem = build_problem(x, v + 0.3 * rng.normal(size=60), {}, size=3)[2]
        whole, cutoff = Subproblem.of(problem, 3), problem.evaluate((0, 1, 2)).objective
        cut = Covers(whole)._cut(np.arange(3), 0, whole.to_standard(cutoff), np.ones(4), 0.0)
        assert cut[:3].sum() >= 1 - 1e-12


def test_lifting_allows_for_the_rounding_in_its_gains():
    for seed in range(12):
        x, _, v, rng = chained(seed, 0.1, 0.1)
        whole = Subproblem.of(build_problem(x, v + 0.3 * rng.normal(size=60), {}, size=3)[2], 3)
        value = fit_first(whole.quadratic.vectors.copy(), 3, 0.0)
        cut = Covers(whole)._cut(np.arange(3), 0, value, np.ones(4), 0.0)
        assert cut[:3].sum() >= 1 - 1e-12


def test_a_huge_gain_leaves_no_rounding_in_a_floor():
    for gain in 10.0 ** np.arange(3, 20):
        bound = relaxation.LinearBound(0.9, np.array([gain, 0.02, 0.01, 0.01]))
        assert bound.floors(np.zeros(4, int), 2)[0][0] == pytest.approx(0.87, abs=1e-14)


def test_the_dual_of_a_nearly_exact_fit_is_under_its_sum_of_squares():
    rng = np.random.default_rng(0)
    for _ in range(20):
        x = rng.normal(size=(20, 3)) / 5
        y = x @ rng.normal(size=3) + 1e-10 * rng.normal(size=20)
        loss = relaxation._Squares(Quadratic(x, y, 0.0, np.arange(3)), np.zeros(3))
        beta = np.linalg.lstsq(x, y)[0]
        point = loss.at(beta, x @ beta)
        assert -1e-11 < point.constant < point.value


def test_weights_are_rounded_up():
    weights = np.random.default_rng(0).dirichlet(np.ones(5), 100)
    assert (in_parts(weights).sum(axis=1) >= WHOLE).all()
