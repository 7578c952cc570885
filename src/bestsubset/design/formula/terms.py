"""The terms as the user states them, before any row is looked at."""

import re
from collections.abc import Collection, Iterable
from itertools import combinations
from typing import Any, NamedTuple

from bestsubset.design.coding.recipes import Expression, columns_of
from bestsubset.keywords import unused


class Part(NamedTuple):
    """A column or a transformation. A term is the product of its parts."""

    label: str
    expression: Expression
    categorical: bool = False  # written C(column)
    is_offset: bool = False  # written offset(...)
    interval_labels: tuple[str, ...] = ()  # of a cut()
    failures: Expression | None = None  # of the response cbind(`expression`, `failures`)
    event: "Part | None" = None  # of the response Surv(`expression`, `event`)
    strata: tuple[str, ...] = ()  # the columns in strata(...)

    @property
    def identity(self) -> tuple[Expression, bool]:
        expression = ("offset", self.expression) if self.is_offset else self.expression
        return expression, self.categorical


class Terms:
    """Names in order. A table's own columns need no `parts`, which keeps wide tables cheap."""

    def __init__(self, columns: Iterable[str] = (), products: Iterable[tuple[Part, ...]] = ()):
        products = list(products)
        self.names = list(columns)
        self.parts: dict[str, tuple[Part, ...]] = {}
        # A column keeps its name even where an interaction's would be the same.
        taken = {parts[0].label for parts in products if is_column(parts)}
        for parts in products:
            name = ":".join(part.label for part in parts)
            self.parts[name if is_column(parts) else unused(name, taken)] = parts
        self.names += self.parts
        self._by_parts = {_key(parts): name for name, parts in self.parts.items()}
        self._uses = {
            name: [column for part in parts for column in columns_of(part.expression)]
            for name, parts in self.parts.items()
        }

    def parts_of(self, name: str) -> tuple[Part, ...]:
        return self.parts.get(name) or (Part(name, name),)

    def sources(self) -> list[str]:
        """Return the columns that the terms use."""
        if not self.parts:
            return self.names
        return list(dict.fromkeys(column for name in self.names for column in self._uses[name]))

    def using(self, columns: Collection[str]) -> list[str]:
        names = self.names if columns else []
        return [name for name in names if any(c in columns for c in self._uses.get(name, [name]))]

    def remove(self, names: Iterable[str]) -> None:
        if gone := set(names):
            self.names = [name for name in self.names if name not in gone]
            self._by_parts = {key: n for key, n in self._by_parts.items() if n not in gone}

    def made_of(self, parts: Iterable[Part]) -> str | None:
        return self._by_parts.get(_key(parts))

    def margins(self, name: str) -> list[str]:
        """Return the largest other terms that an interaction contains."""
        parts = self.parts.get(name, ())
        found: dict[frozenset[Any], str] = {}
        for order in range(len(parts) - 1, 0, -1):
            for key in map(_key, combinations(parts, order)):
                if key in self._by_parts and not any(key < larger for larger in found):
                    found[key] = self._by_parts[key]
            if len(found) == len(parts) == order + 1:
                break
        return list(found.values())


def is_column(parts: tuple[Part, ...]) -> bool:
    return len(parts) == 1 and parts[0].identity == (parts[0].label, False)


def loose_name(name: str) -> tuple[str, ...]:
    """Return a key that is the same for spellings such as `b:I(a^2)` and `I(a ** 2):b`."""
    return tuple(sorted(re.sub(r"[\s`]|\bnp\.", "", name).replace("^", "**").split(":")))


def _key(parts: Iterable[Part]) -> frozenset[Any]:
    return frozenset(part.identity for part in parts)
