"""What a model knows of its own errors, as summaries that hold no row, and the intervals."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
from scipy.special import betaincinv, stdtrit

from bestsubset.design.coding.coding import Coding
from bestsubset.errors import InputError
from bestsubset.linalg.observations import Floats, Ints
from bestsubset.losses import BINOMIAL, POISSON
from bestsubset.losses.objective import Loss
from bestsubset.results.leverage import Leverage

Limits = tuple[Floats, Floats]

_LEVELS = np.r_[np.arange(100) / 100, 0.975, 0.995, 0.999]
_CLEAR_GAIN = 2.0  # in log-likelihood, for one more parameter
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

    def std_errors(self, coding: Coding, rows: Any) -> Floats:
        spreads = [
            np.square((x - self.centre) @ self.factor[1:] + self.factor[0]).sum(axis=1)
            for _, x in coding.matrices(rows)
        ]
        return np.sqrt(self.variance * np.concatenate(spreads))

    def around(self, linear: Floats, std_errors: Floats, level: float) -> Limits:
        reach = stdtrit(self.df or np.inf, (1 + level) / 2) * std_errors
        return linear - reach, linear + reach

    def limits(
        self, loss: Loss, linear: Floats, errors: Floats, weights: Floats, level: float
    ) -> Limits:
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

    def fits(self, loss: Loss, coding: Coding) -> bool:
        return self._has_shape(len(coding.column_names))

    def _has_shape(self, *shape: int) -> bool:
        shaped = self.centre.shape == shape and self.factor.shape[:-1] == (shape[-1] + 1,)
        return shaped and self.variance >= 0 and (self.df is None or self.df > 0)


@dataclass(frozen=True, eq=False)
class ClassicalByLevel(Classical):
    """With an absorbed factor, x holds the other terms' columns, and each level has a `centre`."""

    kind: ClassVar[str] = "classical, by level"

    term: float  # the factor's place among the model's terms
    spreads: Floats  # the variance of each level's mean, over `variance`

    def std_errors(self, coding: Coding, rows: Any) -> Floats:
        term = coding.terms[int(self.term)]
        alone = replace(coding.restricted([term]), offset=None, offset_name=None)
        found = alone.combine(rows, coding.recipes[term].coded)
        levels = np.nan_to_num(found).astype(np.intp)
        others = coding.restricted(other for other in coding.terms if other != term)
        spreads = [
            np.square((x - self.centre[levels[part]]) @ self.factor[1:]).sum(axis=1)
            for part, x in others.matrices(rows)
        ]
        return np.sqrt(self.variance * (np.concatenate(spreads) + self.spreads[levels]))

    def fits(self, loss: Loss, coding: Coding) -> bool:
        if np.shape(self.term) or self.term not in range(len(coding.terms)):
            return False
        recipe = coding.recipe(coding.terms[int(self.term)])
        levels = 0 if recipe.numbers else len(coding.cells[recipe.factors])
        valid = self.spreads.shape == (levels,) and levels > 0 and bool((self.spreads > 0).all())
        return valid and self._has_shape(levels, len(coding.column_names) - recipe.width)


@dataclass(frozen=True, eq=False)
class ErrorQuantiles:
    """Of the sizes of held-out errors. Counts are taken as square roots, to even their variance.

    Each is in units of its row's spread: √(1/weight + leverage) or, for a count,
    √(1/weight + mean × (leverage + `excess`)).
    """

    kind: ClassVar[str] = "held-out errors"

    levels: Floats
    sizes: Floats
    whole: float  # 1 if the response is a whole number
    excess: float = 0.0  # above 0 where counts vary like a negative binomial
    centre: Floats = field(default_factory=lambda: np.zeros(0))  # with `factor`, the `leverage`
    factor: Floats = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def of(
        cls,
        loss: Loss,
        y: Floats,
        linear: Floats,
        weights: Floats,
        leverages: Floats,
        final: Leverage,
    ) -> "ErrorQuantiles":
        """Each row's leverage is for the model that predicted it, and `final` is for new rows."""
        excess, misses = 0.0, np.abs(y - linear)
        if loss == POISSON:
            means = np.fmin(loss.mean(linear), 1e100)
            misses = np.abs(np.sqrt(y) - np.sqrt(means))
            excess = _excess(misses, 1 / weights + means * leverages, means)
        sizes = np.fmin(misses / _spreads(loss, linear, weights, leverages + excess), 1e300)
        # A new error is below the k-th smallest of n with probability k / (n + 1).
        levels = np.sort(_LEVELS[len(y) / (len(y) + 1) >= _LEVELS])
        quantiles = np.quantile(sizes, levels, method="weibull") * (levels > 0)
        # Rounded upwards, so that none is a row's own error.
        rounded = np.array([float(f"{size * 1.001:.4g}") for size in quantiles])
        whole = float(loss == POISSON and (y == np.rint(y)).all())
        return cls(levels, rounded, whole, excess, *final)

    @property
    def leverage(self) -> Leverage:
        return Leverage(self.centre, self.factor)

    def meaning(self, loss: Loss, on_link: bool) -> str:
        new = "count" if loss == POISSON else "row"
        return f"prediction interval for a new {new}, from held-out errors of the whole procedure"

    def limits(
        self, loss: Loss, linear: Floats, leverages: Floats, weights: Floats, level: float
    ) -> Limits:
        if level > self.levels[-1]:
            raise InputError(
                "The held-out errors are too few for a `level` above {:g}.", self.levels[-1]
            )
        spreads = _spreads(loss, linear, weights, leverages + self.excess)
        reach = np.interp(level, self.levels, self.sizes) * spreads
        if loss != POISSON:
            return linear - reach, linear + reach
        root = np.sqrt(loss.mean(linear))
        low, high = np.maximum(root - reach, 0) ** 2, (root + reach) ** 2
        if self.whole:
            nearest = np.rint(root**2)
            return np.minimum(np.ceil(low), nearest), np.maximum(np.floor(high), nearest)
        return low, high

    def fits(self, loss: Loss, coding: Coding) -> bool:
        shaped = self.levels.shape == self.sizes.shape == (self.levels.size or 1,)
        shaped &= self.leverage.fits(coding) and not np.shape(self.excess) and self.excess >= 0
        return shaped and loss != BINOMIAL and bool((self.sizes >= 0).all())


