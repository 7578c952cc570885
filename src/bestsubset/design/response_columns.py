"""Reads the response, its events and its weights from a table, and settles its family."""

import re
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from bestsubset.design.coding.coding import TRUTH
from bestsubset.design.coding.recipes import (
    Input,
    Recipe,
    Variables,
    columns_of,
    inputs_of,
    width_of,
)
from bestsubset.design.events import Strata, events_of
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
from bestsubset.design.response import (
    FIXED_EFFECTS,
    Response,
    check_can_be_conditioned,
    check_support,
    check_varies,
    family_notes,
    with_trials,
)
from bestsubset.design.weights import WEIGHT_KEYWORDS, Subsample, Weights, check_values
from bestsubset.errors import InputError, Message, capital, listed, naming, quoted
from bestsubset.keywords import unknown
from bestsubset.linalg.observations import Flags, Floats, Ints
from bestsubset.losses import BINOMIAL, CONDITIONAL, COX, SQUARED
from bestsubset.losses.objective import Loss
from bestsubset.tables.labelled import is_non_answer

_FEW_CLASSES = 20  # more different texts than this are numbers with a fault, or names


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
        response = with_trials(self._with_two_values_as_classes(response))
        if self._events is not None:
            name = part.label if part.event else f"Surv({part.label}, {self._event_name})"
            response = replace(response, name=name, events=self._events[rows], is_transformed=False)
        elif self._strata is not None:
            check_can_be_conditioned(response, what)
        check_support(response, what)
        response.loss.check_response(response.y, what)
        check_varies(response, what, intercept)
        response = replace(response, notes=tuple(family_notes(response, self._asked)))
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
        raise InputError("The {} family takes no strata. {}", loss and loss.family, FIXED_EFFECTS)
    return BINOMIAL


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
