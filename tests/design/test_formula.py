import itertools
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from formulaic import Formula, model_matrix

import bestsubset as bs
from bestsubset.design.candidate_set import CandidateSet
from bestsubset.design.formula.parser import Formula as OurFormula
from bestsubset.errors import InputError
from tests.design.tables import flats, rss
from tests.support.checks import coded_rows

TABLE = flats()


def permitted(candidates):
    terms = range(len(candidates.terms))
    for size in range(len(terms) + 1):
        for support in itertools.combinations(terms, size):
            if not candidates.linear_rules.broken(support):
                yield [candidates.terms[term] for term in support]


@pytest.mark.parametrize(
    "right",
    [
        "a*b*f",
        "(a+b+f+g)**2",
        "(a+b+f)^3 - a:b",
        "f/a + b",
        "f + a %in% f",
        "(f+g)/a",
        "a:(b+f) + a:a",
        "0 + a",
        "a - 1",
        "-1 + a + 1",
        "b:a + a:b",
    ],
)
def test_operators_expand_as_in_formulaic(right):
    candidates = CandidateSet(TABLE, formula=f"y ~ {right}")
    ours = [*["1"] * candidates.data.intercept, *candidates.terms]
    assert ours == [str(term) for term in Formula(f"y ~ {right}").rhs]


