"""Vectors of eight numbers, and operations on rows of them.

The tree works on rows of 20 to 200 numbers. At that length Numba's arrays spend more on reference
counts and on the ends of auto-vectorised loops than on arithmetic. LLVM lowers these vectors to
whatever the processor has.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from bestsubset.compiling.kernels import kernel, primitive
from bestsubset.compiling.structs import Pointer

LANES = 8


_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_INT32 = ir.IntType(32)


class _Lanes(types.Type):
    pass


_lanes = _Lanes("Lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


@primitive(lambda base, offset: base)
def at(builder: Any, base: Any, offset: Any) -> Any:
    """at(base, offset): the pointer `offset` elements further on."""
    return builder.gep(base, [offset])


@primitive(lambda count: types.int64)
def padded(builder: Any, count: Any) -> Any:
    """padded(count): rounded up to whole vectors."""
    return builder.and_(builder.add(count, count.type(LANES - 1)), count.type(-LANES))


@primitive(lambda base, offset: _lanes)
def load(builder: Any, base: Any, offset: Any) -> Any:
    """load(base, offset): the vector that starts there."""
    address = builder.bitcast(builder.gep(base, [offset]), _VECTOR.as_pointer())
    return builder.load(address, align=8, typ=_VECTOR)


@primitive(lambda base, offset, vector: types.none)
def store(builder: Any, base: Any, offset: Any, vector: Any) -> None:
    """store(base, offset, vector)"""
    address = builder.bitcast(builder.gep(base, [offset]), _VECTOR.as_pointer())
    builder.store(vector, address, align=8)


@primitive(lambda number: _lanes)
def splat(builder: Any, number: Any) -> Any:
    """splat(number): a float in every lane."""
    first = builder.insert_element(ir.Constant(_VECTOR, ir.Undefined), number, _INT32(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(_INT32, LANES), None))


@primitive(lambda vector: types.float64)
def total(builder: Any, vector: Any) -> Any:
    """total(vector): the sum of the lanes."""
    kind = ir.FunctionType(ir.DoubleType(), [ir.DoubleType(), _VECTOR])
    name = f"llvm.vector.reduce.fadd.v{LANES}f64"
    add = cgutils.get_or_insert_function(builder.module, kind, name)
    return builder.call(add, [ir.DoubleType()(-0.0), vector], fastmath=("reassoc",))


@primitive(lambda left, right: types.int64)
def not_below(builder: Any, left: Any, right: Any) -> Any:
    """not_below(left, right): one bit for each lane, set unless left < right."""
    bits = builder.bitcast(builder.fcmp_unordered(">=", left, right), ir.IntType(LANES))
    return builder.zext(bits, ir.IntType(64))


def _define(symbol: Any, instruction: str) -> None:
    type_callable(symbol)(lambda context: lambda a, b: _lanes if a == b == _lanes else None)

    @lower_builtin(symbol, _lanes, _lanes)
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return getattr(builder, instruction)(*values, flags=("contract",))


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


@kernel
def copy_row(target: Pointer, source: Pointer, count: int) -> None:
    for j in range(0, count, LANES):
        store(target, j, load(source, j))


@kernel
def clear_row(target: Pointer, count: int) -> None:
    for j in range(0, count, LANES):
        store(target, j, splat(0.0))


@kernel
def subtract_row(
    target: Pointer, source: Pointer, factor: float, other: Pointer, count: int
) -> None:
    """target = source − factor × other"""
    factors = splat(factor)
    for j in range(0, count, LANES):
        store(target, j, load(source, j) - factors * load(other, j))


@kernel
def four_dots(target: Pointer, row: Pointer, rows: Pointer, step: int, count: int) -> None:
    """`dot` with four rows that are `step` apart, reading `row` once."""
    a = b = c = d = splat(0.0)
    for j in range(0, count, LANES):
        shared = load(row, j)
        a = a + shared * load(rows, j)
        b = b + shared * load(rows, step + j)
        c = c + shared * load(rows, 2 * step + j)
        d = d + shared * load(rows, 3 * step + j)
    target[0], target[1], target[2], target[3] = total(a), total(b), total(c), total(d)


@kernel
def dot(left: Pointer, right: Pointer, count: int) -> float:
    """Both rows must be padded with zeros."""
    sums = splat(0.0)
    for j in range(0, count, LANES):
        sums = sums + load(left, j) * load(right, j)
    return total(sums)
