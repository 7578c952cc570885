"""The passes over the rows. The columns of a pass are listed by their addresses.

Means and residuals are on the scale of counts: a row's weight is folded into them.
"""

import math
from typing import Any

from bestsubset.compiling.elementary import exp, if_below, larger, log, magnitude
from bestsubset.compiling.kernels import kernel
from bestsubset.compiling.simd import LANES, at, load, splat, store, total
from bestsubset.compiling.structs import IntPointer, Pointer, Struct, as_floats, reinterpret

TILE = 4  # columns that a pass takes together
CHUNK = 512  # rows of a tile that stay in the fastest cache
# A dual point keeps each mean this many times its curvature inside its range.
ROOM = 0.02
_RESTORED_ROOM = 0.35  # where a mean is put that came too close


class Rows:
    """The data, and one thread's scratch space."""

    count: int  # padded with rows of no weight
    is_binomial: bool
    events: Pointer  # weight × y
    non_events: Pointer  # weight × (1 − y); huge for counts, which have no upper limit
    offset: Pointer
    primal_constant: float
    dual_constant: float
    null_deviance: float  # with every coefficient at 0
    light: float  # a row with less curvature and residual than this is left out
    cheap: float  # the same, for a row that stands in the way of a dual point
    separating: float  # a fit with less deviance than this is on its way to none
    tie: float  # a gain in deviance that is too small to count under the criterion
    link_range: float  # at least |link(q)|, at any dual point
    precision: float  # of a sum over the rows
    longest: float  # the largest entry of any column
    # Of the last linearisation.
    reach: float  # at least √Σ W (link(q) − offset)², at any dual point
    spread: float  # √Σ r²/W
    # By column. The intercept comes last.
    intercept: int  # its column, or −1
    address: IntPointer
    ridge: Pointer
    lowest: Pointer
    highest: Pointer
    rounding: Pointer  # a remainder with no larger entry is aliased
    # What the search can use.
    capacity: int  # columns in a step of Newton's method
    widest: int  # columns in a node that has a drop bound
    has_limits: bool
    # Scratch, by row and then by place.
    predictor: Pointer
    dual: Pointer
    floors: Pointer
    weighted: Pointer
    remainders: int  # the address of room for `capacity` more columns
    wanted: IntPointer  # the columns of the next step
    listed: IntPointer
    active: IntPointer  # the terms that the relaxation works on
    curvatures: Pointer
    slopes: Pointer
    moves: Pointer
    cleared: Pointer
    mixing: Pointer  # for each remainder, what was taken off its column


ROWS = Struct(Rows)
as_rows = reinterpret(ROWS)


@kernel
def _tile(listed: IntPointer, first: int, count: int) -> tuple[Pointer, Pointer, Pointer, Pointer]:
    """Four listed columns. Past the end of the list, its last column is repeated."""
    return (
        as_floats(listed[first]),
        as_floats(listed[min(first + 1, count - 1)]),
        as_floats(listed[min(first + 2, count - 1)]),
        as_floats(listed[min(first + 3, count - 1)]),
    )


@kernel
def combine(rows: Rows, target: Pointer, factors: Pointer, count: int) -> None:
    """target = Σ factor × listed column. `factors` has room for a whole last tile."""
    for k in range(count, count + TILE):
        factors[k] = 0.0
    length = rows.count
    for i in range(0, length, LANES):
        store(target, i, splat(0.0))
    for k in range(0, count, TILE):
        a, b, c, d = _tile(rows.listed, k, count)
        fa, fb = splat(factors[k]), splat(factors[k + 1])
        fc, fd = splat(factors[k + 2]), splat(factors[k + 3])
        for i in range(0, length, LANES):
            half = load(target, i) + fa * load(a, i) + fb * load(b, i)
            store(target, i, half + fc * load(c, i) + fd * load(d, i))


@kernel
def correlate(rows: Rows, target: Pointer, vector: Pointer, count: int) -> None:
    """Each listed column's product with a vector. `target` has room for a whole last tile."""
    length = rows.count
    for k in range(0, count, TILE):
        a, b, c, d = _tile(rows.listed, k, count)
        sa = sb = sc = sd = splat(0.0)
        for i in range(0, length, LANES):
            shared = load(vector, i)
            sa, sb = sa + shared * load(a, i), sb + shared * load(b, i)
            sc, sd = sc + shared * load(c, i), sd + shared * load(d, i)
        target[k], target[k + 1] = total(sa), total(sb)
        target[k + 2], target[k + 3] = total(sc), total(sd)


@kernel
def multiply(target: Pointer, left: Pointer, right: Pointer, count: int) -> None:
    for i in range(0, count, LANES):
        store(target, i, load(left, i) * load(right, i))


@kernel
def scale(target: Pointer, factor: float, count: int) -> None:
    for i in range(0, count, LANES):
        store(target, i, splat(factor) * load(target, i))


@kernel
def largest_entries(rows: Rows, vector: Pointer, weights: Pointer) -> tuple[float, float]:
    """The largest magnitude, up to LANES times too high: on rows with a weight, and on all."""
    zero = kept = every = splat(0.0)
    for i in range(0, rows.count, LANES):
        size = magnitude(load(vector, i))
        kept, every = (
            larger(kept, if_below(zero, load(weights, i), size, zero)),
            larger(every, size),
        )
    return total(kept), total(every)


