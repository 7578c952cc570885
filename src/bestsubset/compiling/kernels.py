"""The decorators for functions that only compiled code calls."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeVar

import numba
from numba import types
from numba.core import codegen, compiler
from numba.extending import lower_builtin, type_callable

Function = TypeVar("Function", bound=Callable[..., Any])


class _Fragment(codegen.JITCodeLibrary):
    """A kernel's code, which is only ever linked into its callers.

    Numba would optimise it and make machine code of it, with all that it calls, at every level of
    calls. Leaving both to the entry point saves most of the time that compiling takes.
    """

    codegen: Any = SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _FragmentCompiler(compiler.Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _Fragment(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


def kernel(function: Function) -> Function:
    """Compile a function that only other kernels call."""
    options: Any = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "no_rewrites": True}
    options["pipeline_class"] = _FragmentCompiler
    compiled: Any = numba.njit(function, error_model="numpy", fastmath={"contract"}, **options)
    return compiled


def primitive(returns: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Makes `emit(builder, *values)` callable from kernels; `returns(*types)` is its type."""

    def register(emit: Callable[..., Any]) -> Any:
        type_callable(emit)(lambda context: returns)

        @lower_builtin(emit, types.VarArg(types.Any))
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            result = emit(builder, *values)
            return context.get_dummy_value() if signature.return_type == types.none else result

        return emit

    return register
