"""Rules on which terms may be in a model together, as users state them in Python or in TOML."""

import math
import tomllib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

from bestsubset.errors import InputError, joined, keyword
from bestsubset.files import FilePath, read_record
from bestsubset.keywords import check_count, unknown

Names = str | Iterable[str]
Kind = Literal["requires", "together", "at_most", "at_least", "budget", "max_correlation"]

_NAMES_SHOWN = 8


@dataclass(frozen=True)
class Rule:
    """A restriction on the terms of a model, made by the function that `kind` names."""

    kind: Kind
    terms: tuple[str, ...] = ()
    limit: float = 0
    costs: tuple[float, ...] = ()

    def __str__(self) -> str:
        limit, terms = f"{self.limit:.12g}", joined(", ", self.terms, _NAMES_SHOWN)
        needed = joined(", ", self.terms[1:], _NAMES_SHOWN)
        return {
            "requires": f"{''.join(self.terms[:1])} requires {needed}",
            "together": f"all or none of {terms}",
            "at_most": f"at most {limit} of {terms}",
            "at_least": f"at least {limit} of {terms}",
            "budget": f"a budget of {limit} for {terms}",
            "max_correlation": f"no two terms correlated above {limit}",
        }[self.kind]


def requires(term: str, needed: Names) -> Rule:
    """`term` may be in a model only with `needed`: one term, or all of several."""
    if len(names_of(term, "requires")) != 1:
        raise InputError.of("`requires` takes one term, and then the terms that it needs.")
    return Rule("requires", (*names_of(term, "requires"), *_some(needed, "requires")))


def together(terms: Names) -> Rule:
    """A model has all of these terms or none."""
    names = _some(terms, "together")
    if len(names) < 2:
        raise InputError.of("`together` needs two or more terms.")
    return Rule("together", names)


def at_most(count: int, terms: Names) -> Rule:
    """A model has no more than `count` of these terms."""
    return _counting("at_most", count, terms)


def at_least(count: int, terms: Names) -> Rule:
    """A model has `count` or more of these terms."""
    return _counting("at_least", count, terms)


def budget(limit: float, costs: Mapping[str, float]) -> Rule:
    """The costs of a model's terms add up to no more than `limit`. Terms not named are free."""
    if not hasattr(costs, "items") or not len(costs):
        raise InputError.of("`budget` takes a limit, and then a mapping from terms to their costs.")
    amounts = tuple(_amount(cost, f"The cost of {term!r}") for term, cost in costs.items())
    names = names_of(costs.keys(), "budget")
    if len(names) < len(amounts):
        raise InputError.of("`budget` gives a term two costs.")
    return Rule("budget", names, _amount(limit, "A budget"), amounts)


def max_correlation(limit: float) -> Rule:
    """No two terms of a model have an absolute correlation above `limit`."""
    if _amount(limit, keyword("max_correlation")) > 1:
        raise InputError("`max_correlation` must be between 0 and 1, not {}.", limit)
    return Rule("max_correlation", limit=float(limit))


def names_of(given: Any, what: str) -> tuple[str, ...]:
    """One name or several, each once. A column labelled by a number goes by its digits."""
    if given is None:
        return ()
    several = isinstance(given, Iterable) and not isinstance(given, str)
    names = list(given) if several else [given]
    for name in names:
        if isinstance(name, bool) or not isinstance(name, str | Real):
            raise InputError("{} takes names of terms or columns, not {!r}.", what, name)
    return tuple(dict.fromkeys(map(str, names)))


def _counting(kind: Kind, count: int, terms: Names) -> Rule:
    return Rule(kind, _some(terms, kind), check_count("The count of " + keyword(kind), count))


def _some(terms: Names, what: str) -> tuple[str, ...]:
    if not (names := names_of(terms, what)):
        raise InputError(keyword(what) + " names no term.")
    return names


def _amount(value: Any, what: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise InputError(what + f" must be a finite number, 0 or more, not {value!r}.")
    return float(value)


_TABLES: dict[str, tuple[Callable[..., Rule], tuple[str, ...]]] = {
    "requires": (requires, ("term", "needs")),
    "together": (together, ("terms",)),
    "at_most": (at_most, ("count", "terms")),
    "at_least": (at_least, ("count", "terms")),
    "budget": (budget, ("limit", "costs")),
}
_KEYS = (*_TABLES, "max_correlation", "include", "exclude", "min_size")


def read_rules(path: FilePath) -> dict[str, Any]:
    """The keywords that a TOML file states: rules, include, exclude and min_size."""
    try:
        return _parse(tomllib.loads(read_record(path).decode("utf-8-sig")))
    except (OSError, ValueError, RecursionError) as error:
        cause = getattr(error, "strerror", None) or str(error).removesuffix(".")
        raise InputError(f"Cannot use the rules file {str(path)!r}: {cause}.") from None


def _parse(document: dict[str, Any]) -> dict[str, Any]:
    found = []
    for key, value in document.items():
        if key not in _KEYS:
            raise unknown(key, _KEYS, "kind of rule")
        if key == "max_correlation":
            found.append(max_correlation(value))
        elif key in _TABLES:
            make, fields = _TABLES[key]
            entries = value if isinstance(value, list) else [value]
            for entry in entries:
                if not isinstance(entry, dict) or entry.keys() != set(fields):
                    raise InputError(f"Each [[{key}]] takes exactly {' and '.join(fields)}.")
                found.append(make(*(entry[field] for field in fields)))
    terms = {key: names_of(document.get(key), key) for key in ("include", "exclude")}
    return {
        "rules": found,
        "min_size": check_count("min_size", document.get("min_size", 0)),
        **terms,
    }
