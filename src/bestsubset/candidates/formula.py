"""A formula's terms. formulaic parses the text; nothing in it is ever evaluated as Python."""

import ast
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultOperatorResolver
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.algos.tokens_to_ast import tokens_to_ast
from formulaic.parser.types import ASTNode, Operator, Token

from bestsubset.candidates.expressions import MOST_DEGREE, UNARY, Expression, checked
from bestsubset.candidates.factors import label
from bestsubset.candidates.terms import Part
from bestsubset.errors import InputError
from bestsubset.tables.table import quoted

MOST_TERMS = 200_000
MOST_ORDER = 10  # of an interaction

_PIECE = re.compile(
    r"""`(?P<quoted>(?:[^`\\]|\\.)*)`|\bQ\((?P<mark>["'])(?P<called>.*?)(?P=mark)\)"""
    r"""|(?P<text>"[^"]*"|'[^']*')"""
    r"|%in%|[\d.]+[eE][-+]?\d+\b|(?P<word>[\w.]+)(?P<call>\s*\(|\s*=(?!=))?",
    re.DOTALL,
)
_STAND_IN = re.compile(r"\b_(\d+)_\b")
_OPERATORS: dict[Any, str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**", ast.Mod: "%"},
    **{ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="},
}
_FUNCTIONS = (*UNARY, "minimum", "maximum", "center", "scale", "poly", "I", "C")

# Each product of parts, in the order in which it was first written.
Products = dict[frozenset[Any], tuple[Part, ...]]


class RightSide(NamedTuple):
    products: list[tuple[Part, ...]]
    intercept: bool


class Formula:
    """Names give way to stand-ins before parsing, so that no name can be mistaken for syntax."""

    def __init__(self, text: str, check_column: Callable[[str], object]) -> None:
        self.columns: list[str] = []  # every one that is written out
        self._written: list[str] = []
        self._levels: dict[str, str] = {}
        self._names: dict[str, str] = {}
        self._intercept = True
        *left, self._right = _PIECE.sub(self._stand_in, text).split("~")
        for name in self.columns:
            check_column(name)
        if len(left) > 1:
            raise InputError("a formula has one ~, between the response and the terms")
        self.response: Part | None = None
        if left and left[0].strip():
            self.response = self._part(left[0].strip())

    def expand(self, dot: Sequence[str]) -> RightSide:
        """The terms, lower orders first. `dot` has the columns that `.` stands for."""
        try:
            tree = _tree(self._right)
        except FormulaicError as error:
            cause = self._as_written(str(error).splitlines()[0].replace("`sign", "`"))
            raise InputError(f"the formula cannot be read: {cause}") from None
        except AttributeError:  # formulaic's answer to some misplaced brackets
            raise InputError("the formula cannot be read: check its brackets") from None
        if tree is None:
            raise InputError("the formula has no terms after its ~")
        try:
            products = self._expand(tree, dot)
        except RecursionError:
            raise InputError("the formula is nested too deeply") from None
        return RightSide(sorted(products.values(), key=len), self._intercept)

    def _stand_in(self, match: re.Match[str]) -> str:
        word, name = match["word"], match["called"]
        if match["quoted"] is not None:
            name = re.sub(r"\\([`\\])", r"\1", match["quoted"])
        elif word and not match["call"] and word not in ("True", "False", "TRUE", "FALSE"):
            name = None if re.fullmatch(r"\d*\.?\d*", word) else word
        if name is None and not match["text"]:
            return match[0]
        self.columns += [] if name is None else [name]
        stand_in = f"_{len(self._written)}_"
        if name is None:
            self._levels[stand_in] = label(match[0][1:-1])
        else:
            self._names[stand_in] = name
        self._written.append(match[0])
        return stand_in

    def _as_written(self, text: str) -> str:
        return _STAND_IN.sub(lambda match: self._written[int(match[1])], text)

    def _expand(self, node: Any, dot: Sequence[str], adding: bool = True) -> Products:
        # A long sum is a deep tree, so its spine is walked in a loop.
        steps = []
        while isinstance(node, ASTNode) and len(arguments := list(node.args)) == 2:
            steps.append((node.operator.symbol, arguments[1]))
            node = arguments[0]
        products = self._leaf(node, dot, adding)
        for symbol, right in reversed(steps):
            if symbol in ("**", "^"):
                products = _power(products, right)
            else:
                others = self._expand(right, dot, adding != (symbol == "-"))
                products = _combine(symbol, products, others)
            _check_count(len(products))
        return products

    def _leaf(self, node: Any, dot: Sequence[str], adding: bool) -> Products:
        if isinstance(node, ASTNode):
            if node.operator.symbol == ".":
                return {_key([Part(name, name)]): (Part(name, name),) for name in dot}
            plus = node.operator.symbol == "sign+"
            products = self._expand(next(iter(node.args)), dot, adding == plus)
            return products if plus else {}
        if node.token in ("0", "1"):  # as in R, these are no terms, and the last one decides
            self._intercept = adding == (node.token == "1")
            return {}
        text = f"{{{node.token}}}" if node.source[node.source_start] == "{" else node.token
        part = self._part(text)
        return {_key([part]): (part,)}

    def _part(self, text: str) -> Part:
        if text in self._names:
            return Part(self._names[text], self._names[text])
        label = " ".join(self._as_written(text).split())
        try:
            source = " ".join(text.strip("{}").replace("^", "**").split())
            source = source.replace("as.factor", "factor")
            node = ast.parse(source, mode="eval").body
            if isinstance(node, ast.Call) and ast.unparse(node.func) in ("C", "factor"):
                if len(node.args) != 1 or node.keywords or not isinstance(node.args[0], ast.Name):
                    raise ValueError("C() takes one column; `reference` sets its reference level")
                return Part(label, self._expression(node.args[0]), categorical=True)
            return Part(label, checked(self._expression(node)))
        except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError) as error:
            cause = self._as_written(str(getattr(error, "msg", error))) or "it is too deeply nested"
            raise InputError(f"{quoted(label)} cannot be in a formula: {cause}") from None

    def _expression(self, node: ast.expr) -> Expression:
        match node:
            case ast.Name(id=name) if name in self._names:
                return self._names[name]
            case ast.Compare(
                left=ast.Name(id=a),
                ops=[ast.Eq() | ast.NotEq() as test],
                comparators=[ast.Name(id=b)],
            ) if (a in self._levels) != (b in self._levels):
                column, level = (b, a) if a in self._levels else (a, b)
                has_it = ("is", self._expression(ast.Name(column)), self._levels[level])
                return has_it if isinstance(test, ast.Eq) else ("-", 1.0, has_it)
            case ast.Constant(value=int() | float() as number):
                return float(number)
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
                return ("*", -1.0 if isinstance(sign, ast.USub) else 1.0, self._expression(operand))
            case (
                ast.BinOp(left=left, op=operator, right=right)
                | ast.Compare(left=left, ops=[operator], comparators=[right])
            ) if type(operator) in _OPERATORS:
                return (_OPERATORS[type(operator)], self._expression(left), self._expression(right))
            case ast.Call():
                return self._call(node)
        raise ValueError("only columns, numbers, arithmetic and known functions are allowed")

    def _call(self, node: ast.Call) -> Expression:
        name = re.sub(r"^(np|numpy)\.", "", ast.unparse(node.func))
        if name not in _FUNCTIONS or name == "C":
            known = ", ".join(_FUNCTIONS[:-1])
            raise ValueError(f"{name} is not among the functions of numbers ({known})")
        arguments = [self._expression(argument) for argument in node.args]
        keywords = {keyword.arg: ast.unparse(keyword.value) for keyword in node.keywords}
        if name == "poly":
            return _polynomial(arguments, keywords)
        if keywords or len(arguments) != 1 + (name in ("minimum", "maximum")):
            raise ValueError(f"{name}() is given the wrong arguments")
        unlearned = {"center": (0.0,), "scale": (0.0, 1.0)}.get(name, ())
        return arguments[0] if name == "I" else (name, *arguments, *unlearned)


