"""What a result says about itself: caveats, what would help, and how to run it again."""

from collections.abc import Sequence
from dataclasses import MISSING, fields
from typing import Any

from bestsubset.design.candidate_set import CandidateSet
from bestsubset.design.options import ROW_KEYWORDS
from bestsubset.errors import Detail, Message, joined, keyword
from bestsubset.losses import FAMILIES
from bestsubset.results import Fit
from bestsubset.search.interface import SolverOptions
from bestsubset.search.problem import Problem
from bestsubset.selection.options import SelectionOptions
from bestsubset.selection.plan import Plan
from bestsubset.solvers.dispatch import built_in_obstacle

_MOST_STRATA_COLUMNS = 3
_ROWS_PER_TERM_TO_PREDICT, _FEW_TERMS = 2, 20


def objective_name(problem: Problem) -> str:
    objective = problem.objective
    suffix = "_deviance" if problem.family else ""
    if objective.ridge:
        return f"ridge{suffix}"
    if objective.loss.unfitted in FAMILIES.values() and objective.limits_coefficients:
        return f"bounded{suffix}"
    return objective.loss.label


def choice_notes(plan: Plan, problem: Problem, best: Fit, path: Sequence[Fit]) -> list[str]:
    """How `best` stands to the cap and to the path."""
    notes: list[str] = []
    if plan.criterion is not None and any(
        fit.size == best.size and fit.rank > best.rank for fit in path
    ):
        measure = "AICc" if plan.criterion == "cv" else "value of the criterion"
        notes.append(
            Detail(
                "Another model of size {} fits these rows more closely, but has more coefficients "
                "and a worse {}.",
                best.size,
                measure,
            )
        )
    if plan.criterion in (None, "cv"):
        return notes
    if best.exact and not problem.family:
        notes.append("The fit is exact, so the smallest exact model is chosen.")
    elif best.size == plan.cap:
        notes.append(cap_note(best.size))
    if not problem.is_maximum_likelihood:
        loss = problem.objective.loss
        basis = (
            f"{loss.fitting} refit" if loss.unfitted in FAMILIES.values() else f"{loss.name} loss"
        )
        notes.append(
            f"The criterion compared only the best model of each size, by its {basis}, and not "
            "all permitted models."
        )
    return notes


def cap_note(size: int) -> str:
    return f"The chosen size, {size}, is the largest searched: a larger one may be better."


def prediction_notes(plan: Plan, problem: Problem, best: Fit) -> list[str]:
    """Name `ridge="auto"` where coefficients that are not shrunk are likely to predict badly."""
    data, loss = problem.data, problem.objective.loss
    if plan.criterion is None or problem.objective.ridge or not loss.takes_ridge:
        return []
    if data.random or data.absorbed:  # the first takes no ridge, and the second loses its speed
        return []
    if (best.exact and not problem.family) or problem.is_contingency_table:
        return []
    rows = data.cases - problem.forced_columns
    if problem.family:
        rows = min(rows, round(problem.family.events(data)))
    terms = problem.terms - len(problem.rules.forced)
    if terms < max(rows / _ROWS_PER_TERM_TO_PREDICT, _FEW_TERMS):
        return []
    return [
        Message(
            "With so many candidates, this model is likely to predict less well than the lasso, "
            "unless only a few terms matter. To predict, use `ridge='auto'`."
        )
    ]


def advice(
    problem: Problem, options: SolverOptions, best: Fit, path: Sequence[Fit], gave_up: bool
) -> str | None:
    """What would help to prove what is unproved."""
    statuses = {fit.status for first in (best, *path) for fit in first.with_runners_up}
    built_in_fits = (
        not built_in_obstacle(problem.objective) and options.solver != "bnb" and options.presolve
    )
    if "time_limit" in statuses or gave_up:
        remedies: list[str] = []
        if built_in_fits:
            remedies.append(Message("`solver='bnb'` (much faster)"))
        proved = [fit.size for fit in path if fit.status == "optimal"]
        first_open = min((fit.size for fit in path if fit.status != "optimal"), default=None)
        reach = max((size for size in proved if first_open is None or size < first_open), default=0)
        name = "max_size" if len(path) > 1 else "size"
        known = f" (sizes up to {reach} are proved)" if reach else ""
        remedies.append("a lower " + keyword(name) + known)
        if problem.objective.loss.takes_ridge:
            remedies.append("more ridge" if problem.objective.ridge else "a ridge penalty")
        if problem.data.x.shape[1] >= problem.data.rows and not problem.objective.bounds:
            remedies.append(Message("`bounds` on the coefficients"))
        if not gave_up:
            remedies.append(Message("a longer `time_limit`"))
        advice = Message("What would help a proof: {}.", joined(", ", remedies))
        if gave_up and options.may_end_early:
            return Message(
                "The search ended early, because a proof was out of reach. Give `time_limit` to "
                "search for longer. {}",
                advice,
            )
        return advice
    if "box_optimal" in statuses:
        remedy = Message(
            "`solver='bnb'`" if built_in_fits else "fewer candidates, or `bounds` on every term"
        )
        return Message(
            "The search had to assume a limit on the coefficients. For a proof, use {}.", remedy
        )
    return None


def _is_named(value: Any) -> bool:
    """Whether a keyword gives columns by name, and not a vector."""
    is_list = isinstance(value, list | tuple) and len(value) <= _MOST_STRATA_COLUMNS
    return isinstance(value, str | bool | None) or (is_list and all(type(v) is str for v in value))


def keywords_used(
    candidates: CandidateSet, selection: SelectionOptions, options: SolverOptions
) -> dict[str, Any]:
    """The keywords that differ from their defaults, and the seed."""
    used: dict[str, Any] = {}
    for group in (candidates.options, selection, options):
        for entry in fields(group):
            value = getattr(group, entry.name)
            default = entry.default if entry.default_factory is MISSING else entry.default_factory()
            if entry.name in ROW_KEYWORDS and not _is_named(value):
                used[entry.name] = "(a vector)"
            elif entry.name == "long_run":
                continue
            elif type(value) is not type(default) or value != default:
                used[entry.name] = value
    return {**used, "seed": options.seed}
