"""Good models at little cost: a forward pass and a backward pass, with swaps on the way."""

from dataclasses import replace

import numpy as np

from bestsubset.heuristics.backward import eliminated
from bestsubset.heuristics.linearised import centre, linearised
from bestsubset.heuristics.local_search import LocalSearch, Standing
from bestsubset.heuristics.updating_fit import UpdatingFit
from bestsubset.linalg.compression import triangle
from bestsubset.losses.family import CanonicalFamily
from bestsubset.search.deadline import Stop
from bestsubset.search.goal import Incumbents
from bestsubset.search.interface import Search
from bestsubset.search.problem import Support
from bestsubset.search.tuning import TUNING

_OVERSHOOT = 2  # sizes past the largest asked for: terms that help only together then enter
_PATIENCE = 6  # sizes tried past the criterion's best so far
_SWAP_CELLS = 4e8  # each swap reads the data once; large data gets this many cells of reading
_FEW = 25  # terms, which the built-in search proves sooner than swaps improve them
_FEWER = 20  # columns, on which a family's search is quicker than a second start
_SLOW_TO_FIT = 500  # columns: once the time is up, a term this wide enters last
# Once the time is up, the path ends at this many columns, or this sum of rows × columns².
_LATE_COLUMNS, _LATE_WORK = 300, 3e9
_NEWTON_COLUMNS = 40  # a family's fit reads all the rows as if it had this many more columns
_LINEARISATIONS = 3
_SLOW_TO_SWAP = 100  # columns, in a model where some are aliased: each swap then refits


def warm_start(search: Search) -> None:
    """Offer a permitted model of each size that has one, even past the deadline.

    A size is left without one only if time is too short to settle the rules, or to fit so many
    columns. With a criterion, the sizes end where they stop improving it. Nothing here is random.
    """
    if not search.goal.sizes:
        return
    if search.problem.family:
        return _start_family(search)
    local = LocalSearch(search)
    cells = search.problem.standard.rows * search.problem.standard.width * len(search.goal.sizes)
    moves = int(np.clip(_SWAP_CELLS / max(cells, 1), 1, 100))
    forced, by_criterion = search.problem.rules.forced, search.goal.criterion is not None
    # With factors, swaps by the loss are slow, and do little for a criterion.
    are_needless = search.problem.terms <= _FEW or (by_criterion and local.fitter.blocks)
    if search.options.solver == "bnb" and are_needless and not local.has_rules:
        moves = 0
    if by_criterion and local.fitter.blocks and not local.violations.of(forced):
        # The path favours factors with many levels, which a criterion charges for.
        local.descend_by_criterion(local.fitter.fit(forced))
    fit, path = _forward(local, moves)
    if not search.deadline.stop:
        _backward(local, fit, path, moves)
    local.submit()
    if by_criterion and search.deadline.stop == Stop.TIME_LIMIT:
        _offer_pruned(search, len(fit.support))
    _fill(local, fit)
    if by_criterion and not search.deadline.stop:
        if best := search.incumbents.by_criterion.best:
            local.descend_by_criterion(local.fitter.fit(best.support))
        local.submit()


def offer_grown(search: Search, support: Support) -> None:
    """Offer this model with the one further term that helps it most."""
    problem = linearised(search.problem, support) if search.problem.family else search.problem
    local = LocalSearch(replace(search, problem=problem))
    search.incumbents.offer(local.grown(local.fitter.fit(support)).support)


def _start_family(search: Search) -> None:
    """The same on the weighted least squares at the best model, for as long as that moves."""
    goal = search.goal
    seen: set[Support] = set()
    is_soon_proved = _is_soon_proved(search)
    if is_soon_proved and not search.deadline.stop and (guess := eliminated(search)) is not None:
        search.incumbents.offer(guess)
        if search.incumbents.by_criterion.top():
            return
    rounds = 1 if is_soon_proved else _LINEARISATIONS
    while (support := centre(search)) not in seen and len(seen) < rounds:
        if seen and search.deadline.stop:
            return
        seen.add(support)
        problem = linearised(search.problem, support)
        found = Incumbents(problem, goal)
        warm_start(replace(search, problem=problem, incumbents=found))
        for entry in (entry for ranking in found.rankings(goal) for entry in ranking.top()):
            if not goal.criterion and _is_too_late(search, entry.support):
                return _offer_pruned(replace(search, problem=problem), len(entry.support) - 1)
            search.incumbents.offer(entry.support)


def _is_soon_proved(search: Search) -> bool:
    """Whether a family's compiled search finds the best model sooner than a second start would."""
    problem = search.problem
    if search.options.solver != "bnb" or search.options.gap or search.goal.criterion is None:
        return False
    is_compiled = isinstance(problem.objective.loss, CanonicalFamily)
    return is_compiled and problem.data.structure.is_dense and problem.data.x.shape[1] <= _FEWER


def _is_too_late(search: Search, support: Support) -> bool:
    """Whether the time is up, and a family's path would take long to fit up to this model."""
    problem, by_size = search.problem, search.incumbents.by_size
    if not search.deadline.is_overdue or not any(ranking.top() for ranking in by_size.values()):
        return False
    width = len(problem.columns(support)) / max(len(support), 1)
    sizes = np.array([size for size in by_size if size <= len(support)])
    work = problem.data.rows * np.square(width * sizes + _NEWTON_COLUMNS).sum()
    return len(search.goal.sizes) > 1 and bool(work > TUNING.late_family_work)


