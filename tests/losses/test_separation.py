import tracemalloc
from unittest import mock

import numpy as np
import pytest
from scipy import optimize, special

import bestsubset as bs
from bestsubset.fitting import coordinates, firth, separation
from bestsubset.selection.options import build_problem
from bestsubset.verifier.evaluation import deviance
from tests.campaign import likelihoods


def movable_rows(design, pulls, normals):
    """By the primal program, in which every row has a variable of its own."""
    rows, width = design.shape
    signs = np.where(pulls == 0, 1, pulls)
    moves = np.hstack([design * signs[:, None], -np.eye(rows)])
    limits = np.hstack([normals, np.zeros((len(normals), rows))])
    still = np.hstack([design, np.zeros((rows, rows))])[pulls == 0]
    solution = optimize.linprog(
        np.repeat([0, -1], [width, rows]),
        A_ub=-np.vstack([moves, limits]),
        b_ub=np.zeros(rows + len(limits)),
        A_eq=still,
        b_eq=np.zeros(len(still)),
        bounds=[(None, None)] * width + [(0, 1)] * rows,
    )
    return solution.x[width:] > 0.5


@pytest.mark.parametrize("seed", range(40))
def test_separated_rows_are_those_of_the_program_on_all_rows_and_dummies(seed, monkeypatch):
    monkeypatch.setattr(separation, "_FIRST_ROWS_TESTED", 2)
    rng = np.random.default_rng(seed)
    rows, width, count = 30, rng.integers(1, 4), rng.integers(1, 7)
    x, levels = rng.integers(-2, 3, (rows, width)).astype(float), np.arange(rows) % count
    score = x @ rng.integers(-1, 2, width) + rng.integers(-2, 3, count)[levels]
    pulls = np.sign(score + rng.choice([0.1, 0.1, 0.6]) * rng.normal(size=rows))
    pulls[(score == 0) & (rng.random(rows) < 0.3)] = 0
    normals, guess = np.eye(width)[: int(seed % 3 == 0)], rng.normal(size=width + count)
    dense = np.hstack([x, np.eye(count)[levels]])
    padded = np.hstack([normals, np.zeros((len(normals), count))])
    expected = movable_rows(dense, pulls, padded).tolist()
    held = np.zeros(width + count, bool)
    plain, all_directions = separation.separate(dense, pulls, padded, held, guess, 1e-9)
    within, directions = separation.separate_within(x, levels, pulls, normals, guess[:width], 1e-9)
    assert plain.tolist() == within.tolist() == expected
    assert directions.shape[1] == np.linalg.matrix_rank(all_directions[:width], tol=1e-8)


@pytest.mark.parametrize("guess", [[1.0, 0.5], [-1.0, 0.2]])
def test_separable_levels_take_memory_in_proportion_to_their_rows(guess):
    x = np.random.default_rng(0).normal(size=(6000, 2))
    levels, pulls = np.arange(len(x)) % 2, np.sign(x @ [1, 0.5])
    arguments = levels, pulls, np.empty((0, 2)), np.array(guess), 1e-9
    separation.separate_within(x, *arguments)  # so that no import is measured
    tracemalloc.start()
    rows, directions = separation.separate_within(x, *arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rows.all()
    assert directions.shape == (2, 2)
    assert peak < 40 * x.nbytes  # all pairs would take 750 times


@pytest.mark.slow
def test_ordinary_rows_are_not_suspected_of_separation_however_many_they_are():
    y = np.arange(1_100_000) % 2
    problem = build_problem(np.arange(len(y))[:, None] % 3, y, {"family": "binomial"})[2]
    with mock.patch.object(coordinates, "separate", wraps=separation.separate) as spy:
        problem.maximum_likelihood(())
    assert not spy.call_args.args[1].any()


def test_extrapolation_reaches_the_same_finite_estimates_in_fewer_steps(monkeypatch):
    x = np.random.default_rng(0).normal(size=(500, 2))
    problem = build_problem(x, x @ [1, 0.5] > 0, {"family": "binomial"})[2]
    infinite, fits, steps = problem.penalised((0, 1)), [], []
    for remembered in (firth._REMEMBERED, 1):
        monkeypatch.setattr(firth, "_REMEMBERED", remembered)
        with mock.patch.object(firth, "augmented", wraps=firth.augmented) as spy:
            fits.append(problem.made_finite(infinite, penalised=False).coefficients)
        steps.append(spy.call_count)
    assert fits[0] == pytest.approx(fits[1], rel=1e-6)
    assert steps[0] < 0.8 * steps[1]


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize("bits", [28, 34])
@pytest.mark.parametrize("seed", range(3))
def test_nearly_collinear_columns_have_the_deviance_of_their_span(family, bits, seed):
    rng = np.random.default_rng(seed)
    apart = np.round(rng.normal(size=(60, 5)) * 2**10) / 2**10  # so that the sums below are exact
    predictor = apart[:, 0] + apart[:, 1]
    counts = rng.poisson(np.exp(predictor))
    y = counts if family == "poisson" else counts > 0
    close = apart.copy()
    close[:, 1] = apart[:, 0] + apart[:, 1] / 2**bits
    close[:, 3] = apart[:, 2] - apart[:, 0] + apart[:, 3] / 2**bits
    plain, problem = (build_problem(x, y, {"family": family})[2] for x in (apart, close))
    expected = pytest.approx(plain.maximum_likelihood((0, 1, 2, 3, 4)).objective, rel=1e-8)
    fit = problem.maximum_likelihood((0, 1, 2, 3, 4))
    assert fit.objective == expected
    assert deviance(problem.family, problem.data, fit) == expected


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize("beside", ["the same code", "a copy in single precision"])
def test_near_copies_do_not_stall_the_fit_of_a_column_with_an_outlier(family, beside):
    rng, rows = np.random.default_rng(1), 120
    x = rng.normal(size=(rows, 5))
    eta = x @ [0, 0, -1, -0.7, 0.5]
    y = rng.poisson(np.exp(eta)) if family == "poisson" else rng.random(rows) < special.expit(eta)
    coded = np.arange(rows) == y.argmin()
    x[coded, 2] = 999_999_999
    if beside == "the same code":
        x[coded, 3] = 999_999_999
    else:
        x[:, 1] = x[:, 0].astype(np.float32)
    # Both slopes are negative, so the row with the code is fitted exactly and counts for nothing.
    others = bs.CandidateSet(x[~coded], y[~coded], family=family)
    models = likelihoods.every_model(others, family, (3, 5))
    result = bs.select(x, y, family=family, max_size=5, warm_start=False, dispersion=1)
    for fit in (result.path[3], result.path[5]):
        best = models[fit.size][0]
        assert (fit.support, fit.status) == (best.support, "optimal")
        assert fit.objective == pytest.approx(best.objective, abs=1e-4)
