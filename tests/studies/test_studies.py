import json

import numpy as np
import pytest
import statsmodels.formula.api as smf
from sklearn.model_selection import KFold

import bestsubset as bs
from bestsubset.results.records import plain
from tests.support.tables_for_studies import mixed_table, numeric_table


@pytest.mark.slow
@pytest.mark.parametrize(
    "keywords", [{}, {"ridge": 0.1}, {"cv": 3}, {"size": 2}, {"bounds": (0, None), "max_size": 3}]
)
def test_stability_selects_in_each_sample_what_select_does(keywords):
    candidates = bs.CandidateSet(mixed_table(0, 60), "y")
    result = bs.stability(candidates, resamples=4, seed=5, **keywords)
    samples = (np.sort(np.random.default_rng([5, k]).integers(60, size=60)) for k in range(4))
    chosen = [
        bs.select(candidates.on_rows(rows), seed=5, **keywords).best.terms for rows in samples
    ]
    assert result.share_proved == 1
    assert {tuple(model["terms"]): model["frequency"] for model in result.models} == {
        tuple(terms): chosen.count(terms) / 4 for terms in chosen
    }


@pytest.mark.slow
def test_compare_scores_what_each_method_makes_of_the_training_rows_alone():
    table = numeric_table(0, 60)
    calls = {
        "best_subset": lambda rows: bs.select(rows, "y", cv=3),
        "backward": lambda rows: bs.stepwise(rows, "y", direction="backward", cv=3),
        "top_down": lambda rows: bs.stepwise(rows, "y", direction="top_down"),
        "relaxed_lasso": lambda rows: bs.lasso(rows, "y", relaxed=True, cv=3),
    }
    result = bs.compare(table, "y", methods=calls, cv=KFold(3), inner_cv=3)
    errors = {}
    for row in result.methods:
        call = calls[row["method"]]
        errors[row["method"]] = own = [
            np.mean((call(table.iloc[train]).predict(table) - table["y"])[test] ** 2)
            for train, test in KFold(3).split(table)
        ]
        assert row["error"] == pytest.approx(np.mean(own))
        assert row["std_error"] == pytest.approx(np.std(own, ddof=1) / np.sqrt(3))
        assert row["terms"] == call(table).best.terms
    lowest = min(errors.values(), key=np.mean)
    for row in result.methods:
        paired = np.subtract(errors[row["method"]], lowest)
        assert row["difference_std_error"] == pytest.approx(paired.std(ddof=1) / np.sqrt(3))
    assert list(result.to_frame()["method"]) == list(calls)
    json.dumps(result.to_dict(), allow_nan=False)


@pytest.mark.slow
def test_compare_measures_the_distance_from_the_proved_optimum(data_folder):
    methods = ["best_subset", "forward"]
    best, forward = bs.compare(data_folder / "detroit.csv", "HOM", size=3, methods=methods).methods
    assert (best["excess"], forward["optimum_status"]) == (0, "optimal")
    assert forward["excess"] == pytest.approx(21.19 / 6.77 - 1, rel=2e-3)


def test_compare_says_which_methods_cannot_honour_a_rule():
    rules = [bs.at_most(1, ["a", "b"])]
    result = bs.compare(numeric_table(1), "y", rules=rules, criterion="bic", cv=0.3)
    assert list(result.skipped) == ["lasso", "relaxed_lasso"]
    assert all(not {"a", "b"} <= set(row["terms"]) for row in result.methods)
    with pytest.raises(bs.InputError, match="cannot honour"):
        bs.compare(numeric_table(1), "y", rules=rules, methods="lasso")
    with pytest.raises(bs.InputError, match="A method must be one of"):
        bs.compare(numeric_table(1), "y", methods=["ridge"])


def test_infer_tests_on_the_rows_that_did_not_select():
    table = mixed_table(2, 120)
    result = bs.infer(table, "y", share=0.6, level=0.9, std_errors="classical")
    assert (result.rows["selection"], result.rows["inference"]) == (72, 48)
    assert result.terms == bs.select(table.drop(index=result.inference_rows), "y").best.terms
    expected = smf.ols(f"y ~ {' + '.join(result.terms)}", table.loc[result.inference_rows]).fit()
    found = result.to_frame().set_index("name").loc["a"]
    assert [found["low"], found["high"]] == pytest.approx(list(expected.conf_int(0.1).loc["a"]))
    assert found["p"] == pytest.approx(expected.pvalues["a"])
    assert result.tests["overall"]["f"] == pytest.approx(expected.fvalue)
    json.dumps(result.to_dict(), allow_nan=False)


