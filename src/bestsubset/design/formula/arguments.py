"""The arguments of bs, ns and cut as R users write them, read from a syntax tree and never run."""

import ast
import math
import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bestsubset.design.coding.splines import ENDLESS, MOST_COLUMNS, Quantile, Setting

RANGE = r"(\d+) ?: ?(\d+)"
CONSTANTS = {"T": 1.0, "F": 0.0, "Inf": ENDLESS, "inf": ENDLESS, "np.inf": ENDLESS, "NULL": None}
_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}
_SUMMARIES = {"min": [0.0], "max": [1.0], "range": [0.0, 1.0], "median": [0.5]}
_QUARTILES = [0.0, 0.25, 0.5, 0.75, 1.0]
_MOST_NUMBERS = MOST_COLUMNS + 1

Given = dict[str, ast.expr]


@dataclass(frozen=True)
class Arguments:
    written: Callable[[str], str]  # a formula's text, with its stand-ins undone
    function: Callable[[ast.Call], str]
    expression: Callable[[ast.expr], Any]

    def matched(self, call: ast.Call, names: Sequence[str], ignored: Sequence[str] = ()) -> Given:
        """Match arguments by name, and then by position. Leave out the NULL and the `ignored`."""
        given = {self.written(str(keyword.arg)): keyword.value for keyword in call.keywords}
        given |= dict(zip([name for name in names if name not in given], call.args, strict=False))
        if given.keys() - {*names, *ignored} or len(given) < len(call.args) + len(call.keywords):
            raise ValueError(f"{self.function(call)}() takes {', '.join(names)}, each at most once")
        return {
            name: node
            for name, node in given.items()
            if name not in ignored and (name == "x" or self._text(node) not in ("NULL", "None"))
        }

    def labels(self, node: ast.expr, count: int) -> tuple[str, ...]:
        """Read the labels of a cut's intervals."""
        if self._text(node) in ("FALSE", "False", "F"):
            raise ValueError("labels=FALSE makes the intervals numbers; leave it out for a factor")
        items = self._items(node) or []
        texts = [item.value for item in items if isinstance(item, ast.Constant)]
        if not items or len(texts) < len(items):
            texts = [f"{number:g}" for number in self._numbers(node, "labels")]
        labels = tuple(self.written(str(text)) for text in texts)
        if not len(labels) == len(set(labels)) == count:
            raise ValueError(f"its {count} intervals need {count} different labels")
        return labels

    def setting(self, node: ast.expr, name: str, x: Any) -> Setting:
        """Read an argument's numbers, among which may be quantiles of `x`."""
        if (items := self._items(node)) is not None:
            values: Setting = []
            for item in items:
                values += self.setting(item, name, x)
                _check_count(len(values), name)
            return values
        text = self._text(node) if isinstance(node, ast.Name) else ""
        match node:
            case ast.Constant(int() | float() as number):
                return [min(float(number), ENDLESS)]
            case ast.Name("TRUE" | "FALSE" as flag):
                return [float(flag == "TRUE")]
            case ast.Name() if (constant := CONSTANTS.get(text)) is not None:
                return [constant]
            case ast.Name() if ends := re.fullmatch(RANGE, text):
                return _sequence(name, float(ends[1]), float(ends[2]))
            case ast.UnaryOp(ast.USub(), ast.Name() as operand) if ends := re.fullmatch(
                RANGE, self._text(operand)
            ):  # in R, a sign binds more tightly than the colon
                return _sequence(name, -float(ends[1]), float(ends[2]))
            case ast.UnaryOp(ast.USub(), operand):
                return [-number for number in self._numbers(operand, name)]
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                a, b = (np.array(self._numbers(side, name)) for side in (left, right))
                if 1 not in (len(a), len(b)) and len(a) != len(b):
                    raise ValueError(f"in {name}, the lists of a sum or product differ in length")
                with np.errstate(all="ignore"):
                    if np.isfinite(found := _OPERATORS[type(sign)](a, b)).all():
                        return list(found.tolist())
            case ast.Call() if self.function(node) == "seq":
                return self._seq(node, name)
            case ast.Call() if self.function(node) in ("quantile", *_SUMMARIES):
                return self._quantiles(node, name, x)
        raise ValueError(
            f"write out {name} with numbers, TRUE, FALSE, c(), seq(), or the quantile(), median(), "
            "min(), max() or range() of its own variable"
        )

    def _numbers(self, node: ast.expr, name: str) -> list[float]:
        return [value for value in self.setting(node, name, None) if isinstance(value, float)]

    def _quantiles(self, call: ast.Call, name: str, x: Any) -> Setting:
        function = self.function(call)
        if x is None:
            raise ValueError(f"in {name}, {function}() cannot be inside arithmetic or seq()")
        names = ("x", "probs") if function == "quantile" else ("x",)
        given = self.matched(call, names, ("na.rm", "names"))
        if "x" not in given or self.expression(given["x"]) != x:
            raise ValueError(f"in {name}, {function}() must be of the term's own variable")
        shares = _SUMMARIES.get(function, _QUARTILES)
        if "probs" in given:
            shares = self._numbers(given["probs"], name)
        if not all(0 <= share <= 1 for share in shares):
            raise ValueError("the probs of quantile() must be from 0 to 1")
        return list(map(Quantile, shares))

    def _seq(self, call: ast.Call, name: str) -> Setting:
        given = self.matched(call, ("from", "to", "by", "length.out", "length"))
        values = {key: self._numbers(node, name) for key, node in given.items()}
        if len(values) > 3 or {"from", "to"} - values.keys() or {*map(len, values.values())} != {1}:
            raise ValueError("write seq(from, to), with one number for by or for length.out")
        (first,), (last,) = values["from"], values["to"]
        if count := values.get("length.out") or values.get("length"):
            _check_count(count[0], name)
            return list(np.linspace(first, last, max(math.ceil(count[0]), 0)).tolist())
        return _sequence(name, first, last, *values.get("by", ()))

    def _items(self, node: ast.expr) -> list[ast.expr] | None:
        if isinstance(node, ast.Call) and self.function(node) == "c" and not node.keywords:
            return node.args
        return node.elts if isinstance(node, ast.List | ast.Tuple) else None

    def _text(self, node: ast.expr) -> str:
        return self.written(ast.unparse(node))


def _sequence(name: str, first: float, last: float, step: float | None = None) -> Setting:
    step = math.copysign(1, last - first) if step is None else step
    if not step or (steps := (last - first) / step) < 0:
        raise ValueError("the by of seq() must lead from its first number to its last")
    _check_count(steps, name)
    values = first + step * np.arange(math.floor(steps + 1e-10) + 1)
    return list(values.clip(min(first, last), max(first, last)).tolist())


def _check_count(count: float, name: str) -> None:
    if not count <= _MOST_NUMBERS:
        raise ValueError(f"{name} may have {_MOST_NUMBERS} values at most")
