"""A node's matrices computed afresh from the columns, in QR arithmetic.

Modified Gram-Schmidt runs on rows [column | its recipe], where the recipe says which multiples of
the original columns the row now is. Recipes give the inverse, the exact dependences and how much
rounding was magnified; under ridge they are also the penalty's rows.
"""

import math

from bestsubset.compiling.kernels import kernel
from bestsubset.compiling.simd import (
    LANES,
    at,
    clear_row,
    copy_row,
    dot,
    four_dots,
    padded,
    subtract_row,
)
from bestsubset.compiling.structs import Pointer, as_integers
from bestsubset.linalg.least_squares import ALIASING
from bestsubset.solvers.bnb.dense.groups import group_exact_dependence, lower_diagonal
from bestsubset.solvers.bnb.dense.node import DenseNode, DenseTree
from bestsubset.solvers.bnb.dense.sweeps import measure_terms

SWEEP_ERROR = 4e-16  # for each column, relative to the diagonal
FLOOR = 1e4  # a pivot must be this many times its error
# Leaving a column out of the fit may move a bound by about its remainder, so a larger one stays
# in, even where the aliasing rule gives it no rank.
_NEGLIGIBLE = 1e3 * ALIASING
_TAKES_PART = 0.1 * ALIASING
_STRAY = 1e-7


@kernel
def refactor(tree: DenseTree, node: DenseNode, invert: bool) -> None:
    rows = tree.rows
    columns = as_integers(tree.panel)
    chosen = 0
    for s in range(node.size):
        for k in range(tree.width[tree.chosen[s]]):
            columns[chosen] = tree.first[tree.chosen[s]] + k
            chosen += 1
    count = chosen + node.columns
    for i in range(node.columns):
        columns[chosen + i] = node.column[i]
    recipe = count if invert or tree.ridge > 0 else chosen
    step = rows + padded(recipe) + LANES
    for i in range(count + 1):
        row = at(tree.scratch, i * step)
        copy_row(row, at(tree.factor, (columns[i] + 1) * rows if i < count else 0), rows)
        clear_row(at(row, rows), step - rows)
        if i < recipe:
            row[rows + i] = 1.0

    node.rank, tree.left_out = 0, 0.0
    trace = 1.0
    for i in range(chosen):
        _, adds_rank, growth = _project_out(tree, step, i, count)
        node.rank += adds_rank
        trace += growth
    _renew_gram(tree, node, step, chosen, count)
    node.has_inverse = invert
    if invert:
        _renew_inverse(tree, node, step, chosen, count, trace)
        measure_terms(
            tree, node, node.inverse, node.coefficient, node.inverse_floor, node.cost, 0.0
        )
    measure_terms(tree, node, node.gram, node.cross, node.floor, node.gain, math.inf)
    node.stale = node.is_relaxed = False
    node.fresh = True
    node.scan_size = 0
    tree.work += count * (count if invert else chosen + 1) * (step / LANES + 8)


@kernel
def _product(tree: DenseTree, a: Pointer, b: Pointer, recipe: int) -> float:
    rows, ridge = tree.rows, tree.ridge
    return dot(a, b, rows) + (ridge * dot(at(a, rows), at(b, rows), recipe) if ridge else 0.0)


@kernel
def _magnified(tree: DenseTree, row: Pointer, used: int, by_column: Pointer, own: float) -> float:
    """The largest of `by_column` times that column's multiple in the row."""
    columns = as_integers(tree.panel)
    for i in range(used):
        own = max(own, abs(row[tree.rows + i]) * by_column[columns[i]])
    return own


@kernel
def _project_out(tree: DenseTree, step: int, i: int, count: int) -> tuple[float, bool, float]:
    """Take row i out of the later rows and y. Returns its squared length (0 if it is left out),
    whether it is sure to add rank, and what it adds to the trace of the inverse."""
    rows = tree.rows
    row = at(tree.scratch, i * step)
    square = _product(tree, row, row, i + 1)
    tolerance = _magnified(tree, row, i + 1, tree.tolerance, 0.0)
    if square <= min(tolerance, _NEGLIGIBLE) ** 2:
        tree.left_out = max(tree.left_out, math.sqrt(square))
        return 0.0, False, 0.0
    for j in range(i + 1, count + 1):
        other = at(tree.scratch, j * step)
        subtract_row(other, other, _product(tree, row, other, i + 1) / square, row, rows + i + 1)
    growth = _magnified(tree, row, i + 1, tree.error, 0.0) ** 2 / square
    return square, square > 4 * tolerance * tolerance, growth


