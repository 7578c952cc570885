"""Solvers that are called as a library, on arrays.

A library cannot be stopped in its presolve or its first linear program. On a large model those
take minutes, so such a model is solved in a process of its own.
"""

import os
import pickle
import sys
import threading
from abc import abstractmethod
from contextlib import suppress
from functools import partial

from pyomo.core import ConcreteModel

from bestsubset.errors import SolverError
from bestsubset.formulations.flat import Flat, flatten
from bestsubset.search.deadline import Deadline
from bestsubset.solvers.mip.adapter import Adapter, Answer

_LARGE = 50_000  # entries; the first steps then take longer than a process takes to start


class Library(Adapter):
    @abstractmethod
    def solve(self, flat: Flat, cutoff: float, deadline: Deadline) -> Answer: ...

    def optimize(self, model: ConcreteModel, cutoff: float, deadline: Deadline) -> Answer:
        flat = flatten(model)
        solve = self._solve_apart if flat.matrix.nnz > _LARGE else self.solve
        return solve(flat, cutoff, deadline)

    def _solve_apart(self, flat: Flat, cutoff: float, deadline: Deadline) -> Answer:
        """The other process sends bounds, then its answer. The end of its input stops it."""
        command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        with (
            suppress(BrokenPipeError, EOFError, pickle.UnpicklingError),
            self.started(command, env=environment, start_new_session=True) as process,
        ):
            pickle.dump((type(self), self.options, flat, cutoff, deadline.end), process.stdin)
            process.stdin.flush()
            while not isinstance(message := pickle.load(process.stdout), Answer):
                if isinstance(message, Exception):
                    raise message
                self.bound = message
                if self.cancelled.is_set():
                    process.stdin.close()
            return message
        if self.cancelled.is_set():
            return Answer("stopped", self.bound)
        raise SolverError(
            f"The process of the solver {self.options.solver} ended without an answer. "
            "It may have run out of memory."
        )


def serve() -> None:
    """The other process."""
    channel = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a solver's log must stay out of the channel

    def send(message: object) -> None:
        pickle.dump(message, channel)
        channel.flush()

    def wait_for_the_end() -> None:
        sys.stdin.buffer.read()
        deadline.interrupted.set()

    try:
        kind, options, flat, cutoff, end = pickle.load(sys.stdin.buffer)
        solver, deadline = kind(options), Deadline(end)
        threading.Thread(target=wait_for_the_end, daemon=True).start()
        send(solver.watched(partial(solver.solve, flat, cutoff, deadline), deadline, send))
    except Exception as error:
        send(error)
    finally:
        os._exit(0)  # the solver's thread may still be running
