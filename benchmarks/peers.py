"""Other solvers, each in a process of its own, on columns that are already standardised.

Only their solving is timed: not reading, standardising, imports or compilation. All are exact but
abess, which is a heuristic.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np

BRIEF, REPEATS = 0.01, 200  # a call of under this many seconds is timed by the mean of many
# For each of R's packages: its name, its search, and which columns its best models have.
_IN_R = {
    "leaps": (
        "leaps",
        "regsubsets(x, y, nvmax = k, really.big = TRUE)",
        "summary(f)$which[, -1, drop = FALSE]",
    ),
    "lmsubsets": (
        "lmSubsets",
        "lmSubsets(x, y, nmin = j + 1, nmax = k + 1)",
        "as.matrix(f$subset[f$submodel$SIZE %in% (j:k + 1), -1, drop = FALSE])",
    ),
    "lmsubsets, 10 best": (
        "lmSubsets",
        "lmSubsets(x, y, nmax = k + 1, nbest = 10)",
        "as.matrix(subset(f$subset, f$submodel$BEST == 1)[j:k + 1, -1])",
    ),
    "lmselect": ("lmSubsets", 'lmSelect(x, y, penalty = "BIC")', "as.matrix(f$subset[, -1])"),
}
_SCRIPT = """
a <- commandArgs(TRUE); d <- as.matrix(read.csv(a[1], header = FALSE)); k <- as.integer(a[2])
x <- d[, -ncol(d)]; y <- d[, ncol(d)]; j <- as.integer(a[5]); library(%s); search <- function() %s
t <- system.time(f <- search())[3]
if (t < as.numeric(a[3])) t <- system.time(for (i in 1:a[4]) search())[3] / as.integer(a[4])
models <- apply(%s, 1, function(row) paste0("[", paste(which(row) - 1, collapse = ","), "]"))
cat('{"seconds":', t, ', "finished": true, "models": [', paste(models, collapse = ","), "]}")
"""
BRANCHGLM = """
library(BranchGLM)
numeric <- setdiff(names(Filter(is.numeric, rows)), "response")
# It is many times faster on standardised columns.
rows[numeric] <- lapply(rows[numeric], function(x) (x - mean(x)) / max(sd(x), 1e-300))
link <- c(gaussian = "identity", binomial = "logit", poisson = "log")[[arguments[1]]]
seconds <- system.time(found <- VariableSelection(
    response ~ ., data = rows, family = arguments[1], link = link, metric = arguments[2],
    showprogress = FALSE))[["elapsed"]]
cat("\\n", seconds, format(found$bestmetrics[1], digits = 12))
"""
LEAPS_BY_FORMULA = f"""
library(leaps)
search <- function() summary(regsubsets(response ~ ., rows, nvmax = as.integer(arguments[1])))
invisible(search())
cat(system.time(for (i in 1:{REPEATS}) search())[["elapsed"]] / {REPEATS})
"""
_START_UP = {
    **dict.fromkeys(_IN_R, 1.0),
    "abess": 30.0,
    "gurobi": 10.0,
    "okridge": 60.0,
    "l0bnb": 90.0,
    "el0ps": 90.0,
}  # seconds allowed


class Answer(NamedTuple):
    seconds: float
    finished: bool
    objectives: dict  # by size, for the models that the peer returned; in the data's units


def run(peer, x, y, sizes, ridge, limit, box=None):
    """None if the peer is not installed. With a `box`, the data keeps its units."""
    x, y = x - x.mean(axis=0), y - y.mean()
    x, total = (x, 1.0) if box else (x / np.linalg.norm(x, axis=0), y @ y)
    both = np.column_stack([x, y / np.sqrt(total)])
    python = sys.executable if peer == "gurobi" else os.environ.get("PEER_PYTHON")
    installed = find_spec("gurobipy") if peer == "gurobi" else python
    if not (r_has(_IN_R[peer][0]) if peer in _IN_R else installed):
        return None
    with tempfile.TemporaryDirectory() as folder:
        if peer in _IN_R:
            np.savetxt(path := Path(folder) / "data.csv", both, delimiter=",")
            script = (_SCRIPT % _IN_R[peer]).strip().replace("\n", ";")
            command = ["Rscript", "-e", script, path, sizes[-1], BRIEF, REPEATS, sizes[0]]
        else:
            np.save(path := Path(folder) / "data.npy", both)
            command = [python, __file__, peer, path, sizes[0], sizes[-1], box or ridge, limit]
        try:
            output = subprocess.check_output(
                list(map(str, command)), timeout=limit + _START_UP[peer]
            )
        except subprocess.TimeoutExpired:
            return Answer(limit, False, {})
    found = json.loads(output.splitlines()[-1])
    objectives = {len(m): total * _fit(x, both[:, -1], m, ridge)[0] for m in found["models"]}
    return Answer(found["seconds"], found["finished"], objectives)


def r_has(package):
    command = ["Rscript", "-e", f"library({package})"]
    return shutil.which("Rscript") and not subprocess.run(command, capture_output=True).returncode


def in_r(script, table, limit, *arguments):
    """The numbers that a script prints, which has the table as `rows`; None if time runs out."""
    reading = (
        "arguments <- commandArgs(TRUE)\nrows <- read.csv('rows.csv', stringsAsFactors = TRUE)"
    )
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(Path(folder, "rows.csv"), index=False)
        Path(folder, "run.R").write_text(reading + script)
        try:
            output = subprocess.check_output(
                ["Rscript", "run.R", *arguments], cwd=folder, timeout=limit + 1
            )
        except subprocess.TimeoutExpired:
            return None
    return list(map(float, output.splitlines()[-1].split()))


def timing(peer, taken, seconds, finished=True):
    """A peer's time, and its ratio to our `seconds`."""
    sign = "" if finished else ">"
    return f"{peer} {sign}{taken:.3g} s ({sign}{taken / seconds:.3g}x)"


