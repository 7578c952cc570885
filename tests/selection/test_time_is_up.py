"""What is still done once the time is up: little, and enough for a fair model."""

from unittest import mock

import numpy as np
import pytest

import bestsubset as bs
from bestsubset.fitting import newton
from bestsubset.losses import family as family_module
from bestsubset.search.deadline import Deadline
from bestsubset.search.tuning import TUNING

SIGNAL = 30


def counts_with_many_effects():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 60))
    return x, rng.poisson(np.exp(2 + 0.1 * x[:, :SIGNAL].sum(axis=1)))


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_the_terms_that_matter_are_found_with_no_time_to_search(family):
    best = bs.select(*counts_with_many_effects(), family=family, time_limit=1e-9).best
    assert set(best.support) >= set(range(SIGNAL))
    assert best.size <= SIGNAL + 2


def test_a_familys_path_ends_where_its_fits_grow_dear(monkeypatch):
    monkeypatch.setattr(TUNING, "late_family_work", 2e7)
    keywords = {"family": "poisson", "dispersion": 1, "time_limit": 1e-9}
    with mock.patch.object(family_module, "fit_family", wraps=newton.fit_family) as fits:
        result = bs.select(*counts_with_many_effects(), **keywords, max_size=50)
    assert result.best.size >= SIGNAL
    assert fits.call_count < 15
    assert any("The path lacks" in note for note in result.notes)


def test_the_end_of_a_stage_is_not_the_end_of_the_search():
    stage = Deadline(limit=np.inf).within(0)
    assert stage.stop and not stage.is_overdue
    assert Deadline().within(0).is_overdue
