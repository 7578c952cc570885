"""The group lasso for least squares, of which the lasso is the case of one column to a group.

It minimises ½|y − Σ X_g β_g|² + λ Σ √width_g |β_g|. The blocks X_g need not be orthonormal, so a
weighted problem is solved by scaling its rows.

Coordinate descent needs a compiled loop, and compiling takes longer than a whole analysis. The
two methods here spend their time in matrix products instead. Both stop on the duality gap.
"""

import numpy as np
from scipy.linalg.lapack import dposv

from bestsubset.linalg.observations import Floats, Ints

TOLERANCE = 1e-7  # on the duality gap, as a share of |y|²
_NEWTON_STEPS = 500  # on one working set
_STEPS_BETWEEN_CHECKS = 10
_LOOK_AHEAD = 16  # penalties
_DAMPING = 1e-12  # keeps Newton's equations solvable when the groups are linearly dependent
_ROUNDING = 1e-15


class Groups:
    """Runs of adjacent columns. In every array, columns or groups lie along the last axis."""

    def __init__(self, widths: Ints) -> None:
        self.widths, self.weights = widths, np.sqrt(widths)
        self.owners = np.repeat(np.arange(len(widths)), widths)
        self.are_single = len(self.owners) == len(widths)
        self._starts = widths.cumsum() - widths

    def sums(self, values: Floats) -> Floats:
        return values if self.are_single else np.add.reduceat(values, self._starts, axis=-1)

    def norms(self, values: Floats) -> Floats:
        return np.abs(values) if self.are_single else np.sqrt(self.sums(values * values))

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Each group's value, for each of its columns."""
        return values if self.are_single else values.take(self.owners, axis=-1)


def group_lasso_path(
    x: Floats, y: Floats, widths: Ints, penalties: Floats
) -> tuple[Floats, Floats]:
    """The coefficients (penalties, columns) at these falling penalties, and the duality gaps.

    A gap is how far the objective can lie above its minimum, as a share of |y|², which is not 0.
    Of groups that are copies of one another, only the first is used.
    """
    length, groups = float(np.linalg.norm(y)), Groups(widths)
    y, penalties = y / length, penalties / length
    coefficients = np.zeros((len(penalties), x.shape[1]))
    distinct = distinct_groups(x, groups)
    columns = slice(None) if distinct.all() else groups.spread(distinct)
    x, groups = x[:, columns], Groups(widths[distinct])
    current = np.zeros(x.shape[1])

    path, gaps = np.tile(current, (len(penalties), 1)), np.full(len(penalties), np.inf)
    # With more groups than rows most stay out, and products with all columns would be wasted.
    if is_tall := len(groups.widths) <= len(y):
        _descend_together(x, y, groups, penalties, path, gaps)
    gradient = None
    for place, penalty in enumerate(penalties.tolist()):
        if gaps[place] > TOLERANCE:
            follows_newton = gradient is not None
            path[place], gradient, gaps[place] = _on_working_sets(
                x, y, groups, penalty, current, gradient
            )
            if follows_newton and groups.are_single and is_tall:
                ahead = slice(place - 1, place + _LOOK_AHEAD)
                _follow_line(x, y, groups, penalties[ahead], path[ahead], gaps[ahead])
        else:
            gradient = None
        current = path[place]
    coefficients[:, columns] = path * length
    return coefficients, gaps


def group_lasso(x: Floats, y: Floats, groups: Groups, penalty: float, start: Floats) -> Floats:
    """Solve at one penalty, from a `start` that is near. No group may be a copy of another."""
    length = float(np.linalg.norm(y)) or 1.0
    beta, _, _ = _on_working_sets(x, y / length, groups, penalty / length, start / length, None)
    return length * beta


