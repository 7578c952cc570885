import gzip
import re
from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from click.testing import CliRunner

import bestsubset as bs
from bestsubset.cli.commands import predict
from bestsubset.tables import labelled, reading, statistical

RNG = np.random.default_rng(0)
CODES = pd.DataFrame(
    {"x": RNG.normal(size=60), "area": [3, 1, 2] * 20, "mood": [1, 2, 3, 4, 5] * 12}
)
CODES["y"] = CODES.x + 3 * (CODES.area == 2) + CODES.mood + RNG.normal(size=60) / 10
LABELS = {"area": {1: "West", 2: "Süd", 3: "East", 4: "Unused"}, "mood": {1: "low", 5: "high"}}
WRITERS = {
    "stata": pyreadstat.write_dta,
    "old stata": lambda *a, **k: pyreadstat.write_dta(*a, version=10, **k),
    "spss": pyreadstat.write_sav,
    "packed spss": lambda *a, **k: pyreadstat.write_sav(*a, compress=True, **k),
    "sas": pyreadstat.write_sas7bdat,
    "transport": pyreadstat.write_xport,
    "old transport": lambda *a, **k: pyreadstat.write_xport(*a, file_format_version=5, **k),
}
every_kind = pytest.mark.parametrize("kind", WRITERS)
with_labels = pytest.mark.parametrize("kind", ["stata", "spss"])


@pytest.fixture
def write(tmp_path):
    def write(kind, frame=CODES, labels=None, **keywords):
        path = tmp_path / f"table{len(list(tmp_path.iterdir()))}"
        labelled = {"variable_value_labels": labels} if labels else {}
        WRITERS[kind](frame, str(path), **labelled, **keywords)
        return path

    return write


@every_kind
def test_numbers_text_and_gaps_are_read_packed_or_not(write, kind):
    frame = CODES.assign(town=["a", "b", "c"] * 20, x=CODES.x.mask(CODES.index == 3))
    path = write(kind, frame)
    pd.testing.assert_frame_equal(bs.read_table(path).frame, frame, check_dtype=False)
    path.write_bytes(gzip.compress(path.read_bytes()))
    assert bs.read_table(path).frame.shape == frame.shape


@with_labels
def test_labels_are_levels_in_the_order_of_their_codes(write, kind):
    path = write(kind, labels=LABELS)
    table = bs.read_table(path)
    assert table.frame.area.cat.categories.tolist() == ["West", "Süd", "East"]
    assert table.frame.area.tolist() == ["East", "West", "Süd"] * 20
    assert table.frame.mood.tolist() == CODES.mood.tolist()
    assert "'1 = low', '5 = high'" in table.notes[1]
    plain = bs.read_table(path, bs.ReadOptions(labels=False))
    assert plain.frame.area.tolist() == CODES.area.tolist() and not plain.notes


def test_a_stata_file_from_another_writer(tmp_path):
    frame = CODES.assign(area=pd.Categorical(["b", "a", None] * 20, ["b", "a"]))
    frame.to_stata(tmp_path / "table", write_index=False)
    read = bs.read_table(tmp_path / "table").frame
    pd.testing.assert_frame_equal(read, frame, check_dtype=False, check_categorical=False)


@with_labels
def test_codes_without_a_label_or_with_the_same_one_stay_apart(write, kind):
    table = bs.read_table(write(kind, labels={"mood": {1: "a", 2: "a", 3: "b", 4: "5"}}))
    assert table.frame.mood.cat.categories.tolist() == ["a (1)", "a (2)", "b", "5 (4)", "5 (5)"]


@with_labels
@pytest.mark.parametrize("code", ["3", "East"])
def test_na_takes_a_code_or_a_label(write, kind, code):
    table = bs.read_table(write(kind, CODES[["area"]], LABELS), bs.ReadOptions(na=[code]))
    assert table.frame.area.isna().tolist() == [True, False, False] * 20
    assert table.frame.area.cat.categories.tolist() == ["West", "Süd"]


