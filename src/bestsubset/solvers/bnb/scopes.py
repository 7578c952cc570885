"""The objectives that each engine's bounds hold for."""

from bestsubset.losses import BINOMIAL, CONDITIONAL, COX, POISSON, SQUARED
from bestsubset.losses.mixed import MixedLikelihood
from bestsubset.losses.objective import Objective, Scope

LEAST_SQUARES_KERNELS = Scope((SQUARED,), bounds=True)
GLM_KERNELS = Scope((BINOMIAL, POISSON), bounds=True)
MIXED_BOUND = Scope((MixedLikelihood,), ridge=False)  # its base is one of FAMILIES
PARTIAL_BOUND = Scope((COX, CONDITIONAL), ridge=False)


def require(scope: Scope, objective: Objective) -> None:
    """Refuse an objective outside the scope, for which a bound would give false proofs."""
    if obstacle := scope.obstacle(objective):
        raise NotImplementedError(f"These bounds do not hold with the {obstacle}.")
