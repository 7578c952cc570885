"""bestsubset.verify."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from bestsubset.design.candidate_set import CandidateSet
from bestsubset.errors import InfeasibleError, InputError
from bestsubset.linalg.blas import blas_threads
from bestsubset.results import Fit
from bestsubset.results.fit import AFTER_SELECTION
from bestsubset.selection.question import posed
from bestsubset.verifier import Verifier, model_notes, model_tests, nested_test


def verify(
    data: Any,
    response: Any = None,
    terms: Sequence[str] | None = None,
    *,
    against: Sequence[str] | None = None,
    level: float = 0.95,
    **keywords: Any,
) -> Fit:
    """The refit, criteria and tests of any subset, and the rules that it breaks.

    Call it as `verify(table, response, terms)` or `verify(candidates, terms)`. `against` names the
    terms of a smaller, nested model for an F test; `level` is the intervals' confidence.
    `keywords` are those of `CandidateSet`, and `variance`, `ridge`, `loss`, `bounds` and
    `constraints`.
    """
    if terms is None and (isinstance(data, CandidateSet) or keywords.get("formula")):
        response, terms = None, response
    if terms is None:
        raise InputError("Name the terms to fit: a list, which is empty for the intercept alone.")
    variance = keywords.pop("variance", None)
    candidates, _, problem = posed(data, response, keywords, variance=variance)
    verifier = Verifier(candidates, problem, variance)
    support = candidates.support_of(terms)
    with blas_threads(candidates.data):
        (fit,) = verifier.fits([support])
        if math.isinf(fit.objective):
            raise InfeasibleError("No coefficients of these terms meet the constraints.")
        tests = model_tests(verifier, support, level)
        if against is not None:
            tests["nested"] = nested_test(verifier, candidates.support_of(against), support)
        notes = [*model_notes(verifier, fit), AFTER_SELECTION]
    if fit.least_squares is not None:
        notes.append("The tests are those of the least-squares refit.")
    return replace(fit, tests=tests, notes=notes)