def _spreads(loss: Loss, linear: Floats, weights: Floats, leverages: Floats) -> Floats:
    means = np.fmin(loss.mean(linear), 1e100) if loss == POISSON else 1.0
    return np.sqrt(1 / weights + means * leverages)


def _excess(misses: Floats, variances: Floats, means: Floats) -> float:
    """How fast the variance of a count's root grows with its mean; 0 unless it clearly does.

    The errors are taken as Laplace, so that a few wild ones cannot decide.
    """
    trials = np.r_[0, np.geomspace(0.01, 100, 25)] * np.median(variances) / (means.mean() or 1)
    costs = [
        len(misses) * np.log(np.mean(misses / spreads) + 1e-300) + np.log(spreads).sum()
        for spreads in (np.sqrt(variances + trial * means) for trial in trials)
    ]
    return float(trials[np.argmin(costs)]) if costs[0] - min(costs) > _CLEAR_GAIN else 0.0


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
            # Korn and Graubard's allowance for a variance that few clusters estimate.
            if (count := len(np.unique(clusters[bands == band]))) < (bands == band).sum():
                normal, student = stdtrit([np.inf, max(count - 1, 1)], 0.975)
                trials[band] *= (normal / student) ** 2
        return cls(np.array(edges), rates, trials)

    def meaning(self, loss: Loss, on_link: bool) -> str:
        return (
            "confidence interval for the rate of events among rows with a similar prediction, "
            "from held-out rows"
        )

    def limits(self, loss: Loss, linear: Floats, level: float) -> Limits:
        """Jeffreys' interval, extended to reach the prediction."""
        bands, mean = np.searchsorted(self.edges, linear), loss.mean(linear)
        shapes = self.trials * self.rates + 0.5, self.trials * (1 - self.rates) + 0.5
        low = np.where(self.rates > 0, betaincinv(*shapes, (1 - level) / 2), 0)
        high = np.where(self.rates < 1, betaincinv(*shapes, (1 + level) / 2), 1)
        return np.minimum(low[bands], mean), np.maximum(high[bands], mean)

    def fits(self, loss: Loss, coding: Coding) -> bool:
        shaped = self.rates.shape == self.trials.shape == (self.edges.size + 1,)
        valid = shaped and ((self.rates >= 0) & (self.rates <= 1) & (self.trials > 0)).all()
        return bool(valid) and self.edges.ndim == 1 and loss == BINOMIAL


Uncertainty = Classical | ErrorQuantiles | EventRates
_KINDS: dict[str, Any] = {
    each.kind: each for each in (Classical, ClassicalByLevel, ErrorQuantiles, EventRates)
}


def read_uncertainty(record: Any, loss: Loss, coding: Coding) -> Uncertainty:
    """From a saved model. ValueError or TypeError unless it is whole."""
    record = dict(record)
    kind = _KINDS[record.pop("kind")]
    for name, value in record.items():
        if (name, value) != ("df", None):
            record[name] = np.array(value, float)[()]
            if not np.isfinite(record[name]).all():
                raise ValueError("its intervals rest on a number that is not finite.")
    uncertainty: Uncertainty = kind(**record)
    if not uncertainty.fits(loss, coding):
        raise ValueError("its intervals do not fit its model.")
    return uncertainty
