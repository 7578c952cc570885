"""With few groups, an idle term between them is admitted no more often than any other."""

import numpy as np
import pytest
from scipy import stats

import bestsubset as bs


@pytest.mark.parametrize(("t", "is_selected"), [(3.4, False), (3.8, True)])
def test_a_term_between_groups_has_to_pass_its_t_test_at_the_level_of_bic(t, is_selected):
    assert 3.4 < stats.t.isf(stats.chi2.sf(np.log(180), 1) / 2, df=4) < 3.8
    rng, group = np.random.default_rng(0), np.arange(180) % 6
    between, left = np.array([-1.0, -1, -1, 1, 1, 1]), np.array([1.0, 0, -1, 1, 0, -1])
    noise = rng.normal(size=(30, 6))
    y = (t / 6**0.5 * between + left)[group] + (noise - noise.mean(axis=0)).ravel()
    table = {"between": between[group], "idle": rng.normal(size=180)}
    assert "between" in bs.select(table, y, random=group, criterion="bic").best.terms
    result = bs.select(table, y, random=group)
    assert ("between" in result.best.terms) == is_selected
    assert (
        "Left out of every model: 'between'" in " ".join(result.candidates.notes)
    ) != is_selected
