"""Rows of one group or close in time, and survey weights: their splits and their covariance."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bestsubset.design.frame.columns import as_factor, distinct
from bestsubset.design.frame.table import Frame
from bestsubset.errors import InputError, Message, keyword, quoted
from bestsubset.linalg.absorption import level_sums
from bestsubset.linalg.jackknife import crossed, jackknife
from bestsubset.linalg.observations import Floats, Ints, Observations

_FEWEST_BLOCKS = _FEW_CLUSTERS = 8
_NO_SPREAD = 1e-10  # of the model's own variance


class RowLabels(NamedTuple):
    """Each row's group, or its place in time."""

    name: str
    codes: Ints  # negative where missing
    in_table: bool
    labels: tuple[str, ...] = ()  # of the groups

    def on_rows(self, rows: Ints) -> "RowLabels":
        """The labels of these rows, numbered again from 0 in the same order."""
        used, codes = np.unique(self.codes[rows], return_inverse=True)
        labels = tuple(self.labels[code] for code in used.tolist()) if self.labels else ()
        return self._replace(codes=codes, labels=labels)

    @property
    def levels(self) -> int:
        return int(self.codes.max()) + 1


class RobustCovariance(NamedTuple):
    """A covariance in coordinates where the information is the identity. Matrices hold rows."""

    moves: Floats  # M, with M′M the covariance
    lone: Floats  # the directions that only one unit can estimate
    units: int  # clusters or, without any, cases
    freedom: int


