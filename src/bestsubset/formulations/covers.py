"""Cover cuts on the indicators: rows for any formulation, and a formulation on their own."""

import numpy as np
from pyomo.core import ConcreteModel
from pyomo.core.expr import LinearExpression

from bestsubset.formulations.parts import add_rows
from bestsubset.linalg.observations import Flags


def add_covers(model: ConcreteModel, covers: Flags, places: int) -> None:
    """At least one of each row's terms; or, where that is shorter, not all from the others."""
    z = np.empty(len(model.z), object)
    z[:] = list(model.z.values())
    rows = (
        LinearExpression(z[cover].tolist()) >= 1
        if 2 * cover.sum() <= len(z)
        else LinearExpression(z[~cover].tolist()) <= places - 1
        for cover in covers
    )
    add_rows(model, "covers", rows)
