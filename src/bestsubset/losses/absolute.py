"""Least absolute deviation."""

import numpy as np

from bestsubset.linalg.observations import Floats


def laplace_rss(objective: float, rows: int) -> float:
    """What stands in for the RSS in AIC, AICc, BIC and EBIC when errors are Laplace.

    Their −2 ln(likelihood) is then 2n ln(objective / n), up to a constant.
    """
    return objective**2 / rows


def least_absolute_deviation(
    design: Floats, y: Floats, weights: Floats, normals: Floats, levels: Floats
) -> Floats | None:
    """Minimise weights @ |y − design @ x| subject to normals @ x ≥ levels; None if no x can.

    Solves the dual, which has a row for each column and not for each observation: maximise
    y'u + levels'μ with design'u + normals'μ = 0, |u| ≤ weights and μ ≥ 0.
    """
    from bestsubset.linalg.linear_program import load_program, solve_program  # loads HiGHS

    scale = max(np.abs(y).mean(), levels.max(initial=0.0)) or 1.0
    weights = weights / weights.mean()
    none, origin = np.zeros(len(levels)), np.zeros(design.shape[1])
    highs = load_program(
        -np.append(y, levels) / scale,
        (np.append(-weights, none), np.append(weights, none + np.inf)),
        np.vstack([design, normals]).T,
        (origin, origin),
    )
    return -scale * np.array(highs.getSolution().row_dual) if solve_program(highs) else None
