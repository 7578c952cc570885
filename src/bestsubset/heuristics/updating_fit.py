"""A least-squares or ridge fit that scores every move to a neighbouring model without a refit."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from bestsubset.linalg.observations import ALIASING, Floats, Ints
from bestsubset.linalg.standard_form import StandardForm
from bestsubset.search.problem import Problem, Support

# Dropping a column this nearly aliased would leave its rounding behind, so the fit is made anew.
_FRAGILE = 1e5
# Columns enter together, by Cholesky, only if its inverse factor stays under this.
_WELL_CONDITIONED = 100.0


class Basis(NamedTuple):
    """An orthonormal basis of a model's columns: vectors = inverse' × (the `columns`)'.

    Under ridge, column j is lengthened by √ridge × the j-th unit vector. That part of `vectors`
    is √ridge × inverse', so it is not stored.
    """

    columns: Ints
    spare: Ints  # columns of the model that `columns` span already
    vectors: Floats  # (len(columns), rows)
    inverse: Floats  # row i belongs to columns[i], and is the direction that only it supplies

    @classmethod
    def empty(cls, rows: int) -> "Basis":
        none = np.empty(0, np.intp)
        return cls(none, none, np.empty((0, rows)), np.empty((0, 0)))

    def extended(self, standard: StandardForm, ridge: float, columns: Ints) -> "Basis":
        """The same vectors, followed by one for each live column that is not aliased."""
        if not len(columns):
            return self
        if (basis := self._extended_at_once(standard, ridge, columns)) is not None:
            return basis
        if len(columns) == 1 or (len(self.columns) == standard.rows and not ridge):
            return self._replace(spare=np.append(self.spare, columns))
        half = len(columns) // 2
        basis = self.extended(standard, ridge, columns[:half])
        return basis.extended(standard, ridge, columns[half:])

    def _extended_at_once(
        self, standard: StandardForm, ridge: float, columns: Ints
    ) -> "Basis | None":
        old = len(self.columns)
        if old + len(columns) > standard.rows and not ridge:
            return None
        # Gram-Schmidt twice, which is as accurate as Householder's QR.
        new = standard.columns(columns).T
        shares = new @ self.vectors.T
        left = new - shares @ self.vectors
        correction = left @ self.vectors.T
        if ridge:
            correction -= ridge * (shares @ self.inverse.T) @ self.inverse
        left -= correction @ self.vectors
        coefficients = self.inverse @ (shares + correction).T
        gram = left @ left.T
        if ridge:
            gram += ridge * (np.eye(len(columns)) + coefficients.T @ coefficients)
        factor, failed = lapack.dpotrf(gram)
        if failed:
            return None
        scaling = lapack.dtrtri(factor)[0]
        if len(columns) > 1 and np.abs(scaling).max() > _WELL_CONDITIONED:
            return None
        together = np.concatenate([self.columns, columns])
        inverse = np.zeros((len(together), len(together)))
        inverse[:old, :old] = self.inverse
        inverse[:old, old:] = -coefficients @ scaling
        inverse[old:, old:] = scaling
        # What is left of a column after all the others is 1 / |its row of the inverse|.
        if (np.abs(inverse[:, old:].T) * standard.amplification[together]).max() * ALIASING > 1:
            return None
        vectors = np.concatenate([self.vectors, scaling.T @ left])
        return Basis(together, self.spare, vectors, inverse)


def rotated_out(directions: Floats, *coordinates: Floats) -> list[Floats]:
    """Each array (basis vectors, any) in a smaller basis, orthogonal to all `directions`."""
    packed, scales = lapack.dgeqrf(directions.T)[:2]
    lost = len(directions)
    return [
        lapack.dormqr("R", "N", packed, scales, array.T, array.shape[1] * min(lost, 32))[0].T[lost:]
        for array in coordinates
    ]


class Changes(NamedTuple):
    """For each term, how far the loss and the rank move when it enters or leaves."""

    loss: Floats
    rank: Ints


class Fitter:
    """What all fits of one problem share. Losses are shares of the RSS with no terms."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.standard = standard = problem.standard
        self.ridge = problem.objective.ridge
        self.correlations = standard.correlate(standard.y)
        self.exact = problem.data.exact_rss / standard.y_length**2
        self.ranks = np.bincount(problem.owners[standard.live], minlength=problem.terms)
        # A squared length under this, found by subtraction, has to be measured directly.
        aliased = 10 * ALIASING * standard.amplification[standard.live].max(initial=1.0)
        self.doubt = max(1e-8, standard.correlation_error, aliased**2)
        widths = problem.widths
        self.blocks = [np.flatnonzero(widths == width) for width in np.unique(widths[widths > 1])]

    def fit(self, terms: Iterable[int] = ()) -> "UpdatingFit":
        standard = self.standard
        empty = UpdatingFit(self, (), Basis.empty(standard.rows), np.empty((0, standard.width)))
        return empty.plus(*map(int, terms))

    def extended(self, basis: Basis, terms: Iterable[int]) -> Basis:
        columns = self.problem.columns(list(terms))
        return basis.extended(self.standard, self.ridge, columns[self.standard.live[columns]])


