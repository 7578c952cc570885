"""Answers from books, papers and other programs."""

import json

import numpy as np
import pandas as pd
import pytest

import bestsubset as bs

both_routes = pytest.mark.parametrize("solver", ["bnb", "highs"])


@pytest.fixture
def read(data_folder):
    def read(name):
        return pd.read_csv(data_folder / f"{name}.csv", keep_default_na=False, na_values=["NA"])

    return read


@pytest.fixture
def best_rss(data_folder):
    return json.loads((data_folder / "best_rss.json").read_text())


def proved(table, response, solver="bnb", **keywords):
    result = bs.select(table, response, solver=solver, **keywords)
    assert (result.status, result.solver) == ("optimal", solver)
    return result


@pytest.mark.slow
@both_routes
def test_hitters(read, best_rss, solver):
    hitters = read("hitters")
    result = proved(hitters, "Salary", solver)
    assert result.to_dict()["rows"]["used"] == 263
    assert result.best.terms == ["AtBat", "Hits", "Walks", "CRBI", "Division", "PutOuts"]
    assert result.best.coefficients["(Intercept)"] == pytest.approx(91.5117981)
    assert result.path[7].coefficients["(Intercept)"] == pytest.approx(79.4509472)
    assert [fit.rss for fit in result.path[1:]] == pytest.approx(best_rss["hitters.csv"]["rss"])
    assert {fit.status for fit in result.path} == {"optimal"}

    by_cp = min(result.path, key=lambda fit: fit.cp)
    by_adj_r2 = max(result.path, key=lambda fit: fit.adj_r2)
    assert (by_cp.size, by_cp.cp) == (10, pytest.approx(5.009317))
    assert (by_adj_r2.size, by_adj_r2.adj_r2) == (11, pytest.approx(0.5225706))


@pytest.mark.parametrize(("criterion", "size"), [("cp", 10), ("adj_r2", 11)])
def test_hitters_by_other_criteria(read, criterion, size):
    assert proved(read("hitters"), "Salary", criterion=criterion).best.size == size


@pytest.mark.slow
@both_routes
def test_credit(read, solver):
    credit = read("credit")
    assert proved(credit, "Balance", solver).best.terms == ["Income", "Limit", "Cards", "Student"]
    assert proved(credit, "Balance", solver, criterion="cp").best.size == 6


@both_routes
def test_prostate(read, solver):
    prostate = read("prostate")
    result = proved(prostate[prostate.train], "lpsa", solver, exclude=["train"])
    published = [44.52858, 37.09185, 34.90775, 32.81499, 32.06945, 30.53978, 29.43730, 29.42638]
    assert [fit.rss for fit in result.path[1:]] == pytest.approx(published)


@both_routes
def test_hald_cement(read, solver):
    best = proved(read("hald_cement"), "y", solver, size=2).best
    assert (best.terms, best.cp) == (["x1", "x2"], pytest.approx(2.678242))


@pytest.mark.slow
@both_routes
@pytest.mark.parametrize(("criterion", "size"), [("bic", 4), ("cp", 6), ("aic", 7), ("adj_r2", 10)])
def test_air_pollution(read, solver, criterion, size):
    result = proved(read("air_pollution"), "mortality", solver, criterion=criterion)
    assert result.best.size == size
    assert result.path[4].rss == pytest.approx(69154.11)


@both_routes
def test_detroit(read, solver):
    assert proved(read("detroit"), "HOM", solver, size=3).best.rss == pytest.approx(6.77, abs=0.005)


@both_routes
def test_mtcars(read, solver):
    best = proved(read("mtcars"), "mpg", solver, criterion="aic").best
    assert (best.terms, best.aic) == (["wt", "qsec", "am"], pytest.approx(61.307305))