def test_user_missing_values_are_missing(write):
    labels = {"age": {98: "refused", 99: "unknown"}}
    ranges = {"age": [{"lo": 98, "hi": 99}], "town": ["zz"]}
    frame = pd.DataFrame({"age": [30, 98, 99, 41], "town": ["a", "zz", "b", "a"]})
    table = bs.read_table(write("spss", frame, labels, missing_ranges=ranges))
    np.testing.assert_array_equal(table.frame.age, [30, np.nan, np.nan, 41])
    assert table.frame.town.isna().tolist() == [False, True, False, False]
    assert "user-missing" in table.notes[0]
    frame = pd.DataFrame({"age": [30, "a", "b", 41]})
    path = write("stata", frame, {"age": {"a": "refused"}}, missing_user_values={"age": ["a", "b"]})
    np.testing.assert_array_equal(bs.read_table(path).frame.age, [30, np.nan, np.nan, 41])


@every_kind
def test_dates_and_times_are_set_aside(write, kind):
    days = pd.Series(pd.date_range("2020-01-01", periods=3, freq="25h").repeat(20))
    table = bs.read_table(write(kind, CODES.assign(day=days.dt.date, at=days, t=days.dt.time)))
    assert table.frame.day[59] == pd.Timestamp("2020-01-03")
    assert bs.CandidateSet(table, "y").terms == ("x", "area", "mood")


@every_kind
@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_a_file_cut_short_is_refused(write, kind, share):
    path = write(kind)
    raw = path.read_bytes()
    path.write_bytes(raw[: int(len(raw) * share) | 1])
    with pytest.raises(bs.InputError, match=r"Cannot read .* damaged or cut short"):
        bs.read_table(path)


def test_text_in_another_encoding_asks_for_it(write):
    path = write("stata", pd.DataFrame({"town": ["Zxrich"]}))
    path.write_bytes(path.read_bytes().replace(b"Zxrich", b"Z\xfcrich"))
    with pytest.raises(bs.InputError, match="give its encoding"):
        bs.read_table(path)
    assert bs.read_table(path, bs.ReadOptions(encoding="latin1")).frame.town[0] == "Zürich"


def test_the_limit_counts_cells(write, monkeypatch):
    path = write("packed spss", pd.DataFrame({"x": np.ones(20_000)}))
    monkeypatch.setattr(reading, "MOST_BYTES", 100_000)
    assert path.stat().st_size < 100_000
    with pytest.raises(bs.InputError, match="the limit for a file"):
        bs.read_table(path)


@pytest.mark.parametrize("kind", ["transport", "portable", "packed spss"])
def test_the_limit_holds_where_the_header_counts_no_rows(write, monkeypatch, kind):
    monkeypatch.setitem(WRITERS, "portable", pyreadstat.write_por)
    path = write(kind, pd.DataFrame({"X": np.ones(2000)}))
    if kind == "packed spss":
        count, unknown = (2000).to_bytes(8, "little"), b"\xff" * 8
        raw = path.read_bytes()
        path.write_bytes(raw[:80] + unknown[:4] + raw[84:].replace(count, unknown))
    raw, options = path.read_bytes(), bs.ReadOptions()
    assert len(labelled.read_labelled(raw, statistical.kind_of(raw), options, 16_000).frame) == 2000
    with pytest.raises(bs.InputError, match="the limit for a file"):
        labelled.read_labelled(raw, statistical.kind_of(raw), options, 15_999)


def test_an_spss_portable_file(tmp_path):
    frame = CODES.rename(columns=str.upper)
    pyreadstat.write_por(frame, str(tmp_path / "table"))
    pd.testing.assert_frame_equal(bs.read_table(tmp_path / "table").frame, frame, check_dtype=False)


@pytest.mark.parametrize("kind", ["transport", "old transport"])
def test_a_transport_file_of_two_data_sets_is_refused(write, kind):
    path = write(kind)
    path.write_bytes(path.read_bytes() + path.read_bytes()[240:])
    with pytest.raises(bs.InputError, match="of 2 data sets"):
        bs.read_table(path)


