"""What a user can say about a file. Everything left out is found from the file itself."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from bestsubset.errors import InputError

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


@dataclass(frozen=True)
class ReadOptions:
    sep: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    na: Sequence[str] | None = None  # missing everywhere, and the only missing text among levels
    sheet: str | int | None = None  # a name, or a number from 1
    skip_rows: int | None = None  # the rows above the header
    # Columns to keep as text, with values that are never missing: a model's `coding.text_levels`.
    levels: Mapping[str, Collection[str]] = field(default_factory=dict)
    header: bool | None = None  # without one, the columns are x0, x1 and so on

    def __post_init__(self) -> None:
        if self.sep is not None:
            sep = _SEPARATOR_NAMES.get(self.sep, self.sep)
            if len(sep) != 1 or not sep.isascii() or sep in '"\r\n\0':
                raise InputError(f"--sep must be one character, 'tab' or 'space', not {sep!r}")
            object.__setattr__(self, "sep", sep)
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal must be '.' or ',', not {self.decimal!r}")
        if self.skip_rows is not None and self.skip_rows < 0:
            raise InputError(f"--skip-rows must be 0 or more, not {self.skip_rows}")
        if self.header is not None and not isinstance(self.header, bool):
            raise InputError(f"header must be True or False, not {self.header!r}")
        given = [self.na] if isinstance(self.na, str | float | int) else self.na or ()
        object.__setattr__(self, "na", tuple(str(text).strip() for text in given) or None)
