"""What to know before trusting a model's coefficients, or any selection from these rows."""

import math
from collections.abc import Iterator

import numpy as np
from scipy.linalg import lapack

from bestsubset.design.candidate_set import CandidateSet
from bestsubset.design.disguise import disguise_notes
from bestsubset.design.events import FEW_ROWS
from bestsubset.errors import Message, listed
from bestsubset.linalg.compression import Compressed, compress
from bestsubset.linalg.least_squares import aliased_shares, fit_compressed
from bestsubset.linalg.observations import ALIASING, Floats, Ints, are_whole
from bestsubset.linalg.random_intercept import has_few_groups_for_columns
from bestsubset.losses.family import Family
from bestsubset.report.plain import counted
from bestsubset.results import INTERCEPT, Fit
from bestsubset.results.partial_fit import CoxFit, PartialFit
from bestsubset.verifier.refit import Verifier

_HIGH_INFLATION = 50.0
_FEW_ROWS_PER_COLUMN = 5
_DRIFT_LEVEL = 0.05
_MOST_SUSPECTS = 50
_EXACT_IN_GROUPS = 0.99e12  # the variance ratio times a group's weight, where its search ends
_STRONG_OVERDISPERSION = 2.0


def model_notes(verifier: Verifier, fit: Fit) -> list[str]:
    """What to know before using a model's coefficients."""
    verifier = verifier.of(fit.support)
    notes = disguise_notes(verifier.candidates, fit.terms)
    if verifier.problem.family:
        notes += _family_notes(verifier, fit)
    if verifier.scale.design_effect not in (None, 1):
        notes.append(_design_effect_note(verifier))
    if kept := verifier.kept_terms:
        notes.append(
            f"Every model has {listed(kept)}. The design effect is far too strict for such a term, "
            "which varies mostly from row to row, and its own clustered test shows that it matters."
        )
    if verifier.data.random:
        notes += _random_notes(verifier.candidates)
    if verifier.candidates.coding.transformed_response:
        notes.append(
            f"The fit and its predictions are on the scale of {verifier.candidates.response}."
        )
    if fit.not_identifiable:
        notes.append(
            f"The coefficients of {listed(fit.not_identifiable)} are not identifiable: these "
            "columns are exactly collinear, and the values shown are one solution of many."
        )
    if inexact := _inexactly_aliased(verifier, fit):
        notes.append(
            f"Treated as aliased: {listed(inexact)}. Each differs from a constant, or from a "
            "combination of other columns, by no more than rounding could explain. If that "
            "difference is real, give it as a column of its own."
        )
    inflation = _inflation(verifier, fit)
    if high := [fit.terms[place] for place in np.flatnonzero(inflation > _HIGH_INFLATION)]:
        notes.append(
            f"Nearly collinear terms (variance inflation up to {inflation.max():.3g}): "
            f"{listed(high)}. Their separate coefficients are unstable."
        )
    return notes


def _random_notes(candidates: CandidateSet) -> list[str]:
    data, notes = candidates.data, list[str]()
    if not data.has_group_effects:
        notes.append("The group variance is 0: the groups differ no more than by chance.")
    is_linear = candidates.loss.outcome == "numbers"
    if (
        is_linear
        and data.random
        and data.random.variance * data.row_weights.sum() > _EXACT_IN_GROUPS * data.random.groups
    ):
        notes.append(
            "The model fits exactly within the groups, so the likelihood has no maximum. Trust "
            "neither the variances nor the choice among terms that are constant within groups."
        )
    if data.random and has_few_groups_for_columns(data):
        notes.append(
            f"With only {data.random.groups:,} groups, their variance is uncertain, and so is the "
            "effect of any term that is constant within groups."
        )
    return notes


