"""`within` against brute force, and the average against statsmodels."""

import dataclasses
import itertools
import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib.figure import Figure
from scipy.special import expit

import bestsubset as bs
from bestsubset.cli import commands
from bestsubset.search.tuning import TUNING
from bestsubset.selection import near_best
from tests.campaign import attempts as campaign
from tests.campaign import near_best as brute_force
from tests.selection.samples import hard_arrays, mixed_table

FAMILIES = {
    "gaussian": sm.families.Gaussian(),
    "binomial": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
}


def table_for(family):
    table, rng = mixed_table(rows=120).drop(columns=["e", "h"]), np.random.default_rng(1)
    eta = 0.6 * table.a - 0.2 * table.b + 0.35 * (table.g == "south")
    draws = {
        "gaussian": eta + rng.normal(size=len(eta)),
        "binomial": rng.binomial(1, expit(eta)),
        "poisson": rng.poisson(np.exp(eta)),
    }
    return table.assign(y=draws[family])


@pytest.mark.slow
def test_a_slice_of_the_campaign():
    attempts = [campaign.attempt(seed, "within") for seed in range(25)]
    assert [line for _, _, wrong in attempts for line in wrong] == []
    assert {"bnb", "highs"} <= {solver for solver, _, _ in attempts}


def test_the_campaign_sees_a_missing_model():
    case = brute_force.problem(0)
    case = case._replace(keywords=case.keywords | {"criterion": "aic", "within": 12})
    result = bs.select(case.candidates, **case.keywords)
    short = dataclasses.replace(result, models=result.top[:-1])
    assert "is missing" in next(brute_force.faults(case, short))


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["bnb", "highs"])
@pytest.mark.parametrize("family", FAMILIES)
def test_copies_and_terms_that_add_no_rank_are_listed(family, solver):
    table = table_for(family)[["a", "c", "y"]].eval("same = a").eval("twice = 2 * a")
    result = bs.select(table, "y", family=family, within=0, solver=solver, warm_start=False)
    copies = ["a", "same", "twice"]
    expected = [list(own) for size in (1, 2, 3) for own in itertools.combinations(copies, size)]
    assert [fit.terms for fit in result.top] == expected
    assert result.complete
    assert [fit.weight for fit in result.top] == pytest.approx([1 / 7] * 7)
    average, slope = result.average(), result.best.coefficients["a"]
    assert average.conditional == pytest.approx(
        result.best.coefficients | {"same": slope, "twice": slope / 2}
    )
    assert average.predict(table) == pytest.approx(result.predict(table))


@pytest.mark.slow
def test_hundreds_of_ties_are_all_kept():
    table = table_for("gaussian")
    copies = pd.DataFrame({f"a{j}": table.a for j in range(9)})
    assert len(bs.select(copies, table.y, within=0, warm_start=False).top) == 2**9 - 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "dispersion"),
    [("gaussian", None), ("binomial", 1), ("poisson", 1), ("poisson", 2.5)],
)
def test_the_average_follows_mumins_definitions(family, dispersion, tmp_path):
    table, terms = table_for(family), ["a", "b", "c", "d", "g"]
    coded = pd.get_dummies(table[terms], drop_first=True, dtype=float)
    coded = coded.rename(columns={"g_south": "g[south]", "g_west": "g[west]"})
    coded.insert(0, "(Intercept)", 1.0)
    fits = {}
    for own in (own for size in range(6) for own in itertools.combinations(terms, size)):
        x = coded[[name for name in coded if name[0] in ("(", *own)]]
        fits[own] = sm.GLM(table.y, x, FAMILIES[family]).fit(scale=dispersion, tol=1e-12)
    aic = pd.Series(
        [
            2 * len(fit.params)
            + (fit.deviance / dispersion if dispersion else len(table) * np.log(fit.deviance))
            for fit in fits.values()
        ]
    )
    delta = (aic - aic.min()).sort_values().loc[lambda delta: delta <= 6]
    weight = (np.exp(-delta / 2) / np.exp(-delta / 2).sum()).to_numpy()
    listed = [list(fits)[place] for place in delta.index]
    slopes = pd.DataFrame([fits[own].params for own in listed])
    errors = pd.DataFrame([fits[own].bse for own in listed])

    def averages(slopes, errors):
        shares = slopes.notna().mul(weight, axis=0)
        shares /= shares.sum()
        mean = (shares * slopes).sum()
        return mean.to_dict(), (
            (shares * (errors**2 + (slopes - mean) ** 2)).sum() ** 0.5
        ).to_dict()

    result = bs.select(table, "y", family=family, criterion="aic", dispersion=dispersion, within=6)
    assert [tuple(fit.terms) for fit in result.top] == listed
    assert len(listed) > 4
    assert result.to_frame().delta.to_numpy() == pytest.approx(delta.to_numpy(), abs=1e-7)
    assert [fit.weight for fit in result.top] == pytest.approx(weight)
    average = result.average()
    expected = (*averages(slopes.fillna(0), errors.fillna(0)), *averages(slopes, errors))
    names = ("coefficients", "std_errors", "conditional", "conditional_std_errors")
    for name, values in zip(names, expected, strict=True):
        assert getattr(average, name) == pytest.approx(values, rel=1e-5)
    importance = {term: weight @ [term in own for own in listed] for term in terms}
    assert average.importance == pytest.approx({k: v for k, v in importance.items() if v})
    means = np.array([fits[own].fittedvalues for own in listed])
    link = FAMILIES[family].link
    assert average.predict(table, backtransform=False) == pytest.approx(weight @ means)
    assert average.predict(table) == pytest.approx(link.inverse(weight @ link(means)))
    average.save(tmp_path / "average.json")
    assert bs.load(tmp_path / "average.json").predict(table) == pytest.approx(
        average.predict(table)
    )


