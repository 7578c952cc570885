"""Shrunken estimates for a model that was selected from many terms on few events.

Some set of columns then nearly separates the classes by chance, and its maximum-likelihood
coefficients predict far worse than guessing. They give way to the posterior mode under a normal
prior on the standardised slopes. The choice of terms, and its proof, stay those of the likelihood.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from scipy.special import chdtrc

# For a model that the data favour over no terms, one that they leave in doubt, and one that fits no
# better than a selection from noise would.
_PRIOR_SD, _PRIOR_SD_IN_DOUBT, _PRIOR_SD_BY_CHANCE = 1.0, 0.5, 0.25
_EVIDENCE_OF_NOISE = -1.3  # for each slope; the best model of pure noise seldom has more
# Events for each candidate term, under which any model, one that fits only by chance, and one that
# nearly separates the classes are shrunk.
_ALWAYS, _IF_BY_CHANCE, _IF_NEARLY_SEPARATED = 1, 2, 3
_FEWEST_TERMS = 8  # with fewer, the last two rules do not apply: there is little to choose from
_LEAST_INFORMATION = 0.75  # Σ w V(μ) for each slope, in a model that does not nearly separate


class Gain(NamedTuple):
    """What a fit has over that of the forced terms alone."""

    deviance: float  # less any penalty
    information: float  # its own Σ w V(μ)


class Selected(NamedTuple):
    """A model and the candidates that it was selected from. Forced terms are not counted."""

    terms: int
    slopes: int
    gain: Gain
    shrunken_gain: Callable[[float], Gain]  # under a prior with this standard deviation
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
    is_nearly_separated = model.gain.information < _LEAST_INFORMATION * model.slopes
    if per_term >= _ALWAYS and not is_nearly_separated:
        return None
    evidence = _evidence(model)
    if evidence < _EVIDENCE_OF_NOISE * model.slopes:
        return _PRIOR_SD_BY_CHANCE
    return _PRIOR_SD if evidence > 0 else _PRIOR_SD_IN_DOUBT


def _evidence(model: Selected) -> float:
    """The log of its Bayes factor against no terms, over the number of sets that it came from.

    Unlike a χ² tail, that stays valid where some set separates the classes by chance.
    """
    gain, information = model.shrunken_gain(_PRIOR_SD)
    return (gain - model.slopes * math.log1p(information * _PRIOR_SD**2)) / 2 - _log_sets(model)


def _fits_by_chance(model: Selected) -> bool:
    """Whether the best of all sets of as many idle terms, or all of them together, gain as much."""
    of_one_set = chdtrc(model.slopes, model.gain.deviance)
    is_usual = of_one_set > 0 and math.log(2 * of_one_set) + _log_sets(model) > 0
    return bool(is_usual and chdtrc(model.candidate_columns, model.gain.deviance) > 0.05)


def _log_sets(model: Selected) -> float:
    return math.log(math.comb(model.candidate_terms, model.terms))
