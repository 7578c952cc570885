"""What is asked of a candidate set: the keywords, checked, and the Problem that they state."""

import math
import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

from bestsubset.criteria.defaults import default_criterion
from bestsubset.criteria.definitions import CRITERIA
from bestsubset.criteria.few_groups import find_chance_terms
from bestsubset.criteria.scale import Scale, estimate_scale
from bestsubset.criteria.stand_ins import find_stand_ins
from bestsubset.design.candidate_set import CandidateSet
from bestsubset.design.options import CandidateOptions
from bestsubset.errors import InfeasibleError, InputError, keyword, listed
from bestsubset.keywords import check_choice, check_seconds, check_switch, check_whole, unknown
from bestsubset.losses import LOSSES
from bestsubset.losses.family import Family
from bestsubset.losses.mixed import for_search
from bestsubset.losses.objective import Loss, Objective
from bestsubset.rules.stated import names_of
from bestsubset.search.interface import SOLVER_KEYWORDS, SolverOptions
from bestsubset.search.problem import Problem, Support
from bestsubset.search.two_way import TwoWayProblem
from bestsubset.selection.limits import Bounds, Constraint, coefficient_bounds, coefficient_rules
from bestsubset.verifier import Verifier
from bestsubset.verifier.profile import Profile, ProfileVerifier, with_pilot_parameters
from bestsubset.verifier.two_way import TwoWayVerifier

MOST_NBEST = 1000
AUTO = "auto"  # the ridge that validation chooses, among values that suit the data
OBJECTIVE_KEYWORDS = ("ridge", "loss", "bounds", "constraints")
SCALE_KEYWORDS = ("variance", "dispersion")


