"""The strong heuristic: many different starts, each followed by swaps."""

import math
import time
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from bestsubset.heuristics.linearised import centre, linearised
from bestsubset.heuristics.local_search import LocalSearch, Standing
from bestsubset.heuristics.updating_fit import Fitter, UpdatingFit
from bestsubset.heuristics.warm_start import warm_start
from bestsubset.linalg.observations import Floats, Ints
from bestsubset.search.deadline import Deadline
from bestsubset.search.interface import Search
from bestsubset.search.problem import TIE, Problem, Support

_REACH = 3  # how many sizes away a neighbouring model may be
_RESTART_AFTER = 12  # rounds in which a walk has not improved
_PATIENCE = 2000  # a size stalls after a fruitless round for each candidate term, or this many
_STEPS = 12
_HALVINGS = 6
_CONVERGED = 1e-3


@dataclass
class _Walk:
    """A chain of local optima of one size, each found by disturbing the one before."""

    support: Support
    standing: Standing
    stale: int = 0


@dataclass
class Effort:
    """What one call leaves for the next, so that short calls add up to a long one."""

    rng: np.random.Generator
    walks: dict[int, _Walk] = field(default_factory=dict)
    rounds: Counter[int] = field(default_factory=Counter)
    linearised: dict[Support, Problem] = field(default_factory=dict)  # a family, at its best model
    seconds: float = 0.0
    last_gain: float = 0.0  # `seconds` when the goal last got a better model


class _Efforts(dict[bool, Effort]):
    """One for the searches by a criterion, under True, and one for those by size."""


def effort_so_far(search: Search) -> Effort:
    efforts, by_criterion = search.incumbents.derived(_Efforts), bool(search.goal.criterion)
    if by_criterion not in efforts:
        efforts[by_criterion] = Effort(np.random.default_rng(search.options.seed))
    return efforts[by_criterion]


def intensify(search: Search, seconds: float = math.inf) -> None:
    """Improve the incumbents for about `seconds`, or until nothing better turns up for long.

    Only the deadline cuts a round short, so the rounds are the same however the time is sliced.
    """
    incumbents, goal, effort = search.incumbents, search.goal, effort_so_far(search)
    if not any(incumbents.by_size[size].top() for size in goal.sizes):
        warm_start(search)
    if search.deadline.stop:
        return
    began, before = time.monotonic(), effort.seconds
    if search.problem.family:
        if (support := centre(search)) not in effort.linearised:
            effort.linearised = {support: linearised(search.problem, support)}
        search = replace(search, problem=effort.linearised[support])
    local, patience = LocalSearch(search), min(search.problem.terms, _PATIENCE)
    stale: Counter[int] = Counter()  # rounds since the size last improved
    while not search.deadline.stop and effort.seconds < before + seconds:
        sizes = _open_sizes(local)
        if not sizes or (seconds == math.inf and min(stale[k] for k in sizes) >= patience):
            break
        size = min(sizes, key=effort.rounds.__getitem__)
        ranking = incumbents.ranking(goal, size)
        cutoff, version = ranking.cutoff, incumbents.version
        _round(local, effort, size)
        local.submit()
        effort.rounds[size] += 1
        stale[size] = stale[size] + 1 if incumbents.version == version else 0
        effort.seconds = before + time.monotonic() - began
        if ranking.cutoff < cutoff * (1 - TIE):
            effort.last_gain = effort.seconds


def _open_sizes(local: LocalSearch) -> list[int]:
    """Sizes at which a better model may matter, and may exist."""
    search = local.search
    problem, sizes = search.problem, search.goal.sizes
    if search.goal.criterion is not None:
        chosen = [len(entry.support) for entry in search.incumbents.by_criterion.top()]
        sizes = tuple(size for size in sizes if any(abs(size - k) <= _REACH for k in chosen))
    return [
        size
        for size in sizes
        if len(problem.rules.forced) < size < problem.terms
        and search.incumbents.by_size[size].cutoff > problem.exact_objective
        and (search.goal.criterion is not None or search.incumbents.by_size[size].top())
    ]


