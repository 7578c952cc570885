"""The response: numbers, classes, successes in trials or times, with its weights and its offset."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from bestsubset.design.coding.coding import TRUTH
from bestsubset.design.coding.recipes import (
    Expression,
    Input,
    Recipe,
    Variables,
    columns_of,
    inputs_of,
    width_of,
)
from bestsubset.design.dependence import RowLabels, renumbered
from bestsubset.design.events import Strata, events_of, has_few_rows
from bestsubset.design.formula.terms import Part
from bestsubset.design.frame.columns import (
    Factor,
    as_factor,
    distinct,
    label,
    merge_spellings,
    read_quantity,
)
from bestsubset.design.frame.sample import check_range
from bestsubset.design.frame.table import Frame
from bestsubset.design.options import CandidateOptions
from bestsubset.design.weights import WEIGHT_KEYWORDS, Subsample, Weights, check_values
from bestsubset.errors import InputError, Message, capital, listed, naming, quoted
from bestsubset.keywords import unknown
from bestsubset.linalg.observations import Flags, Floats, Ints, Observations, are_whole
from bestsubset.linalg.risk_sets import RiskSets, without_rounding
from bestsubset.losses import BINOMIAL, CONDITIONAL, COX, SQUARED
from bestsubset.losses.family import Family
from bestsubset.losses.likelihood import Likelihood
from bestsubset.losses.objective import Loss
from bestsubset.tables.labelled import is_non_answer

_FEW_CLASSES = 20  # more different texts than this are numbers with a fault, or names
_FIXED_EFFECTS = Message(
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
        )


class ResponseColumns:
    """The response and the weights in every row of the table, before any is dropped."""

    def __init__(
        self,
        frame: Frame,
        options: CandidateOptions,
        given: Any,
        written: Part | None,
        strata: Strata | None,
    ) -> None:
        """`given` is a column's name or a vector, and `written` the left side of a formula."""
        self._frame, self._options = frame, options
        written_event, self._strata = written.event if written else None, strata
        has_event = options.event is not None or written_event is not None
        self._asked = _family_asked(options.loss, has_event, strata is not None)
        self._takes_classes = self._asked is None or self._asked.outcome == "classes"
        self._classes: tuple[str, ...] = ()
        self.roles: dict[str, str] = {}  # the columns that it takes, and as what
        self.weight_names: dict[str, str] = {}  # by keyword
        self.part, self._numbers = self._read(frame.spelt(given), written)
        self._event_name, self._events = self._read_events(written_event)
        self._stated = {option: self._read_weights(option) for option in WEIGHT_KEYWORDS}
        precision, frequencies, survey = self._stated.values()
        self.weights = Weights(precision, frequencies, survey)
        if self.part.failures is not None:
            self._count_trials()

    @property
    def columns(self) -> dict[str, Floats]:
        return {columns_of(read)[0]: values for read, values in self._numbers.items()}

    @property
    def has_events(self) -> bool:
        return self._events is not None

    def gaps(self) -> dict[str, Flags]:
        """By column, the rows that lack the response or a weight."""
        needed = self.columns
        for option, values in self._stated.items():
            if values is not None:
                needed[self.weight_names[option]] = values
        if self._events is not None:
            needed[self._event_name] = self._events
        return {name: np.isnan(values) for name, values in needed.items()}

    def on_rows(self, rows: Ints, offset: Floats | None, intercept: bool) -> Response:
        """The response on the rows used, checked for its family."""
        part, what = self.part, f"the response {quoted(self.part.label)}"
        weights = self.weights.on_rows(Subsample(rows))
        if weights.product is not None:
            check_range(weights.product, "the weight", rows)
        variables = Variables(self._numbers, {}, self.weights.frequencies).on_rows(rows)
        response = Response(
            name=part.label,
            loss=self._asked or (BINOMIAL if self._classes else SQUARED),
            recipe=Recipe((part.label,), (part.expression,)).learned(variables),
            variables=variables,
            row_numbers=rows,
            weights=weights.normalised(),
            offset=offset,
            classes=self._classes,
            is_transformed=not (isinstance(part.expression, str) or self._classes),
        )
        check_range(response.y, what, rows)
        response = _with_trials(self._with_two_values_as_classes(response))
        if self._events is not None:
            name = part.label if part.event else f"Surv({part.label}, {self._event_name})"
            response = replace(response, name=name, events=self._events[rows], is_transformed=False)
        elif self._strata is not None:
            _check_can_be_conditioned(response, what)
        _check_support(response, what)
        response.loss.check_response(response.y, what)
        _check_varies(response, what, intercept)
        response = replace(response, notes=tuple(_family_notes(response, self._asked)))
        return response.within(self._strata.on_rows(rows)) if self._strata else response

    def _read_events(self, written: Part | None) -> tuple[str, Floats | None]:
        """The name of the event and, in every row, 1 or 0."""
        frame, given = self._frame, self._options.event
        if given is not None and written is not None:
            raise InputError.of("The event is given twice: as `event`, and in Surv().")
        if isinstance(given, str) and given not in frame.places and re.search("[=<>]", given):
            from bestsubset.design.formula.parser import Formula

            written = Formula(f"{given} ~ 1", frame.place).response
        elif isinstance(given, str | Integral):
            written = Part(str(given), str(given))
        if written is None and given is None:
            return "", None
        if written is None:
            name, column = self._read_vector(given, "the event")
            name = name or "event"
        elif isinstance(written.expression, str):
            name, column = written.expression, frame.column(written.expression)
            if name in self.roles:
                raise InputError(f"{quoted(name)} is given as both the time and the event.")
            self.roles[name] = "it is the event"
        else:
            name, column = written.label, pd.Series(self._computed_events(written))
        return name, events_of(_read_levels(column, name, False, frame.notes), name, frame.notes)

    def _computed_events(self, part: Part) -> Floats:
        if width_of(part.expression) > 1:
            raise InputError(f"The event {quoted(part.label)} must be one column.")
        if not (reads := inputs_of(part.expression)):
            return np.full(self._frame.rows, part.expression if part.expression == 1 else 0.0)
        numbers = {read: self._read_input(read) for read in reads}
        self.roles |= {columns_of(read)[0]: "it is the event" for read in reads}
        recipe = Recipe((part.label,), (part.expression,))
        return recipe.product(Variables(numbers, {}), np.arange(self._frame.rows))[:, 0]

    def _with_two_values_as_classes(self, response: Response) -> Response:
        y, low, high = response.y, float(response.y.min()), float(response.y.max())
        if self._classes or not self._takes_classes or low == high:
            return response
        if not ((y == low) | (y == high)).all():
            return response
        changes: dict[str, Any] = {
            "loss": self._asked or BINOMIAL,
            "as_numbers": None if self._asked else response,
        }
        if (low, high) == (0, 1):
            return replace(response, is_transformed=False, **changes)
        are_proportions = self._asked is not None and 0 <= low < high <= 1
        if response.is_transformed or are_proportions:
            return response
        recipe = replace(response.recipe, numbers=(("==", response.expression, high),))
        return replace(response, recipe=recipe, classes=(label(low), label(high)), **changes)

    def _read(self, given: Any, written: Part | None) -> tuple[Part, dict[Input, Floats]]:
        if isinstance(given, str) and given not in self._frame.places:
            if "~" in given:
                raise InputError(
                    f"{quoted(given)} is not a column; give it as the formula instead."
                )
            if given.startswith("cbind("):
                raise InputError("Write {} in a `formula`, before the ~.", quoted(given))
        if isinstance(given, str | Integral):
            part = written or Part(str(given), str(given))
            if str(given) not in columns_of(part.expression):
                raise InputError(
                    f"The response is given as {given!r}, but the formula's is {part.label!r}."
                )
        elif given is not None:
            if written is not None:
                raise InputError("The response is given twice: as a vector, and in the formula.")
            name, series = self._read_vector(given, "the response")
            name = name or "y"
            return Part(name, name), {name: self._read_outcome(series, name)}
        elif written is None:
            raise InputError("There is no response: name its column, or write it before the ~.")
        else:
            part = written
        return self._read_part(part)

    def _read_part(self, part: Part) -> tuple[Part, dict[Input, Floats]]:
        frame = self._frame
        expressions = [each for each in (part.expression, part.failures) if each is not None]
        if max(map(width_of, expressions)) > 1 or part.is_offset:
            raise InputError(f"The response {quoted(part.label)} must be one numeric column.")
        reads = [read for expression in expressions for read in inputs_of(expression)]
        self.roles |= {columns_of(read)[0]: "it is the response" for read in reads}
        if isinstance(own := part.expression, str) and part.failures is None:
            if not self._takes_classes:
                frame.use_codes(own)
            elif self._asked is None and own in frame.labelled:
                _check_not_a_scale(frame.column(own), own)
            values = self._read_outcome(frame.column(own), own, part.categorical)
            return Part(own, own) if part.categorical else part, {own: values}
        is_comparison = len(reads) == 1 and part.expression in (reads[0], ("-", 1.0, reads[0]))
        if is_comparison and self._takes_classes:
            self._classes = TRUTH
        return part, {read: self._read_input(read) for read in reads}

    def _count_trials(self) -> None:
        """Turn cbind(successes, failures) into a proportion, with its trials as weights."""
        part = self.part
        assert part.failures is not None
        if not self._takes_classes:
            raise InputError("{} is a response for `family='binomial'`.", quoted(part.label))
        if self.weights.precision is not None:
            raise InputError(
                "{} gives each row's trials, so it takes no `weights`. For other weights, give "
                "`frequencies` or `survey_weights`.",
                quoted(part.label),
            )
        variables, rows = Variables(self._numbers, {}), np.arange(self._frame.rows)
        counts = [
            Recipe((part.label,), (expression,)).product(variables, rows)[:, 0]
            for expression in (part.expression, part.failures)
        ]
        for values, name in zip(counts, ("successes", "failures"), strict=True):
            if (is_wrong := (values < 0) | (np.abs(values - np.rint(values)) > 1e-6)).any():
                raise InputError(
                    f"The {name} in {quoted(part.label)} must be counts, but row "
                    f"{is_wrong.argmax() + 1:,} has {values[is_wrong.argmax()]:g}."
                )
        trials = ("+", part.expression, part.failures)
        self.part = part._replace(expression=("/", part.expression, trials))
        self.weights = replace(self.weights, precision=counts[0] + counts[1], are_trials=True)
        self._classes = (
            part.failures if isinstance(part.failures, str) else "failure",
            part.expression if isinstance(part.expression, str) else "success",
        )

    def _read_outcome(self, column: pd.Series, name: str, declared: bool = False) -> Floats:
        in_table = name in self.roles  # a vector may only share a predictor's name
        reference = self._options.reference.get(name) if in_table else None
        declared |= (in_table and name in self._options.factors) or reference is not None
        values, self._classes = _read_numbers_or_classes(
            column, name, self._asked, declared, reference, self._frame.notes
        )
        return values

    def _read_input(self, read: Input) -> Floats:
        if isinstance(read, str):
            return self._read_column(read, "the response")
        _, name, level = read
        declared = name in self._options.factors
        levels = _read_levels(self._frame.column(name), name, declared, self._frame.notes)
        return _indicator(levels, level, name)

    def _read_weights(self, option: str) -> Floats | None:
        given, kind = getattr(self._options, option), option.replace("_", " ")
        if given is None:
            return None
        if isinstance(given, str | Integral):
            name: str | None = str(given)
            if name in self.weight_names.values():
                raise InputError(f"{quoted(str(given))} is given as two kinds of weight.")
            values = self._read_column(str(given), f"the {kind} column")
        else:
            name, series = self._read_vector(given, f"the {kind} vector")
            values = read_quantity(series, f"the {kind} vector", self._frame.notes)
        check_values(values, option)
        self.weight_names[option] = name or option
        return values

    def _read_column(self, name: str, role: str) -> Floats:
        if name in self._options.factors:
            raise InputError(f"{capital(role)} {quoted(name)} cannot be a factor.")
        self.roles[name] = f"it is {role}"
        self._frame.use_codes(name)
        return read_quantity(self._frame.column(name), f"{role} {quoted(name)}", self._frame.notes)

    def _read_vector(self, given: Any, role: str) -> tuple[str | None, pd.Series]:
        series = self._frame.vector(given, role)
        name = None if series.name is None else str(series.name)
        if name in self._frame.places:
            column = self._frame.column(name).reset_index(drop=True)
            if column.equals(series.reset_index(drop=True)):
                self.roles[name] = f"it is {role}"
                self._frame.notes.append(
                    f"Column {quoted(name)} is {role}, so it is not a candidate."
                )
        return name, series


