"""The offset: what is added to the linear predictor with a coefficient of 1."""

from functools import reduce
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from bestsubset.design.coding.recipes import Recipe, Variables, inputs_of, width_of
from bestsubset.design.formula.terms import Part
from bestsubset.design.frame.columns import read_quantity
from bestsubset.design.frame.table import Frame
from bestsubset.errors import InputError, quoted
from bestsubset.linalg.observations import Floats, Ints

if TYPE_CHECKING:
    from bestsubset.design.formula.parser import Formula


class Offset:
    """The sum of the keyword's column, expression or vector, and of a formula's offset(...)."""

    def __init__(self, frame: Frame, given: Any, formula: "Formula | None") -> None:
        parts = _offsets_in(formula) if formula else []
        self._numbers: dict[Any, Floats] = {}
        self._is_vector = False
        if given is not None:
            if parts:
                raise InputError.of("The offset is given twice: as `offset`, and in the formula.")
            parts = self._read_keyword(frame, given)
        self.name = " + ".join(part.label for part in parts) or None
        self.columns: list[str] = []  # of the table
        self._expressions = [part.expression for part in parts]
        if self._is_vector:
            return
        for part in parts:
            for read in inputs_of(part.expression):
                if not isinstance(read, str) or width_of(part.expression) > 1:
                    raise InputError(f"The offset {quoted(part.label)} must be one numeric column.")
                what = f"the offset {quoted(read)}"
                frame.use_codes(read)
                self._numbers[read] = read_quantity(frame.column(read), what, frame.notes)
                self.columns.append(read)

    def on_rows(
        self, rows: Ints, frequencies: Floats | None
    ) -> tuple[Floats | None, Recipe | None]:
        """Its values; and how new rows supply it, unless it was a vector."""
        if self.name is None:
            return None, None
        total = reduce(lambda left, right: ("+", left, right), self._expressions)
        variables = Variables(self._numbers, {}, frequencies).on_rows(rows)
        recipe = Recipe((self.name,), (total,)).learned(variables)
        values = recipe.product(variables, rows)[:, 0]
        if (gaps := np.isnan(values)).any():
            raise InputError(
                f"The offset {quoted(self.name)} is missing in {gaps.sum():,} of the rows (the "
                f"first is row {rows[gaps.argmax()] + 1:,}). Fill it in, or drop those rows."
            )
        return values, None if self._is_vector else recipe

    def _read_keyword(self, frame: Frame, given: Any) -> list[Part]:
        if isinstance(given, str) and given not in frame.places and "(" in given:
            from bestsubset.design.formula.parser import Formula

            return _offsets_in(Formula(f"~ offset({given})", frame.place))
        if isinstance(given, str | Integral):
            return [Part(str(given), str(given))]
        series = frame.vector(given, "the offset")
        name = str(series.name)
        if name not in frame.places or not np.array_equal(frame.column(name), series):
            name, self._is_vector = "offset", True
            self._numbers[name] = read_quantity(series, "the offset", frame.notes)
        return [Part(name, name)]


def _offsets_in(formula: "Formula") -> list[Part]:
    if not formula.mentions("offset"):
        return []
    found = [parts for parts in formula.expand(["."])[0] if any(part.is_offset for part in parts)]
    if any(len(parts) > 1 for parts in found):
        raise InputError(
            "An offset cannot be part of an interaction: add it to the formula with +."
        )
    return [part._replace(label=part.label.partition("(")[2][:-1].strip()) for (part,) in found]
