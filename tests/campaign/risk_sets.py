"""The campaign's Cox and conditional logistic problems, and a brute force from the definitions."""

import itertools
import math
from importlib.util import find_spec

import numpy as np
import pandas as pd
from scipy import linalg, special
from scipy.optimize import lsq_linear

import bestsubset as bs
from tests.campaign.families import Case
from tests.support import code_paths, oracle

KINDS = ("plain", "monotone", "rare", "aliased", "near_copies", "offsets", "weights", "wide")


class Choices:
    """−ln(likelihood) is Σ count × ln Σ_options share × exp(option @ η), less observed @ η."""

    def __init__(self, choices, observed):
        self.counts = np.array([count for count, _, _ in choices])
        most = max(len(shares) for _, shares, _ in choices)
        self.options = np.zeros((len(choices), most, len(observed)))
        self.log_shares = np.full((len(choices), most), -np.inf)
        for place, (_, shares, options) in enumerate(choices):
            self.options[place, : len(shares)] = options
            self.log_shares[place, : len(shares)] = np.log(shares)
        self.observed = observed

    def value(self, eta):
        """−2 ln(likelihood)."""
        totals = np.logaddexp.reduce(self.log_shares + self.options @ eta, axis=1)
        return 2 * (self.counts @ totals - self.observed @ eta)

    def derivatives(self, eta, design):
        """The gradient of the log-likelihood, and a matrix whose square is the information."""
        chances = special.softmax(self.log_shares + self.options @ eta, axis=1)
        values = self.options @ design
        means = np.einsum("co,cop->cp", chances, values)
        root = (values - means[:, None]) * np.sqrt(self.counts[:, None] * chances)[..., None]
        return self.observed @ design - self.counts @ means, root.reshape(-1, design.shape[1])


def efron(times, events, strata, weights):
    """Cox's likelihood, and the least that −2 ln of it can be."""
    choices, rows, least = [], np.eye(len(times)), 0.0
    for stratum, time in set(zip(strata[events == 1], times[events == 1], strict=True)):
        at_risk = (strata == stratum) & (times >= time)
        tied = at_risk & (times == time) & (events == 1)
        for gone in range(tied.sum()):
            shares = weights * (1 - tied * gone / tied.sum())
            choices.append((weights[tied].mean(), shares[at_risk], rows[at_risk]))
            least += 2 * weights[tied].mean() * math.log(shares[tied].sum())
    return Choices(choices, weights * events), least


def conditional(cases, strata):
    """Each set's options are all the ways to place its cases."""
    choices, rows = [], np.eye(len(cases))
    for stratum in np.unique(strata):
        own = np.flatnonzero(strata == stratum)
        ways = [
            rows[list(way)].sum(axis=0) for way in itertools.combinations(own, cases[own].sum())
        ]
        choices.append((1.0, np.ones(len(ways)), ways))
    return Choices(choices, cases.astype(float)), 0.0


def infimum(choices, offset, design, penalty, limits=None):
    """By Levenberg's method. `penalty` @ β adds its square."""

    def value(beta):
        return choices.value(offset + design @ beta) + np.square(penalty @ beta).sum()

    beta, damping = np.zeros(design.shape[1]), 1e-2
    best = value(beta)
    for _ in range(1000 if len(beta) else 0):
        slope, root = choices.derivatives(offset + design @ beta, design)
        factor = np.linalg.qr(np.vstack([root, penalty, damping * np.eye(len(beta))]), mode="r")
        target = linalg.solve_triangular(factor, slope - penalty.T @ penalty @ beta, trans=1)
        if limits is None:
            step = linalg.solve_triangular(factor, target)
        else:
            size = np.abs(factor).max()  # its tolerance is absolute
            step = lsq_linear(
                factor / size, target / size, tuple(limits - beta), "bvls", tol=1e-15
            ).x
        trials = (beta + step / 3**k for k in range(25))
        found = next(((v, b) for b in trials if (v := value(b)) < best), (best, beta))
        gain, (best, beta) = best - found[0], found
        if gain <= 1e-12 * (abs(best) + 1) and damping < 2e-9:
            break
        damping = max(damping / 10, 1e-9)
    return best


