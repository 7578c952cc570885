"""Which sizes are searched and by which criterion, once the defaults are applied."""

import math
from dataclasses import dataclass, replace

from bestsubset.criteria.defaults import default_cap, default_criterion, is_saturated
from bestsubset.criteria.definitions import CRITERIA, Criterion
from bestsubset.errors import Detail, InputError, Message, keyword
from bestsubset.rules.feasibility import permitted_sizes
from bestsubset.search.interface import SolverOptions
from bestsubset.search.problem import Problem, Support
from bestsubset.search.tuning import TUNING
from bestsubset.selection.options import SelectionOptions
from bestsubset.verifier import Verifier

COMPLETE_PATH_TERMS = 45
MOST_SIZE = 5000  # a search's memory grows with the square of the size
MOST_MAX_SIZE = 2000  # and every size on a path is refitted
_SECONDS_FOR_RULES = 0.5


@dataclass(frozen=True)
class Plan:
    sizes: tuple[int, ...]  # ascending; the rules may still forbid some
    criterion: str | None  # None where the size is given
    whole_path: bool  # otherwise the path holds only what comes cheaply
    cap: int | None  # the largest size, if there are more terms than that
    size_notes: tuple[str, ...]
    most_coefficients: int | None = None  # the criterion chooses among models with no more
    criterion_notes: tuple[str, ...] = ()  # why the default criterion is not plain BIC

    @property
    def notes(self) -> tuple[str, ...]:
        return self.criterion_notes + self.size_notes

    def scoring(self, verifier: Verifier) -> Criterion | None:
        """The criterion as a search minimises it; None if the size is given or validated."""
        if self.criterion not in CRITERIA:
            return None
        return replace(
            verifier.criterion(self.criterion), most_rank=self.most_coefficients or math.inf
        )


def make_plan(verifier: Verifier, selection: SelectionOptions) -> Plan:
    terms = verifier.problem.terms
    if selection.size is not None:
        check_size(selection.size, terms)
        if selection.size > MOST_SIZE:
            raise InputError("`size` can be {:,} at most.", MOST_SIZE)
        if selection.within is not None:  # distances need a criterion, even within one size
            plan = make_plan(verifier, replace(selection, size=None, max_size=selection.size))
            return replace(plan, sizes=(selection.size,), cap=None)
        if selection.criterion in (None, "cv"):
            return Plan((selection.size,), selection.criterion, True, None, ())
        unused = f"The size is given, so the criterion {selection.criterion} plays no part."
        return Plan((selection.size,), None, True, None, (unused,))
    if min(selection.max_size or 0, terms) > MOST_MAX_SIZE:
        raise InputError(
            "`max_size` can be {:,} at most. Without it, the criterion chooses a size.",
            MOST_MAX_SIZE,
        )
    rows, width = verifier.rows, verifier.width
    is_wide = width > rows / 2 and not verifier.problem.is_contingency_table
    criterion, most_rank, reasons, notes = selection.criterion, None, list[str](), list[str]()
    if criterion is None:
        criterion, most_rank, reasons = default_criterion(verifier)
    if criterion == "cp" and verifier.variance is None:
        raise InputError(
            f"Cp needs the error variance, and with {width} columns and {rows} rows the model "
            "with all terms cannot estimate it. "
            + Message("Give `variance`, or use another criterion.")
        )
    forced = len(verifier.problem.rules.forced)
    lowest, free = max(verifier.candidates.min_size, forced), terms - forced
    highest = terms if selection.max_size is None else min(selection.max_size, terms)
    unlimited = selection.max_size is None and is_wide and most_rank is None
    if unlimited and (selection.criterion is None or is_saturated(verifier)):
        cap, why = default_cap(verifier, rows)
        highest = raised_for_rules(verifier.problem, min(cap, terms))
        if highest < terms:
            why = why if highest == cap else "the fewest that the rules permit"
            notes.append(
                Detail("Sizes are capped at {} terms ({}). `max_size` changes that.", highest, why)
            )
    elif selection.max_size is not None and selection.max_size > terms:
        notes.append(
            Message("`max_size` is {}, but there are only {} terms.", selection.max_size, terms)
        )
    if lowest > highest:
        verifier.candidates.permitted_sizes(range(highest + 1))  # raises, naming the rules
    complete = TUNING.complete_family_path_terms if verifier.problem.family else COMPLETE_PATH_TERMS
    return Plan(
        sizes=tuple(range(lowest, highest + 1)),
        criterion=criterion,
        whole_path=selection.max_size is not None or free <= complete,
        cap=highest if highest < terms else None,
        size_notes=tuple(notes),
        most_coefficients=most_rank,
        criterion_notes=tuple(Detail("{}", reason) for reason in reasons),
    )


def check_start(verifier: Verifier, plan: Plan, options: SolverOptions) -> Support | None:
    """The user's first model, which has to be one of those that are searched."""
    if options.start is None:
        return None
    problem = verifier.problem
    named = [term for term in options.start if term not in verifier.candidates.ruled_out]
    support = verifier.candidates.support_of([*named, *verifier.kept_terms])
    if broken := problem.rules.broken(support):
        raise InputError("`start` breaks a rule: {}.", broken[0])
    if (size := len(support)) not in plan.sizes:
        low, high = plan.sizes[0], plan.sizes[-1]
        wanted = f"size {low}" if low == high else f"sizes {low} to {high}"
        raise InputError("`start` is a model of size {}, but the search is for {}.", size, wanted)
    if problem.evaluate(support).objective == math.inf:
        raise InputError.of("`start` has no coefficients that meet the bounds and constraints.")
    return support


def check_presolve(selection: SelectionOptions, options: SolverOptions) -> None:
    if not options.presolve and (selection.nbest > 1 or selection.within is not None):
        raise InputError(
            "With `presolve=False` each size is solved once, which proves one model. "
            "It cannot go with {}.",
            keyword("nbest" if selection.nbest > 1 else "within"),
        )


def check_size(size: int, terms: int) -> None:
    if size > terms:
        raise InputError(f"Size is {size}, but there are only {terms} candidate terms.")


def raised_for_rules(problem: Problem, cap: int) -> int:
    """The default cap, raised where the rules need more terms."""
    rules, terms = problem.rules, problem.terms
    if not rules.broken(rules.forced.tolist()):
        return max(cap, len(rules.forced))
    return max(cap, permitted_sizes(rules, range(terms + 1), _SECONDS_FOR_RULES)[0])
