"""The commands' flags, and the way from their text to the API's keywords of the same names."""

import csv
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import click

import bestsubset as bs
from bestsubset.cli.interrupts import nothing_to_lose

if TYPE_CHECKING:
    from bestsubset.tables.table import Dataset

Keywords = dict[str, Any]


class Parsed(click.ParamType):
    """A kind of value. `parse` raises ValueError; the API checks what it returns."""

    def __init__(self, name: str, parse: Callable[[str], Any]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value)
        except (ValueError, csv.Error):
            self.fail(f"{value!r} is not of the form {self.name}.", param, ctx)


def _names(text: str) -> list[str]:
    """Split names at commas. One that holds a comma goes in double quotes, as in a CSV file."""
    return next(csv.reader([text], skipinitialspace=True))


def _amounts(text: str) -> dict[str, float]:
    pairs = [pair.rsplit("=", 1) for pair in _names(text)]
    if len(dict(pairs)) < len(pairs):
        raise ValueError("a name is repeated")
    return {name: float(amount) for name, amount in pairs}


def _interval(text: str) -> tuple[float | None, float | None]:
    low, high = (float(limit) if limit.strip() else None for limit in text.split(":"))
    return low, high


def _bound(text: str) -> tuple[str, tuple[float | None, float | None]]:
    name, _, interval = text.rpartition("=")  # a name may hold =, and a number cannot
    return name, _interval(interval)


def _whole_or_real(text: str) -> int | float:
    with suppress(ValueError):
        return int(text)
    return float(text)


def _real_or_auto(text: str) -> float | str:
    return text if text == "auto" else float(text)


def _setting(text: str) -> tuple[str, str]:
    name, value = text.split("=", 1)
    return name, value


def _solver_option(text: str) -> tuple[str, Any]:
    name, value = _setting(text)
    with suppress(ValueError):
        return name, _whole_or_real(value)
    return name, {"true": True, "false": False}.get(value.lower(), value)


NAMES = Parsed("TERM,TERM,...", _names)
TIMES = Parsed("TIME,TIME,...", lambda text: list(map(float, _names(text))))
AMOUNTS = Parsed("TERM=NUMBER,...", _amounts)
INTERVAL = Parsed("LOW:HIGH", _interval)
BOUND = Parsed("[TERM=]LOW:HIGH", _bound)
_REFERENCE = Parsed("FACTOR=LEVEL", _setting)
NUMBER = Parsed("NUMBER", _whole_or_real)
SOLVER_OPTION = Parsed("NAME=VALUE", _solver_option)


class Flag(click.Option):
    """An option that `--help` lists under a heading. Left out, it keeps the API's default."""

    def __init__(self, heading: str, names: str, metavar: str, help: str, **traits: Any) -> None:
        if metavar:
            traits["metavar"] = metavar
        elif "type" not in traits:
            traits |= {"is_flag": True, "default": None}
        super().__init__(names.split(), help=help, **traits)
        self.heading = heading


