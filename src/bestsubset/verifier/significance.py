"""The tests of a model whose terms were named without looking at the response."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.special import chdtrc, fdtrc, stdtr, stdtrit

from bestsubset.criteria.scale import Scale
from bestsubset.design.candidate_set import CandidateSet
from bestsubset.design.coding.model_matrix import INTERCEPT
from bestsubset.design.spreads import ratios_of, standard_deviations
from bestsubset.errors import InputError
from bestsubset.keywords import check_choice, check_share
from bestsubset.linalg.compression import Compressed, compress
from bestsubset.linalg.least_squares import Estimate, LeastSquares, fit_compressed
from bestsubset.linalg.observations import Flags, Floats, Ints, Observations
from bestsubset.results.records import JointTest, Record, Tests, plain
from bestsubset.results.uncertainty import error_variance
from bestsubset.search.problem import Problem, Support
from bestsubset.verifier.profile import ProfileVerifier
from bestsubset.verifier.refit import Verifier
from bestsubset.verifier.sandwich import Sandwich


class FTest(NamedTuple):
    """`f` and `p` are NaN where either count of degrees of freedom is 0."""

    f: float
    df: int
    df_residual: int
    p: float


class RatioTest(NamedTuple):
    """`chi2` is the fall in deviance over the dispersion; with `p`, it is NaN where `df` is 0.

    Where the dispersion was estimated, `p` comes from the F distribution, as in R's quasi-families.
    """

    chi2: float
    df: int
    p: float


Test = FTest | RatioTest


def joint_test(
    problem: Problem, scale: Scale, small: tuple[float, int], large: tuple[float, int]
) -> Test:
    """The F test or, in a family, the likelihood-ratio test. Each model is (deviance, rank)."""
    if problem.family:
        return _ratio_test(*small, *large, scale)
    return f_test(*small, *large, problem.data)


def _ratio_test(
    small: float, rank_small: int, large: float, rank_large: int, scale: Scale
) -> RatioTest:
    """The likelihood-ratio test of two nested models with these deviances."""
    df, chi2 = int(rank_large - rank_small), scale.chi_squared(max(float(small - large), 0.0))
    if df <= 0:
        return RatioTest(math.nan, df, math.nan)
    known = math.isinf(scale.df)
    p = chdtrc(df, chi2) if known else fdtrc(df, scale.df, chi2 / df)
    return RatioTest(chi2, df, float(p))


def f_test(
    rss_small: float, rank_small: int, rss_large: float, rank_large: int, data: Observations
) -> FTest:
    """The F test of two nested models. Gains within an exact fit count as none."""
    df, df_residual = int(rank_large - rank_small), int(data.cases - rank_large)
    if df <= 0 or df_residual <= 0:
        return FTest(math.nan, df, df_residual, math.nan)
    left = max(float(rss_large), data.exact_rss)
    f = (max(float(rss_small) - left, 0.0) / df) / (left / df_residual)
    return FTest(f, df, df_residual, float(fdtrc(df, df_residual, f)))


def asks_for_robust(std_errors: str | None, candidates: CandidateSet, default: bool) -> bool:
    """Check the keyword `std_errors`. The default is for rows that leave a choice."""
    is_needed = candidates.dependence.needs_robust_errors
    if std_errors is None:
        return is_needed or (default and not candidates.dependence.is_random)
    check_choice("std_errors", std_errors, ("robust", "classical"))
    if std_errors == "robust" and candidates.dependence.is_random:
        raise InputError.of(
            "With a random intercept, the standard errors are the model's own. For clustered ones, "
            "give the groups as `groups`."
        )
    if std_errors == "classical" and is_needed:
        raise InputError.of(
            "Classical errors need a simple random sample of independent rows, so they do not go "
            "with `groups`, `order_by` or `survey_weights`."
        )
    return std_errors == "robust"


def model_tests(
    verifier: Verifier, support: Support, level: float = 0.95, robust: bool = False
) -> Tests:
    """Wald tests and intervals for the columns; joint tests for each term, and for all.

    They allow for unequal variances if `robust`, and always under groups, times or survey weights.
    """
    level, problem, data = check_share("level", level), verifier.problem, verifier.data
    columns = problem.columns(support)
    compressed = compress(data, columns)
    fit = fit_compressed(compressed, columns)
    tests: list[Test]
    sandwich, kind = None, "classical"
    if robust or verifier.candidates.dependence.needs_robust_errors:
        sandwich = Sandwich(verifier, compressed, fit, support)
        kind = "robust" if verifier.candidates.dependence.clusters is None else "clustered"
        tests = [_sandwich_test(sandwich, problem.owners[columns] == term) for term in support]
        overall = _sandwich_test(sandwich, np.ones(len(columns), bool))
    elif problem.family or data.random or not data.structure.is_dense:
        smaller = [*(tuple(t for t in support if t != term) for term in support), ()]
        tests = [_refitted_test(verifier, small, support) for small in smaller]
        overall = tests.pop()
    else:
        tests = [_partial_test(compressed, fit, problem.owners[columns] == t) for t in support]
        overall = f_test(data.total, data.intercept, fit.rss, fit.rank, data)
    return plain(
        {
            "level": level,
            "std_errors": kind,
            "coefficients": _wald_tests(verifier, compressed, fit, support, level, sandwich),
            "terms": [
                {"name": problem.names[term], **test._asdict()}
                for term, test in zip(support, tests, strict=True)
                if sandwich is None or data.structure.has_slope(problem.columns([term])).all()
            ],
            "overall": None if math.isnan(overall.p) else overall,
        }
    )


def nested_test(
    verifier: Verifier, small: Support, large: Support, robust: bool = False
) -> JointTest:
    """The F or likelihood-ratio test of the terms that `large` adds to `small`."""
    if extra := [verifier.problem.names[term] for term in small if term not in large]:
        raise InputError(f"The models are not nested: only the smaller one has {extra}.")
    less, more = verifier.fits([small, large])
    figures = (less.deviance, less.rank), (more.deviance, more.rank)
    test = joint_test(verifier.problem, verifier.scale, *figures)
    if isinstance(verifier, ProfileVerifier):
        test = _refitted_test(verifier, small, large)
    if robust or verifier.candidates.dependence.needs_robust_errors:
        sandwich, owners = _sandwich_of(verifier, large)
        test = _sandwich_test(sandwich, ~np.isin(owners, small))
    return plain({**test._asdict(), "against": less.terms})


def robust_tests(verifier: Verifier, support: Support, terms: Sequence[int]) -> list[Test]:
    """Wald's test of each of these terms of a model, given its others."""
    sandwich, owners = _sandwich_of(verifier, support)
    return [_sandwich_test(sandwich, owners == term) for term in terms]


