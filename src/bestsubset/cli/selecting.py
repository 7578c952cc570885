"""select, candidates, verify, all-subsets and export."""

from typing import Any

import bestsubset as bs
from bestsubset.cli import flags, values
from bestsubset.cli.flags import FILE, subcommand
from bestsubset.cli.inputs import given, take_candidates
from bestsubset.cli.interrupts import keeping_the_result
from bestsubset.cli.outputs import Outputs, attempt_all, print_json
from bestsubset.cli.streams import emit, tell
from bestsubset.report.plain import visible

_ALL_SHOWN = 64  # models; of more, the text shows the best few of each size
_BEST_SHOWN = 3


@subcommand(
    FILE,
    *(*flags.QUESTION, flags.SAMPLE_SIZE, flags.NBEST),
    *flags.CANDIDATES,
    *flags.OBJECTIVE,
    *(*flags.solving(60), *flags.PARALLEL),
    *(*flags.PICTURED, flags.SAVE, flags.CSV),
)
def select(**flagged: Any) -> int:
    """Find the best subset, and prove it.

    With --size, the best model of that size. With --max-size, the best model of each size up to
    it, and the criterion's optimum. With neither, the criterion's optimum over all sizes.
    """
    keywords = given(flagged)
    outputs = Outputs.take(keywords)
    candidates = take_candidates(keywords)
    with outputs.progress() as line:
        result = bs.select(candidates, progress=line.search, notify=line.notify, **keywords)
    return outputs.deliver(result)


@subcommand(FILE, flags.SIZE, flags.MAX_SIZE, *flags.CANDIDATES, *flags.PRINTED)
def candidates(**flagged: Any) -> None:
    """State the candidate set, and count its models."""
    keywords = given(flagged)
    outputs = Outputs.take(keywords)
    stated = take_candidates(keywords)
    outputs.print({"format": 1, "kind": "candidates", **stated.to_dict(**keywords)})


@subcommand(
    FILE,
    flags.question("-t --terms --term", "TERM", "A term of the model. Repeatable.", multiple=True),
    flags.question(
        "--against",
        "A,B",
        "The terms of a smaller, nested model, for an F test.",
        type=values.NAMES,
    ),
    *(flags.LEVEL, flags.VARIANCE),
    *flags.CANDIDATES,
    *flags.OBJECTIVE,
    *(*flags.PRINTED, flags.SAVE),
)
def verify(terms: tuple[str, ...], **flagged: Any) -> int:
    """Refit any subset, with its criteria and tests.

    With no --terms, the model is the intercept alone.
    """
    keywords = given(flagged)
    outputs = Outputs.take(keywords)
    stated = take_candidates(keywords)
    for note in stated.notes:
        outputs.note(note)
    return outputs.deliver(bs.verify(stated, terms=terms, **keywords))


@subcommand(
    FILE,
    *(flags.SIZE, flags.MAX_SIZE, flags.VARIANCE),
    *flags.CANDIDATES,
    *(*flags.PRINTED, flags.CSV),
    name="all-subsets",
)
def all_subsets(**flagged: Any) -> None:
    """List all possible regressions."""
    keywords = given(flagged)
    outputs = Outputs.take(keywords)
    stated = take_candidates(keywords)
    with outputs.progress():
        frame = bs.all_subsets(stated, **keywords)
    whole = outputs.json or len(frame) <= _ALL_SHOWN
    shown = frame if whole else frame.groupby("size").head(_BEST_SHOWN)
    record = {
        "format": 1,
        "kind": "regressions",
        "count": len(frame),
        "models": shown.astype(object).where(shown.notna(), None).to_dict("records"),
        "candidates": stated.to_dict(),
    }
    with keeping_the_result():
        attempt_all([lambda: outputs.write_table(frame), lambda: outputs.print(record)])


@subcommand(
    FILE,
    flags.question("--size", "K", "Exactly K terms.", type=int, required=True),
    *flags.CANDIDATES,
    *flags.OBJECTIVE,
    flags.FORMULATION,
    flags.output("-o --output", "FILE", "The .lp or .mps file to write.", required=True),
    *flags.PRINTED,
)
def export(**flagged: Any) -> None:
    """Write the mixed-integer model as LP or MPS.

    A map from the model's variables to the terms is written beside it, as FILE.names.json.
    """
    keywords = given(flagged)
    outputs = Outputs.take(keywords)
    stated = take_candidates(keywords)
    with outputs.progress():
        files = bs.export(stated, path=flagged["output"], **keywords)
    if outputs.json:
        from bestsubset.results.records import plain

        print_json({"format": 1, "kind": "export", **plain(vars(files))})
    else:
        emit(visible(f"Wrote {files.model} ({files.formulation}) and {files.names}.") + "\n")
    for note in stated.notes:
        outputs.note(note)
    if not files.proved:
        tell("Warning: The coefficient box in this model is a guess, and may cut off the optimum.")


COMMANDS = (select, candidates, verify, all_subsets, export)
