import numpy as np
import pandas as pd
import pytest

import bestsubset as bs
from bestsubset.design.filling.neighbours import Neighbours
from bestsubset.design.filling.normal import Normal
from bestsubset.errors import InputError
from tests.missing.gappy import correlated, mixed
from tests.weights.test_frequencies import assert_same

FORMULA = "y ~ a * f + ns(b, 3) + c + log(size) + flag:d + cut(a, 3):f + I(a > 0)"


def column(candidates, name):
    return candidates.data.raw.x[:, candidates.layout.column_names.index(name)]


def with_gaps(count):
    table = mixed(rows=200)[0]
    table.loc[: count - 1, "a"] = np.nan
    return table


@pytest.mark.parametrize(
    ("gaps", "keywords", "rows"),
    [
        (10, {}, 190),
        (11, {}, 200),
        (1, {"missing": "fill"}, 200),
        (60, {"missing": "drop"}, 140),
        (150, {"max_dropped": 1}, 50),
        (3, {"missing": "auto", "max_dropped": 0.01}, 200),
    ],
)
def test_a_small_loss_is_dropped_and_a_larger_one_filled(gaps, keywords, rows):
    candidates = bs.CandidateSet(with_gaps(gaps), "y", **keywords)
    assert candidates.data.rows == rows
    assert candidates.to_dict()["filled"] == ({"a": gaps} if rows == 200 else {})


def test_refusals():
    with pytest.raises(InputError, match="missing"):
        bs.CandidateSet(with_gaps(1), "y", missing="mean")
    with pytest.raises(InputError, match=r"150 of 200 rows .*missing='fill'"):
        bs.CandidateSet(with_gaps(150), "y", missing="drop")
    for value, message in [(np.inf, "infinite in row 100"), (-999, "code for a missing value")]:
        table = with_gaps(50)
        table.loc[99:100, "a"] = value
        with pytest.raises(InputError, match=message):
            bs.CandidateSet(table, "y")
    with pytest.raises(InputError, match=r"'a:log\(d\)' is not a finite number"):
        bs.CandidateSet(with_gaps(50), formula="y ~ a:log(d)")


def test_rows_without_a_response_or_weight_are_still_dropped():
    table = with_gaps(50).assign(w=1.5)
    table.loc[48:51, "y"], table.loc[60, "w"] = np.nan, np.nan
    candidates = bs.CandidateSet(table, "y", weights="w")
    assert (candidates.data.rows, candidates.to_dict()["filled"]) == (195, {"a": 48})


def test_a_mostly_empty_number_is_set_aside_unless_named():
    table = with_gaps(101)
    candidates = bs.CandidateSet(table, "y")
    assert "a" not in candidates.terms
    assert "more than half" in candidates.to_dict()["set_aside"]["a"]
    for named in ({"include": "a"}, {"formula": "y ~ a + b"}, {"rules": bs.together(["a", "b"])}):
        response = None if "formula" in named else "y"
        assert bs.CandidateSet(table, response, **named).to_dict()["filled"] == {"a": 101}


def test_the_gaps_of_a_factor_are_a_level_unless_very_few():
    table = with_gaps(50).assign(g=lambda t: t.f.mask(t.index < 2), h=lambda t: t.f[:20])
    table.loc[:29, "f"] = None
    candidates = bs.CandidateSet(table, "y")
    assert column(candidates, "f[(blank)]").sum() == 30
    assert column(candidates, "h[(blank)]").sum() == 180
    assert set(candidates.variables_of(["g"]).g[:2]) == {table.g.mode()[0]}
    (note,) = (note for note in candidates.notes if "Filled" in note)
    assert all(part in note for part in ("'a' (50)", "'f' (30)", "'g' (2)", "'h' (180)"))


def test_em_reaches_the_estimate_that_has_a_closed_form():
    """With gaps in one column, the maximum likelihood fill is the regression on complete rows."""
    x = correlated(np.random.default_rng(1), 20_000, 3)
    lacking = x[:, 0] + np.random.default_rng(2).normal(size=len(x)) > 1
    table = pd.DataFrame(x, columns=list("abc")).assign(b=lambda t: t.b.mask(lacking), y=x[::-1, 0])
    others = np.column_stack([np.ones(len(x)), x[:, [0, 2]]])
    expected = others @ np.linalg.lstsq(others[~lacking], x[~lacking, 1])[0]
    filled = column(bs.CandidateSet(table, "y"), "b")
    assert filled[lacking] == pytest.approx(expected[lacking], abs=0.03)
    assert (filled[~lacking] == x[~lacking, 1]).all()


