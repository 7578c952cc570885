"""Shares the time among the strata of a goal, and gathers their bounds."""

import math
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
from scipy import linalg

from bestsubset.heuristics.intensify import intensify
from bestsubset.heuristics.warm_start import warm_start
from bestsubset.linalg.observations import ALIASING
from bestsubset.presolve.subproblem import Quadratic, Subproblem
from bestsubset.search.deadline import Deadline
from bestsubset.search.goal import Ranking
from bestsubset.search.interface import Bound, Outcome, Search
from bestsubset.search.problem import Problem
from bestsubset.solvers.mip.adapter import formulation_for
from bestsubset.solvers.mip.prover import Prover
from bestsubset.solvers.mip.strata import list_strata

_FIRST_SHARE = 0.1
_MOST_SHARES = 8
_HEURISTIC_SHARE = 0.1
_HEURISTICS_PER_PASS = 0.1  # of the time that the short pass took
_NEARLY = 1e-7


def solve(search: Search) -> Outcome:
    problem, goal, deadline = search.problem, search.goal, search.deadline
    formulation = formulation_for(problem, search.options).name
    if search.options.warm_start:
        warm_start(search)
    whole = Subproblem.of(problem, 0)
    provers = [
        Prover(stratum, replace(whole, terms_left=stratum.size), formulation)
        for stratum in list_strata(search)
    ]
    # Likely winners first: the cutoffs of all the others then fall.
    provers.sort(key=lambda prover: prover.stratum.promise)

    # A short pass settles what is easy. The rest gets better models first, and then all the time.
    began = time.monotonic()
    _work_through(provers, deadline.share(_FIRST_SHARE), briefly=True)
    seconds = _HEURISTICS_PER_PASS * (time.monotonic() - began)
    _improve(search, provers, deadline.share(_HEURISTIC_SHARE).within(seconds))
    for _ in range(2):  # the second for time that early finishers left over
        _work_through(provers, deadline)
    _improve(search, provers, deadline)

    for ranking in {prover.stratum.ranking for prover in provers}:
        _settle_ties(search, whole.quadratic, ranking)
    solved = set().union(*(prover.solved for prover in provers))
    return Outcome(
        {k: Bound.lowest(p.bound for p in provers if p.stratum.size == k) for k in goal.sizes},
        nodes=sum(prover.nodes for prover in provers),
        formulation=formulation if formulation in solved else next(iter(solved), None),
        obstacle=next((p.obstacle for p in provers if p.obstacle and not p.finished), None),
    )


def _improve(search: Search, provers: list[Prover], deadline: Deadline) -> None:
    sizes = tuple(sorted({prover.stratum.size for prover in provers if prover.may_lack_the_best}))
    if sizes and search.options.warm_start and not deadline.stop:
        intensify(replace(search, goal=replace(search.goal, sizes=sizes), deadline=deadline))


def _work_through(provers: list[Prover], deadline: Deadline, briefly: bool = False) -> None:
    """One pass. Solvers gain little from threads, so each thread takes a stratum of its own."""
    provers = [prover for prover in provers if not prover.finished]
    if not provers:
        return
    search = provers[0].stratum.search
    threads = min(search.options.thread_count, len(provers))
    bounds = np.array([prover.bound.value for prover in provers])

    def work(index: int) -> None:
        prover = provers[index]

        def report(bound: float) -> None:
            bounds[index] = bound
            # A criterion's bound is the lowest of all its strata.
            prover.stratum.report(bounds.min() if search.goal.criterion else bound)

        if not deadline.stop:
            shares = min(math.ceil((len(provers) - index) / threads), _MOST_SHARES)
            prover.work(deadline.share(1 / shares), report, briefly)
            bounds[index] = prover.bound.value

    if threads == 1:
        list(map(work, range(len(provers))))
        return
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, range(len(provers))))


def _settle_ties(search: Search, whole: Quadratic, ranking: Ranking) -> None:
    """Offer each swap of a term for an earlier one that may tie, until the ranking stands."""
    seen = set()
    while fresh := [entry for entry in ranking.top() if entry.support not in seen]:
        support = fresh[0].support
        seen.add(support)
        for term in support:
            if search.deadline.stop:
                return
            others = [other for other in support if other != term]
            for earlier in _may_tie(search.problem, whole, others, term):
                search.incumbents.offer([*others, earlier])


def _may_tie(problem: Problem, whole: Quadratic, others: list[int], term: int) -> list[int]:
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
