"""`presolve=False`: a formulation on all terms, with its own constants, solved once for each size.

The solver gets no cutoff, and the model is the same with and without a start. So its bounds and
incumbents are its own work. Each of its models is refitted, and a refit can refute its bound.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from pyomo.core import Objective

from bestsubset.errors import Message, message_of
from bestsubset.formulations.builder import Builder
from bestsubset.formulations.catalogue import Formulation
from bestsubset.heuristics.warm_start import warm_start
from bestsubset.linalg.observations import Floats
from bestsubset.presolve.coefficient_bounds import Box, coefficient_box
from bestsubset.presolve.subproblem import Subproblem
from bestsubset.search.deadline import Deadline, Stop
from bestsubset.search.goal import Goal, Incumbents
from bestsubset.search.interface import Bound, Outcome, Search
from bestsubset.search.problem import Support
from bestsubset.solvers.mip.adapter import AsWritten, Refused, adapter_for, formulation_for
from bestsubset.solvers.mip.strata import Stratum, list_strata

_TOLERANCES = 1e-9, 1e-7  # the range of those that a solver is asked for
_ALLOWANCE = 2.0  # tolerances by which a solver's bound may be too high
_WIDEST_BOUND = 3e3  # in the box's units; past it, a solver's tolerances could hide a model
_ROUNDING = 1e-14
_WARM_SHARE = 0.5  # of the time, at most


class _Solve(NamedTuple):
    """What one solve showed, in the objective's units."""

    floor: float  # no model of the stratum is lower
    stop: Stop
    boxed_floor: float = 0.0  # nor any within a guessed box
    nodes: int = 0
    obstacle: str | None = None


class _Solves(dict[tuple[object, ...], _Solve]):
    """The solves so far, by stratum. A criterion and its path ask about the same ones."""


def solve(search: Search) -> Outcome:
    problem, goal, deadline = search.problem, search.goal, search.deadline
    formulation = formulation_for(problem, search.options)
    solves = search.incumbents.derived(_Solves)
    strata = list(list_strata(search))
    if search.options.warm_start and any(_key(stratum) not in solves for stratum in strata):
        warm_start(replace(search, deadline=deadline.share(_WARM_SHARE)))
    whole = Subproblem.of(problem, 0)
    lowest = whole.to_objective(whole.quadratic.floor)
    nodes, used = 0, None

    def known(stratum: Stratum) -> _Solve:
        return solves.get(_key(stratum), _Solve(lowest, Stop.TIME_LIMIT))

    def report(stratum: Stratum, others: float, floor: float) -> None:
        stratum.report(min(stratum.value(max(floor, lowest)), others))

    for index, stratum in enumerate(strata):
        if deadline.stop:
            break
        # Under a criterion, not even the fit of all terms may let this size win.
        if _key(stratum) in solves or (goal.scoring and lowest > stratum.cutoff()):
            continue
        rivals = (s for s in strata if s is not stratum and s.ranking is stratum.ranking)
        others = min((rival.value(known(rival).floor) for rival in rivals), default=math.inf)
        share = deadline.share(2 / (len(strata) - index + 1))
        subproblem = stratum.restrict(replace(whole, terms_left=stratum.size))
        show = partial(report, stratum, others)
        show(lowest)
        done = _solve_once(search, subproblem, formulation, share, show)
        solves[_key(stratum)] = done._replace(floor=max(done.floor, lowest))
        show(done.floor)
        nodes, used = nodes + done.nodes, formulation.name

    bounds = [(stratum, _bound(stratum, known(stratum))) for stratum in strata]
    obstacles = (known(s).obstacle for s, bound in bounds if bound.stop != Stop.FINISHED)
    return Outcome(
        {k: Bound.lowest(bound for s, bound in bounds if s.size == k) for k in goal.sizes},
        nodes=nodes,
        formulation=used,
        obstacle=next(filter(None, obstacles), None),
    )


def _key(stratum: Stratum) -> tuple[object, ...]:
    """What tells one stratum's model from another's."""
    columns = None if stratum.counts is None else stratum.columns
    return stratum.size, columns, stratum.aliased is None


def _bound(stratum: Stratum, done: _Solve) -> Bound:
    search, value = stratum.search, stratum.value(done.floor)
    enough = stratum.ranking.tolerance.needed_bound(stratum.ranking.cutoff, search.options.gap)
    if value >= enough or stratum.cutoff() < 0:
        return Bound(value, Stop.FINISHED)
    if stratum.value(done.boxed_floor) >= enough:
        return Bound(value, Stop.FINISHED, within_box=True)
    return Bound(value, search.deadline.interruption or done.stop)


