import json

import mpmath
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from statsmodels.stats.anova import anova_lm

import bestsubset as bs
from bestsubset.baselines.walk import log_p
from tests.support.tables_for_studies import mixed_table

DIRECTIONS = ("forward", "backward", "both")


def moves(result):
    signs = {"add": "+", "drop": "-"}
    return [signs[step["action"]] + step["terms"][0] for step in result.steps[1:]]


def ols(table, terms, **weights):
    return smf.wls(f"y ~ {' + '.join(terms) or 1}", table, **weights).fit()


def test_hitters_at_size_7(data_folder):
    candidates = bs.CandidateSet(data_folder / "hitters.csv", "Salary")
    for direction, intercept in (("forward", 109.7873062), ("backward", 105.6487488)):
        result = bs.stepwise(candidates, direction=direction, size=7)
        assert result.best.coefficients["(Intercept)"] == pytest.approx(intercept)
        path = bs.stepwise(candidates, direction=direction, max_size=9).path
        assert [fit.size for fit in path] == list(range(10))
        assert path[7].terms == result.best.terms


def test_credit(data_folder):
    candidates = bs.CandidateSet(data_folder / "credit.csv", "Balance")
    assert bs.stepwise(candidates, size=4).best.terms == ["Income", "Limit", "Rating", "Student"]
    result = bs.stepwise(candidates, criterion="aic")
    assert result.steps[0]["value"] == pytest.approx(4905.56, abs=0.005)
    assert result.best.aic == pytest.approx(3679.89, abs=0.005)


def test_hald_cement_by_p_value(data_folder):
    result = bs.stepwise(
        data_folder / "hald_cement.csv", "y", direction="both", alpha_enter=0.15, alpha_remove=0.15
    )
    assert moves(result) == ["+x4", "+x1", "+x2", "-x4"]
    assert result.best.terms == ["x1", "x2"]


def test_other_published_answers(data_folder):
    def run(name, response, **keywords):
        return bs.stepwise(data_folder / f"{name}.csv", response, **keywords)

    assert run("detroit", "HOM", size=3).best.rss == pytest.approx(21.19, abs=0.005)
    cars = run("mtcars", "mpg", direction="backward", criterion="aic").best
    assert (cars.terms, cars.aic) == (["wt", "qsec", "am"], pytest.approx(61.307305))
    diabetes = run("diabetes10", "y", direction="both", criterion="aic").best
    assert diabetes.terms == ["sex", "bmi", "map", "tc", "ldl", "ltg"]
    artificial = run("mplot_artificial", "y", direction="backward", criterion="aic")
    assert moves(artificial) == ["-x8"]
    assert artificial.best.aic == pytest.approx(77.37, abs=0.005)


@pytest.mark.slow
@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("criterion", [None, "bic", "p"])
def test_a_size_alone_and_at_the_end_of_a_path_agree(direction, criterion):
    candidates = bs.CandidateSet(mixed_table(7), "y")
    for size in range(8):
        asked = {"direction": direction, "criterion": criterion}
        path = bs.stepwise(candidates, max_size=size, **asked).path
        assert bs.stepwise(candidates, size=size, **asked).best.terms == path[-1].terms


def test_two_way_selection_drops_a_term_on_the_way_to_a_size():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(50, 6))
    x[:, 0] = x[:, 1] + x[:, 2] + 0.5 * x[:, 0]
    y = x[:, 1] + x[:, 2] + 0.01 * rng.normal(size=50)
    result = bs.stepwise(x, y, direction="both", size=3)
    assert (moves(result)[0], moves(result)[3]) == ("+x0", "-x0")
    assert result.path[2].terms == ["x1", "x2"]


def test_an_exact_fit_stops_at_the_smallest_exact_model():
    table = mixed_table(0)
    table["y"] = table["a"] - 2 * table["c"]
    for direction in DIRECTIONS:
        for criterion in ("aic", "p"):
            best = bs.stepwise(table, "y", direction=direction, criterion=criterion).best
            assert best.terms == ["a", "c"]


@pytest.mark.slow
@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("seed", range(2))
def test_steps_by_aic_match_refits_in_statsmodels(direction, seed):
    table = mixed_table(seed)
    weights = np.random.default_rng(seed).uniform(0.5, 3, len(table))
    names = set(table.columns[:-1])
    model = names if direction == "backward" else {"e"}
    while True:
        choices = {"forward": names - model, "backward": model, "both": names}[direction] - {"e"}
        rivals = [model, *(model ^ {name} for name in sorted(choices))]
        winner = min(rivals, key=lambda terms: ols(table, terms, weights=weights).aic)
        if winner == model:
            break
        model = winner
    result = bs.stepwise(
        table, "y", direction=direction, criterion="aic", weights=weights, include=["e"]
    )
    assert set(result.best.terms) == model
    assert result.status == "heuristic"


@pytest.mark.slow
def test_each_step_has_the_least_p_value_of_the_partial_f_tests():
    table, model = mixed_table(3), []
    for step in bs.stepwise(table, "y", criterion="p", size=5).steps[1:]:
        tests = {
            name: anova_lm(ols(table, model), ols(table, [*table[[*model, name]]])).iloc[1]
            for name in set(table.columns[:-1]) - set(model)
        }
        name = min(tests, key=lambda name: tests[name]["Pr(>F)"])
        assert step["terms"] == [name]
        expected = tests[name][["F", "df_diff", "Pr(>F)"]].tolist()
        assert [step["f"], step["df"], step["p"]] == pytest.approx(expected)
        model.append(name)
    assert "group" in model


