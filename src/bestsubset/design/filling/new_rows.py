"""How one model fills the gaps in new rows, from the columns of its own terms alone.

It holds means, covariances and the shares of levels, from which no row can be worked out.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from bestsubset.design.coding.recipes import (
    Blend,
    Cell,
    Expression,
    Factors,
    Recipe,
    Variables,
    checked,
)
from bestsubset.design.filling.filler import Blank, Columns, Filler, Rows, columns_for, standardise
from bestsubset.design.filling.normal import Normal
from bestsubset.design.frame.columns import Factor
from bestsubset.linalg.observations import Floats

if TYPE_CHECKING:
    from bestsubset.design.coding.coding import Coding

_NEARLY_ALL = 0.99  # of a column's variance
_SINGULAR = 1e-10
_Value = TypeVar("_Value")


@dataclass(frozen=True, eq=False)
class ModelFiller(Filler):
    model: Normal
    # Of the cases, for each known cell.
    shares: Mapping[Factors, Floats] = field(kw_only=True)

    @classmethod
    def of(cls, rows: Rows, coding: "Coding", blanks: Mapping[Factors, Blank]) -> "ModelFiller":
        """Learn a filler that can be saved with the model.

        Covariances with a rare level, or a column that sets one row apart, would reveal rows.
        """
        cells, counts = rows.variables.cells, rows.counts
        blanks = _among(blanks, coding)
        columns = columns_for(rows, coding.recipes.values(), coding.cells, blanks)
        common = {
            key: own
            for key, own in columns.levels.items()
            if len(own) + (key in blanks) == len(np.unique(cells[key]))
        }
        columns = replace(columns, levels=common)
        z = columns.of(rows)
        gaps, centre, scale = standardise(z, counts)
        is_lone = np.square(z).max(axis=0) > _NEARLY_ALL * (counts @ ~gaps - 1)
        z[:, is_lone] = 0
        normal = Normal.learned(z, gaps, counts)
        normal = Normal(normal.mean, normal.covariance + np.diag(is_lone))
        shares = {
            key: np.bincount(cells[key], counts, len(known)) / counts.sum()
            for key, known in coding.cells.items()
        }
        return cls(columns, centre, scale, normal, shares=shares).with_blank_means(rows)

    def restricted(self, coding: "Coding") -> "ModelFiller":
        """Return the filler for the terms of `coding`, which are some of its own."""
        used, every = _expressions(coding), self.columns
        numbers = tuple(each for each in every.numbers if each in used)
        columns = Columns(numbers, _among(every.levels, coding), _among(every.blanks, coding))
        is_kept = np.zeros(every.width, bool)
        for span in (*map(every.spans.get, numbers), *map(every.dummy_spans.get, columns.levels)):
            is_kept[span] = True
        kept = np.flatnonzero(is_kept)
        return ModelFiller(
            columns,
            self.centre[kept],
            self.scale[kept],
            self.model.marginal(kept),
            blank_means=_among(self.blank_means, coding),
            shares=_among(self.shares, coding),
        )

    def blend(self, key: Factors, known: Sequence[Cell], found: Sequence[Factor]) -> Blend:
        """Give a row that lacks a level the shares of the cells that agree with its others."""
        codes = np.column_stack([factor.codes for factor in found])
        lacking = codes.min(axis=1) < 0
        patterns, numbers = np.unique(codes[lacking], axis=0, return_inverse=True)
        chances = np.tile(self.shares[key], (len(patterns), 1))
        for own, factor, levels in zip(patterns.T, found, zip(*known, strict=True), strict=True):
            indices = {level: place for place, level in enumerate(factor.levels)}
            chances *= (own[:, None] < 0) | (own[:, None] == [indices[level] for level in levels])
        chances[~chances.any(axis=1)] = self.shares[key]
        choices = np.full(len(codes), -1)
        choices[lacking] = numbers.ravel()
        return Blend(choices, chances / chances.sum(axis=1, keepdims=True))

    def variances(self, rows: Rows, terms: Sequence[tuple[Recipe, Floats]]) -> Floats:
        """Return what the gaps leave unknown of each row's sum of these terms and coefficients.

        For a product of two gaps, or terms that share a factor, it is to first order.
        """
        gaps, filled = np.isnan(self.columns.of(rows)), self.filled(rows)
        plain = dict(zip(filled.names, filled.block.T, strict=True))
        variables = filled.variables._replace(numbers={**filled.variables.numbers, **plain})
        slopes, of_levels = np.zeros(gaps.shape), np.zeros(len(gaps))
        unknown = self._unknown_levels(rows.variables)
        for recipe, coefficients in terms:
            for expression in recipe.numbers:
                span = self.columns.spans[expression]
                if gaps[:, span].any():
                    slopes[:, span] += _slopes(recipe, coefficients, variables, expression)
            if blend := unknown.get(recipe.factors):
                of_levels += _blend_variances(recipe, coefficients, variables, blend)
        return self.model.variances(np.nan_to_num(slopes) * self.scale, gaps) + of_levels

    def _unknown_levels(self, variables: Variables) -> dict[Factors, Blend]:
        """Return the chances of the cells that rows may be in, a blank row's among them."""
        blends = dict(variables.blends)
        for key, (place, levels) in self.columns.blanks.items():
            shares = self.shares[key] * (np.arange(levels) != place)
            choices = np.where(variables.cells[key] == place, 0, -1)
            blends[key] = Blend(choices, shares[None] / (shares.sum() or 1))
        return blends

    def to_dict(self) -> dict[str, Any]:
        factors = [
            {
                "factors": key,
                "shares": shares.tolist(),
                "dummies": self.columns.levels.get(key),
                "blank": self.columns.blanks[key].place if key in self.columns.blanks else None,
                "blank_means": self.blank_means[key].tolist() if key in self.blank_means else None,
            }
            for key, shares in self.shares.items()
        ]
        return {
            "numbers": self.columns.numbers,
            "factors": factors,
            "centre": self.centre.tolist(),
            "scale": self.scale.tolist(),
            "mean": self.model.mean.tolist(),
            "covariance": self.model.covariance.tolist(),
        }

    @classmethod
    def from_dict(cls, record: Any, coding: "Coding") -> "ModelFiller":
        """Read what `to_dict` wrote. ValueError or TypeError unless it is whole."""
        levels, blanks, means, shares = {}, {}, {}, {}
        for entry in record["factors"]:
            key = tuple(entry["factors"])
            known = range(len(coding.cells[key]))
            shares[key] = _finite(entry["shares"], len(known))
            if entry["dummies"] is not None:
                levels[key] = tuple(map(known.index, entry["dummies"]))
            if entry["blank"] is not None:
                blanks[key] = Blank(known.index(entry["blank"]), len(known))
            if key in levels and key in blanks and entry["blank_means"] is not None:
                means[key] = _finite(entry["blank_means"], len(known))
        columns = Columns(tuple(map(checked, record["numbers"])), levels, blanks)
        if Counter(columns.numbers) != Counter(_expressions(coding)):
            raise ValueError("its filling does not fit its terms")
        centre, scale, mean = (
            _finite(record[n], columns.width) for n in ("centre", "scale", "mean")
        )
        covariance = _finite(record["covariance"], columns.width, columns.width)
        if not (
            np.allclose(covariance, covariance.T)
            and (np.linalg.eigvalsh(covariance) > _SINGULAR).all()
            and shares.keys() == coding.cells.keys()
            and all((own >= 0).all() and np.isclose(own.sum(), 1) for own in shares.values())
        ):
            raise ValueError("its filling has impossible covariances or shares")
        normal = Normal(mean, covariance)
        return cls(columns, centre, scale, normal, blank_means=means, shares=shares)


