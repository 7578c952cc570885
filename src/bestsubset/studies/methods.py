"""Every selection method behind one call, for studies that repeat it on parts of the rows."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from bestsubset.baselines.lasso import lasso
from bestsubset.baselines.stepwise import METHODS as DIRECTIONS
from bestsubset.baselines.stepwise import stepwise
from bestsubset.design.candidate_set import CandidateSet
from bestsubset.errors import InputError
from bestsubset.losses import SQUARED
from bestsubset.losses.likelihood import Likelihood
from bestsubset.results import Result
from bestsubset.results.records import Record
from bestsubset.search.deadline import Deadline
from bestsubset.search.interface import SOLVER_KEYWORDS, SolverOptions
from bestsubset.selection.options import (
    AUTO,
    SelectionOptions,
    as_candidates,
    expand_absorbed,
    make_problem,
    solver_options,
    stated_candidates,
    take_keywords,
)
from bestsubset.selection.remarks import keywords_used
from bestsubset.selection.run import UNREAD, run_selection
from bestsubset.selection.validation import select_by_validation
from bestsubset.solvers.dispatch import load_solver
from bestsubset.validation.resampling import is_small_search
from bestsubset.validation.workers import Workers

LASSOS = ("lasso", "relaxed_lasso")
WITH_RIDGE = "best_subset_ridge"  # best subset under `ridge="auto"`
SEARCHES = ("best_subset", WITH_RIDGE)
METHODS = (*SEARCHES, *DIRECTIONS, *LASSOS)
ALWAYS_VALIDATED = (WITH_RIDGE, *LASSOS)


@dataclass(frozen=True)
class Selector:
    """The candidates and the options that every repetition shares."""

    candidates: CandidateSet
    selection: SelectionOptions
    options: SolverOptions
    # `cv` and `one_se` for the methods that always validate, in place of the selection's.
    tuning: Record | None = None
    # For `ridge="auto"`, in place of the options' limit. A short one would cut its folds.
    ridge_seconds: float | None = None

    @classmethod
    def of(
        cls, data: Any, response: Any, methods: list[str], workers: Workers, /, **keywords: Any
    ) -> "Selector":
        """For these methods, from the keywords of `select`."""
        selection = SelectionOptions(
            **take_keywords(keywords, (f.name for f in fields(SelectionOptions)))
        )
        options = solver_options(**take_keywords(keywords, SOLVER_KEYWORDS))
        if selection.nbest > 1:
            raise InputError.of(
                "`nbest` belongs to select: a study follows one model of each method."
            )
        if selection.within is not None:
            raise InputError.of(
                "`within` belongs to select: a study follows one model of each method."
            )
        if options.start is not None:
            raise InputError.of(
                "`start` belongs to select: a study must not see a model chosen on all rows."
            )
        if selection.sample_size is not None:
            raise InputError.of(
                "`sample_size` is for all rows, and a study selects on parts of them."
            )
        # Only best subset can do without the dummies of a factor that is not forced in.
        read = stated_candidates if methods == ["best_subset"] else as_candidates
        candidates = read(data, response, keywords, selection, options)
        candidates = expand_absorbed(candidates, selection, options)
        candidates.check_meaning_of_weights()  # the parts of the rows depend on it
        selection.loss_for(candidates)  # refuses what does not go with the family
        return cls(candidates, selection, workers.shared(options))

    def with_default_limit(self, seconds: float) -> "Selector":
        """With these seconds for each search, unless the user gave a limit."""
        if self.options.has_own_limit:
            return self
        options = replace(self.options, time_limit=seconds)
        return replace(self, options=options, ridge_seconds=self.options.time_limit)

    def for_repeating(self, whole: Result) -> "Selector":
        """With one thread, if the search on all rows ended before others could help."""
        if self.options.threads or not is_small_search(whole):
            return self
        return replace(self, options=replace(self.options, threads=1))

    def prepare(self, methods: Iterable[str], notify: Callable[[str], None]) -> None:
        """Compile the search here, if need be, and not once in each worker."""
        if set(methods) & set(SEARCHES) and self.options.solver in ("auto", "bnb"):
            in_family = isinstance(self.candidates.loss, Likelihood)
            problem = make_problem(self.candidates, SelectionOptions()) if in_family else None
            load_solver(problem, replace(self.options, solver="bnb"), Deadline(), notify)

    def select(self, method: str, candidates: CandidateSet, only_best: bool = False) -> Result:
        """Run one method on these candidates. With `only_best`, a search has no path and no notes.

        The criterion is for subset methods: the lasso validates, and top-down tests.
        """
        selection, options = self.selection, self.options
        if method == WITH_RIDGE:
            selection = replace(selection, ridge=AUTO, criterion="cv", **self.tuning or {})
        if method in SEARCHES:
            self.prepare([method], lambda message: None)  # or a new worker loses its first search
            seconds = self.ridge_seconds if selection.ridge == AUTO else None
            deadline = Deadline().within(seconds or options.time_limit)
            search = select_by_validation if selection.criterion == "cv" else run_selection
            callbacks = UNREAD if only_best else None
            result = search(
                candidates, selection, options, deadline, callbacks, only_best=only_best
            )
            if result.interrupted:
                raise KeyboardInterrupt  # the whole study is meant, not this one search
            return result
        limited = selection.ridge or selection.bounds or selection.constraints
        if limited or selection.loss_function != SQUARED:
            raise InputError(
                f"The method {method!r} cannot honour ridge, absolute loss or limits on "
                "coefficients."
            )
        common: Record = {"max_size": selection.max_size, "seed": options.seed}
        stepping: Record = {"size": selection.size, "dispersion": selection.dispersion}
        if method == "top_down":
            return stepwise(candidates, direction=method, **stepping, **common)
        common |= {"cv": selection.cv, "one_se": selection.one_se}
        if method in DIRECTIONS:
            common |= {"criterion": selection.criterion, "variance": selection.variance}
            return stepwise(candidates, direction=method, **stepping, **common)
        if selection.size is not None:
            raise InputError.of("The lasso cannot be held to an exact size; it takes `max_size`.")
        common |= self.tuning or {}
        return lasso(candidates, relaxed=method == "relaxed_lasso", **common)

    def statement(self, own_options: Record, **own_rows: int) -> Record:
        """The fields that every `TableStudy` has."""
        candidates = self.candidates
        return {
            "response": candidates.response,
            "rows": {"used": candidates.data.rows, "dropped": candidates.rows_dropped, **own_rows},
            "candidates": candidates.to_dict(),
            "options": keywords_used(candidates, self.selection, self.options) | own_options,
        }


def checked_methods(names: str | Iterable[str], known: Sequence[str] = METHODS) -> list[str]:
    names = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    for name in names or [""]:
        if name not in known:
            raise InputError(f"A method must be one of {', '.join(known)}, not {name!r}.")
    return list(dict.fromkeys(names))
