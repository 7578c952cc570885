"""Fits of a family: Newton's method, separation, shrinkage, and the linearised fit."""
