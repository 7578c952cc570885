"""One step of Newton's method on a node's columns, and what dropping some of them does to it."""

import math

from bestsubset.compiling.kernels import kernel
from bestsubset.compiling.simd import LANES, at, clear_row, copy_row, dot, padded, subtract_row
from bestsubset.compiling.structs import IntPointer, Pointer, Struct, as_floats, reinterpret
from bestsubset.solvers.bnb.core.node import Tree
from bestsubset.solvers.bnb.glm.rows import (
    Rows,
    combine,
    correlate,
    cross_products,
    largest_entries,
    linearise,
    multiply,
    scale,
)

# What a column is to the step. The first two are solved for.
SOLVED = 0
SHARED = 1  # it takes part in an exact dependence
ALIASED = 2  # the solved columns span it
HELD = 3  # at one of its limits
DROPPED = 4

_LEAST_PIVOT = 1e-11  # of the squares that cancel in it; below this the rows have to be asked
_NEGLIGIBLE = 1e-12  # of a column's part in a dependence
_STRAY = 1e-7  # a smaller part may be the rounding error of solving for the others
_NOTHING = 1e-13  # is left of a column on the rows that are not separated, but for rounding
_FAR, _FARTHEST = 5.0, 1e4  # on the scale of the linear predictor
_RETREAT, _MOST_RETREATS = 0.4, 60


class Step:
    """A quadratic model of the deviance around `point`. Vectors have a place for each column."""

    free_terms: int  # of the node
    chosen_columns: int
    leaving: int  # a term that is out, but has yet to be dropped from the model; or −1
    is_current: bool  # the model covers exactly the node's columns
    is_tried: bool  # its dual point has been evaluated
    is_changed: bool  # columns have been dropped since it was made
    is_fragile: bool  # it was made on remainders of near-copies, and serves only once
    is_sound: bool  # it can give a bound
    is_obstructed: bool  # another step is due, with the floors that are now in `rows.floors`
    is_scan: bool  # it covers the chosen terms only
    repeats: int  # steps on the same columns
    count: int
    deviance: float  # at `point`, with the ridge
    estimate: float  # the model's minimum
    drift: float  # how far that lies from `point`: Σ W × (change in the predictor)²
    curvature: float  # ΣW
    reach: float  # see `Rows`
    spread: float
    inflation: float  # the sum of the variance inflation factors
    span_error: float  # the relative error in the columns' span
    # These may belong to an ancestor.
    residuals: Pointer
    weights: Pointer
    inverse: Pointer  # of X'WX + ridge, on the solved columns; see `_invert` for the others
    # The node's own.
    point: Pointer  # by column
    column: IntPointer
    role: IntPointer
    move: Pointer  # from `point` to the model's minimum
    room: Pointer  # for an inverse, residuals, weights and floors


STEP = Struct(Step)
STEP_LENGTH = STEP.length
as_step = reinterpret(STEP)


@kernel
def advance(tree: Tree, rows: Rows, step: Step, count: int) -> None:
    """Go to the model's minimum, or as far that way as helps, and make a new model there.

    It is on the first `count` columns of `rows.wanted`.
    """
    target, origin = tree.scratch, rows.moves
    for i in range(count):
        origin[i] = 0.0 if step.is_changed else step.point[rows.wanted[i]]
    for i in range(step.count):
        step.point[step.column[i]] += step.move[i]
    for i in range(count):
        step.column[i] = column = rows.wanted[i]
        rows.listed[i] = rows.address[column]
        target[i] = min(max(step.point[column], rows.lowest[column]), rows.highest[column])
    if not step.is_obstructed:
        copy_row(rows.floors, at(step.weights, rows.count), rows.count)
    step.is_obstructed = False
    step.count, step.inverse = count, step.room
    step.residuals = at(step.room, rows.capacity * rows.capacity)
    step.weights = at(step.residuals, rows.count)
    highest = (rows.null_deviance if step.is_changed else step.deviance) * (1 + 1e-9)
    for retreat in range(_MOST_RETREATS):
        combine(rows, rows.predictor, target, count)
        step.deviance, step.curvature = linearise(rows, step.residuals, step.weights)
        tree.work += rows.count * (count + 60) / 8
        for i in range(count):
            step.point[step.column[i]] = target[i]
            step.deviance += rows.ridge[step.column[i]] * target[i] ** 2
        if step.deviance <= highest:
            break
        step.repeats += 4  # progress is slow from here
        share = _RETREAT if retreat < 5 or not step.is_changed else 0.0
        for i in range(count):
            target[i] = origin[i] + share * (target[i] - origin[i]) if share else 0.0
    step.reach, step.spread = rows.reach, rows.spread
    step.repeats = 0 if step.is_changed else step.repeats + 1
    step.is_current, step.is_tried, step.is_changed = True, False, False
    _solve(tree, rows, step)