def _sandwich_of(verifier: Verifier, support: Support) -> tuple[Sandwich, Ints]:
    """A model's robust covariance, and the term of each of its columns."""
    columns = verifier.problem.columns(support)
    compressed = compress(verifier.data, columns)
    fit = fit_compressed(compressed, columns)
    return Sandwich(verifier, compressed, fit, support), verifier.problem.owners[columns]


def _sandwich_test(sandwich: Sandwich, own: Flags) -> Test:
    """Wald's test that these columns' coefficients are all 0."""
    (chi2, df), freedom = sandwich.wald(own), sandwich.freedom
    if math.isinf(freedom):
        return RatioTest(chi2, df, float(chdtrc(df, chi2)))
    # Hotelling's T²: a covariance from few clusters is noisy, the more so the larger it is.
    left = max(int(freedom) - max(df - 1, 0) * sandwich.is_cluster_jackknife, 0)
    f = chi2 / df * left / freedom if df and left else math.nan
    return FTest(f, df, left, float(fdtrc(df, left, f)))


def _wald_tests(
    verifier: Verifier,
    compressed: Compressed,
    fit: LeastSquares,
    support: Support,
    level: float,
    sandwich: Sandwich | None,
) -> list[Record]:
    """Two-sided tests of each coefficient against 0, and intervals; NaN where not identifiable."""
    problem, data, known = verifier.problem, verifier.data, verifier.candidates.layout.column_names
    names = [known[column] for column in fit.columns.tolist()]
    if data.intercept:
        names.insert(0, INTERCEPT)
    equation: Estimate
    family = problem.family
    if sandwich is not None:
        equation, spread = sandwich.equation, sandwich.variances()
        variance, freedom = 1.0, sandwich.freedom
    else:
        equation = problem.finite_plain_fit(support) if family else fit
        spread = problem.linearised(equation, compressed).variances
        variance, freedom = error_variance(verifier.candidates, verifier.scale, fit.rss, fit.rank)
    own_df = _freedom_in_groups(verifier, fit, freedom)
    df = freedom if own_df is None else own_df
    spread[np.isin(names, verifier.not_identifiable(compressed, fit))] = np.nan
    # The effects of a structure take the place of the intercept, and none of them is listed.
    is_listed = np.append(
        np.full(int(data.intercept), data.structure.is_dense), data.structure.has_slope(fit.columns)
    )
    spread[~is_listed] = np.nan
    estimate = data.with_intercept(equation.intercept, equation.coefficients)
    std_error = np.sqrt(variance * spread)
    reach, t = stdtrit(df, (1 + level) / 2) * std_error, estimate / std_error
    table = {
        "name": names,
        "estimate": estimate,
        "std_error": std_error,
        "z" if own_df is None and math.isinf(freedom) else "t": t,
        **({} if own_df is None else {"df": own_df}),
        "p": 2 * stdtr(df, -np.abs(t)),
        "low": estimate - reach,
        "high": estimate + reach,
    }
    if family:
        sds = standard_deviations(verifier.candidates, [problem.names[term] for term in support])
        limits = [estimate, estimate - reach, estimate + reach]
        table |= ratios_of(limits, [sds.get(name, np.nan) for name in names])
    rows = [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]
    return list(itertools.compress(rows, is_listed))