def test_very_strong_predictors_are_ranked_though_their_p_values_underflow():
    rng = np.random.default_rng(0)
    y = rng.normal(size=3000)
    x = y[:, None] + rng.normal(size=(3000, 3)) * [0.1, 0.01, 0.05]
    first = bs.stepwise(x, y, criterion="p").steps[1]
    assert (first["terms"], first["p"]) == (["x1"], 0.0)


@pytest.mark.parametrize(("ratio", "df", "left"), [(0.9, 2, 50), (0.2, 1, 2000), (0.5, 40, 3000)])
def test_the_log_of_a_p_value(ratio, df, left):
    expected = mpmath.log(mpmath.betainc(left / 2, df / 2, 0, ratio, regularized=True))
    assert log_p(*map(np.array, (ratio, df, left))) == pytest.approx(float(expected), rel=1e-6)


@pytest.mark.parametrize("direction", [*DIRECTIONS, "top_down"])
def test_pure_noise_can_leave_the_intercept_alone(direction):
    rng = np.random.default_rng(1)
    result = bs.stepwise(rng.normal(size=(200, 4)), rng.normal(size=200), direction=direction)
    assert result.best.terms == []
    json.dumps(result.to_dict(), allow_nan=False)


@pytest.mark.parametrize("direction", [*DIRECTIONS, "top_down"])
def test_copies_and_scales_change_nothing(direction):
    table = mixed_table(4)
    expected = bs.stepwise(table, "y", direction=direction).best.terms
    table = table.assign(a=table["a"] * 1e-9, b=table["b"] + 1e9, again=2 * table["a"], one=1.0)
    assert bs.stepwise(table, "y", direction=direction).best.terms == expected


def test_with_more_columns_than_rows_forward_stops_early_and_backward_refuses():
    rng = np.random.default_rng(2)
    x = rng.normal(size=(30, 80))
    y = 3 * x[:, 7] + rng.normal(size=30)
    assert bs.stepwise(x, y).best.terms == ["x7"]
    result = bs.stepwise(x, y, criterion="aic", max_size=40)
    assert [fit.size for fit in result.path] == list(range(41))
    assert result.best.rank < 30
    with pytest.raises(bs.InputError, match="30 rows are too few"):
        bs.stepwise(x, y, direction="backward")


@pytest.mark.slow
@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("criterion", ["bic", "p", "cv"])
def test_rules_are_obeyed(direction, criterion):
    rules = [bs.at_most(1, ["a", "group"]), bs.at_least(1, ["d", "e"])]
    result = bs.stepwise(
        mixed_table(5), formula="y ~ . + b:c", rules=rules, direction=direction, criterion=criterion
    )
    for terms in (set(fit.terms) for fit in [result.best, *result.path]):
        assert not {"a", "group"} <= terms
        assert terms & {"d", "e"}
        assert "b:c" not in terms or {"b", "c"} <= terms


def test_top_down_keeps_the_terms_whose_intervals_exclude_zero():
    table = mixed_table(6)
    tests = anova_lm(ols(table, table.columns[:-1].tolist()), typ=2)["PR(>F)"]
    for level in (0.5, 0.95):
        best = bs.stepwise(table, "y", direction="top_down", level=level).best
        assert set(best.terms) == set(tests.index[tests < 1 - level])


def test_top_down_tries_each_term_alone_when_none_stands_out():
    rng = np.random.default_rng(3)
    shared = rng.normal(size=40)
    table = pd.DataFrame(shared[:, None] + 0.01 * rng.normal(size=(40, 3)), columns=list("abc"))
    table["y"] = shared + rng.normal(size=40)
    assert (ols(table, "abc").pvalues[1:] > 0.05).all()
    expected = min("abc", key=lambda name: ols(table, name).ssr)
    assert bs.stepwise(table, "y", direction="top_down").best.terms == [expected]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"alpha_enter": 0.2, "alpha_remove": 0.1}, "must not exceed alpha_remove"),
        ({"alpha_enter": 0.2, "criterion": "aic"}, "go with criterion='p'"),
        ({"alpha_enter": 5}, "between 0 and 1"),
        ({"direction": "up"}, "direction must be"),
        ({"criterion": "best"}, "criterion must be"),
        ({"size": 30}, "only 7"),
        ({"ridge": 1.0}, "cannot honour ridge"),
        ({"rules": [bs.together(["a", "b"])]}, "one term at a time"),
        ({"direction": "top_down", "size": 2}, "takes no size"),
        ({"direction": "top_down", "rules": [bs.requires("a", "b")]}, "cannot honour the rule"),
    ],
)
def test_refusals(keywords, message):
    with pytest.raises(bs.InputError, match=message):
        bs.stepwise(mixed_table(0), "y", **keywords)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("direction", "rows", "columns"),
    [("forward", 30, 100), ("both", 30, 100), ("backward", 30, 28)],
)
def test_the_default_criterion_rarely_selects_noise(direction, rows, columns):
    draws = (np.random.default_rng(seed).normal(size=(rows, columns + 1)) for seed in range(20))
    results = [bs.stepwise(draw[:, 1:], draw[:, 0], direction=direction) for draw in draws]
    assert {result.criterion for result in results} == {"ebicc"}
    assert sum(result.best.size == 0 for result in results) >= 16
