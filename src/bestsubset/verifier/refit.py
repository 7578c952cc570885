"""A support -> a checked Fit: a refit, its loss on the original rows, and the rules."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from bestsubset.design.candidate_set import CandidateSet
from bestsubset.errors import InputError, SolverError
from bestsubset.linalg.compression import Compressed, compress
from bestsubset.linalg.least_squares import (
    Estimate,
    LeastSquares,
    fit_compressed,
    independent_columns,
)
from bestsubset.linalg.observations import Floats, Ints
from bestsubset.losses import SQUARED
from bestsubset.losses.criteria import CRITERIA, Criterion
from bestsubset.losses.objective import Objective
from bestsubset.results import INTERCEPT, Fit
from bestsubset.results.records import Record
from bestsubset.search.problem import OPTIMAL_GAP, Problem, Support
from bestsubset.verifier.evaluation import Equation, losses, ridge_penalties

_SHARED_COLUMNS = 128  # models share one pass over the rows while they use no more than this
_LIMIT_TOLERANCE = 1e-6


class Verifier:
    """Every figure that users see about a model comes from here."""

    def __init__(
        self,
        candidates: CandidateSet,
        problem: Problem | None = None,
        variance: float | None = None,
        sample_size: int | None = None,
    ) -> None:
        self.candidates = candidates
        self.data = candidates.data
        self.problem = problem or Problem(
            candidates.data,
            candidates.starts,
            candidates.linear_rules,
            candidates.terms,
            Objective(candidates.loss),
        )
        self._given_variance = variance
        self.rows = sample_size or self.data.rows  # the n of the criteria
        if self.rows < self.data.rows:
            raise InputError("`sample_size` cannot be less than the {} rows used.", self.data.rows)

    @property
    def full(self) -> LeastSquares | None:
        """The model with all terms; None if it is saturated."""
        fit = self.problem.full
        return fit if fit is not None and fit.rank < self.rows else None

    @property
    def variance(self) -> float | None:
        """s², for Cp."""
        if self._given_variance is not None or self.full is None:
            return self._given_variance
        return max(self.full.rss, self.data.exact_rss) / (self.rows - self.full.rank)

    def criterion(self, name: str) -> Criterion:
        return self.problem.criterion(name, self.rows, self.variance)

    def fits(self, supports: Sequence[Support]) -> list[Fit]:
        """The refit of each model, in order, with nothing claimed about optimality."""
        entries = [entry for group in self._groups(supports) for entry in self._entries(*group)]
        rss, objective, rank, size = (
            np.array([entry[key] for entry in entries])
            for key in ("deviance", "objective", "rank", "size")
        )
        for name, values in self.figures(rss, objective, rank, size).items():
            for entry, value in zip(entries, values.tolist(), strict=True):
                entry[name] = value if math.isfinite(value) else None
        return [Fit(candidates=self.candidates, **entry) for entry in entries]

    def figures(self, rss: Floats, objective: Floats, rank: Ints, size: Ints) -> dict[str, Floats]:
        """R² and every criterion, for many models at once; not finite where undefined."""
        loss = self.problem.objective.loss
        if self.problem.family:
            figures = dict.fromkeys(("r2", *CRITERIA), np.full(len(rss), np.nan))
            return figures | {n: self.criterion(n).value(rss, rank, size) for n in loss.criteria}
        figures = {"r2": 1 - rss / (self.data.total or np.nan)}
        deviance = loss.deviance(rss, objective, self.rows)
        for name in CRITERIA:
            fit = deviance if name in loss.criteria else rss  # the others describe the refit
            figures[name] = self.criterion(name).value(fit, rank, size)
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
        slopes = np.abs(list(fit.coefficients.values()))[self.data.intercept :]
        moved = float(np.spacing(slopes) @ compress(self.data, fit.columns).lengths)
        return self.problem.objective.loss.highest_loss(moved**2, self.data)

    def _groups(self, supports: Sequence[Support]) -> Iterator[tuple[Compressed, list[Support]]]:
        """Neighbouring models with few columns between them, and a factor that covers them."""
        groups: list[tuple[set[int], list[Support]]] = []
        widest = 0
        for support in supports:
            own = set(self.problem.columns(support).tolist())
            widest = max(widest, len(own))
            if not groups or len(groups[-1][0] | own) > max(_SHARED_COLUMNS, 2 * widest):
                groups.append((set(), []))
                widest = len(own)
            groups[-1][0].update(own)
            groups[-1][1].append(support)
        rows, width = self.data.x.shape
        whole = self.problem.standard.compressed if rows > width else None
        for union, members in groups:
            yield whole or compress(self.data, np.array(sorted(union), dtype=np.intp)), members

    def _entries(self, compressed: Compressed, members: list[Support]) -> list[Record]:
        """Fitting supplies only the coefficients: each loss is what they reach on the rows."""
        problem = self.problem
        columns = [problem.columns(support) for support in members]
        fits = [fit_compressed(compressed, own) for own in columns]
        equations = list(map(_equation, columns, fits))
        squares = losses(self.data, equations, SQUARED).tolist()
        entries: list[Record] = [
            {
                "support": tuple(support),
                "columns": equation.columns,
                "size": len(support),
                "terms": [problem.names[term] for term in support],
                "coefficients": self._named(equation),
                "objective": rss,
                "deviance": rss,
                "rss": rss,
                "rank": fit.rank,
                "exact": rss <= self.data.exact_rss,
                "not_identifiable": self.not_identifiable(compressed, equation.columns, fit),
                "broken_rules": problem.rules.broken(support),
            }
            for support, fit, equation, rss in zip(members, fits, equations, squares, strict=True)
        ]
        if problem.family:
            for entry in entries:
                estimate = problem.penalised(entry["support"])
                entry["coefficients"] = self._named(_equation(entry["columns"], estimate))
                entry["objective"] = estimate.objective
                entry["deviance"] = problem.maximum_likelihood(entry["support"]).objective
                entry["exact"] = entry["deviance"] <= problem.exact_objective
        elif not problem.is_least_squares:
            self._apply_objective(compressed, entries)
        return entries

    def _apply_objective(self, compressed: Compressed, entries: list[Record]) -> None:
        problem, objective = self.problem, self.problem.objective
        equations = [
            _equation(own, objective.fit(compressed, own, problem.owners[own]))
            for own in (entry["columns"] for entry in entries)
        ]
        values = losses(self.data, equations, objective.loss)
        if objective.ridge:
            values = values + ridge_penalties(problem, equations)
        for entry, equation, value in zip(entries, equations, values.tolist(), strict=True):
            entry["least_squares"] = entry["coefficients"]
            entry["coefficients"] = self._named(equation)
            entry["objective"] = math.inf if math.isnan(value) else value  # no coefficients fit
            limited = objective.limits_coefficients
            if limited and self._breaks_limits(compressed, equation.columns, equation.coefficients):
                entry["broken_rules"] = [*entry["broken_rules"], "the limits on coefficients"]

    def _breaks_limits(self, compressed: Compressed, columns: Ints, coefficients: Floats) -> bool:
        """By more than a small share of the coefficients, or of those that would explain all."""
        normals, levels = self.problem.objective.inequalities(columns)
        lengths = compressed.lengths[np.searchsorted(compressed.columns, columns)]
        scales = np.abs(coefficients) + np.sqrt(self.data.total) / np.where(lengths, lengths, 1.0)
        slack = _LIMIT_TOLERANCE * (abs(normals) @ scales)
        return bool((normals @ coefficients + slack < levels).any())

    def names(self, columns: Ints) -> list[str]:
        names = self.candidates.column_names
        return [INTERCEPT] * self.data.intercept + [names[column] for column in columns.tolist()]

    def _named(self, equation: Equation) -> dict[str, float]:
        numbers = [equation.intercept.high] * self.data.intercept + equation.coefficients.tolist()
        return dict(zip(self.names(equation.columns), numbers, strict=True))

    def not_identifiable(
        self, compressed: Compressed, columns: Ints, fit: LeastSquares
    ) -> list[str]:
        if fit.identifiable.all():
            return []
        names = self.names(columns[~fit.identifiable])
        if not self.data.intercept:
            return names
        # The intercept is lost too if the columns have the model's whole rank without it.
        places = np.searchsorted(compressed.columns, columns)
        scaled = compressed.factor[:, places] / compressed.reference_lengths[places]
        levels = math.sqrt(self.data.rows * self.data.mean_weight) * fit.means
        levels /= compressed.reference_lengths[places]
        # Shrinking one row changes no rank, and keeps large means from hiding the other rows.
        uncentred = np.vstack([levels / np.abs(levels[~fit.identifiable]).max(initial=1.0), scaled])
        involved = uncentred[:, ~fit.identifiable]
        kept = independent_columns(involved, np.zeros(len(involved)))[0]
        return names if kept.sum() > fit.kept[~fit.identifiable].sum() else names[1:]


def _equation(columns: Ints, fit: Estimate) -> Equation:
    return Equation(columns, fit.exact_intercept, fit.coefficients, fit.remainders)
