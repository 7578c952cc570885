"""How many models the rules permit.

A count by size is the polynomial Σ (models of size k) x^k, held as one integer with x = 2^shift, so
that adding and multiplying counts is plain arithmetic. With a shift of 0 it is the total.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import lru_cache
from itertools import chain, repeat

import numpy as np

from bestsubset.rules.linear_rules import LinearRules

# (terms, coefficients, lower, upper), all in whole numbers
Constraint = tuple[tuple[int, ...], tuple[int, ...], int, int]

MOST_WORK = 1_500_000  # entries visited before an upper bound has to do: about a second
_BIT_WORK = 3e9  # likewise, for the bits of all the binomials in a sum
_DEPTH = 250
_PACKED_BITS = 1 << 22


class Count(int):
    """A number of models. Where `exact` is false, it is an upper bound."""

    exact = True

    def __repr__(self) -> str:
        digits = f"{int(self):,}" if self < 10**24 else f"about {Decimal(int(self)):.3e}"
        return digits if self.exact else f"at most {digits}"

    def __str__(self) -> str:
        return str(int(self)) if self.exact and self < 10**1000 else repr(self)


@lru_cache(maxsize=8)
def count_models(rules: LinearRules, low: int, high: int) -> Count:
    """The permitted models with `low` to `high` terms."""
    terms = rules.matrix.shape[1]
    constraints = []
    for constraint in _whole_rows(rules):
        members, weights, lower, upper = constraint
        if len(members) == terms and len(set(weights)) == 1 and weights[0] > 0:
            low, high = max(low, -(-lower // weights[0])), min(high, upper // weights[0])
        else:
            constraints.append(constraint)
    high = min(high, terms)
    total, exact = (0, True) if low > high else _between(constraints, terms, low, high)
    count = Count(total)
    count.exact = exact or not total
    return count


def _between(constraints: list[Constraint], terms: int, low: int, high: int) -> tuple[int, bool]:
    ruled = len({term for members, *_ in constraints for term in members})
    if high == terms and low <= terms // 2:
        counter = _Counter(shift=0, most=0)
        total = counter.count(constraints, ruled) << (terms - ruled)
        if not low:
            return total, counter.exact
        below, exact = _between(constraints, terms, 0, low - 1)
        return total - below * exact, counter.exact and exact

    if (high - low) * min(terms, high * terms.bit_length()) > _BIT_WORK:
        return 1 << terms, False
    most = min(high, ruled)
    shift = (math.comb(ruled, min(most, ruled // 2)).bit_length() // 8 + 1) * 8
    if shift * most > _PACKED_BITS:
        return sum(_binomials(terms, low, high)), False
    counter = _Counter(shift, most)
    packed = counter.count(constraints, ruled)
    free, total = terms - ruled, 0
    # A model with k ruled terms takes low − k to high − k of the free ones.
    window = sum(_binomials(free, low, high))
    entering, leaving = _descending(free, low - 1), _descending(free, high)
    for _ in range(most + 1):
        total += (packed & ((1 << shift) - 1)) * window
        packed >>= shift
        window += next(entering) - next(leaving)
    return total, counter.exact


def _binomials(n: int, low: int, high: int) -> Iterator[int]:
    value = math.comb(n, low)
    for k in range(low, min(high, n) + 1):
        yield value
        value = value * (n - k) // (k + 1)


def _descending(n: int, k: int) -> Iterator[int]:
    """C(n, k), C(n, k − 1) and so on, without end."""
    return chain(repeat(0, k - n), _binomials(n, max(n - k, 0), n), repeat(0))


def _whole_rows(rules: LinearRules) -> Iterator[Constraint]:
    """Rows scaled by a power of ten, so that costs in decimals stay exact."""
    matrix = rules.matrix
    edges, members, values = matrix.indptr.tolist(), matrix.indices.tolist(), matrix.data.tolist()
    for row, (lower, upper) in enumerate(np.column_stack(rules.limits).tolist()):
        entries = slice(edges[row], edges[row + 1])
        scale = 10.0 ** (13 - math.ceil(math.log10(max(map(abs, values[entries]), default=1))))
        weights = tuple(round(value * scale) for value in values[entries])
        reach = sum(map(abs, weights)) + 1
        lower, upper = (min(max(limit * scale, -reach), reach) for limit in (lower, upper))
        unit = math.gcd(*weights) or 1
        weights = tuple(weight // unit for weight in weights)
        least, most = -(-math.ceil(lower) // unit), math.floor(upper) // unit
        yield tuple(members[entries]), weights, least, most


class _Counter:
    """Branch on a term, split what is left into independent parts, and remember their counts."""

    def __init__(self, shift: int, most: int) -> None:
        self.shift = shift
        self.mask = (1 << shift * (most + 1)) - 1 if shift else -1
        self.most = most if shift else math.inf
        self.exact = True
        self.work = 0
        self.depth = 0
        self.known: dict[tuple[Constraint, ...], int] = {}

    def count(
        self, constraints: list[Constraint], terms: int, fixed: dict[int, int] | None = None
    ) -> int:
        """The models over `terms` terms, among which are all that the constraints name."""
        fixed = fixed or {}
        # Branches that are already open get some more work, since they tighten the bound most.
        if self.work > 1.3 * MOST_WORK:
            self.exact = False
            return self._free(terms - len(fixed)) << self.shift * sum(fixed.values()) & self.mask
        left = self._propagate(constraints, fixed)
        if left is None:
            return 0
        total = 1 << self.shift * sum(fixed.values())
        terms -= len(fixed)
        for part, size in _parts(left):
            total = total * self._count_part(part, size) & self.mask
            terms -= size
        return total * self._free(terms) & self.mask

    def _free(self, terms: int) -> int:
        if not self.shift:
            return 1 << terms
        counts = _binomials(terms, 0, int(self.most))
        packed = b"".join(count.to_bytes(self.shift // 8, "little") for count in counts)
        self.work += len(packed) // 100
        return int.from_bytes(packed, "little")

    def _count_part(self, part: tuple[Constraint, ...], terms: int) -> int:
        if part in self.known:
            return self.known[part]
        total = self._count_row(part[0]) if len(part) == 1 else None
        if total is None and (self.work > MOST_WORK or self.depth > _DEPTH):
            self.exact = False
            return self._free(terms)
        if total is None:
            uses = Counter(term for members, *_ in part for term in members)
            most = max(uses.values())
            busiest = sorted(term for term, count in uses.items() if count == most)
            # In a chain, the middle term splits it in two.
            term = busiest[len(busiest) // 2 if most == 2 else 0]
            self.depth += 1
            total = sum(self.count(list(part), terms, {term: value}) for value in (0, 1))
            self.depth -= 1
        self.known[part] = total
        return total

    def _count_row(self, row: Constraint) -> int | None:
        """Count the models under a lone row, from the sums that its weights can reach."""
        _, weights, lower, upper = row
        rebate = sum(weight for weight in weights if weight < 0)
        sums = {0: 1}
        for weight, terms in Counter(weights).items():
            longest = min(terms, self.most, (upper - rebate) // weight if weight > 0 else terms)
            ways = list(_binomials(terms, 0, int(longest)))
            self.work += len(sums) * len(ways) * (1 + self.mask.bit_length() // 3000) // 2
            if self.work > MOST_WORK and len(sums) > 1:
                return None
            reached: dict[int, int] = defaultdict(int)
            for before, count in sums.items():
                for taken, way in enumerate(ways):
                    if weight > 0 and before + taken * weight + rebate > upper:
                        break
                    if more := count * way << self.shift * taken & self.mask:
                        reached[before + taken * weight] += more
            sums = reached
        return sum(count for reach, count in sums.items() if lower <= reach <= upper)

    def _propagate(self, rows: list[Constraint], fixed: dict[int, int]) -> list[Constraint] | None:
        """The rows that still bind given `fixed`, to which this adds. None if one is broken."""
        while True:
            before, left = len(fixed), []
            for members, weights, lower, upper in rows:
                self.work += len(members) + 2
                if not fixed.keys().isdisjoint(members):
                    pairs = list(zip(members, weights, strict=True))
                    spent = sum(weight for term, weight in pairs if fixed.get(term))
                    members = tuple(term for term in members if term not in fixed)
                    weights = tuple(weight for term, weight in pairs if term not in fixed)
                    lower, upper = lower - spent, upper - spent
                least = sum(weight for weight in weights if weight < 0)
                greatest = sum(weights) - least
                if least > upper or greatest < lower:
                    return None
                if least >= lower and greatest <= upper:
                    continue
                for term, weight in zip(members, weights, strict=True):
                    if least + abs(weight) > upper:
                        fixed[term] = int(weight < 0)
                    elif greatest - abs(weight) < lower:
                        fixed[term] = int(weight > 0)
                left.append((members, weights, max(lower, least), min(upper, greatest)))
            if len(fixed) == before:
                return left
            # Going back the other way lets a chain of consequences run in either direction.
            rows = left[::-1]


def _parts(rows: Iterable[Constraint]) -> Iterator[tuple[tuple[Constraint, ...], int]]:
    """Groups of rows that share no term, renumbered so that like ones are equal, with sizes."""
    leaders: dict[int, int] = {}

    def leader(term: int) -> int:
        while (above := leaders.setdefault(term, term)) != term:
            leaders[term] = term = leaders[above]
        return term

    rows = list(rows)
    for members, *_ in rows:
        for term in members[1:]:
            leaders[leader(term)] = leader(members[0])
    groups = defaultdict(list)
    for row in rows:
        groups[leader(row[0][0])].append(row)
    for group in groups.values():
        number = {t: n for n, t in enumerate(sorted({t for row in group for t in row[0]}))}
        renumbered = {(tuple(map(number.__getitem__, row[0])), *row[1:]) for row in group}
        yield tuple(sorted(renumbered)), len(number)
