"""The campaign's problems for the cutting planes: those of other families, as if they were large.

A wrong cut seldom changes the answer, so brute force also checks each cut and each floor.
"""

import itertools
import math
from functools import partial

import numpy as np

import bestsubset as bs
from bestsubset.presolve import covers, cuts, fixing
from bestsubset.search.tuning import TUNING
from bestsubset.solvers.mip import prover
from tests.campaign import families, likelihoods, near_best
from tests.selection.samples import every_model, random_candidates
from tests.solvers.mip.checks import INSTALLED
from tests.support import oracle
from tests.support.problems import NASTY, ORDINARY

SOLVERS = {"highs": 0.7, "glpk": 0.1, "cbc": 0.06, "gurobi": 0.08, "scip": 0.06}


def _nothing_settled(relaxation, *_):
    return np.zeros((2, len(relaxation.order)), bool)


RAISING_THE_FLOOR = (
    (TUNING, "few_cuts", -1),
    (TUNING, "step_seconds", 1e3),
    (TUNING, "step_seconds_near_proof", 1e3),
    (TUNING, "step_share_of_cuts", 20),
)
# Each group of settings, and the share of the problems that get it.
SETTINGS = (
    (0.3, ((TUNING, "triple_lifting_columns", 0),)),
    (0.15, ((TUNING, "affordable_cover_work", 0),)),
    (0.3, ((TUNING, "cheap_cover_work", 0), (TUNING, "few_cover_columns", 0))),
    (0.5, ((TUNING, "dense_cut_terms", 0), (TUNING, "leading_cut_terms", 2))),
    (0.3, ((TUNING, "dual_columns", 3),)),
    (0.3, ((TUNING, "very_wide_work", 0),)),
    (0.4, ((fixing, "_probe", _nothing_settled),)),
    (0.4, ((fixing, "_too_costly_to_drop", lambda left, _: np.zeros(len(left.terms), bool)),)),
    (
        0.1,
        (
            (TUNING, "walk_patience", 1),
            (TUNING, "walk_patience_per_cut", 0),
            (TUNING, "walk_steps", 1),
        ),
    ),
    (0.2, ((TUNING, "first_cuts", 2), (TUNING, "cuts_per_round", 10))),
    (0.15, RAISING_THE_FLOOR),
)


def _squared(seed):
    rng, kinds = np.random.default_rng([seed, 16]), ORDINARY + NASTY
    kind, terms = str(rng.choice(kinds)), int(rng.integers(7, 11))
    candidates = random_candidates(seed, kind, rng.random() < 0.5, terms=terms)
    terms, ridge = len(candidates.terms), float(rng.choice([0, 0, 0, 1e-12, 1e-5, 0.1]))
    keywords = {"ridge": ridge, "nbest": int(rng.choice([1, 1, 4]))}
    if ridge or rng.random() < 0.7:
        keywords["size"] = int(rng.integers(1, terms))
    else:
        keywords |= {"max_size": terms, "criterion": str(rng.choice(["aic", "bic", "cp"]))}
        keywords["variance"] = float(np.var(candidates.data.y)) / 10
    return families.Case(candidates, keywords, every_model(candidates, ridge))


def _uneven_bounds(seed):
    """Intervals from a point to nearly the whole line. A forced term's may lack 0."""
    rng = np.random.default_rng([seed, 17])
    rows, size = int(rng.choice([7, 12, 40])), int(rng.integers(2, 5))
    x = rng.normal(size=(rows, 9)) + rng.choice([0, 1]) * rng.normal(size=(rows, 1))
    y = x @ (rng.normal(size=9) * (rng.random(9) < 0.5)) + rng.normal(size=rows)
    x[:, 8] = x[:, 7] if rng.random() < 0.5 else x[:, 8]
    huge = 10 ** rng.uniform(6, 18)
    choices = [(-1, 1), (-0.3, 0.6), (0, 1), (-1, 0), (0, 0), (-huge, huge), (0, huge)]
    lower, upper = np.array(choices, float)[rng.integers(7, size=9)].T
    if is_forced := bool(rng.random() < 0.3):
        lower[0], upper[0] = 0.5, rng.choice([0.6, 3, math.inf])
    candidates = bs.CandidateSet(x, y, include=["x0"] * is_forced, intercept=rng.random() < 0.8)
    ridge = float(rng.choice([0, 0, 1e-15, 0.1]))
    keywords = {"size": size, "ridge": ridge, "nbest": int(rng.choice([1, 3]))}
    keywords["bounds"] = {f"x{j}": (lower[j], upper[j]) for j in range(9)}
    # SciPy takes no interval of a single point, and loses its digits in a huge one.
    limits = np.where(lower < -1e5, -np.inf, lower), np.where(upper > 1e5, np.inf, upper)
    models = []
    for support in itertools.combinations(range(9), size):
        if support[0] == 0 or not is_forced:
            moving = [term for term in support if lower[term] < upper[term]]
            value = families.bounded_objective(candidates, moving, *limits, ridge)
            models.append(oracle.Model(support, value, None))
    return families.Case(candidates, keywords, {size: sorted(models, key=lambda m: m.objective)})


