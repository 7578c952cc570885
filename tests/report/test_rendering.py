"""Text, tables, plots and the page, drawn from real results."""

import base64
import csv
import io
import threading
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import bestsubset as bs
from bestsubset.report import plots
from bestsubset.report.canvas import as_svg, draw
from bestsubset.report.html import as_page
from bestsubset.report.plain import as_csv
from bestsubset.report.text import body

NAMES = ["=1+1", "[red]", "<b>x</b>", r"$\frac$", "\x1b[2J", ":smile:", "{{ 7 }}", "年齢"]
SHOWN = [name.replace("\x1b", r"\x1b") for name in NAMES]
RESPONSE = "<i>$y^$"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data

    def pictures(self):
        """The text in each."""
        drawings = (base64.b64decode(link.split(",")[1]) for link in self.links)
        return [" ".join(ElementTree.fromstring(svg).itertext()) for svg in drawings]


def axes():
    return Figure().add_subplot()


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(80, len(NAMES) + 2))
    frame = pd.DataFrame(x, columns=[*NAMES, "idle", "spare"])
    frame[RESPONSE] = x[:, : len(NAMES)] @ np.arange(9.0, 1, -1) + rng.normal(size=80)
    return frame


@pytest.fixture(scope="module")
def result(table):
    return bs.select(table, RESPONSE)


