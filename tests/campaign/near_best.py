"""The campaign's problems for `within`: the list has to be the one that brute force gives."""

import itertools
import math
from importlib.util import find_spec

import numpy as np

import bestsubset as bs
from bestsubset.criteria.definitions import CRITERIA, LIKELIHOOD_CRITERIA
from bestsubset.results.model_list import classical_variances
from bestsubset.search.tuning import TUNING
from bestsubset.selection.options import SelectionOptions, make_verifier
from tests.campaign import families, likelihoods
from tests.campaign.families import Case
from tests.selection.samples import every_model, random_candidates
from tests.support import code_paths, oracle
from tests.support.problems import NASTY, ORDINARY

SOLVERS = {"bnb": "numba", "highs": "highspy", "scip": "pyscipopt", "gurobi": "gurobipy"}
KINDS = (*ORDINARY, *NASTY)
FAMILIES = ("gaussian", "binomial", "gaussian", "poisson", "gaussian")


def problem(seed, solver=None):
    rng, family = np.random.default_rng([seed, 14]), FAMILIES[seed % len(FAMILIES)]
    drawn, terms = (
        str(rng.choice(list(SOLVERS), p=[0.7, 0.16, 0.07, 0.07])),
        int(rng.integers(5, 8)),
    )
    solver = solver or (drawn if find_spec(SOLVERS[drawn]) else "highs")
    threads = int(rng.choice([1, 1, 1, 3])) if solver == "bnb" else 1
    keywords = {"solver": solver, "threads": threads, "nbest": 1}
    keywords |= {"warm_start": bool(rng.random() < 0.15), "within": rng.choice([0, 2, 4.5, 12])}
    settings = code_paths.SHARING if threads > 1 else ()
    if family == "gaussian":
        if solver == "bnb" and seed % 5 == 4:  # down the paths that larger problems take
            other = (families.dependences, families.as_if_large)[seed % 2](seed)
            candidates, settings = other.candidates, other.settings
        else:
            candidates = random_candidates(seed, str(rng.choice(KINDS)), rng.random() < 0.5, terms)
        models, name = every_model(candidates), str(rng.choice(CRITERIA))
        keywords["variance"] = float(np.var(candidates.data.y)) / 10
        keywords["within"] /= 100 if name == "adj_r2" else 1
        if any(own[0].objective <= candidates.data.exact_rss for own in models.values()):
            keywords["within"] = None  # an exact fit is refused
        ranked, floor = None, 0.0
    else:
        table, y, own = likelihoods.draw(rng, family, str(rng.choice(likelihoods.KINDS)), terms - 1)
        if rng.random() < 0.4:
            table["copy"] = table[rng.choice(table.columns)]
        candidates = bs.CandidateSet(table, y, family=family, **own)
        name = str(rng.choice(LIKELIHOOD_CRITERIA))
        sizes = range(len(candidates.terms) + 1)
        models = likelihoods.every_model(candidates, family, sizes, 0.0, None)
        ranked = ()  # `faults` below checks the criterion
        floor = 1e-9 * candidates.data.row_weights @ (1 + candidates.data.y)
        keywords["dispersion"] = float(rng.choice([1, 1, 1.7]))
    keywords |= {"criterion": name, "max_size": len(candidates.terms)}
    if rng.random() < 0.3:  # as if the list were long
        settings = (*settings, (TUNING, "first_listed", 4), (TUNING, "first_batch", 2))
    if rng.random() < 0.15 and keywords["within"] is not None and models:
        keywords["size"] = size = int(rng.choice(list(models)))
        keywords["max_size"], models, ranked = None, {size: models[size]}, ranked and None
    return Case(candidates, keywords, models, settings, ranked=ranked, floor=floor)


def deltas(case):
    """By brute force: {support: how much worse than the best}."""
    data, name, terms = case.candidates.data, case.keywords["criterion"], len(case.candidates.terms)
    every = list(itertools.chain(*case.models.values()))
    if case.candidates.family == "gaussian":
        total = oracle.fit(data, case.candidates.starts, ()).objective
        scales = data.rows, terms, total, case.keywords["variance"], data.intercept
        values = [oracle.criterion_value(name, model, *scales) for model in every]
    else:
        dispersion = case.keywords["dispersion"]
        if name == "aicc" and dispersion != 1:  # QAICc counts the dispersion as a parameter
            every = [model._replace(rank=model.rank + 1) for model in every]
        charges = (likelihoods.penalty(name, model, data.rows, terms) for model in every)
        values = [m.objective / dispersion + c for m, c in zip(every, charges, strict=True)]
    return {m.support: value - min(values) for m, value in zip(every, values, strict=True)}


def faults(case, result):
    within, truth = case.keywords["within"], deltas(case)
    name, listed = case.keywords["criterion"], {fit.support: fit for fit in result.top}
    slack = 2e-6 * (1 if name == "adj_r2" else case.candidates.data.rows) + 2 * case.floor
    if not result.complete or len(listed) < len(result.top):
        yield "the list is not proved, or repeats a model"
    # Close to 1, a double cannot tell whether two values of adjusted R² tie.
    tie = 0.0 if name == "adj_r2" and result.best.adj_r2 > 1 - 1e-6 else 1e-13
    for support, delta in truth.items():
        if support not in listed and delta < max(within - slack, tie):
            yield f"{support} is missing, at {delta}"
    for support, fit in listed.items():
        delta = truth.get(support, math.inf)
        if delta > within + slack or abs(fit.delta - delta) > slack:
            yield f"{support} is listed at {fit.delta}, and is at {delta}"
    best = result.best
    asked = {name: case.keywords.get(name) for name in ("variance", "dispersion")}
    alone = make_verifier(result.candidates, SelectionOptions(**asked)).fits([*listed])
    for fit, own in zip(result.top, alone, strict=True):
        if (fit.rank, fit.not_identifiable) != (own.rank, own.not_identifiable):
            yield f"{fit.support} has another rank when it is fitted alone"
        if np.abs(fit._linear_predictor() - own._linear_predictor()).max() > 1e-6 * best._unit:
            yield f"{fit.support} has other coefficients when it is fitted alone"
    variances = np.concatenate(classical_variances(alone))
    # An absorbed factor's levels have the intercept, and leave it only rounding.
    own = (result.top.table.columns >= 0) | (result.candidates.absorbed is None)
    if not np.allclose(result.top.table.variances[own], variances[own], rtol=1e-5, atol=0):
        yield "the variances are not those of the models fitted alone"
