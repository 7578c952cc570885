"""Logistic and Poisson problems on which the perspective bound without ridge is made to run."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import special

import bestsubset as bs
from tests.campaign import likelihoods, long_runs
from tests.campaign.families import Case
from tests.support import code_paths

OWN_KINDS = ("heavy_tails", "rare_events", "nearly_separated", "rare_columns", "dummies", "factors")
OWN_KINDS += ("many_dummies", "pairs")
KINDS = (*OWN_KINDS, "plain", "separated", "aliased", "near_copies", "offsets", "weights", "rare")


def draw(rng, family, kind, terms):
    """A table, its response, and keywords of `CandidateSet`."""
    if kind not in OWN_KINDS:
        return likelihoods.draw(rng, family, kind, terms)
    rows = int(rng.choice([80, 200, 500]))
    x = rng.standard_t(1.5 if kind == "heavy_tails" else 30, size=(rows, terms))
    x += rng.choice([0, 1, 2]) * rng.normal(size=(rows, 1))
    if kind == "rare_columns":
        x[:, :3] = rng.random((rows, 3)) < 0.02
        x[[2, 3, 4], [0, 1, 2]] = 1.0
    if kind == "dummies":
        x[:, :3] = np.eye(3)[rng.permutation(rows) % 3]
    if kind == "many_dummies":  # one set of six, or two sets of three; some levels are rare
        width = int(rng.choice([3, 6]))
        for first in range(0, 6, width):
            levels = rng.choice(width, rows, p=rng.dirichlet(np.ones(width)))
            levels[2 : 2 + width] = rng.permutation(width)
            x[:, first : first + width] = np.eye(width)[levels]
    if kind == "pairs":  # a rare count beside its amount, and heavy tails that nearly add up
        x[:, 0] = rng.random(rows) < rng.choice([0.02, 0.1])
        x[2:5, 0] = 1.0
        x[:, 1] = x[:, 0] * rng.integers(4, 7, rows)
        x[:, 2:4] = rng.standard_t(2, size=(rows, 2))
        x[:, 4] = x[:, 2] + x[:, 3] + rng.choice([0.01, 0.3]) * x[:, 4]
    eta = x @ (rng.normal(size=terms) * (rng.random(terms) < 0.6)) * rng.choice([0.1, 0.4])
    if kind == "nearly_separated":
        eta = 6 * x[:, 0] + eta if family == "binomial" else eta - 5 * np.abs(x[:, 0]) + 2
    eta += {"rare_events": -3.5, "rare_columns": -1.5, "pairs": -1.5}.get(kind, 0.0)
    y = rng.random(rows) < special.expit(eta)
    y = (rng.poisson(np.exp(np.minimum(eta, 6))) if family == "poisson" else y).astype(float)
    y[:2] = 0, 1
    table = pd.DataFrame(x).add_prefix("t")
    if kind == "factors":
        for term, levels in enumerate([3, 4, 6]):
            ranks = np.argsort(np.argsort(x[:, term]))
            table[f"t{term}"] = pd.Categorical(ranks * levels // rows)
    return table, y, {}


def candidates_for(seed):
    rng, kind = np.random.default_rng([seed, 24]), KINDS[seed % len(KINDS)]
    family = ("binomial", "poisson")[seed % 2]
    table, y, own = draw(rng, family, kind, int(rng.integers(6, 8)))
    return rng, family, bs.CandidateSet(table, y, family=family, **own)


def problem(seed):
    rng, family, candidates = candidates_for(seed)
    terms, threads = len(candidates.terms), int(rng.choice([1, 1, 1, 3]))
    keywords = {"solver": "bnb", "warm_start": False, "threads": threads, "dispersion": 1.0}
    keywords["nbest"] = int(rng.choice([1, 1, 3]))
    sizes = [int(rng.integers(2, terms - 1))] if rng.random() < 0.25 else range(terms + 1)
    models, ranked = likelihoods.every_model(candidates, family, sizes), None
    if len(sizes) == 1:
        keywords["size"] = sizes[0]
    else:
        keywords |= {"max_size": terms, "criterion": str(rng.choice(["aic", "bic", "ebic"]))}
        ranked = likelihoods.ranked_values(candidates, family, models, keywords["criterion"])
    settings = code_paths.COUNTING_TERMS + (code_paths.SHARING if threads > 1 else ())
    floor = 1e-9 * candidates.data.row_weights @ (1 + candidates.data.y)
    case = Case(candidates, keywords, models, settings, ranked=ranked, floor=floor)
    if rng.random() < 0.2:
        return case._replace(calls=partial(long_runs.stopped_and_resumed, seed))
    return case
