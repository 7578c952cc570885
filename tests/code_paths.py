"""Shows which parts of the built-in search ran, so that a test of one cannot pass without it."""

import threading
from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np

from bestsubset.linalg import standard_form
from bestsubset.solvers.bnb import scheduler, tree, wide, worker

SHORT_SLICES = ((worker, "_SLICE", 1.0),)
SHARING = (*SHORT_SLICES, (scheduler, "_ALONE_SECONDS", 0.0))
SMALL_ARENA = ((worker, "_ARENA_LENGTH", 0),)
SINGLE_PRECISION = ((standard_form, "_SINGLE_PRECISION_CELLS", 0),)


@contextmanager
def watching(settings=()):
    """Yields the set of paths seen so far. `settings` has (module, constant, value) to patch."""
    seen, caller = set(), threading.current_thread()
    advance, run, divide = worker.Worker.advance, worker.run, wide.Wide.divide
    correlate = standard_form.StandardForm.correlate

    def watched_run(address, work):
        event = run(address, work)
        if event == tree.NO_ROOM:
            seen.add("a full arena")
        return event

    def watched_advance(self):
        more = advance(self)
        if threading.current_thread() is not caller:
            seen.add("shared work")
        # A root's coefficients start at 0, and only the relaxation moves them.
        if self._node(0)[1]["relaxed"].any():
            seen.add("the perspective bound")
        return more

    def watched_divide(self, task):
        seen.add("the wide search")
        return divide(self, task)

    def watched_correlate(self, vectors):
        if self._stored.dtype == np.float32:
            seen.add("single precision")
        return correlate(self, vectors)

    spies = [
        (worker, "run", watched_run),
        (worker.Worker, "advance", watched_advance),
        (wide.Wide, "divide", watched_divide),
        (standard_form.StandardForm, "correlate", watched_correlate),
    ]
    with ExitStack() as stack:
        for patch in (*spies, *settings):
            stack.enter_context(mock.patch.object(*patch))
        yield seen
