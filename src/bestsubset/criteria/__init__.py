"""The criteria that choose a model, their scale, and which of them is the default."""
