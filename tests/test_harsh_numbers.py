"""Large offsets, extreme weights and near-copies: right, or refused with the cause."""

import itertools
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from pyomo.core import Binary, ConcreteModel, Constraint, Objective, Var, exp, log

import bestsubset as bs
from bestsubset.linalg import compensated
from bestsubset.search.deadline import Deadline
from bestsubset.search.interface import SolverOptions
from bestsubset.search.many_fits import stack_fits
from bestsubset.solvers.mip.highs import Highs
from bestsubset.solvers.mip.library import flatten
from bestsubset.verifier import refit
from tests.selection.samples import mixed_table
from tests.support import exact

NO_LIMITS = np.zeros(0, object)


def exact_rss(x, y, weights=None):
    weights = exact.rational(np.ones(len(y)) if weights is None else weights)
    products = exact.cross_products(exact.rational(x), exact.rational(y), weights, True)
    return exact.least_squares(products, 0, np.zeros((0, x.shape[1]), object), NO_LIMITS)


def timestamps(rows=200):
    rng = np.random.default_rng(0)
    start, wait = rng.integers(0, 60_000, rows), rng.integers(0, 40, rows)
    table = pd.DataFrame({"start": start, "end": start + wait, "other": rng.normal(size=rows)})
    return table, wait + rng.integers(-2, 3, rows)


def test_compensated_products_match_exact_arithmetic():
    rng = np.random.default_rng(0)
    x, origin = rng.normal(size=(30, 7)), rng.normal(size=7)
    x[:, 1], origin[1] = x[:, 0] + 1e-13 * x[:, 1], origin[0]
    weights = np.array([1e13, -1e13, 0.1, 3, -2, 1, 7])
    truth = (exact.rational(x) - exact.rational(origin)) @ exact.rational(weights)
    assert compensated.shifted_dot(x, origin, weights) == pytest.approx(truth, rel=1e-14)
    truth = exact.rational(x[0]) @ exact.rational(weights) + Fraction(1e9)
    assert abs(sum(map(Fraction, compensated.exact_dot(x[0], weights, 1e9))) - truth) < 1e-22


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(60))
def test_near_copies_with_a_nearly_exact_fit(seed):
    rng = np.random.default_rng(seed)
    x, hidden = rng.normal(size=(20, 4)), rng.normal(size=20)
    x[:, 1] = x[:, 0] + 10 ** rng.uniform(-9.5, -6) * hidden
    y = hidden + x[:, 2] + 10 ** rng.uniform(-4, -1) * rng.normal(size=20)
    limits = {} if seed % 4 else {"bounds": {"x2": (0, 2)}}
    best = bs.select(x, y, size=3, threads=1, **limits).best
    assert (best.support, best.status) == ((0, 1, 2), "optimal")
    assert best.rss == pytest.approx(exact_rss(x[:, :3], y), rel=1e-8, abs=0)


@pytest.mark.parametrize("epoch", [1_700_000_000_000, 1_700_000_000_000_000, 2**53 - 70_000])
@pytest.mark.parametrize(
    "method",
    [
        lambda *data: bs.select(*data),
        lambda *data: bs.select(*data, size=2, solver="highs"),
        lambda *data: bs.select(*data, size=2, ridge=1e-9),
        lambda *data: bs.select(*data, size=2, loss="absolute"),
        lambda *data: bs.select(*data, size=2, bounds={"end": (0, 0.5)}),
        lambda *data: bs.stepwise(*data, direction="backward"),
    ],
)
def test_adding_a_constant_to_exact_values_changes_nothing(method, epoch):
    table, y = timestamps(60)
    near, far = method(table, y), method(table + np.array([epoch, epoch, 0]), y + epoch)
    assert far.best.terms == near.best.terms == ["start", "end"]
    assert (far.best.status, far.best.exact, far.notes) == (near.best.status, False, near.notes)
    assert far.best.objective == pytest.approx(near.best.objective, rel=1e-9)


