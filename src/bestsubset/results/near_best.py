"""A selection with `within`: every model near the best, and whether any may be missing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from bestsubset.report import averaging
from bestsubset.report.canvas import Panels, draw
from bestsubset.results.fit import Fit, Procedure
from bestsubset.results.model_list import ModelList, values_of
from bestsubset.results.records import Record
from bestsubset.results.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FIGURES = ("size", "terms", "coefficients", "objective", "delta", "weight", "status")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NearBestResult(Result):
    """A selection with every model near the best.

    `status` is that of `best`. `complete` says whether the list is proved to lack no model.
    """

    models: Sequence[Fit]
    within: float
    complete: bool
    complete_within: float | None  # no model this near the best is missing; None if none is proved

    @property
    def top(self) -> Sequence[Fit]:
        """Every permitted model within `within` of the best, in order."""
        return self.models

    @property
    def has_weights(self) -> bool:
        return self.best.weight is not None

    @property
    def _is_top_proved(self) -> bool:
        return self.complete

    def made_by(self, procedure: Procedure, **changes: Any) -> Self:
        result = super().made_by(procedure, **changes)
        if isinstance(self.models, ModelList):
            return replace(result, models=replace(self.models, best=result.best))
        return replace(result, models=[result.best, *self.models[1:]])

    def to_frame(self) -> pd.DataFrame:
        """One row for each model of `top`."""
        return self._frame_of(self.top, "delta", "weight")

    def _extras(self) -> Record:
        names = (*_FIGURES, *self.candidates.parameters, str(self.criterion))
        rows = zip(*(values_of(self.top, name) for name in names), strict=True)
        top = [dict(zip(names, row, strict=True)) for row in rows]
        return {"top": top, "average": self.average().figures() if self.has_weights else None}

    document = averaging.describe_near_best

    def pictures(self) -> dict[str, Panels]:
        own = dict[str, Panels]()
        if self.has_weights:
            own["importance"] = [self.plot_importance]
            own["averaged coefficients"] = [self.average().plot_coefficients]
        return own | {"near_best": [self.plot_models]} | super().pictures()

    def plot_importance(self, ax: "Axes | None" = None) -> "Axes":
        """Each term's sum of weights."""
        return self.average().plot(ax)

    def plot_models(self, ax: "Axes | None" = None) -> "Axes":
        """Which terms are in each of the first models of `top`."""
        return draw(averaging.plot_models, self, ax)
