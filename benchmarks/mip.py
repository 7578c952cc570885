"""Times the Pyomo route on HiGHS, beside the textbook big-M MIQP on SCIP.

    python benchmarks/mip.py [--case NAME ...] [--peer-limit SECONDS]

Only the cases in which HiGHS searches a tree measure this route. Presolve, or presolve and the
cuts alone, settle the others, which are listed apart.
Cases on real data need BESTSUBSET_DATA to name the folder of reference data.
"""

import argparse
import time
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
import pandas as pd
from data import SEEDS, reference_table, simulated

import bestsubset as bs


class Case(NamedTuple):
    source: tuple[float, ...] | tuple[str, str]  # sim(n, p, s, ρ, snr), or a file and its response
    question: dict[str, object]
    target: float | None = None  # seconds


OZONE, HITTERS = ("ozone44", "Ozone"), ("hitters", "Salary")
CASES = {
    "diabetes64-k8": Case(("diabetes64", "y"), {"size": 8}, 2),
    "diabetes64-k9": Case(("diabetes64", "y"), {"size": 9}),
    "diabetes64-positive-k8": Case(("diabetes64", "y"), {"size": 8, "bounds": (0, None)}),
    "ozone44-bic": Case(OZONE, {"criterion": "bic"}, 5),
    "crime-k6": Case(("communities_crime", "ViolentCrimesPerPop"), {"size": 6}, 30),
    "ridge2000-k10": Case((500, 2000, 10, 0.3, 5), {"size": 10, "ridge": 0.05}, 5),
    "riboflavin-k5": Case(("riboflavin", "y"), {"size": 5, "ridge": 0.5}, 5),
    "bounded2000-k10": Case((500, 2000, 10, 0.3, 5), {"size": 10, "bounds": (-1.5, 1.5)}, 20),
    "ozone44-absolute-k5": Case(OZONE, {"size": 5, "loss": "absolute"}, 30),
    "parkinsons-aic": Case(("parkinsons", "y"), {"criterion": "aic", "family": "binomial"}, 30),
    "hitters-path": Case(HITTERS, {"max_size": 19}, 5),
    "sim100-k12": Case((1000, 100, 10, 0.5, 3), {"size": 12}, 2),
    "tall2000-k20": Case((5000, 2000, 20, 0.5, 2), {"size": 20}),
}
_A_TREE = 20  # nodes


def tables(case: Case) -> list[tuple[np.ndarray, np.ndarray]]:
    """Three runs: of three seeds, or of the one real table."""
    if isinstance(case.source[0], str):
        name, response = case.source
        frame = reference_table(name).dropna()
        x = pd.get_dummies(frame.drop(columns=response), drop_first=True)
        return [(x.to_numpy(float), frame[response].to_numpy(float))] * len(SEEDS)
    return [simulated(*case.source, seed) for seed in SEEDS]


