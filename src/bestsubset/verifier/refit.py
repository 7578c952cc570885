"""A support -> a checked Fit: a refit, its loss on the original rows, and the rules."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from bestsubset.criteria.definitions import CRITERIA, LIKELIHOOD_CRITERIA, Criterion
from bestsubset.criteria.scale import Scale
from bestsubset.design.candidate_set import CandidateSet
from bestsubset.errors import InputError, SolverError
from bestsubset.fitting.newton import FamilyEstimate
from bestsubset.fitting.table import FitTable
from bestsubset.linalg.compression import Compressed, compress
from bestsubset.linalg.least_squares import (
    Estimate,
    LeastSquares,
    aliased_shares,
    fit_compressed,
    independent_columns,
)
from bestsubset.linalg.observations import Floats, Ints
from bestsubset.losses import SQUARED
from bestsubset.results import Fit
from bestsubset.results.family_fit import FamilyFit
from bestsubset.results.model_list import ModelList
from bestsubset.results.partial_fit import CoxFit, PartialFit
from bestsubset.results.records import Record
from bestsubset.search.many_fits import stack_fits
from bestsubset.search.problem import OPTIMAL_GAP, Problem, Support
from bestsubset.verifier.evaluation import checked_deviances, deviance, losses, ridge_penalties

_SHARED_COLUMNS = 128  # models share one pass over the rows while they use no more than this
_LIMIT_TOLERANCE = 1e-6
_FITS: dict[str | None, type[Fit]] = {"times": CoxFit, "matched": PartialFit}  # by outcome


class Verifier:
    """Refits models, and computes every figure that users see about them."""

    def __init__(
        self,
        candidates: CandidateSet,
        problem: Problem,
        estimate_scale: Callable[[], Scale] = Scale,
        variance: float | None = None,
        sample_size: int | None = None,
        may_shrink: bool = False,
    ) -> None:
        """`may_shrink` is for models that are selected, and not named in advance."""
        self.shrinks = may_shrink and any(each.has_few_events for each in problem.branches)
        self.candidates = candidates
        self.data = problem.data if candidates.data.random else candidates.data
        self.problem = problem
        self._estimate_scale, self._given_variance = estimate_scale, variance
        usual = candidates.loss.sample_size(self.data)
        self.rows = sample_size or usual  # the n of the criteria
        if self.rows < min(usual, self.data.rows):
            raise InputError(
                "`sample_size` cannot be less than the {} used.",
                f"{self.data.rows} rows" if usual >= self.data.rows else f"{usual} events",
            )

    @property
    def width(self) -> int:
        """The candidates' columns, with the dummies that their structure does without."""
        return len(self.candidates.column_names)

    @property
    def full(self) -> LeastSquares | None:
        """The model with all terms; None if it is saturated."""
        fit = self.problem.full
        return fit if fit is not None and fit.rank < self.rows else None

    @property
    def variance(self) -> float | None:
        """s², for Cp."""
        if self.data.random:
            return None
        if self._given_variance is not None or self.full is None:
            return self._given_variance
        return max(self.full.rss, self.data.exact_rss) / (self.rows - self.full.rank)

    @cached_property
    def scale(self) -> Scale:
        return self._estimate_scale()

    @property
    def kept_terms(self) -> list[str]:
        """Those that the scale could hide, where they have been put in every model."""
        forced = self.problem.rules.forced
        return [self.problem.names[term] for term in self.scale.kept if term in forced]

    @property
    def events(self) -> float:
        """In a family, as many independent events would carry the information that these do."""
        assert self.problem.family is not None
        return self.problem.family.events(self.data) * self.data.unit_weight / self.scale.dispersion

    def of(self, support: Support) -> "Verifier":
        """The one whose rows this model is fitted to."""
        return self

    def criterion(self, name: str) -> Criterion:
        divisor = self.scale.divisor if name in LIKELIHOOD_CRITERIA else 1.0
        return self.problem.criterion(name, self.rows, self.variance, divisor)

    def fits(self, supports: Sequence[Support]) -> list[Fit]:
        """The refit of each model, in order, with nothing claimed about optimality.

        Least-squares fits are stacked. Any that this leaves in doubt, and all others, are careful.
        """
        fits: list[Fit] = []
        for compressed, members in self._groups(supports):
            table = self.checked(stack_fits(self.problem, members, compressed=compressed))
            is_doubtful = np.isnan(table.deviances)
            if len(self.problem.rules):
                is_doubtful |= ~self.problem.rules.permits(members)
            indices = np.flatnonzero(is_doubtful).tolist()
            entries = self._entries(compressed, [members[k] for k in indices]) if indices else []
            models = self.listed(members, table, dict(zip(indices, entries, strict=True)))
            fits += models.fits(range(len(models)))
        return fits

    def checked(self, table: FitTable) -> FitTable:
        """With the deviances that its coefficients reach on the rows; NaN where in doubt."""
        return replace(table, deviances=checked_deviances(self.problem, table))

    def listed(
        self, supports: Sequence[Support], table: FitTable, irregular: dict[int, Record]
    ) -> ModelList:
        """A checked table with its figures. `irregular` has the careful fits, by place."""
        deviances, objectives = table.deviances.copy(), table.deviances.copy()
        ranks, sizes = table.ranks.copy(), np.array(list(map(len, supports)))
        for place, entry in irregular.items():
            deviances[place], objectives[place] = entry["deviance"], entry["objective"]
            ranks[place] = entry["rank"]
        figures: Record = {
            "size": sizes,
            "rank": ranks,
            "objective": objectives,
            "deviance": deviances,
            "exact": deviances <= self.problem.exact_deviance,
            **self.figures(deviances, objectives, ranks, sizes),
        }
        if not self.problem.family:
            figures["rss"] = deviances
        return ModelList(self.new_fit, self.candidates, supports, table, figures, irregular)

    @cached_property
    def new_fit(self) -> Callable[..., Fit]:
        """Makes a `Fit`, with what all models share filled in."""
        scale, outcome = self.scale, self.candidates.loss.outcome
        kind = _FITS.get(outcome, FamilyFit) if self.problem.family else Fit
        return partial(
            kind,
            candidates=self.candidates,
            scale=scale,
            dispersion=scale.dispersion if self.problem.family else None,
            design_effect=scale.design_effect,
        )

    def figures(
        self, refit: Floats, objective: Floats, rank: Ints, size: Ints
    ) -> dict[str, Floats]:
        """Every figure that applies, from many models' plain deviances; not finite if undefined."""
        problem, loss = self.problem, self.problem.objective.loss
        names = LIKELIHOOD_CRITERIA if self.data.random else CRITERIA
        plain = {name: problem.criterion(name, self.rows, self.variance) for name in names}
        total = plain["aic"].total if problem.family else self.candidates.data.raw.total
        explained = 1 - refit / (total or np.nan)
        likelihood = (problem.family or self.candidates.loss).log_likelihood(refit, self.data)
        if problem.family:
            criteria = [c for name in loss.criteria for c in (plain[name], self.criterion(name))]
            return {
                "deviance_explained": explained,
                "log_likelihood": likelihood,
                **{each.figure: each.value(refit, rank, size) for each in criteria},
            }
        figures = {"r2": explained, "deviance_explained": explained, "log_likelihood": likelihood}
        own = loss.deviance(refit, objective, self.rows)
        scaled = () if self.scale.divisor == 1 else map(self.criterion, LIKELIHOOD_CRITERIA)
        for each in (*plain.values(), *scaled):
            # Those that cannot choose under this loss describe the refit.
            value = each.value(own if each.name in loss.criteria else refit, rank, size)
            figures[each.figure] = value
        return figures

    def confirm(self, fit: Fit, objective: float) -> None:
        """Raise unless a solver's model meets the rules, and has the objective that it claimed."""
        if fit.broken_rules:
            raise SolverError(f"The solver's model {fit.terms} breaks {fit.broken_rules}.")
        allowed = OPTIMAL_GAP * fit.objective + 2 * self.problem.exact_objective
        # What rounding the coefficients costs is no fault of the search. It shows in the gap.
        rounding = self._rounding_cost(fit) if fit.objective - objective > allowed else 0.0
        if not abs(fit.objective - objective) <= allowed + rounding:
            raise SolverError(
                f"The search gave {objective:.10g} for {fit.terms}, but the refit gives "
                f"{fit.objective:.10g}. These columns may be too nearly collinear to fit reliably."
            )

    def _rounding_cost(self, fit: Fit) -> float:
        """The most that storing the slopes as doubles adds to the loss."""
        if self.problem.family:
            return 0.0
        slopes = np.abs(fit.linear_parts()[1])
        moved = float(np.spacing(slopes) @ compress(self.data, fit.columns).lengths)
        return self.problem.objective.loss.highest_loss(moved**2, self.data)

    def _groups(self, supports: Sequence[Support]) -> Iterator[tuple[Compressed, list[Support]]]:
        """Neighbouring models with few columns between them, and a factor that covers them."""
        problem, width = self.problem, self.data.x.shape[1]
        if supports and width <= _SHARED_COLUMNS and self.data.rows > width:
            yield problem.compressed(np.arange(width)), list(supports)
            return
        groups: list[tuple[set[int], list[Support]]] = []
        widest = 0
        for support in supports:
            own = set(problem.columns(support).tolist())
            widest = max(widest, len(own))
            if not groups or len(groups[-1][0] | own) > max(_SHARED_COLUMNS, 2 * widest):
                groups.append((set(), []))
                widest = len(own)
            groups[-1][0].update(own)
            groups[-1][1].append(support)
        for union, members in groups:
            yield problem.compressed(np.array(sorted(union), dtype=np.intp)), members

    def _entries(self, compressed: Compressed, members: list[Support]) -> list[Record]:
        """Fit each model with care. Its loss is what its coefficients reach on the rows."""
        problem = self.problem
        if compressed is problem.standard.compressed:  # the search may have made these fits
            fits = list(map(problem.least_squares, members))
        else:
            fits = [fit_compressed(compressed, problem.columns(support)) for support in members]
        entries: list[Record] = [
            {
                "support": tuple(support),
                "columns": fit.columns,
                "terms": [problem.names[term] for term in support],
                "rank": fit.rank,
                "not_identifiable": self.not_identifiable(compressed, fit),
                "broken_rules": problem.rules.broken(support),
            }
            for support, fit in zip(members, fits, strict=True)
        ]
        if problem.family:
            for entry in entries:
                self._apply_family(compressed, entry)
            return entries
        squares = losses(self.data, fits, SQUARED).tolist()
        for entry, fit, rss in zip(entries, fits, squares, strict=True):
            entry.update(objective=rss, deviance=rss)
            entry["coefficients"] = self._named(fit)
        if not problem.is_least_squares:
            self._apply_objective(compressed, entries)
        return entries

    def _apply_family(self, compressed: Compressed, entry: Record) -> None:
        problem, support = self.problem, entry["support"]
        assert problem.family is not None
        fit: Estimate = (plain := problem.maximum_likelihood(support))
        entry["objective"] = entry["deviance"] = deviance(problem.family, self.data, plain)
        entry["coefficients"] = self._named(problem.made_finite(fit, penalised=False))
        if self.shrinks and (shrunk := problem.shrunk(support)):
            entry["maximum_likelihood"], entry["prior_sd"] = entry["coefficients"], shrunk[0]
            entry["coefficients"] = self._named(shrunk[1])
        if not problem.is_maximum_likelihood:
            fit = problem.penalised(support)
            entry["maximum_likelihood"], entry["objective"] = entry["coefficients"], math.inf
            entry["coefficients"] = self._named(
                equation := problem.made_finite(fit, penalised=True)
            )
            if isinstance(fit, FamilyEstimate):  # otherwise no coefficients meet the limits
                penalty = float(ridge_penalties(problem, [fit])[0])
                entry["objective"] = deviance(problem.family, self.data, fit) + penalty
            self._check_limits(compressed, entry, equation)
        if isinstance(fit, FamilyEstimate):
            entry["separated"] = list(itertools.compress(self.names(fit.columns), fit.separated))

    def _apply_objective(self, compressed: Compressed, entries: list[Record]) -> None:
        problem, objective = self.problem, self.problem.objective
        equations = [problem.penalised(entry["support"]) for entry in entries]
        values = losses(self.data, equations, objective.loss)
        if objective.ridge:
            values = values + ridge_penalties(problem, equations)
        for entry, equation, value in zip(entries, equations, values.tolist(), strict=True):
            entry["least_squares"] = entry["coefficients"]
            entry["coefficients"] = self._named(equation)
            entry["objective"] = math.inf if math.isnan(value) else value  # no coefficients fit
            self._check_limits(compressed, entry, equation)

    def _check_limits(self, compressed: Compressed, entry: Record, equation: Estimate) -> None:
        """Record a broken rule unless the coefficients meet their limits.

        To within a small share of the coefficients, or of those that would explain all.
        """
        if not self.problem.objective.limits_coefficients:
            return
        columns, coefficients, data = equation.columns, equation.coefficients, self.data
        normals, levels = self.problem.objective.inequalities(columns)
        lengths = compressed.lengths[np.searchsorted(compressed.columns, columns)]
        total = data.rows * data.mean_weight if self.problem.family else data.total
        scales = np.abs(coefficients) + np.sqrt(total) / np.where(lengths, lengths, 1.0)
        slack = _LIMIT_TOLERANCE * (abs(normals) @ scales)
        if (normals @ coefficients + slack < levels).any():
            entry["broken_rules"] = [*entry["broken_rules"], "the limits on coefficients"]

    def names(self, columns: Ints) -> list[str]:
        return self.candidates.coefficient_names(columns)

    def _named(self, equation: Estimate) -> dict[str, float]:
        values = self.data.with_intercept(equation.intercept, equation.coefficients)
        return self.candidates.named(equation.columns, values, equation.effects)

    def not_identifiable(self, compressed: Compressed, fit: LeastSquares) -> list[str]:
        if fit.identifiable.all():
            return []
        if not self.data.structure.is_dense:
            return self._confounded(compressed, fit)
        names = self.names(fit.columns[~fit.identifiable])
        if not self.data.intercept:
            return names
        # The intercept is lost too if the columns have the model's whole rank without it.
        indices = np.searchsorted(compressed.columns, fit.columns)
        scaled = compressed.factor[:, indices] / compressed.reference_lengths[indices]
        levels = math.sqrt(self.data.rows * self.data.mean_weight) * fit.means
        levels /= compressed.reference_lengths[indices]
        # Shrinking one row changes no rank, and keeps large means from hiding the other rows.
        uncentred = np.vstack([levels / np.abs(levels[~fit.identifiable]).max(initial=1.0), scaled])
        involved = uncentred[:, ~fit.identifiable]
        kept = independent_columns(involved, np.zeros(len(involved)))[0]
        return names if kept.sum() > fit.kept[~fit.identifiable].sum() else names[1:]

    def _confounded(self, compressed: Compressed, fit: LeastSquares) -> list[str]:
        """Name the coefficients that cannot be identified beside the structure's effects.

        A combination of columns that is constant within levels takes their effects with it.
        """
        indices = np.searchsorted(compressed.columns, fit.columns)
        lengths = compressed.reference_lengths[indices]
        combinations = np.eye(len(indices))[:, ~fit.kept]
        scaled = compressed.factor[:, indices] / lengths
        combinations[fit.kept] = -aliased_shares(scaled, fit.kept)[0]
        directions, rows = combinations / lengths[:, None], np.ones(self.data.rows, bool)
        moved = self.data.structure.undetermined(fit.columns, directions, ~fit.identifiable, rows)
        return list(itertools.compress(self.names(fit.columns), moved))
