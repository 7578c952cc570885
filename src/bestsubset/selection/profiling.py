"""Selection where each model has parameters of its own, such as θ or a group variance.

They make the joint problem non-convex. So they are held fixed for a search, the leading models are
refitted each with its own, and the search is repeated at the best one's until that model stays.
What is proved is then that no model is better at the parameters of the chosen one.
"""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from bestsubset.criteria.definitions import Criterion, deltas_and_weights
from bestsubset.errors import InputError, SolverError
from bestsubset.results import Fit, Result
from bestsubset.results.model_list import values_of
from bestsubset.results.near_best import NearBestResult
from bestsubset.search.deadline import Deadline
from bestsubset.search.interface import Status
from bestsubset.search.problem import Support
from bestsubset.selection.options import SelectionOptions
from bestsubset.verifier import Verifier, model_notes
from bestsubset.verifier.profile import MOST_REFITTED, ProfileVerifier

R = TypeVar("R", bound=Result)
_SCOUTING_SHARE, _SCOUTING_SECONDS = 0.1, 1.0
_SEARCH_SHARE = 0.9  # of the time that is left; the rest is for refits
_NEAR = 2  # sizes on each side of the best, whose models are always refitted
_TIE = 1e-9
_MOST_RANKED = 64


class Round(NamedTuple):
    """One search, with the parameters that its verifier holds."""

    verifier: Verifier
    selection: SelectionOptions
    deadline: Deadline
    known: Support | None = None  # the best model of the rounds before


def select_profiled(
    verifier: ProfileVerifier,
    selection: SelectionOptions,
    deadline: Deadline,
    scout: Callable[[Round], Result],
    search: Callable[[Round], R],
    known: Support | None = None,
) -> R:
    """Repeat a search at the best model's parameters, until that model stays.

    `scout` is a quick search that need prove nothing, and `search` the one that was asked for.

    With a `known` model to start from, nothing is scouted.
    """
    started, nodes = time.monotonic(), 0
    leaders = [] if known is None else [known]
    pilots = verifier.profile.pilots if known is None else []
    for pilot in pilots:
        brief = deadline.share(_SCOUTING_SHARE).within(_SCOUTING_SECONDS)
        try:
            found = scout(Round(verifier.of(pilot), selection, brief))
        except SolverError:
            if not brief.stop:
                raise
            continue
        leaders, nodes = [_leader(verifier, found, leaders, brief)], nodes + found.nodes

    asked, tried = selection, set()
    while True:
        held = verifier.of(leaders[0] if leaders else pilots[0])
        result = search(Round(held, asked, deadline.share(_SEARCH_SHARE), *leaders))
        tried.update(leaders)
        leaders, nodes = [_leader(verifier, result, leaders, deadline)], nodes + result.nodes
        if leaders[0] not in tried:
            continue
        is_ranked = any(fit.support == leaders[0] for fit in result.top)
        if is_ranked or result.status != "optimal" or not _can_rank_more(asked):
            break
        # Every model that is ahead of it at these parameters has to be refitted.
        asked = replace(asked, nbest=2 * asked.nbest)
    result = _with_own_fits(verifier, result, leaders[0], selection.nbest, deadline)
    options = {name: value for name, value in result.options.items() if name != "nbest"}
    if selection.nbest > 1:
        options["nbest"] = selection.nbest
    return replace(result, nodes=nodes, seconds=time.monotonic() - started, options=options)


def _can_rank_more(selection: SelectionOptions) -> bool:
    return selection.within is None and selection.nbest < _MOST_RANKED


def _leader(
    verifier: ProfileVerifier, result: Result, known: list[Support], deadline: Deadline
) -> Support:
    """The best of a search's models and the `known` ones, when each has its own parameters."""
    best = result.best
    if not verifier.problem.is_maximum_likelihood:  # then only held objectives can be compared
        return best.support
    fits = [*result.top, *_affordable(verifier, result, deadline)]
    ranks = {fit.support: fit.rank for fit in fits}
    ranks |= {each: verifier.problem.least_squares(each).rank for each in known}
    criterion: Criterion | None
    if result.chosen_by == "criterion":
        criterion = verifier.criterion(str(result.criterion).removeprefix("q"))
        criterion = replace(criterion, most_rank=result.most_coefficients or math.inf)
    else:
        criterion = verifier.criterion("aicc") if result.contenders else None
        ranks = {each: rank for each, rank in ranks.items() if len(each) == best.size}
    values = {each: verifier.own_deviance(each) for each in ranks}
    if criterion is not None:
        score = criterion.score
        values = {each: float(score(values[each], ranks[each], len(each))) for each in ranks}
    lowest = min(values.values())
    return next(each for each, value in values.items() if value <= lowest * (1 + _TIE))


