"""Spline bases and intervals of one variable, as R's bs, ns and cut make them.

In an expression, a basis is its fields as numbers. It keeps its width on any rows: a knot or an
interval that they cannot support has a column of zeros.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from bestsubset.linalg.observations import Flags, Floats
from bestsubset.linalg.quantiles import case_quantiles

MOST_COLUMNS = 200
MOST_DEGREE = 20  # of a polynomial too
ENDLESS = sys.float_info.max  # stands for Inf, which JSON lacks
_FROM_TEMPLATE = 2  # in place of a flag that says whether the knots or breaks are learned


class Quantile(NamedTuple):
    """A quantile of a term's own variable, on whichever rows it is fitted to."""

    share: float


Setting = list[float | Quantile]
# Knots or breaks as they were written, two numbers each: (0, a number) or (1, a quantile's share).
Template = tuple[float, ...]


@dataclass(frozen=True)
class Spline:
    """B-splines, which go on as their end polynomials; or natural ones, which go on as lines."""

    function: str  # bs or ns
    degree: int
    intercept: bool
    learns_knots: bool
    learns_boundary: bool
    boundary: tuple[float, ...]
    knots: tuple[float, ...]
    template: Template = ()  # of the boundary and the knots, if any of them is a quantile

    @classmethod
    def of(cls, function: str, numbers: Sequence[float]) -> Self:
        degree, intercept, knots, boundary, low, high, *inner = numbers
        flags = bool(intercept), bool(knots), boundary == 1
        count = (len(inner) - 4) // 3 if boundary == _FROM_TEMPLATE else len(inner)
        return cls(function, int(degree), *flags, (low, high), (*inner[:count],), (*inner[count:],))

    @property
    def numbers(self) -> tuple[float, ...]:
        boundary = _FROM_TEMPLATE if self.template else self.learns_boundary
        flags = self.intercept, self.learns_knots, boundary
        return tuple(map(float, (self.degree, *flags, *self.boundary, *self.knots, *self.template)))

    @property
    def width(self) -> int:
        return len(self.knots) + self.intercept + (self.degree if self.function == "bs" else 1)

    @property
    def names(self) -> list[str]:
        return [str(column + 1) for column in range(self.width)]

    @property
    def is_valid(self) -> bool:
        degrees = range(1, MOST_DEGREE + 1) if self.function == "bs" else (3,)
        return self.degree in degrees and _ascend(self.boundary) and _ascend(self.knots)

    def learned(self, x: Floats, counts: Floats) -> Self:
        low, high = (float(x.min()), float(x.max())) if self.learns_boundary else self.boundary
        knots = self.knots
        if self.template:
            low, high = _filled(self.template[:4], x, counts)
            knots = _filled(self.template[4:], x, counts)
        inside = (low <= x) & (x <= high)
        if self.learns_knots:
            shares = np.linspace(0, 1, len(knots) + 2)[1:-1]
            knots = (low,) * len(knots)
            if inside.any():
                knots = tuple(case_quantiles(x[inside], counts[inside], shares).tolist())
        return replace(self, boundary=(low, high), knots=knots)

    def columns(self, x: Floats) -> Floats:
        from scipy.interpolate import BSpline

        out = np.zeros((len(x), self.width))
        low, high = self.boundary
        if low < high:
            # On the unit interval, derivatives neither overflow nor vanish.
            unit = (x - low) / (high - low)
            inner = (np.array(self._inner_knots) - low) / (high - low)
            knots = np.r_[np.zeros(self.degree + 1), inner, np.ones(self.degree + 1)]
            weights = np.eye(len(knots) - self.degree - 1)[:, 1 - self.intercept :]
            if self.function == "bs":
                values = BSpline(knots, weights, self.degree)(unit)
            else:
                # The combinations with no curvature at either end, by the QR factors that R uses.
                curvature = BSpline(knots, weights, 3)([0.0, 1.0], nu=2)
                straight = np.linalg.qr(curvature.T + 0.0, mode="complete")[0][:, 2:]
                spline, nearest = BSpline(knots, weights @ straight, 3), unit.clip(0, 1)
                values = spline(nearest) + (unit - nearest)[:, None] * spline(nearest, nu=1)
            out[:, : values.shape[1]] = values
        out[~np.isfinite(x)] = np.nan
        return out

    def meaning(self, label: str) -> str:
        knots, spare = self._inner_knots, len(self.knots) - len(self._inner_knots)
        settings = [f"knots = c({_shown(knots)})"] if knots else []
        settings.append(f"Boundary.knots = c({_shown(self.boundary)})")
        if self.function == "bs":
            settings.append(f"degree = {self.degree}")
        if self.intercept:
            settings.append("intercept = TRUE")
        said = (
            f"The columns of {label} are a spline basis, which is too long to work out by hand: "
            f"use predict, or R's {self.function}() with {', '.join(settings)}."
        )
        if spare:
            said += f" Knots on or past the boundary leave its last {spare} at 0."
        return said

    @property
    def _inner_knots(self) -> list[float]:
        return [knot for knot in self.knots if self.boundary[0] < knot < self.boundary[1]]