def textbook(x: np.ndarray, y: np.ndarray, size: int, limit: float) -> tuple[float, bool]:
    """The RSS and whether SCIP closed the gap, with M twice forward selection's largest β.

    SCIP gets the triangular form, which it solves fastest, and forward selection's model.
    """
    from pyscipopt import Model, quicksum

    both = np.column_stack([x, y])
    both = both - both.mean(axis=0)
    lengths = np.linalg.norm(both, axis=0)
    factor = np.linalg.qr(both / lengths, mode="r")
    width = x.shape[1]

    def fit(columns):
        beta = np.linalg.lstsq(factor[:, columns], factor[:, -1])[0]
        return np.square(factor[:, -1] - factor[:, columns] @ beta).sum(), beta

    chosen = []
    for _ in range(size):
        chosen.append(min(set(range(width)) - set(chosen), key=lambda j: fit([*chosen, j])[0]))
    big_m = 2 * np.abs(fit(chosen)[1]).max()

    scip = Model()
    scip.hideOutput()
    scip.setParams({"limits/time": limit, "heuristics/completesol/maxunknownrate": 1.0})
    z = [scip.addVar(vtype="B") for _ in range(width)]
    beta = [scip.addVar(lb=-big_m, ub=big_m) for _ in range(width)]
    residual = [scip.addVar(lb=None) for _ in range(width)]
    start = scip.createPartialSol()
    for j in range(width):
        start[z[j]] = j in chosen
        scip.addCons(beta[j] <= big_m * z[j])
        scip.addCons(beta[j] >= -big_m * z[j])
        fitted = quicksum(factor[j, i] * beta[i] for i in range(j, width))
        scip.addCons(fitted + residual[j] == factor[j, -1])
    scip.addCons(quicksum(z) == size)
    scip.addCons(quicksum(each * each for each in residual) <= scip.addVar(obj=1.0))
    scip.addSol(start)
    scip.optimize()
    if scip.getNSols():
        chosen = [j for j in range(width) if scip.getVal(z[j]) > 0.5]
    return fit(chosen)[0] * lengths[-1] ** 2, scip.getStatus() == "optimal"


def time_peer(x, y, path, limit: float) -> tuple[float, bool]:
    """Seconds for the same sizes, within `limit` in all, and whether all were closed."""
    started, closed = time.perf_counter(), True
    for fit in path:
        if fit.size and closed:
            left = max(limit - (time.perf_counter() - started), 0.01)
            rss, closed = textbook(x, y, fit.size, left)
            if rss < fit.rss * (1 - 1e-6):
                raise SystemExit(f"SCIP found a better model of size {fit.size}.")
    return time.perf_counter() - started, closed


def timed(x, y, question):
    started = time.perf_counter()
    result = bs.select(x, y, solver="highs", **question)
    return time.perf_counter() - started, result, x, y


def describe(name: str, peer_limit: float) -> tuple[bool, str]:
    """Whether HiGHS searched a tree in the median run, and that run's line."""
    case = CASES[name]
    runs = sorted((timed(*data, case.question) for data in tables(case)), key=lambda run: run[0])
    seconds, result, x, y = runs[len(runs) // 2]
    path = result.path if "max_size" in case.question else [result.best]
    proved = all(run[1].status == "optimal" for run in runs)
    if bs.select(x, y, **case.question).best.objective < result.best.objective * (1 - 1e-6):
        raise SystemExit(f"{name}: the default solver found a better model.")
    line = f"{name:<22}{seconds:>9.2f}{case.target or '':>8}{'yes' if proved else 'NO':>8}"
    line += f"{result.nodes:>8}"
    if "criterion" in case.question:  # the rest of the time goes to the best model of each size
        first = next(p.seconds for p in result.trace if p.size is None and p.gap < 1e-4)
        line += f"  (the criterion is proved after {first:.2f})"
    is_plain = case.question.keys() <= {"size", "max_size"} and x.shape[1] <= 200
    if peer_limit and is_plain and find_spec("pyscipopt"):
        peer_seconds, closed = time_peer(x, y, path, peer_limit)
        line += f"{'' if closed else '>':>6}{peer_seconds:.1f}"
    return result.nodes >= _A_TREE, line


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--case", action="append", choices=CASES)
    parser.add_argument("--peer-limit", type=float, default=15, help="0 leaves SCIP out")
    arguments = parser.parse_args()
    bs.select(*simulated(50, 12, 3, 0.9, 0.5, 0), size=6, solver="highs")  # loads the libraries

    lines = [describe(name, arguments.peer_limit) for name in arguments.case or CASES]
    print(f"{'case':<22}{'seconds':>9}{'target':>8}{'proved':>8}{'nodes':>8}{'textbook':>11}")
    for searched, title in ((True, "HiGHS searches a tree"), (False, "Settled before that")):
        print(f"{title}:", *(line for own, line in lines if own == searched), sep="\n")


if __name__ == "__main__":
    main()
