"""How often the plain call finds the true logistic or Poisson model, beside least squares.

python benchmarks/family_defaults.py [--draws 40] [--seconds 0.2] [--shapes 100x10 ...]
"""

import argparse

import numpy as np
from scipy.special import expit

import bestsubset as bs

SHAPES = ("30x8", "100x10", "200x20", "1000x20", "100x60")


def with_events(share: float):
    """The rows with the highest latent logistic values, so that the share of events is exact."""

    def draw(rng: np.random.Generator, signal: np.ndarray) -> np.ndarray:
        latent = 2 * signal + rng.logistic(size=len(signal))
        return latent >= np.sort(latent)[-max(3, round(share * len(signal)))]

    return draw


def counts(shape: float):
    """Negative binomial about a mean of 4, with a dispersion of 1 + 4 / shape there."""
    return lambda rng, signal: rng.poisson(
        4 * np.exp(signal / 2) * rng.gamma(shape, 1 / shape, len(signal))
    )


def proportions(rng: np.random.Generator, signal: np.ndarray) -> np.ndarray:
    return rng.binomial(20, expit(signal + rng.normal(size=len(signal)))) / 20


RESPONSES = {
    "Gaussian": ("gaussian", lambda rng, signal: signal + rng.normal(size=len(signal))),
    "Half are events": ("binomial", with_events(0.5)),
    "3% are events": ("binomial", with_events(0.03)),
    "Overdispersed proportions": ("binomial", proportions),
    "Poisson counts": ("poisson", counts(1e9)),
    "Counts, dispersion 5": ("poisson", counts(1)),
}


def share_found(name: str, shape: str, true: int, draws: int, seconds: float) -> float:
    (family, draw), (rows, columns) = RESPONSES[name], map(int, shape.split("x"))
    weights = np.full(rows, 20) if draw is proportions else None
    found = 0
    for seed in range(draws):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(rows, columns))
        y = draw(rng, x[:, :true].sum(axis=1))
        best = bs.select(x, y, family=family, weights=weights, time_limit=seconds, threads=1).best
        found += best.terms == [f"x{term}" for term in range(true)]
    return found / draws


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--draws", type=int, default=40)
    parser.add_argument("--seconds", type=float, default=0.2, help="the time limit of each call")
    parser.add_argument("--shapes", nargs="+", default=SHAPES, help="ROWSxCOLUMNS")
    options = parser.parse_args()
    print("| Response |", " | ".join(shape.replace("x", " × ") for shape in options.shapes), "|")
    print("|---" * (len(options.shapes) + 1) + "|")
    for name in RESPONSES:
        cells = (
            " / ".join(
                f"{share_found(name, shape, true, options.draws, options.seconds):.0%}"
                for true in (0, 2)
            )
            for shape in options.shapes
        )
        print(f"| {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
