"""The campaign's problems beyond the plain squared loss, each with its own brute force."""

import itertools
import math
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
from scipy.optimize import lsq_linear

import bestsubset as bs
from bestsubset.criteria.definitions import CRITERIA
from tests.selection.samples import as_table, every_model, random_candidates
from tests.support import code_paths, exact, oracle
from tests.support.problems import NASTY, ORDINARY, dependent_data


class Case(NamedTuple):
    candidates: bs.CandidateSet
    keywords: dict
    models: dict  # {size: its permitted models, best first}
    settings: tuple = ()  # for code_paths.watching
    check: Callable = lambda fit: ()  # yields what else is wrong with the chosen model
    ranked: list | None = None  # in a family: what `ranked_values` gives for least squares
    floor: float = 0.0  # in a family: deviances this close are equal
    # Yields results, of which all but the last may have been interrupted.
    calls: Callable = lambda candidates, keywords: [bs.select(candidates, **keywords)]


def refuses_weights(family, error):
    return family in ("weights", "cuts") and "weights" in str(error) and "lost in" in str(error)


def _on_grid(values, bits):
    return np.round(values * 2.0**bits) / 2.0**bits


def _harsh_columns(rng, bits, share):
    """Multiples of 2**-bits, so that a dependence is exact; often with a near-copy beside it."""
    rows = int(rng.integers(9, 18))
    x, noise = _on_grid(rng.normal(size=(rows, 5)), bits), rng.standard_t(3, rows)
    y = x @ (rng.normal(size=5) * (rng.random(5) < 0.6)) + rng.choice([1e-3, 0.3, 1, 1]) * noise
    if rng.random() < share:
        distance = 10 ** rng.uniform(max(-8, 0.3 * (3 - bits)), -1)
        x[:, 3] = x[:, 2] + _on_grid(distance * x[:, 3], bits)
    dependence = np.zeros(5)
    if rng.random() < share:
        dependence[:3] = rng.choice([0, 1, 1]), -1, 1
        x[:, 1] += x @ dependence
    order = rng.permutation(5)
    return x[:, order], _on_grid(y, bits), dependence[order]


def _limits(rng, bounds, constraints, dependence):
    """The keywords of `select`, and the same limits as normals @ β ≥ levels."""
    keywords, rows = {}, []
    if bounds:
        choices = [(0, math.inf)] * 4 + [(-math.inf, 0), (-0.25, 0.5), (-math.inf, math.inf)]
        picked = [choices[place] for place in rng.integers(rng.choice([1, 7]), size=5)]
        keywords["bounds"] = {f"x{j}": interval for j, interval in enumerate(picked)}
        rows += [(row, *interval) for row, interval in zip(np.eye(5), picked, strict=True)]
    for _ in range(constraints):
        row = rng.choice([-1.0, 0, 1, 1, 2], 5)
        row[rng.integers(5)] = 1.0
        if rng.random() < 0.5:  # moving along the dependence then does nothing to meet it
            row += (row @ dependence) * (dependence < 0)
            row += not row.any() and dependence == 0
        interval = [(1, 1), (0, 0), (0.5, math.inf), (-0.25, 0.25)][rng.integers(4)]
        named = {f"x{j}": float(weight) for j, weight in enumerate(row)}
        keywords.setdefault("constraints", []).append((named, *interval))
        rows.append((row, *interval))
    sides = [
        (s * row, s * end) for row, *ends in rows for s, end in zip((1, -1), ends, strict=True)
    ]
    table = np.array([[*row, level] for row, level in sides if level > -math.inf]).reshape(-1, 6)
    return keywords, exact.rational(table[:, :-1]), exact.rational(table[:, -1])


def _far_from_zero(rng, x, y, bits):
    """Constants added to some columns and to y, up to the largest that keep every value exact."""
    both = np.column_stack([x, y]) * 2.0**bits  # whole numbers
    offsets = np.round(10 ** rng.uniform(6, 15.8, 6)) * rng.choice([-1, 0, 1, 1], 6)
    both += np.where(rng.random(6) < 0.3, 1_700_000_000_000, offsets)
    return both[:, :-1], both[:, -1]


