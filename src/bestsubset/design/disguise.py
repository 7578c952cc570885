"""Columns that are the response in another form, such as `wage` beside `log_wage`."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from bestsubset.design.candidate_set import CandidateSet
from bestsubset.errors import Alert, listed, naming
from bestsubset.linalg.observations import Floats, Ints

_PROBE = 40  # rows, which rule out nearly every column
_MANY_VALUES = 30
_FEW_LEVELS = 10
_ERRORS = 0.01  # the share of rows that may be out of order, where both have many values
_CHANCE = 1e-6  # of a false alarm


def disguise_notes(candidates: CandidateSet, terms: Sequence[str]) -> list[str]:
    """Warn of the columns behind these terms that rise or fall in step with the response."""
    used = _disguises(candidates, terms)
    if not used:
        return []
    # Once one is excluded, the next would take its place.
    others = (term for term in candidates.terms if term not in candidates.coding.recipes)
    names = list(dict.fromkeys([*used, *_disguises(candidates, others)]))
    looks, it = ("looks", "it") if len(names) == 1 else ("look", "them")
    return [
        Alert(
            "{} {} like the response in another form, since {} and {} always rise or fall "
            "together. If one was made from the other, the fit means nothing: give {} to leave {} "
            "out.",
            listed(names),
            looks,
            "it" if len(names) == 1 else "each",
            listed([candidates.response]),
            naming("exclude", names),
            it,
        )
    ]


def _disguises(candidates: CandidateSet, terms: Iterable[str]) -> list[str]:
    terms = list(terms)
    outcome, gaps = candidates.outcome, candidates.gaps_in(terms)
    y = candidates.data.raw.y if outcome.events is None else outcome.y  # or the times
    needed = math.log(len(candidates.terms) / _CHANCE)
    probe = np.arange(0, len(y), max(len(y) // _PROBE, 1))
    probe = probe[np.argsort(y[probe], kind="stable")]
    found = []
    for name, values, is_factor in _columns(candidates, terms):
        known = ~gaps[name] if name in gaps else slice(None)
        if is_factor:
            if _is_binned(y[known], values[known], needed):
                found.append(name)
            continue
        own = probe[~gaps[name][probe]] if name in gaps else probe
        if _may_be_in_step(values[own], y[own]) and any(
            _is_in_step(sign * values[known], y[known], needed) for sign in (1, -1)
        ):
            found.append(name)
    return list(dict.fromkeys(found))


def _columns(
    candidates: CandidateSet, terms: Iterable[str]
) -> Iterator[tuple[str, np.ndarray, bool]]:
    """Yield the name and values of each column behind the terms, and whether it is a factor."""
    coding, variables = candidates.coding, candidates.variables
    for term in terms:
        if term not in coding.recipes:
            yield term, candidates.data.raw.x[:, candidates.layout.span(term).start], False
            continue
        recipe = coding.recipes[term]
        for read in recipe.inputs:
            if isinstance(read, str):
                yield read, variables.numbers[read], False
        if len(recipe.factors) == 1:
            yield recipe.factors[0], variables.cells[recipe.factors], True


def _may_be_in_step(x: Floats, sorted_y: Floats) -> bool:
    steps = np.diff(x)[np.diff(sorted_y) > 0]
    rises, falls = int(np.count_nonzero(steps > 0)), int(np.count_nonzero(steps < 0))
    return min(rises, falls) <= 1 + len(steps) / 10


def _is_in_step(x: Floats, y: Floats, needed: float) -> bool:
    """Whether one is a rising function of the other, and too many rows agree for chance."""
    order = np.lexsort((x, y))
    x, y = x[order], y[order]
    counts = [np.unique(values, return_counts=True)[1] for values in (x, y)]
    if min(map(len, counts)) >= _MANY_VALUES:
        # The rows that share one value are in order whatever the other does.
        return len(x) - _longest_ascent(x) <= _ERRORS * (len(x) - max(map(max, counts)))
    rises_x, rises_y = np.diff(x) > 0, np.diff(y) > 0
    is_function = not (rises_x & ~rises_y).any() or not (rises_y & ~rises_x).any()
    in_order = not (np.diff(x) < 0).any()
    return in_order and is_function and min(map(_log_arrangements, counts)) > needed


def _is_binned(y: Floats, codes: Ints, needed: float) -> bool:
    """Whether a factor's levels are separate ranges of the response, or its values pool them."""
    low, high = np.full((2, codes.max() + 1), [[np.inf], [-np.inf]])
    np.minimum.at(low, codes, y)
    np.maximum.at(high, codes, y)
    counts = np.bincount(codes)
    order = np.argsort(low)[: np.count_nonzero(counts)]
    if len(order) <= _FEW_LEVELS and (low == high)[order].all():
        pooled = np.unique(y, return_counts=True)[1]
        if len(pooled) < len(order):
            return _log_arrangements(pooled) - len(order) * math.log(len(pooled)) > needed
    if (high[order[:-1]] >= low[order[1:]]).any():
        return False
    # Levels can stand in any order. A response measured once for each level also looks like this.
    varies = (low < high).any() or len(order) == 2
    return varies and _log_arrangements(counts) - math.lgamma(len(order) + 1) > needed


def _log_arrangements(counts: np.ndarray) -> float:
    """Return the log of the number of ways to order values that are tied in such groups."""
    return math.lgamma(counts.sum() + 1) - sum(math.lgamma(count + 1) for count in counts.tolist())


def _longest_ascent(values: Floats) -> int:
    """Return the most values that can be kept so that they never fall."""
    if (np.diff(values) >= 0).all():
        return len(values)
    ends: list[float] = []
    for value in values.tolist():
        place = bisect_right(ends, value)
        ends[place : place + 1] = [value]
    return len(ends)