@both_routes
def test_mtcars_with_a_sum_of_two_columns(read, solver):
    mtcars = read("mtcars")
    result = proved(mtcars.assign(total=mtcars.cyl + mtcars.disp), "mpg", solver)
    assert result.path[3].rss == pytest.approx(169.286, abs=5e-4)
    assert result.path[3].coefficients == pytest.approx(
        {"(Intercept)": 9.617781, "wt": -3.916504, "qsec": 1.225886, "am": 2.935837}
    )
    full = bs.verify(mtcars, "mpg", mtcars.columns[1:])
    assert min(fit.rss for fit in result.path) == pytest.approx(full.rss, rel=1e-12)
    assert result.path[-1].not_identifiable == ["cyl", "disp", "total"]


@both_routes
def test_airquality_with_factors(read, solver):
    best = proved(read("airquality_factors"), "Ozone", solver, criterion="aic").best
    assert best.terms == ["Solar.R", "Wind", "Temp"]


def test_ibk_temperature(read):
    table = read("ibk_temperature")
    best = proved(table, "temp").best
    assert (best.size, best.rss) == (12, pytest.approx(14357.943))
    forced = ["t2m", "time", "sin", "cos", "sin2", "cos2"]
    assert proved(table, "temp", include=forced).best.rss == pytest.approx(14411.122)


def test_mplot_artificial(read):
    best = proved(read("mplot_artificial"), "y", criterion="aic").best
    assert (best.terms, best.aic) == (["x3", "x4", "x8"], pytest.approx(70.22, abs=0.005))


def test_diabetes(read):
    assert proved(read("diabetes10"), "y").best.terms == ["sex", "bmi", "map", "hdl", "ltg"]
    best = proved(read("diabetes64"), "y").best
    assert (best.size, best.rss) == (7, pytest.approx(1221328.328))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "ozone44",
        "diabetes64",
        "communities_crime",
        "eyedata",
        "gasoline_nir",
        pytest.param("riboflavin", marks=pytest.mark.exhaustive),
    ],
)
def test_the_lowest_rss_of_each_size(read, best_rss, name):
    known = best_rss[f"{name}.csv"]
    expected = known["rss"]
    path = proved(read(name), known["response"], max_size=len(expected), time_limit=None).path[1:]
    assert [fit.rss for fit in path] == pytest.approx(expected)
    assert {fit.status for fit in path} == {"optimal"}


@pytest.mark.slow
def test_ames(read):
    ames = read("ames")
    path = proved(ames.drop(columns="Sale_Price"), np.log(ames.Sale_Price), max_size=8).path
    assert (path[3].rss, path[5].rss) == pytest.approx((101.3493, 76.1695), abs=5e-5)
    assert path[8].rss <= 60.471
    assert {fit.status for fit in path} == {"optimal"}


@pytest.mark.parametrize(
    ("name", "digits"), [("longley", 7), ("wampler1", 7), ("wampler4", 7), ("filip", 6)]
)
def test_nist_certified_fits(read, data_folder, name, digits):
    certified = json.loads((data_folder / "nist_certified.json").read_text())[name]
    table = read(f"nist_{name}")
    fit = bs.verify(table, "y", table.columns.drop("y"))
    close = {"rel": 10.0**-digits, "abs": 0}
    assert list(fit.coefficients.values()) == pytest.approx([*certified["coef"].values()], **close)
    if name != "wampler1":  # an exact fit
        errors = [row["std_error"] for row in fit.tests["coefficients"]]
        assert errors == pytest.approx([*certified["se"].values()], **close)


@pytest.mark.parametrize("criterion", ["bic", "aic", "aicc", "ebic", "cp", "adj_r2"])
def test_wampler1_gives_the_smallest_exact_model(read, criterion):
    table = read("nist_wampler1").assign(noise=np.random.default_rng(0).normal(size=21))
    best = proved(table, "y", criterion=criterion).best
    assert best.terms == ["x1", "x2", "x3", "x4", "x5"]
    assert best.exact
    assert np.isfinite(getattr(best, criterion))
