"""Every restriction, in the one form that solvers, warm starts and the verifier obey."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bestsubset.linalg.observations import Flags, Floats, Ints

# Rows are held to this share of their largest coefficient, so that costs of 0.1 and 0.2 fit 0.3.
RULE_TOLERANCE = 1e-9
_DECIMALS = 12  # sums of changes are rounded, so that a permitted model gets exactly 0


class Row(NamedTuple):
    """lower ≤ Σ coefficients[term] × z[term] ≤ upper, where z is 1 for a selected term."""

    coefficients: Mapping[int, float]
    lower: float
    upper: float
    label: str


@dataclass(frozen=True, eq=False)
class LinearRules:
    """lower ≤ matrix @ z ≤ upper. A forced term is a row with one entry."""

    matrix: sparse.csr_array  # (rows, terms)
    lower: Floats
    upper: Floats
    labels: tuple[str, ...]  # each row's rule, in the user's words

    @classmethod
    def from_rows(cls, terms: int, rows: Iterable[Row] = ()) -> "LinearRules":
        rows = list(rows)
        matrix = sparse.csr_array(
            (
                np.array([value for row in rows for value in row.coefficients.values()], float),
                np.array([term for row in rows for term in row.coefficients], np.intp),
                np.cumsum([0, *(len(row.coefficients) for row in rows)]),
            ),
            shape=(len(rows), terms),
        )
        lower = np.array([row.lower for row in rows], float)
        upper = np.array([row.upper for row in rows], float)
        return cls(matrix, lower, upper, tuple(row.label for row in rows))

    def joined(self, other: "LinearRules") -> "LinearRules":
        matrix = sparse.vstack([self.matrix, other.matrix], format="csr")
        lower, upper = np.append(self.lower, other.lower), np.append(self.upper, other.upper)
        return LinearRules(matrix, lower, upper, self.labels + other.labels)

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def scales(self) -> Floats:
        """Each row's largest coefficient, or 1 if it has none."""
        matrix, scales = self.matrix.tocsr(), np.zeros(len(self))
        rows = np.arange(len(self)).repeat(np.diff(matrix.indptr))
        np.maximum.at(scales, rows, np.abs(matrix.data))
        return np.where(scales == 0, 1.0, scales)

    @cached_property
    def limits(self) -> tuple[Floats, Floats]:
        """`lower` and `upper`, widened by the tolerance."""
        slack = RULE_TOLERANCE * self.scales
        return self.lower - slack, self.upper + slack

    @cached_property
    def forced(self) -> Ints:
        """Terms that a row of their own puts in every model."""
        alone = (np.diff(self.matrix.indptr) == 1) & (self.limits[0] > 0)
        return np.unique(self.matrix.indices[self.matrix.indptr[:-1][alone]]).astype(np.intp)

    def permits(self, supports: Sequence[Sequence[int]]) -> Flags:
        """Whether each of many models meets every rule."""
        if not self.labels:
            return np.ones(len(supports), bool)
        terms = np.fromiter(chain.from_iterable(supports), np.intp)
        entries = np.ones(len(terms)), terms, np.cumsum([0, *map(len, supports)])
        selected = sparse.csr_array(entries, shape=(len(supports), self.matrix.shape[1]))
        activity = (selected @ self.matrix.T).toarray()
        return ((activity >= self.limits[0]) & (activity <= self.limits[1])).all(axis=1)

    def broken(self, support: Sequence[int]) -> list[str]:
        """Labels of the rules that a model with these terms breaks."""
        if not self.labels:
            return []
        selected = np.zeros(self.matrix.shape[1])
        selected[list(support)] = 1.0
        activity = self.matrix @ selected
        rows = np.flatnonzero((activity < self.limits[0]) | (activity > self.limits[1]))
        return list(dict.fromkeys(self.labels[row] for row in rows))


class Violations:
    """Sums what each row misses by, in units of its largest coefficient."""

    def __init__(self, rules: LinearRules) -> None:
        matrix = rules.matrix.tocoo()
        self._terms = matrix.shape[1]
        self._rows, self._owners = matrix.row, matrix.col

        self._values = matrix.data / rules.scales[matrix.row]
        self._lower, self._upper = (limit / rules.scales for limit in rules.limits)

    def of(self, terms: Ints) -> float:
        if not len(self._lower):
            return 0.0
        return round(float(self._misses(self._activity(terms)).sum()), _DECIMALS)

    def after_adding(self, terms: Ints) -> Floats:
        """The violation after adding each term; meaningless for those already in `terms`."""
        return self._after(terms, self._values)

    def after_dropping(self, terms: Ints) -> Floats:
        """The violation after dropping each of `terms`."""
        return self._after(terms, -self._values)[terms]

    def after_swapping(self, terms: Ints, leaving: Ints) -> Floats:
        """The violation after each exchange: (leaving, all terms)."""
        return np.array([self.after_adding(terms[terms != term]) for term in leaving])

    def _after(self, terms: Ints, steps: Floats) -> Floats:
        if not len(self._lower):
            return np.zeros(self._terms)
        activity, rows = self._activity(terms), self._rows
        misses = self._misses(activity)
        changes = self._misses(activity[rows] + steps, rows) - misses[rows]
        return np.round(misses.sum() + np.bincount(self._owners, changes, self._terms), _DECIMALS)

    def _activity(self, terms: Ints) -> Floats:
        selected = np.zeros(self._terms)
        selected[terms] = 1.0
        entries = self._values * selected[self._owners]
        return np.bincount(self._rows, entries, len(self._lower)).astype(float, copy=False)

    def _misses(self, activity: Floats, rows: np.ndarray | slice = slice(None)) -> Floats:
        return np.maximum(np.maximum(self._lower[rows] - activity, activity - self._upper[rows]), 0)