@dataclass(frozen=True, eq=False)
class UpdatingFit:
    """One model. Adding terms takes one pass over the data, and dropping one takes none."""

    fitter: Fitter
    support: Support
    basis: Basis
    products: Floats  # (basis vectors, all columns)

    @cached_property
    def terms(self) -> Ints:
        return np.array(self.support, np.intp)

    @cached_property
    def explained(self) -> Floats:
        """The response's coordinates in the basis."""
        return self.basis.vectors @ self.fitter.standard.y

    @cached_property
    def coefficients(self) -> Floats:
        """Of `basis.columns`."""
        return self.basis.inverse @ self.explained

    @cached_property
    def loss(self) -> float:
        fitter = self.fitter
        residual = fitter.standard.y - self.explained @ self.basis.vectors
        penalty = fitter.ridge and fitter.ridge * (self.coefficients @ self.coefficients)
        return float(residual @ residual + penalty)

    @property
    def rank(self) -> int:
        """Without ridge, the rank of the model's design; the intercept counts."""
        return len(self.basis.columns) + self.fitter.problem.data.base_rank

    def plus(self, *terms: int) -> "UpdatingFit":
        support = tuple(sorted(self.support + terms))
        return self._grown(support, self.fitter.extended(self.basis, terms))

    def minus(self, term: int) -> "UpdatingFit":
        fitter, basis = self.fitter, self.basis
        support = tuple(other for other in self.support if other != term)
        stays = fitter.problem.owners[basis.columns] != term
        spare = basis.spare[fitter.problem.owners[basis.spare] != term]
        directions = basis.inverse[~stays]
        if not len(directions):
            return UpdatingFit(fitter, support, basis._replace(spare=spare), self.products)
        if len(directions) == len(stays) or np.abs(directions).max() > _FRAGILE:
            return fitter.fit(support)
        vectors, inverse, products = rotated_out(
            directions, basis.vectors, basis.inverse[stays].T, self.products
        )
        basis = Basis(basis.columns[stays], spare[:0], vectors, inverse.T)
        smaller = UpdatingFit(fitter, support, basis, products)
        return smaller._grown(support, basis.extended(fitter.standard, fitter.ridge, spare))

    def gains(self) -> Changes:
        """For every term of the problem, the effect of adding it; none for those selected."""
        fitter, problem = self.fitter, self.fitter.problem
        if self.rank >= problem.data.rows and not fitter.ridge:  # it spans every column
            return Changes(np.zeros(problem.terms), np.zeros(problem.terms, np.intp))
        correlations, lengths = self._remainders
        if fitter.blocks:
            firsts = problem.starts[:-1]
            correlations, lengths = correlations[firsts], lengths[firsts]
        gains = correlations**2 / np.maximum(lengths, fitter.doubt)
        doubtful = lengths < fitter.doubt
        for terms in fitter.blocks:
            terms = terms[self.outside[terms]]
            if len(terms):
                gains[terms], doubtful[terms] = self._block_gains(terms)
        ranks = fitter.ranks * self.outside
        gains *= self.outside
        for term in np.flatnonzero(doubtful & self.outside).tolist():
            added = fitter.extended(self.basis, [term]).vectors[len(self.products) :]
            gains[term], ranks[term] = np.square(added @ fitter.standard.y).sum(), len(added)
        return Changes(np.minimum(gains, self.loss), ranks)

    def costs(self) -> Changes:
        """For each term of `support`, the effect of dropping it."""
        basis = self.basis
        indices = np.searchsorted(self.terms, self.fitter.problem.owners[basis.columns])
        alone = self.coefficients**2 / np.einsum("ij,ij->i", basis.inverse, basis.inverse)
        costs = np.zeros(len(self.support))
        costs[indices] = alone
        ranks = np.bincount(indices, minlength=len(costs))
        for index in np.flatnonzero(ranks > 1):
            directions = np.linalg.qr(basis.inverse[indices == index].T)[0]
            costs[index] = np.square(self.explained @ directions).sum()
        if len(basis.spare):
            # A spare column takes over from any term that it depends on.
            shares = np.abs(basis.inverse @ self.products[:, basis.spare]).max(axis=1)
            for index in np.unique(indices[shares > np.sqrt(ALIASING)]):
                smaller = self.minus(self.support[index])
                costs[index] = max(smaller.loss - self.loss, 0.0)
                ranks[index] = self.rank - smaller.rank
        return Changes(costs, ranks)

    def swaps(self, leaving: Ints) -> Floats:
        """(leaving, all terms): the loss after each exchange; infinite for a selected term.

        Where the entering term is nearly aliased, the figure may be too high.
        """
        fitter, basis = self.fitter, self.basis
        if fitter.blocks or len(basis.columns) < len(self.support):
            smaller = (self.minus(term) for term in leaving.tolist())
            losses = np.array([fit.loss - fit.gains().loss for fit in smaller])
        else:
            order = np.argsort(basis.columns)
            directions = basis.inverse[order[np.searchsorted(self.terms, leaving)]]
            directions /= np.sqrt(np.einsum("ij,ij->i", directions, directions))[:, None]
            # Dropping a term hands its direction back, to the residual and to every column.
            freed, shares = (directions @ self.explained)[:, None], directions @ self.products
            correlations, lengths = self._remainders
            losses = shares * freed
            losses += correlations
            losses *= losses
            shares *= shares
            shares += np.maximum(lengths, fitter.doubt)
            losses /= shares
            np.subtract(self.loss + freed**2, losses, out=losses)
        losses[:, self.terms] = np.inf
        return losses

    def _grown(self, support: Support, basis: Basis) -> "UpdatingFit":
        products = self.products
        if len(added := basis.vectors[len(products) :]):
            products = np.concatenate([products, self.fitter.standard.correlate(added.T).T])
        return UpdatingFit(self.fitter, support, basis, products)

    @cached_property
    def outside(self) -> np.ndarray:
        outside = np.ones(self.fitter.problem.terms, dtype=bool)
        outside[self.terms] = False
        return outside

    @cached_property
    def _remainders(self) -> tuple[Floats, Floats]:
        """Of what the model leaves of each other column: product with y, and squared length."""
        fitter, products = self.fitter, self.products
        lengths = (1 + fitter.ridge) - np.einsum("ij,ij->j", products, products)
        return fitter.correlations - self.explained @ products, lengths

    def _block_gains(self, terms: Ints) -> tuple[Floats, np.ndarray]:
        """c'(aI − Z'Z)⁻¹c for blocks of one width, by the SVD of Z; and which are in doubt."""
        fitter = self.fitter
        columns = fitter.problem.columns(terms).reshape(len(terms), -1)
        correlations = self._remainders[0][columns]
        overlaps = self.products[:, columns].transpose(1, 0, 2)
        _, cosines, axes = np.linalg.svd(overlaps, full_matrices=False)
        lengths = 1 + fitter.ridge - cosines**2
        along = np.einsum("bij,bj->bi", axes, correlations) * cosines
        extra = (along**2 / np.maximum(lengths, fitter.doubt)).sum(axis=1)
        gains = (np.square(correlations).sum(axis=1) + extra) / (1 + fitter.ridge)
        return gains, (lengths < fitter.doubt).any(axis=1)
