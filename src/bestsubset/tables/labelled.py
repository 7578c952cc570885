"""A Stata, SAS or SPSS file as a dataset, with its value labels as levels."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from typing import Any

import pandas as pd

from bestsubset.errors import Message, listed, quoted
from bestsubset.tables.cells import ColumnReader
from bestsubset.tables.statistical import Kind, convert_dates, read_contents
from bestsubset.tables.table import Dataset, Labelled, ReadOptions

_NO_ANSWER = re.compile(
    r"(-?\d+\W+)?(refus(ed|al)|declined|(do not|don.?t) know([/ ]+not sure)?|dk|unknown|not known"
    r"|missing|n/?a|(not |in)applicable|no (answer|response)"
    r"|not (answered|ascertained|asked|stated))\W*",
    re.IGNORECASE,
)


def is_non_answer(label: str) -> bool:
    """Whether a label is one such as "Refused" or "Don't know"."""
    return _NO_ANSWER.fullmatch(label.strip()) is not None


def read_labelled(raw: bytes, kind: Kind, options: ReadOptions, most_bytes: int) -> Dataset:
    contents = read_contents(raw, kind, options, most_bytes)
    frame = contents.frame
    labels = {name: own for name, own in contents.value_labels.items() if own}

    notes = []
    if options.catalog is not None and not labels:
        notes.append("The catalog has labels for none of the columns.")
    if contents.user_missing:
        notes.append(f"Read user-missing values as missing in {listed(contents.user_missing)}.")
    if far_dates := convert_dates(contents, kind.calendar):
        notes.append(f"Read dates outside the years 1 to 9999 as missing in {listed(far_dates)}.")
    reader = ColumnReader(options, list(frame))
    reader.mask_codes(frame)
    labelled = {
        name: _with_labels(frame[name], labels[name], reader)
        for name in frame
        if name in labels and frame[name].dtype.kind != "M"
    }
    partly: dict[str, list[str]] = {}
    for name, column in labelled.items():
        codes = column.codes
        unanswered = [
            code
            for code, text in labels[name].items()
            if options.labels and codes.dtype.kind == "f" and is_non_answer(text)
        ]
        # As a level, "Refused" is an answer like any other. As a number, its code means nothing.
        labelled[name] = column = column._replace(codes=codes.mask(codes.isin(unanswered)))
        present = column.codes.dropna().unique().tolist()
        named = [code for code in present if code in labels[name]]
        is_text = any(isinstance(code, str) for code in present)
        as_levels = options.labels and (is_text or len(named) > len(present) / 2)
        frame[name] = column.levels if as_levels else column.codes
        if options.labels and not as_levels and named:
            partly[name] = _shown(named, labels[name])
        if not as_levels and (lost := codes[codes.isin(unanswered)].unique().tolist()):
            notes.append(
                f"Read {listed(_shown(lost, labels[name]))} as missing in {quoted(name)} "
                + Message("(`labels=False` keeps the codes).")
            )
    if factors := [name for name in labelled if frame[name].dtype == "category"]:
        notes.append(
            f"Read value labels as levels in {listed(factors)} "
            + Message("(`labels=False` keeps the codes).")
        )
    notes += [
        f"Kept {quoted(name)} as numbers, since only some of its values have labels: "
        + f"{listed(found)} "
        + Message("(`na` makes a value missing, and `factors` makes the column a factor).")
        for name, found in partly.items()
    ]
    notes += reader.notes()
    return Dataset(frame, tuple(notes), labelled=labelled, weight_by=contents.weight_by)


def _shown(codes: list[Any], labels: Mapping[Any, str]) -> list[str]:
    return [f"{_code(code)} = {labels[code]}" for code in sorted(codes)]


def _with_labels(codes: pd.Series, labels: Mapping[Any, str], reader: ColumnReader) -> Labelled:
    """Pair a column's codes with its levels, which are in the codes' order, one for each code."""
    if codes.dtype.kind == "i":
        codes = codes.astype(float)
    texts = {code: " ".join(unicodedata.normalize("NFC", t).split()) for code, t in labels.items()}
    if reader.options.na:
        shown = codes.map(texts).astype(object).to_frame()
        reader.mask_codes(shown)
        codes = codes.mask(codes.isin(texts) & shown.iloc[:, 0].isna())
    present = sorted(code for code in codes.dropna().unique().tolist() if code != "")
    every = {code: _code(code) for code in present} | {c: t for c, t in texts.items() if t}
    uses = Counter(every.values())
    names = {c: text if uses[text] == 1 else f"{text} ({_code(c)})" for c, text in every.items()}
    levels = pd.Categorical(codes.map(names), [names[code] for code in present], ordered=True)
    own = frozenset(names[code] for code, text in texts.items() if text)
    return Labelled(codes, pd.Series(levels, codes.index), own)


def _code(code: Any) -> str:
    return code if isinstance(code, str) else repr(float(code)).removesuffix(".0")