def _offer_pruned(search: Search, reached: int) -> None:
    """Offer the terms that matter most in the fit of all terms, as many as the criterion wants.

    This stands in for a forward pass that the clock cut short at the size `reached`. It is not
    needed if a smaller model was better, or if a larger one is known.
    """
    problem, standard, incumbents = search.problem, search.problem.standard, search.incumbents
    criterion, leaders = incumbents.goal.criterion, incumbents.by_criterion.top()
    if criterion is None or (leaders and len(leaders[0].support) != reached):
        return
    if standard.compressed is None or (full := problem.full) is None:
        return
    squares = np.square(full.coefficients[full.kept]) / np.square(full.inverse_factor).sum(axis=1)
    merits = np.bincount(problem.owners[full.kept], squares, problem.terms) / problem.widths
    merits[problem.rules.forced] = np.inf
    order = np.argsort(-merits, kind="stable")
    ends = np.cumsum(problem.widths[order])
    sizes = np.intersect1d(np.flatnonzero(ends <= _LATE_COLUMNS) + 1, list(incumbents.by_size))
    if not len(sizes):
        return
    columns, ends = problem.columns(order[: sizes[-1]]), ends[sizes - 1]
    left = triangle(np.column_stack([standard.columns(columns), standard.y]))[:, -1]
    losses = np.cumsum(np.square(left[::-1]))[::-1][ends] * standard.y_length**2
    scores = criterion.score(losses, ends + problem.data.base_rank, sizes)
    incumbents.offer(order[: sizes[np.argmin(scores)]])


def _forward(local: LocalSearch, moves: int) -> tuple[UpdatingFit, dict[int, Standing]]:
    """The last fit, and the standing reached at each size of the goal."""
    search = local.search
    sizes, criterion = search.goal.sizes, search.goal.criterion
    last = min(sizes[-1] + _OVERSHOOT, search.problem.terms)
    fit = local.fitter.fit(search.problem.rules.forced)
    path = {}
    best_score, stale = np.inf, 0
    while True:
        size = len(fit.support)
        if size in sizes:
            fit = permitted(local, _improved(local, fit, moves), moves)
            path[size] = local.standing(fit)
            if criterion is not None and not path[size][0]:
                score = local.score(fit)
                best_score, stale = (score, 0) if score < best_score else (best_score, stale + 1)
        # Past an exact fit any terms will do, and `_fill` adds them.
        finished = fit.loss <= local.fitter.exact and not local.has_rules
        if size >= last or stale >= _PATIENCE or finished or search.deadline.stop:
            return fit, path
        fit = local.grown(fit)


def _backward(local: LocalSearch, fit: UpdatingFit, path: dict[int, Standing], moves: int) -> None:
    while path and len(fit.support) > min(path) and not local.search.deadline.stop:
        fit = local.shrunk(fit)
        reached = path.get(len(fit.support))
        if reached is not None and local.standing(fit) < reached:
            fit = _improved(local, fit, moves)


def _improved(local: LocalSearch, fit: UpdatingFit, moves: int) -> UpdatingFit:
    slow = len(fit.basis.spare) and len(fit.basis.columns) > _SLOW_TO_SWAP
    skipped = slow and len(fit.support) < local.search.goal.sizes[-1]
    return local.descend(fit, 0 if skipped else moves)


def permitted(local: LocalSearch, fit: UpdatingFit, moves: int) -> UpdatingFit:
    """The fit itself or, where swaps could not mend it, one of its size that meets the rules."""
    if not local.violations.of(fit.terms):
        return fit
    support = local.permitted_model(len(fit.support))
    return fit if support is None else local.descend(local.fitter.fit(support), moves)


def _fill(local: LocalSearch, fit: UpdatingFit) -> None:
    """Any permitted model for the sizes still without one, with no more passes over the data."""
    search = local.search
    incumbents, by_criterion = search.incumbents, search.goal.criterion is not None
    empty = [size for size in search.goal.sizes if not incumbents.by_size[size].top()]
    if not empty or (by_criterion and incumbents.by_criterion.top()):
        return
    merits = fit.gains().loss
    merits[fit.terms] = 2 + fit.costs().loss
    merits[search.problem.widths > _SLOW_TO_FIT] = -1.0
    merits[search.problem.rules.forced] = np.inf
    order = np.argsort(-merits, kind="stable")
    columns = np.cumsum([0, *search.problem.widths[order]], dtype=float)
    work = search.problem.standard.rows * columns**2
    for size in empty:
        total = sum(work[other] for other in incumbents.by_size if other <= size)
        slow = columns[size] > _LATE_COLUMNS or total > _LATE_WORK
        if slow and search.deadline.stop and any(r.top() for r in incumbents.by_size.values()):
            return
        if incumbents.offer(order[:size]) is None:
            support = local.permitted_model(size)
            if support is not None:
                incumbents.offer(support)
        if by_criterion and incumbents.by_criterion.top():
            return
