"""Seeded small problems, leaning on what breaks searches."""

import numpy as np

from bestsubset.linalg.observations import Observations
from bestsubset.losses import SQUARED
from bestsubset.losses.objective import Objective
from bestsubset.rules.linear_rules import LinearRules, Row
from bestsubset.search.problem import Problem

ORDINARY = ("plain", "correlated", "blocks", "collinear", "wide", "dominant", "scales")
NASTY = (
    "near_copies",
    "polynomial",
    "ties",
    "near_exact",
    "response_copy",
    "square",
    "rare_levels",
    "pairs",
    "chained",
    "means",
)


def make_problem(x, y, widths=None, rows=(), weights=None, intercept=True, ridge=0.0):
    widths = np.ones(x.shape[1], dtype=int) if widths is None else widths
    terms = len(widths)
    return Problem(
        Observations(np.asarray(x, float), np.asarray(y, float), weights, intercept),
        np.concatenate([[0], np.cumsum(widths)]).astype(np.intp),
        LinearRules.from_rows(terms, rows),
        [f"x{term}" for term in range(terms)],
        Objective(SQUARED, ridge),
    )


def random_rows(rng, terms):
    """A random mix of rules, which may permit no model at some sizes."""
    rows = []
    for _ in range(rng.integers(1, 4)):
        a, b, c = map(int, rng.choice(terms, 3, replace=False))
        costs = dict(enumerate(rng.integers(1, 6, terms) / 10))
        choices = [
            Row({a: 1}, 1, np.inf, "forced"),
            Row({a: 1, b: -1}, -np.inf, 0, "requires"),
            Row({a: 1, b: -1, c: -1}, -np.inf, 0, "requires either"),
            Row({a: 1, b: -1}, 0, 0, "together"),
            Row({a: 1, b: 1, c: 1}, -np.inf, 1, "at most"),
            Row({a: 1, b: 1, c: 1}, 2, np.inf, "at least"),
            Row(costs, -np.inf, 1.2, "budget"),
        ]
        rows.append(choices[rng.integers(len(choices))])
    return rows


def random_data(rng, kind, terms):
    """(x, y, widths) of one kind."""
    rows = int(rng.integers(3 * terms + 5, 5 * terms + 20))
    if kind == "wide":
        rows = int(rng.integers(4, max(terms, 5)))
    if kind == "square":
        rows = max(4, terms + int(rng.integers(-1, 4)))
    x = rng.normal(size=(rows, terms))
    widths = np.ones(terms, dtype=int)
    a, b, c, d = rng.choice(terms, 4, replace=False)
    if kind != "plain":
        x += rng.choice([0, 0.7, 3]) * rng.normal(size=(rows, 2)) @ rng.normal(size=(2, terms))
    if kind == "collinear":
        x[:, a] = x[:, b] + rng.choice([0, 1]) * x[:, c]
        x[:, d] = rng.choice([2 * x[:, c], x[:, d]])
    if kind == "near_copies":
        for copy, source in ((a, b), (c, rng.choice([b, d]))):
            distance = 10.0 ** rng.choice([-4, -5, -6, -7, -8, -9, -14, -15])
            x[:, copy] = x[:, source] + distance * rng.normal(size=rows)
    if kind == "polynomial":
        x = rng.uniform(rng.choice([-1, 0, 0.5]), 2, (rows, 1)) ** np.arange(1, terms + 1)
    if kind in ("blocks", "rare_levels"):
        blocks = [x[:, [term]] for term in range(terms)]
        shared = rng.integers(0, 4, rows)
        for term in (a, b, c):
            levels = int(rng.integers(3, 6))
            codes = shared % levels if rng.random() < 0.3 else rng.integers(0, levels, rows)
            if kind == "rare_levels":
                codes = np.where(codes == 1, 0, codes)
                codes[rng.integers(2)] = 1
            blocks[term] = (codes[:, None] == np.arange(1, levels)).astype(float)
        x, widths = np.hstack(blocks), np.array([block.shape[1] for block in blocks])

    effects = rng.normal(size=x.shape[1]) * (rng.random(x.shape[1]) < 0.5)
    noise = rng.normal(size=rows)
    y = x @ (effects / np.maximum(x.std(axis=0), 0.1)) + rng.choice([0.3, 1, 3]) * noise
    if kind == "dominant":
        y += 10.0 ** rng.integers(2, 5) * x[:, a]
    if kind == "scales":
        x *= 10.0 ** rng.integers(-9, 13, terms)
        x[:, a] = x[:, a] / x[:, a].std() + 1e9
        y *= 10.0 ** rng.integers(-6, 9)
    if kind == "near_copies" and rng.random() < 0.5:
        difference = x[:, a] - x[:, b]
        y += 3 * difference / max(difference.std(), 1e-10)
    if kind == "near_exact":
        y = x[:, [a, b, c]].sum(axis=1) + rng.choice([0, 1e-6, 1e-7, 1e-8]) * noise
    if kind == "response_copy":
        y = x[:, a].copy()
    if kind == "pairs":
        x[:, a] = x[:, b] + 0.02 * rng.normal(size=rows)
        y = 50 * (x[:, a] - x[:, b]) + 0.3 * x[:, c] + 0.3 * noise
    if kind == "chained":  # one copy is just far enough to count, and the other just too near
        far, near = rng.normal(size=(2, rows))
        x[:, a] = x[:, b] + 10 ** rng.uniform(-9.5, -7) * far
        x[:, c] = x[:, b] + 10 ** rng.uniform(-13, -11.5) * near
        y += 3 * far + near
    if kind == "means":
        mean, difference = 10.0 ** rng.integers(3, 10), rng.normal(size=rows)
        x[:, [a, b]] += mean
        x[:, c] = x[:, a] + x[:, b]
        x[:, d] = x[:, a] - mean * rng.integers(2) + 10 ** rng.uniform(-9, -1) * difference
        y += difference * rng.integers(2)
    if kind == "ties":
        signs = np.array([[(-1) ** (i & j).bit_count() for j in range(32)] for i in range(32)])
        x = signs[:, 1 : terms + 1].astype(float)
        y = x @ rng.integers(0, 3, terms) + signs[:, 31]
    return x, y, widths


