"""Checked refits of a long list of models, kept as arrays."""

from collections.abc import Callable, Sequence
from itertools import compress

import numpy as np

from bestsubset.linalg.least_squares import fit_compressed
from bestsubset.linalg.observations import Flags, Floats, Ints
from bestsubset.linalg.stacked import StackedFits
from bestsubset.results.fit import Fit
from bestsubset.results.model_list import Equations, ModelList, classical_variances, numbered
from bestsubset.results.records import Record
from bestsubset.search.batches import batches
from bestsubset.search.problem import TIE, Support
from bestsubset.verifier.evaluation import summed_losses
from bestsubset.verifier.refit import Verifier
from bestsubset.verifier.sandwich import Sandwich

_FAR = 1e6  # times a typical residual
Filter = Callable[[Floats, Ints, Ints], Flags]  # of objectives, ranks and sizes


class Refits:
    """Of permitted models, by least squares or maximum likelihood, each made once.

    Models of one width are fitted together, and each loss is evaluated again from the final
    coefficients on the original rows. Any model that this leaves in doubt goes to `Verifier.fits`.
    """

    def __init__(self, verifier: Verifier, start: Floats | None) -> None:
        self.verifier, self._start = verifier, start
        self._places: dict[Support, int] = {}
        self._equations: list[Equations] = []
        self._evaluations: dict[Support, tuple[float, int]] = {}  # what searches rank them by
        self._deviances: list[float] = []  # on the rows
        self._irregular: dict[Support, Fit] = {}

    def __len__(self) -> int:
        return len(self._places)

    def __contains__(self, support: Support) -> bool:
        return support in self._places

    def evaluations(self, supports: Sequence[Support], is_wanted: Filter) -> tuple[Floats, Ints]:
        """Each model's objective and rank. Those that are new, and wanted, are checked and kept."""
        problem, known = self.verifier.problem, self._evaluations
        found = {each: known[each] for each in supports if each in known}
        new = [each for each in dict.fromkeys(supports) if each not in found]
        sizes, single = np.array(list(map(len, new))), []
        fitted = batches(problem, new, self._start) if new else ()
        for places, columns, fits, objectives, ranks in fitted:
            own = [new[place] for place in places.tolist()]
            evaluated = list(zip(objectives.tolist(), ranks.tolist(), strict=True))
            found.update(zip(own, evaluated, strict=True))
            wanted = is_wanted(objectives, ranks, sizes[places])
            known.update(compress(zip(own, evaluated, strict=True), wanted.tolist()))
            sound = wanted & np.isfinite(fits.objectives)
            if sound.any() and not (
                self.verifier.candidates.dependence.needs_robust_errors or self.verifier.shrinks
            ):
                stack = StackedFits(*(part[sound] for part in fits))
                self._add_together(list(compress(own, sound.tolist())), columns[sound], stack)
            single += [each for each in compress(own, wanted.tolist()) if each not in self._places]
        if single:
            self._add_singly(single)
        objectives, ranks = np.array([found[each] for each in supports]).T
        return objectives, ranks.astype(np.intp)

    def _add_together(self, supports: list[Support], columns: Ints, fits: StackedFits) -> None:
        """Those whose coefficients reach on the rows what their fit said."""
        verifier, problem, data = self.verifier, self.verifier.problem, self.verifier.data
        first, (count, rank) = int(data.intercept), fits.coefficients.shape
        used = np.flatnonzero(np.bincount(columns.ravel()))
        slopes = np.zeros((count, len(used)))
        np.put_along_axis(slopes, used.searchsorted(columns), fits.coefficients[:, first:], 1)
        intercepts = fits.coefficients[:, :first].sum(axis=1)
        deviances, doubtful, _ = summed_losses(
            data, used, slopes, intercepts, np.zeros(count), loss=problem.objective.loss
        )
        kept = ~doubtful & (np.abs(deviances - fits.objectives) <= TIE * deviances)
        # Far from 0, the intercept needs more digits than these arrays gave it.
        reach = np.abs(slopes) @ np.abs(data.reference_row(used)[:-1])
        kept &= reach <= _FAR * np.sqrt(deviances / (data.rows * data.mean_weight))
        variance, freedom = verifier.scale.dispersion, data.cases - data.structure.rank - rank
        scale = variance if problem.family else deviances[kept, None] / freedom
        equations = Equations(
            np.full(kept.sum(), rank),
            numbered(verifier.candidates, columns[kept]).ravel(),
            fits.coefficients[kept].ravel(),
            (fits.unit_variances[kept] * scale).ravel(),
            np.empty((kept.sum(), 0)),
        )
        self._keep(list(compress(supports, kept.tolist())), equations, deviances[kept].tolist())

    def _add_singly(self, supports: list[Support]) -> None:
        verifier = self.verifier
        fits = verifier.fits(supports)
        for fit in fits:
            verifier.confirm(fit, self._evaluations[fit.support][0])
        if verifier.candidates.dependence.needs_robust_errors:
            variances = list(map(self._robust_variances, fits))
        else:
            variances = classical_variances(fits)
        self._keep(supports, Equations.of(fits, variances), [fit.deviance for fit in fits])
        self._irregular |= {
            f.support: f for f in fits if f.not_identifiable or f.separated or f.refit
        }

    def _robust_variances(self, fit: Fit) -> Floats:
        compressed = self.verifier.problem.compressed(fit.columns)
        plain = fit_compressed(compressed, fit.columns)
        return Sandwich(self.verifier, compressed, plain, fit.support).variances()

    def _keep(self, supports: list[Support], equations: Equations, deviances: list[float]) -> None:
        count = len(self._places)
        self._places.update(zip(supports, range(count, count + len(supports)), strict=True))
        self._equations.append(equations)
        self._deviances += deviances

    def models(self, supports: list[Support]) -> ModelList:
        """In this order, with nothing claimed about optimality."""
        if new := [support for support in supports if support not in self._places]:
            self.evaluations(new, lambda objectives, *_: np.full(len(objectives), True))
        verifier, problem = self.verifier, self.verifier.problem
        places = np.array([self._places[support] for support in supports])
        deviances = np.array(self._deviances)[places]
        ranks = np.array([self._evaluations[support][1] for support in supports])
        sizes = np.array(list(map(len, supports)))
        figures: Record = {
            "size": sizes,
            "rank": ranks,
            "objective": deviances,
            "deviance": deviances,
            "exact": deviances <= problem.exact_objective,
            **verifier.figures(deviances, deviances, ranks, sizes),
        }
        if not problem.family:
            figures["rss"] = deviances
        known = self._irregular
        irregular = {place: known[each] for place, each in enumerate(supports) if each in known}
        equations = Equations.joined(self._equations).taken(places)
        return ModelList(
            verifier.new_fit, verifier.candidates, supports, equations, figures, irregular
        )
