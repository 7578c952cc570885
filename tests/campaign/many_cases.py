"""The campaign's problems with up to 1e12 cases, where a relative 1e-6 is many units of BIC.

Most terms gain only a few units, and the first two are nearly or quite exchangeable.
"""

import itertools
import math

import numpy as np
import pandas as pd
from scipy import special

import bestsubset as bs
from bestsubset.report.proofs import SHORT_BY_ROUNDING
from tests.campaign import likelihoods
from tests.support import exact, oracle

LOSSES = ("squared", "binomial", "poisson", "squared", "absolute", "ridge")
TERMS, ROWS = 5, 12
ALLOWED = 0.01


def draw(seed, loss, cases, is_tied=False):
    """The candidates, and the keywords of `select` that say how many cases there are."""
    rng = np.random.default_rng([seed, 21])
    x = rng.normal(size=(ROWS, TERMS)) + rng.normal(size=(ROWS, 1))
    noise, slopes = rng.normal(size=ROWS), rng.uniform(0, 6, TERMS) / math.sqrt(cases)
    slopes[rng.integers(2, TERMS)] += 0.2
    slopes[:2] = rng.choice([slopes[0], 0.1])
    if loss == "absolute":  # whose exact brute force is slow
        x, noise, slopes = x[:6, :3], noise[:6], np.full(3, 0.3)
    x = np.vstack([x, x[:, [1, 0, *range(2, x.shape[1])]]])
    # Each row comes twice, with residuals that cancel, so that no term gains by chance.
    if loss != "absolute":
        x, noise = np.vstack([x, x]), np.concatenate([noise, noise, -noise, -noise])
    else:
        noise = np.tile(noise, 2)
    rows, eta = len(x), x @ slopes
    eta += 0 if is_tied else rng.normal(size=rows) * 10 ** rng.uniform(-1, 2.5) / cases
    table, each = pd.DataFrame(x).add_prefix("t"), cases // rows
    if loss == "binomial":
        y = special.expit(eta) + 0.15 * np.tanh(noise)
        y = np.round(np.clip(y, 0, 1) * each) / each
        return bs.CandidateSet(table, y, family=loss, weights=np.full(rows, each)), {
            "dispersion": 1
        }
    if loss == "poisson":
        y = np.round(each * np.exp(eta) * (1 + 0.5 * np.tanh(noise)))
        return bs.CandidateSet(table, y, family=loss), {"dispersion": 1}
    keywords = {"absolute": {"loss": "absolute"}, "ridge": {"ridge": 0.1}}.get(loss, {})
    if seed % 4 < 2:
        return bs.CandidateSet(table, eta + noise, frequencies=np.full(rows, each)), keywords
    candidates = bs.CandidateSet(table, eta + noise, weights=np.full(rows, each))
    return candidates, keywords | {"sample_size": each * rows}


def brute_force(candidates, loss, cases):
    """The n of the criteria, and {support: −2 ln(likelihood)} up to a constant."""
    data, terms = candidates.data, range(len(candidates.terms))
    supports = [s for size in range(len(terms) + 1) for s in itertools.combinations(terms, size)]
    if loss in ("binomial", "poisson"):
        models = likelihoods.every_model(candidates, loss, range(len(terms) + 1)).values()
        return data.rows, {model.support: model.objective for own in models for model in own}
    if loss == "absolute":
        objectives, power = [_least_absolute(data, support) for support in supports], 2
    else:
        ridge, power = 0.1 if loss == "ridge" else 0.0, 1
        objectives = [oracle.fit(data, candidates.starts, s, ridge).objective for s in supports]
    cases = cases // data.rows * data.rows
    logs = np.log(np.array(objectives, np.longdouble))
    return cases, dict(zip(supports, cases * power * (logs - logs.min()), strict=True))


def _least_absolute(data, support):
    design = exact.rational(np.column_stack([np.ones(data.rows), data.x[:, support]]))
    limits = exact.rational(np.empty((0, design.shape[1]))), exact.rational(np.empty(0))
    weights = exact.rational(np.ones(data.rows))
    return float(exact.least_absolute(design, exact.rational(data.y), weights, *limits))


def faults(result, keywords, rows, values):
    """Every claim that is out by more than 0.01."""
    for first in result.path:
        others = {support: v for support, v in values.items() if len(support) == first.size}
        yield from _false_claims(first.top or [first], others)
    if result.chosen_by != "criterion":
        return
    charge = 2 if keywords["criterion"] == "aic" else math.log(rows)
    scores = {support: value + charge * len(support) for support, value in values.items()}
    yield from _false_claims(result.top, scores)
    best, least = scores[result.best.support], min(scores.values())
    if any(len(s) <= result.proved_up_to and v < best - ALLOWED for s, v in scores.items()):
        yield f"a model of up to {result.proved_up_to} terms is better"
    if within := keywords.get("within"):
        listed = {fit.support for fit in result.top}
        if missing := [
            s for s, v in scores.items() if v < least + within - ALLOWED and s not in listed
        ]:
            yield f"{missing} are not listed"
        if (
            not result.complete
            or max(scores[s] for s in listed) > least + within + 1e-10 * rows + 5
        ):
            yield "the list is not proved, or goes too far"


def _false_claims(fits, values):
    left = dict(values)
    for fit in fits:
        behind = left.pop(fit.support) - min(left.values(), default=math.inf)
        if fit.status in ("optimal", "box_optimal") and behind > ALLOWED:
            yield f"{fit.support} is called {fit.status}, and is {behind:.3g} behind"


def attempt(seed):
    """The solver, what came of the problem, and what was wrong."""
    rng, loss = np.random.default_rng([seed, 22]), LOSSES[seed % len(LOSSES)]
    cases, is_tied = int(10 ** rng.uniform(5, 12)), rng.random() < 0.15
    candidates, keywords = draw(seed, loss, cases, is_tied)
    solver = "highs" if loss == "absolute" or rng.random() < 0.4 else "bnb"
    keywords |= {"solver": solver, "warm_start": bool(rng.random() < 0.3), "threads": 1}
    if loss in ("absolute", "ridge") or rng.random() < 0.25:
        keywords["size"] = int(rng.integers(1, len(candidates.terms)))
    else:
        keywords["criterion"] = str(rng.choice(["aic", "bic"]))
    extra = rng.choice(["nbest", "within", "presolve", "", ""])
    if extra == "nbest":
        keywords["nbest"] = 3
    elif extra == "within" and "criterion" in keywords:
        keywords["within"] = 8.0
    elif extra == "presolve" and solver == "highs" and candidates.family == "gaussian":
        keywords["presolve"] = False
    result = bs.select(candidates, **keywords)
    wrong = list(faults(result, keywords, *brute_force(candidates, loss, cases)))
    statuses = [fit.status for first in (result.best, *result.path) for fit in first.top or [first]]
    if set(statuses) != {"optimal"}:
        is_explained = result.advice and SHORT_BY_ROUNDING in result.advice and cases > 1e6
        if not (is_explained or ("presolve" in keywords and "tolerances" in result.advice)):
            wrong.append(f"not proved: {result.advice}")
    lines = [
        f"many_cases, seed {seed}, {loss}, {cases:.1e}, {keywords}: {fault}" for fault in wrong
    ]
    return solver, statuses, lines