def every_model(candidates, likelihood, compared, sizes, ridge=0.0, bounds=None):
    """{size: its permitted models, best first}. `compared` takes out what a stratum shares."""
    (choices, least), data, starts, models = likelihood, candidates.data.raw, candidates.starts, {}
    x = compared(data.x)
    lengths = np.linalg.norm(x, axis=0)
    lengths[lengths < 1e-12] = np.inf
    x, terms = x / lengths, range(len(starts) - 1)
    for support in itertools.chain(*(itertools.combinations(terms, size) for size in sizes)):
        if candidates.linear_rules.broken(support):
            continue
        blocks = [x[:, starts[term] : starts[term + 1]] for term in support]
        design = np.hstack([x[:, :0], *blocks])
        basis = linalg.orth(design, 1e-11) if design.any() else design[:, :0]
        penalty, limits = np.zeros((0, basis.shape[1])), None
        if ridge or bounds:
            roots = np.sqrt(ridge * data.row_weights)[:, None]
            penalty = linalg.block_diag(*(roots * block for block in blocks))
            columns = [(term, j) for term in support for j in range(starts[term], starts[term + 1])]
            if bounds:
                limits = np.array(
                    [np.multiply(bounds[t], min(lengths[j], 1e9)) for t, j in columns]
                ).T
        used = design if ridge or bounds else basis
        value = infimum(choices, data.row_offsets, used, penalty, limits) - least
        model = oracle.Model(support, max(value, 0.0), basis.shape[1])
        models.setdefault(len(support), []).append(model)
    return {size: sorted(own, key=lambda model: model.objective) for size, own in models.items()}


def draw(rng, family, kind, terms):
    """The candidates, their likelihood, and the function that centres columns within strata."""
    rows = int(rng.integers(8, 14) if kind == "wide" else rng.choice([20, 40]))
    x = rng.normal(size=(rows, terms)) + rng.choice([0, 1, 3]) * rng.normal(size=(rows, 1))
    x = np.round(x * 2.0**20) / 2.0**20  # so that sums are exact
    strength = 6.0 if kind == "monotone" else rng.choice([0.2, 0.7])
    eta = x @ (rng.normal(size=terms) * (rng.random(terms) < 0.5)) * strength
    keywords, weights = {}, np.ones(rows)
    if kind == "offsets" or rng.random() < 0.15:
        far = (rng.random(rows) < 0.2) * rng.choice([-30, 8, 15]) * (kind == "offsets")
        keywords["offset"] = rng.normal(size=rows) + far
    if family == "cox":
        strata = np.arange(rows) % rng.choice([1, 1, 2, 4])
        times = (rng.gumbel(size=rows) - eta).argsort().argsort() // rng.choice([1, 1, 3, 6]) + 1.0
        y = (rng.random(rows) < rng.choice([0.4, 0.7, 1.0])).astype(int)
        y[np.flatnonzero(strata == 0)[times[strata == 0].argsort()[:2]]] = 1
        if kind == "weights":
            keywords["weights"] = weights = rng.choice([3, 100]) ** rng.uniform(-1, 1, rows)
        response, likelihood = times, efron(times, y, strata, weights)
        keywords["event"] = y
        is_compared = np.array(
            [(y & (strata == s) & (times <= t)).any() for s, t in zip(strata, times, strict=True)]
        )
    else:
        strata = np.arange(rows) // rng.choice([2, 3, 5])
        y = (eta + rng.logistic(size=rows) > rng.choice([0, 1])).astype(int)
        y[:2], y[-2:] = (0, 1), (1, 0)
        response, likelihood = y, conditional(y, strata)
        is_compared = np.array([np.ptp(y[strata == stratum]) > 0 for stratum in strata])

    def compared(columns):
        same = (strata[:, None] == strata) * is_compared * weights
        means = same @ columns / np.maximum(same.sum(axis=1), 1e-300)[:, None]
        return (columns - means) * is_compared[:, None]

    a, b, c = rng.choice(terms, 3, replace=False)
    if kind == "monotone":
        x[:, a] = np.abs(x[:, a]) * (y == 0) + rng.choice([0, 1]) * x[:, b] + (np.arange(rows) == 0)
    if kind == "aliased":  # but for what a stratum shares
        x[:, a] = rng.choice([0, 1]) * x[:, b] + rng.choice([0, 1]) * x[:, c] + strata + x[0, a]
        x[:, a] += x[:, b] * (np.ptp(x[:, a]) == 0)
    if kind == "near_copies":
        x[:, a] = x[:, b] + 10 ** rng.uniform(-5, -2) * (rng.normal(size=rows) + y)
    table = pd.DataFrame(x).add_prefix("t")
    if kind == "rare" or (kind != "wide" and rng.random() < 0.25):
        levels = rng.choice(4, rows, p=[0.05, 0.6, 0.3, 0.05] if kind == "rare" else None)
        levels[2:6] = range(4)
        table[f"t{b}"] = pd.Categorical(levels)
    if kind == "rare":
        table[f"t{a}"] = 1.0 * (np.arange(rows) == rng.integers(rows))
    if rng.random() < 0.25:
        a, b, c = rng.choice(table.columns, 3, replace=False)
        rules = [bs.requires(a, b), bs.together([a, c]), bs.at_most(1, [b, c])]
        keywords["rules"] = [rules[rng.integers(3)]]
        keywords["include"] = [a] if rng.random() < 0.3 else []
    if strata.any():
        keywords["strata"] = strata
    return bs.CandidateSet(table, response, **keywords), likelihood, compared


