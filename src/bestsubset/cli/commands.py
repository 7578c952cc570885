"""The subcommands: each lists its flags and calls the API. `--help` loads no heavy library."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import wraps
from itertools import combinations
from typing import TYPE_CHECKING, Any

import click

import bestsubset as bs
from bestsubset.cli import flags
from bestsubset.cli.endings import exit_code
from bestsubset.cli.flags import Keywords, given, question, take_candidates, take_table
from bestsubset.cli.interrupts import nothing_to_lose
from bestsubset.cli.outputs import Outputs, attempt_all, print_json
from bestsubset.cli.terminal import emit, progress_line, tell
from bestsubset.keywords import check_share
from bestsubset.report.plain import visible

if TYPE_CHECKING:
    import pandas as pd

_DEMO_RESPONSE = "progression"
_DEMO_FIRST = """\
1. The diabetes data of Efron et al. (2004): 10 terms, as a mixed-integer program in Pyomo,
   solved by HiGHS.

"""
_DEMO_SECOND = """
2. The same data with squares and products, as in Bertsimas, King and Mazumder (2016): 64 terms,
   on the built-in branch and bound.

"""
_DEMO_NEXT = """
On your own table:  bestsubset select FILE -y RESPONSE
"""
_SELECTIONS = ("select", "stepwise", "lasso")
_SHARED_WITH_BOOTSTRAP = ("level", "time_limit", "jobs", "scheduler")
_ALL_SHOWN = 64  # models; of more, the text shows the best few of each size
_BEST_SHOWN = 3
_METHOD_NAMES = (
    "best_subset, best_subset_ridge, forward, backward, both, top_down, lasso, relaxed_lasso"
)
_SIMULATED = "best_subset, forward, lasso and relaxed_lasso"
_METHOD = question("--method", "NAME", f"One of {_METHOD_NAMES}. Default: best_subset.")
_METHODS = question("--methods --method", "NAME", f"Repeatable: {_METHOD_NAMES}.", multiple=True)


class _InOrder(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_InOrder,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="""Exit codes: 0 a result, 1 the solver failed, 2 bad input or usage, 3 no model meets
    the rules, 130 interrupted (the best so far is still printed and saved).""",
)
@click.version_option(package_name="bestsubset")
def command() -> None:
    """Find the best subset of terms for a linear, logistic, count or Cox model, and prove it.

    \b
      bestsubset demo
      bestsubset select data.csv -y price --max-size 8
    """


def run(arguments: Sequence[str]) -> int:
    """Run the command, and return its exit code."""
    return exit_code(
        lambda: command.main(arguments, "bestsubset", standalone_mode=False, obj=arguments)
    )


def subcommand(*parameters: click.Parameter) -> Callable[[Any], click.Command]:
    """Register a function, which gets the keywords that the user set and the outputs."""

    def add(work: Callable[[Keywords, Outputs], int | None]) -> click.Command:
        @wraps(work)
        def call(**flagged: Any) -> int | None:
            keywords = given(flagged)
            return work(keywords, Outputs.take(keywords))

        return command.command(cls=flags.Command, params=list(parameters))(call)

    return add


def _run(name: str, keywords: Keywords, outputs: Outputs, *callbacks: str) -> int:
    """Call the API's function of this name, with the callbacks that it takes, and deliver."""
    averages = keywords.pop("average", False)
    resampling = _take_resampling(name, keywords) if name in _SELECTIONS else None
    arguments = [take_candidates(keywords)] if "file" in keywords else []
    with nothing_to_lose():
        method: Callable[..., Any] = getattr(bs, name)
    with progress_line(outputs.quiet) as line:
        listeners = {
            "progress": line.search if name == "select" else line.count,
            "fold_progress": line.count,
            "notify": line.notify,
        }
        result = method(*arguments, **keywords, **{key: listeners[key] for key in callbacks})
    if resampling:
        return _bootstrap(result, resampling, outputs)
    return outputs.deliver(result.average() if averages else result)


def _take_resampling(name: str, keywords: Keywords) -> Keywords | None:
    """Remove the flags of --bootstrap, and return its keywords if it is asked for."""
    own = flags.take(keywords, flags.BOOTSTRAP)
    resamples = own.pop("bootstrap", None)
    if "level" in keywords:
        check_share("level", keywords["level"])
        if name != "stepwise":  # whose top-down tests have a level too
            own["level"] = keywords.pop("level")
    if resamples is None and "resamples" not in own:
        if own:
            raise click.UsageError(f"--{min(own)} needs --bootstrap.")
        return None
    from bestsubset.validation.resampling import check_resamples

    own.setdefault("resamples", resamples)
    check_resamples(own["resamples"], 2)  # before a search that may be long
    shared = {key: keywords[key] for key in _SHARED_WITH_BOOTSTRAP if key in keywords}
    return {**shared, **own}


