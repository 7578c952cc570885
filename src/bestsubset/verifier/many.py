"""The checked refits of a long list of models, gathered as a search finds them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from bestsubset.fitting.table import FitTable
from bestsubset.linalg.least_squares import fit_compressed
from bestsubset.linalg.observations import Flags, Floats, Ints
from bestsubset.results.fit import Fit
from bestsubset.results.model_list import ModelList, classical_variances, table_of
from bestsubset.results.records import Record, entries
from bestsubset.results.uncertainty import error_variance
from bestsubset.search.many_fits import fit_many
from bestsubset.search.problem import Support
from bestsubset.verifier.refit import Verifier
from bestsubset.verifier.sandwich import Sandwich

Filter = Callable[[Floats, Ints, Ints], Flags]  # of objectives, ranks and sizes


class Refits:
    """A growing table of permitted models, by least squares or maximum likelihood.

    Each is fitted once, and has its variances, for averaging. Any whose row of a stack is in doubt
    goes to `Verifier.fits`.
    """

    def __init__(self, verifier: Verifier, start: Floats | None) -> None:
        self.verifier, self._start = verifier, start
        self._rows: dict[Support, int] = {}
        self._tables: list[FitTable] = []
        self._evaluations: dict[Support, tuple[float, int]] = {}  # what searches rank them by
        self._irregular: dict[Support, Record] = {}

    def __len__(self) -> int:
        return len(self._rows)

    def __contains__(self, support: Support) -> bool:
        return support in self._rows

    def evaluations(self, supports: Sequence[Support], is_wanted: Filter) -> tuple[Floats, Ints]:
        """Each model's objective and rank. Those that are new, and wanted, are checked and kept."""
        known = self._evaluations
        found = {each: known[each] for each in supports if each in known}
        if new := [each for each in dict.fromkeys(supports) if each not in found]:
            table = fit_many(self.verifier.problem, new, self._start)
            pairs = zip(table.deviances.tolist(), table.ranks.tolist(), strict=True)
            found.update(zip(new, pairs, strict=True))
            sizes = np.array(list(map(len, new)))
            indices = np.flatnonzero(is_wanted(table.deviances, table.ranks, sizes))
            wanted = [new[place] for place in indices.tolist()]
            known.update((each, found[each]) for each in wanted)
            if wanted and self._has_plain_errors:
                self._add_together(wanted, table.taken(indices))
            if single := [each for each in wanted if each not in self._rows]:
                self._add_singly(single)
        objectives, ranks = np.array([found[each] for each in supports]).T
        return objectives, ranks.astype(np.intp)

    @property
    def _has_plain_errors(self) -> bool:
        verifier = self.verifier
        is_adjusted = verifier.shrinks or verifier.data.level_bias > 1
        return not (verifier.candidates.dependence.needs_robust_errors or is_adjusted)

    def _add_together(self, supports: list[Support], table: FitTable) -> None:
        """Keep those whose coefficients reach on the rows what their fit said."""
        verifier, table = self.verifier, self.verifier.checked(table)
        if not len(indices := np.flatnonzero(np.isfinite(table.deviances))):
            return
        table = table.taken(indices)
        variance, _ = error_variance(
            verifier.candidates, verifier.scale, table.deviances, table.ranks
        )
        by_coefficient = np.broadcast_to(variance, len(table)).repeat(table.counts)
        table = replace(table, variances=table.variances * by_coefficient)
        self._keep([supports[place] for place in indices.tolist()], table)

    def _add_singly(self, supports: list[Support]) -> None:
        verifier = self.verifier
        fits = verifier.fits(supports)
        for fit in fits:
            verifier.confirm(fit, self._evaluations[fit.support][0])
        if verifier.candidates.dependence.needs_robust_errors:
            variances = list(map(self._robust_variances, fits))
        else:
            variances = classical_variances(fits)
        self._keep(supports, table_of(fits, variances))
        for fit in fits:
            if fit.not_identifiable or fit.separated or fit.refit:
                self._irregular[fit.support] = entries(fit)

    def _robust_variances(self, fit: Fit) -> Floats:
        compressed = self.verifier.problem.compressed(fit.columns)
        plain = fit_compressed(compressed, fit.columns)
        return Sandwich(self.verifier, compressed, plain, fit.support).variances()

    def _keep(self, supports: list[Support], table: FitTable) -> None:
        count = len(self._rows)
        self._rows.update(zip(supports, range(count, count + len(supports)), strict=True))
        self._tables.append(table)

    def models(self, supports: list[Support]) -> ModelList:
        """These models in this order, with nothing claimed about optimality."""
        if new := [support for support in supports if support not in self._rows]:
            self.evaluations(new, lambda objectives, *_: np.full(len(objectives), True))
        indices, known = np.array([self._rows[support] for support in supports]), self._irregular
        irregular = {place: known[each] for place, each in enumerate(supports) if each in known}
        table = FitTable.joined(self._tables).taken(indices)
        return self.verifier.listed(supports, table, irregular)
