"""The Wald and likelihood-ratio tests of a logistic or Poisson model."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, fdtrc, stdtr, stdtrit

from bestsubset.linalg.compression import compress
from bestsubset.linalg.least_squares import fit_compressed
from bestsubset.losses.newton import Coordinates
from bestsubset.losses.objective import Objective
from bestsubset.results.records import Record, Tests, plain
from bestsubset.search.problem import Support
from bestsubset.verifier.dispersion import Dispersion
from bestsubset.verifier.refit import Verifier


class RatioTest(NamedTuple):
    """`chi2` is the fall in deviance over the dispersion; with `p`, it is NaN where `df` is 0.

    Where the dispersion was estimated, `p` comes from the F distribution, as in R's quasi-families.
    """

    chi2: float
    df: int
    p: float


def ratio_test(
    small: float, rank_small: int, large: float, rank_large: int, dispersion: Dispersion
) -> RatioTest:
    """Does the larger of two nested models, with these deviances, fit better?"""
    df, chi2 = int(rank_large - rank_small), max(float(small - large), 0.0) / dispersion.value
    if df <= 0:
        return RatioTest(math.nan, df, math.nan)
    known = math.isinf(dispersion.df)
    p = chdtrc(df, chi2) if known else fdtrc(df, dispersion.df, chi2 / df)
    return RatioTest(chi2, df, float(p))


def nested_ratio_test(verifier: Verifier, small: Support, large: Support) -> RatioTest:
    problem = verifier.problem
    less, more = (
        (problem.maximum_likelihood(support).objective, problem.least_squares(support).rank)
        for support in (small, large)
    )
    return ratio_test(*less, *more, verifier.dispersion)


def likelihood_tests(verifier: Verifier, support: Support, level: float) -> Tests:
    """Wald tests and intervals for the columns; likelihood-ratio tests for the terms."""
    terms = [
        {
            "name": verifier.problem.names[term],
            **nested_ratio_test(
                verifier, tuple(t for t in support if t != term), support
            )._asdict(),
        }
        for term in support
    ]
    overall = nested_ratio_test(verifier, (), support)
    return plain(
        {
            "level": level,
            "coefficients": _wald_tests(verifier, support, level),
            "terms": terms,
            "overall": overall if overall.df else None,
        }
    )


def _wald_tests(verifier: Verifier, support: Support, level: float) -> list[Record]:
    problem, data, dispersion = verifier.problem, verifier.data, verifier.dispersion
    family, columns = problem.family, problem.columns(support)
    assert family is not None
    compressed, fit = compress(data, columns), problem.finite_fit(support, penalised=False)
    space = Coordinates(compressed, columns, problem.owners[columns], Objective(family))
    weights = data.row_weights * family.variance(fit.linear_predictor(data))
    spread = np.linalg.norm(space.to_coefficients @ space.inverse_factor(weights), axis=1)
    names = verifier.names(columns)
    unknown = verifier.not_identifiable(compressed, fit_compressed(compressed, columns))
    std_error = np.where(np.isin(names, unknown), np.nan, spread * math.sqrt(dispersion.value))
    estimate = np.array([fit.intercept] * data.intercept + fit.coefficients.tolist())
    reach, z = stdtrit(dispersion.df, (1 + level) / 2) * std_error, estimate / std_error
    with np.errstate(over="ignore"):
        table = {
            "name": names,
            "estimate": estimate,
            "std_error": std_error,
            "z" if math.isinf(dispersion.df) else "t": z,
            "p": 2 * stdtr(dispersion.df, -np.abs(z)),
            "low": estimate - reach,
            "high": estimate + reach,
            "ratio": np.exp(estimate),
            "ratio_low": np.exp(estimate - reach),
            "ratio_high": np.exp(estimate + reach),
        }
    return [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]
