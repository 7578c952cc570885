"""Any other solver that Pyomo can run, such as CBC or GLPK."""

import math
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
from pyomo.common.errors import ApplicationError
from pyomo.common.log import LoggingIntercept
from pyomo.common.tempfiles import TempfileManager
from pyomo.environ import Binary, ConcreteModel, Constraint, Objective, SolverFactory, Var
from pyomo.opt import TerminationCondition
from pyomo.opt.solver import SystemCallSolver

from bestsubset.errors import InputError, Message, SolverError
from bestsubset.formulations.user_model import PYOMO_LOCK
from bestsubset.search.deadline import Deadline
from bestsubset.solvers.mip.adapter import Adapter, Answer, Refused

_DRIVEN = ("highs", "scip", "gurobi", "cbc", "glpk", "cplex")
# Pyomo lists these as programs that take integer variables.
_CONTINUOUS, _NOT_SOLVERS = ("conopt",), ("asl", "contrib.gjh")
_EMPTY = (TerminationCondition.infeasible, TerminationCondition.infeasibleOrUnbounded)
_LIMITS = (
    TerminationCondition.feasible,
    TerminationCondition.intermediateNonInteger,
    TerminationCondition.maxEvaluations,
    TerminationCondition.maxIterations,
    TerminationCondition.maxTimeLimit,
)


class External(Adapter):
    """A solver that Pyomo runs as a separate program.

    Such solvers differ in how they report bounds, so only "infeasible" is taken as a proof.

    It is taken only of a model in the indicators alone. With tiny coefficients, as on nearly
    orthogonal columns, CBC and GLPK say it of formulations that have solutions, or crash.
    """

    # CBC can call a model infeasible when its own clock runs out.
    reserved = ("sec", "seco", "secon", "second", "seconds")

    def check(self) -> None:
        name = self.options.solver
        with PYOMO_LOCK, LoggingIntercept(module="pyomo"):
            solver = _program(name) if name in SolverFactory else None
            usable = solver is not None and solver.available(exception_flag=False)
        if not usable:
            raise InputError(
                f"The solver {name!r} is not installed, or Pyomo does not know it. "
                "The solvers bnb and highs are always there."
            )
        if not self.options.presolve:
            raise InputError(
                "`presolve=False` takes its proof from the solver's own bound, which is read only "
                "from highs, scip and gurobi. For {}, write the model to a file with export.",
                name,
            )
        super().check()

    def accepts(self, name: str, value: Any) -> bool:
        """Whether the solver takes this option.

        Tried on a tiny model, which a cutoff that could hide a solution makes infeasible.
        """
        model = ConcreteModel()
        model.z = Var(domain=Binary)
        model.objective, model.row = Objective(expr=2 * model.z), Constraint(expr=2 * model.z >= 1)
        with PYOMO_LOCK, LoggingIntercept(module="pyomo"), TempfileManager:
            log = Path(TempfileManager.create_tempfile(".log"))
            try:
                results = SolverFactory(self.options.solver).solve(
                    model, options={name: value}, logfile=str(log), load_solutions=False
                )
            except (ApplicationError, TypeError, ValueError):
                return False
            unknown = "No match for" in log.read_text(errors="replace")  # CBC only logs that
            return not unknown and results.solver.termination_condition not in _EMPTY

    def optimize(self, model: ConcreteModel, cutoff: float, deadline: Deadline) -> Answer:
        name = self.options.solver
        is_discrete = all(each.is_binary() for each in model.component_data_objects(Var))
        with PYOMO_LOCK, LoggingIntercept(module="pyomo"), TempfileManager:
            if cutoff < math.inf and not model.objective.expr.is_constant():
                model.cutoff = Constraint(expr=model.objective.expr <= cutoff)
            limit = {}
            if deadline.seconds_left < math.inf:
                limit["timelimit"] = math.ceil(deadline.seconds_left)
            solver = SolverFactory(name)
            solver._execute_command = self._execute  # Pyomo's own cannot be stopped
            try:
                results = solver.solve(
                    model, options=dict(self.options.solver_options), load_solutions=False, **limit
                )
            except ApplicationError as error:
                if deadline.stop or self.cancelled.is_set():
                    return Answer("stopped")
                if not is_discrete:
                    return Answer("failed")
                raise SolverError(f"The solver {name} failed: {error}") from error
            except OSError as error:
                raise Refused(
                    f"The temporary files of {name} could not be written: {error.strerror}. "
                    + Message("`solver='highs'` needs none.")
                ) from error
            condition = results.solver.termination_condition
            if condition in _EMPTY:
                # A program that was cut short can say so of a model that has solutions.
                if deadline.stop:
                    return Answer("stopped")
                return Answer("closed", math.inf) if is_discrete else Answer("failed")
            if condition != TerminationCondition.optimal:
                limited = condition in _LIMITS or deadline.seconds_left < 1 or deadline.stop
                return Answer("stopped" if limited else "failed")
            model.solutions.load_from(results)
        return Answer("closed", solutions=(np.array([z.value or 0.0 for z in model.z.values()]),))

    def _execute(self, command: Any) -> tuple[int, str]:
        """The exit code and the log of a solver that is a program."""
        with self.started(
            command.cmd,
            env=command.env,
            cwd=command.get("cwd"),
            stderr=subprocess.STDOUT,
            text=True,
        ) as process:
            log = process.communicate(command.get("script"))[0]
        return process.returncode, log


def _program(name: str) -> SystemCallSolver:
    """The solver of this name, which has to be a separate program.

    Only a separate program can be kept silent, and stopped at a deadline or at Ctrl-C.
    """
    try:
        solver = SolverFactory(name)
    except RuntimeError:  # a family of solvers, which needs arguments
        solver = None
    if not isinstance(solver, SystemCallSolver) or name.startswith("_") or name in _NOT_SOLVERS:
        cause = "Pyomo does not run it as a separate program that can be stopped"
    elif not solver.has_capability("integer") or name in _CONTINUOUS:
        cause = "it takes no integer variables"
    else:
        return solver
    instead = next((known for known in _DRIVEN if known in name.split("_")), "highs")
    raise InputError(
        "The solver {!r} cannot be used: {}. Use `solver={!r}`, or write the model to a file "
        "with export.",
        name,
        cause,
        instead,
    )