def _round(local: LocalSearch, effort: Effort, size: int) -> None:
    fitter, rng = local.fitter, effort.rng
    walk = effort.walks.get(size)
    if walk is None or walk.stale >= _RESTART_AFTER:
        fit = local.descend(_start(local, size, rng))
        walk = None
    else:
        fit = local.descend(_disturbed(local, fitter.fit(walk.support), rng))
    if len(fit.support) != size:  # cut short by the deadline
        return
    violation, loss = local.standing(fit)
    if walk is None or (violation, loss * (1 + TIE)) < walk.standing:
        effort.walks[size] = _Walk(fit.support, (violation, loss))
        if local.search.goal.criterion is not None and not violation:
            local.descend_by_criterion(fit)
    else:
        walk.stale += 1


def _start(local: LocalSearch, size: int, rng: np.random.Generator) -> UpdatingFit:
    """A new walk's first model: by the first-order method, or from a known model near this size."""
    search = local.search
    rankings = (search.incumbents.by_size.get(size + step) for step in range(-_REACH, _REACH + 1))
    known = [best.support for ranking in rankings if ranking and (best := ranking.best)]
    if known and rng.random() < 0.5:
        return _resized(local, local.fitter.fit(known[rng.integers(len(known))]), size)
    return local.fitter.fit(first_order(local.fitter, size, rng, search.deadline))


def _disturbed(local: LocalSearch, fit: UpdatingFit, rng: np.random.Generator) -> UpdatingFit:
    """Some terms replaced by the next best, or by way of a larger model."""
    size, problem = len(fit.support), local.search.problem
    if rng.random() < 0.25:
        outside = np.setdiff1d(rng.integers(problem.terms, size=2), fit.terms).tolist()
        larger = min(size + _REACH, problem.terms)
        fit = local.descend(_resized(local, fit.plus(*outside), larger), _REACH, pinned=outside)
        return _resized(local, fit, size)
    free = np.setdiff1d(fit.terms, problem.rules.forced)
    count = min(len(free), int(rng.integers(1, max(3, size // 2) + 1)))
    dropped = rng.choice(free, count, replace=False).tolist()
    for term in dropped:
        fit = fit.minus(term)
    while len(fit.support) < size and not local.search.deadline.stop:
        fit = local.grown(fit, barred=dropped)
    return fit


def _resized(local: LocalSearch, fit: UpdatingFit, size: int) -> UpdatingFit:
    while len(fit.support) != size and not local.search.deadline.stop:
        fit = local.grown(fit) if len(fit.support) < size else local.shrunk(fit)
        local.note(fit)
    return fit


def first_order(fitter: Fitter, size: int, rng: np.random.Generator, deadline: Deadline) -> Ints:
    """Terms reached by hard-thresholded gradient steps from random coefficients.

    Forced terms stay in; other rules are left to the swaps that follow. The step is the one that
    is best on the current terms, halved until the loss falls: the paper's 1/L hardly moves when
    columns are correlated.
    """
    standard, ridge = fitter.standard, fitter.ridge
    terms, columns, beta = _largest(fitter, rng.normal(0, 1 / size, (standard.width,)), size)
    residual, loss = _residual(fitter, columns, beta)
    for _ in range(_STEPS):
        if deadline.stop:
            break
        gradient = standard.correlate(residual) - ridge * beta
        slope = gradient[columns]
        curvature = np.square(standard.columns(columns) @ slope).sum() + ridge * (slope @ slope)
        if curvature <= 0:
            break
        step = 2 * (slope @ slope) / curvature
        for _ in range(_HALVINGS):
            trial = _largest(fitter, beta + step * gradient, size)
            trial_residual, trial_loss = _residual(fitter, *trial[1:])
            if trial_loss < loss * (1 - _CONVERGED):
                break
            step /= 2
        else:
            break
        (terms, columns, beta), residual, loss = trial, trial_residual, trial_loss
    return terms


def _largest(fitter: Fitter, beta: Floats, size: int) -> tuple[Ints, Ints, Floats]:
    """The `size` terms with the longest coefficients, their columns, and β with the rest zeroed."""
    problem = fitter.problem
    lengths = np.bincount(problem.owners, beta**2 * fitter.standard.live, problem.terms)
    lengths[problem.rules.forced] = np.inf
    terms = np.argpartition(-lengths, size - 1)[:size]
    columns = problem.columns(terms)
    kept = np.zeros_like(beta)
    kept[columns] = beta[columns]
    return terms, columns, kept


def _residual(fitter: Fitter, columns: Ints, beta: Floats) -> tuple[Floats, float]:
    residual = fitter.standard.y - fitter.standard.columns(columns) @ beta[columns]
    return residual, float(residual @ residual + fitter.ridge * (beta @ beta))
