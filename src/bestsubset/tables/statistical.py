"""Stata, SAS and SPSS files: their values, and what they declare about each column."""

import io
import math
import re
import struct
import warnings
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bestsubset.errors import Message, quoted
from bestsubset.tables.table import ReadOptions, Unreadable, too_large


class Calendar(NamedTuple):
    """How a program stores dates. Each pattern matches the display formats of one kind."""

    origin: str
    milliseconds: Mapping[str, int]  # in one stored unit
    time_of_day: str


class Kind(NamedTuple):
    name: str
    reader: str  # in pyreadstat
    signature: bytes  # a pattern for the file's first bytes
    calendar: Calendar


class Contents(NamedTuple):
    frame: pd.DataFrame
    formats: Mapping[str, str | None]  # how each column is displayed
    value_labels: Mapping[str, Mapping[Any, str] | None] = {}
    user_missing: Collection[str] = ()  # columns that declare codes to be missing
    weight_by: str | None = None


class Damaged(Unreadable):
    @classmethod
    def file(cls, kind: Kind, cause: object = "") -> "Damaged":
        detail = f" ({str(cause)[:200].rstrip('.')})" if cause else ""
        return cls(f"it is {kind.name} that is damaged or cut short{detail}")


_DAY, _SECOND = 86_400_000, 1000
_STATA_DATES = Calendar("1960-01-01", {"%-?t?d.*": _DAY, "%-?t[cC].*": 1}, "%-?t[cC]HH:MM(:SS)?")
_SPSS_DATES = Calendar(
    "1582-10-14", {"[AEJS]?DATE|DATETIME|YMDHMS|MOYR|QYR|WKYR|D?TIME": _SECOND}, "D?TIME"
)
_SAS_TIME = "TIME|HHMM|TOD|TIMEAMPM|(B|E|IS)8601TM"
_SAS_DATES = Calendar(
    "1960-01-01",
    {
        "DATE|WEEKDAT[EX]|WORDDAT[EX]|MONYY|YYMON|JULIAN|NLDATE[A-Z]*|(B|E|IS)8601DA": _DAY,
        "(MMDDYY|DDMMYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?": _DAY,
        "DATETIME|DATEAMPM|MDYAMPM|NLDATM[A-Z]*|(B|E|IS)8601D[NTXZ]": _SECOND,
        "DT(DATE|MONYY|WKDATX|YEAR|YYQC)": _SECOND,
        _SAS_TIME: _SECOND,
    },
    _SAS_TIME,
)
_FIRST_DAY, _LAST_DAY = np.datetime64("0001-01-01", "ms"), np.datetime64("10000-01-01", "ms")