def _design_effect_note(verifier: Verifier) -> str:
    causes, remedy = [], ""
    if verifier.candidates.dependence.clusters is not None:
        causes.append("rows as dependent as these")
    if not verifier.problem.family and verifier.candidates.dependence.is_survey:
        causes.append("these survey weights")
    if not causes:
        causes.append("these weights, which do not behave like precisions")
        remedy = Message(" If they are sampling weights, give them as `survey_weights`.")
    return Message(
        "The design effect is {:.3g}: with {}, an irrelevant term seems to explain that many times "
        "as much as in a simple random sample. QAIC and QBIC allow for it; `dispersion=1` gives "
        "the plain criteria.{}",
        verifier.scale.design_effect,
        " and ".join(causes),
        remedy,
    )


def _family_notes(verifier: Verifier, fit: Fit) -> list[str]:
    notes: list[str] = []
    if isinstance(fit, CoxFit):
        notes += _drift_notes(fit)
    if fit.separated:
        notes.append(_separation_note(fit))
    if fit.prior_sd is not None:
        notes.append(
            Message(
                "The coefficients are shrunk towards 0, by a normal prior with SD {:g} on each "
                "standardised slope: with so few {} for these candidates, maximum likelihood would "
                "predict badly. Its estimates, to which the deviance and the criteria belong, are "
                "in `best.maximum_likelihood|--json`.",
                fit.prior_sd,
                verifier.problem.family and verifier.problem.family.events_name,
            )
        )
    data = verifier.data
    if data.absorbed and data.level_bias == 1 and verifier.candidates.loss.outcome == "classes":
        trials = data.row_weights.sum() / data.unit_weight / np.count_nonzero(data.absorbed.shares)
        if trials < FEW_ROWS:
            notes.append(
                Message(
                    "With only {:.2g} trials for each level of {}, maximum likelihood overstates "
                    "the other terms' effects and their gains in deviance. Conditional logistic "
                    "regression does not, but `strata=''` rules it out.",
                    trials,
                    verifier.candidates.absorbed,
                )
            )
    if math.inf in verifier.candidates.parameters.values():
        notes.append(
            Message(
                "The estimate of θ is infinite: the counts vary no more than Poisson counts do, "
                "so the fit is that of `family='poisson'`."
            )
        )
    value, source = verifier.scale.dispersion, verifier.scale.source
    if value != 1:
        users = (
            "Criteria"
            if verifier.candidates.dependence.needs_robust_errors
            else "Criteria and tests"
        )
        notes.append(
            f"The dispersion is {value:.5g} ({source}). {users} divide the deviance by "
            + Message("it, as in QAIC and QBIC; `dispersion=1` turns that off.")
        )
    family = verifier.candidates.loss
    other = isinstance(family, Family) and family.for_overdispersion
    are_counts = are_whole(data.y) and not data.has_arbitrary_scale
    if other and are_counts and value > _STRONG_OVERDISPERSION and verifier.scale.df < math.inf:
        notes.append(
            Message(
                "The counts are strongly overdispersed, and `family={!r}` may fit them better.",
                other,
            )
        )
    return notes


def _separation_note(fit: Fit) -> str:
    named = listed([name for name in fit.separated if name != INTERCEPT] or fit.separated)
    if isinstance(fit, PartialFit):
        cause = (
            "Monotone likelihood: the fit keeps improving as a coefficient grows, so there is no "
            "finite estimate"
        )
    else:
        cause = (
            f"Separation: the model can fit {'every row' if fit.exact else 'some rows'} exactly, "
            "so there is no finite maximum-likelihood estimate"
        )
    return (
        f"{cause} for {named}. The deviance and the criteria are the limits that it approaches. "
        "Firth's bias-reduced estimates, which are finite, are given in place of all the "
        "maximum-likelihood coefficients."
    )


def _drift_notes(fit: CoxFit) -> list[str]:
    """A note if the hazards seem not to be proportional.

    Half of the level goes to the test of all terms, and half is shared among those of each.
    """
    tests = [(test["p"] or 0.0, test["name"]) for test in fit.proportional_hazards]
    if len(tests) < 2:
        return []
    *terms, (overall, _) = tests
    named = [name for p, name in sorted(terms) if p * len(terms) < _DRIFT_LEVEL / 2]
    if not named and overall >= _DRIFT_LEVEL / 2:
        return []
    return [
        Message(
            "The hazards may not be proportional: the effect of {} seems to change over time "
            "(p = {:.2g}), so a hazard ratio is an average over the follow-up. A factor in "
            "`strata` needs no such assumption.",
            listed(named) if named else "the terms together",
            min(terms)[0] if named else overall,
        )
    ]