def _family_asked(loss: Loss | None, has_event: bool, has_strata: bool) -> Loss | None:
    """The family that the response is read for. Matched sets are read as a binomial response."""
    if has_event:
        if loss not in (None, COX):
            raise InputError(
                "A time with an event is a response for Cox's model, so it cannot go with "
                "`family={!r}`.",
                loss and loss.family,
            )
        return COX
    if loss == COX:
        raise InputError.of(
            "Cox's model needs to know which times end in the event. Give its column as `event`, "
            "or write Surv(time, event) in a `formula`."
        )
    if not has_strata:
        if loss == CONDITIONAL:
            raise InputError.of(
                "Conditional logistic regression needs the matched sets as `strata`."
            )
        return loss
    if loss not in (None, BINOMIAL, CONDITIONAL):
        raise InputError("The {} family takes no strata. {}", loss and loss.family, _FIXED_EFFECTS)
    return BINOMIAL


def _check_can_be_conditioned(response: Response, what: str) -> None:
    y, weights = response.y, response.weights
    if y.min() < 0 or y.max() > 1 or not (weights.are_trials or are_whole(y)):
        raise InputError(
            "Strata go with a yes/no response, or with a time and its `event`, but {} is "
            "neither. {}",
            what,
            _FIXED_EFFECTS,
        )
    if not response.can_be_conditioned:
        raise InputError.of(
            "The exact conditional likelihood counts cases, so `strata` with a yes/no response "
            "takes no `weights` or `survey_weights`. Give numbers of identical cases as "
            "`frequencies`, or write cbind(cases, controls) in a `formula`."
        )


