"""Times a negative binomial model and a random intercept, beside the same call without.

    python benchmarks/parameters.py [CASE ...] [--threads N] [--cpu]

The target for each is five times the plain call. A case's name may be cut short.
"""

import argparse
import statistics
import time
from typing import NamedTuple

import numpy as np
from data import SEEDS

import bestsubset as bs


class Case(NamedTuple):
    family: str
    rows: int
    columns: int
    groups: int = 0


CASES = {
    "negbin-12": Case("negbin", 1000, 12),
    "negbin-30": Case("negbin", 1000, 30),
    "gaussian-50": Case("gaussian", 1000, 20, 50),
    "gaussian-5000": Case("gaussian", 25_000, 20, 5000),
    "binomial-50": Case("binomial", 1000, 20, 50),
    "binomial-5000": Case("binomial", 25_000, 20, 5000),
    "poisson-50": Case("poisson", 1000, 20, 50),
    "poisson-5000": Case("poisson", 25_000, 20, 5000),
    "mixed-negbin-50": Case("negbin", 1000, 20, 50),
}


def table(case, seed):
    """Columns with ρ = 0.5, of which five matter, and groups with a standard deviation of 0.7."""
    rng, groups = np.random.default_rng(seed), np.arange(case.rows) % max(case.groups, 1)
    x = rng.normal(size=(case.rows, case.columns))
    for column in range(1, case.columns):
        x[:, column] = 0.5 * x[:, column - 1] + 0.75**0.5 * x[:, column]
    linear = 0.3 * x[:, np.linspace(0, case.columns - 1, 5).astype(int)].sum(axis=1)
    if case.groups:
        linear += 0.7 * rng.normal(size=case.groups)[groups]
    if case.family == "gaussian":
        return x, linear + rng.normal(size=case.rows), groups
    if case.family == "binomial":
        return x, 1.0 * (rng.logistic(size=case.rows) < 1.5 * linear), groups
    spread = rng.gamma(2, 0.5, case.rows) if case.family == "negbin" else 1
    return x, rng.poisson(np.exp(linear) * spread), groups


def timed(clock, *arguments, **keywords):
    began = clock()
    result = bs.select(*arguments, **keywords)
    return clock() - began, result.status


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=[""])
    parser.add_argument("--threads", type=int)
    parser.add_argument("--seeds", type=int, default=len(SEEDS))
    parser.add_argument("--cpu", action="store_true", help="count processor time")
    options = parser.parse_args()
    clock = time.process_time if options.cpu else time.perf_counter
    print("| Case | Seconds | Without | Ratio | Status |\n|---|---|---|---|---|")
    for name, case in CASES.items():
        if not name.startswith(tuple(options.cases)):
            continue
        shared = {"family": case.family, "threads": options.threads}
        plain = shared if case.groups else shared | {"family": "poisson"}
        x, y, _ = table(case._replace(rows=200, columns=6, groups=0), 0)
        for keywords in (shared, plain, shared | {"random": np.arange(200) % 10}):
            bs.select(x, y, **keywords)  # loads the compiled code
        runs = []
        for seed in SEEDS[: options.seeds]:
            x, y, groups = table(case, seed)
            own = timed(clock, x, y, random=groups if case.groups else None, **shared)
            runs.append((*own, timed(clock, x, y, **plain)[0]))
        own, statuses, without = zip(*runs, strict=True)
        own, without, status = statistics.median(own), statistics.median(without), set(statuses)
        print(f"| {name} | {own:.2g} | {without:.2g} | {own / without:.1f} | {', '.join(status)} |")


if __name__ == "__main__":
    main()
