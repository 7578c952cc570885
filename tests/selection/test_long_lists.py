"""Lists of thousands of models: their refits, their refusal and their time limit."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import bestsubset as bs
from bestsubset.search.goal import Entry
from bestsubset.search.interface import SolverOptions
from bestsubset.search.tuning import TUNING
from bestsubset.selection import near_best
from bestsubset.selection.options import SelectionOptions, make_verifier
from bestsubset.selection.plan import make_plan
from bestsubset.verifier import Verifier
from bestsubset.verifier.many import Refits
from tests.selection.samples import hard_arrays
from tests.support import oracle

FAMILIES = ("gaussian", "binomial", "poisson")


def candidates_for(family, terms, rows=100, **keywords):
    rng = np.random.default_rng(3)
    x = rng.normal(size=(rows, terms)) + rng.normal(size=(rows, 1))
    eta = 0.6 * x[:, 0] - 0.5 * x[:, 1]
    draws = eta + rng.normal(size=rows), rng.binomial(1, expit(eta)), rng.poisson(np.exp(eta))
    table = pd.DataFrame(x).add_prefix("t")
    return bs.CandidateSet(table, draws[FAMILIES.index(family)], family=family, **keywords)


@pytest.mark.slow
def test_a_list_past_the_first_pass_is_that_of_brute_force():
    candidates = candidates_for("gaussian", 12)
    result = bs.select(candidates, criterion="aic", within=45, warm_start=False)
    supports = [tuple(np.flatnonzero(k >> np.arange(12) & 1).tolist()) for k in range(2**12)]
    models = [oracle.fit(candidates.data, candidates.starts, each) for each in supports]
    values = np.array([100 * np.log(model.objective) + 2 * model.rank for model in models])
    order = [k for k in np.argsort(values) if values[k] <= values.min() + 45]
    assert TUNING.first_listed < len(order) < 2**12
    assert [fit.support for fit in result.top] == [supports[k] for k in order]
    assert list(result.to_frame().delta) == pytest.approx(values[order] - values.min())


@pytest.mark.slow
@pytest.mark.sampled
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("intercept", [True, False])
def test_models_refitted_together_are_those_of_verify(family, intercept, monkeypatch):
    candidates = candidates_for(family, 5, intercept=intercept, weights=np.arange(100) % 3 + 1)
    asked = {} if family == "gaussian" else {"dispersion": 1.5}
    singly, add = [], Refits._add_singly
    monkeypatch.setattr(Refits, "_add_singly", lambda self, s: (singly.extend(s), add(self, s)))
    result = bs.select(candidates, within=1e4, **asked)
    assert (len(result.top), set(singly) - {()}) == (32, set())
    frame = result.to_frame()
    for place, fit in enumerate(result.top):
        ours, alone = fit.to_dict(), bs.verify(candidates, terms=fit.terms, **asked).to_dict()
        for name in alone.keys() - {"status", "bound", "gap", "notes", "tests", "equation"}:
            is_number = isinstance(alone[name], float | dict)
            assert ours[name] == (
                pytest.approx(alone[name], rel=1e-8, abs=1e-8) if is_number else alone[name]
            )
        for name in frame.columns.drop("chosen"):
            assert frame[name][place] == getattr(fit, name)


def test_coefficients_that_miss_their_loss_on_the_rows_are_not_kept(monkeypatch):
    add = Refits._add_together

    def spoilt(self, supports, table):
        add(self, supports, replace(table, coefficients=table.coefficients + 0.01))

    candidates = candidates_for("gaussian", 5)
    expected = bs.select(candidates, within=9).average().coefficients
    monkeypatch.setattr(Refits, "_add_together", spoilt)
    assert bs.select(candidates, within=9).average().coefficients == pytest.approx(expected)


def test_far_from_the_origin_the_intercepts_keep_their_last_digits():
    data = candidates_for("gaussian", 4).data
    candidates = bs.CandidateSet(np.round(64 * data.x) / 64 + 2.0**36, data.y)
    for fit in bs.select(candidates, within=1e3).top:
        alone = bs.verify(candidates, terms=fit.terms).diagnostics()["fitted"]
        assert fit.diagnostics()["fitted"] == pytest.approx(alone, abs=2e-5, rel=0)
        assert fit.rss == pytest.approx(bs.verify(candidates, terms=fit.terms).rss, rel=1e-13)


def test_it_reads_as_a_list():
    result = pickle.loads(pickle.dumps(bs.select(candidates_for("gaussian", 5), within=9)))
    terms = [fit.terms for fit in result.top]
    assert result.top[0] is result.best
    assert [fit.terms for fit in result.top[::-2]] == terms[::-2]
    assert result.top[-1].terms == terms[-1]
    with pytest.raises(IndexError):
        result.top[len(terms)]


@pytest.mark.parametrize("solver", ["bnb", "highs"])
def test_the_models_of_one_size(solver):
    candidates = candidates_for("gaussian", 7)
    result = bs.select(candidates, size=3, within=5, solver=solver, warm_start=False)
    every = bs.all_subsets(candidates, criterion="bic").query("size == 3")
    assert [tuple(fit.terms) for fit in result.top] == list(
        every.terms[every.bic <= every.bic.min() + 5]
    )
    text = " ".join(str(result).split())
    assert (text.count("permitted model of size 3"), result.proved_up_to) == (2, None)
    assert "up to size" not in text
    assert "a larger one may be better" not in text
    assert sum(result.average().importance.values()) == pytest.approx(3)


@pytest.mark.parametrize("rules", [[], [bs.at_most(1, ["t2", "t3", "t4", "t5"])]])
def test_the_count_of_supersets_is_no_more_than_the_list(rules):
    data = candidates_for("gaussian", 6).data
    table = pd.DataFrame(data.x).add_prefix("t")
    table = table.assign(**{f"g{k}": pd.Categorical(np.arange(100) % k) for k in (7, 9, 11, 13)})
    candidates = bs.CandidateSet(table, data.y, rules=rules)
    first, verifier = bs.select(candidates), make_verifier(candidates, SelectionOptions())
    best, criterion = first.best, verifier.criterion("bic")
    search = near_best.ListSearch(
        verifier, make_plan(verifier, SelectionOptions()), 1, SolverOptions(), first
    )
    score = float(criterion.score(best.objective, best.rank, best.size))
    entry, every = (
        Entry(score, best.support, best.objective, best.rank),
        bs.all_subsets(candidates, criterion="bic"),
    )
    for within in (20, 60, 1000):
        count = search._supersets_in_list([entry], criterion.worsened(score, within))
        terms = every.terms[every.delta <= within]
        supersets = sum(set(best.terms) < set(each) for each in terms)
        assert count <= supersets
    assert count == (0 if rules else supersets)


def counting_refits(monkeypatch):
    """The list that it returns gets the size of each batch."""
    batches, keep = [], Refits._keep
    monkeypatch.setattr(
        Refits, "_keep", lambda self, s, *rest: (batches.append(len(s)), keep(self, s, *rest))
    )
    return batches


def test_a_list_far_too_long_is_refused_after_few_refits(monkeypatch):
    batches, candidates = counting_refits(monkeypatch), candidates_for("gaussian", 24)
    with pytest.raises(bs.InputError, match="More than 200,000 models") as refusal:
        bs.select(candidates, criterion="aic", within=60, threads=1)
    assert sum(batches) < 20_000
    distance, _, _, _, _, _, count, _ = str(refusal.value).split("within=")[1].split()
    fitting = bs.select(candidates, criterion="aic", within=float(distance))
    assert fitting.complete
    assert 500 < len(fitting.top) <= int(count.replace(",", ""))


@pytest.mark.slow
@pytest.mark.parametrize("threads", [1, 3])
def test_the_search_itself_holds_to_the_limit(threads, monkeypatch):
    candidates, asked = candidates_for("gaussian", 12), {"criterion": "aic", "within": 45}
    count = len(bs.select(candidates, **asked).top)
    monkeypatch.setattr(near_best.ListSearch, "_supersets_in_list", lambda *_: 0)
    monkeypatch.setattr(near_best, "MOST_LISTED", count)
    assert bs.select(candidates, **asked, threads=threads).complete
    monkeypatch.setattr(near_best, "MOST_LISTED", count - 1)
    with pytest.raises(bs.InputError, match="would fit"):
        bs.select(candidates, **asked, threads=threads)


def test_no_refit_is_left_for_after_the_time_limit(monkeypatch):
    batches, result = counting_refits(monkeypatch), near_best.ListSearch.result

    def after_the_search(self):
        batches.clear()
        monkeypatch.delattr(Verifier, "fits")
        return result(self)

    monkeypatch.setattr(near_best.ListSearch, "result", after_the_search)
    found = bs.select(*hard_arrays(100, 80), criterion="aic", within=9, time_limit=0.5, threads=1)
    assert (found.complete, found.average().complete, batches) == (False, False, [])


def test_counting_supersets_refuses_only_lists_that_are_too_long(monkeypatch):
    candidates, asked = candidates_for("gaussian", 12), {"criterion": "bic", "within": 25}
    count = len(bs.select(candidates, **asked).top)
    monkeypatch.setattr(TUNING, "first_listed", count // 4)
    monkeypatch.setattr(near_best, "MOST_LISTED", count)
    assert bs.select(candidates, **asked).complete

    searches, search = [], near_best.ListSearch._search

    def recorded(self, name, *arguments, **keywords):
        searches.append(name)
        search(self, name, *arguments, **keywords)

    monkeypatch.setattr(near_best.ListSearch, "_search", recorded)
    monkeypatch.setattr(near_best, "MOST_LISTED", count // 2)
    with pytest.raises(bs.InputError, match="would fit"):
        bs.select(candidates, **asked)
    assert searches == ["nearest"]