def check_level(level: str, factor: Factor, name: str) -> str:
    if level not in factor.levels:
        raise unknown(level, factor.levels, f"level of {quoted(name)} called")
    return level


def _read_levels(column: pd.Series, name: str, declared: bool, notes: list[str]) -> Factor:
    ordered = isinstance(column.dtype, pd.CategoricalDtype)
    factor = as_factor(*distinct(column, name), ordered).on_rows(slice(None))
    return merge_spellings(factor, name, declared or ordered, notes)


def _indicator(factor: Factor, level: str, name: str) -> Floats:
    code = factor.levels.index(check_level(level, factor, name))
    return np.where(factor.codes < 0, np.nan, factor.codes == code)


def _read_numbers_or_classes(
    column: pd.Series,
    name: str,
    loss: Loss | None,
    declared: bool,
    reference: object,
    notes: list[str],
) -> tuple[Floats, tuple[str, ...]]:
    """Its numbers; and its two classes, the event last, if it is text or `declared` a factor."""
    what, takes_classes = f"the response {quoted(name)}", loss is None or loss.outcome == "classes"
    if declared and not takes_classes:
        raise InputError("{} can be a factor only with `family='binomial'`.", capital(what))
    two_categories = isinstance(column.dtype, pd.CategoricalDtype) and column.nunique() == 2
    if not declared and not (two_categories and takes_classes):
        try:
            values = read_quantity(column, what, notes)
        except InputError as error:
            texts = [label(value) for value in distinct(column, name)[1]]
            numbers = np.isfinite(pd.to_numeric(texts, errors="coerce")).sum()
            if numbers > 1 or (len(texts) > _FEW_CLASSES and not (loss and takes_classes)):
                raise
            if not takes_classes:
                hint = Message(" Two classes need `family='binomial'`.") if len(texts) == 2 else ""
                raise InputError("{}{}", error, hint) from None
        else:
            is_blank = np.isnan(values)
            if not (takes_classes and is_blank.any() and (values[~is_blank] == 1).all()):
                return values, ()
    factor = _read_levels(column, name, declared, notes)
    if len(factor.levels) == 1 and (factor.codes < 0).any():
        notes.append(
            f"{capital(what)} is {quoted(factor.levels[0])} or blank, so blank is its other class."
        )
        factor = factor.with_blank_level()
    classes = factor.levels
    if len(classes) > 2:
        _check_non_answers(classes, name)
        raise InputError(
            f"{capital(what)} has {len(classes):,} classes ({listed(classes)}). Multinomial and "
            "ordinal models are not offered, and logistic regression takes two classes. To set one "
            f"against the rest, write a formula with the response {_one_class(classes, name)}."
        )
    if len(classes) < 2:
        held = f"only one class, {quoted(classes[0])}" if classes else "no values"
        raise InputError(f"{capital(what)} has {held}, so there is nothing to explain.")
    if reference is not None:
        first = check_level(label(reference), factor, name)
        classes = classes if first == classes[0] else classes[::-1]
    return _indicator(factor, classes[1], name), classes


