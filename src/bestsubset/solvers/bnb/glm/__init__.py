"""The engines for logistic and Poisson regression.

In the compiled one, a node keeps one step of Newton's method, and predicts from it what dropping
terms would cost. Predictions only steer the search: every bound is the value of a feasible point of
the dual problem. The one in perspective.py has dearer nodes, and a bound that counts terms.
"""
