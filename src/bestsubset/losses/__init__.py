"""What is minimised: the losses, ridge and limits on coefficients, and the criteria."""

from bestsubset.losses.absolute import ABSOLUTE
from bestsubset.losses.squared import SQUARED

LOSSES = {loss.name: loss for loss in (SQUARED, ABSOLUTE)}
