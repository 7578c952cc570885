"""Model selection criteria. `rank` counts the intercept; `size` counts terms."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import gammaln

LIKELIHOOD_CRITERIA = ("bic", "aic", "aicc", "ebic", "ebicc")
CRITERIA = (*LIKELIHOOD_CRITERIA, "cp", "adj_r2")
_LARGEST_EXPONENT = 200.0  # far past any ratio of two sums of squares

Numbers = Any  # a number, or an array of them


def figure_of(name: str, divisor: float | None) -> str:
    """A criterion's name once the deviance is divided by this: qaic for aic."""
    return f"q{name}" if name in LIKELIHOOD_CRITERIA and divisor not in (None, 1) else name


def deltas_and_weights(name: str, values: Numbers) -> tuple[Numbers, Numbers | None]:
    """How far each value is from the best, and exp(−delta / 2) as a share of its sum.

    Adjusted R² is not on the scale of a log-likelihood, and gives no weights.
    """
    if name == "adj_r2":
        return np.fmax.reduce(values) - values, None
    deltas = values - np.fmin.reduce(values)
    relative = np.exp(-deltas / 2)
    return deltas, relative / np.nansum(relative)


@dataclass(frozen=True)
class Criterion:
    """A criterion on one candidate set.

    Searches minimise its `score`: positive, in the units of the RSS, linear and increasing in
    the RSS, never decreasing in the rank, and ordered as the criterion's `value` is.
    """

    name: str
    rows: int
    terms: int  # candidate terms, for EBIC and EBICc
    total: float  # the RSS with no terms
    exact_rss: float
    intercept: bool = True
    variance: float | None = None  # for Cp
    most_rank: float = np.inf  # a model with more coefficients is never chosen
    # The part of the penalty that a score pays, where it is given a loss other than the RSS.
    penalty_share: float = 1.0
    divisor: float = 1.0  # of −2 ln(likelihood): see `Scale`
    parameters: int = 0  # such as θ, which are charged for like coefficients
    constant: float = 0.0  # of −2 ln(likelihood): in a family, that of the saturated model

    @property
    def figure(self) -> str:
        """The attribute of a `Fit` that holds its value."""
        return figure_of(self.name, self.divisor)

    def charges_every_term(self, largest: int) -> bool:
        """Whether the penalty grows steadily up to this size.

        Past half of the candidates, EBIC charges less for each term more.
        """
        return not self.name.startswith("ebic") or 2 * largest <= self.terms

    def value(self, rss: Numbers, rank: Numbers, size: Numbers) -> Numbers:
        """The criterion as users read it; not finite where it is undefined."""
        rss = np.maximum(rss, self.exact_rss)
        if self.name in ("cp", "adj_r2"):
            factor, offset = self.line(rank, size)
            return self.value_of_score(rss * factor + offset)
        return self.value_of_score(rss) + self._penalty(rank, size)

    def value_of_score(self, score: Numbers) -> Numbers:
        """Turns a bound on the score into a bound on the value."""
        if self.name == "cp":
            return score / (self.variance or np.nan) - self.rows
        if self.name == "adj_r2":
            return 1 - score / self.total
        fit = self.rows * np.log(np.maximum(score, self.exact_rss) / self.rows)
        return (fit + self.constant) / self.divisor

    def worsened(self, score: float, delta: float) -> float:
        """The score of a model whose value is worse by `delta`."""
        if self.name in ("cp", "adj_r2"):
            return score + delta * (self.variance or np.nan if self.name == "cp" else self.total)
        return score * math.exp(min(delta * self.divisor / self.rows, _LARGEST_EXPONENT))

    def score(self, rss: Numbers, rank: Numbers, size: Numbers) -> Numbers:
        """What a search minimises, which orders models as the criterion does.

        Infinite for a saturated model. Exact fits come before all others, smallest first.
        """
        factor, offset = self.line(rank, size)
        inexact = np.maximum(rss, self.exact_rss) * factor + offset
        exact = (rss <= self.exact_rss) & np.isfinite(factor)
        return np.where(exact, self._exact_score(size), inexact)

    def tying_rss(self, score: Numbers, rank: Numbers, size: Numbers) -> Numbers:
        """The highest RSS at which a model scores `score` or better; negative if none does."""
        factor, offset = self.line(rank, size)
        possible = np.isfinite(factor) & (self._exact_score(size) <= score)
        with np.errstate(invalid="ignore"):
            return np.where(possible, np.maximum((score - offset) / factor, self.exact_rss), -1.0)

    def _exact_score(self, size: Numbers) -> Numbers:
        return self.exact_rss * (size + 1) / (self.terms + 2)

    def line(self, rank: Numbers, size: Numbers) -> tuple[Numbers, Numbers]:
        """The factor and the offset in score = rss × factor + offset, unless the fit is exact."""
        rank, share = np.asarray(rank), self.penalty_share
        barred = np.where((rank < self.rows) & (rank <= self.most_rank), 1.0, np.inf)
        if self.name == "cp":
            return barred, 2 * share * rank * (self.variance or np.nan)
        with np.errstate(divide="ignore", over="ignore"):
            if self.name == "adj_r2":
                factor = ((self.rows - self.intercept) / np.maximum(self.rows - rank, 0)) ** share
            else:
                factor = np.exp(self._penalty(rank, size) * (share * self.divisor / self.rows))
        return factor * barred, 0.0

    @property
    def _scales(self) -> int:
        """The variances that are estimated, and that `parameters` leaves out."""
        return 0 if self.parameters else 1

    def _penalty(self, rank: Numbers, size: Numbers) -> Numbers:
        rows, scales, rank = self.rows, self._scales, np.asarray(rank) + self.parameters
        penalty = rank * (2.0 if self.name in ("aic", "aicc") else np.log(rows))
        if self.name.startswith("ebic"):
            subsets = gammaln(self.terms + 1) - gammaln(size + 1) - gammaln(self.terms - size + 1)
            penalty = penalty + 2 * np.maximum(subsets, 0.0)
        freedom = rows - rank - {"aicc": 1 + scales, "ebicc": 2}.get(self.name, scales - 1)
        if self.name == "aicc":
            penalty = penalty + 2 * (rank + scales) * (rank + scales + 1) / np.maximum(freedom, 1)
        if self.name == "ebicc":
            penalty = penalty * rows / np.maximum(freedom, 1)
        return np.where(freedom > 0, penalty, np.inf)


