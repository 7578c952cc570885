"""A node's columns reduced to a basis, on the rows where a bound can use them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from bestsubset.linalg.observations import Flags, Floats, Ints
from bestsubset.search.problem import Problem
from bestsubset.solvers.bnb.frontier import Subtree
from bestsubset.solvers.bnb.glm.layout import Layout

_LEAST_PIVOT = 1e-9  # of a column's square; with less left, it has to be exactly dependent
_STRAY, _LEAST_PART = 1e-8, 1e-4  # of a dependence: a part is rounding, or else it is clear
_EXACT = 2e-14  # what a dependence may leave of a row, as a share of the terms that cancel
_LEAST_MULTIPLE = 1e-3  # of the largest, among the members of a group


class Dependences(NamedTuple):
    """Combinations of the layout's columns that are 0, except on some separated rows."""

    parts: Floats  # (dependences, columns)
    pivots: Ints  # for each, a column that takes part in no other
    exceptions: Flags  # (dependences, rows)

    @property
    def confined_rows(self) -> Flags:
        return self.exceptions.sum(axis=0) == 0


class Unclear(NamedTuple):
    """Columns that are nearly dependent, but not plainly so."""

    columns: Ints


@dataclass(frozen=True)
class NodeDesign:
    """A node's columns: on `rows`, the span of `values` holds every model's linear predictor.

    The counted terms are the free ones that share no dependence, and those in groups. A group is
    a dependence among free terms of one column each, such as a full set of dummies. One member,
    its reference, is left out of the basis. Any other counted term has coefficients of 0 in a
    model without it.
    """

    values: Floats  # (basis, all rows): first the columns that are not counted
    basis: Ints  # in the layout
    rows: Flags
    dependences: Dependences
    counted: Ints  # in the layout: the last columns of the basis, and then each group's reference
    terms: Ints  # the counted ones, in the order of their columns
    widths: Ints  # of those
    groups: Floats  # (groups, counted): combinations that the uncounted columns span

    @property
    def first_counted(self) -> int:
        return len(self.basis) - len(self.counted) + len(self.groups)


def node_design(
    problem: Problem, subtree: Subtree, known: Dependences | Flags
) -> NodeDesign | Unclear:
    """Find a basis. `known` is an ancestor's dependences, or the rows on which to look for them."""
    matrix = problem.derived(Layout).matrix[:, : problem.data.rows]
    owners = np.append(problem.owners, problem.terms)  # the intercept is a term of its own
    is_free, is_present = np.zeros((2, problem.terms + 1), bool)
    is_free[subtree.free] = is_present[subtree.free] = is_present[subtree.chosen] = True
    is_present[-1] = problem.data.intercept
    in_basis = is_present[owners]
    in_basis[:-1] &= problem.standard.live
    if isinstance(known, Dependences):
        known = _inherited(known, in_basis)
    if not isinstance(known, Dependences):
        if isinstance(found := _dependences(matrix, in_basis.nonzero()[0], known), Unclear):
            return found
        known = found

    references, groups, is_counted = owners[:0], known.parts, is_free[owners]
    if len(known.pivots):
        references, groups, is_counted = _grouped(problem, known, owners, is_counted, in_basis)
    own = (in_basis & is_counted).nonzero()[0]
    basis = np.concatenate([(in_basis & ~is_counted).nonzero()[0], own])
    counted = np.concatenate([own, references])
    terms = owners[counted]
    widths = np.bincount(terms)
    if len(counted) and widths.max() > 1:
        terms = terms[np.diff(terms, prepend=-1) != 0]
    rows = known.confined_rows
    return NodeDesign(
        matrix[basis], basis, rows, known, counted, terms, widths[terms], groups[:, counted]
    )


def _inherited(known: Dependences, is_present: Flags) -> Dependences | Flags:
    """Those that no excluded column breaks; or their rows, if the broken may combine to others."""
    missing = known.parts[:, ~is_present] != 0
    if not missing.any():
        return known
    if missing.sum(axis=0).max() > 1:
        return known.confined_rows
    is_whole = ~missing.any(axis=1)
    return Dependences(*(field[is_whole] for field in known))


def _grouped(
    problem: Problem, known: Dependences, owners: Ints, is_free: Flags, in_basis: Flags
) -> tuple[Ints, Floats, Flags]:
    """The groups' references and parts, and which columns are counted.

    One column of each dependence is taken out of `in_basis`.
    """
    sizes = np.abs(known.parts) * is_free
    members, largest = sizes > 0, sizes.max(axis=1, keepdims=True)
    is_unfit = (members.sum(axis=0) > 1) | (np.append(problem.widths, 1)[owners] > 1)
    is_group = ~(members & (is_unfit | (sizes < _LEAST_MULTIPLE * largest))).any(axis=1)
    is_group &= members.sum(axis=1) > 1
    references = sizes[is_group].argmax(axis=1)
    in_basis[references] = in_basis[known.pivots[~is_group]] = False
    # A term that is alone in a dependence has only lost a column that it did not need.
    shared = members[~is_group] & ~(
        ~members[~is_group] | (owners == owners[known.pivots[~is_group], None])
    ).all(axis=1, keepdims=True)
    is_shared = np.zeros(problem.terms + 1, bool)
    is_shared[owners[shared.any(axis=0)]] = True
    parts = known.parts[is_group] / known.parts[is_group, references, None]
    return references, parts, is_free & ~is_shared[owners]


def _dependences(matrix: Floats, columns: Ints, confined: Flags) -> Dependences | Unclear:
    """Find the dependences among these columns, on the `confined` rows."""
    values = matrix[columns]
    own = values if confined.all() else values[:, confined]
    gram = own @ own.T / values.shape[1]
    factor, order, rank, _ = lapack.dpstrf(gram, tol=_LEAST_PIVOT)
    if not rank:
        return Unclear(columns[:0])
    basis, others = order[:rank] - 1, order[rank:] - 1
    parts = np.zeros((len(others), len(values)))
    parts[np.arange(len(others)), others] = 1.0
    for _ in range(3 if len(others) else 0):  # each pass wins back digits that the products lost
        products = (parts @ own @ own.T)[:, basis] / values.shape[1]
        parts[:, basis] -= lapack.dpotrs(factor[:rank, :rank], products.T)[0].T
    parts[np.abs(parts) < _STRAY] = 0.0
    sizes = np.abs(parts)
    exceptions = ~(np.abs(parts @ values) <= _EXACT * sizes @ (1 + np.abs(values)))
    is_clear = sizes >= _LEAST_PART * sizes.max(axis=1, keepdims=True)
    is_doubtful = ((sizes > 0) & ~is_clear).any(axis=1) | exceptions[:, confined].any(axis=1)
    if is_doubtful.any():
        return Unclear(columns[is_clear[is_doubtful].any(axis=0)])
    whole = np.zeros((len(others), len(matrix)))
    whole[:, columns] = parts
    return Dependences(whole, columns[others], exceptions)
