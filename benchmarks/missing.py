"""Selection and tests on tables with gaps, beside the same tables complete.

python benchmarks/missing.py [selection] [tests] [intervals] [speed] [--draws N]

Of 20 columns with correlation 0.7 between neighbours, 4 are real. Two of those and six idle ones
lack a quarter of their values.
"""

import argparse
import time

import numpy as np
import pandas as pd
from scipy.special import expit

import bestsubset as bs

NAMES = [f"x{place}" for place in range(20)]
REAL, GAPPY = [2, 7, 12, 17], [1, 2, 5, 8, 12, 14, 16, 19]
IDLE_NEIGHBOUR = "x3"  # complete, beside a real column with gaps
SHAPES = {"normal": lambda z: z, "skewed": np.exp, "0/1": lambda z: 1.0 * (z > 0.5)}
# Rows; the columns' shape; what the gaps depend on; the family.
DESIGNS = [
    (400, "normal", "nothing", "gaussian"),
    (400, "normal", "the value", "gaussian"),
    (400, "normal", "the response", "gaussian"),
    (5000, "normal", "nothing", "gaussian"),
    (5000, "normal", "the response", "gaussian"),
    (600, "normal", "nothing", "binomial"),
    (400, "skewed", "nothing", "gaussian"),
    (5000, "skewed", "nothing", "gaussian"),
    (400, "0/1", "nothing", "gaussian"),
    (5000, "0/1", "nothing", "gaussian"),
]


def correlated(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    z = rng.normal(size=(rows, columns))
    for column in range(1, columns):
        z[:, column] = 0.7 * z[:, column - 1] + 0.51**0.5 * z[:, column]
    return z


def draw(seed: int, rows: int, shape: str, cause: str, family: str, slope: float = 0.5):
    """Return the complete table and the one with gaps."""
    rng = np.random.default_rng(seed)
    z = correlated(rng, rows, len(NAMES))
    x = SHAPES[shape](z)
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    linear = slope * x[:, REAL].sum(axis=1)
    y = linear + rng.normal(size=rows)
    driver = {"nothing": 0, "the value": z[:, GAPPY], "the response": (y / y.std())[:, None]}[cause]
    if family == "binomial":
        y = rng.random(rows) < expit(2 * linear)
    scores = driver + rng.normal(size=(rows, len(GAPPY)))
    gaps = np.zeros(x.shape, bool)
    gaps[:, GAPPY] = scores > np.quantile(scores, 0.75, axis=0)
    whole = pd.DataFrame(x, columns=NAMES)
    return whole.assign(y=y), whole.mask(gaps).assign(y=y)


def draw_wide(seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    rng = np.random.default_rng(seed)
    whole = pd.DataFrame(correlated(rng, 150, 300)).add_prefix("x")
    y = whole.iloc[:, REAL].sum(axis=1) + rng.normal(size=len(whole))
    return whole.assign(y=y), whole.mask(rng.random(whole.shape) < 0.1).assign(y=y)


def found(table: pd.DataFrame) -> tuple[int, int, float]:
    """Return the real terms selected, the idle ones, and the slope of a real one with gaps."""
    best = bs.select(table, "y", threads=1, max_size=8, time_limit=0.5).best
    real = sum(NAMES[place] in best.terms for place in REAL)
    return real, best.size - real, best.coefficients.get(NAMES[REAL[0]], np.nan)


def selection(draws: int) -> None:
    print("Real terms found; idle terms selected; a slope as a share of the true one")
    for design in DESIGNS:
        pairs = [draw(seed, *design) for seed in range(draws)]
        slope = 1.0 if design[-1] == "binomial" else 0.5
        means = (np.nanmean([found(t) for t in tables], 0) for tables in zip(*pairs, strict=True))
        cells = [f"{real:.1f}; {idle:.2f}; {own / slope:.2f}" for real, idle, own in means]
        print(*design, f"complete {cells[0]}", f"filled {cells[1]}", sep=" | ", flush=True)
    pairs = [draw_wide(seed) for seed in range(draws)]
    means = (np.nanmean([found(t) for t in tables], 0) for tables in zip(*pairs, strict=True))
    cells = [f"{real:.1f}; {idle:.2f}; {own:.2f}" for real, idle, own in means]
    print(
        "150 x 300, a tenth of all values", f"complete {cells[0]}", f"filled {cells[1]}", sep=" | "
    )
    for shape in SHAPES:
        pairs = [draw(seed, 400, shape, "nothing", "gaussian", 0) for seed in range(4 * draws)]
        sizes = [np.mean([sum(found(t)[:2]) for t in own]) for own in zip(*pairs, strict=True)]
        print(f"pure noise | {shape} | complete {sizes[0]:.2f} | filled {sizes[1]:.2f}", flush=True)


def rejects(tests) -> bool:
    return next(row["p"] for row in tests["terms"] if row["name"] == IDLE_NEIGHBOUR) < 0.05


def tests(draws: int) -> None:
    print("Share of true nulls rejected at 5%; the last is with filled values taken as data")
    terms = [*(NAMES[place] for place in REAL), IDLE_NEIGHBOUR]
    for design in DESIGNS:
        outcomes = []
        for seed in range(4 * draws):
            candidates = bs.CandidateSet(draw(seed, *design)[1], "y", include=terms)
            filled = pd.DataFrame(candidates.data.x, columns=NAMES).assign(y=candidates.data.y)
            studies = (
                bs.verify(candidates, terms),
                bs.infer(candidates, size=len(terms), threads=1, seed=seed),
                bs.verify(filled, "y", terms),
            )
            outcomes.append([rejects(study.tests) for study in studies])
        shares = "verify {:.1%} | infer {:.1%} | as data {:.1%}".format(*np.mean(outcomes, axis=0))
        print(*design, shares, sep=" | ", flush=True)


def intervals(draws: int) -> None:
    print("Coverage and width of 90% intervals, for new rows without and with a gap")
    for shape in SHAPES:
        figures = []
        for seed in range(draws // 10):
            table = draw(seed, 2400, shape, "nothing", "gaussian", 1.0)[1]
            best, new = bs.select(table[:400], "y", threads=1).best, table[400:]
            limits = best.predict(new, level=0.9)
            covered, width = new.y.between(limits.low, limits.high), limits.high - limits.low
            lacks = new[best.terms].isna().any(axis=1)
            figures.append(
                [each[own].mean() for own in (~lacks, lacks) for each in (covered, width)]
            )
        print(shape, "{:.1%}, {:.2f} | {:.1%}, {:.2f}".format(*np.mean(figures, 0)), sep=" | ")


def speed(draws: int) -> None:
    rng = np.random.default_rng(0)
    for rows, columns in ((100_000, 100), (200, 20_000)):
        x, y = correlated(rng, rows, columns), rng.normal(size=rows)
        x[rng.random(x.shape) < 0.1] = np.nan
        began = time.process_time()
        bs.CandidateSet(x, y)
        print(
            f"{rows:,} x {columns:,}, a tenth missing: {time.process_time() - began:.1f} s of CPU"
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (selection, tests, intervals, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--draws", type=int, default=100)
    given = parser.parse_args()
    for name in given.parts:
        parts[name](given.draws)
