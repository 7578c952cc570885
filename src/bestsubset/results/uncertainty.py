"""What a model knows of its own errors, as summaries that hold no row, and the intervals."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy.special import betaincinv, ndtri, stdtrit

from bestsubset.criteria.scale import Scale
from bestsubset.design.candidate_set import CandidateSet
from bestsubset.design.coding.coding import Coding
from bestsubset.errors import InputError
from bestsubset.fitting.linearised import Linearised
from bestsubset.linalg.observations import Floats, Ints, Observations, are_whole
from bestsubset.linalg.quantiles import case_quantiles, order_statistics
from bestsubset.losses.family import Family
from bestsubset.losses.likelihood import Likelihood
from bestsubset.losses.objective import Loss
from bestsubset.results.leverage import Leverage

Limits = tuple[Floats, Floats]

_LEVELS = np.r_[np.arange(100) / 100, 0.975, 0.995, 0.999]
_CLEAR_GAIN = 2.0  # in log-likelihood, for one more parameter
_LARGE_COUNT = 2
_WILD = 200  # times the typical squared error
_ROWS_IN_A_BAND, _MOST_BANDS = 30, 10


class Scored(NamedTuple):
    """Held-out rows, with the linear predictors of the models that did not see them."""

    y: Floats
    linear: Floats
    precisions: Floats
    frequencies: Floats
    multiplicities: Floats

    @classmethod
    def of(cls, folds: Sequence[Observations], linears: Sequence[Floats]) -> "Scored":
        parts = (
            (data.y, linear, data.precisions, data.row_frequencies, data.multiplicities)
            for data, linear in zip(folds, linears, strict=True)
        )
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def counts(self) -> Floats:
        """The multiplicities, scaled so that they add up to the number of cases."""
        return self.multiplicities * (self.frequencies.sum() / self.multiplicities.sum())


def error_variance(
    candidates: CandidateSet, scale: Scale, deviance: Any, rank: Any
) -> tuple[Any, Any]:
    """The variance of a case of weight 1, had the terms been named, and its degrees of freedom.

    It takes one model's deviance and rank, or arrays. NaN where no row is left to estimate it.
    """
    if isinstance(candidates.loss, Likelihood):
        return scale.dispersion, scale.df
    data = candidates.data
    freedom = data.cases - rank
    divisor = data.cases if data.random else freedom  # lme4's is the likeliest
    return np.maximum(deviance, data.exact_rss) / np.where(freedom > 0, divisor, np.nan), freedom


@dataclass(frozen=True, eq=False)
class Classical:
    """The uncertainty of a model whose terms were named.

    Its linear predictor has the variance `variance` × |[1, x − centre] `factor`|².
    """

    kind: ClassVar[str] = "classical"

    centre: Floats
    factor: Floats
    variance: float  # of a row of weight 1; in a family, the dispersion
    df: float | None  # None where the variance is known

    def meaning(self, loss: Loss, on_link: bool) -> str:
        if on_link:
            return "Wald confidence interval for the linear predictor"
        if loss.outcome == "classes":
            return "Wald confidence interval for the probability"
        if loss.outcome == "counts":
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
        if loss.outcome == "classes":
            low, high = self.around(linear, errors, level)
            return loss.mean(low), loss.mean(high)
        if loss.outcome == "numbers":
            return self.around(linear, np.sqrt(errors**2 + self.variance / weights), level)
        assert isinstance(loss, Family)
        means = np.maximum(loss.mean(linear), 1e-300)
        variances = (
            self.variance * loss.variance(means) + weights * (loss.mean_slope(linear) * errors) ** 2
        )
        low, high = _count_limits(means * weights, variances / means, level)
        return low / weights, high / weights

    def is_valid_for(self, loss: Loss, coding: Coding) -> bool:
        return self._has_shape(len(coding.column_names))

    def _has_shape(self, *shape: int) -> bool:
        shaped = self.centre.shape == shape and self.factor.shape[:-1] == (shape[-1] + 1,)
        return shaped and self.variance >= 0 and (self.df is None or self.df > 0)


@dataclass(frozen=True, eq=False)
class ClassicalByLevel(Classical):
    """The same with an absorbed factor: x has the other columns, and each level a `centre`."""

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

    def is_valid_for(self, loss: Loss, coding: Coding) -> bool:
        if np.shape(self.term) or self.term not in range(len(coding.terms)):
            return False
        recipe = coding.recipe(coding.terms[int(self.term)])
        levels = 0 if recipe.numbers else len(coding.cells[recipe.factors])
        valid = self.spreads.shape == (levels,) and levels > 0 and bool((self.spreads > 0).all())
        return valid and self._has_shape(levels, len(coding.column_names) - recipe.width)


def classical_uncertainty(
    candidates: CandidateSet, terms: list[str], linearised: Linearised, variance: float, df: float
) -> Classical:
    """The uncertainty of the model with these terms. `df` is infinite for a known variance."""
    data, space, root = candidates.data, linearised.space, linearised.whitening
    constant = space.height * root[: space.first].sum(axis=0)
    factor = np.vstack([constant, space.basis @ root[space.first :]])
    scale = variance, df if df < np.inf else None
    if (absorbed := data.absorbed) is None:
        return Classical(space.origin + space.centre, factor, *scale)
    has_slope, weights = absorbed.has_slope(linearised.columns), linearised.weights
    means = absorbed.means(weights, data.raw.x[:, linearised.columns[has_slope]])
    spreads = 1 / np.maximum(absorbed.totals(weights), 1e-100)
    term = terms.index(str(candidates.absorbed))
    return ClassicalByLevel(means, factor[np.append(True, has_slope)], *scale, term, spreads)


@dataclass(frozen=True, eq=False)
class ErrorQuantiles:
    """Quantiles of the sizes of held-out errors. Counts are square roots, to even their variance.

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
    dispersion: float = 0.0  # of counts, or of rates of counts, on top of that spread

    @classmethod
    def of(cls, loss: Loss, scored: Scored, leverages: Floats, final: Leverage) -> "ErrorQuantiles":
        """Each row's leverage is for the model that predicted it, and `final` is for new rows."""
        y, linear, weights, counts = scored.y, scored.linear, scored.precisions, scored.counts
        excess, dispersion, misses = 0.0, 0.0, np.abs(y - linear)
        if loss.outcome == "counts":
            means = np.fmin(loss.mean(linear), 1e100)
            misses = np.abs(np.sqrt(y) - np.sqrt(means))
            # The root of a small count varies less, which would pass for growth with the mean.
            if (large := means * weights >= _LARGE_COUNT).any():
                variances = 1 / weights + means * leverages
                excess = _excess(*(each[large] for each in (misses, variances, means, counts)))
            excess += 1 / max(float(counts @ (weights * y)), 1.0)  # the intercept's own error
        spreads = _spreads(loss, linear, weights, leverages + excess)
        whole = loss.outcome == "counts" and bool((y == np.rint(y)).all())
        if whole or (loss.outcome == "counts" and np.allclose(y * weights, np.rint(y * weights))):
            dispersion = _dispersion(np.square((y - means) / spreads), means, counts)
        # A new error is below the k-th smallest of n with probability k / (n + 1).
        cases = scored.frequencies.sum()
        levels = np.sort(_LEVELS[cases / (cases + 1) >= _LEVELS])
        ranks = np.clip(levels * (cases + 1) - 1, 0, cases - 1)
        sizes = order_statistics(np.fmin(misses / spreads, 1e300), counts, ranks) * (levels > 0)
        # Rounded upwards, so that none is a row's own error.
        rounded = np.array([float(f"{size * 1.001:.4g}") for size in sizes])
        return cls(levels, rounded, float(whole), excess, *final, dispersion)

    @property
    def leverage(self) -> Leverage:
        return Leverage(self.centre, self.factor)

    def meaning(self, loss: Loss, on_link: bool) -> str:
        new = "count" if loss.outcome == "counts" else "row"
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
        if loss.outcome == "numbers":
            return linear - reach, linear + reach
        root = np.sqrt(loss.mean(linear))
        low, high = np.maximum(root - reach, 0) ** 2, (root + reach) ** 2
        if self.whole:
            nearest = np.rint(root**2)
            low, high = np.minimum(np.ceil(low), nearest), np.maximum(np.floor(high), nearest)
        elif not self.dispersion:
            return low, high
        # Roots of small counts have no common distribution, so no one quantile serves them all.
        exposures = 1.0 if self.whole else weights
        ratios = (self.dispersion or 1.0) * exposures * spreads**2
        least, most = _count_limits(root**2 * exposures, ratios, level)
        return np.fmin(low, least / exposures), np.fmax(high, most / exposures)

    def is_valid_for(self, loss: Loss, coding: Coding) -> bool:
        shaped = self.levels.shape == self.sizes.shape == (self.levels.size or 1,)
        shaped &= (
            self.leverage.is_valid_for(coding) and not np.shape(self.excess) and self.excess >= 0
        )
        shaped &= not np.shape(self.dispersion) and self.dispersion >= 0
        return shaped and loss.outcome != "classes" and bool((self.sizes >= 0).all())