@kernel
def cross_products(rows: Rows, target: Pointer, stride: int, weights: Pointer, count: int) -> None:
    """Add X'WX of the listed columns to the tiles of `target` on and below the diagonal."""
    zero, weighted = splat(0.0), rows.weighted
    for start in range(0, rows.count, CHUNK):
        length = min(CHUNK, rows.count - start)
        for j in range(0, count, TILE):
            for k in range(TILE):
                column = at(as_floats(rows.listed[min(j + k, count - 1)]), start)
                multiply(at(weighted, k * CHUNK), column, at(weights, start), length)
            for k in range(0, j + 1, TILE):
                a, b, c, d = _tile(rows.listed, k, count)
                s0 = s1 = s2 = s3 = (zero, zero, zero, zero)
                for i in range(0, length, LANES):
                    row = start + i
                    tile = (load(a, row), load(b, row), load(c, row), load(d, row))
                    s0 = _accumulate(s0, load(weighted, i), tile)
                    s1 = _accumulate(s1, load(weighted, CHUNK + i), tile)
                    s2 = _accumulate(s2, load(weighted, 2 * CHUNK + i), tile)
                    s3 = _accumulate(s3, load(weighted, 3 * CHUNK + i), tile)
                corner = at(target, j * stride + k)
                _add_totals(corner, s0)
                _add_totals(at(corner, stride), s1)
                _add_totals(at(corner, 2 * stride), s2)
                _add_totals(at(corner, 3 * stride), s3)


@kernel
def _accumulate(sums: Any, factor: Any, tile: Any) -> Any:
    a, b, c, d = sums
    return a + factor * tile[0], b + factor * tile[1], c + factor * tile[2], d + factor * tile[3]


@kernel
def _add_totals(target: Pointer, sums: Any) -> None:
    target[0] += total(sums[0])
    target[1] += total(sums[1])
    target[2] += total(sums[2])
    target[3] += total(sums[3])


@kernel
def linearise(rows: Rows, residuals: Pointer, weights: Pointer) -> tuple[float, float]:
    """Residuals and curvatures at `rows.predictor`. Returns the deviance and ΣW.

    No row's deviance is negative, so a bound may leave out any. Separated rows have to go, since
    the dual problem has no interior there. A row is out if it is under its floor in
    `rows.floors`. The floors for next time follow the weights in memory.
    """
    zero, one, light = splat(0.0), splat(1.0), splat(rows.light)
    deviance = curvature = offsets = pearson = zero
    for i in range(0, rows.count, LANES):
        offset, events = load(rows.offset, i), load(rows.events, i)
        eta = load(rows.predictor, i) + offset
        if rows.is_binomial:
            trials, odds = events + load(rows.non_events, i), exp(zero - magnitude(eta))
            likelier = one / (one + odds)
            mean = trials * likelier * if_below(eta, zero, odds, one)
            weight = trials * odds * likelier * likelier
            deviance = deviance + trials * (larger(eta, zero) - log(likelier)) - events * eta
        else:
            mean = weight = exp(eta)
            deviance = deviance + mean * larger(eta - splat(599.0), one) - events * eta
        size = larger(weight, magnitude(events - mean))
        least = larger(load(rows.floors, i), light)
        store(weights, rows.count + i, if_below(size, least, least, zero))
        weight = if_below(size, least, zero, larger(weight, light))
        residual = if_below(size, least, zero, events - mean)
        store(residuals, i, residual)
        pearson = pearson + residual * residual / larger(weight, light)
        store(weights, i, weight)
        curvature, offsets = curvature + weight, offsets + weight * offset * offset
    rows.reach = math.sqrt(total(offsets)) + rows.link_range * math.sqrt(total(curvature))
    rows.spread = math.sqrt(total(pearson))
    return 2 * total(deviance) + rows.primal_constant, total(curvature)


@kernel
def shift_dual(rows: Rows, residuals: Pointer, weights: Pointer) -> bool:
    """dual = residuals − W × predictor, with every mean kept in range; whether any had to be."""
    moved, room, restored = splat(0.0), splat(ROOM), splat(_RESTORED_ROOM)
    for i in range(0, rows.count, LANES):
        weight, high = load(weights, i), load(rows.events, i)
        low = splat(0.0) - load(rows.non_events, i)
        wanted = load(residuals, i) - weight * load(rows.predictor, i)
        kept = if_below(high - room * weight, wanted, high - restored * weight, wanted)
        kept = if_below(kept, low + room * weight, low + restored * weight, kept)
        store(rows.dual, i, kept)
        moved = moved + magnitude(kept - wanted)
    return total(moved) != 0


@kernel
def mark_obstacles(rows: Rows, weights: Pointer) -> None:
    """Raise the floors of the rows where `shift_dual` has had to keep a mean in range."""
    cheap, floors = splat(rows.cheap), at(weights, rows.count)
    for i in range(0, rows.count, LANES):
        least, residual = splat(1.5 * _RESTORED_ROOM) * load(weights, i), load(rows.dual, i)
        floor = if_below(load(rows.events, i) - residual, least, cheap, load(floors, i))
        store(rows.floors, i, if_below(load(rows.non_events, i) + residual, least, cheap, floor))


@kernel
def dual_value(rows: Rows) -> float:
    """At most deviance(β) + 2β'X'r for every β, where r is `rows.dual`; rounded down."""
    value = size = splat(0.0)
    for i in range(0, rows.count, LANES):
        residual = load(rows.dual, i)
        mean, shifted = load(rows.events, i) - residual, residual * load(rows.offset, i)
        own, other = mean * log(mean), splat(0.0) - mean
        if rows.is_binomial:
            rest = load(rows.non_events, i) + residual
            other = rest * log(rest)
        value = value - own - other - shifted
        size = size + magnitude(own) + magnitude(other) + magnitude(shifted) + mean
    return 2 * (total(value) - rows.precision * total(size)) + rows.dual_constant
