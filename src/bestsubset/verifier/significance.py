"""The t and F tests of a model whose terms were named without looking at the response."""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.special import fdtrc, stdtr, stdtrit

from bestsubset.errors import InputError
from bestsubset.keywords import check_share
from bestsubset.linalg.compression import Compressed, compress
from bestsubset.linalg.least_squares import LeastSquares, fit_compressed
from bestsubset.linalg.observations import Flags, Observations
from bestsubset.results import INTERCEPT
from bestsubset.results.records import JointTest, Record, Tests, plain
from bestsubset.search.problem import Support
from bestsubset.verifier.likelihood import likelihood_tests, ratio_test
from bestsubset.verifier.refit import Verifier


class FTest(NamedTuple):
    """`f` and `p` are NaN where either count of degrees of freedom is 0."""

    f: float
    df: int
    df_residual: int
    p: float


def f_test(
    rss_small: float, rank_small: int, rss_large: float, rank_large: int, data: Observations
) -> FTest:
    """Does the larger of two nested models fit better? Gains within an exact fit count as none."""
    df, df_residual = int(rank_large - rank_small), int(data.rows - rank_large)
    if df <= 0 or df_residual <= 0:
        return FTest(math.nan, df, df_residual, math.nan)
    left = max(float(rss_large), data.exact_rss)
    f = (max(float(rss_small) - left, 0.0) / df) / (left / df_residual)
    return FTest(f, df, df_residual, float(fdtrc(df, df_residual, f)))


def _t_tests(
    verifier: Verifier, compressed: Compressed, fit: LeastSquares, level: float
) -> list[Record]:
    """Two-sided tests of each coefficient against 0, and intervals; NaN where not identifiable."""
    data, estimate = verifier.data, fit.coefficients
    spread = np.full(len(estimate), np.nan)  # variances, for errors of variance 1
    spread[fit.kept] = np.square(fit.inverse_factor).sum(axis=1)
    spread[~fit.identifiable] = np.nan
    if data.intercept:
        at_origin = np.square(fit.means[fit.kept] @ fit.inverse_factor).sum()
        estimate = np.append(fit.intercept, estimate)
        spread = np.append(1 / (data.rows * data.mean_weight) + at_origin, spread)
        if INTERCEPT in verifier.not_identifiable(compressed, fit):
            spread[0] = np.nan
    freedom = data.rows - fit.rank
    variance = max(fit.rss, data.exact_rss) / freedom if freedom > 0 else np.nan
    std_error = np.sqrt(variance * spread)
    t = estimate / std_error
    reach = stdtrit(freedom, (1 + level) / 2) * std_error
    p = 2 * stdtr(freedom, -np.abs(t))
    names = verifier.names(fit.columns)
    table = names, estimate, std_error, t, p, estimate - reach, estimate + reach
    keys = "name", "estimate", "std_error", "t", "p", "low", "high"
    return [dict(zip(keys, row, strict=True)) for row in zip(*table, strict=True)]


def model_tests(verifier: Verifier, support: Support, level: float = 0.95) -> Tests:
    """t tests, intervals, each term's partial F test and the overall F test."""
    level = check_share("level", level)
    if verifier.problem.family:
        return likelihood_tests(verifier, support, level)
    columns = verifier.problem.columns(support)
    compressed = compress(verifier.data, columns)
    fit = fit_compressed(compressed, columns)
    owners, names = verifier.problem.owners[columns], verifier.problem.names
    terms = [
        {"name": names[term], **_partial_test(compressed, fit, owners == term)._asdict()}
        for term in support
    ]
    overall = f_test(verifier.data.total, verifier.data.intercept, fit.rss, fit.rank, verifier.data)
    return plain(
        {
            "level": level,
            "coefficients": _t_tests(verifier, compressed, fit, level),
            "terms": terms,
            "overall": overall if math.isfinite(overall.f) else None,
        }
    )


def nested_test(verifier: Verifier, small: Support, large: Support) -> JointTest:
    """The F or likelihood-ratio test of the terms that `large` adds to `small`."""
    if extra := [verifier.problem.names[term] for term in small if term not in large]:
        raise InputError(f"The models are not nested: only the smaller one has {extra}.")
    less, more = verifier.fits([small, large])
    figures = (less.deviance, less.rank, more.deviance, more.rank)
    family = verifier.problem.family
    test = ratio_test(*figures, verifier.dispersion) if family else f_test(*figures, verifier.data)
    return plain({**test._asdict(), "against": less.terms})


def _partial_test(compressed: Compressed, fit: LeastSquares, own: Flags) -> FTest:
    if not fit.identifiable[own].all():
        # The other columns span a lone aliased one.
        without = fit if own.sum() == 1 else fit_compressed(compressed, fit.columns[~own])
        return f_test(without.rss, without.rank, fit.rss, fit.rank, compressed.data)
    # Dropping the columns costs b'(UU')⁻¹b, over their own rows of U: no refit is needed.
    factor = np.linalg.qr(fit.inverse_factor[own[fit.kept]].T, mode="r")
    cost = np.square(lapack.dtrtrs(factor, fit.coefficients[own], trans=1)[0]).sum()
    return f_test(fit.rss + cost, fit.rank - int(own.sum()), fit.rss, fit.rank, compressed.data)
