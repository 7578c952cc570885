"""What is minimised, over which models: arrays, blocks and linear rules; names only as labels."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from bestsubset.criteria.definitions import Criterion, DevianceCriterion
from bestsubset.fitting.linearised import Linearised
from bestsubset.fitting.newton import FamilyEstimate
from bestsubset.fitting.shrinkage import Gain, Selected, has_few_events, prior_sd
from bestsubset.linalg.compression import Compressed, compress
from bestsubset.linalg.least_squares import Estimate, LeastSquares, aliased_shares, fit_compressed
from bestsubset.linalg.observations import ALIASING, Floats, Ints, Observations
from bestsubset.linalg.standard_form import StandardForm
from bestsubset.losses import MAXIMUM_LIKELIHOOD
from bestsubset.losses.family import Family
from bestsubset.losses.likelihood import Likelihood
from bestsubset.losses.objective import Loss, Objective
from bestsubset.losses.squared import LEAST_SQUARES, QUADRATIC, SQUARED
from bestsubset.rules.linear_rules import LinearRules
from bestsubset.search.tuning import TUNING

T = TypeVar("T")
Support = tuple[int, ...]  # the selected terms, ascending
_WIDE_FULL_FIT = 3e6  # rows² × columns, up to which a wide model with all terms is fitted
_ROWS_PER_COLUMN = 20
_ESTIMATES_KEPT = 256
_FACTOR_CELLS_KEPT = 1 << 23
_LEAST_SQUARES = Objective(SQUARED)
_ROUNDING = 1e-9
RSS_ERROR = 2e-11  # a fit whose RSS could be out by more than this share is refined
_STRAY = 1e-8  # a smaller part in a dependence is rounding, or else shows in what is left
_SPAN_ERROR = 1e-8
_FEW_SPARE_CELLS, _EVENTS_PER_CELL = 20, 5
OPTIMAL_GAP = 1e-6  # a model is optimal when proved to this relative gap
TIE = 1e-10  # among models this close the smaller wins, then the earlier columns


class Evaluation(NamedTuple):
    objective: float  # in the user's units; infinite if no coefficients meet the constraints
    rank: int  # it includes `data.base_rank`


class _RecentFits(dict[Support, LeastSquares]):
    """The fits that a search has made, kept to be verified, within a limit on their memory."""

    _cells = 0

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _RecentFits, ()  # they are not worth sending to a worker

    def put(self, support: Support, fit: LeastSquares) -> None:
        if len(self) >= _ESTIMATES_KEPT or self._cells > _FACTOR_CELLS_KEPT:
            self.clear()
            self._cells = 0
        self[support] = fit
        self._cells += fit.inverse_factor.size


@dataclass(frozen=True, eq=False)
class Problem:
    """One selection problem as solvers see it: rows, terms, rules and an objective.

    Term t owns columns starts[t] to starts[t + 1] of `data.x`, and has one indicator.
    """

    data: Observations
    starts: Ints
    rules: LinearRules
    names: Sequence[str]  # of the terms
    objective: Objective = _LEAST_SQUARES
    box: float | None = None  # a further limit on every standard coefficient: see box.py

    def __post_init__(self) -> None:
        self.objective.loss.check(self.data)

    def derived(self, make: Callable[["Problem"], T]) -> T:
        """`make(self)`, computed once for this problem."""
        if make not in self._derived:
            self._derived[make] = make(self)
        return self._derived[make]

    @cached_property
    def _derived(self) -> dict[Any, Any]:
        return {}

    @property
    def terms(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def widths(self) -> Ints:
        return np.diff(self.starts)

    @cached_property
    def owners(self) -> Ints:
        """Each column's term."""
        return np.repeat(np.arange(self.terms), self.widths)

    @property
    def branches(self) -> tuple["Problem", ...]:
        """The problems that solvers are given. The first has the model of all terms."""
        return (self,)

    def branch_of(self, support: Support) -> "Problem":
        return self

    @cached_property
    def highest_ranks(self) -> Ints:
        """By term, the most that it can add to a model's rank."""
        return self.widths

    @property
    def forced_columns(self) -> int:
        """How many every model has, with the dummies that its structure does without."""
        return int(self.widths[self.rules.forced].sum()) + self.data.structure.rank

    @cached_property
    def standard(self) -> StandardForm:
        return StandardForm(self.data, self.starts)

    @cached_property
    def _raw(self) -> "Problem":
        return replace(self, data=self.data.raw)

    @property
    def raw(self) -> "Problem":
        """On `data.raw`, for models without the structure's factor. Its column holds zeros."""
        return self if self.data.structure.is_dense else self._raw

    def holding(self, data: Observations, loss: Loss) -> "Problem":
        """The same problem, at other values of the parameters that each model estimates."""
        other = replace(self, data=data, objective=replace(self.objective, loss=loss))
        if data is self.data:
            vars(other).update(standard=self.standard, full=self.full)
        return other

    def with_ridge(self, ridge: float) -> "Problem":
        """The same problem under another ridge. No factor may be absorbed."""
        other = replace(self, objective=replace(self.objective, ridge=ridge))
        vars(other).update(standard=self.standard)
        return other

    @cached_property
    def as_canonical(self) -> "Problem | None":
        """One in another family, where every model has the same objective and rank, if any."""
        # Ridge depends on the rows' weights.
        if not isinstance(self.family, Family) or self.objective.ridge:
            return None
        if (canonical := self.family.as_canonical(self.data)) is None:
            return None
        other = replace(
            self, data=canonical[1], objective=replace(self.objective, loss=canonical[0])
        )
        is_alike = self.full is None or (other.full and other.full.rank == self.full.rank)
        return other if is_alike else None

    @cached_property
    def without_settled_levels(self) -> "Problem | None":
        """Less the levels with no events, or only events, which add nothing to any deviance.

        None if there are no such levels, or no others.
        """
        if not isinstance(self.family, Family):
            return None
        data = self.data.structure.without_settled_levels(self.family.limit_signs(self.data.y))
        return None if data is None else replace(self, data=data)

    @cached_property
    def exact_objective(self) -> float:
        """Objectives up to this are exact fits, and tie with each other."""
        return self.objective.loss.exact_loss(self.data)

    @cached_property
    def exact_deviance(self) -> float:
        """The same for a `plain_fit`."""
        return self.exact_objective if self.family else self.data.exact_rss

    @cached_property
    def is_least_squares(self) -> bool:
        return LEAST_SQUARES.holds(self.objective)

    @cached_property
    def is_maximum_likelihood(self) -> bool:
        """Whether the objective is the RSS or the deviance itself, which criteria read."""
        return MAXIMUM_LIKELIHOOD.holds(self.objective)

    @property
    def family(self) -> Likelihood | None:
        """The loss, if it is a deviance. Nothing known of the RSS then bounds it."""
        loss = self.objective.loss
        return loss if isinstance(loss, Likelihood) else None

    @property
    def glm(self) -> Family:
        """The loss, for what holds only where each row has a deviance of its own."""
        assert isinstance(self.objective.loss, Family)
        return self.objective.loss

    @cached_property
    def is_contingency_table(self) -> bool:
        """Whether the rows are the cells of a table of counts.

        A few cells of crossed factors, with many events each. Its saturated model is sound.
        """
        data, (rows, width) = self.data, self.data.x.shape
        if self.family is None or not 0 <= data.cases - width - data.base_rank < _FEW_SPARE_CELLS:
            return False
        return self.family.events(data) >= _EVENTS_PER_CELL * rows and bool(
            np.isin(data.raw.x, (0, 1)).all()
        )

    @cached_property
    def full_likelihood(self) -> FamilyEstimate | None:
        """A family's plain fit of all terms; None if it is saturated."""
        if self.family is None or self.full is None or self.full.rank >= self.data.cases:
            return None
        return self.maximum_likelihood(tuple(range(self.terms)))

    @cached_property
    def lowest_deviance(self) -> float:
        """No model's plain refit has a lower RSS or, in a family, a lower deviance."""
        rows, width = self.data.x.shape
        # With so few rows for each column, a family's full fit is slow and bounds little.
        is_dear = rows * width**2 > TUNING.dear_full_fit_work and rows < _ROWS_PER_COLUMN * width
        if (self.family and is_dear) or not self.is_full_rank_but_for_zeros:
            return 0.0
        full = self.full_likelihood or self.full
        return full.objective * (1 - _ROUNDING) if full else 0.0

    @property
    def lowest_objective(self) -> float:
        lowest = self.lowest_deviance
        return lowest if self.family else self.objective.loss.lowest_loss(lowest, self.data)

    def criterion(
        self, name: str, rows: int, variance: float | None = None, divisor: float = 1.0
    ) -> Criterion:
        """`rows` is its n. The variance is for Cp, and the divisor for the likelihood."""
        data = self.data
        if self.family is None:
            total = max(data.raw.total, data.exact_rss)
            shared = (name, rows, self.terms, total, data.exact_rss, data.intercept)
            if data.random is None:
                return Criterion(*shared, variance, divisor=divisor)
            # As in lme4: the whole likelihood, with both variances counted.
            constant = -2 * float(SQUARED.log_likelihood(np.array(total), data))
            constant -= data.cases * math.log(total / data.cases)
            return Criterion(*shared, divisor=divisor, parameters=2, constant=constant)
        null, constant = self._deviance_scale
        shared = (name, rows, self.terms, null, self.exact_objective, data.intercept)
        parameters = len(self.family.estimated) + (data.random is not None)
        return DevianceCriterion(*shared, divisor=divisor, parameters=parameters, constant=constant)

    @cached_property
    def _deviance_scale(self) -> tuple[float, float]:
        """The deviance with no terms, and what −2 ln(likelihood) adds to every deviance."""
        assert self.family is not None
        saturated = self.family.saturated_log_likelihood(self.data)
        return self.raw.maximum_likelihood(()).objective, -2 * saturated

    @cached_property
    def full(self) -> LeastSquares | None:
        """The least-squares fit of all terms; None for large wide data, where it is saturated."""
        rows, width = self.data.x.shape
        if width + self.data.intercept >= rows and rows * rows * width > _WIDE_FULL_FIT:
            return None
        return self.least_squares(tuple(range(self.terms)))

    @cached_property
    def is_full_rank(self) -> bool:
        """Whether no column is aliased. Then no subset has less RSS than `full`."""
        rank = self.data.x.shape[1] + self.data.base_rank
        return rank < self.data.cases and self.full is not None and self.full.rank == rank

    @cached_property
    def zero_columns(self) -> Ints:
        """The columns of zeros, such as those that demeaning has left nothing of."""
        return np.flatnonzero(~self.data.x.any(axis=0))

    @cached_property
    def is_full_rank_but_for_zeros(self) -> bool:
        """Whether only columns of zeros are aliased.

        Zeros are aliased with no tolerance, so no subset has less RSS than `full` then too.
        """
        if self.is_full_rank or self.data.structure.is_dense or self.full is None:
            return self.is_full_rank
        rank = self.data.x.shape[1] + self.data.base_rank - len(self.zero_columns)
        return self.full.rank == rank < self.data.cases

    @cached_property
    def is_well_conditioned(self) -> bool:
        """Whether the compressed rows give every model's RSS accurately, with no refinement."""
        return self.rss_error < RSS_ERROR

    @cached_property
    def rss_error(self) -> float:
        """The most that rounding moves any model's RSS, as a share of it."""
        compressed, full = self.standard.compressed, self.full
        if compressed is None or full is None or not self.is_full_rank:
            return RSS_ERROR
        if full.rss <= 4 * self.data.exact_rss:
            return RSS_ERROR
        # In any subset, |β| is at most |y| times the length of its row of the full inverse factor.
        reach = float(np.linalg.norm(full.inverse_factor, axis=1) @ compressed.lengths)
        error = 2 * compressed.precision * (reach + 1) * (self.data.total / full.rss) ** 0.5
        return min(float(error), RSS_ERROR)

    @cached_property
    def standard_bounds(self) -> tuple[Floats, Floats]:
        """By term, the bounds on its standard coefficient, a little widened for rounding."""
        reach = np.full(self.terms, np.inf if self.box is None else self.box)
        if self.objective.bounds is None:
            return -reach, reach
        firsts = self.starts[:-1]
        scales = self.standard.scales[firsts] * self.standard.y_length
        lower, upper = (
            side[firsts] / np.where(scales, scales, 1.0) for side in self.objective.bounds
        )
        lower, upper = lower - 1e-12 * np.abs(lower), upper + 1e-12 * np.abs(upper)
        # A column of zeros fits the same at any coefficient, and the engines take that to be 0.
        is_dead = scales == 0
        lower[is_dead], upper[is_dead] = lower[is_dead].clip(max=0), upper[is_dead].clip(min=0)
        return np.maximum(lower, -reach), np.minimum(upper, reach)

    def columns(self, terms: Sequence[int] | Ints) -> Ints:
        """The columns of these terms, in their order."""
        terms = np.asarray(terms, dtype=np.intp)
        if self.starts[-1] == self.terms:
            return terms
        widths = self.widths[terms]
        offsets = (self.starts[terms] + widths - widths.cumsum()).repeat(widths)
        return offsets + np.arange(len(offsets))

    def compressed(self, columns: Ints) -> Compressed:
        """A factor that covers these ascending columns."""
        rows, width = self.data.x.shape
        whole = self.standard.compressed if rows > width else None
        return whole or compress(self.data, columns)

    def least_squares(self, support: Support) -> LeastSquares:
        """A model's fit, at a cost that does not depend on the number of rows."""
        kept = self._least_squares_fits
        if (fit := kept.get(support)) is None:
            columns = self.columns(support)
            fit = fit_compressed(self.compressed(columns), columns)
            kept.put(support, fit)
        return fit

    @cached_property
    def _least_squares_fits(self) -> "_RecentFits":
        return _RecentFits()

    def spans_every_subset(self, plain: LeastSquares) -> bool:
        """Whether the columns that a fit keeps span those that it calls aliased, all but exactly.

        A subset can keep an aliased column, and magnify what the others leave of it: by how close
        they are to each other, and by the smallest part that one has in the dependence.
        """
        if plain.kept.all() or not plain.kept.any():
            return True
        compressed = self.compressed(plain.columns)
        indices = compressed.columns.searchsorted(plain.columns)
        lengths = compressed.reference_lengths[indices]
        scaled = compressed.factor[:, indices] / lengths
        parts = aliased_shares(scaled, plain.kept)[0]
        parts[np.abs(parts) < _STRAY] = 0.0
        left = np.linalg.norm(scaled[:, ~plain.kept] - scaled[:, plain.kept] @ parts, axis=0)
        least = np.abs(parts).min(axis=0, where=parts != 0, initial=1.0)
        closeness = np.linalg.norm(plain.inverse_factor * lengths[plain.kept, None], axis=1).max()
        # If more were left, the clear parts alone would not make the column aliased.
        return bool((left <= np.minimum(_SPAN_ERROR * least / closeness, ALIASING / 10)).all())

    def penalised(self, support: Support) -> Estimate:
        """A model's fit under an objective other than least squares."""
        if (fit := self._estimates.get(support)) is None:
            if len(self._estimates) >= _ESTIMATES_KEPT:
                self._estimates.clear()
            fit = self._estimates[support] = self._fit(support, self.objective)
        return fit

    def _fit(self, support: Support, objective: Objective) -> Estimate:
        columns = self.columns(support)
        return objective.fit(self.compressed(columns), columns, self.owners[columns])

    @cached_property
    def _estimates(self) -> dict[Support, Estimate]:
        """The fits that a search has made, kept to be verified or scored."""
        return {}

    def maximum_likelihood(self, support: Support) -> FamilyEstimate:
        """A model's fit in its family, without ridge or limits."""
        assert self.family is not None
        if self.is_maximum_likelihood:
            return cast(FamilyEstimate, self.penalised(support))
        return cast(FamilyEstimate, self._fit(support, Objective(self.family)))

    def plain_fit(self, support: Support) -> Estimate:
        """A model's fit by least squares or maximum likelihood, whatever the objective."""
        return self.maximum_likelihood(support) if self.family else self.least_squares(support)

    def linearised(self, fit: Estimate, compressed: Compressed | None = None) -> Linearised:
        """A plain fit, or Firth's, as weighted least squares. `compressed` covers its columns."""
        factorise = self.compressed if compressed is None else lambda _: compressed
        predict = partial(fit.linear_predictor, self.data)
        return (self.family or SQUARED).linearised(self.data, fit.columns, predict, factorise)

    def finite_plain_fit(self, support: Support) -> Estimate:
        """As `plain_fit`, with Firth's estimates in place of infinite ones."""
        return self.made_finite(self.plain_fit(support), penalised=False)

    def finite_fit(self, support: Support) -> Estimate:
        """The coefficients that predict: the best ones or, if those are infinite, Firth's."""
        if self.is_least_squares:
            return self.least_squares(support)
        return self.made_finite(self.penalised(support), penalised=True)

    def predictive_fit(self, support: Support) -> Estimate:
        """The coefficients that a selected model predicts with: shrunk, if events are few."""
        shrunk = self.shrunk(support)
        return self.finite_fit(support) if shrunk is None else shrunk[1]

    @cached_property
    def has_few_events(self) -> bool:
        if self.family is None or not self.is_maximum_likelihood:
            return False
        return has_few_events(self.family.events(self.data), self.terms - len(self.rules.forced))

    def shrunk(self, support: Support) -> tuple[float, Estimate] | None:
        """The prior's SD and the posterior mode, if this model is shrunk once it is selected."""
        if (family := self.family) is None or not self.has_few_events:
            return None
        data, forced = self.data, tuple(self.rules.forced.tolist())
        null, free = self.maximum_likelihood(forced), np.delete(self.widths, self.rules.forced)

        @cache
        def posterior_mode(sd: float) -> tuple[Estimate, Objective]:
            ridge = data.unit_weight / (sd**2 * data.rows * data.mean_weight)
            objective = Objective(family, ridge, unpenalised=forced)
            return self._fit(support, objective), objective

        def gain_of(fit: Estimate) -> Gain:
            deviance = max(null.objective - fit.objective, 0.0)
            information = self.linearised(fit).information
            return Gain(deviance / data.unit_weight, information / data.unit_weight)

        model = Selected(
            terms=len(support) - len(forced),
            slopes=self.least_squares(support).rank - self.least_squares(forced).rank,
            gain=gain_of(self.maximum_likelihood(support)),
            shrunken_gain=lambda sd: gain_of(posterior_mode(sd)[0]),
            candidate_terms=len(free),
            candidate_columns=int(free.sum()),
        )
        sd = prior_sd(family.events(data), model)
        return None if sd is None else (sd, self._finite(*posterior_mode(sd)))

    def made_finite(self, fit: Estimate, penalised: bool) -> Estimate:
        """The coefficients to report: Firth's for infinite or biased ones; Laplace's if known."""
        laplace = self.data.random and self.data.random.estimate
        is_finite = isinstance(fit, FamilyEstimate) and not fit.separated.any()
        is_finite &= self.data.level_bias == 1
        if laplace and is_finite and np.array_equal(laplace.columns, fit.columns):
            return laplace
        return self._finite(fit, self.objective if penalised else Objective(self.objective.loss))

    def _finite(self, fit: Estimate, objective: Objective) -> Estimate:
        if self.family is None or not isinstance(fit, FamilyEstimate):
            return fit
        if not fit.separated.any() and self.data.level_bias == 1:
            return fit
        columns, compressed = fit.columns, self.compressed(fit.columns)
        return self.family.fit_firth(compressed, columns, self.owners[columns], objective)

    def evaluate(self, support: Support) -> Evaluation:
        if self.is_well_conditioned:
            columns = self.columns(support)
            if self.is_least_squares or QUADRATIC.holds(self.objective):
                value = self.standard.lowest_loss(columns, self.objective.ridge) * self.data.total
            else:
                value = self.penalised(support).objective
            return Evaluation(value, len(columns) + self.data.base_rank)
        fit = self.least_squares(support)
        estimate = fit if self.is_least_squares else self.penalised(support)
        return Evaluation(estimate.objective, fit.rank)