@pytest.mark.parametrize(
    ("kind", "shown_as", "value"),
    [
        *[("stata", shown_as, 21915) for shown_as in ("%tdDD/NN/CCYY", "%-td", "%dD_m_Y")],
        ("stata", "%tcDDmonCCYY_HH:MM", 21915 * 86_400_000),
        ("transport", "MONYY7", 21915),
        *[("transport", shown_as, 21915 * 86_400) for shown_as in ("DTDATE9.", "DTMONYY7")],
        ("spss", "MOYR8", 13_797_216_000),
    ],
)
def test_a_date_is_one_however_it_is_shown(write, kind, shown_as, value):
    path = write(kind, pd.DataFrame({"day": [float(value)]}), variable_format={"day": shown_as})
    assert bs.read_table(path).frame.day[0] == pd.Timestamp("2020-01-01")


@pytest.mark.parametrize(
    ("kind", "shown_as"), [("stata", "%td"), ("spss", "DATE11"), ("sas", "DATE9"), ("sas", "TIME8")]
)
def test_an_impossible_date_is_missing_and_its_column_set_aside(write, kind, shown_as):
    days = [1e30, 1e15, -1e13, np.nan, *range(56)]
    table = bs.read_table(write(kind, CODES.assign(day=days), variable_format={"day": shown_as}))
    assert table.frame.day.isna().tolist() == [True] * 4 + [False] * 56
    assert "outside the years 1 to 9999" in table.notes[0]
    assert bs.CandidateSet(table, "y").terms == ("x", "area", "mood")


def test_a_date_past_what_nanoseconds_can_hold(write):
    path = write("stata", pd.DataFrame({"day": [2936549.0]}), variable_format={"day": "%td"})
    assert str(bs.read_table(path).frame.day[0]) == "9999-12-31 00:00:00"


@with_labels
def test_a_code_for_no_answer_is_missing_among_numbers_and_a_level_among_levels(write, kind):
    gaps = {-9: "Refused", -8: "Don't know"}
    frame = pd.DataFrame({"kids": [0, 1, 2, -9, -8], "own": [1, 2, 1, -9, 2]})
    path = write(kind, frame, {"kids": gaps | {0: "none"}, "own": gaps | {1: "no", 2: "yes"}})
    table = bs.read_table(path)
    np.testing.assert_array_equal(table.frame.kids, [0, 1, 2, np.nan, np.nan])
    assert "'-9 = Refused'" in table.notes[0] and table.frame.own[3] == "Refused"
    assert bs.read_table(path, bs.ReadOptions(labels=False)).frame.kids[3] == -9


@pytest.mark.slow
@with_labels
@pytest.mark.parametrize(
    "keywords",
    [
        {"formula": "y ~ x + ns(mood, 2)"},
        {"formula": "y ~ x + I(mood > 3)"},
        {"formula": "y ~ x + offset(mood)"},
        {"formula": "y ~ x", "weights": "mood"},
        {"formula": "y ~ x", "order_by": "mood"},
        {"formula": "mood ~ x", "family": "gaussian"},
        {"formula": "mood ~ x", "family": "poisson"},
        {"formula": "log(mood) ~ x"},
    ],
    ids=str,
)
def test_a_labelled_scale_is_its_codes_where_numbers_are_needed(write, kind, keywords):
    path = write(kind, labels={"mood": dict(enumerate(["vile", "bad", "so", "good", "fine"], 1))})
    ours, wanted = (
        bs.verify(each := bs.CandidateSet(table, **keywords), each.terms) for table in (path, CODES)
    )
    assert ours.predict(path, level=0.8).to_numpy() == pytest.approx(
        wanted.predict(CODES, level=0.8).to_numpy()
    )