@pytest.mark.parametrize(("rows", "columns", "kind"), [(400, 20, Normal), (150, 400, Neighbours)])
def test_filled_values_are_nearly_the_best_guesses(rows, columns, kind):
    rng = np.random.default_rng(3)
    x = correlated(rng, rows, columns)
    gaps = rng.random(x.shape) < 0.1
    given = np.where(gaps, np.nan, x)
    candidates = bs.CandidateSet(given, rng.normal(size=rows))
    assert isinstance(candidates._gaps.filler.model, kind)
    assert np.mean((candidates.data.x - x)[gaps] ** 2) < 0.46  # at best 0.38; by the mean, 1
    assert np.isnan(given[gaps]).all()


def test_a_spline_in_a_wide_table_is_filled_from_other_terms():
    x = correlated(np.random.default_rng(4), 120, 60, 0.95)
    whole = pd.DataFrame(x).add_prefix("x").assign(y=x[::-1, 0])
    table = whole.assign(x5=whole.x5.mask(whole.index < 20))
    formula = "y ~ . - x5 + bs(x5, knots=c(-0.6, -0.3, 0, 0.3, 0.6), Boundary.knots=c(-4, 4))"
    filled, true = (bs.CandidateSet(t, formula=formula).data.x[:20, -8:] for t in (table, whole))
    assert np.mean((filled - true) ** 2) < 0.75 * true.var(axis=0).mean()


def test_a_factor_of_many_levels_helps_to_fill():
    rng = np.random.default_rng(5)
    firm = np.repeat(np.arange(150), 8)
    x = 5 * rng.normal(size=150)[firm] + rng.normal(size=len(firm))
    table = pd.DataFrame({"firm": firm, "x": x, "y": x + rng.normal(size=len(x))})
    table.loc[rng.random(len(x)) < 0.2, "x"] = np.nan
    fit = bs.verify(table, "y", ["firm", "x"], factors="firm", include="firm")
    assert fit.coefficients["x"] == pytest.approx(1, abs=0.12)


def test_a_transformation_is_filled_after_it_is_made_and_a_product_from_its_parts():
    table = mixed()[1]
    written = bs.CandidateSet(table, formula="y ~ log(size) * d + a")
    made = bs.CandidateSet(table.assign(s=np.log(table["size"])), formula="y ~ s + d + a")
    assert column(written, "log(size)") == pytest.approx(column(made, "s"))
    assert column(written, "log(size):d") == pytest.approx(column(made, "s") * table.d)


def test_the_response_reference_levels_and_units_change_nothing():
    table = mixed()[1]
    x = bs.CandidateSet(table, formula=FORMULA).data.x
    assert (
        bs.CandidateSet(table.assign(y=table.y[::-1].values), formula=FORMULA).data.x == x
    ).all()
    terms = ["a", "b", "f", "a:f"]
    rss = bs.verify(table, formula="y ~ . + a:f", terms=terms).rss
    moved = table.assign(a=1e6 + 1e3 * table.a, c=1e-9 * table.c)
    other = bs.verify(moved, formula="y ~ . + a:f", terms=terms, reference={"f": "r"})
    assert other.rss == pytest.approx(rss, 1e-7)


@pytest.mark.parametrize("formula", ["y ~ .", FORMULA])
def test_a_fold_learns_to_fill_from_its_own_rows(formula):
    table = mixed()[1]
    part = bs.CandidateSet(table, formula=formula).on_rows(range(200))
    assert part.data.x == pytest.approx(bs.CandidateSet(table[:200], formula=formula).data.x)
    nested = part.on_rows(range(150))
    assert nested.data.x == pytest.approx(bs.CandidateSet(table[:150], formula=formula).data.x)
    held = part.held_out(range(200, 300)).x
    assert part.held_out(range(200)).x == pytest.approx(part.data.x)
    table.loc[250:, "c"] += 3
    changed = bs.CandidateSet(table, formula=formula).on_rows(range(200)).held_out(range(200, 300))
    assert changed.x[:50] == pytest.approx(held[:50])


