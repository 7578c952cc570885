import dataclasses

import pytest

import bestsubset as bs
from tests.campaign import attempts as campaign
from tests.selection.samples import every_model, random_candidates


@pytest.mark.slow
@pytest.mark.sampled
@pytest.mark.parametrize("first", range(0, 200, 50))
def test_a_slice_of_the_campaign(first):
    assert [line for seed in range(first, first + 50) for line in campaign.attempt(seed)[2]] == []


@pytest.mark.slow
@pytest.mark.parametrize("seed", [2027, 3216])
def test_ridge_tells_apart_near_copies_with_large_means(seed):
    kind, _, keywords = campaign.draw(seed)
    assert (kind, keywords["ridge"]) == ("means", 1e-6)
    assert campaign.attempt(seed)[2] == []


@pytest.mark.parametrize(("seed", "kind"), [(11064, "chained"), (16247, "near_copies")])
def test_copies_that_differ_only_by_rounding_are_not_interchangeable(seed, kind):
    assert campaign.draw(seed)[0] == kind
    assert campaign.attempt(seed)[2] == []


def test_a_heavy_row_is_fitted_where_constraints_cancel_the_slopes_of_near_copies():
    assert campaign.attempt(7100429, "weights")[1:] == (["optimal", "optimal"], [])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "path"),
    [
        *((name, "optimal") for name in ("absolute", "constraints", "offsets", "copies")),
        ("weights", "weights refused"),
        ("threads", "ran shared work"),
        ("dependences", "ran an exact group"),
        ("columns", "ran coordinate descent"),
        ("single", "ran single precision"),
    ],
)
def test_a_slice_of_each_family(family, path):
    attempts = [campaign.attempt(seed, family) for seed in range(6 if "ran" in path else 25)]
    assert [line for _, _, wrong in attempts for line in wrong] == []
    assert any(path in outcomes for _, outcomes, _ in attempts)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "count", "paths"),
    [
        ("large", 100, ["a fitted diagonal", "a growing working set", "screening", "shared work"]),
        (
            "boxes",
            100,
            [
                "a focus",
                "a fitted diagonal",
                "a growing working set",
                "single precision",
                "single-precision rows",
                "partial slopes",
                "the admission of all terms",
                "a scan that cleared pairs",
                "a scan that cleared triples",
            ],
        ),
        ("bounds", 25, ["a scan that cleared triples", "a tilted cover"]),
    ],
)
def test_the_paths_for_many_columns_and_for_bounds(family, count, paths):
    attempts = [campaign.attempt(seed, family) for seed in range(count)]
    assert [line for _, _, wrong in attempts for line in wrong] == []
    assert {f"ran {path}" for path in paths} <= {each for _, own, _ in attempts for each in own}


@pytest.mark.slow
@pytest.mark.parametrize("family", ["negbin", "random"])
def test_models_with_parameters_of_their_own(family):
    assert [line for seed in range(4) for line in campaign.attempt(seed, family)[2]] == []


@pytest.mark.slow
def test_each_cut_and_floor_of_the_pyomo_route():
    attempts = [campaign.attempt(seed, "cuts") for seed in range(45)]
    assert [line for _, _, wrong in attempts for line in wrong] == []
    assert sum("optimal" in outcomes for _, outcomes, _ in attempts) > 30
    assert any("ran a tilted cover" in outcomes for _, outcomes, _ in attempts)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["absorbed", "branched"])
def test_a_factor_that_is_absorbed(family):
    attempts = [campaign.attempt(seed, family) for seed in range(60)]
    assert [line for _, _, wrong in attempts for line in wrong] == []
    paths = {each for _, own, _ in attempts for each in own}
    assert ("ran two branches" in paths) == (family == "branched")
    assert {"ran the generic engine", "ran a sum of squares under the deviance"} <= paths
    assert "ran a resumed search" in paths


@pytest.mark.parametrize("seed", [45, 81, 103, 343, 365, 381])
def test_no_limit_is_met_by_the_rounding_in_a_dependence(seed):
    assert campaign.attempt(seed, "absolute")[2] == []


def test_the_campaign_sees_a_false_proof_and_a_high_bound():
    candidates, keywords = random_candidates(0, "plain"), {"size": 2, "nbest": 1}
    result, models = bs.select(candidates, **keywords), every_model(candidates)
    for change, expected in [
        ({"support": models[2][1].support}, "is called optimal"),
        ({"bound": 1.001 * result.best.objective}, "exceeds"),
    ]:
        wrong = dataclasses.replace(result, path=[dataclasses.replace(result.best, **change)])
        assert expected in next(campaign.faults(candidates, keywords, wrong, models))


@pytest.mark.parametrize(
    ("family", "seed"), [("constraints", 700885), ("weights", 700739), ("weights", 700893)]
)
def test_refining_a_fit_between_near_copies_crosses_no_limit(family, seed):
    assert campaign.attempt(seed, family)[2] == []


@pytest.mark.slow
def test_scip_keeps_every_cut():
    pytest.importorskip("pyscipopt")
    solver, _, faults = campaign.attempt(700580, "binomial")
    assert (solver, faults) == ("scip", [])


@pytest.mark.slow
def test_a_list_that_has_narrowed_to_its_ties_is_resumed():
    assert campaign.attempt(7100162, "resumed")[2] == []
