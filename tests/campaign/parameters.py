"""Models with θ or a random intercept, and a brute force that shares no code with them.

A proof holds the parameters fixed, so a campaign's problem compares it with every model at those.
How often the choice is the best of all models, each at its own, is counted by

    python -m tests.campaign.parameters [tables] [kind ...]
"""

import itertools
import math
import sys
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, optimize, special

import bestsubset as bs
from tests.support.code_paths import watching

KINDS = ("negbin", "random gaussian", "random binomial", "random poisson", "random negbin")
_POISSON = 1e7  # a θ that stands for infinity


class Fitted(NamedTuple):
    beta: np.ndarray
    theta: float
    variance: float  # in least squares, as a share of the residuals'
    log_likelihood: float


def drawn(rng, family, linear, theta=2.0):
    if family == "gaussian":
        return linear + rng.normal(size=len(linear))
    if family == "binomial":
        return rng.binomial(1, special.expit(1.5 * linear))
    spread = rng.gamma(theta, 1 / theta, len(linear)) if family == "negbin" else 1
    return rng.poisson(np.exp(np.minimum(1 + linear, 9)) * spread)


def log_density(family, y, mean, theta):
    if family == "binomial":
        return special.xlogy(y, mean) + special.xlogy(1 - y, 1 - mean)
    kernel = special.xlogy(y, mean) - special.gammaln(y + 1)
    if family == "poisson" or theta > _POISSON:
        return kernel - mean
    growth = special.gammaln(y + theta) - special.gammaln(theta) - y * np.log(theta)
    return kernel + growth - (y + theta) * np.log1p(mean / theta)


def _mean(family, eta):
    return special.expit(eta) if family == "binomial" else np.exp(np.minimum(eta, 200))


def _slopes(family, y, mean, theta):
    """Each row's score, and its observed and expected information."""
    if family == "binomial":
        return y - mean, mean * (1 - mean), mean * (1 - mean)
    share = 1 / (1 + mean / theta)
    return (y - mean) * share, mean * share**2 * (1 + y / theta), mean * share


def _maximised(family, y, offset, design, ridge, theta):
    """The least −2 ln(likelihood) + Σ ridge × β², by Newton's method, and its β."""

    def value(beta):
        mean = _mean(family, offset + design @ beta)
        return -2 * log_density(family, y, mean, theta).sum() + ridge @ beta**2

    beta = np.zeros(design.shape[1])
    best = value(beta)
    for _ in range(500):
        scores, weights, _ = _slopes(family, y, _mean(family, offset + design @ beta), theta)
        information = design.T * weights @ design + np.diag(ridge + 1e-13)
        step = np.linalg.solve(information, scores @ design - ridge * beta)
        step /= max(1, np.abs(design @ step).max() / 4)
        trials = (beta + step / 3**k for k in range(20))
        found = next(((v, b) for b in trials if (v := value(b)) <= best + 1e-11), (best, beta))
        gain, (best, beta) = best - found[0], found
        if gain < 1e-11:
            break
    return best, beta


def _dummies(groups, rows):
    return np.zeros((rows, 0)) if groups is None else 1.0 * (groups[:, None] == np.unique(groups))


def _generalised(x, y, dummies, variance):
    """The RSS of generalised least squares, its β, and the log of the covariance's determinant."""
    root = linalg.cholesky(np.eye(len(y)) + variance * dummies @ dummies.T, lower=True)
    x, y = (linalg.solve_triangular(root, each, lower=True) for each in (x, y))
    beta = np.linalg.lstsq(x, y)[0]
    return np.square(y - x @ beta).sum(), beta, 2 * np.log(root.diagonal()).sum()


def held(family, x, y, groups, theta, variance):
    """What a search minimises at these parameters."""
    dummies = _dummies(groups, len(y))
    if family == "gaussian":
        return _generalised(x, y, dummies, variance)[0]
    design = np.hstack([x, variance**0.5 * dummies])
    ridge = np.repeat([0.0, 1.0], [x.shape[1], dummies.shape[1]])
    return (
        _maximised(family, y, 0.0, design, ridge, theta)[0]
        + 2 * log_density(family, y, y, theta).sum()
    )


def fitted(family, x, y, groups=None):
    """By maximum likelihood, with Laplace's approximation, and a general optimiser."""
    dummies, rows = _dummies(groups, len(y)), len(y)
    if family == "gaussian":

        def profile(log_variance):
            rss, _, log_determinant = _generalised(x, y, dummies, math.exp(log_variance))
            return rows * (math.log(2 * math.pi * rss / rows) + 1) + log_determinant

        start = min(range(-20, 12, 2), key=profile)
        found = optimize.minimize_scalar(profile, bounds=(start - 2, start + 2))
        variance = math.exp(found.x)
        return Fitted(_generalised(x, y, dummies, variance)[1], math.inf, variance, -found.fun / 2)

    def theta_of(point):
        return 1 / max(point[1] ** 2, 1e-9) if family == "negbin" else math.inf

    def cost(point):
        theta, eta, design = theta_of(point), x @ point[2:], point[0] * dummies
        if groups is None:
            return -2 * log_density(family, y, _mean(family, eta), theta).sum()
        least, effects = _maximised(family, y, eta, design, np.ones(design.shape[1]), theta)
        information = _slopes(family, y, _mean(family, eta + design @ effects), theta)[2]
        return least + np.log1p(information @ design**2).sum()

    first = _maximised(family, y, 0.0, x, np.zeros(x.shape[1]), 2.0)[1]
    found = optimize.minimize(cost, np.r_[0.7, 0.7, first], jac="3-point", options={"gtol": 1e-4})
    return Fitted(found.x[2:], theta_of(found.x), found.x[0] ** 2, -found.fun / 2)


