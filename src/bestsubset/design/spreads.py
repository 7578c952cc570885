"""The standard deviations that put coefficients of different units on one scale."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bestsubset.design.candidate_set import CandidateSet
from bestsubset.design.coding.model_matrix import INTERCEPT
from bestsubset.linalg.observations import Floats
from bestsubset.losses.likelihood import Likelihood

_RATIOS = ("ratio", "ratio_low", "ratio_high")
_RATIOS_PER_SD = ("ratio_per_sd", "ratio_per_sd_low", "ratio_per_sd_high")


def standard_deviations(candidates: CandidateSet, terms: Iterable[str]) -> dict[str, float]:
    """That of each column of these terms, over the cases used.

    Indicators, such as a factor's dummies, are left out: their one step is their natural unit.
    """
    data, layout, found = candidates.data.raw, candidates.layout, {}
    counts = data.multiplicities
    for term in filter(candidates.is_listed, terms):
        span = layout.span(term)
        for name, column in zip(layout.column_names[span], data.x[:, span].T, strict=True):
            above = column - column.min()
            if ((above != 0) & (above != 1)).any():
                squares = np.square(above - np.average(above, weights=counts))
                variance = np.average(squares, weights=counts) * data.cases / (data.cases - 1)
                found[name] = float(np.sqrt(variance))
    return found


def ratios_of(limits: ArrayLike, spreads: ArrayLike) -> dict[str, Floats]:
    """Exponentiate three rows, of estimates and their limits: per unit, and per each spread."""
    with np.errstate(over="ignore"):
        values = [*np.exp(limits), *np.exp(np.multiply(limits, spreads))]
    return dict(zip(_RATIOS + _RATIOS_PER_SD, values, strict=True))


def with_ratios(
    table: pd.DataFrame, candidates: CandidateSet, terms: Iterable[str]
) -> pd.DataFrame:
    """Add the `sd` of these terms' columns to a table of `estimate`, `low` and `high` by column.

    In a family, add the ratios too.
    """
    table = table.assign(sd=pd.Series(standard_deviations(candidates, terms), dtype=float))
    if isinstance(candidates.loss, Likelihood):
        slopes = np.where(table.index != INTERCEPT, table[["estimate", "low", "high"]].T, np.nan)
        table = table.assign(**ratios_of(slopes, table["sd"].to_numpy()))
    return table.rename_axis("column")
