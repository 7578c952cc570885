"""Problem -> Pyomo model; and export."""