def _extreme_weights(rng, rows):
    weights, ratio = rng.uniform(0.5, 2, rows), 10 ** rng.uniform(3, rng.choice([7, 12, 30]))
    if rng.random() < 0.25:
        return ratio ** rng.random(rows)
    some = rng.choice(rows, rng.choice([1, 1, 2, 3, 7]), replace=False)
    weights[some] *= ratio ** rng.choice([1, 1, 1, -1])
    return weights


def _in_fractions(family, seed):
    """Five terms, small enough for every fit to be found in exact arithmetic."""
    rng = np.random.default_rng([seed, *family.encode()])
    bits = int(rng.choice([8, 20, 30])) if family == "offsets" else 36
    x, y, dependence = _harsh_columns(rng, bits, 0.85 if family == "absolute" else 0.6)
    weights = _on_grid(rng.uniform(0.2, 5, len(y)), 4) if rng.random() < 0.3 else np.ones(len(y))
    intercept = family == "offsets" or bool(rng.random() < 0.8)
    # Scaled by a tenth, the stored columns are dependent only up to rounding.
    scale = 1.0 if family == "offsets" else float(rng.choice([1, 0.1]))
    if family == "offsets":
        x, y = _far_from_zero(rng, x, y, bits)
    if family == "weights":
        weights = _extreme_weights(rng, len(y))
    share = {"absolute": 1, "bounds": 0.4, "constraints": 0.4}.get(family, 0.2)
    absolute, extras = rng.random() < share, 0.5 if family == "absolute" else 0.12
    keywords, normals, levels = _limits(
        rng,
        family == "bounds" or rng.random() < extras,
        int(rng.choice([1, 1, 2])) * (family == "constraints" or rng.random() < extras),
        dependence,
    )
    solver = "highs" if absolute or keywords or rng.random() < 0.2 else "bnb"
    if solver == "highs" and rng.random() < 0.1 and find_spec("pyscipopt"):
        solver = "scip"
    if "bounds" in keywords and not absolute and "constraints" not in keywords and seed % 3:
        solver = "bnb"
    keywords |= {
        "solver": solver,
        "size": int(rng.choice([1, 2, 3, 3, 4, 4, 4, 5])),
        "loss": "absolute" if absolute else "squared",
        "ridge": 0.0 if absolute else float(rng.choice([0, 0, 0, 2**-20, 0.125])),
        "nbest": int(rng.choice([1, 1, 1, 3])),
        "warm_start": bool(rng.random() < 0.3),
        "threads": 1,
    }
    candidates = bs.CandidateSet(scale * x, y, weights=weights, intercept=intercept)

    y, weights = exact.rational(y), exact.rational(weights)
    meant, stored = exact.rational(x) * Fraction(scale), exact.rational(candidates.data.x)
    meant_products = exact.cross_products(meant, y, weights, intercept)
    stored_products = exact.cross_products(stored, y, weights, intercept)
    ones = exact.rational(np.ones((len(y), int(intercept))))

    def least(support):
        # A dependence is meant exactly. Elsewhere the stored bits count, as slopes can reach 1e8.
        is_dependent = dependence.any() and not np.delete(dependence, support).any()
        x, products = (meant, meant_products) if is_dependent else (stored, stored_products)
        own = normals[:, support]
        used = (own != 0).any(axis=1) | (levels > 0)
        if absolute:
            padded = np.column_stack([own, np.zeros((len(own), int(intercept)), object)])
            design = np.column_stack([x[:, support], ones])
            return exact.least_absolute(design, y, weights, padded[used], levels[used])
        block = products[np.ix_([*support, -1], [*support, -1])]
        return exact.least_squares(block, keywords["ridge"], own[used], levels[used])

    def check(fit):
        """The coefficients that users see reach the objective, but for the intercept's last bit."""
        values, support = exact.rational(list(fit.coefficients.values())), list(fit.support)
        beta = values[intercept:]
        sizes = np.abs(np.column_stack([ones, stored[:, support]]) @ values - y)
        sizes = np.maximum(sizes - intercept * Fraction(math.ulp(values[0])), 0)
        reached = weights @ (sizes if absolute else sizes**2)
        reached += Fraction(keywords["ridge"]) * (stored_products.diagonal()[support] @ beta**2)
        if reached > fit.objective * (1 + 1e-6) + candidates.data.exact_rss:
            yield f"{fit.terms}: claims {fit.objective}, reaches {float(reached)}"
        slack = 1e-7 + 1e-13 * float(np.abs(beta).sum())
        if (normals[:, support] @ beta + slack < levels).any():
            yield f"{fit.terms}: the coefficients break a limit"

    supports = itertools.combinations(range(5), keywords["size"])
    models = [oracle.Model(support, least(list(support)), None) for support in supports]
    models = sorted((m for m in models if m.objective < math.inf), key=lambda m: m.objective)
    by_size = {keywords["size"]: models} if models else {}
    return Case(candidates, keywords, by_size, code_paths.SCANNING * (family == "bounds"), check)


