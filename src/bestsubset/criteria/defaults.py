"""The default criterion, and the default cap on a model's size."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from bestsubset.errors import InfeasibleError, InputError
from bestsubset.linalg.observations import Observations
from bestsubset.rules.feasibility import check_some_model
from bestsubset.rules.linear_rules import LinearRules, Row

if TYPE_CHECKING:
    from bestsubset.search.problem import Problem
    from bestsubset.verifier import Verifier

_FEWEST_EVENTS = 3  # where they are the n of BIC, which charges ln n
_NARROW = 4  # columns of a term
_ALMOST_NONE = 0.2  # of the deviance
_WHY_NOT_BIC = (
    "The criterion is {}, an extended BIC, because BIC tends to select irrelevant terms with {}."
)


def default_criterion(verifier: Verifier) -> tuple[str, int | None, list[str]]:
    """BIC, unless it would admit noise; the most coefficients that it may choose; and why.

    Terms are counted, and not columns, since BIC hardly ever admits an idle factor of many levels.
    """
    problem, rows = verifier.problem, verifier.rows
    if rows < _FEWEST_EVENTS and not problem.objective.loss.has_intercept:
        raise InputError(
            "The default criterion needs {} events or more, and there are {}. With so few, any "
            "term can seem to matter.",
            _FEWEST_EVENTS,
            rows,
        )
    forced = problem.rules.forced
    fixed = problem.forced_columns
    terms, spare = problem.terms - len(forced), max(rows - fixed, 0)
    # An idle term lowers n ln RSS by about χ²₁ × n / (n − forced columns), and has to pass ln n.
    admitted = terms * math.erfc(math.sqrt(math.log(rows) * spare / rows / 2))
    if problem.is_contingency_table:  # no variance is estimated, so it needs no rows to spare
        why = _WHY_NOT_BIC.format("EBIC", f"{terms} terms in {rows} cells")
        return ("ebic", None, [why]) if admitted > 1 else ("bic", None, [])
    cause, family = None, problem.family
    if admitted > 1 or terms > spare / 2:
        cause = f"{terms:,} candidate terms and {rows:,} rows"
    # A few idle terms together can fit a handful of events exactly, however many rows there are.
    elif family and terms > (events := verifier.events):
        cause = f"more candidate terms ({terms:,}) than {family.events_name} ({events:.3g})"
    elif family and _nearly_separates(problem):
        cause = f"so few {family.events_name} that the terms together fit almost exactly"
    if cause and spare > 2 + problem.data.intercept:
        return "ebicc", None, [_WHY_NOT_BIC.format("EBICc", cause)]
    most = fixed + max(spare // 2, 1) + problem.data.intercept
    if verifier.width + problem.data.intercept <= most or not _can_stay_within(problem, most):
        return "bic", None, []
    return "bic", most, [
        f"BIC chooses among the models with up to {most:,} coefficients, because it favours noise "
        "in models that use over half of the rows' degrees of freedom."
    ]  # fmt: skip


def _nearly_separates(whole: Problem) -> bool:
    """Whether events are few, and the terms that BIC could afford leave almost no deviance."""
    forced = whole.rules.forced
    support = tuple(np.union1d(forced, np.flatnonzero(whole.highest_ranks <= _NARROW)).tolist())
    problem = whole.branch_of(support)
    if not problem.has_few_events:
        return False
    left, null = (
        problem.maximum_likelihood(s).objective for s in (support, tuple(forced.tolist()))
    )
    return left < _ALMOST_NONE * null


def _can_stay_within(problem: Problem, most_rank: int) -> bool:
    """Whether some model meets the rules with a rank of at most `most_rank`."""
    rules = problem.rules
    widths = dict(enumerate(problem.highest_ranks.astype(float).tolist()))
    most = most_rank - problem.data.base_rank
    limit = Row(widths, -math.inf, most, "the coefficients")
    try:
        check_some_model(rules.joined(LinearRules.from_rows(problem.terms, [limit])))
    except InfeasibleError:
        return False
    return True


def is_saturated(verifier: Verifier) -> bool:
    """Whether the model of all terms can fit every distinct row exactly."""
    data, full = verifier.data, verifier.full
    return full is None or _distinct_rows(data, full.rank) is not None


def default_cap(verifier: Verifier, rows: int) -> tuple[int, str]:
    problem = verifier.problem
    forced = problem.rules.forced
    fixed = problem.forced_columns
    cap = int(max(rows - fixed, 0) / math.log(max(rows, 2)))
    why = "n / ln n" if not fixed else "the forced terms, and (n − their columns) / ln n more"
    if distinct := _distinct_rows(verifier.data, min(rows, fixed + 2 * cap) - 1):
        cap, why = max(distinct - fixed, 0) // 2, f"half of the {distinct} distinct rows"
    return len(forced) + cap, why


def _distinct_rows(data: Observations, most: int) -> int | None:
    """Count the distinct rows; None if there are more than `most`."""
    raw = data.raw
    if len(np.unique(raw.y)) > most:
        return None
    rows = zip(raw.x, raw.y, *data.structure.row_labels, strict=True)
    distinct = len({hash((x.tobytes(), *others)) for x, *others in rows})
    return distinct if distinct <= most else None
