"""Time and peak memory of every feature, on a small input, a usual one and one ten times that.

    python benchmarks/features.py                # everything, as a Markdown table
    python benchmarks/features.py read lasso     # the features whose names hold these words
    python benchmarks/features.py --list

A function's time is the best of a few calls, and its memory is what the first call adds to the
process. The plain call is what one would write without the feature, and is timed in the same
process. A command is timed with its libraries loaded, and the rows on starting up show what a whole
process adds. It needs Linux.
"""

import contextlib
import importlib
import io
import os
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from data import simulated
from timing import Command, Feature, main

import bestsubset as bs
from bestsubset.cli.commands import run

SEED = int(os.environ.get("SEED", "4127"))
ROWS, FEWER_ROWS, FEWEST_ROWS = (200, 10_000, 100_000), (200, 2000, 20_000), (200, 1000, 10_000)
FEATURES = {}


def feature(name, make, unit="rows", amounts=ROWS, plain=""):
    FEATURES[name] = Feature(make, unit, amounts, plain)


def numeric(rows, columns=20):
    x, y = simulated(rows, columns, 5, 0.4, 2, seed=SEED)
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def mixed(rows, levels=8):
    """20 numeric columns, and a factor that matters."""
    table, rng = numeric(rows), np.random.default_rng(SEED + 1)
    codes = rng.permutation(rows) % levels
    names = np.array([f"level {code}" for code in range(levels)])
    return table.assign(g=names[codes], y=table.y + 2 * rng.normal(size=levels)[codes])


def written(table, path="table.csv"):
    import pyarrow.csv

    pyarrow.csv.write_csv(pyarrow.table(table.round(6)), path)
    return path


def reading(table):
    path = written(table)
    return partial(bs.read_table, path), partial(pd.read_csv, path)


def of_megabytes(megabytes, make):
    block = Path(written(make(1000))).read_bytes()
    header, rows = block.split(b"\n", 1)
    Path("table.csv").write_bytes(header + b"\n" + rows * round(megabytes * 1e6 / len(rows)))
    return partial(bs.read_table, "table.csv"), partial(pd.read_csv, "table.csv")


def counts_and_text(rows):
    table = mixed(rows)
    return (100 * table.drop(columns="g")).astype(int).assign(g=table.g, h=table.g[::-1].array)


def other_format(rows, suffix, write, read):
    getattr(mixed(rows), write)(path := f"table.{suffix}", index=False)
    return partial(bs.read_table, path), partial(read, path)


def labelled(rows, suffix):
    import pyreadstat

    path = f"table.{suffix}"
    getattr(pyreadstat, f"write_{suffix}")(mixed(rows), path)
    return partial(bs.read_table, path), partial(getattr(pyreadstat, f"read_{suffix}"), path)


def dummies(table):
    return pd.get_dummies(table, drop_first=True, dtype=float).to_numpy()


def coding(table):
    return partial(bs.CandidateSet, table, "y"), partial(dummies, table)


def formula(columns):
    table = numeric(2000, columns)
    x, (left, right) = table.to_numpy(), np.triu_indices(columns, 1)
    return partial(bs.CandidateSet, table, formula="y ~ .^2"), lambda: x[:, left] * x[:, right]


def written_out(terms):
    table = numeric(2000, 80)
    left, right = (side[:terms] for side in np.triu_indices(80, 1))
    text = "y ~ " + " + ".join(map("x{}:x{}".format, left, right))
    x = table.to_numpy()
    return partial(bs.CandidateSet, table, formula=text), lambda: x[:, left] * x[:, right]


def splines(rows):
    from formulaic import model_matrix

    table = numeric(rows)
    text = "y ~ " + " + ".join(f"bs(x{place}, df=5)" for place in range(10))
    return partial(bs.CandidateSet, table, formula=text), partial(model_matrix, text, table)


def ruled(columns):
    names = [f"x{place}" for place in range(columns)]
    rules = [bs.at_most(2, names[first : first + 5]) for first in range(0, columns, 5)]
    rules += map(bs.requires, names[1::7], names[::7])
    return partial(bs.CandidateSet, numeric(4000, columns), "y", rules=rules)


def counted(columns):
    stated = ruled(columns)
    return [lambda: stated().count()]


def with_rules(columns):
    stated = ruled(columns)
    return partial(bs.select, stated(), size=5), partial(bs.select, stated(rules=[]), size=5)


