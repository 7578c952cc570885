"""Is best subset worth it? Comparisons, inference after selection, stability, simulation."""