def _fit(x, y, model, ridge):
    chosen = x[:, model]
    beta = np.linalg.solve(chosen.T @ chosen + ridge * np.eye(len(model)), y @ chosen)
    return y @ y - y @ chosen @ beta, beta


def _forward(x, y, size, ridge):
    """Forward selection, as a warm start."""
    model = []
    for _ in range(size):
        others = sorted(set(range(x.shape[1])) - set(model))
        model.append(min(others, key=lambda j: _fit(x, y, [*model, j], ridge)[0]))
    return model


def gurobi(x, y, size, ridge):
    """The big-M MIQP from forward selection's model, with M twice its largest coefficient."""
    import gurobipy

    start = _forward(x, y, size, ridge)
    big_m = 2 * np.abs(_fit(x, y, start, ridge)[1]).max()

    def solve(limit):
        model = gurobipy.Model(env=gurobipy.Env(params={"OutputFlag": 0}))
        model.Params.TimeLimit, model.Params.MIPGap = limit, 1e-6
        beta = model.addMVar(x.shape[1], lb=-big_m, ub=big_m)
        z = model.addMVar(x.shape[1], vtype="B")
        z.Start = np.isin(np.arange(x.shape[1]), start)
        model.addConstr(beta <= big_m * z)
        model.addConstr(beta >= -big_m * z)
        model.addConstr(z.sum() == size)
        model.setObjective(1e3 * (beta @ (x.T @ x) @ beta - 2 * (y @ x) @ beta + y @ y))
        model.optimize()
        return np.flatnonzero(z.X > 0.5) if model.Status == gurobipy.GRB.OPTIMAL else None

    return solve


def okridge(x, y, size, ridge):
    from okridge.tree import BNBTree

    def solve(limit):
        tree = BNBTree(x, y, lambda2=max(ridge, 1e-9), gap_tol=1e-6)
        _, beta, gap, *_ = tree.solve(size, gap_tol=1e-6, time_limit=limit)
        return np.flatnonzero(beta) if gap <= 1e-6 else None

    return solve


def l0bnb(x, y, size, ridge):
    """It prices terms and takes no size, so it gets a price that favours this one, a warm start
    and a box around that. Its loss is half of ours."""
    from l0bnb import BNBTree

    path = _forward(x, y, size + 1, ridge)
    (before, _), (_, beta), (after, _) = (_fit(x, y, path[: size + k], ridge) for k in (-1, 0, 1))
    start = np.zeros(x.shape[1])
    start[path[:size]] = beta
    settings = (before - after) / 4, ridge / 2, 1.5 * np.abs(beta).max()
    BNBTree(x[:, :30].copy(), y).solve(*settings, time_limit=1)  # compiles

    def solve(limit):
        found = BNBTree(x, y).solve(*settings, gap_tol=1e-6, warm_start=start, time_limit=limit)
        return np.flatnonzero(found.beta) if found.sol_time < limit else None

    return solve


def el0ps(x, y, size, box):
    """It prices terms too, and gets the same price as L0BnB. Its optimum then proves this size."""
    from el0ps.datafit import Leastsquares
    from el0ps.penalty import Bigm
    from el0ps.solver import BnbSolver

    path = _forward(x, y, size + 1, 0.0)
    before, after = (_fit(x, y, path[: size + k], 0.0)[0] for k in (-1, 1))
    loss, limits, price = Leastsquares(y), Bigm(box), (before - after) / 4
    x = np.asfortranarray(x)
    BnbSolver().solve(loss, limits, np.asfortranarray(x[:, path]), price)  # compiles

    def solve(limit):
        found = BnbSolver(time_limit=limit).solve(loss, limits, x, price)
        return np.flatnonzero(found.x) if "optimal" in str(found.status).lower() else None

    return solve


def abess(x, y, size, ridge):
    """Its loss is half of ours. It ignores small absolute gains, so y is scaled up."""
    from abess import LinearRegression

    model = LinearRegression(support_size=[size], alpha=[ridge / 2], thread=0)
    return lambda limit: np.flatnonzero(model.fit(x, 1e4 * y).coef_)


def main(peer, path, smallest, largest, ridge, limit):
    both = np.load(path)
    x, y = np.ascontiguousarray(both[:, :-1]), both[:, -1].copy()
    models, seconds, sizes = [], 0.0, range(int(smallest), int(largest) + 1)
    solvers = {each.__name__: each for each in (gurobi, okridge, l0bnb, el0ps, abess)}
    for size in sizes:
        solve = solvers[peer](x, y, size, float(ridge))
        started = time.perf_counter()
        model = solve(max(float(limit) - seconds, 0.01))
        seconds += time.perf_counter() - started
        if model is None or seconds > float(limit):
            break
        models.append(model.tolist())
    print(json.dumps({"seconds": seconds, "finished": len(models) == len(sizes), "models": models}))


if __name__ == "__main__":
    main(*sys.argv[1:])
