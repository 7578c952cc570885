"""Least squares under linear inequalities, by a primal active-set method. Any rank will do."""

import numpy as np
from scipy import linalg

from bestsubset.linalg.least_squares import ALIASING
from bestsubset.linalg.linear_program import load_program, solve_program
from bestsubset.linalg.observations import Floats


def constrained_least_squares(
    design: Floats, y: Floats, normals: Floats, levels: Floats
) -> Floats | None:
    """Minimise |y − design @ x| subject to normals @ x ≥ levels; None if no x meets them.

    Columns of `design` should be of about unit length, and rows of `normals` of unit length.
    """
    x = _feasible_point(normals, levels)
    if x is None:
        return None
    active: list[int] = []
    visited = set()
    while True:
        directions = linalg.null_space(normals[active]) if active else np.eye(len(x))
        step = directions @ _shortest_fit(design @ directions, y - design @ x)
        rates = normals @ step
        rates[active] = 0.0
        closing = np.flatnonzero(rates < -1e-13 * np.linalg.norm(step))
        shares = np.maximum(normals[closing] @ x - levels[closing], 0.0) / -rates[closing]
        if len(closing) and shares.min() < 1:
            x = x + shares.min() * step
            active.append(int(closing[shares.argmin()]))
            continue
        x = x + step
        multipliers = np.linalg.lstsq(normals[active].T, design.T @ (design @ x - y))[0]
        # A multiplier that is negative only by rounding leads back to the same rows.
        releases = [
            place
            for place in np.argsort(multipliers)
            if multipliers[place] < 0 and (frozenset(active), active[place]) not in visited
        ]
        if not releases:
            return x
        visited.add((frozenset(active), active[releases[0]]))
        del active[releases[0]]


def _shortest_fit(design: Floats, y: Floats) -> Floats:
    left, values, right = np.linalg.svd(design, full_matrices=False)
    kept = values > ALIASING
    return right[kept].T @ (y @ left[:, kept] / values[kept])


def _feasible_point(normals: Floats, levels: Floats) -> Floats | None:
    origin = np.zeros(normals.shape[1])
    scale = levels.max(initial=0.0)
    if not scale:
        return origin
    rows = (levels / scale, np.full(len(levels), np.inf))
    highs = load_program(origin, (origin - np.inf, origin + np.inf), normals, rows)
    return scale * np.array(highs.getSolution().col_value) if solve_program(highs) else None
