"""How a term's columns are computed from a table's, as plain data that can run no code.

An expression is a column's name, a number, or a tuple of a function's name and its arguments.
What a function learned from the rows, such as a mean, follows as further numbers.
("is", column, level) is 1 where a factor has that level, and 0 elsewhere.
A recipe multiplies expressions, and spreads the product over the cells of factors.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from bestsubset.design.coding.splines import CODED_BASES, MOST_DEGREE, Intervals, basis_of, restated
from bestsubset.errors import InputError, quoted
from bestsubset.linalg.observations import Flags, Floats, Ints

Expression = str | float | tuple[Any, ...]
Input = str | tuple[Any, ...]  # what is read from the rows: a numeric column, or an "is"
Factors = tuple[str, ...]  # columns whose levels are crossed
Cell = tuple[str, ...]  # one level of each

MOST_DEPTH = 100


def _flag(compare: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, b: np.where(np.isnan(a + b), np.nan, compare(a, b))


_POWERS_AND_LOGS = ("log", "log2", "log10", "log1p", "exp", "expm1", "sqrt", "cbrt", "square")
_TRIGONOMETRIC = ("sin", "cos", "tan", "tanh", "arcsin", "arctan", "arcsinh")
UNARY: dict[str, Callable[..., Any]] = {
    name: getattr(np, name)
    for name in (*_POWERS_AND_LOGS, "abs", "sign", "floor", "ceil", *_TRIGONOMETRIC)
}
COMPARISONS = {
    "<": _flag(np.less),
    "<=": _flag(np.less_equal),
    ">": _flag(np.greater),
    ">=": _flag(np.greater_equal),
    "==": _flag(np.equal),
    "!=": _flag(np.not_equal),
}
BINARY: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "**": np.power,
    "%": np.mod,
    "minimum": np.minimum,
    "maximum": np.maximum,
    **COMPARISONS,
}
_LEARNING = ("center", "scale", "poly", *CODED_BASES)


def evaluate(expression: Expression, numbers: Mapping[Any, Floats]) -> Any:
    """Compute a value for each row; polynomials, splines and intervals give (rows, columns)."""
    if isinstance(expression, str):
        return numbers[expression]
    if not isinstance(expression, tuple):
        return expression
    function, *arguments = expression
    if function == "is":
        return numbers[expression]
    x, *rest = (evaluate(argument, numbers) for argument in arguments)
    with np.errstate(all="ignore"):
        if basis := basis_of(expression):
            return basis.columns(x)
        if function == "center":
            return x - rest[0]
        if function == "scale":
            return (x - rest[0]) / rest[1]
        if function == "powers":
            return x[:, None] ** np.arange(1, int(rest[0]) + 1)
        if function == "poly":
            return _orthogonal(x, rest)
        return (UNARY.get(function) or BINARY[function])(x, *rest)


def learn(expression: Expression, variables: "Variables") -> Expression:
    """Return the expression with its means, scales, polynomials and knots from these rows."""
    if not isinstance(expression, tuple):
        return expression
    function, inner, *rest = expression
    inner = learn(inner, variables)
    if function not in _LEARNING:
        return (function, inner, *(learn(argument, variables) for argument in rest))
    x = evaluate(inner, variables.numbers)
    counts = np.ones(len(x)) if variables.frequencies is None else variables.frequencies
    # Rows that are not finite are reported when the term is computed.
    x, counts = x[np.isfinite(x)], counts[np.isfinite(x)]
    if len(x) < 2:
        return (function, inner, *rest)
    if basis := basis_of(expression):
        return restated((function, inner), basis.learned(x, counts))
    if function == "poly":
        _orthogonal(x, rest, counts)
        return (function, inner, *rest)
    mean = float(np.average(x, weights=counts))
    spread = math.sqrt(counts @ np.square(x - mean) / (counts.sum() - 1))
    return (function, inner, *(mean, spread or 1.0)[: len(rest)])


def inputs_of(expression: Expression) -> list[Input]:
    if isinstance(expression, tuple) and expression[0] != "is":
        return [read for argument in expression[1:] for read in inputs_of(argument)]
    return [expression] if isinstance(expression, str | tuple) else []


def columns_of(expression: Expression) -> list[str]:
    if isinstance(expression, str):
        return [expression]
    return [read if isinstance(read, str) else read[1] for read in inputs_of(expression)]


def is_comparison(expression: Expression) -> bool:
    match expression:
        case ("is", *_) | ("-", 1.0, ("is", *_)):
            return True
    return isinstance(expression, tuple) and expression[0] in COMPARISONS


def outside_breaks(expression: Expression, numbers: Mapping[Any, Floats]) -> Flags | bool:
    """Mark the rows that cut() puts in no interval."""
    if isinstance(expression, tuple) and isinstance(basis := basis_of(expression), Intervals):
        return basis.outside(evaluate(expression[1], numbers))
    return False


def width_of(expression: Expression) -> int:
    if not isinstance(expression, tuple):
        return 1
    if basis := basis_of(expression):
        return basis.width
    if expression[0] in ("poly", "powers"):
        return int(expression[2]) if expression[0] == "powers" else len(expression) // 2 - 1
    return 1


def checked(record: Any, depth: int = 0) -> Expression:
    """Make an expression from plain data. Raises ValueError unless `evaluate` can take it."""
    if isinstance(record, str):
        return record
    if isinstance(record, int | float) and math.isfinite(record) and depth:
        return float(record)
    if not isinstance(record, list | tuple) or len(record) < 2:
        raise ValueError(f"{record!r} is not an expression")
    if depth > MOST_DEPTH:
        raise ValueError(f"an expression may be nested {MOST_DEPTH} deep at most")
    function = record[0]
    expression = (function, *(checked(argument, depth + 1) for argument in record[1:]))
    extra = len(expression) - 2
    if function in UNARY or function in BINARY:
        fits = extra == (function in BINARY)
    elif function == "is":
        fits = extra == 1 and all(isinstance(text, str) for text in expression)
    elif not all(isinstance(number, float) for number in expression[2:]):
        fits = False
    elif depth and function in ("poly", "powers", *CODED_BASES):
        name = function.replace("powers", "poly")
        raise ValueError(f"{name}() gives several columns, so it cannot be inside a function")
    elif function in CODED_BASES:
        fits = extra >= 6 and CODED_BASES[function].of(function, record[2:]).is_valid
    elif function in ("poly", "powers"):
        fits = (extra % 2 == 1 if function == "poly" else extra == 1) and (
            1 <= width_of(expression) <= MOST_DEGREE
        )
    else:
        fits = {"center": 1, "scale": 2}.get(function) == extra
    if not fits:
        raise ValueError(f"{function!r} with {extra + 1} arguments is not a known function")
    if (not depth or function in _LEARNING) and not columns_of(expression):
        raise ValueError("it uses no column")
    return expression


def _orthogonal(x: Floats, constants: list[float], counts: Floats | None = None) -> Floats:
    """Orthonormal polynomials: n[k+1] p[k+1] = (x − a[k]) p[k] − n[k] p[k−1], with p[0] = 1/n[0].

    `constants` is n[0], a[0], n[1], a[1], ..., and is learned if the rows' `counts` are given.
    A degree that the rows cannot support has n = 0, and a column of zeros.
    """
    if counts is not None:
        constants[0] = math.sqrt(counts.sum())
    before, current = np.zeros_like(x), np.ones_like(x) / constants[0]
    columns = []
    for place in range(1, len(constants), 2):
        if counts is not None:
            constants[place] = float((counts * x) @ current**2)
        raised = (x - constants[place]) * current
        following = raised - constants[place - 1] * before
        if counts is not None:
            length = math.sqrt(counts @ following**2)
            constants[place + 1] = length if length > 1e-9 * math.sqrt(counts @ raised**2) else 0.0
        before, current = current, following / (constants[place + 1] or np.inf)
        columns.append(current)
    return np.column_stack(columns)


class Blend(NamedTuple):
    """What stands in for the cell of a row whose level is unknown."""

    choices: Ints  # each row's place in `chances`; -1 where its own cell stands
    chances: Floats  # (blends, known cells)


class Variables(NamedTuple):
    """What recipes read, for some rows."""

    numbers: Mapping[Any, Floats]  # by `Input`
    # Each row's place among the known cells: -1 where missing, and past the last where unknown.
    cells: Mapping[Factors, Ints]
    frequencies: Floats | None = None  # means, scales and knots are those of the cases
    # The columns of expressions that had gaps, with those filled.
    filled: Mapping[Expression, Floats] = {}
    blends: Mapping[Factors, Blend] = {}

    def on_rows(self, rows: Ints | slice) -> "Variables":
        return Variables(
            {name: values[rows] for name, values in self.numbers.items()},
            {factors: indices[rows] for factors, indices in self.cells.items()},
            None if self.frequencies is None else self.frequencies[rows],
            {expression: values[rows] for expression, values in self.filled.items()},
            {key: own._replace(choices=own.choices[rows]) for key, own in self.blends.items()},
        )

    def columns(self, expression: Expression) -> Floats:
        """Compute an expression as (rows, columns), with whatever was filled."""
        if expression in self.filled:
            return self.filled[expression]
        return evaluate(expression, self.numbers).reshape(-1, width_of(expression))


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
        return [*(name for each in self.numbers for name in columns_of(each)), *self.factors]

    @property
    def crossings(self) -> list[Factors]:
        """The crossed factors whose known cells it needs."""
        compared = [(read[1],) for read in self.inputs if isinstance(read, tuple)]
        return [self.factors, *compared] if self.factors else [*compared]

    @property
    def width(self) -> int:
        cells = len(self.coded) if self.factors else 1
        return cells * self.numeric_width

    @property
    def numeric_width(self) -> int:
        return math.prod(map(width_of, self.numbers))

    def learned(self, variables: Variables) -> "Recipe":
        numbers = tuple(learn(expression, variables) for expression in self.numbers)
        return self if numbers == self.numbers else replace(self, numbers=numbers)

    def product(
        self, variables: Variables, row_numbers: Sequence[int] | Ints, predicting: bool = False
    ) -> Floats:
        """Compute the numeric part, (rows, k).

        It is NaN only where a value is missing or, when `predicting`, is in no interval of a cut().
        """
        rows = len(row_numbers)
        product = np.ones((rows, 1))
        with np.errstate(all="ignore"):
            for order, expression in enumerate(self.numbers):
                values = variables.columns(expression)
                if order:
                    values = product[:, :, None] * values[:, None, :]
                product = values.reshape(rows, math.prod(values.shape[1:]))
        if self.numbers and not np.isfinite(product).all():
            sources = {name: variables.numbers[name] for name in self.inputs}
            missing = np.isnan(list(sources.values())).any(axis=0) & (not variables.filled)
            if predicting:
                for expression in self.numbers:
                    missing |= outside_breaks(expression, variables.numbers)
            is_wrong = ~np.isfinite(product).all(axis=1) & ~missing
            if is_wrong.any():
                row = int(is_wrong.argmax())
                where = ", ".join(
                    f"{read!r} is {values[row]:g}"
                    if isinstance(read, str)
                    else f"{read[1]!r} is {'' if values[row] else 'not '}{read[2]!r}"
                    for read, values in sources.items()
                )
                raise InputError(
                    f"{quoted(self.columns[0])} is not a finite number in row "
                    f"{row_numbers[row] + 1:,}, where {where}."
                )
        return product

    def slots(self, variables: Variables) -> Ints:
        """Return each row's place among the coded cells; -1 if it has no column, or is missing."""
        cells = variables.cells[self.factors]
        slots = np.full(max(cells.max(initial=0), *self.coded, 0) + 2, -1)
        slots[list(self.coded)] = np.arange(len(self.coded))
        return slots[cells]

    def fill(
        self,
        out: Floats,
        variables: Variables,
        row_numbers: Sequence[int] | Ints,
        predicting: bool = False,
    ) -> None:
        """Write the term's columns into `out`, which holds zeros."""
        product = self.product(variables, row_numbers, predicting)
        if not self.factors:
            out[:] = product
            return
        slots = self.slots(variables)
        rows = np.flatnonzero(slots >= 0)
        for part in range(product.shape[1]):
            out[rows, slots[rows] * product.shape[1] + part] = product[rows, part]
        if blend := variables.blends.get(self.factors):
            rows = np.flatnonzero(blend.choices >= 0)
            chances = blend.chances[:, self.coded][blend.choices[rows]]
            out[rows] = (chances[:, :, None] * product[rows, None, :]).reshape(-1, out.shape[1])

    def combine(
        self, coefficients: Floats, variables: Variables, rows: range, shares: Floats | None
    ) -> Floats:
        """Multiply the term's columns by their coefficients, without forming the columns.

        An unknown cell gets the average of the known ones, weighted by their `shares`.
        """
        product = self.product(variables, rows, predicting=True)
        if not self.factors:
            return product @ coefficients
        by_cell = np.append(coefficients, np.zeros(product.shape[1])).reshape(-1, product.shape[1])
        total = np.einsum("ij,ij->i", product, by_cell[self.slots(variables)])
        cells = variables.cells[self.factors]
        if shares is not None:
            average = shares[list(self.coded)] @ by_cell[:-1]
            total = np.where(cells == len(shares), product @ average, total)
        if blend := variables.blends.get(self.factors):
            expected = (blend.chances[:, self.coded] @ by_cell[:-1])[blend.choices]
            return np.where(blend.choices < 0, total, np.einsum("ij,ij->i", product, expected))
        return np.where(cells < 0, np.nan, total)


def has_level(indices: Ints, known: tuple[Cell, ...], level: str) -> Floats:
    return np.where(indices < 0, np.nan, indices == known.index((level,)))
