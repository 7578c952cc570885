"""Times `within` and `average`, and MuMIn's dredge and model.avg on a size that they can do.

    python benchmarks/near_best.py [--threads N]

It needs BESTSUBSET_DATA. R looks for MuMIn in its own libraries, and in R_LIBS.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from cases import in_new_process
from data import reference_table, simulated
from peers import r_has
from timing import megabytes

import bestsubset as bs

# The family, the number of columns, the distance in BIC, and the target in seconds.
CASES = {
    "near": ("gaussian", 64, 9, 0.5),
    "many": ("gaussian", 64, 16.45, 10),
    "too many": ("gaussian", 64, 19, None),
    "logistic": ("binomial", 30, 26, None),
    "Poisson": ("poisson", 30, 21, None),
    "beside MuMIn": ("gaussian", 14, 20, None),
}
_DREDGE = """
library(MuMIn); options(na.action = "na.fail"); rows <- read.csv(commandArgs(TRUE)[1])
started <- proc.time()
near <- subset(dredge(lm(y ~ ., rows), rank = "BIC"), delta <= as.numeric(commandArgs(TRUE)[2]))
average <- coef(model.avg(near), full = TRUE)
cat(sprintf("[%g, %d, %.15g]", sum((proc.time() - started)[1:2]), nrow(near), sum(abs(average))))
"""


def inputs(family, columns):
    """The first columns of diabetes64 or, in the other families, 500 simulated rows."""
    if family == "gaussian":
        table = reference_table("diabetes64")
        return table.drop(columns="y").iloc[:, :columns], table["y"]
    x, y = simulated(500, columns, 5, 0.5, 1)
    counts = np.random.default_rng(0).poisson(np.exp(x[:, :5].sum(axis=1) / 6))
    return x, 1 * (y > 0) if family == "binomial" else counts


def ours(name, threads):
    """Seconds, CPU seconds, peak MiB, and then the list's figures or its refusal."""
    family, columns, within, _ = CASES[name]
    x, y = inputs(family, columns)
    asked = {"family": family, "criterion": "bic", "threads": threads}
    bs.select(x, y, **asked, max_size=2)  # loads the compiled code
    started, cpu = time.perf_counter(), time.process_time()
    try:
        result = bs.select(x, y, **asked, within=within)
        total = sum(map(abs, result.average().coefficients.values()))
        outcome = len(result.top), result.complete, total
    except bs.InputError as refusal:
        outcome = str(refusal)
    peak = megabytes("VmHWM")
    return time.perf_counter() - started, time.process_time() - cpu, peak, outcome


def beside_mumin(name, count, total):
    """Stops the run if the two disagree."""
    family, columns, within, _ = CASES[name]
    if not r_has("MuMIn"):
        return "MuMIn is not installed"
    x, y = inputs(family, columns)
    with tempfile.TemporaryDirectory() as folder:
        x.assign(y=y).to_csv(path := Path(folder) / "data.csv", index=False)
        command = ["Rscript", "-e", _DREDGE.strip().replace("\n", ";"), path, str(within)]
        output = subprocess.check_output(command, stderr=subprocess.DEVNULL)
    seconds, *theirs = json.loads(output)
    if not np.allclose(theirs, [count, total], rtol=1e-8):
        raise SystemExit(f"MuMIn has {theirs} for the count and the sum of coefficients.")
    return f"MuMIn agrees, in {seconds:.3g} CPU s"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int)
    threads = parser.parse_args().threads
    print(f"{'case':<14}{'seconds':>8}{'CPU':>8}{'target':>8}{'peak MiB':>10}")
    for name, (*_, target) in CASES.items():
        seconds, cpu, peak, outcome = in_new_process(ours, name, threads)
        if not isinstance(outcome, str):
            count, complete, total = outcome
            outcome = f"{count:,} models, {'proved' if complete else 'NOT PROVED'}"
            outcome += f"; {beside_mumin(name, count, total)}" if "MuMIn" in name else ""
        print(
            f"{name:<14}{seconds:>8.3f}{cpu:>8.3f}{target or '':>8}{peak:>10.0f}  {outcome}",
            flush=True,
        )


if __name__ == "__main__":
    main()
