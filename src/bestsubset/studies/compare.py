"""bestsubset.compare."""

import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bestsubset.design.candidate_set import CandidateSet
from bestsubset.errors import InfeasibleError, InputError, Message, message_of
from bestsubset.linalg.observations import Floats, Observations
from bestsubset.linalg.roc import area_under, roc_curve
from bestsubset.losses.objective import Loss
from bestsubset.losses.partial import PartialLikelihood
from bestsubset.results.records import Record
from bestsubset.results.studies import Comparison, MethodScore
from bestsubset.search.deadline import Deadline, catching_interrupts
from bestsubset.search.interface import DEFAULT_TIME_LIMIT
from bestsubset.search.problem import TIE
from bestsubset.selection.options import AUTO, SelectionOptions, make_problem, make_verifier
from bestsubset.selection.run import run_selection
from bestsubset.studies.methods import (
    ALWAYS_VALIDATED,
    SEARCHES,
    WITH_RIDGE,
    Selector,
    checked_methods,
)
from bestsubset.validation.folds import Folds, make_folds
from bestsubset.validation.model_path import HeldOutLosses, ModelPath
from bestsubset.validation.performance import Predicted, brier_scores
from bestsubset.validation.workers import Counted, Workers, to_stderr, until_interrupted
from bestsubset.verifier import scarcity_notes
from bestsubset.verifier.profile import with_pilot_parameters

DEFAULT_METHODS = ("best_subset", "forward", "backward", "both", "lasso", "relaxed_lasso")
_SECONDS = 10.0
_MORE_TIME = Message("A lower `max_size` or a longer `time_limit` would help.")
_NO_PROOF_NEEDED = Message("Prediction does not need a proof.")


class _Trial(NamedTuple):
    """One method on one set of rows."""

    terms: list[str]
    deviance: float
    seconds: float
    proved: bool
    losses: HeldOutLosses | None  # on the held-out rows
    sums: Floats | None  # as `_classification_sums` gives them; or those of the concordance
    criterion: str | None
    predictions: pd.DataFrame | None  # of the held-out rows: observed and predicted


_Trials = dict[str, list[_Trial]]  # each method's: on all rows, then on each fold


