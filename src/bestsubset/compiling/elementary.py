"""exp, log and comparisons on vectors of eight numbers. The C library has them one at a time."""

import math
from typing import Any

from llvmlite import ir

from bestsubset.compiling.kernels import kernel, primitive
from bestsubset.compiling.simd import LANES, splat

_BITS = ir.VectorType(ir.IntType(64), LANES)
_FRACTION_BITS, _BIAS = 52, 1023
_ROUNDER = 1.5 * 2.0**_FRACTION_BITS  # a sum with it has the nearest integer in its last bits
_LN2 = math.log(2)
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(11, -1, -1))
_LOG_SERIES = tuple(2 / k for k in range(19, 0, -2))


@primitive(lambda left, right, then, otherwise: then)
def if_below(builder: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """if_below(left, right, then, otherwise), lane by lane."""
    return builder.select(builder.fcmp_ordered("<", left, right), then, otherwise)


@primitive(lambda rounded: rounded)
def _power_of_two(builder: Any, rounded: Any) -> Any:
    """_power_of_two(k + _ROUNDER) is 2ᵏ."""
    biased = builder.add(builder.bitcast(rounded, _BITS), _BITS(_BIAS))
    return builder.bitcast(builder.shl(biased, _BITS(_FRACTION_BITS)), rounded.type)


@primitive(lambda number: number)
def _exponent(builder: Any, number: Any) -> Any:
    """_exponent(number) is ⌊log₂ number⌋ + _ROUNDER."""
    biased = builder.lshr(builder.bitcast(number, _BITS), _BITS(_FRACTION_BITS))
    rounder = builder.bitcast(number.type(_ROUNDER), _BITS)
    return builder.bitcast(builder.add(builder.sub(biased, _BITS(_BIAS)), rounder), number.type)


@kernel
def larger(left: Any, right: Any) -> Any:
    return if_below(left, right, right, left)


@kernel
def magnitude(vector: Any) -> Any:
    return larger(vector, splat(0.0) - vector)


@kernel
def exp(x: Any) -> Any:
    """To about 13 digits, with x kept within ±600. No bound rests on it."""
    x = larger(if_below(x, splat(600.0), x, splat(600.0)), splat(-600.0))
    rounded = x * splat(1 / _LN2) + splat(_ROUNDER)
    rest, series = x - (rounded - splat(_ROUNDER)) * splat(_LN2), splat(0.0)
    for coefficient in _EXP_SERIES:
        series = series * rest + splat(coefficient)
    return series * _power_of_two(rounded)


@kernel
def log(x: Any) -> Any:
    """To within a few last bits, by the series of artanh. It is finite at 0."""
    x = larger(x, splat(1e-300))
    exponent = _exponent(x * splat(math.sqrt(2))) - splat(_ROUNDER)
    fraction = x * _power_of_two(splat(_ROUNDER) - exponent)
    ratio, series = (fraction - splat(1.0)) / (fraction + splat(1.0)), splat(0.0)
    for coefficient in _LOG_SERIES:
        series = series * (ratio * ratio) + splat(coefficient)
    return exponent * splat(_LN2) + ratio * series
