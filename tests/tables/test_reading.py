import bz2
import gzip
import io
import lzma
import sys

import numpy as np
import pandas as pd
import pytest
import xlwt

from bestsubset.errors import InputError
from bestsubset.tables import delimited, reading
from bestsubset.tables.reading import read_table
from bestsubset.tables.table import ReadOptions

CLEAN = pd.DataFrame(
    {
        "größe": [10.25, 11.5, -12.125, 9.5, 8.75, 3.0],
        "tax": [1200.0, 950.0, 14300.0, 20.0, 1000000.0, 7.0],
        "town": ["Zürich", "Bern", "Zürich", "New York", "Bern", "Bern"],
        "price": [1234.5, 2234.75, 934.5, 1534.5, 1134.5, 0.1],
    }
)
CSV = CLEAN.to_csv(index=False)
HEADER, *ROWS = CSV.splitlines()


def lines(*rows):
    return "\n".join(rows) + "\n"


def styled(sep, style):
    return CLEAN.map(lambda v: v if isinstance(v, str) else style(v)).to_csv(index=False, sep=sep)


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "table"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, ReadOptions(**options))

    return read


def workbook(**sheets):
    buffer = io.BytesIO()
    with pd.ExcelWriter(buffer, engine="openpyxl") as writer:
        for name, frame in sheets.items():
            frame.to_excel(writer, sheet_name=name, index=False, startrow=2, startcol=1)
    return buffer.getvalue()


SAME = {
    "plain": CSV,
    "semicolons": CLEAN.to_csv(index=False, sep=";"),
    "tabs": CLEAN.to_csv(index=False, sep="\t"),
    "bars": CLEAN.to_csv(index=False, sep="|"),
    "spaces": CLEAN.to_csv(index=False, sep=" "),
    "aligned": CLEAN.to_csv(index=False, sep="|", quoting=2).replace("|", "   "),
    "decimal commas": CLEAN.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": CLEAN.to_csv(index=False, decimal=","),
    "thousands commas": styled(",", lambda v: f"{v:,}"),
    "thousands points": styled(";", lambda v: f"{v:,.12g}".translate({44: ".", 46: ","})),
    "thousands spaces": styled(";", lambda v: f"{v:,}".translate({44: "\u202f", 46: ","})),
    "accounting": styled(",", lambda v: f"(${-v:,})" if v < 0 else f"${v:,}"),
    "typographic minus": CSV.replace("-", "−"),
    "exponents": styled(",", lambda v: f"{v:E}"),
    "crlf": CSV.replace("\n", "\r\n"),
    "cr": CSV.replace("\n", "\r"),
    "no last newline": CSV.strip(),
    "byte-order mark": CSV.encode("utf-8-sig"),
    "utf-16": CSV.replace(",", "\t").encode("utf-16"),
    "utf-16 unmarked": CSV.encode("utf-16-le"),
    "windows": CSV.encode("cp1252"),
    "titles": "Flats for sale, by town\nExported 2024-01-02\n\n" + CSV,
    "details": "Exported,2024-01-02,by me\nRows,6,in all\n\n" + CSV,
    "details as wide as the table": "Sold,in,May,only\n\n" + CSV,
    "currency code": styled(";", lambda v: f"CHF {v:,}".replace(",", "'")),
    "padded title": "Flats,,,\n,,,\n" + CSV,
    "group names": "Flat,,Place,Money\n" + CSV,
    "units row": lines(HEADER, "m²,CHF,,CHF", *ROWS),
    "separator line": "sep=;\n" + CLEAN.to_csv(index=False, sep=";"),
    "empty rows": lines("", HEADER, "", *ROWS[:2], ",,,", "   ", *ROWS[2:], ",,,", ""),
    "trailing separators": CSV.replace("\n", ",\n"),
    "trailing separators in rows": lines(HEADER, *(row + "," for row in ROWS)),
    "trailing separators in some rows": lines(HEADER, *ROWS[:3], ROWS[3] + ",,", *ROWS[4:]),
    "trailing separator in header": lines(HEADER + ",", *ROWS),
    "stray spaces": CSV.replace(",", " , "),
    "spaces before quotes": CLEAN.to_csv(index=False, quoting=1).replace(",", ", "),
    "total": CSV + "31,1016477,Total,7072.85\n",
    "unlabelled total": CSV + "30.875,1016477,,7072.85\n",
    "footnote": CSV + "\nSource: the land registry\n",
    "padded footnote": CSV + "Source: the land registry,,,\n",
    "gzip": gzip.compress(CSV.encode()),
    "bzip2": bz2.compress(CSV.encode(), 1),
    "xz": lzma.compress(CSV.encode()),
    "parquet": CLEAN.to_parquet(),
    "excel": workbook(flats=CLEAN, blank=pd.DataFrame()),
}


