"""How a model was made, kept so that it can be made again on other rows."""

from typing import Any, NamedTuple

from bestsubset.design.candidate_set import CandidateSet
from bestsubset.results import Fit, Result
from bestsubset.results.bootstrap import Bootstrap
from bestsubset.results.uncertainty import Uncertainty
from bestsubset.validation.bootstrap import bootstrap
from bestsubset.validation.held_out import Method, held_out_errors


class Repetition(NamedTuple):
    """A method that made a model from these candidates, and can be run again on parts of them."""

    candidates: CandidateSet
    method: Method
    seed: int = 0

    def held_out_errors(self, final: Fit) -> Uncertainty:
        return held_out_errors(final, self.candidates, self.method, self.seed)

    def bootstrap(self, result: Result, **keywords: Any) -> Bootstrap:
        return bootstrap(self.candidates, self.method, result, **keywords)
