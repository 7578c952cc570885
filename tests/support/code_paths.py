"""Shows which parts of the built-in search ran, so that a test of one cannot pass without it."""

import threading
from contextlib import ExitStack, contextmanager
from functools import partial
from unittest import mock

import numpy as np

from bestsubset.linalg import standard_form
from bestsubset.presolve import covers
from bestsubset.solvers import dispatch
from bestsubset.solvers.bnb import generic, splitting
from bestsubset.solvers.bnb.core import stack
from bestsubset.solvers.bnb.core.node import NO_ROOM
from bestsubset.solvers.bnb.dense import engine as dense_engine
from bestsubset.solvers.bnb.dense import guesses
from bestsubset.solvers.bnb.dense.node import HEADER_LENGTH, VECTORS
from bestsubset.solvers.bnb.glm import minorant, perspective
from bestsubset.solvers.bnb.partial import PartialEngine
from bestsubset.solvers.bnb.sparse import diagonal, engine, projection
from bestsubset.solvers.bnb.tuning import TUNING

SHORT_SLICES = ((TUNING, "slice_work", 1.0),)
SHARING = (*SHORT_SLICES, (TUNING, "single_thread_seconds", 0.0))
EAGER_RENEWAL = ((TUNING, "dense_patience", 0.0),)
SMALL_ARENA = ((TUNING, "arena_length", 0),)
WRONG_GUESSES = ((TUNING, "guess_margin", -0.2),)
FEW_GUESSES = ((TUNING, "most_guesses", 2),)
SINGLE_ROWS = ((standard_form, "_SINGLE_ROWS_CELLS", 0),)
SINGLE_PRECISION = (*SINGLE_ROWS, (standard_form, "_SINGLE_PRECISION_CELLS", 0))
# Small problems are treated as large ones.
DESCENT = (
    (TUNING, "narrow_columns", 1),
    (TUNING, "scanned_terms", 0),
    (TUNING, "weak_bound_share", 1e-9),
)
RENEWING = (
    *DESCENT,
    (TUNING, "renewal_patience", 0.0),
    (TUNING, "restart_patience", 0.0),
    (TUNING, "diagonal_block", 3),
)
WORKING_SET = (
    *DESCENT,
    (TUNING, "whole_set_columns", 0),
    (TUNING, "admitted_terms", 1),
    (TUNING, "largest_matrix", 0),
    (TUNING, "most_slots", 0),
)
FROM_THE_DATA = (*WORKING_SET, (TUNING, "most_slots", 8), (TUNING, "least_row_cells", 0))
_SCAN_SHARE = 1e-9


def _advance_without_patience(self):
    """Scan at every chance, and leave the scans more to do by a rough relaxation."""
    self._work.arrays["scan_patience"][:], self._tree["rounds"] = 0.0, 1
    return stack.Stack.advance(self)


SCANNING = (
    *SHORT_SLICES,
    (TUNING, "scan_share", _SCAN_SHARE),
    (engine.SparseEngine, "advance", _advance_without_patience),
)
ADMITTING_ALL = (
    *WORKING_SET,
    *SCANNING,
    (TUNING, "most_slots", 2000),
    (TUNING, "whole_set_work", 0.0),
)
COUNTING_TERMS = (
    (TUNING, "perspective_terms", 1),
    (TUNING, "perspective_rows", 1),
    (TUNING, "perspective_radius", 1e3),
    (TUNING, "kept_perspective_terms", 1),
    (TUNING, "perspective_gap_share", np.inf),
)
SCREENING = (
    (TUNING, "screened_columns", 2),
    (TUNING, "screen_block", 4),
    (TUNING, "least_screen_block", 2),
)


def matrices(searcher, depth):
    """G and D, at one node of the dense engine's stack."""
    node, vectors = searcher._header(depth), searcher._vectors(depth)
    count, stride = node["columns"], node["stride"]
    start = searcher._arrays["offsets"][depth] + HEADER_LENGTH + searcher._tree["sizes"]
    memory = searcher._arrays["arena"][start + VECTORS * stride :]
    part = np.diag(vectors["diagonal"])
    for label in set(vectors["group"][vectors["group"] > 0]):
        members = vectors["group"] == label
        scaled = np.where(members, vectors["diagonal"] * vectors["direction"], 0.0)
        total = vectors["anchor"][members][0] + scaled[members] @ vectors["direction"][members]
        part -= np.outer(scaled, scaled / total)
    return memory[: count * stride].reshape(count, stride)[:, :count], part


def lowest_eigenvalue(searcher, depth):
    return np.linalg.eigvalsh(np.subtract(*matrices(searcher, depth)))[0]


