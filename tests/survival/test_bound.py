"""The dual bound of the engine for partial likelihoods."""

import pytest

import bestsubset as bs
from bestsubset.solvers.bnb.partial import PartialEngine
from tests.survival.samples import matched_table, survival_table


@pytest.mark.slow
def test_wide_nodes_are_split_without_a_fit():
    table, keywords = survival_table(rows=24, columns=36), {"event": "status", "size": 1}
    result = bs.select(table, "time", **keywords, warm_start=False)
    assert result.status == "optimal"
    assert tuple(result.best.terms) == bs.all_subsets(table, "time", **keywords)["terms"][0]


@pytest.mark.parametrize("family", ["cox", "conditional"])
def test_no_bound_is_above_the_fit_of_its_node(family, monkeypatch):
    if family == "cox":
        table = survival_table(rows=80, columns=9, slope=0.5)
        table["time"], keywords = table["time"].round(1), {"response": "time", "event": "status"}
    else:
        table = matched_table(sets=60, size=3, columns=9, slope=0.5)
        table["set"], keywords = table.index // 6, {"response": "case", "strata": "set"}
    solve, shortfalls = PartialEngine._solve, []

    def watched(engine, terms, *arguments):
        if solved := solve(engine, terms, *arguments):
            fit = engine._problem.maximum_likelihood(tuple(sorted(terms)))
            shortfalls.append(fit.objective - solved.fit.lowest)
        return solved

    monkeypatch.setattr(PartialEngine, "_solve", watched)
    bs.select(table, **keywords, criterion="aic", nbest=3, warm_start=False, threads=1)
    assert len(shortfalls) > 10
    assert min(shortfalls) > 0
    assert max(shortfalls) > 1e-3  # some were taken well short of the fit
