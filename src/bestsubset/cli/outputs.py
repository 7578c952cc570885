"""Where a result goes. Files are checked before the work, and one failure costs nothing else."""

import json
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from shutil import get_terminal_size
from typing import TYPE_CHECKING, Any

import click

from bestsubset.cli import flags
from bestsubset.cli.flags import Keywords, take
from bestsubset.cli.interrupts import INTERRUPTED, keeping_the_result
from bestsubset.cli.terminal import emit, is_terminal, tell
from bestsubset.errors import InputError, in_flags, joined, message_of
from bestsubset.files import check_writable, write_text
from bestsubset.report.plain import as_csv

if TYPE_CHECKING:
    import pandas as pd

    from bestsubset.report.document import Document, Record

_PICTURES = (".png", ".svg", ".pdf")


@dataclass(frozen=True)
class Outputs:
    json: bool = False
    quiet: bool = False
    full: bool = False
    save: str | None = None
    intervals: bool = False
    effects: str | None = None
    report: str | None = None
    plot: str | None = None
    output: str | None = None  # a table
    predictions: str | None = None
    silent: bool = False  # whether only the files are written

    @classmethod
    def take(cls, keywords: Keywords) -> "Outputs":
        """Remove the output flags, and refuse a path that cannot or must not be written."""
        outputs = cls(**take(keywords, (*flags.TABULATED, *flags.OF_A_MODEL, flags.PREDICTIONS)))
        for flag, path in (("--plot", outputs.plot), ("--effects", outputs.effects)):
            if path is not None and Path(path).suffix.lower() not in _PICTURES:
                raise InputError("{} must end in {}: {}.", flag, " or ".join(_PICTURES), path)
        if outputs.intervals and outputs.save is None:
            raise InputError.of("`intervals` adds to a saved model, so give `save` too.")
        targets = [outputs.save, outputs.report, outputs.plot, outputs.effects, outputs.output]
        targets += [outputs.predictions, keywords.get("checkpoint")]
        sources = [*map(keywords.get, ("file", "model", "catalog")), *keywords.get("rules", ())]
        used = [Path(source).expanduser() for source in sources if source not in (None, "-")]
        for target in (target for target in targets if target is not None):
            if target == "-":
                raise InputError("An output needs a file's name. Standard output is /dev/stdout.")
            check_writable(target)
            if any(_same_file(Path(target).expanduser(), other) for other in used):
                raise InputError(f"Cannot write {target}: this command has another use for it.")
            used.append(Path(target).expanduser())
        if outputs.intervals and _is_stream(Path(str(outputs.save)).expanduser()):
            raise InputError.of("With `intervals`, `save` is written twice, and must be a file.")
        return outputs

    def divided(self) -> tuple["Outputs", "Outputs"]:
        """Split into a model's outputs and those of a study that follows, which gets the JSON."""
        return (
            replace(self, silent=self.json, report=None, plot=None, output=None),
            replace(self, save=None, intervals=False, effects=None),
        )

    def deliver(self, result: Any) -> int:
        """Print a result of the API and write its files. Returns the exit code."""
        with keeping_the_result():
            record = result.to_dict()
            attempt_all(self._steps(result, record))
        if self.intervals and record.get("interrupted"):
            self.note("The model is saved without intervals, since its search was interrupted.")
        elif self.intervals:  # the folds can take long, and Ctrl-C leaves the model as saved
            result.save(self.save, intervals=True)
        return INTERRUPTED if record.get("interrupted") else 0

    def print(self, record: "Record", document: "Document") -> None:
        from bestsubset.report.text import WIDTH, body

        terminal = is_terminal(sys.stdout)
        document = document.shown(self.full or self.json)
        try:
            if self.json:
                print_json(record)
            else:
                width = get_terminal_size().columns if terminal else WIDTH
                emit(body(document, width, colour=terminal, flagged=True) + "\n")
        finally:
            self.note(*(document.notes if self.json else document.footnotes))

    def note(self, *notes: str) -> None:
        if not self.quiet:
            for text in notes:
                tell(f"Note: {in_flags(text)}")

    def write_table(self, frame: "pd.DataFrame") -> None:
        if self.output is not None:
            write_text(self.output, as_csv(frame))

    def _steps(self, result: Any, record: "Record") -> Iterator[Callable[[], None]]:
        """Yield the writes: the model first, since a pager can hold up text, and plots last."""
        if self.save is not None:
            yield lambda: result.save(self.save)
        if self.output is not None:
            yield lambda: self.write_table(result.to_frame())
        if (predictions := self.predictions) is not None:
            yield lambda: write_text(predictions, as_csv(result.predictions))
        if not self.silent:
            yield lambda: self.print(record, result.document())
        if (report := self.report) is not None:
            from bestsubset.report.html import as_page

            command = shlex.join(["bestsubset", *click.get_current_context().obj])
            yield lambda: write_text(report, as_page(result, command))
        if (plot := self.plot) is not None:
            from bestsubset.report.canvas import save

            yield lambda: save(result.main_picture(), plot)
        if (effects := self.effects) is not None:
            from bestsubset.report.canvas import save

            yield lambda: save(getattr(result, "best", result).effect_panels(), effects)


@keeping_the_result()
def attempt_all(steps: Iterable[Callable[[], None]]) -> None:
    """Run every step, and only then raise the failures of any."""
    failures = []
    for step in steps:
        try:
            step()
        except BrokenPipeError:
            pass
        except InputError as error:
            failures.append(message_of(error))
    if failures:
        raise InputError(joined(" ", failures))


def print_json(record: "Record") -> None:
    indent = 2 if is_terminal(sys.stdout) else None
    emit(json.dumps(record, indent=indent, allow_nan=False) + "\n")


def _is_stream(path: Path) -> bool:
    return path.parent in (Path("/dev"), Path("/dev/fd")) or (path.exists() and not path.is_file())


def _same_file(one: Path, other: Path) -> bool:
    if one.exists() and other.exists():
        return one.is_file() and one.samefile(other)
    return one.resolve() == other.resolve()