@dataclass(frozen=True)
class DevianceCriterion(Criterion):
    """A criterion for a family whose variance follows from its mean. `rss` is the deviance.

    The score is the deviance plus `divisor` times the penalty. No logarithm is taken, so a
    deviance of 0 is charged for its coefficients like any other.
    """

    @property
    def _scales(self) -> int:
        """1 for QAIC and QAICc, which count the divisor as a parameter, as in MuMIn."""
        return int(self.divisor != 1 and self.name in ("aic", "aicc"))

    def value(self, rss: Numbers, rank: Numbers, size: Numbers) -> Numbers:
        return self.value_of_score(rss) + self._penalty(rank, size)

    def value_of_score(self, score: Numbers) -> Numbers:
        return (score + self.constant) / self.divisor + 2 * self._scales

    def worsened(self, score: float, delta: float) -> float:
        return score + delta * self.divisor

    def score(self, rss: Numbers, rank: Numbers, size: Numbers) -> Numbers:
        return np.maximum(rss, self.exact_rss) + self.charge(rank, size)

    def tying_rss(self, score: Numbers, rank: Numbers, size: Numbers) -> Numbers:
        with np.errstate(invalid="ignore"):
            deviance = score - self.charge(rank, size)
        return np.where(deviance >= 0, np.maximum(deviance, self.exact_rss), -1.0)

    def charge(self, rank: Numbers, size: Numbers) -> Numbers:
        """What the score adds to the deviance; infinite for a model that cannot be chosen."""
        charge = self.divisor * self.penalty_share * self._penalty(rank, size)
        return np.where(np.asarray(rank) <= self.most_rank, charge, np.inf)
