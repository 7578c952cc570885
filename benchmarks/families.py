"""Times proofs for logistic, Poisson and Cox models beside each installed peer.

    python benchmarks/families.py [CASE ...] [--peer-limit SECONDS] [--no-peers] [--threads N]

A case's name may be cut short: G2 runs both of its criteria. Cases on real data need
BESTSUBSET_DATA to name the folder of reference data. R finds BranchGLM through R_LIBS. El0ps needs
an environment of its own: set PEER_PYTHON to its interpreter.
"""

import gc
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from cases import command_line, in_new_process
from data import SEEDS, reference_table, simulated

import bestsubset as bs


class Case(NamedTuple):
    source: tuple  # a file and its response, or (n, p, true terms, ρ, their coefficient)
    question: dict
    target: float | None  # seconds
    family: str = "binomial"


AIC, BIC = {"criterion": "aic"}, {"criterion": "bic"}
SPARSE = {"size": 10, "bounds": (-2, 2), "ridge": 0.02, "intercept": False}  # El0ps has none
CASES = {
    "G1": Case(("parkinsons", "y"), AIC, 0.1),
    "G1-highs": Case(("parkinsons", "y"), AIC | {"solver": "highs"}, 30),
    "G2-aic": Case(("wpbc", "y"), AIC, 0.2),
    "G2-bic": Case(("wpbc", "y"), BIC, 0.7),
    "G3": Case(("seismic", "y"), AIC, 0.3),
    "G4-aic": Case(("spectf", "y"), AIC, 1.5),
    "G4-bic": Case(("spectf", "y"), BIC, 0.5),
    "G5-aic": Case(("biodeg", "y"), AIC, 2),
    "G5-bic": Case(("biodeg", "y"), BIC, 10),
    "G6": Case(("attrition", "Attrition"), BIC, 2),
    "G7": Case(("brca", "y"), BIC, 10),
    "G8": Case(("german_credit", "y"), AIC | {"time_limit": 120}, 120),
    "G9-binomial": Case((100_000, 100, 10, 0.5, 0.5), BIC, 10),
    "G9-poisson": Case((100_000, 100, 10, 0.5, 0.2), BIC, 10, "poisson"),
    "G10": Case((1000, 5000, 10, 0.5, 1), SPARSE, None),
    "G11": Case((3000, 100, 9, 0.5, 0.35), {}, 0.5),
    "G12": Case((1000, 100, 5, 0.5, 0.5), {}, 10),
    "G13": Case((20_000, 250, 10, 0.5, 0.2), {}, 10),
    "G14-150": Case((5000, 150, 10, 0.5, 0.15), {}, 5, "poisson"),
    "G14-200": Case((3000, 200, 10, 0.5, 0.15), {}, 20, "poisson"),
    "G15-300": Case((5000, 300, 10, 0.5, 0.3), {}, 5),
    "G15-500": Case((10_000, 500, 10, 0.5, 0.3), {}, 5),
    "cox-pbc": Case(("pbc", "time"), AIC, 0.1, "cox"),
    "cox-40": Case((1000, 40, 6, 0.5, 0.3), BIC, 5, "cox"),
    "cells": Case(("cells", "class"), {}, 30),
    "caravan": Case(("caravan", "Purchase"), {}, 60),
    "doctor_visits": Case(("doctor_visits", "visits"), AIC | {"dispersion": 1}, None, "poisson"),
}

_BRANCHGLM = """
arguments <- commandArgs(TRUE)
if (!require(BranchGLM, quietly = TRUE)) quit(status = 3)
rows <- read.csv(arguments[1], stringsAsFactors = TRUE)
numeric <- setdiff(names(Filter(is.numeric, rows)), "response")
# It is many times faster on standardised columns.
rows[numeric] <- lapply(rows[numeric], function(x) (x - mean(x)) / max(sd(x), 1e-300))
link <- c(binomial = "logit", poisson = "log")[[arguments[2]]]
seconds <- system.time(found <- VariableSelection(
    response ~ ., data = rows, family = arguments[2], link = link, metric = arguments[3],
    showprogress = FALSE))[["elapsed"]]
cat(seconds, format(found$bestmetrics[1], digits = 12))
"""
_EL0PS = """
import sys, time, numpy as np
from el0ps.datafit import Logistic
from el0ps.penalty import BigmL2norm
from el0ps.solver import BnbSolver
both, (box, ridge, price, limit) = np.load(sys.argv[1]), map(float, sys.argv[2:])
x, loss = np.asfortranarray(both[:, 1:]), Logistic(both[:, 0].copy())
penalty = BigmL2norm(box, ridge)
BnbSolver().solve(loss, penalty, np.asfortranarray(x[:, :5]), price)  # compiles
started = time.perf_counter()
found = BnbSolver(time_limit=limit).solve(loss, penalty, x, price)
finished = "optimal" in str(found.status).lower()
print(time.perf_counter() - started, int(finished), (found.x != 0).sum())
"""


