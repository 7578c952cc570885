"""Files that could be fitted or predicted wrongly without a word."""

import io
import re

import numpy as np
import openpyxl
import pandas as pd
import pytest

import bestsubset as bs
from bestsubset.cli.commands import run
from bestsubset.errors import in_flags

RNG = np.random.default_rng(3)
AIR = pd.DataFrame(RNG.normal([20, 8], [4, 2], (24, 2)).round(1), columns=["temp", "wind"])
AIR["ozone"] = (2 * AIR["temp"] - AIR["wind"] + RNG.normal(size=24)).round(1)


@pytest.fixture
def saved(tmp_path):
    def saved(content):
        path = tmp_path / "table"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return saved


@pytest.fixture
def read(saved):
    return lambda content, **options: bs.read_table(saved(content), bs.ReadOptions(**options))


def with_code(code, column="temp", rows=(2, 9)):
    return AIR.assign(**{column: AIR[column].mask(AIR.index.isin(rows), code)})


def sheets(*rows, hidden=False):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    if hidden:
        lookup = book.create_sheet("lookup", 0)
        lookup.append(["key"])
        lookup.append([7])
        lookup.sheet_state, book.active = "hidden", 1
    book.save(buffer)
    return buffer.getvalue()


@pytest.mark.parametrize("code", ["-200", "-200.00", "-200,0", -200])
@pytest.mark.parametrize("form", ["points", "commas", "parquet"])
def test_a_numeric_code_matches_by_value(read, code, form):
    coded = with_code(-200)
    content = {
        "points": coded.to_csv(index=False),
        "commas": coded.to_csv(index=False, sep=";", decimal=","),
        "parquet": coded.to_parquet(),
    }[form]
    table = read(content, na=[code, "-7", ""])
    assert table.frame.equals(with_code(np.nan))
    assert f"Read '{code}' as missing in 'temp'." in table.notes
    assert [note for note in table.notes if "matches" in note] == [
        "ReadOptions(na='-7') matches no value."
    ]


@pytest.mark.parametrize("code", [-999, -200, 99, 999.9, 9999])
@pytest.mark.parametrize("column", ["wind", "ozone"])
def test_a_far_off_code_stops_the_fit_unless_it_is_kept(code, column):
    table = with_code(code, column)
    if (code, column) == (99, "ozone"):
        table.loc[table["ozone"] < 99, "ozone"] /= 10
    with pytest.raises(
        bs.InputError, match=f"{code} appears 2 times in '{column}'.*{column}={code}"
    ):
        bs.CandidateSet(table, "ozone")
    kept = bs.CandidateSet(table, "ozone", keep_codes=True).data
    assert np.array_equal(np.c_[kept.x, kept.y], table)


def test_what_is_no_code_is_fitted():
    for table in (with_code(-999, rows=[2]), with_code(1000), with_code(0), with_code(-9)):
        assert bs.CandidateSet(table, "ozone").data.rows == 24
    assert bs.CandidateSet(with_code(-999), "ozone", exclude="temp").terms == ("wind",)
    income = with_code(-999).assign(temp=lambda t: t["temp"].mask(t["temp"] > 0, t["temp"] * 1e4))
    with pytest.raises(bs.InputError, match="-999 appears"):
        bs.CandidateSet(income, "ozone")


@pytest.mark.slow
def test_no_reference_table_has_a_code_or_loses_a_measurement(data_folder):
    for path in data_folder.glob("*.csv"):
        table = bs.read_table(path)
        response = np.arange(len(table.frame))
        candidates = bs.CandidateSet(table, response, max_dropped=1)
        counters = [note for note in candidates.notes if "numbers the rows" in note]
        assert all("'id'" in note for note in counters), path.name


