"""What `compare`, `infer`, `stability` and `simulate` return. The fields are the JSON's keys."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, NotRequired, TypedDict

import pandas as pd

from bestsubset.errors import InputError
from bestsubset.linalg.observations import Ints
from bestsubset.losses.objective import Loss
from bestsubset.report import plots
from bestsubset.report import studies as text
from bestsubset.report.canvas import Panels, draw
from bestsubset.results.records import Record, Reported, Tests, entries, versions

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class MethodScore(TypedDict):
    method: str
    error: float
    std_error: float
    difference: float  # from the lowest error, paired by fold
    difference_std_error: float
    auc: NotRequired[float | None]  # these two are of a logistic model, on the held-out rows
    brier: NotRequired[float]
    concordance: NotRequired[float | None]  # of a Cox or conditional model, likewise
    size: int  # this and the rest are of the method's model on all rows
    terms: list[str]
    seconds: float
    deviance: float
    optimum_deviance: float  # of the best subset of that size
    rss: NotRequired[float]  # the same two, in the Gaussian family
    optimum_rss: NotRequired[float]
    excess: float
    optimum_status: str


class TermFrequency(TypedDict):
    name: str
    frequency: float
    std_error: float
    selected: bool  # on all rows


class ModelFrequency(TypedDict):
    terms: list[str]
    frequency: float


class SizeFrequency(TypedDict):
    size: int
    frequency: float


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class StudyResult(Reported):
    _plot: ClassVar[Callable[..., None]]

    options: Record  # keywords to run it again
    notes: list[str]
    table: Sequence[Mapping[str, object]]  # the rows of `to_frame()`

    @property
    def versions(self) -> dict[str, str]:
        return versions("bnb")

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.table)

    def pictures(self) -> dict[str, Panels]:
        return {self._plot.__name__: [partial(draw, type(self)._plot, self)]}

    def to_dict(self) -> Record:
        """What the command prints with --json."""
        return self._record(entries(self, "family_loss", "table", "predictions"), "bnb")

    def plot(self, ax: "Axes | None" = None, **choices: Any) -> "Axes":
        """A simulation's plot takes `measure`, such as "f_score"."""
        if unknown := choices.keys() - ({"measure"} if self.kind == "simulation" else set()):
            raise InputError(f"This plot takes no {min(unknown)}.")
        return self.main_picture()[0](ax, **choices)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TableStudy(StudyResult):
    """A study of the user's own rows."""

    response: str
    rows: dict[str, int]
    candidates: Record  # as `CandidateSet.to_dict()`
    criterion: str | None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison(TableStudy):
    kind = "comparison"

    scheme: str
    loss: str
    methods: list[MethodScore]
    predictions: pd.DataFrame  # of held-out rows: row, fold, observed, and each method's
    skipped: dict[str, str]  # why each of these methods could not take part
    interrupted: bool

    document = text.describe_comparison
    _plot = plots.comparison


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Inference(TableStudy):
    kind = "inference"

    method: str
    terms: list[str]
    status: str
    level: float
    tests: Tests
    inference_rows: Ints
    family_loss: Loss

    document = text.describe_inference
    _plot = plots.intervals


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Stability(TableStudy):
    kind = "stability"

    method: str
    resamples: int
    interrupted: bool
    share_proved: float | None
    selected: list[str]  # on all rows
    terms: list[TermFrequency]
    models: list[ModelFrequency]
    sizes: list[SizeFrequency]

    document = text.describe_stability
    _plot = plots.stability


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Simulation(StudyResult):
    kind = "simulation"

    interrupted: bool
    summary: list[Record]  # the rows of a table of means, with a column for each measure

    document = text.describe_simulation

    def pictures(self) -> dict[str, Panels]:
        parts = text.scenarios(self.summary).values()
        return {
            title: [partial(draw, plots.simulation, rows, measure=key) for rows in parts]
            for key, title in text.MEASURES.items()
        }