def copies(seed):
    """Several pairs of near-copies, whose differences may be what explains the response."""
    rng = np.random.default_rng([seed, *b"copies"])
    rows, terms = int(rng.choice([12, 50])), 7
    x = rng.normal(size=(rows, terms)) + rng.normal(size=(rows, 1))
    order, y = rng.permutation(terms), rng.normal(size=rows)
    for copy, source in order[:6].reshape(3, 2)[: rng.integers(2, 4)]:
        difference = rng.normal(size=rows)
        x[:, copy] = x[:, source] + 10 ** rng.uniform(-10, rng.choice([-8, -2])) * difference
        y += rng.choice([0, 1]) * difference
    candidates = bs.CandidateSet(x, y + x[:, order[6]])
    ridge = float(rng.choice([0, 0, 0, 1e-6]))
    keywords = {"solver": str(rng.choice(["bnb", "highs"], p=[0.85, 0.15])), "ridge": ridge}
    keywords |= {"size": int(rng.integers(3, terms + 1)), "nbest": int(rng.choice([1, 3]))}
    keywords |= {"warm_start": False, "threads": 1}
    return Case(candidates, keywords, every_model(candidates, ridge))


def threads(seed):
    """Short slices, so that even these small trees are shared."""
    rng, kinds = np.random.default_rng([seed, 2]), ORDINARY + NASTY
    candidates = random_candidates(seed, kinds[seed % len(kinds)], rng.random() < 0.3, terms=9)
    keywords = {
        "solver": "bnb",
        "max_size": len(candidates.terms),
        "criterion": str(rng.choice(["aic", "bic"])),
        "variance": 1.0,
        "nbest": int(rng.choice([1, 3])),
        "warm_start": False,
        "threads": int(rng.integers(2, 5)),
    }
    return Case(candidates, keywords, every_model(candidates), code_paths.SHARING)


def dependences(seed):
    """D is renewed at every step, so that even these small trees come to group their columns."""
    rng = np.random.default_rng([seed, 4])
    x, y, widths = dependent_data(rng, int(rng.integers(8, 10)))
    weights = rng.uniform(0.2, 5, len(y)) if rng.random() < 0.2 else None
    intercept = bool(rng.random() < 0.9)
    candidates = bs.CandidateSet(as_table(x, widths), y, weights=weights, intercept=intercept)
    keywords = {
        "solver": "bnb",
        "max_size": len(candidates.terms),
        "criterion": str(rng.choice(["aic", "bic", "ebic", "ebicc", "adj_r2"])),
        "variance": 1.0,
        "nbest": int(rng.choice([1, 1, 4])),
        "warm_start": False,
        "threads": 1,
    }
    settings = code_paths.SHORT_SLICES + code_paths.EAGER_RENEWAL * (seed % 4 > 0)
    return Case(candidates, keywords, every_model(candidates), settings)


