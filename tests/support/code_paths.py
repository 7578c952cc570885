"""Shows which parts of the built-in search ran, so that a test of one cannot pass without it."""

import threading
from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np

from bestsubset.linalg import standard_form
from bestsubset.solvers import dispatch
from bestsubset.solvers.bnb import division, engines, scheduler, stack, state, worker
from bestsubset.solvers.bnb.descent import diagonal, engine, projection
from bestsubset.solvers.bnb.likelihood import minorant, refitting

SHORT_SLICES = ((stack, "_SLICE", 1.0),)
SHARING = (*SHORT_SLICES, (scheduler, "_ALONE_SECONDS", 0.0))
EAGER_RENEWAL = ((worker, "_PATIENCE", 0.0),)
SMALL_ARENA = ((worker, "_ARENA_LENGTH", 0),)
SINGLE_PRECISION = ((standard_form, "_SINGLE_PRECISION_CELLS", 0),)
# Small problems are treated as large ones.
DESCENT = ((engines, "_NARROW", 1), (engines, "_SCANNED_PLACES", 0), (engines, "_WEAK_BOUND", 1e-9))
RENEWING = (
    *DESCENT,
    (engines, "_RENEWAL", 0.0),
    (engines, "_RESTART", 0.0),
    (diagonal, "_BLOCK", 3),
)
WORKING_SET = (
    *DESCENT,
    (engine, "_FEW_COLUMNS", 0),
    (engine, "_BATCH", 1),
    (projection, "_LARGEST_MATRIX", 0),
    (engine, "_MOST_SLOTS", 0),
)
FROM_THE_DATA = (*WORKING_SET, (engine, "_MOST_SLOTS", 8), (engine, "_LEAST_CELLS", 0))
SCREENING = ((engines, "_SCREENED", 2), (division, "_BLOCK", 4), (division, "_LEAST_BLOCK", 2))


def matrices(searcher, depth):
    """G and D, at one node of a worker's stack."""
    node, vectors = searcher._header(depth), searcher._vectors(depth)
    count, stride = node["columns"], node["stride"]
    start = searcher._arrays["offsets"][depth] + state.HEADER_LENGTH + searcher._tree["sizes"]
    memory = searcher._arrays["arena"][start + state.VECTORS * stride :]
    part = np.diag(vectors["diagonal"])
    for label in set(vectors["group"][vectors["group"] > 0]):
        members = vectors["group"] == label
        pull = np.where(members, vectors["diagonal"] * vectors["direction"], 0.0)
        total = vectors["anchor"][members][0] + pull[members] @ vectors["direction"][members]
        part -= np.outer(pull, pull / total)
    return memory[: count * stride].reshape(count, stride)[:, :count], part


def lowest_eigenvalue(searcher, depth):
    return np.linalg.eigvalsh(np.subtract(*matrices(searcher, depth)))[0]


@contextmanager
def watching(settings=()):
    """Yields the set of paths seen so far. `settings` has (module, constant, value) to patch."""
    seen, caller = set(), threading.current_thread()
    paths = [
        (worker.Worker, "_explore", "a full arena", lambda event, *_: event == state.NO_ROOM),
        (
            stack.Stack,
            "advance",
            "shared work",
            lambda *_: threading.current_thread() is not caller,
        ),
        # A root's coefficients start at 0, and only the relaxation moves them.
        (worker.Worker, "advance", "the perspective bound", _is_relaxed),
        (worker.Worker, "advance", "an exact group", lambda _, self: -1 in _anchor_signs(self)),
        (worker.Worker, "advance", "a near group", lambda _, self: 1 in _anchor_signs(self)),
        (engine.Descent, "_explore", "coordinate descent", None),
        (engine.Descent, "_explore", "a focus", lambda _, self, work: self._focus.fields["slots"]),
        (engine.Descent, "_extend", "a growing working set", None),
        (engine.Descent, "_anchor", "slopes from the data", None),
        (engine.Descent, "_evict", "a full working set", None),
        (diagonal, "_fitted_diagonal", "a fitted diagonal", lambda found, *_: found is not None),
        (dispatch, "solve_branches", "two branches", None),
        (refitting.Refitting, "advance", "refits of absorbed levels", None),
        (minorant, "quadratic_problem", "a sum of squares under the deviance", None),
        (division, "screened", "screening", None),
        (division, "in_groups", "overlapping parts", None),
        (standard_form.StandardForm, "correlate", "single precision", _is_single),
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
            patches.enter_context(mock.patch.object(owner, name, spy(getattr(owner, name), *path)))
        for patch in settings:
            patches.enter_context(mock.patch.object(*patch))
        yield seen


def _is_relaxed(result, self):
    return self._vectors(0)["relaxed"].any()


def _anchor_signs(self):
    for depth in self._open_depths():
        vectors = self._vectors(depth)
        if self._header(depth)["has_diagonal"] and vectors["relaxed"].any():
            yield from np.sign(vectors["anchor"][vectors["group"] > 0])


def _is_single(result, self, vectors):
    return self.stored.dtype == np.float32
