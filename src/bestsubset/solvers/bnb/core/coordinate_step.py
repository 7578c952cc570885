"""One coordinate step in the search for a diagonal D; dense/diagonal.py has the objective."""

import math

from bestsubset.compiling.kernels import kernel
from bestsubset.compiling.simd import at, copy_row, subtract_row
from bestsubset.compiling.structs import Pointer


@kernel
def improve_entry(
    inverse: Pointer,
    stride: int,
    count: int,
    i: int,
    diagonal: Pointer,
    slopes: Pointer,
    point: Pointer,
    spare_row: Pointer,
    multiplier: float,
    bound_weight: float,
    log_weight: float,
    barrier: float,
) -> None:
    """One step for d_i and u_i, at the multiplier τ², with W and γ kept up to date.

    G − D allows d_i up to some `room`. With d_i = s² × room, and t for the slope in units of
    τ√room, the column's part of the bound is τ²(t − s)² / (1 − s²) while s < t < 1/s.
    """
    w = inverse[i * stride + i]
    room, gradient = 1 / w + diagonal[i], slopes[i] + point[i] / w
    unit = math.sqrt(multiplier * room)
    t = min(
        math.sqrt(gradient * gradient / (multiplier * room) + 0.1), 9.0
    )  # slopes will move down the tree
    s, step = 0.5, 0.25
    for _ in range(8):
        left = 1 - s * s
        wanted = bound_weight * max(t - s, 0.0) * max(1 - t * s, 0.0) * s + log_weight * left * left
        s += math.copysign(step, wanted - barrier * s * s * left)
        step /= 2
    change = room * s * s - diagonal[i]
    diagonal[i] += change
    slopes[i] = math.copysign(max(min(abs(gradient), unit * s), abs(gradient) * s * s), gradient)
    copy_row(spare_row, at(inverse, i * stride), count)
    moved = point[i] - (gradient - slopes[i]) / (room - diagonal[i])
    subtract_row(point, point, moved / w, spare_row, count)
    add_outer(inverse, stride, count, change / (1 - change * w), spare_row)


@kernel
def add_outer(matrix: Pointer, stride: int, count: int, scale: float, row: Pointer) -> None:
    for i in range(count):
        target = at(matrix, i * stride)
        subtract_row(target, target, -scale * row[i], row, count)