_STATA = Kind("a Stata file", "read_dta", rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01", _STATA_DATES)
_SPSS = Kind("an SPSS file", "read_sav", rb"\$FL[23]", _SPSS_DATES)
_PORTABLE = Kind("an SPSS portable file", "read_por", rb"(?s).{40}ASCII SPSS PORT", _SPSS_DATES)
_PORTABLE_FIRST_RECORD = 483  # past the banner, the table of characters, the date and the time
_PORTABLE_RECORD = re.compile(r"([1-6]) *([0-9A-T]+)/")
_SAS = Kind("a SAS file", "read_sas7bdat", rb"\0{12}\xc2\xea\x81\x60", _SAS_DATES)
_TRANSPORT = Kind("a SAS transport file", "read_xport", rb"HEADER RECORD\*{7}LIB", _SAS_DATES)
_CATALOG = Kind("a SAS catalog", "read_sas7bcat", rb"\0{12}\xc2\xea\x81\x63", _SAS_DATES)

# For each binary exponent, 10 to the power of the decimals that single precision keeps there.
_LOWEST_EXPONENT = -148
_DECIMAL_SCALES = np.array(
    [
        float(10 ** max(math.floor((24 - exponent) * math.log10(2)), 0))
        for exponent in range(_LOWEST_EXPONENT, 129)
    ]
)

_TRANSPORT_RECORD = 80  # bytes
_TRANSPORT_MEMBER = re.compile(rb"HEADER RECORD\*{7}MEMB(ER|V8) +HEADER RECORD!{7}")
_TRANSPORT_ROWS = re.compile(rb"HEADER RECORD\*{7}OBS(?:V8)? +HEADER RECORD!{7}( +\d+ )?")
_READER_ERRORS = (ArithmeticError, LookupError, TypeError, ValueError, struct.error)


def kind_of(raw: bytes) -> Kind | None:
    kinds = (_STATA, _SPSS, _PORTABLE, _SAS, _TRANSPORT, _CATALOG)
    return next((kind for kind in kinds if re.match(kind.signature, raw)), None)


def check_catalog(kind: Kind | None, options: ReadOptions) -> None:
    if kind == _CATALOG:
        raise Unreadable(
            Message("it is a SAS catalog, with no rows; give it as `catalog`, beside its data set")
        )
    if options.catalog is not None and kind not in (_SAS, _TRANSPORT):
        raise Unreadable(Message("`catalog` is for SAS files, and this is not one"))


def read_contents(raw: bytes, kind: Kind, options: ReadOptions, most_bytes: int) -> Contents:
    """Read the values, with dates still as numbers."""
    try:
        contents = _read_with_readstat(raw, kind, options, most_bytes)
    except Damaged as error:
        # ReadStat does not know the headers of old SAS releases.
        if kind != _SAS or "unsupported" not in str(error):
            raise
        contents = _read_sas_with_pandas(raw, options, most_bytes)
    if options.catalog is None:
        return contents
    return contents._replace(value_labels=_catalog_labels(contents.formats, options, most_bytes))


def convert_dates(contents: Contents, calendar: Calendar) -> list[str]:
    """Turn the columns that are displayed as dates or times into those, in place.

    A date outside the years 1 to 9999 becomes missing. Returns the columns that had one.
    """
    origin, out_of_range = np.datetime64(calendar.origin, "ms"), []
    first, last = (_FIRST_DAY - origin).astype(float), (_LAST_DAY - origin).astype(float)
    units = {shown: _date_unit(shown or "", calendar) for shown in set(contents.formats.values())}
    for name, shown in contents.formats.items():
        unit = units[shown]
        if unit is None or contents.frame[name].dtype.kind not in "fi":
            continue
        elapsed = contents.frame[name].astype(float) * unit
        in_range = elapsed.between(first, last, inclusive="left")
        if (elapsed.notna() & ~in_range).any():
            out_of_range.append(name)
        dates = pd.Series(origin + elapsed.where(in_range).round().to_numpy().astype("m8[ms]"))
        is_time = re.fullmatch(calendar.time_of_day, _format_name(shown or ""))
        contents.frame[name] = dates.dt.time if is_time else dates
    return out_of_range


def _date_unit(display_format: str, calendar: Calendar) -> int | None:
    for pattern, milliseconds in calendar.milliseconds.items():
        if re.fullmatch(pattern, _format_name(display_format)):
            return milliseconds
    return None


def _format_name(written: str) -> str:
    """Strip a display format's width. Only Stata's, which start with %, depend on case."""
    return written if written.startswith("%") else written.upper().rstrip("0123456789.")


def _read_with_readstat(raw: bytes, kind: Kind, options: ReadOptions, most_bytes: int) -> Contents:
    declared = {"user_missing": True} if kind == _SPSS else {}
    _, header = _call_readstat(raw, kind, options, metadataonly=True, **declared)
    if kind == _TRANSPORT:
        _check_transport_is_whole(raw, sum(header.variable_storage_width.values()))
    most_rows = most_bytes // (8 * max(header.number_columns, 1))
    if _has_more_rows(raw, kind, options, header.number_rows, most_rows):
        raise too_large(most_bytes)
    frame, about = _call_readstat(raw, kind, options, disable_datetime_conversion=True)
    if len(frame) < (header.number_rows or 0):
        raise Damaged.file(kind)
    if kind == _STATA:
        _check_stata_is_whole(raw, {*about.variable_to_label.values()} - {*about.value_labels})

    types = about.readstat_variable_types
    for name, dtype in frame.dtypes.items():
        if types[name] == "float":
            frame[name] = _widened(frame[name].to_numpy(np.float64))
        elif types[name] != "string" and dtype.kind == "O":  # whole numbers with gaps
            frame[name] = frame[name].astype(float)
    weight_by = None
    if kind == _SPSS:
        weight_by = _spss_weight_column(raw, [name for name in frame if types[name] != "string"])
    elif kind == _PORTABLE:
        weight_by = _portable_weight_column(raw)
    return Contents(
        frame,
        about.original_variable_types,
        about.variable_value_labels,
        header.missing_ranges,
        weight_by,
    )


def _has_more_rows(
    raw: bytes, kind: Kind, options: ReadOptions, stated: int | None, most: int
) -> bool:
    """Whether there are more than `most` rows. If the header does not say, so many are skipped."""
    if stated:
        return stated > most
    beyond, _ = _call_readstat(
        raw, kind, options, row_offset=most, row_limit=1, disable_datetime_conversion=True
    )
    return len(beyond) > 0


def _call_readstat(raw: bytes, kind: Kind, options: ReadOptions, **keywords: Any) -> Any:
    import pyreadstat

    if kind != _PORTABLE:  # which has a table of its own characters
        keywords["encoding"] = options.encoding
    try:
        with warnings.catch_warnings(action="ignore"):
            return getattr(pyreadstat, kind.reader)(io.BytesIO(raw), **keywords)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, *_READER_ERRORS) as error:
        raise _refusal(error, kind) from None


def _refusal(error: Exception, kind: Kind) -> Unreadable:
    if isinstance(error, UnicodeError) or re.search("encoding|character set", str(error)):
        return Unreadable(
            f"it is {kind.name} whose text cannot be decoded; "
            + Message("give its encoding, such as `encoding='latin1'`")
        )
    return Damaged.file(kind, error)


