import numpy as np
import pytest

from bestsubset.baselines import group_lasso
from bestsubset.baselines.group_lasso import TOLERANCE, group_lasso_path


def draw(seed, rows, groups, widest, correlation):
    """Blocks that are not orthonormal, on weighted rows."""
    rng = np.random.default_rng(seed)
    widths = rng.integers(1, widest + 1, groups)
    x = rng.normal(size=(rows, widths.sum())) * np.sqrt(1 - correlation)
    x += rng.normal(size=(rows, 1)) * np.sqrt(correlation)
    y = x[:, :4] @ rng.normal(size=4) + rng.normal(size=rows)
    scale = rng.uniform(0.1, 3, rows)
    x, y = x * scale[:, None], y * scale
    return x, y, widths, np.abs(y @ x).max() * np.geomspace(0.9, 1e-3, 25)


def assert_optimal(x, y, widths, penalty, beta):
    cuts = widths.cumsum()[:-1]
    pulls = (y - x @ beta) @ x / penalty
    for pull, block in zip(np.split(pulls, cuts), np.split(beta, cuts), strict=True):
        pull = pull / np.sqrt(len(block))
        if block.any():
            assert np.abs(pull - block / np.linalg.norm(block)).max() < 5e-3
        else:
            assert np.linalg.norm(pull) < 1 + 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("correlation", [0, 0.999])
@pytest.mark.parametrize("widest", [1, 5])
@pytest.mark.parametrize(("rows", "groups"), [(80, 10), (20, 15), (12, 90)])
def test_the_optimality_conditions_hold_along_the_path(rows, groups, widest, correlation):
    for seed in range(3):
        x, y, widths, penalties = draw(seed, rows, groups, widest, correlation)
        path, gaps = group_lasso_path(x, y, widths, penalties)
        assert gaps.max() <= TOLERANCE
        for penalty, beta in zip(penalties, path, strict=True):
            assert_optimal(x, y, widths, penalty, beta)


@pytest.mark.parametrize("other", ["_newton", "_descend_together"])
def test_each_method_reaches_the_optimum_alone(other, monkeypatch):
    x, y, widths, penalties = draw(0, 200, 8, 3, 0)
    monkeypatch.setattr(group_lasso, other, lambda *arguments: None)
    path, _ = group_lasso_path(x, y, widths, penalties[[8]])
    assert_optimal(x, y, widths, penalties[8], path[0])


def test_one_penalty_is_solved_from_any_start():
    x, y, widths, penalties = draw(0, 200, 8, 3, 0)
    start = np.random.default_rng(1).normal(size=x.shape[1])
    beta = group_lasso.group_lasso(x, y, group_lasso.Groups(widths), penalties[8], start)
    assert_optimal(x, y, widths, penalties[8], beta)


@pytest.mark.parametrize("rows", [6, 60])
def test_only_the_first_of_two_copies_enters(rows):
    x, y, widths, penalties = draw(2, rows, 8, 3, 0.3)
    both, _ = group_lasso_path(np.hstack([x, -x]), y, np.tile(widths, 2), penalties)
    alone, _ = group_lasso_path(x, y, widths, penalties)
    assert both == pytest.approx(np.hstack([alone, 0 * alone]), abs=1e-6)


def test_the_gap_tells_when_the_steps_run_out(monkeypatch):
    monkeypatch.setattr(group_lasso, "_NEWTON_STEPS", 1)
    x, y, widths, penalties = draw(0, 12, 90, 3, 0.9)
    assert group_lasso_path(x, y, widths, penalties[-1:])[1][0] > 1e-3
