"""The classical procedures, as walks. Each returns the step at which its own rule stops."""

from collections.abc import Callable

from bestsubset.baselines.walk import Levels, Move, Step, Walk
from bestsubset.losses.significance import f_test
from bestsubset.search.problem import TIE, Problem


def settle(walk: Walk, direction: str, lowest: int, highest: int) -> Step:
    """Take worthwhile steps within these sizes, after any that the rules or the sizes demand."""

    def demanded() -> Move | None:
        unmet = not walk.steps[-1].permitted
        if direction == "backward":
            return walk.removal() if walk.size > highest or (unmet and walk.size > lowest) else None
        return walk.addition() if walk.size < lowest or (unmet and walk.size < highest) else None

    def worthwhile() -> Move | None:
        moves = [
            walk.removal() if direction != "forward" and walk.size > lowest else None,
            walk.addition() if direction != "backward" and walk.size < highest else None,
        ]
        good = [move for move in moves if move is not None and walk.is_worthwhile(move)]
        if isinstance(walk.judge, Levels):
            return next(iter(good), None)  # Efroymson's order: removals come first
        return min(good, key=lambda move: walk.score(move.step), default=None)

    walk.take_while(demanded)
    if walk.steps[-1].permitted:
        walk.take_while(worthwhile)
    return walk.steps[-1]


def run_on(walk: Walk, direction: str, lowest: int, highest: int) -> None:
    """Go on to the last size in this direction, worthwhile or not.

    Two-way selection also drops a term whenever that beats every model it has seen of that size.
    """
    if direction == "backward":
        walk.take_while(lambda: walk.removal() if walk.size > lowest else None)
        return

    def better_removal() -> Move | None:
        move = walk.removal()
        if move is None or not move.step.permitted:
            return None
        rival = walk.best_by_size().get(walk.size - 1)
        better = rival is not None and walk.score(move.step) < walk.score(rival) * (1 - TIE)
        return move if better else None

    while walk.size < highest and (move := walk.addition()) is not None:
        walk.take(move)
        if direction == "both":
            walk.take_while(better_removal)


def top_down(problem: Problem, level: float) -> Walk:
    """Keep the terms that are significant among all; if none is, the best that is so alone."""
    alpha, forced = 1 - level, set(problem.rules.forced.tolist())
    walk = Walk(problem, Levels(alpha, alpha), full=True)
    # Terms that stand in for each other have no test, and would all be lost.
    walk.take_while(_redundant(walk))
    full, costs = walk.steps[-1], walk.fit.costs()
    for term, loss, rank in zip(full.support, costs.loss, costs.rank, strict=True):
        rss = full.rss + loss * problem.data.total
        test = f_test(rss, full.rank - rank, full.rss, full.rank, problem.data)
        if term not in forced and not test.p < alpha:
            move = walk.dropping(term)
            walk.take(Move(move.fit, move.step._replace(test=test)))
    if walk.size == len(forced) and (alone := walk.addition()) is not None:
        assert alone.step.test is not None
        if alone.step.test.p < alpha:
            walk.take(alone)
    return walk


def _redundant(walk: Walk) -> Callable[[], Move | None]:
    def propose() -> Move | None:
        ranks, forced = walk.fit.costs().rank, walk.problem.rules.forced
        spare = [term for term in walk.fit.terms[ranks == 0].tolist() if term not in forced]
        return walk.dropping(spare[-1]) if spare else None

    return propose