@pytest.mark.slow
@pytest.mark.parametrize("form", SAME)
def test_a_file_as_people_save_it_gives_the_clean_table(read, form):
    assert read(SAME[form]).frame.to_dict("list") == CLEAN.to_dict("list")


@pytest.mark.parametrize(
    ("form", "note"),
    [
        ("titles", "Flats for sale"),
        ("total", "'Total'"),
        ("footnote", "land registry"),
        ("units row", "'CHF'"),
        ("windows", "1252"),
        ("decimal commas", "decimal commas"),
        ("accounting", "'$'"),
    ],
)
def test_what_was_skipped_or_assumed_is_noted(read, form, note):
    assert note in " ".join(read(SAME[form]).notes)
    assert read(CSV).notes == ()


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(SAME["gzip"])))
    assert read_table("-").frame.to_dict("list") == CLEAN.to_dict("list")


def test_floats_come_back_to_the_last_bit(read):
    values = np.random.default_rng(0).normal(size=(300, 2)) * [1e-7, 1e9]
    assert np.array_equal(read(pd.DataFrame(values).to_csv(index=False)).frame, values)


def test_what_first_appears_far_down_a_file_is_read_like_the_rest(read):
    text = lines("x,y,z,town", *["1.5,2.5,3.5,Bern"] * 60_000, "?,NaN,4.5,Zürich")
    table = read(text.encode("cp1252"))
    assert table.frame.iloc[-1].isna().tolist() == [True, True, False, False]
    assert table.frame["town"].iloc[-1] == "Zürich"
    assert "'?' as missing in 'x'" in " ".join(table.notes)


def test_none_is_a_level_and_text_read_as_missing_is_reported(read):
    text = lines("veneer,sex,y", "None,male,1.5", "Stone,NA,NA", "None,female,None")
    table = read(text)
    assert table.frame["veneer"].tolist() == ["None", "Stone", "None"]
    assert table.frame.isna().sum().tolist() == [0, 1, 2]
    assert sum("as missing" in note for note in table.notes) == 3
    kept = read(text, na=[""]).frame
    assert kept["sex"].tolist() == ["male", "NA", "female"]
    assert kept["y"].isna().sum() == 2


def test_na_among_region_codes_is_a_region(read):
    text = lines("region,y", "NA,1", "EU,2", "APAC,-999")
    table = read(text)
    assert table.frame["region"].tolist() == ["NA", "EU", "APAC"]
    assert "na='NA'" in table.notes[0]
    assert read(text, na=["NA", "-999"]).frame.isna().to_numpy().tolist() == [
        [True, False],
        [False, False],
        [False, True],
    ]


def test_codes_flags_and_repeated_names_are_kept(read):
    frame = read(lines("code,ok,a,a", "01,TRUE,1,2", "1,false,3,4", "2,,5,6")).frame
    assert list(frame.columns) == ["code", "ok", "a", "a"]
    assert frame["code"].tolist() == ["01", "1", "2"]
    assert frame["ok"].tolist() == [True, False, pd.NA]


def test_row_names_written_by_r_do_not_shift_the_columns(read):
    frame = read(lines('"a" "b"', '"1" 0.5 7', '"2" 1.5 8', '"3" 2.5 9')).frame
    assert frame.to_dict("list") == {"Unnamed: 0": [1, 2, 3], "a": [0.5, 1.5, 2.5], "b": [7, 8, 9]}


