"""What is left to decide about the models of one size: terms, rules and a sum of squares."""

import itertools
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bestsubset.errors import InputError
from bestsubset.linalg.observations import ALIASING, Flags, Floats, Ints
from bestsubset.losses import SQUARED
from bestsubset.losses.objective import Scope
from bestsubset.presolve.perspective import split_diagonal
from bestsubset.search.problem import Problem, Support
from bestsubset.search.tuning import TUNING

# Limits on coefficients only raise a sum of squares, so its lower bounds hold under them too.
SUM_OF_SQUARES = Scope((SQUARED,), bounds=True, constraints=True)
NOTHING_LEFT = 1e-14  # of a column of unit length
_SINGULAR = 1e-13  # a singular value this small is an exact dependence
_BASES_WORK = 5e8  # bases × columns³


def undeclared_loss(problem: Problem, bound: str) -> InputError:
    """The refusal of a loss that this kind of bound does not name."""
    return InputError(f"The Pyomo route has no {bound} for the {problem.objective.loss.name} loss.")


class Ellipsoids(NamedTuple):
    """One for each column basis: its best fit, and the diagonal of its inverse Gram matrix."""

    centres: Floats  # (bases, columns), 0 outside the basis
    variances: Floats
    smallest: float  # the least singular value of any basis


@dataclass(frozen=True, eq=False)
class Quadratic:
    """|y − matrix @ β|² + ridge × |β|², in standard units, and how far its arithmetic holds."""

    matrix: Floats
    y: Floats
    ridge: float
    columns: Ints  # their indices among the problem's
    noise: float = 0.0  # the most that rounding moves the square root of any model's value

    @classmethod
    def of(cls, problem: Problem) -> "Quadratic":
        standard = problem.standard
        columns = np.flatnonzero(standard.live)
        whole = cls(standard.columns(columns), standard.y, problem.objective.ridge, columns)
        # Rounding acts through the coefficients, which the aliasing rule keeps under 1e11.
        error = NOTHING_LEFT + standard.precision
        reach = 2 / ALIASING
        if smallest := whole.least_singular_value:
            in_blocks = problem.widths[problem.owners] > 1
            magnified = standard.amplification[in_blocks].max(initial=1.0)
            reach = min(reach, magnified * math.sqrt(len(columns)) / smallest)
        reach = min(reach, float(np.abs(problem.standard_bounds).max(axis=0).sum()))
        object.__setattr__(whole, "noise", error * (1 + reach))  # keeps what was just cached
        return whole

    @property
    def is_wide(self) -> bool:
        return len(self.columns) >= len(self.y)

    @property
    def is_very_wide(self) -> bool:
        return self.is_wide and len(self.y) * self.matrix.size > TUNING.very_wide_work

    @property
    def least_singular_value(self) -> float:
        """A lower bound on that of any independent columns, with the ridge; 0 if none is known."""
        if self.is_very_wide or self.ellipsoids is None:
            return math.sqrt(self.ridge)
        return self.ellipsoids.smallest

    @property
    def quick_floor(self) -> float:
        """`floor`, or 0 on very wide data, where it is slow to compute and close to 0."""
        return 0.0 if self.is_very_wide else self.floor

    @cached_property
    def vectors(self) -> Floats:
        """A row for each column, and then y."""
        return np.ascontiguousarray(np.vstack([self.matrix.T, self.y]))

    @cached_property
    def diagonal(self) -> Floats | None:
        """The separable part, on which the perspective bound acts."""
        return split_diagonal(self)

    @cached_property
    def gram(self) -> Floats:
        return self.matrix.T @ self.matrix + self.ridge * np.eye(len(self.columns))

    @cached_property
    def floor(self) -> float:
        """The value with every column in."""
        left, values, _ = self._decomposition
        along = self.y @ left
        shrunk = self.ridge / (values**2 + self.ridge) if self.ridge else values < NOTHING_LEFT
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
        """One for each column basis; None where there are too many bases to list."""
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


def root_moved(squares: float, noise: float) -> float:
    """A sum of squares, once rounding has moved its square root by `noise`."""
    return max(math.sqrt(max(squares, 0.0)) + noise, 0.0) ** 2


@dataclass(frozen=True, eq=False)
class Subproblem:
    """Add `terms_left` of the open `terms` to those `chosen`, with lower ≤ rules @ z ≤ upper."""

    problem: Problem
    quadratic: Quadratic  # of the open terms' columns, with the chosen ones fitted
    terms: Ints
    terms_left: int
    rules: sparse.csr_array  # (rows, open terms); each row's largest entry is about 1
    lower: Floats
    upper: Floats
    chosen: Support = ()
    required: Support = ()  # terms that every model has, but that cannot be projected out

    @classmethod
    def of(cls, problem: Problem, size: int) -> "Subproblem":
        rules, scales = problem.rules, 1 / problem.rules.scales
        matrix = sparse.csr_array(sparse.diags_array(scales) @ rules.matrix)
        limits = scales * rules.lower, scales * rules.upper
        return cls(problem, Quadratic.of(problem), np.arange(problem.terms), size, matrix, *limits)

    @cached_property
    def owners(self) -> Ints:
        """For each column of `quadratic`, its term's place in `terms`."""
        return np.searchsorted(self.terms, self.problem.owners[self.quadratic.columns])

    @cached_property
    def widths(self) -> Ints:
        return np.bincount(self.owners, minlength=len(self.terms))

    @cached_property
    def starts(self) -> Ints:
        return np.append(0, np.cumsum(self.widths))

    @cached_property
    def is_required(self) -> Flags:
        return np.isin(self.terms, self.required)

    def by_term(self, values: Floats) -> Floats:
        """Sums of a value for each column."""
        return np.bincount(self.owners, values, len(self.terms)).astype(float)

    def support(self, selected: Flags) -> Support:
        return tuple(sorted([*self.chosen, *self.terms[selected].tolist()]))

    def to_standard(self, objective: float) -> float:
        """The highest value of `quadratic` that rounding can give a model with this objective."""
        rss = self.problem.objective.loss.highest_rss(objective, self.problem.data)
        return root_moved(rss / self.problem.standard.y_length**2, self.quadratic.noise)

    def to_objective(self, value: float) -> float:
        """The lowest objective that a model with this computed value of `quadratic` can have."""
        squares = root_moved(value, -self.quadratic.noise) * self.problem.standard.y_length**2
        return self.problem.objective.loss.lowest_loss(squares, self.problem.data)

    def with_rule(self, weights: Floats | Ints | Flags, lower: float, upper: float) -> "Subproblem":
        row = weights[None].astype(float)
        scale = 1 / (np.abs(row).max(initial=0.0) or 1.0)
        return replace(
            self,
            rules=sparse.vstack([self.rules, sparse.csr_array(scale * row)], format="csr"),
            lower=np.append(self.lower, scale * lower),
            upper=np.append(self.upper, scale * upper),
        )
