"""What users get back: a verified model, a selection, and a saved model that predicts."""

from bestsubset.results.fit import Fit
from bestsubset.results.predictor import INTERCEPT, Predictor, load
from bestsubset.results.result import Result

__all__ = ["INTERCEPT", "Fit", "Predictor", "Result", "load"]
