"""LP and MPS files. The user's names stay out of them, in a map beside them."""

import re
import tempfile
from pathlib import Path
from typing import Any

import pyomo.environ  # noqa: F401  (registers the writers)
from pyomo.core import ConcreteModel

from bestsubset.errors import InputError
from bestsubset.formulations.user_model import PYOMO_LOCK


def export_model(model: ConcreteModel, file_format: str) -> tuple[str, dict[str, Any]]:
    """The text, and a map: each indicator's term, and each coefficient as a sum over `beta`."""
    places = {id(z): place for place, z in enumerate(model.z.values())}

    def label(part: Any) -> str:
        index = places.get(id(part), part.index())
        return part.parent_component().local_name + ("" if index is None else f"_{index}")

    with PYOMO_LOCK, tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / f"model.{file_format}"
        options = {"skip_objective_sense": True} if file_format == "mps" else {}
        try:
            model.write(str(path), io_options={"labeler": label, **options})
        except OSError as error:
            place = tempfile.gettempdir()
            raise InputError(f"Cannot write the model in {place}: {error.strerror}.") from error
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
