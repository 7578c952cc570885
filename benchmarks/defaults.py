"""The plain call on pure noise and on a known signal, in each model and each shape of table.

python benchmarks/defaults.py [pairings] [sizes] [wide] [--draws N] [--models ...] [--shapes ...]

`pairings` crosses each model with each shape, and with `--pairs` with each two shapes. Two of 8
numeric columns are real. `sizes` varies the rows and the columns, and `wide` has far more columns
than rows.
"""

import argparse
import itertools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from data import simulated
from scipy.special import expit

import bestsubset as bs

MODELS = ("gaussian", "binomial", "poisson", "negbin", "cox", "clogit")
MODELS += ("random gaussian", "random binomial", "random poisson")
WEIGHTS = ("weights", "frequencies", "survey_weights")
SHAPES = (*WEIGHTS, "groups", "gaps", "factor", "forced", "few")
SIZES = ("30x8", "30x12", "100x10", "200x20", "100x60")
WIDE = ((20, 60), (30, 100), (50, 200), (100, 1000), (100, 5000))
REAL = {"x0", "x1"}


def draw(
    model: str, shapes: Sequence[str], slope: float, seed: int, rows: int = 240, columns: int = 8
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Return a table and its call's keywords.

    With `groups` or a random intercept, 20 groups differ, and so does the idle last column.
    `factor` is an idle one of 30 uneven levels, and `forced` a real one of 8 rows a level. `few` is
    about one event in 12 rows or, in least squares, a fifth of the rows. `gaps` are in a real and
    an idle column, and in any idle factor.
    """
    rng, family = np.random.default_rng(seed), model.split()[-1]
    rows = rows // 5 if "few" in shapes and family == "gaussian" else rows
    x = rng.normal(size=(rows, columns))
    x[:, 2] = 0.6 * x[:, 0] + 0.8 * x[:, 2]
    x[:, 3], x[:, 4] = np.exp(x[:, 3]), x[:, 4] > 0.8
    table = pd.DataFrame(x).add_prefix("x")
    linear, keywords = slope * (x[:, 0] - x[:, 1]), dict[str, Any]()
    if "groups" in shapes or model != family:
        table["group"] = group = np.arange(rows) // 4 % 20
        table[f"x{columns - 1}"] = rng.normal(size=20)[group] + 0.3 * x[:, -1]
        linear += 0.7 * rng.normal(size=20)[group]
        keywords["groups" if model == family else "random"] = "group"
    if "factor" in shapes:
        table["kind"] = [f"k{level}" for level in (30 * rng.random(rows) ** 2).astype(int)]
    if "forced" in shapes:
        site = rng.permutation(rows) // 8
        table["site"], keywords["include"] = [f"s{level}" for level in site], ["site"]
        linear += 0.5 * rng.normal(size=rows)[site]
    weights = np.exp(0.7 * rng.normal(size=rows))
    keywords |= {kind: weights for kind in ("weights", "survey_weights") if kind in shapes}
    precisions = weights if "weights" in shapes else np.ones(rows)
    keywords |= _add_response(table, family, linear, precisions, "few" in shapes, rng)
    if "gaps" in shapes:
        for name in table.columns.intersection(["x0", "x3", "kind"]):
            table[name] = table[name].mask(rng.random(rows) < 0.15)
    if "frequencies" in shapes:  # other counts would make one case pass for several
        keywords["frequencies"] = np.where(np.arange(rows) % 40 == 39, 2, 1)
    return table, keywords


def _add_response(
    table: pd.DataFrame,
    family: str,
    linear: np.ndarray,
    precisions: np.ndarray,
    has_few_events: bool,
    rng: np.random.Generator,
) -> dict[str, Any]:
    rows = len(table)
    if family == "gaussian":
        table["y"] = linear + rng.normal(size=rows) / np.sqrt(precisions)
    elif family == "binomial":
        table["y"] = rng.random(rows) < expit(linear - 3 * has_few_events)
    elif family in ("poisson", "negbin"):
        spread = rng.gamma(2, 0.5, rows) if family == "negbin" else 1
        table["y"] = rng.poisson(spread * np.exp(linear + (-3 if has_few_events else 0.5)))
        return {"family": family}
    elif family == "cox":
        times = rng.exponential(np.exp(-linear))
        end = np.quantile(times, 1 / 12 if has_few_events else 0.7)
        table["y"], table["died"] = np.minimum(times, end), times <= end
        return {"event": "died"}
    else:
        table["set"] = np.arange(rows) // (12 if has_few_events else 4)
        scores = pd.Series(linear + rng.gumbel(size=rows))
        table["y"] = scores == scores.groupby(table["set"]).transform("max")
        return {"strata": "set"}
    return {}


def outcomes(model: str, shapes: Sequence[str], options: argparse.Namespace, *size: int) -> str:
    """Idle terms on noise; then, with the signal, idle terms and the share of real ones found."""
    figures = []
    for seed in range(options.first, options.first + options.draws):
        chosen = []
        for slope in (0.0, 1.0):
            table, keywords = draw(model, shapes, slope, seed, *size)
            try:
                result = bs.select(table, "y", time_limit=options.seconds, threads=1, **keywords)
                str(result)
                if not np.isfinite(result.predict(table)).all() and "gaps" not in shapes:
                    return f"FAILED: a prediction is not finite, at seed {seed}"
            except bs.InputError as error:
                return f"refused at seed {seed}: {str(error)[:70]}"
            except Exception as error:
                return f"FAILED at seed {seed}: {error!r:.150}"
            chosen.append(set(result.best.terms) - {"site"})
        figures.append([len(chosen[0]), len(chosen[1] - REAL), len(chosen[1] & REAL) / len(REAL)])
    return "{:.2f}; {:.2f}; {:.0%}".format(*np.mean(figures, axis=0))


def pairings(options: argparse.Namespace) -> None:
    print("Idle terms on noise; idle terms beside the signal; real terms found")
    chosen = [[] if shape == "plain" else shape.split("+") for shape in options.shapes]
    if options.pairs:
        pairs = itertools.combinations(SHAPES, 2)
        chosen = [list(pair) for pair in pairs if not set(pair) <= set(WEIGHTS)]
    for model, shapes in itertools.product(options.models, chosen):
        name = "+".join(shapes) or "plain"
        print(model, name, outcomes(model, shapes, options), sep=" | ", flush=True)


def sizes(options: argparse.Namespace) -> None:
    print("As for the pairings, at", ", ".join(options.sizes))
    for model in options.models:
        cells = (outcomes(model, [], options, *map(int, size.split("x"))) for size in options.sizes)
        print(model, *cells, sep=" | ", flush=True)


def wide(options: argparse.Namespace) -> None:
    print("Rows × columns | Noise gives the empty model | Exactly the three terms")
    for rows, columns in WIDE:
        empty = found = 0
        for seed in range(options.draws):
            x, y = simulated(rows, columns, 3, 0.2, 20, seed)
            true = np.linspace(0, columns - 1, 3).round().astype(int)
            noise = y - x[:, true].sum(axis=1)
            empty += not bs.select(x, noise, time_limit=options.seconds).best.size
            best = bs.select(x, y, time_limit=options.seconds).best
            found += best.terms == [f"x{j}" for j in true]
        shares = np.array([empty, found]) / options.draws
        print(f"{rows} × {columns:,} | {shares[0]:.0%} | {shares[1]:.0%}", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (pairings, sizes, wide)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--draws", type=int, default=40)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seconds", type=float, default=0.3, help="the time limit of each call")
    parser.add_argument("--models", nargs="+", default=MODELS, choices=MODELS)
    parser.add_argument("--shapes", nargs="+", default=("plain", *SHAPES), help="such as gaps+few")
    parser.add_argument("--pairs", action="store_true")
    parser.add_argument("--sizes", nargs="+", default=SIZES, help="ROWSxCOLUMNS")
    given = parser.parse_args()
    warnings.simplefilter("error")
    for name in given.parts:
        parts[name](given)
