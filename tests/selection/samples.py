"""Seeded tables, as users hand them to select."""

import itertools
import math

import numpy as np
import pandas as pd

import bestsubset as bs
from tests.support import oracle
from tests.support.problems import make_problem, random_data


def mixed_table(seed=0, rows=80):
    """y depends on a, b and the factor g."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, 5)), columns=list("abcde"))
    table["g"] = rng.choice(["north", "south", "west"], rows)
    table["h"] = rng.choice(["no", "yes"], rows)
    effect = table.g.map({"north": 0.0, "south": 2.0, "west": -1.5})
    return table.assign(y=1 + 2 * table.a - table.b + effect + 0.7 * rng.normal(size=rows))


def hard_arrays(rows=100, columns=300):
    """Noise, on which no large size can be proved."""
    rng = np.random.default_rng(0)
    return rng.normal(size=(rows, columns)), rng.normal(size=rows)


def random_candidates(seed, kind, extras=False, terms=None):
    """One of the shared kinds of problem as a table; `extras` adds rules and weights at random."""
    rng = np.random.default_rng([seed, len(kind)])
    x, y, widths = random_data(rng, kind, terms or int(rng.integers(5, 8)))
    table = as_table(x, widths)
    keywords = {}
    if extras:
        a, b, c = rng.choice(bs.CandidateSet(table, y).terms, 3, replace=False)
        rules = [bs.requires(a, b), bs.together([a, c]), bs.at_most(1, [b, c])]
        rules += [bs.at_least(2, [a, b, c]), bs.budget(3, {a: 2, b: 2, c: 1})]
        weights = rng.uniform(0.2, 5, len(y))
        weights[len(y) - len(y) // 10 :] = 0
        keywords = {
            "rules": [rules[rng.integers(len(rules))]],
            "include": [a] * int(rng.random() < 0.3),
            "weights": weights if rng.random() < 0.5 else None,
            "intercept": bool(rng.random() < 0.8),
            "min_size": int(rng.integers(0, 3)),
        }
    return bs.CandidateSet(table, y, **keywords)


def as_table(x, widths):
    blocks = np.split(x, np.cumsum(widths)[:-1], axis=1)
    return pd.DataFrame({f"t{term}": _column(block) for term, block in enumerate(blocks)})


def _column(block):
    if block.shape[1] == 1:
        return block[:, 0]
    return pd.Categorical((block @ np.arange(1, block.shape[1] + 1)).astype(int))


def every_model(candidates, ridge=0.0):
    """By brute force: {size: its permitted models, best first}."""
    data = candidates.data
    widths = np.diff(candidates.starts)
    problem = make_problem(data.x, data.y, widths, (), data.weights, data.intercept, ridge)
    models = oracle.all_models(problem, range(len(widths) + 1))
    permitted = [model for model in models if not candidates.linear_rules.broken(model.support)]
    return {
        size: sorted(group, key=lambda model: model.objective)
        for size, group in itertools.groupby(permitted, key=lambda model: len(model.support))
    }


def ranked_values(candidates, models, name, variance):
    """Each model's criterion, signed so that lower is better; exact fits first, smallest first."""
    data, terms = candidates.data, len(candidates.terms)
    total = oracle.fit(data, candidates.starts, ()).objective
    ranked = []
    for model in (model for group in models.values() for model in group):
        value = oracle.criterion_value(
            name, model, data.rows, terms, total, variance, data.intercept
        )
        if value < math.inf:
            exact = model.objective <= data.exact_rss
            ranked.append((len(model.support) if exact else math.inf, value))
    return sorted(ranked)
