"""Compiled code and its cache. Nothing outside this folder uses Numba's private API."""

from bestsubset.compiling.cache import Compiled

__all__ = ["Compiled"]
