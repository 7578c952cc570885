"""A term's effect: the prediction as its variables move, with the others at typical values."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from bestsubset.errors import InputError
from bestsubset.keywords import unknown, unused
from bestsubset.linalg.observations import Floats
from bestsubset.linalg.quantiles import case_quantiles, order_statistics
from bestsubset.report.canvas import Panels, draw
from bestsubset.report.effects import effect as draw_effect
from bestsubset.results.uncertainty import Classical

if TYPE_CHECKING:
    from bestsubset.results.fit import Fit

EFFECTS_IN_A_REPORT = 12
_POINTS, _MOST_MARKS = 101, 500
_MOST_LEVELS, _MOST_LINES = 40, 7


class Effect(NamedTuple):
    term: str
    response: str
    variables: pd.DataFrame  # the one along the axis, then any that tells the lines apart
    values: pd.DataFrame  # prediction; for a named model, low and high too
    level: float
    observed: Floats  # for a rug: values of the first variable, if it is a number
    extent: tuple[float, float]  # of the axis for the predictions

    def to_frame(self) -> pd.DataFrame:
        taken = set(self.values)
        renamed = self.variables.rename(columns=lambda name: unused(name, taken))
        return pd.concat([renamed, self.values], axis=1)


def effect_of(fit: Fit, term: str, level: float = 0.95) -> Effect:
    if term not in fit.terms:
        raise unknown(str(term), fit.terms, "selected term")
    model, candidates = fit.predictor, fit.candidates
    table = candidates.variables_of(fit.terms)
    factors = [name for name in table if table[name].dtype.kind != "f"]
    cases = candidates.data.row_frequencies
    known = {name: (own.dropna(), cases[own.notna()]) for name, own in table.items()}
    typical: dict[str, Any] = {
        name: float(case_quantiles(column.to_numpy(), counts, 0.5))
        for name, (column, counts) in known.items()
        if name not in factors
    }
    if factors:  # the commonest combination, which the model is sure to know
        typical |= zip(factors, _commonest(table[factors], cases).to_frame().iloc[0], strict=True)
    sources = dict.fromkeys(model.coding.recipe(term).sources)
    moving = sorted(sources, key=factors.__contains__)[:2]
    steps = [_steps(*known[name], name in factors, place == 0) for place, name in enumerate(moving)]
    grid = pd.MultiIndex.from_product(steps, names=moving).to_frame(index=False)
    rows = pd.DataFrame({**typical, **{name: grid[name] for name in moving}})
    for crossed, cells in model.coding.cells.items():
        rows = rows[pd.MultiIndex.from_frame(rows[list(crossed)]).isin(cells)]
    rows = rows.reset_index(drop=True)
    offset = (
        None
        if candidates.offset is None
        else np.full(len(rows), case_quantiles(candidates.offset, cases, 0.5))
    )
    linear, mean = model.predict(rows, offset=offset, scale="link"), candidates.loss.mean
    baseline = None  # without an intercept, the ratios are to the typical row
    if not candidates.loss.has_intercept:
        baseline = pd.DataFrame(typical, index=[0])
        linear -= model.predict(
            baseline, offset=None if offset is None else offset[:1], scale="link"
        )
    values = pd.DataFrame({"prediction": mean(linear)})
    if fit.has_classical_intervals and isinstance(known_errors := fit.uncertainty, Classical):
        if baseline is not None:
            known_errors = replace(known_errors, centre=model.coding.matrix(baseline)[0])
        errors = known_errors.std_errors(model.coding, rows)
        values["low"], values["high"] = map(mean, known_errors.around(linear, errors, level))
    observed = np.empty(0) if moving[0] in factors else _marks(*known[moving[0]])
    drawn = values.to_numpy()[np.isfinite(values.to_numpy())]
    extent = float(drawn.min(initial=np.inf)), float(drawn.max(initial=-np.inf))
    return Effect(term, model.coding.mean_name, rows[moving], values, level, observed, extent)


def effect_panels(fit: Fit, terms: Iterable[str], most: int) -> dict[str, Panels]:
    """A panel for each of the first of these terms, all on one axis so that effects compare.

    Terms in the same variables, such as x and its square, share one.
    """
    firsts: dict[frozenset[str], str] = {}
    for term in terms:
        firsts.setdefault(frozenset(fit.candidates.coding.recipe(term).sources), term)
    effects = []
    for term in list(firsts.values())[:most]:
        with suppress(InputError):  # such as log(a - b), where b's median exceeds some a
            effects.append(effect_of(fit, term))
    lows, highs = ([each.extent[end] for each in effects] for end in (0, 1))
    extent = min(lows, default=0.0), max(highs, default=0.0)
    return {
        f"{each.term} effect": [partial(draw, draw_effect, each._replace(extent=extent))]
        for each in effects
    }


def _marks(column: pd.Series, cases: Floats) -> Floats:
    """The distinct values or, if those are many, evenly spaced quantiles."""
    if len(distinct := np.unique(column)) <= _MOST_MARKS:
        return distinct
    ranks = np.rint(np.linspace(0, cases.sum() - 1, _MOST_MARKS))
    return order_statistics(column.to_numpy(), cases, ranks)


def _commonest(factors: pd.DataFrame, cases: Floats) -> pd.Index:
    """The combinations of levels, with those of the most cases first."""
    totals = (
        pd.Series(cases).groupby([column for _, column in factors.items()], observed=True).sum()
    )
    return totals.sort_values(ascending=False, kind="stable").index


def _steps(column: pd.Series, cases: Floats, is_factor: bool, along_the_axis: bool) -> Any:
    if is_factor:
        common = _commonest(column.to_frame(), cases)[
            : _MOST_LEVELS if along_the_axis else _MOST_LINES
        ]
        return [level for level in column.cat.categories if level in common]
    if column.nunique() <= 3:
        return np.unique(column)
    if along_the_axis:
        return np.linspace(column.min(), column.max(), _POINTS)
    ranks = np.rint((cases.sum() - 1) * np.array([0.1, 0.5, 0.9]))
    return np.unique(order_statistics(column.to_numpy(), cases, ranks))