def _leading_supports(products, size, count, first=0):
    """The best `count` of all (RSS, support), by eliminating one column at a time."""
    if size == 2:
        gram, cross = products[:-1, :-1], products[:-1, -1]
        own = gram.diagonal()
        a, b = np.triu_indices(len(own), 1)
        left = own[b] - gram[a, b] ** 2 / own[a]
        gains = cross[a] ** 2 / own[a] + (cross[b] - gram[a, b] * cross[a] / own[a]) ** 2 / left
        best = np.argpartition(-gains, min(count, len(gains) - 1))[:count]
        return [(products[-1, -1] - gains[i], (first + a[i], first + b[i])) for i in best]
    found = []
    for j in range(len(products) - size):
        row = products[j, j + 1 :]
        rest = products[j + 1 :, j + 1 :] - np.outer(row, row / products[j, j])
        if size == 1:
            found.append((rest[-1, -1], (first + j,)))
        else:
            after = _leading_supports(rest, size - 1, count, first + j + 1)
            found += [(rss, (first + j, *others)) for rss, others in after]
    return sorted(found)[:count]


def _many_columns(single, seed):
    """Over 300 columns, with rivals of the true terms that single precision can barely tell."""
    rng = np.random.default_rng([seed, 3, single])
    width = int(rng.integers(301, 340))
    rows = int(rng.integers(15, 80)) if single or rng.random() < 0.7 else 2 * width
    x = rng.normal(size=(rows, width)) + rng.choice([0, 1]) * rng.normal(size=(rows, 1))
    true, rivals = rng.choice(width, (2, 3), replace=False)
    y = x[:, true] @ rng.normal(size=3) + rng.choice([0.03, 0.3, 3]) * rng.normal(size=rows)
    if rng.random() < 0.6:
        x[:, rivals] = x[:, true] + 10 ** rng.uniform(-5.5, -2) * x[:, rivals]
    keywords = {
        "solver": "bnb",
        "size": int(rng.choice([1, 2, 3], p=[0.2, 0.7, 0.1])),
        "ridge": float(rng.choice([0, 0.01, 0.5])),
        "nbest": int(rng.choice([1, 3])),
        "warm_start": bool(rng.random() < 0.3),
        "threads": int(rng.choice([1, 1, 2])),
    }
    candidates = bs.CandidateSet(x + rng.choice([0, 1e6]), y)
    products = np.cov(np.column_stack([candidates.data.x, y]).T)
    products[np.diag_indices(width)] *= 1 + keywords["ridge"]
    models = [
        oracle.fit(candidates.data, candidates.starts, tuple(map(int, support)), keywords["ridge"])
        for _, support in _leading_supports(products, keywords["size"], 30)
    ]
    models = {keywords["size"]: sorted(models, key=lambda model: model.objective)}
    return Case(candidates, keywords, models, code_paths.SINGLE_PRECISION * single)


_AS_IF_LARGE = (
    code_paths.DESCENT,
    code_paths.RENEWING,
    code_paths.WORKING_SET,
    code_paths.FROM_THE_DATA,
    code_paths.SCREENING,
)
_SCANS = (code_paths.SCANNING, code_paths.ADMITTING_ALL)


def as_if_large(seed):
    """Small problems of every kind, sent down the paths that hundreds of columns take."""
    rng, kinds = np.random.default_rng([seed, 4]), ORDINARY * 2 + NASTY
    kind = kinds[seed % len(kinds)]
    candidates = random_candidates(seed, kind, rng.random() < 0.4, terms=int(rng.integers(6, 10)))
    terms, ridge = len(candidates.terms), float(rng.choice([0, 0, 1e-4, 0.1]))
    keywords = {"solver": "bnb", "ridge": ridge, "nbest": int(rng.choice([1, 1, 3]))}
    keywords |= {"warm_start": bool(rng.random() < 0.2), "threads": int(rng.choice([1, 1, 2]))}
    if ridge or rng.random() < 0.3:
        keywords["size"] = int(rng.integers(1, terms))
    else:
        keywords |= {"max_size": terms, "criterion": str(rng.choice(CRITERIA))}
        keywords["variance"] = float(np.var(candidates.data.y)) / 10
    settings = _AS_IF_LARGE[rng.integers(len(_AS_IF_LARGE))]
    settings += code_paths.SHARING * (keywords["threads"] > 1)
    settings += code_paths.SINGLE_PRECISION * (rng.random() < 0.5)
    return Case(candidates, keywords, every_model(candidates, ridge), settings)