def correlation_cap(columns):
    table = numeric(500, columns)
    ours = partial(bs.CandidateSet, table, "y", rules=[bs.max_correlation(0.4)])
    return ours, lambda: np.nonzero(np.abs(np.corrcoef(table.to_numpy().T)) > 0.4)


def call(name, rows, table=mixed, **keywords):
    return [partial(getattr(bs, name), table(rows), "y", **keywords)]


def least_squares(table):
    return np.linalg.lstsq(dummies(table.drop(columns="y").assign(one=1.0)), table.y)


def fitted(name, table, **keywords):
    return partial(getattr(bs, name), table, "y", **keywords), partial(least_squares, table)


def drawn(family, signal):
    """A response of the family, with this linear predictor."""
    rng = np.random.default_rng(SEED + 3)
    if family == "binomial":
        return 1 * (rng.logistic(size=len(signal)) < signal)
    if family == "gaussian":
        return signal
    spread = rng.gamma(2, 0.5, len(signal)) if family == "negbin" else 1
    return rng.poisson(np.exp(signal / 2) * spread)


def family_table(family, rows, spread=0.0):
    """Its column `site` has groups of 10 rows, whose effects have this standard deviation."""
    table, sites = numeric(rows), np.arange(rows) // 10
    effects = spread * np.random.default_rng(SEED + 4).normal(size=rows)[sites]
    return table.assign(y=drawn(family, table.y / table.y.std() + effects), site=sites)


def survival(rows):
    """About a third of the times are censored."""
    table, rng = numeric(rows), np.random.default_rng(SEED + 5)
    times, ends = rng.exponential(np.exp(-table.y / table.y.std())), rng.exponential(2, rows)
    return table.assign(y=np.minimum(times, ends), died=times <= ends)


