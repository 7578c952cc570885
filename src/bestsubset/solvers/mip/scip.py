"""SCIP, from the extra `scip`."""

import ctypes
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import numpy as np
import pyscipopt
from pyscipopt import SCIP_EVENTTYPE, SCIP_PARAMSETTING, quicksum
from scipy import sparse

from bestsubset.linalg.observations import Floats
from bestsubset.search.deadline import Deadline
from bestsubset.solvers.mip.adapter import Answer, AsWritten, like
from bestsubset.solvers.mip.library import Flat, Library, Products

_CLOSED = ("optimal", "infeasible", "gaplimit")
_FAILED = ("unknown", "unbounded", "inforunbd")
_SPARE_DEPTH, _MOST_ROUNDS = 5, 500
# In trouble SCIP asks its LP solver for a thousandth of a tolerance. Below 1e-10 that solver
# complains on stderr, which no setting stops.
_LEAST_TOLERANCE = 2e-7
_QUIET_LOCK = threading.Lock()
_quiet_calls: list[None] = []


class Scip(Library):
    reserved = ("numerics/infinity", "misc/catchctrlc")
    linear_only = False

    def accepts(self, name: str, value: Any) -> bool:
        scip = pyscipopt.Model()
        try:
            with _without_error_lines():
                scip.setParam(name, like(scip.getParams()[name], value))
        except (KeyError, ValueError, TypeError, OverflowError):
            return False
        return True

    def solve(self, flat: Flat, cutoff: float, deadline: Deadline) -> Answer:
        asked = self.options.solver_options.get("display/verblevel", 0)
        with nullcontext() if int(asked) else _without_error_lines():
            return self._solve(flat, cutoff, deadline)

    def _solve(self, flat: Flat, cutoff: float, deadline: Deadline) -> Answer:
        factor = _LEAST_TOLERANCE / self.as_written.tolerance if self.as_written else 1.0
        scip, x = _load(_magnified(flat, factor) if self.as_written else flat)
        z, undecided = x[: flat.indicators], list[Floats]()
        if self.as_written:
            _set_as_written(scip, z, self.as_written, self.options.gap)
        else:
            _set_for_rounds(scip)
        scip.setParams(
            {
                "misc/catchctrlc": False,
                # Its nonlinear solver crashes once some dozens of threads have called it.
                "nlp/disable": True,
                # Its presolve can lose solutions, by substituting through a tiny correlation. To
                # forbid only that makes it drop rows.
                "presolving/maxrounds": 0,
                "presolving/maxrestarts": 0,
                "propagating/obbt/dualfeastol": _LEAST_TOLERANCE,
                "constraints/nonlinear/tightenlpfeastol": False,
                "constraints/nonlinear/assumeconvex": not flat.cones,
                "limits/time": min(deadline.seconds_left, 1e20),
                "lp/threads": min(self.options.threads or 0, 64),
                "randomization/randomseedshift": self.options.seed % 2**31,
            }
        )
        scip.setObjlimit(min(factor * cutoff, scip.infinity()))
        for name, value in self.options.solver_options.items():
            scip.setParam(name, like(scip.getParam(name), value))

        rounds, deepest = 0, flat.integer.sum() + len(flat.sets) + _SPARE_DEPTH

        def poll(scip: pyscipopt.Model, event: Any) -> None:
            nonlocal rounds
            self.tell_bound(scip.getDualbound() / factor)
            # So deep, or so long at one node, SCIP is refining a single model that lies within
            # its tolerances of a bound. That can go on for ever; a refit settles it at once.
            at_lp = bool(event.getType() & SCIP_EVENTTYPE.LPEVENT)
            rounds = rounds + 1 if at_lp else 0
            stalled = scip.getDepth() > deepest or rounds > _MOST_ROUNDS
            if stalled and at_lp and not undecided:
                undecided.append(np.array([scip.getSolVal(None, each) for each in z]))
            if self.cancelled.is_set() or undecided:
                scip.interruptSolve()

        def keep(scip: pyscipopt.Model, event: Any) -> None:
            best = scip.getBestSol()
            self.tell_solution(np.array([scip.getSolVal(best, each) for each in z]))

        scip.attachEventHandlerCallback(keep, [SCIP_EVENTTYPE.BESTSOLFOUND], "incumbents")
        scip.attachEventHandlerCallback(poll, [SCIP_EVENTTYPE.NODESOLVED, SCIP_EVENTTYPE.LPEVENT])
        try:
            scip.optimizeNogil()
        except Exception:  # pyscipopt has no narrower type for an error in the LP solver
            return Answer("failed")
        status = scip.getStatus()
        if status in _FAILED:
            return Answer("failed")
        solutions = [np.array([found[each] for each in z]) for found in scip.getSols()]
        bound = math.inf if status == "infeasible" else scip.getDualbound() / factor
        closed = status in _CLOSED or undecided
        nodes = scip.getNTotalNodes()
        return Answer("closed" if closed else "stopped", bound, (*solutions, *undecided), nodes)


