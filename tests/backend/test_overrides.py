"""Every device's own version of a primitive, against the portable one and a plain formula.

The sizes are odd on purpose, so that the last tile, warp or block of threads is only partly full.
"""

import math

import numpy as np
import pytest
import scipy.sparse

from fastreg._backend import ignore_fp_warnings, move, ops, to_device, to_host
from fastreg._backend.portable.kernel_sums import Sources
from fastreg._local.kernels import KERNELS
from fastreg._local.polynomial import Polynomial
from tests.references import error

WEIGHTS = {
    "gaussian": lambda u: np.exp(-u * u / 2),
    "exponential": lambda u: np.exp(-u),
    "tricube": lambda u: np.maximum(1 - u**3, 0) ** 3,
    "epanechnikov": lambda u: np.maximum(1 - u * u, 0),
}
LAYOUTS = {
    "C": lambda xp, X: xp(X),
    "F": lambda xp, X: xp(X.T).T,
    "strided": lambda xp, X: xp(X.repeat(2, axis=1))[:, ::2],
    "reversed": lambda xp, X: xp(X[::-1])[::-1, :],
    "columns": lambda xp, X: xp(np.c_[X, X])[:, : X.shape[1]],
}


def both(primitive):
    """The version that an array's type picks, and the portable one."""
    return primitive, primitive.dispatch(object)


@pytest.mark.parametrize(
    ("m", "d", "k"),
    [(1, 1, 1), (257, 2, 1), (1031, 8, 1), (513, 15, 4), (300, 19, 1), (77, 33, 3), (90, 5, 70)],
)
@pytest.mark.parametrize(("shifted", "weighted"), [(False, False), (True, False), (True, True)])
@pytest.mark.parametrize(
    ("layout", "dtype"), [*((name, "f8") for name in LAYOUTS), ("C", "f4"), ("F", "i4")]
)
def test_gram(xp, rng, m, d, k, shifted, weighted, layout, dtype):
    X, Y = (10 * rng.normal(size=(m, d))).astype(dtype), rng.normal(size=(m, k))
    shift, y_shift, w = shifted * rng.normal(size=d), rng.normal(size=k), rng.random(m) ** weighted
    A, B = np.c_[np.ones(m), X - shift], Y - y_shift
    expected = (A.T * w) @ A, (A.T * w) @ B, w @ B**2
    block = LAYOUTS[layout](xp, X), xp(Y), xp(w if weighted else None)
    for gram in both(ops.gram):
        got = gram(*block, xp(shift if shifted else None), xp(y_shift))
        assert max(map(error, got, expected)) < 1e-13


@pytest.mark.parametrize("shifted", [False, True])
@pytest.mark.parametrize("reduced", [False, True])
def test_the_gram_matrix_of_a_wide_block(xp, rng, shifted, reduced):
    X, Y, shift = rng.normal(size=(70, 531)), rng.normal(size=(70, 2)), shifted * rng.random(531)
    A = np.c_[np.ones(70), X - shift]
    got = ops.gram(xp(X), xp(Y), None, xp(shift if shifted else None), xp(np.zeros(2)), reduced)
    tol = xp.device.tuning.reduced_eps + 70 * 2.0**-24 if reduced else 1e-13  # factors, then sums
    assert max(map(error, got, (A.T @ A, A.T @ Y, (Y * Y).sum(axis=0)))) < tol


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("m", "d", "k"), [(1, 1, 1), (131, 1, 2), (1, 7, 1), (259, 37, 1), (67, 40, 33)]
)
def test_products(xp, rng, layout, m, d, k):
    X, P, V = rng.normal(size=(m, d)), rng.normal(size=(m, k)), rng.normal(size=(d, k))
    row, offsets, w = rng.random(d), rng.random(k), rng.random(m)
    A, B = (LAYOUTS[layout](xp, M) for M in (X, P))
    WP = w[:, None] * ((X - row) @ V + offsets)
    for primitive, arguments, expected in [
        (ops.times, (A, xp(V)), X @ V),
        (ops.times, (A, xp(V[:, 0])), X @ V[:, 0]),
        (ops.transposed_times, (A, B), X.T @ P),
        (ops.self_product, (A,), X.T @ X),
        (ops.column_dots, (B, B), (P * P).sum(axis=0)),
        (ops.column_sums, (B,), P.sum(axis=0)),
        (ops.column_squares, (A,), (X * X).sum(axis=0)),
        (ops.column_squares, (A, xp(w)), w @ (X * X)),
        (ops.subtract_row, (A, xp(row)), X - row),
    ]:
        for version in both(primitive):
            assert error(version(*arguments), expected) < 1e-13
    for version in both(ops.gram_matmul):
        got = version(A, xp(w), xp(row), xp(V), xp(offsets))
        assert max(map(error, got, (WP.sum(axis=0), (X - row).T @ WP))) < 1e-13


