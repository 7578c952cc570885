"""Forced terms, hierarchy, the user's rules and the cap on correlation, as rows on indicators."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf

import numpy as np

from bestsubset.design.coding.coding import Coding
from bestsubset.design.formula.terms import loose_name
from bestsubset.design.options import CandidateOptions
from bestsubset.errors import InputError, Message
from bestsubset.keywords import unknown
from bestsubset.linalg.observations import Ints, Observations
from bestsubset.linalg.standard_form import StandardForm
from bestsubset.rules.linear_rules import Row
from bestsubset.rules.stated import Rule

MOST_COLUMNS = 20_000  # under a cap on correlation
MOST_PAIRS = 500_000

_ROUNDING = 1e-10
_TERMS_PER_CHUNK = 256


@dataclass(frozen=True, eq=False)
class TermIndex:
    """What each name that a user may write stands for."""

    coding: Coding
    split: Mapping[str, Sequence[str]]  # a split factor stands for all of its columns
    absent: Mapping[str, str]  # names that no model can have, and why

    @cached_property
    def _made(self) -> dict[tuple[str, ...], str]:
        """Terms that a formula made, which can be written in several ways."""
        recipes = self.coding.recipes
        made = (t for t, r in recipes.items() if (*r.numbers, *r.factors) != (t,))
        return {loose_name(term): term for term in made}

    def find(self, name: str) -> list[int]:
        """The terms that a name stands for: none if it is excluded or set aside."""
        index = self.coding.index
        if name in index:
            return [index[name]]
        if name in self.split:
            return [index[piece] for piece in self.split[name] if piece in index]
        if name in self.absent:
            return []
        if loose_name(name) in self._made:
            return [index[self._made[loose_name(name)]]]
        raise unknown(name, [*index, *self.split], "term")

    def present(self, names: Iterable[str]) -> list[int]:
        """The terms, ascending. Each name must stand for some."""
        terms: set[int] = set()
        for name in names:
            if not (found := self.find(name)):
                why = self.absent.get(name, "it is excluded")
                raise InputError("{!r} cannot be in a model: {}.", name, why)
            terms.update(found)
        return sorted(terms)


def stated_rows(
    options: CandidateOptions, index: TermIndex, margins: Mapping[str, list[str]]
) -> list[Row]:
    """Every restriction that does not depend on the rows of data."""
    names = index.coding.terms
    rows = [
        Row({term: 1}, 1, inf, f"{names[term]} is included")
        for term in index.present(options.include)
    ]
    if options.hierarchy != "none":
        for name, needed in margins.items():
            choices = [needed] if options.hierarchy == "weak" else [[one] for one in needed]
            for choice in choices:
                why = f"{name} requires {' or '.join(choice)} ({options.hierarchy} hierarchy)"
                supports = [term for margin in choice for term in index.find(margin)]
                rows.append(_only_with(index.coding.index[name], supports, why))
    for rule in options.rules:
        rows += _rule_rows(rule, index)
    label = Message("`min_size` is {}", options.min_size)
    if options.min_size > len(names):
        raise InputError("{}, but there are {:,} terms.", label, len(names))
    if options.min_size:
        rows.append(Row(dict.fromkeys(range(len(names)), 1), options.min_size, inf, label))
    return rows


def _only_with(term: int, any_of: Iterable[int], label: str) -> Row:
    return Row({term: 1} | dict.fromkeys(any_of, -1), -inf, 0, label)


def _rule_rows(rule: Rule, index: TermIndex) -> Iterator[Row]:
    """Yield the rule's linear rows. A name that stands for no term is in no model."""
    label = str(rule)
    groups = [index.find(name) for name in rule.terms]
    terms = list(dict.fromkeys(term for group in groups for term in group))
    if rule.kind in ("requires", "together") and not all(groups[rule.kind == "requires" :]):
        barred = groups[0] if rule.kind == "requires" else terms
        missing = rule.terms[groups.index([])]
        label += f" ({missing}: {index.absent.get(missing, 'it is excluded')})"
        yield from (_only_with(term, (), label) for term in barred)
    elif rule.kind == "requires":
        needed = [term for term in terms if term not in groups[0]]
        yield from (_only_with(term, [other], label) for term in groups[0] for other in needed)
    elif rule.kind == "together":
        yield from (Row({terms[0]: 1, other: -1}, 0, 0, label) for other in terms[1:])
    elif rule.kind == "at_most" and rule.limit < len(terms):
        yield Row(dict.fromkeys(terms, 1), -inf, rule.limit, label)
    elif rule.kind == "at_least" and rule.limit:
        if not terms:
            index.present(rule.terms)
        yield Row(dict.fromkeys(terms, 1), rule.limit, inf, label)
    elif rule.kind == "budget":
        costs = {t: cost for group, cost in zip(groups, rule.costs, strict=True) for t in group}
        # Rows are held to a share of their largest entry, which a prohibitive cost would swell.
        dear = [term for term, cost in costs.items() if cost > rule.limit * (1 + 1e-9)]
        yield from (_only_with(term, (), label) for term in dear)
        if costs := {term: costs[term] for term in sorted(costs.keys() - dear) if costs[term]}:
            yield Row(costs, -inf, rule.limit, label)


def correlation_rows(
    data: Observations, starts: Ints, names: Sequence[str], limit: float
) -> Iterator[Row]:
    """Yield a row that keeps apart each pair of terms correlated above `limit`.

    For blocks it is the largest canonical correlation, which no coding changes.
    """
    if starts[-1] > MOST_COLUMNS:
        raise InputError(
            "`max_correlation` takes up to {:,} coded columns, not {:,}.", MOST_COLUMNS, starts[-1]
        )
    # Correlations are about the mean, with or without an intercept.
    units = StandardForm(replace(data, intercept=True), starts).columns(np.arange(starts[-1]))
    pairs = 0
    for first in range(0, len(names), _TERMS_PER_CHUNK):
        edges = starts[first:] - starts[first]
        rest = units[:, starts[first] :]
        ends = edges[: _TERMS_PER_CHUNK + 1]
        products = rest[:, : ends[-1]].T @ rest
        # A block's sum of squares is at least its largest singular value, squared.
        squares = products**2
        if len(edges) - 1 < edges[-1]:
            squares = np.add.reduceat(np.add.reduceat(squares, ends[:-1]), edges[:-1], axis=1)
        suspects = np.argwhere(np.triu(squares > (limit + _ROUNDING) ** 2, 1))
        if (pairs := pairs + len(suspects)) > MOST_PAIRS:
            raise InputError(
                f"More than {MOST_PAIRS:,} pairs of terms are correlated above {limit:g}, "
                + Message("the most that `max_correlation` takes; raise it.")
            )
        bounds = edges.tolist()
        for a, b in suspects.tolist():
            block = products[bounds[a] : bounds[a + 1], bounds[b] : bounds[b + 1]]
            value = np.linalg.norm(block, 2) if min(block.shape) > 1 else squares[a, b] ** 0.5
            if value > limit + _ROUNDING:
                both = f"{names[first + a]} and {names[first + b]}"
                label = f"{both} have correlation {value:.3f}, above the cap of {limit:g}"
                yield Row({first + a: 1, first + b: 1}, -inf, 1, label)