@pytest.mark.parametrize("labels", [None, ["N", "S"] * 12, [f"plot {n}" for n in range(24)]])
def test_a_missing_header(read, labels):
    table = AIR.assign(site=labels) if labels else AIR
    text = table.to_csv(index=False, header=False)
    with pytest.raises(bs.InputError, match=r"header seems to be missing.*header=False"):
        read(text)
    assert len(read(text, header=True).frame) == 23
    for content, skipped in (
        (text, None),
        ("Air\n" + text, 1),
        (sheets(*table.values.tolist()), 0),
    ):
        frame = read(content, header=False, skip_rows=skipped).frame
        assert frame.to_dict("list") == {f"x{n}": list(table[c]) for n, c in enumerate(table)}


def test_years_can_be_names(read):
    table = read("land,1990,2000\nChad,1.5,2\nPeru,3,4\n")
    assert list(table.frame) == ["land", "1990", "2000"]
    assert "header=False" in table.notes[0]
    with pytest.raises(bs.InputError, match="seems to be missing"):
        read("N,3,7\nS,1,2\nN,3,4\n")


@pytest.mark.parametrize("name", ["ID", "Obs", "plot_id", "PatientID", "No.", "row number"])
def test_a_counter_with_gaps_is_set_aside(name):
    table = AIR.assign(**{name: np.cumsum(np.arange(24) % 4 + 1)})
    candidates = bs.CandidateSet(table, "ozone")
    assert candidates.terms == ("temp", "wind")
    assert "numbers the rows" in " ".join(candidates.notes)
    assert name in bs.CandidateSet(table, "ozone", include=name).terms


def test_a_measurement_with_a_counters_name_stays():
    scattered = np.arange(24) * 37 % 101
    table = AIR.assign(index=scattered, acid=range(24), obs=AIR["temp"] ** 2)
    assert len(bs.CandidateSet(table, "ozone").terms) == 5


@pytest.mark.parametrize("offset", [0, 1e4, 1.7e9])
def test_the_printed_equation_gives_the_fitted_values(offset):
    stamp = np.arange(24.0)
    table = AIR.assign(stamp=stamp + offset, ozone=AIR["ozone"] + stamp / 3)
    fit = bs.verify(table, "ozone", terms=["temp", "stamp"])
    x = np.c_[np.ones(24), AIR["temp"], stamp]
    fitted = x @ np.linalg.lstsq(x, table["ozone"])[0]
    printed = table.eval(fit.equation.split(" = ")[1])
    assert np.abs(printed - fitted).max() < 2e-4
    assert offset or fit.digits == 7


@pytest.mark.parametrize("sep", [None, "space"])
def test_spaces_and_tabs_together(read, sep):
    for row in ("{}  {}\t{}\n", "{}\t\t{} {}\n"):
        text = "temp wind ozone\n" + "".join(row.format(*values) for values in AIR.to_numpy())
        assert read(text, sep=sep).frame.equals(AIR)


def test_a_title_of_as_many_words_as_columns_is_still_a_title(read):
    assert read("Air in May\n" + AIR.to_csv(index=False, sep="\t")).frame.equals(AIR)


@pytest.mark.parametrize("level", ["Edge of Town", "Stoke-on-Trent", "North of the M4"])
def test_phrases_that_differ_in_case_are_merged(level):
    table = AIR.assign(cover=[level, level, level.lower(), "Urban"] * 6)
    assert bs.CandidateSet(table, "ozone").to_dict()["terms"][2]["levels"] == [level, "Urban"]


def test_a_star_is_missing_only_among_numbers(read):
    frame = read("y\tgrade\n1.5\t*\n*\t**\n2\t*\n").frame
    assert frame.isna().sum().tolist() == [1, 0]


@pytest.mark.parametrize(
    "style", ["%Y%m%dT%H%M%S", "%Y%m%dT%H%MZ", "%Y%m%d %H:%M", "%Y%m%d_%H%M%S", "%d%b%Y:%H:%M:%S"]
)
def test_compact_dates_are_set_aside(read, style):
    days = pd.date_range("2024-03-01", periods=6).repeat(4).strftime(style)
    candidates = bs.CandidateSet(read(AIR.assign(day=days).to_csv(index=False)), "ozone")
    assert candidates.terms == ("temp", "wind")
    assert "dates" in " ".join(candidates.notes)


