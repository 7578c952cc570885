"""HiGHS, which takes linear models only."""

import math
from typing import Any

import highspy
import numpy as np

from bestsubset.linalg.linear_program import load_program
from bestsubset.search.deadline import Deadline
from bestsubset.solvers.mip.adapter import Answer, End
from bestsubset.solvers.mip.library import Flat, Library

# The cutoff is nearly always the optimum already, so time goes to the tree and not to heuristics.
_TUNING = {
    "mip_heuristic_effort": 0.0,
    "mip_heuristic_run_feasibility_jump": False,
    "mip_heuristic_run_rens": False,
    "mip_heuristic_run_rins": False,
    "mip_heuristic_run_root_reduced_cost": False,
    "mip_allow_restart": False,
    "mip_allow_cut_separation_at_nodes": False,
    "mip_pscost_minreliable": 0,
    "mip_detect_symmetry": False,
    "mip_find_analytic_centre": False,
}
# HiGHS prunes what is within its feasibility tolerance of the cutoff or the incumbent, so its
# bound can be that much too high. On a magnified objective, allowing for that costs no proof.
_MAGNIFIED = 16.0
_Status = highspy.HighsModelStatus
_CLOSED = (_Status.kOptimal, _Status.kInfeasible, _Status.kObjectiveBound)
_STOPPED = (
    _Status.kTimeLimit,
    _Status.kInterrupt,
    _Status.kIterationLimit,
    _Status.kSolutionLimit,
    _Status.kObjectiveTarget,
)


class Highs(Library):
    reserved = ("objectivebound", "solverelaxation", "infinitebound", "infinitecost")

    def accepts(self, name: str, value: Any) -> bool:
        highs = highspy.Highs()
        highs.setOptionValue("log_to_console", False)
        return highs.setOptionValue(str(name), str(value)) == highspy.HighsStatus.kOk

    def solve(self, flat: Flat, cutoff: float, deadline: Deadline) -> Answer:
        options = self.options
        highs = load_program(_MAGNIFIED * flat.costs, flat.columns, flat.matrix, flat.rows)
        highs.changeObjectiveOffset(_MAGNIFIED * flat.constant)
        indices = np.arange(len(flat.costs), dtype=np.int32)
        highs.changeColsIntegrality(len(indices), indices, flat.integer.astype(np.uint8))
        settings: dict[str, Any] = _TUNING | {"mip_rel_gap": 0.0, "mip_abs_gap": 1e-7}
        if written := self.as_written:
            settings = {"mip_rel_gap": options.gap, "mip_abs_gap": written.tolerance}
            settings["mip_feasibility_tolerance"] = written.tolerance
            if written.start is not None:
                highs.setSolution(flat.indicators, indices[: flat.indicators], written.start)
        settings |= {
            "time_limit": deadline.seconds_left,
            "threads": options.threads or 0,
            "random_seed": options.seed % 2**31,
        }
        for name, value in settings.items():
            highs.setOptionValue(name, value)
        for name, value in options.solver_options.items():
            highs.setOptionValue(name, str(value))
        pruned = float(highs.getOptionValue("mip_feasibility_tolerance")[1])
        highs.setOptionValue("objective_bound", _MAGNIFIED * cutoff + pruned)

        solutions = []

        def keep(event: Any) -> None:
            solutions.append(np.array(event.data_out.mip_solution[: flat.indicators]))
            self.tell_solution(solutions[-1])

        def poll(event: Any) -> None:
            self.tell_bound((event.data_out.mip_dual_bound - pruned) / _MAGNIFIED)
            if self.cancelled.is_set():
                event.interrupt()

        highs.cbMipImprovingSolution.subscribe(keep)
        highs.cbMipInterrupt.subscribe(poll)
        highs.run()
        highspy.Highs.resetGlobalScheduler(True)  # this thread's own workers

        status, info = highs.getModelStatus(), highs.getInfo()
        if status not in _CLOSED + _STOPPED:
            return Answer("failed")
        if info.primal_solution_status == highspy.SolutionStatus.kSolutionStatusFeasible:
            solutions.append(np.array(highs.getSolution().col_value[: flat.indicators]))
        bound = info.mip_dual_bound if status in (_Status.kOptimal, *_STOPPED) else math.inf
        end: End = "closed" if status in _CLOSED else "stopped"
        return Answer(end, (bound - pruned) / _MAGNIFIED, solutions, max(info.mip_node_count, 0))
