"""The campaign's problems with an absorbed factor. Brute force fits its dummies."""

from contextlib import suppress
from unittest import mock

import numpy as np
import pandas as pd
from scipy import special

import bestsubset as bs
from bestsubset.criteria.definitions import CRITERIA, LIKELIHOOD_CRITERIA
from bestsubset.design.coding import model_matrix
from bestsubset.search import tuning
from bestsubset.solvers import bnb
from bestsubset.solvers.bnb.glm import minorant
from bestsubset.solvers.bnb.tuning import TUNING
from tests.campaign import likelihoods, long_runs
from tests.campaign.families import Case
from tests.selection.samples import every_model
from tests.support import code_paths

_MOST_DUMMIES = 4
_FAMILIES = ("gaussian", "binomial", "gaussian", "poisson")
_COLUMNS = ("plain", "constant", "aliased", "copy", "nested", "crossed", "in a level", "slopes")
_COLUMNS += ("rounded",)


def draw(rng, family, is_tall):
    """A table with the factor `g`, its response, and keywords of `CandidateSet`.

    With `is_tall`, each row has many events, so that a sum of squares can bound the deviance.
    """
    levels, terms = int(rng.integers(6, 13)), int(rng.integers(3, 6))
    counts = rng.choice([1, 1, 2, 3, 6, 12], levels) + 2 * (np.arange(levels) < 5)
    codes = rng.permutation(np.repeat(np.arange(levels), counts))
    rows, between = len(codes), rng.choice([0, 1, 3]) * rng.normal(size=(levels, terms))
    x = rng.normal(size=(rows, terms)) + rng.choice([0, 2]) * rng.normal(size=(rows, 1))
    x = np.round((x + between[codes]) * 2.0**18) / 2.0**20  # so that sums are exact
    eta = x @ (rng.normal(size=terms) * (rng.random(terms) < 0.6)) * (0.2 if is_tall else 2)
    eta += rng.choice([0, 0.3, 1.5]) * rng.normal(size=levels)[codes]
    keywords, trials = {"intercept": bool(rng.random() < 0.8)}, np.ones(rows, int)
    if rng.random() < 0.25:
        keywords["offset"] = rng.normal(size=rows)
        eta += keywords["offset"]
    if is_tall or rng.random() < 0.3:
        trials = rng.integers(1, 5, rows) * (rng.choice([30, 200]) if is_tall else 1)
        keywords["weights"] = trials * (rng.random(rows) > rng.choice([0, 0.1])).astype(float)
    y = eta + rng.choice([0.1, 1]) * rng.normal(size=rows)
    if family == "binomial":
        y = rng.binomial(trials, special.expit(eta)) / trials
    if family == "poisson":
        y = rng.poisson(trials * np.exp(np.minimum(eta, 6))) / trials
    if family != "gaussian" and rng.random() < 0.4:
        y[codes == rng.integers(levels)] = rng.integers(2)

    table, level = pd.DataFrame(x).add_prefix("t"), rng.integers(8, size=levels)[codes]
    kind = rng.choice(_COLUMNS) if not is_tall or rng.random() < 0.3 else rng.choice(_COLUMNS[:2])
    table["t0"] = {
        "constant": level,
        "rounded": level / 7 + x[:, 1] - x[:, 1],
        "aliased": x[:, 1] + level,
        "copy": x[:, 1],
        "nested": pd.Categorical(codes // 2),
        "crossed": pd.Categorical(rng.permutation(rows) % 5),
        "in a level": x[:, 0] * (codes == 0),
    }.get(kind, x[:, 0])
    if rng.random() < 0.15:
        table.loc[rng.integers(rows), "t2"] = np.nan
    keywords["include"] = ["t0"] * (rng.random() < 0.2)
    if rng.random() < 0.2:
        rules = [bs.requires("t0", "t1"), bs.at_most(1, ["t1", "t2"]), bs.together(["t0", "t2"])]
        keywords["rules"] = [rules[rng.integers(3)]]
    table.insert(int(rng.integers(terms + 1)), "g", pd.Categorical(codes))
    if kind == "slopes":
        keywords["formula"] = f"y ~ {int(keywords.pop('intercept'))} + g * t0 + t1 + t2"
    return table.assign(y=y), keywords


def problem(is_forced, seed):
    """The factor is forced in, or else the search has a branch with it and one without."""
    rng, family = np.random.default_rng([seed, 15, is_forced]), _FAMILIES[seed % len(_FAMILIES)]
    is_tall = family != "gaussian" and rng.random() < 0.5
    table, own = draw(rng, family, is_tall)
    own["include"] += ["g"] * is_forced
    own["strata"] = ""  # small levels stay a term
    dense = bs.CandidateSet(table, "y", family=family, **own)
    with mock.patch.object(model_matrix, "MOST_DUMMIES", _MOST_DUMMIES):
        absorbed = bs.CandidateSet(table, "y", family=family, **own)

    terms, threads = len(dense.terms), int(rng.choice([1, 1, 1, 3]))
    # A sum of squares is tried only once there is a model to beat.
    keywords = {"solver": "bnb", "threads": threads, "warm_start": is_tall or rng.random() < 0.1}
    keywords["nbest"] = int(rng.choice([1, 1, 3]))
    if family == "gaussian":
        models, names, floor = every_model(dense), CRITERIA, 0.0
        keywords["variance"] = float(np.var(dense.data.y)) / 10
        keywords["solver"] = "highs" if is_forced and rng.random() < 0.1 else "bnb"
    else:
        models, names = (
            likelihoods.every_model(dense, family, range(terms + 1)),
            LIKELIHOOD_CRITERIA,
        )
        keywords["dispersion"], floor = 1.0, 1e-9 * dense.data.row_weights @ (1 + dense.data.y)
    every = [model for of_a_size in models.values() for model in of_a_size]
    ranked = None
    if rng.random() < 0.25:
        keywords["size"] = int(rng.choice(list(models)))
    else:
        keywords |= {"criterion": str(rng.choice(names)), "max_size": terms}
        if family != "gaussian":
            ranked = likelihoods.ranked_values(dense, family, models, keywords["criterion"])
        is_exact = min(model.objective for model in every) <= dense.data.exact_rss
        if is_forced and keywords["nbest"] == 1 and not is_exact and rng.random() < 0.4:
            keywords["within"] = 0.06 if keywords["criterion"] == "adj_r2" else 6.0

    lower_problems = []

    def recorded(search, highest):
        if (lower := minorant.minorant(search, highest)) and lower.data.absorbed:
            lower_problems.append((lower, highest))
        return lower

    def check(fit):
        """Its rank and coefficients are those of the dummies, and every minorant lies low."""
        truth = next(model for model in every if model.support == fit.support)
        if fit.rank != truth.rank:
            yield f"{fit.terms}: the rank is {truth.rank}, not {fit.rank}"
        reached = _loss(dense, fit.coefficients)
        if not getattr(fit, "separated", ()) and abs(reached - truth.objective) > 1e-7 * (
            1 + reached
        ):
            yield f"{fit.terms}: the coefficients reach {reached}, not {truth.objective}"
        for lower, highest in lower_problems:
            for model in every:
                if model.objective > highest or lower.rules.broken(model.support):
                    continue
                if (rss := lower.least_squares(model.support).rss) > model.objective + floor:
                    yield f"the sum of squares {rss} is above the deviance of {model}"

    is_stopped = keywords["solver"] == "bnb" and rng.random() < 0.3

    def calls(_, keywords):
        if is_stopped and is_forced:
            yield from long_runs.stopped_and_resumed(seed, absorbed, keywords)
            return
        for steps in (1, 3, 9) if is_stopped else ():  # a checkpoint would need the dummies
            with long_runs.interrupting_after(steps), suppress(KeyboardInterrupt):
                yield bs.select(absorbed, **keywords)
        yield bs.select(absorbed, **keywords)

    settings = code_paths.SHORT_SLICES * is_stopped
    if rng.random() < 0.3:  # the first branch runs out of time, and is taken up again
        settings += ((tuning.TUNING, "first_branch_share", 0.0),)
    settings += ((bnb.run, "minorant", recorded), (TUNING, "absorbed_minorant_terms", 0))
    settings += code_paths.SHARING * (threads > 1)
    return Case(dense, keywords, models, settings, check, ranked, floor, calls)


def _loss(dense, coefficients):
    data = dense.data
    slopes = [coefficients.get(name, 0.0) for name in dense.column_names]
    eta = data.x @ slopes + coefficients.get("(Intercept)", 0.0) + data.row_offsets
    if dense.family == "gaussian":
        return data.row_weights @ np.square(data.y - eta)
    return likelihoods.deviance(dense.family, data.y, data.row_weights, eta)
