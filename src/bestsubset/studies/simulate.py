"""bestsubset.simulate: the study of Hastie, Tibshirani and Tibshirani (2020)."""

import hashlib
import itertools
import json
import math
import numbers
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bestsubset.baselines.lasso import LassoGrid
from bestsubset.baselines.stepwise import stepwise_models
from bestsubset.criteria.scale import Scale
from bestsubset.errors import InputError, keyword
from bestsubset.files import FilePath, check_writable, write_text
from bestsubset.keywords import check_whole
from bestsubset.linalg.blas import blas_threads
from bestsubset.linalg.observations import Floats, Ints, Observations
from bestsubset.results.records import Record, plain
from bestsubset.results.studies import Simulation
from bestsubset.rules.linear_rules import LinearRules
from bestsubset.search.deadline import Deadline
from bestsubset.search.interface import SolverOptions
from bestsubset.search.problem import Problem
from bestsubset.selection import auto_ridge
from bestsubset.selection.options import solver_options as checked_solver_options
from bestsubset.selection.validation import best_subsets
from bestsubset.solvers.dispatch import load_solver, resolve
from bestsubset.studies.methods import SEARCHES, WITH_RIDGE, checked_methods
from bestsubset.validation.model_path import ModelPath
from bestsubset.validation.workers import Counted, Workers, to_stderr, until_interrupted

PUBLISHED_METHODS = ("best_subset", "forward", "lasso", "relaxed_lasso")
METHODS = (*PUBLISHED_METHODS, WITH_RIDGE)
SETTINGS = {
    "low": (100, 10, 5),
    "medium": (500, 100, 5),
    "high-5": (50, 1000, 5),
    "high-10": (100, 1000, 10),
}
SIGNAL_TO_NOISE = tuple(np.geomspace(0.05, 6, 10).tolist())
MEASURES = ("relative_risk", "relative_test_error", "variance_explained", "nonzeros", "f_score")
BETA_TYPES = (1, 2, 3, 5)  # the paper's numbers
MOST_DATA_SETS = 1_000_000
_GROUPS = ["setting", "rho", "beta_type", "snr", "method"]


@dataclass(frozen=True)
class Population:
    """Gaussian columns with correlation rho^|i − j|, and noise that gives the ratio `snr`."""

    n: int
    p: int
    s: int
    rho: float
    beta_type: int
    snr: float

    @cached_property
    def beta(self) -> Floats:
        beta = np.zeros(self.p)
        if self.beta_type == 1:
            # Counted from 1 as in the authors' R code, since halves round to even.
            beta[np.round(np.linspace(1, self.p, self.s)).astype(int) - 1] = 1.0
        else:
            beta[: self.s] = np.linspace(10, 0.5, self.s) if self.beta_type == 3 else 1.0
        if self.beta_type == 5:
            beta[self.s :] = 0.5 ** np.arange(1, self.p - self.s + 1)
        return beta

    @cached_property
    def signal(self) -> float:
        return self._variance(self.beta)

    def draw(self, rng: np.random.Generator) -> Observations:
        """n rows. As in the paper, the means are known to be 0, so no intercept is fitted."""
        columns = rng.standard_normal((self.p, self.n))
        columns[1:] *= math.sqrt(1 - self.rho**2)
        for column in range(1, self.p):
            columns[column] += self.rho * columns[column - 1]
        noise = math.sqrt(self.signal / self.snr) * rng.standard_normal(self.n)
        return Observations(columns.T, self.beta @ columns + noise, intercept=False)

    def measures(self, columns: Ints, coefficients: Floats) -> dict[str, float]:
        """Exact expectations over new rows, and how well the nonzeros match the true ones."""
        estimate = np.zeros(self.p)
        estimate[columns] = coefficients
        risk, noise = self._variance(estimate - self.beta), self.signal / self.snr
        found, true = estimate != 0, self.beta != 0
        values = (
            risk / self.signal,
            (risk + noise) / noise,
            1 - (risk + noise) / (self.signal + noise),
            int(found.sum()),
            float(2 * (found & true).sum() / (found.sum() + true.sum())),
        )
        return dict(zip(MEASURES, values, strict=True))

    def _variance(self, coefficients: Floats) -> float:
        """b'Σb."""
        used = np.flatnonzero(coefficients)
        covariance = self.rho ** np.abs(used[:, None] - used)
        return float(coefficients[used] @ covariance @ coefficients[used])


