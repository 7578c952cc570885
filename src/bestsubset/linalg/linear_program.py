"""Linear programs on a quiet HiGHS instance, and least squares under linear inequalities."""

from typing import Any

import highspy
import numpy as np
from scipy import linalg, sparse

from bestsubset.errors import SolverError
from bestsubset.linalg.observations import ALIASING, Floats

Limits = tuple[Floats, Floats]


def load_program(costs: Floats, columns: Limits, matrix: Any, rows: Limits) -> highspy.Highs:
    """Minimise costs @ x, with x within `columns` and matrix @ x within `rows`."""
    matrix = sparse.csr_array(matrix)
    highs = highspy.Highs()
    highs.setOptionValue("output_flag", False)
    highs.setOptionValue("small_matrix_value", 1e-12)
    highs.addVars(len(costs), *columns)
    highs.changeColsCost(len(costs), np.arange(len(costs), dtype=np.int32), costs)
    highs.addRows(
        matrix.shape[0], *rows, matrix.nnz, matrix.indptr[:-1], matrix.indices, matrix.data
    )
    # HiGHS accepts NaN, and drops a whole batch of rows for one huge entry.
    if highs.getNumRow() != matrix.shape[0] or not np.isfinite(matrix.data).all():
        raise SolverError("HiGHS cannot hold this model: its numbers span too wide a range.")
    return highs


def run_on_one_thread(highs: highspy.Highs) -> None:
    """Solve, and leave no trace for the user's own solves.

    HiGHS keeps a pool for each calling thread, and fails if a later solve asks for another size.
    """
    highs.setOptionValue("threads", 1)
    highspy.Highs.resetGlobalScheduler(True)
    try:
        highs.run()
    finally:
        highspy.Highs.resetGlobalScheduler(True)


def solve_program(highs: highspy.Highs) -> bool:
    """Whether the linear program has an optimum, as opposed to being infeasible or unbounded."""
    highs.setOptionValue("presolve", "off")
    highs.setOptionValue("primal_feasibility_tolerance", 1e-9)
    highs.setOptionValue("dual_feasibility_tolerance", 1e-9)
    run_on_one_thread(highs)
    status, known = highs.getModelStatus(), highspy.HighsModelStatus
    if status in (known.kInfeasible, known.kUnbounded, known.kUnboundedOrInfeasible):
        return False
    if status != known.kOptimal:
        raise SolverError(f"HiGHS could not fit a model: {highs.modelStatusToString(status)}.")
    return True


def constrained_least_squares(
    design: Floats, y: Floats, normals: Floats, levels: Floats
) -> Floats | None:
    """Minimise |y − design @ x| subject to normals @ x ≥ levels; None if no x meets them.

    A primal active-set method, for which any rank will do. Columns of `design` should be of about
    unit length, and rows of `normals` of unit length.
    """
    x = _feasible_point(normals, levels)
    if x is None:
        return None
    active: list[int] = []
    visited = set()
    while True:
        directions = _unchanging(normals[active])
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


def _unchanging(normals: Floats) -> Floats:
    """Orthonormal directions in which these rows stay as they are."""
    if np.count_nonzero(normals) > len(normals):
        return linalg.null_space(normals)
    return np.eye(normals.shape[1])[:, ~normals.any(axis=0)]  # each is a bound on one coefficient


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
