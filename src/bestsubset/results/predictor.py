"""A model without its data: it predicts, and is saved as JSON that can run no code."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bestsubset.design.coding.coding import Coding, text_levels_of
from bestsubset.design.coding.model_matrix import INTERCEPT
from bestsubset.design.frame.columns import read_quantity
from bestsubset.design.frame.table import Frame
from bestsubset.errors import InputError, quoted
from bestsubset.files import FilePath, read_record, write_text
from bestsubset.keywords import check_choice, check_share
from bestsubset.linalg.observations import Floats
from bestsubset.losses import FAMILIES, SQUARED
from bestsubset.results.baseline import (
    Baseline,
    BaselineHazard,
    LevelEffects,
    check_times,
    read_baseline,
)
from bestsubset.results.group_effects import GroupEffects
from bestsubset.results.records import plain
from bestsubset.results.uncertainty import (
    Classical,
    EventRates,
    Limits,
    Uncertainty,
    check_has_intervals,
    read_uncertainty,
    widened,
)
from bestsubset.tables.table import ReadOptions

_KIND = "bestsubset model"
# A linear model needs no more than format 1, which every version reads. Format 2 adds a link and
# an offset, which a reader of format 1 would leave out of its predictions, and splines and cut().
# Format 3 adds the filling of gaps, a random intercept, and Cox's and the conditional model.
_LINEAR_FORMAT, _FORMAT = 1, 3
_SCALES = ("response", "link", "original", "median")
_LOG_UNITS = {"log": 1.0, "log1p": 1.0, "log2": math.log(2), "log10": math.log(10)}


class Logarithm(NamedTuple):
    """The response is ln(`column` + `shift`) / `unit`."""

    column: str
    unit: float
    shift: float
    smearing: float  # Duan's (1983) ratio of the mean to the plain back-transformation

    @classmethod
    def of(
        cls, response: Any, residuals: Callable[[], Floats], counts: Floats
    ) -> "Logarithm | None":
        """None unless the response's expression is the logarithm of a column plus a number."""
        match response:
            case (function, str(column)):
                shift = 0.0
            case (function, ("+", str(column), float(shift)) | ("+", float(shift), str(column))):
                pass
            case (function, ("-", str(column), float(taken))):
                shift = -taken
            case _:
                return None
        if not (unit := _LOG_UNITS.get(function)):
            return None
        return cls(column, unit, shift + (function == "log1p"), 1.0).smeared(residuals(), counts)

    def smeared(self, residuals: Floats, counts: Floats) -> "Logarithm":
        """For the model with these residuals, or for one model in each column."""
        ratios = counts / counts.sum() @ np.exp(np.minimum(self.unit * residuals, 600))
        return self._replace(smearing=ratios.tolist() if ratios.ndim == 0 else ratios)

    def undone(self, values: Floats, mean: bool = False) -> Floats:
        with np.errstate(over="ignore"):
            return np.exp(self.unit * values) * (self.smearing if mean else 1) - self.shift


