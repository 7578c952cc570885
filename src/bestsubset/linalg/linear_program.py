"""Arrays -> a quiet HiGHS instance."""

from typing import Any

import highspy
import numpy as np
from scipy import sparse

from bestsubset.errors import SolverError
from bestsubset.linalg.observations import Floats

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


def solve_program(highs: highspy.Highs) -> bool:
    """Whether the linear program has an optimum, as opposed to being infeasible or unbounded."""
    highs.setOptionValue("presolve", "off")
    highs.setOptionValue("primal_feasibility_tolerance", 1e-9)
    highs.setOptionValue("dual_feasibility_tolerance", 1e-9)
    highs.run()
    status, known = highs.getModelStatus(), highspy.HighsModelStatus
    if status in (known.kInfeasible, known.kUnbounded, known.kUnboundedOrInfeasible):
        return False
    if status != known.kOptimal:
        raise SolverError(f"HiGHS could not fit a model: {highs.modelStatusToString(status)}.")
    return True
