"""Folds, and the one driver that scores any method on them."""
