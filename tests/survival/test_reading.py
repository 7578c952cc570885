"""Events, strata and times as people write them; and what is refused."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bestsubset as bs
from bestsubset.cli.commands import run
from tests.survival.samples import matched_table, survival_table

TABLE = survival_table(rows=60, columns=2).assign(site=[*"abc"] * 20)
MATCHED = matched_table(sets=20, columns=2)


@pytest.mark.parametrize(
    ("censored", "event", "keywords"),
    [
        (False, True, {"response": "time", "event": "status"}),
        (1, 2, {"response": "time", "event": "status", "family": "cox"}),
        ("survived", "Died", {"response": "time", "event": "status"}),
        ("censored", "relapse", {"formula": "Surv(time, status) ~ ."}),
        (7, 3, {"response": "time", "event": "status == 3"}),
        ("b", "a", {"formula": "survival::Surv(time / 365, event = status == 'a') ~ ."}),
        (0, 1, {"response": TABLE["time"], "event": TABLE["status"]}),
    ],
)
def test_ways_to_write_the_event(censored, event, keywords):
    table = TABLE.assign(status=np.where(TABLE["status"], event, censored))
    candidates = bs.CandidateSet(table, **keywords)
    assert (candidates.family, candidates.terms) == ("cox", ("x0", "x1", "site"))
    assert (candidates.data.y == TABLE["status"]).all()


@pytest.mark.parametrize(
    "keywords",
    [
        {"formula": "Surv(time, status) ~ x0 + strata(site, half)"},
        {"formula": "Surv(time, status) ~ 0 + x0 + strata(site) + strata(half)"},
        {"response": "time", "event": "status", "strata": ["site", "half"]},
        {"response": "time", "event": "status", "strata": np.arange(60) % 6},
    ],
)
def test_ways_to_write_the_strata(keywords):
    table = TABLE.assign(half=np.arange(60) % 2)
    crossed = table.assign(both=np.arange(60) % 6)
    expected = bs.verify(crossed, "time", ["x0"], event="status", strata="both")
    assert bs.verify(table, terms=["x0"], **keywords).deviance == pytest.approx(expected.deviance)


def test_the_time_in_other_units_is_named_as_the_response():
    notes = bs.select(TABLE.assign(months=12 * TABLE["time"]), "time", event="status").notes
    assert any("'months' looks like the response" in note for note in notes)
    assert any(
        f"Only {TABLE['status'].sum()} events" in note
        for note in bs.select(
            TABLE.assign(z=np.arange(60) % 9), "time", event="status", factors=["z"]
        ).notes
    )


def test_a_fold_may_have_no_event_to_train_on():
    table = TABLE.assign(status=1 * (TABLE["time"] == TABLE["time"].min()))
    assert bs.select(table, "time", event="status", cv=3).details["validation"]["folds"] == 3


def test_times_that_differ_by_rounding_are_tied():
    whole = np.ceil(TABLE["time"] * 5)
    starts = np.linspace(40, 80, 60)
    fits = [
        bs.verify(TABLE.assign(time=times), "time", ["x0"], event="status")
        for times in (whole, (starts + whole / 10) - starts)
    ]
    assert fits[0].log_likelihood == pytest.approx(fits[1].log_likelihood, rel=1e-12)


@pytest.mark.parametrize(
    ("changes", "keywords", "message"),
    [
        ({"status": np.arange(60) % 3}, {}, "3 values.*event='status == 2'"),
        ({"status": ["a", "b"] * 30}, {}, "Say which value is the event"),
        ({"status": ["dead", "relapse"] * 30}, {}, "Say which value is the event"),
        ({"status": [1, np.nan] * 30}, {}, "'1' or blank"),
        ({"status": 0}, {}, "is censored, so there is nothing"),
        ({"status": 1 * (TABLE["time"] == TABLE["time"].max())}, {}, "No event is outlasted"),
        ({"status": 1 * (np.arange(60) < 2)}, {}, "needs 3 events or more"),
        ({"CNSR": TABLE["status"]}, {"event": "CNSR"}, "named for the rows without one"),
        ({"time": TABLE["time"] - 0.1}, {}, "cannot be negative, as it is a time"),
        ({}, {"event": None, "family": "cox"}, "which times end in the event"),
        ({}, {"event": "time"}, "both the time and the event"),
        ({}, {"family": "poisson"}, "cannot go with family='poisson'"),
        ({}, {"event": None, "strata": "site"}, "Strata go with a yes/no response"),
        ({}, {"event": None, "strata": "site", "family": "poisson"}, "takes no strata"),
        ({}, {"formula": "Surv(time, status) ~ x0"}, "event is given twice"),
        ({}, {"formula": "Surv(x1, time, status) ~ x0"}, "Only right censoring"),
        ({}, {"formula": "time ~ x0:strata(site)"}, "interaction cannot have strata"),
        ({}, {"weights": np.arange(60) % 3 + 1}, "frequencies.*survey_weights"),
        ({}, {"frequencies": np.full(60, 10**6)}, "events at most"),
        ({}, {"random": "site"}, "random intercept"),
        ({}, {"criterion": "cp"}, "criterion for least squares"),
    ],
)
def test_what_coxs_model_refuses(changes, keywords, message):
    with pytest.raises(bs.InputError, match=message):
        bs.select(TABLE.assign(**changes), "time", **{"event": "status"} | keywords)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"strata": None, "family": "conditional"}, "needs the matched sets"),
        ({"strata": np.arange(40)}, "No case has a control"),
        ({"weights": np.linspace(1, 2, 40)}, "takes no weights"),
        ({"survey_weights": np.linspace(1, 2, 40)}, "takes no weights"),
        ({"frequencies": np.full(40, 10**9)}, "Large strata do not need it"),
    ],
)
def test_what_the_conditional_model_refuses(keywords, message):
    with pytest.raises(bs.InputError, match=message):
        bs.select(MATCHED, "case", **{"strata": "set"} | keywords)


@pytest.mark.parametrize(
    ("keywords", "obstacle"),
    [
        ({"random": np.arange(40) // 8}, "the random intercept"),
        ({"survey_weights": np.linspace(1, 2, 40)}, "the weights"),
        ({"rules": [bs.requires("x0", "set")]}, "a rule"),
        ({"formula": "case ~ set * x0"}, "another term"),
    ],
)
def test_forced_pairs_that_cannot_be_strata_are_refused(keywords, obstacle):
    with pytest.raises(bs.InputError, match=f"overstate.*because of {obstacle}"):
        bs.CandidateSet(MATCHED, "case", include=["set"], **keywords)
    assert "set" in bs.CandidateSet(MATCHED, "case", include=["set"], strata="", **keywords).terms


def test_survival_is_unknown_after_the_follow_up_and_in_an_unknown_stratum():
    fit = bs.verify(TABLE, "time", ["x0"], event="status", strata="site")
    survival = fit.predict(TABLE[:3].assign(site=["a", "b", None]), times=[0, 1e6]).to_numpy()
    assert_allclose(survival, [[1, np.nan], [1, np.nan], [np.nan, np.nan]])
    for rows, times, message in [
        (TABLE.assign(site="z"), 1, "not fitted to"),
        (TABLE[["x0"]], 1, "lack 'site'"),
        (TABLE, [-1], "0 or more"),
    ]:
        with pytest.raises(bs.InputError, match=message):
            fit.predict(rows, times=times)


@pytest.mark.parametrize(
    "damage",
    [
        lambda record: record.pop("baseline"),
        lambda record: record["baseline"]["times"].pop(),
        lambda record: record["baseline"]["log_hazards"].reverse(),
        lambda record: record["baseline"].update(cells=[[1]]),
    ],
)
def test_a_damaged_baseline_is_refused(damage, tmp_path):
    path = tmp_path / "model.json"
    bs.verify(TABLE, "time", ["x0"], event="status").save(path)
    damage(record := json.loads(path.read_text()))
    path.write_text(json.dumps(record))
    with pytest.raises(bs.InputError, match="is damaged"):
        bs.load(path)


def test_the_command(tmp_path, capsys):
    table, model, output = (str(tmp_path / name) for name in ("t.csv", "m.json", "p.csv"))
    TABLE.to_csv(table, index=False)
    flags = ["-y", "time", "--event", "status == 1", "--strata", "site", "--save", model]
    assert run(["select", table, *flags]) == 0
    assert "hazard ratio" in capsys.readouterr().out
    assert run(["predict", model, table, "--times", "0.2,1", "--output", output]) == 0
    expected = bs.select(TABLE, "time", event="status", strata="site").predict(
        TABLE, times=[0.2, 1]
    )
    written = pd.read_csv(output)
    assert list(written) == ["survival past 0.2", "survival past 1"]
    assert_allclose(written, expected, rtol=1e-6)
