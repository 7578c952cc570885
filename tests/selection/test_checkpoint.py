import hashlib
import itertools
import json
import math
import shutil
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import bestsubset as bs
from bestsubset.search import tuning
from bestsubset.search.checkpoint import SearchFile
from bestsubset.search.deadline import Deadline
from bestsubset.search.goal import Goal
from bestsubset.search.interface import Resources, SolverOptions
from bestsubset.selection.searching import Searcher
from bestsubset.solvers import bnb
from bestsubset.solvers.bnb.glm import minorant
from bestsubset.solvers.bnb.tuning import TUNING
from bestsubset.verifier import Verifier
from tests.campaign import attempts as campaign
from tests.campaign import likelihoods, long_runs
from tests.selection.samples import every_model, ranked_values
from tests.support.problems import make_problem

# Whole numbers from a fixed rule, so that the stored file fits them on every machine.
CELLS = np.array([pow(7, cell + 5, 1009) % 23 for cell in range(30 * 11)], float).reshape(30, 11)
TABLE = pd.DataFrame(CELLS, columns=[*"yabcdefghij"])
KEYWORDS = {"max_size": 10, "criterion": "aic", "nbest": 2, "warm_start": False, "threads": 1}


@pytest.fixture(autouse=True)
def short_slices(monkeypatch):
    monkeypatch.setattr(TUNING, "slice_work", 1.0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "search"


@pytest.fixture
def begun(path):
    assert next(long_runs.in_parts(path, [40], TABLE, "y", **KEYWORDS)).interrupted
    return path


def growing(first=5):
    return (int(first * 1.5**call) for call in itertools.count())


def refusal(path, table=TABLE, **changes):
    before = path.read_bytes()
    with pytest.raises(bs.InputError, match="It is left as it is") as refused:
        bs.select(table, "y", **KEYWORDS | changes, checkpoint=path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]
    return str(refused.value)


def rewrite(path, change):
    """With a checksum that fits."""
    record = json.loads(path.read_bytes().partition(b"\n")[2])
    change(*record["searches"].values())
    body = json.dumps(record).encode()
    checksum = hashlib.sha256(body).hexdigest().encode()
    path.write_bytes(b"bestsubset checkpoint 1 %s\n%s" % (checksum, body))


@pytest.mark.slow
def test_every_engine_and_question_in_parts():
    attempts = [campaign.attempt(seed, "resumed") for seed in range(4 * len(long_runs.SOURCES))]
    assert [line for _, _, wrong in attempts for line in wrong] == []
    assert sum("ran a resumed search" in outcomes for _, outcomes, _ in attempts) > 10


def test_parts_repeat_little_work_and_a_finished_search_none(path, monkeypatch):
    noise = np.random.default_rng(0).normal(size=(50, 29))
    data, keywords = (noise[:, 1:], noise[:, 0]), {"size": 12, "warm_start": False, "threads": 1}
    with long_runs.interrupting_after(math.inf) as steps:
        whole = bs.select(*data, **keywords)
    parts = list(long_runs.in_parts(path, [next(steps) // 4] * 9, *data, **keywords))
    assert len(parts) >= 4
    assert (parts[-1].status, parts[-1].best.terms) == ("optimal", whole.best.terms)
    assert sum(part.nodes for part in parts) <= 1.3 * whole.nodes
    assert [part.best.bound for part in parts] == sorted(part.best.bound for part in parts)
    assert str(path) in parts[0].advice and parts[-1].advice is None
    monkeypatch.setattr(bnb, "solve", None)
    other_means = {"threads": 2, "time_limit": 1e-9, "warm_start": True, "seed": 3}
    again = bs.select(*data, **keywords | other_means, checkpoint=path)
    assert (again.status, again.best.terms) == ("optimal", whole.best.terms)
    assert "resumed from the checkpoint" in again.notes[-1]


def test_the_stored_file_of_format_1_goes_on_to_the_right_answer(path):
    shutil.copy(Path(__file__).with_name("format1.checkpoint"), path)
    candidates = bs.CandidateSet(TABLE, "y")
    result, models = bs.select(candidates, **KEYWORDS, checkpoint=path), every_model(candidates)
    ranked = ranked_values(candidates, models, "aic", 1.0)
    assert list(campaign.faults(candidates, KEYWORDS, result, models, ranked)) == []
    assert {fit.status for fit in (result.best, *result.path)} == {"optimal"}
    (search,) = json.loads(path.read_bytes().partition(b"\n")[2])["searches"].values()
    assert search["calls"] == 2


def test_folds_go_on_too(path):
    keywords = {"cv": 3, "ridge": [0.0, 0.1], "max_size": 5, "warm_start": False, "threads": 1}
    *parts, last = long_runs.in_parts(path, growing(40), TABLE, "y", **keywords)
    whole = bs.select(TABLE, "y", **keywords)
    assert len(parts) > 2 and (last.details, last.best.terms) == (whole.details, whole.best.terms)
    with mock.patch.object(bnb, "solve", None):
        assert bs.select(TABLE, "y", **keywords, jobs=2, checkpoint=path).details == whole.details


def test_a_list_that_narrows_and_is_refitted_in_batches_misses_nothing(path, monkeypatch):
    monkeypatch.setattr(tuning.TUNING, "first_listed", 20)
    keywords = KEYWORDS | {"nbest": 1, "within": 8.0}
    *parts, last = long_runs.in_parts(path, [120] * 200, TABLE, "y", **keywords)
    table = bs.all_subsets(TABLE, "y", criterion="aic")
    near = table[table["aic"] <= table["aic"].min() + 8]
    assert len(parts) > 5 and len(near) > 100 and last.complete
    assert [fit.aic for fit in last.top] == pytest.approx(sorted(near["aic"]))


def test_a_list_whose_first_pass_holds_only_ties(path, monkeypatch):
    monkeypatch.setattr(tuning.TUNING, "first_listed", 2)
    table = TABLE[["y", "h"]].assign(**dict.fromkeys("klmno", TABLE["h"]))
    keywords = {"criterion": "aic", "within": 1.0, "min_size": 1, "checkpoint": path}
    for _ in range(2):
        result = bs.select(table, "y", **keywords)
        assert result.complete and len(result.top) == 2**6 - 1


@pytest.mark.slow
def test_a_search_under_a_minorant_goes_on(path, monkeypatch):
    monkeypatch.setattr(TUNING, "minorant_terms", 0)
    rng = np.random.default_rng(5)
    x = rng.normal(size=(3000, 7))
    y = 1.0 * (rng.random(3000) < 0.5 + x[:, 0] / 40)
    candidates = bs.CandidateSet(x, y, family="binomial")
    keywords = {"criterion": "aic", "nbest": 1, "dispersion": 1.0, "max_size": 7, "threads": 1}
    models, found = likelihoods.every_model(candidates, "binomial", range(8)), []
    ranked = likelihoods.ranked_values(candidates, "binomial", models, "aic")

    def watched(search, highest):
        found.append(minorant.minorant(search, highest))
        return found[-1]

    monkeypatch.setattr(bnb.run, "minorant", watched)
    parts = list(long_runs.in_parts(path, [6] * 100, candidates, **keywords))
    assert sum(each is not None for each in found) > 2 and parts[-1].status == "optimal"
    for part in parts:
        assert list(campaign.faults(candidates, keywords, part, models, ranked)) == []


def test_a_proof_within_a_box_is_kept(path):
    x = np.random.default_rng(1).normal(size=(12, 21))
    problem, searchers = make_problem(x[:, 1:], x[:, 0] / 9 + x[:, 1:5].sum(axis=1)), []
    for _ in range(2):
        checkpoint = SearchFile(path, {}, print)
        options = SolverOptions("bnb", threads=1, long_run=Resources(checkpoint))
        searchers.append(searcher := Searcher(problem, Goal((4,)), options))
        searcher.fill([4], Deadline())
        assert searcher.search_in_box(4, Deadline()) and not searcher.proved(4)
        checkpoint.save()
    assert searchers[0].nodes > searchers[1].nodes == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"table": TABLE.assign(j=TABLE["j"] + (TABLE.index == 29) * 1e-12)}, "the data"),
        ({"table": TABLE.rename(columns={"j": "k"})}, "the terms or their order"),
        ({"weights": np.arange(1.0, 31)}, "weights"),
        ({"intercept": False}, "intercept"),
        ({"rules": [bs.requires("a", "b")]}, "the rules"),
        ({"include": ["a"]}, "the rules"),
        ({"family": "poisson"}, "family"),
        ({"min_size": 1}, "the rules, min_size"),
        ({"max_size": 9}, "max_size"),
        ({"criterion": "bic"}, "criterion"),
        ({"nbest": 1}, "nbest"),
        ({"ridge": 0.1}, "ridge"),
        ({"bounds": (0, None)}, "bounds"),
        ({"gap": 0.01}, "gap"),
        ({"sample_size": 60}, "sample_size"),
    ],
)
def test_another_question_is_refused(begun, changes, cause):
    assert f"differs in {cause}" in refusal(begun, **changes)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[:-20], "damaged or incomplete"),
        (lambda text: text[:30], "damaged or incomplete"),
        (lambda text: text.replace(b'"calls":1', b'"calls":2'), "damaged or incomplete"),
        (lambda text: b"", "it is empty"),
        (lambda text: b"y,a\n1,2\n", "not a checkpoint"),
        (lambda text: text.replace(b"checkpoint 1", b"checkpoint 2"), "it has format 2"),
    ],
)
def test_a_damaged_or_foreign_file_is_refused(begun, damage, cause):
    begun.write_bytes(damage(begun.read_bytes()))
    assert cause in refusal(begun)


