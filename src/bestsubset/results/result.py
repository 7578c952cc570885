"""A selection: the chosen model, the path, and what was proved."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import pandas as pd

from bestsubset.design.candidate_set import CandidateSet
from bestsubset.files import FilePath, write_text
from bestsubset.linalg.observations import Floats
from bestsubset.losses.criteria import CRITERIA
from bestsubset.results.fit import Fit
from bestsubset.results.records import Displayed, Record, plain, plot, versions
from bestsubset.search.interface import Status

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TABLE_COLUMNS = ("size", "n_coefficients", "terms", "objective", "bound", "gap", "status")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(Displayed):
    """`best.bound` and `best.gap` are in the criterion's units where a criterion chose `best`."""

    kind: ClassVar[str] = "selection"

    candidates: CandidateSet
    best: Fit
    path: list[Fit]
    # Where terms differ in width: each size's best model once its coefficients are charged for.
    contenders: list[Fit] | None = None
    method: str = "best subset"
    criterion: str | None = None
    chosen_by: Literal["size", "criterion", "path", "cv"] = "size"
    cap: int | None = None  # the largest size searched, if there are more terms than that
    most_coefficients: int | None = None  # where the default BIC was kept to such models
    objective: str = "rss"  # what a model's `objective` is: rss, ridge, bounded or absolute
    solver: str | None = None
    formulation: str | None = None
    interrupted: bool = False
    notes: Sequence[str] = ()
    advice: str | None = None  # what would help, when something is unproved
    seconds: float = 0.0
    nodes: int = 0
    trace: Sequence[Any] = ()  # bound and incumbent over time
    options: Mapping[str, Any] = field(default_factory=dict)  # keywords to run it again
    details: Mapping[str, Any] = field(default_factory=dict)  # a method's own entries of the record

    @property
    def status(self) -> Status:
        return self.best.status

    @property
    def top(self) -> list[Fit]:
        """`best`, then the runners-up that `nbest` asked for."""
        return self.best.top or [self.best]

    def predict(self, rows: Any) -> Floats:
        """By `best`: one value for each row, on the scale of the response as modelled."""
        return self.best.predict(rows)

    def save(self, path: FilePath) -> None:
        """Write `best` as JSON, for `bestsubset.load` and `bestsubset predict`."""
        about = {
            "method": self.method,
            "status": self.status,
            "criterion": self.criterion,
            "rows": self.candidates.data.rows,
            "r2": self.best.r2,
            "options": self.options,
            "versions": versions(self.solver),
        }
        replace(self.best.predictor, about=about).save(path)

    def to_statsmodels(self) -> Any:
        return self.best.to_statsmodels()

    def to_frame(self) -> pd.DataFrame:
        """One row for each model on the path, runners-up included, and for `best`."""
        names = [*_TABLE_COLUMNS, "rss", "r2", *CRITERIA]
        fits = [fit for first in self.path for fit in first.top or [first]]
        if all(fit.terms != self.best.terms for fit in fits):
            # Its bound and gap are to be in the objective's units, as those of the others are.
            own = (fit for fit in self.contenders or () if fit.terms == self.best.terms)
            fits.append(next(own, replace(self.best, bound=None, gap=None)))
            fits.sort(key=lambda fit: fit.size)
        frame = pd.DataFrame([[getattr(fit, n) for n in names] for fit in fits], columns=names)
        return frame.assign(chosen=[fit.terms == self.best.terms for fit in fits])

    def to_dict(self) -> Record:
        """What the command prints with --json."""
        candidates = self.candidates.to_dict(self.options.get("size"), self.cap)
        record = {
            "format": 1,
            "kind": self.kind,
            "method": self.method,
            "status": self.status,
            "interrupted": self.interrupted,
            "solver": self.solver,
            "formulation": self.formulation,
            "criterion": self.criterion,
            "chosen_by": self.chosen_by,
            "cap": self.cap,
            "most_coefficients": self.most_coefficients,
            "response": self.candidates.response,
            "objective": self.objective,
            "rows": candidates["rows"],
            "best": self.best,
            "path": self.path,
            **({"contenders": self.contenders} if self.contenders else {}),
            **({"top": self.top} if self.best.top else {}),
            "notes": self.notes,
            "advice": self.advice,
            **self.details,
            "seconds": self.seconds,
            "nodes": self.nodes,
            "trace": self.trace,
            "options": self.options,
            "versions": versions(self.solver),
        }
        return {**plain(record), "candidates": candidates}

    def report(self, path: FilePath) -> None:
        """Write one self-contained HTML page."""
        from bestsubset.report.html import as_page

        write_text(path, as_page(self.to_dict(), self.best.diagnostics()))

    def plot_criteria(self, ax: "Axes | None" = None) -> "Axes":
        """Criteria against size, with the choice marked."""
        return plot("criteria", self.to_dict(), ax)

    def plot_terms(self, ax: "Axes | None" = None) -> "Axes":
        """Which terms are in each model."""
        return plot("terms", self.to_dict(), ax)

    def plot_search(self, ax: "Axes | None" = None) -> "Axes":
        """Bound and incumbent over time."""
        return plot("search", self.to_dict(), ax)

    def plot_validation(self, ax: "Axes | None" = None) -> "Axes":
        """Validation error against size."""
        return plot("validation", self.to_dict(), ax)

    def plot_residuals(self, ax: "Axes | None" = None) -> "Axes":
        """Residuals against fitted values."""
        return plot("residuals", self.best.diagnostics(), ax)

    def plot_quantiles(self, ax: "Axes | None" = None) -> "Axes":
        """Residuals against normal quantiles."""
        return plot("quantiles", self.best.diagnostics(), ax)