def test_a_fold_may_lack_a_whole_column():
    candidates = bs.CandidateSet(with_gaps(60), "y")
    part = candidates.on_rows(range(50))
    assert np.ptp(column(part, "a")) == 0
    assert np.isfinite(part.held_out(range(50, 200)).x).all()


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_the_proof_is_of_the_filled_table(family):
    result = bs.select(mixed(family)[1], "y", family=family, warm_start=False)
    every = bs.all_subsets(result.candidates, criterion="bic")
    assert result.status == "optimal"
    assert tuple(result.best.terms) == every.terms[0] == ("a", "b", "f")
    assert "on the filled table" in " ".join(str(result).split())


@pytest.mark.slow
@pytest.mark.parametrize(
    "keywords", [{"cv": 2, "weights": "w"}, {"ridge": 0.1, "size": 3}], ids=str
)
def test_frequencies_give_the_result_of_the_expanded_table(keywords):
    rng, short = np.random.default_rng(6), mixed(rows=150)[1]
    short = short.assign(n=rng.integers(0, 4, 150), w=rng.uniform(1, 2, 150))
    long = short.loc[short.index.repeat(short.n)]
    keywords = {"formula": "y ~ a * f + ns(b, 2) + c + log(size)", **keywords}
    first, second = bs.select(short, frequencies="n", **keywords), bs.select(long, **keywords)
    assert_same(first.best.coefficients, second.best.coefficients)
    assert_same(first.details, second.details)
    assert_same(*(each.predict(short, level=0.8).to_dict("list") for each in (first, second)))
    assert_same(*(bs.verify(each.candidates, ["a", "c"]).tests for each in (first, second)))


@pytest.mark.slow
def test_other_methods_and_studies():
    table = mixed()[1]
    for result in (bs.stepwise(table, "y"), bs.lasso(table, "y", cv=3)):
        assert {"a", "b"} <= set(result.best.terms)
    near = bs.select(table, "y", within=8)
    widths = near.average().predict(table, level=0.9, unconditional=True).eval("high - low")
    assert widths[table.a.isna()].min() > widths[table.notna().all(axis=1)].max()
    assert np.isfinite(near.best.effect("a")).all(axis=None)
    assert len(bs.stability(table, "y", resamples=3).table)
    assert len(bs.compare(table, "y", methods="forward", cv=2, criterion="bic").table)


def test_a_checkpoint_knows_where_the_gaps_were(tmp_path):
    table, path = mixed()[1][["a", "b", "c", "y"]], tmp_path / "search"
    result = bs.select(table, "y", checkpoint=path)
    assert "resumed" in " ".join(bs.select(table, "y", checkpoint=path).notes)
    table = table.assign(**{name: column(result.candidates, name) for name in "ab"})
    with pytest.raises(InputError, match="missing values"):
        bs.select(table, "y", checkpoint=path)


def test_the_response_in_disguise_is_seen_through_its_gaps():
    table = mixed()[1]
    table["twin"] = np.exp(table.y / 3).mask(table.index % 5 == 0)
    assert any("'twin' looks like the response" in note for note in bs.select(table, "y").notes)


@pytest.mark.parametrize("meaning", ["unknown", "none"])
def test_no_proxy_makes_up_for_the_gaps_of_a_factor(meaning):
    rng = np.random.default_rng(7)
    z = correlated(rng, 3000, 3)
    size = np.digitize(z[:, 1], [0.3])
    is_blank = rng.random(len(z)) < 0.25 if meaning == "unknown" else z[:, 1] < -0.7
    effect = size if meaning == "unknown" else np.where(is_blank, -1, size)
    table = pd.DataFrame({"a": z[:, 0], "b": z[:, 2], "y": effect + 0.5 * rng.normal(size=len(z))})
    table["f"] = pd.Series(np.array(["small", "large"])[size]).mask(is_blank)
    best = bs.select(table, "y").best
    assert best.terms == ["f"]
    assert best.coefficients["f[small]"] == pytest.approx(-1, abs=0.08)
    assert bool(best.predictor.gap_variances({"f": None})) == (meaning == "unknown")