@dataclass(frozen=True, eq=False)
class Dependence:
    """How rows depart from a simple random sample, which decides folds, resamples and errors."""

    groups: RowLabels | None = None
    order: RowLabels | None = None
    is_survey: bool = False
    matched: RowLabels | None = None  # small strata, which say little once they are divided
    is_random: bool = False  # whether the model allows for the groups, by a random intercept

    @property
    def needs_robust_errors(self) -> bool:
        """Whether groups, times or survey weights rule out the model's own standard errors."""
        return (bool(self.groups or self.order) and not self.is_random) or self.is_survey

    @property
    def is_only_serial(self) -> bool:
        """Whether the rows are split by time alone, so that no seed changes a split."""
        return self.order is not None and self.groups is None

    @cached_property
    def clusters(self) -> Ints | None:
        """Sets of rows that can be taken as independent of one another; None if single rows can.

        Without groups, T times are cut into ∛T consecutive blocks, so that the blocks become both
        longer and more numerous as the series grows.
        """
        if self.groups is not None:
            return self.groups.codes
        if self.order is None:
            return None
        times = self.order.levels
        return self.order.codes * min(times, max(round(times ** (1 / 3)), _FEWEST_BLOCKS)) // times

    @property
    def kept_whole(self) -> RowLabels | None:
        """What random folds do not divide."""
        return self.groups or self.matched

    @property
    def matched_codes(self) -> Ints | None:
        return None if self.matched is None else self.matched.codes

    @property
    def units(self) -> Ints | None:
        """The clusters or, failing those, the matched sets."""
        return self.matched_codes if self.clusters is None else self.clusters

    def leading_rows(self, events: Floats) -> Ints:
        """For each row, the one that it follows into a fold or a resample.

        That is itself or, so that no matched set is divided, the first case of its set.
        """
        if self.matched is None:
            return np.arange(len(events))
        order = np.argsort(-events, kind="stable")
        firsts = np.unique(self.matched.codes[order], return_index=True)[1]
        return order[firsts][self.matched.codes]

    def on_rows(self, rows: Ints) -> "Dependence":
        every = self.groups, self.order, self.matched
        groups, order, matched = (labels and labels.on_rows(rows) for labels in every)
        return replace(self, groups=groups, order=order, matched=matched)

    def without_groups(self) -> "Dependence":
        return replace(self, groups=None)

    def possible_folds(self, folds: int) -> int | float:
        """As many of these folds as the groups or times allow; with too few times, a holdout."""
        if folds >= 2 and self.order is not None:
            return min(folds, self.order.levels - 1) if self.order.levels > 2 else 0.5
        return folds if self.kept_whole is None else min(folds, max(self.kept_whole.levels, 2))

    def forward_splits(self, edges: list[int], share: float, seed: int) -> list[tuple[Ints, Ints]]:
        """For each period between these times, the rows before it and the rows in it.

        Of the groups that are on both sides, this share is held out, and the others train.
        """
        assert self.order is not None
        times, groups, splits = self.order.codes, self.groups, []
        turns = np.random.default_rng(seed).permutation(groups.levels if groups else 0)
        for fold, (first, end) in enumerate(pairwise(edges)):
            before, during = times < first, (times >= first) & (times < end)
            if groups is not None:
                turn = turns[groups.codes]
                both = np.intersect1d(turn[before], turn[during])
                scored = np.roll(both, -round(fold * share * len(both)))
                scored = scored[: max(round(share * len(both)), 1)]
                before &= ~np.isin(turn, scored)
                during &= ~np.isin(turn, turn[before])
            splits.append((np.flatnonzero(before), np.flatnonzero(during)))
        return splits

    def check_split(self, training: Ints, held_out: Ints) -> None:
        """Refuse a user's split that divides a group, or trains on the future."""
        groups, order = self.groups, self.order
        if groups and np.isin(groups.codes[held_out], groups.codes[training]).any():
            raise InputError(
                "`cv` trains on and holds out rows of the same group of {}. Give a number of "
                "folds, or a splitter that keeps groups whole.",
                quoted(groups.name),
            )
        if order and order.codes[training].max(initial=-1) >= order.codes[held_out].min():
            raise InputError(
                "`cv` holds out rows that are no later, by {}, than rows that it trains on. Give "
                "a number of folds, or splits that follow `order_by`.",
                quoted(order.name),
            )

    def resampling_notes(self) -> list[str]:
        """Say what a bootstrap sample draws, unless that is single cases."""
        if self.groups is not None:
            return [f"Each resample draws whole groups of {self.groups.name}."]
        if self.order is not None:
            return [f"Each resample draws blocks of rows, consecutive in {self.order.name}."]
        if self.matched is not None:
            return [f"Each resample draws whole strata of {self.matched.name}."]
        return []

    def robust_covariance(
        self,
        data: Observations,
        design: Floats,
        residuals: Floats,
        rank: int,
        roots: Floats | None = None,
    ) -> RobustCovariance:
        """The jackknife over cases or clusters; under survey weights, R's svyglm's covariance.

        The design has orthonormal columns. It and the residuals are multiplied by `roots`, the
        square roots of the working weights, which only a dense design can do without.
        """
        clusters = self.clusters
        units = data.cases if clusters is None else int(clusters.max()) + 1
        rows = design, residuals, clusters
        if roots is not None:
            rows = data.structure.for_jackknife(*rows, roots)
        moves, lone = jackknife(*rows, data.row_frequencies)
        if not self.is_survey:
            scaling = 1.0 if clusters is None else (1 - 1 / units) ** 0.5
            return RobustCovariance(moves * scaling, lone, units, units - 1)
        if clusters is None:
            moves = design * (residuals / np.sqrt(data.row_frequencies))[:, None]
        else:
            moves = level_sums(clusters, units, residuals, design)
            rank -= data.structure.rank
        freedom = units - rank if units > rank else units - 1
        return RobustCovariance(moves * (units / max(units - 1, 1)) ** 0.5, lone, units, freedom)

    def covariance_of_scores(self, data: Observations, scores: Floats) -> RobustCovariance:
        """Lin and Wei's (1989), as in R's coxph, from each row's part in the gradient."""
        if self.units is None:
            moves = scores / np.sqrt(data.row_frequencies)[:, None]
            return RobustCovariance(moves, moves[:0], data.cases, data.cases - 1)
        moves = _sums(self.units, scores)
        units, sets = len(moves), self.matched_codes
        if sets is not None and (parts := crossed(sets, self.units)).max() > sets.max():
            # Clusters divide the sets, so both count (Cameron, Gelbach and Miller 2011).
            by_sets, by_parts = _sums(sets, scores), _sums(parts, scores)
            excess, axes = np.linalg.eigh(moves.T @ moves - by_parts.T @ by_parts)
            moves = np.vstack([by_sets, (axes * np.sqrt(excess.clip(0))).T])
            units = min(units, len(by_sets))
        # Where only one unit says anything about a direction, its score there is 0.
        spreads, axes = np.linalg.eigh(moves.T @ moves)
        lone = axes.T[spreads < _NO_SPREAD * data.unit_weight]
        return RobustCovariance(moves, lone, units, units - 1)

    @property
    def unit(self) -> str:
        """What the jackknife leaves out, in words."""
        if self.groups is not None:
            return "group"
        return "row" if self.order is None else "block"

    def error_notes(self) -> list[str]:
        """Say what robust standard errors allow for, and what they still assume."""
        count = 0 if self.clusters is None else int(self.clusters.max()) + 1
        if self.groups is not None and self.is_random:
            first = (
                f"Errors allow for a random intercept of {self.groups.name}: its {count:,} groups "
                "must be independent."
            )
        elif self.groups is not None:
            first = (
                f"Errors are clustered by {self.groups.name}: its {count:,} groups must be "
                "independent."
            )
        elif self.order is not None:
            first = (
                f"Errors are clustered in {count:,} consecutive blocks of {self.order.name}: "
                "dependence must fade well within a block."
            )
        else:
            first = Message(
                "Rows must be independent; if they are not, give `groups` or `order_by`."
            )
        notes = [first]
        if self.is_survey:
            notes.append("Errors allow for the survey weights, as in R's svyglm with no strata.")
        if 0 < count < _FEW_CLUSTERS:
            notes.append(
                f"With only {count} {self.unit}s, the tests are approximate and have little power."
            )
        return notes


