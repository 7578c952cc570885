"""Shrunken estimates for a model that was selected from many terms on few events.

Some set of columns then nearly separates the classes by chance, and its maximum-likelihood
coefficients predict far worse than guessing. They give way to the posterior mode under a normal
prior on the standardised slopes. The choice of terms, and its proof, stay those of the likelihood.
"""

import math
from typing import NamedTuple

from scipy.special import chdtrc, gammaln

_PRIOR_SD = 1.0
_PRIOR_SD_BY_CHANCE = 0.25  # for a model that fits no better than a selection from noise would
# Events for each candidate term, under which any model, one that fits only by chance, and one that
# nearly separates the classes are shrunk.
_ALWAYS, _IF_BY_CHANCE, _IF_NEARLY_SEPARATED = 1, 2, 3
_FEWEST_TERMS = 8  # with fewer, the last two rules do not apply: there is little to choose from
_LEAST_INFORMATION = 0.75  # Σ w V(μ) for each slope, in a model that does not nearly separate


class Selected(NamedTuple):
    """A model and the candidates that it was selected from. Forced terms are not counted."""

    terms: int
    slopes: int
    gain: float  # in deviance, over the forced terms alone
    information: float  # Σ w V(μ)
    candidate_terms: int
    candidate_columns: int


def has_few_events(events: float, candidate_terms: int) -> bool:
    """Whether any model's coefficients may have to be shrunk."""
    most = _IF_NEARLY_SEPARATED if candidate_terms >= _FEWEST_TERMS else _ALWAYS
    return events < most * candidate_terms


def prior_sd(events: float, model: Selected) -> float | None:
    """The standard deviation of the prior; None if maximum likelihood will do."""
    if not model.slopes or not has_few_events(events, model.candidate_terms):
        return None
    per_term = events / model.candidate_terms
    if per_term < _IF_BY_CHANCE and _fits_by_chance(model):
        return _PRIOR_SD_BY_CHANCE
    is_nearly_separated = model.information < _LEAST_INFORMATION * model.slopes
    return _PRIOR_SD if per_term < _ALWAYS or is_nearly_separated else None


def _fits_by_chance(model: Selected) -> bool:
    """Whether the best of all sets of as many idle terms, or all of them together, gain as much."""
    total, size = model.candidate_terms, model.terms
    log_sets = gammaln(total + 1) - gammaln(size + 1) - gammaln(total - size + 1)
    of_one_set = chdtrc(model.slopes, model.gain)
    is_usual = of_one_set > 0 and math.log(2 * of_one_set) + log_sets > 0
    return bool(is_usual and chdtrc(model.candidate_columns, model.gain) > 0.05)
