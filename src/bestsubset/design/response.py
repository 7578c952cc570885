"""The response: numbers, classes, trials or times, and what its family requires of it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from bestsubset.design.coding.recipes import (
    Expression,
    Recipe,
    Variables,
)
from bestsubset.design.dependence import RowLabels, renumbered
from bestsubset.design.events import Strata, has_few_rows
from bestsubset.design.frame.sample import check_range
from bestsubset.design.weights import Subsample, Weights
from bestsubset.errors import InputError, Message, capital, quoted
from bestsubset.linalg.observations import Flags, Floats, Ints, Observations, are_whole
from bestsubset.linalg.risk_sets import RiskSets, without_rounding
from bestsubset.losses import BINOMIAL, CONDITIONAL, COX, SQUARED
from bestsubset.losses.family import Family
from bestsubset.losses.likelihood import Likelihood
from bestsubset.losses.objective import Loss

FIXED_EFFECTS = Message(
    "For an effect of each stratum, name its column in `factors` and `include`."
)
_LOW_COUNT = 10  # with a mean above this, least squares is a usual choice for counts


@dataclass(frozen=True, eq=False)
class Response:
    """What the models explain, on some rows."""

    name: str
    loss: Loss  # the family's own
    recipe: Recipe  # computes `y` from `variables`
    variables: Variables
    row_numbers: Ints  # positions in the table
    weights: Weights
    offset: Floats | None
    classes: tuple[str, ...] = ()  # of a response other than 0 and 1; the event is last
    is_transformed: bool = False
    # For least squares, where two numbers were taken as classes only since no family was named.
    as_numbers: "Response | None" = None
    notes: tuple[str, ...] = ()  # on the family that was assumed
    events: Floats | None = None  # where `y` is a time: 1 if it ends in the event, 0 if censored
    strata: Strata | None = None
    level_bias: float = 1.0  # as in `Observations`

    @cached_property
    def y(self) -> Floats:
        return self.recipe.product(self.variables, self.row_numbers)[:, 0]

    @property
    def expression(self) -> Expression:
        return self.recipe.numbers[0]

    @property
    def is_yes_no(self) -> bool:
        is_binary = self.loss.outcome in ("classes", "matched") and are_whole(self.y)
        return (is_binary and not self.weights.are_trials) or self.events is not None

    @property
    def matched_sets(self) -> RowLabels | None:
        """The strata, if they are so small that folds and resamples have to keep them whole."""
        if (strata := self.strata) is None or not has_few_rows(len(strata.codes), strata.levels):
            return None
        return RowLabels(strata.name, renumbered(strata.codes), strata.in_table)

    def varies_in(self, rows: Flags) -> bool:
        """Whether these rows leave a model anything to explain."""
        if self.loss.has_intercept:
            return bool(np.ptp(self.y[rows]))
        part = self.on_rows(Subsample(np.flatnonzero(rows)), self.recipe)
        risk_sets = part.risk_sets(part.observations(np.empty((len(part.y), 0)), False))
        return not risk_sets.blocks.opens.all()

    def within(self, strata: Strata) -> "Response":
        """With each row compared only to others of its stratum."""
        loss = self.loss if self.events is not None else CONDITIONAL
        return replace(self, loss=loss, strata=strata, as_numbers=None)

    @property
    def takes_strata(self) -> bool:
        """Whether `within` can give it strata."""
        return self.loss in (BINOMIAL, COX)

    @property
    def can_be_conditioned(self) -> bool:
        """Whether strata can take the place of a forced factor."""
        if self.loss != BINOMIAL:
            return self.events is not None
        weights = self.weights
        trials = 1.0 if weights.precision is None else weights.precision
        return weights.kind == "counts" and bool(
            np.allclose(self.y * trials, np.rint(self.y * trials))
        )

    def risk_sets(self, raw: Observations, training: RiskSets | None = None) -> RiskSets:
        """Make the risk sets of a partial likelihood. Held-out rows come with `training` rows."""
        strata = np.zeros(raw.rows, np.intp) if self.strata is None else self.strata.codes
        if self.strata is not None and self.matched_sets and training is None:
            # A set that a bootstrap drew twice is two sets.
            copies = pd.Series(strata).groupby(self.row_numbers).cumcount().to_numpy()
            strata = strata + len(self.strata.cells) * copies
        times = None if self.events is None else without_rounding(self.y)
        return RiskSets(raw, strata, times, training)

    def on_rows(self, part: Subsample, recipe: Recipe | None = None) -> "Response":
        """The response on a part, whose means and scales are learned anew unless in `recipe`."""
        weights = self.weights.on_rows(part)
        variables = self.variables.on_rows(part.rows)._replace(frequencies=weights.frequencies)
        return replace(
            self,
            loss=self.loss.unfitted,
            as_numbers=None,
            recipe=recipe or self.recipe.learned(variables),
            variables=variables,
            row_numbers=self.row_numbers[part.rows],
            weights=weights,
            offset=None if self.offset is None else self.offset[part.rows],
            events=None if self.events is None else self.events[part.rows],
            strata=self.strata and self.strata.on_rows(part.rows),
        )

    def observations(self, x: Floats, intercept: bool) -> Observations:
        y = self.y if self.events is None else self.events
        offset, weights = self.offset, self.weights
        if offset is not None and not isinstance(self.loss, Likelihood):
            y, offset = y - offset, None
        return Observations(
            x,
            y,
            weights.product,
            intercept and self.loss.has_intercept,
            offset,
            frequencies=weights.frequencies,
            survey_weights=weights.survey,
            weight_kind=weights.kind,
            level_bias=self.level_bias,
        )


def with_trials(response: Response) -> Response:
    """Take a proportion's `weights` as its trials, if they are whole numbers."""
    weights = response.weights
    if response.loss.outcome != "classes" or weights.precision is None or are_whole(response.y):
        return response
    if weights.are_trials or not are_whole(weights.precision):
        return response
    return replace(response, weights=replace(weights, are_trials=True))


