"""Experiments in the manner of Bertsimas, King and Mazumder (2016), on diabetes with 64 terms.

It draws bertsimas.png in under a minute. With --quick, it takes only the first 10 terms.
"""

import sys
import time
from importlib.util import find_spec
from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes

import bestsubset as bs

SECONDS = 120  # for each solve, at most

# The ten measurements of Efron et al. (2004), with their squares and products.
x, y = load_diabetes(return_X_y=True, as_frame=True)
if "--quick" not in sys.argv:
    squares = {f"{name}^2": x[name] ** 2 for name in x if name != "sex"}
    products = {f"{a}:{b}": x[a] * x[b] for a, b in combinations(x, 2)}
    x = x.assign(**squares, **products)


def solve(label, **keywords):
    """The CPU seconds, the best RSS and the bound, each time that the solver reports them."""
    began, points = time.process_time(), []

    def record(state):
        points.append((time.process_time() - began, state.incumbent / 1e6, state.bound / 1e6))

    result = bs.select(x, y, time_limit=SECONDS, threads=1, progress=record, **keywords)
    record(result.trace[-1])
    best = result.best
    print(f"{label:<18}{best.status:<12}RSS {best.rss:,.0f}, {points[-1][0]:.2f} s", flush=True)
    return np.array(points).T


def draw(ax, label, seconds, incumbents, bounds):
    """The best model is a solid line, and the bound a dashed one."""
    (line,) = ax.step(seconds, incumbents, where="post", label=label)
    ax.step(seconds, np.where(bounds > 0, bounds, np.nan), "--", where="post", c=line.get_color())
    ax.plot(seconds[-1], bounds[-1], "o", c=line.get_color())


# Gurobi's free licence is enough for the quadratic formulations here.
quadratic = "gurobi" if find_spec("gurobipy") else "scip" if find_spec("pyscipopt") else None
as_written = {"solver": quadratic or "highs", "presolve": False}
formulation = "big_m" if quadratic else "normal_equations"
# So that no curve includes the loading of libraries.
bs.select(x.iloc[:, :10], y, size=1, **as_written)
bs.select(x.iloc[:, :10], y, size=4, solver="highs", warm_start=False)
figure, (sizes, starts, cuts) = plt.subplots(1, 3, figsize=(13, 4.6), layout="constrained")

# The best model is known at once, and the rest of the time goes to the proof.
warm = {k: solve(f"size {k}", size=k, formulation=formulation, **as_written) for k in (3, 4)}
for size, points in warm.items():
    draw(sizes, f"size {size}", *points)
sizes.set_title(f"{formulation} as written, on {as_written['solver']}")

cold = solve("cold start", size=4, formulation=formulation, warm_start=False, **as_written)
draw(starts, "cold start", *cold)
draw(starts, "warm start", *warm[4])
starts.set(title="The same at size 4, from two starts", ylim=(1.05, 1.8))

# With presolve and cuts, a linear solver proves much larger models in the same time.
for size in (7, 8, 9):
    label = f"size {size}"
    draw(cuts, label, *solve(label, size=size, solver="highs"))
cuts.set_title("cutting_planes with presolve, on highs")

for ax in figure.axes:
    ax.set(xlabel="CPU seconds", ylabel="RSS in millions: best model, and bound (dashed)")
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.14), ncols=3, frameon=False)
figure.savefig("bertsimas.png", dpi=110)
plt.close(figure)
