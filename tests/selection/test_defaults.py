"""The default criterion, on noise and on a known signal."""

import numpy as np
import pandas as pd
import pytest

import bestsubset as bs
from tests.selection.samples import every_model, hard_arrays, mixed_table


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "columns"), [(20, 60), (30, 100)])
def test_noise_gives_the_empty_model_and_strong_terms_are_found(rows, columns):
    rng = np.random.default_rng(rows)
    empty = found = 0
    for _ in range(20):
        x, noise = rng.normal(size=(rows, columns)), rng.normal(size=rows)
        empty += not bs.select(x, noise, max_size=4, threads=1).best.size
        y = x[:, :3].sum(axis=1) + 0.35 * noise
        found += bs.select(x, y, max_size=4, threads=1).best.terms == ["x0", "x1", "x2"]
    assert empty >= 17
    assert found >= 15


@pytest.mark.parametrize(
    ("rows", "columns", "criterion"),
    [(263, 19, "bic"), (442, 64, "bic"), (32, 10, "bic"), (442, 80, "ebicc"), (12, 7, "ebicc")],
)
def test_bic_is_kept_while_it_admits_at_most_one_idle_term(rows, columns, criterion):
    assert bs.select(*hard_arrays(rows, columns), max_size=1).criterion == criterion


def test_forced_columns_leave_fewer_rows_to_test_the_others():
    x, y = hard_arrays(200, 130)
    assert bs.select(x[:, :30], y, max_size=1).criterion == "bic"
    forced = [f"x{j}" for j in range(30, 130)]
    result = bs.select(x, y + 3 * x[:, 0], include=forced)
    assert (result.criterion, result.best.terms) == ("ebicc", ["x0", *forced])


def test_an_idle_factor_of_many_levels_changes_nothing():
    table = mixed_table(rows=40)
    plain = bs.select(table, "y")
    result = bs.select(table.assign(town=[f"t{i % 30}" for i in range(40)]), "y", factors=["town"])
    assert (result.criterion, result.best.terms) == ("bic", plain.best.terms)
    assert "with up to 21 coefficients has a lower BIC" in str(result)


@pytest.mark.parametrize("solver", ["bnb", "highs"])
def test_bic_is_kept_from_models_that_nearly_fit_every_row(solver):
    rng = np.random.default_rng(3)
    table = pd.DataFrame({f"f{j}": rng.permutation(24) % 8 for j in range(4)}).map("l{}".format)
    candidates = bs.CandidateSet(table.assign(a=rng.normal(size=24)), rng.normal(size=24))
    values = {
        model: 24 * np.log(model.objective / 24) + model.rank * np.log(24)
        for models in every_model(candidates).values()
        for model in models
        if model.rank < 24
    }
    assert min(values, key=values.get).rank > 13
    result = bs.select(candidates, solver=solver, warm_start=False)
    assert result.status == "optimal"
    assert result.best.bic == pytest.approx(min(v for m, v in values.items() if m.rank <= 13))


def test_the_limit_on_coefficients_gives_way_to_the_rules():
    table = mixed_table(rows=40).assign(town=[f"t{i % 30}" for i in range(40)])
    result = bs.select(table, "y", factors=["town"], rules=[bs.at_least(2, ["town", "a"])])
    assert "town" in result.best.terms


def test_three_rows_still_get_an_answer():
    assert bs.select(*hard_arrays(3, 2)).status == "optimal"
