"""The least-squares engine in which each node keeps its own cross-products."""