def test_a_first_row_of_gaps_or_text_is_data(read):
    assert read(lines("a,b,c", "NA,NA,x", "1,2,y", "3,4,z")).frame["c"].tolist() == ["x", "y", "z"]
    assert list(read(lines(",g,h", "r1,u,v", "r2,u,w")).frame["h"]) == ["v", "w"]
    assert read(lines("a,b", "$1,$2", "3,4", "5,6")).frame.shape == (3, 2)


def test_a_level_called_total_is_data(read):
    assert len(read(lines("loss,y", "Total,1", "Partial,2", "Total,4")).frame) == 3


def test_one_column_keeps_its_gaps_and_spaces(read):
    frame = read(lines("town", "New York", '""', "Old Town")).frame
    assert frame["town"].tolist() == ["New York", pd.NA, "Old Town"]


def test_line_breaks_inside_quotes(read):
    frame = read(lines("y,remark", '1,"two\nlines"', '2,"two\nmore\n"')).frame
    assert frame["remark"].tolist() == ["two\nlines", "two\nmore"]


@pytest.mark.parametrize(
    ("text", "point", "comma"),
    [
        (lines("a;b", "1.234;1", "5.678;2"), 1.234, 1234),
        (lines("a\tb", "1,234\t1", "5,678\t2"), 1234, 1.234),
        (lines("a;b", "1.234;1.5", "950;2.25"), 1.234, 1234),
    ],
)
def test_a_mark_that_reads_both_ways_needs_the_flag(read, text, point, comma):
    with pytest.raises(InputError, match=r"'a' holds '1[.,]234'.*decimal="):
        read(text)
    assert read(text, decimal=".").frame["a"][0] == point
    assert read(text, decimal=",").frame["a"][0] == comma


def test_other_columns_settle_the_mark(read):
    assert read(lines("a;b", "1.234;1,5", "5.678;2")).frame["a"][0] == 1234
    assert read(lines("a;b", "1.234;1.5", "5.678;2")).frame["a"][0] == 1.234


def test_flags_override_what_is_found(read):
    text = lines("x:y", "a:b", "1:2", "3:4").replace("a", "я").encode("cp1251")
    frame = read(text, sep=":", skip_rows=1, encoding="cp1251").frame
    assert frame.to_dict("list") == {"я": [1, 3], "b": [2, 4]}


