"""Each primitive, on every layout and backend, against the formula that it stands for."""

import math

import numpy as np
import pytest
import scipy.sparse

from fastreg._backend import HOST, fused, ops, to_host
from fastreg._backend.arrays import column_norms
from fastreg._backend.cpu import panels
from fastreg._data import ArrayRows
from fastreg._data.frames import ColumnMatrix
from tests.references import error

LAYOUTS = {
    "C": np.ascontiguousarray,
    "F": np.asfortranarray,
    "strided": lambda X: X.repeat(2, axis=1)[:, ::2],
    "reversed": lambda X: X[::-1].copy()[::-1],
}


@pytest.fixture(params=[*LAYOUTS, "portable"])
def layout(request):
    """Two functions: one that lays out a matrix, and one that puts other arrays on its device."""
    if request.param != "portable":
        return LAYOUTS[request.param], np.asarray
    import array_api_strict as strict

    return (lambda X: strict.asarray(X, device=strict.Device("device1")),) * 2


@pytest.mark.parametrize(
    ("m", "d", "k"), [(1, 1, 1), (700, 9, 2), (700, 5, 1), (1283, 3, 17), (1283, 70, 1)]
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("shifted", "weighted"), [(0, 0), (1, 0), (0, 1), (1, 1)])
def test_the_augmented_gram_matrix(rng, layout, m, d, k, dtype, shifted, weighted):
    X, Y = rng.normal(size=(m, d)).astype(dtype), rng.normal(size=(m, k))
    shift, y_shift, w = shifted * rng.normal(size=d), rng.normal(size=k), rng.random(m) ** weighted
    matrix, put = layout
    A, B = np.c_[np.ones(m), X - shift], Y - y_shift
    expected = (A.T * w) @ A, (A.T * w) @ B, w @ B**2
    block = matrix(X), matrix(Y), put(w) if weighted else None
    for reduced, tol in ((True, 1e-5), (False, 1e-13)):
        got = ops.gram(*block, put(shift) if shifted else None, put(y_shift), reduced)
        assert max(map(error, got, expected)) < tol
    got = ops.augment(*block, put(shift), put(y_shift))
    assert error(got, np.c_[A, B] * w[:, None] ** 0.5) < 1e-15


@pytest.mark.parametrize(("m", "d"), [(5, 2), (600, 7), (1100, 130)])
def test_block_primitives(rng, layout, m, d):
    X, P, row, w = rng.normal(size=(m, d)), rng.random((m, 3)), rng.random(d), rng.random(m)
    matrix, put_dense = layout
    chosen = np.array([3, 0, 3])
    for A, put in ((matrix(X), put_dense), (scipy.sparse.csr_array(X), np.asarray)):
        for got, expected in [
            (ops.subtract_row(A, put(row)), X - row),
            (ops.scale_columns(A, put(row)), X * row),
            (ops.transposed_times(A, put(P)), X.T @ P),
            (ops.column_squares(A), (X**2).sum(axis=0)),
            (ops.column_squares(A, put(w)), w @ X**2),
            (ops.largest_in_columns(A), np.abs(X).max(axis=0)),
            (ops.take_rows(A, chosen), X[chosen]),
            (ops.self_product(A), X.T @ X),
        ]:
            assert error(ops.dense(got), expected) < 1e-13


@pytest.mark.parametrize("m", [0, 1, 9, 300])
def test_column_norms_neither_overflow_nor_underflow(xp, rng, m):
    A = -rng.random((m, 4)) * [1, 1e250, 1e-250, 0]
    expected = [math.hypot(*column) for column in A.T]
    np.testing.assert_allclose(to_host(column_norms(xp(A))), expected, rtol=1e-14)


@pytest.mark.parametrize("order", "CF")
def test_panels_of_every_width(rng, order):
    for d in range(2, HOST.tuning.panel_width + 1):
        A = np.array(rng.integers(-9, 9, (2 * panels.ROWS + d % 3, d)), float, order=order)
        np.testing.assert_array_equal(panels.gram(A), A.T @ A)
        np.testing.assert_array_equal(panels.product(A[:, : d % 4], A), A[:, : d % 4].T @ A)
        np.testing.assert_array_equal(panels.times(A, A[:3].T), A @ A[:3].T)


def test_factorisations(xp, rng):
    A = rng.normal(size=(20, 6))
    S = A.T @ A
    U, T = ops.cholesky_and_inverse(xp(S))
    assert error(U, np.linalg.cholesky(S).T) < 1e-14
    assert error(T @ U, np.eye(6)) < 1e-14
    assert error(ops.invert_upper(U) @ U, np.eye(6)) < 1e-14
    assert error(abs(ops.triangular_factor(xp(A))), abs(to_host(U))) < 1e-14
    for bad in (-S, 0 * S):
        with np.errstate(all="ignore"):
            assert not np.isfinite(to_host(ops.cholesky_and_inverse(xp(bad))[1])).all()
    assert ops.pivots_above_one(xp(np.diag([0.5, 3, 9, 1]))) == [2, 1]


def test_sparse_row_slices_share_memory(rng):
    X = scipy.sparse.random_array((500, 30), density=0.3, rng=rng, format="csr")
    part = ops.slice_rows(X, slice(100, 110))
    assert np.shares_memory(part.data, X.data)
    np.testing.assert_array_equal(part.toarray(), X.toarray()[100:110])


def test_a_column_table_reads_rows_and_columns(rng):
    X = rng.integers(0, 9, (10, 4))
    table = ColumnMatrix([X[:, j].astype(t) for j, t in enumerate("bfid")], float)
    np.testing.assert_array_equal(table[2:5, :], X[2:5])
    np.testing.assert_array_equal(table.T[1:3, :], X.T[1:3])


@pytest.mark.parametrize("limit", [1, 1 << 26])
def test_a_shuffle_holds_every_row_once(tune, limit):
    tune(max_block_bytes=limit)
    X = np.arange(1003.0)[:, None]
    seen = np.concatenate([batch.X for batch in ArrayRows(X, X).shuffled(100, 0)])
    assert not np.array_equal(seen, X)
    np.testing.assert_array_equal(np.sort(seen, axis=0), X)


def test_a_fused_formula_computes_with_plain_numbers_in_float64(xp):
    @fused
    def formula(xp, x, weight):
        return x * (1 / weight)

    assert (to_host(formula(xp(np.ones((4, 2))), 3.0)) == 1 / 3).all()


def test_an_updated_cholesky_factor_solves_as_a_new_one_does(rng):
    A = rng.normal(size=(400, 300))
    H, is_chosen = A.T @ A / 400, rng.random(300) < 0.7
    cholesky = ops.UpdatedCholesky(H)
    for n_changes in [0, 3, 0, 1, 8, 100, 1, 1, 1, 5]:
        is_chosen[rng.choice(300, n_changes)] ^= True
        chosen, b = np.flatnonzero(is_chosen), rng.normal(size=is_chosen.sum())
        expected = np.linalg.solve(H[np.ix_(chosen, chosen)], b)
        assert cholesky.solver(chosen, 1e-16)(b) == pytest.approx(expected, abs=1e-11)