@dataclass(frozen=True)
class DataSet:
    """All that one task's rows depend on."""

    setting: str
    rho: float
    beta_type: int
    snr: float
    repetition: int
    methods: Sequence[str]
    max_size: int
    time_limit: float
    seed: int
    solving: Record  # the solver's other keywords that differ from their defaults

    def key(self) -> Record:
        """What its file in a checkpoint is named after."""
        key = asdict(self)
        if self.beta_type == 1:
            key["true_terms"] = np.flatnonzero(self.population.beta).tolist()
        key.update(key.pop("solving"))
        return key

    @property
    def population(self) -> Population:
        return Population(*SETTINGS[self.setting], self.rho, self.beta_type, self.snr)

    def draw(self) -> tuple[Problem, Observations]:
        """The problem on the training rows, and the validation rows."""
        population, (n, p, s) = self.population, SETTINGS[self.setting]
        # A repetition draws the same numbers at every ratio, which makes the curves smooth.
        rng = np.random.default_rng([self.seed, n, p, s, self.repetition])
        training, validation = population.draw(rng), population.draw(rng)
        names = [f"x{column}" for column in range(p)]
        return Problem(training, np.arange(p + 1), LinearRules.from_rows(p), names), validation


class Checkpoint:
    """A folder with one small file for each finished task, so that a killed study can resume.

    A file is named after all that its task depends on, so studies can share a folder.
    """

    def __init__(self, folder: FilePath) -> None:
        self.folder = Path(folder).expanduser()
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot make the folder {self.folder}: {error.strerror}.") from error
        check_writable(self._path({}))

    def load(self, task: Record) -> list[Record] | None:
        """None if the task has to be run: it is not finished, or its file is damaged."""
        try:
            saved = json.loads(self._path(task).read_bytes())
            return saved["rows"] if saved["task"] == plain(task) else None
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def save(self, task: Record, rows: list[Record]) -> None:
        write_text(self._path(task), json.dumps(plain({"task": task, "rows": rows})))

    def _path(self, task: Record) -> Path:
        digest = hashlib.sha256(json.dumps(plain(task), sort_keys=True).encode()).hexdigest()
        return self.folder / f"{digest[:24]}.json"