@dataclass(frozen=True)
class Intervals:
    """Indicators of intervals. One that no fitted row was in gets the average of the others."""

    right: bool  # closed on the right
    include_lowest: bool
    learns_breaks: bool  # if so, the lowest and highest values are no breaks: -Inf and Inf are
    has_reference: bool  # the first interval has no column
    breaks: tuple[float, ...]
    shares: tuple[float, ...]  # of the fitted rows
    template: Template = ()  # of the breaks, if any of them is a quantile

    @classmethod
    def of(cls, function: str, numbers: Sequence[float]) -> Self:
        right, lowest, learns, reference, *rest = numbers
        count = len(rest) // (4 if learns == _FROM_TEMPLATE else 2) + 1
        end = 2 * count - 1 if learns == _FROM_TEMPLATE else len(rest)
        flags = bool(right), bool(lowest), bool(learns), bool(reference)
        return cls(*flags, tuple(rest[:count]), tuple(rest[count:end]), tuple(rest[end:]))

    @property
    def numbers(self) -> tuple[float, ...]:
        learns = _FROM_TEMPLATE if self.template else self.learns_breaks
        flags = self.right, self.include_lowest, learns, self.has_reference
        return tuple(map(float, (*flags, *self.breaks, *self.shares, *self.template)))

    @property
    def width(self) -> int:
        return len(self.shares) - self.has_reference

    @property
    def names(self) -> list[str]:
        """The columns' names. They are numbered if the breaks differ from fold to fold."""
        numbered = [str(place + 1) for place in range(len(self.shares))]
        return (numbered if self.learns_breaks else self._written)[self.has_reference :]

    @property
    def is_valid(self) -> bool:
        return len(self.breaks) == len(self.shares) + 1 > 2 and _ascend(self.breaks)

    def learned(self, x: Floats, counts: Floats) -> Self:
        new, count = self, len(self.shares)
        if self.template:
            new = replace(self, breaks=_filled(self.template, x, counts))
        elif self.learns_breaks:
            inner = np.linspace(x.min(), x.max(), count + 1)[1:-1].tolist()
            new = replace(self, breaks=(-ENDLESS, *inner, ENDLESS))
        cases = np.bincount(new._places(x), counts, count)
        return replace(new, shares=tuple((cases / counts.sum()).tolist()))

    def outside(self, x: Floats) -> Flags:
        low, high = self.breaks[0], self.breaks[-1]
        at_open_end = (x == (low if self.right else high)) & (not self.include_lowest)
        return (x < low) | (x > high) | at_open_end

    def columns(self, x: Floats) -> Floats:
        shares = np.array(self.shares)
        by_interval = np.where(shares[:, None] > 0, np.eye(len(shares)), shares)
        out = by_interval[:, int(self.has_reference) :][self._places(x)]
        out[np.isnan(x) | self.outside(x)] = np.nan
        return out

    def meaning(self, label: str) -> str:
        said = f"Each column of {label} is 1 in its interval, and 0 in the others"
        if self.learns_breaks:
            said += ": " + ", ".join(f"[{n}] is {text}" for n, text in enumerate(self._written, 1))
        empty = [text for text, share in zip(self._written, self.shares, strict=True) if not share]
        if empty:
            said += f". No row was in {' or '.join(empty)}, where the average effect is predicted"
        return f"{said}."

    def _places(self, x: Floats) -> Any:
        return np.searchsorted(self.breaks[1:-1], x, "left" if self.right else "right")

    @property
    def _written(self) -> list[str]:
        opening, closing = "(]" if self.right else "[)"
        texts = [f"{opening}{_shown([a])},{_shown([b])}{closing}" for a, b in pairwise(self.breaks)]
        if self.include_lowest:
            end = 0 if self.right else -1
            texts[end] = f"[{texts[end][1:-1]}]"
        return texts


class Logical(Intervals):
    """A column for each value of a logical, where R would code it as a factor with both levels."""

    @classmethod
    def expression(cls, logical: Any) -> tuple[Any, ...]:
        both = cls(True, False, False, False, breaks=(-ENDLESS, 0.5, ENDLESS), shares=(1.0, 1.0))
        return ("logical", logical, *both.numbers)

    def meaning(self, label: str) -> str:
        return f"{label}[True] is 1 where {label} is true, and {label}[False] where it is false."

    @property
    def _written(self) -> list[str]:
        return ["False", "True"]


BASES: dict[str, type[Spline] | type[Intervals]] = {"bs": Spline, "ns": Spline, "cut": Intervals}
CODED_BASES = {**BASES, "logical": Logical}  # no formula names the last
# In R's order, so that they can be given by position.
ARGUMENTS = {
    "bs": ("x", "df", "knots", "degree", "intercept", "Boundary.knots"),
    "ns": ("x", "df", "knots", "intercept", "Boundary.knots"),
    "cut": ("x", "breaks", "labels", "include.lowest", "right"),
}
Settings = dict[str, Setting]


