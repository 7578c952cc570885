"""The engine for logistic and Poisson regression.

A node keeps one step of Newton's method, and predicts from it what dropping terms would cost.
Predictions only steer the search: every bound is the value of a feasible point of the dual problem.
"""