@dataclass(frozen=True)
class SelectionOptions:
    size: int | None = None
    max_size: int | None = None
    criterion: str | None = None
    variance: float | None = None  # for Cp
    cv: Any = None  # folds, a held-out share or a splitter
    one_se: bool = False
    nbest: int = 1
    within: float | None = None
    ridge: Any = 0.0  # a number or, for validation to choose, a tuple of them or AUTO
    loss: str = "squared"
    bounds: Bounds | None = None
    constraints: Sequence[Constraint] | None = None
    sample_size: int | None = None  # the n of the criteria, in place of the number of cases
    dispersion: float | None = None  # in a family; unset, it is estimated if clearly above 1

    def __post_init__(self) -> None:
        for name, least in (("size", 0), ("max_size", 0), ("sample_size", 1)):
            if getattr(self, name) is not None:
                check_whole(name, getattr(self, name), least)
        if self.size is not None and self.max_size is not None:
            raise InputError.of("Give `size` (exactly k terms) or `max_size` (up to k), not both.")
        check_whole("nbest", self.nbest, 1)
        if self.nbest > MOST_NBEST:
            raise InputError(
                "`nbest` can be {} at most. `all_subsets|all-subsets` lists every model.",
                MOST_NBEST,
            )
        for name in SCALE_KEYWORDS:
            if (value := getattr(self, name)) is not None and not (_is_real(value) and value > 0):
                raise InputError("{} must be a positive number, not {!r}.", keyword(name), value)
        self._check_ridge()
        self._check_criterion()
        self._check_objective()
        if self.within is not None:
            self._check_within()

    @property
    def loss_function(self) -> Loss:
        return LOSSES[self.loss]

    @property
    def given_scale(self) -> Scale | None:
        """What the criteria divide by, if the user has said."""
        return None if self.dispersion is None else Scale(self.dispersion, source="as given")

    @property
    def scales(self) -> dict[str, Any]:
        """The keywords that put the criteria on a scale."""
        return {name: getattr(self, name) for name in SCALE_KEYWORDS}

    def with_only_its_scale(self) -> "SelectionOptions":
        """The options for plain fits and their tests."""
        return SelectionOptions(dispersion=self.dispersion)

    def with_one_ridge(self) -> "SelectionOptions":
        """With a ridge that stands for all those that validation may choose."""
        if self.ridge == AUTO:
            return replace(self, ridge=1.0)
        return replace(self, ridge=max(self.ridge)) if isinstance(self.ridge, tuple) else self

    @property
    def is_by_size(self) -> bool:
        """Whether only the best fit of one size is wanted, so that no criterion plays a part."""
        return self.size is not None and self.within is None

    @property
    def needs_least_squares(self) -> bool:
        is_gaussian_criterion = self.criterion in ("cp", "adj_r2") or self.variance is not None
        return is_gaussian_criterion or self.loss != SelectionOptions.loss

    def loss_for(self, candidates: CandidateSet) -> Loss:
        """That of the candidates' family, unless `loss` names another."""
        loss = candidates.loss
        if candidates.dependence.is_random:
            self._check_with_random_intercept()
        if self.loss_function.family == loss.family:
            is_weighted = candidates.data.has_arbitrary_scale
            if self.dispersion is not None and not (
                candidates.dependence.needs_robust_errors or is_weighted
            ):
                raise InputError.of(
                    "`dispersion` needs `family='poisson'` or `family='binomial'`, or rows with "
                    "`groups`, `order_by` or weights."
                )
            is_plain = self.dispersion == 1 or (self.criterion == "cp" and self.variance)
            is_dependent = candidates.dependence.needs_robust_errors
            if self.criterion in ("cp", "adj_r2") and is_dependent and not is_plain:
                raise InputError.of(
                    "Cp and adjusted R² assume a simple random sample, and admit too many terms "
                    "with `groups`, `order_by` or `survey_weights`. Use `criterion='aic'`, which "
                    "is close to Cp and allows for them, or give `dispersion=1` to ignore them."
                )
            return self.loss_function
        if self.loss != SelectionOptions.loss:
            raise InputError(
                "`loss={!r}` cannot go with the {} family, which is fitted by its deviance.",
                self.loss,
                loss.family,
            )
        if self.criterion not in (None, "cv", *loss.criteria):
            raise InputError(
                f"{self.criterion} is a criterion for least squares. "
                f"With the {loss.family} family use {', '.join(loss.criteria)} or cv."
            )
        if self.variance is not None:
            raise InputError("`variance` is for Cp. The {} family takes `dispersion`.", loss.family)
        return loss

    def _check_ridge(self) -> None:
        is_grid = isinstance(self.ridge, Iterable) and not isinstance(self.ridge, str)
        values = tuple(self.ridge) if is_grid else (self.ridge,)
        if len(values) == 1 and isinstance(values[0], str) and values[0] == AUTO:
            if self.criterion not in (None, "cv"):
                raise InputError(
                    "`ridge='auto'` chooses by cross-validation, and cannot go with "
                    "`criterion={!r}`.",
                    self.criterion,
                )
            object.__setattr__(self, "ridge", AUTO)
            object.__setattr__(self, "criterion", "cv")
            return
        if not values or not all(_is_real(value) and value >= 0 for value in values):
            raise InputError(
                "`ridge` must be a number, 0 or more, or auto by itself, not {!r}.", self.ridge
            )
        values = tuple(map(float, values))
        object.__setattr__(self, "ridge", values if len(values) > 1 else values[0])

    def _check_with_random_intercept(self) -> None:
        given = {
            "ridge": bool(self.ridge),
            "loss": self.loss != SelectionOptions.loss,
            "bounds": self.bounds is not None,
            "constraints": bool(self.constraints),
            "variance": self.variance is not None,
        }
        if names := [name for name, is_given in given.items() if is_given]:
            raise InputError(
                "A random intercept is fitted by maximum likelihood, so it cannot go with {}. "
                "`groups` allows for the groups in any model.",
                keyword(names[0]),
            )
        if self.criterion in ("cp", "adj_r2"):
            raise InputError.of(
                "Cp and adjusted R² are not defined with a random intercept. `criterion='aic'` is "
                "close to Cp."
            )

    def _check_criterion(self) -> None:
        if isinstance(self.cv, Iterator):  # intervals and resamples read the splits again
            object.__setattr__(self, "cv", list(self.cv))
        validates = check_switch("one_se", self.one_se) or self.cv is not None
        if self.criterion is None and validates:
            object.__setattr__(self, "criterion", "cv")
        if self.criterion is not None:
            check_choice("criterion", self.criterion, (*CRITERIA, "cv"))
        if validates and self.criterion != "cv":
            raise InputError("`cv` and `one_se` need `criterion='cv'`, not {!r}.", self.criterion)

    def _check_within(self) -> None:
        if not (_is_real(self.within) and (self.within or 0) >= 0):
            raise InputError("`within` must be a number, 0 or more, not {!r}.", self.within)
        if self.nbest > 1:
            raise InputError.of(
                "Give `nbest` (a number of models) or `within` (a distance), not both."
            )
        if self.ridge == AUTO:
            raise InputError.of("`within` cannot go with `ridge='auto'`. Use `nbest`.")
        if self.criterion == "cv":
            raise InputError.of("`within` needs a criterion such as aicc or bic, and not cv.")

    def _check_objective(self) -> None:
        check_choice("loss", self.loss, LOSSES)
        loss = self.loss_function
        if self.criterion not in (None, "cv", *loss.criteria):
            raise InputError(
                f"{self.criterion} is a criterion for squared loss. "
                f"With {loss.name} loss use {', '.join(loss.criteria)} or cv."
            )
        if isinstance(self.ridge, tuple) and self.criterion != "cv":
            raise InputError.of("Only `criterion='cv'` can choose among several values of `ridge`.")
        is_penalised = any(self.ridge) if isinstance(self.ridge, tuple) else self.ridge
        if is_penalised and not loss.takes_ridge:
            raise InputError(
                "`ridge` needs squared loss: it cannot go with `loss={!r}`.", loss.name
            )