def dependent_data(rng, terms):
    """(x, y, widths): full sets of dummies, near dependences, and now and then two that overlap."""
    rows, blocks = int(rng.integers(6, 20)) * terms, []

    def dummies(levels):
        codes = rng.choice(levels, rows, p=rng.dirichlet(np.full(levels, rng.choice([1, 20]))))
        codes[rng.choice(rows, levels, replace=False)] = range(levels)
        return np.eye(levels)[codes]

    while len(blocks) < terms:
        kind, size = rng.choice(6, p=[0.4, 0.1, 0.2, 0.1, 0.1, 0.1]), int(rng.integers(2, 6))
        new = rng.normal(size=(rows, size))
        if kind < 2:
            new = dummies(size)[:, kind:]  # a full set, or one without its reference level
        if kind == 2:
            distance = rng.choice([0, 0.5, 0.2, 0.05, 1e-3, 1e-6, 1e-9])
            multiples = rng.choice([1, -1, 3, 1e-4, 1e-8], size - 1, p=[0.4, 0.3, 0.2, 0.05, 0.05])
            new[:, 0] = new[:, 1:] @ multiples + distance * new[:, 0]
        if kind == 3 and len(blocks) > 1:
            first, second = (blocks[k][:, 0] for k in rng.choice(len(blocks), 2, replace=False))
            new = (first + rng.integers(2) * second)[:, None]
        if kind == 5:
            new = new[:, :1]
        blocks += [dummies(3)[:, 1:]] if kind == 4 else np.hsplit(new, new.shape[1])
    blocks = [blocks[k] for k in rng.permutation(terms)]
    x = np.hstack(blocks)
    effects = rng.normal(size=x.shape[1]) * (rng.random(x.shape[1]) < rng.choice([0.4, 1]))
    y = x @ effects + rng.choice([0.3, 1, 3]) * rng.normal(size=rows)
    return x, y, np.array([block.shape[1] for block in blocks])


def random_problem(seed, kind, terms=None, rules=False, extras=False):
    """With `extras`, weights, ridge and a missing intercept each turn up at random."""
    rng = np.random.default_rng([seed, (ORDINARY + NASTY).index(kind)])
    terms = terms or int(rng.integers(5, 10))
    x, y, widths = random_data(rng, kind, terms)
    return make_problem(
        x,
        y,
        widths,
        rows=random_rows(rng, terms) if rules else (),
        weights=rng.uniform(0.2, 5, len(y)) if extras and rng.random() < 0.4 else None,
        intercept=not (extras and rng.random() < 0.25),
        ridge=float(rng.choice([0.001, 0.05, 1])) if extras and rng.random() < 0.3 else 0.0,
    )
