"""bestsubset.infer."""

from collections.abc import Callable
from typing import Any

from bestsubset.criteria.scale import Scale
from bestsubset.errors import InputError, listed
from bestsubset.keywords import check_share
from bestsubset.results.studies import Inference
from bestsubset.selection.options import make_verifier
from bestsubset.studies.methods import Selector, checked_methods
from bestsubset.validation.folds import independent_parts
from bestsubset.validation.workers import Workers, to_stderr
from bestsubset.verifier import model_notes, model_tests
from bestsubset.verifier.caveats import unlisted_notes
from bestsubset.verifier.known_rows import known_rows, known_rows_note
from bestsubset.verifier.sandwich import error_notes
from bestsubset.verifier.significance import asks_for_robust

_MEANING = (
    "The tests are of a {} fit of the selected terms, on rows that selection never saw. "
    "Each coefficient is an effect given the other selected terms, not given all candidates."
)
_ONE_SPLIT = (
    "Another seed can select other terms. The tests are invalid if you pick the seed by them."
)


def infer(
    data: Any,
    response: Any = None,
    *,
    share: float = 0.5,
    level: float = 0.95,
    std_errors: str | None = None,
    method: str = "best_subset",
    notify: Callable[[str], None] = to_stderr,
    **keywords: Any,
) -> Inference:
    """Select on some rows and test on the others, so that the tests and intervals are valid.

    Args:
        data, response, notify: As for `select`.
        share: The share that selects: of the rows or `groups`, drawn at random, or else the
            earliest times of `order_by`.
        level: The confidence of the intervals.
        std_errors: robust, which allows for unequal variances and is clustered under `groups` or
            `order_by`; or classical. The default is robust, but for independent rows with a given
            `dispersion`, or in a Cox or conditional model.
        method: best_subset, best_subset_ridge, forward, backward, both, top_down, lasso or
            relaxed_lasso.
        **keywords: Those of `select`; `seed` also draws the rows.
    """
    share, level = check_share("share", share), check_share("level", level)
    (method,) = checked_methods([method])
    selector = Selector.of(data, response, [method], Workers(), **keywords)
    candidates = selector.candidates
    # A partial likelihood's robust errors have no correction for small samples.
    by_default = selector.selection.given_scale is None and candidates.loss.has_intercept
    robust = asks_for_robust(std_errors, candidates, by_default)
    selecting, testing = independent_parts(candidates, share, selector.options.seed)
    selector.prepare([method], notify)
    selected = selector.select(method, candidates.on_rows(selecting))
    plain = selector.selection.with_only_its_scale()
    left = candidates.on_rows(testing).branch_of(selected.best.support)
    if (tested := known_rows(left, selected.best.support)) is None:
        raise InputError(
            "Too few of the {:,} rows left have a value in all of {}, and filled values would make "
            "the tests invalid. Give a lower `share` or `max_size`, or `exclude` the emptiest.",
            testing.cases,
            listed(left.gaps_in(selected.best.terms)),
        )
    if (clusters := tested.dependence.clusters) is not None and not clusters.any():
        raise InputError(
            "Clustered errors need 2 {} or more, and only one is left for the tests. "
            "Give a lower `share`.",
            "groups" if tested.dependence.groups else "times",
        )
    verifier = make_verifier(tested, plain, named=selected.best.support)
    (fit,) = verifier.fits([selected.best.support])
    if fit.rank >= tested.data.cases:
        raise InputError(
            "The {:,} rows left are too few to test the {} selected terms. "
            "Give a lower `share` or `max_size`.",
            tested.data.cases,
            fit.size,
        )
    tests = model_tests(verifier, fit.support, level, robust)
    if tested is not left:
        tests["cases"] = tested.data.cases
    if robust:  # these errors owe nothing to a dispersion, so no note should say that they do
        verifier.scale = Scale(design_effect=verifier.scale.design_effect)
    # What selection said of its own coefficients is beside the point: they are not used.
    stale = model_notes(make_verifier(selected.candidates, plain), selected.best)
    notes = [note for note in selected.notes if note not in stale]
    notes += [*model_notes(verifier, fit), *error_notes(tested, tests), *unlisted_notes(tested)]
    if tested is not left:
        notes.append(known_rows_note(left, fit.support, tested))
    notes.append(_MEANING.format(candidates.loss.fitting))
    if not candidates.dependence.is_only_serial:
        notes.append(_ONE_SPLIT)
    options = {"share": share, "level": level, "std_errors": std_errors, "method": method}
    return Inference(
        **selector.statement(options, selection=selecting.cases, inference=tested.data.cases),
        table=tests["coefficients"],
        method=method,
        criterion=selected.criterion,
        terms=fit.terms,
        status=selected.status,
        level=level,
        tests=tests,
        family_loss=candidates.loss,
        inference_rows=tested.used_rows,
        notes=[*candidates.notes, *notes],
    )
