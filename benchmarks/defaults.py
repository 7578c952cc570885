"""How often the plain call finds the true model, on pure noise and on three strong terms.

python benchmarks/defaults.py [--draws 40] [--seconds 0.3]
"""

import argparse

import numpy as np
from data import simulated

import bestsubset as bs

SHAPES = ((20, 60), (30, 100), (50, 200), (100, 1000), (100, 5000))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--draws", type=int, default=40)
    parser.add_argument("--seconds", type=float, default=0.3, help="the time limit of each call")
    options = parser.parse_args()
    print("| Rows × columns | Noise gives the empty model | Exactly the three terms |")
    print("|---|---|---|")
    for rows, columns in SHAPES:
        empty = found = 0
        for seed in range(options.draws):
            x, y = simulated(rows, columns, 3, 0.2, 20, seed)
            true = np.linspace(0, columns - 1, 3).round().astype(int)
            noise = y - x[:, true].sum(axis=1)
            empty += not bs.select(x, noise, time_limit=options.seconds).best.size
            best = bs.select(x, y, time_limit=options.seconds).best
            found += best.terms == [f"x{j}" for j in true]
        shares = np.array([empty, found]) / options.draws
        print(f"| {rows} × {columns:,} | {shares[0]:.0%} | {shares[1]:.0%} |", flush=True)


if __name__ == "__main__":
    main()
