"""Times proofs by the built-in search beside each installed peer, and checks that they agree.

    python benchmarks/cases.py [CASE ...] [--peer-limit SECONDS] [--no-peers] [--threads N]

Cases on real data need BESTSUBSET_DATA to name the folder of reference data. OKRidge, L0BnB,
El0ps and abess need an environment of their own: set PEER_PYTHON to its interpreter. R looks for
leaps, lmSubsets and BranchGLM in its own libraries, and in R_LIBS.
"""

import argparse
import gc
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import NamedTuple

import numpy as np
import pandas as pd
import peers
from data import SEEDS, reference_table, simulated
from timing import megabytes

import bestsubset as bs


class Case(NamedTuple):
    source: tuple  # sim(n, p, s, ρ, snr), or a file and its response
    question: dict
    target: float  # seconds
    peers: tuple[str, ...] = ()


DIABETES, CRIME = ("diabetes64", "y"), ("communities_crime", "ViolentCrimesPerPop")
BY_SIZE, BY_BIC = ("lmsubsets", "abess"), ("lmselect", "abess")
EVERY = ("lmsubsets", "leaps", "gurobi", "okridge", "abess")
CASES = {
    "1": Case(DIABETES, {"max_size": 8}, 0.1, EVERY),
    "2": Case((1000, 100, 10, 0.5, 3), {"size": 10}, 0.04, EVERY),
    "3": Case(("ozone44", "Ozone"), {"max_size": 44}, 0.1, BY_SIZE),
    "4": Case(DIABETES, {"criterion": "bic"}, 0.4, BY_BIC),
    "5": Case((500, 100, 5, 0.35, 1.22), {"max_size": 50}, 20, BY_SIZE),
    "6": Case(DIABETES, {"max_size": 64}, 3, BY_SIZE),
    "7": Case(CRIME, {"max_size": 12}, 10, BY_SIZE),
    "8": Case(CRIME, {"criterion": "bic"}, 60, BY_BIC),
    "9": Case(("ames", "Sale_Price"), {"size": 8}, 10),
    "10": Case((5000, 1000, 20, 0.5, 2), {"size": 20}, 1, ("okridge", "abess")),
    "11": Case((500, 2000, 10, 0.3, 5), {"size": 10, "ridge": 0.05}, 0.3, ("l0bnb", "abess")),
    "12": Case(("riboflavin", "y"), {"size": 5, "ridge": 0.5}, 1, ("l0bnb", "abess")),
    "13": Case(("eyedata", "y"), {"max_size": 5}, 1, ("abess",)),
    "14": Case((1000, 100_000, 10, 0.1, 5), {"size": 10, "ridge": 0.05}, 2.4, ("abess",)),
    "15": Case((1_000_000, 100, 10, 0.5, 1), {"max_size": 15}, 4, ("abess",)),
    "16": Case((2000, 500, 10, 0.5, 2), {}, 2, ("abess",)),
    "17": Case((5000, 1000, 20, 0.5, 2), {}, 10, ("abess",)),
    "18": Case((1000, 300, 10, 0.5, 1), {"criterion": "bic"}, 10, ("abess",)),
    "19": Case((2000, 500, 10, 0.5, 2), {"criterion": "bic"}, 60, ("abess",)),
    "20": Case(("alzheimer", "tau"), {"criterion": "bic"}, 30, ("branchglm",)),
    "21": Case(("german_credit", "y"), {"criterion": "bic", "family": "gaussian"}, 2, BY_BIC),
    "22": Case(("automobile", "y"), {"criterion": "aic"}, 5, ("branchglm", "abess")),
    "23": Case((500, 2000, 10, 0.3, 5), {"size": 10, "bounds": (-1.5, 1.5)}, 0.11, ("el0ps",)),
    "24": Case((500, 2000, 10, 0.3, 5), {"size": 10, "bounds": (-2, 2)}, 0.4, ("el0ps",)),
    "25": Case((2000, 2000, 10, 0.5, 5), {"size": 10, "bounds": (-2, 2)}, 0.5, ("el0ps",)),
    "26": Case((16_000, 16_000, 10, 0.5, 5), {"size": 10, "bounds": (-2, 2)}, 30),
    "27": Case(DIABETES, {"size": 8, "bounds": (0, None)}, 0.2),
    "28": Case((100, 20_000, 5, 0.1, 5), {"max_size": 2, "ridge": 0.001}, 1, ("abess",)),
    "28, no ridge": Case((100, 20_000, 5, 0.1, 5), {"max_size": 2}, 1, ("abess",)),
    "29": Case(
        ("hitters", "Salary"), {"max_size": 19}, 0.003, ("leaps by formula", "leaps", *BY_SIZE)
    ),
    "nbest": Case(DIABETES, {"max_size": 8, "nbest": 10}, 0.5, ("lmsubsets, 10 best",)),
    "hierarchy": Case(("diabetes10", "y"), {"max_size": 10}, 2),
    "factors": Case(("ames", "Sale_Price"), {"criterion": "bic"}, 60, ("branchglm",)),
}


