"""Pointers and structs for kernels: passed in one register, with no reference counts.

A struct is declared as a class of annotations. Python owns all the memory, as NumPy arrays.
"""

from typing import Annotated, Any, get_type_hints

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import (
    intrinsic,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
)

# Indexed like flat arrays, unchecked.
Pointer = Annotated[Any, "floats"]
IntPointer = Annotated[Any, "integers"]
# Pointers to memory that follows the struct, each with the same length.
Vector = Annotated[Any, "own floats"]
IntVector = Annotated[Any, "own integers"]

_FIELDS: dict[Any, tuple[str, types.Type]] = {
    int: ("i8", types.int64),
    float: ("f8", types.float64),
    bool: ("?", types.boolean),
    Pointer: ("u8", types.CPointer(types.float64)),
    IntPointer: ("u8", types.CPointer(types.int64)),
    Vector: ("u8", types.CPointer(types.float64)),
    IntVector: ("u8", types.CPointer(types.int64)),
}


class Struct(types.Type):
    """The type of a declared struct. Every field takes eight bytes, and a base class's come first.

    `layout` is the same memory as NumPy sees it, and `length` its doubles, in whole cache lines.
    """

    def __init__(self, declaration: type) -> None:
        super().__init__(declaration.__name__)
        declared = get_type_hints(declaration, include_extras=True)
        kinds = {name: _FIELDS[kind] for name, kind in declared.items()}
        self.vectors = [name for name, kind in declared.items() if kind in (Vector, IntVector)]
        self.length = -(-len(kinds) // 8) * 8
        self.fields = {name: (k, kind) for k, (name, (_, kind)) in enumerate(kinds.items())}
        formats, offsets = [code for code, _ in kinds.values()], range(0, 8 * len(kinds), 8)
        self.layout = np.dtype(
            {"names": list(kinds), "formats": formats, "offsets": offsets, "itemsize": offsets.stop}
        )

    @property
    def key(self) -> tuple[object, ...]:
        """Numba takes types with equal keys for one type."""
        return self.name, *self.fields.items()


register_model(Struct)(
    lambda manager, kind: models.PrimitiveModel(manager, kind, ir.IntType(64).as_pointer())
)


@infer_getattr
class _Fields(AttributeTemplate):
    key = Struct

    def generic_resolve(self, struct: Any, name: str) -> Any:  # type: ignore[override]
        return struct.fields[name][1]


def _address(context: Any, builder: Any, struct: Struct, base: Any, name: str) -> Any:
    index, kind = struct.fields[name]
    address = builder.gep(base, [ir.IntType(64)(index)])
    return builder.bitcast(address, context.get_data_type(kind).as_pointer())


@lower_getattr_generic(Struct)
def _get(context: Any, builder: Any, struct: Struct, base: Any, name: str) -> Any:
    address = _address(context, builder, struct, base, name)
    return context.unpack_value(builder, struct.fields[name][1], address)


@lower_setattr_generic(Struct)
def _set(context: Any, builder: Any, signature: Any, values: Any, name: str) -> None:
    struct, given = signature.args
    kind = struct.fields[name][1]
    address = _address(context, builder, struct, values[0], name)
    context.pack_value(builder, kind, context.cast(builder, values[1], given, kind), address)


def reinterpret(kind: types.Type) -> Any:
    """A kernel function that reads a pointer, or an address, as a pointer to something else."""

    @intrinsic
    def cast(context: Any, source: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            convert = builder.inttoptr if isinstance(source, types.Integer) else builder.bitcast
            return convert(values[0], context.get_value_type(kind))

        return kind(source), emit

    function: Any = cast
    function.target_fields = repr(getattr(kind, "fields", kind))  # for the fingerprint in cache.py
    return function


as_integers = reinterpret(types.CPointer(types.int64))
as_floats = reinterpret(types.CPointer(types.float64))
as_pointers = reinterpret(types.CPointer(types.CPointer(types.float64)))
