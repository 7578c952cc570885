"""The perspective bound, which counts the places that are left.

Split G = Q + D, with D diagonal and Q positive semidefinite. For any γ, a model's value is at
least y'y − γ'Qγ − Σ (c − Qγ)²/d over its columns. The best γ solves the perspective relaxation.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from bestsubset.linalg.observations import Flags, Floats
from bestsubset.presolve.subproblem import Quadratic, Subproblem
from bestsubset.search.deadline import Deadline

_LEAST_SINGULAR_VALUE = 1e-3  # below this D is too small to help
_NEWTON_COLUMNS = 400
_WORKING_COLUMNS = 300
_RELAXATION_STEPS, _PROBING_STEPS = 40, 20
_FAILED_PROBES = 6  # in a row
_LEAST_SHARE, _LEAST_RETURN = 1e-6, 1e-2


class LinearBound(NamedTuple):
    """A model's value is at least `constant` − the sum of its terms' `gains`."""

    constant: float
    gains: Floats

    def floor(self, places: int) -> float:
        return self.constant - float(np.sort(self.gains)[len(self.gains) - places :].sum())

    def floors(self, places: int, state: int) -> Floats:
        """For each term, the floor once its indicator is `state`. Some term must stay out."""
        ranked = np.sort(self.gains)[::-1]
        loss = ranked[places - 1] - self.gains if state else self.gains - ranked[places]
        return self.floor(places) + np.maximum(loss, 0.0)


def split_diagonal(quadratic: Quadratic) -> Floats | None:
    """A large d with G − diag(d) positive semidefinite; None where there is no useful one."""
    width = len(quadratic.columns)
    if quadratic.is_wide:
        useful = quadratic.ridge >= _LEAST_SINGULAR_VALUE**2
        return np.full(width, quadratic.ridge) if useful else None
    ellipsoids = quadratic.ellipsoids
    if not width or quadratic.inverse_root is None or ellipsoids is None:
        return None
    if ellipsoids.smallest < _LEAST_SINGULAR_VALUE:
        return None
    diagonal = np.full(width, 0.99 * ellipsoids.smallest**2)
    if width > _NEWTON_COLUMNS:
        return diagonal
    # Damped Newton steps on Σ log d + μ log det(G − D), which never leave the feasible set.
    diagonal /= 2
    for barrier in np.repeat([1.0, 0.3, 0.1], 4):
        inverse = np.linalg.inv(quadratic.gram - np.diag(diagonal))
        gradient = 1 / diagonal - barrier * inverse.diagonal()
        step = np.linalg.solve(np.diag(diagonal**-2.0) + barrier * inverse**2, gradient)
        while not _leaves_definite(quadratic.gram, diagonal + 1.2 * step):
            step /= 2
        diagonal = diagonal + step
    return diagonal


class Relaxation:
    """Minimises β'Qβ − 2c'β + Σ dβ²/z over β and z in turn. Each step gives a valid bound."""

    def __init__(self, subproblem: Subproblem, diagonal: Floats, limit: float) -> None:
        self.subproblem, self.diagonal, self.limit = subproblem, diagonal, limit
        correlations = subproblem.quadratic.y @ subproblem.quadratic.matrix
        self._shares = _fill(np.sqrt(subproblem.by_term(correlations**2)), subproblem.places)

    def solve(self, deadline: Deadline) -> LinearBound:
        bound, self._shares = self._descend(None, 0, _RELAXATION_STEPS, deadline)
        return bound

    def probe(self, bound: LinearBound, deadline: Deadline) -> tuple[Flags, Flags]:
        """Terms that cannot be left out, and terms that cannot be put in."""
        places = self.subproblem.places
        floors = [bound.floors(places, state) for state in (0, 1)]
        inside, outside = (each > self.limit for each in floors)
        # Solve the relaxation again for the likeliest terms, until that keeps failing.
        for state, settled in enumerate((inside, outside)):
            failures = 0
            for term in np.argsort(bound.gains if state else -bound.gains).tolist():
                if (state and inside.any()) or failures == _FAILED_PROBES or deadline.stop:
                    break
                if not settled[term]:
                    own, _ = self._descend(term, state, _PROBING_STEPS, deadline)
                    settled[term] = own.floors(places, state)[term] > self.limit
                    failures = 0 if settled[term] else failures + 1
        return inside, outside

    def _descend(
        self, term: int | None, state: int, steps: int, deadline: Deadline
    ) -> tuple[LinearBound, Floats]:
        """The best bound met, and the last z. Stops as soon as the limit is passed."""
        places, sizes = self.subproblem.places, self._shares.copy()
        found: list[tuple[float, LinearBound]] = []
        for _ in range(steps):
            if term is not None:
                sizes[term] = state * sizes.sum()
            shares = _fill(sizes, places)
            bound = self._bound_at(shares)
            floor = bound.floor(places) if term is None else bound.floors(places, state)[term]
            found.append((floor, bound))
            # The relaxation's own value at these shares is more than any bound from it can be.
            hopeless = term is not None and bound.constant - shares @ bound.gains < self.limit
            if floor > self.limit or hopeless or deadline.stop:
                break
            # A term with a high gain gets back in, however small its share has become.
            wanted = bound.gains >= np.partition(bound.gains, -places)[-places]
            sizes = np.maximum(shares, _LEAST_RETURN * wanted) * np.sqrt(bound.gains)
        return max(found, key=lambda each: each[0])[1], shares

    def _bound_at(self, shares: Floats) -> LinearBound:
        subproblem, quadratic, diagonal = self.subproblem, self.subproblem.quadratic, self.diagonal
        matrix, y, shares = quadratic.matrix, quadratic.y, shares[subproblem.owners]
        used = np.argsort(-shares)[: min(_WORKING_COLUMNS, (shares > _LEAST_SHARE).sum())]
        if quadratic.is_wide:
            system = (block := matrix[:, used]).T @ block + np.diag(diagonal[used])
        else:
            system = quadratic.gram[np.ix_(used, used)]
        system += np.diag(diagonal[used] / shares[used] - diagonal[used])
        point = np.zeros(len(shares))
        point[used] = np.linalg.solve(system, y @ matrix[:, used])

        fitted, rest = matrix @ point, (quadratic.ridge - diagonal) * point
        slopes = (y - fitted) @ matrix - rest
        rounding = 1e-13 * (y @ y + np.abs(point).sum() ** 2)
        return LinearBound(
            float(y @ y - fitted @ fitted - rest @ point - rounding),
            subproblem.by_term(slopes**2 / diagonal) * (1 + 1e-9),
        )


def _leaves_definite(gram: Floats, diagonal: Floats) -> bool:
    return bool(diagonal.min() > 0 and not linalg.lapack.dpotrf(gram - np.diag(diagonal))[1])


def _fill(sizes: Floats, places: int) -> Floats:
    """Minimise Σ sizes²/z, with z ≤ 1 and Σz = places."""
    tails = np.cumsum(np.sort(sizes))[::-1][:places]
    level = (tails / np.arange(places, 0, -1)).min()
    return np.clip(sizes / max(level, 1e-150), 1e-12, 1.0)