def _freedom_in_groups(verifier: Verifier, fit: LeastSquares, freedom: float) -> Floats | None:
    """With a random intercept, each coefficient's degrees of freedom, as R's nlme counts them.

    The groups alone inform the intercept, and a column that is constant within them.
    """
    data = verifier.candidates.data
    if data.random is None:
        return None
    first = np.ones(int(data.intercept), bool)
    is_between = np.append(first, data.random.are_between(data.x[:, fit.columns]))
    between = data.random.groups - np.count_nonzero(is_between & np.append(first, fit.kept))
    within = freedom if verifier.problem.family else freedom - between
    df = np.where(is_between, between, within)
    return np.where(df > 0, df, np.nan)


def _refitted_test(verifier: Verifier, small: Support, large: Support) -> Test:
    problem = verifier.problem

    def figures(support: Support) -> tuple[float, int]:
        lacks_factor = problem.data.structure.has_slope(problem.columns(support)).all()
        own = problem.raw if lacks_factor else problem
        fit = own.least_squares(support)
        if isinstance(verifier, ProfileVerifier):
            return -2 * verifier.profile.log_likelihood(support), fit.rank
        deviance = own.maximum_likelihood(support).objective if own.family else fit.rss
        return deviance, fit.rank

    if isinstance(verifier, ProfileVerifier):
        return _ratio_test(*figures(small), *figures(large), verifier.scale)
    return joint_test(problem, verifier.scale, figures(small), figures(large))


def _partial_test(compressed: Compressed, fit: LeastSquares, own: Flags) -> FTest:
    if not fit.identifiable[own].all():
        # The other columns span a lone aliased one.
        without = fit if own.sum() == 1 else fit_compressed(compressed, fit.columns[~own])
        return f_test(without.rss, without.rank, fit.rss, fit.rank, compressed.data)
    # Dropping the columns costs b'(UU')⁻¹b, over their own rows of U: no refit is needed.
    factor = np.linalg.qr(fit.inverse_factor[own[fit.kept]].T, mode="r")
    cost = np.square(lapack.dtrtrs(factor, fit.coefficients[own], trans=1)[0]).sum()
    return f_test(fit.rss + cost, fit.rank - int(own.sum()), fit.rss, fit.rank, compressed.data)
