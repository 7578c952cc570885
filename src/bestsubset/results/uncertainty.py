"""What a model knows of its own errors, as summaries that hold no row, and the intervals."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import betaincinv, stdtrit

from bestsubset.errors import InputError
from bestsubset.linalg.observations import Floats, Ints
from bestsubset.losses import BINOMIAL, POISSON
from bestsubset.losses.objective import Loss

Limits = tuple[Floats, Floats]

_LEVELS = np.r_[np.arange(100) / 100, 0.975, 0.995, 0.999]
_ROWS_IN_A_BAND, _MOST_BANDS = 30, 10


@dataclass(frozen=True, eq=False)
class Classical:
    """Of a model whose terms were named. Its linear predictor has the variance
    `variance` × |[1, x − centre] `factor`|².
    """

    kind: ClassVar[str] = "classical"

    centre: Floats
    factor: Floats
    variance: float  # of a row of weight 1; in a family, the dispersion
    df: float | None  # None where the variance is known

    def meaning(self, loss: Loss, on_link: bool) -> str:
        if on_link:
            return "Wald confidence interval for the linear predictor"
        if loss == BINOMIAL:
            return "Wald confidence interval for the probability"
        if loss == POISSON:
            return "prediction interval for a new count, allowing for the estimates' errors"
        return "classical prediction interval for a new row"

    def std_errors(self, x: Floats) -> Floats:
        spread = (x - self.centre) @ self.factor[1:] + self.factor[0]
        return np.sqrt(self.variance * np.square(spread).sum(axis=1))

    def around(self, linear: Floats, std_errors: Floats, level: float) -> Limits:
        reach = stdtrit(self.df or np.inf, (1 + level) / 2) * std_errors
        return linear - reach, linear + reach

    def limits(
        self, loss: Loss, linear: Floats, x: Floats, weights: Floats, level: float
    ) -> Limits:
        errors = self.std_errors(x)
        if loss == BINOMIAL:
            low, high = self.around(linear, errors, level)
            return loss.mean(low), loss.mean(high)
        if loss != POISSON:
            return self.around(linear, np.sqrt(errors**2 + self.variance / weights), level)
        from scipy.stats import nbinom

        # A negative binomial with the mean of the count, and the variance of count and estimate.
        mean = np.maximum(loss.mean(linear) * weights, 1e-300)
        excess = np.maximum(self.variance - 1 + mean * errors**2, 1e-8)
        tails = np.array([[1 - level], [1 + level]]) / 2
        low, high = nbinom.ppf(tails, mean / excess, 1 / (1 + excess)) / weights
        return low, high

    def fits(self, loss: Loss, columns: int) -> bool:
        shaped = self.centre.shape == (columns,) and self.factor.shape[:-1] == (columns + 1,)
        return shaped and self.variance >= 0 and (self.df is None or self.df > 0)


@dataclass(frozen=True, eq=False)
class ErrorQuantiles:
    """Of the sizes of held-out errors. Counts are taken as square roots, to even their variance."""

    kind: ClassVar[str] = "held-out errors"

    levels: Floats
    sizes: Floats
    whole: float  # 1 if the response is a whole number

    @classmethod
    def of(cls, loss: Loss, y: Floats, linear: Floats, weights: Floats) -> "ErrorQuantiles":
        misses = np.sqrt(y) - np.sqrt(loss.mean(linear)) if loss == POISSON else y - linear
        sizes = np.fmin(np.abs(misses) * np.sqrt(weights), 1e300)
        # A new error is below the k-th smallest of n with probability k / (n + 1).
        levels = np.sort(_LEVELS[len(y) / (len(y) + 1) >= _LEVELS])
        quantiles = np.quantile(sizes, levels, method="weibull") * (levels > 0)
        # Rounded upwards, so that none is a row's own error.
        rounded = np.array([float(f"{size * 1.001:.4g}") for size in quantiles])
        return cls(levels, rounded, float(loss == POISSON and (y == np.rint(y)).all()))

    def meaning(self, loss: Loss, on_link: bool) -> str:
        new = "count" if loss == POISSON else "row"
        return f"prediction interval for a new {new}, from held-out errors of the whole procedure"

    def limits(self, loss: Loss, linear: Floats, weights: Floats, level: float) -> Limits:
        if level > self.levels[-1]:
            raise InputError(
                "The held-out errors are too few for a `level` above {:g}.", self.levels[-1]
            )
        reach = np.interp(level, self.levels, self.sizes) / np.sqrt(weights)
        if loss != POISSON:
            return linear - reach, linear + reach
        root = np.sqrt(loss.mean(linear))
        low, high = np.maximum(root - reach, 0) ** 2, (root + reach) ** 2
        if self.whole:
            nearest = np.rint(root**2)
            return np.minimum(np.ceil(low), nearest), np.maximum(np.floor(high), nearest)
        return low, high

    def fits(self, loss: Loss, columns: int) -> bool:
        shaped = self.levels.shape == self.sizes.shape == (self.levels.size or 1,)
        return shaped and loss != BINOMIAL and bool((self.sizes >= 0).all())


@dataclass(frozen=True, eq=False)
class EventRates:
    """Of held-out rows, in bands of their linear predictor."""

    kind: ClassVar[str] = "held-out event rates"

    edges: Floats  # between the bands
    rates: Floats
    trials: Floats  # as many independent ones would give the rate its variance

    @classmethod
    def of(cls, y: Floats, linear: Floats, weights: Floats, clusters: Ints) -> "EventRates":
        count = int(np.clip(len(y) // _ROWS_IN_A_BAND, 1, _MOST_BANDS))
        edges: list[float] = []
        for edge in np.quantile(linear, np.arange(1, count) / count).round(2).tolist():
            below = (linear <= edge) & (linear > max(edges, default=-np.inf))
            if min(below.sum(), (linear > edge).sum()) >= _ROWS_IN_A_BAND / 2:
                edges.append(edge)
        bands = np.searchsorted(edges, linear)
        trials = np.bincount(bands, weights).astype(float)
        rates = np.clip(np.bincount(bands, weights * y) / trials, 0, 1)
        for band, rate in enumerate(rates):
            sums = np.bincount(clusters, weights * (y - rate) * (bands == band))
            if sums @ sums > (independent := trials[band] * rate * (1 - rate)) > 0:
                trials[band] *= independent / (sums @ sums)
        return cls(np.array(edges), rates, trials)

    def meaning(self, loss: Loss, on_link: bool) -> str:
        return (
            "confidence interval for the rate of events among rows with a similar prediction, "
            "from held-out rows"
        )

    def limits(self, loss: Loss, linear: Floats, weights: Floats, level: float) -> Limits:
        """Jeffreys' interval, extended to reach the prediction."""
        bands, mean = np.searchsorted(self.edges, linear), loss.mean(linear)
        shapes = self.trials * self.rates + 0.5, self.trials * (1 - self.rates) + 0.5
        low = np.where(self.rates > 0, betaincinv(*shapes, (1 - level) / 2), 0)
        high = np.where(self.rates < 1, betaincinv(*shapes, (1 + level) / 2), 1)
        return np.minimum(low[bands], mean), np.maximum(high[bands], mean)

    def fits(self, loss: Loss, columns: int) -> bool:
        shaped = self.rates.shape == self.trials.shape == (self.edges.size + 1,)
        valid = shaped and ((self.rates >= 0) & (self.rates <= 1) & (self.trials > 0)).all()
        return bool(valid) and self.edges.ndim == 1 and loss == BINOMIAL


Uncertainty = Classical | ErrorQuantiles | EventRates
_KINDS: dict[str, Any] = {each.kind: each for each in (Classical, ErrorQuantiles, EventRates)}


def read_uncertainty(record: Any, loss: Loss, columns: int) -> Uncertainty:
    """From a saved model. ValueError or TypeError unless it is whole."""
    record = dict(record)
    kind = _KINDS[record.pop("kind")]
    for name, value in record.items():
        if (name, value) != ("df", None):
            record[name] = np.array(value, float)[()]
            if not np.isfinite(record[name]).all():
                raise ValueError("its intervals rest on a number that is not finite.")
    uncertainty: Uncertainty = kind(**record)
    if not uncertainty.fits(loss, columns):
        raise ValueError("its intervals do not fit its model.")
    return uncertainty