@contextmanager
def _without_error_lines() -> Iterator[None]:
    """Silence the errors that SCIP prints at any verbosity, through one function for the process.

    pyscipopt cannot replace that function, but its library can, where it exports the symbol.
    """
    library = ctypes.CDLL(pyscipopt.scip.__file__)
    with _QUIET_LOCK, suppress(AttributeError):
        _quiet_calls.append(None)
        library.SCIPmessageSetErrorPrinting(None, None)
    try:
        yield
    finally:
        with _QUIET_LOCK, suppress(AttributeError):
            _quiet_calls.pop()
            if not _quiet_calls:
                library.SCIPmessageSetErrorPrintingDefault()


def _magnified(flat: Flat, factor: float) -> Flat:
    """The same model in smaller units, with `factor` times the objective: a finer tolerance."""
    root = math.sqrt(factor)
    units = np.where(flat.integer, 1.0, root)

    def scaled(products: Products) -> Products:
        return [(factor * weight / (units[i] * units[j]), i, j) for weight, i, j in products]

    return flat._replace(
        columns=(units * flat.columns[0], units * flat.columns[1]),
        matrix=sparse.csr_array(flat.matrix @ sparse.diags_array(root / units)),
        rows=(root * flat.rows[0], root * flat.rows[1]),
        constant=factor * flat.constant,
        costs=factor * flat.costs / units,
        products=scaled(flat.products),
        cones=[scaled(cone) for cone in flat.cones],
    )


def _set_for_rounds(scip: pyscipopt.Model) -> None:
    scip.setHeuristics(SCIP_PARAMSETTING.OFF)
    scip.setSeparating(SCIP_PARAMSETTING.FAST)
    # Each solution is refitted anyway, so its last digits are not worth chasing.
    scip.setParams({"limits/absgap": 1e-4, "misc/usesymmetry": 0})


def _set_as_written(scip: pyscipopt.Model, z: list[Any], written: AsWritten, gap: float) -> None:
    scip.setParams({"limits/gap": gap, "limits/absgap": _LEAST_TOLERANCE})
    scip.setParam("numerics/feastol", _LEAST_TOLERANCE)
    if written.start is not None:
        scip.setParam("heuristics/completesol/maxunknownrate", 1.0)
        start = scip.createPartialSol()
        for indicator, value in zip(z, written.start.tolist(), strict=True):
            scip.setSolVal(start, indicator, value)
        scip.addSol(start)


def _load(flat: Flat) -> tuple[pyscipopt.Model, list[Any]]:
    scip = pyscipopt.Model()
    scip.setParam("display/verblevel", 0)
    lower, upper = np.clip(flat.columns, -scip.infinity(), scip.infinity()).tolist()
    x = [
        scip.addVar(vtype="B" if integer else "C", lb=low, ub=high, obj=cost)
        for integer, low, high, cost in zip(flat.integer, lower, upper, flat.costs, strict=True)
    ]
    scip.addObjoffset(flat.constant)
    matrix = flat.matrix
    for row, limits in enumerate(np.clip(flat.rows, -scip.infinity(), scip.infinity()).T.tolist()):
        constraint = scip.addCons(pyscipopt.ExprCons(pyscipopt.Expr(), *limits))
        for entry in range(matrix.indptr[row], matrix.indptr[row + 1]):
            scip.addConsCoeff(constraint, x[matrix.indices[entry]], matrix.data[entry])

    def total(products: Products) -> Any:
        return quicksum(weight * x[i] * x[j] for weight, i, j in products)

    if flat.products:
        scip.addCons(total(flat.products) <= scip.addVar(obj=1.0))
    for cone in flat.cones:
        scip.addCons(total(cone) <= 0)
    for members in flat.sets:
        scip.addConsSOS1([x[member] for member in members])
    return scip, x
