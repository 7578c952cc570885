"""A formula's terms. formulaic parses the text; nothing in it is ever evaluated as Python."""

import ast
import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial, reduce
from operator import mul
from typing import Any

from formulaic.errors import FormulaicError
from formulaic.parser import types
from formulaic.parser.types import Factor, Operator, OrderedSet, Term, Token

from bestsubset.design.coding.recipes import UNARY, Expression, checked, inputs_of
from bestsubset.design.coding.splines import ARGUMENTS, BASES, MOST_DEGREE, stated
from bestsubset.design.formula.arguments import CONSTANTS, RANGE, Arguments
from bestsubset.design.formula.terms import Part
from bestsubset.design.formula.unsupported import (
    check_model_is_offered,
    split_random_intercept,
    unknown_function,
)
from bestsubset.design.frame.columns import label
from bestsubset.errors import InputError, Message, message_of, quoted

MOST_TERMS = 200_000
MOST_ORDER = 10  # of an interaction

_PIECE = re.compile(
    r"""`(?P<quoted>(?:[^`\\]|\\.)*)`|\bQ\((?P<mark>["'])(?P<called>.*?)(?P=mark)\)"""
    r"""|(?P<quote>["'])(?P<level>.*?)(?P=quote)"""
    rf"|(?P<range>{RANGE}(?![\w.]))"
    r"|(?P<keyword>[\w.]+(?=\s*=(?!=)))|(?P<syntax>%in%|[\d.]+[eE][-+]?\d+\b"
    r"|(?:\d+\.?\d*|\.\d*|True|TRUE|False|FALSE)(?![\w.]))"
    r"|(?P<function>(?:\w+::)?[\w.]+(?=\s*\())|[\w.]+",
    re.DOTALL,
)
_ARITHMETIC: dict[Any, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.Pow: "**",
    ast.Mod: "%",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
}
_FUNCTIONS = (*UNARY, "minimum", "maximum", "center", "scale", "poly", *BASES, "I")
_AS_FACTOR = ("C", "factor", "as.factor")


