"""Brute force in extended precision, sharing no arithmetic with the product."""

import itertools
import math
from typing import NamedTuple

import numpy as np


class Model(NamedTuple):
    support: tuple
    objective: float
    rank: int


def _remainder(basis, vector):
    for _ in range(2):
        for unit in basis:
            vector = vector - unit * (unit @ vector)
    return vector


def _length(vector):
    return np.sqrt(vector @ vector)


def _basis(start, columns, lengths):
    """An orthonormal basis, and which columns added to it."""
    basis, kept = list(start), []
    for place, column in enumerate(columns):
        left = _remainder(basis, column)
        if _length(left) >= 1e-11 * lengths[place] > 0:
            basis.append(left / _length(left))
            kept.append(place)
    return basis, kept


def _project(start, columns, lengths, y):
    """The RSS and the rank, once no column is spanned by the others."""
    basis, kept = _basis(start, columns, lengths)
    units = basis[len(start) :]
    if math.prod(abs(units[i] @ columns[j]) / lengths[j] for i, j in enumerate(kept)) < 1e-11:
        for place in reversed(kept):
            others = [j for j in kept if j != place]
            rest, rest_lengths = [columns[j] for j in others], [lengths[j] for j in others]
            left = _remainder(_basis(start, rest, rest_lengths)[0], columns[place])
            if _length(left) < 1e-11 * lengths[place]:
                return _project(start, rest, rest_lengths, y)
    return float(_length(_remainder(basis, y)) ** 2), len(basis)


def _is_exact(values):
    """Whole numbers under 2⁵³, or multiples of 16 times the largest one's last bit."""
    largest = float(np.abs(values).max())
    whole = largest < 2**53 and not np.fmod(values, 1).any()
    return whole or not np.fmod(values, 16 * math.ulp(largest)).any()


def fit(data, starts, support, ridge=0.0):
    """The (ridge-penalised) RSS and the rank of one model."""
    root = np.sqrt(np.ones(len(data.y)) if data.weights is None else data.weights)
    root = root.astype(np.longdouble)
    start = [root / _length(root)] if data.intercept else []

    def centred(values):
        # Shifting first is exact, so a large mean costs no digits.
        shifted = values.astype(np.longdouble) - (values[root.argmax()] if data.intercept else 0)
        return _remainder(start, shifted * root)

    def reference(values):
        """The documented rule: 1e-11 of this is 1e-11 of the spread, or 1e-15 of a rounded mean."""
        spread = _length(centred(values))
        level = 1e-4 * abs(start[0] @ (values * root)) if data.intercept else 0
        return level if level > spread and not _is_exact(values) else spread

    blocks = [[data.x[:, j] for j in range(starts[t], starts[t + 1])] for t in support]
    columns = [centred(column) for block in blocks for column in block]
    lengths = [reference(column) for block in blocks for column in block]
    y = centred(data.y)
    rss, rank = _project(start, columns, lengths, y)
    if ridge and support:
        units = []
        for block in blocks:
            own = _basis([], [centred(c) for c in block], [reference(c) for c in block])
            units += own[0]
        extra = np.sqrt(ridge) * np.eye(len(units), dtype=np.longdouble)
        tall = [np.append(unit, row) for unit, row in zip(units, extra, strict=True)]
        rss = _project([], tall, [1.0] * len(tall), np.append(y, np.zeros(len(tall))))[0]
    return Model(tuple(support), rss, rank)


def all_models(problem, sizes):
    """Every permitted model of these sizes, under squared loss without coefficient limits."""
    rules = problem.rules
    matrix = rules.matrix.toarray()
    models = []
    for size in sizes:
        for support in itertools.combinations(range(len(problem.starts) - 1), size):
            activity = matrix[:, list(support)].sum(axis=1)
            if np.all(activity >= rules.lower - 1e-9) and np.all(activity <= rules.upper + 1e-9):
                models.append(fit(problem.data, problem.starts, support, problem.objective.ridge))
    return models


def criterion_value(name, model, rows, terms, total, variance=None, intercept=True):
    """The criterion from its textbook formula, signed so that lower is better."""
    n, d, rss = rows, model.rank, max(model.objective, 1e-300)
    if d >= n or (name in ("aicc", "ebicc") and n - d - 2 <= 0):
        return math.inf
    if name == "cp":
        return rss / variance - n + 2 * d
    if name == "adj_r2":
        return -(1 - rss / (n - d) / (total / (n - intercept)))
    deviance = n * math.log(rss / n)
    if name == "aic":
        return deviance + 2 * d
    if name == "aicc":
        return deviance + 2 * d + 2 * (d + 1) * (d + 2) / (n - d - 2)
    extra = 2 * math.log(math.comb(terms, len(model.support))) if name != "bic" else 0.0
    return deviance + (d * math.log(n) + extra) * (n / (n - d - 2) if name == "ebicc" else 1)