def _bootstrap(result: "bs.Result", resampling: Keywords, outputs: Outputs) -> int:
    """Deliver the model first, so that a bootstrap which fails or is stopped does not lose it."""
    if result.interrupted:
        outputs.note("There is no bootstrap, since the search was interrupted.")
        return outputs.deliver(result)
    of_the_model, of_the_study = outputs.divided()
    of_the_model.deliver(result)
    try:
        with progress_line(outputs.quiet) as line:
            study = result.bootstrap(**resampling, progress=line.count)
    except (KeyboardInterrupt, bs.BestSubsetError):
        replace(of_the_study, silent=not outputs.json).deliver(result)
        raise
    if not outputs.json:
        emit("\n")
    return of_the_study.deliver(study)


@subcommand(flags.FULL)
def demo(_: Keywords, outputs: Outputs) -> int:
    """Run an example with HiGHS, and one with the built-in search."""

    def show(table: "pd.DataFrame", **keywords: Any) -> int:
        keywords |= {"data": table, "response": _DEMO_RESPONSE}
        return _run("select", keywords, outputs, "progress", "notify")

    emit(_DEMO_FIRST)
    with nothing_to_lose():
        from sklearn.datasets import load_diabetes

        table = load_diabetes(as_frame=True, scaled=False).frame
    table = table.rename(columns={"target": _DEMO_RESPONSE})
    # With warm starts, presolve would prove so small a problem before HiGHS was called.
    if code := show(table, solver="highs", warm_start=False):
        return code
    emit(_DEMO_SECOND)
    code = show(_with_squares_and_products(table), solver="bnb", max_size=8)
    emit(_DEMO_NEXT)
    return code


def _with_squares_and_products(table: "pd.DataFrame") -> "pd.DataFrame":
    """Standardise the columns, and add their products and, unless two-valued, their squares."""
    x = table.drop(columns=_DEMO_RESPONSE)
    z = (x - x.mean()) / x.std()
    squares = {f"{name}^2": z[name] ** 2 for name in z if z[name].nunique() > 2}
    products = {f"{a}:{b}": z[a] * z[b] for a, b in combinations(z, 2)}
    return z.assign(**squares, **products, **{_DEMO_RESPONSE: table[_DEMO_RESPONSE]})


@subcommand(
    *flags.QUESTION,
    flags.SAMPLE_SIZE,
    flags.NBEST,
    flags.WITHIN,
    flags.AVERAGE,
    *flags.BOOTSTRAP,
    flags.LEVEL,
    *flags.PROBLEM,
    *flags.solving(60),
    flags.START,
    flags.CHECKPOINT,
    *flags.PARALLEL,
    *flags.TABULATED,
    *flags.OF_A_MODEL,
)
def select(keywords: Keywords, outputs: Outputs) -> int:
    """Find the best subset, and prove it.

    By default, a criterion such as BIC chooses among models of all sizes. A model's size is its
    number of terms, and a factor is one term. --max-size limits the size, and --size fixes it.
    --within also lists every model that is nearly as good as the best, and averages them.
    """
    if keywords.get("average") and not keywords.keys() & {"within", "nbest"}:
        raise click.UsageError("--average needs a list of models: give --within, such as 4.")
    if keywords.get("average") and (
        outputs.intervals or keywords.keys() & {"bootstrap", "resamples"}
    ):
        raise click.UsageError("--intervals and --bootstrap are for one model, not for --average.")
    return _run("select", keywords, outputs, "progress", "fold_progress", "notify")


@subcommand(flags.SIZE, flags.MAX_SIZE, *flags.CANDIDATES, *flags.PRINTED)
def candidates(keywords: Keywords, outputs: Outputs) -> None:
    """Show the terms, rows and rules, and count the permitted models."""
    stated = take_candidates(keywords)
    from bestsubset.report.candidate_set import describe_candidates

    record = {"format": 1, "kind": "candidates", **stated.to_dict(**keywords)}
    outputs.print(record, describe_candidates(stated, record))


@subcommand(
    question("-t --terms --term", "TERM", "A term of the model. Repeatable.", multiple=True),
    question(
        "--against",
        "A,B",
        "The terms of a smaller, nested model, to test against.",
        type=flags.NAMES,
    ),
    question(
        "--std-errors",
        "",
        "Default: classical, unless there are groups, times or survey weights.",
        type=click.Choice(["robust", "classical"]),
    ),
    flags.LEVEL,
    *flags.SCALES,
    *flags.PROBLEM,
    *flags.PRINTED,
    flags.FULL,
    *flags.OF_A_MODEL,
)
def verify(keywords: Keywords, outputs: Outputs) -> int:
    """Refit any subset, with its criteria and tests.

    With no --terms, the model is the intercept alone.
    """
    stated = take_candidates(keywords)
    fit = bs.verify(stated, **{"terms": (), **keywords})
    outputs.note(*fit.candidates.notes)
    return outputs.deliver(fit)


