"""The separable part of a sum of squares: G = Q + D, with D diagonal and Q positive semidefinite.

The perspective bound acts on D alone (Frangioni and Gentile 2007).
"""

from typing import TYPE_CHECKING

import numpy as np
from scipy import linalg

from bestsubset.linalg.observations import Floats

if TYPE_CHECKING:
    from bestsubset.presolve.subproblem import Quadratic

_LEAST_SINGULAR_VALUE = 1e-3  # below this D is too small to help
_NEWTON_COLUMNS = 400


def split_diagonal(quadratic: "Quadratic") -> Floats | None:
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


def _leaves_definite(gram: Floats, diagonal: Floats) -> bool:
    return bool(diagonal.min() > 0 and not linalg.lapack.dpotrf(gram - np.diag(diagonal))[1])
