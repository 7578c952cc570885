"""What repeating a selection on bootstrap samples says of its coefficients and performance."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import pandas as pd

from bestsubset.errors import InputError
from bestsubset.report import bootstrap as shown
from bestsubset.report.canvas import Panels, draw
from bestsubset.results.records import Record, Reported, entries
from bestsubset.search.interface import Default

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from bestsubset.results.result import Result

RESAMPLE_SECONDS: float = Default(5.0)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Bootstrap(Reported):
    """A selection, repeated on bootstrap samples. Print it for a summary.

    Attributes:
        inclusion: By term, the highest first: the share of the resamples that select it.
        coefficients: By column: its `estimate` on all rows; the `median`, `low` and `high` of the
            resamples' coefficients, which are 0 where its term is left out; and its `sd`.
        performance: By measure: `apparent`, on the fitted rows, and `corrected`, for new rows.
        correction: "optimism", or else the folds that gave the corrected figures.
        horizon: In Cox's model, the time to which the Brier score and the curves refer.
        calibration: The observed mean, `apparent` and `corrected`, at each `predicted` mean.
    """

    kind: ClassVar[str] = "bootstrap"

    selection: "Result"
    resamples: int  # those that gave a model
    level: float
    interrupted: bool
    share_proved: float | None  # None for a method that proves nothing
    inclusion: dict[str, float]
    coefficients: pd.DataFrame
    correction: str
    horizon: float | None
    performance: pd.DataFrame
    calibration: pd.DataFrame | None
    notes: list[str]
    options: Record  # keywords to run it again

    def to_frame(self) -> pd.DataFrame:
        """`coefficients`, with the columns' names as a column."""
        return self.coefficients.reset_index()

    def to_dict(self) -> Record:
        """What the command prints with --json."""
        tables = {
            "coefficients": self.coefficients.to_dict("index"),
            "performance": self.performance.to_dict("index"),
            "calibration": None if self.calibration is None else self.calibration.to_dict("list"),
        }
        record = self._record(entries(self, "selection") | tables, self.selection.solver)
        selection = self.selection.to_dict()
        return record | {"candidates": selection["candidates"], "selection": selection}

    document = shown.describe_bootstrap

    def pictures(self) -> dict[str, Panels]:
        own: dict[str, Panels] = {
            "coefficients": [self.plot_coefficients],
            "inclusion": [self.plot_inclusion],
        }
        if self.calibration is not None:
            own["calibration"] = [self.plot_calibration]
        others = self.selection.pictures()
        return own | {name: panels for name, panels in others.items() if name not in own}

    def plot_coefficients(self, ax: "Axes | None" = None) -> "Axes":
        """Each coefficient with its percentiles, per standard deviation of its column."""
        return draw(shown.plot_coefficients, self, ax)

    plot = plot_coefficients

    def plot_inclusion(self, ax: "Axes | None" = None) -> "Axes":
        """How often each term is selected."""
        return draw(shown.plot_inclusion, self, ax)

    def plot_calibration(self, ax: "Axes | None" = None) -> "Axes":
        """Observed against predicted means, apparent and corrected."""
        if self.calibration is None:
            why = "predicts no absolute risks" if self.selection.best.terms else "has no terms"
            raise InputError(f"The model {why}, so it has no calibration curve.")
        return draw(shown.plot_calibration, self, ax)
