"""Shares the time among the tasks of a goal, and gathers their bounds."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from bestsubset.presolve.intensify import intensify
from bestsubset.presolve.quadratic import Quadratic
from bestsubset.presolve.search import Bound, Outcome, Progress, Search, Watch
from bestsubset.presolve.subproblem import Subproblem
from bestsubset.presolve.ties import settle_ties
from bestsubset.presolve.warm_start import warm_start
from bestsubset.problem import weakest
from bestsubset.solvers.mip.pairing import formulation_for
from bestsubset.solvers.mip.proof import Proof
from bestsubset.solvers.mip.tasks import Task, list_tasks

_FIRST_SHARE = 0.1
_MOST_SHARES = 8
_HEURISTIC_SHARE = 0.1


def solve(search: Search) -> Outcome:
    problem, goal, watch = search.problem, search.goal, search.watch
    formulation = formulation_for(problem, search.options).name
    if search.options.warm_start:
        warm_start(search)
    whole = Subproblem.of(problem, Quadratic.of(problem), 0)
    proofs = [
        Proof(task, replace(whole, places=task.size), formulation) for task in list_tasks(search)
    ]
    # Likely winners first: the ceilings of all the others then fall.
    proofs.sort(key=lambda proof: proof.task.promise)

    # A short pass settles what is easy. The rest gets better models first, and then all the time.
    _work_through(proofs, watch, _FIRST_SHARE)
    _improve(search, proofs, watch.within(_HEURISTIC_SHARE * watch.seconds_left))
    for _ in range(2):  # the second for time that early finishers left over
        _work_through(proofs, watch, 1.0)
    _improve(search, proofs, watch)

    for ranking in {proof.task.ranking for proof in proofs}:
        settle_ties(whole.quadratic, search.incumbents, ranking, watch)
    solved = set().union(*(proof.solved for proof in proofs))
    outcome = Outcome(
        by_size={},
        nodes=sum(proof.nodes for proof in proofs),
        formulation=formulation if formulation in solved else next(iter(solved), None),
        obstacle=next((p.obstacle for p in proofs if p.obstacle and not p.finished), None),
    )
    bounds = [proof.bound for proof in proofs]
    if watch.interrupted.is_set():
        bounds = [replace(bound, stop="interrupted") for bound in bounds]
    if goal.criterion is not None:
        return replace(outcome, by_criterion=_lowest(bounds))
    sizes = [proof.task.size for proof in proofs]
    by_size = {
        size: _lowest([bound for own, bound in zip(sizes, bounds, strict=True) if own == size])
        for size in goal.sizes
    }
    return replace(outcome, by_size=by_size)


def _lowest(bounds: list[Bound]) -> Bound:
    value = min((bound.value for bound in bounds), default=math.inf)
    return Bound(value, weakest(bound.stop for bound in bounds))


def _improve(search: Search, proofs: list[Proof], watch: Watch) -> None:
    sizes = tuple(sorted({proof.task.size for proof in proofs if not proof.finished}))
    if sizes and search.options.warm_start and not watch.stop:
        intensify(replace(search, goal=replace(search.goal, sizes=sizes), watch=watch))


def _work_through(proofs: list[Proof], watch: Watch, share: float) -> None:
    """One pass. A criterion's bound is the least of those behind, at work and still ahead."""
    proofs = [proof for proof in proofs if not proof.finished]
    watch = watch.within(share * watch.seconds_left)
    ahead = np.minimum.accumulate([math.inf, *(proof.bound.value for proof in proofs[::-1])])[::-1]
    behind = math.inf
    for done, proof in enumerate(proofs):
        if watch.stop:
            return
        shares = min(len(proofs) - done, _MOST_SHARES)
        part = watch.within(watch.seconds_left / shares)
        proof.work(part, partial(_report, proof.task, min(behind, ahead[done + 1])))
        behind = min(behind, proof.bound.value)


def _report(task: Task, others: float, bound: float) -> None:
    for best in task.ranking.top()[:1]:
        size, bound = (
            (None, min(bound, others)) if task.search.goal.criterion else (task.size, bound)
        )
        task.search.watch.report(Progress(size, best.value, min(bound, best.value)))
