import numpy as np
import pytest

from bestsubset.design.candidate_set import CandidateSet
from bestsubset.design.frame.columns import alphabetical
from bestsubset.errors import InputError
from tests.design.tables import flats, notes

TABLE = flats()


@pytest.mark.parametrize("stray", ["?", "n/a", " ", "#DIV/0!"])
def test_a_missing_marker_among_numbers_is_not_a_level(stray):
    candidates = CandidateSet(TABLE.assign(a=[stray, *TABLE["a"][1:]]), "y")
    assert np.array_equal(candidates.data.x[:, 0], TABLE["a"][1:])
    assert "'a' as numbers" in notes(candidates)


@pytest.mark.parametrize(
    "style", [lambda v: str(v).replace(".", ","), "{} kg".format, "{}%".format]
)
def test_numbers_written_as_text(style):
    candidates = CandidateSet(TABLE.assign(b=TABLE["b"].map(style)), "y")
    assert np.array_equal(candidates.data.x[:, 1], TABLE["b"])


@pytest.mark.parametrize("stray", ["about 3", "3 kg", "2,5", "1.2.3", "10²"])
def test_other_text_among_numbers_is_named(stray):
    table = TABLE.assign(a=[*TABLE["a"][:7].astype(str), stray, *TABLE["a"][8:].astype(str)])
    with pytest.raises(
        InputError, match=f"'a' is mostly numbers, but row 8 holds '{stray}'.*ReadOptions.na"
    ):
        CandidateSet(table, "y")
    assert CandidateSet(table, "y", exclude="a").terms == ("b", "f", "g")


@pytest.mark.parametrize(
    "levels",
    [
        ["01", "1", "2"],
        ["4", "6", "8"],
        ["1st", "2nd", "3rd"],
        ["3G", "4G", "5G"],
        ["1", "1OT", "2"],
        ["0-9", "10-19", "20+"],
        ["EU", "NA", "None"],
    ],
)
def test_levels_that_look_like_something_else(levels):
    candidates = CandidateSet(TABLE.assign(f=levels * 20), "y")
    assert candidates.to_dict()["terms"][2]["levels"] == levels


def test_numbers_as_a_factor_are_ordered_by_value():
    candidates = CandidateSet(TABLE.assign(f=[10.0, 2.0, 2.5] * 20), "y", factors="f")
    assert candidates.column_names[2:4] == ("f[2.5]", "f[10]")


@pytest.mark.parametrize("variant", [" {} ".format, str.upper, str.title, "{}.".format])
def test_levels_that_differ_in_case_or_spaces_are_merged_aloud(variant):
    candidates = CandidateSet(TABLE.assign(f=[variant(TABLE["f"][0]), *TABLE["f"][1:]]), "y")
    assert np.array_equal(candidates.data.x, CandidateSet(TABLE, "y").data.x)
    assert "merged" in notes(candidates)


def test_short_codes_that_differ_in_case_are_the_users_call():
    table = TABLE.assign(f=["AA", "Aa", "aa"] * 20)
    with pytest.raises(InputError, match=r"differ only in case.*factors"):
        CandidateSet(table, "y")
    candidates = CandidateSet(table, "y", factors=["f"])
    assert candidates.column_names[2:4] == ("f[Aa]", "f[AA]")
    assert "kept apart" in notes(candidates)


def test_levels_are_in_the_order_that_r_gives_in_an_english_locale():
    in_r = ["_a", "-", "?", "(x)", "&", "#", "%", "+", "<=50K", ">50K", "~", "$5", "10", "9", "a"]
    in_r += ["A", "a b", "a_b", "a-b", "a.b", "a1", "ab", "B", "control", "ea", "Ea", "Éa", "eb"]
    in_r += ["Øre", "PD", "ß", "zé"]
    assert sorted(set(in_r), key=alphabetical) == in_r
    table = TABLE.assign(y=["PD", "control"] * 30, f=["Zoo", "ant", "ZOO", "Bee"] * 15)
    candidates = CandidateSet(table, "y")
    assert candidates.coding.classes == ("control", "PD")
    assert candidates.column_names[2:4] == ("f[Bee]", "f[Zoo]")


def test_a_few_numbers_and_a_word_are_a_factor():
    candidates = CandidateSet(TABLE.assign(f=["1", "2", "0.5", "2", "some", "10"] * 10), "y")
    assert set(candidates.coding.levels["f"]) == {"0.5", "1", "2", "10", "some"}
    assert "'some' among a few numbers" in notes(candidates)


@pytest.mark.parametrize("code", ["QX {}", "A/5 {}", "{}B", "id_{}", "{}f3"])
def test_mixed_codes_are_an_identifier(code):
    tickets = [code.format(n) if n % 4 == 0 else str(n) for n in range(20_000, 20_060)]
    candidates = CandidateSet(TABLE.assign(ticket=tickets), "y")
    assert "ticket" not in candidates.terms and "identifier" in notes(candidates)


@pytest.mark.parametrize("stray", ["refused", "<{}", "about {}", "{}K", "{} lb", "T", "USD {}"])
def test_text_in_many_rows_of_a_measurement_still_stops_the_run(stray):
    income = [stray.format(n) if n % 4 == 0 else str(n) for n in range(200, 260)]
    with pytest.raises(InputError, match="'income' is mostly numbers"):
        CandidateSet(TABLE.assign(income=income), "y")


def test_a_trace_of_rain_is_zero():
    rain = ["T", "0", None, *(str(n / 100) for n in range(1, 58))]
    candidates = CandidateSet(TABLE[["y"]].assign(rain=rain), "y", max_dropped=1)
    assert candidates.data.x[:2, 0].tolist() == [0, 0]
    assert candidates.data.x[-1, 0] == 0.57 and "as a trace" in notes(candidates)


@pytest.mark.parametrize("period", ["{} Jan", "{} Q1", "{}-W07"])
def test_months_quarters_and_weeks_are_dates(period):
    table = TABLE.assign(when=[period.format(year) for year in range(1940, 2000)])
    assert "dates or times" in notes(CandidateSet(table, "y"))