def test_a_sas_catalog_supplies_labels(write, tmp_path, monkeypatch):
    path, catalog = write("sas", variable_format={"area": "AREA8."}), tmp_path / "formats"
    catalog.write_bytes(bytes(12) + b"\xc2\xea\x81\x63")
    options = bs.ReadOptions(catalog=catalog)
    with pytest.raises(bs.InputError, match=r"its catalog .* damaged"):
        bs.read_table(path, options)
    with pytest.raises(bs.InputError, match="is for SAS files"):
        bs.read_table(write("spss"), options)
    with pytest.raises(bs.InputError, match="beside its data set"):
        bs.read_table(catalog)
    # No library writes catalogs.
    found = None, SimpleNamespace(value_labels={"AREA.": LABELS["area"]})
    monkeypatch.setattr(pyreadstat, "read_sas7bcat", lambda *a, **k: found)
    assert "none of the columns" in bs.read_table(write("sas"), options).notes[0]
    assert bs.read_table(path, options).frame.area.tolist() == ["East", "West", "Süd"] * 20


@with_labels
@pytest.mark.parametrize("area", [LABELS["area"], {1: "2", 2: "3", 3: "1"}, {1: "a", 2: "b"}])
def test_new_rows_are_read_as_the_fitted_ones_were(write, tmp_path, kind, area):
    labels = LABELS | {"area": area}
    model = bs.select(write(kind, labels=labels), "y", size=3).best
    design = np.c_[CODES.x, CODES.mood, pd.get_dummies(CODES.area)].astype(float)
    expected = design @ np.linalg.lstsq(design, CODES.y)[0]
    # This row alone has a mood with a label, and may have an area without one.
    new = write(kind, CODES[:1], labels)
    assert model.predict(new) == pytest.approx(expected[:1])
    assert model.predict(bs.read_table(new)) == pytest.approx(expected[:1])
    model.save(tmp_path / "model")
    printed = CliRunner().invoke(predict, [str(tmp_path / "model"), str(new), "--no-labels"]).stdout
    assert float(printed.split()[-1]) == pytest.approx(expected[0])


def test_a_response_with_more_labels_asks_whether_it_is_a_scale(write):
    with pytest.raises(bs.InputError, match="If they are a scale, family='gaussian'"):
        bs.CandidateSet(write("stata", labels=LABELS), "area")


def test_a_response_with_two_labels_is_binomial(write):
    path = write("spss", CODES.assign(y=[1, 2] * 30), {"y": {1: "no", 2: "yes"}})
    assert bs.CandidateSet(path, "y").coding.mean_name == "P(y = yes)"


@pytest.mark.parametrize(
    "kind", ["stata", "old stata", "spss", "packed spss", "transport", "old transport"]
)
def test_no_cut_near_the_end_gives_another_table(write, kind):
    labels = None if "transport" in kind else {"area": LABELS["area"]}
    path = write(kind, CODES[["x", "area", "mood", "y"]].assign(z="abc"), labels)
    raw, whole = path.read_bytes(), bs.read_table(path).frame
    # The 35 bytes of a row divide no multiple of 80 below 560.
    for lost in range(80, 400, 80) if "transport" in kind else range(1, 95, 5):
        path.write_bytes(raw[:-lost])
        try:
            cut = bs.read_table(path).frame
        except bs.InputError as error:
            assert "cut short" in str(error)
        else:
            pd.testing.assert_frame_equal(cut, whole)


def test_a_stata_file_may_name_labels_that_it_never_defines(write):
    path = write("old stata", labels={"area": LABELS["area"]})
    before, name, after = path.read_bytes().rpartition(b"area0")
    path.write_bytes(before + name.upper() + after)
    assert bs.read_table(path).frame.area.tolist() == CODES.area.tolist()


def test_the_unused_byte_of_an_old_stata_header_may_hold_anything(write):
    path = write("old stata")
    path.write_bytes(path.read_bytes()[:3] + b"\x01" + path.read_bytes()[4:])
    pd.testing.assert_frame_equal(bs.read_table(path).frame, CODES, check_dtype=False)


def test_a_sas_file_of_an_old_release(write):
    frame = CODES.assign(town=["a", "Süd", "c"] * 20, day=21915.0)
    path = write("sas", frame, variable_format={"day": "DATE9"})
    new = bs.read_table(path).frame
    raw, count = re.subn(rb"9\.\d{4}M\d", b"8.00.00B", path.read_bytes(), count=1)
    assert count == 1
    path.write_bytes(raw)
    pd.testing.assert_frame_equal(bs.read_table(path).frame, new, check_dtype=False)
    path.write_bytes(raw[:-1000])
    with pytest.raises(bs.InputError, match="cut short"):
        bs.read_table(path)


