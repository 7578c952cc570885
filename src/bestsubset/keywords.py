"""Checks of keywords, and of the names that users give. Each error names what is at fault."""

import difflib
import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

from bestsubset.errors import InputError, keyword, listed

_SHOWN = 12
_COMPARED = 20_000


def check_whole(name: str, value: Any, least: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(
            "{} must be a whole number, {} or more, not {!r}.", keyword(name), least, value
        )
    return int(value)


def check_count(name: str, value: Any) -> int:
    """Check a number of terms, which arrays have to hold."""
    if check_whole(name, value) >= 1 << 62:
        raise InputError("{} must be a whole number below 2^62.", keyword(name))
    return int(value)


def check_share(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise InputError("{} must lie between 0 and 1, not {!r}.", keyword(name), value)
    return float(value)


def check_seconds(name: str, value: Any) -> float:
    """Check a time limit. None is no limit."""
    if value is None:
        return math.inf
    if isinstance(value, bool) or not isinstance(value, Real) or not float(value) > 0:
        raise InputError("{} must be a positive number of seconds, not {!r}.", keyword(name), value)
    return float(value)


def check_switch(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise InputError("{} must be True or False, not {!r}.", keyword(name), value)
    return bool(value)


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        known = ", ".join(choices)
        raise InputError("{} must be one of {}, not {!r}.", keyword(name), known, value)


def check_callback(name: str, value: Any) -> Any:
    """Check a callback before a long search calls it. None is a function that does nothing."""
    if value is None:
        return lambda *_: None
    if not callable(value):
        raise InputError("{} must be a function or None, not {!r}.", keyword(name), value)
    return value


def unknown(name: str, known: Collection[str], what: str) -> InputError:
    """The error for a name that is not among the `known` ones of its kind."""
    wanted = name.casefold().strip()
    folded = {other.casefold(): other for other in known}
    near = [wanted] if wanted in folded else []
    near = near or difflib.get_close_matches(wanted[:200], list(folded)[:_COMPARED], 1)
    if near:
        return InputError(f"There is no {what} {name!r}; did you mean {folded[near[0]]!r}?")
    return InputError(f"There is no {what} {name!r}; the choices are {listed(known, _SHOWN)}.")


def unused(name: str, taken: set[str]) -> str:
    """The name, numbered if it is taken; it is then taken too."""
    free, number = name, 1
    while free in taken:
        number += 1
        free = f"{name} ({number})"
    taken.add(free)
    return free
