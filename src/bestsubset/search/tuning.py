"""The settings that steer a selection and the Pyomo route: their speed, and never a bound.

Those of the built-in search are in `solvers/bnb/tuning.py`.
"""

from dataclasses import dataclass


@dataclass(slots=True)
class Tuning:
    """The settings of the stages and of the Pyomo route.

    Tests change these, so that small problems take the paths of large ones.
    """

    # The stages. These seconds do not grow with the time limit, so that more time repeats what
    # less time did, and then goes on.
    glance_seconds: float = 0.25  # enough for an easy search
    first_stage_seconds: float = 2.5
    small_sizes_seconds: float = 2.5
    box_seconds: float = 2.5
    nearby_seconds: float = 2.0
    small_sizes_seconds_beside_nearby: float = 0.5
    # For a path that was not asked for.
    complete_family_path_terms: int = 15  # up to here it has every size, though each takes refits
    least_extra_seconds: float = 0.05
    most_extra_seconds: float = 1.0
    interrupt_seconds: float = 3.0  # after the first Ctrl-C, from which another one aborts
    dear_full_fit_work: float = 5e8  # rows × columns², past which a family's may be skipped
    first_branch_share: float = 0.5  # of the time; it also gets what the other branch leaves
    late_family_work: float = 1e9  # rows × columns², that a family's path may add once time is up

    # Between two writes of a checkpoint: these seconds, or this many times what the last one took.
    least_save_pause: float = 1.0
    save_pause_per_write: float = 20

    # A Dask cluster.
    connect_seconds: float = 5
    first_worker_seconds: float = 20
    silence_seconds: float = 30  # after which a scheduler or a worker counts as gone

    # `within`.
    first_listed: int = 1500  # models that the first pass holds
    first_batch: int = 32  # models that are refitted together, before their cost is known

    # The Pyomo route: rounds.
    most_strata: int = 600  # about; past this, a stratum takes several counts of columns
    few_cuts: int = 300  # a solver is done with these in about a second
    first_cuts: int = 1500
    cuts_per_round: int = 3000
    # A step of the lower bound may take this share of the cuts at the cutoff, and for each second
    # of those cuts this many seconds: fewer once they seem to be enough for a proof.
    step_share_of_cuts: float = 0.2
    step_seconds: float = 1.0
    step_seconds_near_proof: float = 0.15
    separate_process_entries: float = 50_000  # a larger model is solved in a process of its own
    very_wide_work: float = 2e7  # rows² × columns, past which a matrix is seldom decomposed

    # Walks in search of a model to cut off, counted in swaps.
    walk_steps: int = 30
    walk_patience: int = 100  # without a new model
    walk_patience_per_cut: int = 25

    # Cuts.
    cheap_cover_work: float = 5e6  # rows × columns², up to which many covers are tried
    affordable_cover_work: float = 4e8
    few_cover_columns: int = 100
    triple_lifting_columns: int = 250  # up to here, a cover is lifted over triples of columns
    dense_cut_terms: int = 150  # with more, most terms of a gradient cut get one weight
    leading_cut_terms: int = 15  # but these keep their own
    dual_steps: int = 30  # in the fit of a set of terms
    dual_columns: int = 200  # that such a set may grow by


TUNING = Tuning()
