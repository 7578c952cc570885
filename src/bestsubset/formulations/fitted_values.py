"""The MIQP for p > n: the fitted values are variables, so the loss has only n squares."""

from bestsubset.formulations.builder import Builder, Expression, squares


def formulate(builder: Builder) -> Expression:
    """Each fitted value is measured from its response, so that no large squares cancel."""
    quadratic, box = builder.quadratic, builder.box
    builder.link_by_sos1()
    builder.limit_coefficients()
    y, constant = quadratic.y / box.scale, -box.offset / box.unit
    loss = builder.residual_squares(quadratic.matrix, y, constant)
    return loss + squares(quadratic.ridge, builder.beta)
