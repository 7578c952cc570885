"""Quantiles of values that each stand for several cases."""

from typing import Any

import numpy as np

from bestsubset.linalg.observations import Floats


def case_quantiles(values: Floats, counts: Floats, shares: Any) -> Floats:
    """R's default quantiles of the values, each repeated by its count."""
    return order_statistics(values, counts, (counts.sum() - 1) * np.asarray(shares))


def order_statistics(values: Floats, counts: Floats, ranks: Floats) -> Floats:
    """The repeated values at these ranks from 0, interpolated between whole ranks."""
    order = np.argsort(values)
    ordered, ends, below = values[order], counts[order].cumsum(), np.floor(ranks)
    indices = np.searchsorted(ends, [below, below + 1], "right").clip(max=len(values) - 1)
    low, high = ordered[indices]
    return low + (ranks - below) * (high - low)
