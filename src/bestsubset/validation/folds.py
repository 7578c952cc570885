"""Which rows train and which are held out."""

import numbers
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from bestsubset.design.candidate_set import CandidateSet
from bestsubset.errors import InputError
from bestsubset.linalg.observations import Ints

DEFAULT_FOLDS = 10


class Folds(NamedTuple):
    """Rows are positions among the candidate set's used rows."""

    scheme: str
    rows: int
    held_out: list[Ints]
    training: list[Ints] | None = None  # None: all the other rows

    def split(self, fold: int) -> tuple[Ints, Ints]:
        """The training rows and the held-out rows."""
        held_out = self.held_out[fold]
        if self.training is not None:
            return self.training[fold], held_out
        return np.delete(np.arange(self.rows), held_out), held_out


def make_folds(candidates: CandidateSet, cv: Any, seed: int) -> Folds:
    """`cv` is a number of folds, a share to hold out, a splitter, or (training, held-out) pairs."""
    rows = candidates.data.rows
    # Copies of one row, as in a bootstrap sample, stay on one side.
    originals, origin = np.unique(candidates.used_rows, return_inverse=True)
    distinct = len(originals)
    places = np.random.default_rng(seed).permutation(distinct)[origin]
    if cv is None:
        cv = min(DEFAULT_FOLDS, distinct)
    if isinstance(cv, numbers.Integral) and 2 <= int(cv) <= distinct:
        fold = places % int(cv)
        order = np.argsort(fold, kind="stable")
        held_out = np.split(order, np.cumsum(np.bincount(fold))[:-1])
        folds = Folds(f"{cv}-fold cross-validation", rows, held_out)
    elif isinstance(cv, numbers.Real) and 0 < float(cv) < 1:
        held = np.flatnonzero(places < round(float(cv) * distinct))
        folds = Folds(f"a holdout of {len(held):,} rows", rows, [held])
    elif not isinstance(cv, str | bytes) and (hasattr(cv, "split") or isinstance(cv, Iterable)):
        folds = _users_folds(candidates, cv)
    else:
        raise InputError(
            "`cv` must be a number of folds from 2 to {}, a share to hold out such as "
            "0.25, or a splitter, not {!r}.",
            distinct,
            cv,
        )
    trained = (
        map(len, folds.training) if folds.training else (rows - len(h) for h in folds.held_out)
    )
    if min(trained) < 2 or min(map(len, folds.held_out)) < 1:
        raise InputError(
            f"Each split of the {rows:,} usable rows needs 2 rows to train on and 1 to hold out."
        )
    return folds


def _users_folds(candidates: CandidateSet, cv: Any) -> Folds:
    """The user numbers the rows of the table as given; those that were dropped are skipped."""
    used = candidates.used_rows
    total = max(len(used) + candidates.rows_dropped, int(used.max()) + 1)
    response = np.full(total, np.nan)
    response[used] = candidates.data.y
    try:
        pairs = cv.split(np.zeros((total, 1)), response) if hasattr(cv, "split") else cv
        splits = [(_among(used, total, train), _among(used, total, test)) for train, test in pairs]
    except (TypeError, ValueError, IndexError) as error:
        raise InputError(
            "`cv` must give pairs of (training, held-out) positions among the table's "
            "{:,} rows; for groups, pass list(splitter.split(table, groups=...)). It "
            "failed: {}",
            total,
            error,
        ) from error
    if any(len(np.intersect1d(*split)) for split in splits):
        raise InputError.of("`cv` holds out rows that the same split also trains on.")
    splits = [split for split in splits if len(split[1])]
    if not splits:
        raise InputError.of("`cv` gave no split that holds out a usable row.")
    training, held_out = map(list, zip(*splits, strict=True))
    return Folds(f"the {len(splits)} splits given", len(used), held_out, training)


def _among(used: Ints, total: int, positions: Any) -> Ints:
    chosen = np.zeros(total, dtype=bool)
    chosen[np.asarray(positions)] = True
    return np.flatnonzero(chosen[used])
