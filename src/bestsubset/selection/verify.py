"""bestsubset.verify: the refit and the tests of one named subset."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from bestsubset.design.candidate_set import CandidateSet
from bestsubset.errors import InfeasibleError, InputError
from bestsubset.linalg.blas import blas_threads
from bestsubset.results import Fit
from bestsubset.results.fit import AFTER_SELECTION
from bestsubset.results.partial_fit import CoxFit
from bestsubset.selection.options import (
    OBJECTIVE_KEYWORDS,
    SCALE_KEYWORDS,
    SelectionOptions,
    as_candidates,
    coded_for,
    make_verifier,
    take_keywords,
)
from bestsubset.validation.repetition import Repetition
from bestsubset.verifier import model_notes, model_tests, nested_test
from bestsubset.verifier.caveats import unlisted_notes
from bestsubset.verifier.known_rows import known_rows, known_rows_note, untested
from bestsubset.verifier.sandwich import error_notes
from bestsubset.verifier.significance import asks_for_robust


def verify(
    data: Any,
    response: Any = None,
    terms: Sequence[str] | None = None,
    *,
    against: Sequence[str] | None = None,
    level: float = 0.95,
    std_errors: str | None = None,
    **keywords: Any,
) -> Fit:
    """The refit, criteria and tests of any subset, and the rules that it breaks.

    Call it as `verify(table, response, terms)` or `verify(candidates, terms)`. `against` names the
    terms of a smaller, nested model to test it against; `level` is the intervals' confidence.
    `std_errors` is classical, or robust to unequal variances. With `groups`, `order_by` or
    `survey_weights` it is always robust.
    `keywords` are those of `CandidateSet`, and `variance`, `dispersion`, `ridge`, `loss`, `bounds`
    and `constraints`.
    """
    if terms is None and (isinstance(data, CandidateSet) or keywords.get("formula")):
        response, terms = None, response
    if terms is None:
        raise InputError("Name the terms to fit: a list, which is empty for the intercept alone.")
    scales = take_keywords(keywords, SCALE_KEYWORDS)
    selection = SelectionOptions(**scales, **take_keywords(keywords, OBJECTIVE_KEYWORDS))
    candidates = coded_for(as_candidates(data, response, keywords, selection), selection)
    support, robust = candidates.support_of(terms), asks_for_robust(std_errors, candidates, False)
    smallest = support if against is None else set(support) & set(candidates.support_of(against))
    candidates = candidates.able_to_fit(smallest)
    verifier = make_verifier(candidates, selection, named=support)
    with blas_threads(candidates.data):
        (fit,) = verifier.fits([support])
        if math.isinf(fit.objective):
            raise InfeasibleError("No coefficients of these terms meet the constraints.")
        known = known_rows(candidates, support)
        tester, tested = verifier, fit
        if known is not None and known is not candidates:
            tester = make_verifier(known, SelectionOptions(**scales), named=support)
            (tested,) = tester.fits([support])
        tests = model_tests(tester, support, level, robust)
        if against is not None:
            tests["nested"] = nested_test(tester, candidates.support_of(against), support, robust)
        notes = [*model_notes(verifier, fit), AFTER_SELECTION]
    if known is None:
        tests = untested(tests)
    elif known is not candidates:
        tests["cases"] = known.data.cases
        own = model_notes(tester, tested)
        notes = [*("In those rows: " + note for note in own if note not in notes), *notes]
    if known is not candidates:
        notes.insert(0, known_rows_note(candidates, support, known))
    if known is not None and robust:
        notes += error_notes(known, tests)
    notes += unlisted_notes(candidates)
    if fit.refit is not None:
        notes.append(f"The tests are those of the {candidates.loss.fitting} refit.")
    if isinstance(tested, CoxFit):
        tests["proportional_hazards"] = tested.proportional_hazards
    fit = replace(fit, tests=tests, notes=notes)
    # Classical intervals are those of a plain fit to a simple random sample, with no gaps.
    if (
        fit.refit is not None
        or robust
        or candidates.dependence.is_random
        or known is not candidates
    ):
        return fit.made_by(Repetition(candidates, partial(_refitted, selection, support)))
    return fit


def _refitted(selection: SelectionOptions, support: tuple[int, ...], rows: CandidateSet) -> Fit:
    return make_verifier(rows, selection, named=support).fits([support])[0]
