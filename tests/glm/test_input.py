import json

import numpy as np
import pandas as pd
import pytest

import bestsubset as bs
from tests.glm.samples import each_kind, sample

TABLE = sample("binary", rows=40)[0]
ANSWERS = np.where(TABLE.y, "yes", "no")
BINOMIAL, POISSON = {"family": "binomial"}, {"family": "poisson"}


@pytest.mark.parametrize(
    ("y", "keywords", "message"),
    [
        (TABLE.f, {}, r"3 classes \('p', 'q', 'r'\).*I\(y == 'p'\)"),
        ("yes", {}, "only one class, 'yes'"),
        (1, BINOMIAL, "is 1 in every row"),
        (0, POISSON | {"offset": "t"}, "is 0 in every row"),
        (-TABLE.y, POISSON, "cannot be negative.*row . has -1"),
        (TABLE.index, BINOMIAL, "between 0 and 1, but row 3 has 2.*cbind"),
        (TABLE.t / 2, BINOMIAL, "is a proportion.*trials"),
        (ANSWERS, POISSON, "not numeric.*family='binomial'"),
        (ANSWERS, {"reference": {"y": "maybe"}}, "no level of 'y' called 'maybe'"),
        (TABLE.y, POISSON | {"factors": "y"}, "a factor only with"),
        (TABLE.y, {"family": "binomal"}, "did you mean 'binomial'"),
        (TABLE.y, POISSON | {"offset": "exposure"}, "no column 'exposure'"),
        (TABLE.y, POISSON | {"offset": [np.nan, *[0] * 39]}, "missing in 1 of the rows"),
        (TABLE.y, POISSON | {"offset": "log(a)"}, "not a finite number in row"),
        (TABLE.y, POISSON | {"offset": "f"}, "offset 'f' is not numeric"),
        (TABLE.y, POISSON | {"offset": [1, 2]}, "2 values for 40 rows"),
        (TABLE.y, {"formula": "y ~ a:offset(t)"}, "part of an interaction"),
        (TABLE.y, {"formula": "y ~ a + offset(t)", "offset": "t"}, "given twice"),
        (ANSWERS, {"loss": "absolute"}, "cannot go with the binomial family"),
        (ANSWERS, {"criterion": "cp"}, "criterion for least squares"),
        (ANSWERS, {"variance": 2}, "variance is for Cp"),
        (ANSWERS, {"dispersion": 0}, "dispersion must be a positive number"),
        (TABLE.t, {"dispersion": 2}, "dispersion needs family"),
    ],
)
def test_bad_input_names_its_cause(y, keywords, message):
    with pytest.raises(bs.InputError, match=message):
        bs.select(TABLE.assign(y=y), "y", **keywords)


@pytest.mark.parametrize(
    ("y", "keywords", "classes"),
    [
        (ANSWERS, {}, ["no", "yes"]),
        (np.where(TABLE.y, "a", "b"), {"reference": {"y": "b"}}, ["b", "a"]),
        (pd.Categorical(np.where(TABLE.y, "a", "b"), ["z", "b", "a"]), {}, ["b", "a"]),
        (pd.Categorical(TABLE.y), {}, ["0", "1"]),
        (TABLE.y + 1, {}, ["1", "2"]),
        (TABLE.y + 1, BINOMIAL, ["1", "2"]),
        (2 * TABLE.y - 1, {}, ["-1", "1"]),
        (TABLE.y, {}, None),
        (TABLE.y == 1, {}, None),
        (TABLE.y + TABLE.t / 9, {"formula": "I(y > 0.5) ~ ."}, None),
        (TABLE.y + 1, {"factors": "y"}, ["1", "2"]),
        (TABLE.y + 1, {"formula": "factor(y) ~ ."}, ["1", "2"]),
        (np.where(TABLE.y, "x", TABLE.f), {"formula": 'I(y == "x") ~ .'}, ["False", "True"]),
        (np.where(TABLE.y, TABLE.f, "x"), {"formula": 'I(y != "x") ~ .'}, ["False", "True"]),
    ],
)
def test_two_classes_are_binomial(y, keywords, classes):
    candidates = bs.CandidateSet(TABLE.assign(y=y), "y", **keywords)
    assert (candidates.family, candidates.to_dict()["classes"]) == ("binomial", classes)
    assert candidates.data.y.tolist() == TABLE.y.tolist()
    assert candidates.on_rows([3, 5]).data.y.tolist() == TABLE.y[[3, 5]].tolist()
    assert "y" not in candidates.terms


