"""Sets a subtree up for the compiled search, and supplies the cross-products that it asks for."""

import math

import numpy as np

from bestsubset.compiling import Compiled
from bestsubset.compiling.simd import LANES
from bestsubset.linalg.observations import Floats, Ints
from bestsubset.search.interface import Search
from bestsubset.solvers.bnb.core.node import DUE, NEEDS_SLOPES, NEEDS_TERMS, stride_for
from bestsubset.solvers.bnb.core.stack import Memory, Stack, aligned
from bestsubset.solvers.bnb.cutoffs import Cutoffs
from bestsubset.solvers.bnb.frontier import Subtree
from bestsubset.solvers.bnb.sparse.focus import FOCUS_SLOTS
from bestsubset.solvers.bnb.sparse.node import HEADER_LENGTH, NODE, TREE
from bestsubset.solvers.bnb.sparse.projection import Projection
from bestsubset.solvers.bnb.sparse.relaxation import LARGEST_SYSTEM, WORKING_SET
from bestsubset.solvers.bnb.sparse.scans import MOST_CHOSEN_COLUMNS
from bestsubset.solvers.bnb.sparse.tree import explore
from bestsubset.solvers.bnb.tuning import TUNING

_FEW_NODES = 30
# A long search comes to use most columns, and admitting them in batches takes the GIL.
_MANY_NODES, _LONG_SEARCH_FACTOR = 200, 3
run = Compiled(explore, "(int64, int64, int64, float64)")


