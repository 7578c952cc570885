"""How one model fills the gaps in new rows, from the columns of its own terms alone.

It holds means, covariances and the shares of levels, from which no row can be worked out.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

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
from bestsubset.design.filling.filler import Columns, Filler, Rows, columns_for, standardise
from bestsubset.design.filling.normal import Normal
from bestsubset.design.frame.columns import Factor
from bestsubset.linalg.observations import Floats

if TYPE_CHECKING:
    from bestsubset.design.coding.coding import Coding

_NEARLY_ALL = 0.99  # of a column's variance
_SINGULAR = 1e-10


@dataclass(frozen=True, eq=False)
class ModelFiller:
    columns: Columns
    centre: Floats
    scale: Floats
    normal: Normal
    shares: Mapping[Factors, Floats]  # of the cases, for each known cell

    @classmethod
    def learned(cls, rows: Rows, coding: "Coding") -> "ModelFiller":
        """Covariances with a rare level, or a column that sets one row apart, would reveal rows."""
        cells, counts = rows.variables.cells, rows.counts
        columns = columns_for(rows, coding.recipes.values(), coding.cells)
        common = {key: own for key, own in columns.levels.items() if np.isin(cells[key], own).all()}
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
        return cls(columns, centre, scale, normal, shares)

    def restricted(self, coding: "Coding") -> "ModelFiller":
        """Return the filler for the terms of `coding`, which are some of its own."""
        used = _expressions(coding)
        numbers = tuple(each for each in self.columns.numbers if each in used)
        levels = {key: own for key, own in self.columns.levels.items() if key in coding.cells}
        is_kept = np.zeros(self.columns.width, bool)
        for span in (
            *map(self.columns.spans.get, numbers),
            *map(self.columns.dummy_spans.get, levels),
        ):
            is_kept[span] = True
        kept = np.flatnonzero(is_kept)
        return ModelFiller(
            Columns(numbers, levels),
            self.centre[kept],
            self.scale[kept],
            self.normal.marginal(kept),
            {key: self.shares[key] for key in coding.cells},
        )

    def filled(self, rows: Rows) -> Rows:
        """Fill the numbers. The gaps of factors are left to `blend`."""
        return Filler(self.columns, self.centre, self.scale, self.normal).filled(rows)

    def blend(self, key: Factors, known: Sequence[Cell], found: Sequence[Factor]) -> Blend:
        """Give a row that lacks a level the shares of the cells that agree with its others."""
        codes = np.column_stack([factor.codes for factor in found])
        lacking = codes.min(axis=1) < 0
        patterns, numbers = np.unique(codes[lacking], axis=0, return_inverse=True)
        chances = np.tile(self.shares[key], (len(patterns), 1))
        for own, factor, levels in zip(patterns.T, found, zip(*known, strict=True), strict=True):
            places = {level: place for place, level in enumerate(factor.levels)}
            chances *= (own[:, None] < 0) | (own[:, None] == [places[level] for level in levels])
        chances[~chances.any(axis=1)] = self.shares[key]
        choices = np.zeros(len(codes), np.intp)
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
        for recipe, coefficients in terms:
            for expression in recipe.numbers:
                span = self.columns.spans[expression]
                if gaps[:, span].any():
                    slopes[:, span] += _slopes(recipe, coefficients, variables, expression)
            if recipe.factors in variables.blends:
                of_levels += _blend_variances(recipe, coefficients, variables)
        return self.normal.variances(np.nan_to_num(slopes) * self.scale, gaps) + of_levels

    def to_dict(self) -> dict[str, Any]:
        return {
            "numbers": self.columns.numbers,
            "dummies": [{"factors": key, "cells": own} for key, own in self.columns.levels.items()],
            "centre": self.centre.tolist(),
            "scale": self.scale.tolist(),
            "mean": self.normal.mean.tolist(),
            "covariance": self.normal.covariance.tolist(),
            "shares": [{"factors": key, "cells": own.tolist()} for key, own in self.shares.items()],
        }

    @classmethod
    def from_dict(cls, record: Any, coding: "Coding") -> "ModelFiller":
        """Read what `to_dict` wrote. ValueError or TypeError unless it is whole."""
        levels = {tuple(e["factors"]): tuple(map(int, e["cells"])) for e in record["dummies"]}
        shares = {tuple(e["factors"]): np.array(e["cells"], float) for e in record["shares"]}
        columns = Columns(tuple(map(checked, record["numbers"])), levels)
        vectors = np.array([record[name] for name in ("centre", "scale", "mean")], float)
        shapes = {key: (len(known),) for key, known in coding.cells.items()}
        if (
            vectors.shape != (3, columns.width)
            or len(columns.spans) < len(columns.numbers)
            or columns.spans.keys() != _expressions(coding)
            or not levels.keys() <= shapes.keys()
            or {key: own.shape for key, own in shares.items()} != shapes
        ):
            raise ValueError("its filling does not fit its terms")
        covariance = np.array(record["covariance"], float).reshape(columns.width, columns.width)
        if not (
            np.isfinite(vectors).all()
            and np.isfinite(covariance).all()
            and np.allclose(covariance, covariance.T)
            and (np.linalg.eigvalsh(covariance) > _SINGULAR).all()
            and all((own >= 0).all() and np.isclose(own.sum(), 1) for own in shares.values())
        ):
            raise ValueError("its filling has impossible means, covariances or shares")
        return cls(columns, vectors[0], vectors[1], Normal(vectors[2], covariance), shares)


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


def _blend_variances(recipe: Recipe, coefficients: Floats, variables: Variables) -> Floats:
    """Return the variance of a term over the cells that each row may be in."""
    choices, chances = variables.blends[recipe.factors]
    product = recipe.product(variables, range(len(choices)), predicting=True)
    by_cell = np.zeros((chances.shape[1], product.shape[1]))
    by_cell[list(recipe.coded)] = coefficients.reshape(-1, product.shape[1])
    lacking, variances = variables.cells[recipe.factors] < 0, np.zeros(len(choices))
    for choice, own in enumerate(chances):
        deviations, rows = by_cell - own @ by_cell, lacking & (choices == choice)
        covariance = (deviations.T * own) @ deviations
        variances[rows] = ((product[rows] @ covariance) * product[rows]).sum(axis=1)
    return variances


def _expressions(coding: "Coding") -> set[Expression]:
    return {each for term in coding.terms for each in coding.recipe(term).numbers}
