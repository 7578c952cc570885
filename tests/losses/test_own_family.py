"""A model that the source knows nothing of: all that it needs is in this file."""

import itertools
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import gammaln, xlogy
from sklearn.model_selection import KFold

import bestsubset as bs
from bestsubset.losses.family import Family


@dataclass(frozen=True)
class NegativeBinomial(Family):
    """With a known θ. The log link is not its canonical one."""

    theta: float

    name = family = "known_theta"
    link_name, is_monotone, outcome = "log", True, "counts"

    def link(self, mean):
        return np.log(mean)

    def mean(self, predictor):
        return np.exp(np.minimum(predictor, 300))

    mean_slope = mean

    def variance(self, mean):
        return mean + mean**2 / self.theta

    def errors(self, y, predictor=0.0):
        growth = np.log1p(y / self.theta) - np.logaddexp(0, predictor - np.log(self.theta))
        return 2 * np.maximum(xlogy(y, y) - y * predictor - (y + self.theta) * growth, 0)

    def curvatures(self, y, predictor):
        share = self.mean(predictor) / (self.mean(predictor) + self.theta)
        return (y + self.theta) * share * (1 - share)

    def starting_mean(self, data):
        return data.y + 0.1

    def saturated_log_likelihood(self, data):
        y, theta = data.y, self.theta
        ways = gammaln(y + theta) - gammaln(theta) - gammaln(y + 1)
        chances = xlogy(y, y / (y + theta)) - theta * np.log1p(y / theta)
        return float(data.row_weights @ (ways + chances))


THETA = 1.5
OWN = {"family": NegativeBinomial(THETA), "dispersion": 1}
TERMS = [f"x{place}" for place in range(6)]


def counts(seed, rows=90):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, 6)) + rng.normal(size=(rows, 1)), columns=TERMS)
    mean = np.exp(1 + 0.5 * table.x0 - 0.4 * table.x3 + 0.15 * table.x4)
    return table.assign(y=rng.poisson(mean * rng.gamma(THETA, 1 / THETA, rows)))


def glm(table, terms):
    design = np.column_stack([np.ones(len(table)), table[list(terms)]])
    return sm.GLM(table.y, design, sm.families.NegativeBinomial(alpha=1 / THETA)).fit(tol=1e-12)


def brute_force(table):
    subsets = (terms for size in range(7) for terms in itertools.combinations(TERMS, size))
    return {terms: glm(table, terms) for terms in subsets}


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["bnb", "highs"])
@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2, 3))])
def test_both_routes_prove_what_brute_force_finds(seed, solver):
    fits = brute_force(table := counts(seed))
    result = bs.select(table, "y", criterion="aic", solver=solver, warm_start=False, **OWN)
    best = min(fits, key=lambda terms: fits[terms].aic)
    assert (result.status, tuple(result.best.terms)) == ("optimal", best)
    assert (result.best.aic, result.best.bic) == pytest.approx((fits[best].aic, fits[best].bic_llf))
    assert len(result.path) == 7
    for fit in result.path:
        least = min(each.deviance for terms, each in fits.items() if len(terms) == fit.size)
        assert (fit.status, fit.deviance) == ("optimal", pytest.approx(least))
        assert fit.bound <= least * (1 + 1e-9)
    assert "known_theta" in str(result)


def test_its_dual_bound_meets_the_deviance_at_the_fit_and_is_under_it_elsewhere():
    table, family = counts(0), OWN["family"]
    data, fit = bs.CandidateSet(table, "y", family=family).data, glm(table, ["x0", "x3"])
    predictor = np.log(fit.mu)
    scores = family.scores(data.y, predictor)
    assert family.dual_bound(data, scores, predictor) == pytest.approx(fit.deviance)
    assert 0 < family.dual_bound(data, 0.7 * scores, predictor) < fit.deviance
    assert family.dual_bound(data, 50 * scores, predictor) == 0