@kernel
def _renew_gram(tree: DenseTree, node: DenseNode, step: int, chosen: int, count: int) -> None:
    stride = node.stride
    free, y = at(tree.scratch, chosen * step), at(tree.scratch, count * step)
    rss = _product(tree, y, y, count)
    exact = rss <= tree.exact_rss
    growth = 0.0 if exact else _magnified(tree, y, chosen, tree.error, 1.0) / math.sqrt(rss)
    aliasing = 0.0
    for i in range(node.columns):
        row, column = at(free, i * step), node.column[i]
        square = _product(tree, row, row, count)
        tolerance = _magnified(tree, row, chosen, tree.tolerance, tree.tolerance[column])
        aliased = square < min(tolerance, _NEGLIGIBLE) ** 2
        if aliased:
            tree.left_out = max(tree.left_out, math.sqrt(square))
            clear_row(row, step)
        else:
            length = math.sqrt(square)
            growth = max(
                growth, _magnified(tree, row, chosen, tree.error, tree.error[column]) / length
            )
            # D was found with this column blanked out.
            node.has_diagonal &= node.floor[i] >= 0
            if tree.excess_ranks > 1:  # a criterion must not charge for a column that is aliased
                aliasing = max(aliasing, tolerance / length)
        # An aliased column stays as one that is orthogonal to everything.
        node.floor[i] = -1.0 if aliased else square
        node.cross[i] = 0.0 if exact else _product(tree, row, y, count)
        clear_row(at(node.gram, i * stride), stride)
    _cross_products(tree, node, free, step, chosen)

    shift = min(2 * (tree.precision + tree.left_out) * growth + SWEEP_ERROR * (count + 8), 1.0)
    for i in range(node.columns):
        square = node.floor[i]
        node.gram[i * stride + i] = 1.0 if square < 0 else square * (1 - shift)
        if square > 0:
            node.floor[i] = square * max(min(FLOOR * shift, math.sqrt(shift)), 9 * aliasing**2)
            lower_diagonal(node, i, 2 * shift * square)
    node.rss = 0.0 if exact else rss * (1 - shift)
    node.rss_floor = -1.0 if exact else rss * min(FLOOR * shift, 0.01)
    tree.work += node.columns * node.columns * (step / LANES + 8) / 2


@kernel
def _cross_products(
    tree: DenseTree, node: DenseNode, free: Pointer, step: int, chosen: int
) -> None:
    """G off its diagonal, four columns at a time so that they stay in the cache."""
    stride, rows, count = node.stride, tree.rows, node.columns
    products = at(free, (count + 4) * step)
    penalties = at(products, LANES)
    for j in range(0, count, 4):
        four = at(free, j * step)
        for i in range(j + 1, count):
            row = at(free, i * step)
            four_dots(products, row, four, step, rows)
            four_dots(penalties, at(row, rows), at(four, rows), step, chosen if tree.ridge else 0)
            for k in range(min(4, i - j)):
                product = products[k] + tree.ridge * penalties[k]
                node.gram[i * stride + j + k] = node.gram[(j + k) * stride + i] = product


@kernel
def _renew_inverse(
    tree: DenseTree, node: DenseNode, step: int, chosen: int, count: int, trace: float
) -> None:
    """H = Σ recipe·recipe' / |row|²."""
    stride, rows = node.stride, tree.rows
    for i in range(node.columns):
        clear_row(at(node.inverse, i * stride), stride)
        node.inverse_floor[i] = 0.0
        if not node.has_diagonal:
            node.group[i] = 0
    node.nullity, node.has_exact_dependence, node.obstacles = 0, False, 0
    for i in range(chosen, count):
        square, adds_rank, growth = _project_out(tree, step, i, count)
        node.nullity += not adds_rank
        trace += growth
        recipe = at(tree.scratch, i * step + rows + chosen)
        if square:
            for j in range(i - chosen + 1):
                target = at(node.inverse, j * stride)
                subtract_row(target, target, -recipe[j] / square, recipe, j + 1)
        else:
            _note_dependence(tree, node, recipe, i - chosen)

    y = at(tree.scratch, count * step)
    node.full_rss = _product(tree, y, y, count)
    node.rounding_error = 2 * (tree.precision + tree.left_out) * math.sqrt(trace)
    shift = SWEEP_ERROR * (count + 8)
    for i in range(node.columns):
        node.coefficient[i] = -y[rows + chosen + i]
        for j in range(i + 1, padded(node.columns)):
            node.inverse[i * stride + j] = node.inverse[j * stride + i] if j < node.columns else 0.0
        node.inverse[i * stride + i] *= 1 + shift
        node.inverse_floor[i] += node.inverse[i * stride + i] * FLOOR * shift


@kernel
def _note_dependence(tree: DenseTree, node: DenseNode, recipe: Pointer, i: int) -> None:
    """Column i is spanned by the chosen terms and the free columns in its recipe."""
    stride, term = node.stride, tree.owner[node.column[i]]
    shared = False
    for j in range(i):
        shared |= abs(recipe[j]) > _TAKES_PART and tree.owner[node.column[j]] != term
    if shared:
        # With an infinite floor these columns stay in the full fit when excluded, which is safe.
        node.has_exact_dependence = True
        for j in range(i + 1):
            if abs(recipe[j]) > _TAKES_PART:
                node.inverse_floor[j] = math.inf
        if not node.has_diagonal:  # or its groups already allow for this
            group_exact_dependence(tree, node, recipe, i, _largest_stray(node, recipe, i))
    else:
        # Its own term does as well without it.
        for j in range(node.columns):
            node.gram[i * stride + j] = node.gram[j * stride + i] = 0.0
        node.gram[i * stride + i] = node.inverse[i * stride + i] = 1.0
        node.cross[i], node.floor[i] = 0.0, -1.0


@kernel
def _largest_stray(node: DenseNode, recipe: Pointer, count: int) -> float:
    """The largest multiple in a dependence that may be rounding.

    Near-copies that take no part in it get small multiples all the same, but those cancel.
    """
    square = 0.0
    for i in range(count):
        if abs(recipe[i]) <= _STRAY:
            for j in range(count):
                if abs(recipe[j]) <= _STRAY:
                    square += recipe[i] * recipe[j] * node.gram[i * node.stride + j]
    return _STRAY if abs(square) <= _TAKES_PART * _TAKES_PART else _TAKES_PART
