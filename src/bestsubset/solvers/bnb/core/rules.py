"""What the rules say about a node's free terms."""

from bestsubset.compiling.kernels import kernel
from bestsubset.solvers.bnb.core.node import FREE, IN, OUT, Node, Tree


@kernel
def propagate(tree: Tree, node: Node, terms_left: int) -> bool:
    """Give verdicts on the free terms, of which `terms_left` can join; False if infeasible."""
    for t in range(tree.term_count):
        tree.verdict[tree.local_terms[t]] = OUT
    for t in range(tree.free_terms):
        tree.verdict[tree.free[t]] = FREE
    for s in range(node.size):
        tree.verdict[tree.chosen[s]] = IN
    tree.work += 4 * tree.rule_starts[tree.rules]
    for rule in range(tree.rules):
        terms_left = _propagate_rule(tree, rule, terms_left)
        if terms_left < 0:
            return False
    return True


@kernel
def has_verdicts(tree: Tree) -> bool:
    """Whether some free term has to be in, or out."""
    for t in range(tree.free_terms):  # noqa: SIM110  (kernels take no generators)
        if tree.verdict[tree.free[t]] != FREE:
            return True
    return False


@kernel
def _propagate_rule(tree: Tree, rule: int, terms_left: int) -> int:
    """Apply Σ values × z ≤ limit. Returns the terms left, negative if it cannot hold."""
    slack, relief, steepest = tree.rule_limits[rule], 0.0, 0.0
    start, end = tree.rule_starts[rule], tree.rule_starts[rule + 1]
    for k in range(start, end):
        value, verdict = tree.rule_values[k], tree.verdict[tree.rule_terms[k]]
        if verdict == IN:
            slack -= value
        elif verdict == FREE and value < 0:
            relief -= value
            steepest = max(steepest, -value)
    if slack + min(relief, terms_left * steepest) < 0:
        return -1
    # A term that joins without helping still uses up one of the terms left.
    room = slack + min(relief, max(terms_left - 1, 0) * steepest)
    for k in range(start, end):
        value, term = tree.rule_values[k], tree.rule_terms[k]
        if tree.verdict[term] == FREE:
            if value > 0 and value > room:
                tree.verdict[term] = OUT
            elif slack + relief + value < 0:
                tree.verdict[term] = IN
                terms_left -= 1
    return terms_left