def check_can_be_conditioned(response: Response, what: str) -> None:
    y, weights = response.y, response.weights
    if y.min() < 0 or y.max() > 1 or not (weights.are_trials or are_whole(y)):
        raise InputError(
            "Strata go with a yes/no response, or with a time and its `event`, but {} is "
            "neither. {}",
            what,
            FIXED_EFFECTS,
        )
    if not response.can_be_conditioned:
        raise InputError.of(
            "The exact conditional likelihood counts cases, so `strata` with a yes/no response "
            "takes no `weights` or `survey_weights`. Give numbers of identical cases as "
            "`frequencies`, or write cbind(cases, controls) in a `formula`."
        )


def check_support(response: Response, what: str) -> None:
    """Refuse values that the family cannot have."""
    y, loss, weights = response.y, response.loss, response.weights

    def first(is_wrong: Flags) -> str:
        row = is_wrong.argmax()
        return f"row {response.row_numbers[row] + 1:,} has {y[row]:g}"

    if loss.outcome == "counts" and (y < 0).any():
        raise InputError(f"{capital(what)} cannot be negative, as it is a count: {first(y < 0)}.")
    if loss.outcome == "times" and (y < 0).any():
        raise InputError(f"{capital(what)} cannot be negative, as it is a time: {first(y < 0)}.")
    if loss.outcome != "classes":
        if isinstance(loss, Family) and not (is_possible := loss.is_possible(y)).all():
            raise InputError(
                f"{capital(what)} is outside the range of its family: {first(~is_possible)}."
            )
        return
    if (is_outside := (y < 0) | (y > 1)).any():
        raise InputError(
            "With `family='binomial'`, {} must have two values or lie between 0 and 1, but {}. "
            "For counts, write the response of a `formula` as cbind(successes, failures).",
            what,
            first(is_outside),
        )
    if weights.precision is None and weights.survey is None and not are_whole(y):
        raise InputError(
            "{} is a proportion ({}), so give each row's number of trials as `weights`.",
            capital(what),
            first((y > 0) & (y < 1)),
        )


def check_varies(response: Response, what: str, intercept: bool) -> None:
    y, loss, offset = response.y, response.loss, response.offset
    if response.events is not None:
        if not response.events.any():
            raise InputError(
                f"Every row of {quoted(response.name)} is censored, so there is nothing to explain."
            )
        return
    if offset is not None and not isinstance(loss, Family):
        y, what = y - offset, what + ", less the offset,"
        check_range(y, what, response.row_numbers)
    nothing = y[0] if intercept or loss.outcome == "classes" else 0
    # Given an offset, one count or proportion in every row still says something.
    if isinstance(loss, Family) and offset is not None:
        nothing = y[0] if loss.limit_signs(y)[0] else np.nan
    if (y == nothing).all():
        is_class = response.classes and y[0] in (0, 1)
        value = quoted(response.classes[int(y[0])]) if is_class else f"{y[0]:g}"
        raise InputError(
            f"{capital(what)} is {value} in every row, so there is nothing to explain."
        )


def family_notes(response: Response, asked: Loss | None) -> list[str]:
    """Say which family was assumed, or where the response suggests another."""
    y = response.y
    if response.as_numbers:
        return [
            Message(
                "The response has two values, so the model is a logistic regression for the chance "
                "of {}. For least squares, give `family='gaussian'`.",
                response.classes[1] if response.classes else "1",
            )
        ]
    if (
        response.loss.outcome == "counts"
        and not are_whole(y)
        and response.weights.precision is None
    ):
        return ["The response is not all whole numbers, so the Poisson fit is a quasi-likelihood."]
    if asked is not None or response.loss != SQUARED or not are_whole(y) or y.min() < 0:
        return []
    if y.min() == 0 or np.average(y, weights=response.weights.frequencies) < _LOW_COUNT:
        return [
            Message(
                "The response may be a count, and is fitted by least squares. For Poisson "
                "regression, give `family='poisson'`; for overdispersed counts, `family='negbin'`."
            )
        ]
    return []
