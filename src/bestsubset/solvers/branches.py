"""A wrapper around a solver, for a problem in two branches: it solves each, and joins them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bestsubset.search.deadline import Deadline, Progress, Stop
from bestsubset.search.goal import Goal, Incumbents, Ranking
from bestsubset.search.interface import Bound, Outcome, Search
from bestsubset.search.problem import OPTIMAL_GAP, Problem
from bestsubset.search.tuning import TUNING


@dataclass
class _Branch:
    """One branch's open search, with the incumbents that ruled out the rest of it."""

    problem: Problem
    incumbents: Incumbents
    remainder: Any = None


def as_one_problem(problem: Problem) -> Problem:
    """An ordinary problem on the same terms, for heuristics: one dummy stands for the factor."""
    if len(problem.branches) == 1:
        return problem
    return replace(problem.branches[-1], rules=problem.rules)


def solve_branches(search: Search, solve: Callable[[Search], Outcome]) -> Outcome:
    """Run any solver of ordinary problems on each branch, the more promising first."""
    goal, problems = search.goal, search.problem.branches
    branches = search.remainder or [_Branch(p, Incumbents(p, goal)) for p in problems]
    first, second = sorted(branches, key=lambda each: min(_floors(each.problem, goal).values()))
    outcomes = [_solved(search, first, solve, search.deadline.share(TUNING.first_branch_share))]
    outcomes.append(_solved(search, second, solve, search.deadline))
    nodes = sum(outcome.nodes for outcome in outcomes)
    if outcomes[0].overall.stop == Stop.TIME_LIMIT and not search.deadline.stop:
        outcomes[0] = _solved(search, first, solve, search.deadline)
        nodes += outcomes[0].nodes
    bounds = {size: Bound.lowest(each.by_size[size] for each in outcomes) for size in goal.sizes}
    is_hopeless = any(outcome.is_hopeless for outcome in outcomes)
    return Outcome(bounds, nodes, is_hopeless=is_hopeless, remainder=branches)


def _floors(problem: Problem, goal: Goal) -> dict[int, float]:
    """By size: no model of the branch ranks lower. The factor takes a place, or leaves one over."""
    sizes, forced = np.array(goal.sizes), len(problem.rules.forced)
    structure = problem.data.structure
    values = goal.value(np.full(len(sizes), problem.lowest_objective), structure.rank, sizes)
    largest = problem.terms - 1 if structure.is_dense else problem.terms
    possible = (sizes >= forced) & (sizes <= largest)
    return dict(zip(goal.sizes, np.where(possible, values, math.inf).tolist(), strict=True))


def _may_be_wanted(value: float, ranking: Ranking) -> bool:
    return value <= ranking.tolerance.highest_rival(ranking.cutoff) * (1 + 2 * OPTIMAL_GAP)


def _solved(
    search: Search, branch: _Branch, solve: Callable[[Search], Outcome], deadline: Deadline
) -> Outcome:
    """Search the sizes at which the branch could hold a model that is wanted."""
    goal, shared, own = search.goal, search.incumbents, branch.incumbents
    floors = _floors(branch.problem, goal)
    possible = [size for size, floor in floors.items() if floor < math.inf]
    sizes = [size for size in possible if _may_be_wanted(floors[size], shared.ranking(goal, size))]
    bounds = {size: Bound(floor, Stop.FINISHED) for size, floor in floors.items()}
    if not sizes:
        return Outcome(bounds)
    if goal.criterion:  # one tree serves them all
        sizes = possible

    def report(state: Progress) -> None:  # a bound holds for one branch only
        best = min(state.incumbent, shared.ranking(goal, state.size or goal.sizes[0]).cutoff)
        deadline.report(Progress(state.size, best, min(search.problem.lowest_objective, best)))

    own.take_from(shared)
    part = replace(goal, sizes=tuple(sizes))
    clock = replace(deadline, report=report)
    asked = Search(branch.problem, part, own, search.options, clock, may_give_up=search.may_give_up)
    outcome = solve(replace(asked, remainder=branch.remainder))
    branch.remainder = outcome.remainder
    shared.take_from(own)
    return replace(outcome, by_size=bounds | dict(outcome.by_size))