def bounded_objective(candidates, support, lower, upper, ridge=0.0):
    """By SciPy's bounded-variable least squares. The limits are by column."""
    data, starts = candidates.data, candidates.starts
    weights = np.ones(data.rows) if data.weights is None else data.weights
    both = np.column_stack([data.x, data.y])
    both = (both - data.intercept * np.average(both, 0, weights)) * np.sqrt(weights)[:, None]
    columns = [j for term in support for j in range(starts[term], starts[term + 1])]
    x, owners = both[:, columns], np.searchsorted(starts, columns, "right")
    design = np.vstack([x, *(math.sqrt(ridge) * x * (owners == each) for each in set(owners))])
    y = np.append(both[:, -1], np.zeros(len(design) - len(x)))
    if not columns:
        return float(y @ y)
    free = np.linalg.lstsq(design, y)[0]  # the bounded fit mistakes a dependence for a direction
    if np.all((lower[columns] <= free) & (free <= upper[columns])):
        return float(np.square(y - design @ free).sum())
    return 2 * lsq_linear(design, y, (lower[columns], upper[columns]), "bvls", 1e-14).cost


def boxes(seed):
    """Signs and boxes in the built-in search, with more columns than rows too."""
    rng = np.random.default_rng([seed, 5])
    kind = str(rng.choice(["plain", "correlated", "blocks", "collinear", "wide", "square", "ties"]))
    extras, terms = rng.random() < 0.4, int(rng.integers(6, 10))
    if scans := rng.random() < 0.4:  # they have most to do where there is little of a bound
        kind, terms = str(rng.choice([kind, "wide", "square", "pairs"])), 9
    candidates = random_candidates(seed, kind, extras, terms=terms)
    terms, width = len(candidates.terms), candidates.data.x.shape[1]
    reach = float(rng.choice([0.3, 2, 20] if scans else [0.05, 0.3, 1, 5]))
    choices = [(-reach, reach), (-reach, 2 * reach), (0, reach), (0, math.inf), (-math.inf, 0)]
    picked = [choices[place] for place in rng.integers(rng.choice([1, 3, 5]), size=terms)]
    picked = [choices[3]] * terms if rng.random() < 0.15 else picked
    limited = [t for t in range(terms) if candidates.is_numeric(t) and (seed % 4 or t % 3)]
    lower, upper = np.full((2, width), [[-np.inf], [np.inf]])
    for term in limited:
        lower[candidates.starts[term]], upper[candidates.starts[term]] = picked[term]
    size = int(rng.integers(3, 5) if scans else rng.integers(1, terms))
    ridge = float(rng.choice([0, 0, 0.01, 0.5]))
    keywords = {"solver": "bnb", "size": size, "ridge": ridge, "nbest": int(rng.choice([1, 1, 3]))}
    keywords |= {"warm_start": bool(rng.random() < 0.2 and not scans), "threads": 1}
    keywords["bounds"] = {candidates.terms[term]: picked[term] for term in limited}
    models = [
        oracle.Model(support, bounded_objective(candidates, support, lower, upper, ridge), None)
        for support in itertools.combinations(range(terms), size)
        if not candidates.linear_rules.broken(support)
    ]
    models.sort(key=lambda model: model.objective)
    settings = _SCANS[rng.integers(2)] if scans else _AS_IF_LARGE[rng.integers(4)]
    settings += ((), code_paths.SINGLE_PRECISION, code_paths.SINGLE_ROWS)[seed % 3]
    return Case(candidates, keywords, {size: models} if models else {}, settings)


FAMILIES = {
    **{
        name: partial(_in_fractions, name)
        for name in ("absolute", "bounds", "constraints", "offsets", "weights")
    },
    "copies": copies,
    "threads": threads,
    "large": as_if_large,
    "boxes": boxes,
    "dependences": dependences,
    "columns": partial(_many_columns, False),
    "single": partial(_many_columns, True),
}
