"""Settle the terms that every model under a cutoff must have, or cannot have."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bestsubset.linalg.observations import Flags
from bestsubset.losses.squared import QUADRATIC
from bestsubset.presolve.projection import given
from bestsubset.presolve.relaxation import FREE, IN, OUT, Relaxation, relaxation_of
from bestsubset.presolve.subproblem import Subproblem
from bestsubset.rules.linear_rules import RULE_TOLERANCE
from bestsubset.search.deadline import Deadline

RULE_SLACK = 10 * RULE_TOLERANCE  # presolve errs on the side of keeping a model
_FAILED_PROBES = 6  # in a row
_FEW_SETTLED = 0.1  # of the terms: to leave out no more than these is not worth another round


class Reduced(NamedTuple):
    subproblem: Subproblem | None  # None if no model is under the cutoff
    floor: float = math.inf  # on the objectives that are under it
    relaxation: Relaxation | None = None


def reduce(subproblem: Subproblem, cutoff: float, deadline: Deadline) -> Reduced:
    """What is left of the models with an objective up to `cutoff`."""
    floor, may_probe = 0.0, cutoff < math.inf
    while True:
        lowest, scaled_cutoff = subproblem.quadratic.quick_floor, subproblem.to_standard(cutoff)
        floor, relaxation = max(floor, subproblem.to_objective(lowest)), None
        inside, outside = _implied_by_rules(subproblem)
        if lowest > scaled_cutoff or (inside & outside).any():
            return Reduced(None)
        inside &= ~subproblem.is_required
        is_open = 0 < subproblem.terms_left < len(subproblem.terms)
        if is_open and not (inside | outside).any() and not deadline.stop:
            inside = _too_costly_to_drop(subproblem, scaled_cutoff)
            if not inside.any() and (relaxation := relaxation_of(subproblem, deadline)):
                floor = max(floor, relaxation.floor)
                if floor > cutoff:
                    return Reduced(None)
                if may_probe:
                    inside, outside = _probe(relaxation, cutoff, deadline)
                    may_probe = bool(inside.any() or outside.mean() > _FEW_SETTLED)
        if not (inside | outside).any():
            return Reduced(subproblem, floor, relaxation)
        if (inside & outside).any():
            return Reduced(None)
        subproblem = fixed(subproblem, inside, outside)
        if not subproblem.is_required.sum() <= subproblem.terms_left <= len(subproblem.terms):
            return Reduced(None)


def fixed(subproblem: Subproblem, inside: Flags, outside: Flags) -> Subproblem:
    """The subproblem with these open terms put in, and those left out.

    Limits on its coefficients, or another loss, keep a term from being projected out. It then stays
    open, under a rule.
    """
    if inside.any() and not QUADRATIC.holds(subproblem.problem.objective):
        required = (*subproblem.required, *subproblem.terms[inside].tolist())
        subproblem = subproblem.with_rule(inside, int(inside.sum()), np.inf)
        subproblem, inside = replace(subproblem, required=required), np.zeros_like(inside)
    kept, owners = ~(inside | outside), subproblem.owners
    used = subproblem.rules @ inside.astype(float)
    return replace(
        subproblem,
        quadratic=given(subproblem.quadratic, inside[owners], kept[owners]),
        terms=subproblem.terms[kept],
        terms_left=subproblem.terms_left - int(inside.sum()),
        rules=subproblem.rules[:, np.flatnonzero(kept)],
        lower=subproblem.lower - used,
        upper=subproblem.upper - used,
        chosen=subproblem.support(inside),
    )


def _probe(relaxation: Relaxation, cutoff: float, deadline: Deadline) -> tuple[Flags, Flags]:
    """Terms that cannot be left out, and terms that cannot be put in.

    The relaxation is solved again with one term in or out, likeliest first, until that keeps
    failing. Each bound that comes of it speaks of all the terms.
    """
    scaled_cutoff, root = relaxation.in_own_units(cutoff), relaxation.root
    states, terms_left = relaxation.first_states, relaxation.subproblem.terms_left
    inside, outside = (floors > scaled_cutoff for floors in root.bound.floors(states, terms_left))
    for state, terms in ((OUT, relaxation.order), (IN, relaxation.order[::-1])):
        failures = 0
        for term in terms.tolist():
            if (state == IN and inside.any()) or failures == _FAILED_PROBES or deadline.stop:
                break
            if inside[term] or outside[term] or states[term] != FREE:
                continue
            tried = np.where(outside, OUT, states)
            if (tried != OUT).sum() <= terms_left + 1:
                return inside, outside
            others = tried.copy()
            tried[term] = state
            bound = relaxation.solve(tried, root, scaled_cutoff, deadline).bound
            without, within = bound.floors(others, terms_left)
            inside |= without > scaled_cutoff
            outside |= within > scaled_cutoff
            failures = 0 if inside[term] or outside[term] else failures + 1
    return inside, outside


def _implied_by_rules(subproblem: Subproblem) -> tuple[Flags, Flags]:
    """Terms that one row alone puts in, and leaves out. A row that cannot hold does both."""
    count, terms_left, required = (
        len(subproblem.terms),
        subproblem.terms_left,
        subproblem.is_required,
    )
    inside, outside = (
        np.full(count, terms_left == count),
        ~required & (terms_left == required.sum()),
    )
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


def _too_costly_to_drop(subproblem: Subproblem, scaled_cutoff: float) -> Flags:
    """The terms without which even the fit of all the others is past the cutoff.

    Dropping a term from the fit on all of them costs b'H⁻¹b, over its columns.
    """
    quadratic = subproblem.quadratic
    costs = np.zeros(len(subproblem.terms))
    if quadratic.is_very_wide or not QUADRATIC.holds(subproblem.problem.objective):
        return np.zeros(len(costs), bool)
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
    return quadratic.floor + costs > scaled_cutoff