def test_sheets(read):
    book = workbook(other=pd.DataFrame({"a": [1.234, 5.678], "b": ["1,5", "2,5"]}), flats=CLEAN)
    with pytest.raises(InputError, match=r"'other', 'flats'.*ReadOptions.sheet"):
        read(book)
    for sheet in ("flats", 2, "2"):
        assert read(book, sheet=sheet, decimal=",").frame.to_dict("list") == CLEAN.to_dict("list")
    assert read(book, sheet=1).frame.to_dict("list") == {"a": [1.234, 5.678], "b": [1.5, 2.5]}


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "no table"),
        (HEADER, {}, "no rows"),
        (lines("1.5,2", "3,4"), {}, "column names"),
        (lines(HEADER, *ROWS[:3], "1,2,Bern", *ROWS[3:]), {}, "line 5 has 3 fields"),
        (lines(HEADER, *ROWS, "1,2,Bern,3,4"), {}, "line 8 has 5 fields"),
        (lines(HEADER, *ROWS, "10.2"), {}, "line 8 has 1 fields"),
        (lines("g,y", "north,1", "south,2", "nor"), {}, "line 4 has 1 fields"),
        (lines("x", "1,5", "3,25"), {}, "ReadOptions.sep"),
        (lines("y,g", "1,a", '2,"b', "3,c", "4,d"), {"sep": ","}, "line 3 opens a quote"),
        (CSV, {"skip_rows": 50}, "ReadOptions.skip_rows"),
        (CSV, {"encoding": "klingon"}, "no text encoding"),
        (SAME["windows"], {"encoding": "utf-8"}, "ReadOptions.encoding"),
        (CSV, {"sheet": "a"}, "ReadOptions.sheet"),
        (SAME["excel"], {"sheet": "a"}, "no sheet 'a'"),
        (SAME["excel"][:900], {}, "workbook"),
        (SAME["gzip"][:40], {}, "ended"),
        (SAME["parquet"][:200], {}, "Parquet"),
        (bytes(range(256)) * 9, {}, "not text"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_by_cause(read, content, options, message):
    with pytest.raises(InputError, match=f"Cannot read .*{message}"):
        read(content, **options)


def test_a_path_that_is_no_file(tmp_path):
    for path, message in ((tmp_path / "none.csv", "No such file"), (tmp_path, "directory")):
        with pytest.raises(InputError, match=message):
            read_table(path)


@pytest.mark.parametrize("options", [{"sep": "ab"}, {"decimal": "'"}, {"skip_rows": -1}])
def test_bad_options(options):
    with pytest.raises(InputError, match="ReadOptions." + next(iter(options))):
        ReadOptions(**options)


def test_limits(read, monkeypatch):
    monkeypatch.setattr(delimited, "MOST_FILE_COLUMNS", 3)
    with pytest.raises(InputError, match="more than 3 columns"):
        read(CSV)
    monkeypatch.undo()
    assert len(read(gzip.compress((CSV + lines(*ROWS) * 999).encode())).frame) == 6000
    monkeypatch.setattr(reading, "MOST_BYTES", 1000)
    for content in (CSV * 100, gzip.compress(CSV.encode() * 100)):
        with pytest.raises(InputError, match="limit for a file"):
            read(content)


@pytest.mark.slow
def test_damaged_files_are_read_or_refused_but_never_crash(read):
    rng = np.random.default_rng(0)
    sources = [text.encode() for text in SAME.values() if isinstance(text, str)]
    outcomes = set()
    for _ in range(400):
        raw = bytearray(sources[rng.integers(len(sources))])
        for place in rng.integers(len(raw), size=rng.integers(1, 5)):
            raw[place] = rng.choice(list(b'",;\n\r\0 .e-\xff'))
        try:
            outcomes.add(
                len(read(bytes(raw[: rng.choice([len(raw), rng.integers(60)])])).frame) > 0
            )
        except InputError:
            outcomes.add(None)
    assert outcomes == {True, None}


def test_reference_files(data_folder):
    ames = read_table(data_folder / "ames.csv").frame
    assert ames.shape == (2930, 74)
    assert not ames.isna().any(axis=None)
    assert read_table(data_folder / "hitters.csv").frame["Salary"].count() == 263


def test_none_among_digits_is_missing_unless_the_user_gives_a_list(read):
    text = lines("cars,alley", "1,None", "None,None", "2,None")
    assert read(text).frame.isna().sum().tolist() == [1, 0]
    assert read(text, na=[""]).frame["cars"].tolist() == ["1", "None", "2"]


def test_parquet_is_measured_before_it_is_unpacked(read, monkeypatch):
    packed = pd.DataFrame({"a": np.zeros(100_000), "b": 1}).to_parquet()
    monkeypatch.setattr(reading, "MOST_BYTES", 10 * len(packed))
    with pytest.raises(InputError, match="limit for a file"):
        read(packed)


def test_a_closed_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", None)
    with pytest.raises(InputError, match="standard input: it is closed"):
        read_table("-")


def test_opendocument_and_old_excel_workbooks(read):
    modern, old, book = io.BytesIO(), io.BytesIO(), xlwt.Workbook()
    CLEAN.to_excel(modern, engine="odf", index=False)
    sheet = book.add_sheet("flats")
    for (row, column), value in np.ndenumerate(np.vstack([CLEAN.columns, CLEAN])):
        sheet.write(row, column, value)
    book.save(old)
    for buffer in (modern, old):
        pd.testing.assert_frame_equal(read(buffer.getvalue()).frame, read(CSV).frame)