@pytest.mark.parametrize("k", [1, 3])
def test_sparse_products_with_and_without_a_stored_transpose(xp, rng, k):
    if xp.name == "strict":
        pytest.skip("it has no sparse arrays")
    X = rng.normal(size=(131, 37)) * (rng.random((131, 37)) < 0.1)
    P, V, row = rng.normal(size=(131, k)), rng.normal(size=(37, k)), rng.random(37)
    plain = ops.as_csr(to_device(scipy.sparse.csr_array(X), xp.device))
    for A in (plain, ops.for_many_products(plain)):
        assert error(ops.times(A, xp(V)), X @ V) < 1e-14
        assert error(ops.transposed_times(A, xp(P)), X.T @ P) < 1e-14
        assert error(ops.column_squares(A), (X * X).sum(axis=0)) < 1e-14
        scaled = ops.scale_columns(A, xp(row))
        assert error(ops.transposed_times(scaled, xp(P)), (X * row).T @ P) < 1e-14
        assert error(ops.dense(ops.slice_rows(A, slice(3, 50))), X[3:50]) == 0


def test_stacks(xp, rng):
    first, base = rng.normal(size=(2, 3, 37)), rng.uniform(-1, 1, (3, 37))
    values, columns = rng.normal(size=(3, 2, 48)), np.array([5, 0, 36, 5])
    scattered = base.copy()
    scattered[:, columns] = first[0][:, columns]
    for primitive, arguments, expected in [
        (ops.powers, (first, base, 5), [first * base**j for j in range(5)]),
        (ops.chebyshev, (base, 7), np.cos(np.arange(7)[:, None, None] * np.arccos(base))),
        (ops.running_sums_, (values,), values.cumsum(axis=-1)),
        (ops.sum_of_products, (first, base[None], 1), (first * base).sum(axis=1)),
        (ops.scatter_, (base, columns, first[0][:, columns]), scattered),
    ]:
        for version in both(primitive):
            given = (xp(x.copy()) if isinstance(x, np.ndarray) else x for x in arguments)
            assert error(version(*given), np.array(expected)) < 1e-14


@pytest.mark.parametrize("shape", [(40,), (40, 3), (1003, 2, 3)])
def test_segment_sum(xp, rng, shape):
    values, starts = rng.normal(size=shape), np.array([0, 1, 7, 8, 30])
    expected = np.array([part.sum(axis=0) for part in np.split(values, starts[1:])])
    for version in both(ops.segment_sum):
        assert error(version(xp(values), xp(starts)), expected) < 1e-14


@pytest.mark.parametrize(("p", "count"), [(1, 1), (2, 259), (9, 131), (13, 5)])
def test_solve_batched(xp, rng, p, count):
    A, R = rng.normal(size=(count, p, 3 * p)), rng.normal(size=(count, p, 2))
    expected = np.linalg.solve(A @ A.mT, R).transpose(1, 2, 0)
    for version in both(ops.solve_batched):
        got = version(xp((A @ A.mT).transpose(1, 2, 0)), xp(R.transpose(1, 2, 0)))
        assert error(got, expected) < 1e-13


VALUES = {
    "spread": lambda rng, shape: rng.random(shape) ** 8,
    "signed": lambda rng, shape: rng.normal(size=shape) * 10.0 ** rng.integers(-300, 300, shape),
    "tied": lambda rng, shape: rng.integers(0, 4, shape) / 3,
    "adjacent": lambda rng, shape: 1 + rng.integers(0, 3000, shape) * 2.0**-52,
    "infinite": lambda rng, shape: np.where(rng.random(shape) < 0.5, np.inf, rng.random(shape)),
}


