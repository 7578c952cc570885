"""The sum of squares that the Pyomo route reasons about, and how far its arithmetic holds."""

import itertools
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bestsubset.linalg.compression import triangle
from bestsubset.linalg.least_squares import ALIASING
from bestsubset.linalg.observations import Flags, Floats, Ints
from bestsubset.search.problem import Problem

_NOTHING_LEFT = 1e-14  # of a column of unit length
_SINGULAR = 1e-13  # a singular value this small is an exact dependence
_BASES_WORK = 5e8  # bases × columns³


class Ellipsoids(NamedTuple):
    """One for each column basis: its best fit, and the diagonal of its inverse Gram matrix."""

    centres: Floats  # (bases, columns), 0 outside the basis
    variances: Floats
    smallest: float  # the least singular value of any basis


@dataclass(frozen=True, eq=False)
class Quadratic:
    """|y − matrix @ β|² + ridge × |β|², in the units of the standard form."""

    matrix: Floats
    y: Floats
    ridge: float
    columns: Ints  # their places among the problem's
    noise: float = 0.0  # the most that rounding moves the square root of any model's value

    @classmethod
    def of(cls, problem: Problem) -> "Quadratic":
        standard = problem.standard
        columns = np.flatnonzero(standard.live)
        whole = cls(standard.columns(columns), standard.y, problem.objective.ridge, columns)
        # Rounding acts through the coefficients, which the aliasing rule keeps under 1e11.
        error = _NOTHING_LEFT + standard.precision
        reach = 2 / ALIASING
        if whole.ellipsoids is not None:
            in_blocks = problem.widths[problem.owners] > 1
            magnified = standard.amplification[in_blocks].max(initial=1.0)
            reach = min(reach, magnified * math.sqrt(len(columns)) / whole.ellipsoids.smallest)
        object.__setattr__(whole, "noise", error * (1 + reach))  # keeps what was just cached
        return whole

    @property
    def is_wide(self) -> bool:
        return len(self.columns) >= len(self.y)

    def above(self, value: float) -> float:
        """No model whose true value is at most `value` has a computed one above this."""
        return (math.sqrt(value) + self.noise) ** 2

    def below(self, value: float) -> float:
        """No model whose computed value is at least `value` has a true one below this."""
        return max(math.sqrt(max(value, 0.0)) - self.noise, 0.0) ** 2

    def given(self, fitted: Flags, kept: Flags) -> "Quadratic":
        """The same function of the `kept` columns, with the `fitted` ones always at their best."""
        both = np.column_stack([self.matrix[:, fitted], self.matrix[:, kept], self.y])[None]
        for _ in range(fitted.sum()):
            absorb(both[:, :, 1:], both[:, :, 0], self.ridge)
            both = both[:, :, 1:]
        rest = triangle(both[0]) if both.shape[1] > both.shape[2] else both[0]
        return replace(self, matrix=rest[:, :-1], y=rest[:, -1], columns=self.columns[kept])

    @cached_property
    def gram(self) -> Floats:
        return self.matrix.T @ self.matrix + self.ridge * np.eye(len(self.columns))

    @cached_property
    def floor(self) -> float:
        """The value with every column in."""
        left, values, _ = self._decomposition
        along = self.y @ left
        shrunk = self.ridge / (values**2 + self.ridge) if self.ridge else values < _NOTHING_LEFT
        return float(np.square(self.y - left @ along).sum() + shrunk @ along**2)

    @cached_property
    def inverse_root(self) -> Floats | None:
        """U, with UU' the inverse of `gram`; None if there is none, or the matrix is wide."""
        _, values, right = self._decomposition
        if self.is_wide or len(self._dependences):
            return None
        return right.T / np.sqrt(values**2 + self.ridge)

    @cached_property
    def ellipsoids(self) -> Ellipsoids | None:
        """None where there are too many bases to list."""
        width = len(self.columns)
        left, values, right = self._decomposition
        rank = width if self.ridge else int((values >= _SINGULAR).sum())
        if rank == width:
            squares = values**2 + self.ridge
            variances = (1 / squares) @ right**2
            smallest = squares.min(initial=1.0)
            if width > len(values):
                variances += np.maximum(1 - (right**2).sum(axis=0), 1e-14) / self.ridge
                smallest = self.ridge
            centre = (self.y @ left * values / squares) @ right
            return Ellipsoids(centre[None], variances[None], math.sqrt(smallest))
        involved = self._dependences
        if math.comb(len(involved), width - rank) * max(width, 30) ** 3 > _BASES_WORK:
            return None
        if not rank:
            return Ellipsoids(np.zeros((1, width)), np.zeros((1, width)), 1.0)
        dropped = np.array(list(itertools.combinations(involved, width - rank)))
        members = (dropped[:, :, None] != np.arange(width)).all(axis=1)
        bases = np.nonzero(members)[1].reshape(-1, rank)
        left, values, right = np.linalg.svd(self.matrix.T[bases].mT, full_matrices=False)
        proper = values[:, -1] >= _SINGULAR
        if not proper.any():
            return None
        roots = right[proper].mT / values[proper, None, :]
        centres, variances = np.zeros((2, int(proper.sum()), width))
        centres[members[proper]] = np.einsum("bij,bj->bi", roots, self.y @ left[proper]).ravel()
        variances[members[proper]] = np.square(roots).sum(axis=2).ravel()
        return Ellipsoids(centres, variances, float(values[proper, -1].min()))

    @cached_property
    def _decomposition(self) -> tuple[Floats, Floats, Floats]:
        return np.linalg.svd(self.matrix, full_matrices=False)

    @cached_property
    def _dependences(self) -> Ints:
        """The columns that take part in an exact dependence."""
        _, values, right = self._decomposition
        if self.ridge:
            return np.empty(0, np.intp)
        if len(self.columns) > len(values):
            return np.arange(len(self.columns))
        return np.flatnonzero(np.linalg.norm(right[values < _SINGULAR], axis=0) > 10 * _SINGULAR)


def absorb(matrices: Floats, columns: Floats, ridge: float) -> None:
    """Fit one column for each of a stack of matrices, and leave in them what remains.

    Without ridge this is a step of modified Gram-Schmidt, which is as stable as QR. With it,
    I − aa'/(t² + t√ridge), where t² = a'a + ridge, is the square root of I − aa'/t².
    """
    lengths = np.sqrt(np.einsum("bi,bi->b", columns, columns) + ridge)
    divisors = np.where(lengths > _NOTHING_LEFT, lengths * (lengths + math.sqrt(ridge)), np.inf)
    matrices -= (columns / divisors[:, None])[:, :, None] * (columns[:, None, :] @ matrices)
