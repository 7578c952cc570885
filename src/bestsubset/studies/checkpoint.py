"""A folder with one small file for each finished task, so that a killed study can resume."""

import hashlib
import json
from pathlib import Path

from bestsubset.errors import InputError
from bestsubset.files import FilePath, check_writable, write_text
from bestsubset.results.records import Record, plain


class Checkpoint:
    """A file is named after all that its task depends on, so studies can share a folder."""

    def __init__(self, folder: FilePath) -> None:
        self.folder = Path(folder).expanduser()
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot make the folder {self.folder}: {error.strerror}.") from error
        check_writable(self._path({}))

    def load(self, task: Record) -> list[Record] | None:
        """None if the task has to be run: it is not finished, or its file is damaged."""
        try:
            saved = json.loads(self._path(task).read_bytes())
            return saved["rows"] if saved["task"] == plain(task) else None
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def save(self, task: Record, rows: list[Record]) -> None:
        write_text(self._path(task), json.dumps(plain({"task": task, "rows": rows})))

    def _path(self, task: Record) -> Path:
        digest = hashlib.sha256(json.dumps(plain(task), sort_keys=True).encode()).hexdigest()
        return self.folder / f"{digest[:24]}.json"