@contextmanager
def watching(settings=()):
    """Yields the set of paths seen so far. `settings` has (module, constant, value) to patch."""
    seen, caller = set(), threading.current_thread()
    paths = [
        (
            dense_engine.DenseEngine,
            "_explore",
            "a full arena",
            lambda event, *_: event == NO_ROOM,
        ),
        (
            stack.Stack,
            "advance",
            "shared work",
            lambda *_: threading.current_thread() is not caller,
        ),
        # A root's coefficients start at 0, and only the relaxation moves them.
        (dense_engine.DenseEngine, "advance", "the perspective bound", _is_relaxed),
        (
            dense_engine.DenseEngine,
            "advance",
            "an exact group",
            lambda _, self: -1 in _anchor_signs(self),
        ),
        (
            dense_engine.DenseEngine,
            "advance",
            "a near group",
            lambda _, self: 1 in _anchor_signs(self),
        ),
        (guesses.Guesses, "_offer_listed", "guessed cutoffs", None),
        (guesses.Guesses, "confirm", "a guess that failed", lambda have_held, _: not have_held),
        (engine.SparseEngine, "_explore", "coordinate descent", None),
        (
            engine.SparseEngine,
            "_explore",
            "a focus",
            lambda _, self, work: self._focus.fields["slots"],
        ),
        (engine.SparseEngine, "_extend", "a growing working set", None),
        (engine.SparseEngine, "_anchor", "slopes from the data", None),
        (projection.Projection, "correlate", "partial slopes", _is_for_some_columns),
        (engine.SparseEngine, "_admit_all", "the admission of all terms", None),
        (engine.SparseEngine, "_explore", "a scan that cleared pairs", partial(_has_cleared, 2)),
        (engine.SparseEngine, "_explore", "a scan that cleared triples", partial(_has_cleared, 3)),
        (engine.SparseEngine, "_evict", "a full working set", None),
        (diagonal, "_fitted_diagonal", "a fitted diagonal", lambda found, *_: found is not None),
        (dispatch, "solve_branches", "two branches", None),
        (PartialEngine, "_solve", "the bound for a partial likelihood", None),
        (generic.GenericEngine, "advance", "the generic engine", None),
        (perspective, "rises", "a count of terms without ridge", _counts_terms),
        (perspective, "rises", "an exact group in a count", _has_exact_group),
        (perspective, "rises", "a near group in a count", _has_near_group),
        (perspective, "node_design", "unclear columns in a count", _is_unclear),
        (perspective, "node_design", "a dependence in a count", _has_dependence),
        (perspective, "node_design", "separated rows in a count", _leaves_rows_out),
        (minorant, "quadratic_problem", "a sum of squares under the deviance", None),
        (splitting, "screened", "screening", None),
        (splitting, "in_groups", "overlapping parts", None),
        (standard_form.StandardForm, "correlate", "single precision", _is_single),
        (standard_form.StandardForm, "cross_rows", "single-precision rows", _are_single),
        (covers.Covers, "cut", "a tilted cover", _is_tilted),
    ]

    def spy(function, path, condition):
        def watched(*arguments):
            result = function(*arguments)
            if condition is None or condition(result, *arguments):
                seen.add(path)
            return result

        return watched

    with ExitStack() as patches:
        for owner, name, *path in paths:
            patches.enter_context(mock.patch.object(owner, name, spy(_own(owner, name), *path)))
        for patch in settings:
            patches.enter_context(mock.patch.object(*patch))
        yield seen


def _own(owner, name):
    """An inherited method is looked up at each call, so that a later patch of its class acts."""
    if name in vars(owner):
        return getattr(owner, name)
    return lambda self, *arguments: getattr(super(owner, self), name)(*arguments)


def _is_relaxed(result, self):
    return self._vectors(0)["relaxed"].any()


def _anchor_signs(self):
    for depth in self._open_depths():
        vectors = self._vectors(depth)
        if self._header(depth)["has_diagonal"] and vectors["relaxed"].any():
            yield from np.sign(vectors["anchor"][vectors["group"] > 0])


def _is_single(result, self, vectors):
    return self.stored.dtype == np.float32


def _are_single(rows, *_):
    return rows.dtype == np.float32


def _is_for_some_columns(products, self, vectors, indices=None):
    return indices is not None and len(indices)


def _has_cleared(terms, _, self, work):
    """Under `SCANNING`, only a scan that clears a size leaves a tiny patience."""
    return 0 < self._work.arrays["scan_patience"][terms] < 1e4 * _SCAN_SHARE


def _is_tilted(weights, self, model, *_):
    return self._tilt is not None and weights is not None and weights[model].sum() < 1


def _counts_terms(_, found, charge, *others):
    return charge.matrix.any()


def _has_exact_group(_, found, charge, widths, weights, groups):
    return len(groups)


def _has_near_group(_, found, charge, widths, weights, groups):
    return charge.is_grouped.sum() > np.count_nonzero(groups)


def _is_unclear(design, *_):
    return isinstance(design, perspective.Unclear)


def _has_dependence(design, *_):
    return not _is_unclear(design) and len(design.dependences.parts) > len(design.groups)


def _leaves_rows_out(design, *_):
    return not _is_unclear(design) and not design.rows.all()
