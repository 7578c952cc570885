"""The depth-first search."""

import math

from bestsubset.compiling.kernels import kernel
from bestsubset.compiling.simd import clear_row, dot, padded
from bestsubset.compiling.structs import as_floats
from bestsubset.solvers.bnb.core.bounds import (
    apply_scores,
    can_precede,
    close_sizes,
    open_range,
    set_cutoffs,
)
from bestsubset.solvers.bnb.core.node import AGAIN, CLOSED, DONE, FOUND, FREE, PAUSED, Tree
from bestsubset.solvers.bnb.core.rules import propagate
from bestsubset.solvers.bnb.glm.duality import drop_bound
from bestsubset.solvers.bnb.glm.node import (
    GlmNode,
    apply_verdicts,
    as_tree,
    choose,
    drop,
    node_at,
    push,
    remove,
)
from bestsubset.solvers.bnb.glm.relaxation import (
    admit,
    descend,
    list_active,
    ranked_score,
    relaxed_bound,
)
from bestsubset.solvers.bnb.glm.rows import Rows, as_rows
from bestsubset.solvers.bnb.glm.step import (
    ALIASED,
    HELD,
    SHARED,
    Step,
    advance,
    hold_within_limits,
    restore_columns,
)

_MOST_REPEATS = 40  # steps on the same columns
_MOST_ROUNDS = 30  # of one node's relaxation
_WORTH_ADMITTING = 0.25  # of what the relaxation's bound lacks
# Drifts, as shares of the curvature: the mean square of the change in the linear predictor.
_CLOSE, _REACH_OF_WALD, _REACH_OF_DUAL = 0.07, 1.0, 2.0
_ERROR = 0.3  # of the drift: how far off a model's minimum may be


def explore(tree_address: int, rows_address: int, amount: float) -> int:
    """Search until `amount` more work is done, or a model is found that Python should look at."""
    tree, rows = as_tree(tree_address), as_rows(rows_address)
    tree.pause_at = tree.work + amount
    while tree.depth >= 0:
        if tree.work > tree.pause_at:
            return PAUSED
        node, step = node_at(tree, rows)
        tree.free_terms = step.free_terms
        event = _examine(tree, node, rows, step)
        if event == FOUND:
            node.smallest += 1
            tree.found_size = node.size
            return FOUND
        if event == CLOSED:
            tree.depth -= 1
        elif event >= 0:
            remove(tree, node, rows, step, event)
            child, childs_step = push(tree, node, rows, step)
            choose(tree, child, childs_step, event)
            step.leaving = event  # not before the child is done with this node's inverse
    return DONE


@kernel
def _examine(tree: Tree, node: GlmNode, rows: Rows, step: Step) -> int:
    """One piece of work on the node; if none is left to do, the term to branch on."""
    if node.smallest > node.largest:
        return CLOSED
    tree.work += 200
    terms_add_rank = node.largest <= tree.add_rank_up_to
    node.rank = max(step.chosen_columns - node.nullity, node.size * terms_add_rank)
    set_cutoffs(tree, node)
    for size in range(node.smallest, node.largest + 1):
        # Separated models tie at a deviance of 0, where no bound can tell them apart.
        is_tie = tree.tie_shares[size] < 1 and tree.cutoff[size] < rows.tie
        if is_tie and not can_precede(tree, node, size):
            tree.cutoff[size] = -1.0
    if not close_sizes(tree, node):
        return CLOSED
    if step.leaving >= 0:
        drop(tree, node, rows, step, step.leaving)
        step.leaving = -1
    terms_left = node.largest - node.size
    if tree.rules:
        if not propagate(tree, node, terms_left):
            return CLOSED
        if terms_left and apply_verdicts(tree, node, rows, step):
            return AGAIN
    if not terms_left:
        return _settle(tree, node, rows, step)

    is_narrow = step.chosen_columns + node.columns <= rows.widest
    # For the last place, trying each term costs less than bounding many.
    scan_work = node.columns * (step.chosen_columns + 8) ** 2
    is_worthwhile = terms_left > 1 or 2 * (step.chosen_columns + node.columns) ** 2 < scan_work
    covers_all = step.is_current and not step.is_scan
    if is_narrow and not node.uses_relaxation and (is_worthwhile or covers_all):
        cutoff = tree.cutoff[node.largest]
        for size in range(max(node.smallest, node.size + 1), node.largest):
            cutoff = max(cutoff, tree.cutoff[size])
        if _tighten(tree, node, rows, step, cutoff, is_worthwhile):
            return AGAIN
        return _costliest_term(tree, rows, step)
    if node.smallest == node.size:  # the chosen terms alone get a node of their own
        push(tree, node, rows, step)[0].largest = node.size
        node.smallest += 1
        return AGAIN
    if node.uses_relaxation:
        if node.is_relaxed:
            return _heaviest_term(tree, step)
        _relax(tree, node, rows, step, is_narrow)
        return AGAIN
    return _scan(tree, node, rows, step, terms_left)