def _set(container, key, value):
    container[key] = value


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda state: _set(state["models"][0], 0, 1.0), "fitted again"),
        (lambda state: _set(state["proved"], "ranked", 3), "fitted again"),
        (lambda state: state["models"][0].append(10), "damaged"),
        (lambda state: state["open"][0]["subtrees"][0][0].append(10), "damaged"),
        (lambda state: state["open"][0]["subtrees"][0][0].append(10**15), "damaged"),
        (lambda state: state["open"][0]["subtrees"][0][0].append(-2), "damaged"),
        (lambda state: _set(state["open"][0]["subtrees"][0], 2, 10**12), "damaged"),
        (lambda state: _set(state["open"][0]["subtrees"][0], 2, -1), "damaged"),
        (lambda state: _set(state["open"][0]["subtrees"][0], 1, "ffff"), "damaged"),
        (lambda state: state["proved"]["by_size"].pop(), "damaged"),
        (lambda state: state.pop("open"), "damaged"),
    ],
)
def test_saved_figures_are_not_trusted(begun, change, cause):
    rewrite(begun, change)
    assert cause in refusal(begun)


@pytest.mark.parametrize("nodes", [40, 10**6])
@pytest.mark.parametrize("has_factor", [False, True])
def test_a_new_estimate_of_the_dispersion_keeps_what_does_not_rest_on_it(
    has_factor, nodes, path, monkeypatch
):
    table = TABLE.iloc[:, :8].assign(g=pd.Categorical(TABLE["g"] % 3)) if has_factor else TABLE
    keywords, estimate = KEYWORDS | {"family": "poisson", "nbest": 1}, Verifier.criterion
    with monkeypatch.context() as earlier:
        earlier.setattr(Verifier, "criterion", lambda *a: replace(estimate(*a), divisor=40.0))
        saved = next(long_runs.in_parts(path, [nodes], table, "y", **keywords))
    monkeypatch.setattr(Verifier, "criterion", lambda *a: replace(estimate(*a), divisor=1.01))
    fresh, resumed = (bs.select(table, "y", **keywords, checkpoint=each) for each in (None, path))
    assert "resumed" in resumed.notes[-1]
    for ours, truth in zip([resumed.best, *resumed.path], [fresh.best, *fresh.path], strict=True):
        assert (ours.terms, ours.status) == (truth.terms, "optimal")
    if not saved.interrupted:
        assert saved.best.terms != fresh.best.terms and resumed.nodes < fresh.nodes


