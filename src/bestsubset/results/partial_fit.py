"""A Cox or conditional logistic model, with the figures of its verified refit."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd
from scipy.special import chdtrc, xlogy

from bestsubset.errors import InputError
from bestsubset.fitting.partial import LinearisedPartial
from bestsubset.linalg.compensated import careful_dot
from bestsubset.linalg.least_squares import least_squares
from bestsubset.linalg.observations import Floats
from bestsubset.linalg.quantiles import case_quantiles
from bestsubset.linalg.risk_sets import RiskSets, kaplan_meier
from bestsubset.losses.cox import COX
from bestsubset.losses.partial import PartialLikelihood
from bestsubset.report import plots
from bestsubset.report.canvas import Panels, draw
from bestsubset.results.baseline import Baseline, BaselineHazard, LevelEffects
from bestsubset.results.family_fit import FamilyFit
from bestsubset.results.predictor import Predictor
from bestsubset.results.records import JointTest, Record, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_RISK_GROUPS = ("low", "middle", "high")
_CURVE_TIMES, _CURVE_ROWS = 200, 2000


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PartialFit(FamilyFit):
    """A model with no intercept, whose `ratios` are hazard ratios, or odds ratios in strata."""

    @property
    def _loss(self) -> PartialLikelihood:
        return cast(PartialLikelihood, self.candidates.loss)

    @property
    def _risk_sets(self) -> RiskSets:
        return self._loss.risk_sets(self.candidates.data)

    def _uncentred_predictor(self) -> Floats:
        """As `predict` gives it for the rows used."""
        raw = self._risk_sets.raw
        return careful_dot(raw.x[:, self.columns], self.linear_parts()[1]) + raw.row_offsets

    @cached_property
    def concordance(self) -> float | None:
        """Harrell's, on the rows used: how often an event has the higher risk of a pair."""
        in_order, pairs = self._loss.concordant_pairs(
            self.candidates.data, self._linear_predictor()
        )
        return in_order / pairs if pairs else None

    @cached_property
    def predictor(self) -> Predictor:
        return replace(super().predictor, baseline=self._baseline())

    def _baseline(self) -> Baseline | None:
        strata = self.candidates.outcome.strata
        if strata is None or not strata.are_forced_levels:
            return None
        return LevelEffects.of(self._risk_sets, strata, self._uncentred_predictor())

    def diagnostics(self) -> dict[str, Floats]:
        """For each row used: its expected events (`fitted`), its martingale and deviance residuals,
        and about its leverage. Also the linear predictor, the event, the weight and the frequency.
        """
        data, linearised = self.candidates.data, cast(LinearisedPartial, self.linearised())
        fitted = np.maximum(linearised.expansion.expected / data.row_weights, 1e-300)
        martingale, leverage = data.y - fitted, linearised.leverages
        sizes = 2 * data.case_weights * (xlogy(data.y, data.y / fitted) + self._no_event(fitted))
        residuals = np.copysign(np.sqrt(sizes.clip(0)), martingale)
        shared = self._diagnostics(fitted, residuals, leverage, self._uncentred_predictor())
        return shared | {"martingale": martingale}

    def _no_event(self, fitted: Floats) -> Floats:
        """The part of half a row's deviance that does not come from its event."""
        controls = 1 - self.candidates.data.y
        return xlogy(controls, controls / np.maximum(1 - fitted, 1e-300))

    def to_statsmodels(self) -> Any:
        raise InputError(
            f"A model of the {self._loss.family} family is not handed to statsmodels. "
            "verify gives its standard errors and tests."
        )

    def to_dict(self) -> Record:
        return super().to_dict() | {"concordance": self.concordance}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CoxFit(PartialFit):
    """A Cox model. `predict(rows, times=...)` gives the chance of surviving past each time."""

    def _baseline(self) -> BaselineHazard:
        strata = self.candidates.outcome.strata
        return BaselineHazard.of(self._risk_sets, strata, self._uncentred_predictor())

    def _no_event(self, fitted: Floats) -> Floats:
        return fitted - self.candidates.data.y

    @cached_property
    def proportional_hazards(self) -> list[JointTest]:
        """Tests that each term's effect, and then all, stay the same over time, as R's cox.zph."""
        candidates, data = self.candidates, self.candidates.data
        is_kept = least_squares(data, self.columns).kept
        if not is_kept.any():
            return []
        slopes = np.array([*(self.refit or self.coefficients).values()])
        predictor = careful_dot(data.x[:, self.columns], slopes) + data.row_offsets
        design = data.x[:, self.columns[is_kept]]
        owners = np.searchsorted(candidates.starts, self.columns[is_kept], side="right") - 1
        tests = COX.proportionality(data, predictor, design / np.abs(design).max(axis=0), owners)
        names = [*(candidates.terms[term] for term in np.unique(owners)), "all terms"]
        scale = self._error_variance
        return [
            {"name": name, "chi2": chi2 / scale, "df": df, "p": float(chdtrc(df, chi2 / scale))}
            for name, (chi2, df) in zip(names, tests, strict=True)
            if df
        ]

    def survival_curves(self) -> pd.DataFrame:
        """Observed (Kaplan–Meier) and predicted survival, in thirds of the rows by their risk."""
        data, times = self.candidates.data, self._risk_sets.row_times
        linear = self._uncentred_predictor()
        baseline = self._baseline().extended()
        strata = np.unique(self._risk_sets.strata, return_inverse=True)[1]
        edges = case_quantiles(linear, data.row_frequencies, np.array([1, 2]) / 3)
        levels, groups = np.unique(np.searchsorted(edges, linear), return_inverse=True)
        names = {1: ("all",), 2: _RISK_GROUPS[::2], 3: _RISK_GROUPS}[len(levels)]
        curves = []
        for group, name in enumerate(names):
            rows = np.flatnonzero(groups == group)
            steps, surviving = kaplan_meier(times[rows], data.y[rows], data.row_weights[rows])
            shown = np.unique(np.linspace(0, len(steps) - 1, _CURVE_TIMES).astype(int))
            rows = rows[:: math.ceil(len(rows) / _CURVE_ROWS)]
            each = baseline.survival(strata[rows], linear[rows], steps[shown])
            curve = {
                "risk": name,
                "time": np.append(0.0, steps[shown]),
                "observed": np.append(1.0, surviving[shown]),
                "predicted": np.append(1.0, np.average(each, 0, data.row_weights[rows])),
            }
            curves.append(pd.DataFrame(curve))
        return pd.concat(curves, ignore_index=True)

    def plot_survival(self, ax: "Axes | None" = None) -> "Axes":
        """Plot `survival_curves`."""
        return draw(plots.survival, self.survival_curves(), ax)

    def own_pictures(self) -> dict[str, Panels]:
        return {"survival": [partial(draw, plots.survival, self.survival_curves())]}

    def to_dict(self) -> Record:
        return super().to_dict() | {"proportional_hazards": plain(self.proportional_hazards)}