def problem(family, seed):
    rng, kind = np.random.default_rng([seed, *family.encode()]), KINDS[seed % len(KINDS)]
    solver = str(rng.choice(["bnb", "highs", "scip"], p=[0.7, 0.25, 0.05]))
    if solver == "scip" and not find_spec("pyscipopt"):
        solver = "highs"
    candidates, likelihood, compared = draw(rng, family, kind, int(rng.integers(4, 7)))
    terms, threads = len(candidates.terms), int(rng.choice([1, 1, 1, 3])) if solver == "bnb" else 1
    keywords = {"solver": solver, "warm_start": False, "threads": threads, "dispersion": 1.0}
    keywords["nbest"], bounds = int(rng.choice([1, 1, 3])), None
    if rng.random() < 0.2:
        keywords["ridge"] = float(rng.choice([1e-4, 0.01, 0.3]))
    if rng.random() < 0.2:
        choices = [(-0.25, 0.5), (-2, 2), (0, 1), (0, math.inf), (-math.inf, 0)]
        limited = {t: choices[rng.integers(5)] for t in range(terms) if candidates.is_numeric(t)}
        bounds = [limited.get(term, (-math.inf, math.inf)) for term in range(terms)]
        keywords["bounds"] = {candidates.terms[term]: own for term, own in limited.items()}
    is_alone = "ridge" in keywords or bounds or rng.random() < 0.2
    sizes = [int(rng.integers(1, terms))] if is_alone else range(terms + 1)
    ridge, ranked = keywords.get("ridge", 0.0), None
    models = every_model(candidates, likelihood, compared, sizes, ridge, bounds)
    if is_alone:
        keywords["size"] = sizes[0]
    else:
        keywords |= {"max_size": terms, "criterion": str(rng.choice(["aic", "bic"]))}
        events = candidates.data.y.sum()
        price = 2 if keywords["criterion"] == "aic" else math.log(events)
        every = [model for own in models.values() for model in own if model.rank <= events]
        ranked = sorted((math.inf, m.objective + likelihood[1] + price * m.rank) for m in every)
    settings = code_paths.SHARING if threads > 1 else ()
    floor = 1e-8 * candidates.data.row_weights.sum()
    return Case(candidates, keywords, models, settings, ranked=ranked, floor=floor)