def simulate(
    settings: str | Iterable[str] = "low",
    *,
    rho: float | Iterable[float] = 0.35,
    beta_type: int | Iterable[int] = 2,
    snr: float | Iterable[float] | None = None,
    repetitions: int = 10,
    methods: str | Iterable[str] = PUBLISHED_METHODS,
    max_size: int = 50,
    time_limit: float | None = 10.0,
    solver: str = "auto",
    formulation: str | None = None,
    gap: float = 0.0,
    threads: int | None = None,
    seed: int = 0,
    solver_options: Mapping[str, Any] | None = None,
    warm_start: bool = True,
    presolve: bool = True,
    checkpoint: FilePath | None = None,
    jobs: int = 1,
    scheduler: str | None = None,
    progress: Counted | None = None,
    notify: Callable[[str], None] = to_stderr,
) -> Simulation:
    """Rerun the study of Hastie, Tibshirani and Tibshirani (2020), over every combination given.

    Args:
        settings: (n, p, s) by name: low (100, 10, 5), medium (500, 100, 5), high-5 (50, 1000, 5)
            or high-10 (100, 1000, 10).
        rho: Columns i and j have correlation rho^|i − j|. The paper has 0, 0.35 and 0.7.
        beta_type: 1 is s evenly spaced ones, 2 the first s ones, 3 the first s falling from 10 to
            0.5, and 5 s ones and then a tail of 0.5^(i − s).
        snr: Signal-to-noise ratios. The default is ten, log-spaced from 0.05 to 6.
        repetitions: Data sets for each combination. Each has a validation set of n rows.
        methods: Among best_subset, forward, lasso and relaxed_lasso, which are the default, and
            best_subset_ridge, which tunes a ridge too, as `ridge="auto"` does.
        max_size: The largest model of best subset and forward selection.
        time_limit: Seconds for best subset on each data set, all sizes together.
        solver, formulation, gap, solver_options, warm_start, presolve: For best subset.
        threads, seed, notify: As for `select`.
        checkpoint: A folder that keeps each finished data set; the same call resumes from it.
        jobs, scheduler: Run in this many processes, or on the Dask cluster at this address.
        progress: Called with the number of data sets done, and the number that were left to do.

    `to_frame()` has a row for each fit. Ctrl-C returns those finished, with `interrupted` set.
    """
    snr = SIGNAL_TO_NOISE if snr is None else snr
    grid = {
        "settings": _each("settings", settings, str, SETTINGS.__contains__, ", ".join(SETTINGS)),
        "rho": _each("rho", rho, float, lambda value: abs(value) < 1, "between -1 and 1"),
        "beta_type": _each("beta_type", beta_type, int, BETA_TYPES.__contains__, "1, 2, 3 or 5"),
        "snr": _each("snr", snr, float, lambda value: 0 < value < math.inf, "above 0"),
    }
    check_whole("repetitions", repetitions, 1)
    check_whole("max_size", max_size, 0)
    if repetitions * math.prod(map(len, grid.values())) > MOST_DATA_SETS:
        raise InputError(f"A study can have {MOST_DATA_SETS:,} data sets at most.")
    workers = Workers(jobs, scheduler, progress)
    solving: Record = {
        "solver": solver,
        "formulation": formulation,
        "gap": gap,
        "solver_options": solver_options,
        "warm_start": warm_start,
        "presolve": presolve,
    }
    options = checked_solver_options(time_limit=time_limit, threads=threads, seed=seed, **solving)
    changed = (name for name in solving if getattr(options, name) != getattr(SolverOptions(), name))
    solving = {name: getattr(options, name) for name in changed}
    shared: Record = {
        "methods": checked_methods(methods, METHODS),
        "max_size": max_size,
        "time_limit": options.time_limit,
        "seed": seed,
    }
    # Repetitions are the outer loop, so that a study cut short covers every combination.
    data_sets = [
        DataSet(*combination, repetition=repetition, **shared, solving=solving)  # type: ignore[misc]
        for repetition in range(repetitions)
        for combination in itertools.product(*grid.values())
    ]
    store = None if checkpoint is None else Checkpoint(checkpoint)
    _load_solver(data_sets[0].draw()[0], shared["methods"], options, notify)
    done = until_interrupted(_finished(data_sets, options, store, workers))
    table = [row for rows in done.values() for row in rows]
    interrupted = len(done) < len(data_sets)
    notes = _notes(table)
    if interrupted:
        notes.append(f"Interrupted after {len(done):,} data sets.")
    return Simulation(
        options={**grid, "repetitions": repetitions, **shared, **solving},
        interrupted=interrupted,
        summary=_summary(table),
        notes=notes,
        table=table,
    )


def _each(name: str, given: Any, kind: type, fits: Callable[[Any], bool], wanted: str) -> list[Any]:
    """One value or several, checked."""
    values = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for value in values or [None]:
        if not isinstance(value, str if kind is str else numbers.Real) or not fits(value):
            raise InputError("{} can be {}, not {!r}.", keyword(name), wanted, value)
    return list(dict.fromkeys(map(kind, values)))


def _finished(
    data_sets: Sequence[DataSet],
    options: SolverOptions,
    store: Checkpoint | None,
    workers: Workers,
) -> Iterator[tuple[int, list[Record]]]:
    """Each data set's rows: first those that were saved, then the others as they finish."""
    left = []
    for number, data_set in enumerate(data_sets):
        if store is not None and (rows := store.load(data_set.key())) is not None:
            yield number, rows
        else:
            left.append(number)
    task = partial(_fit_all, [data_sets[number] for number in left], workers.shared(options))
    for place, rows in workers.run(task, len(left)):
        if store is not None:
            store.save(data_sets[left[place]].key(), rows)
        yield left[place], rows


def _load_solver(
    problem: Problem, methods: Sequence[str], options: SolverOptions, notify: Callable[[str], None]
) -> None:
    """Refuse a solver that cannot take these methods, and compile one that can."""
    if set(methods) & set(SEARCHES):
        load_solver(problem, resolve(problem, options), Deadline(), notify)


