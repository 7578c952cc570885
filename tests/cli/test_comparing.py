import signal

import pandas as pd
import pytest

import bestsubset as bs
from bestsubset.cli.terminal import ProgressLine

FLATS = "flats.csv -y rent"
NUMERIC = f"{FLATS} --exclude district --exclude heating"
STUDY = "simulate --snr 0.5 --snr 4 --repetitions 2 --method best_subset --method forward"


@pytest.mark.parametrize(
    ("flags", "keywords"),
    [
        ("--direction backward --criterion aic", {"direction": "backward", "criterion": "aic"}),
        ("--alpha-enter 0.4 --alpha-remove 0.5", {"alpha_enter": 0.4, "alpha_remove": 0.5}),
        ("--direction top_down --level 0.5", {"direction": "top_down", "level": 0.5}),
        ("--cv 0.3 --seed 4", {"cv": 0.3, "seed": 4}),
    ],
)
def test_stepwise_gives_the_steps_of_the_library(command, flags, keywords):
    expected = bs.stepwise("flats.csv", "rent", **keywords).to_dict()
    record = command(f"stepwise {FLATS} {flags} --json").record
    assert (record["steps"], record["best"]) == (expected["steps"], expected["best"])
    text = command(f"stepwise {FLATS} {flags}").out
    assert "Not proved" in text and ", ".join(expected["best"]["terms"]) in text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "phrase", "column"),
    [
        (f"select {FLATS} --cv 3 --one-se", "within one standard error", "rss"),
        (f"lasso {NUMERIC} --relaxed --cv 3", "Relaxed lasso", "terms"),
        (f"lasso {NUMERIC} --penalty 20", "Penalty: 20.", "terms"),
        (f"compare {FLATS} --cv 2 --inner-cv 2 --method best_subset --method both", "MSE", "error"),
        (f"infer {FLATS} --level 0.9", "90% low", "std_error"),
        (f"stability {FLATS} --resamples 4", "4 bootstrap resamples", "frequency"),
        (STUDY, "low, ρ = 0.35, beta type 2; 2 repetitions", "relative_risk"),
    ],
)
def test_each_study_prints_tabulates_and_plots(command, folder, line, phrase, column):
    code, out, _ = command(f"{line} -o table.csv --plot plot.png")
    assert code == 0 and phrase in out and max(map(len, out.splitlines())) <= 100
    assert pd.read_csv("table.csv")[column].notna().any()
    assert (folder / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_an_interrupted_study_prints_what_it_has_and_resumes(command, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(ProgressLine, "count", lambda *_: signal.raise_signal(signal.SIGINT))
        code, out, _ = command(STUDY)
    assert code == 130 and "best subset" in out
    totals = []
    monkeypatch.setattr(ProgressLine, "count", lambda _, done, total: totals.append(total))
    summary = command(STUDY, "--json").record["summary"]
    assert totals == [3, 3, 3] and {row["repetitions"] for row in summary} == {2}


@pytest.mark.parametrize("folds", [1, 2])
def test_ctrl_c_in_compare_reports_the_folds_that_finished(command, monkeypatch, folder, folds):
    def count(line, done, total):
        if done == 2 * folds + 3:  # both methods on all rows and on these folds, and one more
            raise KeyboardInterrupt

    monkeypatch.setattr("bestsubset.cli.terminal.ProgressLine.count", count)
    methods = "--method forward --method best_subset --criterion bic"
    code, out, err = command(f"compare flats.csv -y rent {methods} --report page.html")
    assert code == 130 and "forward" in out and (folder / "page.html").exists()
    assert f"Interrupted after {folds} of 5 folds" in err


@pytest.mark.slow
def test_bootstrap_follows_a_selection(command, folder):
    line = "select flats.csv -y rent --bootstrap 3 --level 0.8"
    record = command(f"{line} --json --save m.json -o c.csv --report r.html").record
    study = bs.select("flats.csv", "rent").bootstrap(3, level=0.8)
    assert record["performance"] == study.to_dict()["performance"]
    assert bs.load("m.json").terms == record["selection"]["best"]["terms"]
    assert (folder / "c.csv").read_text().startswith("column,estimate,median,low,high")
    assert "The calibration plot" in (folder / "r.html").read_text("utf-8")
    shown = command("stepwise flats.csv -y rent --bootstrap --resamples 2").out
    assert shown.index("Forward selection") < shown.index("2 resamples")
    assert command("lasso flats.csv -y rent --level 0.9").code == 2


def test_a_bootstrap_that_fails_keeps_the_selection(command, monkeypatch):
    def fail(*_, **__):
        raise bs.InputError("It failed.")

    monkeypatch.setattr(bs.Result, "bootstrap", fail)
    monkeypatch.delenv("BESTSUBSET_TRACEBACK")
    ending = command("select flats.csv -y rent --json --bootstrap")
    assert ending.code == 2
    assert '"kind": "selection"' in ending.out


def test_compare_writes_its_predictions(command, folder):
    line = "compare flats.csv -y rent --method best_subset --criterion default --cv 2"
    assert "default criterion" in " ".join(command(f"{line} --predictions p.csv").out.split())
    assert (folder / "p.csv").read_text().startswith("row,fold,observed,best_subset\n0,")