@pytest.mark.parametrize(
    "column",
    [
        pd.array([12, 98, None, 7], "Int16"),
        pd.Categorical([12, 98, None, 7]),
        [Decimal("12.0"), Decimal("98.0"), None, Decimal("7.0")],
        np.array([12, 98, np.nan, 7], np.float32),
        ["12", "98", None, "7"],
    ],
    ids=["integer", "category", "decimal", "single", "text"],
)
def test_na_finds_a_number_however_it_is_stored(tmp_path, column):
    frame = pd.DataFrame({"educ": column})
    frame.to_parquet(tmp_path / "table")
    read = bs.read_table(tmp_path / "table", bs.ReadOptions(na=[98])).frame
    assert read.educ.isna().tolist() == [False, True, True, False]


def test_na_finds_whole_numbers_beside_a_gap_in_stata(tmp_path):
    frame = pd.DataFrame({"educ": pd.array([12, 98, None, 7], "Int16")})
    frame.to_stata(tmp_path / "table", write_index=False)
    read = bs.read_table(tmp_path / "table", bs.ReadOptions(na=[98])).frame
    np.testing.assert_array_equal(read.educ, [12, np.nan, np.nan, 7])


@pytest.mark.parametrize("form", ["to_stata", "to_parquet"])
def test_a_code_in_single_precision(tmp_path, form):
    temp = np.r_[999.9, 999.9, np.arange(58) / 10 + 15]
    frame, path = CODES[["y"]].assign(temp=temp.astype(np.float32)), tmp_path / "table"
    getattr(frame, form)(path)
    for table in (frame, path):
        with pytest.raises(bs.InputError, match=r"^999\.9 appears 2 times in 'temp'"):
            bs.CandidateSet(table, "y")
    read = bs.read_table(path, bs.ReadOptions(na=["999.9"])).frame.temp
    assert read.isna().sum() == 2
    if form == "to_stata":
        assert read[2:].tolist() == [float(f"{value:.1f}") for value in temp[2:]]


@pytest.mark.parametrize("index", [["area", "mood"], ["area"]])
def test_the_index_of_a_parquet_file_is_columns(tmp_path, index):
    CODES.set_index(index).to_parquet(tmp_path / "table")
    pd.testing.assert_frame_equal(bs.read_table(tmp_path / "table").frame, CODES, check_like=True)
    with pytest.raises(bs.InputError, match=r"'area' is in the table's index; reset_index"):
        bs.CandidateSet(CODES.set_index(index), "y", groups="area")


def test_the_row_labels_of_a_filtered_parquet_file_are_no_term(tmp_path):
    CODES[CODES.x > 0].to_parquet(tmp_path / "table")
    assert bs.CandidateSet(tmp_path / "table", "y").terms == ("x", "area", "mood")


COUNTS = pd.DataFrame(
    {"remark": "long " * 70, "dose": [0, 0, 1, 1, 2, 2], "town": "ten letters", "y": [0, 1] * 3}
).assign(wgt=[80, 20, 55, 45, 25, 75])


def weighted_by_last_column(write, frame):
    """No library writes WEIGHT BY. The header's count of variable records comes just before it."""
    path = write("spss", frame, column_labels={"dose": "a label"}, missing_ranges={"dose": [9]})
    raw = path.read_bytes()
    path.write_bytes(raw[:76] + raw[68:72] + raw[80:])
    return path


def test_weight_by_gives_the_frequencies(write):
    result = bs.select(weighted_by_last_column(write, COUNTS), "y")
    cases = bs.select(COUNTS.loc[COUNTS.index.repeat(COUNTS.wgt), ["dose", "y"]], "y")
    assert result.best.terms == ["dose"] and "weighted by 'wgt'" in str(result)
    assert result.best.coefficients == pytest.approx(cases.best.coefficients)
    assert result.best.bic == pytest.approx(cases.best.bic)


