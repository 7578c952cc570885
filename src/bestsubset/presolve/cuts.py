"""The cuts that a solver is given: rows in the indicators alone, with whole coefficients.

A model under the cutoff either meets them all, or has been refitted and ranked.
"""

import math
import threading
from collections import Counter
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from bestsubset.linalg.observations import Flags, Floats, Ints
from bestsubset.presolve import covers, projection, relaxation
from bestsubset.presolve.covers import WHOLE, in_parts
from bestsubset.presolve.dual_sets import DualCovers
from bestsubset.presolve.fixing import RULE_SLACK
from bestsubset.presolve.gradient_cuts import GradientCuts
from bestsubset.presolve.subproblem import SUM_OF_SQUARES, Subproblem
from bestsubset.presolve.tilt import tilt_for
from bestsubset.presolve.walk import walk
from bestsubset.search.deadline import Deadline
from bestsubset.search.goal import Incumbents
from bestsubset.search.problem import Problem
from bestsubset.search.tuning import TUNING

KERNELS = projection.fit_first, projection.grow, covers.lift, relaxation.descend, walk
MUCH_LOWER = 0.9  # a cutoff that has fallen to this share is worth a new presolve
_MOST_ENTRIES = 1_000_000  # no solver would finish with more
_POOL_CELLS, _MOST_KNOWN = 20_000_000, 30
_MEMORY = 0.985  # of a term's frequency among the models that were cut
_LOSSES_BEFORE_REST = 8


class _Maker(Protocol):
    is_dear: bool  # it is asked only where the others have no cut that reaches far

    def cut(self, model: Ints, cutoff: float, frequency: Floats) -> Floats | None: ...


class _Growing:
    """An array that is appended to along its first axis."""

    def __init__(self, first: Any) -> None:
        self._room, self.all = first, first

    def extend(self, more: Any) -> None:
        used, count = len(self.all), len(self.all) + len(more)
        if count > len(self._room):
            self._room = np.empty((2 * count, *self.all.shape[1:]), self.all.dtype)
            self._room[:used] = self.all
        self._room[used:count] = more
        self.all = self._room[:count]


class _Pool:
    """A problem's cuts, over all its terms. Each holds for every size, at or under its cutoff."""

    def __init__(self, problem: Problem) -> None:
        self._weights = _Growing(np.empty((0, problem.terms), np.int16))
        self._cutoffs = _Growing(np.empty(0))
        self._lock = threading.Lock()

    def add(self, subproblem: Subproblem, weights: Ints, cutoff: float) -> None:
        if self._weights.all.size < _POOL_CELLS:
            row = np.full(subproblem.problem.terms, WHOLE)
            row[subproblem.terms], row[list(subproblem.chosen)] = weights, 0
            with self._lock:
                self._weights.extend([row])
                self._cutoffs.extend([cutoff])

    def cuts(self, subproblem: Subproblem, model: Ints, cutoff: float) -> list[Ints]:
        """The known cuts that cut off this model, restated for the open terms."""
        with self._lock:
            known, cutoffs = self._weights.all, self._cutoffs.all
        needs = WHOLE - known[:, list(subproblem.chosen)].sum(axis=1)
        cutting = known[:, subproblem.terms[model]].sum(axis=1) < needs
        rows = np.flatnonzero(cutting & (cutoffs >= cutoff))[-_MOST_KNOWN:]
        return list(in_parts(known[rows][:, subproblem.terms] / needs[rows, None]))