def test_all_subsets_and_predictions_keep_their_digits_far_from_zero():
    table, y = timestamps()
    far = table + np.array([1.7e15, 1.7e15, 0])
    listed = bs.all_subsets(far.assign(copy=far.start), y)
    expected = bs.all_subsets(table.assign(copy=table.start), y)
    assert sorted(listed.matrix_rank) == sorted(expected.matrix_rank)
    assert list(listed.rss) == pytest.approx(list(expected.rss), rel=1e-9)
    fit = bs.select(far, y, size=2).best
    intercept, *slopes = exact.rational(list(fit.coefficients.values()))
    truth = exact.rational(far[fit.terms]) @ slopes + intercept
    assert fit.predict(far) == pytest.approx(truth.astype(float), abs=1e-4)
    assert fit.diagnostics()["fitted"] == pytest.approx(truth.astype(float), abs=1e-9)


@pytest.mark.parametrize("columns", [3, 60])
def test_a_note_names_what_the_aliasing_rule_decided(columns):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(30, columns)), rng.normal(size=30)

    def notes(column):
        result = bs.select(np.column_stack([x, column]), y, size=1)
        return [note for note in result.notes if "aliased" in note]

    assert f"x{columns}" in notes(x[:, 0] + 1e-12 * y)[0]
    assert f"x{columns}" in notes(np.where(y > 0, 0.3, 0.1 + 0.2))[0]
    assert notes(3 * x[:, 0]) == notes(x[:, 0] + 1e-9 * y) == []


def test_a_rounded_sum_of_large_columns_is_aliased():
    x = np.random.default_rng(0).normal(size=(30, 4)) + 1e9
    x[:, 2] = x[:, 0] + x[:, 1]
    fit = bs.verify(x[:, :3], x[:, 3], ["x0", "x1", "x2"])
    assert (fit.rank, fit.not_identifiable) == (3, ["x0", "x1", "x2"])


@pytest.mark.parametrize("heavy", [[1e20], [1e10, 1e10], [1e-200, 1e-100]])
def test_extreme_weights_that_can_be_met_are(heavy):
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.integers(2015, 2025, 50), rng.normal(size=(50, 2))])
    y, weights = 3 * x[:, 0] + rng.normal(size=50), np.append(np.ones(50 - len(heavy)), heavy)
    for fit in bs.select(x, y, weights=weights).path:
        subsets = itertools.combinations(range(3), fit.size)
        least = min(exact_rss(x[:, list(subset)], y, weights) for subset in subsets)
        assert [fit.rss, fit.bound] == pytest.approx([least, least], rel=1e-6)


@pytest.mark.parametrize(
    ("heavy", "columns", "keywords"),
    [([1e24, 1e24], 3, {}), ([1e10], 80, {}), ([1e8], 3, {"loss": "absolute"})],
)
def test_weights_that_swamp_the_other_rows_are_refused(heavy, columns, keywords):
    x = np.random.default_rng(0).normal(size=(50, columns + 1))
    weights = np.append(heavy, np.ones(50 - len(heavy)))
    with pytest.raises(bs.InputError, match=r"weights.*lost in"):
        bs.select(x[:, 1:], x[:, 0], weights=weights, size=1, **keywords)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40, 52))
