"""Pictures of results. Matplotlib is loaded when the first one is drawn."""
