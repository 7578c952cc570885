"""A node's columns reduced to a basis, on the rows where a bound can use them."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from bestsubset.linalg.observations import Flags, Floats, Ints
from bestsubset.search.problem import Problem
from bestsubset.solvers.bnb.frontier import Subtree
from bestsubset.solvers.bnb.glm.layout import Layout

_LEAST_PIVOT = 1e-9  # of a column's square; with less left, it has to be exactly dependent
_STRAY, _LEAST_PART = 1e-8, 1e-4  # of a dependence: a part is rounding, or else it is clear
_EXACT = 2e-14  # what a dependence may leave of a row, as a share of the terms that cancel


@dataclass(frozen=True)
class NodeDesign:
    """A node's columns: on `rows`, their span holds the linear predictor of all its models.

    A counted term shares no dependence. A model without it has 0 for all its coefficients.
    """

    columns: Ints  # in the layout: first those that are not counted, then the others by term
    values: Floats  # (columns, all rows)
    rows: Flags
    terms: Ints  # the counted ones
    widths: Ints  # of those

    @property
    def first_counted(self) -> int:
        return len(self.columns) - int(self.widths.sum())


def node_design(problem: Problem, subtree: Subtree, confined: Flags) -> NodeDesign | None:
    """Find a basis on the `confined` rows. Another row is kept if the dependences hold there too.

    None if some columns are nearly dependent, but not plainly so.
    """
    live, matrix = problem.standard.live, problem.derived(Layout).matrix[:, : problem.data.rows]
    chosen, free = (own[live[own]] for own in map(problem.columns, (subtree.chosen, subtree.free)))
    intercept = np.full(int(problem.data.intercept), len(live))
    columns = np.concatenate([intercept, chosen, free])
    in_basis, is_shared = np.ones(len(columns), bool), np.zeros(len(columns), bool)
    rows = np.ones(len(confined), bool)
    if not (problem.is_full_rank and confined.all()):
        if (found := _dependences(matrix[columns], confined)) is None:
            return None
        in_basis, is_shared, rows = found
    owners = np.append(problem.owners, -1)[columns]
    is_counted = ~np.isin(owners, [-1, *subtree.chosen, *owners[is_shared]])
    basis = np.append(columns[in_basis & ~is_counted], columns[is_counted])
    counted = owners[is_counted]
    firsts = np.flatnonzero(np.diff(counted, prepend=-1))
    widths = np.diff(firsts, append=len(counted))
    return NodeDesign(basis, matrix[basis], rows, counted[firsts], widths)


def _dependences(values: Floats, confined: Flags) -> tuple[Flags, Flags, Flags] | None:
    """Which columns make a basis, which take part in a dependence, and the rows where all hold."""
    own = values if confined.all() else values[:, confined]
    gram = own @ own.T / values.shape[1]
    factor, order, rank, _ = lapack.dpstrf(gram, tol=_LEAST_PIVOT)
    if not rank:
        return None
    basis, others = order[:rank] - 1, order[rank:] - 1
    in_basis = np.isin(np.arange(len(values)), basis)
    is_shared, rows = ~in_basis, np.ones(len(confined), bool)
    if len(others):
        parts = np.zeros((len(others), len(values)))
        parts[np.arange(len(others)), others] = 1.0
        for _ in range(3):  # each pass wins back digits that the cross-products lost
            products = (parts @ own @ own.T)[:, basis] / values.shape[1]
            parts[:, basis] -= lapack.dpotrs(factor[:rank, :rank], products.T)[0].T
        parts[np.abs(parts) < _STRAY] = 0.0
        sizes = np.abs(parts)
        allowed = _EXACT * sizes @ (1 + np.abs(values))
        rows[np.any(~(np.abs(parts @ values) <= allowed), axis=0)] = False
        is_unclear = (sizes > 0) & (sizes < _LEAST_PART * sizes.max(axis=1, keepdims=True))
        if is_unclear.any() or not rows[confined].all():
            return None
        is_shared = np.count_nonzero(parts, axis=0) > 0
    return in_basis, is_shared, rows
