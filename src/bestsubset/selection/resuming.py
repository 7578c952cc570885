"""What earlier searches left open, and a searcher's state as a checkpoint holds it."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from bestsubset.linalg.observations import Floats, Observations
from bestsubset.search.checkpoint import SearchFile
from bestsubset.search.goal import Goal, Incumbents, Window
from bestsubset.search.problem import TIE, Problem, Support

_CELLS_PER_CHUNK = 1 << 19
_OTHER_FIGURES = (
    "its models do not have the saved values when they are fitted again, so its bounds may not "
    "hold. Go on with the release of bestsubset that wrote it"
)


class _Remainder(NamedTuple):
    kind: str
    sizes: frozenset[int]  # it says nothing of any other
    frontier: Any


class Remainders:
    """For each kind of search and each size, the latest open subtrees."""

    def __init__(self) -> None:
        self._all: list[_Remainder] = []

    def get(self, kind: str, sizes: Iterable[int]) -> Any:
        """None unless one search covered all these sizes."""
        covering = (r for r in self._all if r.kind == kind and r.sizes.issuperset(sizes))
        return next((remainder.frontier for remainder in covering), None)

    def put(self, kind: str, sizes: Iterable[int], frontier: Any) -> None:
        """It takes the place of what was known of these sizes; None forgets them."""
        own = frozenset(sizes)
        others = (r._replace(sizes=r.sizes - own) if r.kind == kind else r for r in self._all)
        every = (*others, _Remainder(kind, own, frontier))
        self._all = [r for r in every if r.sizes and r.frontier is not None]

    def groups(self, kind: str, sizes: Sequence[int]) -> list[tuple[int, ...]]:
        """The sizes, parted into those that can go on together."""
        groups: dict[int, list[int]] = {}
        for size in sizes:
            groups.setdefault(id(self.get(kind, [size])), []).append(size)
        return [tuple(group) for group in groups.values()]

    def to_record(self, problem: Problem) -> list[Any]:
        return [
            {"kind": kind, "sizes": sorted(sizes), **frontier.to_record(problem)}
            for kind, sizes, frontier in self._all
        ]

    def read(self, records: Iterable[Any], problem: Problem) -> None:
        from bestsubset.solvers.bnb.frontier import Frontier

        for record in records:
            sizes = record["sizes"]
            self.put(record["kind"], sizes, Frontier.from_record(record, problem, max(sizes)))


@dataclass
class Proved:
    """A searcher's bounds, each for the goal's sizes in order."""

    by_size: list[float]
    scores: list[float]
    finished: list[int]
    is_criterion_finished: bool
    ranked: int  # models with a term that adds no rank may have been passed over up to this size
    boxes: list[tuple[int, float]] = field(default_factory=list)  # the last one of each size


class Bookmark:
    """One searcher's place in a checkpoint. `stage` tells apart searchers with the same goal."""

    def __init__(self, checkpoint: SearchFile, problem: Problem, goal: Goal, stage: str) -> None:
        self._checkpoint, self._problem, self._goal = checkpoint, problem, goal
        names = [
            criterion and criterion.name
            for criterion in (goal.criterion, goal.within_size_criterion)
        ]
        terms = [list(problem.names), problem.starts.tolist(), problem.objective.ridge]
        asked = [list(map(int, goal.sizes)), *names, int(goal.nbest), goal.within is None, stage]
        self._key = digest(rows_digests(problem.data), terms, asked)
        self.calls = 0  # that have worked on it before

    def save(self, incumbents: Incumbents, proved: Proved, remainders: Remainders) -> None:
        window, models = incumbents.by_criterion, _objectives(incumbents)
        state = {
            "calls": self.calls + 1,
            "models": [[float(objective), *support] for support, objective in models.items()],
            "narrowed": window.limit if isinstance(window, Window) and window.is_narrowed else None,
            "scale": self._scale().tolist(),
            "proved": vars(proved),
            "open": remainders.to_record(self._problem),
        }
        self._checkpoint.put(self._key, state)

    def restore(self, incumbents: Incumbents, remainders: Remainders, ranked: int) -> Proved | None:
        """Every model is fitted again, since what was ruled out rests on their values."""
        if (state := self._checkpoint.get(self._key)) is None:
            return None
        try:
            proved, self.calls = Proved(**state["proved"]), int(state["calls"])
            remainders.read(state["open"], self._problem)
            for bounds in (proved.by_size, proved.scores):
                if np.isnan(np.fromiter(bounds, float, len(self._goal.sizes))).any():
                    raise ValueError("not a bound")
            agrees = proved.ranked == ranked and self._agree(state["scale"], self._scale(), 0.0)
            agrees = agrees and self._refits(incumbents, state["models"])
            window = incumbents.by_criterion
            if agrees and isinstance(window, Window) and state["narrowed"] is not None:
                window.narrow_to(float(state["narrowed"]))
        except (LookupError, TypeError, ValueError, OverflowError) as error:
            raise self._checkpoint.refusal("it is damaged") from error
        if not agrees:
            raise self._checkpoint.refusal(_OTHER_FIGURES)
        return proved

    def _refits(self, incumbents: Incumbents, models: list[list[Any]]) -> bool:
        saved = {tuple(support): objective for objective, *support in models}
        terms = set(range(self._problem.terms))
        for support in saved:
            if len(terms.intersection(support)) < len(support):
                raise ValueError("not a model")
            incumbents.collect(np.array(support, np.intp))
        fresh = _objectives(incumbents)
        for support in saved.keys() - fresh.keys():
            if (fit := incumbents.offer(support)) is None:
                return False
            fresh[support] = fit.objective
        again = [fresh[support] for support in saved]
        return self._agree(list(saved.values()), again, self._problem.exact_objective)

    def _agree(self, saved: list[float], fresh: Iterable[float], exact: float) -> bool:
        """Whether figures computed again are the saved ones, to a small part of the tolerance."""
        tolerance = self._goal.tolerance
        return all(
            old == new
            or abs(old - new) <= exact + max(TIE * new, (new - tolerance.needed_bound(new)) / 10)
            for old, new in zip(saved, map(float, fresh), strict=True)
        )

    def _scale(self) -> Floats:
        """What one objective ranks as at each size, which shows any change in a criterion."""
        sizes, objective = np.array(self._goal.sizes), self._problem.data.total
        return np.broadcast_to(self._goal.value(objective, sizes + 1, sizes), sizes.shape)