def test_names_stay_text_in_a_terminal(result, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    text = str(result)
    assert "\x1b" not in text and all(name in text for name in [*SHOWN, RESPONSE])
    coloured = body(result.document(), colour=True)
    assert "\x1b[1m" in coloured and "\x1b[2J" not in coloured and "[red]" in coloured


def test_names_stay_text_in_a_notebook(result):
    page = Page(result._repr_html_())
    assert "table" in page.tags and not page.tags & {"b", "i"}
    assert all(name in page.text for name in SHOWN)


def test_names_stay_text_in_a_spreadsheet(result):
    rows = list(csv.DictReader(io.StringIO(as_csv(result.to_frame()))))
    assert rows[8]["terms"] == "'" + " + ".join(SHOWN)
    assert float(rows[1]["rss"]) == result.path[1].rss
    assert as_csv(pd.DataFrame({"=y": [-1.5, None]})) == "'=y\n-1.5\nNA\n"


@pytest.mark.slow
def test_the_page_is_self_contained_and_complete(result, tmp_path):
    result.report(tmp_path / "page.html")
    page = Page((tmp_path / "page.html").read_text("utf-8"))
    assert not page.tags & {"b", "i", "script", "link"}
    assert all(link.startswith("data:") for link in page.links)
    wanted = ["1,024", "80 used, 0 dropped", "Proved optimal", "optimistic", "numpy", "seed=0"]
    assert all(phrase in page.text for phrase in [*SHOWN, *wanted])
    criteria, terms, *_, residuals, quantiles = page.pictures()
    assert "chosen: size 8" in criteria and all(name in terms for name in SHOWN)
    assert "fitted value" in residuals and "normal quantile" in quantiles


@pytest.mark.slow
@pytest.mark.parametrize("study", [bs.stepwise, bs.infer, bs.stability])
def test_names_stay_text_in_the_other_results(table, study):
    outcome = study(table, RESPONSE, **({"resamples": 2} if study is bs.stability else {}))
    page = Page(as_page(outcome))
    assert not page.tags & {"b", "i"}
    for shown in (str(outcome), page.text, page.pictures()[0]):
        assert all(name in shown for name in SHOWN)


def test_what_is_unproved_is_never_called_proved(result):
    best = replace(result.best, status="time_limit", bound=-12.5, gap=3.25)
    path = [
        replace(fit, status="time_limit", gap=0.125) if fit.size in (3, 5, 6, 7) else fit
        for fit in result.path
    ]
    unproved = replace(result, best=best, path=path)
    assert "Not proved" in str(unproved) and "Proved" not in str(unproved)
    text = " ".join(unproved.to_text(full=True).split())
    assert "Not proved" in text and "No model has BIC below -12.5: the gap is 3.25" in text
    assert "Unproved sizes: 3, 5 to 7." in text and text.count("12% time_limit") == 4
    assert "Proved" not in text and "is proved" not in text


def test_a_claim_names_its_cap_and_its_objective(table):
    assert "up to size 3 has a lower BIC" in str(bs.select(table, RESPONSE, max_size=3))
    assert "higher adjusted R²" in str(bs.select(table, RESPONSE, criterion="adj_r2"))
    ridged = str(bs.select(table, RESPONSE, size=2, ridge=0.5))
    assert "lower penalised RSS" in ridged and "of the least-squares refit" in ridged


def test_a_narrow_terminal_loses_no_digit(result):
    words = body(result.document(), width=30).split()
    assert all(f"{model.bic:.2f}" in words for model in result.path)


def test_the_plots_show_the_results_own_figures(result):
    ax = axes()
    assert result.plot_criteria(ax) is ax
    bic, choice = (line.get_xydata() for line in ax.lines[:2])
    assert bic[:, 1] == pytest.approx([model.bic - result.best.bic for model in result.path])
    assert choice.tolist() == [[8, 0]]

    ax = result.plot_terms(axes())
    rows = np.array([label.get_text() for label in ax.get_yticklabels()])
    grid = ax.collections[0].get_array()
    assert set(rows[grid[:, 8] == 2]) == set(SHOWN)
    assert (grid > 0).sum(axis=0).tolist() == list(range(11))

    residuals = result.plot_residuals(axes()).lines[-1].get_ydata()
    assert residuals @ residuals == pytest.approx(result.best.rss)
    assert result.plot_search(axes()).lines[0].get_ydata()[-1] == pytest.approx(result.best.bic)
    with pytest.raises(bs.InputError, match="cv"):
        result.plot_validation(axes())


@pytest.mark.parametrize("name", ["residuals", "quantiles"])
def test_many_rows_are_thinned_but_outliers_stay(name):
    values = np.random.default_rng(0).normal(size=100_000)
    values[777] = 40
    diagnostics = {"fitted": values[::-1], "residuals": values, "standardized": values}
    drawn = draw(getattr(plots, name), diagnostics, axes()).lines[-1].get_ydata()
    assert len(drawn) < 9000 and (drawn.min(), drawn.max()) == (values.min(), 40)


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", ["no terms", "exact", "saturated"])
def test_degenerate_results_have_a_page(case):
    x = np.random.default_rng(1).normal(size=(6, 9))
    y, question = {
        "no terms": (x[:, 0], {"size": 0}),
        "exact": (3 * x[:, 1], {}),
        "saturated": (x[:, 0], {"max_size": 6}),
    }[case]
    outcome = bs.select(x[:, 1:], y, **question)
    page = Page(as_page(outcome))
    assert outcome.best.equation in page.text
    assert not {"nan", "None", "inf"} & set(page.text.split())


def test_a_chosen_model_off_the_path_shows_its_own_proof_and_whole_names():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(200, 2))).add_prefix("a_long_name_for_a_column_")
    table["site"] = rng.integers(0, 80, 200).astype(str)
    table["site"] = "s" + table["site"]
    table["y"] = 0.5 * table.iloc[:, 0] + rng.normal(size=200)
    result = bs.select(table, "y", criterion="bic")
    assert result.best.terms == ["a_long_name_for_a_column_0"] != result.path[1].terms
    result = replace(
        result, path=[replace(fit, status="heuristic", gap=0.5) for fit in result.path]
    )
    row = next(
        line for line in result.to_text(full=True).splitlines() if line.lstrip().startswith("*")
    )
    assert "optimal" in row
    assert "+a_long_name_for_a_column_0" in row


def test_drawing_in_two_threads_leaves_the_settings_of_matplotlib_alone():
    before = matplotlib.rcParams["svg.fonttype"]
    first_began, second_began, first_ended = (threading.Event() for _ in range(3))

    def first(ax):
        first_began.set()
        second_began.wait(0.2)

    def second(ax):
        second_began.set()
        first_ended.wait(5)

    other = threading.Thread(target=lambda: (first_began.wait(5), as_svg([second])))
    other.start()
    as_svg([first])
    first_ended.set()
    other.join()
    assert second_began.is_set() and matplotlib.rcParams["svg.fonttype"] == before != "none"
