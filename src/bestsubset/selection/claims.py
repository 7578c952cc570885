"""What may be said of each verified model: its bound, its gap and its status."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from bestsubset.criteria.definitions import Criterion
from bestsubset.results import Fit
from bestsubset.search.deadline import Stop
from bestsubset.search.goal import Entry, Goal, Ranking
from bestsubset.search.interface import Bound, Proof, SolverOptions, Status, status_of
from bestsubset.search.problem import OPTIMAL_GAP, TIE, Support
from bestsubset.search.tolerance import Tolerance
from bestsubset.selection.searching import Searcher
from bestsubset.verifier import Verifier


def tolerance_for(verifier: Verifier) -> Tolerance:
    """The tolerance at the criteria's n and scale, whether or not a criterion chooses."""
    scale = verifier.criterion("aic")
    return Tolerance.of(verifier.problem, scale.rows, scale.divisor)


class Certifier(Searcher):
    """A searcher that also verifies its models, and gives each its bound, gap and status.

    A solver's word is not taken: the gap to the verified figure decides what is optimal.
    """

    def __init__(self, verifier: Verifier, goal: Goal, options: SolverOptions) -> None:
        super().__init__(verifier.problem, goal, options)
        self.verifier, self._loss = verifier, verifier.problem.objective.loss
        self._fits: dict[Support, Fit] = {}
        self.is_short_by_rounding = False  # a search finished, and its model is still not proved
        self._rival_sizes: set[int] = set()  # of models that rounding cannot tell from the choice

    def verify(self, sizes: Sequence[int]) -> None:
        """Refit, together, the models of these sizes and the criterion's."""
        self.check_claims()
        incumbents = self.incumbents
        rankings = [*(incumbents.by_size[size] for size in sizes), incumbents.by_criterion]
        claimed = {e.support: e.objective for ranking in rankings for e in ranking.top()}
        new = sorted(claimed.keys() - self._fits.keys(), key=lambda s: (len(s), s))
        if not new:
            return
        for fit in self.verifier.fits(new):
            self.verifier.confirm(fit, claimed[fit.support])
            self._fits[fit.support] = fit

    def path(self, sizes: Sequence[int]) -> list[Fit]:
        self.verify(sizes)
        tops = (self.incumbents.by_size[size].top() for size in sizes)
        return [self._with_top([self._at_size(entry) for entry in top]) for top in tops if top]

    def best_by_criterion(self, criterion: Criterion) -> Fit | None:
        """The criterion's optimum over all models; None if it is undefined for all of them."""
        ranked = self._scored(
            self.incumbents.by_criterion, self._fits, criterion, self.by_criterion
        )
        return self._with_top(ranked) if ranked else None

    def along_path(
        self, sizes: Sequence[int], criterion: Criterion, unsearched: Sequence[int]
    ) -> Fit | None:
        """The criterion's choice on the path, which is certain only if no size is left open."""
        path = self.path(sizes)
        open_sizes = [*(size for size in sizes if not self.proved(size)), *unsearched]
        ranking = self.ranked_on_path(path, criterion)
        fits = {fit.support: fit for first in path for fit in first.with_runners_up}
        bound = Bound.lowest(self._score_bound(criterion, size) for size in open_sizes)
        ranked = self._scored(ranking, fits, criterion, bound)
        for index, fit in enumerate(ranked):
            # A model that is not known to be the best of its size is not known to be on the path.
            if fit.status == "optimal":
                ranked[index] = replace(fit, status=fits[fit.support].status)
        return self._with_top(ranked) if ranked else None

    def ranked_on_path(self, path: Sequence[Fit], criterion: Criterion) -> Ranking:
        ranking = self.goal.new_ranking(criterion)
        previous = math.inf
        for first in path:
            for fit in first.with_runners_up:
                # A term held at 0 by its bounds helps the refit, but not the model that predicts.
                low, high = sorted((fit.objective, previous))
                if high > self.goal.tolerance.highest_tie(low):
                    score = self._score(fit, criterion)
                    ranking.add(Entry(score, fit.support, fit.objective, fit.rank))
            previous = first.objective
        return ranking

    def cannot_beat(self, best: Fit, criterion: Criterion) -> list[bool]:
        """For each size, whether it is proved to hold no better choice."""
        sizes, tolerance = self.goal.sizes, self.goal.tolerance.for_scores(criterion)
        needed = tolerance.needed_bound(self._score(best, criterion))
        if self.goal.criterion is not None:
            settled = (self.score_bounds >= needed).tolist()
        else:
            settled = [
                self.proved(size) or self._score_bound(criterion, size).value >= needed
                for size in sizes
            ]
        return [done and k not in self._rival_sizes for k, done in zip(sizes, settled, strict=True)]

    def _score_bound(self, criterion: Criterion, size: int) -> Bound:
        """A bound on the score of the best model of a size that is still open."""
        bound = self.by_size[size]
        lowest = self.problem.lowest_deviance
        deviance = self._loss.deviance(lowest, bound.value, criterion.rows)
        uncharged = deviance
        if self.goal.within_size_criterion is not None:  # its bound has paid the charge already
            uncharged = self._loss.deviance(lowest, 0.0, criterion.rows)
        score = float(self.lowest_scores(criterion, uncharged, [size])[0])
        return replace(bound, value=max(score, deviance))

    def _at_size(self, entry: Entry) -> Fit:
        size = len(entry.support)
        fit, ranking = self._fits[entry.support], self.incumbents.by_size[size]
        is_exact = fit.objective <= self.problem.exact_objective
        slack = ranking.tolerance.slack(entry.value)
        if is_exact and slack >= 0:
            return _claimed(fit, 0.0, 0.0, "optimal")
        bound = self.by_size[size]
        if slack < 0 and (rival := ranking.close_rival(entry)):
            bound = _lowered_to(rival, bound)
        value = float(bound.value)
        is_close = entry.value - value <= slack
        if (criterion := self.goal.within_size_criterion) is not None:
            tying = float(criterion.tying_rss(value, entry.rank, fit.size))
            value = fit.objective if value >= entry.value else tying
        value = min(max(value, 0.0), fit.objective)
        if entry.objective < fit.objective * (1 - TIE) and not is_exact:
            # Rounded coefficients fall short of the model's own optimum.
            value = min(value, entry.objective)
            is_close &= fit.objective - entry.objective <= slack
        gap = 1 - value / fit.objective if fit.objective else 0.0
        return _claimed(fit, value, gap, self._status(gap, is_close, bound))

    def _scored(
        self, ranking: Ranking, fits: Mapping[Support, Fit], criterion: Criterion, bound: Bound
    ) -> list[Fit]:
        """The top of a ranking by the criterion, under this bound on all the other models."""
        ranked = []
        for entry in ranking.top():
            fit, own = fits[entry.support], bound
            if rival := ranking.close_rival(entry):
                own = _lowered_to(rival, bound)
                self._rival_sizes.add(len(rival.support))
            score, value = self._score(fit, criterion), getattr(fit, criterion.figure)
            is_close = score - own.value <= ranking.tolerance.slack(score)
            status = self._status(1 - own.value / score, is_close, own)
            limit = value
            if own.value < score and not (status == "optimal" and score <= criterion.exact_rss):
                limit = float(criterion.value_of_score(max(own.value, 0.0)))
                limit = max(limit, value) if criterion.name == "adj_r2" else min(limit, value)
            ranked.append(
                replace(fit, bound=limit, gap=abs(value - limit), status=status, top=None)
            )
        return ranked

    def _score(self, fit: Fit, criterion: Criterion) -> float:
        deviance = self._loss.deviance(fit.deviance, fit.objective, criterion.rows)
        return float(criterion.score(deviance, fit.rank, fit.size))

    def _status(self, gap: float, is_close: bool, bound: Bound) -> Status:
        """`gap` is relative, and `is_close` says whether it is small on the criterion's scale."""
        if gap <= OPTIMAL_GAP and is_close:
            return status_of(Proof.OPTIMAL, bound.stop)
        if self.options.gap and gap <= self.options.gap + TIE:
            return status_of(Proof.WITHIN_GAP, bound.stop)
        if bound.within_box:
            return status_of(Proof.WITHIN_BOX, bound.stop)
        self.is_short_by_rounding |= bound.stop == Stop.FINISHED and not self.options.gap
        return status_of(Proof.NONE, bound.stop)

    def _with_top(self, fits: list[Fit]) -> Fit:
        return replace(fits[0], top=fits) if self.goal.nbest > 1 else fits[0]


def _claimed(fit: Fit, bound: float, gap: float, status: Status) -> Fit:
    """A copy with these fields. `replace` takes five times as long, which a small call feels."""
    claimed = copy.copy(fit)
    vars(claimed).update(bound=bound, gap=gap, status=status)
    return claimed


def _lowered_to(rival: Entry, bound: Bound) -> Bound:
    """A bound that covers this incumbent too. No more searching can raise it past the rival."""
    return (
        Bound(rival.value, Stop.FINISHED)
        if rival.value <= bound.value
        else Bound(bound.value, bound.stop)
    )
