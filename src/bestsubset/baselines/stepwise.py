"""bestsubset.stepwise."""

from typing import Any

from bestsubset.baselines.limits import refuse_search_keywords
from bestsubset.baselines.stepping import Procedure, StepwiseResult, select_stepwise
from bestsubset.baselines.walk import Levels
from bestsubset.errors import InputError, Message
from bestsubset.keywords import check_share
from bestsubset.losses.criteria import CRITERIA
from bestsubset.selection.question import Question, as_candidates, solver_options
from bestsubset.validation.workers import Workers

_DEFAULT_LEVELS = Levels(enter=0.05, remove=0.10)


def stepwise(
    data: Any,
    response: Any = None,
    *,
    direction: str = "forward",
    criterion: str | None = None,
    alpha_enter: float | None = None,
    alpha_remove: float | None = None,
    level: float = 0.95,
    size: int | None = None,
    max_size: int | None = None,
    variance: float | None = None,
    cv: Any = None,
    one_se: bool = False,
    seed: int = 0,
    jobs: int = 1,
    scheduler: str | None = None,
    **candidate_keywords: Any,
) -> StepwiseResult:
    """Select terms one step at a time. Nothing is proved about the result.

    Args:
        data, response, **candidate_keywords: As for `select`.
        direction: forward, backward, both (which starts from the smallest model), or top_down.
        criterion: One of `select`'s, with its default, or p for partial F tests.
        alpha_enter: For p, a term enters at a p-value under this (0.05).
        alpha_remove: For p, a term leaves at a p-value over this (0.10).
        level: For top_down, a term stays if its interval of this confidence excludes 0.
        size: Run to this size, and return that model.
        max_size: Run through every size up to this, and return the criterion's choice.
        variance, cv, one_se, seed, jobs, scheduler: As for `select`.
    """
    refuse_search_keywords("Stepwise selection", candidate_keywords)
    if criterion not in (None, *CRITERIA, "cv", "p"):
        choices = ", ".join((*CRITERIA, "cv"))
        raise InputError("`criterion` must be one of {} or p, not {!r}.", choices, criterion)
    by_p = criterion == "p" or alpha_enter is not None or alpha_remove is not None
    if by_p and (criterion not in (None, "p") or cv is not None or one_se):
        raise InputError(
            Message(
                "`alpha_enter` and `alpha_remove` go with `criterion='p'`, and `cv` with "
                "`criterion='cv'`."
            )
        )
    levels = _levels(alpha_enter, alpha_remove) if by_p else None
    question = Question(size, max_size, None if by_p else criterion, variance, cv, one_se)
    return select_stepwise(
        as_candidates(data, response, candidate_keywords),
        Procedure(direction, levels, check_share("level", level)),
        question,
        solver_options(seed=seed),
        Workers(jobs, scheduler),
    )


def _levels(enter: float | None, remove: float | None) -> Levels:
    """A default gives way to the level that was given."""
    if remove is not None:
        remove = check_share("alpha_remove", remove)
    if enter is None:
        enter = min(_DEFAULT_LEVELS.enter, remove or 1.0)
    enter = check_share("alpha_enter", enter)
    remove = remove or max(_DEFAULT_LEVELS.remove, enter)
    if enter > remove:
        raise InputError(
            "`alpha_enter` ({:g}) must not exceed `alpha_remove` ({:g}): a term could "
            "enter and leave for ever.",
            enter,
            remove,
        )
    return Levels(enter, remove)
