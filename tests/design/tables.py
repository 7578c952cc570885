"""A small table with factors, and fits by plain NumPy."""

import numpy as np
import pandas as pd


def flats(rows=60, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "a": rng.uniform(1, 5, rows),
            "b": rng.normal(size=rows),
            "f": rng.permutation(np.resize(["north", "south", "west"], rows)),
            "g": rng.permutation(np.resize(["no", "yes"], rows)),
        }
    )
    effect = table["f"].map({"north": 0, "south": 2, "west": -1}) * (1 + (table["g"] == "yes"))
    return table.assign(y=20 + table["a"] * table["b"] + effect + rng.normal(size=rows))


def notes(candidates):
    return " ".join(candidates.notes)


def rss(candidates, terms):
    data, starts = candidates.data, candidates.starts
    blocks = [data.x[:, starts[t] : starts[t + 1]] for t in candidates.support_of(terms)]
    root = np.ones(data.rows) if data.weights is None else np.sqrt(data.weights)
    x = np.hstack([np.ones((data.rows, int(data.intercept))), *blocks]) * root[:, None]
    left = data.y * root - x @ np.linalg.lstsq(x, data.y * root, rcond=1e-11)[0]
    return left @ left
