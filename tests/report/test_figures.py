"""Figures and tables for a paper: ratios, coefficient plots and effect panels."""

import matplotlib
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from matplotlib.figure import Figure
from scipy.special import expit

import bestsubset as bs
from tests.support.tables_for_studies import mixed_table

TABLE = mixed_table(0, 150)
YES_NO = TABLE.assign(y=(TABLE.y > 0.5) ^ (TABLE.index % 7 == 0), e=(TABLE.e > 0) * 1.0)


@pytest.fixture(autouse=True)
def no_windows():
    matplotlib.use("agg")


def test_ratios_per_standard_deviation_do_not_depend_on_units():
    terms = ["a", "b", "e", "group"]
    fit = bs.verify(YES_NO.assign(a=1e5 * YES_NO.a, b=YES_NO.b / 300), "y", terms)
    scaled = YES_NO.assign(y=YES_NO.y * 1, a=YES_NO.a / YES_NO.a.std(), b=YES_NO.b / YES_NO.b.std())
    theirs = smf.logit("y ~ a + b + e + group", scaled).fit(disp=0)
    assert fit.ratios_per_sd == pytest.approx(np.exp(theirs.params[["a", "b"]]).to_dict())
    tests = pd.DataFrame(fit.tests["coefficients"]).set_index("name")
    limits = tests.loc["a", ["ratio_per_sd_low", "ratio_per_sd_high"]].tolist()
    assert limits == pytest.approx(np.exp(theirs.conf_int().loc["a"]).tolist())
    ratio_row = [line.split() for line in str(fit).splitlines() if line.startswith("a ")][1]
    assert float(ratio_row[1]) - 1 == pytest.approx(fit.ratios["a"] - 1, rel=0.05)
    assert float(ratio_row[4]) == pytest.approx(fit.ratios_per_sd["a"], rel=1e-3)


@pytest.mark.slow
def test_effect_panels_share_an_axis_and_keep_legends_off_the_data():
    table = TABLE.rename(columns={"group": "_g"})
    figure = bs.select(table, formula="y ~ a * _g + b", size=4).plot_effects()
    figure.draw_without_rendering()
    assert len({ax.get_ylim() for ax in figure.axes}) == 1
    for ax in figure.axes:
        low, high = ax.get_ylim()
        assert all(low < y < high for line in ax.lines for y in line.get_ydata())
    rug = [segment[0, 0] for segment in figure.axes[0].collections[0].get_segments()]
    assert rug == sorted(table.a)
    crossed = figure.axes[-1]
    assert len(crossed.get_legend().get_texts()) == 4
    assert crossed.get_legend().get_window_extent().y0 >= crossed.get_window_extent().y1


def test_an_average_has_effects_and_a_coefficient_plot():
    average = bs.select(YES_NO[[*"abcdy"]], "y", within=8).average()
    effect = average.effect("c")
    rows = effect.assign(**YES_NO[[*"abd"]].median())
    each = [fit.predict(rows, scale="link") for fit in average.models]
    assert effect.prediction.tolist() == pytest.approx(expit(average.weights @ each))
    ax = average.plot_coefficients(Figure().add_subplot(), level=0.9)
    name = ax.get_yticklabels()[0].get_text()
    limits = average.coefficients[name] + 1.644854 * average.std_errors[name] * np.array([-1, 1])
    drawn = ax.collections[0].get_segments()[0][:, 0]
    assert drawn == pytest.approx(np.exp(limits * YES_NO[name].std()), rel=1e-5)