@kernel
def _solve(tree: Tree, rows: Rows, step: Step) -> None:
    count, slopes = step.count, rows.slopes
    step.is_fragile, step.is_sound, step.span_error = False, True, 0.0
    correlate(rows, slopes, step.residuals, count)
    for i in range(count):
        column = step.column[i]
        now = step.point[column]
        slopes[i] -= rows.ridge[column] * now
        held = now >= rows.highest[column] if slopes[i] > 0 else now <= rows.lowest[column]
        step.role[i] = HELD if held else SOLVED
    while not _invert(tree, rows, step):
        pass
    step.drift = solve(step, step.move, slopes)
    step.estimate = step.deviance - step.drift


@kernel
def solve(step: Step, target: Pointer, slopes: Pointer) -> float:
    """target = inverse × slopes. Returns their product."""
    count, product = step.count, 0.0
    clear_row(at(slopes, count), 1)
    clear_row(target, count)
    for i in range(count):
        if step.role[i] <= SHARED:
            target[i] = dot(at(step.inverse, i * padded(count)), slopes, count)
            product += target[i] * slopes[i]
    return product


@kernel
def _invert(tree: Tree, rows: Rows, step: Step) -> bool:
    """Invert X'WX by Gauss-Jordan sweeps. False if a column was replaced: then start again.

    An aliased column's row gets its dependence, with the cost of dropping it on the diagonal.
    """
    count, stride, matrix = step.count, padded(step.count), step.inverse
    squares, pivots = tree.panel, at(tree.panel, stride)
    clear_row(matrix, stride * stride)
    cross_products(rows, matrix, stride, step.weights, count)
    tree.work += count * count * (rows.count / 16 + count / 4) + 500
    for i in range(count):
        row = at(matrix, i * stride)
        row[i] = squares[i] = row[i] + rows.ridge[step.column[i]]
        for j in range(i):
            matrix[j * stride + i] = row[j]
        for j in range(count, min(count + 3, stride)):
            row[j] = 0.0
    for j in range(count):
        row = at(matrix, j * stride)
        cancelled = squares[j]
        for i in range(j):
            cancelled += row[i] * row[i] * squares[i]
        if step.role[j] == SOLVED and not row[j] > _LEAST_PIVOT * cancelled:
            if _replace(tree, rows, step, j):
                return False
            step.role[j] = ALIASED
        if step.role[j] > SHARED:
            clear_row(row, count)
            for i in range(count):
                matrix[i * stride + j] = 0.0
            continue
        # The swept block holds the inverse negated, which keeps the whole matrix symmetric.
        inverse = 1 / row[j]
        copy_row(pivots, row, count)
        pivots[j] = 0.0
        for i in range(count):
            other, factor = at(matrix, i * stride), pivots[i] * inverse
            subtract_row(other, other, factor, pivots, count)
            other[j] = factor
        for i in range(count):
            row[i] = pivots[i] * inverse
        row[j] = -inverse
    scale(matrix, -1.0, count * stride)
    step.inflation = 0.0
    for i in range(count):
        step.inflation += matrix[i * stride + i] * squares[i]
        if step.role[i] == ALIASED and step.is_sound:
            for j in range(i + 1):
                matrix[i * stride + j] = rows.mixing[i * (rows.capacity + LANES) + j]
    return True


