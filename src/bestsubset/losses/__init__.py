"""What is minimised: the losses and families, with ridge and limits on coefficients."""

from bestsubset.losses.absolute import ABSOLUTE
from bestsubset.losses.binomial import BINOMIAL
from bestsubset.losses.conditional import CONDITIONAL
from bestsubset.losses.cox import COX
from bestsubset.losses.likelihood import Likelihood
from bestsubset.losses.negative_binomial import NEGATIVE_BINOMIAL
from bestsubset.losses.objective import Scope
from bestsubset.losses.poisson import POISSON
from bestsubset.losses.squared import SQUARED

LOSSES = {loss.name: loss for loss in (SQUARED, ABSOLUTE)}  # those of the Gaussian family
FAMILIES = {
    loss.family: loss for loss in (SQUARED, BINOMIAL, POISSON, NEGATIVE_BINOMIAL, COX, CONDITIONAL)
}

# The objective is the deviance that the criteria read, so a criterion can be searched directly.
MAXIMUM_LIKELIHOOD = Scope((SQUARED, Likelihood), ridge=False)