def _dependences(seed):
    """One size: a criterion has too many strata here to be quick."""
    case, size = families.dependences(seed), 2 + seed % 5
    return families.Case(case.candidates, {"size": size, "nbest": 1 + seed % 2}, case.models)


SOURCES = (
    *(_squared,) * 3,
    *(_uneven_bounds,) * 2,
    *(families.FAMILIES[name] for name in ("boxes", "absolute", "constraints", "weights")),
    *(families.FAMILIES[name] for name in ("bounds", "offsets")),
    _dependences,
    *(partial(likelihoods.problem, name, solver="highs") for name in ("binomial", "poisson")),
    partial(near_best.problem, solver="highs"),
)


def _auditing(case, wrong):
    """Settings under which each cut and each floor is checked as it is made."""
    data, every = case.candidates.data, list(itertools.chain(*case.models.values()))
    rounding = case.floor or data.exact_rss
    if case.keywords.get("loss") == "absolute":
        rounding = math.sqrt(rounding * data.rows * data.mean_weight)

    def under(cutoff):
        return [m.support for m in every if m.objective * (1 + 1e-6) + rounding < cutoff]

    def best_cut(self, model, cutoff, unchecked=cuts.Cuts._best_cut):
        weights, left = unchecked(self, model, cutoff), self.subproblem
        if weights is not None and self._pool:  # without one, a cut may hold only within a box
            for support in under(cutoff):
                own = np.isin(left.terms, support)
                if set(support) <= set(left.support(own)) and weights[own].sum() < covers.WHOLE:
                    wrong.append(f"a cut at {cutoff} loses {support}")
        return weights

    def checking_the_floor(step):
        def checked(self, *arguments):
            result, stratum = step(self, *arguments), self.stratum
            whole, offered = stratum.restrict(self._whole), stratum.search.incumbents._evaluations
            for support in under(min(self._floor, stratum.cutoff())):
                rows = whole.rules @ np.isin(whole.terms, support)
                belongs = np.all((whole.lower - 1e-9 <= rows) & (rows <= whole.upper + 1e-9))
                if len(support) == stratum.size and belongs and support not in offered:
                    wrong.append(f"the floor {self._floor} passes over {support}")
            return result

        return checked

    return (
        (cuts.Cuts, "_best_cut", best_cut),
        *(
            (prover.Prover, name, checking_the_floor(getattr(prover.Prover, name)))
            for name in ("_advance", "_raise_floor")
        ),
    )


def problem(seed):
    rng, wrong = np.random.default_rng([seed, 15]), []
    case = SOURCES[seed % len(SOURCES)](seed // len(SOURCES) + 1000 * (seed % len(SOURCES)))
    solver = str(rng.choice(list(SOLVERS), p=list(SOLVERS.values())))
    keywords = case.keywords | {"solver": solver if INSTALLED[solver] else "highs"}
    keywords |= {"warm_start": False, "threads": int(rng.choice([1, 1, 3])), "time_limit": 30}
    if rng.random() < 0.8:
        keywords["formulation"] = "cutting_planes"
    elif case.candidates.family == "gaussian" and "constraints" not in keywords:
        is_absolute = keywords.get("loss") == "absolute"
        keywords["formulation"] = "absolute" if is_absolute else "normal_equations"
    settings = [each for share, group in SETTINGS if rng.random() < share for each in group]

    def check(fit):
        yield from case.check(fit)
        yield from wrong[:3]

    settings += _auditing(case, wrong)
    return case._replace(keywords=keywords, settings=tuple(settings), check=check)
