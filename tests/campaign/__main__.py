"""Hunts for a false proof: seeded small problems through `select`, against brute force.

python -m tests.campaign [--problems 20000] [--first 0] [--jobs 2] [--families absolute ...]
"""

import argparse
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from tests.campaign.attempts import KINDS_OF_PROBLEM, attempt


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--problems", type=int, default=20_000, help="in all families together")
    parser.add_argument("--first", type=int, default=0, help="the first seed of each family")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument(
        "--families", nargs="+", choices=KINDS_OF_PROBLEM, default=list(KINDS_OF_PROBLEM)
    )
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.problems // len(options.families))
    total = 0
    with ProcessPoolExecutor(options.jobs) as pool:
        for family in options.families:
            solvers, outcomes, count = Counter(), Counter(), 0
            for solver, own, wrong in pool.map(attempt, seeds, [family] * len(seeds), chunksize=25):
                solvers[solver] += 1
                outcomes.update(own)
                count += len(wrong)
                for line in wrong:
                    print(line, flush=True)
            print(f"{family}: {dict(solvers)}, {dict(outcomes)}, faults: {count}", flush=True)
            total += count
    sys.exit(total > 0)


if __name__ == "__main__":
    main()