def basis_of(expression: Any) -> Spline | Intervals | None:
    if isinstance(expression, tuple) and expression[0] in CODED_BASES:
        return CODED_BASES[expression[0]].of(expression[0], expression[2:])
    return None


def restated(expression: Any, basis: Spline | Intervals) -> tuple[Any, ...]:
    return (*expression[:2], *basis.numbers)


def stated(function: str, settings: Settings) -> Spline | Intervals:
    """Make a basis that has yet to see rows. Raises ValueError for wrong settings."""
    return _intervals(settings) if function == "cut" else _spline(function, settings)


def _spline(function: str, settings: Settings) -> Spline:
    degree = _whole(settings.get("degree", [3.0]), "degree", 1, MOST_DEGREE)
    given = [*settings.get("Boundary.knots", map(Quantile, (0.0, 1.0)))], settings.get("knots", [])
    boundary, knots = (sorted(v for v in each if isinstance(v, float)) for each in given)
    if not all(abs(knot) < ENDLESS for knot in (*knots, *boundary)):
        raise ValueError("knots must be finite")
    if "Boundary.knots" in settings:
        if not len(given[0]) == len(set(given[0])) == 2:
            raise ValueError("Boundary.knots must be two different numbers")
        if len(boundary) == 2 and not all(boundary[0] < knot < boundary[1] for knot in knots):
            raise ValueError("knots must lie between the Boundary.knots")
    intercept = _flag(settings, "intercept", False)
    ends = tuple(boundary) if len(boundary) == 2 else (0.0, 0.0)
    spline = Spline(function, degree, intercept, False, not boundary, ends, tuple(knots))
    if len(knots) < len(given[1]) or len(boundary) < len(settings.get("Boundary.knots", ())):
        template = _template([*given[0], *given[1]])
        spline = replace(spline, knots=(0.0,) * len(given[1]), template=template)
    if "df" not in settings:
        _whole([spline.width], "the number of columns", 1, MOST_COLUMNS)
        return spline
    if "knots" in settings:
        raise ValueError("give df or knots, but not both")
    count = _whole(settings["df"], "df", spline.width, MOST_COLUMNS) - spline.width
    template = spline.template and spline.template + _template([0.0] * count)
    return replace(spline, learns_knots=count > 0, knots=(0.0,) * count, template=template)


def _intervals(settings: Settings) -> Intervals:
    endless: dict[Any, float] = {Quantile(0.0): -ENDLESS, Quantile(1.0): ENDLESS}
    given = [endless.get(value, value) for value in settings.get("breaks", ())]
    breaks, template = sorted(v for v in given if isinstance(v, float)), Template()
    if learns := len(given) == 1:
        count = _whole(given, "the number of intervals", 2, MOST_COLUMNS)
        breaks = [-ENDLESS, *[0.0] * (count - 1), ENDLESS]
    elif not 2 < len(set(given)) == len(given) <= MOST_COLUMNS + 1:
        raise ValueError(
            f"give a number of intervals, as in cut(x, 4), or 3 to {MOST_COLUMNS + 1} different "
            "breaks, as in cut(x, c(0, 10, Inf))"
        )
    elif learns := len(breaks) < len(given):
        breaks, template = [0.0] * len(given), _template(given)
    flags = _flag(settings, "right", True), _flag(settings, "include.lowest", False)
    return Intervals(*flags, learns, False, tuple(breaks), (1.0,) * (len(breaks) - 1), template)


def _template(values: Sequence[float | Quantile]) -> Template:
    pairs = ((1.0, each.share) if isinstance(each, Quantile) else (0.0, each) for each in values)
    return tuple(number for pair in pairs for number in pair)


def _filled(template: Template, x: Floats, counts: Floats) -> tuple[float, ...]:
    is_share, values = np.array(template[::2], bool), np.array(template[1::2])
    values[is_share] = case_quantiles(x, counts, values[is_share])
    return tuple(sorted(values.tolist()))


def _whole(given: Sequence[Any], name: str, least: int, most: int) -> int:
    if len(given) != 1 or given[0] not in range(least, most + 1):
        raise ValueError(f"{name} must be a whole number from {least} to {most}")
    return int(given[0])


def _flag(settings: Settings, name: str, default: bool) -> bool:
    if (given := settings.get(name, [default])) not in ([0], [1]):
        raise ValueError(f"{name} must be TRUE or FALSE")
    return bool(given[0])


def _ascend(numbers: Sequence[float]) -> bool:
    return all(a <= b for a, b in pairwise(numbers))


def _shown(numbers: Sequence[float]) -> str:
    infinities = {ENDLESS: "Inf", -ENDLESS: "-Inf"}
    return ", ".join(infinities.get(number, f"{number:.15g}") for number in numbers)