@pytest.mark.parametrize(
    "keywords",
    [
        {"family": "gaussian"},
        {"criterion": "cp"},
        {"criterion": "adj_r2"},
        {"loss": "absolute", "size": 1},
        {"formulation": "normal_equations", "solver": "highs", "size": 1},
    ],
)
def test_two_numbers_get_least_squares_where_the_options_need_it(keywords):
    table = TABLE.assign(y=TABLE.y + 1)
    for data in ((table, "y"), (bs.CandidateSet(table, "y"),))[: 1 if "family" in keywords else 2]:
        result = bs.select(*data, **keywords)
        assert result.family == "gaussian"
        assert result.candidates.data.y.tolist() == table.y.tolist()
        assert not any("logistic" in note for note in result.candidates.notes)


def test_the_regressor_and_a_pyomo_model_take_two_values_as_numbers():
    assert bs.BestSubsetRegressor().fit(TABLE[["a", "b"]], TABLE.y).result_.family == "gaussian"
    assert bs.select(bs.formulate(TABLE, "y", size=1)).family == "gaussian"


def test_counts_stay_least_squares_with_a_note():
    table, _ = sample("count")
    candidates = bs.CandidateSet(table, "y")
    assert candidates.family == "gaussian"
    assert "family='poisson'" in candidates.notes[0]
    assert not bs.CandidateSet(table, "y", family="gaussian").notes
    assert not bs.CandidateSet(table, "a").notes


@each_kind
def test_a_saved_model_keeps_its_link_and_offset(kind, tmp_path):
    table, keywords = sample(kind)
    fit = bs.verify(table, "y", ["a", "f"], **keywords)
    fit.save(path := tmp_path / "model.json")
    record, model = json.loads(path.read_text()), bs.load(path)
    assert (record["format"], record["link"]) == (2, "log" if kind == "count" else "logit")
    assert model.predict(table[["t", "f", "a"]]) == pytest.approx(fit.diagnostics()["fitted"])
    given = model.predict(table[["f", "a"]], offset=np.log(table.t) + 1, scale="link")
    assert given == pytest.approx(fit.diagnostics()["linear_predictor"] + 1)
    with pytest.raises(bs.InputError, match="lack 't', which the offset needs"):
        model.predict(table[["f", "a"]])
    damages = [{"link": "probit"}, {"format": 1}]
    for change in ({"family": "gamma"}, {"classes": ["a"]}, {"offset": {"numbers": ["eval"]}}):
        damages.append({"coding": record["coding"] | change})
    for damage in damages:
        path.write_text(json.dumps(record | damage))
        with pytest.raises(bs.InputError, match="damaged"):
            bs.load(path)


def test_a_gaussian_model_needs_format_2_only_for_an_offset(tmp_path):
    path = tmp_path / "model.json"
    plain = bs.verify(TABLE.assign(c=TABLE.c - TABLE.t), "c", ["a"])
    plain.save(path)
    record = json.loads(path.read_text())
    assert record["format"] == 1 and "link" not in record and "family" not in record["coding"]
    fit = bs.verify(TABLE, "c", ["a"], offset="t")
    fit.save(path)
    assert json.loads(path.read_text())["format"] == 2
    assert (fit.rss, fit.coefficients) == (plain.rss, plain.coefficients)
    assert bs.load(path).predict(TABLE) == pytest.approx(plain.predict(TABLE) + TABLE.t)
    assert fit.diagnostics()["fitted"] == pytest.approx(fit.predict(TABLE))


def test_an_offset_that_was_a_vector_has_to_be_given_again():
    fit = bs.verify(TABLE, "y", ["a"], offset=TABLE.t.to_numpy(), **POISSON)
    with pytest.raises(bs.InputError, match="given as a vector"):
        fit.predict(TABLE)
    assert fit.predict(TABLE, offset="t") == pytest.approx(fit.diagnostics()["fitted"])


def test_a_formula_may_also_name_the_offsets_column_as_a_term():
    candidates = bs.CandidateSet(TABLE, formula="y ~ a + t + offset(log(t))", include="t")
    assert (candidates.terms, candidates.included) == (("a", "t"), ["t"])


def test_a_vector_is_not_the_factor_that_shares_its_name():
    assert bs.CandidateSet(TABLE, TABLE.t.to_numpy(), factors="y").family == "gaussian"
