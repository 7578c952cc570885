"""One of the campaign's seeded problems, put through `select` and held against brute force."""

import itertools
import math
from functools import partial
from importlib.util import find_spec

import numpy as np

import bestsubset as bs
from bestsubset.criteria.definitions import CRITERIA
from bestsubset.solvers.bnb.tuning import TUNING
from tests.campaign import (
    curvature,
    cutting_planes,
    families,
    fixed_effects,
    likelihoods,
    long_runs,
    many_cases,
    near_best,
    parameters,
    risk_sets,
)
from tests.selection.samples import every_model, random_candidates, ranked_values
from tests.support.code_paths import FEW_GUESSES, WRONG_GUESSES, watching
from tests.support.problems import NASTY, ORDINARY

KINDS = (*ORDINARY, *NASTY, *NASTY, "near_copies", "near_copies")
MODULES = {"highs": "highspy", "scip": "pyscipopt", "gurobi": "gurobipy"}
SHARES = {"bnb": 0.8, "highs": 0.14, "scip": 0.03, "gurobi": 0.03}
ROUNDED = "a gap left by rounding"
UNRESOLVED_DEVIANCE = 2.5e9  # past this, its rounding is worth 0.01 of a criterion


def draw(seed):
    """The kind of problem, its candidates, and the keywords of `select`."""
    rng = np.random.default_rng([seed, 1])
    kind = KINDS[seed % len(KINDS)]
    solver = str(rng.choice(list(SHARES), p=list(SHARES.values())))
    if solver != "bnb" and not find_spec(MODULES[solver]):
        solver = "highs"
    terms = int(rng.choice([5, 6, 7, 8, 9, 10], p=[0.2, 0.25, 0.25, 0.18, 0.09, 0.03]))
    candidates = random_candidates(seed, kind, extras=rng.random() < 0.5, terms=terms)
    terms = len(candidates.terms)
    keywords = {
        "solver": solver,
        "warm_start": bool(rng.random() < 0.3),
        "nbest": int(rng.choice([1, 1, 1, 3])),
        "ridge": float(rng.choice([0, 0, 0, 0, 0, 0, 1e-6, 0.1])),
        "threads": 1,
    }
    if rng.random() < 0.3 or keywords["ridge"]:
        keywords["size"] = int(rng.integers(1, terms + 1))
    else:
        keywords["max_size"], keywords["criterion"] = terms, str(rng.choice(CRITERIA))
        keywords["variance"] = float(np.var(candidates.data.y)) / 10
    return kind, candidates, keywords


def faults(candidates, keywords, result, models, ranked=(), floor=0.0):
    """Everything that the result claims and brute force contradicts."""
    floor = floor or candidates.data.exact_rss
    if keywords.get("loss") == "absolute":
        floor = math.sqrt(floor * candidates.data.rows * candidates.data.mean_weight)
    sizes = [keywords["size"]] if "size" in keywords else list(models)
    if [fit.size for fit in result.path] != sizes:
        yield "a size is missing"
    for first in result.path:
        truths = models[first.size][: keywords["nbest"]]
        own = {model.support: model.objective for model in models[first.size]}
        for fit, truth in itertools.zip_longest(first.top or [first], truths):
            if fit is None or truth is None or fit.support not in own:
                yield f"size {first.size}: a model is missing or not permitted"
            elif fit.bound > truth.objective * (1 + 1e-6) + floor:
                yield f"size {fit.size}: bound {fit.bound} exceeds {truth.objective}"
            elif (
                fit.status == "optimal" and own[fit.support] > truth.objective * (1 + 1e-6) + floor
            ):
                yield f"{own[fit.support]} is called optimal, and not {truth}"
            elif abs(fit.objective - own[fit.support]) > (1e-6 + fit.gap) * fit.objective + floor:
                yield f"{fit.terms}: the objective is {own[fit.support]}, not {fit.objective}"
    if name := keywords.get("criterion"):
        sign = -1 if name == "adj_r2" else 1
        for fit, (exact_size, value) in zip(result.top, ranked, strict=False):
            slack = 2e-6 * (abs(value) + candidates.data.rows) if sign > 0 else 2e-6
            if exact_size < math.inf:
                if fit.status == "optimal" and (fit.exact, fit.size) != (True, exact_size):
                    yield f"{name}: not the smallest exact model"
            elif sign * fit.bound > value + slack:
                yield f"{name}: bound {fit.bound} is past {sign * value}"
            elif fit.status == "optimal" and abs(sign * getattr(fit, name) - value) > slack:
                yield f"{name}: {getattr(fit, name)} is called optimal, not {sign * value}"


