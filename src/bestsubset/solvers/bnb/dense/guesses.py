"""Guessed cutoffs, with which the search goes on past a better model without having it fitted.

Most models that improve on a cutoff are soon beaten in turn. So the kernel lists each, and lowers
a cutoff table of its own to a little above the model's RSS. Later the best of them are fitted.
What was ruled out in between stands only if those fits bring every true cutoff down to the guess.
"""

import math

import numpy as np

from bestsubset.compiling.kernels import kernel
from bestsubset.compiling.simd import at
from bestsubset.losses.squared import QUADRATIC
from bestsubset.search.interface import Search
from bestsubset.solvers.bnb.core.bounds import cutoff_index
from bestsubset.solvers.bnb.core.stack import Memory
from bestsubset.solvers.bnb.cutoffs import Cutoffs
from bestsubset.solvers.bnb.dense.node import DenseNode, DenseTree, first_index
from bestsubset.solvers.bnb.tuning import TUNING

_FLOOR_SHARE = 0.01  # of a node's `rss_floor`: a hundred times the error that its RSS began with


def can_guess(search: Search) -> bool:
    """Whether a node's RSS is a model's true objective, and one model's value is a cutoff."""
    problem = search.problem
    is_own = problem is search.incumbents.problem and problem.box is None
    is_plain = search.goal.may_skip_dominated and not search.options.gap
    return is_own and is_plain and QUADRATIC.holds(problem.objective)


class Guesses:
    """One engine's own cutoff table, and the unfitted models that have lowered it."""

    def __init__(self, search: Search, cutoffs: Cutoffs, memory: Memory) -> None:
        self._cutoffs, self._memory, self._table = cutoffs, memory, cutoffs.table.copy()
        self._is_one_ranking = search.goal.criterion is not None
        factors, offsets = cutoffs.lines
        memory.update(
            cutoff_table=self._table,
            score_factors=factors,
            score_offsets=offsets,
            is_one_ranking=self._is_one_ranking,
            guess_margin=TUNING.guess_margin,
            most_guesses=TUNING.most_guesses,
            guessed_terms=np.empty((TUNING.most_guesses, cutoffs.sizes), np.int64),
            guessed_indices=np.empty(TUNING.most_guesses, np.int64),
            guessed_rss=np.empty(TUNING.most_guesses),
        )

    def follow(self) -> None:
        """Take over the true cutoffs where they are lower."""
        np.minimum(self._table, self._cutoffs.table, out=self._table)

    def confirm(self) -> bool:
        """Fit the listed models that matter, and return whether every guess held.

        If one did not, the kernel goes back to the true cutoffs for good.
        """
        if not self._memory.fields["guesses"]:
            return True
        self._offer_listed()
        if (self._cutoffs.table <= self._table).all():
            return True
        self._memory.update(cutoff_table=self._cutoffs.table, most_guesses=0)
        return False

    def _offer_listed(self) -> None:
        cutoffs, arrays, fields = self._cutoffs, self._memory.arrays, self._memory.fields
        count, fields["guesses"] = int(fields["guesses"]), 0
        indices, terms = arrays["guessed_indices"][:count], arrays["guessed_terms"]
        sizes = (indices // self._table.shape[1]).tolist()
        # Each model beat the one before it in its ranking.
        best = [count - 1] if self._is_one_ranking else {s: k for k, s in enumerate(sizes)}.values()
        for k in best:
            cutoffs.offer(terms[k, : sizes[k]])
        cutoffs.refresh()
        is_wanted = arrays["guessed_rss"][:count] <= cutoffs.table.ravel()[indices]
        for k in sorted(set(np.flatnonzero(is_wanted).tolist()).difference(best)):
            cutoffs.offer(terms[k, : sizes[k]])
        cutoffs.refresh()


@kernel
def next_forward_term(tree: DenseTree, node: DenseNode) -> int:
    """The free term whose entry gives the best score. A first dive by these guesses well."""
    best, lowest = tree.free[0], math.inf
    for t in range(tree.free_terms):
        term = tree.free[t]
        index = cutoff_index(tree, node.size + 1, node.rank + tree.width[term])
        gain = node.gain[first_index(tree, term)]
        rss = max(node.rss - gain, 0.0) if gain < math.inf else node.rss
        score = rss * tree.score_factors[index] + tree.score_offsets[index]
        if score < lowest:
            best, lowest = term, score
    return best


@kernel
def guess_cutoffs(tree: DenseTree, node: DenseNode) -> bool:
    """List the node's chosen terms, and lower the cutoffs; False if they need a fit at once.

    They do if they may tie or fit exactly, since only Python can break ties.
    """
    size, ranks, index = node.size, tree.excess_ranks, cutoff_index(tree, node.size, node.rank)
    guess = node.rss * (1 + tree.guess_margin) + _FLOOR_SHARE * node.rss_floor
    is_clear = 4 * tree.exact_rss < guess < tree.cutoff[size] * (1 - abs(tree.guess_margin))
    has_own_rank = ranks == 1 or 0 < node.rank - size - tree.lowest_excess < ranks
    if tree.guesses == tree.most_guesses or not (is_clear and has_own_rank):
        return False
    terms = at(tree.guessed_terms, tree.guesses * tree.sizes)
    for s in range(size):
        terms[s] = tree.chosen[s]
    tree.guessed_indices[tree.guesses], tree.guessed_rss[tree.guesses] = index, node.rss
    tree.guesses += 1

    score = guess * tree.score_factors[index] + tree.score_offsets[index]
    first, last = (0, tree.sizes - 1) if tree.is_one_ranking else (size, size)
    for i in range(first * ranks, (last + 1) * ranks):
        tying = max((score - tree.score_offsets[i]) / tree.score_factors[i], 2 * tree.exact_rss)
        tree.cutoff_table[i] = min(tree.cutoff_table[i], tying)
    tree.work += (last + 1 - first) * ranks
    return True
