"""Times features, each in a process of its own, and prints them as a Markdown table."""

import argparse
import contextlib
import gc
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

REPEAT_SECONDS = 0.1
INPUT_SECONDS = 45  # for one input: enough to compile a search


class Feature(NamedTuple):
    make: Callable  # from an amount to our call, and maybe a plain one
    unit: str
    amounts: tuple
    plain: str


class Cost(NamedTuple):
    seconds: float
    megabytes: float


class Command:
    def __init__(self, *words):
        self.words = words

    def cost(self):
        began, peak = time.perf_counter(), 0
        process = subprocess.Popen(self.words, stdout=subprocess.DEVNULL)
        while process.poll() is None:
            peak = max(peak, megabytes("VmHWM", process.pid))
            time.sleep(0.005)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, self.words)
        return Cost(time.perf_counter() - began, peak)


def cost(run):
    if isinstance(run, Command):
        return run.cost()
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before, times = megabytes("VmRSS"), []
    while sum(times) < REPEAT_SECONDS and len(times) < 5:
        began = time.perf_counter()
        run()
        times.append(time.perf_counter() - began)
        if len(times) == 1:
            added = megabytes("VmHWM") - before
    return Cost(min(times), added)


def megabytes(field, process="self"):
    found = re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
    return int(found[1]) / 1000 if found else 0


def send_costs(feature, amounts, folder, pipe):
    os.setpgrp()  # so that a command is stopped with the process that started it
    os.chdir(folder)
    os.dup2(os.open("log", os.O_WRONLY | os.O_CREAT), sys.stderr.fileno())
    warnings.filterwarnings("ignore", module="sklearn")  # from the plain calls
    for run in feature.make(feature.amounts[0]):
        if not isinstance(run, Command):  # imports and compiled code are shown by whole processes
            run()
    for amount in amounts:
        pipe.send([cost(run) for run in feature.make(amount)])


def costs(feature, amounts, deadline):
    """For each amount, the costs of its calls or why there are none, up to the first failure."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe(duplex=False)
    with tempfile.TemporaryDirectory() as folder:
        process = context.Process(target=send_costs, args=(feature, amounts, folder, theirs))
        process.start()
        theirs.close()
        try:
            for _ in amounts:
                if not ours.poll(max(0, min(INPUT_SECONDS, deadline - time.monotonic()))):
                    yield "timed out"
                    return
                yield ours.recv()
        except EOFError:
            print(Path(folder, "log").read_text()[-1000:], file=sys.stderr)
            yield "failed"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()
            process.join()


def measure(feature, deadline):
    found = []
    while left := feature.amounts[len(found) :]:
        found += costs(feature, left, deadline) if time.monotonic() < deadline else ["not run"]
    return found


def rounded(value):
    """To two significant figures."""
    return f"{float(f'{value:.2g}'):,.5f}".rstrip("0").rstrip(".")


def row(name, feature, found):
    def each(figure):
        return ", ".join(one if isinstance(one, str) else rounded(figure(*one)) for one in found)

    inputs = ", ".join(f"{amount:,}" for amount in feature.amounts)
    cells = [
        name,
        f"{inputs} {feature.unit}" if feature.unit else "",
        each(lambda ours, *_: ours.seconds),
        "" if isinstance(found[-1], str) else f"{found[-1][0].megabytes:,.0f}",
        feature.plain,
        each(lambda ours, plain: ours.seconds / plain.seconds) if feature.plain else "",
    ]
    return f"| {' | '.join(cells)} |"


def main(features, about, prepare):
    parser = argparse.ArgumentParser(description=about.splitlines()[0])
    parser.add_argument("words", nargs="*", help="'bestsubset' picks all the commands")
    parser.add_argument("--list", action="store_true", help="name the features, and stop")
    parser.add_argument("--seconds", type=float, default=410, help="the limit for the whole run")
    parser.add_argument("--inputs", type=int, choices=(1, 2, 3), help="only the smallest so many")
    arguments = parser.parse_args()
    words = [word.lower() for word in arguments.words or [""]]
    names = [name for name in features if any(word in name.lower() for word in words)]
    if arguments.list or not names:
        print("\n".join(names or features))
        return not names
    prepare()
    gc.freeze()  # or each process would copy the libraries' objects, to look for garbage
    print("| Feature | Inputs | Seconds | MB, largest | Plain call | Times the plain call |")
    print("|---" * 6 + "|", flush=True)
    deadline, failed = time.monotonic() + arguments.seconds, False
    for name in names:
        feature = features[name]._replace(amounts=features[name].amounts[: arguments.inputs])
        found = measure(feature, deadline)
        failed |= any(isinstance(one, str) for one in found)
        print(row(name, feature, found), flush=True)
    return failed
