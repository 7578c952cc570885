"""The high-dimensional settings of Hastie, Tibshirani and Tibshirani, with a ridge and with abess.

python benchmarks/high_dimensions.py [--repetitions 10] [--seconds 6]

It needs the package abess, which gets the same rows, and whose size is tuned on the same
validation rows. Each cell is the mean relative test error ± its standard error (mean nonzeros).
"""

import argparse

import numpy as np
import pandas as pd
from abess import LinearRegression

import bestsubset as bs
from bestsubset.studies.simulate import SIGNAL_TO_NOISE, DataSet

SETTINGS = ("high-5", "high-10")
RATIOS = SIGNAL_TO_NOISE[3::3]
METHODS = ("best_subset_ridge", "lasso", "relaxed_lasso")
MOST_TERMS = 35


def by_abess(setting, snr, repetition):
    data_set = DataSet(setting, 0.35, 2, snr, repetition, (), MOST_TERMS, 0.0, 0, {})
    problem, validation = data_set.draw()
    x, y = np.ascontiguousarray(problem.data.x), problem.data.y
    models = [np.zeros(x.shape[1])]
    for size in range(1, MOST_TERMS + 1):
        models.append(LinearRegression(support_size=[size], fit_intercept=False).fit(x, y).coef_)
    best = min(models, key=lambda slopes: np.square(validation.y - validation.x @ slopes).sum())
    measures = data_set.population.measures(np.arange(len(best)), best)
    return {"setting": setting, "snr": snr, "method": "abess", **measures}


def cell(fits):
    errors = fits.relative_test_error
    return f"{errors.mean():.2f} ± {errors.sem():.2f} ({fits.nonzeros.mean():.1f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repetitions", type=int, default=10)
    parser.add_argument("--seconds", type=float, default=6, help="the time limit of simulate")
    options = parser.parse_args()
    study = bs.simulate(
        SETTINGS,
        snr=RATIOS,
        repetitions=options.repetitions,
        methods=METHODS,
        time_limit=options.seconds,
        threads=1,
    )
    peers = [
        by_abess(setting, snr, repetition)
        for setting in SETTINGS
        for snr in RATIOS
        for repetition in range(options.repetitions)
    ]
    fits, names = pd.concat([study.to_frame(), pd.DataFrame(peers)]), [*METHODS, "abess"]
    print(f"| Setting | Ratio | {' | '.join(names)} |\n|---|---|---|---|---|---|")
    for (setting, snr), own in fits.groupby(["setting", "snr"], sort=False):
        cells = (cell(own[own.method == name]) for name in names)
        print(f"| `{setting}` | {snr:.2f} | {' | '.join(cells)} |")
    print(*study.notes, sep="\n")


if __name__ == "__main__":
    main()