def _fit_all(data_sets: Sequence[DataSet], options: SolverOptions, number: int) -> list[Record]:
    own = data_sets[number]
    population, (problem, validation) = own.population, own.draw()
    sizes = range(min(own.max_size, population.n, population.p) + 1)
    labels = {name: getattr(own, name) for name in (*_GROUPS[:-1], "repetition")}
    _load_solver(problem, own.methods, options, lambda message: None)
    rows = []
    with blas_threads(problem.data):
        for method in own.methods:
            started = time.monotonic()
            if method == WITH_RIDGE:
                models = _tuned_with_ridge(problem, validation, sizes, options)
            else:
                models = _models(method, problem, sizes, options)
            chosen, proved = int(models.losses(validation).means.argmin()), models.proved
            rows.append(
                {
                    **labels,
                    "method": method,
                    **population.measures(models.columns, models.coefficients[chosen]),
                    "share_proved": sum(proved) / len(proved) if proved else None,
                    "chosen_proved": proved[chosen] if proved else None,
                    "seconds": time.monotonic() - started,
                }
            )
    return rows


def _models(method: str, problem: Problem, sizes: range, options: SolverOptions) -> ModelPath:
    if method == "best_subset":
        return best_subsets(problem, sizes, options, Deadline().within(options.time_limit))
    if method == "forward":
        return stepwise_models(problem, "forward", sizes)
    lasso = LassoGrid(problem, relaxed=method == "relaxed_lasso")
    return lasso.models(lasso.shares)[0]


def _tuned_with_ridge(
    problem: Problem, validation: Observations, sizes: range, options: SolverOptions
) -> ModelPath:
    """The one model of `ridge="auto"`, with the validation rows in place of folds."""
    tried = auto_ridge.sizes_to_try(sizes[: auto_ridge.largest_size(problem) + 1])
    ridges = auto_ridge.ridges_to_try(problem)
    paths = auto_ridge.forward_paths(problem, ridges, tried, Deadline(), Scale())
    settings = [setting for _, own in paths for setting in own]
    supports = [support for models, _ in paths for support in models.supports]
    errors = np.concatenate([models.losses(validation).means[0] for models, _ in paths])
    unit, terms_per_case = errors.min() / validation.rows, problem.terms / problem.data.rows
    place = auto_ridge.middle_of_the_best(settings, errors, unit, terms_per_case)
    start, penalised = supports[place], problem.with_ridge(-settings[place][1])
    solver, seconds = resolve(penalised, options).solver, options.time_limit
    deadline = auto_ridge.brief_search(
        problem, len(start), solver, Deadline().within(seconds), seconds
    )
    return best_subsets(
        penalised, [len(start)], options, deadline, start if options.warm_start else None
    )


def _summary(table: list[Record]) -> list[Record]:
    """Means over the repetitions, and their standard errors."""
    proofs = ["share_proved", "chosen_proved"]
    frame = pd.DataFrame(table).astype(dict.fromkeys(proofs, float))
    groups = frame.groupby(_GROUPS, sort=False)
    parts = [
        groups.size().rename("repetitions"),
        groups[[*MEASURES, *proofs, "seconds"]].mean(),
        groups[list(MEASURES)].sem().add_suffix("_se"),
    ]
    return pd.concat(parts, axis=1).reset_index().to_dict("records")


def _notes(table: list[Record]) -> list[str]:
    notes = []
    fits = [row for row in table if row["method"] == "best_subset"]
    if any(row["share_proved"] < 1 for row in fits):
        share = sum(row["share_proved"] for row in fits) / len(fits)
        chosen = sum(row["chosen_proved"] for row in fits)
        notes.append(
            f"Best subset proved {math.floor(1000 * share) / 10}% of its models within the time "
            f"limit, and {chosen:,} of the {len(fits):,} that validation chose. The rest are the "
            "best found."
        )
    proofs = [row["chosen_proved"] for row in table if row["method"] == WITH_RIDGE]
    if not all(proofs):
        notes.append(
            f"With a ridge, {sum(proofs):,} of the {len(proofs):,} chosen models were proved. The "
            "rest are the best found."
        )
    return notes
