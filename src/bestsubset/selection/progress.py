"""A search's bound and incumbent over time, in the units that users read."""

import math
import threading
import time
from collections.abc import Callable

from bestsubset.losses.criteria import Criterion
from bestsubset.results.result import Update
from bestsubset.search.deadline import Progress

_MOST_POINTS = 400


class Trace:
    """Passes each report on, and keeps a sample that stays small however long the search runs."""

    def __init__(
        self, started: float, criterion: Criterion | None, show: Callable[[Update], None] | None
    ) -> None:
        self.points: list[Update] = []
        self._started, self._criterion, self._show = started, criterion, show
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
        update = Update(time.monotonic() - self._started, progress.size, incumbent, bound, gap)
        with self._lock:
            if not self.points or update.seconds - self.points[-1].seconds >= self._spacing:
                self.points.append(update)
            if len(self.points) > _MOST_POINTS:
                del self.points[1::2]
                self._spacing = 2 * update.seconds / _MOST_POINTS
            if self._show is not None:
                self._show(update)

    def finish(self, size: int | None, incumbent: float, bound: float, gap: float) -> None:
        self.points.append(Update(time.monotonic() - self._started, size, incumbent, bound, gap))
