"""The settings that steer the search. They decide its speed and its path, and never a bound."""

from dataclasses import dataclass


@dataclass(slots=True)
class Tuning:
    """The settings that steer the built-in search.

    Tests change these, so that small problems take the paths of large ones.
    """

    # The run.
    floor_seconds: float = 1.0  # a search that lasts this long solves its root's relaxation
    first_estimate_seconds: float = 3.0  # then the work left is estimated; again at twice that, ...
    sampling_seconds: float = 0.6  # for one such estimate
    quiet_seconds: float = 1.5  # in which the heuristics find nothing, before they are given up
    save_seconds: float = 10.0  # between checkpoints
    report_seconds: float = 0.1  # between reports of progress

    # Threads.
    single_thread_seconds: float = 0.004  # an easy search is over before a thread would pay
    slice_work: float = 2e6  # between returns to Python: about a millisecond
    work_per_start: float = 4  # a long run drives an engine this many times as long as its set-up

    # A cluster.
    local_seconds: float = 0.1  # an easy search is over before its data could be sent
    worker_poll_seconds: float = 0.05
    splitting_task_seconds: float = 0.05  # while there are too few subtrees for the workers
    shortest_task_seconds: float = 0.25
    longest_task_seconds: float = 4.0
    task_share_of_age: float = 0.15  # a search that has run long is not likely to end soon

    uses_kernels: bool = True  # otherwise the generic engine takes every subtree

    # Which least-squares engine takes a subtree.
    narrow_columns: int = 200  # up to here a node can afford cross-products of its own
    dense_columns: int = 4500  # and up to here it gets them if nothing else works
    wide_term_columns: int = 200  # a wider term is branched on at once
    scanned_terms: int = 3  # this many more terms can be found by a scan
    weak_bound_share: float = 0.5  # of the cutoff: a ridge that proves less is no use
    # The work before a node is started afresh, as a multiple of what that costs.
    renewal_patience: float = 8.0  # with a new D
    restart_patience: float = 2.0  # with fewer columns

    # Splitting.
    screened_columns: int = 1000  # from here, the last two terms are found by matrix products
    screen_block: int = 1024  # columns that are paired with all others in one step
    least_screen_block: int = 32
    most_terms_in_groups: int = 3  # still to choose, in a subtree that is cut into groups

    # The dense engine.
    dense_patience: float = 8.0  # as `renewal_patience`
    arena_length: int = 1 << 25
    most_guesses: int = 1024  # models that may lower its cutoffs before any is fitted
    guess_margin: float = 1e-8  # a guessed cutoff is this share above the model's RSS

    # The sparse engine.
    whole_set_columns: int = 256  # this many all join the working set at once
    admitted_terms: int = 24  # join together, since one pass over the data serves them all
    most_slots: int = 2000  # columns in the working set
    least_row_cells: int = 1 << 23  # memory that its rows of cross-products may always take
    largest_matrix: int = 6000  # columns for which all cross-products are computed
    whole_set_work: float = 0.25  # for each product in all cross-products, before scans get them
    scan_share: float = 0.3  # of a scan's cost: the work on a node before it is scanned
    diagonal_block: int = 64  # columns whose changes to D reach the inverse in one product

    # Logistic and Poisson models.
    widest_glm_node: int = 250  # columns in a node that is bounded by the fit of all its terms
    # The perspective bound without ridge is tried on a subtree with:
    perspective_terms: int = 30  # at least so many free terms,
    perspective_rows: float = 4.0  # so many rows for each column,
    perspective_radius: float = 25.0  # and a typical row that can move this far at most.
    # Its first gap has to be under this share of that of the fit of all terms.
    perspective_gap_share: float = 0.65
    kept_perspective_terms: int = 10  # it is then kept while so many terms are free
    minorant_terms: int = 30  # with more, a tall table is bounded by a sum of squares
    absorbed_minorant_terms: int = 6  # the same with an absorbed factor, whose refits are slow


TUNING = Tuning()