def test_no_complete_row_names_the_remedies(read):
    table = AIR.assign(pool=["Gd", "Ex"] + ["NA"] * 22, fence=["NA"] * 22 + ["Wood", "Wire"])
    text = table.to_csv(index=False)
    with pytest.raises(bs.InputError, match=r"'pool' \(22\).*exclude.*na=''"):
        bs.CandidateSet(read(text), "ozone", missing="drop")
    assert bs.CandidateSet(read(text, na=""), "ozone").data.rows == 24


ARFF = """% Air
@RELATION air
@attribute site {2,1}
@attribute 'wind speed' numeric
@data
1,2.5
?,?
2,-9
"""


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_arff(read, ending):
    frame = read(ARFF.replace("\n", ending), na="-9").frame
    assert frame["site"].cat.categories.tolist() == ["2", "1"]
    assert frame["site"].cat.codes.tolist() == [1, -1, 0]
    assert frame["wind speed"].fillna(0).tolist() == [2.5, 0, 0]


@pytest.mark.parametrize(
    "fault", [("numeric", "string"), ("1,2.5", "1"), ("1,2.5", "3,1"), ("@data", ""), ("2.5", "x")]
)
def test_arff_that_cannot_be_read(read, fault):
    with pytest.raises(bs.InputError, match="ARFF"):
        read(ARFF.replace(*fault))


def test_a_column_may_be_named_in_another_case():
    table = AIR.rename(columns=str.upper)
    candidates = bs.CandidateSet(table, "ozone", weights="wind", include="temp")
    assert (candidates.response, candidates.terms, candidates.count()) == ("OZONE", ("TEMP",), 1)
    fit = bs.verify(table, "ozone", terms=["TEMP"])
    assert np.array_equal(fit.predict(AIR), fit.predict(table))
    with pytest.raises(bs.InputError, match="no column 'ozone'"):
        bs.CandidateSet(table.assign(Ozone=1), "ozone")


def test_a_workbooks_errors_are_noted_and_its_hidden_sheet_is_passed_over(read):
    book = sheets(["a", "b"], [1.5, "x"], ["#DIV/0!", "#REF!"], [2, "y"], hidden=True)
    table = read(book)
    assert table.frame.isna().sum().tolist() == [1, 1]
    assert table.notes == ("Read '#DIV/0!' as missing in 'a'.", "Read '#REF!' as missing in 'b'.")
    assert list(read(book, sheet=1).frame) == ["a", "b"]
    assert list(read(book, sheet="lookup").frame) == ["key"]


NAN = np.nan
NEW_ROWS = {
    "one column": ("temp\n1\n\n3\n", [1, NAN, 3]),
    "one column, empty at both ends": ("temp\r\n\r\n2.5\r\n\r\n", [NAN, 2.5, NAN]),
    "one column, quoted": ('temp\n""\n2\n  \n4\n', [NAN, 2, NAN, 4]),
    "empty rows": ("temp,wind\n,\n2,5\n,\n4,5\n,\n", [NAN, 2, NAN, 4, NAN]),
    "empty lines are no rows": ("temp,wind\n\n,\n2,5\n  \n4,5,\n\n", [NAN, 2, 4]),
    "units above a gap": ("temp,wind\n°C,m/s\n1,5\n,\n3,NA\n", [1, NAN, 3]),
    "dashes": ("temp,wind\n-,-\n2,5\n3,5\n", [NAN, 2, 3]),
    "a last row like a remark": ("at,temp,wind\na,1,5\nby the old mill,,\n", [1, NAN]),
    "workbook": (sheets(["temp", "wind"], [], [2, 5], [], [4, 5]), [NAN, 2, NAN, 4]),
    "workbook of one column": (sheets(["temp"], [], [2], [], [4]), [NAN, 2, NAN, 4]),
}