def _count_limits(means: Floats, ratios: Floats, level: float) -> Limits:
    """Limits for counts with these ratios of variance to mean: negative binomial, or Poisson."""
    from scipy.stats import nbinom

    excess = np.maximum(ratios - 1, 1e-8)
    tails = np.array([[1 - level], [1 + level]]) / 2
    low, high = nbinom.ppf(tails, np.maximum(means, 1e-300) / excess, 1 / (1 + excess))
    return low, high


def _spreads(loss: Loss, linear: Floats, weights: Floats, leverages: Floats) -> Floats:
    means = np.fmin(loss.mean(linear), 1e100) if loss.outcome == "counts" else 1.0
    return np.sqrt(1 / weights + means * leverages)


def _dispersion(squares: Floats, means: Floats, counts: Floats) -> float:
    """The ratio of the squared errors to the means. A wild prediction counts for little."""
    weights = counts / (1 + means)
    ratios = np.fmin(squares / np.maximum(means, 1e-100), 1e100)
    typical = max(float(case_quantiles(ratios, counts, 0.75)), 1.0)
    squares = np.fmin(squares, _WILD * typical * (1 + means))
    return max(float(weights @ squares / (weights @ means + 1e-100)), 1e-100)


def _excess(misses: Floats, variances: Floats, means: Floats, counts: Floats) -> float:
    """How fast the variance of a count's root grows with its mean; 0 unless it clearly does.

    The errors are taken as Laplace, so that a few wild ones cannot decide.
    """
    trials = np.r_[0, np.geomspace(0.01, 100, 25)] * case_quantiles(variances, counts, 0.5)
    trials /= np.average(means, weights=counts) or 1
    costs = [
        counts.sum() * np.log(np.average(misses / spreads, weights=counts) + 1e-300)
        + counts @ np.log(spreads)
        for spreads in (np.sqrt(variances + trial * means) for trial in trials)
    ]
    return float(trials[np.argmin(costs)]) if costs[0] - min(costs) > _CLEAR_GAIN else 0.0


