"""Times proofs for logistic, Poisson and Cox models beside each installed peer.

    python benchmarks/families.py [CASE ...] [--peer-limit SECONDS] [--no-peers] [--threads N]

A case's name may be cut short: G2 runs both of its criteria. Cases on real data need
BESTSUBSET_DATA to name the folder of reference data. R finds BranchGLM through R_LIBS. El0ps and
abess need an environment of their own: set PEER_PYTHON to its interpreter.
"""

import gc
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import peers
from cases import command_line, in_new_process
from data import SEEDS, reference_table, simulated

import bestsubset as bs


class Case(NamedTuple):
    source: tuple  # a file and its response, or (n, p, true terms, ρ, their coefficient)
    question: dict
    target: float | None  # seconds
    family: str = "binomial"


class Run(NamedTuple):
    seconds: float
    processor_seconds: float
    nodes: int
    status: str
    criterion: str | None
    value: float  # of the criterion, or else of the objective
    bound: float
    size: int
    deviance: float
    has_factors: bool  # of three levels or more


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

_COXPH = """
library(survival)
x <- model.matrix(~ . - response - event, rows)[, -1]
y <- Surv(rows$response, rows$event == "True")
control <- coxph.control(); bits <- 2^(1:ncol(x) - 1)
aic <- function(subset) {
    has <- bitwAnd(subset, bits) > 0
    own <- x[, has, drop = FALSE]
    fit <- coxph.fit(own, y, NULL, NULL, NULL, control, NULL, "efron", NULL, resid = FALSE)
    2 * sum(has) - 2 * fit$loglik[2]
}
seconds <- system.time(lowest <- min(sapply(1:sum(bits), aic)))[["elapsed"]]
cat(seconds, format(lowest, digits = 12))
"""
_ABESS = """
import sys, time, abess, numpy as np
rows, kind, size = np.load(sys.argv[1]), sys.argv[2], int(sys.argv[3])
x, y, model = rows["x"], rows["y"], getattr(abess, kind)(support_size=[size], thread=0)
started = time.perf_counter()
model.fit(x, y)
print(time.perf_counter() - started, *np.flatnonzero(model.coef_))
"""
_ABESS_MODELS = {
    "binomial": "LogisticRegression",
    "poisson": "PoissonRegression",
    "cox": "CoxPHSurvivalAnalysis",
}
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
    has_factors = len(result.candidates.column_names) > len(result.candidates.terms)
    figures = result.criterion, value, best.bound, best.size, best.deviance, has_factors
    return Run(seconds, spent, result.nodes, best.status, *figures)


def exact_peer(name, seconds, criterion, value, limit):
    """BranchGLM, or coxph.fit on every subset. Stops the run if that beats our model."""
    family, (x, y) = CASES[name].family, inputs(name, 0)
    peer, package, script = "BranchGLM", "BranchGLM", peers.BRANCHGLM
    if family == "cox":
        peer, package, script = "coxph.fit on every subset", "survival", _COXPH
    if not peers.r_has(package):
        return f"{package} not installed"
    answer = peers.in_r(script, x.copy().assign(response=y), limit, family, criterion.upper())
    if answer is None:
        return peers.timing(peer, limit, seconds, finished=False)
    taken, found = answer
    if found < value - 1e-6 * abs(value):
        raise SystemExit(f"Case {name}: {peer} reaches {found}, and beats {value}")
    missed = f", MISSED the optimum by {found - value:.3g}" if found > value + 1e-2 else ""
    return peers.timing(peer, taken, seconds) + missed


def beside_peers(name, seed, run, limit):
    """What each peer that takes this case does with it."""
    case = CASES[name]
    if "bounds" in case.question:
        yield el0ps(name, seed, run.seconds, limit)
    if "bounds" in case.question or "solver" in case.question:
        return
    if isinstance(case.source[0], str) and run.criterion in ("aic", "bic"):
        yield exact_peer(name, run.seconds, run.criterion, run.value, limit)
    if not run.has_factors:
        yield abess(name, seed, run.seconds, run.size, run.deviance)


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
    return peers.timing("El0ps", taken, seconds, finished) + f", with {size:.0f} terms"


def abess(name, seed, seconds, size, deviance):
    """A heuristic, which is told the size of our model. Its own is refitted here."""
    if not (python := os.environ.get("PEER_PYTHON")):
        return "abess not installed"
    family, (x, y) = CASES[name].family, inputs(name, seed)
    x = pd.get_dummies(pd.DataFrame(x).rename(columns=str), drop_first=True, dtype=float)
    event = {"event": x.pop("event")} if family == "cox" else {}
    y = np.unique(y, return_inverse=True)[1] if family == "binomial" else np.asarray(y)
    with tempfile.TemporaryDirectory() as folder:
        response = np.column_stack([y, *event.values()]).squeeze()
        np.savez(path := Path(folder, "rows.npz"), x=x.to_numpy(float), y=response)
        command = [python, "-c", _ABESS, path, _ABESS_MODELS[family], str(size)]
        taken, *columns = subprocess.check_output(command).splitlines()[-1].split()
    chosen = x.iloc[:, list(map(int, columns))]
    excess = bs.verify(chosen, y, list(chosen), family=family, **event).deviance - deviance
    verdict = f"its deviance is ours {excess:+.3g}" if abs(excess) > 1e-2 else "it finds our model"
    return f"{peers.timing('abess', float(taken), seconds)}, {verdict}"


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
        run = statistics.median_low(runs)
        status = "/".join(sorted({each.status for each in runs}))
        line = f"{name:14} {run.seconds:7.3g} s (target {case.target}; "
        line += f"processor {run.processor_seconds:.3g} s), {status}"
        line += f", {run.value:.4f} with {run.size} terms, {run.nodes:,} nodes"
        if status != "optimal":
            line += f", bound {run.bound:.4f}"
        others = beside_peers(name, seeds[runs.index(run)], run, options.peer_limit)
        print("; ".join([line, *(() if options.no_peers else others)]), flush=True)


if __name__ == "__main__":
    main()
