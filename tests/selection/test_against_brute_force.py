import functools
import math

import numpy as np
import pytest

import bestsubset as bs
from tests.selection.samples import every_model, random_candidates, ranked_values
from tests.support import oracle
from tests.support.problems import NASTY, ORDINARY

CRITERIA = ("bic", "aic", "aicc", "ebic", "ebicc", "cp", "adj_r2")


@functools.cache
def solved(seed, kind):
    candidates = random_candidates(seed, kind, extras=seed % 2)
    return candidates, every_model(candidates)


def assert_path_is_right(result, models, nbest=1):
    close = {"rel": 1e-6, "abs": 2 * result.candidates.data.exact_rss}
    assert [fit.size for fit in result.path] == list(models)
    for first in result.path:
        expected = [model.objective for model in models[first.size][:nbest]]
        fits = first.top or [first]
        assert len({fit.support for fit in fits}) == len(expected)
        for fit, objective in zip(fits, expected, strict=True):
            assert fit.bound <= objective * (1 + 1e-9) + close["abs"]
            if fit.status != "box_optimal" or result.solver == "bnb":
                assert (fit.status, fit.objective) == ("optimal", pytest.approx(objective, **close))


def assert_select_is_right(seed, kind, name, nbest=1, **keywords):
    candidates, models = solved(seed, kind)
    variance = float(np.var(candidates.data.y)) / 10
    terms = len(candidates.terms)
    ranked = ranked_values(candidates, models, name, variance)[:nbest]
    keywords |= {"max_size": terms, "criterion": name, "variance": variance, "nbest": nbest}
    if not ranked:
        with pytest.raises(bs.InputError, match="undefined for every permitted model"):
            bs.select(candidates, **keywords)
        return
    result = bs.select(candidates, **keywords)
    assert_path_is_right(result, models, nbest)
    sign = -1 if name == "adj_r2" else 1
    for fit, (exact_size, value) in zip(result.top, ranked, strict=True):
        if fit.status == "box_optimal":
            assert sign * fit.bound <= value + 1e-5
            continue
        assert fit.status == "optimal"
        if exact_size < math.inf:
            assert (fit.exact, fit.size) == (True, exact_size)
        else:
            assert sign * getattr(fit, name) == pytest.approx(value, rel=1e-6, abs=1e-4)
            assert fit.bound == pytest.approx(getattr(fit, name), rel=1e-6, abs=1e-3)


@pytest.mark.slow
@pytest.mark.sampled
@pytest.mark.parametrize("kind", ORDINARY + NASTY)
def test_the_path_and_each_criterion(kind):
    for seed in range(4):
        for name in CRITERIA:
            assert_select_is_right(seed, kind, name, warm_start=seed < 2)


@pytest.mark.parametrize("kind", ORDINARY)
def test_the_path_and_a_criterion_through_highs(kind):
    place = ORDINARY.index(kind)
    assert_select_is_right(place % 4, kind, CRITERIA[place % 6], solver="highs")


@pytest.mark.slow
@pytest.mark.parametrize("kind", [*ORDINARY, "ties", "rare_levels"])
def test_runners_up(kind):
    for seed in range(4):
        assert_select_is_right(seed, kind, CRITERIA[seed], nbest=4)


@pytest.mark.slow
def test_runners_up_through_highs():
    assert_select_is_right(1, "blocks", "bic", nbest=2, solver="highs")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["correlated", "blocks", "collinear", "ties", "response_copy"])
def test_a_size_alone_is_the_same_model_as_within_a_path(kind):
    for seed in range(3):
        candidates, _ = solved(seed, kind)
        for fit in bs.select(candidates, max_size=len(candidates.terms)).path:
            assert bs.select(candidates, size=fit.size).best.terms == fit.terms


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["correlated", "blocks", "collinear", "wide"])
def test_ridge_chooses_along_its_own_path(kind):
    for seed in range(3):
        candidates, _ = solved(seed, kind)
        result = bs.select(candidates, max_size=len(candidates.terms), criterion="aic", ridge=0.2)
        assert_path_is_right(result, every_model(candidates, ridge=0.2))
        for fit in result.path:
            refit = oracle.fit(candidates.data, candidates.starts, fit.support)
            assert fit.rss == pytest.approx(refit.objective)
        assert (result.chosen_by, result.status, result.best.gap) == ("path", "optimal", 0)
        assert result.best.aic == min(fit.aic for fit in result.path if fit.aic is not None)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ORDINARY + NASTY)
def test_the_table_of_all_subsets(kind):
    for seed in range(4):
        candidates, models = solved(seed, kind)
        table = bs.all_subsets(candidates)
        expected = {
            tuple(candidates.terms[term] for term in model.support): model
            for group in models.values()
            for model in group
        }
        assert sorted(table.terms) == sorted(expected)
        assert list(table["matrix_rank"]) == [expected[terms].rank for terms in table.terms]
        assert list(table.rss) == pytest.approx(
            [expected[terms].objective for terms in table.terms],
            abs=2 * candidates.data.exact_rss,
            rel=1e-5,
        )
        assert table.equals(table.sort_values(["size", "rss"], kind="stable"))
