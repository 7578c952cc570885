"""How close a bound has to come to a model's value for the model to be called optimal.

A relative gap of 1e-6 is worth n × 1e-6 units of a criterion, so with many cases it is not enough:
the bound must also come within 0.01 of the criterion, after an allowance for rounding. Where that
allowance is more than 0.01, every other model has to be shown to be worse by the difference.
"""

import math
from dataclasses import dataclass, replace

from bestsubset.criteria.definitions import Criterion
from bestsubset.losses import SQUARED
from bestsubset.losses.squared import QUADRATIC
from bestsubset.search.problem import OPTIMAL_GAP, RSS_ERROR, TIE, Problem

CRITERION_GAP = 0.01


@dataclass(frozen=True)
class Tolerance:
    """The margins for the values that a ranking holds. The default has only the relative gap."""

    # What CRITERION_GAP is worth: the lower of this share of a value, and this amount.
    share: float = math.inf
    amount: float = math.inf
    # Rounding moves the difference of two values by at most this share, plus this amount.
    error_share: float = 0.0
    error_amount: float = 0.0
    exact: float = 0.0  # values up to this are exact fits, which tie by definition

    @classmethod
    def of(cls, problem: Problem, cases: float, divisor: float = 1.0) -> "Tolerance":
        """The tolerance on the scale of AIC and BIC, with this n and this divisor."""
        allowed, loss = CRITERION_GAP * divisor, problem.objective.loss
        if problem.family:
            return cls(
                amount=allowed, error_share=loss.fitting_error, error_amount=problem.exact_objective
            )
        error = 2 * RSS_ERROR if loss == SQUARED else loss.fitting_error
        if QUADRATIC.holds(problem.objective):
            error = 2 * max(branch.rss_error for branch in problem.branches)
        return cls(allowed / (cases * loss.power), error_share=error, exact=problem.exact_objective)

    def for_scores(self, criterion: Criterion | None) -> "Tolerance":
        """The tolerance for a ranking by this criterion. Cp has a scale of its own."""
        if criterion is None or criterion.name != "cp" or criterion.variance is None:
            return self
        return replace(self, amount=CRITERION_GAP * criterion.variance)

    def rounding(self, value: float) -> float:
        return self.error_share * value + self.error_amount

    def slack(self, value: float) -> float:
        """How far under `value` a bound may be, as far as the criterion goes. Can be negative."""
        if value <= self.exact or value == math.inf:
            return math.inf
        return min(self.share * value, self.amount) - self.rounding(value)

    def needed_bound(self, value: float, gap: float = 0.0) -> float:
        """The least bound on the other models that proves `value` optimal, or within `gap`."""
        if value == math.inf:
            return value
        needed = value - min(OPTIMAL_GAP * value, self.slack(value))
        return min(needed, value * (1 - gap)) if gap else needed

    def target_bound(self, value: float) -> float:
        """What a solver aims for: past the needed bound, since the verified value can differ."""
        if value == math.inf:
            return value
        return value - min(OPTIMAL_GAP * value / 2, self.slack(value) / 2 - self.rounding(value))

    def contradicts(self, value: float, bound: float) -> bool:
        """Whether a model's value is under a bound by more than a proof could allow for."""
        allowed = max(value - self.target_bound(value), self.rounding(value))
        return value + allowed < bound

    def highest_tie(self, value: float) -> float:
        """Up to this, values count as equal to `value`."""
        if value == math.inf:
            return value
        return value + max(min(TIE * value, self.slack(value) / 2), 0.0)

    def highest_rival(self, value: float) -> float:
        """Up to this, a model ties with `value`, or could beat it but for rounding."""
        if value == math.inf:
            return value
        half = self.slack(value) / 2
        return value + max(min(TIE * value, half), self.rounding(value) - half, 0.0)
