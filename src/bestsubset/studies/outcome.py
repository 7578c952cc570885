"""What the studies return: a plain record, a table, a plot."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import pandas as pd

from bestsubset.errors import InputError
from bestsubset.files import FilePath, write_text
from bestsubset.results.records import Displayed, Record, plain, plot, versions

if TYPE_CHECKING:
    from matplotlib.axes import Axes

T = TypeVar("T")


@dataclass(frozen=True, eq=False, repr=False)
class StudyResult(Displayed):
    """The entries of `record` can be read as attributes."""

    kind: str
    record: Record
    table: list[Record]

    def __getattr__(self, name: str) -> Any:
        try:
            return self.__dict__["record"][name]
        except KeyError:
            raise AttributeError(name) from None

    def to_dict(self) -> Record:
        """What the command prints with --json."""
        return plain({"format": 1, "kind": self.kind, **self.record, "versions": versions("bnb")})

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.table)

    def plot(self, ax: "Axes | None" = None, **choices: Any) -> "Axes":
        """A simulation's plot takes `measure`, such as "f_score"."""
        if unknown := choices.keys() - ({"measure"} if self.kind == "simulation" else set()):
            raise InputError(f"This plot takes no {min(unknown)}.")
        name = "intervals" if self.kind == "inference" else self.kind
        return plot(name, self.to_dict(), ax, **choices)

    def report(self, path: FilePath) -> None:
        """Write one self-contained HTML page."""
        from bestsubset.report.html import as_page

        write_text(path, as_page(self.to_dict()))


def until_interrupted(finished: Iterable[tuple[int, T]]) -> dict[int, T]:
    """Ctrl-C keeps the tasks that are done, if there are any."""
    done: dict[int, T] = {}
    try:
        for number, outcome in finished:
            done[number] = outcome
    except KeyboardInterrupt:
        if not done:
            raise
    return dict(sorted(done.items()))
