"""The cap on the correlation between two selected terms, as one row for each pair above it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import inf

import numpy as np

from bestsubset.errors import InputError
from bestsubset.linalg.observations import Ints, Observations
from bestsubset.linalg.standard_form import StandardForm
from bestsubset.rules.linear_rules import Row

MOST_COLUMNS = 20_000
MOST_PAIRS = 500_000

_ROUNDING = 1e-10
_TERMS_PER_CHUNK = 256


def correlation_rows(
    data: Observations, starts: Ints, names: Sequence[str], limit: float
) -> Iterator[Row]:
    """For blocks it is the largest canonical correlation, which no coding changes."""
    if starts[-1] > MOST_COLUMNS:
        raise InputError(
            "`max_correlation` takes up to {:,} coded columns, not {:,}.", MOST_COLUMNS, starts[-1]
        )
    # Correlations are about the mean, with or without an intercept.
    units = StandardForm(replace(data, intercept=True), starts).columns(np.arange(starts[-1]))
    pairs = 0
    for first in range(0, len(names), _TERMS_PER_CHUNK):
        edges = starts[first:] - starts[first]
        rest = units[:, starts[first] :]
        ends = edges[: _TERMS_PER_CHUNK + 1]
        products = rest[:, : ends[-1]].T @ rest
        # A block's sum of squares is at least its largest singular value, squared.
        squares = products**2
        if len(edges) - 1 < edges[-1]:
            squares = np.add.reduceat(np.add.reduceat(squares, ends[:-1]), edges[:-1], axis=1)
        suspects = np.argwhere(np.triu(squares > (limit + _ROUNDING) ** 2, 1))
        if (pairs := pairs + len(suspects)) > MOST_PAIRS:
            raise InputError(
                "More than {:,} pairs of terms are correlated above {:g}, the most that "
                "`max_correlation` takes; raise it.",
                MOST_PAIRS,
                limit,
            )
        bounds = edges.tolist()
        for a, b in suspects.tolist():
            block = products[bounds[a] : bounds[a + 1], bounds[b] : bounds[b + 1]]
            value = np.linalg.norm(block, 2) if min(block.shape) > 1 else squares[a, b] ** 0.5
            if value > limit + _ROUNDING:
                both = f"{names[first + a]} and {names[first + b]}"
                label = f"{both} have correlation {value:.3f}, above the cap of {limit:g}"
                yield Row({first + a: 1, first + b: 1}, -inf, 1, label)
