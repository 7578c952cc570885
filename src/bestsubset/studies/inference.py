"""bestsubset.infer."""

from collections.abc import Callable
from typing import Any

from bestsubset.errors import InputError, Message
from bestsubset.keywords import check_share
from bestsubset.results.studies import Inference
from bestsubset.selection.question import Question, make_verifier
from bestsubset.studies.methods import Selector, checked_methods
from bestsubset.validation.cross_validation import make_folds
from bestsubset.validation.workers import Workers, to_stderr
from bestsubset.verifier import model_notes, model_tests
from bestsubset.verifier.dispersion import estimate_dispersion

_MEANING = (
    "The tests are of a {} fit of the selected terms, on rows that selection never saw. "
    "Each coefficient is an effect given the other selected terms, not given all candidates."
)
_ONE_SPLIT = "Another seed can select other terms. Trying seeds for a result voids the tests."


def infer(
    data: Any,
    response: Any = None,
    *,
    share: float = 0.5,
    level: float = 0.95,
    method: str = "best_subset",
    notify: Callable[[str], None] = to_stderr,
    **keywords: Any,
) -> Inference:
    """Select on some rows and test on the others, so that the tests and intervals are valid.

    Args:
        data, response, notify: As for `select`.
        share: The share of the rows, drawn at random, that select.
        level: The confidence of the intervals.
        method: best_subset, forward, backward, both, top_down, lasso or relaxed_lasso.
        **keywords: Those of `select`; `seed` also draws the rows.
    """
    share, level = check_share("share", share), check_share("level", level)
    (method,) = checked_methods([method])
    selector = Selector.of(data, response, Workers(), **keywords)
    candidates = selector.candidates
    selecting, testing = make_folds(candidates, 1 - share, selector.options.seed).split(0)
    selector.prepare([method], notify)
    selection = selector.select(method, candidates.on_rows(selecting))
    plain = Question(dispersion=selector.question.dispersion)
    verifier = make_verifier(candidates.on_rows(testing), plain)
    if plain.dispersion is None:  # terms that were left out add to it
        verifier.dispersion = estimate_dispersion(verifier.problem, support=selection.best.support)
    (fit,) = verifier.fits([selection.best.support])
    if fit.rank >= len(testing):
        raise InputError(
            f"The {len(testing):,} rows left are too few to test the {fit.size} selected terms. "
            + Message("Give a lower `share` or `max_size`.")
        )
    tests = model_tests(verifier, fit.support, level)
    # What selection said of its own coefficients is beside the point: they are not used.
    stale = model_notes(make_verifier(selection.candidates, plain), selection.best)
    notes = [note for note in selection.notes if note not in stale]
    notes += [*model_notes(verifier, fit), _MEANING.format(candidates.loss.fitting), _ONE_SPLIT]
    options = {"share": share, "level": level, "method": method}
    return Inference(
        **selector.statement(options, selection=len(selecting), inference=len(testing)),
        table=tests["coefficients"],
        method=method,
        criterion=selection.criterion,
        terms=fit.terms,
        status=selection.status,
        level=level,
        tests=tests,
        inference_rows=candidates.used_rows[testing],
        notes=[*candidates.notes, *notes],
    )
