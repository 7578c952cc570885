"""Cover cuts on the indicators: rows for any formulation, and a formulation on their own."""

import numpy as np
from pyomo.core.expr import LinearExpression

from bestsubset.formulations.builder import Builder
from bestsubset.linalg.observations import Flags


def add_covers(builder: Builder, covers: Flags) -> None:
    """At least one of each row's terms; or, where that is shorter, not all from the others."""
    z = np.fromiter(builder.model.z.values(), object)
    rows = (
        LinearExpression(z[cover].tolist()) >= 1
        if 2 * cover.sum() <= len(z)
        else LinearExpression(z[~cover].tolist()) <= builder.subproblem.places - 1
        for cover in covers
    )
    builder.add_rows("covers", rows)
