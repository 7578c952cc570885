"""The plain fits of many models: stacked where that is sound, and otherwise one by one."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from bestsubset.fitting.batch import batch_fits
from bestsubset.fitting.table import FitTable
from bestsubset.linalg.compression import Compressed
from bestsubset.linalg.least_squares import fit_compressed
from bestsubset.linalg.observations import Floats, Ints
from bestsubset.linalg.stacked import stacked_least_squares, stacked_rss
from bestsubset.search.problem import Problem, Support

Supports = Sequence[Support] | Ints  # an array has a row for each model
_FEW = 16  # with fewer models of one width, a stack of their own costs more than it saves
_SMALL_QR = 1e5  # rows × columns², up to which a factorisation costs less than calling for it


def fit_many(
    problem: Problem,
    supports: Supports,
    start: Floats | None = None,
    compressed: Compressed | None = None,
    only_deviances: bool = False,
) -> FitTable:
    """Every model's deviance and rank, by least squares or maximum likelihood.

    The arguments are those of `stack_fits`. A model that it leaves in doubt gets a careful fit of
    its own, and no coefficients in the table.
    """
    table = stack_fits(problem, supports, start, compressed, only_deviances)
    doubtful = np.isnan(table.deviances)
    table.coefficients[doubtful.repeat(table.counts)] = np.nan
    for model in np.flatnonzero(doubtful).tolist():
        support = tuple(map(int, supports[model]))
        columns = problem.columns(support)
        fit = fit_compressed(compressed or problem.compressed(columns), columns)
        table.deviances[model], table.ranks[model] = fit.rss, fit.rank
        if problem.family:
            refit = problem.maximum_likelihood(support)
            table.deviances[model], table.separated[model] = refit.objective, refit.separated.any()
    return table


def stack_fits(
    problem: Problem,
    supports: Supports,
    start: Floats | None = None,
    compressed: Compressed | None = None,
    only_deviances: bool = False,
) -> FitTable:
    """Fit models together, with variances at an error variance of 1. Those in doubt keep NaN.

    A family's models are stacked only if there is a linear predictor to `start` from.
    `compressed` covers all their columns. With `only_deviances`, the rest may be rough or NaN.
    """
    widths, columns = _columns_of(problem, supports)
    table = FitTable.unfitted(problem.data, widths, columns)
    if not problem.is_maximum_likelihood or (problem.family and start is None):
        return table
    compressed = compressed or problem.compressed(np.unique(columns))
    firsts = widths.cumsum() - widths
    for models in _stacks(widths, None if problem.family else len(compressed.factor)):
        own = widths[models]
        # A narrower model is padded with its neighbour's columns, which count for nothing.
        stack = columns.take(firsts[models, None] + np.arange(own.max()), mode="clip")
        if problem.family and start is not None:
            table.fill(models, batch_fits(problem.family, compressed, stack, start, only_deviances))
        elif only_deviances and problem.is_well_conditioned:
            table.deviances[models] = stacked_rss(compressed, stack, own)
        else:
            table.fill(models, stacked_least_squares(compressed, stack, own))
    return table


def _columns_of(problem: Problem, supports: Supports) -> tuple[Ints, Ints]:
    """Each model's number of columns, and all their columns end to end."""
    if isinstance(supports, np.ndarray):
        return problem.widths[supports].sum(axis=1), problem.columns(supports.ravel())
    terms = np.fromiter(chain.from_iterable(supports), np.intp)
    models = np.arange(len(supports)).repeat(list(map(len, supports)))
    widths = np.bincount(models, problem.widths[terms], len(supports)).astype(np.intp)
    return widths, problem.columns(terms)


def _stacks(widths: Ints, factor_rows: int | None) -> Iterator[Ints]:
    """The models that are fitted together: those of one width.

    In least squares, on a factor with these rows, the rare widths share one stack if they are
    small, and are otherwise left out.
    """
    counts = np.bincount(widths)
    if factor_rows is not None:
        is_small = (widths < factor_rows) & (factor_rows * widths**2 <= _SMALL_QR)
        if len(mixed := np.flatnonzero((counts[widths] < _FEW) & is_small)):
            yield mixed
        counts[counts < _FEW] = 0
    for width in np.flatnonzero(counts).tolist():
        yield np.flatnonzero(widths == width)
