"""Verified models, kept as a table. A `Fit` is made from a row when it is read."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, overload

import numpy as np

from bestsubset.design.candidate_set import CandidateSet
from bestsubset.fitting.table import INTERCEPT_COLUMN, FitTable
from bestsubset.linalg.compression import compress
from bestsubset.linalg.observations import Floats, Ints
from bestsubset.losses.family import Family
from bestsubset.results.fit import Fit
from bestsubset.results.records import Record
from bestsubset.search.problem import Support

_SHARED_COLUMNS = 256  # up to these, one factorisation of the rows serves all models
_READ_AT_A_TIME = 64


def table_of(fits: Sequence[Fit], variances: Sequence[Floats]) -> FitTable:
    """The reverse of reading a `ModelList`: these models as the rows of a table."""
    candidates, parts = fits[0].candidates, [fit.linear_parts() for fit in fits]
    has_effects = isinstance(candidates.loss, Family) and candidates.data.structure.levels
    return FitTable(
        counts=np.array([len(fit.columns) + candidates.data.intercept for fit in fits]),
        deviances=np.array([fit.deviance for fit in fits]),
        ranks=np.array([fit.rank for fit in fits]),
        separated=np.array([bool(fit.separated) for fit in fits]),
        effects=np.array([effects if has_effects else () for _, _, effects in parts], float),
        columns=np.concatenate([numbered(fit.candidates, fit.columns) for fit in fits]),
        coefficients=np.concatenate([candidates.data.with_intercept(*part[:2]) for part in parts]),
        variances=np.concatenate(variances),
    )


def numbered(candidates: CandidateSet, columns: Ints) -> Ints:
    """A model's columns as a `FitTable` lists them."""
    return np.append(INTERCEPT_COLUMN, columns) if candidates.data.intercept else columns


def error_factors(fits: Sequence[Fit], columns: Ints) -> Iterator[tuple[Fit, Floats]]:
    """Each model with its `error_factor`. They have these columns between them."""
    data = fits[0].candidates.data
    shared = compress(data, columns) if len(columns) <= _SHARED_COLUMNS else None
    return ((fit, fit.error_factor(shared or compress(data, fit.columns))) for fit in fits)


def classical_variances(fits: Sequence[Fit]) -> list[Floats]:
    columns = np.unique(np.concatenate([fit.columns for fit in fits]))
    return [np.square(factor).sum(axis=1) for _, factor in error_factors(fits, columns)]


@dataclass(frozen=True, eq=False, repr=False)
class ModelList(Sequence[Fit]):
    """A table of fitted models that reads as a list of `Fit`s."""

    new_fit: Callable[..., Fit]  # it fills in what all models share
    candidates: CandidateSet
    supports: Sequence[Support]
    table: FitTable
    figures: dict[str, Any]  # by field of a `Fit`, an array; not finite where that has None
    # By place, the fields of the models that a row cannot describe, as when columns are aliased.
    irregular: dict[int, Record]
    best: Fit | None = None  # stands for the first model, if given

    def __len__(self) -> int:
        return len(self.supports)

    @overload
    def __getitem__(self, place: int) -> Fit: ...

    @overload
    def __getitem__(self, place: slice) -> list[Fit]: ...

    def __getitem__(self, place: int | slice) -> Fit | list[Fit]:
        indices = range(len(self))[place]
        if not isinstance(indices, range):
            return self.fits([indices])[0] if indices else self.first
        pairs = zip(indices, self.fits(indices), strict=True)
        return [fit if each else self.first for each, fit in pairs]

    def __iter__(self) -> Iterator[Fit]:
        for first in range(0, len(self), _READ_AT_A_TIME):
            yield from self[first : first + _READ_AT_A_TIME]

    @cached_property
    def first(self) -> Fit:
        """The first model: always the same object, since it is a result's `best`."""
        return self.best or self.fits([0])[0]

    def __repr__(self) -> str:
        rest = f", and {len(self) - 1:,} more" if len(self) > 1 else ""
        return f"[{self.first!r}{rest}]"

    def fits(self, indices: Sequence[int]) -> list[Fit]:
        """Make a `Fit` from each of these rows."""
        rows = np.array(indices, np.intp)
        columns = [self._figure(name, rows) for name in self.figures]
        fits = []
        for place, figures in zip(indices, zip(*columns, strict=True), strict=True):
            own = self.irregular.get(place) or self._regular(place)
            fits.append(self.new_fit(**own | dict(zip(self.figures, figures, strict=True))))
        return fits

    def values(self, name: str) -> list[Any]:
        """One attribute of every model, without the cost of a `Fit` for each."""
        indices = range(len(self))
        if name in self.figures:
            return self._figure(name, slice(None))
        if name == "n_coefficients":
            dummies = len(self.candidates.column_names) - self.candidates.data.x.shape[1]
            return (self.table.counts + dummies).tolist()
        if name == "terms":
            return list(map(self._terms, indices))
        if name == "coefficients":
            return list(map(self._coefficients, indices))
        if name == "support":
            return list(self.supports)
        if name in ("not_identifiable", "separated"):
            return [self.irregular.get(place, {}).get(name, []) for place in indices]
        return [getattr(self.first, name)] * len(self)  # one that all models share

    def _figure(self, name: str, rows: Ints | slice) -> list[Any]:
        """One figure of these rows; None where undefined, but for an infinite objective."""
        values = self.figures[name][rows]
        if values.dtype == float and name != "objective":
            return [value if math.isfinite(value) else None for value in values.tolist()]
        return values.tolist()

    def _span(self, place: int) -> slice:
        return slice(self.table.starts[place], self.table.starts[place + 1])

    def _terms(self, place: int) -> list[str]:
        names = self.candidates.terms
        return [names[term] for term in self.supports[place]]

    def _coefficients(self, place: int) -> dict[str, float]:
        values, effects = self.table.coefficients[self._span(place)], self.table.effects[place]
        return self.candidates.named(
            self._columns(place), values, effects if len(effects) else None
        )

    def _columns(self, place: int) -> Ints:
        return self.table.columns[self._span(place)][self.candidates.data.intercept :]

    def _regular(self, place: int) -> Record:
        return {
            "support": tuple(self.supports[place]),
            "columns": self._columns(place),
            "terms": self._terms(place),
            "coefficients": self._coefficients(place),
            "not_identifiable": [],
            "broken_rules": [],
        }


def values_of(fits: Sequence[Fit], name: str) -> list[Any]:
    """One attribute of each model."""
    return fits.values(name) if isinstance(fits, ModelList) else [getattr(f, name) for f in fits]
