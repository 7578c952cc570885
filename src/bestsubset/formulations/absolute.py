"""Least absolute deviation, as a MILP."""

import numpy as np

from bestsubset.formulations.builder import Builder, Expression, cleaned, dot


def formulate(builder: Builder) -> Expression:
    design, y, weights = builder.box.absolute_rows()
    builder.link_by_big_m()
    builder.limit_coefficients()
    free = np.array([np.inf if builder.subproblem.problem.data.intercept else 0.0])
    (intercept,) = builder.add_variables("intercept", -free, free)
    over = builder.add_variables("over", np.zeros(len(y)), np.inf)
    under = builder.add_variables("under", np.zeros(len(y)), np.inf)
    rows = (
        dot([*row, 1, 1, -1], [*builder.beta, intercept, over[i], under[i]]) == float(y[i])
        for i, row in enumerate(cleaned(design))
    )
    builder.add_rows("fit", rows)
    return dot(np.append(weights, weights), [*over, *under])