class Formula:
    """A parsed formula. Names give way to stand-ins first, so that none is mistaken for syntax."""

    def __init__(self, text: str, check_column: Callable[[str], object]) -> None:
        self._written: list[str] = []
        self._has_basis = False
        self._functions: list[str] = []
        self.columns: dict[str, str] = {}  # those that are written out, by stand-in
        *left, self._right = " ".join(_PIECE.sub(self._stand_in, text).split()).split("~")
        check_model_is_offered(self._functions)
        self._right, group = split_random_intercept(self._right)
        self.random = group and self.columns[group]  # the g of (1 | g)
        for stand_in, name in list(self.columns.items()):
            try:
                check_column(name)
            except InputError:
                if not (name in CONSTANTS and self._has_basis):
                    raise
                del self.columns[stand_in]
        if len(left) > 1:
            raise InputError("A formula has one ~, between the response and the terms.")
        self.response = self._part(left[0].strip(), is_response=True) if any(left) else None

    def expand(self, dot: Sequence[str]) -> tuple[list[tuple[Part, ...]], bool]:
        """Return the terms, lower orders first, and whether there is an intercept. `.` is `dot`."""
        parser = types.FormulaParser(_OperatorsOfR())
        try:
            tree = parser.get_ast_from_tokens(self._tokens(parser, dot), context={})
        except (FormulaicError, SyntaxError) as error:
            cause = str(getattr(error, "msg", error)).splitlines()[0].replace("`sign", "`")
            raise InputError(f"The formula cannot be read: {self._as_written(cause)}.") from None
        except (AttributeError, RecursionError, MemoryError):  # misplaced, or nested too deeply
            raise InputError("The formula cannot be read: check its brackets.") from None
        if tree is None:
            raise InputError("The formula has no terms after its ~.")
        terms: Any = tree.to_terms()
        return sorted(map(_parts, terms), key=len), _has_intercept(tree)

    def computes_with(self, column: str) -> bool:
        """Whether some term does arithmetic with this column."""
        parts = (part for parts in self.expand([])[0] for part in parts)
        return any(p.expression != column and column in inputs_of(p.expression) for p in parts)

    def strata(self) -> list[str]:
        """Return the columns in strata(...)."""
        if not any(function.endswith("strata") for function in self._functions):
            return []
        found = [parts for parts in self.expand(["."])[0] if any(part.strata for part in parts)]
        if any(len(parts) > 1 for parts in found):
            raise InputError(
                "An interaction cannot have strata(). For an effect of x in each stratum of "
                "g, write x + x:g + strata(g)."
            )
        return list(dict.fromkeys(name for (part,) in found for name in part.strata))

    def mentions(self, name: str) -> bool:
        return name in self._written

    def _stand_in(self, match: re.Match[str]) -> str:
        self._has_basis |= (match["function"] or "").removeprefix("splines::") in BASES
        if match["function"]:
            self._functions.append(match["function"])
        if match["syntax"] or (match["range"] and not self._has_basis):
            return match[0]
        stand_in, quote = f"_{len(self._written)}_", match["quote"] or ""
        self._written.append(match["level"] if quote else match[0])
        if match["quoted"] is not None:
            self.columns[stand_in] = re.sub(r"\\([`\\])", r"\1", match["quoted"])
        elif not (quote or match["function"] or match["keyword"] or match["range"]):
            self.columns[stand_in] = match["called"] if match["mark"] else match[0]
        return quote + stand_in + quote

    def _as_written(self, text: str) -> str:
        return re.sub(r"\b_(\d+)_\b", lambda match: self._written[int(match[1])], text)

    def _tokens(self, parser: types.FormulaParser, dot: Sequence[str]) -> Iterator[Token]:
        """Yield tokens with operands read, and signs told from sums, which formulaic merges."""
        last, term_of = "(", cache(_term_of)
        for token in parser.get_tokens(self._right):
            # formulaic rewrites a call as Python would read it, in which ^ is no power.
            text = self._right[token.source_start : (token.source_end or 0) + 1]
            if token.kind is Token.Kind.OPERATOR and text != ".":
                for symbol in re.findall(r"\*\*|in|\S", token.token):
                    is_sign = symbol in "+-" and last not in (")", "operand")
                    last = f"sign{symbol}" if is_sign else symbol
                    yield token.copy_with_attrs(token=last)
            elif token.kind is Token.Kind.CONTEXT:
                last = text
                yield token
            elif last in ("^", "**"):
                last = "operand"
                yield Token(text, kind="value")
            else:
                last = "operand"
                if text.startswith("{"):
                    text += "}"
                named = map(Part, dot, dot) if text == "." else map(self._part, {text} - {"0", "1"})
                yield _Operand(text, list(map(term_of, named)))

    def _part(self, text: str, is_response: bool = False) -> Part:
        if text in self.columns:
            return Part(self.columns[text], self.columns[text])
        name = " ".join(self._as_written(text).split())
        try:
            node = ast.parse(text.strip("{ }").replace("^", "**"), mode="eval").body
            if isinstance(node, ast.Call) and self._function(node) == "Surv":
                if not is_response:
                    raise ValueError("Surv(time, event) is a response")
                return self._survival(name, node)
            if isinstance(node, ast.Call) and self._function(node) == "strata":
                columns = [self.columns.get(getattr(each, "id", "")) for each in node.args]
                if is_response or node.keywords or not columns or None in columns:
                    raise ValueError("strata() takes columns, and goes after the ~")
                strata = tuple(map(str, columns))
                return Part(name, ("strata", *strata), strata=strata)
            if isinstance(node, ast.Call) and self._function(node) == "cbind":
                if not is_response or len(node.args) + len(node.keywords) != 2:
                    raise ValueError("cbind(successes, failures) is a binomial response")
                counts = [*node.args, *(keyword.value for keyword in node.keywords)]
                successes, failures = (checked(self._expression(each)) for each in counts)
                return Part(name, successes, failures=failures)
            if isinstance(node, ast.Call) and self._function(node) in _AS_FACTOR:
                match node:
                    case ast.Call(args=[ast.Call() as inner], keywords=[]):
                        node = inner if self._function(inner) == "cut" else node
            if isinstance(node, ast.Call) and self._function(node) in BASES:
                expression, labels = self._basis(node)
                return Part(name, checked(expression), interval_labels=labels)
            if isinstance(node, ast.Call) and self._function(node) in _AS_FACTOR:
                if len(node.args) != 1 or node.keywords or not isinstance(node.args[0], ast.Name):
                    raise ValueError(
                        Message("C() takes one column; `reference` sets its reference level")
                    )
                return Part(name, self._expression(node.args[0]), categorical=True)
            if isinstance(node, ast.Call) and self._function(node) == "offset":
                if len(node.args) != 1 or node.keywords:
                    raise ValueError("offset() takes one column or expression")
                return Part(name, checked(self._expression(node.args[0])), is_offset=True)
            return Part(name, checked(self._expression(node)))
        except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError) as error:
            cause = getattr(error, "msg", None) or message_of(error) or "it is too deeply nested"
            raise InputError("{} cannot be in a formula: {}.", quoted(name), cause) from None

    def _survival(self, name: str, call: ast.Call) -> Part:
        named = {self._as_written(str(keyword.arg)): keyword.value for keyword in call.keywords}
        given = [*call.args, *(named.pop(key) for key in ("time", "event") if key in named)]
        if named or not 1 <= len(given) <= 2:
            raise ValueError(
                "write Surv(time, event). Only right censoring is offered, and not delayed entry, "
                "intervals or predictors that change over time"
            )
        time, *events = (checked(self._expression(each)) for each in given)
        if not events:
            return Part(name, time, event=Part("1", 1.0))
        return Part(name, time, event=Part(self._as_written(ast.unparse(given[1])), events[0]))

    def _expression(self, node: ast.expr) -> Expression:
        match node:
            case ast.Name(name) if name in self.columns:
                return self.columns[name]
            case ast.Constant(int() | float() as number):
                return float(number)
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                return ("*", -1.0 if isinstance(sign, ast.USub) else 1.0, self._expression(operand))
            case ast.Compare(
                ast.Name() as column, [test], [ast.Constant(str(level))]
            ) | ast.Compare(ast.Constant(str(level)), [test], [ast.Name() as column]) if isinstance(
                test, ast.Eq | ast.NotEq
            ):
                has_it = ("is", self._expression(column), label(self._as_written(level)))
                return has_it if isinstance(test, ast.Eq) else ("-", 1.0, has_it)
            case ast.BinOp(a, op, b) | ast.Compare(a, [op], [b]) if type(op) in _ARITHMETIC:
                return (_ARITHMETIC[type(op)], self._expression(a), self._expression(b))
            case ast.Call():
                return self._call(node)
        raise ValueError("only columns, numbers, arithmetic and known functions are allowed")

    def _function(self, node: ast.Call) -> str:
        return re.sub(
            r"^(np\.|numpy\.|splines::|survival::)", "", self._as_written(ast.unparse(node.func))
        )

    def _call(self, node: ast.Call) -> Expression:
        if (name := self._function(node)) not in _FUNCTIONS:
            raise ValueError(unknown_function(name, _FUNCTIONS))
        keywords = {self._as_written(str(keyword.arg)): keyword.value for keyword in node.keywords}
        if len(keywords) < len(node.keywords):
            raise ValueError(f"{name}() is given an argument twice")
        if name in BASES:
            return self._basis(node)[0]
        given = list(map(self._expression, node.args))
        if name == "poly":
            raw = ast.unparse(keywords.pop("raw", ast.Constant(False))).title() == "True"
            given += [self._expression(keywords.pop("degree"))] if "degree" in keywords else []
            if keywords or len(given) != 2 or given[1] not in range(1, MOST_DEGREE + 1):
                raise ValueError(f"write poly(x, degree), with a degree from 1 to {MOST_DEGREE}")
            degree = range(MOST_DEGREE + 1).index(given[1])  # type: ignore[arg-type]
            return ("powers", *given) if raw else ("poly", given[0], *[1.0] * (2 * degree + 1))
        if keywords or len(given) != 1 + (name in ("minimum", "maximum")):
            raise ValueError(f"{name}() is given the wrong arguments")
        unlearned = {"center": (0.0,), "scale": (0.0, 1.0)}.get(name, ())
        return given[0] if name == "I" else (name, *given, *unlearned)

    def _basis(self, call: ast.Call) -> tuple[Expression, tuple[str, ...]]:
        """Read a call of bs, ns or cut, with the labels of a cut's intervals if it has any."""
        name, read = (
            self._function(call),
            Arguments(self._as_written, self._function, self._expression),
        )
        given = read.matched(call, ARGUMENTS[name], ("dig.lab",) if name == "cut" else ())
        if "x" not in given:
            raise ValueError(f"{name}() needs a variable")
        x, labels = self._expression(given.pop("x")), given.pop("labels", None)
        basis = stated(name, {key: read.setting(node, key, x) for key, node in given.items()})
        return (name, x, *basis.numbers), read.labels(labels, basis.width) if labels else ()