class Command(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        groups: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.params:
            if isinstance(parameter, Flag) and (entry := parameter.get_help_record(ctx)):
                groups.setdefault(parameter.heading, []).append(entry)
        for heading, entries in groups.items():
            with formatter.section(heading):
                formatter.write_dl(entries, col_max=28)


def _as_dict(ctx: click.Context, flag: click.Parameter, pairs: Sequence[tuple[str, Any]]) -> Any:
    if len(dict(pairs)) < len(pairs):
        raise click.BadParameter("a name is given twice.")
    return dict(pairs)


def _as_bounds(ctx: click.Context, flag: click.Parameter, pairs: Sequence[tuple[str, Any]]) -> Any:
    bounds = _as_dict(ctx, flag, pairs)
    if "" in bounds and len(bounds) > 1:
        raise click.BadParameter("give one LOW:HIGH for all terms, or name a term in each.")
    return bounds.get("", bounds)


def _pairs(kind: click.ParamType, callback: Any = _as_dict) -> dict[str, Any]:
    return {"type": kind, "multiple": True, "callback": callback}


def _each(*kinds: Any) -> dict[str, Any]:
    return {"type": kinds if len(kinds) > 1 else kinds[0], "multiple": True}


FILE = click.Argument(["file"])

_reading = partial(
    Flag, "Reading FILE (CSV, Excel, Parquet, ARFF, Stata, SAS, SPSS; - is standard input)"
)
READING = (
    _reading("--sep", "CHAR", "The separator: one character, tab or space."),
    _reading("--decimal", "CHAR", "The decimal mark: a point or a comma."),
    _reading("--encoding", "NAME", "The text's encoding, such as cp1252."),
    _reading("--na", "TEXT", "Text or a number that means missing. Repeatable.", multiple=True),
    _reading("--sheet", "NAME", "A workbook's sheet: its name, or its number from 1."),
    _reading("--skip-rows", "N", "The number of rows above the header.", type=int),
    _reading("--header/--no-header", "", "Without a header, the columns are x0, x1, ..."),
    _reading(
        "--labels/--no-labels", "", "Read value labels as levels (the default), or keep the codes."
    ),
    _reading("--catalog", "FILE", "The .sas7bcat file with a SAS data set's value labels."),
)

_terms = partial(Flag, "Candidate terms")
TERMS = (
    _terms("-y --response", "COLUMN", "The column to explain."),
    _terms("--formula", "TEXT", "In place of -y, as in 'log(y) ~ . + a:b'."),
    _terms("--include", "TERM", "Force a term in. Repeatable.", multiple=True),
    _terms("--exclude", "TERM", "Leave a column or term out. Repeatable.", multiple=True),
    _terms("--factors --factor", "COLUMN", "Take a column as a factor. Repeatable.", multiple=True),
    _terms("--split-factors", "", "Select a factor's dummy columns one by one."),
    _terms("--reference", "", "A factor's reference level. Repeatable.", **_pairs(_REFERENCE)),
    _terms(
        "--hierarchy",
        "",
        "Which main effects an interaction needs. Default: strong.",
        type=click.Choice(["strong", "weak", "none"]),
    ),
    _terms(
        "--family",
        "",
        "Default: binomial for a response of two values, otherwise gaussian.",
        type=click.Choice(["gaussian", "binomial", "poisson", "negbin", "cox", "conditional"]),
    ),
    _terms(
        "--event",
        "COLUMN",
        "For Cox's model, which times end in the event: a column, or a test such as 'status == 2'.",
    ),
    _terms(
        "--strata",
        "COLUMN",
        "Compare rows only within its levels: Cox's strata, or matched sets. Repeatable.",
        multiple=True,
    ),
    _terms("--offset", "COLUMN", "An offset: a column, or an expression such as 'log(years)'."),
    _terms("--weights", "COLUMN", "A column of precision weights, or of a proportion's trials."),
    _terms("--frequencies", "COLUMN", "A column with the number of identical cases in each row."),
    _terms("--survey-weights", "COLUMN", "A column of sampling weights."),
    _terms(
        "--groups",
        "COLUMN",
        "Each row's group, such as a patient. Criteria, folds and tests allow for it.",
    ),
    _terms("--random", "COLUMN", "Each row's group, for a random intercept, as (1 | g) in lme4."),
    _terms(
        "--order-by",
        "COLUMN",
        "Each row's time. Criteria and tests allow for it, and folds predict later rows.",
    ),
    _terms("--intercept/--no-intercept", "", "Default: an intercept."),
    _terms("--keep-codes", "", "Treat values such as -999 as data, not as codes for missing."),
    _terms(
        "--missing",
        "HOW",
        "Missing predictors: drop, fill, or auto (the default), which drops up to 5% of the rows "
        "and otherwise fills.",
    ),
    _terms(
        "--max-dropped",
        "SHARE",
        "With --missing drop, which it implies: the largest share of rows to drop. Default: 0.5.",
        type=float,
    ),
)

_rules = partial(Flag, "Rules (those that name terms are repeatable)")
RULES = (
    _rules("--rules", "FILE", "A TOML file of rules. Repeatable.", multiple=True),
    _rules("--requires", "A B,C", "A only with B and C.", **_each(str, NAMES)),
    _rules("--together", "A,B", "All of these terms or none.", **_each(NAMES)),
    _rules("--at-most", "N A,B", "At most N of these terms.", **_each(int, NAMES)),
    _rules("--at-least", "N A,B", "At least N of these terms.", **_each(int, NAMES)),
    _rules(
        "--budget",
        "LIMIT A=2,B=5",
        "A limit on the terms' total cost.",
        **_each(float, AMOUNTS),
    ),
    _rules("--max-correlation", "R", "No two terms correlated above R.", type=float),
    _rules("--min-size", "K", "At least K terms; 1 rules out the intercept alone.", type=int),
)
CANDIDATES = (FILE, *TERMS, *RULES, *READING)

question = partial(Flag, "Question")
SIZE = question("--size", "K", "Exactly K terms.", type=int)
MAX_SIZE = question("--max-size", "K", "Up to K terms.", type=int)
CRITERIA = ("bic", "aic", "aicc", "ebic", "ebicc", "cp", "adj_r2")
_CRITERION = question(
    "--criterion",
    "NAME",
    f"{', '.join(CRITERIA)} or cv. Default: bic, or ebicc if terms are many for the rows.",
)
VARIANCE = question("--variance", "S2", "The error variance for Cp.", type=float)
DISPERSION = question(
    "--dispersion",
    "PHI",
    "Divides the deviance in criteria and tests. Default: estimated if clearly above 1. "
    "With --groups or --order-by, it replaces the design effect too.",
    type=float,
)
SCALES = (VARIANCE, DISPERSION)
CV = question(
    "--cv",
    "FOLDS",
    "Cross-validate: a number of folds, or a share of rows to hold out.",
    type=NUMBER,
)
ONE_SE = question(
    "--one-se", "", "Choose the smallest model within one standard error of the best."
)
SAMPLE_SIZE = question(
    "--sample-size", "N", "The n in the criteria. Default: the number of cases.", type=int
)
NBEST = question("--nbest", "N", "Find the N best models, overall and of each size.", type=int)
WITHIN = question(
    "--within", "DELTA", "List every model whose criterion is within DELTA of the best.", type=float
)
AVERAGE = question("--average", "", "Print, save and plot the average of the listed models.")
BOOTSTRAP = (
    question(
        "--bootstrap",
        "[N]",
        "Repeat the selection on N resamples, for intervals and honest scores. Default: 200.",
        type=click.IntRange(min=2),
        is_flag=False,
        flag_value=200,
    ),
    question("--resamples", "N", "The same as --bootstrap N.", type=click.IntRange(min=2)),
    question("--horizon", "TIME", "When --bootstrap checks a Cox model's risks.", type=float),
)
RANKED_BY = question("--criterion", "NAME", "Rank by bic, aic, aicc, ebic, ebicc, cp or adj_r2.")
LEVEL = question("--level", "P", "The confidence of the intervals. Default: 0.95.", type=float)
QUESTION = (SIZE, MAX_SIZE, _CRITERION, *SCALES, CV, ONE_SE)

_objective = partial(Flag, "Objective")
OBJECTIVE = (
    _objective(
        "--ridge",
        "LAMBDA",
        "A ridge penalty. Repeat it for cv to choose. With auto, cv chooses it and the size.",
        **_each(Parsed("NUMBER or auto", _real_or_auto)),
    ),
    _objective("--loss", "", "Default: squared.", type=click.Choice(["squared", "absolute"])),
    _objective(
        "--bounds",
        "",
        "Limit one coefficient, or all numeric terms'; either end may be left out. Repeatable.",
        **_pairs(BOUND, _as_bounds),
    ),
    _objective(
        "--constraints --constraint",
        "A=1,B=-1 LOW:HIGH",
        "Limit a weighted sum of coefficients. Repeatable.",
        **_each(AMOUNTS, INTERVAL),
    ),
)

PROBLEM = (*CANDIDATES, *OBJECTIVE)

solver = partial(Flag, "Solver")
FORMULATION = solver(
    "--formulation", "NAME", "How the problem is written for a solver other than bnb."
)
SEED = solver("--seed", "N", "For heuristics, folds and resampling. Default: 0.", type=int)
THREADS = solver("--threads", "N", "Default: every core.", type=int)
_SOLVER = solver(
    "--solver",
    "NAME",
    "auto (the default), bnb (built in), highs, scip, gurobi, or another that Pyomo can run.",
)
_TUNING = (
    solver("--gap", "SHARE", "Stop at this relative gap. Default: 0, a proof.", type=float),
    solver(
        "--solver-option --solver-options solver_options",
        "",
        "Passed on to the solver. Repeatable.",
        **_pairs(SOLVER_OPTION),
    ),
    solver(
        "--warm-start/--no-warm-start", "", "Begin with models found by heuristics (the default)."
    ),
    solver(
        "--presolve/--no-presolve", "", "--no-presolve hands the solver the formulation as written."
    ),
)
START = solver("--start", "", "The terms of a model to begin the search with.", type=NAMES)


def time_limit(seconds: int) -> Flag:
    text = f"For each selection; inf is no limit. Default: {seconds}."
    return solver("--time-limit", "SECONDS", text, type=float)


def solving(seconds: int) -> tuple[Flag, ...]:
    return _SOLVER, FORMULATION, time_limit(seconds), THREADS, SEED, *_TUNING


CHECKPOINT = solver(
    "--checkpoint", "FILE", "Save the search in FILE as it runs, and resume from FILE."
)

_parallel = partial(Flag, "Parallel work")
PARALLEL = (
    _parallel("--jobs", "N", "Run folds or repetitions in N processes. Default: 1.", type=int),
    _parallel(
        "--scheduler", "ADDRESS", "Run folds, repetitions or one search on this Dask cluster."
    ),
)

output = partial(Flag, "Output")
JSON = output("--json", "", "Print strict JSON in place of text.")
QUIET = output("-q --quiet", "", "Show no progress and no notes.")
SAVE = output("--save", "FILE", "Save the chosen model as JSON, for predict.")
INTERVALS = output(
    "--intervals",
    "",
    "With --save, allow predict --level. This repeats the selection in ten folds.",
)
EFFECTS = output("--effects", "FILE", "Draw each term's effect to a .png, .svg or .pdf file.")
OF_A_MODEL = (SAVE, INTERVALS, EFFECTS)
PREDICTIONS = output(
    "--predictions", "FILE", "Write each method's predictions of the held-out rows to a CSV file."
)
REPORT = output("--report", "FILE", "Write one self-contained HTML page.")
PLOT = output("--plot", "FILE", "Draw the main plot to a .png, .svg or .pdf file.")
CSV = output("-o --output", "FILE", "Write the table to a CSV file.")
PRINTED = (JSON, QUIET)
FULL = output("--full", "", "Print every size, coefficient and note, and not just one screen.")
TABULATED = (*PRINTED, FULL, REPORT, PLOT, CSV)


def given(values: Keywords) -> Keywords:
    """The flags that the user set, with their values as the API takes them."""
    keywords = {name: value for name, value in values.items() if value not in (None, (), {})}
    if "constraints" in keywords:
        keywords["constraints"] = [(terms, *limits) for terms, limits in keywords["constraints"]]
    return keywords


def take(keywords: Keywords, group: Iterable[click.Parameter]) -> Keywords:
    """Remove and return the values of these flags."""
    return {flag.name: keywords.pop(flag.name) for flag in group if flag.name in keywords}


def take_table(keywords: Keywords, **known: Any) -> "Dataset":
    with nothing_to_lose():
        options = bs.ReadOptions(**take(keywords, READING), **known)
        return bs.read_table(keywords.pop("file"), options)


def take_candidates(keywords: Keywords) -> "bs.CandidateSet":
    """Remove the file and every flag that states the candidate set."""
    stated = take(keywords, (*TERMS, *RULES))
    if not stated.keys() & {"response", "formula"}:
        raise click.UsageError("Name the response with -y, or give --formula.")
    with nothing_to_lose():
        rules = [*stated.pop("rules", ()), *map(bs.together, stated.pop("together", ()))]
        for make in (bs.requires, bs.at_most, bs.at_least, bs.budget):
            rules += [make(*arguments) for arguments in stated.pop(make.__name__, ())]
        if "max_correlation" in stated:
            rules.append(bs.max_correlation(stated.pop("max_correlation")))
        return bs.CandidateSet(take_table(keywords), rules=rules, **stated)
