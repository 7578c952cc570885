"""What a partial likelihood leaves out, estimated afterwards, so that a model can predict."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from scipy.special import expit, logit

from bestsubset.design.coding.coding import cells_of
from bestsubset.design.coding.recipes import Cell
from bestsubset.design.events import Strata
from bestsubset.design.frame.table import Frame
from bestsubset.errors import InputError, listed
from bestsubset.linalg.observations import Floats, Ints
from bestsubset.linalg.risk_sets import RiskSets
from bestsubset.losses.cox import CoxExpansion
from bestsubset.losses.objective import Loss

_HALVINGS = 64


@dataclass(frozen=True, eq=False)
class _ByStratum:
    names: tuple[str, ...]  # of the columns that give the strata
    cells: tuple[Cell, ...]

    def strata_of(self, frame: Frame) -> Ints:
        """Each new row's place among the cells; negative where a value is missing."""
        if not self.names:
            return np.zeros(frame.rows, np.intp)
        if absent := [name for name in self.names if frame.spelt(name) not in frame.places]:
            raise InputError(f"The new rows lack {listed(absent)}, which gives their strata.")
        columns = {name: frame.column(frame.spelt(name)) for name in self.names}
        return cells_of(self.names, self.cells, columns)


def _present(strata: Strata | None, rows: int) -> tuple[tuple[str, ...], tuple[Cell, ...], Ints]:
    """The columns, the cells that these rows have, and each row's place among those."""
    if strata is None:
        return (), ((),), np.zeros(rows, np.intp)
    used, indices = np.unique(strata.codes, return_inverse=True)
    return strata.names, tuple(strata.cells[code] for code in used.tolist()), indices


@dataclass(frozen=True, eq=False)
class BaselineHazard(_ByStratum):
    """The cumulative hazard of a row whose linear predictor is 0, as R's survfit estimates it."""

    kind: ClassVar[str] = "hazard"

    starts: Ints  # stratum s has the steps from starts[s] to starts[s + 1]
    times: Floats
    log_hazards: Floats
    last_times: Floats  # by stratum: when its follow-up ends

    @classmethod
    def of(cls, risk_sets: RiskSets, strata: Strata | None, predictor: Floats) -> "BaselineHazard":
        names, cells, indices = _present(strata, len(predictor))
        blocks, times = risk_sets.blocks, risk_sets.row_times
        rows = blocks.firsts[blocks.events > 0]
        order = np.lexsort((times[rows], indices[rows]))
        rows, steps = rows[order], CoxExpansion(risk_sets, predictor).log_hazards[blocks.events > 0]
        starts = np.searchsorted(indices[rows], np.arange(len(cells) + 1))
        totals = [np.logaddexp.accumulate(own) for own in np.split(steps[order], starts[1:-1])]
        last_times = np.zeros(len(cells))
        np.maximum.at(last_times, indices, times)
        return cls(names, cells, starts, times[rows], np.concatenate(totals), last_times)

    def survival(self, strata: Ints, linear: Floats, times: Floats) -> Floats:
        """(rows, times); NaN past the end of a stratum's follow-up, of which nothing is known."""
        log_hazards = np.full((len(self.cells) + 1, len(times)), np.nan)
        for stratum in np.unique(strata[strata >= 0]).tolist():
            own = slice(*self.starts[stratum : stratum + 2])
            steps = np.append(-np.inf, self.log_hazards[own])
            reached = steps[np.searchsorted(self.times[own], times, side="right")]
            log_hazards[stratum] = np.where(times <= self.last_times[stratum], reached, np.nan)
        with np.errstate(over="ignore"):
            return np.exp(-np.exp(log_hazards[strata] + linear[:, None]))

    def extended(self) -> "BaselineHazard":
        """With each stratum's last hazard kept past the end of its follow-up."""
        return replace(self, last_times=np.full_like(self.last_times, np.inf))

    def is_valid_for(self, loss: Loss) -> bool:
        count, starts = len(self.cells), self.starts
        is_shaped = starts.shape == (count + 1,) and self.last_times.shape == (count,)
        if not (is_shaped and self.times.shape == self.log_hazards.shape == (starts[-1],)):
            return False
        falls = np.flatnonzero((np.diff(self.times) <= 0) | (np.diff(self.log_hazards) < 0)) + 1
        is_sorted = starts[0] == 0 and (np.diff(starts) >= 0).all() and np.isin(falls, starts).all()
        return bool(is_sorted) and loss.outcome == "times"


@dataclass(frozen=True, eq=False)
class LevelEffects(_ByStratum):
    """Each stratum's log odds at a linear predictor of 0, given the conditional estimates.

    A stratum is given half a case and half a control more, so that every effect is finite.
    """

    kind: ClassVar[str] = "effects"

    effects: Floats

    @classmethod
    def of(cls, risk_sets: RiskSets, strata: Strata, predictor: Floats) -> "LevelEffects":
        names, cells, indices = _present(strata, len(predictor))
        weights = risk_sets.raw.row_weights
        trials = np.bincount(indices, weights)
        shares = (np.bincount(indices, weights * risk_sets.raw.y) + 0.5) / (trials + 1)
        low, high = logit(shares) - predictor.max(), logit(shares) - predictor.min()
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            is_high = (
                np.bincount(indices, weights * expit(predictor + middle[indices])) > shares * trials
            )
            low, high = np.where(is_high, low, middle), np.where(is_high, middle, high)
        return cls(names, cells, (low + high) / 2)

    def probabilities(self, strata: Ints, linear: Floats) -> Floats:
        return expit(linear + np.append(self.effects, np.nan)[strata])

    def is_valid_for(self, loss: Loss) -> bool:
        return self.effects.shape == (len(self.cells),) and loss.outcome == "matched"


Baseline = BaselineHazard | LevelEffects
_KINDS: dict[str, Any] = {each.kind: each for each in (BaselineHazard, LevelEffects)}


def check_times(times: Any) -> Floats:
    try:
        values = np.array([times] if isinstance(times, Real) else times, float)
    except (TypeError, ValueError):
        values = np.array(np.nan)
    if values.ndim != 1 or not len(values) or not (np.isfinite(values) & (values >= 0)).all():
        raise InputError("`times` must be a time or a list of times, 0 or more, not {!r}.", times)
    return values


def read_baseline(record: Any, loss: Loss) -> Baseline:
    """Read it from a saved model. Raises ValueError, KeyError or TypeError if it is damaged."""
    record = dict(record)
    kind, names = _KINDS[record.pop("kind")], tuple(record.pop("names"))
    cells = tuple(map(tuple, record.pop("cells")))
    texts = [*names, *(level for cell in cells for level in cell)]
    if {len(cell) for cell in cells} != {len(names)} or not all(type(t) is str for t in texts):
        raise ValueError("its strata do not fit their columns.")
    arrays = {name: np.array(values, float) for name, values in record.items()}
    if not all(np.isfinite(values).all() for values in arrays.values()):
        raise ValueError("its baseline has a number that is not finite.")
    if "starts" in arrays:
        arrays["starts"] = arrays["starts"].astype(np.intp)
    baseline: Baseline = kind(names, cells, **arrays)
    if len(set(cells)) < len(cells) or not baseline.is_valid_for(loss):
        raise ValueError("its baseline does not fit its model.")
    return baseline