class _Operand(Token):
    def __init__(self, text: str, terms: list[Term]) -> None:
        super().__init__(text, kind="name")
        self._terms = terms

    def to_terms(self, *, context: Any = None) -> Any:
        return OrderedSet(self._terms)


class _Operator(Operator):
    """An operator that, unlike formulaic's, does not inspect its function at every use."""

    def to_terms(self, *args: Any, context: Any = None) -> Any:
        return self._to_terms(*args)


class _OperatorsOfR(types.OperatorResolver):
    """R's operators and their precedence. Sums take linear time."""

    @property
    def operators(self) -> list[Operator]:
        infix = partial(_Operator, arity=2, associativity="left", structural=True)
        sign = partial(_Operator, arity=1, fixity="prefix", precedence=5)
        return [
            infix("+", precedence=1, to_terms=_add),
            infix("-", precedence=1, to_terms=_remove),
            infix("*", precedence=2, to_terms=lambda a, b: a and _add(a | b, _cross(a, b))),
            infix("/", precedence=2, to_terms=lambda a, b: a and _add(a, _nested(b, a))),
            infix("in", precedence=3, to_terms=_nested),
            infix(":", precedence=4, to_terms=_cross),
            sign("sign+", to_terms=lambda terms: terms),
            sign("sign-", to_terms=lambda terms: OrderedSet()),
            *(infix(s, precedence=6, associativity="right", to_terms=_power) for s in ("^", "**")),
        ]