def _tree(text: str) -> Any:
    """With R's precedence: a sign binds more tightly than `:`, and %in% than `*`."""
    resolver = DefaultOperatorResolver()
    resolver.operator_table["in"][0].precedence = 250
    for sign in ("sign+", "sign-"):
        resolver.operator_table[sign] = [Operator(sign, arity=1, precedence=400, fixity="prefix")]
    tokens, operand_is_due = [], True
    for token in tokenize(text):
        if token.kind is Token.Kind.OPERATOR:
            for symbol in re.findall(r"\*\*|in|\S", token.token):
                name = "sign" * (operand_is_due and symbol in "+-") + symbol
                tokens.append(token.copy_with_attrs(token=name))
                operand_is_due = True
        else:
            token.kind = Token.Kind.OPERATOR if token.token == "." else token.kind
            tokens.append(token)
            operand_is_due = token.token == "("
    return tokens_to_ast(tokens, resolver)


def _polynomial(arguments: list[Expression], keywords: dict[str | None, str]) -> Expression:
    raw = keywords.pop("raw", "False").title() == "True"
    given = (
        [*arguments[1:], *map(float, keywords.values())] if "degree" in keywords else arguments[1:]
    )
    if keywords.keys() - {"degree"} or len(given) != 1 or given[0] not in range(1, MOST_DEGREE + 1):
        raise ValueError(f"write poly(x, degree), with a degree from 1 to {MOST_DEGREE}")
    degree = range(MOST_DEGREE + 1).index(given[0])  # type: ignore[arg-type]
    if raw:
        return ("powers", arguments[0], float(degree))
    return ("poly", arguments[0], *[1.0] * (2 * degree + 1))


