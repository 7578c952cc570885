"""A file, of any kind that holds a table, as a DataFrame."""

import bz2
import csv
import gzip
import io
import lzma
import os
import re
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from bestsubset.errors import InputError, Message
from bestsubset.tables.cells import ColumnReader
from bestsubset.tables.labelled import read_labelled
from bestsubset.tables.statistical import check_catalog, kind_of
from bestsubset.tables.table import Dataset, ReadOptions, Unreadable, too_large

MOST_BYTES = 4 << 30

_PACKED: dict[bytes, Callable[[io.BytesIO], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY&SY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_ARFF = re.compile(rb"(\xef\xbb\xbf)?(\s|%.*+)*+@relation\s", re.IGNORECASE)
_ARFF_ERRORS = (OSError, ValueError, IndexError, NotImplementedError, StopIteration, csv.Error)


def read_table(path: str | os.PathLike[str], options: ReadOptions | None = None) -> Dataset:
    """Read delimited text, a workbook, Parquet, ARFF, or a Stata, SAS or SPSS file, packed or not.

    `-` is standard input. The kind of file is told from its content, never from its name.
    """
    from_input = str(path) == "-"
    try:
        if from_input and sys.stdin is None:
            raise Unreadable("it is closed")
        raw = _limited(sys.stdin.buffer) if from_input else _file_bytes(Path(path).expanduser())
        found = _parse(raw, options or ReadOptions())
        del raw  # so that the table of a large file can take over its memory
        return found() if callable(found) else found
    except (Unreadable, OSError, EOFError, zlib.error, lzma.LZMAError, pa.ArrowException) as error:
        name = "standard input" if from_input else repr(str(path))
        cause = getattr(error, "strerror", None) or error
        raise InputError("Cannot read {}: {}.", name, cause) from None


def _file_bytes(path: Path) -> bytes:
    _check_size(path.stat().st_size)
    with path.open("rb") as stream:
        return stream.read() if path.is_file() else _limited(stream)


def _limited(stream: Any) -> bytes:
    whole = io.BytesIO()
    while piece := stream.read(1 << 24):
        _check_size(whole.tell() + len(piece))
        whole.write(piece)
    return whole.getvalue()


def _unpacked(stream: Any, usual: int) -> bytes:
    """Decompress the stream. Past the `usual` size, it is measured before it is kept."""
    if len(whole := stream.read(usual)) < usual:
        return whole
    del whole
    _check_size(stream.seek(MOST_BYTES + 1))
    stream.seek(0)
    return stream.read()


def _check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise too_large(MOST_BYTES)


def _parse(raw: bytes, options: ReadOptions) -> Dataset | Callable[[], Dataset]:
    for magic, unpack in _PACKED.items():
        if re.match(magic, raw):
            raw = _unpacked(unpack(io.BytesIO(raw)), min(20 * len(raw), MOST_BYTES // 4))
    check_catalog(kind := kind_of(raw), options)
    if raw.startswith(_WORKBOOKS):
        from bestsubset.tables.workbook import read_workbook

        return read_workbook(raw, options)
    if options.sheet is not None:
        raise Unreadable(Message("`sheet` is for workbooks, and this is not one"))
    if kind:
        _check_header(options)
        return read_labelled(raw, kind, options, MOST_BYTES)
    if raw.startswith(b"PAR1") and b"\0" in raw[:1000]:
        frame = _read_parquet(raw)
    elif _ARFF.match(raw):
        frame = _read_arff(raw, options.encoding)
    else:
        from bestsubset.tables.delimited import split_delimited

        return split_delimited(raw, options)
    _check_header(options)
    reader = ColumnReader(options, list(map(str, frame)))
    reader.mask_codes(frame)
    return Dataset(frame, tuple(reader.notes()))


def _check_header(options: ReadOptions) -> None:
    if options.header is False:
        raise Unreadable(Message("it names its columns, so `header=False` does not apply"))


def _read_parquet(raw: bytes) -> pd.DataFrame:
    from pyarrow.parquet import read_metadata

    stated = read_metadata(io.BytesIO(raw))
    _check_size(8 * stated.num_rows * stated.num_columns)
    frame = pd.read_parquet(io.BytesIO(raw))
    # pandas restores the columns that were its index, but for the plain count that it never saved.
    if not isinstance(frame.index, pd.RangeIndex) or frame.index.name is not None:
        names = [
            f"Unnamed: {place}" if name is None else name
            for place, name in enumerate(frame.index.names)
        ]
        frame = frame.reset_index(names=names, allow_duplicates=True)
    return frame


def _read_arff(raw: bytes, encoding: str | None) -> pd.DataFrame:
    from scipy.io.arff import loadarff

    from bestsubset.tables.delimited import as_utf8

    text = as_utf8(raw, encoding, []).decode()
    try:
        rows, attributes = loadarff(io.StringIO(text, newline=None))
    except _ARFF_ERRORS as error:
        raise Unreadable(
            "an ARFF file needs full rows of numeric, date or nominal attributes, with levels in "
            f"ASCII ({str(error)[:200] or 'it has no @data'})"
        ) from None
    frame = pd.DataFrame(rows)
    for name in attributes:
        kind, levels = attributes[name]
        if kind == "nominal":
            values = frame[name].str.decode("ascii")
            known = [level for level in dict.fromkeys(levels) if level != "?"]
            frame[name] = pd.Categorical(values.mask(values == "?"), known)
    return frame