@pytest.mark.slow
def test_split_intervals_cover_where_those_on_the_same_rows_do_not():
    rng = np.random.default_rng(0)
    honest, naive = [], []
    for _ in range(300):
        x = rng.normal(size=(60, 12))
        candidates = bs.CandidateSet(x, 2 * x[:, 0] + rng.normal(size=60))
        same_rows = bs.verify(candidates, bs.select(candidates, size=3).best.terms, level=0.9)
        split = bs.infer(candidates, size=3, level=0.9)
        for covered, tests in ((honest, split.tests), (naive, same_rows.tests)):
            rows = tests["coefficients"][1:]
            covered += [row["low"] <= 2 * (row["name"] == "x0") <= row["high"] for row in rows]
    assert np.mean(honest) == pytest.approx(0.9, abs=0.03)
    assert np.mean(naive) < 0.8


def test_infer_warns_of_few_rows_and_collinear_terms_and_refuses_too_few():
    table = numeric_table(3, 30)
    table["b"] = table["a"] + 0.01 * table["b"]
    notes = " ".join(bs.infer(table, "y", include=["a", "b"]).notes)
    assert "may change from sample to sample" in notes
    assert notes.count("Nearly collinear") == 1
    with pytest.raises(bs.InputError, match="too few to test"):
        bs.infer(table, "y", size=4, share=0.9)


@pytest.mark.parametrize("method", ["best_subset", "both"])
def test_stability_counts_the_selections_on_bootstrap_samples(method):
    table = mixed_table(4)
    result = bs.stability(table, "y", resamples=12, method=method, seed=5)
    chosen = []
    for number in range(12):
        sample = table.iloc[np.random.default_rng([5, number]).integers(80, size=80)]
        fit = bs.select(sample, "y") if method == "best_subset" else None
        chosen += (fit or bs.stepwise(sample, "y", direction=method)).best.terms
    frequencies = {row["name"]: row["frequency"] for row in result.terms}
    assert frequencies == {name: chosen.count(name) / 12 for name in table.columns[:-1]}
    assert frequencies["a"] == 1 > frequencies["c"]
    assert result.share_proved == (1 if method == "best_subset" else None)
    json.dumps(result.to_dict(), allow_nan=False)


def test_ctrl_c_keeps_the_samples_that_are_done():
    def stop_at_three(done, total):
        if done == 3:
            raise KeyboardInterrupt

    result = bs.stability(numeric_table(5), "y", progress=stop_at_three)
    assert (result.interrupted, result.resamples) == (True, 3)
    assert result.terms == bs.stability(numeric_table(5), "y", resamples=3).terms


def test_an_interrupted_comparison_equals_one_on_the_folds_that_finished():
    def progress(done, total):
        if done == 7:
            raise KeyboardInterrupt

    table, keywords = numeric_table(0, 60), {"methods": ["forward", "backward"], "criterion": "bic"}
    splits = list(KFold(4).split(table))
    stopped = bs.compare(table, "y", cv=splits, progress=progress, **keywords)
    short = bs.compare(table, "y", cv=splits[:2], **keywords)
    assert stopped.interrupted and not short.interrupted
    columns = ["method", "error", "std_error", "terms"]
    assert stopped.to_frame()[columns].equals(short.to_frame()[columns])


@pytest.mark.parametrize("method", [bs.select, bs.stepwise, bs.lasso])
def test_every_method_counts_only_the_models_under_its_cap(method):
    record = method(numeric_table(0), "y", max_size=2, cv=3).to_dict()
    assert (record["cap"], record["candidates"]["models"]["count"]) == (2, 1 + 5 + 10)


@pytest.mark.parametrize("study", [bs.compare, bs.infer, bs.stability])
def test_a_sample_size_for_all_rows_is_not_used_on_a_part_of_them(study):
    with pytest.raises(bs.InputError, match="sample_size is for all rows"):
        study(numeric_table(0), "y", weights=np.full(80, 3), sample_size=240)


