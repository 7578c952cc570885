import csv
import inspect
import io
import json
import sys
from dataclasses import fields
from itertools import combinations

import highspy
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import bestsubset as bs
from bestsubset.cli import commands
from bestsubset.design.options import CandidateOptions

SELECT = "select flats.csv -y rent"
TRUE_TERMS = ["area", "age", "station_km", "district", "balcony"]


def ols(terms):
    return smf.ols(f"rent ~ {' + '.join(terms) or 1}", pd.read_csv("flats.csv").dropna()).fit()


@pytest.mark.parametrize("solver", ["bnb", "highs"])
def test_json_is_strict_and_holds_the_true_model(command, solver):
    ending = command(SELECT, "--max-size", 6, "--solver", solver, "--json")
    record = ending.record
    assert (record["format"], record["status"], record["solver"]) == (1, "optimal", solver)
    assert (record["rows"]["used"], record["rows"]["dropped"]) == (231, 4)
    assert record["best"]["terms"] == TRUE_TERMS
    assert record["best"]["rss"] == pytest.approx(ols(TRUE_TERMS).ssr)
    assert [model["size"] for model in record["path"]] == list(range(7))
    assert "noise_db" in ending.err


def test_hitters_fits_one_screen_and_answers_the_three_questions(command, data_folder):
    code, out, err = command("select -y Salary", data_folder / "hitters.csv")
    lines = (out + err).splitlines()
    assert code == 0 and len(lines) <= 36 and max(map(len, lines)) <= 100
    assert "Best by BIC: AtBat, Hits, Walks, CRBI, Division, PutOuts" in out
    assert "Salary = 91.5118 " in out and "R² 0.5087" in out
    assert "Proved optimal" in out


def test_the_demo_proves_by_both_routes(command):
    code, out, _ = command("demo", "--full")
    assert code == 0 and out.count("Proved optimal") == 2
    assert "Solver highs (cutting_planes)" in out and "Solver bnb" in out
    assert "BIC: sex, bmi, bp, s3, s5 (5 terms" in out
    assert "64 candidate terms" in out and "(7 terms and 8 coefficients)" in out


def test_every_keyword_has_a_flag():
    only_in_python = {
        "data",
        "levels",
        "progress",
        "fold_progress",
        "notify",
        "path",
        "keywords",
        "candidate_keywords",
    }
    for name, subcommand in commands.command.commands.items():
        if name in ("demo", "predict"):
            continue
        flags = {flag for parameter in subcommand.params for flag in parameter.opts}
        keywords = set()
        if name != "candidates":
            keywords |= set(inspect.signature(getattr(bs, name.replace("-", "_"))).parameters)
        if name != "simulate":
            keywords |= {
                f.name for group in (CandidateOptions, bs.ReadOptions) for f in fields(group)
            }
        wanted = {"--" + keyword.replace("_", "-") for keyword in keywords - only_in_python}
        assert wanted - flags == set(), name


@pytest.mark.parametrize(
    ("flags", "permitted"),
    [
        ("--include lift --include floor", lambda terms: {"lift", "floor"} <= terms),
        ("--requires area rooms,lift", lambda t: "area" not in t or {"rooms", "lift"} <= t),
        ("--together area,floor", lambda terms: ("area" in terms) == ("floor" in terms)),
        ("--at-most 1 area,district,age", lambda t: len(t & {"area", "district", "age"}) <= 1),
        ("--at-least 2 lift,floor,heating", lambda t: len(t & {"lift", "floor", "heating"}) >= 2),
        ("--budget 4 area=3,district=2", lambda terms: not {"area", "district"} <= terms),
    ],
)
def test_rules_as_flags_agree_with_enumeration(command, flags, permitted):
    flats = pd.read_csv("flats.csv").dropna()
    y = flats.pop("rent").to_numpy(float)
    blocks = {name: pd.get_dummies(flats[[name]], drop_first=True) for name in flats}

    def rss(terms):
        x = np.hstack([np.ones((len(y), 1)), *(blocks[t].to_numpy(float) for t in terms)])
        return np.linalg.lstsq(x, y)[1][0]

    models = [terms for terms in combinations(flats, 3) if permitted(set(terms))]
    assert command(f"{SELECT} --size 3 --json {flags}").record["best"]["terms"] == list(
        min(models, key=rss)
    )
    counted = command(f"candidates flats.csv -y rent --size 3 --json {flags}").record
    assert counted["models"]["count"] == len(models)