@pytest.mark.parametrize("limit", ["constraints", "bounds"])
def test_absolute_loss_on_a_dependence_beside_a_near_copy(limit, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(20, 5))
    y = x[:, 0] + x[:, 2] + rng.normal(size=20)
    x[:, 3], x[:, 1] = x[:, 2] + 1e-4 * x[:, 3], x[:, 0] + x[:, 2]
    keywords = {"bounds": {f"x{j}": (0, None) for j in range(5)}}
    normals, levels = np.eye(5), np.zeros(5)
    if limit == "constraints":
        keywords = {"constraints": [({"x0": 1, "x1": 2, "x2": 1, "x4": 1}, 1, 1)]}
        normals, levels = np.outer([1, -1], [1, 2, 1, 0, 1]), np.array([1, -1])
    design = exact.rational(np.column_stack([x, np.ones(20)]))
    design[:, 1] = design[:, 0] + design[:, 2]
    y_, ones, normals, levels = map(
        exact.rational, (y, np.ones(20), np.pad(normals, [(0, 0), (0, 1)]), levels)
    )
    least = min(
        exact.least_absolute(design[:, [*own, 5]], y_, ones, normals[:, [*own, 5]], levels)
        for own in itertools.combinations(range(5), 4)
    )
    result = bs.select(x, y, size=4, loss="absolute", **keywords)
    reached = np.abs(y - result.predict(x)).sum()
    assert [result.best.objective, reached] == pytest.approx([least, least], rel=1e-7)


def test_what_rounded_coefficients_cost_the_absolute_loss_shows_as_a_gap():
    rng = np.random.default_rng(0)
    x, hidden = rng.normal(size=(15, 2)), rng.normal(size=15)
    x[:, 1] = x[:, 0] + 1e-10 * hidden
    y = hidden + 1e-4 * rng.normal(size=15)
    design, ones = exact.rational(np.column_stack([x, np.ones(15)])), exact.rational(np.ones(15))
    least = exact.least_absolute(design, exact.rational(y), ones, design[:0], NO_LIMITS)
    best = bs.select(x, y, size=2, loss="absolute").best
    assert best.bound <= least * (1 + 1e-7) < best.objective / (1 + 1e-6)
    assert best.status != "optimal"


@pytest.mark.parametrize("spoilt", ["coefficients", "level"])
@pytest.mark.parametrize(
    "keywords", [{}, {"ridge": 0.1}, {"loss": "absolute"}, {"bounds": {"a": (0, 9)}}]
)
def test_the_verifier_does_not_take_the_fitting_codes_word(keywords, spoilt, monkeypatch):
    """The fit reports the right objective with the wrong coefficients."""
    losses = refit.losses

    def wrong(fit):
        high, given = fit.intercept, SimpleNamespace(**vars(fit))
        if spoilt == "level":
            given.exact_intercept = compensated.Pair(high + 0.1, -0.1)
        else:
            given.coefficients = 1.1 * fit.coefficients
        return given

    def wrong_stack(*arguments, **keywords):
        table = stack_fits(*arguments, **keywords)
        table.coefficients[(table.columns < 0) == (spoilt == "level")] += 0.1
        return table

    monkeypatch.setattr(refit, "stack_fits", wrong_stack)
    monkeypatch.setattr(
        refit, "losses", lambda data, fits, loss: losses(data, list(map(wrong, fits)), loss)
    )
    with pytest.raises(bs.SolverError, match="the refit gives"):
        bs.select(mixed_table(), "y", size=2, **keywords)


def small_model():
    model = ConcreteModel()
    model.z = Var(range(2), domain=Binary)
    model.objective = Objective(expr=model.z[0] + 2 * model.z[1])
    model.some = Constraint(expr=model.z[0] + model.z[1] + 3 >= 4)
    return model


@pytest.mark.parametrize("term", [log, exp, lambda z: z**3, lambda z: z * z + z])
def test_flattening_drops_no_term(term):
    model = small_model()
    model.curved = Constraint(expr=term(model.z[0]) <= 0)
    with pytest.raises(bs.SolverError, match="curved"):
        flatten(model)


@pytest.mark.parametrize("tolerance", [1e-6, 1e-3])
def test_the_bound_from_highs_allows_for_its_pruning(tolerance):
    options = SolverOptions(solver="highs", solver_options={"mip_feasibility_tolerance": tolerance})
    answer = Highs(options).solve(flatten(small_model()), 1 + tolerance / 100, Deadline())
    assert 1 - tolerance < answer.bound < 1 - tolerance / 20