def compare(
    data: Any,
    response: Any = None,
    *,
    methods: str | Iterable[str] = DEFAULT_METHODS,
    cv: Any = 5,
    criterion: str | None = "cv",
    inner_cv: int | float | None = None,
    time_limit: float | None = DEFAULT_TIME_LIMIT,
    jobs: int = 1,
    scheduler: str | None = None,
    progress: Counted | None = None,
    notify: Callable[[str], None] = to_stderr,
    **keywords: Any,
) -> Comparison:
    """Score selection methods on the same held-out rows, which their tuning never sees.

    Args:
        data, response, notify: As for `select`.
        methods: Among best_subset, forward, backward, both, top_down, lasso, relaxed_lasso and
            best_subset_ridge, which is best subset with `ridge="auto"`.
        cv: The folds that score the methods: a number, a share to hold out, or a splitter.
        criterion: How the subset methods choose their size within the training rows. With
            "default" or None, best subset is exactly what `select` does when given no options.
        inner_cv: Folds, or a share, for that choice and the lasso's. The default is 10 folds.
        time_limit: Seconds for each best subset selection: one for each fold, and a few more.
            The default is 10 or, with the default criterion or `ridge="auto"`, that of `select`.
        jobs, scheduler: Run in this many processes, or on the Dask cluster at this address.
        progress: Called with the number of selections done, and the number in all.
        **keywords: Others of `select`, such as max_size, one_se, seed and the candidate set's.
            `ridge` applies to best subset alone.

    Ctrl-C returns the folds that every method finished, with `interrupted` set.
    """
    names, workers = checked_methods(methods), Workers(jobs, scheduler, progress)
    if not isinstance(inner_cv, int | float | None):
        raise InputError("`inner_cv` must be a number of folds or a share, not {!r}.", inner_cv)
    criterion = None if criterion == "default" else criterion
    tuning = {"cv": inner_cv, "one_se": keywords.pop("one_se", False)}
    # Under any other criterion, only some methods validate.
    if criterion == "cv" or not set(names) & set(ALWAYS_VALIDATED):
        keywords |= tuning
        criterion = "cv" if criterion is None and any(tuning.values()) else criterion
    keywords.update(criterion=criterion, time_limit=time_limit)
    selector = replace(Selector.of(data, response, names, workers, **keywords), tuning=tuning)
    if criterion is not None:
        selector = selector.with_default_limit(_SECONDS)
    folds = make_folds(selector.candidates, cv, selector.options.seed)
    selector.prepare(["best_subset"], notify)  # it also proves the optima of the table
    task = partial(_trial, selector, folds, names)
    count = len(names) * (len(folds.held_out) + 1)
    outcomes = until_interrupted(workers.run(task, count))
    # Only rounds that every method finished can be compared.
    finished = Counter(number // len(names) for number in outcomes)
    rounds = [fold for fold, done in finished.items() if done == len(names)]
    if len(rounds) < 2 or rounds[0] != 0:
        raise KeyboardInterrupt
    trials, skipped = {}, {}
    for place, name in enumerate(names):
        own = [outcomes[fold * len(names) + place] for fold in rounds]
        if refusals := [outcome for outcome in own if isinstance(outcome, Exception)]:
            skipped[name] = refusals[0]
        else:
            trials[name] = [outcome for outcome in own if isinstance(outcome, _Trial)]
    if not trials:
        raise skipped[names[0]]
    deadline = Deadline()
    if len(outcomes) < count:
        deadline.interrupted.set()
    with catching_interrupts(deadline):
        table = _table(selector, trials, deadline)
    notes = _notes(selector, trials, table)
    if len(outcomes) < count:
        notes.append(f"Interrupted after {len(rounds) - 1} of {len(folds.held_out)} folds.")
    options = {"methods": names, "cv": cv, "inner_cv": inner_cv, "criterion": criterion}
    if tuning["one_se"]:
        options["one_se"] = True
    by_subsets = (own[0].criterion for name, own in trials.items() if name not in ALWAYS_VALIDATED)
    return Comparison(
        **selector.statement(options),
        table=table,
        scheme=folds.scheme,
        criterion=criterion or next(by_subsets, None),
        predictions=_predictions(selector.candidates, folds, rounds[1:], trials),
        loss=selector.selection.loss_for(selector.candidates).name,
        methods=table,
        skipped={name: message_of(error) for name, error in skipped.items()},
        interrupted=deadline.interrupted.is_set(),
        notes=notes,
    )


def _trial(selector: Selector, folds: Folds, names: list[str], number: int) -> _Trial | Exception:
    """Run one method. The first round of tasks uses all rows, and the others one fold each."""
    fold, place = divmod(number, len(names))
    candidates, held_out = selector.candidates, None
    if fold:
        training, held_out = folds.split(fold - 1)
        # Every method is scored with the same parameters, which these rows alone give.
        candidates = with_pilot_parameters(candidates.on_rows(training))
    if names[place] != "best_subset":
        selector = replace(selector, selection=replace(selector.selection, ridge=0.0))
    started = time.monotonic()
    try:
        result = selector.select(names[place], candidates, only_best=True)
    except (InputError, InfeasibleError) as refusal:
        return refusal
    best, seconds = result.best, time.monotonic() - started
    losses = sums = predictions = None
    if held_out is not None:
        rows, loss = best.candidates.held_out(held_out), selector.selection.loss_for(candidates)
        if rows.random and (pilot := candidates.data.random):
            rows = replace(rows, random=replace(rows.random, variance=pilot.variance))
        losses = ModelPath.of_fit(best).losses(rows, loss, folds.batches)
        predictor = Predicted.of(best, rows).predictor
        if loss.outcome == "classes":
            sums = _classification_sums(rows, predictor, loss)
        elif isinstance(loss, PartialLikelihood):
            sums = np.array(loss.concordant_pairs(rows, predictor))
        # Least squares has its offset taken from the response.
        offset = selector.candidates.offset
        taken = offset[held_out.rows] if offset is not None and rows.offset is None else 0.0
        with np.errstate(over="ignore"):
            means = loss.mean(predictor + taken)
        predictions = pd.DataFrame({"observed": rows.raw.y + taken, "predicted": means})
    proved, criterion = result.is_fully_proved, result.criterion
    return _Trial(best.terms, best.deviance, seconds, proved, losses, sums, criterion, predictions)


def _predictions(
    candidates: CandidateSet, folds: Folds, rounds: list[int], trials: _Trials
) -> pd.DataFrame:
    """A line for each held-out row of each finished fold, with every method's prediction."""
    parts = []
    for place, fold in enumerate(rounds, 1):
        held_out = folds.held_out[fold - 1]
        part: Record = {"row": candidates.used_rows[held_out.rows], "fold": fold}
        if (weights := candidates.outcome.weights.on_rows(held_out).product) is not None:
            part["weight"] = weights
        if (risk_sets := candidates.data.risk_sets) and risk_sets.times is not None:
            part["time"] = risk_sets.times[held_out.rows]
        for name, own in trials.items():
            predictions = own[place].predictions
            assert predictions is not None
            part["observed"], part[name] = predictions["observed"], predictions["predicted"]
        parts.append(pd.DataFrame(part))
    return pd.concat(parts).sort_values(["row", "fold"], ignore_index=True)


def _classification_sums(rows: Observations, predictor: Floats, loss: Loss) -> Floats:
    """The numerators and denominators of the AUC and of the Brier score, over trials.

    Only pairs within a fold are compared, since each fold has a model of its own.
    """
    false, true = roc_curve(rows.y, rows.row_weights, predictor)
    squares = rows.row_weights @ brier_scores(rows.y, loss.mean(predictor))
    return np.array([area_under(false, true), false[-1] * true[-1], squares, false[-1] + true[-1]])


def _table(selector: Selector, trials: _Trials, deadline: Deadline) -> list[MethodScore]:
    losses = HeldOutLosses.side_by_side(
        HeldOutLosses.stacked(t.losses for t in own if t.losses) for own in trials.values()
    )
    # Methods that choose the same models differ only by rounding, which must not rank them.
    alike = np.isclose(losses.means[:, :, None], losses.means[:, None, :], rtol=TIE, atol=0)
    first_alike = alike.all(axis=0).argmax(axis=1)
    errors, std_errors = (figures[first_alike] for figures in losses.summary())
    means = losses.means[:, first_alike]
    paired = losses._replace(means=means - means[:, [errors.argmin()]])
    differences, difference_errors = paired.summary()
    candidates, options = selector.candidates, selector.options
    optima = {
        size: run_selection(
            candidates, SelectionOptions(size=size), options, deadline.within(options.time_limit)
        )
        for size in sorted({len(own[0].terms) for own in trials.values()})
    }
    exact, table = candidates.loss.exact_loss(candidates.data), list[MethodScore]()
    for place, (name, own) in enumerate(trials.items()):
        whole, optimum = own[0], optima[len(own[0].terms)].best
        if candidates.parameters:  # deviances compare only at the same parameters
            held = make_problem(optimum.candidates, SelectionOptions())
            deviance = held.evaluate(candidates.support_of(whole.terms)).objective
            whole = whole._replace(deviance=deviance)
        lowest = min(optimum.deviance, whole.deviance)
        table.append(
            {
                "method": name,
                "error": float(errors[place]),
                "std_error": float(std_errors[place]),
                "difference": float(differences[place]),
                "difference_std_error": float(difference_errors[place]),
                "size": len(whole.terms),
                "terms": whole.terms,
                # The median leaves out a first call's imports and compilation.
                "seconds": statistics.median_low(trial.seconds for trial in own),
                "deviance": whole.deviance,
                "optimum_deviance": lowest,
                "excess": round(max(whole.deviance, exact) / max(lowest, exact) - 1, 12),
                "optimum_status": optimum.status,
            }
        )
        row = table[-1]
        if optimum.rss is not None:
            row["rss"], row["optimum_rss"] = whole.deviance, lowest
        if sums := [trial.sums for trial in own if trial.sums is not None]:
            in_order, pairs, *brier = np.sum(sums, axis=0).tolist()
            share = in_order / pairs if pairs else None
            if brier:
                row["auc"], row["brier"] = share, brier[0] / brier[1]
            else:
                row["concordance"] = share
    return table


def _notes(selector: Selector, trials: _Trials, table: list[MethodScore]) -> list[str]:
    verifier = make_verifier(selector.candidates, SelectionOptions())
    notes = [*selector.candidates.notes, *scarcity_notes(verifier)]
    for name in SEARCHES:
        searches = trials.get(name, [])
        if unproved := sum(not trial.proved for trial in searches):
            what, remedy = "best subset selections", _MORE_TIME
            if name == WITH_RIDGE or selector.selection.ridge == AUTO:
                what, remedy = "selections with a ridge", _NO_PROOF_NEEDED
            notes.append(f"{unproved} of {len(searches)} {what} were not fully proved. " + remedy)
    if any(row["optimum_status"] != "optimal" for row in table):
        notes.append(
            "Where a size's optimum is not proved, a method may be further from it than is shown."
        )
    if selector.selection.ridge:
        notes.append("The ridge penalty applies to best subset alone.")
    return notes