@kernel
def _replace(tree: Tree, rows: Rows, step: Step, index: int) -> bool:
    """Find what the earlier columns leave of this one. If that is real, it takes the place."""
    stride, column = padded(step.count), step.column[index]
    address = rows.remainders + 8 * index * rows.count
    if rows.listed[index] == address or rows.ridge[column]:
        step.is_sound = False
        return False
    parts, products = at(rows.mixing, index * (rows.capacity + LANES)), at(tree.panel, 2 * stride)
    remainder, row = as_floats(address), at(step.inverse, index * stride)
    for i in range(index):
        parts[i] = -row[i]
    parts[index] = 1.0
    for refinement in range(4):
        combine(rows, remainder, parts, index + 1)
        tree.work += rows.count * (index + 8) / 4
        left, anywhere = largest_entries(rows, remainder, step.weights)
        tolerance, errors, least = 0.0, 0.0, 1.0
        for i in range(index + 1):
            tolerance = max(tolerance, abs(parts[i]) * rows.rounding[step.column[i]])
            errors += abs(parts[i])
            least = min(least, abs(parts[i]) if abs(parts[i]) > _NEGLIGIBLE else 1.0)
        if anywhere <= tolerance or left <= _NOTHING * errors:
            if least < _STRAY:
                is_whole = anywhere <= tolerance
                allowed = tolerance if is_whole else _NOTHING * errors
                left, least = _clear_strays(rows, step, index, is_whole, allowed, left, least)
            for i in range(index):
                if abs(parts[i]) > _NEGLIGIBLE and step.role[i] == SOLVED:
                    step.role[i] = SHARED
            # Without the others, a column with a small part would magnify what is left.
            step.span_error += left / least
            is_exact = anywhere <= tolerance or step.is_fragile
            parts[index] = 0.0 if is_exact else _separate(tree, rows, step, index, parts, anywhere)
            return False
        if refinement == 3:
            break
        multiply(rows.dual, remainder, step.weights, rows.count)
        correlate(rows, products, rows.dual, index)
        clear_row(at(products, index), 1)
        for i in range(index):
            parts[i] += dot(at(step.inverse, i * stride), products, index)
    scale(remainder, 1 / left, rows.count)
    scale(parts, 1 / left, index + 1)
    rows.listed[index], step.is_fragile = address, True
    step.span_error += 1e-15 * errors / left
    rows.slopes[index] = dot(remainder, step.residuals, rows.count)
    for i in range(index):
        step.role[i] = SOLVED if step.role[i] == SHARED else step.role[i]
    return True


@kernel
def _clear_strays(
    rows: Rows, step: Step, index: int, on_all_rows: bool, allowed: float, left: float, least: float
) -> tuple[float, float]:
    """Set a dependence's tiny parts to 0, if what is then left of its column is still `allowed`.

    Near-copies that take no part in it get such parts by rounding. Returns what is left on the
    rows that have a weight, and the least part: `left` and `least`, if nothing was changed.
    """
    parts, cleared = at(rows.mixing, index * (rows.capacity + LANES)), rows.cleared
    new_least = 1.0
    for i in range(index + 1):
        cleared[i] = parts[i] if abs(parts[i]) >= _STRAY else 0.0
        if cleared[i]:
            new_least = min(new_least, abs(cleared[i]))
    combine(rows, rows.dual, cleared, index + 1)
    new_left, anywhere = largest_entries(rows, rows.dual, step.weights)
    if (anywhere if on_all_rows else new_left) > allowed:
        return left, least
    for i in range(index + 1):
        parts[i] = cleared[i]
    return new_left, new_least