def _read_sas_with_pandas(raw: bytes, options: ReadOptions, most_bytes: int) -> Contents:
    from pandas.io.sas.sas7bdat import SAS7BDATReader

    try:
        reader = SAS7BDATReader(io.BytesIO(raw), convert_dates=False, encoding="latin1")
        stated = reader.inferred_encoding
        encoding = options.encoding or ("cp1252" if stated.startswith("unknown") else stated)
        reader = SAS7BDATReader(io.BytesIO(raw), convert_dates=False, encoding=encoding)
        fits = 8 * reader.row_count * len(reader.columns) <= most_bytes
        frame = reader.read() if fits else None
    except (AttributeError, *_READER_ERRORS) as error:
        raise _refusal(error, _SAS) from None
    if frame is None:
        raise too_large(most_bytes)
    if len(frame) < reader.row_count:
        raise Damaged.file(_SAS)
    return Contents(frame, {column.name: column.format for column in reader.columns})


def _widened(values: np.ndarray) -> np.ndarray:
    """Return single-precision numbers as they were typed: 999.9, and not 999.900024."""
    single = values.astype(np.float32)
    scale = _DECIMAL_SCALES[np.frexp(single)[1] - _LOWEST_EXPONENT]
    typed = np.rint(values * scale) / scale
    return np.where(typed.astype(np.float32) == single, typed, values)


def _check_stata_is_whole(raw: bytes, absent_labels: set[str]) -> None:
    """Refuse a file cut within its value labels, which come last and which ReadStat passes over.

    A whole file may also name labels that were never defined.
    """
    if raw.startswith(b"<stata_dta>"):
        if b"</stata_dta>" not in raw[-1024:]:
            raise Damaged.file(_STATA)
    elif absent_labels:
        try:
            with pd.read_stata(io.BytesIO(raw), iterator=True) as reader:
                begun = reader.value_labels()
        except _READER_ERRORS:
            raise Damaged.file(_STATA) from None
        if absent_labels.intersection(begun):
            raise Damaged.file(_STATA)


def _check_transport_is_whole(raw: bytes, row_bytes: int) -> None:
    """Refuse several data sets, or one cut short: ReadStat reads either without complaint."""
    if (members := len(_TRANSPORT_MEMBER.findall(raw))) > 1:
        raise Unreadable(
            f"it is {_TRANSPORT.name} of {members} data sets; export the one to use alone"
        )
    header = _TRANSPORT_ROWS.search(raw)
    if header is None or not row_bytes or len(raw) % _TRANSPORT_RECORD:
        raise Damaged.file(_TRANSPORT)
    rows, spare = divmod(len(raw) - header.start() - _TRANSPORT_RECORD, row_bytes)
    is_padding = spare < _TRANSPORT_RECORD and not raw[len(raw) - spare :].strip(b" \0")
    if not is_padding or rows < int(header[1] or 0):
        raise Damaged.file(_TRANSPORT)


def _spss_weight_column(raw: bytes, numeric: list[str]) -> str | None:
    """Return the column of WEIGHT BY, which pyreadstat does not report.

    The header gives its place among the variable records. Text takes several of those.
    """
    order = "<" if raw[64] else ">"
    (place,) = struct.unpack_from(f"{order}i", raw, 76)
    start, numbers_seen, text_width = 176, 0, -1
    for _ in range(place):
        record, text_width, has_label, missing = struct.unpack_from(f"{order}4i", raw, start)
        if record != 2:
            return None
        start += 32
        if has_label:
            (length,) = struct.unpack_from(f"{order}i", raw, start)
            start += 4 + length + -length % 4
        start += 8 * abs(missing)
        numbers_seen += text_width == 0
    return numeric[numbers_seen - 1] if text_width == 0 else None


def _portable_weight_column(raw: bytes) -> str | None:
    """The same for a portable file, whose header has it in the record tagged 6.

    Each record is a tag and a number in base 30, which for text is the length of what follows.
    """
    header = b"".join(line.ljust(80) for line in raw[:4096].splitlines()).decode("latin1")
    start = _PORTABLE_FIRST_RECORD
    while record := _PORTABLE_RECORD.match(header, start):
        tag, number = record.groups()
        start = record.end() + (0 if tag in ("4", "5") else int(number, 30))
        if tag == "6":
            return header[record.end() : start].strip()
    return None


def _catalog_labels(
    formats: Mapping[str, str | None], options: ReadOptions, most_bytes: int
) -> dict[str, Any]:
    """Read each column's value labels from a SAS catalog, which keeps them by format."""
    path = Path(str(options.catalog)).expanduser()
    try:
        if path.stat().st_size > most_bytes:
            raise too_large(most_bytes)
        if kind_of(raw := path.read_bytes()) != _CATALOG:
            raise Unreadable("it is not a SAS catalog")
        known = _call_readstat(raw, _CATALOG, options)[1].value_labels
    except (OSError, Unreadable) as error:
        cause = getattr(error, "strerror", None) or error
        raise Unreadable("its catalog {} cannot be read: {}", quoted(str(path)), cause) from None
    known = {_format_name(name): labels for name, labels in known.items()}
    return {column: known.get(_format_name(name)) for column, name in formats.items() if name}
