"""What a candidate set says of itself: its plain record, and its notes on columns set aside."""

from collections import defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from bestsubset.design.coding.coding import Coding
from bestsubset.design.frame.sample import RowCounts
from bestsubset.design.weights import WEIGHT_KEYWORDS
from bestsubset.errors import listed
from bestsubset.rules.counting import Count

if TYPE_CHECKING:
    from bestsubset.design.candidate_set import CandidateSet


class Provenance(NamedTuple):
    """How the table became these rows and terms. Only the record needs it."""

    rows: RowCounts
    set_aside: Mapping[str, str]  # by column, the reason
    filled: Mapping[str, int]  # by column, the number of gaps
    hierarchy: str | None  # None without interactions


def record_of(candidates: "CandidateSet", provenance: Provenance, count: Count) -> dict[str, Any]:
    options = candidates.options
    return {
        "response": candidates.response,
        "family": candidates.family,
        "link": candidates.loss.link_name,
        "classes": list(candidates.coding.classes) or None,
        "offset": candidates.coding.offset_name,
        "rows": {
            "used": candidates.data.rows,
            "cases": candidates.data.cases,
            "dropped": candidates.rows_dropped,
            "missing": dict(provenance.rows.missing),
            "zero_weight": provenance.rows.zero_weight,
        },
        "filled": dict(provenance.filled),
        "intercept": candidates.data.intercept,
        **{option: candidates.weight_names.get(option) for option in WEIGHT_KEYWORDS},
        "groups": candidates.dependence.groups
        and {
            "name": candidates.dependence.groups.name,
            "count": candidates.dependence.groups.levels,
        },
        "random": candidates.dependence.groups.name
        if candidates.dependence.groups and candidates.dependence.is_random
        else None,
        "order_by": candidates.dependence.order and candidates.dependence.order.name,
        **_risk_sets(candidates),
        "formula": options.formula,
        "hierarchy": provenance.hierarchy,
        "split_factors": bool(options.split_factors),
        "columns": len(candidates.column_names),
        "terms": [_term_record(candidates.coding, term) for term in candidates.terms],
        "include": candidates.included,
        "forced_columns": candidates.forced_columns,
        "absorbed": candidates.absorbed,
        "exclude": list(options.exclude),
        "set_aside": dict(provenance.set_aside),
        "rules": [str(rule) for rule in options.rules],
        "min_size": candidates.min_size,
        "models": {
            "count": int(count) if count < 10**300 else None,
            "exact": count.exact,
            "text": repr(count),
        },
        "notes": list(candidates.notes),
    }


def _risk_sets(candidates: "CandidateSet") -> dict[str, Any]:
    loss, strata = candidates.loss, candidates.outcome.strata
    if loss.has_intercept:
        return {}
    named = strata and {"name": strata.name, "count": strata.levels}
    return {"events": loss.sample_size(candidates.data), "strata": named}


def _term_record(coding: Coding, term: str) -> dict[str, Any]:
    recipe = coding.recipes.get(term)
    if recipe is None:
        return {"name": term, "kind": "numeric", "columns": 1}
    record: dict[str, Any] = {"name": term, "kind": "factor", "columns": len(recipe.columns)}
    if len(recipe.numbers) + len(recipe.factors) > 1:
        record["kind"] = "interaction"
    elif recipe.numbers:
        record["kind"] = "numeric" if isinstance(recipe.numbers[0], str) else "transformation"
    else:
        known = coding.cells[recipe.factors]
        is_split = recipe.columns == (term,)
        shown = [known[place] for place in recipe.coded] if is_split else known
        record["levels"] = [cell[0] for cell in shown]
        record["reference"] = None if len(recipe.coded) == len(known) else known[0][0]
    return record


def set_aside_notes(reasons: Mapping[str, str]) -> list[str]:
    alike = defaultdict(list)
    for name, reason in reasons.items():
        alike[reason].append(name)
    notes = []
    for reason, names in alike.items():
        which = f"each of {listed(names)}" if len(names) > 1 else listed(names)
        notes.append(f"Set aside {which}: " + reason + ".")  # a Message keeps both wordings
    return notes