@subcommand(
    flags.SIZE,
    flags.MAX_SIZE,
    flags.RANKED_BY,
    *flags.SCALES,
    *flags.CANDIDATES,
    *flags.PRINTED,
    flags.CSV,
)
def all_subsets(keywords: Keywords, outputs: Outputs) -> None:
    """List all possible regressions."""
    stated = take_candidates(keywords)
    with progress_line(outputs.quiet):
        frame = bs.all_subsets(stated, **keywords)
    if "rss" in frame:
        stated = stated.for_least_squares()
    whole = outputs.json or len(frame) <= _ALL_SHOWN
    criterion, shown = keywords.get("criterion"), frame
    if not whole:
        shown = frame.head(_ALL_SHOWN) if criterion else frame.groupby("size").head(_BEST_SHOWN)
    is_known = shown.notna() & (shown != math.inf)  # θ can be infinite, and JSON cannot
    record: dict[str, Any] = {
        "format": 1,
        "kind": "regressions",
        "count": len(frame),
        "models": shown.astype(object).where(is_known, None).to_dict("records"),
        "candidates": stated.to_dict(),
    }
    from bestsubset.report.candidate_set import describe_regressions

    document = describe_regressions(stated, record["models"], len(frame), criterion)
    attempt_all([lambda: outputs.write_table(frame), lambda: outputs.print(record, document)])


@subcommand(
    question("--size", "K", "Exactly K terms.", type=int, required=True),
    *flags.PROBLEM,
    flags.FORMULATION,
    flags.output("-o --output", "FILE", "The .lp or .mps file to write.", required=True),
    *flags.PRINTED,
)
def export(keywords: Keywords, outputs: Outputs) -> None:
    """Write the mixed-integer model as LP or MPS.

    A map from the model's variables to the terms is written beside it, as FILE.names.json.
    """
    stated = take_candidates(keywords).for_least_squares()
    with progress_line(outputs.quiet):
        files = bs.export(stated, path=str(outputs.output), **keywords)
    if outputs.json:
        from bestsubset.results.records import plain

        print_json({"format": 1, "kind": "export", **plain(vars(files))})
    else:
        emit(visible(f"Wrote {files.model} ({files.formulation}) and {files.names}.") + "\n")
    outputs.note(*stated.notes)
    if not files.proved:
        tell("Warning: The limits on the coefficients are a guess, and may cut off the optimum.")


@subcommand(
    click.Argument(["model"]),
    flags.FILE,
    question("--offset", "COLUMN", "The rows' offset, in place of the model's own."),
    question(
        "--scale",
        "NAME",
        "response (the default) or link. For a logged response, original or median undoes the log.",
    ),
    question("--level", "P", "Add intervals of this coverage, such as 0.95.", type=float),
    question("--weights", "COLUMN", "The rows' weights, for a weighted model's intervals."),
    question("--times", "", "For Cox's model: survival past these times.", type=flags.TIMES),
    *flags.READING,
    *flags.PRINTED,
    flags.CSV,
)
def predict(keywords: Keywords, outputs: Outputs) -> None:
    """Predict new rows with a saved model.

    MODEL is a file that --save wrote. FILE needs only the columns behind the model's terms. The
    output is CSV with one row for each row of FILE, in order, and NA where a value is missing,
    unless the model fills gaps. A logistic model gives probabilities, and a Poisson model means.
    Cox's model gives relative hazards or, with --times, survival.
    """
    with nothing_to_lose():
        from bestsubset.cli.predictions import deliver_predictions, deliver_survival

        model = bs.load(keywords.pop("model"))
    table = take_table(keywords, levels=model.text_levels)
    predicted = model.predict(table, **keywords)
    if "times" in keywords:
        notes = deliver_survival(model, predicted, outputs)
    else:
        notes = deliver_predictions(model, predicted, keywords.get("scale"), outputs)
    outputs.note(*table.notes, *notes)


