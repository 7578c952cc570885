"""Random parts of a frequency table, in which the cases are drawn and not the rows."""

import numpy as np
from scipy.special import factorial

from bestsubset.design.weights import Subsample, Weights
from bestsubset.linalg.observations import Floats, Ints

# Up to this many cases are dealt out one by one, exactly as the rows of the expanded table are.
# More are assigned independently of one another, which then makes no difference.
MOST_LISTED = 1_000_000
_MOST_COPIES = 20  # a bootstrap sample has more copies of a case with a chance under 1e-19


def distinct_cases(weights: Weights) -> Ints:
    """How many each row has, where the copies that a bootstrap made count once."""
    assert weights.frequencies is not None
    copies = 1 if weights.copies is None else weights.copies
    return (weights.frequencies // copies).astype(np.intp)


def with_cases(weights: Weights, rows: Ints, counts: Floats | Ints) -> Subsample:
    """The part that has this many distinct cases of each of these rows."""
    copies = 1 if weights.copies is None else weights.copies[rows]
    return Subsample(rows, np.asarray(counts * copies, float))


def assigned(
    weights: Weights, chances: Floats, generator: np.random.Generator
) -> tuple[Ints, Ints, Ints]:
    """Each distinct case draws a label with these chances. Returns rows, labels and counts."""
    counts = generator.multinomial(distinct_cases(weights), chances)
    rows, labels = np.nonzero(counts)
    return rows, labels, counts[rows, labels]


def tallied(rows: Ints, labels: Ints) -> tuple[Ints, Ints, Ints]:
    """The pairs of a row and a label that listed cases have, and the count of each."""
    width = int(labels.max()) + 1
    pairs, counts = np.unique(rows * width + labels, return_counts=True)
    return *np.divmod(pairs, width), counts


def resampled(rows: Ints, copies: Ints, counts: Ints) -> Subsample:
    """The bootstrap sample in which `counts` cases of each row were drawn `copies` times."""
    drawn = copies > 0
    return Subsample(
        rows[drawn], (counts * copies)[drawn].astype(float), copies[drawn].astype(float)
    )


def poisson_bootstrap(weights: Weights, generator: np.random.Generator) -> Subsample:
    """Each case is drawn a Poisson number of times, which is the limit for very many cases."""
    return resampled(*assigned(weights, np.exp(-1) / factorial(np.arange(_MOST_COPIES)), generator))