def test_a_rules_file_is_stated_and_obeyed(command):
    stated = command("candidates flats.csv -y rent --rules flats_rules.toml").out
    assert "Forced in: area" in stated and "Rule: lift requires floor" in stated
    record = command(SELECT, "--rules", "flats_rules.toml", "--size", 8, "--json").record
    assert len({"station_km", "school_km", "noise_db"} & set(record["best"]["terms"])) == 1


def test_a_name_with_a_comma_is_quoted_in_a_list(command):
    pd.read_csv("flats.csv").rename(columns={"area": "area, m²"}).to_csv("named.csv", index=False)
    ending = command("select named.csv -y rent --size 2 --json --together", '"area, m²",lift')
    assert ending.record["best"]["terms"] == ["area, m²", "lift"]


def test_bounds_and_constraints_hold(command):
    line = f"{SELECT} --size 2 --include area --include age --json"
    best = command(line, "--bounds", "area=:5", "--bounds", "age=-1:").record["best"]
    assert (best["coefficients"]["area"], best["coefficients"]["age"]) == pytest.approx((5, -1))
    best = command(line, "--constraint", "area=1,age=1", "-1:2").record["best"]
    assert best["coefficients"]["area"] + best["coefficients"]["age"] == pytest.approx(2)


def test_reading_flags_and_standard_input(command, monkeypatch):
    text = pd.read_csv("flats.csv").to_csv(sep="|", decimal=",", na_rep="lost", index=False)
    raw = f"Wohnungen in Köln\n{text}".encode("cp1252")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(raw)))
    flags = "--sep | --decimal , --encoding cp1252 --na lost --skip-rows 1"
    record = command(f"select - -y rent --json {flags}").record
    assert record["best"]["rss"] == pytest.approx(ols(TRUE_TERMS).ssr)


def test_verify_agrees_with_statsmodels(command):
    line = "verify flats.csv -y rent --terms area --terms district --against area"
    record, fit = command(line, "--json").record, ols(["area", "district"])
    assert record["tests"]["nested"]["f"] == pytest.approx(fit.compare_f_test(ols(["area"]))[0])
    text = command(line, "--at-most", 1, "area,district").out
    assert f"{fit.bse['area']:.6g}" in text and f"{fit.conf_int().loc['area', 1]:.6g}" in text
    assert "It breaks: at most 1 of area, district" in text


def test_all_subsets_lists_every_model(command):
    ending = command("all-subsets flats.csv -y rent --max-size 2 -o all.csv")
    table = pd.read_csv("all.csv").set_index("terms")
    assert len(table) == 1 + 11 + 55 and "67 models" in ending.out
    assert table.rss["age + heating"] == pytest.approx(ols(["age", "heating"]).ssr)
    assert len(command("all-subsets flats.csv -y rent --max-size 2 --json").record["models"]) == 67


@pytest.mark.parametrize("name", ["model.lp", "model.mps"])
def test_an_exported_model_reaches_the_optimum(command, folder, name):
    assert command("export flats.csv -y rent --size 5 --json -o", name).record["proved"]
    highs = highspy.Highs()
    highs.silent()
    highs.readModel(name)
    highs.run()
    assert highs.getObjectiveValue() == pytest.approx(ols(TRUE_TERMS).ssr, rel=1e-5)
    assert "district" in (folder / f"{name}.names.json").read_text()