@subcommand(
    question("--direction", "NAME", "forward (the default), backward, both or top_down."),
    question("--criterion", "NAME", f"{', '.join(flags.CRITERIA)}, cv, or p for p-values."),
    question("--alpha-enter", "P", "A term enters below this p-value.", type=float),
    question("--alpha-remove", "P", "A term leaves above this p-value.", type=float),
    flags.LEVEL,
    flags.SIZE,
    flags.MAX_SIZE,
    *flags.SCALES,
    flags.CV,
    flags.ONE_SE,
    *flags.BOOTSTRAP,
    *flags.CANDIDATES,
    flags.SEED,
    *flags.PARALLEL,
    *flags.TABULATED,
    *flags.OF_A_MODEL,
)
def stepwise(keywords: Keywords, outputs: Outputs) -> int:
    """Select by forward, backward, two-way or top-down steps."""
    return _run("stepwise", keywords, outputs)


@subcommand(
    question("--relaxed", "", "The relaxed lasso: undo some or all of the shrinkage."),
    question("--penalty", "LAMBDA", "Use this penalty, with no validation.", type=float),
    flags.MAX_SIZE,
    flags.CV,
    flags.ONE_SE,
    *flags.BOOTSTRAP,
    flags.LEVEL,
    *flags.CANDIDATES,
    flags.SEED,
    *flags.PARALLEL,
    *flags.TABULATED,
    *flags.OF_A_MODEL,
)
def lasso(keywords: Keywords, outputs: Outputs) -> int:
    """Fit the lasso or the relaxed lasso, tuned by validation."""
    return _run("lasso", keywords, outputs, "progress")


@subcommand(
    _METHODS,
    flags.CV,
    question(
        "--inner-cv", "FOLDS", "Folds for tuning, within each training set.", type=flags.NUMBER
    ),
    question(
        "--criterion",
        "NAME",
        "How a subset's size is chosen: cv (the default), a criterion such as bic, or default, "
        "which is what select does with no options.",
    ),
    flags.ONE_SE,
    flags.SIZE,
    flags.MAX_SIZE,
    *flags.SCALES,
    *flags.PROBLEM,
    *flags.solving(10),
    *flags.PARALLEL,
    *flags.TABULATED,
    flags.PREDICTIONS,
)
def compare(keywords: Keywords, outputs: Outputs) -> int:
    """Compare methods by their test error on the same folds."""
    return _run("compare", keywords, outputs, "progress", "notify")


@subcommand(
    question("--share", "SHARE", "The share of rows used to select. Default: 0.5.", type=float),
    question(
        "--std-errors",
        "",
        "Default: robust to unequal variances, and clustered by --groups.",
        type=click.Choice(["robust", "classical"]),
    ),
    flags.LEVEL,
    _METHOD,
    *flags.QUESTION,
    *flags.PROBLEM,
    *flags.solving(60),
    *flags.TABULATED,
)
def infer(keywords: Keywords, outputs: Outputs) -> int:
    """Select on some rows, and test on the others."""
    return _run("infer", keywords, outputs, "notify")


@subcommand(
    question("--resamples", "N", "Bootstrap resamples. Default: 100.", type=int),
    _METHOD,
    *flags.QUESTION,
    *flags.PROBLEM,
    *flags.solving(5),
    *flags.PARALLEL,
    *flags.TABULATED,
)
def stability(keywords: Keywords, outputs: Outputs) -> int:
    """Count how often each term is selected in resamples."""
    return _run("stability", keywords, outputs, "progress", "notify")


@subcommand(
    question("--settings --setting", "NAME", "low, medium, high-5 or high-10.", multiple=True),
    question("--rho", "R", "Neighbouring columns' correlation.", type=float, multiple=True),
    question("--beta-type", "N", "The coefficients: 1, 2, 3 or 5.", type=int, multiple=True),
    question("--snr", "RATIO", "Signal to noise. Default: ten ratios.", type=float, multiple=True),
    question("--repetitions", "N", "Default: 10.", type=int),
    question(
        "--methods --method", "NAME", f"Default: {_SIMULATED}. Or best_subset_ridge.", multiple=True
    ),
    flags.MAX_SIZE,
    *flags.solving(10),
    *flags.PARALLEL,
    flags.output("--checkpoint", "FOLDER", "Keeps finished fits. Default: bestsubset-study."),
    *flags.TABULATED,
)
def simulate(keywords: Keywords, outputs: Outputs) -> int:
    """Rerun a published simulation study of the methods.

    It is that of Hastie, Tibshirani and Tibshirani (2020).
    Repeat --setting, --rho, --beta-type, --snr or --method for several values. A study that was
    stopped resumes from its checkpoint folder when it is run again.
    """
    folder = keywords.setdefault("checkpoint", "bestsubset-study")
    code = _run("simulate", keywords, outputs, "progress", "notify")
    outputs.note(f"The fits are kept in {folder}, and the same command reuses them.")
    return code
