"""The populations of Hastie, Tibshirani and Tibshirani (2020), and how a fit is scored on them."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bestsubset.linalg.observations import Floats, Ints, Observations

SETTINGS = {
    "low": (100, 10, 5),
    "medium": (500, 100, 5),
    "high-5": (50, 1000, 5),
    "high-10": (100, 1000, 10),
}
SIGNAL_TO_NOISE = tuple(np.geomspace(0.05, 6, 10).tolist())
MEASURES = ("relative_risk", "relative_test_error", "variance_explained", "nonzeros", "f_score")


@dataclass(frozen=True)
class Population:
    """Gaussian columns with correlation rho^|i − j|, and noise that gives the ratio `snr`."""

    n: int
    p: int
    s: int
    rho: float
    beta_type: int
    snr: float

    @cached_property
    def beta(self) -> Floats:
        beta = np.zeros(self.p)
        if self.beta_type == 1:
            beta[np.round(np.linspace(0, self.p - 1, self.s)).astype(int)] = 1.0
        else:
            beta[: self.s] = np.linspace(10, 0.5, self.s) if self.beta_type == 3 else 1.0
        if self.beta_type == 5:
            beta[self.s :] = 0.5 ** np.arange(1, self.p - self.s + 1)
        return beta

    @cached_property
    def signal(self) -> float:
        return self._variance(self.beta)

    def draw(self, rng: np.random.Generator) -> Observations:
        """n rows. As in the paper, the means are known to be 0, so no intercept is fitted."""
        columns = rng.standard_normal((self.p, self.n))
        columns[1:] *= math.sqrt(1 - self.rho**2)
        for column in range(1, self.p):
            columns[column] += self.rho * columns[column - 1]
        noise = math.sqrt(self.signal / self.snr) * rng.standard_normal(self.n)
        return Observations(columns.T, self.beta @ columns + noise, intercept=False)

    def measures(self, columns: Ints, coefficients: Floats) -> dict[str, float]:
        """Exact expectations over new rows, and how well the nonzeros match the true ones."""
        estimate = np.zeros(self.p)
        estimate[columns] = coefficients
        risk, noise = self._variance(estimate - self.beta), self.signal / self.snr
        found, true = estimate != 0, self.beta != 0
        values = (
            risk / self.signal,
            (risk + noise) / noise,
            1 - (risk + noise) / (self.signal + noise),
            int(found.sum()),
            float(2 * (found & true).sum() / (found.sum() + true.sum())),
        )
        return dict(zip(MEASURES, values, strict=True))

    def _variance(self, coefficients: Floats) -> float:
        """b'Σb."""
        used = np.flatnonzero(coefficients)
        covariance = self.rho ** np.abs(used[:, None] - used)
        return float(coefficients[used] @ covariance @ coefficients[used])
