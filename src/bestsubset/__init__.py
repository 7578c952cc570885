"""Best subset selection for linear regression, with proofs of optimality."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bestsubset.errors import BestSubsetError, InfeasibleError, InputError, SolverError

# Each name is imported on first use, so that `import bestsubset` loads no heavy library.
_NAMES_BY_MODULE = {
    "baselines.lasso": ("lasso",),
    "baselines.stepwise": ("stepwise",),
    "design.candidate_set": ("CandidateSet",),
    "rules.stated": ("at_least", "at_most", "budget", "max_correlation", "requires", "together"),
    "estimators": ("BestSubsetRegressor",),
    "studies.compare": ("compare",),
    "studies.inference": ("infer",),
    "studies.simulate": ("simulate",),
    "studies.stability": ("stability",),
    "results": ("Fit", "Predictor", "Result", "load"),
    "selection.without_search": ("all_subsets", "verify"),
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
    from bestsubset.design.candidate_set import CandidateSet as CandidateSet
    from bestsubset.estimators import BestSubsetRegressor as BestSubsetRegressor
    from bestsubset.results import Fit as Fit
    from bestsubset.results import Predictor as Predictor
    from bestsubset.results import Result as Result
    from bestsubset.results import load as load
    from bestsubset.rules.stated import at_least as at_least
    from bestsubset.rules.stated import at_most as at_most
    from bestsubset.rules.stated import budget as budget
    from bestsubset.rules.stated import max_correlation as max_correlation
    from bestsubset.rules.stated import requires as requires
    from bestsubset.rules.stated import together as together
    from bestsubset.selection.pyomo_models import export as export
    from bestsubset.selection.pyomo_models import formulate as formulate
    from bestsubset.selection.select import select as select
    from bestsubset.selection.without_search import all_subsets as all_subsets
    from bestsubset.selection.without_search import verify as verify
    from bestsubset.studies.compare import compare as compare
    from bestsubset.studies.inference import infer as infer
    from bestsubset.studies.simulate import simulate as simulate
    from bestsubset.studies.stability import stability as stability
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
