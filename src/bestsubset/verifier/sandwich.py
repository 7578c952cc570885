"""Standard errors that hold under unequal variances, and under dependence within clusters."""

import math

import numpy as np
from scipy import linalg

from bestsubset.design.candidate_set import CandidateSet
from bestsubset.errors import listed
from bestsubset.fitting.partial import LinearisedPartial
from bestsubset.linalg.compression import Compressed
from bestsubset.linalg.jackknife import concentration
from bestsubset.linalg.least_squares import Estimate, LeastSquares
from bestsubset.linalg.observations import Flags, Floats, Observations
from bestsubset.results.records import Tests
from bestsubset.results.uncertainty import error_variance
from bestsubset.search.problem import Support
from bestsubset.verifier.refit import Verifier

_NEGLIGIBLE = 1e-6  # of a vector of length 1
_FEW_CASES, _SMALL_SHARE = 10, 0.1


class Sandwich:
    """The jackknife covariance: HC3 over rows, and CR3 over clusters.

    In coordinates where the information is the identity, with Q the weighted design and r the
    Pearson residuals, leaving out cluster g moves the estimate by (I − Q_g'Q_g)⁻¹ Q_g'r_g: exactly
    for least squares, and to one Newton step in a family. The covariance is the sum of squares of
    these moves. What only one cluster can estimate, such as its own fixed effect, has none.

    Under survey weights it is the linearised covariance of R's svyglm, whose moves are Q_g'r_g.

    A coefficient that rests on a few cases has too few residuals for this, so the classical
    covariance is a floor in its tests.
    """

    def __init__(
        self, verifier: Verifier, compressed: Compressed, fit: LeastSquares, support: Support
    ) -> None:
        problem, data, dependence = verifier.problem, verifier.data, verifier.candidates.dependence
        self.equation: Estimate = fit
        self.freedom: float = data.cases - fit.rank
        floor = 0.0  # the least variance in any direction
        if problem.family:
            unpenalised = problem.maximum_likelihood(support)
            self.equation, self.freedom = problem.finite_plain_fit(support), math.inf
            # Separated rows have residuals near 0 however uncertain their coefficients are.
            if unpenalised.separated.any() or unpenalised.objective <= problem.exact_objective:
                floor = verifier.scale.dispersion
        elif fit.rss <= data.exact_rss:
            floor = data.exact_rss / data.cases
        linearised = problem.linearised(self.equation, compressed)
        space, roots = linearised.space, np.sqrt(linearised.weights)
        design = linearised.design
        self._own = data.structure.has_slope(fit.columns)  # the columns that can be tested
        self.is_cluster_jackknife = dependence.clusters is not None and not dependence.is_survey
        if isinstance(linearised, LinearisedPartial):
            covariance = dependence.covariance_of_scores(data, linearised.score_residuals)
        else:
            covariance = dependence.robust_covariance(
                data, design, linearised.residuals, fit.rank, roots
            )
        moves, self._lone, _, freedom = covariance
        if dependence.needs_robust_errors:
            self.freedom = freedom
        if floor:
            spreads, axes = np.linalg.eigh(moves.T @ moves)
            moves = np.sqrt(np.maximum(spreads, floor))[:, None] * axes.T
        self._moves, self._whitening, self._first = moves, linearised.whitening, space.first
        self._to_coefficients = linearised.to_coefficients
        self._is_rare = _rests_on_few_cases(data, design @ self._to_coefficients.T)
        variance = error_variance(verifier.candidates, verifier.scale, fit.rss, fit.rank)[0]
        self._classical = float(np.nan_to_num(variance))
        self._identifiable = fit.identifiable
        # Each column, centred, in the orthonormal coordinates; and the fit in the same.
        indices = np.searchsorted(compressed.columns, fit.columns)
        factor = compressed.factor[:, indices]
        loadings = (factor @ space.basis).T @ factor
        self._point = loadings @ self.equation.coefficients
        self._loadings = loadings / compressed.reference_lengths[indices]
        self._basis = space.basis

    def variances(self) -> Floats:
        """Of the intercept, if any, and the coefficients; NaN where one cluster is essential."""
        rows = self._to_coefficients
        variances = np.square(np.linalg.qr(self._moves, mode="r") @ rows.T).sum(axis=0)
        floors = self._is_rare * self._classical * np.square(rows).sum(axis=1)
        variances = np.maximum(variances, floors)
        reliance = np.linalg.norm(rows @ self._lone.T, axis=1)
        variances[reliance > _NEGLIGIBLE * np.linalg.norm(rows, axis=1)] = np.nan
        return variances

    def wald(self, own: Flags) -> tuple[float, int]:
        """The statistic for all that can be tested of these columns, and its degrees of freedom."""
        own = own & self._own
        if not own.any() or not len(self._point):
            return math.nan, 0
        if self._identifiable[own].all():
            contrasts = np.linalg.qr(self._basis[own].T)[0]
        else:  # what they add to the span of the other columns
            contrasts = _null_space(self._loadings[:, ~own].T)
        whitened, triangle = np.linalg.qr(self._whitening[self._first :].T @ contrasts)
        testable = _null_space(self._lone @ whitened)
        df = testable.shape[1]
        if not df:
            return math.nan, 0
        values = testable.T @ np.linalg.solve(triangle.T, contrasts.T @ self._point)
        _, spreads, axes = np.linalg.svd(self._moves @ whitened @ testable, full_matrices=False)
        if self._is_rare[-len(own) :][own].any():
            spreads = np.maximum(spreads, self._classical**0.5)
        if len(spreads) < df or spreads[-1] <= 1e-10 * spreads[0]:
            return math.nan, df
        return float(np.square(axes @ values / spreads).sum()), df


def _rests_on_few_cases(data: Observations, influences: Floats) -> Flags:
    """By Kish's effective number of cases, for estimates that are these sums over the rows."""
    shares = np.square(influences / np.linalg.norm(influences, axis=0).clip(1e-300))
    few = min(_FEW_CASES, _SMALL_SHARE * data.cases)
    return few * concentration(shares, data.row_frequencies) > 1


def _null_space(rows: Floats) -> Floats:
    """The null space of rows of length 1 at most, which may all be mere rounding."""
    if not rows.size:
        return np.eye(rows.shape[1])
    _, sizes, axes = linalg.svd(rows, full_matrices=len(rows) < rows.shape[1])
    return axes[np.count_nonzero(sizes > _NEGLIGIBLE) :].T


def error_notes(candidates: CandidateSet, tests: Tests) -> list[str]:
    """What the standard errors allow for, and what they still assume."""
    notes = candidates.dependence.error_notes()
    untested = [row["name"] for row in tests["coefficients"] if row["std_error"] is None]
    if untested and tests["std_errors"] != "classical":
        notes.append(
            f"No standard error for {listed(untested)}: these rows cannot estimate them, or could "
            f"not if one {candidates.dependence.unit} were left out. Joint tests cover the rest."
        )
    return notes
