"""Best subset selection for linear regression, with proofs of optimality."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bestsubset.errors import BestSubsetError, InfeasibleError, InputError, SolverError

# Each name is imported on first use, so that `import bestsubset` loads no heavy library.
_NAMES_BY_MODULE = {
    "baselines.lasso": ("lasso",),
    "baselines.stepwise": ("stepwise",),
    "candidates.candidate_set": ("CandidateSet",),
    "candidates.rules": (
        "at_least",
        "at_most",
        "budget",
        "max_correlation",
        "requires",
        "together",
    ),
    "estimator": ("BestSubsetRegressor",),
    "research.compare": ("compare",),
    "research.inference": ("infer",),
    "research.simulate": ("simulate",),
    "research.stability": ("stability",),
    "result": ("Fit", "Predictor", "Result", "load"),
    "selection.all_subsets": ("all_subsets",),
    "selection.named_model": ("verify",),
    "selection.pyomo_models": ("export", "formulate"),
    "selection.select": ("select",),
    "tables.table": ("ReadOptions",),
    "tables.reading": ("read_table",),
}
_MODULES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

__all__ = ["BestSubsetError", "InfeasibleError", "InputError", "SolverError", *_MODULES]

if TYPE_CHECKING:
    from bestsubset.baselines.lasso import lasso as lasso
    from bestsubset.baselines.stepwise import stepwise as stepwise
    from bestsubset.candidates.candidate_set import CandidateSet as CandidateSet
    from bestsubset.candidates.rules import at_least as at_least
    from bestsubset.candidates.rules import at_most as at_most
    from bestsubset.candidates.rules import budget as budget
    from bestsubset.candidates.rules import max_correlation as max_correlation
    from bestsubset.candidates.rules import requires as requires
    from bestsubset.candidates.rules import together as together
    from bestsubset.estimator import BestSubsetRegressor as BestSubsetRegressor
    from bestsubset.research.compare import compare as compare
    from bestsubset.research.inference import infer as infer
    from bestsubset.research.simulate import simulate as simulate
    from bestsubset.research.stability import stability as stability
    from bestsubset.result import Fit as Fit
    from bestsubset.result import Predictor as Predictor
    from bestsubset.result import Result as Result
    from bestsubset.result import load as load
    from bestsubset.selection.all_subsets import all_subsets as all_subsets
    from bestsubset.selection.named_model import verify as verify
    from bestsubset.selection.pyomo_models import export as export
    from bestsubset.selection.pyomo_models import formulate as formulate
    from bestsubset.selection.select import select as select
    from bestsubset.tables.reading import read_table as read_table
    from bestsubset.tables.table import ReadOptions as ReadOptions


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)