def draw(rng, kind, terms, is_harsh=False):
    """A table, and the keywords of `CandidateSet`. Some effects are near the criteria's limits."""
    count = int(rng.choice([8, 15, 30]))
    groups = np.arange(count).repeat(rng.integers(1 + (count < 30) * 3, 12, count))
    x = rng.normal(size=(len(groups), terms)) + rng.choice([0, 1]) * rng.normal(
        size=(len(groups), 1)
    )
    x[:, :2] = rng.normal(size=(count, 2))[groups]
    x = np.round(x * 2.0**20) / 2.0**20  # so that sums are exact
    family, keywords = kind.split()[-1], {"random": groups} if "random" in kind else {}
    linear = x @ (rng.choice([0, 0, 0.15, 0.3, 0.5], terms) * rng.choice([-1, 1], terms))
    linear += bool(keywords) * rng.choice([0.3, 0.7, 1.2]) * rng.normal(size=count)[groups]
    y = drawn(rng, family, linear, rng.choice([0.5, 2, 10, 1e4 if is_harsh else 2]))
    table, flaw = pd.DataFrame(x).add_prefix("t"), rng.integers(8) if is_harsh else None
    if flaw == 0:
        table["t4"] = table.t2 + table.t3
    elif flaw == 1:
        table["t4"] = table.t3 + 1e-5 * rng.normal(size=len(y))
    elif flaw == 2 and family != "gaussian":
        table["t4"] = 1.0 * ((y == 0) & (rng.random(len(y)) < 0.3))
    elif flaw == 3:
        table["t4"] = pd.Categorical(rng.integers(3, size=len(y)))
    elif flaw == 4:
        keywords["rules"] = [bs.requires("t2", "t0"), bs.at_most(1, ["t1", "t3"])]
    elif flaw == 5:
        keywords["intercept"] = False
    return table, y, keywords | {"family": family}


def _designs(candidates):
    data, starts = candidates.data, candidates.starts
    for size in range(len(starts)):
        for support in itertools.combinations(range(len(starts) - 1), size):
            if not candidates.linear_rules.broken(support):
                blocks = [data.x[:, starts[term] : starts[term + 1]] for term in support]
                design = np.hstack([np.ones((data.rows, int(data.intercept))), *blocks])
                yield support, linalg.orth(design, 1e-11) * 10 if design.size else design


def attempt(seed, model):
    """The solver, what came of the problem, and what was wrong. `model` is negbin or random."""
    rng = np.random.default_rng([seed, *model.encode()])
    kind = KINDS[0] if model == "negbin" else KINDS[1 + seed % 4]
    table, y, own = draw(rng, kind, 5, is_harsh=True)
    solver, name = str(rng.choice(["bnb", "highs"], p=[0.8, 0.2])), str(rng.choice(["aic", "bic"]))
    keywords = {"solver": solver, "criterion": name, "warm_start": False, "threads": 1}
    if own["family"] != "gaussian":
        keywords["dispersion"] = 1
    candidates = bs.CandidateSet(table, y, **own)
    with watching(()) as paths:
        result = bs.select(candidates, **keywords)
    parameters = result.candidates.parameters
    fixed = parameters.get("theta", math.inf), parameters.get("group_variance", 0.0)
    models = {
        support: (held(own["family"], x, y, own.get("random"), *fixed), x.shape[1])
        for support, x in _designs(candidates)
    }
    wrong = []
    for fit in result.path:
        least = min(value for support, (value, _) in models.items() if len(support) == fit.size)
        if fit.status != "optimal" or not math.isclose(fit.objective, least, rel_tol=1e-5):
            wrong.append(
                f"size {fit.size} is {fit.status} at {fit.objective}, and {least} is least"
            )
        if fit.bound > least * (1 + 1e-6):
            wrong.append(f"the bound {fit.bound} of size {fit.size} exceeds {least}")

    def score(support):
        value, rank = models[support]
        value = len(y) * math.log(value) if own["family"] == "gaussian" else value
        return value + rank * (2 if name == "aic" else math.log(len(y)))

    best = result.best
    for support in models:
        if score(support) < score(best.support) - 1e-4:
            # Only Laplace's correction can put a model ahead, and it must be behind once refitted.
            rival = bs.verify(candidates, [candidates.terms[term] for term in support])
            is_laplace = model == "random" and own["family"] != "gaussian"
            if not is_laplace or getattr(rival, name) < getattr(best, name) - 1e-4:
                wrong.append(f"{best.terms} is chosen, and {rival.terms} is better")
    if best.status != "optimal" or parameters != best.candidates.parameters:
        wrong.append(f"the choice is {best.status}, at {parameters}")
    lines = [f"{kind}, seed {seed}, {keywords}: {fault}" for fault in wrong]
    return solver, [best.status, *(f"ran {path}" for path in paths)], lines


def agrees(seed, kind, terms=5):
    """Whether `select` makes the choice that refitting every model does."""
    table, y, keywords = draw(np.random.default_rng([seed, *kind.encode()]), kind, terms)
    keywords["criterion"] = ("aic", "bic")[seed % 2]
    every = bs.all_subsets(table, y, **keywords)
    return tuple(bs.select(table, y, threads=1, **keywords).best.terms) == every.terms[0]


if __name__ == "__main__":
    tables, *kinds = sys.argv[1:] or ["100"]
    for kind in kinds or KINDS:
        missed = [seed for seed in range(int(tables)) if not agrees(seed, kind)]
        print(f"{kind}: {int(tables) - len(missed)} of {tables} agree; missed {missed}", flush=True)
