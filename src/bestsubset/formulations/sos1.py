"""The MIQP with special ordered sets, which needs no bound on the coefficients."""

from bestsubset.formulations.builder import Builder, Expression


def formulate(builder: Builder) -> Expression:
    builder.link_by_sos1()
    builder.limit_coefficients()
    return builder.quadratic_excess()