def distinct_groups(x: Floats, groups: Groups) -> np.ndarray:
    """False for a group with the same X_g X_g' as an earlier one, as seen from a few directions.

    Any split of an effect between such copies is optimal, and the sparse one is wanted.
    """
    probes = np.random.default_rng(0).normal(size=(4, len(x)))
    marks = groups.norms(probes @ x) / groups.weights
    order = np.argsort(marks[0])
    differs = np.abs(np.diff(marks[:, order], prepend=-np.inf)).max(axis=0) > 1e-8 * marks.max()
    distinct = np.zeros(len(order), bool)
    distinct[np.minimum.reduceat(order, np.flatnonzero(differs))] = True
    return distinct


def _gap(
    groups: Groups, limits: Floats, beta: Floats, gradient: Floats, rss: Floats | float
) -> Floats:
    """The duality gap. `gradient` is X'r for the residuals r, and `limits` is λ √width.

    The dual point is r, scaled down until no group's gradient exceeds its limit.
    """
    scale = 1 / (groups.norms(gradient) / limits).max(axis=-1, initial=1.0)
    penalty = np.vecdot(limits, groups.norms(beta))
    return (1 - scale) ** 2 * rss / 2 + penalty - scale * np.vecdot(beta, gradient)


def _descend_together(
    x: Floats, y: Floats, groups: Groups, penalties: Floats, path: Floats, gaps: Floats
) -> None:
    """Accelerated proximal gradient steps (FISTA, with restarts) for all penalties at once.

    Updates `path` and `gaps`. It converges slowly on collinear columns, so it gives up after
    about the work that Newton's method would need.
    """
    gram, products = x.T @ x, y @ x
    curvature = _largest_eigenvalue(gram)
    step, shift = np.eye(len(gram)) - gram / curvature, products / curvature
    unsolved, limits = np.arange(len(penalties)), np.outer(penalties, groups.weights)
    beta, ahead, age = path.copy(), path.copy(), np.zeros((len(path), 1))
    for _ in range(15 + len(gram) // 20):
        thresholds = limits / curvature
        for _ in range(_STEPS_BETWEEN_CHECKS):
            moved = ahead @ step + shift
            moved *= groups.spread(1 - thresholds / np.maximum(groups.norms(moved), thresholds))
            change = moved - beta
            # The momentum starts again where it points uphill.
            age = (age + 1) * (np.vecdot(ahead - moved, change) <= 0)[:, None]
            beta, ahead = moved, moved + age / (age + 3) * change
        gradient = products - beta @ gram
        path[unsolved] = beta
        gaps[unsolved] = _gap(
            groups, limits, beta, gradient, 1 - np.vecdot(beta, products + gradient)
        )
        left = gaps[unsolved] > TOLERANCE
        if not left.any():
            return
        unsolved, limits = unsolved[left], limits[left]
        beta, ahead, age = beta[left], ahead[left], age[left]


def _follow_line(
    x: Floats, y: Floats, groups: Groups, penalties: Floats, path: Floats, gaps: Floats
) -> None:
    """Extrapolate the path from its first two points: it is straight while no sign changes.

    Updates `path` and `gaps` for the points that the duality gap confirms.
    """
    signs = np.sign(path[0])
    if (np.sign(path[1]) != signs).any() or penalties[1] >= penalties[0]:
        return
    shares = (penalties - penalties[0]) / (penalties[1] - penalties[0])
    line = path[0] + np.outer(shares, path[1] - path[0])
    residuals, limits = y - line @ x.T, np.outer(penalties, groups.weights)
    found = _gap(groups, limits, line, residuals @ x, np.vecdot(residuals, residuals))
    solved = (found <= TOLERANCE) & (gaps > TOLERANCE) & (np.sign(line) == signs).all(axis=1)
    path[solved], gaps[solved] = line[solved], found[solved]


def _largest_eigenvalue(gram: Floats) -> float:
    """A little more than the power method finds, since that approaches it from below."""
    vector = np.random.default_rng(0).normal(size=len(gram))
    for _ in range(20):
        vector = gram @ (vector / np.linalg.norm(vector))
    return 1.05 * float(np.linalg.norm(vector))


def _on_working_sets(
    x: Floats, y: Floats, groups: Groups, penalty: float, beta: Floats, gradient: Floats | None
) -> tuple[Floats, Floats, float]:
    """Solves on the groups that are in or nearly so, until the others are seen to stay out.

    Returns the coefficients, their gradient and the gap.
    """
    limits, beta = penalty * groups.weights, beta.copy()
    gradient = (y - x @ beta) @ x if gradient is None else gradient
    working = groups.norms(beta) > 0
    excess = groups.norms(gradient) / limits
    while True:
        near = np.flatnonzero(~working & (excess > 0.95))
        working[near[np.argsort(-excess[near])[: 20 + working.sum()]]] = True
        columns = np.flatnonzero(groups.spread(working))
        part = x[:, columns]
        beta[columns] = _newton(part, y, Groups(groups.widths[working]), penalty, beta[columns])
        residuals = y - part @ beta[columns]
        gradient = residuals @ x
        excess = groups.norms(gradient) / limits
        if not (excess[~working] > 1).any():
            return (
                beta,
                gradient,
                float(_gap(groups, limits, beta, gradient, residuals @ residuals)),
            )


def _newton(x: Floats, y: Floats, groups: Groups, penalty: float, beta: Floats) -> Floats:
    """Solve by Newton's method on the groups that are not zero, where the objective is smooth."""
    gram, products, limits = x.T @ x, y @ x, penalty * groups.weights
    may_enter = not beta.any()
    for _ in range(_NEWTON_STEPS):
        gradient = products - gram @ beta
        if may_enter:
            if _gap(groups, limits, beta, gradient, 1 - beta @ (products + gradient)) <= TOLERANCE:
                break
            # Groups whose gradient exceeds their limit enter, by an exact line search.
            excess = np.maximum(groups.norms(gradient), limits) - limits
            excess[groups.norms(beta) > 0] = 0.0
            if excess.any():
                entry = gradient * groups.spread(excess / (excess + limits))
                response = gram @ entry
                length = (excess @ excess) / (entry @ response)
                beta, gradient = beta + length * entry, gradient - length * response
        beta, may_enter = _newton_step(gram, gradient, groups, limits, beta)
    return beta


def _newton_step(
    gram: Floats, gradient: Floats, groups: Groups, limits: Floats, beta: Floats
) -> tuple[Floats, bool]:
    """The next coefficients, and whether every group that was in has stayed in."""
    norms = groups.norms(beta)
    inside = np.flatnonzero(groups.spread(norms))
    if not len(inside):
        return beta, True
    divisors = np.where(norms > 0, norms, 1.0)
    unit = beta / groups.spread(divisors)
    hessian = gram.take(inside, axis=0).take(inside, axis=1)
    diagonal = hessian.diagonal() * (1 + _DAMPING)
    if not groups.are_single:
        # The Hessian of |β| is (I − uu') / |β|, where u is β's direction.
        owners, along = groups.owners[inside], unit[inside]
        bend = (limits / divisors)[owners]
        hessian -= (owners[:, None] == owners) * np.outer(bend * along, along)
        diagonal += bend * (1 - along * along) + _DAMPING * bend * (groups.widths[owners] > 1)
    np.fill_diagonal(hessian, diagonal)
    downhill = (gradient - groups.spread(limits) * unit)[inside]
    _, solution, failed = dposv(hessian.T, downhill, lower=True, overwrite_a=True)
    direction = np.zeros(len(beta))
    direction[inside] = downhill / diagonal if failed else solution

    # A group leaves at the step length that takes it through zero.
    inward = -groups.sums(unit * direction)
    exits = np.divide(norms, inward, out=np.full(len(norms), np.inf), where=inward > 0)
    length, first_exit = 1.0, float(exits.min())
    while length > 0:
        moved = (beta + length * direction) * groups.spread(exits > length)
        change = moved - beta
        rise = change @ (gram @ change / 2 - gradient) + limits @ (groups.norms(moved) - norms)
        if rise <= _ROUNDING:
            return moved, length < first_exit
        length = first_exit if length > first_exit else length / 2
    return beta, True
