import json

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import bestsubset as bs
from bestsubset.studies.simulate import SIGNAL_TO_NOISE, Population

SMALL = {"snr": [0.5, 3], "repetitions": 2, "methods": ["best_subset", "lasso"]}


def table(result):
    return result.to_frame().drop(columns="seconds")


def test_the_papers_coefficients_and_ratios():
    def beta(kind):
        return Population(100, 9, 3, 0.35, kind, 1.0).beta.tolist()

    assert beta(1) == [1, 0, 0, 0, 1, 0, 0, 0, 1]
    assert beta(2) == [1, 1, 1, 0, 0, 0, 0, 0, 0]
    assert beta(3)[:4] == [10, 5.25, 0.5, 0]
    assert beta(5)[:6] == [1, 1, 1, 0.5, 0.25, 0.125]
    # In R, round(seq(1, 10, length = 5)) is 1, 3, 6, 8, 10.
    assert np.flatnonzero(Population(100, 10, 5, 0, 1, 1.0).beta).tolist() == [0, 2, 5, 7, 9]
    published = [0.05, 0.09, 0.14, 0.25, 0.42, 0.71, 1.22, 2.07, 3.52, 6.0]
    assert np.round(SIGNAL_TO_NOISE, 2).tolist() == published


def test_the_measures_are_what_many_new_rows_show():
    population = Population(400_000, 6, 2, 0.7, 2, 2.0)
    data = population.draw(np.random.default_rng(0))
    assert np.corrcoef(data.x.T)[1, 4] == pytest.approx(0.7**3, abs=0.01)
    truth, fitted = data.x[:, :2].sum(axis=1), data.x[:, [1, 2, 5]] @ [1.5, 0.2, -0.3]
    assert truth.var() / (data.y - truth).var() == pytest.approx(2, rel=0.02)
    error = np.mean((data.y - fitted) ** 2)
    expected = {
        "relative_risk": np.mean((fitted - truth) ** 2) / truth.var(),
        "relative_test_error": error / (data.y - truth).var(),
        "variance_explained": 1 - error / data.y.var(),
        "nonzeros": 3,
        "f_score": 0.4,
    }
    found = population.measures(np.array([1, 2, 5]), np.array([1.5, 0.2, -0.3]))
    assert found == pytest.approx(expected, rel=0.02)


def test_the_summary_averages_the_tidy_table():
    result = bs.simulate("low", snr=[0.05, 1e4], repetitions=3)
    frame = result.to_frame()
    assert len(frame) == 2 * 3 * 4
    for row in result.to_dict()["summary"]:
        risks = frame["relative_risk"][(frame.method == row["method"]) & (frame.snr == row["snr"])]
        assert row["relative_risk"] == pytest.approx(risks.mean())
        assert row["relative_risk_se"] == pytest.approx(risks.std() / np.sqrt(3))
        assert (row["relative_risk"] < 1e-3) == (row["snr"] > 1)
        assert row["share_proved"] == (1 if row["method"] == "best_subset" else None)
    json.dumps(result.to_dict(), allow_nan=False)


def test_fits_that_ran_out_of_time_are_not_counted_as_proved():
    result = bs.simulate(
        "high-5", snr=1, repetitions=1, methods="best_subset", max_size=9, time_limit=0.05
    )
    assert result.summary[0]["share_proved"] < 1
    assert "best found" in result.notes[0]


@pytest.mark.slow
def test_another_solver_finds_the_same_models_and_keeps_its_own_files(tmp_path):
    shared = {"snr": 3, "repetitions": 1, "methods": "best_subset", "max_size": 2}
    built_in = bs.simulate(checkpoint=tmp_path, **shared)
    highs = bs.simulate(checkpoint=tmp_path, solver="highs", warm_start=False, **shared)
    assert_frame_equal(table(highs), table(built_in))
    assert highs.options["solver"] == "highs"
    assert len(list(tmp_path.iterdir())) == 2
    with pytest.raises(bs.InputError, match="no_such_option"):
        bs.simulate(solver="highs", solver_options={"no_such_option": 1}, **shared)


@pytest.mark.slow
def test_a_ridge_helps_where_the_signal_is_weak():
    result = bs.simulate(
        snr=[0.25, 6], repetitions=10, methods=["best_subset", "best_subset_ridge"]
    )
    errors = result.to_frame().groupby(["snr", "method"])["relative_test_error"].mean()
    assert errors[6, "best_subset_ridge"] < 1.12
    assert errors[0.25, "best_subset_ridge"] < errors[0.25, "best_subset"]
    assert "subset + ridge" in str(result)


def test_a_study_resumes_where_it_stopped(tmp_path):
    def stop_at_three(done, total):
        if done == 3:
            raise KeyboardInterrupt

    def run(**changes):
        calls = []
        result = bs.simulate(
            checkpoint=tmp_path, progress=lambda *counts: calls.append(counts), **SMALL | changes
        )
        return result, len(calls)

    assert bs.simulate(checkpoint=tmp_path, progress=stop_at_three, **SMALL).interrupted
    next(tmp_path.iterdir()).write_text('{"task": ')
    resumed, computed = run()
    assert (computed, resumed.interrupted) == (2, False)
    assert_frame_equal(table(resumed), table(bs.simulate(**SMALL)), check_exact=True)
    assert [run()[1], run(repetitions=3)[1], run(seed=1)[1]] == [0, 2, 4]


@pytest.mark.parametrize(
    "keywords",
    [
        {"settings": "huge"},
        {"rho": 1},
        {"beta_type": 4},
        {"snr": [1, 0]},
        {"snr": []},
        {"repetitions": 0},
        {"methods": "top_down"},
        {"jobs": 0},
        {"solver": "nonsense"},
        {"gap": 2},
    ],
)
def test_refusals(keywords):
    with pytest.raises(bs.InputError, match=next(iter(keywords)).removesuffix("s")):
        bs.simulate(**keywords)
