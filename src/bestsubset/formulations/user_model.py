"""The model that users are handed, in their own units, and its LP and MPS files."""

import math
import re
import tempfile
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyomo.environ  # noqa: F401  (registers the writers)
from pyomo.core import ConcreteModel, Constraint, Expression, Objective, SOSConstraint, Var

from bestsubset.errors import InfeasibleError, InputError
from bestsubset.formulations.builder import Builder, dots
from bestsubset.formulations.catalogue import FORMULATIONS, check_size, choose_formulation
from bestsubset.heuristics.warm_start import warm_start
from bestsubset.presolve.coefficient_bounds import Box, coefficient_box
from bestsubset.presolve.subproblem import Subproblem
from bestsubset.rules.feasibility import permitted_sizes
from bestsubset.search.deadline import Deadline
from bestsubset.search.goal import Goal, Incumbents
from bestsubset.search.interface import Search
from bestsubset.search.problem import Problem

PYOMO_LOCK = threading.RLock()  # Pyomo keeps global state while it writes or walks a model


@dataclass(frozen=True, eq=False)
class Origin:
    """What a user's model was built from."""

    box: Box
    formulation: str
    source: Any

    def __deepcopy__(self, memo: dict[int, Any]) -> "Origin":
        return self  # a clone of the model shares the data


def build_model(
    problem: Problem,
    size: int,
    formulation: str | None = None,
    column_names: Sequence[str] | None = None,
    source: Any = None,
    *,
    tight: bool = False,
) -> ConcreteModel:
    """The model of one size, with `z` by term, and `coefficient` and `objective` in user's units.

    Its constants hold for every model of this size, so added constraints leave it right. With
    `tight`, they hold only for models as good as a warm start's, which solves faster. `proved`
    says whether they are proved.
    """
    name = choose_formulation(problem, formulation, linear=True).name
    if problem.family:
        raise InputError(
            "The {} family has no fixed Pyomo model: its cuts grow while it is solved. "
            "Select with `solver='highs'`.",
            problem.family.name,
        )
    if FORMULATIONS[name].grows:
        if formulation is not None:
            raise InputError(f"The formulation {name} grows while it is solved: it has no model.")
        name = "big_m"
    check_size(problem)
    subproblem = Subproblem.of(problem, size)
    box = coefficient_box(subproblem, _cutoff(problem, size, tight), Deadline())
    builder = Builder(subproblem, problem.names)
    model, excess = builder.model, builder.add_loss(FORMULATIONS[name].formulate, box)
    model.objective = Objective(expr=box.offset + box.unit * excess)
    mixing, beta = box.to_user_units(), builder.beta
    model.coefficient = Expression(column_names or range(mixing.shape[0]))
    for coefficient, body in zip(model.coefficient.values(), dots(mixing, beta), strict=True):
        coefficient.expr = body
    model.proved = box.proved
    model.origin = Origin(box, name, source)
    # So that what the user adds or changes can be told apart.
    own = model.component_data_objects((Constraint, Objective))
    model.as_built = [(part, part.expr) for part in own]
    model.sets_as_built = list(model.component_objects(SOSConstraint))
    model.variables_as_built = [(v, v.bounds) for v in model.component_data_objects(Var)]
    return model


def _cutoff(problem: Problem, size: int, tight: bool) -> float:
    permitted_sizes(problem.rules, [size])
    # No model is worse than the forced terms alone, if those can meet the constraints.
    cutoff = problem.evaluate(tuple(problem.rules.forced.tolist())).objective
    if tight or cutoff == math.inf:
        incumbents = Incumbents(problem, Goal((size,)))
        warm_start(Search(problem, Goal((size,)), incumbents))
        cutoff = min(cutoff, incumbents.by_size[size].cutoff)
    if cutoff == math.inf:
        raise InfeasibleError(
            f"No model of size {size} was found whose coefficients can meet the constraints."
        )
    return max(cutoff, problem.exact_objective)


def export_model(model: ConcreteModel, file_format: str) -> tuple[str, dict[str, Any]]:
    """The text, and a map of the user's names, which stay out of it.

    The map has each indicator's term, and each coefficient as a sum over the file's `beta`.
    """
    index_of = {id(z): position for position, z in enumerate(model.z.values())}

    def label(part: Any) -> str:
        index = index_of.get(id(part), part.index())
        return part.parent_component().local_name + ("" if index is None else f"_{index}")

    with PYOMO_LOCK, tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / f"model.{file_format}"
        options = {"skip_objective_sense": True} if file_format == "mps" else {}
        try:
            model.write(str(path), io_options={"labeler": label, **options})
        except OSError as error:
            position = tempfile.gettempdir()
            raise InputError(f"Cannot write the model in {position}: {error.strerror}.") from error
        text = path.read_text()
    # SCIP reads neither a space inside a power nor a repeated SOS header.
    text = text.replace(" ^ 2", "^2")
    head, header, sets = text.partition("\nSOS\n")
    text = head + header + re.sub(r"^SOS\n", "", sets, flags=re.MULTILINE)

    names = {
        "indicators": {label(z): term for term, z in model.z.items()},
        "coefficients": {
            column: {label(term.args[1]): term.args[0] for term in coefficient.expr.args}
            for column, coefficient in model.coefficient.items()
        },
    }
    return text, names
