"""Parameters that each model estimates beside its coefficients, such as θ.

A search has to hold them fixed. A `Profile` gives each model its own, and the candidate set that
holds those, so that the ordinary verifier can report the model at its maximum likelihood.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bestsubset.criteria.definitions import Criterion
from bestsubset.criteria.scale import forward_pilot
from bestsubset.design.candidate_set import CandidateSet
from bestsubset.fitting.coordinates import coordinates
from bestsubset.linalg.compression import compress
from bestsubset.losses.family import Family
from bestsubset.losses.objective import Loss
from bestsubset.results import Fit
from bestsubset.search.problem import Problem, Support
from bestsubset.verifier.refit import Verifier

MOST_REFITTED = 10_000  # models in one list, since each takes a search for its parameters
_AMPLE, _ENOUGH = 10, 2  # cases for each column
_DEAR = 5e8  # rows × columns²


class _Estimated(NamedTuple):
    loss: Loss
    log_likelihood: float


class Profile:
    """The maximum-likelihood parameters of any model of one candidate set."""

    def __init__(self, candidates: CandidateSet) -> None:
        self._candidates = candidates
        self._known: dict[Support, _Estimated] = {}

    def log_likelihood(self, support: Support) -> float:
        return self._estimated(support).log_likelihood

    def held_at(self, support: Support) -> CandidateSet:
        """The candidates, holding this model's parameters."""
        return self._candidates.holding(self._estimated(support).loss)

    @cached_property
    def pilots(self) -> list[Support]:
        """Models whose parameters a search can start from, the most trusted first."""
        candidates, data = self._candidates, self._candidates.data
        whole, rank = tuple(range(len(candidates.terms))), data.x.shape[1] + data.base_rank
        is_affordable = data.rows * data.x.shape[1] ** 2 <= _DEAR
        if is_affordable and data.cases >= _AMPLE * rank:
            return [whole]
        least = self.held_at(tuple(candidates.linear_rules.forced.tolist()))
        stated = least.starts, least.linear_rules, least.terms, least.loss.plain
        forward = forward_pilot(Problem(least.data, *stated))
        return [forward, whole] if is_affordable and data.cases >= _ENOUGH * rank else [forward]

    def _estimated(self, support: Support) -> _Estimated:
        if support not in self._known:
            self._known[support] = self._estimate(support)
        return self._known[support]

    def _estimate(self, support: Support) -> _Estimated:
        data, family, starts = self._candidates.data, self._candidates.loss, self._candidates.starts
        assert isinstance(family, Family)
        spans = [np.arange(starts[term], starts[term + 1]) for term in support]
        columns = np.concatenate([starts[:0], *spans])
        if data.structure.has_slope(columns).all():  # it lacks any absorbed factor
            data = data.raw
        owners = np.zeros_like(columns)
        space = coordinates(compress(data, columns), columns, owners, family.plain)
        family, predictor = family.fitted(space)
        deviance = data.row_weights @ family.errors(data.y, predictor)
        rounded = {name: _rounded(value) for name, value in family.parameters.items()}
        return _Estimated(replace(family, **rounded), float(family.log_likelihood(deviance, data)))


def _rounded(value: float) -> float:
    """Drop the digits that differ between machines, since a checkpoint is for one value."""
    return float(f"{value:.7g}")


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

    def of(self, support: Support) -> Verifier:
        """An ordinary verifier, which holds this model's parameters."""
        candidates = self.profile.held_at(support)
        problem = self.problem.holding(candidates.loss)
        shared = self._given_variance, self.rows, self.shrinks
        return Verifier(candidates, problem, lambda: self.scale, *shared)

    def fits(self, supports: Sequence[Support]) -> list[Fit]:
        return [self.of(support).fits([support])[0] for support in supports]

    def own_deviance(self, support: Support) -> float:
        """−2 ln(likelihood). Unlike the deviance, it can be compared across parameters."""
        return -2 * self.profile.log_likelihood(support)

    def own_criterion(self, criterion: Criterion) -> Criterion:
        """The same criterion, for `own_deviance`."""
        return replace(criterion, constant=0.0)

    def confirm(self, fit: Fit, objective: float) -> None:
        """`objective` is an `own_deviance`."""
        super().confirm(replace(fit, objective=-2 * fit.log_likelihood), objective)
