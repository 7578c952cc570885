"""Parameters that each model estimates beside its coefficients, such as θ or a group variance.

A search has to hold them fixed. A `Profile` gives each model its own, and the candidate set that
holds those, so that the ordinary verifier can report the model at its maximum likelihood.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from bestsubset.criteria.definitions import Criterion
from bestsubset.criteria.scale import forward_pilot
from bestsubset.design.candidate_set import CandidateSet
from bestsubset.fitting.coordinates import coordinates
from bestsubset.fitting.mixed import Fitted, GroupSquares, fit_laplace
from bestsubset.linalg.compression import compress_quickly
from bestsubset.linalg.random_intercept import Deviations, deviations_of, has_few_groups_for_columns
from bestsubset.losses.family import Family
from bestsubset.losses.mixed import for_search
from bestsubset.results import Fit
from bestsubset.search.problem import Problem, Support
from bestsubset.verifier.refit import Verifier

MOST_REFITTED = 10_000  # models in one list, since each takes a search for its parameters
_AMPLE, _ENOUGH = 10, 2  # cases for each column
_SHARED_COLUMNS = 200
_DEAR = 5e8  # rows × columns²


class Profile:
    """The maximum-likelihood parameters of any model of one candidate set."""

    def __init__(self, candidates: CandidateSet) -> None:
        self._candidates = candidates
        self._known: dict[Support, Fitted] = {}

    def log_likelihood(self, support: Support) -> float:
        return self._estimated(support).log_likelihood

    def held_at(self, support: Support) -> CandidateSet:
        """The candidates, holding this model's parameters."""
        loss, random, _ = self._estimated(support)
        return self._candidates.holding(loss, random)

    @cached_property
    def pilots(self) -> list[Support]:
        """Models whose parameters a search can start from, the most trusted first."""
        candidates, data = self._candidates, self._candidates.data
        whole, rank = tuple(range(len(candidates.terms))), data.x.shape[1] + data.base_rank
        is_affordable = data.rows * data.x.shape[1] ** 2 <= _DEAR
        has_few_groups = has_few_groups_for_columns(data)
        if is_affordable and data.cases >= _AMPLE * rank and not has_few_groups:
            return [whole]
        least = self.held_at(tuple(candidates.linear_rules.forced.tolist()))
        rows, loss = for_search(least.data, least.loss)
        stated = least.starts, least.linear_rules, least.terms, loss.plain
        forward = forward_pilot(Problem(rows, *stated))
        return [forward, whole] if is_affordable and data.cases >= _ENOUGH * rank else [forward]

    @cached_property
    def _squares(self) -> GroupSquares | None:
        """Those of all columns, unless they are many."""
        data, width = self._candidates.data, self._candidates.data.x.shape[1]
        if width > min(_SHARED_COLUMNS, data.rows // 2):
            return None
        return GroupSquares(self._candidates.loss, data, np.arange(width))

    def _estimated(self, support: Support) -> Fitted:
        if support not in self._known:
            self._known[support] = self._estimate(support)
        return self._known[support]

    def _estimate(self, support: Support) -> Fitted:
        data, family, starts = self._candidates.data, self._candidates.loss, self._candidates.starts
        spans = [np.arange(starts[term], starts[term + 1]) for term in support]
        columns = np.concatenate([starts[:0], *spans])
        if data.structure.has_slope(columns).all():  # it lacks any absorbed factor
            data = data.raw
        if not isinstance(family, Family):
            return (self._squares or GroupSquares(family, data, columns)).fit(columns)
        compressed = compress_quickly(data, columns)
        if data.random:
            return fit_laplace(family, compressed, columns)
        space = coordinates(compressed, columns, np.zeros_like(columns), family.plain)
        family, predictor = family.fitted(space)
        deviance = data.row_weights @ family.errors(data.y, predictor)
        return Fitted(family.rounded(), None, float(family.log_likelihood(deviance, data)))


def with_pilot_parameters(candidates: CandidateSet) -> CandidateSet:
    """Hold any parameters that are still open, at those of a pilot model of these rows."""
    if not candidates.has_open_parameters:
        return candidates
    profile = Profile(candidates)
    return profile.held_at(profile.pilots[0])


class ProfileVerifier(Verifier):
    """Fits each model with its own parameters. Its problem and its scale hold those of one."""

    def __init__(self, profile: Profile, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.profile = profile

    @cached_property
    def _deviations(self) -> Deviations:
        return deviations_of(self.candidates.data)

    def of(self, support: Support) -> Verifier:
        """An ordinary verifier, which holds this model's parameters."""
        candidates = self.profile.held_at(support)
        data, loss = candidates.data, candidates.loss
        problem = self.problem.holding(*for_search(data, loss, lambda: self._deviations))
        shared = self._given_variance, self.rows, self.shrinks
        return Verifier(candidates, problem, lambda: self.scale, *shared)

    def fits(self, supports: Sequence[Support]) -> list[Fit]:
        return [self.of(support).fits([support])[0] for support in supports]

    def own_deviance(self, support: Support) -> float:
        """What ranks models across parameters, which their deviances cannot.

        It is −2 ln(likelihood) or, in least squares, the RSS that would have that likelihood at
        the parameters that are held.
        """
        return self._as_deviance(self.profile.log_likelihood(support))

    def _as_deviance(self, log_likelihood: float) -> float:
        if self.problem.family:
            return -2 * log_likelihood
        cases, constant = self.data.cases, self.problem.criterion("aic", self.rows).constant
        return cases * math.exp((-2 * log_likelihood - constant) / cases)

    def own_criterion(self, criterion: Criterion) -> Criterion:
        """The same criterion, for `own_deviance`."""
        return replace(criterion, constant=0.0) if self.problem.family else criterion

    def confirm(self, fit: Fit, objective: float) -> None:
        """Check a fit against a search's `objective`, which is an `own_deviance`."""
        super().confirm(replace(fit, objective=self._as_deviance(fit.log_likelihood)), objective)
