"""Nothing hangs, prints a traceback, or loses a result that was already found."""

import json
import os
import pty
import re
import signal
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bestsubset as bs
from bestsubset.cli import commands

SELECT = "select flats.csv -y rent --size 2"
PATIENCE = 100  # seconds; only a hang takes this long
FULL = Path("/dev/full")
needs_full_device = pytest.mark.skipif(not FULL.exists(), reason="there is no /dev/full")


def finish(process):
    out, err = process.communicate(timeout=PATIENCE)
    assert "Traceback" not in (err or "")
    return process.returncode, out, err


@pytest.fixture(scope="module", autouse=True)
def compiled():
    """Or each process would compile the search for itself."""
    bs.select(np.random.default_rng(0).normal(size=(20, 4)), np.arange(20.0), size=2)


def test_help_loads_no_heavy_library(start):
    report = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    code, out, err = finish(start("select --help", first=report))
    assert code == 0 and "--max-size" in out
    assert not {"numpy", "pandas", "rich", "pyomo", "matplotlib"} & set(err.split())


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["bnb", "highs"])
def test_a_terminal_shows_the_gap_and_ctrl_c_keeps_the_best(start, solver):
    noise = np.random.default_rng(1).normal(size=(200, 151))
    pd.DataFrame(noise).add_prefix("x").to_csv("noise.csv", index=False)
    screen, terminal = pty.openpty()
    line = f"select noise.csv -y x0 --size 30 --solver {solver} --json --save model.json"
    process = start(line, env={"TERM": "xterm"}, stderr=terminal)
    os.close(terminal)
    shown = b""
    while len(re.findall(rb"size 30: best \S+ bound \S+ gap [\d.]+%", shown)) < 3:
        shown += os.read(screen, 4096)
    process.send_signal(signal.SIGINT)
    code, out, _ = finish(process)
    os.close(screen)
    best = json.loads(out)["best"]
    assert (code, best["status"], best["size"]) == (130, "interrupted", 30)
    assert bs.load("model.json").terms == best["terms"]


@pytest.mark.slow
def test_ctrl_c_while_reading(start):
    os.mkfifo("slow.csv")
    process = start("select slow.csv -y rent")
    with Path("slow.csv").open("w"):  # opens once the command reads
        process.send_signal(signal.SIGINT)
        code, out, err = finish(process)
    assert (code, out) == (130, "") and "Interrupted" in err


@pytest.mark.slow
def test_the_first_run_says_that_it_compiles_and_can_be_interrupted(start, folder):
    process = start(SELECT, env={"NUMBA_CACHE_DIR": str(folder / "cache")})
    assert "Compiling" in process.stderr.readline()
    process.send_signal(signal.SIGINT)
    code, _, err = finish(process)
    assert code == 130 and "Interrupted" in err


def test_ctrl_c_that_a_library_turns_into_another_error(command, monkeypatch):
    def import_cut_short(*_, **__):
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            raise ImportError("a library failed to load") from None

    monkeypatch.setattr(bs, "select", import_cut_short)
    assert command(SELECT) == (130, "", "Interrupted.\n")


def test_ctrl_c_during_a_write_waits_for_the_result(command, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: signal.raise_signal(signal.SIGINT))
    code, out, _ = command(SELECT, "--save", "model.json")
    assert code == 130 and "Proved optimal" in out
    assert bs.load("model.json").terms == ["area", "district"]


@pytest.mark.slow
def test_a_kill_during_a_write_leaves_the_old_file(start, folder):
    (folder / "model.json").write_text("old")
    kill = "import os; os.fsync = lambda _: os.kill(os.getpid(), 9)"
    assert finish(start(f"{SELECT} --save model.json", first=kill))[0] == -9
    assert (folder / "model.json").read_text() == "old"


@needs_full_device
def test_a_full_disk_costs_only_the_file_on_it(command, folder):
    code, out, err = command(SELECT, "--save", FULL, "-o", "path.csv")
    assert code == 2 and "No space left" in err
    assert "Proved optimal" in out and "area + district" in (folder / "path.csv").read_text()


@pytest.mark.slow
@needs_full_device
def test_standard_output_on_a_full_disk(start):
    with FULL.open("w") as full:
        code, _, err = finish(start(f"{SELECT} -q --save model.json", stdout=full))
    assert (code, err) == (2, "Error: Cannot write to standard output: No space left on device.\n")
    assert bs.load("model.json").terms == ["area", "district"]


@pytest.mark.slow
def test_a_closed_pipe_is_no_failure(start):
    reader, writer = os.pipe()
    os.close(reader)
    process = start(f"{SELECT} --save model.json", stdout=writer, stderr=subprocess.STDOUT)
    os.close(writer)
    assert finish(process)[0] == 0
    assert bs.load("model.json").terms == ["area", "district"]


@pytest.mark.parametrize(
    "outputs",
    [
        "--save absent/model.json",
        "--report .",
        "--save ./flats.csv",
        "--rules flats_rules.toml -o flats_rules.toml",
        "--save same --report same",
    ],
)
def test_an_output_that_cannot_be_written_is_refused_before_the_search(
    command, folder, monkeypatch, outputs
):
    monkeypatch.setattr(bs, "select", pytest.fail)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    code, _, err = command(f"{SELECT} {outputs}")
    assert code == 2 and "Cannot write" in err
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_an_unforeseen_error_is_one_line(command, monkeypatch):
    monkeypatch.delenv("BESTSUBSET_TRACEBACK")
    monkeypatch.setattr(bs, "select", lambda *_, **__: 1 / 0)
    code, _, err = command(SELECT)
    assert code == 1 and err.count("\n") == 1 and "ZeroDivisionError" in err


def test_an_end_of_file_error_is_not_taken_for_ctrl_c(monkeypatch, capsys):
    def fail(**_):
        raise EOFError("Ran out of input")

    monkeypatch.delenv("BESTSUBSET_TRACEBACK", raising=False)
    monkeypatch.setattr(commands.demo, "callback", fail)
    assert commands.run(["demo"]) == 1
    assert "EOFError: Ran out of input" in capsys.readouterr().err


def test_an_output_does_not_replace_the_catalog_of_labels(command, folder):
    (folder / "labels.sas7bcat").write_text("labels")
    ending = command("select flats.csv -y price --catalog labels.sas7bcat -o labels.sas7bcat")
    assert ending.code == 2
    assert "this command has another use for it" in ending.err


def test_an_infinite_theta_is_null_in_the_list_of_all_models(command, folder):
    rows = [f"{row % 7},{2 + row % 2}" for row in range(40)]
    (folder / "even.csv").write_text("\n".join(["x,y", *rows]))
    record = command("all-subsets even.csv -y y --family negbin --json").record
    assert [model["theta"] for model in record["models"]] == [None, None]
