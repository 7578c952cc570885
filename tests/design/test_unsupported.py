import pytest

import bestsubset as bs
from tests.design.tables import flats

TABLE = flats()


@pytest.mark.parametrize(
    ("formula", "said"),
    [
        ("y ~ s(a) + b", r"GAM.*ns\(x, df=4\)"),
        ("y ~ mgcv::s(a, bs='cr', k=5)", "GAM"),
        ("y ~ te(a, b)", "GAM"),
        ("Hist(y, b) ~ a", "Competing risks"),
        ("y ~ tt(a)", "change over time"),
        ("y ~ a + (a | f)", "Random slopes.*not offered"),
        ("y ~ a + (1 + log(a) | f/g)", "Random slopes"),
        ("y ~ rcs(a, 4)", r"write ns\("),
        ("y ~ sqr(a)", r"the nearest is sqrt\(\)"),
        ("y ~ lag(a)", "add its values to the table"),
    ],
)
def test_a_formula_for_another_model_gets_a_message_about_that_model(formula, said):
    with pytest.raises(bs.InputError, match=said) as caught:
        bs.CandidateSet(TABLE, formula=formula)
    assert "arcsinh" not in str(caught.value)


def test_a_column_may_be_named_like_such_a_term():
    table = TABLE.rename(columns={"a": "s", "b": "(1 | g)"})
    assert bs.CandidateSet(table, formula="y ~ s + `(1 | g)`").terms == ("s", "(1 | g)")


def test_three_classes_and_other_families():
    with pytest.raises(bs.InputError, match=r"3 classes.*Multinomial.*not offered.*I\(f == "):
        bs.CandidateSet(TABLE, "f")
    with pytest.raises(bs.InputError, match=r"not offered. family='negbin' is"):
        bs.CandidateSet(TABLE, "y", family="negative binomial")