def _finite(record: Any, *shape: int) -> Floats:
    values = np.array(record, float).reshape(shape)
    if not np.isfinite(values).all():
        raise ValueError("its filling has a number that is not finite")
    return values


def _among(by_factors: Mapping[Factors, _Value], coding: "Coding") -> dict[Factors, _Value]:
    return {key: value for key, value in by_factors.items() if key in coding.cells}


def _slopes(
    recipe: Recipe, coefficients: Floats, variables: Variables, expression: Expression
) -> Floats:
    """Return a term's slope in each column of one of its parts, in which it is linear."""
    rows, width = variables.columns(expression).shape
    slopes = np.empty((rows, width))
    for column, unit in enumerate(np.eye(width)):
        filled = {**variables.filled, expression: np.tile(unit, (rows, 1))}
        own = variables._replace(filled=filled)
        slopes[:, column] = recipe.combine(coefficients, own, range(rows), None)
    return slopes


def _blend_variances(
    recipe: Recipe, coefficients: Floats, variables: Variables, blend: Blend
) -> Floats:
    """Return the variance of a term over the cells that each row may be in."""
    choices, chances = blend
    product = recipe.product(variables, range(len(choices)), predicting=True)
    by_cell = np.zeros((chances.shape[1], product.shape[1]))
    by_cell[list(recipe.coded)] = coefficients.reshape(-1, product.shape[1])
    variances = np.zeros(len(choices))
    for choice, own in enumerate(chances):
        deviations, rows = by_cell - own @ by_cell, choices == choice
        covariance = (deviations.T * own) @ deviations
        variances[rows] = ((product[rows] @ covariance) * product[rows]).sum(axis=1)
    return variances


def _expressions(coding: "Coding") -> set[Expression]:
    return {each for term in coding.terms for each in coding.recipe(term).numbers}
