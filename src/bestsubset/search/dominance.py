"""Models that a search can pass over, because another is always at least as good."""

import numpy as np

from bestsubset.linalg.observations import Flags, Ints
from bestsubset.search.goal import Goal
from bestsubset.search.problem import Problem

_SAME_KEY = 1e-12


def terms_add_rank_up_to(problem: Problem, goal: Goal) -> int:
    """Up to this size, every term of a model that the goal wants adds to its rank; or −1.

    Under a criterion, dropping a term that adds none gives a better model, if that is permitted.
    """
    rules, sizes = problem.rules, goal.sizes
    if goal.within_size_criterion and problem.objective.ridge:  # ridge is charged for every column
        return sizes[-1] if problem.standard.live.all() else -1
    if goal.criterion is None or not goal.may_skip_dominated or not problem.is_maximum_likelihood:
        return -1
    if sizes[0] > len(rules.forced) or sizes[-1] - sizes[0] >= len(sizes):
        return -1
    if len(rules):
        forced = rules.matrix[:, rules.forced].sum(axis=1)
        if rules.matrix.min() < 0 or (forced < rules.limits[0]).any():
            return -1
    # In a dependence, it may be the forced term that adds no rank.
    if len(rules.forced):
        full = problem.full if problem.standard.width < problem.standard.rows else None
        if full is None or not full.identifiable[problem.columns(rules.forced)].all():
            return -1
    return sizes[-1] if goal.criterion.charges_every_term(sizes[-1]) else problem.terms // 2


def needless_copies(problem: Problem, goal: Goal, terms_add_rank: bool) -> Ints:
    """Terms that repeat an earlier column, or 1 − a dummy, where no wanted model needs them."""
    standard = problem.standard
    eligible = (problem.widths == 1) & standard.live[problem.starts[:-1]]
    eligible[problem.rules.forced] = False
    terms, none = np.flatnonzero(eligible), np.empty(0, np.intp)
    # A model with both of two copies may win a criterion that rewards size, or sets a least one.
    charged = goal.scoring is not None and not terms_add_rank
    ruled = len(problem.rules) > len(problem.rules.forced)
    if not (goal.may_skip_dominated and problem.is_maximum_likelihood) or ruled or charged:
        return none
    if problem.box is not None:  # two copies can share a coefficient that is too large for one
        return none
    if problem.is_full_rank:  # no column repeats another
        return none
    probe = np.random.default_rng(0).normal(size=standard.rows)
    keys = np.abs(standard.correlate(probe))[problem.starts[terms]]
    order = np.argsort(keys)
    copies: list[int] = []
    for group in _runs(order, np.diff(keys[order]) < _SAME_KEY):
        first, *others = np.sort(terms[group])
        # Only to the last bit: beside a near-copy, even a rounding error changes the fit.
        columns = problem.data.x[:, problem.starts[[first, *others]]]
        same = (columns[:, 1:] == columns[:, :1]).all(axis=0)
        if problem.data.intercept and np.isin(columns[:, 0], (0, 1)).all():
            same |= (columns[:, 1:] == 1 - columns[:, :1]).all(axis=0)
        copies += list(np.compress(same, others))
    # Past the number of distinct terms, a size can only be filled with copies.
    if goal.sizes[-1] > problem.terms - len(copies) and goal.criterion is None:
        return none
    return np.array(copies, dtype=np.intp)


def _runs(items: Ints, joined: Flags) -> list[Ints]:
    """Stretches of two or more items, each `joined` to the next."""
    edges = np.flatnonzero(np.diff(joined, prepend=False, append=False)).reshape(-1, 2)
    return [items[start : end + 1] for start, end in edges]
