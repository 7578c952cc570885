"""Every restriction, in the one form that solvers, warm starts and the verifier obey."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bestsubset.regression.observations import Floats, Ints

# Rows are held to this share of their largest coefficient, so that costs of 0.1 and 0.2 fit 0.3.
RULE_TOLERANCE = 1e-9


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
    def limits(self) -> tuple[Floats, Floats]:
        """`lower` and `upper`, widened by the tolerance."""
        slack = RULE_TOLERANCE * abs(self.matrix).max(axis=1).toarray() if self.matrix.nnz else 0.0
        return self.lower - slack, self.upper + slack

    @cached_property
    def forced(self) -> Ints:
        """Terms that a row of their own puts in every model."""
        alone = (np.diff(self.matrix.indptr) == 1) & (self.limits[0] > 0)
        return np.unique(self.matrix.indices[self.matrix.indptr[:-1][alone]]).astype(np.intp)

    def broken(self, support: Sequence[int]) -> list[str]:
        """Labels of the rules that a model with these terms breaks."""
        if not self.labels:
            return []
        selected = np.zeros(self.matrix.shape[1])
        selected[list(support)] = 1.0
        activity = self.matrix @ selected
        rows = np.flatnonzero((activity < self.limits[0]) | (activity > self.limits[1]))
        return list(dict.fromkeys(self.labels[row] for row in rows))
