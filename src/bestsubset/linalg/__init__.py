"""Factorisations, the aliasing rule and careful arithmetic, on arrays."""
