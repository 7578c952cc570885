"""Which rows a model fits exactly as its coefficients grow without limit.

The likelihood has no maximum if some direction moves each row's linear predictor toward its
response, or not at all (Albert and Anderson 1984). Linear programs find all the rows moved.
"""

import numpy as np
from scipy import sparse

from bestsubset.linalg.compression import triangle
from bestsubset.linalg.observations import Flags, Floats, Ints

_ROWS_AT_A_TIME = 4096
_FIRST_ROWS_TESTED = 1000
_PLAINLY_FIXED = 1e-6  # of the design's squares: rows with this much in every direction allow none


def separate(
    design: Floats, signs: Floats, normals: Floats, held: Flags, point: Floats, noise: float
) -> tuple[Flags, Floats]:
    """The separated rows, and a basis of the directions that the other rows leave undetermined.

    `signs` is the sign in which a row may move, or 0. A direction must have normals @ it ≥ 0, and
    be 0 where `held`. `point` is a fit that has gone far along any such direction. A row moves
    if it does so by more than the share `noise` of its length.
    """
    width = design.shape[1]
    if not signs.any() or not width:
        return np.zeros(len(design), bool), np.empty((width, 0))
    fixed, tolerance = np.eye(width)[held], noise * _longest_column(design)
    free = _null_space(design, signs == 0, fixed, tolerance)
    rows, slack, _ = _movable(design, signs, normals, free, point, noise)
    if not rows.any():
        return rows, np.empty((width, 0))
    return rows, _null_space(design, ~rows, np.vstack([fixed, normals[~slack]]), tolerance)


def separate_within(
    design: Floats, levels: Ints, signs: Floats, normals: Floats, point: Floats, noise: float
) -> tuple[Flags, Floats]:
    """The same, where each level of a factor has an intercept of its own.

    That cancels from the difference of two of its rows. So each row is paired with an anchor: one
    of its level that may not move. A level without one is separated as a whole, if a direction
    puts all its rising rows above all its falling ones. Only those pairs of the two are listed
    that some trial direction puts out of order. A pair that cannot move gives its level an anchor.
    """
    count, width = int(levels.max()) + 1, design.shape[1]
    if not signs.any():
        return np.zeros(len(design), bool), np.empty((width, 0))
    rises, falls = (np.bincount(levels, signs == sign, count) > 0 for sign in (1, -1))
    anchors, fixed = np.full(count, -1), np.flatnonzero(signs == 0)
    anchors[levels[fixed]] = fixed
    tolerance, unconstrained = noise * _longest_column(design), np.empty((0, width))
    pairs = np.empty((0, 2), np.intp)  # a rising row and a falling one
    while True:
        is_open = rises & falls & (anchors < 0)
        anchored = np.flatnonzero(anchors[levels] >= 0)
        own = np.append(anchored, pairs[:, 0])
        differences = design.take(own, axis=0)
        differences -= design.take(np.append(anchors[levels[anchored]], pairs[:, 1]), axis=0)
        is_still = signs[own] == 0
        rows = ((anchors < 0) & ~is_open)[levels]
        if _fixes_every_direction(differences[is_still], design):
            return rows, np.empty((width, 0))
        free = _null_space(differences, is_still, unconstrained, tolerance)
        moved, slack, direction = _movable(differences, signs[own], normals, free, point, noise)
        stuck = pairs[~moved[len(anchored) :]]
        anchors[levels[stuck[:, 0]]] = stuck[:, 0]
        suspects = np.flatnonzero(is_open[levels] & (anchors[levels] < 0))
        disordered = _out_of_order(design, levels, signs, suspects, direction, noise)
        listed = np.unique(np.vstack([pairs, disordered]), axis=0)
        if not len(stuck) and len(listed) == len(pairs):
            break
        pairs = listed[anchors[levels[listed[:, 0]]] < 0]
    rows = np.ones(len(design), bool)
    rows[own[~moved]] = False
    if not rows.any():
        return rows, np.empty((width, 0))
    return rows, _null_space(differences, ~moved, normals[~slack], tolerance)