def _check_not_a_scale(response: pd.Series, name: str) -> None:
    if response.dtype == "category" and response.nunique() > 2:
        classes = tuple(response.cat.remove_unused_categories().cat.categories)
        _check_non_answers(classes, name)
        raise InputError(
            "The response {} has {:,} labelled values. If they are a scale, `family='gaussian'` "
            "fits its codes. To set one against the rest, write it in a formula as {}.",
            quoted(name),
            len(classes),
            _one_class(classes, name),
        )


def _check_non_answers(classes: tuple[str, ...], name: str) -> None:
    """Stop where a response would have two classes, but for some such as "Refused"."""
    non_answers = list(filter(is_non_answer, classes))
    if len(classes) - len(non_answers) == 2:
        raise InputError(
            "The response {} has two answers, and also {}. To leave those rows out, make them "
            "missing with {} (in a DataFrame, replace them by NaN).",
            quoted(name),
            listed(non_answers),
            naming("na", [f"{name}={each}" for each in non_answers]),
        )


def _one_class(classes: tuple[str, ...], name: str) -> str:
    """Write the response that sets the first real answer against the other classes."""
    first = min(classes, key=is_non_answer)
    return f"I({name if name.isidentifier() else f'`{name}`'} == {quoted(first)})"


def _with_trials(response: Response) -> Response:
    """Take a proportion's `weights` as its trials, if they are whole numbers."""
    weights = response.weights
    if response.loss.outcome != "classes" or weights.precision is None or are_whole(response.y):
        return response
    if weights.are_trials or not are_whole(weights.precision):
        return response
    return replace(response, weights=replace(weights, are_trials=True))


def _check_support(response: Response, what: str) -> None:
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


def _check_varies(response: Response, what: str, intercept: bool) -> None:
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


def _family_notes(response: Response, asked: Loss | None) -> list[str]:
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
