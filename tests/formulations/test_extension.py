import itertools

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from pyomo.gdp import Disjunction
from pyomo.mpec import Complementarity, complements

import bestsubset as bs
from tests.support import oracle
from tests.support.problems import make_problem

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 6))
Y = X @ [5, 4, 3, 1, 0.5, 0] + RNG.normal(size=40)
TABLE = pd.DataFrame(X, columns=list("abcdef")).assign(y=Y)


def best_where(permitted):
    problem = make_problem(X, Y)
    models = [
        oracle.fit(problem.data, problem.starts, s) for s in itertools.combinations(range(6), 3)
    ]
    named = {"".join("abcdef"[term] for term in model.support): model.objective for model in models}
    return min(filter(permitted, named), key=named.get)


def linear(model):
    model.mine = pyo.Constraint(expr=model.z["a"] + model.z["b"] + model.z["c"] + 1 <= 2)


def among_the_rules(model):
    model.rules.add(model.z["a"] <= model.z["f"])


def fixed(model):
    model.z["a"].fix(0)
    model.z["e"].setlb(1)


def product(model):
    model.mine = pyo.Constraint(expr=model.z["a"] * model.z["b"] == 0)


def own_binary(model):
    model.either = pyo.Var(domain=pyo.Binary)
    model.one = pyo.Constraint(expr=model.z["a"] + model.z["b"] <= 2 * model.either)
    model.other = pyo.Constraint(expr=model.z["c"] + model.z["d"] <= 2 * (1 - model.either))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("extend", "permitted"),
    [
        (linear, lambda terms: len(set(terms) & set("abc")) <= 1),
        (among_the_rules, lambda terms: "a" not in terms or "f" in terms),
        (fixed, lambda terms: "a" not in terms and "e" in terms),
        (product, lambda terms: not {"a", "b"} <= set(terms)),
        (own_binary, lambda terms: not (set(terms) & set("ab") and set(terms) & set("cd"))),
    ],
)
@pytest.mark.parametrize("warm_start", [True, False])
def test_added_constraints_that_cut_off_the_best_model(extend, permitted, warm_start):
    model = bs.formulate(TABLE, "y", size=3).clone()
    extend(model)
    result = bs.select(model, warm_start=warm_start, nbest=1 if warm_start else 5)
    assert warm_start or result.formulation == "normal_equations"
    assert "".join(result.best.terms) == best_where(permitted) != "abc"
    assert result.status == "optimal"


def test_a_models_own_sets_are_not_taken_for_a_change():
    model = bs.formulate(TABLE, "y", size=3, formulation="sos1").clone()
    linear(model)
    result = bs.select(model, solver="highs")
    assert "".join(result.best.terms) == best_where(lambda terms: len(set(terms) & set("abc")) <= 1)


def test_a_constraint_on_coefficients_of_a_number_and_a_level():
    table = TABLE.assign(g=np.tile(list("pqrs"), 10), y=Y + np.tile([0, 9, 20, 5], 10))
    model = bs.formulate(table, "y", size=2)
    level = [name for name in model.coefficient if name.startswith("g")][1]
    model.mine = pyo.Constraint(expr=model.coefficient[level] == 3 * model.coefficient["a"])
    best = bs.select(model).best
    x = np.column_stack(
        [np.ones(40), X[:, 0] + 3 * (table.g == "r"), table.g == "q", table.g == "s"]
    )
    expected, rss, *_ = np.linalg.lstsq(x, table.y)
    assert list(best.terms) == ["a", "g"]
    assert best.objective == pytest.approx(rss[0])
    assert best.coefficients[level] == pytest.approx(3 * expected[1])


def test_constraints_that_permit_no_model_are_named():
    model = bs.formulate(TABLE, "y", size=3)
    model.too_many = pyo.Constraint(expr=sum(model.z.values()) >= 4)
    with pytest.raises(bs.InfeasibleError, match="too_many"):
        bs.select(model)


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.cardinality.deactivate(),
        lambda model: model.del_component(model.cardinality),
        lambda model: model.cardinality[1].set_value(sum(model.z.values()) == 2),
        lambda model: model.objective.set_value(model.objective.expr + model.z["a"]),
        lambda model: model.objective.set_sense(pyo.maximize),
        lambda model: model.beta[0].fix(0),
        lambda model: model.rules.add(model.coefficient["a"] <= 3 * model.z["b"]),
        lambda model: model.add_component(
            "mine", Disjunction(expr=[[model.z["a"] == 0], [model.z["b"] == 0]])
        ),
        lambda model: model.add_component(
            "mine", Complementarity(expr=complements(model.z["a"] >= 0, model.z["b"] >= 0))
        ),
        lambda model: model.add_component(
            "either", pyo.SOSConstraint(var=model.z, sos=1, index=["a", "b"])
        ),
        lambda model: model.add_component("mine", pyo.LogicalConstraint(expr=False)),
    ],
)
def test_a_change_that_cannot_be_verified_is_refused(change):
    model = bs.formulate(TABLE, "y", size=3)
    change(model)
    with pytest.raises(bs.InputError, match=r"model\.z"):
        bs.select(model)


def test_a_solver_that_cannot_take_the_models_formulation_says_so():
    for formulation, changed in (("sos1", True), ("normal_equations", False)):
        model = bs.formulate(TABLE, "y", size=3, formulation=formulation)
        notes = " ".join(bs.select(model, solver="highs").notes)
        assert (f"highs cannot take {formulation}" in notes) == changed
