"""A box: a guessed limit on standardised coefficients, for a problem that has no other bound.

A term's standardised coefficient is the standard deviation of its contribution, over the
response's. A search of `within_box(problem, box)` may pass over the models outside the box. It
still values each model by its unrestricted fit, so the two problems share their incumbents.
"""

import copy
import math

import numpy as np

from bestsubset.search.goal import Entry
from bestsubset.search.problem import Problem

_ROOM, _LEAST_ROOM = 2.0, 1.5  # a box, as a multiple of the best model's largest coefficient


def within_box(problem: Problem, box: float | None) -> Problem:
    """The problem with this box, or with none. It shares the factorisations of `problem`."""
    whole = vars(problem).get("_unrestricted", problem)
    if box is None:
        return whole
    restricted = copy.copy(whole)  # `replace` would drop the cached properties
    vars(restricted).pop("standard_bounds", None)
    vars(restricted).update(box=box, _unrestricted=whole)
    return restricted


def box_around(problem: Problem, entries: list[Entry], box: float = 0.0) -> float:
    """A box with room around these models' coefficients: `box` itself, if it has that room."""
    standard, longest = problem.standard, 0.0
    for entry in entries:
        columns = problem.columns(entry.support)
        slopes = np.linalg.lstsq(standard.columns(columns), standard.y)[0]
        squares = np.bincount(problem.owners[columns], slopes**2)
        longest = max(longest, math.sqrt(squares.max(initial=0.0)))
    return box if _LEAST_ROOM * longest <= box else float(f"{_ROOM * longest:.2g}")
