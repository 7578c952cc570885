"""t and F tests. They hold only for a model that was chosen without looking at the response."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc, stdtr, stdtrit

from bestsubset.linalg.least_squares import LeastSquares
from bestsubset.linalg.observations import Floats, Observations


class FTest(NamedTuple):
    """`f` and `p` are NaN where either count of degrees of freedom is 0."""

    f: float
    df: int
    df_residual: int
    p: float


class TTests(NamedTuple):
    """The intercept, if there is one, and then each column; NaN where not identifiable."""

    estimate: Floats
    std_error: Floats
    t: Floats
    p: Floats
    low: Floats
    high: Floats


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


def t_tests(fit: LeastSquares, data: Observations, level: float = 0.95) -> TTests:
    """Two-sided tests of each coefficient against 0, and intervals of confidence `level`."""
    estimate = fit.coefficients
    spread = np.full(len(estimate), np.nan)  # variances, for errors of variance 1
    spread[fit.kept] = np.square(fit.inverse_factor).sum(axis=1)
    spread[~fit.identifiable] = np.nan
    if data.intercept:
        at_origin = np.square(fit.means[fit.kept] @ fit.inverse_factor).sum()
        estimate = np.append(fit.intercept, estimate)
        spread = np.append(1 / (data.rows * data.mean_weight) + at_origin, spread)
    freedom = data.rows - fit.rank
    variance = max(fit.rss, data.exact_rss) / freedom if freedom > 0 else np.nan
    std_error = np.sqrt(variance * spread)
    t = estimate / std_error
    reach = stdtrit(freedom, (1 + level) / 2) * std_error
    p = 2 * stdtr(freedom, -np.abs(t))
    return TTests(estimate, std_error, t, p, estimate - reach, estimate + reach)
