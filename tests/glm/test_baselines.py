import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, roc_auc_score
from sklearn.model_selection import StratifiedKFold

import bestsubset as bs
from bestsubset.baselines.walk import log_chi2_p
from bestsubset.validation.folds import make_folds
from tests.glm.samples import TERMS, design, each_kind, glm, sample


@pytest.mark.slow
@each_kind
@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_each_step_is_the_best_by_statsmodels(kind, direction):
    table, keywords = sample(kind)
    result = bs.stepwise(table, "y", direction=direction, criterion="aic", dispersion=1, **keywords)
    current, values = set() if direction == "forward" else set(TERMS), []
    while True:
        values.append(glm(table, keywords, sorted(current)).aic)
        moves = set(TERMS) - current if direction == "forward" else current
        aic = {term: glm(table, keywords, sorted(current ^ {term})).aic for term in moves}
        if min(aic.values(), default=np.inf) >= values[-1]:
            break
        current ^= {min(aic, key=aic.get)}
    assert result.best.terms == sorted(current)
    assert [step["value"] for step in result.steps] == pytest.approx(values)
    assert "χ²" in str(result) or len(values) == 1


@each_kind
@pytest.mark.parametrize(
    "how", [{"direction": "both", "criterion": "p"}, {"direction": "top_down"}, {"cv": 3}]
)
def test_other_ways_to_step_find_the_terms_that_matter(kind, how):
    table, keywords = sample(kind, rows=300)
    assert set(bs.stepwise(table, "y", **how, **keywords).best.terms) >= {"a", "b", "f"}


def test_p_values_too_small_for_a_double_keep_their_order():
    logs = log_chi2_p(np.array([1300.0, 5000, 5000]), np.array([2, 2, 5]))
    assert logs[:2] == pytest.approx([-650, -2500]) and logs[2] > logs[1]


def test_the_logistic_lasso_is_that_of_scikit_learn():
    table, _ = sample("binary")
    x = table[TERMS[:4]] / table[TERMS[:4]].std(ddof=0)
    theirs = LogisticRegression(l1_ratio=1, C=1 / (150 * 0.03), solver="saga", tol=1e-10)
    theirs.fit(x, table.y)
    ours = bs.lasso(x, table.y, family="binomial", penalty=0.03).best
    coefficients = [ours.coefficients.get(name, 0) for name in x]
    assert coefficients == pytest.approx(theirs.coef_[0], abs=1e-6)
    assert ours.predict(x) == pytest.approx(theirs.predict_proba(x)[:, 1], abs=1e-6)


@each_kind
@pytest.mark.parametrize("penalty", [0.01, 0.08])
def test_the_group_lasso_meets_its_conditions_of_optimality(kind, penalty):
    table, keywords = sample(kind)
    best = bs.lasso(table, "y", penalty=penalty, include="d", **keywords).best
    weights = table.n.to_numpy() if "n" in table else np.ones(150)
    shares = weights / weights.sum()
    scores = shares * (table.y - best.predict(table))
    assert scores.to_numpy() @ design(table, ["d"]) == pytest.approx([0, 0], abs=1e-6)
    for term in ("a", "b", "c", "f"):
        x = design(table, [term])[:, 1:]
        x -= shares @ x
        pull = np.linalg.norm(np.linalg.solve(np.linalg.cholesky(x.T * shares @ x), scores @ x))
        limit = penalty * x.shape[1] ** 0.5
        assert pull == pytest.approx(limit, rel=1e-3) if term in best.terms else pull < limit
    refit = glm(table, keywords, best.terms)
    assert list(best.maximum_likelihood.values()) == pytest.approx(refit.params)
    trials = {"var_weights": weights} if "n" in table else {}
    family = type(refit.family)()
    assert best.objective == pytest.approx(family.deviance(table.y, best.predict(table), **trials))


@pytest.mark.slow
def test_the_lasso_stays_finite_where_terms_separate():
    table, keywords = sample("binary", rows=60)
    table["d"] = table.y * (table.index < 9)
    for forced in ([], ["d"]):
        result = bs.lasso(table, "y", include=forced, relaxed=True, cv=3, **keywords)
        assert max(map(abs, result.best.coefficients.values())) < 10


def test_folds_keep_a_rare_class_in_proportion():
    x, y = np.arange(200.0), np.arange(200) % 20 == 0
    candidates = bs.CandidateSet(x, y, family="binomial")
    assert [y[part.rows].sum() for part in make_folds(candidates, 10, 0).held_out] == [1] * 10
    held = make_folds(candidates, 0.3, 0).held_out[0].rows
    assert (len(held), y[held].sum()) == (60, 3)


@each_kind
def test_validation_scores_the_held_out_deviance(kind):
    table, keywords = sample(kind)
    split = [(np.arange(100), np.arange(100, 150))]
    result = bs.stepwise(table, "y", include="a", max_size=1, cv=split, **keywords)
    fit, held = glm(table[:100], keywords, ["a"]), table[100:]
    mean = fit.predict(design(held, ["a"]), offset=np.log(held.t.to_numpy()))
    weights = held.n if "n" in held else np.ones(50)
    expected = type(fit.family)().deviance(held.y, mean, weights) / weights.sum()
    assert result.details["validation"]["chosen"]["error"] == pytest.approx(expected)
    assert "mean deviance" in str(result)


def test_compare_gives_the_auc_and_the_brier_score():
    table, keywords = sample("binary")
    training, held = next(StratifiedKFold(3).split(table, table.y))
    study = bs.compare(
        table, "y", methods=["forward"], cv=[(training, held)], criterion="bic", **keywords
    )
    chances = bs.stepwise(table.iloc[training], "y", **keywords).predict(table.iloc[held])
    (row,) = study.methods
    assert row["auc"] == pytest.approx(roc_auc_score(table.y[held], chances))
    assert row["brier"] == pytest.approx(brier_score_loss(table.y[held], chances))
    assert "AUC" in str(study) and "RSS" not in str(study)


@each_kind
def test_infer_tests_on_the_other_rows(kind):
    table, keywords = sample(kind, rows=300)
    study = bs.infer(table, "y", method="forward", dispersion=1, **keywords)
    theirs = glm(table.iloc[study.inference_rows], keywords, study.terms)
    assert study.to_frame().p.tolist() == pytest.approx(2 * stats.norm.sf(abs(theirs.tvalues)))
    assert "ratio" in str(study)


def test_stability_with_two_events():
    x = np.random.default_rng(0).normal(size=(50, 3))
    study = bs.stability(x, x[:, 0] > np.sort(x[:, 0])[-3], family="binomial", resamples=8)
    assert study.terms[0] == {"name": "x0", "frequency": 1, "std_error": 0, "selected": True}