@dataclass(frozen=True, eq=False)
class Predictor:
    """A model without its data, as `load` returns it. It predicts new rows."""

    coefficients: dict[str, float]
    coding: Coding = field(repr=False)  # of the selected terms only
    about: Mapping[str, Any] = field(default_factory=dict, repr=False)  # how it was chosen
    logarithm: Logarithm | None = field(default=None, repr=False)
    uncertainty: Uncertainty | None = field(default=None, repr=False)
    weights_name: str | None = field(default=None, repr=False)
    baseline: Baseline | None = field(default=None, repr=False)  # of a partial likelihood
    random: GroupEffects | None = field(default=None, repr=False)

    @property
    def response(self) -> str:
        """What is predicted, with its transformation if it has one."""
        return self.coding.response

    @property
    def mean_name(self) -> str:
        """What `predict` gives by default."""
        if isinstance(self.baseline, LevelEffects):
            return f"P({self.coding.event_name})"
        return self.coding.mean_name

    @property
    def terms(self) -> list[str]:
        return list(self.coding.terms)

    @property
    def family(self) -> str:
        return self.coding.family

    @property
    def theta(self) -> float | None:
        """That of a negative binomial model."""
        return getattr(self.coding.loss, "theta", None)

    @property
    def group_variance(self) -> float | None:
        """That of a random intercept."""
        return None if self.random is None else self.random.variance

    @property
    def text_levels(self) -> dict[str, set[str]]:
        """As its coding's, with the groups of a random intercept."""
        return text_levels_of(self._groups) | self.coding.text_levels

    @property
    def _groups(self) -> dict[str, set[str]]:
        random = self.random
        return {} if random is None or random.name is None else {random.name: set(random.effects)}

    def _frame_of(self, rows: Any) -> Frame:
        if (
            isinstance(rows, pd.Series)
            and rows.index.isin([*self._groups, *self.coding.sources]).any()
        ):
            rows = rows.to_dict()
        return Frame(rows, ReadOptions(levels=self.text_levels), self._groups)

    @property
    def classes(self) -> list[str]:
        """Of a response that was not numbers. Predictions are the probability of the second."""
        return list(self.coding.classes)

    def predict(
        self,
        rows: Any,
        *,
        level: float | None = None,
        offset: Any = None,
        weights: Any = None,
        scale: str = "response",
        times: Any = None,
    ) -> Any:
        """One mean, probability, relative hazard or relative odds for each row.

        A model that was fitted with filling fills a row's gaps from its own terms' columns, and
        widens that row's interval. Any other gives NaN where a value is missing.

        Args:
            rows: Only the columns behind the selected terms and the offset are needed.
            level: Gives a DataFrame of `prediction`, `low` and `high`. Its `attrs["interval"]`
                says which interval that is.
            offset: A vector or a column's name, in place of the model's own.
            weights: For a weighted model's intervals: a number, a vector or a column's name.
            scale: response; link, for the linear predictor; or, for a logged response, original
                (its mean) or median.
            times: For Cox's model. Gives a DataFrame with the chance of surviving past each of
                these times in a column of its own; NaN after the end of the follow-up.
        """
        if times is not None and not isinstance(self.baseline, BaselineHazard):
            raise InputError("`times` are for Cox's model, and this one is {}.", self.family)
        if times is not None and (level is not None or scale != "response"):
            raise InputError.of("Survival at given `times` takes no `level` or `scale`.")
        check_choice("scale", scale, _SCALES)
        logarithm = self.logarithm if scale in ("original", "median") else None
        if scale in ("original", "median") and logarithm is None:
            raise InputError(
                "`scale` must be response or link for this model of {}. {!r} undoes a formula's "
                "log, log2, log10 or log1p of a column, and the model has no record of one.",
                self.response,
                scale,
            )
        linear = self.coding.combine(rows, self._slopes, offset)
        linear += self.coefficients.get(INTERCEPT, 0.0)
        if self.random is not None:
            linear += self.random.at(self._frame_of(rows))
        values = self.on_scale(linear, scale)
        if isinstance(self.baseline, LevelEffects) and scale == "response":
            strata = self.baseline.strata_of(self.coding.frame_of(rows))
            values = self.baseline.probabilities(strata, linear)
        if isinstance(self.baseline, BaselineHazard) and times is not None:
            strata, times = self.baseline.strata_of(self.coding.frame_of(rows)), check_times(times)
            index = rows.index if isinstance(rows, pd.DataFrame) else None
            return pd.DataFrame(self.baseline.survival(strata, linear, times), index, times)
        if level is None:
            if weights is not None:
                raise InputError.of("`weights` change only the intervals, so give a `level`.")
            return values
        level = check_share("level", level)
        on_link = scale == "link" and self.coding.loss.outcome != "numbers"
        with np.errstate(over="ignore", invalid="ignore"):
            limits, meaning = self._limits(rows, linear, weights, level, on_link)
            if (variances := self.gap_variances(rows)).any():
                loss = SQUARED if on_link else self.coding.loss
                limits = widened(limits, loss, linear, variances, level)
        if self.coding.loss.outcome == "counts" and not on_link:  # very far out, 0 meets infinity
            lost = np.isnan(limits[1]) & ~np.isnan(linear) & ~np.isnan(self._weights(rows, weights))
            limits = np.where(lost, 0.0, limits[0]), np.where(lost, np.inf, limits[1])
        low, high = map(logarithm.undone, limits) if logarithm else limits
        index = rows.index if isinstance(rows, pd.DataFrame) else None
        table = pd.DataFrame({"prediction": values, "low": low, "high": high}, index)
        table.attrs["interval"] = f"{100 * level:.10g}% {meaning}"
        return table

    def gap_variances(self, rows: Any) -> Floats:
        """The variance that each row's filled gaps leave in its linear predictor."""
        return self.coding.gap_variances(rows, self._slopes)

    @property
    def _slopes(self) -> Floats:
        return np.array([self.coefficients[name] for name in self.coding.column_names], float)

    def on_scale(self, linear: Floats, scale: str) -> Floats:
        """Linear predictors on one of the scales of `predict`."""
        if self.logarithm and scale in ("original", "median"):
            return self.logarithm.undone(linear, mean=scale == "original")
        return linear if scale == "link" else self.coding.loss.mean(linear)

    def _limits(
        self, rows: Any, linear: Floats, weights: Any, level: float, on_link: bool
    ) -> tuple[Limits, str]:
        known, loss = self.uncertainty, self.coding.loss
        if known is None:
            raise InputError.of(
                "This model was saved without intervals. Save it with `intervals=True`."
            )
        if not on_link:
            check_has_intervals(loss)
        meaning = known.meaning(loss, on_link)
        if on_link and not isinstance(known, Classical):
            raise InputError.of(
                "Held-out errors give no interval for the linear predictor. Leave out `scale`."
            )
        for_a_row = loss.outcome != "classes" and not on_link
        weights = self._weights(rows, weights) if for_a_row else np.ones(len(linear))
        if isinstance(known, EventRates):
            if self.random is not None and (self.random.indices(self._frame_of(rows)) >= 0).any():
                raise InputError(
                    "With a random intercept, a probability has an interval only in a new group. "
                    "Leave {} out of the new rows, or leave out `level`.",
                    quoted(str(self.random.name)),
                )
            return known.limits(loss, linear, level), meaning
        if not isinstance(known, Classical):
            leverages = known.leverage.at(self.coding, rows)
            return known.limits(loss, linear, leverages, weights, level), meaning
        errors = known.std_errors(self.coding, rows)
        if on_link:
            return known.around(linear, errors, level), meaning
        return known.limits(loss, linear, errors, weights, level), meaning

    def _weights(self, rows: Any, given: Any) -> Any:
        if self.weights_name is None:
            if given is not None:
                raise InputError.of("The model was fitted with no `weights`, so it takes none.")
            return 1.0
        frame = self.coding.frame_of(rows)
        if given is None and frame.spelt(given := self.weights_name) not in frame.places:
            raise InputError.of(
                "The model is weighted, so its intervals need the new rows' `weights`."
            )
        if isinstance(given, str):
            series = frame.column(frame.spelt(given))
        else:
            repeated = np.full(frame.rows, given) if isinstance(given, Real) else given
            series = frame.vector(repeated, "the weights")
        weights = read_quantity(series, "the weights", [])
        if (weights <= 0).any():
            raise InputError.of("The new rows' `weights` must be positive.")
        return weights

    def save(self, path: FilePath) -> None:
        if self.coding.loss.unfitted not in FAMILIES.values():
            raise InputError(
                f"A saved model holds no code, so one of your own family {self.family} cannot be "
                "saved. Use its coefficients, or pickle its predictor."
            )
        version = _format_of(self.coding, self.random is not None)
        record = {
            "kind": _KIND,
            "format": version,
            **({} if version == _LINEAR_FORMAT else {"link": self.coding.loss.link_name}),
            "has_intercept": INTERCEPT in self.coefficients,
            "coefficients": self.coefficients,
            "coding": self.coding.to_dict(),
            "about": plain(self.about),
        }
        if self.random:
            record["random"] = plain(self.random)
        if self.baseline:
            record["baseline"] = {"kind": self.baseline.kind, **plain(self.baseline)}
        # A reader that knows nothing of these still predicts correctly.
        if self.logarithm:
            record["logarithm"] = plain(self.logarithm)
        if self.uncertainty:
            record["intervals"] = {"kind": self.uncertainty.kind, **plain(self.uncertainty)}
            record["weights"] = self.weights_name
        write_text(path, json.dumps(record, indent=1, allow_nan=False) + "\n")


