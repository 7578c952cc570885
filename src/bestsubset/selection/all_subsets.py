"""bestsubset.all_subsets: the fit and the criteria of every permitted model."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from bestsubset.criteria.definitions import (
    CRITERIA,
    LIKELIHOOD_CRITERIA,
    Criterion,
    deltas_and_weights,
    figure_of,
)
from bestsubset.errors import InputError, Message
from bestsubset.keywords import check_choice
from bestsubset.linalg.blas import blas_threads
from bestsubset.linalg.compression import Compressed, compress
from bestsubset.linalg.observations import Ints
from bestsubset.report.models import fit_figures
from bestsubset.results.model_list import values_of
from bestsubset.rules.linear_rules import LinearRules
from bestsubset.search.many_fits import fit_many
from bestsubset.selection.options import (
    SelectionOptions,
    as_candidates,
    make_verifier,
)
from bestsubset.selection.plan import check_size
from bestsubset.verifier import Verifier
from bestsubset.verifier.profile import MOST_REFITTED

MOST_MODELS = 2**20
MOST_CELLS = 2**25  # of models × their size, and of terms × rules
_CELLS_PER_BATCH = 1 << 20


def all_subsets(
    data: Any,
    response: Any = None,
    *,
    size: int | None = None,
    max_size: int | None = None,
    criterion: str | None = None,
    variance: float | None = None,
    dispersion: float | None = None,
    **candidate_keywords: Any,
) -> pd.DataFrame:
    """Every permitted model's fit and criteria, by size and then by RSS or deviance.

    With a `criterion` they are in its order, best first, and each has its `delta` and `weight`.
    """
    if criterion is not None:
        check_choice("criterion", criterion, CRITERIA)
    selection = SelectionOptions(size, max_size, criterion, variance, dispersion=dispersion)
    candidates = as_candidates(data, response, candidate_keywords, selection)
    terms = len(candidates.terms)
    highest = min(limit for limit in (size, max_size, terms) if limit is not None)
    check_size(size or 0, terms)
    if terms * len(candidates.linear_rules) > MOST_CELLS:
        raise InputError(
            "The rules make {:,} conditions on {:,} terms, and `all_subsets|all-subsets` "
            "takes {:,} conditions × terms at most. select can use them.",
            len(candidates.linear_rules),
            terms,
            MOST_CELLS,
        )
    count = candidates.count(size=size, max_size=max_size)
    if count.exact and (count > MOST_MODELS or count * (size or 0) > MOST_CELLS):
        raise _too_many()
    sizes = candidates.permitted_sizes(range(size or 0, highest + 1))
    levels = list(_permitted(candidates.linear_rules, sizes))
    if candidates.parameters and (listed := sum(map(len, levels))) > MOST_REFITTED:
        raise InputError(
            "Each of these {:,} models needs parameters of its own, which limits a list to {:,}. "
            "Lower `max_size`, or ask select for those `within` a distance of the best.",
            listed,
            MOST_REFITTED,
        )
    verifier = make_verifier(candidates, selection)
    with blas_threads(candidates.data):
        compressed = compress(candidates.data, np.arange(candidates.data.x.shape[1]))
        table = pd.concat(
            [_table(verifier, compressed, supports) for supports in levels], ignore_index=True
        )
    return table if criterion is None else _ranked(table, verifier.criterion(criterion))


def _ranked(table: pd.DataFrame, criterion: Criterion) -> pd.DataFrame:
    """Sort the models by the criterion, with deltas and weights. Undefined ones come last."""
    values = table[criterion.figure].to_numpy()
    if np.isnan(values).all():
        remedy = Message("Give `variance`." if criterion.name == "cp" else "Rows are too few.")
        raise InputError(
            "The criterion {} is undefined for every model. {}", criterion.name, remedy
        )
    deltas, weights = deltas_and_weights(criterion.name, values)
    table = table.assign(delta=deltas, weight=np.nan if weights is None else weights)
    return table.sort_values("delta", kind="stable", ignore_index=True)


def _too_many() -> InputError:
    return InputError(
        f"There are too many models to list: the limit is {MOST_MODELS:,}, with {MOST_CELLS:,} "
        "terms in all. "
        + Message("Lower `max_size`, or ask select for the best few of each size with `nbest`.")
    )


def _permitted(rules: LinearRules, sizes: tuple[int, ...]) -> Iterator[Ints]:
    """The supports of each size, (models, size), grown from prefixes that could still qualify."""
    effect = rules.matrix.T.toarray()  # (terms, rules)
    terms, (lower, upper) = len(effect), rules.limits
    # How far the terms after each one could still move each rule's sum.
    down, up = (
        np.cumsum(part[::-1], axis=0)[::-1] - part
        for part in (effect.clip(max=0), effect.clip(min=0))
    )
    prefixes, listed = np.empty((1, 0), np.intp), 0
    for size in range(sizes[-1] + 1):
        last_term = terms - 1 - max(sizes[0] - size - 1, 0)  # leaves room to reach the first size
        step = max(1, _CELLS_PER_BATCH // (max(terms, 1) * max(len(rules), 1)))
        complete, longer, pending = [], [np.empty((0, size + 1), np.intp)], 0
        for first in range(0, len(prefixes), step):
            batch = prefixes[first : first + step]
            sums = effect[batch].sum(axis=1)
            complete.append(batch[((lower <= sums) & (sums <= upper)).all(axis=1)])
            listed += len(complete[-1]) * (size in sizes)
            if size < sizes[-1]:
                after = batch[:, -1:] if size else np.array([[-1]])
                parent, term = np.nonzero(np.arange(last_term + 1) > after)
                sums = sums[parent] + effect[term]
                viable = ((sums + up[term] >= lower) & (sums + down[term] <= upper)).all(axis=1)
                longer.append(np.column_stack([batch[parent[viable]], term[viable]]))
                pending += len(longer[-1])
            if listed > MOST_MODELS or pending > min(2 * MOST_MODELS, MOST_CELLS / (size + 1)):
                raise _too_many()
        if size in sizes:
            yield np.vstack(complete)
        prefixes = np.vstack(longer)


def _table(verifier: Verifier, compressed: Compressed, supports: Ints) -> pd.DataFrame:
    if verifier.candidates.parameters:
        return _refitted_table(verifier, supports)
    problem, (count, size) = verifier.problem, supports.shape
    widths = problem.widths[supports].sum(axis=1)
    rss, rank, separated = np.empty(count), np.empty(count, np.intp), np.empty(count, bool)
    family = problem.family
    start = family.starting_predictor(problem.data) if family else None
    step = max(1, _CELLS_PER_BATCH // (int(widths.max(initial=0)) + 1))
    for first in range(0, count, step):
        part = slice(first, first + step)
        fits = fit_many(problem, supports[part], start, compressed, only_deviances=True)
        rss[part], rank[part], separated[part] = fits.deviances, fits.ranks, fits.separated
    order = np.argsort(rss, kind="stable")
    rss, rank, sizes = rss[order], rank[order], np.full(count, size)
    names = np.array(problem.names, dtype=object)[supports[order]]
    figures = verifier.figures(rss, rss, rank, sizes)
    if not problem.family:
        del figures["deviance_explained"], figures["log_likelihood"]
    return pd.DataFrame(
        {
            "size": sizes,
            "n_coefficients": widths[order] + problem.data.base_rank,
            "terms": list(map(tuple, names.tolist())),
            "matrix_rank": rank,
            problem.objective.loss.label: rss,
            **{name: np.where(np.isfinite(v), v, np.nan) for name, v in figures.items()},
            **({"separated": separated[order]} if problem.family else {}),
        }
    )


def _refitted_table(verifier: Verifier, supports: Ints) -> pd.DataFrame:
    """Tabulate models that have parameters of their own, in order of likelihood."""
    fits = verifier.fits(list(map(tuple, supports.tolist())))
    fits.sort(key=lambda fit: -fit.log_likelihood)
    candidates, divisors = verifier.candidates, (1.0, verifier.scale.divisor)
    criteria = [figure_of(name, each) for name in LIKELIHOOD_CRITERIA for each in divisors]
    figures = *fit_figures(candidates), *candidates.parameters, "log_likelihood", *criteria
    return pd.DataFrame(
        {
            "size": values_of(fits, "size"),
            "n_coefficients": values_of(fits, "n_coefficients"),
            "terms": [tuple(fit.terms) for fit in fits],
            "matrix_rank": values_of(fits, "rank"),
            **{name: np.array(values_of(fits, name), float) for name in figures},
            "separated": [bool(fit.separated) for fit in fits],
        }
    )
