"""Conditional logistic regression: the chance of each set's cases, given how many it has."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bestsubset.errors import InputError
from bestsubset.fitting.partial import Expansion, Pairs, WorkingRows
from bestsubset.linalg.compression import triangle
from bestsubset.linalg.observations import Floats, Ints, Observations
from bestsubset.linalg.risk_sets import RiskSets
from bestsubset.losses.partial import PartialLikelihood, kernels

# The recursion has a state for each pair of a case and a control.
MOST_PAIRS_IN_A_SET, MOST_PAIRS = 250_000, 20_000_000
_STATES_AT_A_TIME = 1 << 16


class _Sets(NamedTuple):
    """The sets that have both cases and controls, written one trial to a row."""

    rows: Ints  # by set, its controls first
    starts: Ints
    cases: Ints
    first_states: Ints  # by set, and then their number


def _counts(risk_sets: RiskSets) -> tuple[Floats, Floats]:
    """The cases and the controls of each stratum."""
    raw = risk_sets.raw
    cases, controls = (
        np.bincount(risk_sets.strata, raw.row_weights * share) for share in (raw.y, 1 - raw.y)
    )
    return np.rint(cases), np.rint(controls)


def _sets(risk_sets: RiskSets) -> _Sets:
    blocks = risk_sets.blocks
    counts = np.array(_counts(risk_sets))
    cases, controls = np.ascontiguousarray(counts[:, counts.all(axis=0)], np.intp)
    rows = np.repeat(blocks.rows, np.rint(blocks.weights).astype(np.intp))
    starts, states = (np.append(0, each.cumsum()) for each in (cases + controls, cases * controls))
    return _Sets(rows, starts, cases, states)


def _pairs(risk_sets: RiskSets) -> Pairs:
    """Each case against each control of its set."""
    rows, starts, cases, first_states = risk_sets.derived(_sets)
    owners = np.repeat(np.arange(len(cases)), np.diff(first_states))
    controls = (np.diff(starts) - cases)[owners]
    case, control = np.divmod(np.arange(len(owners)) - first_states[owners], controls)
    firsts = starts[owners]
    return Pairs(rows[firsts + controls + case], rows[firsts + control], np.zeros(len(case), bool))


class ConditionalExpansion(Expansion):
    def __init__(self, risk_sets: RiskSets, predictor: Floats) -> None:
        self._risk_sets, self._sets = risk_sets, risk_sets.derived(_sets)
        by_state, raw = np.empty((4, self._sets.first_states[-1])), risk_sets.raw
        # A set with only cases, or none, is as expected.
        self._expected = np.where(risk_sets.is_compared, 0.0, raw.row_weights * raw.y)
        self.deviance = kernels().expand_matched_sets(
            np.ascontiguousarray(predictor), *self._sets, by_state, self._expected
        )
        self._shares, _, self._weights, self._scores = by_state

    @property
    def expected(self) -> Floats:
        return self._expected

    @property
    def variances(self) -> Floats:
        return self._expected * (1 - self._expected / self._risk_sets.raw.row_weights).clip(0)

    @property
    def information(self) -> float:
        return 2 * float(self._weights.sum())  # a contrast has the variance of two rows

    def working_rows(self, design: Floats, damping: float = 0.0) -> WorkingRows:
        """Newton's rows for these columns, folded into a triangle if large sets make them many."""
        design, states = np.ascontiguousarray(design), self._sets.first_states
        if states[-1] <= max(_STATES_AT_A_TIME, 2 * len(design)):
            return self._of_sets(design, damping, 0, len(states) - 1)
        edges = np.searchsorted(states, np.arange(0, states[-1], _STATES_AT_A_TIME))
        factor = np.empty((0, design.shape[1] + 1))
        for first, end in pairwise(np.union1d(edges, len(states) - 1).tolist()):
            part = np.column_stack(self._of_sets(design, damping, first, end).whitened())
            factor = triangle(np.vstack([factor, part]))
        return WorkingRows(factor[:, :-1], np.ones(len(factor)), factor[:, -1])

    def _of_sets(self, design: Floats, damping: float, first: int, end: int) -> WorkingRows:
        rows, starts, cases, states = self._sets
        own = slice(states[first], states[end])
        contrasts, scores = np.empty((own.stop - own.start, design.shape[1])), self._scores[own]
        kernels().contrast_matched_sets(
            design, rows, starts[first : end + 1], cases[first:end], self._shares[own], contrasts
        )
        return WorkingRows(contrasts, np.maximum(self._weights[own], damping * scores), scores)

    def score_residuals(self, design: Floats) -> Floats:
        raw = self._risk_sets.raw
        return design * (raw.row_weights * raw.y - self._expected)[:, None]


class ConditionalLoss(PartialLikelihood):
    """The exact conditional likelihood, as in R's clogit, for any numbers of cases and controls."""

    name = family = "conditional"
    link_name, ratio, outcome = "log", "odds ratio", "matched"
    events_name = "cases in sets with controls"

    def check(self, data: Observations) -> None:
        cases, controls = _counts(self.risk_sets(data))
        pairs = cases * controls
        if pairs.max() > MOST_PAIRS_IN_A_SET or pairs.sum() > MOST_PAIRS:
            raise InputError(
                "The strata have {:,.0f} pairs of a case and a control, and the largest has "
                "{:,.0f}. Conditional logistic regression takes {:,} and {:,}. Large strata do not "
                "need it: name their column in `factors` and `include`, and not in `strata`.",
                pairs.sum(),
                pairs.max(),
                MOST_PAIRS,
                MOST_PAIRS_IN_A_SET,
            )

    def prepare(self, notify: Callable[[], None]) -> None:
        kernels().expand_matched_sets.prepare(notify)
        kernels().contrast_matched_sets.prepare(notify)

    def expansion(self, data: Observations, predictor: Floats) -> ConditionalExpansion:
        return ConditionalExpansion(self.risk_sets(data), predictor)

    def pairs(self, data: Observations) -> Pairs:
        return self.risk_sets(data).derived(_pairs)

    def widest_gap(self, data: Observations, change: Floats) -> float:
        rows, starts, cases, _ = self.risk_sets(data).derived(_sets)
        highest, lowest = (
            each.reduceat(change[rows], starts[:-1]) for each in (np.maximum, np.minimum)
        )
        exchanged = np.minimum(cases, np.diff(starts) - cases)
        return float((exchanged * (highest - lowest)).max(initial=0.0))

    def events(self, data: Observations) -> float:
        return float(np.minimum(*_counts(self.risk_sets(data))).sum())

    def saturated_log_likelihood(self, data: Observations) -> float:
        return 0.0


CONDITIONAL = ConditionalLoss()
