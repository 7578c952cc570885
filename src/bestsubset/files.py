"""Bounded reads, and atomic writes: a file is either as it was, or complete."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bestsubset.errors import InputError

FilePath = str | os.PathLike[str]

MOST_RECORD_BYTES = 256 << 20  # of a saved model or a rules file


def read_record(path: FilePath) -> bytes:
    with Path(path).expanduser().open("rb") as stream:
        record = stream.read(MOST_RECORD_BYTES + 1)
    if len(record) > MOST_RECORD_BYTES:
        raise ValueError(f"it holds more than {MOST_RECORD_BYTES >> 20} MiB, the limit")
    return record


def write_text(path: FilePath, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


@contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """Yield a file to write, with the same suffix, that replaces `path` once it is whole."""
    with _naming_failures(path):
        if _is_stream(path):
            yield Path(path)
            return
        target = _target(path)
        temporary = _create_beside(target)
        try:
            yield temporary
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
            if target.exists():
                with suppress(OSError):  # some network shares have no permissions to set
                    shutil.copymode(target, temporary)
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)


def check_writable(path: FilePath) -> None:
    """Raise if `path` cannot be written, so that this is known before a long search."""
    with _naming_failures(path):
        if not _is_stream(path):
            _create_beside(_target(path)).unlink()


def _target(path: FilePath) -> Path:
    return Path(path).expanduser().resolve()  # write through a link, not over it


def _is_stream(path: FilePath) -> bool:
    """Whether the path is a pipe or a device, such as /dev/stdout, which is never replaced."""
    return Path(path).is_char_device() or Path(path).is_fifo()


def _create_beside(target: Path) -> Path:
    if target.is_dir():
        raise IsADirectoryError("it is a folder")
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError("it is read-only")
    temporary = target.with_name(f".bestsubset-{secrets.token_hex(6)}{target.suffix}")
    temporary.touch(exist_ok=False)
    return temporary


@contextmanager
def _naming_failures(path: FilePath) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"Cannot write {os.fspath(path)}: {error.strerror or error}.") from error
