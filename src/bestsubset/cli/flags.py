"""The flags that commands share. Each has the name of its keyword, and the API checks its value."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import click

from bestsubset.cli import values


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


def subcommand(*parameters: click.Parameter, name: str | None = None) -> Callable[[Any], Command]:
    return click.command(name, cls=Command, params=list(parameters))


def choice(*names: str) -> dict[str, Any]:
    return {"type": click.Choice(names)}


def _as_dict(ctx: click.Context, flag: click.Parameter, pairs: Sequence[tuple[str, Any]]) -> Any:
    if len(dict(pairs)) < len(pairs):
        raise click.BadParameter("a name is given twice.")
    return dict(pairs)


def _pairs(kind: click.ParamType) -> dict[str, Any]:
    return {"type": kind, "multiple": True, "callback": _as_dict}


def _each(*kinds: Any) -> dict[str, Any]:
    return {"type": kinds if kinds[1:] else kinds[0], "multiple": True}


FILE = click.Argument(["file"])

_reading = partial(Flag, "Reading FILE (CSV, TSV, Excel, Parquet or ARFF; - is standard input)")
READING = (
    _reading("--sep", "CHAR", "The separator: one character, tab or space."),
    _reading("--decimal", "CHAR", "The decimal mark: a point or a comma."),
    _reading("--encoding", "NAME", "The text's encoding, such as cp1252."),
    _reading("--na", "TEXT", "Text or a number that means missing. Repeatable.", multiple=True),
    _reading("--sheet", "NAME", "A workbook's sheet: its name, or its number from 1."),
    _reading("--skip-rows", "N", "The number of rows above the header.", type=int),
    _reading("--header/--no-header", "", "Without a header, the columns are x0, x1, ..."),
)

_terms = partial(Flag, "Candidate terms")
TERMS = (
    _terms("-y --response", "COLUMN", "The column to explain."),
    _terms("--formula", "TEXT", "In place of -y, as in 'log(y) ~ . + a:b'."),
    _terms("--include", "TERM", "Force a term in. Repeatable.", multiple=True),
    _terms("--exclude", "TERM", "Leave a column or term out. Repeatable.", multiple=True),
    _terms("--factors --factor", "COLUMN", "Take a column as a factor. Repeatable.", multiple=True),
    _terms("--split-factors", "", "Make each column of a factor a term of its own."),
    _terms("--reference", "", "A factor's reference level. Repeatable.", **_pairs(values.LEVEL)),
    _terms(
        "--hierarchy",
        "",
        "Which main effects an interaction needs. Default: strong.",
        **choice("strong", "weak", "none"),
    ),
    _terms("--weights", "COLUMN", "A column of precision weights."),
    _terms("--intercept/--no-intercept", "", "Default: an intercept."),
    _terms("--keep-codes", "", "Fit far-off values such as -999 as data."),
    _terms(
        "--max-dropped",
        "SHARE",
        "The share of rows that missing predictors may cost. Default: 0.5.",
        type=float,
    ),
)

_rules = partial(Flag, "Rules (those that name terms are repeatable)")
RULES = (
    _rules("--rules", "FILE", "A TOML file of rules. Repeatable.", multiple=True),
    _rules("--requires", "A B,C", "A only with B and C.", **_each(str, values.NAMES)),
    _rules("--together", "A,B", "All of these terms or none.", **_each(values.NAMES)),
    _rules("--at-most", "N A,B", "At most N of these terms.", **_each(int, values.NAMES)),
    _rules("--at-least", "N A,B", "At least N of these terms.", **_each(int, values.NAMES)),
    _rules(
        "--budget",
        "LIMIT A=2,B=5",
        "A limit on the terms' total cost.",
        **_each(float, values.AMOUNTS),
    ),
    _rules("--max-correlation", "R", "No two terms correlated above R.", type=float),
    _rules("--min-size", "K", "At least K terms; 1 rules out the intercept alone.", type=int),
)
CANDIDATES = (*TERMS, *RULES, *READING)

question = partial(Flag, "Question")
SIZE = question("--size", "K", "Exactly K terms.", type=int)
MAX_SIZE = question("--max-size", "K", "Up to K terms.", type=int)
CRITERIA = ("bic", "aic", "aicc", "ebic", "ebicc", "cp", "adj_r2")
_CRITERION = question(
    "--criterion",
    "NAME",
    f"{', '.join(CRITERIA)} or cv. Default: bic, or ebicc where bic would admit noise.",
)
VARIANCE = question("--variance", "S2", "The error variance for Cp.", type=float)
CV = question("--cv", "FOLDS", "A number of folds, or a share to hold out.", type=values.NUMBER)
ONE_SE = question("--one-se", "", "Choose the smallest model within one standard error.")
SAMPLE_SIZE = question("--sample-size", "N", "The criteria's n, if weights count rows.", type=int)
NBEST = question("--nbest", "N", "Prove the top N models, not only the best.", type=int)
LEVEL = question("--level", "P", "The confidence of the intervals. Default: 0.95.", type=float)
QUESTION = (SIZE, MAX_SIZE, _CRITERION, VARIANCE, CV, ONE_SE)

_objective = partial(Flag, "Objective")
OBJECTIVE = (
    _objective("--ridge", "LAMBDA", "A ridge penalty. Repeat it for cv to choose.", **_each(float)),
    _objective("--loss", "", "Default: squared.", **choice("squared", "absolute")),
    _objective(
        "--bounds",
        "",
        "Limit a coefficient; either end may be left out. Repeatable.",
        **_pairs(values.BOUND),
    ),
    _objective(
        "--constraints --constraint",
        "A=1,B=-1 LOW:HIGH",
        "Limit a weighted sum of coefficients. Repeatable.",
        **_each(values.AMOUNTS, values.INTERVAL),
    ),
)

solver = partial(Flag, "Solver")
FORMULATION = solver("--formulation", "NAME", "The mixed-integer model, for a Pyomo solver.")
SEED = solver("--seed", "N", "For heuristics, folds and resampling. Default: 0.", type=int)
THREADS = solver("--threads", "N", "Default: every core.", type=int)
_SOLVER = solver(
    "--solver", "NAME", "auto (the default), bnb, highs, scip, gurobi or Pyomo's name."
)
_TUNING = (
    solver("--gap", "SHARE", "Stop at this relative gap. Default: 0, a proof.", type=float),
    solver(
        "--solver-option --solver-options solver_options",
        "",
        "Passed on to the solver. Repeatable.",
        **_pairs(values.SOLVER_OPTION),
    ),
    solver("--warm-start/--no-warm-start", "", "Default: heuristics supply the first models."),
)


def time_limit(seconds: int) -> Flag:
    text = f"For each selection; inf is no limit. Default: {seconds}."
    return solver("--time-limit", "SECONDS", text, type=float)


def solving(seconds: int) -> tuple[Flag, ...]:
    return _SOLVER, FORMULATION, time_limit(seconds), THREADS, SEED, *_TUNING


_parallel = partial(Flag, "Folds, resamples and repetitions")
PARALLEL = (
    _parallel("--jobs", "N", "Run them in N processes. Default: 1.", type=int),
    _parallel("--scheduler", "ADDRESS", "Run them on the Dask cluster at this address."),
)

output = partial(Flag, "Output")
JSON = output("--json", "", "Print strict JSON in place of text.")
QUIET = output("-q --quiet", "", "Show no progress and no notes.")
SAVE = output("--save", "FILE", "Save the chosen model as JSON, for predict.")
REPORT = output("--report", "FILE", "Write one self-contained HTML page.")
PLOT = output("--plot", "FILE", "Draw the main plot to a .png, .svg or .pdf file.")
CSV = output("-o --output", "FILE", "Write the table to a CSV file.")
PRINTED = (JSON, QUIET)
PICTURED = (*PRINTED, REPORT, PLOT)
