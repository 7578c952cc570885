"""The file of a long search: one line that names the format and a checksum, then JSON."""

import hashlib
import json
import math
import os
import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from bestsubset.errors import InputError, Message, joined, keyword
from bestsubset.files import MOST_RECORD_BYTES, FilePath, check_writable, read_record, replacing
from bestsubset.search.tuning import TUNING

FORMAT = 1
_MARK = b"bestsubset checkpoint"
_HEADING = re.compile(_MARK + rb" (\d{1,9}) (\S*)")
MOST_VALUES = 20_000_000  # each takes up to 80 bytes once it is read, however short its text


class SearchFile:
    """The searches of one call, each under a key of its own.

    `fingerprint` holds what their answers depend on, by its name in a message.
    """

    def __init__(
        self, path: FilePath, fingerprint: Mapping[str, Any], warn: Callable[[str], None]
    ) -> None:
        self.name = os.fspath(path)
        self._path, self._warn = Path(path).expanduser().resolve(), warn
        self._fingerprint = dict(fingerprint)
        self._searches: dict[str, Any] = {}
        self._heading: bytes | None = None  # of the file, as this call last saw it
        self._next_write = -math.inf
        self.is_saved = True
        self.is_resumed = self._path.exists()
        if self.is_resumed:
            self._read()
        check_writable(path)

    def get(self, key: str) -> Any:
        return self._searches.get(key)

    def put(self, key: str, state: Any) -> None:
        self._searches[key], self.is_saved = state, False
        if time.monotonic() >= self._next_write:
            self.save()

    def save(self) -> None:
        """Write the file. A failure is only reported, so that it does not cost the search."""
        if self.is_saved:
            return
        began = time.monotonic()
        try:
            self._write()
        except InputError as error:
            self._warn(f"The checkpoint was not saved. {error}")
        now = time.monotonic()
        pause = max(TUNING.least_save_pause, TUNING.save_pause_per_write * (now - began))
        self._next_write = now + pause

    def refusal(self, cause: str) -> InputError:
        return InputError(
            "Cannot go on from {}: {}. It is left as it is. To start afresh, give `checkpoint` "
            "a file that does not exist.",
            self.name,
            cause,
        )

    def _read(self) -> None:
        if not self._path.is_file():
            raise self.refusal("it is not a regular file")
        try:
            record = read_record(self._path)
        except (OSError, ValueError) as error:
            raise self.refusal(getattr(error, "strerror", None) or str(error)) from error
        self._heading, _, body = record.partition(b"\n")
        if not record.startswith(_MARK):
            raise self.refusal("it is not a checkpoint" if record else "it is empty")
        fields = _HEADING.fullmatch(self._heading)
        if fields and int(fields[1]) != FORMAT:
            raise self.refusal(
                f"it has format {int(fields[1])}, and this release of bestsubset reads {FORMAT}"
            )
        if self._heading != _heading_of(body):
            raise self.refusal("it is damaged or incomplete, since its checksum does not match")
        if _values_in(body) > MOST_VALUES:
            raise self.refusal(f"it holds more than {MOST_VALUES:,} values, the limit")
        try:
            saved = json.loads(body)
            theirs, self._searches = dict(saved["question"]), dict(saved["searches"])
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise self.refusal("it is damaged") from error
        names = self._fingerprint | theirs
        if other := [name for name in names if theirs.get(name) != self._fingerprint.get(name)]:
            causes = joined(", ", map(_in_words, other), 6)
            raise self.refusal(Message("it was saved for a search that differs in {}", causes))

    def _write(self) -> None:
        record = {"question": self._fingerprint, "searches": self._searches}
        body = json.dumps(record, separators=(",", ":")).encode() + b"\n"
        heading = _heading_of(body)
        if len(heading) + len(body) >= MOST_RECORD_BYTES:
            raise InputError(f"It would hold more than {MOST_RECORD_BYTES >> 20} MiB, the limit.")
        if _values_in(body) > MOST_VALUES:
            raise InputError(f"It would hold more than {MOST_VALUES:,} values, the limit.")
        with replacing(self._path) as temporary:
            temporary.write_bytes(heading + b"\n" + body)
            if self._path.exists():
                with self._path.open("rb") as present:
                    if present.readline(2 * len(heading)).rstrip(b"\n") != self._heading:
                        raise InputError(f"Something else has written to {self.name}.")
        self._heading, self.is_saved = heading, True


def _values_in(body: bytes) -> int:
    """Count JSON values, by the marks that stand before each number, text, list and object."""
    return sum(map(body.count, b",:[{"))


def _heading_of(body: bytes) -> bytes:
    return b"%s %d %s" % (_MARK, FORMAT, hashlib.sha256(body).hexdigest().encode())


def _in_words(name: str) -> str:
    """A phrase, or else the name of a keyword."""
    return keyword(name) if name.isidentifier() else name