@pytest.mark.slow
@pytest.mark.parametrize("form", NEW_ROWS)
def test_predict_gives_one_row_for_each_row(saved, tmp_path, capsys, form):
    content, temp = NEW_ROWS[form]
    path, fit = saved(content), bs.verify(AIR, "ozone", terms=["temp"])
    expected = np.polyval(np.polyfit(AIR["temp"], AIR["ozone"], 1), temp)
    np.testing.assert_allclose(fit.predict(path), expected)
    np.testing.assert_allclose(fit.predict(bs.read_table(path)), expected)
    fit.save(tmp_path / "model.json")
    assert run(["predict", str(tmp_path / "model.json"), str(path)]) == 0
    np.testing.assert_allclose(
        pd.read_csv(io.StringIO(capsys.readouterr().out)).iloc[:, 0], expected
    )


@pytest.mark.parametrize(
    "codes", [(77, 99), (97, 98, 99), (777, 999), (-9, -8, -7), (-99, 99), (9998, 9999), (88,)]
)
def test_codes_do_not_hide_one_another(read, codes):
    band = np.r_[np.repeat(codes, 2), np.arange(100 - 2 * len(codes)) % 12 + 1]
    table = pd.DataFrame({"band": band, "age": np.arange(100), "y": np.sin(np.arange(100))})
    with pytest.raises(bs.InputError, match=" and ".join(map(str, codes))) as caught:
        bs.CandidateSet(table, "y")
    advice = re.findall(r"--na (\S+)", in_flags(caught.value))
    cleaned = read(table.to_csv(index=False), na=advice)
    assert bs.CandidateSet(cleaned, "y", missing="drop").data.rows == 100 - 2 * len(codes)
    assert cleaned.frame.age.notna().all()


@pytest.mark.parametrize("values", [range(-10, 11), range(70, 100), [0, 25, 50, 77, 88, 99]])
def test_a_scale_that_ends_in_such_numbers_is_fitted(values):
    table = pd.DataFrame({"scale": np.resize(values, 60), "y": np.sin(np.arange(60))})
    assert bs.CandidateSet(table, "y").data.rows == 60


@pytest.mark.parametrize("na", [["a=9", "B = X"], {"a": 9, "b": ["X"]}])
def test_na_for_one_column_leaves_the_others_alone(read, na):
    table = read("a,b,c,d\n9,X,9,X\n1,north,2,N/A\n3,N/A,4,p=q\n", na=na)
    assert table.frame.isna().to_numpy().astype(int).tolist() == [
        [1, 1, 0, 0],
        [0, 0, 0, 1],
        [0, 0, 0, 0],
    ]
    assert not any("matches no value" in note for note in table.notes)


def test_na_with_an_equals_sign_that_names_no_column_is_text(read):
    table = read("a,d\n9,X\n3,p=q\n", na=["p=q", "typo=9"])
    assert table.frame.d.isna().tolist() == [False, True] and table.frame.a.notna().all()
    assert "'typo=9') matches no value" in table.notes[-1]


@pytest.mark.parametrize(("sep", "decimal"), [(",", "."), (";", ",")])
def test_a_wide_short_file_reads_as_any_other(read, sep, decimal):
    table = AIR[:6].assign(site=["a", 'b "c"', None, "a", "NA", "b"], code=["01", "2"] * 3)
    table["count"] = ["0", "-3", None, "12", "7", "0"]
    table = table.mask(table == table.temp[1])
    narrow = read(table.to_csv(index=False, sep=sep, decimal=decimal))
    padding = pd.DataFrame(np.arange(6 * 5000).reshape(6, -1)).add_prefix("gene")
    text = table.join(padding).to_csv(index=False, sep=sep, decimal=decimal)
    wide = read(text)
    pd.testing.assert_frame_equal(wide.frame[table.columns], narrow.frame)
    assert wide.notes == narrow.notes
    with pytest.raises(bs.InputError, match="line 8 has 2 fields"):
        read(text + f"1{sep}2\n")


def test_a_code_in_one_row_of_many_cases_is_repeated():
    table = with_code(-999, rows=[2]).assign(count=2)
    with pytest.raises(bs.InputError, match="-999 appears 2 times"):
        bs.CandidateSet(table, "ozone", frequencies="count")
