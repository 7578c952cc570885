"""Shares the time among the tasks of a goal, and gathers their bounds."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import linalg

from bestsubset.heuristics.intensify import intensify
from bestsubset.heuristics.warm_start import warm_start
from bestsubset.linalg.least_squares import ALIASING
from bestsubset.presolve.quadratic import Quadratic
from bestsubset.presolve.subproblem import Subproblem
from bestsubset.search.deadline import Deadline, Progress
from bestsubset.search.incumbents import Incumbents, Ranking
from bestsubset.search.interface import Bound, Outcome, Search
from bestsubset.search.problem import weakest
from bestsubset.solvers.mip.pairing import formulation_for
from bestsubset.solvers.mip.proof import Proof
from bestsubset.solvers.mip.tasks import Task, list_tasks

_FIRST_SHARE = 0.1
_MOST_SHARES = 8
_HEURISTIC_SHARE = 0.1
_NEARLY = 1e-7


def solve(search: Search) -> Outcome:
    problem, goal, deadline = search.problem, search.goal, search.deadline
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
    _work_through(proofs, deadline, _FIRST_SHARE)
    _improve(search, proofs, deadline.within(_HEURISTIC_SHARE * deadline.seconds_left))
    for _ in range(2):  # the second for time that early finishers left over
        _work_through(proofs, deadline, 1.0)
    _improve(search, proofs, deadline)

    for ranking in {proof.task.ranking for proof in proofs}:
        settle_ties(whole.quadratic, search.incumbents, ranking, deadline)
    solved = set().union(*(proof.solved for proof in proofs))
    outcome = Outcome(
        by_size={},
        nodes=sum(proof.nodes for proof in proofs),
        formulation=formulation if formulation in solved else next(iter(solved), None),
        obstacle=next((p.obstacle for p in proofs if p.obstacle and not p.finished), None),
    )
    bounds = [proof.bound for proof in proofs]
    if deadline.interrupted.is_set():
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


def _improve(search: Search, proofs: list[Proof], deadline: Deadline) -> None:
    sizes = tuple(sorted({proof.task.size for proof in proofs if not proof.finished}))
    if sizes and search.options.warm_start and not deadline.stop:
        intensify(replace(search, goal=replace(search.goal, sizes=sizes), deadline=deadline))


def _work_through(proofs: list[Proof], deadline: Deadline, share: float) -> None:
    """One pass. A criterion's bound is the least of those behind, at work and still ahead."""
    proofs = [proof for proof in proofs if not proof.finished]
    deadline = deadline.within(share * deadline.seconds_left)
    ahead = np.minimum.accumulate([math.inf, *(proof.bound.value for proof in proofs[::-1])])[::-1]
    behind = math.inf
    for done, proof in enumerate(proofs):
        if deadline.stop:
            return
        shares = min(len(proofs) - done, _MOST_SHARES)
        part = deadline.within(deadline.seconds_left / shares)
        proof.work(part, partial(_report, proof.task, min(behind, ahead[done + 1])))
        behind = min(behind, proof.bound.value)


def _report(task: Task, others: float, bound: float) -> None:
    for best in task.ranking.top()[:1]:
        size, bound = (
            (None, min(bound, others)) if task.search.goal.criterion else (task.size, bound)
        )
        task.search.deadline.report(Progress(size, best.value, min(bound, best.value)))


def settle_ties(
    whole: Quadratic, incumbents: Incumbents, ranking: Ranking, deadline: Deadline
) -> None:
    """Offer each swap of a term for an earlier one that may tie, until the ranking stands."""
    seen = set()
    while fresh := [entry for entry in ranking.top() if entry.support not in seen]:
        support = fresh[0].support
        seen.add(support)
        for term in support:
            if deadline.stop:
                return
            others = [other for other in support if other != term]
            for earlier in _may_tie(whole, incumbents, others, term):
                incumbents.offer([*others, earlier])


def _may_tie(whole: Quadratic, incumbents: Incumbents, others: list[int], term: int) -> list[int]:
    problem = incumbents.problem
    owners = problem.owners[whole.columns]
    fitted = whole.matrix[:, np.isin(owners, others)]
    stacked = np.vstack([fitted, np.sqrt(whole.ridge) * np.eye(fitted.shape[1])])
    basis = linalg.orth(stacked, rcond=ALIASING)[: len(fitted)]
    residual = whole.y - basis @ (whole.y @ basis)
    squares = 1 + whole.ridge - np.square(basis.T @ whole.matrix).sum(axis=0)
    by_column = (residual @ whole.matrix) ** 2 / np.where(squares > 1e-12, squares, np.inf)
    gains = np.bincount(owners, by_column, problem.terms)
    close = np.abs(gains[:term] - gains[term]) <= _NEARLY * abs(residual @ whole.y) + 1e-20
    return [earlier for earlier in np.flatnonzero(close).tolist() if earlier not in others]
