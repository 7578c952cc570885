"""A search's state as a checkpoint holds it."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

import numpy as np

from bestsubset.linalg.observations import Floats, Observations
from bestsubset.search.checkpoint import SearchFile
from bestsubset.search.deadline import Stop
from bestsubset.search.goal import DeltaRanking, Incumbents
from bestsubset.search.interface import Bound, SolverOptions
from bestsubset.search.problem import TIE, Problem, Support
from bestsubset.selection.state import SearchState

_CELLS_PER_CHUNK = 1 << 19
_OTHER_FIGURES = (
    "its models do not have the saved values when they are fitted again, so its bounds may not "
    "hold. Go on with the release of bestsubset that wrote it"
)


def opened_state(incumbents: Incumbents, options: SolverOptions, name: str) -> SearchState:
    """A new state or, given a checkpoint, the one saved under `name`, which then saves itself."""
    state = SearchState(incumbents)
    if (checkpoint := options.long_run.checkpoint) is not None:
        entry = CheckpointEntry(checkpoint, state, name)
        entry.restore()
        state.save = entry.save
    return state


class CheckpointEntry:
    """One state's record in a checkpoint. `name` tells apart states with the same goal."""

    def __init__(self, checkpoint: SearchFile, state: SearchState, name: str) -> None:
        self._checkpoint, self._state = checkpoint, state
        problem, goal = state.problem, state.goal
        criteria = [each and each.name for each in (goal.criterion, goal.within_size_criterion)]
        terms = [list(problem.names), problem.starts.tolist(), problem.objective.ridge]
        asked = [list(map(int, goal.sizes)), *criteria, int(goal.nbest), goal.within is None, name]
        family, random = problem.family, problem.data.random
        held = [family.parameters[name] for name in family.estimated] if family else []
        held += [random.variance] if random else []
        self._key = digest(problem.derived(_own_rows_digests), terms, asked, *held)

    def save(self) -> None:
        state = self._state
        ranking, models = state.incumbents.by_criterion, _objectives(state.incumbents)
        record = {
            "calls": state.earlier_calls + 1,
            "models": [[float(objective), *support] for support, objective in models.items()],
            "narrowed": ranking.limit
            if isinstance(ranking, DeltaRanking) and ranking.is_narrowed
            else None,
            "scale": self._scale().tolist(),
            "proved": {
                "by_size": [float(bound.value) for bound in state.by_size.values()],
                "scores": state.scores.tolist(),
                "finished": sorted(map(int, state.finished)),
                "is_criterion_finished": state.by_criterion.stop == Stop.FINISHED,
                "ranked": int(state.full_rank_up_to),
                "boxes": [(int(size), box) for size, box in state.boxes.items()],
            },
            "open": [
                {"kind": kind, "sizes": sorted(sizes), **frontier.to_record(state.problem)}
                for kind, sizes, frontier in state.open_subtrees
            ],
        }
        self._checkpoint.put(self._key, record)

    def restore(self) -> None:
        """Fill the state from the checkpoint, if that has a record of it.

        Every model is fitted again, since what was ruled out rests on their values. If the
        criterion has changed, as with a new scale, what rests on it is dropped.
        """
        if (record := self._checkpoint.get(self._key)) is None:
            return
        state = self._state
        try:
            state.earlier_calls = int(record["calls"])
            agrees = record["proved"]["ranked"] == state.full_rank_up_to
            agrees = agrees and self._refit(record["models"])
            has_same_scale = self._agree(record["scale"], self._scale(), 0.0)
            if has_same_scale or state.goal.within_size_criterion is None:
                self._read_sizes(record)
            if has_same_scale and agrees:
                self._read_criterion(record)
        except (LookupError, TypeError, ValueError, OverflowError) as error:
            raise self._checkpoint.refusal("it is damaged") from error
        if not agrees:
            raise self._checkpoint.refusal(_OTHER_FIGURES)

    def _read_sizes(self, record: Any) -> None:
        """Take what the searches by size had proved, and had left open."""
        state, proved = self._state, record["proved"]
        state.finished, state.boxes = set(proved["finished"]), dict(proved.get("boxes", ()))
        for size, value in zip(state.goal.sizes, _bounds(proved["by_size"]).tolist(), strict=True):
            stop = Stop.FINISHED if size in state.finished else Stop.NOT_TRIED
            state.by_size[size] = Bound(value, stop)
        self._read_subtrees(each for each in record["open"] if each["kind"] != "criterion")

    def _read_criterion(self, record: Any) -> None:
        """Take the same from the search of all sizes at once."""
        state, proved = self._state, record["proved"]
        state.scores = _bounds(proved["scores"]).reshape(len(state.goal.sizes))
        stop = Stop.FINISHED if proved["is_criterion_finished"] else Stop.NOT_TRIED
        state.by_criterion = Bound(float(state.scores.min()), stop)
        ranking = state.incumbents.by_criterion
        if isinstance(ranking, DeltaRanking) and record["narrowed"] is not None:
            ranking.narrow_to(float(record["narrowed"]))
        self._read_subtrees(each for each in record["open"] if each["kind"] == "criterion")

    def _read_subtrees(self, records: Iterable[Any]) -> None:
        from bestsubset.solvers.bnb.frontier import Frontier

        for record in records:
            frontier = Frontier.from_record(record, self._state.problem, max(record["sizes"]))
            self._state.open_subtrees.put(record["kind"], record["sizes"], frontier)

    def _refit(self, models: list[list[Any]]) -> bool:
        """Offer the saved models, and return whether they have the saved objectives."""
        incumbents, problem = self._state.incumbents, self._state.problem
        saved = {tuple(support): objective for objective, *support in models}
        terms = set(range(problem.terms))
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
        return self._agree(list(saved.values()), again, problem.exact_objective)

    def _agree(self, saved: list[float], fresh: Iterable[float], exact: float) -> bool:
        """Whether figures computed again are the saved ones, to a small part of the tolerance."""
        needed_bound = self._state.goal.tolerance.needed_bound
        for old, new in zip(saved, map(float, fresh), strict=True):
            allowed = exact + max(TIE * new, (new - needed_bound(new)) / 10)
            if not (old == new or abs(old - new) <= allowed < np.inf):
                return False
        return True

    def _scale(self) -> Floats:
        """What one objective ranks as at each size, which shows any change in a criterion."""
        goal, data = self._state.goal, self._state.problem.data
        sizes = np.array(goal.sizes)
        ranks = sizes + 1 + data.structure.rank
        return np.broadcast_to(goal.value(data.total, ranks, sizes), sizes.shape)