def solver_options(**keywords: Any) -> SolverOptions:
    """The solver's keywords, checked. A `time_limit` of None is no limit."""
    if keywords.get("time_limit", 0) is None:
        keywords["time_limit"] = math.inf
    if keywords.get("start") is not None:
        keywords["start"] = names_of(keywords["start"], keyword("start"))
    options = SolverOptions(**{key: value for key, value in keywords.items() if value is not None})
    check_seconds("time_limit", options.time_limit)
    if not (_is_real(options.gap) and 0 <= options.gap < 1):
        raise InputError(
            "`gap` must be at least 0 and below 1 (0.01 is 1%), not {!r}.", options.gap
        )
    if options.threads is not None:
        check_whole("threads", options.threads, 1)
    check_whole("seed", options.seed)
    check_switch("warm_start", options.warm_start)
    check_switch("presolve", options.presolve)
    if not isinstance(options.solver, str):
        raise InputError("`solver` must be a name, such as 'highs', not {!r}.", options.solver)
    if not isinstance(options.solver_options, Mapping):
        raise InputError.of("`solver_options` must be a dict, such as {{'presolve': 'off'}}.")
    return options


def take_keywords(keywords: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Remove and return those of the keywords."""
    return {name: keywords.pop(name) for name in names if name in keywords}


def as_candidates(
    data: Any,
    response: Any,
    keywords: Mapping[str, Any],
    selection: SelectionOptions,
    options: SolverOptions | None = None,
) -> CandidateSet:
    """As `stated_candidates`, with dummies for any factor that is not forced in."""
    candidates = stated_candidates(data, response, keywords, selection, options)
    return candidates.with_dummies() if candidates.is_two_way else candidates


def stated_candidates(
    data: Any,
    response: Any,
    keywords: Mapping[str, Any],
    selection: SelectionOptions,
    options: SolverOptions | None = None,
) -> CandidateSet:
    """The candidates, with their response and weights read as these options need them."""
    if _needs_least_squares(selection, options) and not isinstance(data, CandidateSet):
        keywords = {**keywords, "strata": ""} if keywords.get("strata") is None else keywords
    candidates = candidate_set_of(data, response, keywords)
    if candidates.outcome.as_numbers and _needs_least_squares(selection, options):
        candidates = candidates.for_least_squares()
    weights = candidates.outcome.weights
    if selection.sample_size is not None:
        is_counted = (
            weights.are_ambiguous and selection.sample_size == candidates.data.row_weights.sum()
        )
        return candidates.with_weights_as_frequencies() if is_counted else candidates
    # Neither the best model of one size, nor a criterion with a stated scale, depends on it.
    if selection.criterion == "cv" or not (selection.is_by_size or selection.dispersion):
        candidates.check_meaning_of_weights()
    return candidates


def _needs_least_squares(selection: SelectionOptions, options: SolverOptions | None) -> bool:
    if options is None or selection.needs_least_squares:
        return selection.needs_least_squares
    return not options.presolve or options.formulation not in (None, "cutting_planes", "covers")


def candidate_set_of(data: Any, response: Any, keywords: Mapping[str, Any]) -> CandidateSet:
    """The user's CandidateSet, or one made from a table and the candidate keywords."""
    known = [f.name for f in fields(CandidateOptions)]
    for name in keywords:
        if name not in known:
            others = [*(f.name for f in fields(SelectionOptions)), *SOLVER_KEYWORDS]
            if name in others:
                raise InputError(f"This function does not take {name}.")
            raise unknown(name, known + others, "keyword")
    if not isinstance(data, CandidateSet):
        return CandidateSet(data, response, **keywords)
    given = list(keywords) if response is None else ["the response", *keywords]
    if given:
        raise InputError(f"A CandidateSet is complete: give {', '.join(given)} when making it.")
    return data.released()


def coded_for(candidates: CandidateSet, selection: SelectionOptions) -> CandidateSet:
    """Code the candidates as the objective needs them.

    Ridge penalises each term's own contribution, which must not depend on reference levels.

    A factor is absorbed only by the family's own loss, with no penalty.
    """
    if selection.ridge or selection.loss_for(candidates) != candidates.loss:
        candidates = candidates.with_dummies()
    return candidates.reference_free() if selection.ridge else candidates


def expand_absorbed(
    candidates: CandidateSet, selection: SelectionOptions, options: SolverOptions
) -> CandidateSet:
    """With the dummies of an absorbed factor, where the search for this selection needs them.

    A family's cuts on the Pyomo route do. A factor that is not forced in does without them in the
    built-in search for the `nbest` models, by least squares or maximum likelihood.
    """
    needs_pyomo = options.formulation or selection.constraints or not options.presolve
    built_in = options.solver in ("auto", "bnb") and not needs_pyomo
    needs_dummies = isinstance(candidates.loss, Family) and not built_in
    if candidates.is_two_way:
        is_plain = selection.bounds is None and selection.within is None
        needs_dummies = not (built_in and is_plain)
    return candidates.with_dummies() if needs_dummies else candidates


def make_problem(candidates: CandidateSet, selection: SelectionOptions) -> Problem:
    if selection.ridge == AUTO:
        raise InputError.of(
            "`ridge='auto'` is chosen along with the terms, by select. Here `ridge` is a number."
        )
    candidates = with_pilot_parameters(candidates)
    data, loss = for_search(candidates.data, selection.loss_for(candidates))
    objective = Objective(
        loss=loss,
        ridge=selection.ridge,
        bounds=coefficient_bounds(candidates, selection.bounds),
        constraints=coefficient_rules(candidates, selection.constraints),
    )
    stated = candidates.starts, candidates.linear_rules, candidates.terms, objective
    if not candidates.is_two_way:
        return Problem(data, *stated)
    absorbing, without = (make_problem(each, selection) for each in candidates.branches)
    term = candidates.terms.index(str(candidates.absorbed))
    return TwoWayProblem(without.data, *stated, term=term, absorbing=absorbing, without=without)


def make_verifier(
    candidates: CandidateSet,
    selection: SelectionOptions,
    problem: Problem | None = None,
    named: Support | None = None,
) -> Verifier:
    """The verifier for a selection or, with `named`, for the tests of that model."""
    profile = Profile(candidates)
    if named is not None and candidates.parameters:
        candidates = profile.held_at(named)
    elif candidates.has_open_parameters:
        candidates = profile.held_at(profile.pilots[0])
    problem = problem or make_problem(candidates, selection)
    is_default = named is None and selection.criterion is None and selection.size is None
    scale = partial(
        estimate_scale,
        problem,
        None if candidates.dependence.is_random else candidates.dependence.clusters,
        selection.dispersion,
        named,
        is_default,
        matched=candidates.dependence.matched_codes,
    )
    shared = candidates, problem, scale, selection.variance, selection.sample_size, named is None
    if candidates.parameters:
        return ProfileVerifier(profile, *shared)
    return TwoWayVerifier(*shared) if candidates.is_two_way else Verifier(*shared)


def choosing_verifier(
    candidates: CandidateSet, selection: SelectionOptions, problem: Problem | None = None
) -> Verifier:
    """The verifier for a choice by a criterion, less the models that would mislead it.

    Terms that the design effect could hide are kept in. The default criterion also leaves out those
    that would seem to matter for the wrong reason.
    """
    verifier = make_verifier(candidates, selection, problem)
    if selection.criterion == "cv" or selection.is_by_size:
        return verifier
    narrowed, kept = candidates, verifier.scale.kept
    if kept:
        narrowed = narrowed.requiring(kept, "its clustered test is clear")
    if selection.criterion is None:
        for terms, why in _misleading_terms(verifier):
            if terms := [term for term in terms if term not in kept]:
                narrowed = narrowed.ruling_out(terms, why)
    if narrowed is candidates:
        return verifier
    largest = selection.max_size if selection.size is None else selection.size
    try:
        narrowed.permitted_sizes(
            range(selection.size or 0, (len(candidates.terms) if largest is None else largest) + 1)
        )
    except InfeasibleError:  # the user's own rules and sizes come first
        return verifier
    choosing = make_verifier(narrowed, selection)
    choosing.scale = verifier.scale
    return choosing


def _misleading_terms(verifier: Verifier) -> Iterator[tuple[list[int], str]]:
    """Yield the terms that the default criterion would admit too easily, with the reason."""
    candidates, problem = verifier.candidates, verifier.problem
    if candidates.is_filled:
        partners = find_stand_ins(
            problem,
            lambda term: candidates.filled_rows([candidates.terms[term]]),
            verifier.criterion(default_criterion(verifier)[0]),
        )
        gaps = candidates.gaps_in(candidates.terms[t] for own in partners.values() for t in own)
        why = (
            f"The effect is too weak in the rows with no gap in {listed(gaps)}, so it may only "
            "make up for filled values."
        )
        yield list(partners), why
    if isinstance(verifier, ProfileVerifier) and (random := candidates.data.random):
        why = f"With only {random.groups} groups, the effect between them could be chance."
        yield find_chance_terms(problem, candidates.data, verifier.profile.pilots[0]), why


def build_problem(
    data: Any, response: Any, keywords: dict[str, Any], **asked: Any
) -> tuple[CandidateSet, SelectionOptions, Problem]:
    """For a function that takes the objective's keywords among the candidates'."""
    selection = SelectionOptions(**asked, **take_keywords(keywords, OBJECTIVE_KEYWORDS))
    candidates = coded_for(as_candidates(data, response, keywords, selection), selection)
    return candidates, selection, make_problem(candidates, selection)


def _is_real(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)
