"""Which rows a partial likelihood compares: those of one stratum that are at risk at one time.

Nothing that such rows share can change the likelihood, so there is no intercept. Each column is
taken less its stratum's mean, and is 0 in rows that are never compared. The rank of those columns
is then the rank of the information, and the one rule for aliasing holds as it stands.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from bestsubset.linalg.absorption import level_sums
from bestsubset.linalg.observations import Flags, Floats, Ints, Observations
from bestsubset.linalg.structure import Structure

T = TypeVar("T")
_SAME_TIME = 1.5e-8


class Blocks(NamedTuple):
    """The compared rows by stratum, from the last time to the first, so that risk sets only grow.

    A block is one row without an event, or all the events of one time. A row of several trials
    can be in two blocks.
    """

    rows: Ints
    weights: Floats  # in the order of `rows`
    starts: Ints  # block b is rows[starts[b] : starts[b + 1]]
    events: Ints  # by block: how many cases have the event
    opens: Flags  # by block: whether it is the first of its stratum

    @property
    def firsts(self) -> Ints:
        """Each block's first row."""
        return self.rows[self.starts[:-1]]

    @property
    def totals(self) -> Floats:
        """Each block's weight."""
        return np.add.reduceat(self.weights, self.starts[:-1])


@dataclass(frozen=True, eq=False)
class RiskSets(Structure):
    """Which rows are compared. `raw.y` is 1 for an event, and 0 for a censored row or a control."""

    raw: Observations
    strata: Ints
    times: Floats | None  # None in matched sets, whose rows are all compared at once
    training: "RiskSets | None" = None  # of held-out rows: those that the models were fitted to
    _derived: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    def derived(self, make: Callable[["RiskSets"], T]) -> T:
        """`make(self)`, computed once."""
        if make not in self._derived:
            self._derived[make] = make(self)
        return self._derived[make]

    @property
    def row_labels(self) -> tuple[Ints | Floats, ...]:
        return self.strata, self.row_times

    @cached_property
    def row_times(self) -> Floats:
        return np.zeros(self.raw.rows) if self.times is None else self.times

    @cached_property
    def is_compared(self) -> Flags:
        """The rows that are at risk at some event; in matched sets, along with a control."""
        y, strata, times = self.raw.y, self.strata, self.row_times
        first_event = np.full(strata.max() + 1, np.inf)
        np.minimum.at(first_event, strata[y > 0], times[y > 0])
        if self.times is None:
            first_event[np.bincount(strata, y < 1) == 0] = np.inf
        return times >= first_event[strata]

    @cached_property
    def blocks(self) -> Blocks:
        raw = self.raw
        others, events = (np.flatnonzero(self.is_compared & is_) for is_ in (raw.y < 1, raw.y > 0))
        rows = np.append(others, events)
        is_event = np.arange(len(rows)) >= len(others)
        order = np.lexsort((is_event, -self.row_times[rows], self.strata[rows]))
        rows, is_event = rows[order], is_event[order]
        opens = np.diff(self.strata[rows], prepend=-1) != 0
        is_tied = np.diff(self.row_times[rows], prepend=np.inf) == 0
        is_tied &= is_event & np.roll(is_event, 1) & ~opens
        starts = np.flatnonzero(~is_tied)
        weights = raw.row_weights[rows] * np.where(is_event, raw.y[rows], 1 - raw.y[rows])
        cases = np.add.reduceat(raw.row_frequencies[rows] * is_event, starts).astype(np.intp)
        return Blocks(rows, weights, np.append(starts, len(rows)), cases, opens[starts])

    def with_training(self, rows: Ints) -> "RiskSets":
        """The training rows and then these held-out ones, without their columns."""
        training = self.training
        assert training is not None

        def joined(values: Callable[[RiskSets], Floats | Ints]) -> Any:
            return np.append(values(training), values(self)[rows])

        y = joined(lambda each: each.raw.y)
        raw = Observations(
            np.empty((len(y), 0)),
            y,
            joined(lambda each: each.raw.row_weights),
            intercept=False,
            frequencies=joined(lambda each: each.raw.row_frequencies),
        )
        times = None if self.times is None else joined(lambda each: each.row_times)
        return RiskSets(raw, joined(lambda each: each.strata), times)

    def demeaned(self, weights: Floats, values: Floats) -> Floats:
        """Columns less their strata's weighted means; 0 in rows that are not compared."""
        strata, weights = self.strata, weights * self.is_compared
        totals = np.bincount(strata, weights)
        # Measured from one of its own rows, a stratum loses no digits, and a constant is exactly 0.
        anchors, compared = np.zeros(len(totals), np.intp), np.flatnonzero(self.is_compared)
        anchors[strata[compared]] = compared
        shifted = values - values[anchors[strata]]
        shares = weights / np.where(totals > 0, totals, 1.0)[strata]
        shifted -= level_sums(strata, len(totals), shares, shifted)[strata]
        shifted[~self.is_compared] = 0.0
        return shifted

    def uncentred(self) -> Observations:
        """The rows as models are scored on them."""
        return replace(self.raw, risk_sets=self)

    def centred(self) -> Observations:
        """The rows that models are fitted to."""
        return replace(self.raw, x=self.demeaned(self.raw.row_weights, self.raw.x), risk_sets=self)


def without_rounding(times: Floats) -> Floats:
    """Make ties of times that differ only by the rounding of a difference, as R's coxph does."""
    steps, indices = np.unique(times, return_inverse=True)
    is_new = np.diff(steps, prepend=-np.inf) > _SAME_TIME * np.minimum(steps, np.median(steps))
    return steps[is_new][is_new.cumsum() - 1][indices]


def kaplan_meier(times: Floats, events: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The distinct times, and the share that survives past each."""
    steps, indices = np.unique(times, return_inverse=True)
    at_risk = np.bincount(indices, weights)[::-1].cumsum()[::-1]
    return steps, np.cumprod(1 - np.bincount(indices, weights * events) / at_risk)