@pytest.mark.slow
@pytest.mark.parametrize("hierarchy", ["strong", "weak", "none"])
@pytest.mark.parametrize(
    "formula",
    [
        "y ~ f*g + a",
        "y ~ a*f*g",
        "np.log(y) ~ a*b + I(a**2) + np.sqrt(a):f",
        "y ~ f*g + b:f - 1",
        "y ~ f + f:g + a:g",
    ],
)
def test_each_subset_fits_as_statsmodels_fits_its_own_formula(formula, hierarchy):
    weights = np.random.default_rng(0).uniform(0.5, 3, len(TABLE))
    candidates = CandidateSet(TABLE, formula=formula, hierarchy=hierarchy, weights=weights)
    models = [terms for terms in permitted(candidates) if terms]
    for terms in models[:: 1 + len(models) // 12]:
        right = " + ".join([str(int(candidates.data.intercept)), *terms])
        fit = smf.wls(f"{candidates.response} ~ {right}", TABLE, weights=weights).fit()
        assert rss(candidates, terms) == pytest.approx(fit.ssr), terms


def test_with_empty_cells_a_model_still_spans_the_cells_that_occur():
    table = TABLE[(TABLE["f"] != "north") | (TABLE["g"] != "no")]
    within = (table["y"] - table.groupby(["f", "g"])["y"].transform("mean")).pow(2).sum()
    for level in ("north", "west"):
        candidates = CandidateSet(table, formula="y ~ f*g", reference={"f": level})
        assert rss(candidates, candidates.terms) == pytest.approx(within)


@pytest.mark.parametrize(
    "term",
    [
        "poly(a, 3)",
        "poly(a, degree=2, raw=True)",
        "scale(np.log(a))",
        "center(b)",
        "I(a/b - 2*a)",
        "{a**-2}",
        "np.maximum(a - 2, 0)",
        "poly(a, 2):b",
    ],
)
def test_transformations_equal_formulaics_on_old_and_new_rows(term):
    candidates = CandidateSet(TABLE, formula=f"y ~ {term}")
    theirs = model_matrix(f"0 + {term}", TABLE)
    assert np.allclose(candidates.data.x, theirs)
    new = flats(9, seed=1)
    assert np.allclose(coded_rows(candidates.coding, new), theirs.model_spec.get_model_matrix(new))


def test_caret_is_a_power_and_whole_numbers_do_not_overflow():
    table = TABLE.assign(n=np.arange(60) * 10**12)
    candidates = CandidateSet(table, formula="y ~ I((a + 1)^2 + 1) + I(n*n) + I(b > 0)")
    expected = [(table["a"] + 1) ** 2 + 1, table["n"].astype(float) ** 2, table["b"] > 0]
    assert np.allclose(candidates.data.x.T, np.array(expected, float))


def test_hierarchy():
    def models(**keywords):
        return {" ".join(m) for m in permitted(CandidateSet(TABLE, formula="y ~ a*f", **keywords))}

    strong = {"", "a", "f", "a f", "a f a:f"}
    assert models() == strong
    assert models(hierarchy="weak") == strong | {"a a:f", "f a:f"}
    assert models(hierarchy="none") == strong | {"a a:f", "f a:f", "a:f"}
    assert models(include="f:a") == {"a f a:f"}
    assert models(exclude="a") == {"", "f"}
    assert models(exclude="a", hierarchy="weak") == {"", "f", "f a:f"}
    split = models(split_factors=True)
    assert "a f[west] a:f[west]" in split
    assert "a f[south] a:f[west]" not in split


def test_the_dot_leaves_out_the_response_weights_and_exclusions():
    table = TABLE.rename(columns={"y": "Solar.R"}).assign(
        w=1 + TABLE["a"], name=list(map(hex, range(60)))
    )
    candidates = CandidateSet(table, formula="log(Solar.R) ~ .^2 - a:b", weights="w", exclude="g")
    assert candidates.terms == ("a", "b", "f", "a:f", "b:f")
    assert (candidates.response, candidates.coding.transformed_response) == ("log(Solar.R)", True)
    assert CandidateSet(TABLE[["a", "b"]], TABLE["y"], formula="~ .").terms == ("a", "b")


def test_terms_can_be_named_in_any_spelling():
    candidates = CandidateSet(TABLE, formula="y ~ a*b + I(a^2) + np.log(a)", exclude=["log(a)"])
    assert candidates.terms == ("a", "b", "I(a^2)", "a:b")
    assert candidates.support_of(["b : a", "I(a ** 2)"]) == (2, 3)


def test_numbers_as_a_factor_and_constant_transformations():
    candidates = CandidateSet(TABLE.assign(n=[4, 6, 8] * 20), formula="y ~ n + C(n) + I(a > 0)")
    assert candidates.column_names == ("n", "C(n)[6]", "C(n)[8]")
    assert "'I(a > 0)': it is constant" in candidates.notes[0]


def test_only_columns_in_use_drop_rows():
    table = TABLE.assign(a=TABLE["a"].mask(TABLE.index < 2), b=TABLE["b"].mask(TABLE.index > 9))
    candidates = CandidateSet(table, formula="y ~ scale(a) + . - b")
    assert candidates.data.rows == 58
    assert candidates.data.x[:, 0].std(ddof=1) == pytest.approx(1)


def test_a_penalty_gets_columns_that_no_reference_level_changes():
    spans = []
    for level in ("north", "west"):
        candidates = CandidateSet(TABLE, formula="y ~ a*f", reference={"f": level}).reference_free()
        block = candidates.data.x[:, candidates.starts[2] :]
        assert np.array_equal(coded_rows(candidates.coding, TABLE), candidates.data.x)
        spans.append(block @ np.linalg.pinv(block))
    assert np.allclose(*spans)


NAMES = [
    "a b",
    "x:z",
    "q`r",
    "it's",
    'say "x"',
    "[red]",
    "<b>",
    "=1+1",
    "größe",
    "µ",
    "class",
    "1",
    ".",
    "Intercept",
    "_0_",
    "a~b",
    "c\\d",
    "__import__('os').getcwd()",
]


@pytest.mark.parametrize("name", NAMES)
def test_any_name_works_and_comes_back_unchanged(name):
    table = TABLE.rename(columns={"a": name})
    written = "`" + re.sub(r"([`\\])", r"\\\1", name) + "`"
    assert CandidateSet(table, "y", include=[name]).terms[0] == name
    candidates = CandidateSet(table, formula=f"y ~ . - f - g + log({written}) + {written}:b")
    assert candidates.terms == (name, "b", f"log({written})", f"{name}:b")
    assert np.allclose(candidates.data.x[:, 2:].T, [np.log(TABLE["a"]), TABLE["a"] * TABLE["b"]])


def test_a_column_named_like_an_interaction_stays_apart_from_it():
    candidates = CandidateSet(TABLE.assign(**{"a:b": TABLE["a"] ** 2}), formula="y ~ a:b + `a:b`")
    assert candidates.terms == ("a:b", "a:b (2)")
    assert np.allclose(candidates.data.x.T, [TABLE["a"] ** 2, TABLE["a"] * TABLE["b"]])


@pytest.mark.parametrize(
    "code",
    [
        "open({path!r}, 'w')",
        "I(__import__('pathlib').Path({path!r}).touch())",
        "{{a.to_csv({path!r})}}",
        "a[0]",
        "I(lambda: a)",
    ],
)
def test_a_formula_runs_no_code(tmp_path, code):
    with pytest.raises(InputError):
        CandidateSet(TABLE, formula="y ~ " + code.format(path=str(tmp_path / "made")))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ . - aa", "did you mean 'a'"),
        ("y ~ log(b)", r"'log\(b\)' is not a finite number in row \d+, where 'b' is -"),
        ("log(b) ~ a", "not a finite number"),
        ("y ~ I(a * 1e200)", "rescale"),
        ("y ~ log(f)", "'f' is a factor"),
        ("y ~ lg(a)", "no function lg"),
        ("y ~ I(f == 'wets')", "did you mean 'west'"),
        ("y ~ I(f > 'west')", "cannot be in a formula"),
        ("y ~ a^2", r"write I\(a\^2\)"),
        ("y ~ (a + b)^0.5", "whole number"),
        ("y ~ poly(a, 99)", "degree"),
        ("y ~ log(poly(a, 2))", "inside a function"),
        ("y ~ log(2)", "no column"),
        ("y ~ 2*a", "cannot be in a formula"),
        ("y ~ C(f, a)", "reference"),
        ("y ~ y + a", "both the response and a term"),
        ("poly(y, 2) ~ a", "one numeric column"),
        ("y ~ a +", "cannot be read"),
        ("y ~ (a", "cannot be read"),
        ("y ~ a b", "cannot be read"),
        ("y ~ a | b", r"\|"),
        ("y ~ a ~ b", "one ~"),
        ("y ~ ", "no terms"),
        ("y ~ ()", "no terms"),
        ("y ~ 1", "no candidate term"),
        ("a + b", "no response"),
    ],
)
def test_a_bad_formula_names_its_cause(formula, message):
    with pytest.raises(InputError, match=message):
        CandidateSet(TABLE, formula=formula)


