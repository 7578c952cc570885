"""The engine for many columns, and for limits on coefficients.

All nodes share one matrix of cross-products, and each keeps only the point at which coordinate
descent left its relaxation.
"""
