"""A selection: the chosen model, the path, and what was proved."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
import pandas as pd

from bestsubset.criteria.definitions import deltas_and_weights, figure_of
from bestsubset.design.candidate_set import CandidateSet
from bestsubset.errors import InputError
from bestsubset.files import FilePath
from bestsubset.report import plots
from bestsubset.report import selection as text
from bestsubset.report.canvas import Panels, draw
from bestsubset.report.models import fit_figures
from bestsubset.results.average import Average, averaged, coded_alike
from bestsubset.results.bootstrap import RESAMPLE_SECONDS, Bootstrap
from bestsubset.results.effects import EFFECTS_IN_A_REPORT, effect_panels
from bestsubset.results.fit import Fit, Procedure
from bestsubset.results.model_list import values_of
from bestsubset.results.partial_fit import CoxFit
from bestsubset.results.records import Details, Record, Reported, StepRecord, entries, versions
from bestsubset.search.interface import Status

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_NOT_RECORDED = ("candidates", "contenders", "details", "models", "_procedure", "_averaging")
_TABLE_COLUMNS = ("size", "n_coefficients", "terms", "objective", "bound", "gap", "status")


class Update(NamedTuple):
    """Of one size, in the objective's units; or, where `size` is None, in the criterion's."""

    seconds: float
    size: int | None
    incumbent: float
    bound: float
    gap: float  # relative for a size, a difference for a criterion


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(Reported):
    """The outcome of a selection. Print it for a summary.

    Attributes:
        best: The chosen model, a `Fit`. Where a criterion chose it, its `bound` and `gap` are in
            the criterion's units.
        path: The model with the lowest RSS, deviance or other objective at each size.
        status: "optimal" if `best` is proved, and otherwise why it is not.
        proved_up_to: No model of up to this many terms beats `best` by the criterion.
        notes: The defaults that applied, and cautions about the model.
        advice: What would help to prove what is unproved.
    """

    kind: ClassVar[str] = "selection"

    candidates: CandidateSet
    best: Fit
    path: list[Fit]
    # Where terms differ in width: each size's best model once its coefficients are charged for.
    contenders: list[Fit] | None = None
    method: str = "best subset"
    criterion: str | None = None
    chosen_by: Literal["size", "criterion", "path", "cv"] = "size"
    cap: int | None = None  # the largest size searched, if there are more terms than that
    most_coefficients: int | None = None  # where the default BIC was kept to such models
    kept: Sequence[str] = ()  # terms put in every model, since the design effect could hide them
    proved_up_to: int | None = None  # no model of up to this many terms beats `best`
    box: float | None = None  # for `box_optimal`: the limit on the standardised coefficients
    # A better model would change some row's linear predictor by more than this.
    proved_radius: float | None = None
    # Models that are better than `best` at the parameters that were held, and worse at their own.
    refitted_rivals: int = 0
    objective: str = "rss"  # what a model's `objective` is: see `LABELS` in report/
    solver: str | None = None
    formulation: str | None = None
    interrupted: bool = False
    notes: Sequence[str] = ()
    advice: str | None = None  # what would help, when something is unproved
    seconds: float = 0.0
    nodes: int = 0
    trace: Sequence[Update] = ()  # bound and incumbent over time
    options: Mapping[str, Any] = field(default_factory=dict)  # keywords to run it again
    details: Details = field(default_factory=Details)
    _procedure: Procedure | None = None  # how `best` was chosen
    _averaging: Procedure | None = None  # how an average is made, for its intervals

    @property
    def status(self) -> Status:
        return self.best.status

    @property
    def is_fully_proved(self) -> bool:
        """Whether `best` is proved, and so is every model of the folds that chose its size."""
        share = self.details["validation"]["share_proved"] if "validation" in self.details else None
        return self.status == "optimal" and share in (None, 1)

    @property
    def family(self) -> str:
        return self.candidates.family

    @property
    def dispersion(self) -> float | None:
        """That of `best`; None in the Gaussian family."""
        return self.best.dispersion

    @property
    def top(self) -> Sequence[Fit]:
        """`best`, then the runners-up that `nbest` asked for."""
        return self.best.with_runners_up

    def made_by(self, procedure: Procedure, **changes: Any) -> Self:
        """With intervals for `best` from this procedure, and with any other fields changed."""
        best = self.best.made_by(procedure)
        path = [best if fit is self.best else fit for fit in self.path]
        return replace(self, best=best, path=path, _procedure=procedure, **changes)

    def predict(self, rows: Any, **keywords: Any) -> Any:
        """Predict with `best`. See `Predictor.predict` for `level` and the other keywords."""
        return self.best.predict(rows, **keywords)

    def save(self, path: FilePath, *, intervals: bool = False) -> None:
        """Write `best` as JSON, for `bestsubset.load` and `bestsubset predict`.

        With `intervals`, the selection is repeated in ten folds, and the saved model takes `level`.
        """
        _, explained = fit_figures(self.candidates)
        about = {
            "method": self.method,
            "status": self.status,
            "criterion": self.criterion,
            "rows": self.candidates.data.rows,
            explained: getattr(self.best, explained),
            "options": self.options,
            "versions": versions(self.solver),
        }
        replace(self.best.to_save(intervals), about=about).save(path)

    def bootstrap(
        self,
        resamples: int = 200,
        *,
        level: float = 0.95,
        horizon: float | None = None,
        seed: int | None = None,
        time_limit: float | None = RESAMPLE_SECONDS,
        jobs: int = 1,
        scheduler: Any = None,
        progress: Callable[[int, int], None] | None = None,
    ) -> Bootstrap:
        """Repeat the whole selection on bootstrap samples, for intervals and honest performance.

        Args:
            resamples: The number of samples. They draw cases, whole groups or blocks of time.
            level: The share of the resamples that lie between `low` and `high`.
            horizon: In Cox's model, the time by which risks are checked. The default is the
                median time of the events.
            seed: Draws the samples. The default is the selection's.
            time_limit: Seconds for each search. The default is 5, or the selection's own if less.
            jobs, scheduler: Run in this many processes, or on the Dask cluster at this address.
            progress: Called with the number of selections done, and the number in all.

        Ctrl-C returns the figures so far, with `interrupted` set.
        """
        if self._procedure is None:
            raise InputError(
                "A selection on a Pyomo model cannot be repeated on other rows. For a bootstrap, "
                "give the table to select."
            )
        return self._procedure.bootstrap(
            self,
            resamples=resamples,
            level=level,
            horizon=horizon,
            seed=seed,
            time_limit=time_limit,
            jobs=jobs,
            scheduler=scheduler,
            progress=progress,
        )

    def average(self) -> Average:
        """The models of `top`, averaged with weights from the criterion, as in R's MuMIn."""
        return self._average

    @cached_property
    def _average(self) -> Average:
        if self.chosen_by != "criterion" or not {"within", "nbest"} & self.options.keys():
            raise InputError.of(
                "Averaging needs least-squares or maximum-likelihood fits that are ranked by a "
                "criterion. Select with `within`, such as `within=4`."
            )
        if self.candidates.dependence.needs_robust_errors and "within" not in self.options:
            raise InputError.of(
                "With `groups`, `order_by` or `survey_weights`, averaging needs `within`."
            )
        criterion, models = str(self.criterion), coded_alike(self.top, self.candidates)
        values = np.array(values_of(models, criterion))
        if (weights := deltas_and_weights(criterion, values)[1]) is None:
            raise InputError.of("Adjusted R² gives no weights: select with another `criterion`.")
        return Average(
            candidates=models[0].candidates if self.candidates.is_two_way else self.candidates,
            models=models,
            weights=weights,
            criterion=criterion,
            complete=self._is_top_proved,
            interrupted=self.interrupted,
            _procedure=self._averaging,
            **averaged(models, weights),
        )

    @property
    def _is_top_proved(self) -> bool:
        return all(fit.status == "optimal" for fit in self.top)

    def to_statsmodels(self) -> Any:
        """`best` as a statsmodels fit, whose tests and intervals ignore the selection."""
        return self.best.to_statsmodels()

    def listed_models(self) -> list[Fit]:
        """The path with its runners-up, and `best`, by size."""
        fits = [fit for first in self.path for fit in first.with_runners_up]
        if all(fit.terms != self.best.terms for fit in fits):
            # Its bound and gap are to be in the objective's units, as those of the others are.
            own = (fit for fit in self.contenders or () if fit.terms == self.best.terms)
            fits.append(next(own, replace(self.best, bound=None, gap=None)))
            fits.sort(key=lambda fit: fit.size)
        return fits

    def to_frame(self) -> pd.DataFrame:
        """One row for each model on the path, runners-up included, and for `best`."""
        return self._frame_of(self.listed_models())

    def _frame_of(self, fits: Sequence[Fit], *others: str) -> pd.DataFrame:
        criteria = self.candidates.loss.criteria
        quasi = [figure_of(name, self.best.divisor) for name in criteria]
        names = [
            *_TABLE_COLUMNS,
            *fit_figures(self.candidates),
            *self.candidates.parameters,
            *dict.fromkeys([*criteria, *quasi]),
            *others,
        ]
        frame = pd.DataFrame({name: values_of(fits, name) for name in names})
        return frame.assign(chosen=[terms == self.best.terms for terms in frame["terms"]])

    def to_dict(self) -> Record:
        """What the command prints with --json."""
        candidates = self.candidates.to_dict(self.options.get("size"), self.cap)
        record = {
            "status": self.status,
            "response": self.candidates.response,
            "family": self.family,
            **({} if self.dispersion is None else {"dispersion": self.dispersion}),
            "rows": candidates["rows"],
            **({"group_effects": self.best.group_effects} if self.best.group_effects else {}),
            **entries(self, *_NOT_RECORDED),
            **({"contenders": self.contenders} if self.contenders else {}),
            **self._extras(),
            **self.details,
        }
        return {**self._record(record, self.solver), "candidates": candidates}

    def _extras(self) -> Record:
        return {"top": self.top} if self.best.top else {}

    document = text.describe_best_subset

    def pictures(self) -> dict[str, Panels]:
        wanted = {
            plots.validation: "validation" in self.details,
            plots.steps: "steps" in self.details,
            plots.criteria: self.kind == "selection" and len(self.path) > 1,
            plots.terms: len(self.path) > 1,
            plots.search: len(self.trace) > 2,
        }
        found: dict[str, Panels] = {
            plot.__name__: [partial(draw, plot, self)] for plot in wanted if wanted[plot]
        }
        found |= effect_panels(self.best, self.best.terms, EFFECTS_IN_A_REPORT)
        found |= self.best.own_pictures()
        rows = self.best.diagnostics()
        return found | {
            p.__name__: [partial(draw, p, rows)]
            for p in plots.DIAGNOSTICS[self.candidates.loss.outcome]
        }

    def main_picture(self) -> Panels:
        name, panels = next(iter(self.pictures().items()))
        of_one_model = name in ("residuals", "calibration", "survival") or name.endswith(" effect")
        return [self.plot_terms] if of_one_model else panels

    def effect(self, term: str) -> pd.DataFrame:
        """Predictions of `best` as a term's variables move, with the others at typical values."""
        return self.best.effect(term)

    def plot_effect(self, term: str, ax: "Axes | None" = None) -> "Axes":
        """Plot `effect` for one term."""
        return self.best.plot_effect(term, ax)

    def plot_effects(self) -> "Figure":
        """A panel for each of the first 24 terms of `best`."""
        return self.best.plot_effects()

    def plot_criteria(self, ax: "Axes | None" = None) -> "Axes":
        """Criteria against size, with the choice marked."""
        return draw(plots.criteria, self, ax)

    def plot_terms(self, ax: "Axes | None" = None) -> "Axes":
        """Which terms are in each model."""
        return draw(plots.terms, self, ax)

    def plot_search(self, ax: "Axes | None" = None) -> "Axes":
        """The best value found and the proved bound, over time."""
        return draw(plots.search, self, ax)

    def plot_validation(self, ax: "Axes | None" = None) -> "Axes":
        """Validation error against size."""
        return draw(plots.validation, self, ax)

    def plot_residuals(self, ax: "Axes | None" = None) -> "Axes":
        """Residuals against fitted values."""
        return draw(plots.residuals, self.best.diagnostics(), ax)

    def plot_quantiles(self, ax: "Axes | None" = None) -> "Axes":
        """Residuals against normal quantiles."""
        return draw(plots.quantiles, self.best.diagnostics(), ax)

    def plot_calibration(self, ax: "Axes | None" = None) -> "Axes":
        """Observed against fitted means, in groups of rows. For a logistic or Poisson model."""
        return self._draw_diagnostic(plots.calibration, ax)

    def plot_roc(self, ax: "Axes | None" = None) -> "Axes":
        """The ROC curve of a logistic model, on the rows that it was fitted to."""
        return self._draw_diagnostic(plots.roc, ax)

    def plot_survival(self, ax: "Axes | None" = None) -> "Axes":
        """Observed and predicted survival of a Cox model, for rows of low, middle and high risk."""
        if not isinstance(self.best, CoxFit):
            raise InputError(f"A model of the {self.family} family has no survival plot.")
        return self.best.plot_survival(ax)

    def _draw_diagnostic(self, plot: Any, ax: "Axes | None") -> "Axes":
        if plot not in plots.DIAGNOSTICS[self.candidates.loss.outcome]:
            raise InputError(f"A model of the {self.family} family has no {plot.__name__} plot.")
        return draw(plot, self.best.diagnostics(), ax)


class StepwiseResult(Result):
    """The outcome of `stepwise`. `path` has the best model that the steps visited at each size."""

    kind: ClassVar[str] = "stepwise"
    document = text.describe_stepwise

    @property
    def steps(self) -> list[StepRecord]:
        return self.details["steps"]

    def plot_steps(self, ax: "Axes | None" = None) -> "Axes":
        """The criterion, step by step."""
        return draw(plots.steps, self, ax)


class LassoResult(Result):
    """The outcome of `lasso`.

    `best` has the shrunken coefficients, and their RSS or deviance as its `objective`. Its other
    figures, and the other models of `path`, are plain refits of their terms.
    """

    kind: ClassVar[str] = "lasso"
    document = text.describe_lasso

    @property
    def penalty(self) -> float:
        return self.details["penalty"]

    @property
    def relaxation(self) -> float:
        return self.details["relaxation"]
