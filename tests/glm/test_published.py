"""Optima of Kimura (2019), refitted in R, and Poisson optima from brute force in R."""

import pytest

import bestsubset as bs


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "criterion", "value", "size"),
    [
        ("parkinsons", "aic", 113.4970, 7),
        ("parkinsons", "bic", 137.5980, 5),
        ("wpbc", "aic", 147.0370, 18),
        ("wpbc", "bic", 192.3634, 9),
        ("seismic", "aic", 1097.1088, 8),
        ("seismic", "bic", 1127.3971, 3),
        ("spectf", "aic", 168.3343, 14),
        ("spectf", "bic", 196.8177, 4),
        ("biodeg", "aic", 653.2866, 22),
        pytest.param("biodeg", "bic", 744.2208, 14, marks=pytest.mark.exhaustive),
    ],
)
def test_logistic_optima(data_folder, name, criterion, value, size):
    table = data_folder / f"{name}.csv"
    result = bs.select(table, "y", family="binomial", criterion=criterion, time_limit=None)
    assert (result.status, result.best.size) == ("optimal", size)
    assert getattr(result.best, criterion) == pytest.approx(value, abs=1e-4)


@pytest.mark.slow
def test_german_credit_reaches_the_best_published_aic(data_folder):
    table = data_folder / "german_credit.csv"
    result = bs.select(table, "y", family="binomial", criterion="aic", time_limit=3)
    assert result.best.bound <= result.best.aic <= 958.1484 + 1e-4


@pytest.mark.slow
@pytest.mark.parametrize(("name", "value"), [("wpbc", 152.13), ("spectf", 169.42)])
def test_backward_elimination_stops_short(data_folder, name, value):
    keywords = {"family": "binomial", "criterion": "aic", "direction": "backward"}
    assert round(bs.stepwise(data_folder / f"{name}.csv", "y", **keywords).best.aic, 2) == value


def test_doctor_visits(data_folder):
    visits = bs.CandidateSet(data_folder / "doctor_visits.csv", "visits", family="poisson")
    aic, bic = (bs.select(visits, criterion=name, dispersion=1) for name in ("aic", "bic"))
    assert (aic.status, bic.status, aic.best.size) == ("optimal", "optimal", 10)
    assert (aic.best.aic, bic.best.bic) == pytest.approx((6734.5286, 6782.7398), abs=1e-4)
    assert bic.best.terms == ["gender", "age", "illness", "reduced", "health"]
    assert bs.verify(visits, visits.terms).dispersion == pytest.approx(1.3276, abs=1e-4)


def test_all_of_brca_separates(data_folder):
    brca = bs.CandidateSet(data_folder / "brca.csv", "y")
    fit = bs.verify(brca, brca.terms)
    assert (fit.deviance, fit.separated) == (0, list(fit.coefficients))
    assert 0 < fit.predict(data_folder / "brca.csv").min() < 0.01
