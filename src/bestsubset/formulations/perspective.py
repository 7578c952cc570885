"""The perspective MIQCP: the separable part of the loss, Σ dβ², is replaced by Σ dβ²/z."""

import numpy as np
from scipy import linalg

from bestsubset.formulations.builder import Builder, Expression, dot
from bestsubset.presolve.perspective import split_diagonal


def formulate(builder: Builder) -> Expression:
    quadratic, box = builder.quadratic, builder.box
    builder.link_by_big_m()
    builder.limit_coefficients()
    diagonal, ellipsoids = split_diagonal(quadratic), quadratic.ellipsoids
    if diagonal is None or ellipsoids is None:  # a singular G has no separable part
        return builder.quadratic_excess()

    # Measured from the full fit b, each part lies between 0 and 1, and no large squares cancel.
    centre, beta, z = ellipsoids.centres[0] / box.scale, builder.beta, builder.z
    shift = builder.add_variables("shift", -(diagonal**-0.5), diagonal**-0.5)
    rows = (dot([1, -b, -1], own) == 0 for b, *own in zip(centre, beta, z, shift, strict=True))
    builder.add_rows("shifted", rows)
    square = builder.add_variables("square", np.zeros(len(beta)), 1.0)
    cones = zip(diagonal.tolist(), shift, square, z, strict=True)
    builder.add_rows("cones", (d * s * s - v * on <= 0 for d, s, v, on in cones))

    factor = quadratic.matrix
    if not quadratic.is_wide:
        factor = linalg.cholesky(quadratic.gram - np.diag(diagonal))
    dropped = diagonal * centre**2
    loss = builder.residual_squares(factor, factor @ centre, 0.0)
    return loss + dot(np.ones(len(z)), square) + float(dropped.sum()) - dot(dropped, z)