@kernel
def _renew(tree: Tree, node: GlmNode, rows: Rows, step: Step, is_scan: bool) -> None:
    """A step of Newton's method on the chosen terms and, unless for a scan, the free ones."""
    rows.wanted[0], count = rows.intercept, int(rows.intercept >= 0)
    for t in range(node.size if is_scan else node.size + tree.free_terms):
        term = tree.chosen[t] if t < node.size else tree.free[t - node.size]
        for column in range(tree.first[term], tree.first[term] + tree.width[term]):
            rows.wanted[count] = column
            count += 1
    step.is_changed = step.is_changed or step.is_scan != is_scan
    step.is_scan = is_scan
    advance(tree, rows, step, count)
    if rows.has_limits:
        hold_within_limits(tree, rows, step)
    if step.is_fragile:
        if not is_scan:
            _raise_bound(tree, node, rows, step)
        restore_columns(rows, step)


@kernel
def _readmit_rows(rows: Rows, step: Step) -> None:
    """Bring back the rows that were left out because they prevented a dual point."""
    clear_row(rows.floors, rows.count)
    step.is_obstructed = True


@kernel
def _raise_bound(tree: Tree, node: GlmNode, rows: Rows, step: Step) -> None:
    bound = drop_bound(tree, rows, step)
    step.is_tried = True
    if bound and step.estimate - bound > step.drift + 30 * rows.cheap:
        _readmit_rows(rows, step)
    for size in range(node.smallest, node.largest + 1):
        node.lower[size] = max(node.lower[size], bound)


@kernel
def _tighten(
    tree: Tree, node: GlmNode, rows: Rows, step: Step, cutoff: float, may_renew: bool
) -> bool:
    """Work on the drop bound if it may pass `cutoff`, or on the model if that has drifted too far
    to say. Returns whether there was anything to do."""
    if step.is_current and not step.is_scan:
        if step.deviance < rows.separating and not step.is_changed:
            return False
        shortfall, drift = cutoff - step.estimate, step.drift / (step.curvature + rows.light)
        # A new model is tried out before the nodes below come to rely on it.
        is_wanted = shortfall < (0.0 if step.is_changed else step.curvature)
        if is_wanted and not step.is_tried and drift < _REACH_OF_DUAL:
            _raise_bound(tree, node, rows, step)
            return True
        if step.repeats >= _MOST_REPEATS and not step.is_changed:
            return False
        if shortfall < 0:  # the dual point fell short, and another step may make up for that
            missing = cutoff - node.lower[node.largest] if step.is_tried else 0.0
            will_do = _ERROR * step.drift < missing and drift < _CLOSE
        elif step.is_changed:
            will_do = drift < _CLOSE + _ERROR * shortfall / (step.curvature + rows.light)
        else:
            will_do = drift < _CLOSE or step.drift < shortfall
        if will_do and not step.is_obstructed:
            return False
    if may_renew:
        _renew(tree, node, rows, step, False)
    else:
        step.is_current = False
    return True


@kernel
def _settle(tree: Tree, node: GlmNode, rows: Rows, step: Step) -> int:
    """Bound the model of the chosen terms alone, if possible by dropping only a few others."""
    cutoff = tree.cutoff[node.size]
    if cutoff == math.inf or step.chosen_columns >= rows.capacity:
        return FOUND
    if tree.free_terms:
        if step.is_current and not step.is_scan:
            is_near = step.drift < _REACH_OF_WALD * step.curvature
            if is_near and step.estimate > cutoff and not step.is_tried:
                _raise_bound(tree, node, rows, step)
                return AGAIN
            if is_near:
                term = _costliest_term(tree, rows, step)
                remove(tree, node, rows, step, term)
                drop(tree, node, rows, step, term)
                return AGAIN
        step.free_terms = tree.free_terms = node.columns = 0
        step.is_current, step.is_changed = False, True
        _readmit_rows(rows, step)
    if step.is_current and not step.is_scan:
        if step.deviance <= max(cutoff, rows.separating) and not step.is_changed:
            return FOUND
        if (
            step.estimate > cutoff
            and not step.is_tried
            and step.drift < _REACH_OF_DUAL * step.curvature
        ):
            _raise_bound(tree, node, rows, step)
            return AGAIN
        if not step.is_changed and (step.repeats >= _MOST_REPEATS or step.drift < rows.light / 2):
            return FOUND
    _renew(tree, node, rows, step, False)
    return AGAIN