@kernel
def _separate(tree: Tree, rows: Rows, step: Step, index: int, parts: Pointer, size: float) -> float:
    """For a remainder that moves only rows that are left out: go far enough along it that they
    stay out. Returns roughly what dropping its column would cost."""
    remainder, now = (
        as_floats(rows.remainders + 8 * index * rows.count),
        step.point[step.column[index]],
    )
    ahead, behind, agreed, cost = 0.0, 0.0, 0, 1e-300
    for i in range(rows.count):
        if abs(remainder[i]) > 1e-9 * size:
            eta = rows.predictor[i] + rows.offset[i]
            side = 1.0 if eta > 0 and rows.is_binomial else -1.0
            weight = rows.events[i] + rows.non_events[i] if rows.is_binomial else 1.0
            odds = math.exp(min(side * (now * remainder[i] - eta), 300.0))
            cost += 2 * weight * (math.log1p(odds) if rows.is_binomial else odds)
            needed = (math.log(weight / rows.light) + _FAR - side * eta) / (side * remainder[i])
            agreed |= 1 if side * remainder[i] > 0 else 2
            if side * remainder[i] > 0:
                ahead = max(ahead, needed)
            else:
                behind = min(behind, needed)
    tree.work += 2 * rows.count
    if agreed != 3 and abs(ahead + behind) * size < _FARTHEST and not rows.has_limits:
        for i in range(index + 1):
            step.point[step.column[i]] += (ahead + behind) * parts[i]
    return cost


@kernel
def restore_columns(rows: Rows, step: Step) -> None:
    """Turn a move along remainders into one along the columns themselves."""
    for index in range(step.count - 1, -1, -1):
        if rows.listed[index] != rows.address[step.column[index]]:
            parts, move = at(rows.mixing, index * (rows.capacity + LANES)), step.move[index]
            step.move[index] = 0.0
            for i in range(index + 1):
                step.move[i] += parts[i] * move


@kernel
def pin(tree: Tree, step: Step, index: int, value: float, role: int) -> None:
    """Set one coefficient, and move the solved ones to the model's minimum given that."""
    count, stride = step.count, padded(step.count)
    change = value - step.point[step.column[index]] - step.move[index]
    if step.role[index] == HELD or step.is_fragile or not step.is_sound:
        step.is_current = step.is_current and not change and not step.is_fragile
    elif step.role[index] == ALIASED:
        parts = at(step.inverse, index * stride)
        for i in range(index):
            step.point[step.column[i]] += change * parts[i]
        step.point[step.column[index]] = value
        step.is_current = step.is_current and not parts[index]
    else:
        step.is_current = step.is_current and step.role[index] == SOLVED
        pivots, source = tree.panel, step.inverse
        copy_row(pivots, at(source, index * stride), count)
        inverse, step.inverse = 1 / pivots[index], step.room
        for i in range(count):
            row = at(step.room, i * stride)
            subtract_row(row, at(source, i * stride), pivots[i] * inverse, pivots, count)
            row[index] = 0.0
        clear_row(at(step.room, index * stride), count)
        subtract_row(step.move, step.move, -change * inverse, pivots, count)
        step.estimate += change * change * inverse
        step.drift += change * change * inverse
        tree.work += count * (4 + count / 4)
    step.move[index], step.role[index] = value - step.point[step.column[index]], role
    step.is_tried = False


@kernel
def hold_within_limits(tree: Tree, rows: Rows, step: Step) -> None:
    """Pin each coefficient that the move would take past a limit, the farthest first."""
    while not step.is_fragile:
        worst, farthest, limit = -1, 0.0, 0.0
        for i in range(step.count):
            column = step.column[i]
            wanted = step.point[column] + step.move[i]
            allowed = min(max(wanted, rows.lowest[column]), rows.highest[column])
            if step.role[i] == SOLVED and abs(wanted - allowed) > farthest:
                worst, farthest, limit = i, abs(wanted - allowed), allowed
        if worst < 0:
            return
        pin(tree, step, worst, limit, HELD)
