"""The passes over the rows that Cox's and the conditional likelihood need.

Both likelihoods are made of choices between two sets of rows, with the chance π for one of them.
The covariance of a union is that of its parts, plus π(1 − π) times the square of the difference of
their means. So with one such *contrast* z for each choice, the information is Σ weight × zz′ and
the gradient is Σ score × z: a least-squares problem in which nothing cancels. Only chances and
logarithms are kept, so no linear predictor is too large.
"""

import math

import numpy as np

from bestsubset.compiling import Compiled
from bestsubset.compiling.kernels import kernel
from bestsubset.linalg.observations import Flags, Floats, Ints


@kernel
def _choice(log_odds: float) -> tuple[float, float, float]:
    """π, 1 − π, and −ln of the larger."""
    odds = math.exp(-abs(log_odds))
    larger = 1 / (1 + odds)
    if log_odds > 0:
        return larger, odds * larger, math.log1p(odds)
    return odds * larger, larger, math.log1p(odds)


def _expand_risk_sets(
    predictor: Floats,
    rows: Ints,
    row_weights: Floats,
    starts: Ints,
    events: Ints,
    opens: Flags,
    log_weights: Floats,
    emphasis: Floats,
    by_place: Floats,
    by_block: Floats,
) -> float:
    """Cox's deviance with Efron's ties. Fills the arrays that `cox.py` names.

    The first place of a block has the choice between the block and the rest of its risk set. Each
    other place has that between its row and the block's earlier rows. `emphasis` multiplies each
    block's part in the weights and the scores.
    """
    shares, rests, weights, scores = by_place[0], by_place[1], by_place[2], by_place[3]
    expected, taken, spreads, log_hazards = by_place[4], by_block[0], by_block[1], by_block[2]
    deviance, log_rest = 0.0, -math.inf
    for block in range(len(events)):
        first, base = starts[block], predictor[rows[starts[block]]]
        log_block, total, linear = log_weights[first], row_weights[first], 0.0
        for place in range(first + 1, starts[block + 1]):
            own = predictor[rows[place]] - base
            log_risk = own + log_weights[place]
            shares[place], rests[place], cost = _choice(log_risk - log_block)
            log_block = max(log_block, log_risk) + cost
            total += row_weights[place]
            linear += row_weights[place] * own
            scores[place] = emphasis[block] * (row_weights[place] - total * shares[place])
        if starts[block + 1] > first + 1:
            deviance += max(total * (log_block - math.log(total)) - linear, 0.0)
        log_block += base
        if opens[block]:
            log_rest = -math.inf
        log_odds = log_block - log_rest
        share, rest, cost = _choice(log_odds)
        shares[first], rests[first], log_rest = share, rest, max(log_rest, log_block) + cost
        inside, outside, spread, hazard = 0.0, 0.0, 0.0, 0.0
        for gone in range(events[block]):
            # After each of the tied events, all of them are taken to be that much less at risk.
            left, each, odds_left = 1 - gone / events[block], total / events[block], log_odds
            if gone:
                odds_left += math.log(left)
                share, rest, cost = _choice(odds_left)
            deviance += each * (cost + max(-odds_left, 0.0))
            inside, outside = inside + each * share, outside + each * rest
            spread += each * share * rest
            hazard += each / (left * shares[first] + rests[first])
        scores[first] = emphasis[block] * outside
        taken[block], spreads[block] = emphasis[block] * inside, emphasis[block] * spread
        log_hazards[block] = math.log(hazard) - log_rest if events[block] else -math.inf

    arriving = 0.0  # how many of the earlier events are expected in this block's risk set
    for block in range(len(events) - 1, -1, -1):
        first = starts[block]
        weights[first] = arriving * shares[first] * rests[first] + spreads[block]
        inside = arriving * shares[first] + taken[block]
        arriving = arriving * rests[first] + scores[first]  # 0 at the end of a stratum
        for place in range(starts[block + 1] - 1, first, -1):
            expected[place] = inside * shares[place]
            weights[place] = expected[place] * rests[place]
            inside *= rests[place]
        expected[first] = inside
    return 2 * deviance


