"""Delimited text: its encoding, its separator and its table."""

import codecs
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import chardet
import clevercsv

from bestsubset.errors import InputError
from bestsubset.tables import splitting
from bestsubset.tables.cells import Cells
from bestsubset.tables.column_types import typed_table
from bestsubset.tables.layout import Record, filled, find_layout, is_remark, trim
from bestsubset.tables.options import ReadOptions
from bestsubset.tables.table import Table, quoted

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_SNIFFED_LINES = 30
_SNIFFED_CHARACTERS = 1000  # of each line


def read_delimited(raw: bytes, options: ReadOptions) -> Table:
    text, notes = as_utf8(raw, options.encoding)
    if announced := re.match(rb'"?sep=([\t -~])"?[\r\n]', text):
        sep = options.sep or announced[1].decode()
        options = replace(options, sep=sep, skip_rows=options.skip_rows or 1)
    sep = options.sep or _separator(text, options.skip_rows or 0)
    head, ends = splitting.head_records(text, sep, options.skip_rows or 0)
    layout = find_layout(head, options)
    names, body = layout.names, list(filter(filled, head[layout.first :]))
    start, width = [0, *ends][layout.first], len(body[0])
    end, remarks = _remarks(text, start, sep) if width > 1 else (len(text), [])

    columns, mark = None, "."
    if sep != " " and width >= filled(names) and f'{sep} "'.encode() not in text[: ends[-1]]:
        rows = memoryview(text)[start:end]
        floats, mark = _fractions(body, replace(options, sep=sep))
        floats -= {place for place, name in enumerate(names) if name in options.levels}
        columns = splitting.split_evenly(rows, sep, width, floats, mark)
        if columns is None and floats:
            columns = splitting.split_evenly(rows, sep, width)
    if columns is None or not _fit_header(columns, len(names), text, end):
        columns = splitting.split_unevenly(text, end, sep, layout)
    width = min(len(names), len(columns))
    names, columns, kept, foot_notes = trim(names[:width], columns[:width])
    table = typed_table(names, columns, replace(options, sep=sep), mark)
    return Table(table.frame, (*notes, *layout.notes, *foot_notes, *remarks, *table.notes), kept)


def as_utf8(raw: bytes, encoding: str | None) -> tuple[bytes, list[str]]:
    if encoding is None and raw.isascii() and b"\0" not in raw[:4]:
        return raw, []
    name = encoding
    name = name or chardet.detect(raw, max_bytes=len(raw), include_encodings=_ENCODINGS)["encoding"]
    if name is None:
        raise InputError("it is not text, Excel or Parquet; if it is text, give --encoding")
    try:
        text = raw.decode(name).encode().removeprefix(codecs.BOM_UTF8)
    except LookupError:
        raise InputError(f"--encoding: there is no text encoding {quoted(name)}") from None
    except UnicodeError:
        raise InputError(f"it is not {name} text; give its encoding with --encoding") from None
    guessed = encoding is None and not name.lower().startswith(("utf", "ascii"))
    return text, [f"Read the text as {name} (--encoding sets another)."] * guessed


def _separator(text: bytes, skipped: int) -> str:
    lines = filter(str.strip, islice(splitting.lines_of(text), skipped, None))
    sample = [
        re.sub("[ \0]+", " ", line[:_SNIFFED_CHARACTERS]).strip(" \r\n")
        for line in islice(lines, _SNIFFED_LINES)
    ]
    # Where tabs and spaces both set columns apart, only the count of words is regular.
    regular = len({len(line.split()) for line in sample}) == 1
    mixed = any((" " in line and "\t" in line) or "\t\t" in line for line in sample)
    if regular and mixed and len({line.count("\t") for line in sample}) > 1:
        sample = [" ".join(line.split()) for line in sample]
    # A lone column of names such as `New York` is not split.
    choices = [",", ";", "\t", "|", *[" "] * (" " in "".join(sample[:1]))]
    dialect = clevercsv.Sniffer().sniff("\n".join(sample), delimiters=choices)
    return (dialect and dialect.delimiter) or ","


def _remarks(text: bytes, start: int, sep: str) -> tuple[int, list[str]]:
    """Where the rows end, and a note on each line of prose below them."""
    end, notes = len(text), []
    for line in reversed(text[max(start, end - 5000) :].splitlines(keepends=True)[1:]):
        remark = line.decode().strip()
        if sep.encode() in line or '"' in remark or (remark and not is_remark(remark)):
            break
        end -= len(line)
        if remark:
            notes.append(f"Skipped the remark {quoted(remark)} under the table.")
    return end, notes[::-1]


def _fractions(body: Sequence[Record], options: ReadOptions) -> tuple[set[int], str]:
    """Columns that start with fractions beyond doubt, and their decimal mark.

    They can be read as numbers straight away, which halves the time and memory of a large file.
    """
    rows = (row for row in body if len(row) == len(body[0]))
    columns = ["\n".join(cells) for cells in zip(*rows, strict=True)]
    for mark in "" if options.na else (options.decimal or ".,").replace(options.sep or "", ""):
        plain = re.compile(rf"[-+\deE\n{mark}]*")
        sure = re.compile(rf"^-?0[{mark}]|[{mark}](\d\d?|\d{{4,}})$", re.MULTILINE)
        twice = re.compile(rf"[{mark}]\d*[{mark}]")
        if floats := {
            place
            for place, cells in enumerate(columns)
            if plain.fullmatch(cells) and sure.search(cells) and not twice.search(cells)
        }:
            return floats, mark
    return set(), "."


def _fit_header(columns: list[Cells], names: int, text: bytes, end: int) -> bool:
    """Whether the columns beyond the header are empty, and every quote was closed."""
    if any(cells.null_count < len(cells) for cells in columns[names:]):
        return False
    return len(columns[-1]) > 0 and not splitting.runs_on(columns[-1][-1].as_py(), text, end)
