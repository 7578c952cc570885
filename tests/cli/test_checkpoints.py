import json
import signal

import numpy as np
import pandas as pd
import pytest

import bestsubset as bs
from tests.selection.samples import every_model

LINE = "select noise.csv -y y --size 5 --no-warm-start --threads 1 --json --checkpoint search"
# It saves at every node, and says when it is about to replace the file for the third time.
SLOWLY = """
import itertools, pathlib, time
from bestsubset.search import tuning
from bestsubset.solvers.bnb.tuning import TUNING
from bestsubset.solvers.bnb.core import stack
stack.Stack.advance = lambda self, step=stack.Stack.advance: time.sleep(0.01) or step(self)
TUNING.slice_work, TUNING.save_seconds, TUNING.floor_seconds = 1.0, 0.005, 0.005
TUNING.work_per_start = tuning.TUNING.least_save_pause = tuning.TUNING.save_pause_per_write = 0
replace, writes = pathlib.Path.replace, itertools.count(1)
def hang(self, target):
    if next(writes) == 3:
        print("writing", flush=True)
        time.sleep(600)
    replace(self, target)
pathlib.Path.replace = hang
"""


@pytest.mark.slow
def test_a_search_that_is_killed_goes_on_from_its_last_save(start, command, folder):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 12)), columns=[*"yabcdefghijk"])
    table.round(3).to_csv("noise.csv", index=False)
    process = start(LINE, first=SLOWLY)
    assert process.stdout.readline() == "writing\n", process.stderr.read()
    process.send_signal(signal.SIGKILL)
    process.wait()
    (search,) = json.loads((folder / "search").read_text().splitlines()[1])["searches"].values()
    assert len(search["open"][0]["subtrees"]) > 1

    record, candidates = command(LINE).record, bs.CandidateSet("noise.csv", "y")
    best = every_model(candidates)[5][0]
    assert record["best"]["terms"] == [candidates.terms[term] for term in best.support]
    assert record["best"]["status"] == "optimal"
    assert "resumed from the checkpoint search" in record["notes"][-1]

    refused = command(LINE, "--nbest", 2)
    assert refused.code == 2 and "differs in --nbest" in refused.err


def test_the_checkpoint_is_no_other_file_of_the_command(command):
    for line in ("--checkpoint flats.csv", "--checkpoint model.json --save model.json"):
        ending = command(f"select flats.csv -y rent {line}")
        assert ending.code == 2 and "another use for it" in ending.err