def _contrast_risk_sets(
    design: Floats, rows: Ints, starts: Ints, opens: Flags, shares: Floats, contrasts: Floats
) -> None:
    width = design.shape[1]
    block_mean, rest_mean = np.zeros(width), np.zeros(width)
    for block in range(len(opens)):
        first = starts[block]
        row = rows[first]
        for column in range(width):
            block_mean[column] = design[row, column]
        for place in range(first + 1, starts[block + 1]):
            row, share = rows[place], shares[place]
            for column in range(width):
                contrast = design[row, column] - block_mean[column]
                contrasts[place, column] = contrast
                block_mean[column] += share * contrast
        share, carried = shares[first], 0.0 if opens[block] else 1.0
        for column in range(width):
            contrast = block_mean[column] - carried * rest_mean[column]
            contrasts[first, column] = contrast
            rest_mean[column] = carried * rest_mean[column] + share * contrast


def _score_residuals(
    values: Floats,
    contrasts: Floats,
    row_weights: Floats,
    starts: Ints,
    events: Ints,
    opens: Flags,
    by_place: Floats,
    by_block: Floats,
    residuals: Floats,
) -> None:
    """For one column, by place: each row's own event, less its part in every risk set.

    Both are measured from the risk sets' means (Lin and Wei 1989).
    """
    shares, rests, scores, expected = by_place[0], by_place[1], by_place[3], by_place[4]
    taken, spreads = by_block[0], by_block[1]
    rest_means, mean = np.empty(len(events)), 0.0
    for block in range(len(events)):
        rest_means[block] = 0.0 if opens[block] else mean
        mean = rest_means[block] + shares[starts[block]] * contrasts[starts[block]]
    arriving = 0.0  # the earlier risk sets' means, each times the events that it sends here
    for block in range(len(events) - 1, -1, -1):
        first = starts[block]
        contrast, rest_mean = contrasts[first], rest_means[block]
        inside = arriving * shares[first] + taken[block] * rest_mean
        inside += (taken[block] - spreads[block]) * contrast
        arriving = arriving * rests[first] + scores[first] * rest_mean + spreads[block] * contrast
        for place in range(starts[block + 1] - 1, first - 1, -1):
            own = inside * shares[place] if place > first else inside
            inside *= rests[place]
            residuals[place] = own - expected[place] * values[place]
            if events[block]:
                mean = rest_mean + contrast * taken[block] / (taken[block] + scores[first])
                residuals[place] += row_weights[place] * (values[place] - mean)


def _expand_matched_sets(
    predictor: Floats,
    rows: Ints,
    starts: Ints,
    cases: Ints,
    first_states: Ints,
    by_state: Floats,
    expected: Floats,
) -> float:
    """The exact conditional deviance, by the recursion of Gail, Lubin and Rubinstein (1981).

    State (a, b) is that the first a + b rows of a set hold a cases and b controls. Its choice is
    whether the last of those rows is a case. Each set lists its controls first.
    """
    shares, rests, weights, scores = by_state[0], by_state[1], by_state[2], by_state[3]
    deviance, work = 0.0, np.empty(len(rows) + 1)
    for each in range(len(cases)):
        first, controls = starts[each], starts[each + 1] - starts[each] - cases[each]
        state = first_states[each]
        work[: controls + 1] = (
            0.0  # by b: ln Σ exp(the cases' predictors) over all ways to get there
        )
        for a in range(1, cases[each] + 1):
            work[0] += predictor[rows[first + a - 1]]
            for b in range(1, controls + 1):
                as_case, as_control = work[b] + predictor[rows[first + a + b - 1]], work[b - 1]
                shares[state], rests[state], cost = _choice(as_case - as_control)
                work[b], scores[state] = max(as_case, as_control) + cost, 0.0
                if b == controls:
                    scores[state] = rests[state]
                    deviance += cost + max(as_control - as_case, 0.0)
                state += 1
        work[:controls] = 0.0  # by b: the chance of passing through the state
        work[controls] = 1.0
        for a in range(cases[each], 0, -1):
            for b in range(controls, 0, -1):
                state -= 1
                work[b - 1] += work[b] * rests[state]
                work[b] *= shares[state]
                weights[state] = work[b] * rests[state]
                expected[rows[first + a + b - 1]] += work[b]
            expected[rows[first + a - 1]] += work[0]
    return 2 * deviance


