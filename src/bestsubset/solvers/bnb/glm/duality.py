"""Lower bounds on the deviance, from points of the dual problem.

For any means q in range, with r = w(y − q), the deviance of β is at least g(q) − 2β'X'r, where g
is twice an entropy. If X'r = 0, g(q) bounds every model on these columns, however roughly q was
found. The quadratic model gives such a q, as μ + WX × move, unless that leaves the range.
"""

import math

from bestsubset.compiling.kernels import kernel
from bestsubset.compiling.simd import at, copy_row, dot
from bestsubset.compiling.structs import as_floats
from bestsubset.solvers.bnb.core.bounds import boxed_score
from bestsubset.solvers.bnb.core.node import Tree
from bestsubset.solvers.bnb.glm.rows import (
    ROOM,
    Rows,
    combine,
    correlate,
    dual_value,
    mark_obstacles,
    shift_dual,
)
from bestsubset.solvers.bnb.glm.step import HELD, SHARED, Step, solve

_MOST_PASSES = 8
_SHORT_MOVE = 0.1  # of the curvature: if so little drift takes a mean out of range, blame its row


@kernel
def score(rows: Rows, column: int, low: float, high: float) -> float:
    return boxed_score(rows.ridge[column], rows.lowest[column], rows.highest[column], low, high)


@kernel
def drop_bound(tree: Tree, rows: Rows, step: Step) -> float:
    """No model on the step's columns has a lower objective; 0 if no dual point was found.

    The `misfit` is the length of X'r in the metric of the inverse. One more correction, in exact
    arithmetic, would remove it. That changes row i's mean by at most misfit × √Wᵢ, for which the
    range has room, and g by at most 2 × misfit × reach, which is taken off.
    """
    count, slopes, moves = step.count, rows.slopes, rows.moves
    coefficients, source, misfit = tree.scratch, step.residuals, math.inf
    for i in range(count):
        coefficients[i] = step.point[step.column[i]]
        if not step.is_fragile:
            rows.listed[i] = rows.address[step.column[i]]
    copy_row(moves, step.move, count)
    allowed = min(ROOM / 4 * math.sqrt(rows.light), 500 * rows.light / step.reach)
    length = 2 * math.sqrt(abs(step.drift)) + step.spread  # of the move and the residuals
    rounding = rows.precision * math.sqrt(step.inflation) * length
    step.is_obstructed = False
    for _ in range(_MOST_PASSES):
        combine(rows, rows.predictor, moves, count)
        clipped, source = shift_dual(rows, source, step.weights), rows.dual
        tree.work += rows.count * (count + 8) / 8
        for i in range(count):
            coefficients[i] += moves[i]
        misfit = rows.precision * step.inflation * length
        if misfit <= allowed and not clipped:
            break
        correlate(rows, slopes, rows.dual, count)
        tree.work += rows.count * count / 8
        for i in range(count):
            slopes[i] -= rows.ridge[step.column[i]] * coefficients[i]
        misfit = 2 * math.sqrt(abs(solve(step, moves, slopes))) + rounding
        if misfit <= allowed + rounding:
            break
        misfit = math.inf
    if not (step.is_sound and misfit <= ROOM / 2 * math.sqrt(rows.light)):
        if step.drift < _SHORT_MOVE * step.curvature:
            mark_obstacles(rows, step.weights)
        else:
            copy_row(rows.floors, at(step.weights, rows.count), rows.count)
        step.is_obstructed = True
        return 0.0
    bound = dual_value(rows) - 2 * (misfit + step.span_error * length) * step.reach
    tree.work += 8 * rows.count
    error = (misfit + rows.precision * length) * math.sqrt(step.curvature) * rows.longest
    for i in range(count):
        column = step.column[i]
        if step.role[i] <= SHARED and rows.ridge[column]:
            slack = misfit / math.sqrt(rows.ridge[column])
            bound -= rows.ridge[column] * (abs(coefficients[i]) + slack) ** 2
        elif step.role[i] == HELD:
            slope = dot(as_floats(rows.listed[i]), rows.dual, rows.count)
            bound -= score(rows, column, slope - error, slope + error)
    return bound if bound > 0 else 0.0