def inputs(name, seed):
    case = CASES[name]
    if isinstance(case.source[0], str):
        table = reference_table(case.source[0]).dropna()
        if case.family == "cox":
            table = table.assign(event=table["status"] == 2).drop(columns=["id", "status"])
        return table.drop(columns=case.source[1]), table[case.source[1]]
    rows, width, true, rho, coefficient = case.source
    x, rng = simulated(rows, width, true, rho, 1, seed)[0], np.random.default_rng([seed, 1])
    predictor = coefficient * x[:, np.linspace(0, width - 1, true).round().astype(int)].sum(axis=1)
    if case.family == "cox":  # about a third of the times are censored
        times, ends = rng.exponential(np.exp(-predictor)), rng.exponential(2, rows)
        return pd.DataFrame(x).add_prefix("x").assign(event=times <= ends), np.minimum(times, ends)
    if case.family == "poisson":
        return x, rng.poisson(np.exp(predictor)).astype(float)
    return x, (rng.logistic(size=rows) < predictor).astype(float)


def ours(name, seed, threads):
    """Seconds on the clock and on the processors, the nodes, and the best model's figures."""
    case, (x, y) = CASES[name], inputs(name, seed)
    question = case.question | ({"event": "event"} if case.family == "cox" else {})
    # Each loads compiled code: for few rows, and for many.
    for rows, width in [(50, 8), (8000, 32)]:
        small, signal = simulated(rows, width, 2, 0.5, 1)
        solver = case.question.get("solver", "bnb") if width < 10 else "bnb"
        if case.family == "cox":
            bs.select(small, np.exp(signal), event=signal < 1, size=2)
        else:
            bs.select(small, 1.0 * (signal > 0), family=case.family, size=2, solver=solver)
    gc.collect()
    started, spent = time.perf_counter(), time.process_time()
    result = bs.select(x, y, family=case.family, **question, threads=threads)
    seconds, spent, best = time.perf_counter() - started, time.process_time() - spent, result.best
    value = getattr(best, result.criterion or "objective")
    return seconds, spent, result.nodes, best.status, value, best.bound, best.size


def branchglm(name, seconds, value, limit):
    """Its time and the ratio to ours. Stops the run if it beats our proof."""
    case, (x, y) = CASES[name], inputs(name, 0)
    if not shutil.which("Rscript"):
        return "BranchGLM not installed"
    with tempfile.TemporaryDirectory() as folder:
        table, script = Path(folder, "rows.csv"), Path(folder, "run.R")
        x.assign(response=y).to_csv(table, index=False)
        script.write_text(_BRANCHGLM)
        command = ["Rscript", script, table, case.family, case.question["criterion"].upper()]
        try:
            done = subprocess.run(command, capture_output=True, text=True, timeout=limit + 1)
        except subprocess.TimeoutExpired:
            return f"BranchGLM >{limit:g} s (>{limit / seconds:.0f}x)"
    if done.returncode:
        return "BranchGLM not installed" if done.returncode == 3 else "BranchGLM failed"
    taken, found = map(float, done.stdout.split()[-2:])
    if found < value - 1e-6 * abs(value):
        raise SystemExit(f"Case {name}: BranchGLM reaches {found}, and beats {value}")
    missed = f", MISSED the optimum by {found - value:.3g}" * (found > value + 1e-2)
    return f"BranchGLM {taken:.3g} s ({taken / seconds:.0f}x){missed}"


def el0ps(name, seed, seconds, limit):
    """It prices terms, on half the deviance: here, midway among the prices that give our size."""
    if not (python := os.environ.get("PEER_PYTHON")):
        return "El0ps not installed"
    question, (x, y) = CASES[name].question, inputs(name, seed)
    fewer, more = (
        bs.select(x, y, family="binomial", **question | {"size": size}, time_limit=2).best.objective
        for size in (question["size"] - 1, question["size"] + 1)
    )
    both = np.column_stack([2 * y - 1, x / np.sqrt(np.square(x).mean(axis=0))])
    settings = question["bounds"][1], question["ridge"] * len(y) / 2, (fewer - more) / 4, limit
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder, "rows.npy"), both)
        output = subprocess.check_output([python, "-c", _EL0PS, path, *map(str, settings)])
    taken, finished, size = map(float, output.split()[-3:])
    sign = "" if finished else ">"
    return f"El0ps {sign}{taken:.3g} s ({sign}{taken / seconds:.1f}x), with {size:.0f} terms"


def main():
    parser = command_line(__doc__, CASES, 70.0)
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    options = parser.parse_args()
    named = set(options.cases)
    if unknown := named - {part for name in CASES for part in (name, name.split("-")[0])}:
        parser.error(f"unknown case: {', '.join(sorted(unknown))}")
    for name, case in CASES.items():
        is_named = name in named or (name.split("-")[0] in named - set(CASES))
        if named and not is_named:
            continue
        is_real = isinstance(case.source[0], str)
        seeds = [0] if is_real else options.seeds
        runs = [in_new_process(ours, name, seed, options.threads) for seed in seeds]
        seconds, spent, nodes, status, value, bound, size = statistics.median_low(runs)
        status = "/".join(sorted({run[3] for run in runs}))
        line = (
            f"{name:14} {seconds:7.3g} s (target {case.target}; processor {spent:.3g} s), {status}"
        )
        line += f", {value:.4f} with {size} terms, {nodes:,} nodes"
        line += f", bound {bound:.4f}" * (status != "optimal")
        has_peer = is_real and "criterion" in case.question and "solver" not in case.question
        if has_peer and case.family != "cox" and not options.no_peers:
            line += "; " + branchglm(name, seconds, value, options.peer_limit)
        if "bounds" in case.question and not options.no_peers:
            seed = seeds[[run[0] for run in runs].index(seconds)]
            line += "; " + el0ps(name, seed, seconds, options.peer_limit)
        print(line, flush=True)


if __name__ == "__main__":
    main()