def _bounds(saved: Iterable[float]) -> Floats:
    bounds = np.fromiter(saved, float)
    if np.isnan(bounds).any():
        raise ValueError("not a bound")
    return bounds


def _objectives(incumbents: Incumbents) -> dict[Support, float]:
    incumbents.flush()
    rankings = incumbents.by_criterion, *incumbents.by_size.values()
    return {entry.support: entry.objective for ranking in rankings for entry in ranking.held()}


def digest(*parts: Any) -> str:
    """A hash of arrays and of what JSON can hold, which is the same on every machine."""
    total = hashlib.sha256()
    for part in parts:
        if not isinstance(part, np.ndarray):
            total.update(json.dumps(part).encode())
            continue
        total.update(json.dumps(part.shape).encode())
        for rows in np.array_split(part, part.size // _CELLS_PER_CHUNK + 1):
            total.update((rows + 0.0).astype("<f8").tobytes())  # adding 0 makes −0 into 0
    return total.hexdigest()


def _own_rows_digests(problem: Problem) -> dict[str, str]:
    return rows_digests(problem.data)


def rows_digests(data: Observations) -> dict[str, str]:
    """A digest of each part of the rows, by its name in a message."""
    random = {"the random intercept": digest(data.random.codes)} if data.random else {}
    return random | {
        "the data": digest(data.raw.x, data.raw.y, *data.structure.row_labels),
        "weights": digest(data.weights),
        "offset": digest(data.offset),
        "intercept": digest(bool(data.raw.intercept)),
    }
