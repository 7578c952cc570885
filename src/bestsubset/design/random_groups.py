"""The grouping of a random intercept: `(1 | g)` in a formula, or `random`."""

from typing import Any

import numpy as np

from bestsubset.design.dependence import RowLabels, read_groups, renumbered
from bestsubset.design.formula.unsupported import SECOND_GROUPING
from bestsubset.design.frame.table import Frame
from bestsubset.design.options import CandidateOptions
from bestsubset.design.response import Response
from bestsubset.errors import InputError, quoted
from bestsubset.linalg.observations import Ints, are_whole
from bestsubset.linalg.random_intercept import RandomIntercept
from bestsubset.losses import FAMILIES


def read_random(frame: Frame, options: CandidateOptions, written: str | None) -> RowLabels | None:
    """The groups of the random intercept, if there is one. `written` is the g of a formula."""
    given: Any = options.random if written is None else written
    if given is None:
        return None
    if (
        isinstance(given, list | tuple)
        and 1 < len(given) < frame.rows
        and isinstance(given[0], str)
    ):
        raise InputError("`random` names {} columns. {}", len(given), SECOND_GROUPING)
    labels = read_groups(frame, given, "random")
    assert labels is not None
    rivals = ("groups",) if written is None else ("random", "groups")
    for option in rivals:
        other = read_groups(frame, getattr(options, option), option)
        if other is not None and not np.array_equal(other.codes, labels.codes):
            raise InputError(
                "The rows are grouped by both {} and {}. {}",
                quoted(labels.name),
                quoted(other.name),
                SECOND_GROUPING,
            )
    if options.order_by is not None:
        raise InputError.of(
            "A random intercept takes a group's rows as equally alike, so it cannot go with "
            "`order_by`. To allow for any dependence within the groups, give them as `groups`."
        )
    return labels


def check_random(groups: RowLabels, response: Response) -> None:
    """Refuse a model that can have no random intercept, or rows that cannot show its variance."""
    loss, weights, name = response.loss, response.weights, quoted(groups.name)
    if loss.outcome not in ("numbers", "classes", "counts") or loss not in FAMILIES.values():
        raise InputError(
            "A random intercept is offered for least squares and for logistic, Poisson and "
            "negative binomial models, and not for {}. Give {} as `groups`.",
            loss.name,
            name,
        )
    if weights.kind == "survey" or (weights.kind == "precision" and loss.outcome != "numbers"):
        raise InputError(
            "A random intercept's variance would depend on the scale of these weights. It takes "
            "`frequencies`, a proportion's trials, and `weights` in least squares. Otherwise give "
            "{} as `groups`.",
            name,
        )
    if loss.outcome == "counts" and not are_whole(response.y):
        raise InputError.of(
            "With a random intercept, counts must be whole numbers. For a rate, give the count as "
            "the response, and the log of its exposure as `offset`."
        )
    random = RandomIntercept(groups.codes)
    is_exact = loss.outcome == "numbers" or response.is_yes_no
    if is_exact and random.are_between(response.y[:, None])[0]:
        cause = "has one row" if random.groups == len(groups.codes) else "has a single response"
        raise InputError(
            "Each group of {} {}, so a random intercept's variance cannot be estimated. Leave it "
            "out, with one row for each group.",
            name,
            cause,
        )


def random_intercept(groups: RowLabels, row_numbers: Ints) -> RandomIntercept:
    """Make the random intercept of these rows.

    Where a resample has drawn a group again, the copy is a new group, after all the others.
    """
    order, copies = row_numbers.argsort(kind="stable"), np.empty_like(row_numbers)
    ranked = row_numbers[order]
    copies[order] = np.arange(len(ranked)) - ranked.searchsorted(ranked)
    return RandomIntercept(renumbered(groups.codes + groups.levels * copies))
