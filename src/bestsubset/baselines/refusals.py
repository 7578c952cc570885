"""What a method cannot honour, it refuses by name."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bestsubset.design.candidate_set import CandidateSet
from bestsubset.errors import InputError, keyword

_ONLY_FOR_SELECT = (
    "ridge",
    "loss",
    "bounds",
    "constraints",
    "nbest",
    "within",
    "solver",
    "time_limit",
)


def refuse_search_keywords(method: str, keywords: Mapping[str, Any]) -> None:
    if given := [name for name in _ONLY_FOR_SELECT if name in keywords]:
        raise InputError(
            "{} cannot honour {}, which belongs to best subset.", method, keyword(given[0])
        )


def refuse_rules(method: str, candidates: CandidateSet) -> None:
    """Refuse every rule but forced terms, which are all that the method can honour."""
    rules = candidates.linear_rules
    alone = np.flatnonzero(np.diff(rules.matrix.indptr) == 1)
    others = np.setdiff1d(np.arange(len(rules)), alone[rules.limits[0][alone] > 0])
    if len(others):
        raise InputError(
            "{} cannot honour the rule '{}'. It takes forced terms but no other rules, "
            "and interactions only with `hierarchy='none'`.",
            method,
            rules.labels[others[0]],
        )
