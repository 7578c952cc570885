"""bestsubset.stability."""

import math
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from bestsubset.results.studies import Stability, TermFrequency
from bestsubset.search.interface import DEFAULT_TIME_LIMIT
from bestsubset.search.problem import Support
from bestsubset.studies.methods import SEARCHES, Selector, checked_methods
from bestsubset.validation.resampling import check_resamples, repeat, resample, resampling_notes
from bestsubset.validation.workers import Counted, Workers, to_stderr

_MODELS_LISTED, _SECONDS = 10, 5.0
_MEANING = (
    "A frequency is not a p-value. Resampling repeats rows, so a term with no effect is selected "
    "more often than it would be in new samples; correlated terms share their frequency."
)


def stability(
    data: Any,
    response: Any = None,
    *,
    resamples: int = 100,
    method: str = "best_subset",
    time_limit: float | None = DEFAULT_TIME_LIMIT,
    jobs: int = 1,
    scheduler: str | None = None,
    progress: Counted | None = None,
    notify: Callable[[str], None] = to_stderr,
    **keywords: Any,
) -> Stability:
    """How often each term is selected when the whole selection is repeated on bootstrap samples.

    Args:
        data, response, notify: As for `select`.
        resamples: The number of bootstrap samples.
        method: best_subset, best_subset_ridge, forward, backward, both, top_down, lasso or
            relaxed_lasso.
        time_limit: Seconds for each best subset selection. The default is 5 or, with
            `ridge="auto"`, that of `select`.
        jobs, scheduler: Run in this many processes, or on the Dask cluster at this address.
        progress: Called with the number of samples done, and the number in all.
        **keywords: Others of `select`; `seed` also draws the samples.

    Ctrl-C returns the frequencies so far, with `interrupted` set.
    """
    check_resamples(resamples, 1)
    (method,), workers = checked_methods([method]), Workers(jobs, scheduler, progress)
    selector = Selector.of(data, response, [method], workers, time_limit=time_limit, **keywords)
    selector = selector.with_default_limit(_SECONDS)
    candidates = selector.candidates
    selector.prepare([method], notify)
    whole = selector.select(method, candidates)
    task = partial(_resample, selector.for_repeating(whole), method)
    repeated = repeat(task, resamples, workers)
    outcomes = list(repeated.outcomes.values())
    done, names = len(outcomes), candidates.terms
    models = Counter(support for support, _ in outcomes)
    counts = Counter(term for support, _ in outcomes for term in support)
    sizes = Counter(len(support) for support, _ in outcomes)
    table: list[TermFrequency] = [
        {
            "name": names[term],
            "frequency": counts[term] / done,
            "std_error": math.sqrt(counts[term] * (done - counts[term]) / done**3),
            "selected": term in whole.best.support,
        }
        for term in sorted(range(len(names)), key=lambda term: -counts[term])
    ]
    proved = sum(proved for _, proved in outcomes) if method in SEARCHES else None
    notes = [*candidates.notes, *whole.notes, _MEANING]
    notes += resampling_notes(candidates, repeated, 0 if proved is None else done - proved)
    return Stability(
        **selector.statement({"resamples": resamples, "method": method}),
        table=table,
        method=method,
        criterion=whole.criterion,
        resamples=done,
        interrupted=repeated.interrupted,
        share_proved=None if proved is None else proved / done,
        selected=whole.best.terms,
        terms=table,
        models=[
            {"terms": [names[term] for term in support], "frequency": count / done}
            for support, count in models.most_common(_MODELS_LISTED)
        ],
        sizes=[{"size": size, "frequency": sizes[size] / done} for size in sorted(sizes)],
        notes=notes,
    )


def _resample(selector: Selector, method: str, number: int) -> tuple[Support, bool]:
    rows = resample(selector.candidates, selector.options.seed, number)
    best = selector.select(method, rows, only_best=True).best
    return best.support, best.status == "optimal"
