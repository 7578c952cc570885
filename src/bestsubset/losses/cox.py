"""Cox's (1972) proportional hazards, with right censoring, strata and Efron's ties."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.special import gammaln

from bestsubset.errors import InputError
from bestsubset.fitting.partial import Expansion, Pairs, WorkingRows
from bestsubset.linalg.observations import Floats, Ints, Observations
from bestsubset.linalg.risk_sets import RiskSets, kaplan_meier
from bestsubset.losses.partial import PartialLikelihood, kernels

MOST_COUNTED_EVENTS = 2_000_000  # by frequencies: Efron's rule has a term for each


class CoxExpansion(Expansion):
    """Cox's deviance to second order. `emphasis` multiplies each block's part in derivatives."""

    def __init__(
        self, risk_sets: RiskSets, predictor: Floats, emphasis: Floats | None = None
    ) -> None:
        self._rows, self._blocks = len(predictor), risk_sets.blocks
        log_weights, even = risk_sets.derived(_constants)
        self._by_place = np.empty((5, len(log_weights)))
        self._by_block = np.empty((3, len(even)))
        self.deviance = kernels().expand_risk_sets(
            np.ascontiguousarray(predictor),
            *self._blocks,
            log_weights,
            even if emphasis is None else emphasis,
            self._by_place,
            self._by_block,
        )
        self._shares, _, self._weights, self._scores, self._expected = self._by_place

    @cached_property
    def expected(self) -> Floats:
        return np.bincount(self._blocks.rows, self._expected, self._rows).astype(float)

    @property
    def variances(self) -> Floats:
        return self.expected

    @property
    def information(self) -> float:
        return float(self._weights.sum())

    @property
    def log_hazards(self) -> Floats:
        """By block, the step of the cumulative hazard of a row whose linear predictor is 0."""
        return self._by_block[2]

    def working_rows(self, design: Floats, damping: float = 0.0) -> WorkingRows:
        rows, _, starts, _, opens = self._blocks
        contrasts = np.empty((len(rows), design.shape[1]))
        design = np.ascontiguousarray(design)
        kernels().contrast_risk_sets(design, rows, starts, opens, self._shares, contrasts)
        weights = np.maximum(self._weights, damping * np.abs(self._scores))
        return WorkingRows(contrasts, weights, self._scores)

    def score_residuals(self, design: Floats) -> Floats:
        rows, *layout = self._blocks
        residuals, own = np.zeros(design.shape), np.empty(len(rows))
        for column, contrasts in enumerate(self.working_rows(design).design.T.copy()):
            values = design[rows, column]
            kernels().score_residuals(
                values, contrasts, *layout, self._by_place, self._by_block, own
            )
            residuals[rows, column] = own
        return residuals


def _constants(risk_sets: RiskSets) -> tuple[Floats, Floats]:
    return np.log(risk_sets.blocks.weights), np.ones(len(risk_sets.blocks.events))


def _pairs(risk_sets: RiskSets) -> Pairs:
    """Each time's events against the rows that leave before the next, and against its events."""
    blocks = risk_sets.blocks
    owners = np.repeat(np.arange(len(blocks.events)), np.diff(blocks.starts))
    is_tied = np.diff(owners, prepend=-1) == 0
    with_events = np.flatnonzero(blocks.events)
    # A row's rival is the first event of its own time, or else that of the next earlier time.
    rivals = np.searchsorted(with_events, owners + ~is_tied)
    has_rival = is_tied | ~np.append(blocks.opens[1:], True)[owners]
    higher = blocks.firsts[with_events[rivals[has_rival]]]
    return Pairs(higher, blocks.rows[has_rival], is_tied[has_rival])


class CoxLoss(PartialLikelihood):
    name = family = "cox"
    link_name, ratio, outcome = "log", "hazard ratio", "times"

    def check(self, data: Observations) -> None:
        if (events := self.sample_size(data)) > max(MOST_COUNTED_EVENTS, data.rows):
            raise InputError(
                "With `frequencies`, Cox's model takes {:,} events at most, and these rows have "
                "{:,}. For event rates, give `family='poisson'` with the log of the time at risk "
                "as `offset`.",
                MOST_COUNTED_EVENTS,
                events,
            )

    def prepare(self, notify: Callable[[], None]) -> None:
        kernels().expand_risk_sets.prepare(notify)
        kernels().contrast_risk_sets.prepare(notify)

    def expansion(self, data: Observations, predictor: Floats) -> CoxExpansion:
        return CoxExpansion(self.risk_sets(data), predictor)

    def pairs(self, data: Observations) -> Pairs:
        return self.risk_sets(data).derived(_pairs)

    def widest_gap(self, data: Observations, change: Floats) -> float:
        return float(np.ptp(change))

    def events(self, data: Observations) -> float:
        return float(data.row_weights @ data.y) / data.unit_weight

    def saturated_log_likelihood(self, data: Observations) -> float:
        """The limit as each time's events outweigh their risk set. It is 0 without ties."""
        blocks = self.risk_sets(data).blocks
        counts, weights = blocks.events[blocks.events > 0], blocks.totals[blocks.events > 0]
        return -float(weights @ (np.log(weights / counts) + gammaln(counts + 1) / counts))

    def proportionality(
        self, data: Observations, predictor: Floats, design: Floats, owners: Ints
    ) -> list[tuple[float, int]]:
        """Score tests that each term's effect, and then all, do not drift with time: χ² and df.

        They are those of Grambsch and Therneau (1994) on the Kaplan–Meier scale, as in R's cox.zph.
        `predictor` is the model's fit, and `design` has its independent columns.
        """
        risk_sets = self.risk_sets(data)
        drift = _share_failed(risk_sets)[risk_sets.blocks.firsts]
        plain, once, twice = (
            CoxExpansion(risk_sets, predictor, drift**power).working_rows(design)
            for power in range(3)
        )
        steady, cross, drifting = (
            rows.design.T * rows.weights @ rows.design for rows in (plain, once, twice)
        )
        explained = np.linalg.lstsq(steady, cross)[0]
        scores = once.scores @ once.design - plain.scores @ plain.design @ explained
        information = drifting - cross @ explained
        tests = []
        for own in (*(owners == term for term in np.unique(owners)), np.ones(len(owners), bool)):
            units = drifting.diagonal()[own].clip(1e-300) ** -0.5
            sizes, axes = np.linalg.eigh(information[np.ix_(own, own)] * np.outer(units, units))
            is_real = sizes > 1e-9
            parts = np.square(scores[own] * units @ axes[:, is_real]) / sizes[is_real]
            tests.append((float(parts.sum()), int(is_real.sum())))
        return tests


def _share_failed(risk_sets: RiskSets) -> Floats:
    """By row: 1 − the Kaplan–Meier estimate of all cases together, just before its time."""
    raw, times = risk_sets.raw, risk_sets.row_times
    steps, surviving = kaplan_meier(times, raw.y, raw.row_frequencies)
    return 1 - np.append(1.0, surviving)[np.searchsorted(steps, times)]


COX = CoxLoss()