def test_its_tests_and_predictions_are_those_of_statsmodels():
    table = counts(0)
    fit, theirs = bs.verify(table, "y", ["x0", "x3"], **OWN), glm(table, ["x0", "x3"])
    errors = [row["std_error"] for row in fit.tests["coefficients"]]
    assert errors == pytest.approx(theirs.bse.tolist(), rel=1e-5)
    assert fit.predict(table) == pytest.approx(theirs.mu, rel=1e-5)
    new = counts(9, 3000)
    limits = fit.predict(new, level=0.9)
    assert 0.88 < new.y.between(limits.low, limits.high).mean() < 0.98


def test_validation_scores_its_own_deviance():
    table, splitter = counts(0), KFold(3)
    result = bs.select(table, "y", cv=splitter, **OWN)
    total = 0.0
    for training, held_out in splitter.split(table):
        fit, held = glm(table.iloc[training], TERMS), table.iloc[held_out]
        total += fit.family.deviance(held.y, fit.predict(sm.add_constant(held[TERMS].to_numpy())))
    assert result.details["validation"]["curve"][-1]["error"] == pytest.approx(total / 90, rel=1e-5)


def test_stepwise_takes_the_steps_that_refitting_gives():
    fits, current = brute_force(table := counts(0)), ()
    while True:
        larger = [
            terms for terms in fits if len(terms) == len(current) + 1 and {*current} < {*terms}
        ]
        step = min(larger, key=lambda terms: fits[terms].aic)
        if fits[step].aic >= fits[current].aic:
            break
        current = step
    assert tuple(bs.stepwise(table, "y", criterion="aic", **OWN).best.terms) == current


@pytest.mark.slow
def test_the_other_analyses_take_it(tmp_path):
    table, family = counts(0, 200), OWN["family"]
    assert {"x0", "x3"} <= {*bs.lasso(table, "y", family=family, cv=3).best.terms}
    assert "x0" in str(bs.infer(table, "y", family=family))
    result = bs.select(table, "y", family=family, within=4)
    assert result.average().importance["x0"] == pytest.approx(1)
    result.report(tmp_path / "report.html")
    with pytest.raises(bs.InputError, match="holds no code"):
        result.save(tmp_path / "model.json")


def test_a_checkpoint_is_for_one_value_of_its_parameter(tmp_path):
    keywords = {"size": 2, "checkpoint": tmp_path / "search"}
    bs.select(counts(0), "y", family=NegativeBinomial(1.0), **keywords)
    with pytest.raises(bs.InputError, match="family"):
        bs.select(counts(0), "y", family=NegativeBinomial(2.0), **keywords)


def test_a_separated_fit_gets_jeffreys_penalty():
    table = pd.DataFrame({"x": [0.0] * 6 + [1.0] * 4, "y": [3, 0, 7, 2, 1, 4, 0, 0, 0, 0]})
    fit = bs.verify(table, "y", ["x"], **OWN)
    # In a group of n zeros, the penalised score is −nμθ/(μ + θ) + θ/(2(μ + θ)).
    assert fit.separated == ["x"]
    assert fit.predict({"x": [1.0]})[0] == pytest.approx(1 / 8, rel=1e-5)


class Undeclared(NegativeBinomial):
    is_monotone = False


class WrongCurvature(NegativeBinomial):
    def curvatures(self, y, predictor):
        return self.mean(predictor)


class NoOutcome(NegativeBinomial):
    outcome = None


def test_what_a_family_does_not_declare_or_gets_wrong_is_refused():
    table = counts(0)
    with pytest.raises(bs.InputError, match="does not declare is_monotone"):
        bs.select(table, "y", family=Undeclared(THETA))
    with pytest.raises(bs.InputError, match="curvatures of the family"):
        bs.select(table, "y", family=WrongCurvature(THETA))
    family = NoOutcome(THETA)
    for model in (bs.select(table, "y", family=family), bs.verify(table, "y", [], family=family)):
        with pytest.raises(bs.InputError, match="no prediction intervals"):
            model.predict(table, level=0.9)
