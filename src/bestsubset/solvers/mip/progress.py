"""Reports each better model at the moment when it is refitted, whoever found it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from bestsubset.search.deadline import Progress
from bestsubset.search.interface import Search


@contextmanager
def reporting_incumbents(search: Search) -> Iterator[Search]:
    """The same search. Each new incumbent goes out with the last bound reported for it."""
    goal, incumbents = search.goal, search.incumbents
    latest: dict[int | None, Progress] = {}

    def report(progress: Progress) -> None:
        latest[progress.size] = progress
        search.deadline.report(progress)

    def on_change(size: int) -> None:
        key = None if goal.criterion else size
        last = latest.get(key, Progress(key, math.inf, 0.0))
        best = incumbents.ranking(goal, size).best
        if best and best.value < last.incumbent and size in goal.sizes:
            report(Progress(key, best.value, min(last.bound, best.value)))

    for size in goal.sizes:
        on_change(size)
    before, incumbents.on_change = incumbents.on_change, on_change
    try:
        yield replace(search, deadline=replace(search.deadline, report=report))
    finally:
        incumbents.on_change = before