def _solve_once(
    search: Search,
    subproblem: Subproblem,
    formulation: Formulation,
    deadline: Deadline,
    show: Callable[[float], None],
) -> _Solve:
    options, incumbents, size = search.options, search.incumbents, subproblem.terms_left
    if size in (0, len(subproblem.terms)) or not subproblem.widths.any():
        return _without_choice(search, subproblem)
    cutoff, holds_all = _cutoff(search, size, deadline)
    if cutoff == math.inf:
        return _Solve(0.0, Stop.NOT_TRIED)
    box = _within_bounds(coefficient_box(subproblem, cutoff, deadline))
    if not box.proved:  # its allowance for rounding is for coefficients far outside it
        box = replace(box, noise=0.0)
    builder = Builder(subproblem, range(len(subproblem.terms)))
    excess = builder.add_loss(formulation.formulate, box)
    # A multiple of the objective itself, so that a relative gap means the same to the solver.
    shift = box.offset / box.unit
    builder.model.objective = Objective(expr=shift + excess)
    gap = 1 - search.goal.tolerance.needed_bound(cutoff) / cutoff
    tolerance = float(np.clip(gap * shift / 20, *_TOLERANCES))

    def to_objective(bound: float) -> float:
        if bound == math.inf and holds_all:
            return math.inf
        return min(box.objective(bound - shift - _ALLOWANCE * tolerance), cutoff)

    best = [entry.support for entry in incumbents.by_size[size].top()]
    starts = [support for support in best if _belongs(subproblem, support)]
    refits = [incumbents.offer(support) for support in starts]
    start = np.isin(subproblem.terms, starts[0]).astype(float) if starts else None

    def found(indicators: Floats) -> None:
        if _belongs(subproblem, support := subproblem.support(indicators > 0.5)):
            refits.append(incumbents.offer(support))

    def report(bound: float) -> None:
        show(to_objective(bound) if box.proved else 0.0)

    adapter = adapter_for(replace(options, gap=0.99 * options.gap), AsWritten(tolerance, start))
    try:
        answer = adapter.run(builder.model, math.inf, deadline, report, found)
    except Refused as refusal:
        return _Solve(0.0, Stop.NOT_TRIED, obstacle=message_of(refusal))
    for indicators in answer.solutions:
        found(indicators)

    floor = to_objective(answer.bound)
    least = min((refit.objective for refit in refits if refit), default=math.inf)
    # A refit may leave a guessed box, but no box leaves out the model of zero coefficients.
    refuted = search.goal.tolerance.contradicts(least, floor) and (box.proved or floor == math.inf)
    if answer.end == "failed" or refuted:
        cause = "gave a bound that a refit contradicts" if refuted else "met numerical trouble"
        return _Solve(0.0, Stop.NOT_TRIED, 0.0, answer.nodes, _obstacle(options.solver, cause))
    stop, obstacle = Stop.NOT_TRIED, None
    if answer.end == "closed":
        obstacle = _obstacle(
            options.solver, "finished, but its tolerances leave a gap to the refit"
        )
    elif not options.solver_options or deadline.seconds_left < 1:
        stop = Stop.TIME_LIMIT  # and not a limit of the user's, such as one on nodes
    if box.proved:
        return _Solve(floor, stop, 0.0, answer.nodes, obstacle)
    return _Solve(0.0, stop, floor if answer.end == "closed" else 0.0, answer.nodes, obstacle)


def _obstacle(solver: str, cause: str) -> str:
    return Message("The solver {} {}. For a proof, leave out `presolve=False`.", solver, cause)


def _without_choice(search: Search, subproblem: Subproblem) -> _Solve:
    """Settle a size with no term, every term, or only terms that fit nothing."""
    if subproblem.terms_left in (0, len(subproblem.terms)):
        search.incumbents.offer(range(subproblem.terms_left))
        return _Solve(math.inf, Stop.FINISHED)
    warm_start(replace(search, goal=Goal((subproblem.terms_left,))))
    return _Solve(0.0, Stop.NOT_TRIED)


def _belongs(subproblem: Subproblem, support: Support) -> bool:
    activity = subproblem.rules @ np.isin(subproblem.terms, support).astype(float)
    misses = np.maximum(subproblem.lower - activity, activity - subproblem.upper)
    return len(support) == subproblem.terms_left and bool((misses <= 1e-9).all())


def _cutoff(search: Search, size: int, deadline: Deadline) -> tuple[float, bool]:
    """The objective up to which the constants hold, and whether every model is under it.

    It is that of `formulate`. A heuristic's model, where one is needed, stays out of the search.
    """
    problem, goal = search.problem, Goal((size,))
    cutoff = problem.evaluate(tuple(problem.rules.forced.tolist())).objective
    if not (holds_all := cutoff < math.inf):
        apart = Incumbents(problem, goal)
        warm_start(Search(problem, goal, apart, deadline=deadline))
        cutoff = apart.by_size[size].cutoff
    return max(cutoff, problem.exact_objective), holds_all


def _within_bounds(box: Box) -> Box:
    """The box with the user's bounds in place of a guess, if every coefficient has them."""
    problem = box.subproblem.problem
    standard, (lower, upper) = problem.standard, problem.standard_bounds
    if box.proved or (problem.widths != 1).any() or not standard.live.all():
        return box
    largest = np.maximum(np.abs(lower), np.abs(upper))
    if max(largest.max(), 1.0) > _WIDEST_BOUND * box.scale:
        return box
    # A little wider, since a formulation leaves out a bound that its box implies.
    margin = 1e-3 * largest
    # Rounding acts through the coefficients, so the bounds limit it too.
    reach = np.sort(largest)[-box.subproblem.terms_left :].sum()
    noise = (_ROUNDING + standard.precision) * (1 + reach) * standard.y_length
    lower, upper = (lower - margin) / box.scale, (upper + margin) / box.scale
    return replace(box, lower=lower, upper=upper, proved=True, centre=None, noise=noise)
