"""A small table for the methods that best subset is compared with."""

import numpy as np
import pandas as pd


def mixed_table(seed, rows=80):
    """y depends on a, b, c (weakly) and the factor `group`; d, e and `other` are noise."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 5)) + 0.7 * rng.normal(size=(rows, 1))
    table = pd.DataFrame(x, columns=list("abcde"))
    group = rng.integers(4, size=rows)
    table["group"] = np.array(list("pqrs"))[group]
    table["other"] = rng.choice(list("uvw"), rows)
    table["y"] = x[:, :3] @ [2, -1, 0.25] + np.array([0, 1, -1, 2])[group] + rng.normal(size=rows)
    return table


def numeric_table(seed, rows=80):
    return mixed_table(seed, rows).drop(columns=["group", "other"])
