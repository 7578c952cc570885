import numpy as np
import pandas as pd
import pytest

import bestsubset as bs
from bestsubset.design.disguise import disguise_notes

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(300, 3)), columns=["educ", "exper", "noise"])
TABLE["lwage"] = 2 + 0.3 * TABLE.educ + 0.2 * TABLE.exper + 0.3 * RNG.normal(size=300)
WAGE = np.exp(TABLE.lwage)


def flagged(table, response="lwage", **keywords):
    candidates = bs.CandidateSet(table, response, **keywords)
    return " ".join(disguise_notes(candidates, candidates.terms))


@pytest.mark.parametrize(
    "wage",
    [
        WAGE,
        1 / WAGE,
        WAGE.round(),
        WAGE.rank(),
        WAGE.mask(WAGE.index == 7, 1.0),
        WAGE > 8,
        pd.cut(WAGE, [0, 5, 8, 11, 99], labels=["low", "fair", "good", "high"]).astype(str),
    ],
    ids=["exp", "falling", "rounded", "rank", "one error", "flag", "bands"],
)
def test_the_response_in_another_form_is_named(wage):
    assert flagged(TABLE.assign(wage=wage)).startswith("'wage' looks like the response")


def test_it_is_found_behind_a_formula_and_behind_a_yes_no_response():
    table = TABLE.assign(wage=WAGE, rich=WAGE > 8)
    assert "'wage' looks" in flagged(table, None, formula="lwage ~ educ + ns(wage, 3)")
    assert "'lwage' looks" in flagged(table, None, formula="log(wage) ~ educ + lwage")
    assert "exclude=['lwage', 'wage']" in flagged(table, "rich")


def test_strong_predictors_and_chance_are_not_taken_for_it():
    assert not flagged(TABLE.assign(close=TABLE.lwage + 0.02 * TABLE.noise))
    assert not flagged(TABLE.assign(outlier=TABLE.lwage == TABLE.lwage.max()))
    # A rare exposure that always ends in the event, and a response measured once for each level.
    events = TABLE[["educ"]].assign(y=TABLE.lwage > 2, rare=TABLE.lwage > 2.8)
    assert not flagged(events, "y")
    assert not flagged(pd.DataFrame({"site": [*"abcde"] * 60, "y": [1, 4, 2, 8, 5] * 60}), "y")
    wide = pd.DataFrame(RNG.normal(size=(8, 3000))).add_prefix("x")
    assert not flagged(wide.assign(y=[0, 1] * 4), "y")


@pytest.mark.parametrize("method", [bs.select, bs.stepwise])
def test_it_is_said_first_and_only_if_selected(method):
    result = method(TABLE.assign(wage=WAGE), "lwage")
    assert str(result).startswith("Warning: 'wage' looks like the response")
    assert "exclude=['wage']" in " ".join(result.to_dict()["notes"])
    assert "Warning" not in str(method(TABLE.assign(wage=WAGE), "lwage", exclude=["wage"]))