def _contrast_matched_sets(
    design: Floats, rows: Ints, starts: Ints, cases: Ints, shares: Floats, contrasts: Floats
) -> None:
    width, state, largest = design.shape[1], 0, 0
    for each in range(len(cases)):
        largest = max(largest, starts[each + 1] - starts[each])
    sums = np.empty((largest, width))  # by b: the expected sum of the cases' columns
    for each in range(len(cases)):
        first, controls = starts[each], starts[each + 1] - starts[each] - cases[each]
        sums[: controls + 1] = 0.0
        for a in range(1, cases[each] + 1):
            for column in range(width):
                sums[0, column] += design[rows[first + a - 1], column]
            for b in range(1, controls + 1):
                row, share = rows[first + a + b - 1], shares[state]
                for column in range(width):
                    contrast = design[row, column] + sums[b, column] - sums[b - 1, column]
                    contrasts[state, column] = contrast
                    sums[b, column] = sums[b - 1, column] + share * contrast
                state += 1


@kernel
def _weight_up_to(tree: Floats, rank: int) -> float:
    total = 0.0
    while rank > 0:
        total += tree[rank]
        rank -= rank & -rank
    return total


def _count_pairs(
    ranks: Ints, row_weights: Floats, starts: Ints, events: Ints, opens: Flags
) -> tuple[float, float]:
    """The weight of the pairs in which the event has the higher rank, with half of the ties; and
    that of all pairs. Ranks begin at 1, and rise from one stratum to the next.
    """
    tree = np.zeros(len(ranks) + 1)  # Fenwick's
    in_order, pairs, entered, earlier = 0.0, 0.0, 0.0, 0.0
    for block in range(len(events)):
        if opens[block]:
            earlier = entered
        if events[block]:
            for place in range(starts[block], starts[block + 1]):
                both = _weight_up_to(tree, ranks[place] - 1) + _weight_up_to(tree, ranks[place])
                in_order += row_weights[place] * (both / 2 - earlier)
                pairs += row_weights[place] * (entered - earlier)
        for place in range(starts[block], starts[block + 1]):
            entered += row_weights[place]
            rank = ranks[place]
            while rank < len(tree):
                tree[rank] += row_weights[place]
                rank += rank & -rank
    return in_order, pairs


expand_risk_sets = Compiled(
    _expand_risk_sets,
    "f8(f8[::1], intp[::1], f8[::1], intp[::1], intp[::1], b1[::1], f8[::1], f8[::1], f8[:, ::1],"
    " f8[:, ::1])",
)
contrast_risk_sets = Compiled(
    _contrast_risk_sets, "void(f8[:, ::1], intp[::1], intp[::1], b1[::1], f8[::1], f8[:, ::1])"
)
score_residuals = Compiled(
    _score_residuals,
    "void(f8[::1], f8[::1], f8[::1], intp[::1], intp[::1], b1[::1], f8[:, ::1], f8[:, ::1],"
    " f8[::1])",
)
expand_matched_sets = Compiled(
    _expand_matched_sets,
    "f8(f8[::1], intp[::1], intp[::1], intp[::1], intp[::1], f8[:, ::1], f8[::1])",
)
contrast_matched_sets = Compiled(
    _contrast_matched_sets, "void(f8[:, ::1], intp[::1], intp[::1], intp[::1], f8[::1], f8[:, ::1])"
)
count_pairs = Compiled(
    _count_pairs, "UniTuple(f8, 2)(intp[::1], f8[::1], intp[::1], intp[::1], b1[::1])"
)
