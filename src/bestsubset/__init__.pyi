# The public names. Type checkers read this file, and so does __init__.py.
from .baselines.lasso import lasso as lasso
from .baselines.stepwise import stepwise as stepwise
from .design.candidate_set import CandidateSet as CandidateSet
from .errors import BestSubsetError as BestSubsetError
from .errors import InfeasibleError as InfeasibleError
from .errors import InputError as InputError
from .errors import SolverError as SolverError
from .estimators import BestSubsetClassifier as BestSubsetClassifier
from .estimators import BestSubsetRegressor as BestSubsetRegressor
from .results import Fit as Fit
from .results import Predictor as Predictor
from .results import Result as Result
from .results import load as load
from .results.average import Average as Average
from .results.bootstrap import Bootstrap as Bootstrap
from .rules.stated import at_least as at_least
from .rules.stated import at_most as at_most
from .rules.stated import budget as budget
from .rules.stated import max_correlation as max_correlation
from .rules.stated import requires as requires
from .rules.stated import together as together
from .selection.all_subsets import all_subsets as all_subsets
from .selection.pyomo_models import export as export
from .selection.pyomo_models import formulate as formulate
from .selection.select import select as select
from .selection.verify import verify as verify
from .studies.compare import compare as compare
from .studies.inference import infer as infer
from .studies.simulate import simulate as simulate
from .studies.stability import stability as stability
from .tables.reading import read_table as read_table
from .tables.table import ReadOptions as ReadOptions

__version__: str
