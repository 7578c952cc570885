"""Tests of a model whose terms have filled values.

Filled values are guesses, and a correlated idle term would be credited with what they miss. So the
tests are of the rows in which every term of the model is known.
"""

from typing import Any

import numpy as np

from bestsubset.design.candidate_set import CandidateSet
from bestsubset.errors import listed
from bestsubset.results.records import Tests
from bestsubset.search.problem import Support

_KEPT_UNTESTED = ("name", "estimate", "ratio", "ratio_per_sd", "df", "df_residual", "against")


def known_rows(candidates: CandidateSet, support: Support) -> CandidateSet | None:
    """Return the rows in which none of these terms was filled; None if they can test nothing."""
    terms = [candidates.terms[term] for term in support]
    is_filled = candidates.filled_rows(terms)
    if not is_filled.any():
        return candidates
    data, clusters = candidates.data.raw, candidates.dependence.clusters
    columns = np.diff(candidates.starts)[list(support)].sum() + data.intercept
    if (
        data.row_frequencies @ ~is_filled <= columns
        or not candidates.outcome.varies_in(~is_filled)
        or (clusters is not None and np.ptp(clusters[~is_filled]) == 0)
    ):
        return None
    return candidates.without_rows(is_filled)


def untested(tests: Tests) -> Tests:
    """Return the estimates alone."""

    def blank(row: Any) -> Any:
        return {key: value if key in _KEPT_UNTESTED else None for key, value in row.items()}

    emptied: Tests = {
        **tests,
        "coefficients": list(map(blank, tests["coefficients"])),
        "terms": list(map(blank, tests["terms"])),
        "overall": None,
    }
    if "nested" in tests:
        emptied["nested"] = blank(tests["nested"])
    return emptied


def known_rows_note(candidates: CandidateSet, support: Support, known: CandidateSet | None) -> str:
    names = listed(candidates.gaps_in(candidates.terms[term] for term in support))
    if known is None:
        return (
            f"There are no tests: too few rows have all of {names}, and filled values would "
            "make tests invalid. Test fewer of these terms together."
        )
    unit = "rows" if candidates.data.frequencies is None else "cases"
    return (
        f"The tests and their estimates are of the {known.data.cases:,} of "
        f"{candidates.data.cases:,} {unit} with no gap in {names}, since filled values would "
        "make them invalid."
    )