def _add(left: Any, right: Any) -> Any:
    left.values.update(right.values)
    _check_size(len(left))
    return left


def _remove(left: Any, right: Any) -> Any:
    for term in right:
        left.values.pop(term, None)
    return left


def _nested(inner: Any, outer: Any) -> Any:
    return _cross([reduce(mul, outer, Term([]))], inner)


def _cross(left: Any, right: Any) -> Any:
    # One product is met at most once for each of its parts.
    _check_size(len(left) * len(right) // MOST_ORDER)
    terms = OrderedSet(a * b for a in left for b in right)
    _check_size(len(terms), max((len(term.factors) for term in terms), default=0))
    return terms


def _power(base: Any, exponent: Any) -> Any:
    if not re.fullmatch("[1-9][0-9]{0,5}", order := "+".join(map(str, exponent))):
        raise InputError("In a formula, ^ takes a whole number; for a power of x, write I(x^0.5).")
    if len(base) == 1 and order != "1":
        name = ":".join(part.label for part in _parts(*base))
        raise InputError(
            f"In a formula, ^ crosses several terms; for a power, write I({name}^{order})."
        )
    _check_size(math.comb(sum(len(term.factors) == 1 for term in base), int(order)))
    return reduce(lambda terms, _: _cross(base, terms), range(1, min(int(order), len(base))), base)


def _check_size(terms: int, order: int = 0) -> None:
    if terms > MOST_TERMS:
        raise InputError(f"The formula expands to more than {MOST_TERMS:,} terms, the limit.")
    if order > MOST_ORDER:
        raise InputError(f"An interaction may have at most {MOST_ORDER} parts.")


def _term_of(part: Part) -> Term:
    """Make a term of one part. Parts that compute the same thing are equal, however spelled."""
    return Term([Factor(repr(part.identity), metadata={"part": part})])


def _parts(term: Term) -> tuple[Part, ...]:
    return tuple(factor.metadata["part"] for factor in term.factors)


def _has_intercept(tree: Any) -> bool:
    """Whether the last 0 or 1 asks for an intercept. As in R, each minus reverses it."""
    waiting = [(tree, True)]
    while waiting:
        node, adding = waiting.pop()
        if isinstance(node, types.ASTNode):
            *first, last = node.args
            waiting += [(argument, adding) for argument in first]
            waiting.append((last, adding != node.operator.symbol.endswith("-")))
        elif isinstance(node, _Operand) and node.token in ("0", "1"):
            return adding == (node.token == "1")
    return True