def test_weights_that_count_rows_give_the_average_of_the_repeated_rows():
    table, counts = table_for("gaussian"), np.arange(120) % 3 + 1
    asked = {"criterion": "bic", "within": 8}
    short = bs.select(table, "y", weights=counts, sample_size=240, **asked).average()
    long = bs.select(table.loc[table.index.repeat(counts)], "y", **asked).average()
    assert short.std_errors == pytest.approx(long.std_errors)


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_with_groups_each_models_errors_are_clustered(family):
    table, asked = table_for(family), {"family": family, "groups": np.arange(120) // 4}
    result = bs.select(table, "y", criterion="aic", within=3, **asked)
    average, variance = result.average(), 0.0
    for fit in result.top:
        tests = bs.verify(table, "y", fit.terms, **asked).tests["coefficients"]
        (own,) = (row for row in tests if row["name"] == "a")
        spread = own["estimate"] - average.coefficients["a"]
        variance += fit.weight * (own["std_error"] ** 2 + spread**2)
    assert average.std_errors["a"] == pytest.approx(variance**0.5)
    with pytest.raises(bs.InputError, match="no unconditional intervals"):
        average.predict(table, level=0.9, unconditional=True)
    found = average.predict(table, level=0.9)
    assert found.prediction.to_numpy() == pytest.approx(average.predict(table))
    assert found.attrs["interval"] == result.predict(table, level=0.9).attrs["interval"]
    with pytest.raises(bs.InputError, match="needs within"):
        bs.select(table, "y", nbest=3, **asked).average()


@pytest.mark.slow
@pytest.mark.parametrize("listing", [{"within": 3}, {"nbest": 5}])
def test_an_averages_intervals_hold_new_rows_where_weak_terms_are_missed(listing):
    held = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(560, 12))
        y = 0.3 * x[:, :3].sum(axis=1) + rng.normal(size=560)
        average = bs.select(x[:60], y[:60], max_size=5, threads=1, **listing).average()
        found = average.predict(x[60:], level=0.8)
        held.append(np.mean((found.low <= y[60:]) & (y[60:] <= found.high)))
    assert np.mean(held) == pytest.approx(0.8, abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("call", [bs.select, bs.stepwise, bs.all_subsets])
@pytest.mark.parametrize("criterion", ["cp", "adj_r2"])
@pytest.mark.parametrize("dependence", ["groups", "order_by"])
def test_cp_and_adjusted_r2_do_not_rank_dependent_rows_unasked(call, criterion, dependence):
    table, asked = table_for("gaussian"), {dependence: np.arange(120) // 4, "criterion": criterion}
    with pytest.raises(bs.InputError, match="assume a simple random sample"):
        call(table, "y", **asked)
    plain, waived = call(table, "y", criterion=criterion), call(table, "y", dispersion=1, **asked)
    if call is bs.all_subsets:
        assert list(waived["terms"]) == list(plain["terms"])
    else:
        assert waived.best.terms == plain.best.terms


def test_an_average_of_a_logged_response_predicts_on_the_original_scale():
    table = table_for("gaussian").eval("y = exp(y)")
    result = bs.select(table, formula="log(y) ~ a + b + c + g", criterion="aic", within=5)
    average = result.average()
    logs = average.predict(table)
    smearing = (table.y / np.exp(logs)).mean()
    assert average.predict(table, scale="original") == pytest.approx(np.exp(logs) * smearing)
    assert len(result.predict(table, level=0.9)) == len(table)
    each = sum(fit.weight * fit.predict(table, scale="original") for fit in result.top)
    assert average.predict(table, scale="original", backtransform=False) == pytest.approx(each)
    limits = average.predict(table, level=0.9, unconditional=True)
    original = average.predict(table, level=0.9, scale="original", unconditional=True)
    assert original.to_numpy() == pytest.approx(np.exp(limits.to_numpy()) * smearing)
    with pytest.raises(bs.InputError, match="cannot go with backtransform"):
        average.predict(table, level=0.9, backtransform=False)


def test_runners_up_are_averaged_like_the_same_models_within_a_distance():
    table = table_for("gaussian")
    near = bs.select(table, "y", within=7)
    average = bs.select(table, "y", nbest=len(near.top)).average()
    assert average.std_errors == pytest.approx(near.average().std_errors)


@pytest.mark.parametrize("solver", ["bnb", "highs"])
def test_a_list_longer_than_the_first_pass_holds(solver, monkeypatch):
    monkeypatch.setattr(TUNING, "first_listed", 6)
    table = table_for("gaussian")
    result = bs.select(table, "y", criterion="aic", within=30, solver=solver, warm_start=False)
    every = bs.all_subsets(table, "y", criterion="aic").query("delta <= 30")
    assert [tuple(fit.terms) for fit in result.top] == list(every.terms)
    assert result.complete
    assert len(every) > 12


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["bnb", "highs"])
@pytest.mark.parametrize("within", [6, 1000])
def test_a_long_list_is_refused_with_a_distance_that_fits(solver, within, monkeypatch):
    monkeypatch.setattr(TUNING, "first_listed", 6)
    monkeypatch.setattr(near_best, "MOST_LISTED", 20)
    (x, y), asked = hard_arrays(60, 7), {"criterion": "aic", "solver": solver}
    with pytest.raises(bs.InputError, match="More than 20 models") as refusal:
        bs.select(x, y, within=within, **asked)
    fitting = float(str(refusal.value).split("within=")[1].split()[0])
    assert 1 < len(bs.select(x, y, within=fitting, **asked).top) <= 6


def test_a_search_cut_short_says_that_its_list_may_be_incomplete():
    result = bs.select(*hard_arrays(100, 80), criterion="aic", within=1, time_limit=0.3, threads=1)
    assert (result.complete, result.average().complete) == (False, False)
    assert result.complete_within is None
    assert "optimal" not in {fit.status for fit in result.top}
    assert "may be incomplete" in str(result)
    assert "may be incomplete" in str(result.average())
    assert max(fit.delta for fit in result.top) <= 1


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        *(({"within": bad}, "0 or more") for bad in (-1, "2", True, np.nan, np.inf)),
        ({"nbest": 2}, "not both"),
        ({"cv": 5}, "not cv"),
        ({"gap": 0.1}, "no gap"),
        ({"ridge": 0.1}, "cannot go with"),
        ({"loss": "absolute"}, "cannot go with"),
        ({"bounds": (0, None)}, "cannot go with"),
    ],
)
def test_what_cannot_go_with_it(keywords, words):
    with pytest.raises(bs.InputError, match=words):
        bs.select(mixed_table(), "y", **{"within": 2} | keywords)