def test_a_portable_file_has_its_weight_applied_too(tmp_path):
    """No library writes it. Its record comes just before those of the variables, tagged 7."""
    path, frame = tmp_path / "counts.por", COUNTS[["dose", "y", "wgt"]].rename(columns=str.upper)
    pyreadstat.write_por(frame, str(path))
    assert bs.CandidateSet(path, "Y").terms == ("DOSE", "WGT")
    text = b"".join(path.read_bytes().splitlines()).replace(b"70/4/DOSE", b"63/WGT70/4/DOSE")
    lines = (text[first : first + 80].ljust(80, b"Z") for first in range(0, len(text), 80))
    path.write_bytes(b"\r\n".join(lines) + b"\r\n")
    result, named = bs.select(path, "Y"), bs.select(frame, "Y", frequencies="WGT")
    assert result.best.coefficients == pytest.approx(named.best.coefficients)
    assert result.best.terms == ["DOSE"] and "weighted by 'WGT'" in str(result)


def test_weight_by_gives_way_to_the_user_and_fractions_are_survey_weights(write):
    path = weighted_by_last_column(write, COUNTS)
    for keywords in ({"exclude": "wgt"}, {"survey_weights": "wgt"}, {"frequencies": [1] * 6}):
        candidates = bs.CandidateSet(path, "y", **keywords)
        assert candidates.terms == ("dose",) and candidates.data.cases == 6
    path = weighted_by_last_column(write, COUNTS.assign(wgt=COUNTS.wgt / 7))
    assert bs.CandidateSet(path, "y").options.survey_weights == "wgt"


@pytest.mark.parametrize("flag", [["Y", ""], ["died", None], [1, np.nan], [True, None]], ids=str)
def test_blank_is_the_other_class_of_a_flag(flag):
    is_set = np.sin(np.arange(60) ** 2) + CODES.x > 0
    table = CODES[["x"]].assign(y=[flag[0] if each else flag[1] for each in is_set])
    fit, plain = bs.verify(table, "y", ["x"]), bs.verify(table.assign(y=is_set), "y", ["x"])
    assert fit.coefficients == pytest.approx(plain.coefficients)
    assert "blank is its other class" in " ".join(fit.candidates.notes)


def test_blank_is_a_level_of_a_flag_among_the_predictors(write):
    table = CODES[["x"]].assign(flag=["Y", "", ""] * 20)
    table["y"] = table.x + 5 * (table.flag == "Y")
    path = write("transport", table)
    result = bs.select(path, "y")
    assert result.best.coefficients["flag[Y]"] == pytest.approx(5)
    assert result.predict(path) == pytest.approx(table.y)


@with_labels
@pytest.mark.parametrize("family", [None, "binomial"])
def test_non_answers_to_a_yes_no_question_are_to_be_made_missing(write, kind, family):
    labels = {"y": {-9: "Refused", -8: "Don't know", 1: "Yes", 2: "No"}}
    path = write(kind, CODES.assign(y=[-9, -8, 1, 2, 1, 2] * 10), labels)
    advice = ["y=Refused", "y=Don't know"]
    with pytest.raises(bs.InputError, match=re.escape(f"ReadOptions(na={advice})")):
        bs.CandidateSet(path, "y", family=family)
    answered = bs.CandidateSet(bs.read_table(path, bs.ReadOptions(na=advice)), "y", family=family)
    assert answered.data.rows == 40 and answered.coding.classes == ("Yes", "No")


def test_single_precision_gives_back_what_was_typed():
    typed = [float(f"{n}e{power}") for n in range(-99_999, 100_000, 37) for power in (-6, -2, 0)]
    others = [np.nan, 0, 2.0**100, 1 / 3]
    stored = np.array(typed + others, np.float32)
    widened = statistical._widened(stored.astype(float))
    assert widened[: len(typed)].tolist() == typed
    np.testing.assert_array_equal(widened.astype(np.float32), stored)
