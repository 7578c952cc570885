"""Whether the rules permit a model of some size and, if not, which of them are in conflict."""

import time
from collections.abc import Iterable, Sequence

import numpy as np
from scipy import sparse

from bestsubset.errors import InfeasibleError, InputError, joined
from bestsubset.linalg.observations import Flags, Ints
from bestsubset.rules.linear_rules import LinearRules

_SECONDS = 3.0  # rules can state problems as hard as the search itself
_MANY_ROWS = 20_000
_LABELS_SHOWN = 12


class Undecided(InputError):
    """Time ran out before a model was found or ruled out."""


def permitted_model(
    rules: LinearRules, size: int, seconds: float = _SECONDS
) -> tuple[int, ...] | None:
    """Some model of this size that meets the rules. None proves that there is none."""
    if not len(rules.forced) <= size <= rules.matrix.shape[1]:
        return None
    order, permitted = _chain(rules, size)
    if size < len(permitted) and permitted[size]:
        return tuple(sorted(order[:size].tolist()))
    return _solve(rules, size, size, time.monotonic() + min(seconds, _SECONDS))


def permitted_sizes(
    rules: LinearRules, sizes: Iterable[int], seconds: float = _SECONDS
) -> tuple[int, ...]:
    """The sizes, without those proved to have no model; InfeasibleError if that is all of them."""
    sizes, deadline = sorted(sizes), time.monotonic() + seconds
    _, permitted = _chain(rules, max(sizes, default=0))
    found = set(np.flatnonzero(permitted).tolist()).intersection(sizes)
    # One question settles a whole run of sizes that have no model.
    runs = _runs([size for size in sizes if size not in found and size >= len(rules.forced)])
    while runs:
        low, high = runs.pop()
        try:
            model = _solve(rules, low, high, deadline) if low <= high else None
        except Undecided:
            found.update(range(low, min(high, rules.matrix.shape[1]) + 1))
            continue
        if model is not None:
            found.add(len(model))
            runs += [(low, len(model) - 1), (len(model) + 1, high)]
    if sizes and not found:
        raise _no_model(rules, sizes)
    return tuple(sorted(found))


def check_some_model(rules: LinearRules) -> None:
    terms = rules.matrix.shape[1]
    deadline = time.monotonic() + _SECONDS
    if rules.broken(rules.forced.tolist()) and _ruled_out(rules, [(0, terms)], deadline):
        raise _no_model(rules, range(terms + 1))


def conflict(rules: LinearRules, sizes: Sequence[int]) -> list[str]:
    """Rules that together permit no model of these sizes; time allowing, none to spare."""
    labels = list(dict.fromkeys(rules.labels))
    number = {label: index for index, label in enumerate(labels)}
    owners = np.array([number[label] for label in rules.labels], np.intp)
    kept = np.ones(len(labels), bool)
    deadline = time.monotonic() + _SECONDS
    runs = _runs(sorted(sizes))
    # Try to do without half of the rules at a time, then without halves of what is needed.
    pending = np.array_split(np.arange(len(labels)), 2)
    while pending and time.monotonic() < deadline:
        group = pending.pop()
        kept[group] = False
        rows = np.flatnonzero(kept[owners])
        rest = LinearRules(
            rules.matrix[rows], rules.lower[rows], rules.upper[rows], ("",) * len(rows)
        )
        if not _ruled_out(rest, runs, deadline):
            kept[group] = True
            pending += np.array_split(group, 2) if len(group) > 1 else []
    return [label for label, needed in zip(labels, kept, strict=True) if needed]


def _ruled_out(rules: LinearRules, runs: list[tuple[int, int]], deadline: float) -> bool:
    try:
        return all(_solve(rules, low, high, deadline) is None for low, high in runs)
    except Undecided:
        return False


def _no_model(rules: LinearRules, sizes: Sequence[int]) -> InfeasibleError:
    labels, terms = conflict(rules, sizes), rules.matrix.shape[1]
    low, high = sizes[0], sizes[-1]
    which = f" of size {low}" if low == high else f" of size {low} to {high}"
    if (low, high) == (0, terms):
        which = ""
    if not labels:
        return InfeasibleError(f"There is no model{which}: there are {terms} terms.")
    what = "these rules together" if len(labels) > 1 else "this rule"
    return InfeasibleError(
        f"No model{which} meets {what}: " + joined("; ", labels, _LABELS_SHOWN) + "."
    )


