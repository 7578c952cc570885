"""A random intercept's effects, as a model keeps them for predicting."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from bestsubset.design.coding.coding import places_among
from bestsubset.design.frame.table import Frame
from bestsubset.linalg.observations import Floats, Ints


@dataclass(frozen=True, eq=False)
class GroupEffects:
    name: str | None  # of the column; None for a vector, which new rows cannot supply
    variance: float
    effects: dict[str, float]  # by group

    def indices(self, frame: Frame) -> Ints:
        """Each row's place among the groups; −1 if its group is new, or is not given."""
        if self.name is None or (name := frame.spelt(self.name)) not in frame.places:
            return np.full(frame.rows, -1)
        return places_among(frame.column(name), name, list(self.effects))

    def at(self, frame: Frame) -> Floats:
        """Each row's effect, which is the population's 0 unless its group is known."""
        return np.append(list(self.effects.values()), 0.0)[self.indices(frame)]

    @classmethod
    def from_record(cls, record: Any) -> "GroupEffects":
        """Read it from a saved model. Raises ValueError or TypeError if it is damaged."""
        name, variance, effects = record["name"], record["variance"], dict(record["effects"])
        numbers = (variance, *effects.values())
        if not all(type(each) in (int, float) and math.isfinite(each) for each in numbers):
            raise ValueError("its random intercept has a value that is not a finite number.")
        return cls(None if name is None else str(name), variance, effects)
