import numpy as np
import pytest

from bestsubset.solvers.bnb.sparse import nogil_lapack


@pytest.mark.parametrize("count", [1, 2, 70])
def test_each_routine_agrees_with_numpy(count):
    x = np.random.default_rng(count).normal(size=(2 * count + 3, count))
    matrix = x.T @ x
    factor = matrix.copy("F")
    assert nogil_lapack.cholesky(factor)
    root, inverse = factor.copy("F"), factor.copy("F")
    nogil_lapack.invert_triangle(root)
    nogil_lapack.invert_product(inverse)
    assert np.triu(factor) == pytest.approx(np.linalg.cholesky(matrix).T)
    assert np.triu(root) == pytest.approx(np.linalg.inv(np.triu(factor)))
    assert np.triu(inverse) == pytest.approx(np.triu(np.linalg.inv(matrix)))
    lowered = matrix - 1.0001 * np.linalg.eigvalsh(matrix)[0] * np.eye(count)
    assert not nogil_lapack.cholesky(lowered.copy("F"))

    padded = np.ones((count, count + 5))
    nogil_lapack.product_adder(padded[:, :count].T, x[:2].T, x[2:4].T)()
    assert pytest.approx(1 + x[:2].T @ x[2:4]) == padded[:, :count].T
    assert (padded[:, count:] == 1).all()