class Cuts:
    """The cuts for one subproblem. `plain` allows only cover cuts, with no lifting."""

    def __init__(
        self,
        subproblem: Subproblem,
        incumbents: Incumbents,
        cutoff: Callable[[], float],
        relaxed: relaxation.Relaxation | None = None,
        seed: int = 0,
        *,
        plain: bool = False,
    ) -> None:
        self.subproblem, self.incumbents, self.cutoff = subproblem, incumbents, cutoff
        problem, terms = subproblem.problem, len(subproblem.terms)
        self._is_squared = SUM_OF_SQUARES.holds(problem.objective)
        self._makers: list[_Maker] = [
            covers.Covers(subproblem, not plain) if self._is_squared else DualCovers(subproblem)
        ]
        if not plain and (tilt := tilt_for(subproblem)):
            self._makers.insert(0, covers.Covers(subproblem, tilt=tilt))
        if relaxed and not plain:
            self._makers.insert(0, GradientCuts(relaxed))
        self._losses = Counter[_Maker | None]()  # in a row, to a cut of another kind
        self._relaxed, self._order = relaxed, relaxed.order if relaxed else np.arange(terms)
        self._pool = None if plain or problem.box is not None else problem.derived(_Pool)
        self._frequency = np.full(terms, subproblem.terms_left / terms)
        self._visited: list[Ints] = []
        self._rng = np.random.default_rng(seed)
        self.patience = 1.0  # how hard walks look for a model that is left
        self.is_exhausted = False  # whether they found none

        # The walk's rows: first the rules, and then the cuts.
        rules = sparse.vstack([subproblem.rules, -subproblem.rules], format="csr")
        levels = np.append(subproblem.lower, -subproblem.upper) - RULE_SLACK
        binding = np.flatnonzero(levels > -np.inf)
        rules, self._rule_count = rules[binding], len(binding)
        self._starts = _Growing(rules.indptr.astype(np.intp))
        self._terms = _Growing(rules.indices.astype(np.intp))
        self._values, self._levels = _Growing(rules.data), _Growing(levels[binding])
        self._lowest = _Growing(np.full(self._rule_count, -1.0))
        self._pressure = _Growing(np.ones(self._rule_count))
        self._mentioned = np.zeros(terms, bool)
        self._mentioned[subproblem.rules.indices] = True

    def __len__(self) -> int:
        return len(self._levels.all) - self._rule_count

    @property
    def entries(self) -> int:
        return len(self._values.all)

    @property
    def is_full(self) -> bool:
        return self.entries > _MOST_ENTRIES

    @property
    def rows(self) -> tuple[sparse.csr_array, Floats]:
        """matrix @ z ≥ levels"""
        parts = self._values.all, self._terms.all, self._starts.all
        matrix = sparse.csr_array(parts, (len(self._levels.all), len(self._mentioned)))
        return matrix[self._rule_count :], self._levels.all[self._rule_count :]

    @property
    def distinct(self) -> Flags:
        """The terms that some row tells apart, and enough of the others to stand for them all."""
        terms = self._mentioned.copy()
        terms[self._order[~terms[self._order]][: self.subproblem.terms_left]] = True
        return terms

    def permit(self, models: Flags) -> Flags:
        """Whether each model, given as a row of flags, meets every cut."""
        matrix, levels = self.rows
        return (matrix @ models.T.astype(float) >= levels[:, None]).all(axis=0)

    def cut_known(self, deadline: Deadline) -> None:
        """Cut off the incumbents of this size that presolve has left in."""
        subproblem = self.subproblem
        for entry in self.incumbents.by_size[len(subproblem.chosen) + subproblem.terms_left].top():
            model = np.flatnonzero(np.isin(subproblem.terms, entry.support))
            has_required = set(subproblem.required) <= set(entry.support)
            if len(model) == subproblem.terms_left and has_required and not deadline.stop:
                self.cut(model)

    def cut(self, model: Ints) -> None:
        """Cut off this model, and as many others as can be. A good one is offered first."""
        self._visited.append(model.copy())
        self.is_exhausted = False
        self._frequency *= _MEMORY
        self._frequency[model] += 1 - _MEMORY
        cutoff = max(self.cutoff(), 0.0)
        weights = self._best_cut(model, cutoff) if cutoff < math.inf else None
        if weights is None:
            self.incumbents.offer([*self.subproblem.chosen, *self.subproblem.terms[model]])
            weights = np.full(len(self._frequency), WHOLE)
            weights[model] = 0
        # Under the size constraint, the commonest weight can be taken from all.
        common = int(np.bincount(weights).argmax())
        terms = np.flatnonzero(weights != common)
        values = weights[terms] - common
        divisor = int(np.gcd.reduce(values)) or 1
        self._terms.extend(terms)
        self._values.extend(values // divisor)
        self._starts.extend([self.entries])
        self._levels.extend([math.ceil((WHOLE - common * self.subproblem.terms_left) / divisor)])
        self._lowest.extend([values.min(initial=0) // divisor])
        self._pressure.extend([1.0])
        self._mentioned[terms] = True

    def separate_cuts(self, most: int, deadline: Deadline) -> bool:
        """Walk by swaps in search of models that no row cuts off yet, and cut them off.

        Returns whether the walks ran out of such models before there were `most` cuts. That
        proves nothing: the solver has to show that none is left.
        """
        if self.is_exhausted:
            return True
        model = (
            self._visited[-1] if self._visited else self._order[: self.subproblem.terms_left]
        ).copy()
        idle, first_cutoff = 0, self.cutoff()
        rows = self._starts, self._terms, self._values, self._levels, self._lowest, self._pressure
        while idle < self.patience * (
            TUNING.walk_patience + TUNING.walk_patience_per_cut * len(self)
        ):
            outdated = self.cutoff() < MUCH_LOWER * first_cutoff
            if len(self) >= most or self.is_full or deadline.stop or outdated:
                return False
            candidates, seed = np.flatnonzero(self.distinct), self._rng.integers(1, 2**31 - 1)
            if walk(*(part.all for part in rows), candidates, model, TUNING.walk_steps, seed) >= 0:
                self.cut(model)
                idle = 0
            else:
                idle += TUNING.walk_steps
                # What is left tends to lie beside what was cut.
                if self._visited and self._rng.random() < 0.5:
                    model = self._visited[self._rng.integers(len(self._visited))].copy()
                    self._pressure.all[:] = 1.0
        self.is_exhausted = True
        return True

    def _best_cut(self, model: Ints, cutoff: float) -> Ints | None:
        """The one that gives the least weight to the terms of the models that are left."""
        subproblem, frequency = self.subproblem, self._frequency
        model, wanted = self._strongest_first(model), frequency + 0.03

        def weight(cut: Ints) -> float:
            return float(cut @ frequency + 0.01 * cut.sum() * min(100 / len(cut), 1.0))

        def reaches_far(cut: Ints) -> bool:
            """Whether it holds with most other terms in place of the weakest."""
            return bool(cut[model[:-1]].sum() + np.median(cut) < WHOLE)

        known = self._pool.cuts(subproblem, model, cutoff) if self._pool else []
        found: list[tuple[Ints, _Maker | None]]
        found = [(cut, None) for cut in known if cut[model].sum() < WHOLE]
        # A sum of squares has its cuts made quickly, and better ones for this size.
        makers = [] if found and not self._is_squared else self._makers
        for maker in makers:
            self._losses[maker] += 1
            # A kind of cut that keeps losing is tried only now and then.
            rests = self._losses[maker] > _LOSSES_BEFORE_REST and len(self) % _LOSSES_BEFORE_REST
            needless = maker.is_dear and any(reaches_far(cut) for cut, _ in found)
            if not (rests or needless) or (not found and maker is makers[-1]):
                made = maker.cut(model, cutoff, wanted)
                if made is not None and (cut := in_parts(made))[model].sum() < WHOLE:
                    found.append((cut, maker))
        if not found:
            return None
        best, winner = min(found, key=lambda each: weight(each[0]))
        self._losses[winner] = 0
        if self._pool and winner:
            self._pool.add(subproblem, best, cutoff)
        return best

    def _strongest_first(self, model: Ints) -> Ints:
        """Sort its terms by the relaxation on wide data, or else by the cost of dropping each."""
        subproblem, quadratic = self.subproblem, self.subproblem.quadratic
        is_own = np.zeros(len(subproblem.terms), bool)
        is_own[model] = True
        if self._relaxed and quadratic.is_wide:
            return self._order[is_own[self._order]]
        columns = np.flatnonzero(is_own[subproblem.owners])
        vectors = quadratic.vectors[columns]
        inverse = np.linalg.inv(
            vectors @ vectors.T + (quadratic.ridge + 1e-10) * np.eye(len(columns))
        )
        costs = (inverse @ (vectors @ quadratic.y)) ** 2 / inverse.diagonal()
        by_term = np.bincount(subproblem.owners[columns], costs, len(subproblem.terms))
        return model[np.argsort(-by_term[model], kind="stable")]
