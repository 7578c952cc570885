"""Parts of the rows: folds, holdouts and bootstrap samples, which respect groups and time."""

import numbers
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from bestsubset.design.candidate_set import CandidateSet
from bestsubset.design.dependence import RowLabels, renumbered
from bestsubset.design.weights import Subsample
from bestsubset.errors import InputError
from bestsubset.linalg.observations import Floats, Ints
from bestsubset.validation import cases

DEFAULT_FOLDS = 10
_WITH_EVENTS = ("classes", "times", "matched")  # outcomes whose events are spread evenly
_BATCHES = 500  # a lone holdout's standard error comes from up to this many batches of its rows
_LARGE_BATCHES = 50  # the same, for more cases than are listed
_MOST_FOLDS = 10_000  # of a frequency table


class Folds(NamedTuple):
    """Splits into training and held-out rows, as positions among the candidates' used rows."""

    scheme: str
    frequencies: Floats  # of all rows: 1, unless they stand for several cases
    held_out: list[Subsample]
    training: list[Subsample] | None = None  # None: all the other cases
    batches: Ints | None = None  # of a lone holdout: each row's, with dependent rows together

    def split(self, fold: int) -> tuple[Subsample, Subsample]:
        """The training rows and the held-out rows."""
        held_out = self.held_out[fold]
        if self.training is not None:
            return self.training[fold], held_out
        if held_out.frequencies is None:
            return Subsample(np.delete(np.arange(len(self.frequencies)), held_out.rows)), held_out
        taken = np.bincount(held_out.rows, held_out.frequencies, len(self.frequencies))
        rows = np.flatnonzero(left := self.frequencies - taken)
        return Subsample(rows, left[rows]), held_out


def make_folds(candidates: CandidateSet, cv: Any, seed: int) -> Folds:
    """`cv` is a number of folds, a share to hold out, a splitter, or (training, held-out) pairs."""
    if candidates.is_part and isinstance(cv, numbers.Integral):
        # A user cannot know how many groups or times a resample or an outer fold will hold.
        cv = candidates.dependence.possible_folds(int(cv))
    if not isinstance(cv, str | bytes) and (hasattr(cv, "split") or isinstance(cv, Iterable)):
        folds = _users_folds(candidates, cv)
    elif candidates.dependence.order is not None:
        folds = _forward_folds(candidates, candidates.dependence.order, cv, seed)
    else:
        folds = _random_folds(candidates, cv, seed)
    _check_sizes(folds)
    if len(folds.held_out) > 1 or folds.batches is not None:
        return folds
    held = folds.held_out[0].rows
    clusters = candidates.dependence.on_rows(held).units
    return folds._replace(
        batches=(np.arange(len(held)) if clusters is None else clusters) % _BATCHES
    )


def independent_parts(
    candidates: CandidateSet, share: float, seed: int
) -> tuple[Subsample, Subsample]:
    """All rows in two parts, with `share` in the first: by group if there are any, else by time."""
    if candidates.dependence.groups is None:
        return make_folds(candidates, 1 - share, seed).split(0)
    folds = _random_folds(candidates, 1 - share, seed)
    _check_sizes(folds)
    first, second = folds.split(0)
    groups = candidates.dependence.groups.codes  # a matched set can bring rows of any group
    return first, Subsample(second.rows[~np.isin(groups[second.rows], groups[first.rows])])


def bootstrap_sample(candidates: CandidateSet, generator: np.random.Generator) -> Subsample:
    """Cases, whole groups or blocks of time, drawn with replacement; in the order of the rows."""
    clusters, weights = candidates.dependence.units, candidates.outcome.weights
    draws_cases = clusters is None and weights.frequencies is not None
    if draws_cases and candidates.data.cases > cases.MOST_LISTED:
        return cases.poisson_bootstrap(weights, generator)
    rows = np.arange(candidates.data.rows)
    if draws_cases:
        rows = np.repeat(rows, cases.distinct_cases(weights))
    units = np.arange(len(rows))
    if clusters is not None:
        units = renumbered(clusters[candidates.dependence.leading_rows(candidates.data.y)])
    count = int(units.max()) + 1
    drawn = generator.integers(count, size=count)
    if (classes := _strata(candidates, rows, units)) is not None:  # a rare class keeps its count
        members = (np.flatnonzero(classes == each) for each in np.unique(classes))
        drawn = np.concatenate([generator.choice(own, len(own)) for own in members])
    copies = np.bincount(drawn, minlength=count)[units]
    if draws_cases:
        return cases.resampled(*cases.tallied(rows, copies))
    return Subsample(np.repeat(rows, copies))


