import math

import pytest

from bestsubset.search.deadline import Deadline
from bestsubset.selection.stages import Stage, run_stages


def test_each_stage_gets_its_part_of_the_time_of_the_list_that_holds_it():
    given = []

    def note(deadline):
        given.append(deadline.seconds_left)

    inner = [Stage(note, 0.5), Stage(note, 0.5, seconds=lambda: 1e3), Stage(note)]
    run_stages([Stage(inner, 0.1), Stage(note, seconds=1e9)], Deadline().within(1e6))
    run_stages([Stage(note, 0.5)], Deadline())
    assert given == pytest.approx([5e4, 1e3, 1e5, 1e6, math.inf], rel=0.05)


def test_a_condition_is_asked_when_its_turn_comes_and_a_late_stage_still_runs():
    done = []
    stages = [
        Stage(lambda _: done.append("first"), unless=lambda: bool(done)),
        Stage(lambda _: done.append("skipped"), unless=lambda: bool(done)),
        Stage(lambda _: done.append("never"), when=False),
        Stage(lambda _: done.append("last"), when=lambda: bool(done)),
    ]
    run_stages(stages, Deadline().within(0))
    assert done == ["first", "last"]
