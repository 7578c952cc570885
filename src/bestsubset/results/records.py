"""Plain records: what `to_dict` returns, and strict JSON can hold."""

import math
import os
import platform
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from importlib import metadata
from typing import TYPE_CHECKING, Any, Literal, NotRequired, TypedDict

import numpy as np

Record = dict[str, Any]

_ALWAYS_USED = ("bestsubset", "numpy", "scipy", "pandas")
_USED_BY_SOLVER = {
    "bnb": ("numba",),
    "highs": ("pyomo", "highspy"),
    "scip": ("pyomo", "pyscipopt"),
    "gurobi": ("pyomo", "gurobipy"),
}
if TYPE_CHECKING:
    from matplotlib.axes import Axes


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
    rule: Literal["minimum", "one_se"]
    share_proved: float | None
    chosen: CurvePoint
    minimum: CurvePoint
    curve: list[CurvePoint]  # the settings that gave a model in every fold, simplest first


def plain(value: Any) -> Any:
    """The value in JSON's types; a number that is not finite becomes None."""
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
        return {f.name: plain(getattr(value, f.name)) for f in fields(value)}
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else repr(value)


def versions(solver: str | None = None) -> dict[str, str]:
    """Of the packages that a result depends on."""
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

    def __str__(self) -> str:
        from bestsubset.report.text import as_text

        return as_text(self.to_dict())

    __repr__ = __str__

    def _repr_html_(self) -> str:
        from bestsubset.report.html import as_table

        return as_table(self.to_dict())


def plot(name: str, record: Record, ax: "Axes | None", **choices: Any) -> "Axes":
    from bestsubset.report.plots import draw

    return draw(name, record, ax, **choices)
