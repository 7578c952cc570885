"""The verifier for a factor of many levels that need not be in the model."""

import math
from collections.abc import Sequence
from functools import cached_property

from bestsubset.linalg.least_squares import LeastSquares
from bestsubset.results import Fit
from bestsubset.search.problem import Support
from bestsubset.verifier.refit import Verifier


class TwoWayVerifier(Verifier):
    """Verifies each model in its own branch. The branches share one variance, and one scale."""

    @cached_property
    def _branches(self) -> list[Verifier]:
        pairs = zip(self.candidates.branches, self.problem.branches, strict=True)
        absorbing, without = (
            Verifier(
                candidates,
                problem,
                self._estimate_scale,
                self._given_variance,
                self.rows,
                self.shrinks,
            )
            for candidates, problem in pairs
        )
        without._given_variance = absorbing.variance or math.nan
        absorbing.scale = without.scale = self.scale
        return [absorbing, without]

    def of(self, support: Support) -> Verifier:
        return self._branches[self.problem.branches.index(self.problem.branch_of(support))]

    @property
    def full(self) -> LeastSquares | None:
        return self._branches[0].full

    def fits(self, supports: Sequence[Support]) -> list[Fit]:
        found: dict[Support, Fit] = {}
        for branch in self._branches:
            if own := [support for support in supports if self.of(support) is branch]:
                found.update(zip(own, branch.fits(own), strict=True))
        return [found[support] for support in supports]

    def confirm(self, fit: Fit, objective: float) -> None:
        self.of(fit.support).confirm(fit, objective)