def _strata(candidates: CandidateSet, rows: Ints, units: Ints) -> Floats | None:
    """Whether each unit of these rows has only events (1), none (−1) or both; if there are any."""
    if candidates.loss.outcome not in _WITH_EVENTS:
        return None
    y = candidates.data.y[rows]
    signs = (y == 1) - (y == 0).astype(float)
    return np.trunc(np.bincount(units, signs) / np.bincount(units))


def _check_sizes(folds: Folds) -> None:
    total, held = int(folds.frequencies.sum()), [part.cases for part in folds.held_out] or [0]
    trained = [part.cases for part in folds.training] if folds.training else [total - max(held)]
    if min(trained) < 2 or min(held) < 1:
        raise InputError(
            f"Each split of the {total:,} usable rows needs 2 rows to train on and 1 to hold out."
        )


def _is_share(cv: Any, most: int, limit: str = "") -> bool:
    """Whether `cv` is a share to hold out, and not a number of folds. Anything else is refused."""
    if isinstance(cv, numbers.Integral) and 2 <= int(cv) <= most:
        return False
    if isinstance(cv, numbers.Real) and 0 < float(cv) < 1:
        return True
    raise InputError(
        "`cv` must be a number of folds from 2 to {}{}, a share to hold out such as "
        "0.25, or a splitter, not {!r}.",
        most,
        limit,
        cv,
    )


def _random_folds(candidates: CandidateSet, cv: Any, seed: int) -> Folds:
    if candidates.dependence.kept_whole is None and candidates.data.frequencies is not None:
        return _folds_of_cases(candidates, cv, seed)
    groups, rows = candidates.dependence.kept_whole, np.arange(candidates.data.rows)
    # Copies of one row, as in a bootstrap sample, stay on one side.
    units = renumbered(candidates.used_rows) if groups is None else groups.codes
    cv = min(DEFAULT_FOLDS, int(units.max()) + 1) if cv is None else cv
    limit = " (the number of groups to divide)" if groups else ""
    is_share = _is_share(cv, int(units.max()) + 1, limit)
    fold = _dealt(candidates, rows, units, cv, is_share, seed)
    count, training = 1 if is_share else int(cv), None
    by_set = fold[candidates.dependence.leading_rows(candidates.data.y)]
    held_out = [Subsample(own) for own in _by_fold(by_set, count)]
    if (by_set != fold).any():
        # Groups divide matched sets. A set is held out whole, and no held-out group trains.
        used = [each for each in range(count) if len(held_out[each].rows)]
        training = [Subsample(np.flatnonzero((fold != each) & (by_set != each))) for each in used]
        held_out = [held_out[each] for each in used]
    scheme = _scheme(candidates, held_out, "rows", is_stratified=True)
    if groups:
        scheme += f", grouped by {groups.name}"
    return Folds(scheme, candidates.data.row_frequencies, held_out, training)


def _folds_of_cases(candidates: CandidateSet, cv: Any, seed: int) -> Folds:
    """Make folds from frequencies, with each row's cases spread over them."""
    weights = candidates.outcome.weights
    count = int(cases.distinct_cases(weights).sum())
    cv = min(DEFAULT_FOLDS, count) if cv is None else cv
    is_share, is_listed = _is_share(cv, min(count, _MOST_FOLDS)), count <= cases.MOST_LISTED
    # A label is a fold or, in a lone holdout, a batch; 0 is for cases that are never held out.
    if is_listed:
        rows = np.repeat(np.arange(candidates.data.rows), cases.distinct_cases(weights))
        labels = _dealt(candidates, rows, np.arange(count), cv, is_share, seed) + 1
        if is_share:
            labels[labels > 0] += np.arange(np.count_nonzero(labels)) % _BATCHES
        rows, labels, counts = cases.tallied(rows, labels)
    else:
        share, parts = (float(cv), _LARGE_BATCHES) if is_share else (1.0, int(cv))
        chances = np.append(1 - share, np.full(parts, share / parts))
        rows, labels, counts = cases.assigned(weights, chances, np.random.default_rng(seed))
    members = [np.flatnonzero(labels)] if is_share else _by_fold(labels - 1, int(cv))
    held_out = [cases.with_cases(weights, rows[own], counts[own]) for own in members]
    scheme = _scheme(candidates, held_out, "cases", is_stratified=is_listed)
    batches = labels[members[0]] - 1 if is_share else None
    return Folds(scheme, candidates.data.row_frequencies, held_out, batches=batches)


