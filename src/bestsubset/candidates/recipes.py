"""How a term's columns are computed from a table's."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from bestsubset.candidates.expressions import (
    Expression,
    Input,
    column_of,
    evaluate,
    inputs_of,
    learn,
    width_of,
)
from bestsubset.errors import InputError
from bestsubset.regression.observations import Floats, Ints
from bestsubset.tables.table import quoted

Factors = tuple[str, ...]  # columns whose levels are crossed
Cell = tuple[str, ...]  # one level of each


class Variables(NamedTuple):
    """What recipes read, for some rows."""

    numbers: Mapping[Any, Floats]  # by `Input`
    # Each row's place among the known cells: -1 where missing, and past the last where unknown.
    cells: Mapping[Factors, Ints]

    def on_rows(self, rows: Ints) -> "Variables":
        return Variables(
            {name: values[rows] for name, values in self.numbers.items()},
            {factors: places[rows] for factors, places in self.cells.items()},
        )


@dataclass(frozen=True)
class Recipe:
    """The product of `numbers`, once for each coded cell of `factors` and zero outside it."""

    columns: tuple[str, ...]
    numbers: tuple[Expression, ...] = ()
    factors: Factors = ()
    coded: tuple[int, ...] = ()  # places among the known cells of `factors`

    @property
    def inputs(self) -> list[Input]:
        return [read for expression in self.numbers for read in inputs_of(expression)]

    @property
    def sources(self) -> list[str]:
        return [*map(column_of, self.inputs), *self.factors]

    @property
    def crossings(self) -> list[Factors]:
        """Those whose known cells it needs."""
        compared = [(read[1],) for read in self.inputs if isinstance(read, tuple)]
        return [self.factors, *compared] if self.factors else [*compared]

    @property
    def width(self) -> int:
        cells = len(self.coded) if self.factors else 1
        return cells * math.prod(map(width_of, self.numbers))

    def learned(self, variables: Variables) -> "Recipe":
        numbers = tuple(learn(expression, variables.numbers) for expression in self.numbers)
        return self if numbers == self.numbers else replace(self, numbers=numbers)

    def product(self, variables: Variables, row_numbers: Sequence[int] | Ints) -> Floats:
        """The numeric part, (rows, k). It is NaN only where a value is missing."""
        rows = len(row_numbers)
        product = np.ones((rows, 1))
        with np.errstate(all="ignore"):
            for order, expression in enumerate(self.numbers):
                values = evaluate(expression, variables.numbers).reshape(rows, width_of(expression))
                if order:
                    values = product[:, :, None] * values[:, None, :]
                product = values.reshape(rows, math.prod(values.shape[1:]))
        if self.numbers and not np.isfinite(product).all():
            sources = {name: variables.numbers[name] for name in self.inputs}
            missing = np.isnan(list(sources.values())).any(axis=0)
            for row in np.flatnonzero(~np.isfinite(product).all(axis=1) & ~missing)[:1]:
                where = ", ".join(
                    f"{read!r} is {values[row]:g}"
                    if isinstance(read, str)
                    else f"{read[1]!r} is {'' if values[row] else 'not '}{read[2]!r}"
                    for read, values in sources.items()
                )
                raise InputError(
                    f"{quoted(self.columns[0])} is not a finite number in row "
                    f"{row_numbers[row] + 1:,}, where {where}"
                )
        return product

    def slots(self, variables: Variables) -> Ints:
        """Each row's place among the coded cells; -1 if its cell has no column, or is missing."""
        cells = variables.cells[self.factors]
        slots = np.full(max(cells.max(initial=0), *self.coded, 0) + 2, -1)
        slots[list(self.coded)] = np.arange(len(self.coded))
        return slots[cells]

    def fill(self, out: Floats, variables: Variables, row_numbers: Sequence[int] | Ints) -> None:
        """Write the term's columns into `out`, which holds zeros."""
        product = self.product(variables, row_numbers)
        if not self.factors:
            out[:] = product
            return
        slots = self.slots(variables)
        rows = np.flatnonzero(slots >= 0)
        for part in range(product.shape[1]):
            out[rows, slots[rows] * product.shape[1] + part] = product[rows, part]
        out[(variables.cells[self.factors] < 0) | np.isnan(product[:, 0])] = np.nan

    def combine(
        self, coefficients: Floats, variables: Variables, rows: int, shares: Floats | None
    ) -> Floats:
        """The term's columns times their coefficients, without forming the columns.

        An unknown cell gets the average of the known ones, weighted by their `shares`.
        """
        product = self.product(variables, range(rows))
        if not self.factors:
            return product @ coefficients
        by_cell = np.append(coefficients, np.zeros(product.shape[1])).reshape(-1, product.shape[1])
        total = np.einsum("ij,ij->i", product, by_cell[self.slots(variables)])
        cells = variables.cells[self.factors]
        if shares is not None:
            average = shares[list(self.coded)] @ by_cell[:-1]
            total = np.where(cells == len(shares), product @ average, total)
        return np.where(cells < 0, np.nan, total)


def has_level(places: Ints, known: tuple[Cell, ...], level: str) -> Floats:
    return np.where(places < 0, np.nan, places == known.index((level,)))
