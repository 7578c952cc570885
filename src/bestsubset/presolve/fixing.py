"""Settle the terms that every model under a ceiling must have, or cannot have."""

import math

import numpy as np
from scipy import sparse

from bestsubset.linalg.observations import Flags
from bestsubset.losses.squared import QUADRATIC
from bestsubset.presolve.perspective import Relaxation, split_diagonal
from bestsubset.presolve.subproblem import Subproblem, absorb
from bestsubset.rules.linear_rules import RULE_TOLERANCE
from bestsubset.search.deadline import Deadline

RULE_SLACK = 10 * RULE_TOLERANCE  # presolve errs on the side of keeping a model
_HOLDS_FOR = QUADRATIC  # a chosen term is projected out, which limits on it would forbid


def reduce(
    subproblem: Subproblem, ceiling: float, deadline: Deadline
) -> tuple[Subproblem | None, float]:
    """What is left of the models with an objective up to `ceiling`, and a bound on theirs.

    None if there is no such model.
    """
    limit = subproblem.to_standard(ceiling)
    floor = 0.0
    while True:
        floor = max(floor, subproblem.quadratic.floor)
        inside, outside = _implied_by_rules(subproblem)
        if floor > limit or (inside & outside).any():
            return None, math.inf
        if not (_HOLDS_FOR.holds(subproblem.problem.objective) and len(subproblem.terms)):
            break
        if not (inside | outside).any() and limit < math.inf and not deadline.stop:
            inside = _too_costly_to_drop(subproblem, limit)
            if not inside.any():
                outside = _in_no_good_pair(subproblem, limit, deadline)
            diagonal = None if (inside | outside).any() else split_diagonal(subproblem.quadratic)
            if diagonal is not None:
                relaxation = Relaxation(subproblem, diagonal, limit)
                bound = relaxation.solve(deadline)
                floor = max(floor, bound.floor(subproblem.places))
                if floor > limit:
                    return None, math.inf
                inside, outside = relaxation.probe(bound, deadline)
                if not (inside | outside).any():
                    subproblem = subproblem.with_rule(bound.gains, bound.constant - limit, np.inf)
        if not (inside | outside).any():
            break
        subproblem = subproblem.fixed(inside, outside)
        if not 0 <= subproblem.places <= len(subproblem.terms):
            return None, math.inf
    return subproblem, subproblem.to_objective(floor)


def _implied_by_rules(subproblem: Subproblem) -> tuple[Flags, Flags]:
    """Terms that one row alone puts in, and leaves out. A row that cannot hold does both."""
    count, places = len(subproblem.terms), subproblem.places
    inside, outside = np.full(count, places == count), np.full(count, places == 0)
    if not len(subproblem.lower):
        return inside, outside
    rows = sparse.vstack([subproblem.rules, -subproblem.rules], format="coo")
    least = np.bincount(rows.row, np.minimum(rows.data, 0.0), rows.shape[0])
    room = np.append(subproblem.upper, -subproblem.lower) + RULE_SLACK - least
    if room.min() < 0:
        return np.ones(1, bool), np.ones(1, bool)
    outside[rows.col[rows.data > room[rows.row]]] = True
    inside[rows.col[-rows.data > room[rows.row]]] = True
    return inside, outside


def _in_no_good_pair(subproblem: Subproblem, limit: float, deadline: Deadline) -> Flags:
    """With one or two places left, probe each term against the best that one more can add."""
    quadratic = subproblem.quadratic
    outside = np.zeros(len(subproblem.terms), bool)
    if subproblem.places > 2 or (subproblem.widths != 1).any():
        return outside
    whole = np.column_stack([quadratic.matrix, quadratic.y])
    for term in range(len(outside)):
        if deadline.stop:
            break
        left = (whole if subproblem.places == 2 else whole[:, -1:]).copy()
        absorb(left[None], whole[None, :, term], quadratic.ridge)
        squares = np.einsum("ij,ij->j", left, left)
        gains = (left[:, -1] @ left[:, :-1]) ** 2 / (squares[:-1] + quadratic.ridge + 1e-28)
        gains[term : term + 1] = 0.0
        outside[term] = squares[-1] * (1 - 1e-13) - gains.max(initial=0.0) > limit
    return outside


def _too_costly_to_drop(subproblem: Subproblem, limit: float) -> Flags:
    """Dropping a term from the fit on all of them costs b'H⁻¹b, over its columns."""
    quadratic = subproblem.quadratic
    costs = np.zeros(len(subproblem.terms))
    if (ellipsoids := quadratic.ellipsoids) is not None:
        # With several bases, a column counts only if each of them needs it.
        single = ellipsoids.centres**2 / np.maximum(ellipsoids.variances, 1e-300)
        np.maximum.at(costs, subproblem.owners, single.min(axis=0))
        if (root := quadratic.inverse_root) is not None:
            for term in np.flatnonzero(subproblem.widths > 1):
                own = subproblem.owners == term
                shortest = np.linalg.lstsq(root[own], ellipsoids.centres[0, own])[0]
                costs[term] = shortest @ shortest
        # Small singular values are known only to a few digits.
        costs *= max(1 - 1e-9 - 1e-13 / ellipsoids.smallest, 0.0)
    return quadratic.floor + costs > limit
