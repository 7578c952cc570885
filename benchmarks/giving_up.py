"""How often a call with no time limit gives up on a problem that the full minute would prove.

python benchmarks/giving_up.py [--problems 50] [--threads N]
"""

import argparse
import itertools
import time

import numpy as np
from data import simulated

import bestsubset as bs


def problem(seed):
    """A design, as sim(n, p, s, ρ, snr), and the keywords of `select`."""
    pick = np.random.default_rng(seed).choice
    shape, question = [
        ((pick([250, 300]), pick([160, 190])), {"criterion": "bic"}),
        ((pick([1000, 1500]), pick([230, 260])), {"criterion": "bic"}),
        ((pick([200, 400]), pick([90, 100])), {"criterion": "aic"}),
        ((pick([200, 300]), pick([110, 130])), {"size": int(pick([15, 17]))}),
        ((pick([60, 80]), pick([250, 350])), {"size": int(pick([5, 6]))}),
        ((pick([200, 250]), pick([1000, 3000])), {"size": 8, "bounds": (-2, 2)}),
    ][seed % 6]
    return (*map(int, shape), 8, float(pick([0.2, 0.5, 0.7])), float(pick([2, 4]))), question


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--problems", type=int, default=50)
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    provable = given_up = long = 0
    for seed in itertools.count():
        design, question = problem(seed)
        arguments, keywords = simulated(*design, seed), question | {"threads": options.threads}
        started = time.perf_counter()
        status = bs.select(*arguments, **keywords).best.status
        seconds = time.perf_counter() - started
        retried = status != "optimal" and seconds < 59
        missed = (
            retried and bs.select(*arguments, **keywords, time_limit=60).best.status == "optimal"
        )
        provable, given_up = provable + (status == "optimal" or missed), given_up + missed
        long += status == "optimal" and seconds > 3  # when the work left is first estimated
        print(design, question, f"{seconds:.1f} s", status, "GIVEN UP" * missed, flush=True)
        if provable == options.problems:
            print(f"Of {provable} provable problems among {seed + 1}, {given_up} were given up.")
            print(f"{long} others took over 3 s.")
            return


if __name__ == "__main__":
    main()