def test_what_gives_no_weights():
    table = mixed_table()
    with pytest.raises(bs.InputError, match="fits exactly"):
        bs.select(table.assign(y=table.a - table.b), "y", within=2)
    with pytest.raises(bs.InputError, match="Select with within"):
        bs.select(table, "y").average()
    with pytest.raises(bs.InputError, match="belongs to select"):
        bs.stability(table, "y", within=2)
    result = bs.select(table, "y", criterion="adj_r2", within=0.002)
    assert result.top[1].weight is None
    assert "Proved complete" in str(result)
    assert result.plot_models(Figure().subplots()).get_xlim() == (0, len(result.top))
    with pytest.raises(bs.InputError, match="no weights"):
        result.average()


def test_all_subsets_ranks_by_a_criterion():
    table = table_for("poisson")
    asked = {"family": "poisson", "criterion": "aicc", "dispersion": 2}
    every, near = bs.all_subsets(table, "y", **asked), bs.select(table, "y", within=1e6, **asked)
    assert list(every.terms) == [tuple(fit.terms) for fit in near.top]
    assert list(every.weight) == pytest.approx([fit.weight for fit in near.top])
    assert "rank" not in every


@pytest.mark.slow
def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (table := table_for("gaussian")).to_csv("t.csv", index=False)
    result = bs.select(table, "y", within=7)
    start = ["select", "t.csv", "-y", "y", "--within", "7"]
    assert commands.run([*start, "--json", "-o", "top.csv", "--report", "r.html"]) == 0
    record = json.loads(capsys.readouterr().out)
    assert (record["complete"], len(record["top"])) == (True, len(result.top))
    assert record["average"]["importance"] == pytest.approx(result.average().importance)
    assert list(pd.read_csv("top.csv").weight) == pytest.approx([f.weight for f in result.top])
    assert "The importance of each term" in (tmp_path / "r.html").read_text("utf-8")
    assert commands.run([*start, "--average", "--save", "m.json", "--report", "a.html"]) == 0
    assert "listed and no others" in " ".join(capsys.readouterr().out.split())
    assert bs.load("m.json").coefficients == pytest.approx(result.average().coefficients)
    assert commands.run([*start[:4], "--average"]) == 2
    assert commands.run([*start, "--average", "--effects", "e.png"]) == 0
    assert (tmp_path / "e.png").stat().st_size > 1000
    assert commands.run(["all-subsets", *start[1:4], "--criterion", "bic"]) == 0
    assert "32 models, by BIC" in capsys.readouterr().out
