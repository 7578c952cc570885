"""The dictionaries that results hold, and how a result becomes JSON, text and HTML."""

import math
import os
import platform
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from importlib import metadata
from typing import Any, ClassVar, Literal, NotRequired, TypedDict

import numpy as np

from bestsubset.files import FilePath, write_text
from bestsubset.report.canvas import Panels
from bestsubset.report.document import Document

Record = dict[str, Any]

_ALWAYS_USED = ("bestsubset", "numpy", "scipy", "pandas")
_USED_BY_SOLVER = {
    "bnb": ("numba",),
    "highs": ("pyomo", "highspy"),
    "scip": ("pyomo", "pyscipopt"),
    "gurobi": ("pyomo", "gurobipy"),
}


class Tuning(TypedDict):
    size: int
    ridge: NotRequired[float]  # of a subset method
    penalty: NotRequired[float]  # of the lasso, as is the relaxation
    relaxation: NotRequired[float]


class CurvePoint(Tuning):
    error: float
    std_error: float


class Validation(TypedDict):
    scheme: str
    folds: int  # those that were scored
    parameter: Literal["size", "penalty"]
    loss: str
    rule: Literal["minimum", "one_se", "median"]
    share_proved: float | None
    chosen: CurvePoint
    minimum: CurvePoint
    curve: list[CurvePoint]  # the settings that gave a model in every fold, simplest first


class StepRecord(TypedDict):
    step: int
    action: Literal["start", "add", "drop"]
    terms: list[str]
    size: int
    deviance: float
    rss: float | None  # in the Gaussian family, as is `f`
    value: float | None  # of the criterion
    f: float | None
    chi2: float | None  # in the other families
    df: int | None
    p: float | None


class Details(TypedDict, total=False):
    """What only some methods have to tell."""

    validation: Validation
    direction: str
    steps: list[StepRecord]
    penalty: float
    relaxation: float


class CoefficientTest(TypedDict):
    name: str
    estimate: float
    std_error: float | None  # None, like the rest, if the coefficient is not identifiable
    t: NotRequired[float | None]
    df: NotRequired[float | None]  # of t, with a random intercept; None where it is infinite
    z: NotRequired[float | None]  # in place of t, where the dispersion is known
    p: float | None
    low: float | None
    high: float | None
    ratio: NotRequired[float | None]  # exp(estimate): an odds ratio or a rate ratio
    ratio_low: NotRequired[float | None]
    ratio_high: NotRequired[float | None]
    ratio_per_sd: NotRequired[float | None]  # None for an indicator
    ratio_per_sd_low: NotRequired[float | None]
    ratio_per_sd_high: NotRequired[float | None]


class JointTest(TypedDict):
    f: NotRequired[float | None]
    chi2: NotRequired[float | None]  # in place of f and df_residual, in a likelihood-ratio test
    df: int
    df_residual: NotRequired[int]
    p: float | None
    name: NotRequired[str]  # the term that is tested
    against: NotRequired[list[str]]  # the terms of the smaller model


class Tests(TypedDict):
    level: float
    std_errors: str  # classical, robust or clustered; the last two have Wald's joint tests
    coefficients: list[CoefficientTest]
    terms: list[JointTest]
    overall: JointTest | None
    nested: NotRequired[JointTest]
    proportional_hazards: NotRequired[list[JointTest]]  # of Cox's model: each term, and then all
    cases: NotRequired[int]  # if only those with no gap in the terms were tested


def plain(value: Any) -> Any:
    """The value in JSON's types; a number that is not finite becomes None."""
    if isinstance(value, np.ndarray) and value.dtype == float:
        return np.where(np.isfinite(value), value.astype(object), np.array(None)).tolist()
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if hasattr(value, "to_dict"):
        return plain(value.to_dict())
    if hasattr(value, "_asdict"):
        return plain(value._asdict())
    if is_dataclass(value):
        return plain(entries(value))
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else repr(value)


def entries(result: Any, *left_out: str) -> Record:
    """A dataclass's fields by name."""
    return {f.name: getattr(result, f.name) for f in fields(result) if f.name not in left_out}


def versions(solver: str | None = None) -> dict[str, str]:
    """The versions of the packages that a result depends on."""
    packages = _ALWAYS_USED + (_USED_BY_SOLVER.get(solver, ("pyomo",)) if solver else ())
    return {"python": platform.python_version(), **{name: _version(name) for name in packages}}


@cache
def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "unknown"


class Displayed(ABC):
    """Text in a terminal, and tables in a notebook."""

    @abstractmethod
    def to_dict(self) -> Record: ...

    @abstractmethod
    def document(self) -> Document: ...

    def to_text(self, full: bool = False) -> str:
        """Return what `print` shows: about one screen or, with `full`, everything."""
        from bestsubset.report.text import as_text

        return as_text(self.document().shown(full))

    def __str__(self) -> str:
        return self.to_text()

    __repr__ = __str__

    def _repr_html_(self) -> str:
        from bestsubset.report.html import as_table

        return as_table(self.document())


class Reported(Displayed):
    """A result that can also be written as a page with plots."""

    format: ClassVar[int] = 1
    kind: ClassVar[str]

    @abstractmethod
    def pictures(self) -> dict[str, Panels]:
        """The plots that have something to show, the main one first."""

    def main_picture(self) -> Panels:
        return next(iter(self.pictures().values()))

    def report(self, path: FilePath) -> None:
        """Write one self-contained HTML page."""
        from bestsubset.report.html import as_page

        write_text(path, as_page(self))

    def _record(self, own: Record, solver: str | None) -> Record:
        heading = {"format": self.format, "kind": self.kind}
        return plain({**heading, **own, "versions": versions(solver)})
