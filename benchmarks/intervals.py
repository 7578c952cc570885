"""How often 90% intervals hold a new row: after selection, and as if the terms had been named.

python benchmarks/intervals.py [CPU seconds for each case]
"""

import sys
import time

import numpy as np
from scipy.special import expit

import bestsubset as bs

LEVEL, NEW_ROWS, FEWEST_DRAWS = 0.9, 1000, 2
# Rows, columns, the three true coefficients, and the keywords of select.
CASES = {
    "70 × 30, AIC": (70, 30, 0.5, {"criterion": "aic"}),
    "70 × 30, default": (70, 30, 0.5, {}),
    "60 × 100, size 3": (60, 100, 0.5, {"size": 3}),
    "60 × 100, up to 3 terms": (60, 100, 1.0, {"max_size": 3}),
    "Poisson, 100 × 8, AIC": (100, 8, 0.2, {"family": "poisson", "criterion": "aic"}),
    "Logistic, 200 × 8, AIC": (200, 8, 0.6, {"family": "binomial", "criterion": "aic"}),
}


def draw(rng, rows, columns, effect, family):
    x = rng.normal(size=(rows, columns))
    signal = effect * x[:, :3].sum(axis=1)
    if family == "poisson":
        return x, rng.poisson(np.exp(3 + signal)), signal
    if family == "binomial":
        return x, rng.binomial(1, expit(signal)), signal
    return x, signal + rng.normal(size=rows), signal


def coverages(seed, rows, columns, effect, keywords):
    rng, family = np.random.default_rng(seed), keywords.get("family")
    x, y, _ = draw(rng, rows, columns, effect, family)
    new, target, signal = draw(rng, NEW_ROWS, columns, effect, family)
    result = bs.select(x, y, threads=1, **keywords)
    named = bs.verify(result.candidates, result.best.terms)
    targets = [target, target]
    if family == "binomial":  # the true rate in the row's band, and the row's own probability
        bands = np.searchsorted(result.best.uncertainty.edges, result.predict(new, scale="link"))
        rates = np.bincount(bands, expit(signal)) / np.maximum(np.bincount(bands), 1)
        targets = [rates[bands], expit(signal)]
    found = (model.predict(new, level=LEVEL) for model in (result, named))
    return [((t >= f.low) & (t <= f.high)).mean() for f, t in zip(found, targets, strict=True)]


def main(seconds=10.0):
    print("| Case | Draws | After selection | As if named |\n|---|---|---|---|")
    for name, case in CASES.items():
        shares = [coverages(0, *case)]  # this one may compile the search
        end = time.process_time() + seconds
        while len(shares) < FEWEST_DRAWS or time.process_time() < end:
            shares.append(coverages(len(shares), *case))
        means, errors = np.mean(shares, 0), np.std(shares, 0, ddof=1) / len(shares) ** 0.5
        cells = [f"{100 * m:.1f} ± {100 * e:.1f}" for m, e in zip(means, errors, strict=True)]
        print(f"| {name} | {len(shares)} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
