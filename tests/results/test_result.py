import numpy as np
import pytest
import statsmodels.api as sm
from matplotlib.figure import Figure

import bestsubset as bs
from tests.selection.samples import mixed_table


@pytest.mark.parametrize("keywords", [{}, {"intercept": False}, {"weights": np.linspace(1, 5, 80)}])
def test_statsmodels_gets_the_same_fit(keywords):
    table = mixed_table()
    best = bs.select(table.assign(a=table.a * 1e-9, b=table.b * 1e9), "y", **keywords).best
    theirs = best.to_statsmodels()
    assert theirs.params.to_dict() == pytest.approx(best.coefficients, rel=1e-8, abs=0)
    assert (theirs.ssr, theirs.rsquared_adj) == pytest.approx((best.rss, best.adj_r2))
    assert theirs.model.endog_names == "y"


def test_diagnostics_match_statsmodels():
    table, weights = mixed_table(), np.linspace(1, 5, 80)
    ours = bs.verify(table, "y", ["a", "b"], weights=weights).diagnostics()
    root = np.sqrt(weights)
    theirs = sm.OLS(table.y * root, sm.add_constant(table[["a", "b"]]).mul(root, axis=0)).fit()
    influence = theirs.get_influence()
    assert ours["leverage"] == pytest.approx(influence.hat_matrix_diag)
    assert ours["standardized"] == pytest.approx(influence.resid_studentized_internal)
    assert ours["fitted"] + ours["residuals"] == pytest.approx(table.y.to_numpy())


def test_the_path_as_a_table_includes_the_runners_up():
    frame = bs.select(mixed_table(), "y", max_size=2, nbest=3).to_frame()
    assert list(frame["size"]) == [0, 1, 1, 1, 2, 2, 2]
    assert frame.groupby("size").rss.is_monotonic_increasing.all()


@pytest.mark.slow
def test_it_shows_itself_as_text_in_a_notebook_and_on_a_page(tmp_path):
    result = bs.select(mixed_table().rename(columns={"a": "<b>"}), "y")
    result.report(tmp_path / "report.html")
    assert "<b>" in str(result)
    assert "<b>" in str(result.best)
    for page in (result._repr_html_(), (tmp_path / "report.html").read_text()):
        assert "&lt;b&gt;" in page


@pytest.mark.parametrize("name", ["criteria", "terms", "search", "residuals", "quantiles"])
def test_each_plot_draws_on_the_axes_given(name):
    ax = Figure().subplots()
    assert getattr(bs.select(mixed_table(), "y"), f"plot_{name}")(ax) is ax
    assert ax.has_data()
