import itertools
import math
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from bestsubset.design import restrictions
from bestsubset.design.candidate_set import CandidateSet
from bestsubset.errors import InfeasibleError, InputError
from bestsubset.rules import counting
from bestsubset.rules.feasibility import Undecided, conflict, permitted_model, permitted_sizes
from bestsubset.rules.linear_rules import LinearRules, Row
from bestsubset.rules.stated import (
    at_least,
    at_most,
    budget,
    max_correlation,
    requires,
    together,
)
from tests.design.tables import flats
from tests.support.problems import random_rows

TABLE = flats()


def noise(terms, rows=30):
    values = np.random.default_rng(terms).normal(size=(rows, terms + 1))
    return values[:, 1:], values[:, 0]


def subsets(items):
    return (s for k in range(len(items) + 1) for s in itertools.combinations(items, k))


def random_rule(rng, table):
    """A rule, and its meaning in plain Python."""
    a, b, c = some = rng.choice(table.columns, 3, replace=False).tolist()
    n, cap, tenths = int(rng.integers(3)), rng.uniform(0.1, 0.4), rng.integers(0, 9, table.shape[1])
    costs, close = dict(zip(table.columns, tenths.tolist(), strict=True)), table.corr().abs() > cap
    close = close.to_dict()
    return [
        (requires(a, [b, c]), lambda m: a not in m or {b, c} <= m),
        (together(some), lambda m: len(m & {*some}) in (0, 3)),
        (at_most(n, some), lambda m: len(m & {*some}) <= n),
        (at_least(n, some), lambda m: len(m & {*some}) >= n),
        (budget(0.7, {t: v / 10 for t, v in costs.items()}), lambda m: sum(map(costs.get, m)) <= 7),
        (max_correlation(cap), lambda m: not any(close[s][t] for s in m for t in m - {s})),
    ][rng.integers(6)]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(60))
def test_rows_counts_and_sizes_agree_with_what_the_rules_say(seed):
    rng = np.random.default_rng(seed)
    x, y = noise(int(rng.integers(4, 9)))
    table = pd.DataFrame(x).add_prefix("v")
    rules, meanings = zip(
        *(random_rule(rng, table) for _ in range(rng.integers(1, 5))), strict=True
    )
    include, least = ["v1"] * (seed % 3 == 0), int(rng.integers(4))
    models = [m for m in map(set, subsets(table.columns)) if all(holds(m) for holds in meanings)]
    models = [m for m in models if len(m) >= least and m >= set(include)]
    if not models:
        with pytest.raises(InfeasibleError):
            CandidateSet(table, y, rules=rules, include=include, min_size=least)
        return
    candidates = CandidateSet(table, y, rules=rules, include=include, min_size=least)
    broken = candidates.linear_rules.broken
    assert [
        set(m) for m in subsets(table.columns) if not broken(candidates.support_of(m))
    ] == models
    by_size = Counter(map(len, models))
    assert candidates.count() == len(models)
    assert candidates.count().exact
    for size in range(10):
        assert candidates.count(size=size) == by_size[size]
        assert candidates.count(max_size=size) == sum(by_size[k] for k in range(size + 1))
    assert candidates.permitted_sizes(range(10)) == tuple(sorted(by_size))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_models_and_conflicts_agree_with_brute_force(seed):
    rng = np.random.default_rng(seed)
    rows = [
        row._replace(label=str(n))
        for n, row in enumerate(random_rows(rng, 7) + random_rows(rng, 7))
    ]

    def allows(labels, size):
        rules = LinearRules.from_rows(7, [row for row in rows if row.label in labels])
        return any(not rules.broken(model) for model in itertools.combinations(range(7), size))

    rules = LinearRules.from_rows(7, rows)
    for size in range(8):
        model = permitted_model(rules, size)
        assert (model is not None) == allows(rules.labels, size)
        if model is not None:
            assert (len(set(model)), rules.broken(model)) == (size, [])
        else:
            labels = set(conflict(rules, [size]))
            assert not allows(labels, size)
            assert all(allows(labels - {label}, size) for label in labels)


def test_a_budget_missed_by_less_than_a_solvers_tolerance_is_missed():
    rules = LinearRules.from_rows(3, [Row({0: 0.5, 1: 0.5 + 1e-8, 2: 0.6}, -np.inf, 1, "budget")])
    assert permitted_model(rules, 2) is None
    assert permitted_sizes(rules, range(4)) == (0, 1)


def test_a_size_that_time_left_open_is_not_called_impossible():
    rules = LinearRules.from_rows(3, [Row({0: 1, 1: 1}, -np.inf, 1, "at most")])
    assert permitted_sizes(rules, range(6), seconds=0) == (0, 1, 2, 3)
    with pytest.raises(Undecided):
        permitted_model(rules, 3, seconds=0)


def test_a_prohibitive_cost_does_not_loosen_a_budget():
    assert CandidateSet(TABLE, "y", rules=budget(1, {"a": 1e12, "b": 1, "f": 1})).count() == 6


def test_only_the_rules_in_conflict_are_named():
    rules = [at_least(1, ["f", "g"]), requires("a", "b"), at_most(1, ["a", "b"])]
    with pytest.raises(InfeasibleError) as error:
        CandidateSet(TABLE, "y", include="a", rules=rules)
    assert str(error.value).endswith(": a is included; a requires b; at most 1 of a, b.")
    with pytest.raises(InfeasibleError, match=r"size 1 .*: a is included; a requires b\.$"):
        CandidateSet(TABLE, "y", include="a", rules=rules[1:2]).permitted_sizes([1])
    with pytest.raises(InfeasibleError, match=r"a requires b \(b: it is excluded\)"):
        CandidateSet(TABLE, "y", include="a", exclude="b", rules=rules[1:2])