@kernel
def _scan(tree: Tree, node: GlmNode, rows: Rows, step: Step, terms_left: int) -> int:
    """With no bound to be had, each free term is added in turn to the chosen terms' fit."""
    if step.chosen_columns >= rows.capacity:
        return tree.free[tree.free_terms - 1]
    is_rough = step.drift > 0.01 * step.curvature and step.repeats < 6
    if not (step.is_current and step.is_scan) or is_rough:
        _renew(tree, node, rows, step, True)
        return AGAIN
    best, highest = tree.free[tree.free_terms - 1], 0.0
    if terms_left > 1:
        for t in range(tree.free_terms):
            term, merit = tree.free[t], 0.0
            for column in range(tree.first[term], tree.first[term] + tree.width[term]):
                merit += dot(as_floats(rows.address[column]), step.residuals, rows.count) ** 2
                tree.work += rows.count / 4
            if merit > highest:
                best, highest = term, merit
    return best


@kernel
def _relax(tree: Tree, node: GlmNode, rows: Rows, step: Step, is_narrow: bool) -> None:
    """One round: solve on the terms in use, bound with all, and admit those that are missed."""
    fewest, most, high, low = open_range(tree, node, 0.0)
    natural = (high - low) / max(most - fewest, 1) if math.inf > high > low else 0.0
    step.count, step.is_current, step.is_changed = 0, False, True
    descend(tree, node, rows, step, fewest, most, natural)
    in_use = list_active(tree, node, rows, step) - node.size
    base = relaxed_bound(tree, node, rows, step)
    if not in_use:
        node.sqrt_multiplier = math.sqrt(
            max(ranked_score(tree, step, most + 1, False), natural, 1e-14)
        )
    excess, idle = admit(tree, node, step, in_use)
    multiplier = node.sqrt_multiplier**2
    slack = max(low + most * multiplier, high + fewest * multiplier) - (base - excess + idle)
    node.rounds += 1
    node.is_relaxed = in_use > 0 and idle <= _WORTH_ADMITTING * min(
        max(slack, 0.0), rows.null_deviance
    )
    node.is_relaxed = node.is_relaxed or node.rounds >= _MOST_ROUNDS
    # At a low multiplier it says little more than the drop bound, and costs far more.
    is_weak = is_narrow and in_use > 0 and most * multiplier < slack
    if is_weak or 2 * in_use > rows.count or (most == 1 and node.is_relaxed):
        node.uses_relaxation = False
    if math.isfinite(base - excess):
        for t in range(tree.free_terms):
            tree.verdict[tree.free[t]] = FREE
        if apply_scores(tree, node, base - excess) and close_sizes(tree, node):
            apply_verdicts(tree, node, rows, step)


@kernel
def _heaviest_term(tree: Tree, step: Step) -> int:
    """The free term that the relaxation leans on most."""
    best, highest = tree.free[0], 0.0
    for t in range(tree.free_terms):
        term, merit = tree.free[t], 0.0
        for column in range(tree.first[term], tree.first[term] + tree.width[term]):
            merit += step.point[column] ** 2
        if merit > highest:
            best, highest = term, merit
    return best


@kernel
def _costliest_term(tree: Tree, rows: Rows, step: Step) -> int:
    """The free term with the highest Wald statistic, were its columns uncorrelated."""
    for t in range(tree.free_terms):
        tree.score[tree.free[t]] = 0.0
    diagonal = padded(step.count) + 1
    for i in range(step.count):
        column = step.column[i]
        square = (step.point[column] + step.move[i]) ** 2
        if step.role[i] <= SHARED:
            tree.score[tree.owner[column]] += square / step.inverse[i * diagonal]
        elif step.role[i] == ALIASED:
            tree.score[tree.owner[column]] += step.inverse[i * diagonal] / 2
        elif step.role[i] == HELD:
            tree.score[tree.owner[column]] += square * step.curvature
    best = tree.free[0]
    for t in range(1, tree.free_terms):
        if tree.score[tree.free[t]] > tree.score[best]:
            best = tree.free[t]
    return best
