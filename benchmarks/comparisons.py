"""Times stepwise selection, resampling and the simulation, and holds the heuristics against abess.

    python benchmarks/comparisons.py [speed] [wide] [--time-limit SECONDS]

Cases on real data need BESTSUBSET_DATA to name the folder of reference data.
"""

import argparse
import statistics
import time
from importlib.util import find_spec

import numpy as np
from data import SEEDS, reference_table, simulated

import bestsubset as bs

WIDE_FILES = {"riboflavin": "y", "eyedata": "y", "gasoline_nir": "octane"}
WIDE_SIMULATIONS = ((100, 1000, 10, 0.35, 2.0), (50, 1000, 5, 0.7, 1.0), (200, 5000, 15, 0.5, 3.0))
WIDE_SIZES = (5, 10, 15, 20)


def seconds(call, *arguments, **keywords):
    started = time.perf_counter()
    call(*arguments, **keywords)
    return time.perf_counter() - started


def speed():
    def show(case, times, target):
        print(f"{case:<56}{statistics.median(times):>8.2f}{target:>8}", flush=True)

    print(f"{'case (median of three seeds)':<56}{'seconds':>8}{'target':>8}")
    tables = (simulated(5000, 1000, 20, 0.5, 2, seed) for seed in SEEDS)
    times = [seconds(bs.stepwise, *table, max_size=100) for table in tables]
    show("forward path, n=5000, p=1000, to size 100", times, 1)
    hitters = reference_table("hitters")
    times = [seconds(bs.select, hitters, "Salary", cv=10, seed=seed) for seed in SEEDS]
    show("10-fold validation of Hitters, all sizes", times, 0.5)
    times = [seconds(bs.simulate, "low", repetitions=10, seed=seed) for seed in SEEDS]
    show("low setting, 10 ratios by 10 repetitions, all methods", times, 30)
    times = [seconds(bs.select(hitters, "Salary").bootstrap, seed=seed) for seed in SEEDS]
    show("bootstrap of Hitters", times, 0.5)
    tables = (simulated(300, 17, 5, 0.5, 1, seed) for seed in SEEDS)
    times = [seconds(bs.select(x, y > 0).bootstrap) for x, y in tables]
    show("bootstrap of a logistic model, n=300, p=17", times, 2)
    genes = reference_table("riboflavin")
    times = [seconds(bs.select, genes, "y", ridge="auto", seed=seed) for seed in SEEDS]
    show('ridge="auto" on riboflavin', times, 10)


def wide_tables():
    for name, response in WIDE_FILES.items():
        table = reference_table(name)
        yield name, table.drop(columns=response).to_numpy(float), table[response].to_numpy()
    for shape, seed in zip(WIDE_SIMULATIONS, SEEDS, strict=True):
        yield f"sim{shape}", *simulated(*shape, seed)


def abess_rss(x, y, size):
    """The better of its defaults and of a wider splicing search, refitted."""
    from abess import LinearRegression

    candidates = bs.CandidateSet(x, y)
    models = [
        LinearRegression(support_size=[size]),
        LinearRegression(support_size=[size], exchange_num=size, max_iter=200, important_search=0),
    ]
    supports = [np.flatnonzero(model.fit(x, y).coef_) for model in models]
    return min(bs.verify(candidates, [f"x{j}" for j in support]).rss for support in supports)


def wide(time_limit):
    """Where p > n and no proof is in reach, the RSS should be no worse than either rival's."""
    has_abess = find_spec("abess") is not None
    print(f"{'table':<32}{'size':>5}{'RSS':>11}{'seconds':>9}{'forward/RSS':>13}{'abess/RSS':>11}")
    losses = 0
    for name, x, y in wide_tables():
        for size in WIDE_SIZES:
            result = bs.select(x, y, size=size, time_limit=time_limit)
            rivals = [bs.stepwise(x, y, size=size).best.rss]
            rivals += [abess_rss(x, y, size)] if has_abess else []
            ratios = [rss / result.best.rss for rss in rivals]
            losses += min(ratios) < 1 - 1e-9
            shown = "".join(f"{ratio:>12.3f}" for ratio in ratios)
            line = f"{name:<32}{size:>5}{result.best.rss:>11.5g}{result.seconds:>9.2f}{shown}"
            print(line, flush=True)
    print(f"Cases lost: {losses} (target 0)" + " - abess is not installed" * (not has_abess))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help="speed, wide, or both (the default)")
    parser.add_argument("--time-limit", type=float, default=2.0, help="for each wide case")
    arguments = parser.parse_args()
    parts = arguments.parts or ["speed", "wide"]
    if set(parts) - {"speed", "wide"}:
        parser.error("the parts are speed and wide")
    bs.simulate(snr=1, repetitions=1)  # loads the libraries and the compiled search
    if "speed" in parts:
        speed()
    if "wide" in parts:
        wide(arguments.time_limit)


if __name__ == "__main__":
    main()
