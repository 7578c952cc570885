"""Good models without a proof: warm starts and local search."""
