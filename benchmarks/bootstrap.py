"""How near the bootstrap's corrected scores are to those on new rows, and what percentiles cover.

python benchmarks/bootstrap.py [draws for each case] [resamples] [words of the cases' names]
"""

import sys
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.special import expit
from sklearn.metrics import r2_score, roc_auc_score

import bestsubset as bs

LEVEL, NEW_ROWS, COX_ROWS = 0.9, 5000, 1000
SHARES = np.array([1, 0.75, 0.5, 0.25])  # the true coefficients, as shares of the largest
FAMILIES = {
    "gaussian": sm.families.Gaussian(),
    "binomial": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
}


@dataclass
class Case:
    family: str
    rows: int
    columns: int
    effect: float
    keywords: dict = field(default_factory=dict)  # of select
    group_size: int = 0  # half of the variance of columns and errors is the group's


CASES = {
    "Linear, 200 × 15": Case("gaussian", 200, 15, 0.4),
    "Linear, 100 × 20, AIC": Case("gaussian", 100, 20, 0.4, {"criterion": "aic"}),
    "Linear, 300 × 10, 30 groups": Case("gaussian", 300, 10, 0.4, group_size=10),
    "Linear, 50 × 20, AIC": Case("gaussian", 50, 20, 0.6, {"criterion": "aic"}),
    "Linear, 60 × 100, size 3": Case("gaussian", 60, 100, 0.7, {"size": 3}),
    "Linear, 200 × 15, weak": Case("gaussian", 200, 15, 0.2),
    "Linear, 120 × 15, noise, AIC": Case("gaussian", 120, 15, 0, {"criterion": "aic"}),
    "Logistic, 300 × 17": Case("binomial", 300, 17, 0.6),
    "Logistic, 150 × 12, AIC": Case("binomial", 150, 12, 0.6, {"criterion": "aic"}),
    "Poisson, 150 × 10": Case("poisson", 150, 10, 0.3),
    "Cox, 120 × 8, AIC": Case("cox", 120, 8, 0.4, {"criterion": "aic", "event": "event"}),
    "Linear, 80 × 200, up to 3 terms": Case("gaussian", 80, 200, 0.7, {"max_size": 3}),
    "Logistic, 100 × 40, size 3": Case("binomial", 100, 40, 0.9, {"size": 3}),
    "Logistic, 200 × 12, noise, AIC": Case("binomial", 200, 12, 0, {"criterion": "aic"}),
}


def sample(case, rows, rng):
    """Columns with a correlation of 0.2, of which the first four have effects."""
    noise = rng.normal(size=(rows, case.columns + 2))
    groups = np.arange(rows) // (case.group_size or 1)
    if case.group_size:
        noise = (noise + rng.normal(size=noise.shape)[groups]) / np.sqrt(2)
    x = np.sqrt(0.8) * noise[:, 2:] + np.sqrt(0.2) * noise[:, :1]
    linear = x[:, : len(SHARES)] @ (case.effect * SHARES)
    y = linear + noise[:, 1]
    if case.family == "binomial":
        y = rng.binomial(1, expit(linear - 0.5))
    elif case.family == "poisson":
        y = rng.poisson(np.exp(linear))
    table = pd.DataFrame(x).add_prefix("x")
    if case.family != "cox":
        return table.assign(y=y), groups
    times, ends = rng.exponential(np.exp(-linear)), rng.exponential(2, rows)
    return table.assign(y=np.minimum(times, ends), event=times <= ends), groups


def slope_on(case, new, linear):
    if case.family == "cox":
        return (
            sm.PHReg(new.y[:COX_ROWS], linear[:COX_ROWS, None], new.event[:COX_ROWS])
            .fit()
            .params[0]
        )
    return sm.GLM(new.y, sm.add_constant(linear), FAMILIES[case.family]).fit().params.iloc[1]


def one_draw(case, resamples, rng):
    (table, groups), (new, _) = sample(case, case.rows, rng), sample(case, NEW_ROWS, rng)
    keywords = case.keywords | ({"groups": groups} if case.group_size else {})
    result = bs.select(table, "y", family=case.family, threads=1, **keywords)
    study = result.bootstrap(resamples, level=LEVEL, seed=int(rng.integers(1 << 30)))
    scores, limits = study.performance, study.coefficients.dropna(subset="term")
    truth = np.append(case.effect * SHARES, np.zeros(case.columns - len(SHARES)))
    covered = ((limits.low <= truth) & (truth <= limits.high)).to_numpy()
    figures = {
        "by folds": study.correction != "optimism",
        "covers strong": covered[:2].mean(),
        "covers weak": covered[2:4].mean(),
        "covers idle": covered[4:].mean(),
    }
    if not result.best.terms:
        return figures
    linear = result.predict(new, scale="link")
    slope = slope_on(case, new, linear)
    corrected = scores.corrected["calibration_slope"]
    figures |= {"slope": corrected, "new slope": slope, "slope's miss": abs(corrected - slope)}
    for name, score in (("r2", r2_score), ("auc", roc_auc_score)):
        if name in scores.index:
            figures |= {**scores.loc[name], "new": score(new.y, linear)}
    return figures


def main(draws="40", resamples="30", *words):
    for number, (name, case) in enumerate(CASES.items()):
        if all(word in name for word in words):
            rng = np.random.default_rng(number)
            found = [one_draw(case, int(resamples), rng) for _ in range(int(draws))]
            table = pd.DataFrame(found).astype(float)
            error = (table["slope"] - table["new slope"]).sem()
            means = [*table.mean().items(), ("standard error of the slopes' difference", error)]
            print(f"{name}:", ", ".join(f"{key} {mean:.2f}" for key, mean in means), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