def inputs(name, seed):
    """The arguments and keywords of `select`."""
    source, question = CASES[name][:2]
    if not isinstance(source[0], str):
        return simulated(*source, seed), question
    table, response = reference_table(source[0]).dropna(), source[1]
    if name == "hierarchy":
        columns = table.columns.drop(response)
        squares = " + ".join(f"I({column}**2)" for column in columns.drop("sex"))
        formula = f"{response} ~ ({' + '.join(columns)})**2 + {squares}"
        return (table,), question | {"formula": formula}
    table = table.drop(columns="Class") if source[0] == "alzheimer" else table
    y = table.pop(response).to_numpy(float)
    return (table, np.log(y) if source[0] == "ames" else y), question


def ours(name, seed, threads):
    """Seconds, peak megabytes, whether all was proved, the best size, and objectives by size.

    The objectives are those that are proved, and the best model's.
    """
    arguments, question = inputs(name, seed)
    bs.select(*simulated(50, 8, 2, 0.5, 1), bounds=(-9, 9))  # loads the compiled code
    bs.select(*simulated(100, 30, 2, 0.5, 1))
    if "formula" in question:
        bs.CandidateSet(*arguments, formula=question["formula"])  # loads the formula parser
    gc.collect()  # or the imports' garbage is collected on the case's time
    times = []
    for _ in range(peers.REPEATS if CASES[name].target < peers.BRIEF else 1):
        started = time.perf_counter()
        result = bs.select(*arguments, **question, threads=threads)
        times.append(time.perf_counter() - started)
    seconds = sum(times) / len(times)
    wanted = [result.best] if "max_size" not in question else [result.best, *result.path]
    return (
        seconds,
        megabytes("VmHWM"),
        all(model.status == "optimal" for model in wanted),
        result.best.size,
        {result.best.size: result.best.objective}
        | {model.size: model.objective for model in result.path if model.status == "optimal"},
    )


def in_new_process(function, *arguments):
    """So that peak memory is the case's own."""
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def on_the_table(peer, name, seconds, limit):
    """The time of a peer that codes the table's factors itself."""
    (x, y), question = inputs(name, 0)
    package, script, arguments = "leaps", peers.LEAPS_BY_FORMULA, [str(question.get("max_size"))]
    if peer == "branchglm":
        package, script = "BranchGLM", peers.BRANCHGLM
        arguments = ["gaussian", question["criterion"].upper()]
    if not peers.r_has(package):
        return f"{peer} not installed"
    answer = peers.in_r(script, x.copy().assign(response=y), limit, *arguments)
    return peers.timing(peer, answer[0] if answer else limit, seconds, finished=bool(answer))


def beside(peer, name, seed, seconds, best_size, proved, limit):
    """One peer's time and its ratio to ours. Stops the run if it beats one of our models."""
    if peer in ("branchglm", "leaps by formula"):
        return on_the_table(peer, name, seconds, limit)
    (x, y), question = inputs(name, seed)
    x = np.asarray(pd.get_dummies(x, drop_first=True) if hasattr(x, "columns") else x, float)
    # abess is told the size that our criterion chose.
    sizes = range(1, question["max_size"] + 1) if "max_size" in question else [best_size]
    box = question.get("bounds", (None, None))[1]
    answer = peers.run(peer, x, y, sizes, question.get("ridge", 0.0), limit, box)
    if answer is None:
        return f"{peer} not installed"
    excess = {
        size: value / proved.get(size, value) - 1 for size, value in answer.objectives.items()
    }
    if min(excess.values(), default=0) < -1e-6:
        raise SystemExit(f"Case {name}: {peer} beats our models, by size: {excess}")
    missed = [size for size, share in excess.items() if share > 1e-6]
    text = peers.timing(peer, answer.seconds, seconds, answer.finished)
    if missed:
        return f"{text}, MISSED our optimum at {len(missed)} of {len(excess)} sizes"
    return f"{text}, found our optimum" if peer == "abess" and answer.finished else text


def command_line(description, cases, peer_limit):
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(cases))
    parser.add_argument("--peer-limit", type=float, default=peer_limit)
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--threads", type=int)
    return parser


def main():
    options = command_line(__doc__, CASES, 20.0).parse_args()
    print(f"{'case':<10}{'seconds':>8}{'slowest':>8}{'target':>8}{'peak MB':>9}  proved  peers")
    for name in options.cases or CASES:
        case = CASES[name]
        runs = sorted((*in_new_process(ours, name, seed, options.threads), seed) for seed in SEEDS)
        seconds, _, _, size, proved, seed = runs[len(runs) // 2]
        others = [
            beside(peer, name, seed, seconds, size, proved, options.peer_limit)
            for peer in (() if options.no_peers else case.peers)
        ]
        peak, all_proved = max(run[1] for run in runs), all(run[2] for run in runs)
        times = f"{seconds:>8.4f}{runs[-1][0]:>8.4f}{case.target:>8}"
        verdict = "yes" if all_proved else "NO"
        print(f"{name:<10}{times}{peak:>9.0f}  {verdict:<8}{'; '.join(others)}", flush=True)


if __name__ == "__main__":
    main()