def _runs(sizes: Sequence[int]) -> list[tuple[int, int]]:
    """Ascending sizes as runs without gaps."""
    pieces = np.split(np.asarray(sizes, np.intp), np.flatnonzero(np.diff(sizes) > 1) + 1)
    return [(int(piece[0]), int(piece[-1])) for piece in pieces if len(piece)]


def _chain(rules: LinearRules, longest: int) -> tuple[Ints, Flags]:
    """Terms in a greedy order, and whether the first 0, 1, 2, ... of them meet the rules."""
    terms = rules.matrix.shape[1]
    longest = min(longest, terms)
    if not len(rules):
        return np.arange(longest), np.ones(longest + 1, bool)
    by_term = rules.matrix.tocsc()
    lower, upper = rules.limits
    activity, unmet = np.zeros(len(rules)), (lower > 0) | (upper < 0)
    broken = np.count_nonzero(unmet)
    order: list[int] = []
    permitted = [not broken]
    forced = set(rules.forced.tolist())
    # Terms that use up little, or supply what other rows ask for, go first.
    pressure = np.where(np.isfinite(upper), 1.0, -1.0) @ rules.matrix
    waiting = [term for term in np.argsort(pressure, kind="stable").tolist() if term not in forced]
    for term in (*forced, *waiting):
        if len(order) >= longest:
            break
        entries = slice(by_term.indptr[term], by_term.indptr[term + 1])
        if entries.start < entries.stop:
            rows = by_term.indices[entries]
            after = activity[rows] + by_term.data[entries]
            outside = (after < lower[rows]) | (after > upper[rows])
            change = np.count_nonzero(outside) - np.count_nonzero(unmet[rows])
            if change > 0 and term not in forced:
                continue
            activity[rows], unmet[rows] = after, outside
            broken += change
        order.append(term)
        permitted.append(not broken)
    return np.array(order, np.intp), np.array(permitted)


def _solve(rules: LinearRules, low: int, high: int, deadline: float) -> tuple[int, ...] | None:
    """A permitted model of `low` to `high` terms, from an integer program over the ruled terms."""
    import highspy

    from bestsubset.linalg.linear_program import load_program, run_on_one_thread

    terms = rules.matrix.shape[1]
    uses = np.bincount(rules.matrix.indices, minlength=terms)
    ruled, free = np.flatnonzero(uses), np.flatnonzero(uses == 0)
    if not len(ruled):
        return tuple(range(low)) if low <= terms and not rules.broken(()) else None
    undecided = Undecided(
        f"No model of size {low} that meets the rules was found in time; ask for smaller models, "
        "or loosen the rules."
    )
    # On a dense graph of conflicts, HiGHS overruns its time limit by minutes.
    dense = len(rules) > max(_MANY_ROWS, 10 * terms) and not rules.broken(rules.forced.tolist())
    if dense or time.monotonic() >= deadline:
        raise undecided

    scaled = sparse.diags_array(1 / rules.scales) @ rules.matrix[:, ruled]
    matrix = sparse.vstack([scaled, sparse.csr_array(np.ones((1, len(ruled))))], format="csr")
    lower = np.append(rules.lower / rules.scales, low - len(free))
    upper = np.append(rules.upper / rules.scales, high)

    zeros, columns = np.zeros(len(ruled)), np.arange(len(ruled), dtype=np.int32)
    highs = load_program(zeros, (zeros, zeros + 1), matrix, (lower, upper))
    highs.changeColsIntegrality(len(ruled), columns, np.ones(len(ruled), np.uint8))
    while (seconds := deadline - time.monotonic()) > 0:
        highs.setOptionValue("time_limit", seconds)
        run_on_one_thread(highs)
        status = highs.getModelStatus()
        if status == highspy.HighsModelStatus.kInfeasible:
            return None
        if status != highspy.HighsModelStatus.kOptimal:
            break
        chosen = np.array(highs.getSolution().col_value) > 0.5
        model = [*ruled[chosen].tolist(), *free[: max(0, low - chosen.sum())].tolist()]
        if not rules.broken(model):
            return tuple(sorted(model))
        # HiGHS's tolerance is looser than the rules': cut this choice off.
        highs.addRow(-np.inf, chosen.sum() - 1, len(ruled), columns, np.where(chosen, 1.0, -1.0))
    raise undecided
