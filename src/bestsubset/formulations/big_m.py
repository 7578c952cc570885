"""The big-M MIQP of Bertsimas, King and Mazumder, on proved intervals."""

import math

import numpy as np

from bestsubset.formulations.builder import Builder, Expression, dot


def formulate(builder: Builder) -> Expression:
    builder.link_by_big_m()
    builder.limit_coefficients()
    _limit_l1_norm(builder)
    return builder.quadratic_excess()


def _limit_l1_norm(builder: Builder) -> None:
    """|β|₁ ≤ √(nonzeros) × |β|₂, where that says more than the intervals do."""
    subproblem, box, beta = builder.subproblem, builder.box, builder.beta
    largest = np.maximum(np.abs(box.lower), np.abs(box.upper))
    nonzeros = np.sort(subproblem.widths)[::-1][: subproblem.places].sum()
    implied = np.sort(subproblem.by_term(largest))[::-1][: subproblem.places].sum()
    if not box.proved or (limit := math.sqrt(nonzeros) * box.length) >= implied:
        return
    magnitude = builder.add_variables("magnitude", 0.0, largest)
    pairs = zip(magnitude, beta, strict=True)
    rows = [dot([1, sign], pair) >= 0 for pair in pairs for sign in (1, -1)]
    builder.add_rows("l1", [*rows, dot(np.ones(len(beta)), magnitude) <= float(limit)])
