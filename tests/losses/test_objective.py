import numpy as np
import pytest
from sklearn.linear_model import QuantileRegressor

import bestsubset as bs
from bestsubset.errors import InputError
from bestsubset.linalg.compression import compress
from bestsubset.losses import LOSSES
from bestsubset.losses.squared import SquaredLoss
from tests.selection.samples import mixed_table
from tests.solvers.mip.checks import reference_objective, with_limits
from tests.support import exact, oracle
from tests.support.problems import ORDINARY, random_problem


def fit(problem, support):
    columns = problem.columns(support)
    compressed = compress(problem.data, columns)
    return columns, problem.objective.fit(compressed, columns, problem.owners[columns])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ORDINARY)
@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_limited_fits_reach_the_optimum_within_their_limits(kind, loss):
    for seed in range(8):
        # With a mean of 1e9 and no intercept, the reference runs out of digits.
        base = random_problem(seed, kind, 5, extras=kind != "scales")
        problem = with_limits(base, seed, bounds=seed % 4 > 0, constraints=seed % 2, loss=loss)
        data, objective, support = problem.data, problem.objective, (0, 1, 2, 3)[: 1 + seed // 2]
        columns, found = fit(problem, support)
        expected = reference_objective(problem, support)
        assert found.objective == pytest.approx(expected, rel=1e-6, abs=problem.exact_objective)
        if np.isinf(expected) or objective.ridge:
            continue
        residuals = data.y - found.intercept - data.x[:, columns] @ found.coefficients
        losses = np.abs(residuals) if loss == "absolute" else residuals**2
        assert data.mean(losses) * data.rows * data.mean_weight == pytest.approx(
            expected, rel=1e-5, abs=1e-9
        )
        normals, levels = objective.inequalities(columns)
        assert np.all(normals @ found.coefficients >= levels - 1e-8 * np.abs(levels) - 1e-9)


@pytest.mark.parametrize(
    ("seed", "support"),
    [(467, range(4)), (653, range(5)), (689, range(5)), (1457, range(5)), (1744, range(5))],
)
def test_the_absolute_loss_keeps_its_limits_between_near_copies(seed, support):
    base = random_problem(seed, "near_copies", 5, extras=True)
    problem = with_limits(base, seed, bounds=True, constraints=seed % 2, loss="absolute")
    expected = reference_objective(problem, support)
    assert fit(problem, support)[1].objective == pytest.approx(expected, rel=1e-8)


def test_bounded_coefficients_of_near_copies_reach_their_objective():
    problem = with_limits(random_problem(2400, "near_copies", 5, extras=True), 2400, bounds=True)
    data, found = problem.data, fit(problem, range(5))[1]
    residuals = (
        data.y - found.intercept - exact.rational(data.x) @ exact.rational(found.coefficients)
    )
    reached = data.mean(residuals.astype(float) ** 2) * data.rows * data.mean_weight
    expected = oracle.fit(data, problem.starts, range(5)).objective  # no bound is active
    assert [found.objective, reached] == pytest.approx([expected] * 2, rel=1e-6)


def test_absolute_loss_is_weighted_median_regression():
    problem = with_limits(random_problem(4, "correlated", 5, extras=True), 0, loss="absolute")
    data = problem.data
    reference = QuantileRegressor(alpha=0, fit_intercept=data.intercept)
    reference.fit(data.x, data.y, sample_weight=data.weights)
    found = fit(problem, range(5))[1]
    assert found.coefficients == pytest.approx(reference.coef_, abs=1e-7)
    assert found.intercept == pytest.approx(reference.intercept_, abs=1e-7)


def test_ridge_with_the_absolute_loss_is_refused():
    with pytest.raises(InputError, match="ridge needs squared loss"):
        bs.select(mixed_table(), "y", loss="absolute", ridge=0.1)


@pytest.mark.parametrize("solver", ["auto", "bnb", "highs"])
def test_a_loss_that_no_bound_declares_is_refused(solver, monkeypatch):
    class QuarticLoss(SquaredLoss):
        name, is_monotone = "quartic", False

    monkeypatch.setitem(LOSSES, "quartic", QuarticLoss())
    with pytest.raises(InputError, match="quartic loss"):
        bs.select(mixed_table(), "y", size=2, loss="quartic", solver=solver)