def _out_of_order(
    design: Floats, levels: Ints, signs: Floats, rows: Ints, direction: Floats, noise: float
) -> Ints:
    """Pairs of a rising row and a falling one of its level that `direction` does not set apart.

    Each of `rows` is tried against the nearest of the other kind, so there are no more pairs than
    rows. Every level among them must have both kinds.
    """
    heights = design[rows] @ direction
    order = rows[np.lexsort((signs[rows] * heights, signs[rows], levels[rows]))]
    kinds = 2 * levels[order] + (signs[order] > 0)
    _, firsts, indices = np.unique(kinds, return_index=True, return_inverse=True)
    nearest = order[firsts[indices ^ 1]]
    pairs = np.where(signs[order] > 0, [order, nearest], [nearest, order]).T
    differences = design[pairs[:, 0]] - design[pairs[:, 1]]
    lengths = np.linalg.norm(design[order], axis=1) + np.linalg.norm(design[nearest], axis=1)
    return pairs[differences @ direction <= noise * np.linalg.norm(direction) * lengths]


def _movable(
    design: Floats, signs: Floats, normals: Floats, free: Floats, point: Floats, noise: float
) -> tuple[Flags, Flags, Floats]:
    """The rows and the normals that some direction in the span of `free` moves, and one such
    direction that moves them all.
    """
    rows = np.zeros(len(design), bool)
    if not free.shape[1]:
        return rows, np.zeros(len(normals), bool), np.zeros(len(free))
    suspects = np.flatnonzero(signs)
    moves = np.vstack([(design @ free)[suspects] * signs[suspects, None], normals @ free])
    whole = np.sqrt(np.einsum("ij,ij->i", design, design))[suspects]
    lengths = np.sqrt(np.einsum("ij,ij->i", moves, moves))
    moved = lengths > noise * np.append(whole, np.ones(len(normals)))
    moves[np.abs(moves) < noise * lengths[:, None]] = 0.0
    moves /= np.where(moved, lengths, np.inf)[:, None]
    moved[moved], direction = _can_move(moves[moved], point @ free, noise)
    rows[suspects] = moved[: len(suspects)]
    return rows, moved[len(suspects) :], free @ direction


def _can_move(moves: Floats, direction: Floats, noise: float) -> tuple[Flags, Floats]:
    """The rows i for which some direction has moves @ it ≥ 0, and above 0 in row i; and a direction
    that does so for all of them.

    Starting from a guess, the linear program is given the rows that the last direction moved
    least, twice as many each time, until its direction moves all the others.
    """
    can_move, tested = np.ones(len(moves), bool), np.zeros(len(moves), bool)
    while True:
        margins = np.where(tested, np.inf, moves @ direction)
        if (margins > noise * np.linalg.norm(direction)).all():
            return can_move, direction
        tested[np.argsort(margins)[: max(_FIRST_ROWS_TESTED, int(tested.sum()))]] = True
        can_move[tested], direction = _solve_moves(moves[tested])


def _solve_moves(moves: Floats) -> tuple[Flags, Floats]:
    """The same, by one linear program.

    The rows that cannot move are those with a part in some non-negative combination of the rows
    that is 0. This dual program has a constraint for each column, and not for each row.
    """
    from bestsubset.linalg.linear_program import load_program, solve_program  # loads HiGHS

    count, zeros = len(moves), np.zeros(moves.shape[1])
    matrix = sparse.csr_array(moves.T)
    highs = load_program(
        np.repeat([-1.0, 0.0], count),
        (np.zeros(2 * count), np.repeat([1.0, np.inf], count)),
        sparse.hstack([matrix, matrix]),
        (zeros, zeros),
    )
    solve_program(highs)
    solution = highs.getSolution()
    return np.array(solution.col_value[:count]) < 0.5, -np.array(solution.row_dual)


def _fixes_every_direction(rows: Floats, design: Floats) -> bool:
    """Whether these rows plainly have full rank. This is quicker than finding their null space."""
    smallest = np.linalg.eigvalsh(rows.T @ rows).min(initial=np.inf)
    return bool(smallest > _PLAINLY_FIXED * np.einsum("ij,ij->", design, design))


def _longest_column(design: Floats) -> float:
    return float(np.sqrt(np.einsum("ij,ij->j", design, design).max(initial=0.0)))


def _null_space(design: Floats, rows: Flags, more: Floats, tolerance: float) -> Floats:
    factor = np.vstack([more, np.zeros((design.shape[1],) * 2)])
    for first in range(0, len(design), _ROWS_AT_A_TIME):
        part = slice(first, first + _ROWS_AT_A_TIME)
        factor = triangle(np.vstack([factor, design[part][rows[part]]]))
    _, values, right = np.linalg.svd(factor)
    return right[values <= tolerance].T