def _dealt(
    candidates: CandidateSet, rows: Ints, units: Ints, cv: Any, is_share: bool, seed: int
) -> Ints:
    """The fold of each of these rows, with its unit kept whole; −1 if it is never held out."""
    count, classes = int(units.max()) + 1, _strata(candidates, rows, units)
    turns = np.random.default_rng(seed).permutation(count)
    if classes is not None:  # dealt out class by class
        turns = np.argsort(np.lexsort((turns, classes)))
    turns = turns[units]
    if not is_share:
        return turns % int(cv)
    if classes is None:
        return np.where(turns < round(float(cv) * count), 0, -1)
    return np.where(np.rint((turns + 1) * float(cv)) > np.rint(turns * float(cv)), 0, -1)


def _by_fold(fold: Ints, folds: int) -> list[Ints]:
    ends = np.bincount(fold + 1, minlength=folds + 1).cumsum()
    return np.split(np.argsort(fold, kind="stable"), ends[:-1])[1:]


def _scheme(
    candidates: CandidateSet, held_out: list[Subsample], unit: str, is_stratified: bool
) -> str:
    stratified = "stratified " if is_stratified and candidates.loss.outcome in _WITH_EVENTS else ""
    if len(held_out) == 1:
        return f"a {stratified}holdout of {held_out[0].cases:,} {unit}"
    return f"{stratified}{len(held_out)}-fold cross-validation"


def _forward_folds(candidates: CandidateSet, order: RowLabels, cv: Any, seed: int) -> Folds:
    """Consecutive periods, each predicted from all the rows before it.

    The periods cover only the later half of the times: fits to the first few rows alone would
    favour models that are much too small.
    """
    count, groups = order.levels, candidates.dependence.groups
    if cv is None:
        cv = min(DEFAULT_FOLDS, count // 2) if count > 3 else 1 / count
    if _is_share(cv, count - 1, " (the times to divide, less one)"):
        share, edges = float(cv), [count - round(float(cv) * count), count]
    else:
        share, span = 1 / int(cv), max(count // 2, int(cv))
        edges = [count - span + span * fold // int(cv) for fold in range(int(cv) + 1)]
    splits = candidates.dependence.forward_splits(edges, share, seed)
    training, held_out = (list(map(Subsample, side)) for side in zip(*splits, strict=True))
    scheme = f"{cv}-fold forward validation"
    if len(held_out) == 1:
        scheme = f"a holdout of {len(held_out[0].rows):,} later rows"
    scheme += f", in order of {order.name}" + (f" and grouped by {groups.name}" if groups else "")
    return Folds(scheme, candidates.data.row_frequencies, held_out, training)


def _users_folds(candidates: CandidateSet, cv: Any) -> Folds:
    """Read the user's splits, which number the table's rows. Dropped rows are skipped."""
    used, groups = candidates.used_rows, candidates.dependence.groups
    total = candidates.table_rows
    response = np.full(total, 0.0 if candidates.loss.outcome in _WITH_EVENTS else np.nan)
    response[used] = candidates.data.y
    labels = {}
    if groups is not None:
        labels["groups"] = np.zeros(total, np.intp)
        labels["groups"][used] = groups.codes
    try:
        pairs = cv.split(np.zeros((total, 1)), response, **labels) if hasattr(cv, "split") else cv
        splits = [(_among(used, total, train), _among(used, total, test)) for train, test in pairs]
    except (TypeError, ValueError, IndexError) as error:
        raise InputError(
            "`cv` must give pairs of (training, held-out) positions among the table's "
            "{:,} rows; a splitter that needs groups takes them from `groups`. It failed: {}",
            total,
            error,
        ) from error
    if any(len(np.intersect1d(*split)) for split in splits):
        raise InputError.of("`cv` holds out rows that the same split also trains on.")
    splits = [split for split in splits if len(split[1])]
    if not splits:
        raise InputError.of("`cv` gave no split that holds out a usable row.")
    for train, test in splits:
        candidates.dependence.check_split(train, test)
    training, held_out = (list(map(Subsample, side)) for side in zip(*splits, strict=True))
    scheme = f"the {len(splits)} splits given"
    return Folds(scheme, candidates.data.row_frequencies, held_out, training)


def _among(used: Ints, total: int, positions: Any) -> Ints:
    chosen = np.zeros(total, dtype=bool)
    chosen[np.asarray(positions)] = True
    return np.flatnonzero(chosen[used])