def _affordable(verifier: ProfileVerifier, result: Result, deadline: Deadline) -> list[Fit]:
    """The models of the path that there is time to refit, from the best model's size outwards."""

    def distance(fit: Fit) -> int:
        return abs(fit.size - result.best.size)

    fits = []
    for first in sorted([*result.path, *(result.contenders or ())], key=distance):
        if deadline.stop and distance(first) > _NEAR:
            break
        for fit in first.with_runners_up:
            verifier.profile.log_likelihood(fit.support)
            fits.append(fit)
    return fits


def _with_own_fits(
    verifier: ProfileVerifier, result: R, leader: Support, nbest: int, deadline: Deadline
) -> R:
    """Give each model its own parameters. Its objective, bound and gap stay those of the search."""
    by_criterion = result.chosen_by in ("criterion", "path")
    figure, refits = str(result.criterion), dict[Support, Fit]()

    def refit(support: Support) -> Fit:
        if support not in refits:
            (refits[support],) = verifier.fits([support])
        return refits[support]

    def own(fit: Fit) -> Fit:
        return _refitted(refit(fit.support), fit, None)

    def with_top(fits: list[Fit]) -> Fit:
        return replace(fits[0], top=fits[:nbest]) if nbest > 1 else fits[0]

    def along(path: Iterable[Fit]) -> list[Fit]:
        kept = (first for first in path if first.support in affordable)
        return [with_top([own(fit) for fit in first.with_runners_up[:nbest]]) for first in kept]

    affordable = {fit.support for fit in _affordable(verifier, result, deadline)}
    units = figure if by_criterion else None
    top = [_refitted(refit(fit.support), fit, units) for fit in result.top]
    ahead = next((place for place, fit in enumerate(top) if fit.support == leader), 0)
    if all(fit.support != leader for fit in top):
        top.append(replace(refit(leader), status=_unproved(result)))
    if result.chosen_by == "criterion":
        top.sort(key=lambda fit: getattr(fit, figure))
    top.sort(key=lambda fit: fit.support != leader)
    best, path = with_top(top), along(result.path)
    if not by_criterion and not result.contenders:
        path = [best if fit.size == best.size else fit for fit in path]
    has_its_proof = leader == result.best.support or best.status == "optimal"
    notes = list(result.notes)
    if leader != result.best.support:
        outdated = model_notes(verifier, refit(result.best.support))
        notes = [note for note in notes if note not in outdated] + model_notes(verifier, best)
    return replace(
        result,
        best=best,
        path=path,
        refitted_rivals=ahead,
        contenders=result.contenders and along(result.contenders),
        notes=list(dict.fromkeys(notes)),
        proved_up_to=result.proved_up_to if has_its_proof else None,
        proved_radius=result.proved_radius if leader == result.best.support else None,
        box=result.box if best.status == "box_optimal" else None,
        interrupted=deadline.interrupted.is_set(),
    )


def list_margin(verifier: ProfileVerifier, within: float) -> float:
    """How much further a list has to reach, since its models gain from their own parameters.

    A model that is worse by d at the held ones gains about d² over the units that inform them.
    """
    data = verifier.data
    units = data.random.groups if data.random else data.cases
    return min(0.5 + (within + 4) ** 2 / units, within + 2)


def with_own_list(
    verifier: ProfileVerifier, result: NearBestResult, within: float, deadline: Deadline
) -> NearBestResult:
    """Refit a list that reaches further than `within`, and keep the models that are that near."""
    supports = values_of(result.top, "support")
    if len(supports) > MOST_REFITTED:
        raise InputError(
            "{:,} models are near the best, and each needs parameters of its own, which limits a "
            "list to {:,}. Lower `within` or `max_size`.",
            len(supports),
            MOST_REFITTED,
        )
    figure, fits = str(result.criterion), list[Fit]()
    for held in result.top:
        if fits and deadline.stop:
            break
        fits.append(_refitted(verifier.fits([held.support])[0], held, figure))
    is_whole = len(fits) == len(supports)
    fits.sort(key=lambda fit: getattr(fit, figure))
    lowest = getattr(fits[0], figure)
    fits = [fit for fit in fits if getattr(fit, figure) <= lowest + within]
    deltas, weights = deltas_and_weights(figure, np.array(values_of(fits, figure)))
    assert weights is not None
    shares = zip(fits, deltas.tolist(), weights.tolist(), strict=True)
    models = [replace(fit, delta=delta, weight=weight) for fit, delta, weight in shares]
    is_complete = result.complete and is_whole
    return replace(
        result,
        best=models[0],
        models=models,
        refitted_rivals=supports.index(models[0].support),
        within=within,
        complete=is_complete,
        complete_within=within if is_complete else None,
    )


def _refitted(own: Fit, held: Fit, criterion: str | None) -> Fit:
    """A model's own fit, with what the search proved of it, perhaps in a criterion's units."""
    bound = held.bound
    if criterion is not None and held.gap is not None:
        bound = getattr(own, criterion) - held.gap
    return replace(own, objective=held.objective, bound=bound, gap=held.gap, status=held.status)


def _unproved(result: Result) -> Status:
    return result.status if result.status in ("time_limit", "interrupted") else "heuristic"