@dataclass(frozen=True, eq=False)
class EventRates:
    """The event rates of held-out rows, in bands of their linear predictor."""

    kind: ClassVar[str] = "held-out event rates"

    edges: Floats  # between the bands
    rates: Floats
    trials: Floats  # as many independent ones would give the rate its variance

    @classmethod
    def of(cls, scored: Scored, clusters: Ints | None) -> "EventRates":
        y, linear, cases = scored.y, scored.linear, scored.frequencies
        weights = scored.precisions * scored.multiplicities
        count = int(np.clip(cases.sum() // _ROWS_IN_A_BAND, 1, _MOST_BANDS))
        edges: list[float] = []
        for edge in case_quantiles(linear, cases, np.arange(1, count) / count).round(2).tolist():
            below = (linear <= edge) & (linear > max(edges, default=-np.inf))
            if min(cases @ below, cases @ (linear > edge)) >= _ROWS_IN_A_BAND / 2:
                edges.append(edge)
        bands = np.searchsorted(edges, linear)
        trials = np.bincount(bands, weights).astype(float)
        rates = np.clip(np.bincount(bands, weights * y) / trials, 0, 1)
        for band, rate in enumerate(rates):
            own = bands == band
            scores = weights * (y - rate) * own
            sums = scores / np.sqrt(cases) if clusters is None else np.bincount(clusters, scores)
            if sums @ sums > (independent := trials[band] * rate * (1 - rate)) > 0:
                trials[band] *= independent / (sums @ sums)
            # Korn and Graubard's allowance for a variance that few clusters estimate.
            if clusters is not None and (count := len(np.unique(clusters[own]))) < cases @ own:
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

    def is_valid_for(self, loss: Loss, coding: Coding) -> bool:
        shaped = self.rates.shape == self.trials.shape == (self.edges.size + 1,)
        valid = shaped and ((self.rates >= 0) & (self.rates <= 1) & (self.trials > 0)).all()
        return bool(valid) and self.edges.ndim == 1 and loss.outcome == "classes"


Uncertainty = Classical | ErrorQuantiles | EventRates
_KINDS: dict[str, Any] = {
    each.kind: each for each in (Classical, ClassicalByLevel, ErrorQuantiles, EventRates)
}


def widened(limits: Limits, loss: Loss, linear: Floats, variances: Floats, level: float) -> Limits:
    """Add to an interval the variance that a row's filled gaps leave in its linear predictor."""
    with np.errstate(divide="ignore"):
        ends = loss.link(np.array(limits)) if isinstance(loss, Family) else np.array(limits)
    sides = np.array([[-1], [1]])
    reach = np.hypot(
        np.maximum(sides * (ends - linear), 0), ndtri((1 + level) / 2) * variances**0.5
    )
    low, high = loss.mean(linear + sides * reach)
    if loss.outcome == "counts" and are_whole(np.nan_to_num(limits)):
        low, high = np.floor(low), np.ceil(high)
    return np.where(variances > 0, low, limits[0]), np.where(variances > 0, high, limits[1])


def check_has_intervals(loss: Loss) -> None:
    if not loss.has_intercept:
        raise InputError(
            "A model of the {} family has no prediction intervals. For those of its {}s, use "
            "`bestsubset.infer|bestsubset infer`.",
            loss.family,
            getattr(loss, "ratio", "coefficient"),
        )
    if loss.outcome is None:
        raise InputError(
            f"The family {loss.name} declares no outcome, so it has no prediction intervals."
        )


def read_uncertainty(record: Any, loss: Loss, coding: Coding) -> Uncertainty:
    """Read it from a saved model. Raises ValueError or TypeError if it is damaged."""
    record = dict(record)
    kind = _KINDS[record.pop("kind")]
    for name, value in record.items():
        if (name, value) != ("df", None):
            record[name] = np.array(value, float)[()]
            if not np.isfinite(record[name]).all():
                raise ValueError("its intervals rest on a number that is not finite.")
    uncertainty: Uncertainty = kind(**record)
    if not uncertainty.is_valid_for(loss, coding):
        raise ValueError("its intervals do not fit its model.")
    return uncertainty