def _format_of(coding: Coding, has_random: bool) -> int:
    """Return the first format that can hold the model."""
    if coding.filler or has_random or not coding.loss.has_intercept:
        return 3
    return _LINEAR_FORMAT if coding.is_linear_model and not coding.bases else 2


def load(path: FilePath) -> Predictor:
    """Read a model that `save` wrote."""
    try:
        record = json.loads(read_record(path))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged, or is not a saved model: {error}.") from error
    if not isinstance(record, dict) or record.get("kind") != _KIND:
        raise InputError("{} is not a saved model. Write one with `save()|--save`.", path)
    version = record.get("format")
    if isinstance(version, int) and version > _FORMAT:
        raise InputError(
            f"{path} has format {version}, and this version of bestsubset reads "
            f"formats up to {_FORMAT}. Load it with a newer version."
        )
    try:
        return _from_record(record)
    except KeyError as error:
        raise InputError(f"{path} is damaged: it has no {error}.") from error
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"{path} is damaged: {error}") from error


def _from_record(record: dict[str, Any]) -> Predictor:
    if record["format"] not in range(_LINEAR_FORMAT, _FORMAT + 1):
        raise ValueError(f"{record['format']!r} is not a format number.")
    coding = Coding.from_dict(record["coding"])
    if _format_of(coding, "random" in record) != record["format"]:
        raise ValueError("its family, offset and terms do not fit its format.")
    if record["format"] != _LINEAR_FORMAT and record["link"] != coding.loss.link_name:
        raise ValueError(f"{record['link']!r} is not the link of the {coding.family} family.")
    coefficients = dict(record["coefficients"])
    expected = set(coding.column_names)
    if record["has_intercept"]:
        expected.add(INTERCEPT)
    if set(coefficients) != expected:
        raise ValueError("its coefficients do not match its columns.")
    for name, value in coefficients.items():
        if type(value) not in (int, float) or not math.isfinite(value):
            raise ValueError(f"the coefficient of {name!r} is not a finite number.")
    logarithm = uncertainty = None
    if "logarithm" in record:
        column, *numbers = Logarithm(**record["logarithm"])
        if not all(map(math.isfinite, numbers)):
            raise ValueError("its logarithm has a number that is not finite.")
        logarithm = Logarithm(str(column), *numbers)
    if "intervals" in record:
        uncertainty = read_uncertainty(record["intervals"], coding.loss, coding)
    weights = None if record.get("weights") is None else str(record["weights"])
    baseline = None
    if "baseline" in record or coding.loss.outcome == "times":
        baseline = read_baseline(record["baseline"], coding.loss)
    random = GroupEffects.from_record(record["random"]) if "random" in record else None
    about = dict(record["about"])
    return Predictor(coefficients, coding, about, logarithm, uncertainty, weights, baseline, random)
