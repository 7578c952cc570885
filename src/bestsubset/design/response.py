"""What a response is: numbers or two classes, and whether its family can take it."""

import numpy as np
import pandas as pd

from bestsubset.design.frame.columns import (
    Factor,
    as_factor,
    distinct,
    label,
    merge_spellings,
    read_quantity,
)
from bestsubset.errors import InputError, Message, capital, listed, quoted
from bestsubset.keywords import unknown
from bestsubset.linalg.observations import Floats, Ints
from bestsubset.losses import BINOMIAL, POISSON, SQUARED
from bestsubset.losses.objective import Loss

_FEW_CLASSES = 20  # more different texts than this are numbers with a fault, or names
_LOW_COUNT = 10  # with a mean above this, least squares is a usual choice for counts


def read_levels(column: pd.Series, name: str, declared: bool, notes: list[str]) -> Factor:
    ordered = isinstance(column.dtype, pd.CategoricalDtype)
    factor = as_factor(*distinct(column, name), ordered).on_rows(slice(None))
    return merge_spellings(factor, name, declared or ordered, notes)


def check_level(level: str, factor: Factor, name: str) -> str:
    if level not in factor.levels:
        raise unknown(level, factor.levels, f"level of {quoted(name)} called")
    return level


def indicator(factor: Factor, level: str, name: str) -> Floats:
    code = factor.levels.index(check_level(level, factor, name))
    return np.where(factor.codes < 0, np.nan, factor.codes == code)


def read_response(
    column: pd.Series,
    name: str,
    loss: Loss | None,
    declared: bool,
    reference: object,
    notes: list[str],
) -> tuple[Floats, tuple[str, ...]]:
    """Its numbers; and its two classes, the event last, if it is text or `declared` a factor."""
    what, takes_classes = f"the response {quoted(name)}", loss in (None, BINOMIAL)
    if declared and not takes_classes:
        raise InputError("{} can be a factor only with `family='binomial'`.", capital(what))
    two_categories = isinstance(column.dtype, pd.CategoricalDtype) and column.nunique() == 2
    if not declared and not (two_categories and takes_classes):
        try:
            return read_quantity(column, what, notes), ()
        except InputError as error:
            texts = [label(value) for value in distinct(column, name)[1]]
            numbers = np.isfinite(pd.to_numeric(texts, errors="coerce")).sum()
            if numbers > 1 or (len(texts) > _FEW_CLASSES and loss != BINOMIAL):
                raise
            if not takes_classes:
                hint = Message(" Two classes need `family='binomial'`.") if len(texts) == 2 else ""
                raise InputError("{}{}", error, hint) from None
    factor = read_levels(column, name, declared, notes)
    classes = factor.levels
    if len(classes) > 2:
        raise InputError(
            f"{capital(what)} has {len(classes):,} classes ({listed(classes)}), and logistic "
            "regression takes two. To set one against the rest, write the formula's response as "
            f"I({name if name.isidentifier() else f'`{name}`'} == {quoted(classes[0])})."
        )
    if len(classes) < 2:
        held = f"only one class, {quoted(classes[0])}" if classes else "no values"
        raise InputError(f"{capital(what)} has {held}, so there is nothing to explain.")
    if reference is not None:
        first = check_level(label(reference), factor, name)
        classes = classes if first == classes[0] else classes[::-1]
    return indicator(factor, classes[1], name), classes


def check_response(
    y: Floats, weights: Floats | None, loss: Loss, what: str, row_numbers: Ints
) -> None:
    """Refuse values that the family cannot have."""

    def first(wrong: np.ndarray) -> str:
        return f"row {row_numbers[wrong.argmax()] + 1:,} has {y[wrong.argmax()]:g}"

    if loss == POISSON and (y < 0).any():
        raise InputError(f"{capital(what)} cannot be negative, as it is a count: {first(y < 0)}.")
    if loss != BINOMIAL:
        return
    if (outside := (y < 0) | (y > 1)).any():
        remedy = Message("For counts of successes, give their share, and the trials as `weights`.")
        if len(np.unique(y)) == 2:
            remedy = Message("To take its two values as classes, name it in `factors`.")
        raise InputError(
            "With `family='binomial'`, {} must lie between 0 and 1, but {}. {}",
            *(what, first(outside), remedy),
        )
    if weights is None and (between := (y > 0) & (y < 1)).any():
        raise InputError(
            "{} is a proportion ({}), so give each row's number of trials as `weights`.",
            *(capital(what), first(between)),
        )


def family_notes(y: Floats, weights: Floats | None, asked: Loss | None, loss: Loss) -> list[str]:
    """Where the response suggests another family than the one in use."""
    whole = bool((y == np.rint(y)).all())
    if loss == POISSON and not whole and weights is None:
        return ["The response is not all whole numbers, so the Poisson fit is a quasi-likelihood."]
    if asked is not None or loss != SQUARED or not whole or y.min() < 0:
        return []
    if y.max() == 1:
        return [
            Message(
                "The response is 0 or 1, and is fitted by least squares. For logistic "
                "regression, give `family='binomial'`."
            )
        ]
    if y.min() == 0 or y.mean() < _LOW_COUNT:
        return [
            Message(
                "The response may be a count, and is fitted by least squares. For Poisson "
                "regression, give `family='poisson'`."
            )
        ]
    return []