def test_counts_without_rules():
    candidates = CandidateSet(*noise(20_000, rows=3))
    assert candidates.count() == 2**20_000
    assert candidates.count(max_size=3) == sum(math.comb(20_000, k) for k in range(4))
    assert candidates.to_dict()["models"] == {
        "count": None,
        "exact": True,
        "text": "about 3.980e+6020",
    }
    assert CandidateSet(*noise(300), min_size=2).count() == 2**300 - 301


@pytest.mark.slow
def test_counts_stay_exact_under_large_structured_rules():
    for mains in (10, 20):
        candidates = CandidateSet(*noise(mains), formula="~ .^2")
        ways = [(math.comb(mains, m), m, math.comb(m, 2)) for m in range(mains + 1)]
        assert candidates.count() == sum(choices * 2**pairs for choices, _, pairs in ways)
        assert candidates.count(size=12) == sum(c * math.comb(p, 12 - m) for c, m, p in ways[:13])
    chain = [requires(f"x{n + 1}", f"x{n}") for n in range(299)]
    assert CandidateSet(*noise(300), rules=chain).count() == 301
    costs = {f"x{n}": (n + 1) / 100 for n in range(100)}
    ways = [1] + [0] * 500
    for cost in range(1, 101):
        ways = [count + (ways[n - cost] if n >= cost else 0) for n, count in enumerate(ways)]
    assert CandidateSet(*noise(100), rules=budget(5, costs)).count() == sum(ways)


@pytest.mark.parametrize("keywords", [{}, {"min_size": 2}])
def test_a_count_that_runs_out_of_work_is_an_upper_bound_and_says_so(monkeypatch, keywords):
    candidates = CandidateSet(*noise(30), rules=max_correlation(0.25), **keywords)
    exact = candidates.count(), candidates.count(max_size=5)
    monkeypatch.setattr(counting, "MOST_WORK", 2000)
    candidates = CandidateSet(*noise(30), rules=max_correlation(0.25), **keywords)
    for true, bound in zip(exact, (candidates.count(), candidates.count(max_size=5)), strict=True):
        assert (true.exact, bound.exact) == (True, False)
        assert true < bound
        assert str(bound).startswith("at most")


def test_the_cap_on_a_factor_uses_its_best_combination_of_levels(monkeypatch):
    table = TABLE.assign(a=TABLE["a"] + 3 * (TABLE["f"] == "north"), h=TABLE["f"] + TABLE["g"])
    means = table.groupby("f")["a"].transform("mean")
    value = np.corrcoef(table["a"], means)[0, 1]
    idle = pd.DataFrame(noise(255, len(table))[0]).add_prefix("x")  # a and f fall in two chunks
    a, b, f, g, h = range(255, 260)
    for cap in (value - 1e-6, value + 1e-6):
        rules = CandidateSet(idle.join(table), "y", rules=max_correlation(cap)).linear_rules
        assert bool(rules.broken([a, f])) == (cap < value)
        assert rules.broken([f, h]) == [f"f and h have correlation 1.000, above the cap of {cap:g}"]
        assert not rules.broken([b, f, g])
    monkeypatch.setattr(restrictions, "MOST_PAIRS", 3)
    with pytest.raises(InputError, match="More than 3 pairs"):
        CandidateSet(table, "y", rules=max_correlation(0))


def test_a_rules_file(tmp_path):
    path = tmp_path / "rules.toml"
    path.write_text(
        """include = ["a"]\nexclude = "g"\nmin_size = 2\nmax_correlation = 0.9
        [[requires]]\nterm = "a"\nneeds = ["b"]
        [[together]]\nterms = ["a", "b"]
        [[at_most]]\ncount = 2\nterms = ["a", "b", "f"]
        [[at_least]]\ncount = 1\nterms = ["b", "f"]
        [budget]\nlimit = 3.5\ncosts = {a = 1, "b" = 2.5}
        """,
        "utf-8-sig",
    )
    candidates = CandidateSet(TABLE, "y", rules=[at_most(1, ["b", "f"]), path])
    assert candidates.options.rules == (
        at_most(1, ["b", "f"]),
        max_correlation(0.9),
        requires("a", "b"),
        together(["a", "b"]),
        at_most(2, ["a", "b", "f"]),
        at_least(1, ["b", "f"]),
        budget(3.5, {"a": 1, "b": 2.5}),
    )
    assert (candidates.terms, candidates.min_size, candidates.count()) == (("a", "b", "f"), 2, 1)
    assert candidates.linear_rules.forced.tolist() == [0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("min_size = ", "Invalid value"),
        ("[[at_mots]]", "did you mean 'at_most'"),
        ("[[at_most]]\ncount = 1", "exactly count and terms"),
        ("[[at_most]]\ncount = 1.5\nterms = ['a']", "whole number"),
        ("[[together]]\nterms = [['a'], 'b']", "names"),
        ("[[together]]\nterms = ['a']", "two or more"),
        ("[[together]]\nterms = ['a', 'bb']", "did you mean 'b'"),
        ("[[requires]]\nterm = 'a'\nneeds = []", "no term"),
        ("[budget]\nlimit = 1\ncosts = {a = -1}", "cost of 'a'"),
        ("[budget]\nlimit = nan\ncosts = {a = 1}", "finite"),
        ("[budget]\nlimit = 1\ncosts = 3", "mapping"),
        ("max_correlation = 90", "between 0 and 1"),
        (None, "No such file"),
    ],
)
def test_a_bad_rules_file_names_its_cause(tmp_path, text, message):
    path = tmp_path / "rules.toml"
    if text:
        path.write_text(text)
    with pytest.raises(InputError, match=message):
        CandidateSet(TABLE, "y", rules=str(path))
