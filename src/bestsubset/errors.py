"""The errors that users can meet, and messages that name a keyword or its flag.

A message is a full sentence, unless it starts with a keyword, and names its cause.
"""

import shlex
from collections.abc import Iterable
from typing import Any, Self

_LONGEST_QUOTE = 60
_READ_OPTIONS = (
    "sep",
    "decimal",
    "encoding",
    "na",
    "sheet",
    "skip_rows",
    "header",
    "labels",
    "catalog",
)


class BestSubsetError(Exception):
    """Base of every error raised on purpose. Given values, the text is a `Message` template."""

    def __init__(self, text: str = "", *values: Any) -> None:
        super().__init__(Message(text, *values) if values else text)

    @classmethod
    def of(cls, template: str) -> Self:
        """Make the error from a template that has keywords, but no values."""
        return cls(Message(template))


class InputError(BestSubsetError, ValueError):
    """The data or an option cannot be used."""


class InfeasibleError(BestSubsetError, ValueError):
    """No model meets the rules."""


class SolverError(BestSubsetError, RuntimeError):
    """A solver failed, or a refit of its model contradicts its answer."""


class Message(str):
    """Text for Python's users, which also holds its wording for the command's.

    Message("Use `solver='highs'` or a `max_size` below {}.", 9) is filled as by str.format, and
    the command shows --solver highs and --max-size. Where the two differ otherwise, write both:
    `save()|--save`. Only the template is read for backticks, so users' text goes in the values.
    A value may be a Message or an error. `+` and `joined` keep both wordings; an f-string does not.
    """

    flagged: str

    def __new__(cls, template: str, *values: Any) -> "Message":
        python, command = template.split("`"), template.split("`")
        for place in range(1, len(python), 2):
            python[place], command[place] = _spellings(python[place])
        message = super().__new__(cls, "".join(python).format(*values))
        message.flagged = "".join(command).format(*map(in_flags, values))
        return message

    def __add__(self, other: str) -> "Message":
        return Message("{}{}", self, other)

    def __radd__(self, other: str) -> "Message":
        return Message("{}{}", other, self)

    def __getnewargs__(self) -> tuple[str, str]:  # type: ignore[override]
        """Pass the text to a copy as a value, so that it is not read as a template again."""
        return "{}", str(self)


class Alert(Message):
    """A note that casts doubt on the whole result, and is printed above it."""


class Detail(Message):
    """A note that the default output leaves out when there are many."""


def _spellings(mention: str) -> tuple[str, str]:
    python, both, command = mention.partition("|")
    if both:
        return python, command
    name, _, value = mention.partition("=")
    if name in _READ_OPTIONS:
        python = f"ReadOptions({mention})" if value else f"ReadOptions.{name}"
    flag = ("--no-" if value == "False" else "--") + name.replace("_", "-")
    if value in ("", "True", "False"):
        return python, flag
    return python, f"{flag} " + (value.strip("'").replace("!r", "") or "''")


def keyword(name: str) -> Message:
    """A keyword that the code holds in a variable."""
    return name if isinstance(name, Message) else Message(f"`{name}`")


def naming(name: str, values: list[str] | str) -> Message:
    """Write a keyword with its value, or its flag repeated for a list, ready to be pasted."""
    python = f"{name}={values!r}"
    message = Message("{}", f"ReadOptions({python})" if name in _READ_OPTIONS else python)
    words = [values] if isinstance(values, str) else values
    message.flagged = " ".join(f"--{name} {_shell_word(word)}" for word in words)
    return message


def _shell_word(text: str) -> str:
    """Quote text for a shell; in double quotes where that is safe, as Windows needs."""
    word = shlex.quote(text)
    return word if word == text or not set(text).isdisjoint('"$`\\!') else f'"{text}"'


def joined(separator: str, parts: Iterable[str], most: int | None = None) -> Message:
    """The first few parts, and a count of the rest."""
    parts = list(parts)
    shown = parts[:most]
    rest = f" and {len(parts) - len(shown):,} more" if len(shown) < len(parts) else ""
    return Message(separator.join(["{}"] * len(shown)) + rest, *shown)


def quoted(text: str) -> str:
    """A user's text inside a message: short, and with control characters spelt out."""
    return repr(text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "…")


def listed(texts: Iterable[str], most: int = 6) -> str:
    """The first few of a user's names or values."""
    return str(joined(", ", map(quoted, texts), most))


def message_of(error: BaseException) -> str:
    """As str(error), with both wordings."""
    first = error.args[0] if error.args else None
    return first if isinstance(first, Message) else str(error)


def in_flags(said: Any) -> Any:
    """A message, or an error's, as the command shows it. Anything else stays as it is."""
    said = message_of(said) if isinstance(said, BaseException) else said
    return said.flagged if isinstance(said, Message) else said


def capital(phrase: str) -> str:
    """Capitalise the first letter. str.capitalize would put a user's names in lower case."""
    return phrase[:1].upper() + phrase[1:]


def how_to_install(extra: str) -> str:
    return f'To add {extra}, run pip install ".[{extra}]" in the folder of bestsubset.'
