"""The campaign's logistic and Poisson problems, and a brute force that shares no code with them."""

import itertools
import math
from importlib.util import find_spec

import numpy as np
import pandas as pd
from scipy import linalg, special, stats
from scipy.optimize import lsq_linear

import bestsubset as bs
from tests.campaign.families import Case
from tests.support import code_paths, oracle

KINDS = ("plain", "separated", "rare", "aliased", "near_copies", "offsets", "weights", "wide")


def deviance(family, y, weights, eta):
    if family == "poisson":
        with np.errstate(over="ignore"):
            return 2 * weights @ (special.xlogy(y, y) - y * eta - y + np.exp(eta))
    saturated = special.xlogy(y, y) + special.xlogy(1 - y, 1 - y)
    return (
        2 * weights @ (saturated - y * special.log_expit(eta) - (1 - y) * special.log_expit(-eta))
    )


def infimum(family, y, weights, offset, design, penalty=None, limits=None):
    """By damped Newton steps, each a least-squares problem. `penalty` @ β adds its square."""
    penalty = np.zeros((0, design.shape[1])) if penalty is None else penalty

    def value(beta):
        return (
            deviance(family, y, weights, offset + design @ beta) + np.square(penalty @ beta).sum()
        )

    beta, damping = np.zeros(design.shape[1]), 1.0
    best = value(beta)
    for _ in range(2000 if len(beta) else 0):
        eta = offset + design @ beta
        mean = np.exp(eta) if family == "poisson" else special.expit(eta)
        variance = mean if family == "poisson" else mean * special.expit(-eta)
        roots = np.sqrt(weights * (variance + damping * np.abs(y - mean)) + 1e-200)
        matrix = np.vstack([design * roots[:, None], penalty])
        target = np.append(weights * (y - mean) / roots, -penalty @ beta)
        if limits is None:
            step = np.linalg.lstsq(matrix, target, rcond=1e-13)[0]
        else:
            # Without this restraint, a huge step along a dependence would fit its rounding errors.
            matrix = np.vstack([matrix, 1e-8 * np.eye(len(beta))])
            target = np.append(target, 0 * beta)
            step = lsq_linear(matrix, target, tuple(limits - beta), "bvls", tol=1e-15).x
        trials = (beta + step / 3**k for k in range(30))
        found = next(((v, b) for b in trials if (v := value(b)) < best), (best, beta))
        gain, (best, beta) = best - found[0], found
        if gain <= 1e-12 * best + 1e-13 and damping < 1e-9:
            break
        damping /= 10
    return max(best, 0.0)


def every_model(candidates, family, sizes, ridge=0.0, bounds=None):
    """{size: its permitted models, best first}. `bounds` is one interval for each term."""
    data, starts, models = candidates.data, candidates.starts, {}
    weights = np.ones(data.rows) if data.weights is None else data.weights
    offset = np.zeros(data.rows) if data.offset is None else data.offset
    x = data.x - data.intercept * np.average(data.x, axis=0, weights=weights)
    lengths = np.linalg.norm(x, axis=0)
    lengths[lengths < 1e-12] = np.inf
    x, ones = x / lengths, np.full((data.rows, int(data.intercept)), data.rows**-0.5)
    terms = range(len(starts) - 1)
    for support in itertools.chain(*(itertools.combinations(terms, size) for size in sizes)):
        if candidates.linear_rules.broken(support):
            continue
        blocks = [x[:, starts[term] : starts[term + 1]] for term in support]
        design = np.hstack([ones, *blocks])
        basis = linalg.orth(design, 1e-11) if design.size else design
        if ridge or bounds:
            rows = [np.sqrt(ridge * weights)[:, None] * block for block in blocks]
            penalty = linalg.block_diag(0 * ones[:1], *rows)
            limits = [(-np.inf, np.inf)] * data.intercept + [
                np.multiply(bounds[term], min(lengths[column], 1e9))
                for term in (support if bounds else ())
                for column in range(starts[term], starts[term + 1])
            ]
            limits = np.array(limits).T if bounds else None
            least = infimum(family, data.y, weights, offset, design, penalty, limits)
        else:
            least = infimum(family, data.y, weights, offset, basis)
        models.setdefault(len(support), []).append(oracle.Model(support, least, basis.shape[1]))
    return {size: sorted(own, key=lambda model: model.objective) for size, own in models.items()}


def penalty(name, model, rows, terms):
    """In a family, as in docs/criteria.md."""
    rank = model.rank
    if name in ("aic", "aicc"):
        return 2 * rank * inflation(rows, rows - rank - 1) if name == "aicc" else 2 * rank
    subsets = math.comb(terms, len(model.support)) if name != "bic" else 1
    plain = rank * math.log(rows) + 2 * math.log(subsets)
    return plain * inflation(rows, rows - rank - 2) if name == "ebicc" else plain


def inflation(rows, spare):
    return rows / spare if spare > 0 else math.inf


def ranked_values(candidates, family, models, name):
    data = candidates.data
    weights = np.ones(data.rows) if data.weights is None else data.weights
    if family == "poisson":
        saturated = weights @ (special.xlogy(data.y, data.y) - data.y - special.gammaln(data.y + 1))
    else:
        saturated = stats.binom.logpmf(np.round(weights * data.y), weights, data.y).sum()
    every, shape = itertools.chain(*models.values()), (data.rows, len(candidates.terms))
    values = (m.objective - 2 * saturated + penalty(name, m, *shape) for m in every)
    return sorted((math.inf, value) for value in values if value < math.inf)