def unlisted_notes(candidates: CandidateSet) -> list[str]:
    """Say which coefficients a table of tests leaves out."""
    if candidates.absorbed is None:
        return []
    return [
        f"The fixed effects of {candidates.absorbed} are absorbed: the tests allow for them, but "
        "neither they nor the intercept are listed."
    ]


def scarcity_notes(verifier: Verifier) -> list[str]:
    """Reasons to doubt any selection from this candidate set."""
    rows, width = verifier.rows, verifier.width
    if not verifier.problem.family:
        effects = verifier.problem.data.structure.rank
        rows, width = rows - effects, width - effects
    count, unit = float(rows), "rows"
    family = verifier.problem.family
    if family and ((events := family.events(verifier.data)) < rows or not family.has_intercept):
        count, unit = events, family.events_name
    if count >= _FEW_ROWS_PER_COLUMN * width:
        return []
    return [
        f"Only {count:,.0f} {unit} for {counted(width, 'candidate column')}: the selected terms "
        "may change from sample to sample, and the fit on these rows is optimistic."
    ]


def _inexactly_aliased(verifier: Verifier, fit: Fit) -> list[str]:
    """Columns for which the aliasing rule decides: something is left of them, but too little."""
    if verifier.problem.is_full_rank:
        return []
    found: set[int] = set()
    is_dense = verifier.data.structure.is_dense
    for compressed in _suspects(verifier, fit):
        kept = fit_compressed(compressed, compressed.columns).kept
        if not kept.all():
            shares, left = aliased_shares(compressed.factor[:, :-1], kept)
            # Demeaning rounds in proportion to the raw columns.
            lengths = compressed.lengths if is_dense else compressed.reference_lengths
            noise = 10 * compressed.precision * (lengths[~kept] + lengths[kept] @ np.abs(shares))
            found.update(compressed.columns[~kept][left > noise].tolist())
    return [verifier.candidates.layout.column_names[column] for column in sorted(found)]


def _suspects(verifier: Verifier, fit: Fit) -> Iterator[Compressed]:
    """All columns at once or, in wide data, the model's own, near-constants and near-copies."""
    data, standard = verifier.data, verifier.problem.standard
    if standard.compressed is not None:
        yield standard.compressed
        return
    groups: list[Ints] = [fit.columns, np.flatnonzero(~standard.live)[:_MOST_SUSPECTS]]
    # Near-copies have nearly the same product with any vector.
    keys = np.abs(standard.correlate(np.random.default_rng(0).normal(size=standard.rows)))
    order = np.flatnonzero(standard.live)[np.argsort(keys[standard.live])]
    pairs = np.column_stack([order[:-1], order[1:]])
    close = np.diff(keys[order]) < 4 * ALIASING * standard.amplification[pairs].max(axis=1)
    groups.extend(np.sort(pairs[close][:_MOST_SUSPECTS]))
    yield from (compress(data, columns) for columns in groups if len(columns))


def _inflation(verifier: Verifier, fit: Fit) -> Floats:
    """Each term's variance inflation, in its worst direction, whatever its coding."""
    refit = verifier.problem.least_squares(fit.support)
    inverse, owners = refit.inverse_factor, verifier.problem.owners[fit.columns][refit.kept]
    inflation = np.ones(fit.size)
    if len(inverse):
        factor = lapack.dtrtri(inverse)[0]
        alone = np.square(factor).sum(axis=0) * np.square(inverse).sum(axis=1)
        inflation[np.searchsorted(fit.support, owners)] = alone
        for term in np.unique(owners[1:][np.diff(owners) == 0]):
            block = np.linalg.qr(factor[:, owners == term], mode="r") @ inverse[owners == term]
            inflation[fit.support.index(term)] = np.linalg.norm(block, 2) ** 2
    return inflation