class SparseEngine(Stack):
    """Searches a subtree by coordinate descent on its relaxation.

    A node that has had its `patience` of work is handed back; `at_once`, the first one is.
    """

    node_type, tree_type = NODE, TREE

    def __init__(
        self,
        search: Search,
        cutoffs: Cutoffs,
        subtree: Subtree,
        projection: Projection,
        patience: Floats,
        at_once: bool,
    ) -> None:
        relaxed = subtree.relaxation
        assert relaxed is not None
        subtree = subtree._replace(chosen=projection.chosen)
        super().__init__(search, cutoffs, subtree, projection.columns)
        problem, count = search.problem, len(projection.columns)
        self._projection, self._relaxed = projection, relaxed
        self._target_active_size = (
            30 + 2 * np.sort(problem.widths[subtree.free])[: subtree.terms_left].sum()
        )
        self._target_active_size += count - problem.widths[subtree.free].sum()
        self._due: list[Subtree] = []
        terms = projection.terms
        few = TUNING.whole_set_columns * (_LONG_SEARCH_FACTOR if relaxed.nodes > _MANY_NODES else 1)
        whole = count <= few or projection.is_tall or relaxed.is_whole
        self._capacity, has_outer = (count, False) if whole else self._slots_and_rows(subtree)
        self._values = np.empty((0 if whole else self._capacity, len(projection.y)))  # by slot
        products = projection.products if whole else projection.correlate(projection.y)
        stride, outer_stride = stride_for(self._capacity), 0 if whole else stride_for(count)

        diagonal = np.zeros(problem.terms)
        firsts = self._arrays["first"][terms]
        if count:
            diagonal[terms] = np.minimum.reduceat(self._relaxed.diagonal[self._columns], firsts)
        independent = projection.is_well_scaled and bool(diagonal[terms].all())
        depth, self._length = subtree.terms_left + 3, HEADER_LENGTH + cutoffs.sizes + stride
        system = LARGEST_SYSTEM + LANES
        is_limited = np.isfinite([projection.lowest, projection.highest]).any()
        self._may_scan = is_limited and self._capacity == count <= TUNING.most_slots
        self._memory.update(
            precision=projection.precision,
            rounds=30,
            progress=0.3,
            arena=np.zeros(depth * self._length),
            offsets=np.arange(depth) * self._length,
            free=subtree.free.astype(np.int64),
            scratch=aligned(max(stride, 5 * system)),
            panel=aligned(system * (system + LANES)),
        )
        self._work = Memory(WORKING_SET)
        self._work.update(
            total=projection.total,
            patience=patience,
            trims=True,
            projected=projection.count,
            independent=independent,
            boxed=not projection.is_tall and projection.is_boxed().all(),
            thorough=subtree.renew,
            slot=np.full(problem.terms, -1),
            diagonal=diagonal,
            curvature=np.full(problem.terms, 1 + problem.objective.ridge),
            lowest=projection.lowest,
            highest=projection.highest,
            products=np.append(products, np.zeros(2 * LANES)),
            slopes=aligned(outer_stride),
            outer=_matrix(self._capacity if has_outer else 0, outer_stride),
            has_outer=has_outer,
            outer_stride=outer_stride,
            outer_error=projection.row_error,
            stride=stride,
            members=np.zeros(self._capacity + 1, np.int64),
            cross=np.zeros(stride),
            anchor=np.zeros(stride),
            anchor_depth=-1,
            residual=aligned(stride),
            inner=_matrix(self._capacity, stride),
            active=np.zeros(self._capacity + 2, np.int64),
            free_counts=np.full(depth, len(subtree.free)),
            system=aligned(system * system),
            unknowns=np.zeros(system, np.int64),
            may_scan=self._may_scan,
            scan_share=TUNING.scan_share,
            scan_patience=TUNING.scan_share * np.array([0.0, 0.0, 1.0, 3.0]),
            chosen_rows=_matrix(MOST_CHOSEN_COLUMNS if self._may_scan else 0, stride),
            scanned=_matrix(count if self._may_scan else 0, stride),
        )
        self._focus = self._focus_within(self._work)
        node = self._start(subtree, stride)
        node["sqrt_multiplier"] = self._relaxed.sqrt_multiplier
        node["started_at"] = -1e18 if at_once else 0.0
        if independent:
            node["rank"], node["nullity"] = problem.widths[subtree.chosen].sum(), 0

        self._slots = np.zeros(0, np.intp)  # the column in each slot
        point = self._relaxed.coefficients[self._columns]
        if whole:
            self._admit(terms)
        else:
            merits = np.add.reduceat(point**2 + 1e-9 * products**2, firsts)
            merits[: len(subtree.chosen) - projection.count] = np.inf
            self._admit(
                self._best(terms, merits, int(np.count_nonzero(point)) + 2 * TUNING.admitted_terms)
            )
        self._points[0, : len(self._slots)] = point[self._slots]

    def shed(self, wanted: bool) -> list[Subtree]:
        return [self._due.pop()] if self._due else super().shed(wanted)

    def rest(self) -> list[Subtree]:
        return super().rest() + self._due

    def open_bounds(self) -> list[tuple[int, Floats]]:
        return super().open_bounds() + [(part.smallest, part.lower) for part in self._due]

    def _explore(self, work: float) -> int:
        # The larger the tree has grown, the more a node's bound is worth.
        self._work.fields["target_active_size"] = self._target_active_size * math.sqrt(
            1 + self._all_nodes / _FEW_NODES
        )
        if self._is_whole_set_due():
            self._admit_all()
        event = run(self._memory.address, self._work.address, self._focus.address, work)
        if event == NEEDS_TERMS:
            self._extend()
        elif event == NEEDS_SLOPES:
            self._anchor()
        elif event == DUE:
            self._due.append(self._take(self._tree["depth"])._replace(renew=True))
        return event

    def _subtree(self, depth: int) -> Subtree:
        coefficients = np.zeros(len(self._relaxed.coefficients))
        coefficients[self._columns[self._slots]] = self._points[depth, : len(self._slots)]
        relaxed = self._relaxed._replace(
            coefficients=coefficients,
            sqrt_multiplier=self._header(depth)["sqrt_multiplier"],
            nodes=self._all_nodes,
        )
        return Subtree(self._chosen(depth), self._free(depth), *self._bounds(depth), relaxed)

    @property
    def _all_nodes(self) -> int:
        return self._relaxed.nodes + self.nodes

    def _free(self, depth: int) -> Ints:
        return np.sort(self._arrays["free"][: self._work.arrays["free_counts"][depth]])

    @property
    def _points(self) -> Floats:
        """γ, by depth and slot."""
        frames = self._arrays["arena"].reshape(-1, self._length)
        return frames[: self._tree["depth"] + 1, HEADER_LENGTH + self._tree["sizes"] :]

    @staticmethod
    def _focus_within(work: Memory) -> Memory:
        """Make a working set with slots of its own, which shares all that is kept by term."""
        focus, stride = work.copy(), stride_for(FOCUS_SLOTS) + LANES
        focus.update(
            is_focus=True,
            slot=work.arrays["slot"].copy(),
            inner=_matrix(FOCUS_SLOTS, stride),
            **{name: np.zeros(stride) for name in ("cross", "residual", "point")},
            **{name: np.zeros(stride, np.int64) for name in ("members", "active", "origin")},
        )
        return focus

    def _slots_and_rows(self, subtree: Subtree) -> tuple[int, bool]:
        """How many slots, and whether each has a row of cross-products with all the columns.

        Such rows may take an eighth of the data's memory. Only a box keeps the columns in use far
        fewer than the observations; otherwise a pass over the data for each node is cheaper.
        """
        problem, count = self._search.problem, len(self._columns)
        needed = (
            2 * np.sort(self._arrays["width"])[::-1][: subtree.largest + 1].sum()
            + 4 * TUNING.admitted_terms
        )
        affordable = max(problem.data.x.size // 8, TUNING.least_row_cells) // (
            count + problem.standard.rows
        )
        wanted = min(problem.standard.rows, count, TUNING.most_slots)
        has_rows = affordable >= wanted or bool(self._projection.is_boxed().all())
        slots = min(affordable if has_rows else 2 * wanted, TUNING.most_slots)
        return int(min(max(needed, slots), count)), has_rows

    def _is_whole_set_due(self) -> bool:
        """Whether the search has cost as much as the other cross-products, which scans need."""
        if not (self._may_scan and self._work.fields["has_outer"]):
            return False
        cells = len(self._columns) ** 2 * len(self._projection.y)
        return self.nodes > 0 and self._tree["work"] > TUNING.whole_set_work * cells

    def _admit_all(self) -> None:
        terms = self._projection.terms
        for memory in (self._work, self._focus):  # the rows are freed once neither holds them
            memory.update(outer_stride=0, has_outer=False, outer=np.empty(0))
        self._relaxed = self._relaxed._replace(is_whole=True)
        self._admit(terms[self._work.arrays["slot"][terms] < 0])

    def _anchor(self) -> None:
        """Find the slopes at the node's γ, from its residuals."""
        work, count = self._work.arrays, len(self._slots)
        work["anchor"][:count] = point = self._points[-1, :count]
        residuals, depth = self._projection.y - point @ self._values[:count], self._tree["depth"]
        slopes, indices = work["products"][: len(self._columns)], None
        if 3 * self._header(depth)["columns"] < len(slopes):
            terms = np.append(self._chosen(depth)[self._projection.count :], self._free(depth))
            indices = _ranges(self._arrays["first"][terms], self._arrays["width"][terms])
        self._work.update(anchor_depth=-1 if indices is None else depth, anchor_nodes=self.nodes)
        found = self._projection.correlate(residuals, indices)
        slopes[slice(None) if indices is None else indices] = found
        self._tree["work"] += len(found) * len(residuals) / 2

    def _best(self, terms: Ints, merits: Floats, count: int) -> Ints:
        """The best `count` terms, within half of the slots unless there are slots for all."""
        if count < len(terms):
            kept = np.argpartition(-merits, count)[:count]
            terms, merits = terms[kept], merits[kept]
        terms = terms[np.argsort(-merits)]
        room = self._capacity // (1 if self._capacity == len(self._columns) else 2)
        return terms[np.cumsum(self._arrays["width"][terms]) <= room]

    def _extend(self) -> None:
        """Give slots to the terms with the highest scores."""
        depth, slot = int(self._tree["depth"]), self._work.arrays["slot"]
        chosen = self._chosen(depth)[self._projection.count :]
        free = self._arrays["free"][: self._work.arrays["free_counts"][depth]]
        terms = np.concatenate([chosen[slot[chosen] < 0], free[slot[free] < 0]])
        merits = self._arrays["score"][terms]
        merits[: np.count_nonzero(slot[chosen] < 0)] = np.inf
        wanted = int((merits > self._header(depth)["sqrt_multiplier"] ** 2).sum())
        most = TUNING.admitted_terms * (2 if self._work.fields["has_outer"] else 6)
        terms = self._best(
            terms, merits, max(TUNING.admitted_terms, min(wanted, len(self._slots) // 2, most))
        )
        if len(self._slots) + self._arrays["width"][terms].sum() > self._capacity:
            self._evict(chosen)
        self._admit(terms)

    def _evict(self, chosen: Ints) -> None:
        """Keep the half of the slots that matters most. Any γ gives a valid bound."""
        work, points = self._work.arrays, self._points
        members = work["members"][: self._work.fields["member_count"]].copy()
        use = np.abs(points[:-1]).max(axis=0, initial=0.0) + 10 * np.abs(points[-1])
        merits = np.add.reduceat(use[: len(self._slots)], work["slot"][members])
        merits[np.isin(members, chosen)] = np.inf
        kept = self._best(members, merits, len(members))
        slots = _ranges(work["slot"][kept], self._arrays["width"][kept])
        old_points, count = points[:, slots], len(slots)
        points[:] = 0.0
        points[:, :count] = old_points
        inner = work["inner"][np.ix_(slots, slots)]
        work["inner"][:count, :count] = inner
        for by_slot in filter(len, (work["outer"], work["cross"], self._values)):
            by_slot[:count] = by_slot[slots]
        work["cross"][count:], work["anchor"][:] = 0.0, np.nan
        work["slot"][members], columns, self._slots = -1, self._slots[slots], self._slots[:0]
        self._work.fields["member_count"] = 0
        self._number(kept, columns)

    def _admit(self, terms: Ints) -> None:
        work, first, width = self._work.arrays, self._arrays["first"], self._arrays["width"]
        new, start = _ranges(first[terms], width[terms]), len(self._slots)
        self._number(terms, new)
        end = len(self._slots)
        projection, standard = self._projection, self._search.problem.standard
        if self._work.fields["outer_stride"]:
            self._values[start:end] = (values := projection.values(new)).T
            if self._work.fields["has_outer"]:
                work["outer"][start:end, : len(self._columns)] = projection.rows(new, values)
            block = self._values[:end] @ values
            extra = self._search.problem.objective.ridge + ~standard.live[self._columns[new]]
            block[start:] += np.diag(extra)
            work["inner"][:end, start:end], work["inner"][start:end, :end] = block, block.T
            work["cross"][start:end] = projection.y @ values
        elif start:
            work["inner"][:end, :end] = projection.matrix[self._slots].take(self._slots, axis=1)
            work["cross"][:end] = projection.products[self._slots]
        else:
            work["inner"][:end, :end], work["cross"][:end] = projection.matrix, projection.products
        alone = terms[width[terms] == 1]
        work["curvature"][alone] = np.maximum(work["inner"][(work["slot"][alone],) * 2], 1e-12)
        # A node that was copied before these slots were used has stale numbers in them.
        self._points[:, start:] = 0.0

    def _number(self, terms: Ints, columns: Ints) -> None:
        work, widths = self._work.arrays, self._arrays["width"][terms]
        start, members = len(self._slots), self._work.fields["member_count"]
        work["slot"][terms] = start + np.cumsum(widths) - widths
        work["members"][members : members + len(terms)] = terms
        self._slots = np.append(self._slots, columns)
        self._work.update(slots=len(self._slots), member_count=members + len(terms))


def _ranges(firsts: Ints, widths: Ints) -> Ints:
    return np.repeat(firsts - (np.cumsum(widths) - widths), widths) + np.arange(widths.sum())


def _matrix(rows: int, stride: int) -> Floats:
    """Allocate a matrix without clearing it: an entry is written before it is used."""
    return aligned(rows * stride)[: rows * stride].reshape(rows, stride)
