"""Which rows depend on one another: those of one group, and those close in time."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bestsubset.design.frame.columns import as_factor, distinct
from bestsubset.design.frame.table import Frame
from bestsubset.errors import InputError, keyword, quoted
from bestsubset.linalg.observations import Ints

_FEWEST_BLOCKS = 8


class RowLabels(NamedTuple):
    """Each row's group, or its place in time."""

    name: str
    codes: Ints  # negative where missing
    in_table: bool

    def on_rows(self, rows: Ints) -> "RowLabels":
        """Numbered again from 0, in the same order."""
        return self._replace(codes=renumbered(self.codes[rows]))

    @property
    def levels(self) -> int:
        return int(self.codes.max()) + 1


def renumbered(codes: Ints) -> Ints:
    return np.unique(codes, return_inverse=True)[1]


def read_groups(frame: Frame, given: Any) -> RowLabels | None:
    if given is None:
        return None
    name, column, in_table = _column(frame, given, "groups")
    return RowLabels(name, as_factor(*distinct(column, name)).codes, in_table)


def read_order(frame: Frame, given: Any) -> RowLabels | None:
    if given is None:
        return None
    name, column, in_table = _column(frame, given, "order_by")
    if isinstance(column.dtype, pd.CategoricalDtype) and not column.dtype.ordered:
        column = column.astype(object)
    column = column.infer_objects()
    if column.dtype == object or isinstance(column.dtype, pd.StringDtype):
        # Other text has no safe order: 03/04/2020 is March or April.
        dates = pd.to_datetime(column, format="ISO8601", errors="coerce", utc=True)
        if (is_unread := (dates.isna() & column.notna() & (column != "")).to_numpy()).any():
            row = int(is_unread.argmax())
            raise InputError(
                "`order_by` needs numbers, dates written as 2024-03-31, or ordered categories, "
                "but {} has {} in row {:,}.",
                quoted(name),
                quoted(str(column.iloc[row])),
                row + 1,
            )
        column = dates
    return RowLabels(name, np.asarray(column.factorize(sort=True)[0], np.intp), in_table)


def on_used_rows(labels: RowLabels | None, rows: Ints, option: str) -> RowLabels | None:
    if labels is not None and (labels := labels.on_rows(rows)).levels < 2:
        raise InputError(
            "{} needs 2 values or more, but {} is the same in every row.",
            keyword(option),
            quoted(labels.name),
        )
    return labels


def clusters_of(groups: RowLabels | None, order: RowLabels | None) -> Ints | None:
    """Sets of rows that can be taken as independent of one another; None if single rows can.

    Without groups, T times are cut into ∛T consecutive blocks, so that the blocks become both
    longer and more numerous as the series grows.
    """
    if groups is not None:
        return groups.codes
    if order is None:
        return None
    times = order.levels
    return order.codes * min(times, max(round(times ** (1 / 3)), _FEWEST_BLOCKS)) // times


def _column(frame: Frame, given: Any, option: str) -> tuple[str, pd.Series, bool]:
    """Its name, its values, and whether it is one of the table's."""
    if isinstance(given, str | Integral):
        return str(given), frame.column(str(given)), True
    if isinstance(given, list | tuple) and len(given) != frame.rows:
        raise InputError(
            "{} takes one column's name, or a vector with a value for each of the {:,} rows.",
            keyword(option),
            frame.rows,
        )
    series = frame.vector(given, f"the {option} vector").reset_index(drop=True)
    name = str(series.name)
    if name in frame.places and frame.column(name).reset_index(drop=True).equals(series):
        return name, series, True
    return f"the {option} vector", series, False
