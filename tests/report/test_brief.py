"""The default output fits a screen, and nothing is lost from the others."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import bestsubset as bs
from bestsubset.cli.commands import run
from bestsubset.errors import Detail
from bestsubset.report.brief import main_notes
from bestsubset.report.html import as_page

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(1500, 24))).add_prefix("x")
TABLE["agent"] = [f"agent {n % 60}" for n in range(1500)]
TABLE["y"] = TABLE.iloc[:, :16].sum(axis=1) + np.arange(1500) % 60 / 10 + RNG.normal(size=1500)


@pytest.fixture(scope="module")
def result():
    return bs.select(TABLE, "y")


def test_a_large_model_fits_one_screen(result):
    text, values = str(result), result.best.coefficients
    assert len(text.splitlines()) <= 30 and max(map(len, text.splitlines())) <= 100
    assert text.splitlines()[2].startswith("Best by BIC: x0, x1")
    for name in result.best.terms[:-1]:
        shown = re.search(rf"\b{name} +(\S+)", text.split("coefficient\n")[1])[1]
        assert float(shown) == pytest.approx(values[name], rel=1e-6)
    levels = [value for name, value in values.items() if name.startswith("agent")]
    assert re.search(rf"agent \(59 columns\) +{min(levels):.3g} to {max(levels):.3g}", text)
    sizes = re.findall(r"^[ *]+(\d+) ", text.split("terms added")[1], re.MULTILINE)
    assert list(map(int, sizes)) == list(range(result.best.size - 2, result.best.size + 3))


@pytest.mark.slow
def test_the_full_text_the_page_and_a_notebook_have_every_coefficient(result):
    for whole in (result.to_text(full=True), as_page(result), result._repr_html_()):
        assert all(name in whole for name in result.best.coefficients)
        assert "Solver bnb" in whole


@pytest.mark.slow
def test_the_command_shows_everything_with_a_flag(tmp_path, capsys):
    TABLE.to_csv(path := tmp_path / "table.csv", index=False)
    printed = {}
    for flag in ("--quiet", "--full", "--json"):
        assert run(["select", str(path), "-y", "y", flag]) == 0
        printed[flag] = capsys.readouterr().out
    assert "agent[agent 59]" in printed["--full"] and "agent[" not in printed["--quiet"]
    assert "--full shows" in printed["--quiet"]
    assert len(json.loads(printed["--json"])["path"]) == 26


def test_a_logistic_model_has_its_coefficients_once_and_names_its_event():
    table = TABLE[["x0", "x1"]].assign(y=np.where(TABLE.x0 + TABLE.x2 > 0, "ill", "healthy"))
    result = bs.select(table, "y")
    for shown in (result, result.best):
        slope = f"{result.best.coefficients['x0']:.{result.best.digits}g}"
        assert str(shown).count(slope) == 1 and "P(y = ill)" in str(shown)


def test_an_unproved_model_gets_one_sentence_and_one_thing_to_do():
    wide = pd.DataFrame(RNG.normal(size=(80, 400))).add_prefix("x")
    result = bs.select(wide, wide.iloc[:, :20].sum(axis=1), size=15, time_limit=0.05)
    verdict = " ".join(str(result).split("Not proved.")[1].split("\n\n")[0].split())
    assert verdict.endswith("a better one may exist. A longer time_limit searches further.")
    assert "gap" not in str(result) and "What would help" in result.to_text(full=True)


def test_many_notes_lose_details_first_and_never_a_caution():
    detail, on_the_table = Detail("A detail."), [f"Column {n}." for n in range(20)]
    assert main_notes(["Dropped."], [detail]) == ["Dropped.", detail]
    assert main_notes(on_the_table[:3], [detail]) == on_the_table[:3]
    cautions = [f"Caution {n}." for n in range(6)]
    assert main_notes(on_the_table, cautions) == on_the_table[-3:] + cautions


def test_the_equation_spells_out_control_characters():
    table = TABLE[["x0", "y"]].set_axis(["a\x1b[2J", "y\n"], axis=1)
    fit = bs.verify(table, "y\n", ["a\x1b[2J"])
    assert fit.equation.startswith(r"y\n = ") and fit.equation.endswith(r" * a\x1b[2J")