def is_held_back_by_rounding(fit, keywords):
    """The last bits of a huge deviance, or of large slopes under the absolute loss, can matter."""
    if fit.status == "optimal":
        return False
    if keywords.get("loss") != "absolute":
        return fit.candidates.loss.outcome != "numbers" and fit.objective > UNRESOLVED_DEVIANCE
    data = fit.candidates.data
    slopes = np.abs(list(fit.coefficients.values()))[data.intercept :]
    sizes = np.abs(data.x[:, fit.columns] - data.intercept * data.mean(data.x[:, fit.columns]))
    cost = data.rows * data.mean_weight * data.mean(sizes) @ np.spacing(slopes)
    return fit.objective - fit.bound <= cost + 1e-6 * fit.objective


def squared(seed):
    _, candidates, keywords = draw(seed)
    return families.Case(candidates, keywords, every_model(candidates, keywords["ridge"]))


def generic(seed):
    """Problems of other families, on the engine that has no kernels."""
    sources = ("squared", "binomial", "poisson", "bounds", "within", "resumed")
    case = FAMILIES[sources[seed % len(sources)]](seed // len(sources))
    settings = (
        *case.settings,
        (TUNING, "uses_kernels", False),
        (TUNING, "minorant_terms", math.inf),
    )
    keywords = case.keywords | {"solver": "auto", "warm_start": False}
    keywords.pop("formulation", None)
    return case._replace(keywords=keywords, settings=settings)


def guesses(seed):
    """Problems of other kinds on guessed cutoffs, of which every other one guesses too low."""
    sources = ("squared", "dependences", "threads", "resumed", "branched")
    case = FAMILIES[sources[seed // 2 % len(sources)]](seed // 2)
    settings = case.settings + (WRONG_GUESSES if seed % 2 else FEW_GUESSES if seed % 3 else ())
    keywords = case.keywords | {"solver": "auto", "warm_start": False}
    return case._replace(keywords=keywords, settings=settings)


FAMILIES = {"squared": squared, **families.FAMILIES}
FAMILIES |= {name: partial(likelihoods.problem, name) for name in ("binomial", "poisson")}
FAMILIES |= {name: partial(risk_sets.problem, name) for name in ("cox", "conditional")}
FAMILIES["within"] = near_best.problem
FAMILIES["generic"] = generic
FAMILIES["guesses"] = guesses
FAMILIES["curvature"] = curvature.problem
FAMILIES["cuts"] = cutting_planes.problem
FAMILIES["absorbed"] = partial(fixed_effects.problem, True)
FAMILIES["branched"] = partial(fixed_effects.problem, False)
FAMILIES |= {"resumed": long_runs.resumed, "spread": long_runs.spread}
KINDS_OF_PROBLEM = (*FAMILIES, "many_cases", "negbin", "random")


def attempt(seed, family="squared"):
    """The solver, what came of the problem, and what was wrong."""
    if family == "many_cases":  # its claims are checked in the criterion's units
        return many_cases.attempt(seed)
    if family in ("negbin", "random"):  # its brute force needs the parameters that were held
        return parameters.attempt(seed, family)
    try:
        case = FAMILIES[family](seed)
    except bs.InfeasibleError:
        return "none", ["no model permitted"], []
    except bs.InputError as error:
        if not families.refuses_weights(family, error):
            raise
        return "none", ["weights refused"], []
    candidates, keywords, models = case.candidates, case.keywords, case.models
    name = keywords.get("criterion")
    ranked = case.ranked
    if name and ranked is None:
        ranked = ranked_values(candidates, models, name, keywords["variance"])
    try:
        with watching(case.settings) as paths:
            *earlier, result = case.calls(candidates, keywords)
    except bs.BestSubsetError as error:
        if families.refuses_weights(family, error):
            return "none", ["weights refused"], []
        is_answerable = ranked if name else keywords.get("size") in models
        wrong = [f"refused: {error}"] if is_answerable else []
        statuses = ["no model permitted"]
    else:
        wrong = [*faults(candidates, keywords, result, models, ranked, case.floor)]
        wrong += case.check(result.best)
        for part in earlier:
            found = faults(candidates, keywords, part, models, ranked, case.floor)
            wrong += [fault for fault in found if not (part.interrupted and "missing" in fault)]
            paths |= {"a resumed search"} if part.interrupted else set()
        if keywords.get("within") is not None:
            wrong += near_best.faults(case, result)
        fits = [fit for first in [result.best, *result.path] for fit in first.top or [first]]
        statuses = [
            ROUNDED if is_held_back_by_rounding(fit, keywords) else fit.status for fit in fits
        ]
    if unproved := set(statuses) - {"optimal", "no model permitted", ROUNDED}:
        wrong.append(f"not proved: {unproved}")
    lines = [f"{family}, seed {seed}, {keywords}: {fault}" for fault in wrong]
    return keywords["solver"], [*statuses, *(f"ran {path}" for path in paths)], lines
