"""Where terms differ in width, every choice of size weighs their coefficients."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.optimize import linprog

import bestsubset as bs
from tests.selection.samples import every_model, random_candidates
from tests.support import oracle

EFFECTS = [1, 0.3, 0.3, 0.3, 0, 0]


def table_with_a_factor(seed, rows=300, levels=60, effect=0.0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, 6))).add_prefix("x")
    codes = rng.integers(0, levels, rows)
    y = table.to_numpy() @ EFFECTS + effect * np.cos(codes) + rng.normal(size=rows)
    return table.assign(g=[f"g{code}" for code in codes], y=y)


@pytest.mark.slow
@pytest.mark.parametrize(
    "keywords",
    [
        {"criterion": "cv"},
        {"criterion": "cv", "ridge": [0.01, 0.1]},
        {"ridge": 0.05},
        {"bounds": {"x1": (0, None)}},
        {"loss": "absolute", "max_size": 5},
    ],
    ids=str,
)
def test_a_noise_factor_changes_no_choice(keywords):
    table = table_with_a_factor(2, *((120, 25) if "loss" in keywords else (300, 60)))
    result = bs.select(table, "y", **keywords)
    assert result.best.terms == bs.select(table, "y", exclude=["g"], **keywords).best.terms
    assert result.status == "optimal"
    assert result.path[2].terms == ["x0", "g"]


@pytest.mark.parametrize("keywords", [{"criterion": "cv"}, {"ridge": 0.05}], ids=str)
def test_a_wide_factor_with_a_real_effect_is_chosen(keywords):
    assert "g" in bs.select(table_with_a_factor(2, effect=3), "y", **keywords).best.terms


@pytest.mark.slow
@pytest.mark.sampled
@pytest.mark.parametrize("solver", ["bnb", "highs"])
@pytest.mark.parametrize("kind", ["blocks", "rare_levels"])
@pytest.mark.parametrize("seed", range(6))
def test_contenders_are_the_best_of_each_size_by_the_criterion(seed, kind, solver):
    candidates = random_candidates(seed, kind, extras=seed > 2)
    data, name = candidates.data, ("bic", "aicc", "cp")[seed % 3]
    result = bs.select(candidates, criterion=name, variance=1.0, solver=solver, warm_start=False)
    values = {
        size: min(
            oracle.criterion_value(name, model, data.rows, 0, data.total, 1.0, data.intercept)
            for model in models
        )
        for size, models in every_model(candidates).items()
    }
    found = {fit.size: getattr(fit, name) for fit in result.contenders}
    assert found == pytest.approx({size: v for size, v in values.items() if v < math.inf})
    assert {fit.status for fit in result.contenders} == {"optimal"}


@pytest.mark.slow
@pytest.mark.sampled
@pytest.mark.parametrize("solver", ["bnb", "highs"])
@pytest.mark.parametrize("seed", range(6))
def test_under_ridge_a_coefficient_is_charged_for_its_shrunken_freedom(seed, solver):
    candidates, ridge = random_candidates(seed, "blocks"), (0.01, 1.0)[seed % 2]
    rows, widths = candidates.data.rows, np.diff(candidates.starts)
    result = bs.select(candidates, criterion="aic", ridge=ridge, solver=solver, warm_start=False)

    def value(model):
        columns = widths[list(model.support)].sum()
        return rows * math.log(model.objective) + 2 * columns / (1 + ridge)

    models = every_model(candidates, ridge)
    for fit in result.contenders:
        assert value(fit) == pytest.approx(min(map(value, models[fit.size])))


def test_under_absolute_loss_the_choice_is_the_criterions_optimum():
    table = table_with_a_factor(5, rows=40, levels=6, effect=1).drop(columns=["x4", "x5"])
    blocks = [pd.get_dummies(table[[name]], drop_first=True) for name in table.columns[:-1]]

    def bic(chosen):
        x = np.column_stack([np.ones(40), *chosen]).astype(float)
        costs, free = np.r_[np.zeros(x.shape[1]), np.ones(80)], [(None, None)] * x.shape[1]
        rows = np.c_[x, np.eye(40), -np.eye(40)]
        loss = linprog(costs, A_eq=rows, b_eq=table.y, bounds=free + [(0, None)] * 80).fun
        return 80 * math.log(loss / 40) + x.shape[1] * math.log(40)

    best = min(bic(c) for size in range(6) for c in itertools.combinations(blocks, size))
    result = bs.select(table, "y", loss="absolute", warm_start=False)
    assert (result.best.bic, result.status) == (pytest.approx(best), "optimal")


@pytest.mark.parametrize("criterion", ["bic", "cv"])
def test_the_chosen_model_is_in_the_table_the_frame_and_the_plot(criterion):
    result = bs.select(table_with_a_factor(2), "y", criterion=criterion)
    assert result.best.terms not in [fit.terms for fit in result.path]
    (marked,) = (
        line for line in result.to_text(full=True).split("\n\n")[1].splitlines() if "*" in line
    )
    assert marked.endswith(", ".join(result.best.terms))
    frame = result.to_frame()
    assert frame.terms[frame.chosen].tolist() == [result.best.terms]
    line = result.plot_criteria(Figure().add_subplot()).lines[0]
    name = "aicc" if criterion == "cv" else "bic"
    lowest = bs.all_subsets(result.candidates).groupby("size")[name].min()
    assert line.get_ydata() == pytest.approx(lowest - lowest.min())


@pytest.mark.slow
@pytest.mark.parametrize("as_dummies", [False, True])
def test_hundreds_of_forced_columns_leave_the_selected_ones_in_view(as_dummies):
    table = table_with_a_factor(0, rows=2000, levels=300)
    table = table[["g", *table.columns.drop("g")]]
    forced = ["g"]
    if as_dummies:
        dummies = pd.get_dummies(table.pop("g"), drop_first=True, dtype=float)
        table, forced = pd.concat([dummies, table], axis=1), list(dummies)
    result = bs.select(table, "y", include=forced)
    text = str(result)
    assert "x0, x1, x2, x3" in text.split("Best by BIC")[1]
    for name in ("x0", "x3"):
        assert f"{result.best.coefficients[name]:.7g}" in text
    labels = result.plot_terms(Figure().add_subplot()).get_yticklabels()
    assert {"x0", "x3"} <= {label.get_text() for label in labels}
