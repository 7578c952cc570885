"""A long list of models, kept as arrays. A `Fit` is made when it is asked for."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, overload

import numpy as np
from scipy import sparse

from bestsubset.design.candidate_set import CandidateSet
from bestsubset.linalg.compression import compress
from bestsubset.linalg.observations import Floats, Ints
from bestsubset.losses.family import Family
from bestsubset.results.fit import Fit
from bestsubset.search.problem import Support

_SHARED_COLUMNS = 256  # up to these, one factorisation of the rows serves all models


@dataclass(frozen=True, eq=False)
class Equations:
    """Many models' coefficients end to end. Each model's intercept comes first, as column −1.

    They are those on the candidates' `data`, without the dummies of its structure.
    """

    counts: Ints  # by model
    columns: Ints
    coefficients: Floats
    variances: Floats  # had the terms been named in advance; 0 for an aliased column
    effects: Floats  # a row for each model: in a family, those of the design's structure

    @classmethod
    def of(cls, fits: Sequence[Fit], variances: Sequence[Floats]) -> "Equations":
        candidates, parts = fits[0].candidates, [fit.linear_parts() for fit in fits]
        first, has_effects = (
            candidates.data.intercept,
            isinstance(candidates.loss, Family) and candidates.data.structure.levels,
        )
        return cls(
            np.array([len(fit.columns) + first for fit in fits]),
            np.concatenate([numbered(fit.candidates, fit.columns) for fit in fits]),
            np.concatenate([np.append([level] * first, slopes) for level, slopes, _ in parts]),
            np.concatenate(variances),
            np.array([effects if has_effects else () for _, _, effects in parts], float),
        )

    @classmethod
    def joined(cls, parts: Sequence["Equations"]) -> "Equations":
        names = (each.name for each in fields(cls))
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))

    @cached_property
    def ends(self) -> Ints:
        return self.counts.cumsum()

    def taken(self, models: Ints) -> "Equations":
        counts = self.counts[models]
        places = (self.ends[models] - counts.cumsum()).repeat(counts) + np.arange(counts.sum())
        own = self.columns[places], self.coefficients[places], self.variances[places]
        return Equations(counts, *own, self.effects[models])

    @cached_property
    def used(self) -> tuple[Ints, Ints]:
        """The columns that any model has, and each coefficient's place among them."""
        used = np.flatnonzero(np.bincount(self.columns + 1)) - 1
        return used, used.searchsorted(self.columns)

    def matrix(self) -> sparse.csr_array:
        """A row for each model, and a column for each column that any of them has."""
        used, places = self.used
        entries = self.coefficients, places, np.append(0, self.ends)
        return sparse.csr_array(entries, shape=(len(self.counts), len(used)))


def numbered(candidates: CandidateSet, columns: Ints) -> Ints:
    """With −1 in front for the intercept, along the last axis."""
    return np.insert(columns, [0] * candidates.data.intercept, -1, axis=-1)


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
    """Reads as a list of `Fit`s."""

    new_fit: Callable[..., Fit]  # it fills in what all models share
    candidates: CandidateSet
    supports: list[Support]
    equations: Equations
    figures: dict[str, Any]  # by field of a `Fit`, an array; not finite where that has None
    # By place, the models that have aliased, separated or shrunken columns.
    irregular: dict[int, Fit]

    def __len__(self) -> int:
        return len(self.supports)

    @overload
    def __getitem__(self, place: int) -> Fit: ...

    @overload
    def __getitem__(self, place: slice) -> list[Fit]: ...

    def __getitem__(self, place: int | slice) -> Fit | list[Fit]:
        places = range(len(self))[place]
        if isinstance(places, range):
            return [self[each] for each in places]
        return self._fit(places) if places else self.first

    @cached_property
    def first(self) -> Fit:
        """Always the same object, since it is a result's `best`."""
        return self._fit(0)

    def __repr__(self) -> str:
        return f"[{self.first!r}{f', and {len(self) - 1:,} more' * (len(self) > 1)}]"

    def values(self, name: str) -> list[Any]:
        """One attribute of every model, without the cost of a `Fit` for each."""
        if name in self.figures:
            return list(map(_defined, self.figures[name].tolist()))
        if name == "n_coefficients":
            dummies = len(self.candidates.column_names) - self.candidates.data.x.shape[1]
            return (self.equations.counts + dummies).tolist()
        if name in ("terms", "coefficients"):
            return list(map(getattr(self, f"_{name}"), range(len(self))))
        if name == "support":
            return self.supports
        if name in ("not_identifiable", "separated"):
            known = self.irregular
            return [getattr(known[k], name) if k in known else [] for k in range(len(self))]
        return [getattr(self.first, name)] * len(self)

    def _span(self, place: int) -> slice:
        end = self.equations.ends[place]
        return slice(end - self.equations.counts[place], end)

    def _terms(self, place: int) -> list[str]:
        names = self.candidates.terms
        return [names[term] for term in self.supports[place]]

    def _coefficients(self, place: int) -> dict[str, float]:
        values, effects = (
            self.equations.coefficients[self._span(place)],
            self.equations.effects[place],
        )
        return self.candidates.named(
            self._columns(place), values, effects if len(effects) else None
        )

    def _columns(self, place: int) -> Ints:
        return self.equations.columns[self._span(place)][self.candidates.data.intercept :]

    def _fit(self, place: int) -> Fit:
        figures = {name: _defined(values.item(place)) for name, values in self.figures.items()}
        if place in self.irregular:
            return replace(self.irregular[place], **figures)
        return self.new_fit(
            support=self.supports[place],
            columns=self._columns(place),
            terms=self._terms(place),
            coefficients=self._coefficients(place),
            not_identifiable=[],
            broken_rules=[],
            **figures,
        )


def values_of(fits: Sequence[Fit], name: str) -> list[Any]:
    """One attribute of each model."""
    return fits.values(name) if isinstance(fits, ModelList) else [getattr(f, name) for f in fits]


def _defined(value: Any) -> Any:
    return None if isinstance(value, float) and not math.isfinite(value) else value
