"""What may be said of each verified model: its bound, its gap and its status."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bestsubset.losses.criteria import Criterion
from bestsubset.results import Fit
from bestsubset.search.incumbents import Entry, Ranking
from bestsubset.search.interface import Bound
from bestsubset.search.problem import OPTIMAL_GAP, TIE, Status, Support, weakest
from bestsubset.selection.searching import Findings
from bestsubset.verifier import Verifier


class Claims:
    """A solver's word is not taken: the gap to the verified figure decides what is optimal."""

    def __init__(self, verifier: Verifier, findings: Findings) -> None:
        self.verifier, self.findings = verifier, findings
        self._fits: dict[Support, Fit] = {}

    def verify(self, sizes: Sequence[int]) -> None:
        """Refit, together, the models of these sizes and the criterion's."""
        self.findings.check_claims()
        incumbents = self.findings.incumbents
        rankings = [*(incumbents.by_size[size] for size in sizes), incumbents.by_criterion]
        claimed = {e.support: e.objective for ranking in rankings for e in ranking.top()}
        new = sorted(claimed.keys() - self._fits.keys(), key=lambda s: (len(s), s))
        for fit in self.verifier.fits(new) if new else ():
            self.verifier.confirm(fit, claimed[fit.support])
            self._fits[fit.support] = fit

    def path(self, sizes: Sequence[int]) -> list[Fit]:
        self.verify(sizes)
        rankings = self.findings.incumbents.by_size
        return [
            self._with_top([self._at_size(entry) for entry in entries], rankings[size])
            for size in sizes
            if (entries := rankings[size].top())
        ]

    def by_criterion(self, criterion: Criterion) -> Fit | None:
        """The criterion's optimum over all models; None if it is undefined for all of them."""
        ranking, bound = self.findings.incumbents.by_criterion, self.findings.by_criterion
        fits = [self._fits[entry.support] for entry in ranking.top()]
        ranked = [self._scored(fit, criterion, bound) for fit in fits]
        return self._with_top(ranked, ranking) if ranked else None

    def along_path(
        self, path: Sequence[Fit], criterion: Criterion, open_sizes: Sequence[int]
    ) -> Fit | None:
        """The criterion's choice on the path, which is certain only if no size is left open."""
        ranking = self.ranked_on_path(path, criterion)
        fits = {fit.support: fit for first in path for fit in first.top or [first]}
        bound = Bound(math.inf, "optimal")
        if open_sizes:
            rss: np.ndarray | float = self.findings.lowest_rss
            if self.findings.problem.objective.loss == "absolute":
                losses = np.array([self.findings.by_size[size].value for size in open_sizes])
                rss = self.verifier.deviance(rss, losses)
            stops = [self.findings.by_size[size].stop for size in open_sizes]
            lowest = self.findings.lowest_scores(criterion, rss, open_sizes).min()
            if self.findings.goal.weighing and self.findings.problem.objective.loss == "absolute":
                lowest = np.min(rss)  # these bounds have paid the criterion's penalty already
            bound = Bound(float(lowest), weakest(stops))
        ranked = [self._scored(fits[entry.support], criterion, bound) for entry in ranking.top()]
        for place, fit in enumerate(ranked):
            # A model that is not known to be the best of its size is not known to be on the path.
            if fit.status == "optimal":
                ranked[place] = replace(fit, status=fits[fit.support].status)
        return self._with_top(ranked, ranking) if ranked else None

    def ranked_on_path(self, path: Sequence[Fit], criterion: Criterion) -> Ranking:
        ranking = Ranking(self.findings.goal.nbest)
        previous = math.inf
        for first in path:
            for fit in first.top or [first]:
                # A term held at 0 by its bounds helps the refit, but not the model that predicts.
                if abs(fit.objective - previous) > TIE * fit.objective:
                    score = self._score(fit, criterion)
                    ranking.add(Entry(score, fit.support, fit.objective, fit.rank))
            previous = first.objective
        return ranking

    def _at_size(self, entry: Entry) -> Fit:
        fit, bound = self._fits[entry.support], self.findings.by_size[len(entry.support)]
        if fit.objective <= self.findings.problem.exact_objective:
            return replace(fit, bound=0.0, gap=0.0, status="optimal")
        value = float(bound.value)
        if (weighing := self.findings.goal.weighing) is not None:
            tying = float(weighing.tying_rss(value, entry.rank, fit.size))
            value = fit.objective if value >= entry.value else tying
        value = min(max(value, 0.0), fit.objective)
        if entry.objective < fit.objective * (1 - TIE):  # rounded coefficients fall short of it
            value = min(value, entry.objective)
        gap = 1 - value / fit.objective
        return replace(fit, bound=value, gap=gap, status=self._status(gap, bound))

    def _scored(self, fit: Fit, criterion: Criterion, bound: Bound) -> Fit:
        score, value = self._score(fit, criterion), getattr(fit, criterion.name)
        status = self._status(1 - bound.value / score, bound)
        if bound.value >= score or (status == "optimal" and score <= criterion.exact_rss):
            return replace(fit, bound=value, gap=0.0, status=status, top=None)
        limit = float(criterion.value_of_score(max(bound.value, 0.0)))
        limit = max(limit, value) if criterion.name == "adj_r2" else min(limit, value)
        return replace(fit, bound=limit, gap=abs(value - limit), status=status, top=None)

    def _score(self, fit: Fit, criterion: Criterion) -> float:
        deviance = self.verifier.deviance(fit.rss, fit.objective)
        return float(criterion.score(deviance, fit.rank, fit.size))

    def _status(self, gap: float, bound: Bound) -> Status:
        if gap <= OPTIMAL_GAP:
            return "optimal"
        if gap <= self.findings.options.gap:
            return "gap_limit"
        return "heuristic" if bound.stop == "optimal" else bound.stop

    @staticmethod
    def _with_top(fits: list[Fit], ranking: Ranking) -> Fit:
        return replace(fits[0], top=fits) if ranking.capacity > 1 else fits[0]