def test_a_file_of_too_many_values_is_neither_read_nor_written(begun, tmp_path, monkeypatch):
    monkeypatch.setattr("bestsubset.search.checkpoint.MOST_VALUES", 20)
    assert "more than 20 values" in refusal(begun)
    result = bs.select(TABLE, "y", checkpoint=tmp_path / "new")
    assert any("more than 20 values" in note for note in result.notes)
    assert not (tmp_path / "new").exists()


def test_the_file_does_not_grow_with_the_rows_nor_hold_their_values(tmp_path):
    sizes = []
    for rows in (30, 3000):
        values = np.random.default_rng(0).normal(size=(rows, 11))
        path, data = tmp_path / str(rows), (values[:, 1:], values[:, 0])
        next(long_runs.in_parts(path, [40], *data, **KEYWORDS))
        sizes.append(len(text := path.read_text("ascii")))
        assert not any(repr(abs(value))[:12] in text for value in values[:30].ravel().tolist())
    assert sizes[1] < 2 * sizes[0]


def test_a_file_that_appears_during_the_search_is_not_overwritten(path):
    said, solve = [], bnb.solve

    def intrude(search):
        path.write_text("notes")
        return solve(search)

    with mock.patch.object(bnb, "solve", intrude):
        result = bs.select(TABLE, "y", **KEYWORDS, checkpoint=path, notify=said.append)
    assert (path.read_text(), result.status) == ("notes", "optimal")
    assert said == result.notes[-1:] and "was not saved" in said[0]


def test_what_cannot_be_saved_is_refused_before_the_search(path):
    for keywords, cause in [
        ({"checkpoint": 3}, "a file's name"),
        ({"checkpoint": path.parent}, "not a regular file"),
        ({"checkpoint": path / "below"}, "Cannot write"),
        ({"checkpoint": path, "solver": "highs"}, "only the built-in search.*highs"),
        ({"checkpoint": path, "loss": "absolute"}, "only the built-in search"),
        ({"checkpoint": path, "size": 11}, "only 10 candidate terms"),
    ]:
        with pytest.raises(bs.InputError, match=cause):
            bs.select(TABLE, "y", **{"size": 2} | keywords)
    assert not path.exists()


def test_without_one_the_advice_mentions_it():
    with long_runs.interrupting_after(40):
        assert "With checkpoint," in bs.select(TABLE, "y", **KEYWORDS).advice