@pytest.mark.parametrize("kind", VALUES)
@pytest.mark.parametrize("n", [1, 31, 65, 1303])
def test_selection(xp, rng, kind, n):
    D = VALUES[kind](rng, (3, n))
    for counts in (None, rng.integers(1, 4, n), rng.integers(1, 40, (3, n))):
        repeats = np.broadcast_to(1 if counts is None else counts, D.shape)
        ordered = [np.sort(np.repeat(*pair)) for pair in zip(D, repeats, strict=True)]
        for k in {1, 1 + n // 3, n, 99 * n}:
            expected = [row[min(k, len(row)) - 1] for row in ordered]
            for version in both(ops.kth_smallest_):
                assert to_host(version(xp(D.copy()), k, xp(counts))).tolist() == expected
    for m in {1, 1 + n // 3, n}:
        for version in both(ops.smallest):
            found = to_host(version(xp(D), m))
            assert all(len(set(row)) == m for row in found)
            assert np.array_equal(np.sort(np.take_along_axis(D, found, 1)), np.sort(D)[:, :m])


@pytest.mark.parametrize("d", [1, 3])
def test_distances(xp, rng, d):
    X, Q, scale = rng.random((d, 301)), rng.random((d, 2, 19)), rng.uniform(1, 2, (d, 1))
    counts, flat = rng.integers(1, 3, 301), Q.reshape(d, -1)
    D = (((flat[:, :, None] - X[:, None, :]) / scale[:, :, None]) ** 2).sum(axis=0)
    for version in both(ops.squared_distances):
        assert error(version(xp(flat), xp(X), xp(scale)), D) < 1e-15
    for version in both(ops.kth_distance):
        got = version(*map(xp, (Q, Q.mean(axis=2), X, counts, scale)), 77)
        assert error(got, np.sort(D.repeat(counts, axis=1))[:, 76].reshape(2, 19)) < 1e-13


@pytest.mark.parametrize("side", [1e-3, 1.0, 1e3])
def test_groups_hold_every_point_and_stay_within_their_box(xp, rng, side):
    points = rng.standard_t(2, (2, 1003))
    for version in both(ops.group_points):
        batches = [to_host(batch) for batch in version(xp(points), side, 100, 500)]
        assert set(np.concatenate([batch.ravel() for batch in batches])) == set(range(1003))
        assert all(batch.size <= 500 for batch in batches)
        widths = [np.ptp(points[:, group], axis=1).max() for batch in batches for group in batch]
        sizes = [len(set(group)) for batch in batches for group in batch]
        assert all(width <= side or size <= 24 for width, size in zip(widths, sizes, strict=True))


def check_kernel_sums(xp, rng, kernel, weight, basis, n, groups, size, k=1, full=False):
    """Compare the sums with the dense formula. `full` adds radii and variance weights."""
    d = basis.n_features
    X, Y, w, u = rng.random((d, n)) + 5, rng.normal(size=(k, n)), rng.random(n), rng.random(n)
    X[0].sort()
    scale = rng.uniform(0.5, 1, (d, 1)) * (0.4 * d if kernel.is_compact else 0.02 * d**2)
    centres = rng.random((d, groups)) + 5
    Z = rng.uniform(-0.3, 0.3, (d, groups, size))
    radii = rng.uniform(0.5, 2, (groups, size)) ** full
    R = (X[:, None, :] - centres[:, :, None]) / scale[:, :, None]
    W = weight(np.linalg.norm(R[:, :, None, :] - Z[..., None], axis=0) / radii[:, :, None])
    T = R if basis.intercept else np.broadcast_to((X / scale)[:, None, :], R.shape)

    def sums(W, weights, degree):
        terms = [np.prod(T[list(factors)], axis=0) for factors in basis.factors(degree)]
        return np.einsum("gqn,n,mgn->mgq", W, weights, np.array(terms)).reshape(len(terms), -1)

    expected = [sums(W, w, 2 * basis.degree), *(sums(W, w * y, basis.degree) for y in Y)]
    bounds = X.min(axis=1, keepdims=True), X.max(axis=1, keepdims=True)
    sources = Sources(X, Y, w, u if full else None, w.mean(), *bounds, scale, kernel, basis)
    arguments = move((Z, centres, radii**2 if full else None, sources), xp.device)
    for version in both(ops.kernel_sums):
        with ignore_fp_warnings():
            got = version(*arguments, lambda mass: kernel.reach(math.log(1e-25 * mass + 1e-200)))
        assert error(got.sums, np.concatenate(expected)) < 1e-12
        if full:
            assert error(got.squared, sums(W * W, u, 2 * basis.degree)) < 1e-12


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize(("d", "n", "groups", "size"), [(2, 1291, 1, 131), (7, 97, 3, 19)])
def test_kernel_sums_of_every_kernel(xp, rng, name, full, d, n, groups, size):
    basis = Polynomial(d, 1)
    check_kernel_sums(xp, rng, KERNELS[name], WEIGHTS[name], basis, n, groups, size, full=full)


@pytest.mark.parametrize(
    ("basis", "n", "groups", "size", "k"),
    [
        (Polynomial(1, 0), 47, 1, 1, 1),
        (Polynomial(1, 2), 2311, 2, 3, 3),
        (Polynomial(2, 2, False), 33, 3, 129, 1),
        (Polynomial(5, 1), 290, 2, 130, 1),
        (Polynomial(3, 2, False), 259, 2, 17, 2),
        (Polynomial(40, 0), 67, 1, 33, 1),
    ],
    ids=str,
)
def test_kernel_sums_of_every_polynomial(xp, rng, tune, basis, n, groups, size, k):
    tune(tile_entries=1 << 13)
    check_kernel_sums(xp, rng, KERNELS["gaussian"], WEIGHTS["gaussian"], basis, n, groups, size, k)
