"""Seeded tables in which x0 and x1 matter, with slopes of `slope` and −`slope`."""

import numpy as np
import pandas as pd


def _predictors(rng, rows, columns, slope):
    table = pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("x")
    return table, slope * (table["x0"] - table["x1"]).to_numpy()


def survival_table(seed=0, rows=200, columns=5, slope=0.8):
    rng = np.random.default_rng(seed)
    table, eta = _predictors(rng, rows, columns, slope)
    times, ends = rng.exponential(np.exp(-eta)), rng.exponential(2, rows)
    return table.assign(time=np.minimum(times, ends), status=(times <= ends).astype(int))


def matched_table(seed=0, sets=120, size=2, columns=5, slope=0.8):
    """Each set has one case, and predictors that it partly shares."""
    rng = np.random.default_rng(seed)
    table, eta = _predictors(rng, sets * size, columns, slope)
    draws = (eta + rng.gumbel(size=len(eta))).reshape(sets, size)
    table += np.repeat(rng.normal(size=(sets, columns)), size, axis=0)
    cases = (draws == draws.max(axis=1, keepdims=True)).ravel().astype(int)
    return table.assign(case=cases, set=np.repeat([f"s{k}" for k in range(sets)], size))


CALLS = {
    "cox": (survival_table, {"response": "time", "event": "status"}),
    "conditional": (matched_table, {"response": "case", "strata": "set"}),
}
