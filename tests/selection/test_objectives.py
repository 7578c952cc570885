"""Ridge, bounds, constraints, absolute loss and Pyomo models, by term name."""

import itertools
import json

import highspy
import numpy as np
import pyomo.environ as pyo
import pytest
from scipy.optimize import linprog, lsq_linear

import bestsubset as bs
from tests.selection.samples import mixed_table

NUMERIC = list("abcde")


@pytest.fixture
def table():
    return mixed_table(rows=40)[[*NUMERIC, "y"]]


def design(table, terms):
    return np.column_stack([np.ones(len(table)), table[list(terms)]])


def test_ridge_reports_its_own_coefficients_beside_the_refit(table):
    best = bs.select(table, "y", size=2, ridge=0.5).best
    x = table[best.terms] - table[best.terms].mean()
    gram = (x.T @ x).to_numpy()
    expected = np.linalg.solve(gram + 0.5 * np.diag(gram.diagonal()), x.T @ table.y)
    assert [best.coefficients[term] for term in best.terms] == pytest.approx(expected)
    assert best.least_squares == pytest.approx(bs.verify(table, "y", best.terms).coefficients)
    assert best.predict(table) == pytest.approx(x @ expected + table.y.mean())
    assert best.objective > best.rss


def test_bounds_against_brute_force(table):
    bounds = {"a": (-1, 0.5), "b": (0, None)}

    def loss(terms):
        limits = [(None, None), *(bounds.get(term, (None, None)) for term in terms)]
        low, high = np.array(limits, float).T
        box = np.nan_to_num(low, nan=-np.inf), np.nan_to_num(high, nan=np.inf)
        return 2 * lsq_linear(design(table, terms), table.y, box, method="bvls").cost

    result = bs.select(table, "y", bounds=bounds)
    expected = [min(map(loss, itertools.combinations(NUMERIC, size))) for size in range(6)]
    assert [fit.objective for fit in result.path] == pytest.approx(expected)
    assert (result.status, result.chosen_by, result.objective) == ("optimal", "path", "bounded")
    # b would lower the refit's BIC, but only with the sign that its bounds forbid.
    assert result.path[-1].bic < result.best.bic
    assert "b" not in result.best.terms


def test_absolute_loss_against_brute_force(table):
    def loss(terms):
        x = design(table, terms)
        return -linprog(-table.y, A_eq=x.T, b_eq=np.zeros(x.shape[1]), bounds=(-1, 1)).fun

    result = bs.select(table, "y", max_size=3, loss="absolute")
    expected = np.array([min(map(loss, itertools.combinations(NUMERIC, k))) for k in range(4)])
    bic = 80 * np.log(expected / 40) + np.arange(1, 5) * np.log(40)
    assert [fit.objective for fit in result.path] == pytest.approx(expected)
    assert [fit.bic for fit in result.path] == pytest.approx(bic)
    assert (result.best.size, result.status) == (bic.argmin(), "optimal")
    assert np.abs(table.y - result.predict(table)).sum() == pytest.approx(result.best.objective)


def test_a_constraint_on_a_sum_of_coefficients(table):
    pytest.importorskip("pyscipopt")
    best = bs.select(table, "y", size=2, constraints=[({"a": 1, "b": 1}, 0, 0)]).best
    expected = bs.verify(table.assign(gap=table.a - table.b), "y", ["gap"])
    assert (best.terms, best.status) == (["a", "b"], "optimal")
    assert best.objective == pytest.approx(expected.rss)
    assert best.coefficients["b"] == pytest.approx(-expected.coefficients["gap"])


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"bounds": {"g": (0, 1)}}, "Only a numeric term"),
        ({"bounds": {"h": (0, 1)}}, "Only a numeric term"),
        ({"bounds": {"a": (1, 2)}}, "leave out 0"),
        ({"bounds": {"a": (1, -1)}}, "allow no value"),
        ({"bounds": {"a": (np.nan, 1)}}, "allow no value"),
        ({"bounds": {"a": 1}}, "two numbers"),
        ({"bounds": {"aa": (0, 1)}}, "did you mean 'a'"),
        ({"bounds": (0, 1, 2)}, "or map terms"),
        ({"constraints": [({"a": 0}, 0, 1)]}, "not all 0"),
        ({"constraints": ({"a": 1}, 0, 1)}, "must be a list of"),
    ],
)
def test_bad_limits_on_coefficients(keywords, cause):
    with pytest.raises(bs.InputError, match=cause):
        bs.select(mixed_table(), "y", **keywords)


def test_a_forced_term_may_be_kept_from_zero(table):
    best = bs.select(table, "y", size=2, include=["c"], bounds={"c": (3, 4)}).best
    assert best.coefficients["c"] == pytest.approx(3)


def test_a_model_handed_back_obeys_a_constraint_that_cuts_off_the_warm_start():
    model = bs.formulate(mixed_table(), "y", size=3)
    model.apart = pyo.Constraint(expr=model.z["a"] + model.z["g"] <= 1)
    result = bs.select(model)
    expected = bs.select(mixed_table(), "y", size=3, rules=[bs.at_most(1, ["a", "g"])]).best
    assert (result.best.terms, result.status) == (expected.terms, "optimal")
    assert result.best.rss == pytest.approx(expected.rss)
    with pytest.raises(bs.InputError, match="give those to formulate"):
        bs.select(model, size=2)
    model.both = pyo.Constraint(expr=model.z["a"] + model.z["g"] >= 2)
    with pytest.raises(bs.InfeasibleError, match="apart"):
        bs.select(model)


@pytest.mark.parametrize("name", ["model.lp", "model.mps"])
def test_an_exported_file_reaches_the_same_rss(tmp_path, name):
    files = bs.export(mixed_table(), "y", size=3, path=tmp_path / name)
    solver = highspy.Highs()
    solver.silent()
    solver.readModel(str(files.model))
    solver.run()
    expected = bs.select(mixed_table(), "y", size=3).best.rss
    assert solver.getObjectiveValue() == pytest.approx(expected, rel=1e-4)
    assert json.loads(files.names.read_text())
    assert sorted(tmp_path.iterdir()) == [files.model, files.names]


def test_export_needs_a_known_suffix(tmp_path):
    with pytest.raises(bs.InputError, match=r"\.lp or \.mps"):
        bs.export(mixed_table(), "y", size=3, path=tmp_path / "model.txt")


def test_a_model_keeps_its_formulation_when_the_solver_is_named():
    model = bs.formulate(mixed_table(), "y", size=2, formulation="big_m")
    assert bs.select(model, solver="scip").options["formulation"] == "big_m"
