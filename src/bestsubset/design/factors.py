"""A column's values as levels."""

import re
import unicodedata
from collections import defaultdict
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bestsubset.errors import InputError, Message
from bestsubset.linalg.observations import Ints
from bestsubset.tables.table import listed, quoted

MOST_LEVELS = 10_000


class Factor(NamedTuple):
    codes: Ints  # each row's place in `levels`; -1 where missing
    levels: tuple[str, ...]

    @property
    def counts(self) -> Ints:
        return np.bincount(self.codes + 1, minlength=len(self.levels) + 1)[1:]

    def relabelled(self, labels: list[str], order: list[str]) -> "Factor":
        """With a new label for each level. Labels left out of `order` become missing."""
        places = {label: place for place, label in enumerate(order)}
        moves = np.array([*(places.get(label, -1) for label in labels), -1], np.intp)
        return Factor(moves[self.codes], tuple(order))

    def on_rows(self, rows: Ints | slice) -> "Factor":
        """Only these rows, and only the levels that they have."""
        part = Factor(self.codes[rows], self.levels)
        present = part.counts > 0
        if present.all():
            return part
        return part.relabelled(list(self.levels), [self.levels[i] for i in np.flatnonzero(present)])


def label(value: Any) -> str:
    """A level's name, which is the same for 4, 4.0 and ' 4'."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, str):
        return " ".join(unicodedata.normalize("NFC", value).split())
    if (
        isinstance(value, float | np.floating)
        and float(value).is_integer()
        and abs(float(value)) < 1e16
    ):
        return str(int(value))
    return str(value)


def spelling(level: str) -> str:
    """What is left of a level when case, width and a final full stop are set aside."""
    return re.sub(r"(?<=[^\W\d])\.$", "", unicodedata.normalize("NFKC", level).casefold())


def distinct(column: pd.Series, name: str) -> tuple[Ints, list[Any]]:
    """Each row's place among the column's values, and those values."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.codes.to_numpy(np.intp), column.cat.categories.tolist()
    try:
        codes, values = column.array.factorize()
    except (TypeError, NotImplementedError):
        raise InputError(f"Column {quoted(name)} holds lists or objects; exclude it.") from None
    return np.asarray(codes, np.intp), values.tolist()


def as_factor(codes: Ints, values: list[Any], in_order: bool = False) -> Factor:
    """Levels are sorted, numbers by value, unless they came in an order. Blanks are missing."""
    labels = [label(value) for value in values]
    order = labels
    if not in_order:
        by_value = all(isinstance(value, Real) for value in values)
        order = [label(value) for value in sorted(values)] if by_value else sorted(labels)
    return Factor(codes, ()).relabelled(labels, list(filter(None, dict.fromkeys(order))))


def merge_spellings(factor: Factor, name: str, declared: bool, notes: list[str]) -> Factor:
    """Join `north` to `North`. Short codes such as `Aa` and `AA` may be meant to differ."""
    groups = defaultdict(list)
    for level in factor.levels:
        groups[spelling(level)].append(level)
    clashes = [group for group in groups.values() if len(group) > 1]
    if not clashes:
        return factor
    shown = "; ".join(listed(group) for group in clashes[:3])
    if declared:
        notes.append(f"In {quoted(name)}, levels that differ only in case are kept apart: {shown}.")
        return factor
    if not all(_is_word(level) for group in clashes for level in group):
        raise InputError(
            "Column {} has levels that differ only in case: {}; make them the same, or "
            "keep them apart by naming the column in `factors`.",
            quoted(name),
            shown,
        )
    notes.append(
        Message(
            "In {}, levels that differ only in case or punctuation were merged: {} (naming "
            "the column in `factors` keeps them apart).",
            quoted(name),
            shown,
        )
    )
    counts = dict(zip(factor.levels, factor.counts.tolist(), strict=True))
    labels = [max(groups[spelling(level)], key=counts.__getitem__) for level in factor.levels]
    return factor.relabelled(labels, sorted(set(labels)))


def _is_word(level: str) -> bool:
    words = re.findall(r"[^\W\d_]+", level)
    usual = all(word in (word.lower(), word.upper(), word.capitalize()) for word in words)
    return usual and (len(spelling(level)) > 2 or spelling(level) in ("no", "ok"))