def matched(rows):
    """Sets of one case and four controls."""
    table = numeric(rows).assign(matched=np.arange(rows) // 5)
    cases = table.y.groupby(table.matched).transform("max") == table.y
    return table.assign(y=1 * cases)


def weighted(rows):
    return mixed(rows).assign(w=np.random.default_rng(SEED + 6).integers(1, 10, rows))


def with_gaps(rows, columns=20):
    """A tenth of the predictors' values are missing."""
    table = numeric(rows, columns)
    is_missing = np.random.default_rng(SEED + 7).random((rows, columns)) < 0.1
    return table.drop(columns="y").mask(is_missing).assign(y=table.y)


def in_family(name, family, rows):
    import statsmodels.api as sm

    table = family_table(family, rows).drop(columns="site")
    x, errors = sm.add_constant(table.drop(columns="y")), getattr(sm.families, family.title())()
    ours = partial(getattr(bs, name), table, "y", family=family)
    return ours, lambda: sm.GLM(table.y, x, errors).fit()


def with_option(table, **keywords):
    """The plain call is `select` without the keywords."""
    plain = partial(bs.select, table, "y", size=keywords.pop("size", None))
    return partial(plain, **keywords), plain


def with_factor(table):
    return partial(bs.select, table, "y"), partial(bs.select, table, "y", exclude=["g"])


def dependent(keyword, rows):
    labels = np.arange(rows) // (10 if keyword == "groups" else 1)
    return with_option(numeric(rows), **{keyword: labels})


def with_weights(keyword, rows):
    plain = partial(bs.select, weighted(rows), "y")
    return partial(plain, **{keyword: "w"}), partial(plain, exclude=["w"])


def filling(rows):
    return partial(bs.select, with_gaps(rows), "y"), partial(bs.select, numeric(rows), "y")


def negative_binomial(rows):
    plain = partial(bs.select, family_table("negbin", rows), "y", exclude=["site"])
    return partial(plain, family="negbin"), partial(plain, family="poisson")


def random_intercept(family, rows):
    plain = partial(bs.select, family_table(family, rows, 0.7), "y", family=family)
    return partial(plain, random="site"), partial(plain, exclude=["site"])


def cox(rows):
    plain = partial(bs.select, survival(rows))
    return partial(plain, "y", event="died"), partial(plain, "died", exclude=["y"])


def conditional(rows):
    plain = partial(bs.select, matched(rows), "y")
    return partial(plain, strata="matched"), partial(plain, exclude=["matched"])


def too_long_a_list(columns):
    table = numeric(500, columns)

    def refused():
        with contextlib.suppress(bs.InputError):
            bs.select(table, "y", criterion="bic", within=30)
            raise AssertionError("The list was not refused.")

    return [refused]


def averaged(rows):
    ours, plain = with_option(mixed(rows), within=6)
    return lambda: str(ours().average()), plain


def checkpointed(columns):
    ours, plain = with_option(numeric(500, columns), checkpoint="search")
    return lambda: (ours(), Path("search").unlink()), plain


def intervals(rows):
    table = mixed(rows)
    plain = partial(bs.select, table, "y")
    return lambda: plain().predict(table, level=0.95), lambda: plain().predict(table)


def absorbed(name, family, firms, rows=20_000):
    """30 columns and a forced factor. The plain call is the same without the factor."""
    table, rng = numeric(rows, 30), np.random.default_rng(SEED + 2)
    codes = rng.permutation(rows) % firms
    y = table.y / table.y.std() + rng.normal(size=firms)[codes] / 2
    y = drawn(family, y)
    table = table.assign(firm=np.array([f"firm {code}" for code in range(firms)])[codes], y=y)
    method = partial(getattr(bs, name), table, "y", family=family)
    return partial(method, include=["firm"]), partial(method, exclude=["firm"])


def lasso(table):
    from sklearn.linear_model import LassoCV

    plain = LassoCV(cv=10, tol=1e-7, max_iter=3000, eps=1e-4 if len(table) > 1000 else 1e-2)
    x = pd.get_dummies(table.drop(columns="y"), drop_first=True, dtype=float)
    return partial(bs.lasso, table, "y"), partial(plain.fit, x, table.y)


def estimator(rows):
    table = mixed(rows)
    x = table.drop(columns="y")
    return lambda: bs.BestSubsetRegressor().fit(x, table.y), partial(least_squares, table)


def predicting(rows):
    model, table = bs.verify(mixed(1000), "y", ["x0", "x5", "x10", "g"]), mixed(rows)
    effects = {f"level {code}": float(code) for code in range(8)}
    return (
        partial(model.predict, table),
        lambda: table[["x0", "x5", "x10"]].to_numpy() @ np.ones(3) + table.g.map(effects),
    )


def of_result(use, rows):
    return [partial(use, bs.select(mixed(rows), "y"))]


def plots(result):
    from matplotlib.figure import Figure

    for name in ("criteria", "terms", "search", "residuals", "quantiles"):
        getattr(result, f"plot_{name}")((figure := Figure()).subplots())
        figure.savefig("plot.png")


def effect_plots(result):
    from matplotlib import pyplot

    result.plot_effects().savefig("effects.png")
    pyplot.close()


def words_of(line, table):
    bs.verify(mixed(200), "y", ["x0", "g"]).save("model.json")
    return line.replace("FILE", f"{written(table)} -y y").split()


def command(line, make, rows):
    words = words_of(line, make(rows))

    def ours():
        with contextlib.redirect_stdout(io.StringIO()):
            if run(words):
                raise AssertionError("The command failed.")

    return [ours]


def process(line, rows):
    """The plain call starts Python, and reads the table with pandas."""
    ours = Command(sys.executable, "-m", "bestsubset", *words_of(line, mixed(rows)))
    if line != "select FILE":
        return [ours]
    return ours, Command(sys.executable, "-c", "import pandas; pandas.read_csv('table.csv')")


def load_libraries():
    """Every feature's process is forked from this one, and would otherwise load them again."""
    for name in ("formulaic", "matplotlib.pyplot", "sklearn.linear_model", "statsmodels.api"):
        importlib.import_module(name)
    for family in ("gaussian", "binomial"):
        bs.select(family_table(family, 200), "y")
    bs.select(numeric(200), "y", size=2, solver="highs")


MEGABYTES, FIRMS = (0.2, 5, 50), (40, 400, 4000)
COLUMNS = LEVELS = (20, 200, 2000)
ONE_FIT, PRODUCTS = "one least-squares fit", "NumPy's products"
WITHOUT = "`select` without it"

for kind, make in {"decimals": numeric, "counts and text": counts_and_text}.items():
    feature(f"Read CSV, {kind}", partial(of_megabytes, make=make), "MB", MEGABYTES, "pandas")
feature(
    "Read CSV, wide", lambda p: reading(numeric(200, p)), "columns", (100, 1000, 10_000), "pandas"
)
feature(
    "Read Parquet",
    lambda n: other_format(n, "parquet", "to_parquet", pd.read_parquet),
    plain="pandas",
)
feature(
    "Read Excel",
    lambda n: other_format(n, "xlsx", "to_excel", partial(pd.read_excel, engine="calamine")),
    amounts=(100, 1000, 10_000),
    plain="pandas",
)
for kind, suffix in {"Stata": "dta", "SPSS": "sav"}.items():
    feature(f"Read {kind}", partial(labelled, suffix=suffix), "rows", FEWER_ROWS, "pyreadstat")

feature("`CandidateSet`", lambda n: coding(mixed(n)), plain="pandas")
feature("Coding a factor", lambda k: coding(mixed(10_000, k)), "levels", LEVELS, "pandas")
feature("Formula `.^2`", formula, "columns", (10, 45, 140), PRODUCTS)
feature("Formula, written out", written_out, "products", (30, 300, 3000), PRODUCTS)
feature("Formula, 10 splines", splines, plain="formulaic")
feature("Rules, stated and counted", counted, "columns", COLUMNS)
feature("`max_correlation`", correlation_cap, "columns", COLUMNS, "`numpy.corrcoef`")

feature("`select`", lambda n: fitted("select", mixed(n)), plain=ONE_FIT)
feature("`select`, a factor", lambda k: with_factor(mixed(10_000, k)), "levels", LEVELS, WITHOUT)
for family, title in {"binomial": "logistic", "poisson": "Poisson"}.items():
    for name in ("select", "stepwise"):
        make = partial(in_family, name, family)
        feature(f"`{name}`, {title}", make, "rows", FEWER_ROWS, "one fit by statsmodels")
for name, family in [
    *(("select", family) for family in ("gaussian", "binomial", "poisson")),
    *((name, "gaussian") for name in ("infer", "lasso")),
]:
    make = partial(absorbed, name, family)
    feature(f"`{name}`, fixed effects, {family}", make, "levels", FIRMS, "without the factor")
feature("`select`, rules, size 5", with_rules, "columns", COLUMNS, "`select` without them")
feature(
    "`nbest`",
    lambda k: with_option(mixed(1000), size=6, nbest=k),
    "models",
    (10, 100, 1000),
    WITHOUT,
)
feature("`within=6` and `average`", averaged, plain=WITHOUT)
for keyword in ("groups", "order_by"):
    feature(f"`{keyword}`", partial(dependent, keyword), plain=WITHOUT)
for keyword in ("weights", "frequencies", "survey_weights"):
    feature(f"`{keyword}`", partial(with_weights, keyword), plain=WITHOUT)
feature("Filling a tenth of the values", filling, plain="`select` without gaps")
feature(
    "The same, 200 rows",
    lambda p: [partial(bs.CandidateSet, with_gaps(200, p), "y")],
    "columns",
    (50, 500, 5000),
)
feature("`select`, negative binomial", negative_binomial, "rows", FEWER_ROWS, "Poisson")
for family in ("gaussian", "binomial", "poisson", "negbin"):
    make = partial(random_intercept, family)
    feature(f"Random intercept, {family}", make, "rows", FEWEST_ROWS, WITHOUT)
feature("`select`, Cox", cox, "rows", FEWER_ROWS, "logistic, on the event")
feature("`select`, matched sets", conditional, "rows", FEWER_ROWS, "logistic")
feature(
    '`ridge="auto"`, 70 rows',
    lambda p: call("select", 70, partial(numeric, columns=p), ridge="auto"),
    "columns",
    (10, 100),
)
feature("Refusing too long a list", too_long_a_list, "columns", (50, 100))
feature("`checkpoint`", checkpointed, "columns", (10, 30, 60), WITHOUT)
feature("10-fold validation", lambda n: with_option(mixed(n), criterion="cv"), plain=WITHOUT)
feature(
    "`select` by Pyomo and HiGHS, size 6",
    lambda n: with_option(mixed(n), size=6, solver="highs"),
    plain="the built-in search",
)
feature(
    "The same without presolve, size 3",
    lambda p: with_option(numeric(500, p), size=3, solver="highs", presolve=False),
    "columns",
    (6, 10, 14),
    "the built-in search",
)
feature("`BestSubsetRegressor`", estimator, plain=ONE_FIT)
feature(
    "`verify`",
    lambda n: fitted("verify", t := mixed(n), terms=list(t.columns.drop("y"))),
    plain=ONE_FIT,
)
feature(
    "`all_subsets`",
    lambda p: call("all_subsets", 500, partial(numeric, columns=p)),
    "terms",
    (8, 13, 16),
)
feature(
    "`export`",
    lambda p: call("export", 2000, partial(numeric, columns=p), size=5, path="model.mps"),
    "columns",
    (20, 100, 316),  # the model has columns² entries
)

feature("`stepwise`, forward", lambda n: fitted("stepwise", mixed(n)), plain=ONE_FIT)
feature(
    "`stepwise`, backward",
    lambda p: fitted("stepwise", numeric(2000, p), direction="backward"),
    "columns",
    (10, 40, 400),
    ONE_FIT,
)
feature("`lasso`", lambda n: lasso(numeric(n)), plain="`LassoCV`")
feature("`lasso`, a factor", lambda n: lasso(mixed(n)), plain="`LassoCV`")
feature(
    "`lasso`, relaxed, 70 rows",
    lambda p: call("lasso", 70, partial(numeric, columns=p), relaxed=True),
    "columns",
    (40, 400, 4000),
)
feature("`compare`, 3 × 3 folds", partial(call, "compare", cv=3, inner_cv=3), amounts=FEWER_ROWS)
feature("`infer`", partial(call, "infer"))
feature("`stability`, 20 resamples", partial(call, "stability", resamples=20), amounts=FEWER_ROWS)
feature(
    "`bootstrap`, 20 resamples",
    partial(of_result, lambda r: r.bootstrap(20)),
    amounts=FEWER_ROWS,
)
feature(
    "`simulate`, low setting",
    lambda k: [partial(bs.simulate, "low", repetitions=k, snr=1)],
    "data sets",
    (1, 3, 30),
)

feature("`predict`", predicting, plain="pandas")
feature("`select` and prediction intervals", intervals, plain="without intervals")
feature("`save` and `load`", partial(of_result, lambda r: (r.save("m.json"), bs.load("m.json"))))
feature("Text and tables", partial(of_result, lambda r: (str(r), r.to_frame(), r._repr_html_())))
feature("`to_statsmodels`", partial(of_result, lambda r: r.to_statsmodels()))
feature("Five plots", partial(of_result, plots), amounts=FEWER_ROWS)
feature("Effect plots", partial(of_result, effect_plots), amounts=FEWER_ROWS)
feature("HTML report", partial(of_result, lambda r: r.report("report.html")), amounts=FEWER_ROWS)

for title, options, make in [
    ("plain", "", mixed),
    ("every output", "--json --save m.json --report r.html --plot p.png -o t.csv", mixed),
    ("averaged", "--within 6 --average", mixed),
    ("with intervals", "--save m.json --intervals", mixed),
    ("bootstrap", "--bootstrap --resamples 20", mixed),
    ("HiGHS", "--size 6 --solver highs", mixed),
    ("frequencies", "--frequencies w", weighted),
    ("survey weights", "--survey-weights w", weighted),
    ("gaps", "", with_gaps),
    ("logistic", "", partial(family_table, "binomial")),
    ("negative binomial", "--family negbin", partial(family_table, "negbin")),
    ("random intercept", "--random site", partial(family_table, "gaussian", spread=0.7)),
    ("Cox", "--event died", survival),
    ("matched sets", "--strata matched", matched),
]:
    make = partial(command, f"select FILE {options}", make)
    feature(f"`bestsubset select`, {title}", make, amounts=FEWEST_ROWS)
for line in (
    "candidates FILE",
    "verify FILE -t x0 -t g",
    "all-subsets FILE --max-size 3",
    "export FILE --size 5 -o model.mps",
    "predict model.json table.csv",
    "stepwise FILE",
    "lasso FILE",
    "infer FILE",
    "stability FILE --resamples 20",
    "compare FILE --inner-cv 3 --cv 3",
):
    feature(f"`bestsubset {line.split()[0]}`", partial(command, line, mixed), amounts=FEWEST_ROWS)
for line in ("--help", "demo", "simulate --setting low --repetitions 1", "verify FILE -t x0"):
    feature(f"Starting up: `bestsubset {line.split()[0]}`", partial(process, line), "", (200,))
feature(
    "Starting up: `bestsubset select`",
    partial(process, "select FILE"),
    amounts=(200, 100_000),
    plain="Python and `read_csv`",
)

if __name__ == "__main__":
    sys.exit(main(FEATURES, __doc__, load_libraries))