@pytest.mark.slow
def test_long_formulas_work_and_huge_ones_are_refused():
    table = pd.DataFrame(np.random.default_rng(0).random((5, 3000))).add_prefix("v")
    assert len(CandidateSet(table, formula="v0 ~ " + "+".join(table.columns[1:])).terms) == 2999
    with pytest.raises(InputError, match="more than 200,000 terms"):
        CandidateSet(table, formula="v0 ~ .^9")
    with pytest.raises(InputError, match="at most 10 parts"):
        CandidateSet(table, formula="v0 ~ " + ":".join(table.columns[1:12]))


@pytest.mark.slow
def test_random_text_is_a_formula_or_a_clear_error():
    rng = np.random.default_rng(0)
    pieces = [*"abf+-*:/^().~012`{}%,'[]|=", "log(", "I(", "C(", "poly(", " ", "%in%", "a", "+"]
    outcomes = set()
    for _ in range(1500):
        try:
            CandidateSet(
                TABLE[:12], formula="y ~ " + "".join(rng.choice(pieces, rng.integers(1, 7)))
            )
            outcomes.add("formula")
        except InputError:
            outcomes.add("error")
    assert outcomes == {"formula", "error"}


def test_terms_and_intercept_are_those_of_r():
    """Each line has a formula, and the intercept and the terms that R 4.2's terms() gives it."""
    lines = Path(__file__).with_name("r_terms.txt").read_text().splitlines()
    assert len(lines) > 200
    for line in lines:
        right, answer = line.split(" => ")
        intercept, *terms = answer.split()
        products, has_intercept = OurFormula(f"y ~ {right}", str).expand(list("abcd"))
        found = [sorted(part.label for part in parts) for parts in products]
        assert (has_intercept, found) == (intercept == "1", list(map(sorted, terms))), right


def test_a_factor_is_compared_with_text_on_old_and_new_rows(tmp_path):
    formula = """y ~ I(f == "west") + I(a * ('no' != g)) + as.factor(f)"""
    candidates = CandidateSet(TABLE, formula=formula)
    assert candidates.column_names[2:] == ("as.factor(f)[south]", "as.factor(f)[west]")
    expected = np.column_stack([TABLE["f"] == "west", TABLE["a"] * (TABLE["g"] != "no")])
    assert np.array_equal(candidates.data.x[:, :2], expected)

    bs.select(TABLE, formula='y ~ I(f == "west")', size=1).save(tmp_path / "model.json")
    predicted = bs.load(tmp_path / "model.json").predict({"f": ["West", "south", "east", None]})
    other, west = TABLE.groupby(TABLE["f"] == "west")["y"].mean()
    assert np.allclose(predicted, [west, other, other, np.nan], equal_nan=True)
