"""Many models of a problem, fitted together: those of one width share their arrays."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from bestsubset.fitting.batch import batch_fits
from bestsubset.linalg.observations import Floats, Ints
from bestsubset.linalg.stacked import StackedFits, stacked_least_squares
from bestsubset.search.problem import Problem, Support


class Batch(NamedTuple):
    """The models of one width. Those whose `fits` are in doubt were evaluated alone."""

    indices: Ints  # among all the models
    columns: Ints
    fits: StackedFits
    objectives: Floats
    ranks: Ints


def batches(problem: Problem, supports: Sequence[Support], start: Floats | None) -> Iterator[Batch]:
    """Fit the models, one width at a time. Newton's method begins at the predictor `start`."""
    terms = np.fromiter(chain.from_iterable(supports), np.intp)
    models = np.repeat(np.arange(len(supports)), list(map(len, supports)))
    widths = np.bincount(models, problem.widths[terms], len(supports)).astype(np.intp)
    columns, firsts = problem.columns(terms), widths.cumsum() - widths
    compressed = problem.compressed(np.unique(columns))
    for width in np.unique(widths).tolist():
        indices = np.flatnonzero(widths == width)
        own = columns[firsts[indices, None] + np.arange(width)]
        if problem.family:
            assert start is not None
            fits = batch_fits(problem.family, compressed, own, start)
        else:
            fits = stacked_least_squares(compressed, own)
        objectives = fits.objectives.copy()
        ranks = np.full(len(indices), width + problem.data.base_rank)
        for row in np.flatnonzero(np.isnan(objectives)).tolist():
            objectives[row], ranks[row] = problem.evaluate(supports[indices[row]])
        yield Batch(indices, own, fits, objectives, ranks)
