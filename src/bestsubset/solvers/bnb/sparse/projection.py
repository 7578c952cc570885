"""A subtree's columns and response, with the chosen terms taken out where nothing limits them."""

from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from bestsubset.linalg.observations import Flags, Floats, Ints
from bestsubset.search.interface import Search
from bestsubset.solvers.bnb.core.stack import live_columns
from bestsubset.solvers.bnb.frontier import Subtree
from bestsubset.solvers.bnb.tuning import TUNING

_TALL_IN_A_BOX = 0.8  # columns for each row
_SMALL_COPY = 1 << 23  # cells
_WORST_CONDITION = 1e5  # of the chosen columns
_SAFE_AMPLIFICATION = 1e6  # up to this, a column that has a D cannot be aliased


class Projection:
    """A subtree's columns, with the first `count` of its `chosen` terms projected out.

    Under ridge or limits they stay in, unless `ignoring_limits` is set. Leaving out their share of
    the penalty then lowers the objective, as leaving out their limits does.
    """

    def __init__(self, search: Search, subtree: Subtree, ignoring_limits: bool = False) -> None:
        problem = search.problem
        self._standard = standard = problem.standard
        self._ridge = problem.objective.ridge
        self.lowest, self.highest = problem.standard_bounds
        limited = np.isfinite([self.lowest[subtree.chosen], self.highest[subtree.chosen]])
        stays = (limited.any(axis=0) | bool(self._ridge)) & (not ignoring_limits)
        self.chosen = np.append(subtree.chosen[~stays], subtree.chosen[stays])
        self.count = int((~stays).sum())
        self.terms = np.append(subtree.chosen[stays], subtree.free)
        self.columns = live_columns(problem, self.terms)

        out = problem.columns(subtree.chosen[~stays])
        self._basis, triangle = np.linalg.qr(standard.columns(out[standard.live[out]]))
        condition = 1.0
        if triangle.size:
            square = len(triangle) == triangle.shape[1]
            condition = 1 / max(lapack.dtrcon(triangle)[0], 1e-300) if square else np.inf
        self.is_accurate = condition < _WORST_CONDITION
        self.precision = (1e-13 + standard.precision) * condition
        self.y = self._without_chosen(standard.y)
        self.total = float(self.y @ self.y)
        # With nearly as many columns as rows, D is too small to add anything to a box.
        room = (standard.rows - len(triangle)) * (_TALL_IN_A_BOX if self.is_boxed().all() else 1)
        if standard.compressed is None:  # the columns would be copied from the data
            room = min(room, max(standard.stored.size / 16, _SMALL_COPY) / standard.rows)
        self.is_tall = len(self.columns) < min(room, TUNING.largest_matrix)
        every = problem.columns(np.append(subtree.chosen, subtree.free))
        safe = standard.amplification[every] < _SAFE_AMPLIFICATION
        self.is_well_scaled = bool((standard.live[every] & safe).all())
        self._is_small_part = 12 * len(self.columns) < standard.width
        self.row_error = max(standard.correlation_error, standard.cross_error)

    def is_boxed(self, terms: Ints | None = None) -> Flags:
        terms = self.terms if terms is None else terms
        return np.isfinite(self.highest[terms] - self.lowest[terms])

    @cached_property
    def products(self) -> Floats:
        """With y, to full precision."""
        return self._standard.products(self.y, self.columns)

    @property
    def squares(self) -> Floats:
        """The diagonal of `matrix`, for terms of one column."""
        shares = np.square(self._standard.products(self._basis, self.columns)).sum(axis=1)
        return 1 + self._ridge - shares

    @cached_property
    def matrix(self) -> Floats:
        """All cross-products, and the ridge. A column of zeros counts as one orthogonal to all."""
        standard, columns = self._standard, self.columns
        is_tall = standard.width < min(standard.rows, TUNING.largest_matrix)
        if is_tall or standard.width <= min(TUNING.most_slots, 2 * len(columns)):
            matrix = standard.gram[columns].take(columns, axis=1)
            if self.count:
                shares = standard.products(self._basis, columns)
                matrix -= shares @ shares.T
        else:
            matrix = (own := self.values(np.arange(len(columns)))).T @ own
        matrix[np.diag_indices(len(columns))] += self._ridge + ~standard.live[columns]
        return matrix

    def correlate(self, vectors: Floats, indices: Ints | None = None) -> Floats:
        """With vectors that the chosen terms are out of, to within `row_error` of their length.

        For all of `columns`, or for those at these indices.
        """
        if indices is not None:
            return self._standard.correlate_some(vectors, self.columns[indices])
        if self._is_small_part:
            return (self._part @ vectors.astype(self._part.dtype)).astype(float)
        return self._standard.correlate_some(vectors, self.columns)

    def rows(self, indices: Ints, values: Floats) -> Floats:
        """Those of `matrix` for some columns and their `values`; not its diagonal."""
        if self.count or 2 * len(self.columns) < self._standard.width:
            return self.correlate(values).T
        return self._standard.cross_rows(self.columns[indices]).take(self.columns, axis=1)

    def values(self, indices: Ints) -> Floats:
        """These columns, less their fit by the chosen terms: (rows, len(indices))."""
        return self._without_chosen(self._standard.columns(self.columns[indices]))

    @cached_property
    def _part(self) -> Floats:
        return self._standard.stored[self.columns]

    def _without_chosen(self, values: Floats) -> Floats:
        if not self.count:
            return values
        for _ in range(2):  # twice is as accurate as Householder's QR
            values = values - self._basis @ (self._basis.T @ values)
        return values
