"""A model without its data: it predicts, and is saved as JSON that can run no code."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bestsubset.design.coding import Coding
from bestsubset.design.model_matrix import INTERCEPT
from bestsubset.errors import InputError
from bestsubset.files import FilePath, read_record, write_text
from bestsubset.linalg.observations import Floats
from bestsubset.losses import FAMILIES
from bestsubset.results.records import plain

_KIND = "bestsubset model"
# A linear model needs no more than format 1, which every version reads. Format 2 adds a link and
# an offset, which a reader of format 1 would leave out of its predictions, and splines and cut().
_LINEAR_FORMAT, _FORMAT = 1, 2


@dataclass(frozen=True, eq=False)
class Predictor:
    coefficients: dict[str, float]
    coding: Coding = field(repr=False)  # of the selected terms only
    about: Mapping[str, Any] = field(default_factory=dict, repr=False)  # how it was chosen

    @property
    def response(self) -> str:
        """What is predicted, with its transformation if it has one."""
        return self.coding.response

    @property
    def terms(self) -> list[str]:
        return list(self.coding.terms)

    @property
    def family(self) -> str:
        return self.coding.family

    @property
    def classes(self) -> list[str]:
        """Of a response that was not numbers. Predictions are the probability of the second."""
        return list(self.coding.classes)

    def predict(self, rows: Any, *, offset: Any = None, scale: str = "response") -> Floats:
        """One mean or probability for each row; NaN where a value is missing.

        Only the columns behind the selected terms and the offset are needed, in any order. A vector
        or a column's name as `offset` takes the place of the model's own. `scale="link"` gives the
        linear predictor.
        """
        if scale not in ("response", "link"):
            raise InputError("`scale` must be response or link, not {!r}.", scale)
        slopes = np.array([self.coefficients[name] for name in self.coding.column_names], float)
        values = self.coding.combine(rows, slopes, offset) + self.coefficients.get(INTERCEPT, 0.0)
        return values if scale == "link" else FAMILIES[self.family].mean(values)

    def save(self, path: FilePath) -> None:
        linked = {"format": _FORMAT, "link": FAMILIES[self.family].link_name}
        record = {
            "kind": _KIND,
            **({"format": _LINEAR_FORMAT} if _fits_format_1(self.coding) else linked),
            "has_intercept": INTERCEPT in self.coefficients,
            "coefficients": self.coefficients,
            "coding": self.coding.to_dict(),
            "about": plain(self.about),
        }
        write_text(path, json.dumps(record, indent=1, allow_nan=False) + "\n")


def _fits_format_1(coding: Coding) -> bool:
    return coding.is_linear_model and not coding.bases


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
    if record["format"] not in (_LINEAR_FORMAT, _FORMAT):
        raise ValueError(f"{record['format']!r} is not a format number.")
    coding = Coding.from_dict(record["coding"])
    if _fits_format_1(coding) != (record["format"] == _LINEAR_FORMAT):
        raise ValueError("its family, offset and terms do not fit its format.")
    if not _fits_format_1(coding) and record["link"] != FAMILIES[coding.family].link_name:
        raise ValueError(f"{record['link']!r} is not the link of the {coding.family} family.")
    coefficients = dict(record["coefficients"])
    if set(coefficients) != {*coding.column_names, *[INTERCEPT] * bool(record["has_intercept"])}:
        raise ValueError("its coefficients do not match its columns.")
    for name, value in coefficients.items():
        if type(value) not in (int, float) or not math.isfinite(value):
            raise ValueError(f"the coefficient of {name!r} is not a finite number.")
    return Predictor(coefficients, coding, dict(record["about"]))
