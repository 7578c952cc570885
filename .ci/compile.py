"""Compiles the built-in search, which each of the tests' processes would otherwise do itself."""

from bestsubset.solvers.bnb.dense import engine as dense
from bestsubset.solvers.bnb.glm import charges, curvature
from bestsubset.solvers.bnb.glm import engine as glm
from bestsubset.solvers.bnb.sparse import engine as sparse

for module in (dense, glm, sparse, charges, curvature):
    module.run.prepare()
