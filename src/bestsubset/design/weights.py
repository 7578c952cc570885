"""The kinds of weight: precisions or trials, frequencies, and survey weights."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np
import pandas as pd

from bestsubset.errors import InputError, Message, keyword, quoted
from bestsubset.linalg.observations import Floats, Ints, Observations, WeightKind, are_whole

WEIGHT_KEYWORDS = ("weights", "frequencies", "survey_weights")
MOST_CASES = 10**15  # a double counts them exactly

_WHICH_WEIGHTS = Message(
    "If each is a number of identical cases, give them as `frequencies`. If they are sampling "
    "weights, give them as `survey_weights`."
)


class Subsample(NamedTuple):
    """Some of a candidate set's rows, which may repeat; or, with frequencies, some of its cases."""

    rows: Ints
    frequencies: Floats | None = None  # in place of the rows' own
    copies: Floats | None = None  # how many times a bootstrap drew each of a row's cases

    @property
    def cases(self) -> int:
        return len(self.rows) if self.frequencies is None else int(self.frequencies.sum())


@dataclass(frozen=True, eq=False)
class Weights:
    """A row's weight in the loss is the product of these. None stands for 1 in every row."""

    precision: Floats | None = None  # of one case; for a proportion, its number of trials
    frequencies: Floats | None = None
    survey: Floats | None = None
    are_trials: bool = False
    copies: Floats | None = None  # as in `Subsample`

    @property
    def product(self) -> Floats | None:
        given = [
            each for each in (self.precision, self.frequencies, self.survey) if each is not None
        ]
        return reduce(np.multiply, given) if given else None

    @property
    def kind(self) -> WeightKind:
        if self.survey is not None:
            return "survey"
        return "counts" if self.precision is None or self.are_trials else "precision"

    @property
    def are_ambiguous(self) -> bool:
        """Whether the only weights are whole numbers, given as `weights`, that are not trials."""
        if self.precision is None or self.kind != "precision" or self.frequencies is not None:
            return False
        return are_whole(self.precision) and bool((self.precision != 1).any())

    def on_rows(self, part: Subsample) -> "Weights":
        def own(values: Floats | None) -> Floats | None:
            return None if values is None else values[part.rows]

        return Weights(
            own(self.precision),
            own(self.frequencies) if part.frequencies is None else part.frequencies,
            own(self.survey),
            self.are_trials,
            own(self.copies) if part.copies is None else part.copies,
        )

    def normalised(self) -> "Weights":
        """With survey weights that average 1 over the cases, as in R's svyglm."""
        if self.survey is None:
            return self
        return replace(self, survey=self.survey / np.average(self.survey, weights=self.frequencies))


def check_values(values: Floats, option: str) -> None:
    """Refuse negative weights, and frequencies that do not count cases."""
    if (is_negative := values < 0).any():
        row = int(is_negative.argmax())
        raise InputError(
            "{} cannot be negative, but row {:,} has {:g}.", keyword(option), row + 1, values[row]
        )
    if option != "frequencies":
        return
    if (is_fraction := np.isfinite(values) & (values != np.rint(values))).any():
        row = int(is_fraction.argmax())
        raise InputError(
            "`frequencies` count cases, so they must be whole numbers, but row {:,} has {:g}. "
            "Give sampling weights as `survey_weights`.",
            row + 1,
            values[row],
        )
    if np.nansum(values) > MOST_CASES:
        raise InputError("`frequencies` may add up to {:.0e} cases at most.", MOST_CASES)


def check_meaning(name: str, weights: Weights, data: Observations, is_yes_no: bool) -> None:
    """Refuse `weights` that may well be frequencies, where that would change the answer."""
    if not weights.are_ambiguous:
        return
    remedy = _WHICH_WEIGHTS
    if is_yes_no:
        cause = "the response is a single yes or no in each row"
        if data.risk_sets and data.risk_sets.times is not None:
            cause = "each row is a single time"
    elif _is_tabulated(data):
        cause = "the rows look like the cells of a frequency table"
        remedy += " If they are precisions, divide them by their mean."
    else:
        return
    raise InputError(
        "The weights {} are whole numbers and {}, so the answer depends on what they mean. {}",
        quoted(name),
        cause,
        remedy,
    )


def _is_tabulated(data: Observations) -> bool:
    """Whether responses and sets of predictors both recur, but never together."""
    if len(np.unique(data.y)) > data.rows / 2:
        return False
    table = pd.DataFrame(np.column_stack([data.raw.x, *data.structure.row_labels]))
    patterns = pd.util.hash_pandas_object(table, index=False)
    cells = pd.DataFrame({"pattern": patterns, "y": data.raw.y})
    return patterns.nunique() <= data.rows / 2 and not cells.duplicated().any()