def draw(rng, family, kind, terms):
    """A table, its response, and keywords of `CandidateSet`."""
    rows = int(rng.integers(7, 14) if kind == "wide" else rng.choice([25, 60, 150]))
    x = rng.normal(size=(rows, terms)) + rng.choice([0, 1, 3]) * rng.normal(size=(rows, 1))
    x = np.round(x * 2.0**20) / 2.0**20  # so that sums are exact
    strength = 6.0 if kind == "separated" and family == "binomial" else rng.choice([0.2, 0.7])
    eta = x @ (rng.normal(size=terms) * (rng.random(terms) < 0.5)) * strength
    eta += rng.choice([-2, 0, 0, 1] if kind != "weights" or family == "binomial" else [0, 8])
    keywords, trials = {"intercept": bool(rng.random() < 0.85)}, np.ones(rows, int)
    if kind == "offsets" or rng.random() < 0.15:
        keywords["offset"] = offset = rng.normal(size=rows)
        eta += offset
        if kind == "offsets":  # a few rows, or all, are far from where their responses lie
            far = rng.random(rows) < rng.choice([0.05, 0.3, 1])
            offset += far * rng.choice([-30, -12, 8, 15], 1 if far.all() else rows)
    if kind == "weights" or rng.random() < 0.15:
        trials = np.ceil(rng.choice([5, 1e4]) ** rng.random(rows)).astype(int)
        keywords["weights"] = trials.astype(float)
    y = rng.binomial(trials, special.expit(eta)) / trials
    if family == "poisson":
        y = rng.poisson(np.exp(np.minimum(eta, 11))).astype(float)
    y[:2] = 0, 1
    a, b, c = rng.choice(terms, 3, replace=False)
    if kind == "separated":
        x[:, a] = (
            np.abs(x[:, a]) * (y == 0) * (rng.random(rows) < 0.5) + rng.choice([0, 1]) * x[:, b]
        )
    if kind == "aliased":
        x[:, a] = rng.choice([1, 0.1]) * (x[:, b] + rng.choice([0, 1, 2.0**-12]) * x[:, c])
    if kind == "near_copies":  # what tells them apart may be what explains the response
        apart = rng.normal(size=rows) + rng.choice([0, 1]) * (y > y.mean())
        x[:, a] = x[:, b] + 10 ** rng.uniform(-8, -2) * apart
    table = pd.DataFrame(x).add_prefix("t")
    for term in [b, c][: 2 if kind == "rare" else int(kind != "wide" and rng.random() < 0.25)]:
        levels = rng.choice(4, rows, p=[0.05, 0.6, 0.3, 0.05] if kind == "rare" else None)
        levels[2:6] = range(4)
        table[f"t{term}"] = pd.Categorical(levels)
    if kind == "rare":
        table[f"t{a}"] = 1.0 * (table[f"t{b}"] == 3 if rng.random() < 0.3 else np.arange(rows) == 0)
    if rng.random() < 0.25:
        a, b, c = rng.choice(table.columns, 3, replace=False)
        rules = [bs.requires(a, b), bs.together([a, c]), bs.at_most(1, [b, c])]
        rules += [bs.at_least(2, [a, b, c]), bs.budget(3, {a: 2, b: 2, c: 1})]
        keywords |= {"rules": [rules[rng.integers(5)]], "include": [a] * int(rng.random() < 0.3)}
    return table, y, keywords


def problem(family, seed, solver=None):
    rng, kind = np.random.default_rng([seed, *family.encode()]), KINDS[seed % len(KINDS)]
    drawn = str(rng.choice(["bnb", "highs", "scip"], p=[0.75, 0.2, 0.05]))
    solver = solver or (drawn if drawn != "scip" or find_spec("pyscipopt") else "highs")
    table, y, own = draw(rng, family, kind, int(rng.integers(5, 8)))
    candidates = bs.CandidateSet(table, y, family=family, **own)
    terms, threads = len(candidates.terms), int(rng.choice([1, 1, 1, 3])) if solver == "bnb" else 1
    keywords = {"solver": solver, "warm_start": False, "threads": threads, "dispersion": 1.0}
    keywords["nbest"], bounds = int(rng.choice([1, 1, 3])), None
    if rng.random() < 0.2:
        keywords["ridge"] = float(rng.choice([1e-6, 0.01, 0.3]))
    if rng.random() < 0.2:
        choices = [(-0.25, 0.5), (-2, 2), (0, 1), (0, math.inf), (-math.inf, 0)]
        picked = rng.integers(rng.choice([3, 5]), size=terms)
        numeric = [table[term].dtype == float for term in candidates.terms]
        bounds = [
            choices[k] if own else (-math.inf, math.inf)
            for k, own in zip(picked, numeric, strict=True)
        ]
        named = zip(candidates.terms, bounds, numeric, strict=True)
        keywords["bounds"] = {term: interval for term, interval, own in named if own}
    is_alone = "ridge" in keywords or bounds or rng.random() < 0.2
    sizes = [int(rng.integers(1, terms))] if is_alone else range(terms + 1)
    models = every_model(candidates, family, sizes, keywords.get("ridge", 0.0), bounds)
    ranked = None
    if is_alone:
        keywords["size"] = sizes[0]
    else:
        keywords |= {"max_size": terms, "criterion": str(rng.choice(["aic", "bic"]))}
        ranked = ranked_values(candidates, family, models, keywords["criterion"])
    settings = code_paths.SHARING if threads > 1 else ()
    floor = 1e-9 * candidates.data.row_weights @ (1 + candidates.data.y)
    return Case(candidates, keywords, models, settings, ranked=ranked, floor=floor)