def test_a_saved_model_predicts_one_row_for_each_row(command, folder):
    assert command(SELECT, "--save", "model.json").code == 0
    new = pd.read_csv("new_flats.csv")[TRUE_TERMS[::-1]]
    expected = ols(TRUE_TERMS).predict(new).tolist()
    new.assign(age=new.age.mask(new.index == 1)).to_csv("new.csv", index=False)
    code, out, err = command("predict model.json new.csv")
    header, *rows = csv.reader(out.splitlines())
    assert (code, header, rows[1]) == (0, ["predicted rent"], ["NA"]) and "1 row" in err
    assert [float(row[0]) for row in rows[2:]] == pytest.approx(expected[2:])
    predictions = command("predict model.json new.csv --json -o out.csv").record["predictions"]
    assert predictions == pytest.approx([expected[0], None, *expected[2:]])
    assert (folder / "out.csv").read_text() == out


def test_a_fitted_level_is_not_misread_in_new_rows(command, folder):
    flats = pd.read_csv("flats.csv").replace({"Centre": "1.10", "Hills": "1.1"})
    flats.to_csv("coded.csv", index=False)
    command("verify coded.csv -y rent --factors district --term district --save model.json")
    (folder / "new.csv").write_text("district,area\n1.10,50\n1.1,50\n")
    means = flats.dropna().groupby("district").rent.mean()
    predictions = command("predict model.json new.csv --json").record["predictions"]
    assert predictions == pytest.approx([means["1.10"], means["1.1"]])


def test_predictions_of_a_transformed_response_say_so(command):
    command("select flats.csv --save model.json --formula", "log(rent) ~ area + district")
    _, out, err = command("predict model.json new_flats.csv")
    assert out.startswith("predicted log(rent)\n") and "not transformed back" in err


def test_a_search_out_of_time_says_so_and_names_the_flags_that_help(command):
    code, out, _ = command(SELECT, "--max-size", 5, "--solver", "highs", "--time-limit", 1e-9)
    assert code == 0 and "Not proved" in out and "Proved" not in out
    assert all(flag in out for flag in ("--solver bnb", "--max-size", "--time-limit"))


def test_quiet_keeps_standard_error_empty(command):
    code, out, err = command(SELECT, "--quiet", "--json")
    assert (code, err) == (0, "") and "noise_db" in json.loads(out)["candidates"]["notes"][0]


@pytest.mark.parametrize(
    ("line", "code", "cause"),
    [
        ("select absent.csv -y rent", 2, "absent.csv"),
        ("select flats.csv", 2, "-y"),
        ("select flats.csv -y rnet", 2, "'rent'"),
        ("select flats.csv -y district", 2, "district"),
        (f"{SELECT} --size 12", 2, "11"),
        (f"{SELECT} --size -1", 2, "size"),
        (f"{SELECT} --size two", 2, "--size"),
        (f"{SELECT} --size 2 --max-size 3", 2, "not both"),
        (f"{SELECT} --max-sise 3", 2, "--max-size"),
        (f"{SELECT} --criterion bics", 2, "bics"),
        (f"{SELECT} --time-limit nan", 2, "--time-limit must"),
        (f"{SELECT} --solver absent", 2, "absent"),
        (f"{SELECT} --solver highs --solver-option presolv=off", 2, "presolv"),
        (f"{SELECT} --solver highs --solver-option presolve", 2, "NAME=VALUE"),
        (f"{SELECT} --bounds age=0", 2, "LOW:HIGH"),
        (f"{SELECT} --bounds age=0: --bounds age=:1", 2, "twice"),
        (f"{SELECT} --budget 3 age=1,age=2", 2, "--budget"),
        (f"{SELECT} --rules absent.toml", 2, "absent.toml"),
        (f"{SELECT} --include age --exclude age", 2, "age"),
        (f"{SELECT} --include age --include lift --at-most 1 age,lift", 3, "at most 1 of age"),
        (f"{SELECT} --plot picture.doc", 2, ".png"),
        ("export flats.csv -y rent --size 2 -o model.txt", 2, ".mps"),
        ("predict flats.csv new_flats.csv", 2, "saved model"),
    ],
)
def test_bad_input_gets_one_message_that_names_its_cause(command, line, code, cause):
    ending = command(line)
    assert (ending.code, ending.out) == (code, "")
    assert ending.err.startswith("Error: ") and ending.err.count("\n") == 1
    assert cause in ending.err