def _objectives(incumbents: Incumbents) -> dict[Support, float]:
    incumbents.flush()
    rankings = incumbents.by_criterion, *incumbents.by_size.values()
    return {entry.support: entry.objective for ranking in rankings for entry in ranking.held()}


def digest(*parts: Any) -> str:
    """Of arrays of numbers and of what JSON can hold; the same on every machine."""
    total = hashlib.sha256()
    for part in parts:
        if not isinstance(part, np.ndarray):
            total.update(json.dumps(part).encode())
            continue
        total.update(json.dumps(part.shape).encode())
        for rows in np.array_split(part, part.size // _CELLS_PER_CHUNK + 1):
            total.update((rows + 0.0).astype("<f8").tobytes())  # adding 0 makes −0 into 0
    return total.hexdigest()


_digests: WeakKeyDictionary[Observations, dict[str, str]] = WeakKeyDictionary()


def rows_digests(data: Observations) -> dict[str, str]:
    if data not in _digests:
        levels = [data.absorbed.codes] if data.absorbed else []
        _digests[data] = {
            "the data": digest(data.raw.x, data.raw.y, *levels),
            "weights": digest(data.weights),
            "offset": digest(data.offset),
            "intercept": digest(bool(data.raw.intercept)),
        }
    return _digests[data]
