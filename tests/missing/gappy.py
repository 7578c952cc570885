"""Seeded tables with gaps in correlated columns."""

import numpy as np
import pandas as pd


def correlated(rng, rows, columns, rho=0.7):
    x = rng.normal(size=(rows, columns))
    for column in range(1, columns):
        x[:, column] = rho * x[:, column - 1] + (1 - rho**2) ** 0.5 * x[:, column]
    return x


def mixed(family="gaussian", rows=300, seed=0):
    """The whole table, and the same with gaps in a, b, size, flag and f. c and d are idle."""
    rng = np.random.default_rng(seed)
    whole = pd.DataFrame(correlated(rng, rows, 4), columns=list("acbd"))
    whole["size"] = np.exp(0.5 * whole.d + 0.5 * rng.normal(size=rows))
    whole["flag"] = (whole.a + rng.normal(size=rows) > 0).astype(float)
    whole["f"] = rng.choice(list("pqr"), rows).astype(object)
    linear = whole.a - whole.b + (whole.f == "q")
    whole["y"] = {
        "gaussian": linear + 0.5 * rng.normal(size=rows),
        "binomial": rng.random(rows) < 1 / (1 + np.exp(-1.5 * linear)),
        "poisson": rng.poisson(np.exp(1 + 0.5 * linear)),
    }[family]
    table = whole.copy()
    for name in ("a", "b", "size", "flag", "f"):
        table[name] = table[name].mask(rng.random(rows) < 0.2)
    return whole, table
