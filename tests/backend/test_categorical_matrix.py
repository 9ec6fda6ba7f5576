"""The block of numbers and categories gives every solver the answer of its dense form."""

import numpy as np
import pytest

from fastreg import GDRegressor, LinearRegression, Ridge, RidgeCV
from fastreg._backend import is_sparse, ops
from fastreg._data import ArrayRows
from fastreg._data.indicators import Indicators, design_matrix


def table(rng, n, sizes, numbers=2, offset=0.0, common=False):
    columns = [Indicators(rng.integers(-1, size, n).astype("i1"), size) for size in sizes]
    if common:
        columns[0].codes[5:] = 3
    for j in range(numbers):
        columns.insert(2 * j, rng.normal(size=n) + offset * j)
    parts = [
        c.codes[:, None] == np.arange(c.n_levels) if isinstance(c, Indicators) else c[:, None]
        for c in columns
    ]
    return design_matrix(columns), np.hstack(parts).astype(float)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("sizes", "numbers"), [((3, 0, 2), 2), ((127, 2, 30), 2), ((40,), 0)])
def test_primitives(rng, small_blocks, sizes, numbers, weighted):
    (X, D), Y = table(rng, 700, sizes, numbers), rng.normal(size=(700, 2))
    assert is_sparse(X) == (max(sizes) > 3)
    X, w = ops.slice_rows(X, slice(0, 700)), rng.random(700) if weighted else None
    V, shift = rng.normal(size=(D.shape[1], 3)), np.where(D.min(axis=0) < 0, 0.5, 0.0)
    assert np.array_equal(ops.dense(X), D)
    assert ops.times(X, V) == pytest.approx(D @ V)
    assert ops.transposed_times(X, Y) == pytest.approx(D.T @ Y)
    assert ops.column_squares(X, w) == pytest.approx((np.ones(700) if w is None else w) @ D**2)
    for row in (shift, shift + (np.arange(len(shift)) == 3)):
        A = np.c_[np.ones(700), D - row, Y - 1]
        G, found = A.T * (1 if w is None else w) @ A, ops.gram(X, Y, w, row, np.ones(2))
        assert np.c_[found.AtA, found.AtB] == pytest.approx(G[:-2], abs=1e-9)
        assert found.BtB == pytest.approx(G.diagonal()[-2:])


MODELS = [
    LinearRegression(),
    LinearRegression(solver="qr"),
    LinearRegression(fit_intercept=False),
    Ridge(solver="cg"),
    RidgeCV([0.1, 10.0]),
    GDRegressor(alpha=1.0, tol=1e-9),
    GDRegressor(alpha=50.0, method="minibatch", random_state=0, tol=1e-9),
]


@pytest.mark.parametrize("model", MODELS, ids=str)
@pytest.mark.parametrize(
    ("n", "offset", "common"), [(60, 0, False), (3000, 1e7, False), (3000, 0, True)]
)
def test_every_solver(rng, small_blocks, model, n, offset, common):
    (X, D), w = table(rng, n, (120, 2, 30), 2, offset, common), rng.uniform(0.5, 2, n)
    y = (D - D.mean(axis=0)) @ rng.normal(size=D.shape[1]) + rng.normal(size=n)
    expected = model.fit(D, y, w).coef_
    with model._working(None):
        model._fit_rows(ArrayRows(X, y[:, None], w, y_is_vector=True))
    assert model.coef_ == pytest.approx(expected, abs=1e-6)
