"""The history of a search: its incumbents and bounds over time."""

import math
import threading
import time
from collections.abc import Callable

from bestsubset.criteria.definitions import Criterion
from bestsubset.results.result import Update
from bestsubset.search.deadline import Progress

_MOST_BOUNDS = 400


class Trace:
    """Passes each report on. It keeps every incumbent and, in a long search, a sample of bounds."""

    def __init__(
        self, started: float, criterion: Criterion | None, show: Callable[[Update], None] | None
    ) -> None:
        self.points: list[Update] = []
        self.started, self._criterion, self._show = started, criterion, show
        self._latest: dict[int | None, Update] = {}  # by size
        self._bounds: list[Update] = []  # the points at which only the bound moved
        self._spacing = 0.0
        self._lock = threading.Lock()

    def report(self, progress: Progress) -> None:
        if not math.isfinite(progress.incumbent):
            return
        incumbent = float(progress.incumbent)
        bound = min(max(float(progress.bound), 0.0), incumbent)
        gap = 1 - bound / incumbent if incumbent else 0.0
        if progress.size is None and self._criterion is not None:
            incumbent, bound = (
                float(self._criterion.value_of_score(score)) for score in (incumbent, bound)
            )
            gap = abs(incumbent - bound)
        update = Update(time.monotonic() - self.started, progress.size, incumbent, bound, gap)
        with self._lock:
            self._record(update)
            if self._show is not None:
                self._show(update)

    def _record(self, update: Update) -> None:
        last = self._latest.get(update.size)
        is_new_model = last is None or update.incumbent != last.incumbent
        if last and not is_new_model:
            if update.bound == last.bound or update.seconds - last.seconds < self._spacing:
                return
            self._bounds.append(update)
        self.points.append(update)
        self._latest[update.size] = update
        if len(self._bounds) >= _MOST_BOUNDS:
            dropped = set(self._bounds[1::2])
            self.points = [point for point in self.points if point not in dropped]
            del self._bounds[1::2]
            self._spacing = 2 * update.seconds / _MOST_BOUNDS

    def finish(self, size: int | None, incumbent: float, bound: float, gap: float) -> None:
        self.points.append(Update(time.monotonic() - self.started, size, incumbent, bound, gap))
