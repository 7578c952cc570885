"""Cholesky's method on the last pivots of a matrix."""

import math

from bestsubset.compiling.kernels import kernel
from bestsubset.compiling.simd import LANES, at, load, splat, store, subtract_row
from bestsubset.compiling.structs import Pointer


@kernel
def factor_panel(
    panel: Pointer,
    matrix: Pointer,
    stride: int,
    vector: Pointer,
    floor: Pointer,
    keep: int,
    count: int,
) -> tuple[float, int]:
    """Cholesky rows for pivots `keep` to `count`, each with the vector's entry at [stride].

    Returns v'M⁻¹v over those pivots, and how many were left out for being under their floor.
    """
    quadratic, skipped = 0.0, 0
    step = stride + LANES
    for t in range(count - keep):
        index = count - 1 - t
        row, source = at(panel, t * step), at(matrix, index * stride)
        entry = vector[index]
        for s in range(t):
            earlier = at(panel, s * step)
            subtract_row(row, source, earlier[index], earlier, index + 1)
            entry -= earlier[index] * earlier[stride]
            source = row
        usable = source[index] > max(floor[index], 0.0)
        scale = 1 / math.sqrt(source[index]) if usable else 0.0
        for j in range(0, index + 1, LANES):
            store(row, j, load(source, j) * splat(scale))
        row[stride] = entry * scale
        quadratic += row[stride] * row[stride]
        skipped += not usable
    return quadratic, skipped
