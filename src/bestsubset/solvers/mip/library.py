"""Solvers that are called as a library, on a Pyomo model that has been turned into arrays.

Pyomo's own solver interfaces take over the process's output, and lose the incumbent at Ctrl-C.
Arrays can go straight to a solver's library, from any thread.

A library cannot be stopped in its presolve or its first linear program. On a large model those
take minutes, so such a model is solved in a process of its own.
"""

import os
import pickle
import subprocess
import sys
import threading
from abc import abstractmethod
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from pyomo.core import ConcreteModel, Constraint, SOSConstraint, Var
from pyomo.repn import generate_standard_repn
from scipy import sparse

from bestsubset.errors import SolverError
from bestsubset.linalg.linear_program import Limits
from bestsubset.linalg.observations import Flags, Floats
from bestsubset.search.deadline import Deadline
from bestsubset.search.tuning import TUNING
from bestsubset.solvers.mip.adapter import Adapter, Answer

Products = list[tuple[float, int, int]]  # weight × x[i] × x[j]
# Only this process should get Ctrl-C. The first keyword is for POSIX, and the second for Windows.
_WITHOUT_CTRL_C = {
    "start_new_session": True,
    "creationflags": getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
}


class Flat(NamedTuple):
    """Minimise constant + costs @ x + products."""

    indicators: int  # they are the first variables
    columns: Limits
    integer: Flags
    matrix: sparse.csr_array
    rows: Limits
    constant: float
    costs: Floats
    products: Products
    cones: list[Products]  # each sum is at most 0
    sets: list[list[int]]  # at most one variable of each is not 0


def flatten(model: ConcreteModel) -> Flat:
    variables = list(model.component_data_objects(Var))
    column_of = {id(variable): index for index, variable in enumerate(variables)}

    def products(form: Any) -> Products:
        pairs = zip(form.quadratic_coefs, form.quadratic_vars, strict=True)
        return [(weight, column_of[id(a)], column_of[id(b)]) for weight, (a, b) in pairs]

    values, indices, starts, limits, cones = [], [], [0], [], []
    for row in model.component_data_objects(Constraint, active=True):
        lower, body, upper = row.to_bounded_expression(evaluate_bounds=True)
        form = _polynomial(body, row)
        lower, upper = (None if side is None else side - form.constant for side in (lower, upper))
        if form.quadratic_vars:
            if form.linear_vars or lower is not None or upper != 0:
                raise SolverError(f"{row.name} is quadratic, but is not a sum of products ≤ 0.")
            cones.append(products(form))
            continue
        values.extend(form.linear_coefs)
        indices.extend([column_of[id(variable)] for variable in form.linear_vars])
        starts.append(len(values))
        limits.append((lower, upper))

    goal = _polynomial(model.objective.expr, model.objective)
    costs = np.zeros(len(variables))
    costs[[column_of[id(variable)] for variable in goal.linear_vars]] = goal.linear_coefs
    return Flat(
        indicators=len(model.z),
        columns=_limits([variable.bounds for variable in variables]),
        integer=np.array([variable.is_integer() for variable in variables]),
        matrix=sparse.csr_array((values, indices, starts), (len(limits), len(variables)), float),
        rows=_limits(limits),
        constant=goal.constant,
        costs=costs,
        products=products(goal),
        cones=cones,
        sets=[
            [column_of[id(variable)] for variable in members.get_variables()]
            for members in model.component_data_objects(SOSConstraint)
        ],
    )


def _polynomial(expression: Any, part: Any) -> Any:
    """Put an expression in standard form. Past degree 2, Pyomo would hide it from a solver."""
    form = generate_standard_repn(expression)
    if form.nonlinear_expr is not None:
        raise SolverError(f"{part.name} has a term that is neither linear nor quadratic.")
    return form


def _limits(pairs: list[tuple[float | None, float | None]]) -> Limits:
    lower, upper = np.array(pairs, float).T
    return np.where(np.isnan(lower), -np.inf, lower), np.where(np.isnan(upper), np.inf, upper)


class Library(Adapter):
    @abstractmethod
    def solve(self, flat: Flat, cutoff: float, deadline: Deadline) -> Answer: ...

    def optimize(self, model: ConcreteModel, cutoff: float, deadline: Deadline) -> Answer:
        flat = flatten(model)
        solve = (
            self._solve_apart if flat.matrix.nnz > TUNING.separate_process_entries else self.solve
        )
        return solve(flat, cutoff, deadline)

    def _solve_apart(self, flat: Flat, cutoff: float, deadline: Deadline) -> Answer:
        """The other process sends its news, then its answer. The end of its input stops it."""
        command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        with (
            suppress(BrokenPipeError, EOFError, pickle.UnpicklingError),
            self.started(command, env=environment, **_WITHOUT_CTRL_C) as process,
        ):
            pickle.dump((type(self), self.options, self.as_written), process.stdin)
            pickle.dump((flat, cutoff, deadline.end), process.stdin)
            process.stdin.flush()
            while not isinstance(message := pickle.load(process.stdout), Answer):
                if isinstance(message, Exception):
                    raise message
                tell = self.tell_solution if isinstance(message, np.ndarray) else self.tell_bound
                tell(message)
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
    """Solve one model in the other process, and send back its news and its answer."""
    channel = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a solver's log must stay out of the channel

    def send(message: object) -> None:
        pickle.dump(message, channel)
        channel.flush()

    def wait_for_the_end() -> None:
        sys.stdin.buffer.read()
        deadline.interrupted.set()

    try:
        kind, options, as_written = pickle.load(sys.stdin.buffer)
        flat, cutoff, end = pickle.load(sys.stdin.buffer)
        solver, deadline = kind(options, as_written), Deadline(end)
        threading.Thread(target=wait_for_the_end, daemon=True).start()
        send(solver.watched(partial(solver.solve, flat, cutoff, deadline), deadline, send, send))
    except Exception as error:
        send(error)
    finally:
        os._exit(0)  # the solver's thread may still be running
