"""The t and F tests of a model whose terms were named without looking at the response."""

import math

import numpy as np
from scipy.linalg import lapack

from bestsubset.errors import InputError
from bestsubset.keywords import check_share
from bestsubset.linalg.compression import Compressed, compress
from bestsubset.linalg.least_squares import LeastSquares, fit_compressed
from bestsubset.linalg.observations import Ints
from bestsubset.losses.significance import FTest, f_test, t_tests
from bestsubset.results import INTERCEPT
from bestsubset.results.records import JointTest, Tests, plain
from bestsubset.search.problem import Support
from bestsubset.verifier.refit import Verifier


def model_tests(verifier: Verifier, support: Support, level: float = 0.95) -> Tests:
    """t tests, intervals, each term's partial F test and the overall F test."""
    level = check_share("level", level)
    columns = verifier.problem.columns(support)
    compressed = compress(verifier.data, columns)
    fit = fit_compressed(compressed, columns)
    table = t_tests(fit, verifier.data, level)
    names, unknown = verifier.names(columns), verifier.not_identifiable(compressed, columns, fit)
    coefficients = [
        {"name": name, **dict(zip(table._fields, row, strict=True))}
        for name, *row in zip(names, *table, strict=True)
    ]
    if INTERCEPT in unknown:
        coefficients[0].update(dict.fromkeys(table._fields[1:]))
    owners = verifier.problem.owners[columns]
    terms = [
        {
            "name": verifier.problem.names[term],
            **_partial_test(verifier, compressed, columns, fit, owners == term)._asdict(),
        }
        for term in support
    ]
    overall = f_test(verifier.data.total, verifier.data.intercept, fit.rss, fit.rank, verifier.data)
    return plain(
        {
            "level": level,
            "coefficients": coefficients,
            "terms": terms,
            "overall": overall if math.isfinite(overall.f) else None,
        }
    )


def nested_test(verifier: Verifier, small: Support, large: Support) -> JointTest:
    """The F test of the terms that `large` adds to `small`."""
    if extra := [verifier.problem.names[term] for term in small if term not in large]:
        raise InputError(f"The models are not nested: only the smaller one has {extra}.")
    less, more = verifier.fits([small, large])
    test = f_test(less.rss, less.rank, more.rss, more.rank, verifier.data)
    return plain({**test._asdict(), "against": less.terms})


def _partial_test(
    verifier: Verifier, compressed: Compressed, columns: Ints, fit: LeastSquares, own: np.ndarray
) -> FTest:
    if not fit.identifiable[own].all():
        # The other columns span a lone aliased one.
        without = fit if own.sum() == 1 else fit_compressed(compressed, columns[~own])
        return f_test(without.rss, without.rank, fit.rss, fit.rank, verifier.data)
    # Dropping the columns costs b'(UU')⁻¹b, over their own rows of U: no refit is needed.
    factor = np.linalg.qr(fit.inverse_factor[own[fit.kept]].T, mode="r")
    cost = np.square(lapack.dtrtrs(factor, fit.coefficients[own], trans=1)[0]).sum()
    return f_test(fit.rss + cost, fit.rank - int(own.sum()), fit.rss, fit.rank, verifier.data)