def _key(parts: Sequence[Part]) -> frozenset[Any]:
    return frozenset(part.identity for part in parts)


def _combine(symbol: str, left: Products, right: Products) -> Products:
    if symbol == "+":
        for key, parts in right.items():
            left.setdefault(key, parts)
        return left
    if symbol == "-":
        for key in right:
            left.pop(key, None)
        return left
    if not left and symbol in ("*", "/"):  # as in R
        return left
    if symbol == ":":
        return _cross(left, right)
    if symbol == "*":
        crossed = _cross(left, right)
        return _combine("+", _combine("+", left, right), crossed)
    if symbol in ("/", "in"):
        outer, inner = (left, right) if symbol == "/" else (right, left)
        parts = tuple({part.identity: part for parts in outer.values() for part in parts}.values())
        nested = _cross({_key(parts): parts}, inner)
        return _combine("+", outer, nested) if symbol == "/" else nested
    raise InputError(f"the operator {symbol} has no meaning in a formula here")


def _cross(left: Products, right: Products) -> Products:
    # One product is met at most once for each of its parts.
    _check_count(len(left) * len(right) // MOST_ORDER)
    crossed: Products = {}
    for key, parts in left.items():
        for other_key, others in right.items():
            if (both := key | other_key) not in crossed:
                crossed[both] = parts + tuple(part for part in others if part.identity not in key)
                if len(both) > MOST_ORDER:
                    raise InputError(f"an interaction may have at most {MOST_ORDER} parts")
        _check_count(len(crossed))
    return crossed


def _power(base: Products, exponent: Any) -> Products:
    if not isinstance(exponent, Token) or not re.fullmatch("[1-9][0-9]{0,5}", exponent.token):
        raise InputError("in a formula, ^ takes a whole number; for a power of x, write I(x^0.5)")
    if len(base) == 1 and exponent.token != "1":
        name = ":".join(part.label for part in next(iter(base.values())))
        raise InputError(
            f"in a formula, ^ crosses several terms; for a power, write I({name}^{exponent.token})"
        )
    products = base
    for _ in range(min(int(exponent.token), len(base)) - 1):
        products = _cross(base, products)
    return products


def _check_count(terms: int) -> None:
    if terms > MOST_TERMS:
        raise InputError(f"the formula expands to more than {MOST_TERMS:,} terms, the limit")
