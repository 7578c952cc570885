"""`bounds` and `constraints`: checked, and stated for the columns of a candidate set."""

import math
from collections.abc import Iterable, Mapping, Sequence, Sized
from typing import Any

import numpy as np

from bestsubset.design.candidate_set import CandidateSet
from bestsubset.errors import InputError, Message
from bestsubset.linalg.observations import Floats
from bestsubset.rules.linear_rules import LinearRules, Row

Interval = tuple[float | None, float | None]  # None is no limit
Bounds = Mapping[str, Interval] | Interval  # by term, or for all numeric terms
Constraint = tuple[Mapping[str, float], float | None, float | None]  # weights, low, high


def coefficient_bounds(
    candidates: CandidateSet, bounds: Bounds | None
) -> tuple[Floats, Floats] | None:
    """The lowest and highest coefficient of every column."""
    if bounds is None:
        return None
    upper = np.full(candidates.data.x.shape[1], np.inf)
    lower = -upper
    if not isinstance(bounds, Mapping):
        if isinstance(bounds, str) or not isinstance(bounds, Sized) or len(bounds) != 2:
            raise InputError.of("`bounds` must be (low, high), or map terms to such pairs.")
        low, high = _interval(bounds, "The bounds")
        if not low <= 0 <= high:
            raise InputError.of("`bounds` for all terms must allow 0, which those left out have.")
        is_numeric = [candidates.is_numeric(term) for term in range(len(candidates.terms))]
        columns = candidates.starts[:-1][is_numeric]
        if not len(columns):
            raise InputError.of("`bounds` limit numeric terms, and every term is a factor.")
        lower[columns], upper[columns], bounds = low, high, {}
    for name, interval in bounds.items():
        term, column = _numeric_term(candidates, name)
        low, high = lower[column], upper[column] = _interval(interval, f"The bounds of {name!r}")
        if not low <= 0 <= high and term not in candidates.linear_rules.forced:
            raise InputError(
                f"The bounds of {name!r} leave out 0, its coefficient when it is not selected. "
                + Message("Allow 0, or force the term in with `include`.")
            )
    return (lower, upper) if np.isfinite([lower, upper]).any() else None


def coefficient_rules(
    candidates: CandidateSet, constraints: Sequence[Constraint] | None
) -> LinearRules | None:
    """low ≤ Σ weight × coefficient ≤ high, where a term that is not selected counts as 0."""
    if not constraints:
        return None
    constraints = list(constraints) if isinstance(constraints, Iterable) else [constraints]
    rows = []
    for number, constraint in enumerate(constraints, 1):
        try:
            named, *interval = constraint
            weights = {name: float(weight) for name, weight in named.items()}
        except (TypeError, ValueError, AttributeError):
            weights = {}
        if not any(weights.values()) or not all(map(math.isfinite, weights.values())):
            raise InputError(
                "`constraints` must be a list of ({{term: weight, ...}}, low, high), "
                "with finite weights that are not all 0. It holds {!r}.",
                constraint,
            )
        by_column = {_numeric_term(candidates, name)[1]: w for name, w in weights.items()}
        label = f"constraint {number}"
        rows.append(Row(by_column, *_interval(interval, f"The limits of {label}"), label))
    return LinearRules.from_rows(candidates.data.x.shape[1], rows)


def _numeric_term(candidates: CandidateSet, name: str) -> tuple[int, int]:
    """A term's place, and that of its one column."""
    support = candidates.support_of([name])
    first, end = candidates.starts[support[0]], candidates.starts[support[-1] + 1]
    is_split_level = candidates.options.split_factors and end - first == 1
    if len(support) > 1 or not (candidates.is_numeric(support[0]) or is_split_level):
        raise InputError(
            f"Only a numeric term's coefficient can be limited, and {name!r} is coded from a "
            "factor or has several columns. "
            + Message("`split_factors` makes each level a term of its own.")
        )
    return support[0], int(first)


def _interval(interval: Any, what: str) -> tuple[float, float]:
    try:
        low, high = interval
        low = -math.inf if low is None else float(low)
        high = math.inf if high is None else float(high)
    except (TypeError, ValueError):
        raise InputError(f"{what} must be two numbers or None, not {interval!r}.") from None
    if not (low <= high and low < math.inf and high > -math.inf):
        raise InputError(f"{what} allow no value: low is {low:g} and high is {high:g}.")
    return low, high
