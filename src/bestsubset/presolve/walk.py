"""A local search for a model that meets every cut and rule: where the next cut is needed.

It makes the swap that breaks the fewest rows. A row that stays broken weighs more and more, which
drives the walk out of dead ends (Morris 1993).
"""

import numpy as np

from bestsubset.compiling import Compiled
from bestsubset.linalg.observations import Floats, Ints


def _walk(
    starts: Ints,
    terms: Ints,
    values: Floats,
    levels: Floats,
    lowest: Floats,
    pressure: Floats,
    candidates: Ints,
    model: Ints,
    steps: int,
    seed: int,
) -> int:
    """The rows are values @ z ≥ levels, stored by row; `lowest` is no more than 0 or any value.

    Changes `model` by swaps with ascending `candidates`, which have every term of any row. Returns
    the number of swaps after which it met all the rows, or −1.
    """
    rows, size, count = len(levels), len(model), max(candidates[-1], model.max()) + 1
    own, scores = np.zeros((size, rows)), np.zeros(count)
    slot_of, lacks = np.zeros(count, np.intp), np.empty(rows)  # slots count from 1
    for slot in range(size):
        slot_of[model[slot]] = slot + 1
    for step in range(steps + 1):
        broken = False
        for row in range(rows):
            lack = levels[row]
            for slot in range(size):
                own[slot, row] = 0.0
            for entry in range(starts[row], starts[row + 1]):
                if slot_of[terms[entry]]:
                    own[slot_of[terms[entry]] - 1, row] = values[entry]
                    lack -= values[entry]
            lacks[row] = lack
            if lack > 0:
                broken = True
                pressure[row] += 1
        if not broken:
            return step
        least, leaving, entering = np.inf, 0, -1
        for slot in range(size):
            base = 0.1
            for term in candidates:
                scores[term] = 0.0
            for row in range(rows):
                lack = lacks[row] + own[slot, row]
                if lack > lowest[row]:
                    weight = pressure[row]
                    otherwise = weight if lack > 0 else 0.0
                    base += otherwise
                    for entry in range(starts[row], starts[row + 1]):
                        scores[terms[entry]] += weight * (values[entry] < lack) - otherwise
            for term in candidates:
                if not slot_of[term] and base + scores[term] < least:
                    seed = seed * 48271 % 2147483647  # Park and Miller's generator
                    score = (base + scores[term]) * (1 + seed / 2147483647)
                    if score < least:
                        least, leaving, entering = score, slot, term
        if entering < 0:
            break
        slot_of[model[leaving]], slot_of[entering], model[leaving] = 0, leaving + 1, entering
    return -1


walk = Compiled(
    _walk,
    "intp(intp[::1], intp[::1], f8[::1], f8[::1], f8[::1], f8[::1], intp[::1], intp[::1], intp,"
    " intp)",
)
