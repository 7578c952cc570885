"""bestsubset.formulate, bestsubset.export, and `select` on a model that is handed back."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bestsubset.design.candidate_set import CandidateSet
from bestsubset.errors import InputError
from bestsubset.files import FilePath, check_writable, replacing, write_text
from bestsubset.formulations.catalogue import FORMULATIONS
from bestsubset.formulations.extension import read_back
from bestsubset.formulations.user_model import build_model, export_model
from bestsubset.report.models import LABELS
from bestsubset.results import Result
from bestsubset.search.deadline import Deadline
from bestsubset.search.interface import SolverOptions
from bestsubset.search.problem import Problem
from bestsubset.selection.options import (
    OBJECTIVE_KEYWORDS,
    SelectionOptions,
    build_problem,
    candidate_set_of,
    make_problem,
    take_keywords,
)
from bestsubset.selection.plan import check_size
from bestsubset.selection.run import Callbacks, run_selection
from bestsubset.solvers.mip import choose_solver

_FORMATS = ("lp", "mps")


@dataclass(frozen=True)
class ExportedFiles:
    model: Path
    names: Path  # JSON: what each variable of the model stands for
    formulation: str
    proved: bool  # False if the coefficient box is a guess, which may cut off the optimum


def formulate(
    data: Any, response: Any = None, *, size: int, formulation: str | None = None, **keywords: Any
) -> Any:
    """The Pyomo model for the best subset of `size` terms, to inspect, extend or write.

    `model.z[term]` is a term's indicator, and `model.coefficient[column]` a coefficient. Add linear
    constraints on either, and hand the model to `select`. `keywords` are those of `CandidateSet`,
    and `ridge`, `loss`, `bounds` and `constraints`.
    """
    candidates, selection, problem = _stated(data, response, size, keywords)
    return build_model(problem, size, formulation, candidates.column_names, (candidates, selection))


def export(
    data: Any,
    response: Any = None,
    *,
    size: int,
    path: FilePath,
    formulation: str | None = None,
    **keywords: Any,
) -> ExportedFiles:
    """Write `formulate`'s model to an .lp or .mps file, and a map of its names beside it."""
    model_file = Path(path)
    file_format = model_file.suffix.lower().removeprefix(".")
    if file_format not in _FORMATS:
        raise InputError(f"The file's name must end in .lp or .mps, and {path} does not.")
    check_writable(model_file)
    candidates, _, problem = _stated(data, response, size, keywords)
    model = build_model(problem, size, formulation, candidates.column_names, tight=True)
    text, names = export_model(model, file_format)
    names_file = model_file.with_name(f"{model_file.name}.names.json")
    with replacing(model_file) as temporary:  # neither file changes unless both could be written
        temporary.write_text(text, encoding="utf-8")
        write_text(names_file, json.dumps(names, indent=1, allow_nan=False) + "\n")
    return ExportedFiles(model_file, names_file, model.origin.formulation, model.proved)


def select_on_model(
    model: Any,
    selection: SelectionOptions,
    options: SolverOptions,
    deadline: Deadline,
    callbacks: Callbacks,
) -> Result:
    """Select on the problem that a Pyomo model states.

    Bounds in the model came from a warm start that may now be cut off, so it is built anew.
    """
    problem, own = read_back(model)
    candidates, asked = model.origin.source
    free = {"nbest": selection.nbest, **selection.scales}
    if selection not in (SelectionOptions(**free), SelectionOptions(asked.size, **free)):
        raise InputError("A Pyomo model has its size and objective: give those to formulate.")
    selection = replace(asked, **free)
    if options.formulation is None and options.solver in ("auto", "scip", "gurobi"):
        options = replace(options, formulation=own)  # these take any
    if options.solver == "auto":
        solver = choose_solver(problem, options.formulation, options.presolve)
        options = replace(options, solver=solver)
    result = run_selection(candidates, selection, options, deadline, callbacks, problem)
    notes = ["The search also obeyed what was added to the Pyomo model."]
    if options.formulation is None and own and not FORMULATIONS[own].linear:
        notes.append(f"The solver {options.solver} cannot take {own}, and stated the problem anew.")
    return replace(result, notes=[*notes, *result.notes])


def _stated(
    data: Any, response: Any, size: int, keywords: dict[str, Any]
) -> tuple[CandidateSet, SelectionOptions, Problem]:
    if size is None:
        raise InputError.of("A mixed-integer model is for one size: give `size`.")
    objective = take_keywords(keywords, OBJECTIVE_KEYWORDS)
    stated = candidate_set_of(data, response, keywords).for_least_squares()
    if stated.parameters:
        raise InputError(
            "One mixed-integer model cannot estimate {}. Give select a Pyomo `solver`, and it "
            "builds as many as it needs.",
            " or ".join(LABELS[name] for name in stated.parameters),
        )
    candidates, selection, _ = build_problem(stated, None, objective, size=size)
    candidates = candidates.with_dummies()  # the model names every coefficient
    problem = make_problem(candidates, selection)
    check_size(size, len(candidates.terms))
    candidates.permitted_sizes([size])
    return candidates, selection, problem