@pytest.mark.parametrize("study", [bs.infer, bs.stability])
@pytest.mark.parametrize("method", ["forward", "lasso"])
def test_ridge_is_never_dropped_in_silence(study, method):
    with pytest.raises(bs.InputError, match="cannot honour ridge"):
        study(numeric_table(0), "y", method=method, ridge=0.5)


def test_compare_gives_ridge_to_best_subset_alone():
    keywords = {"methods": ["best_subset", "forward"], "cv": 3, "criterion": "bic"}
    plain, ridged = (bs.compare(numeric_table(0), "y", ridge=r, **keywords) for r in (0, 1))
    assert ridged.methods[0]["error"] > plain.methods[0]["error"]
    assert ridged.methods[1]["error"] == pytest.approx(plain.methods[1]["error"])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_methods_that_choose_the_same_models_tie_exactly(seed):
    methods = ["best_subset", "forward", "backward"]
    result = bs.compare(mixed_table(seed), "y", methods=methods, criterion="bic", max_size=3)
    same = [row for row in result.methods if row["difference"] < 1e-9]
    assert len(same) > 1 and len({row["error"] for row in same}) == 1
    assert {(row["difference"], row["difference_std_error"]) for row in same} == {(0, 0)}


def test_only_a_simulations_plot_takes_a_measure():
    with pytest.raises(bs.InputError, match="takes no measure"):
        bs.infer(numeric_table(0), "y").plot(measure="f_score")


@pytest.mark.parametrize("name", ["compare", "infer", "stability", "simulate"])
def test_the_keys_of_a_studys_json_are_its_attributes(name):
    table = numeric_table(0)
    study = {
        "compare": lambda: bs.compare(table, "y", methods="forward", criterion="bic"),
        "infer": lambda: bs.infer(table, "y"),
        "stability": lambda: bs.stability(table, "y", resamples=2),
        "simulate": lambda: bs.simulate(snr=1, repetitions=1, methods="forward"),
    }[name]()
    record = study.to_dict()
    assert {key: plain(getattr(study, key)) for key in record} == record


def test_compare_scores_the_plain_call_and_returns_its_predictions():
    table = mixed_table(0).assign(shift=np.arange(80) / 40)
    table.loc[3, "y"] = np.nan
    methods = ["best_subset", "lasso"]
    study = bs.compare(
        table, "y", offset="shift", criterion="default", methods=methods, cv=2, inner_cv=2
    )
    held = study.predictions.set_index("row")
    assert held.observed.tolist() == pytest.approx(table.y.dropna().tolist())
    for _, own in held.groupby("fold"):
        plain = bs.select(table.drop(own.index), "y", offset="shift")
        assert own.best_subset.tolist() == pytest.approx(plain.predict(table.loc[own.index]))
    errors = [np.mean((held.observed - held[name]) ** 2) for name in methods]
    assert [row["error"] for row in study.methods] == pytest.approx(errors)
    assert study.criterion == "bic"


def test_verify_gives_robust_errors_when_asked():
    table = mixed_table(0)
    fit = bs.verify(table, "y", ["a", "b", "c"], against=["a"], std_errors="robust")
    theirs = smf.ols("y ~ a + b + c", table).fit(cov_type="HC3")
    errors = [row["std_error"] for row in fit.tests["coefficients"]]
    assert errors == pytest.approx(theirs.bse.tolist())
    assert fit.tests["nested"]["f"] == pytest.approx(theirs.f_test("b = 0, c = 0").fvalue)
    assert fit.to_statsmodels().bse.tolist() == pytest.approx(errors)
    with pytest.raises(bs.InputError, match="Classical errors need"):
        bs.verify(table, "y", ["a"], groups="other", std_errors="classical")


def test_splits_that_number_the_whole_table_serve_on_a_part_without_its_last_rows():
    candidates = bs.CandidateSet(numeric_table(0, 60), "y")
    pairs = list(KFold(3, shuffle=True, random_state=0).split(np.arange(60)))
    result = bs.stepwise(candidates.on_rows(np.arange(40)), cv=pairs)
    assert result.details["validation"]["folds"] == 3