def _sums(units: Ints, scores: Floats) -> Floats:
    return level_sums(units, int(units.max()) + 1, np.ones(len(units)), scores)


def renumbered(codes: Ints) -> Ints:
    return np.unique(codes, return_inverse=True)[1]


def read_groups(frame: Frame, given: Any, option: str = "groups") -> RowLabels | None:
    if given is None:
        return None
    name, column, in_table = _column(frame, given, option)
    factor = as_factor(*distinct(column, name))
    return RowLabels(name, factor.codes, in_table, factor.levels)


def read_order(frame: Frame, given: Any) -> RowLabels | None:
    if given is None:
        return None
    name, column, in_table = _column(frame, given, "order_by")
    if isinstance(column.dtype, pd.CategoricalDtype) and not column.dtype.ordered:
        column = column.astype(object)
    column = column.infer_objects()
    if column.dtype == object or isinstance(column.dtype, pd.StringDtype):
        # Other text has no safe order: 03/04/2020 is March or April.
        dates = pd.to_datetime(column, format="ISO8601", errors="coerce", utc=True)
        if (is_unread := (dates.isna() & column.notna() & (column != "")).to_numpy()).any():
            row = int(is_unread.argmax())
            raise InputError(
                "`order_by` needs numbers, dates written as 2024-03-31, or ordered categories, "
                "but {} has {} in row {:,}.",
                quoted(name),
                quoted(str(column.iloc[row])),
                row + 1,
            )
        column = dates
    return RowLabels(name, np.asarray(column.factorize(sort=True)[0], np.intp), in_table)


def on_used_rows(labels: RowLabels | None, rows: Ints, option: str) -> RowLabels | None:
    if labels is not None and (labels := labels.on_rows(rows)).levels < 2:
        raise InputError(
            "{} needs 2 values or more, but {} is the same in every row.",
            keyword(option),
            quoted(labels.name),
        )
    return labels


def _column(frame: Frame, given: Any, option: str) -> tuple[str, pd.Series, bool]:
    """Its name, its values, and whether it is one of the table's."""
    if isinstance(given, str | Integral):
        return str(given), frame.column(str(given)), True
    if isinstance(given, list | tuple) and len(given) != frame.rows:
        raise InputError(
            "{} takes one column's name, or a vector with a value for each of the {:,} rows.",
            keyword(option),
            frame.rows,
        )
    series = frame.vector(given, f"the {option} vector").reset_index(drop=True)
    name = str(series.name)
    if name in frame.places and frame.column(name).reset_index(drop=True).equals(series):
        return name, series, True
    return f"the {option} vector", series, False
