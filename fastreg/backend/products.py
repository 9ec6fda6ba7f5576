"""Primitives on one block of rows, dense or sparse: shifts, scalings and the Gram product."""

import functools
from typing import Any

import numpy as np

from . import sparse
from .places import Array, is_sparse, namespace, place_of
from .threads import blas_libraries

NARROW = 12  # NumPy's loops along rows this short cost more than transposing the block
PANEL_MAX_COLUMNS = 128  # wider Gram products are faster by syrk
PANEL_ROWS, PANEL_COLUMNS = 256, 24  # small enough for OpenBLAS to multiply without packing


def as_float64(X: Array) -> Array:
    """X in float64, laid out so that BLAS can read it. It is X itself where that already holds."""
    if is_sparse(X):
        return X
    if type(X) is np.ndarray and X.ndim == 2 and not _blas_can_read(X):
        return np.array(X, dtype=np.float64, order="K")
    xp = namespace(X)
    return xp.astype(X, xp.float64, copy=False)


def _blas_can_read(X: np.ndarray) -> bool:
    return X.itemsize in X.strides and min(X.strides) > 0


def dense(X: Array) -> Array:
    return X.toarray() if is_sparse(X) else X


def take_rows(X: Array, rows: Array) -> Array:
    if type(X) is np.ndarray and X.flags.c_contiguous:
        return X.take(rows, axis=0)
    place = place_of(X)
    if place.is_host or is_sparse(X):
        return X[place.put(rows)]
    return place.xp.take(X, place.put(rows), axis=0)


def subtract_row(X: Array, row: Array) -> Array:
    """X - row, in float64."""
    if is_sparse(X):
        return sparse.subtract_row(X, row)
    if type(X) is np.ndarray and X.shape[1] <= NARROW:
        return np.subtract(X.T, row[:, None], order="C").T
    return as_float64(X) - row


def scale_columns(X: Array, factors: Array) -> Array:
    if is_sparse(X):
        return sparse.with_entries(X, X.data * factors[X.indices])
    return as_float64(X) * factors


def squared(X: Array) -> Array:
    return sparse.with_entries(X, X.data * X.data) if is_sparse(X) else X * X


def transposed_times(X: Array, P: Array) -> Array:
    """X' P for a dense P."""
    return X.T @ P if is_sparse(X) else (P.T @ X).T


def column_squares(X: Array, w: Array | None = None) -> Array:
    """The weighted sum of squares of each column."""
    if w is None and type(X) is np.ndarray:
        if X.strides[0] == X.itemsize:
            return np.vecdot(X.T, X.T)
        return np.einsum("ij,ij->j", X, X)
    # A matmul with ones: on a GPU, a reduction down a tall array is far slower.
    w = place_of(X).ones(X.shape[0]) if w is None else w
    return transposed_times(squared(X), w[:, None])[:, 0]


def largest_in_columns(X: Array) -> Array:
    """The largest magnitude in each column, or NaN where the column holds one."""
    if is_sparse(X):
        return sparse.largest_in_columns(X)
    xp = namespace(X)
    return xp.max(xp.abs(as_float64(X)), axis=0)


def augment(X: Array, Y: Array, shift: Array, y_shift: Array, w: Array | None, dtype: Any) -> Array:
    """√w · [1, X - shift, Y - y_shift] for a dense X, rounded to `dtype` after the subtraction."""
    (m, d), k = X.shape, Y.shape[1]
    if type(X) is np.ndarray:
        by_column = d <= NARROW or abs(X.strides[0]) < abs(X.strides[1])
        A = np.empty((m, 1 + d + k), dtype, order="F" if by_column else "C")
        A[:, 0] = 1
        if X.dtype == dtype == np.float32 and np.array_equal(shift.astype(dtype), shift):
            shift = shift.astype(dtype)
        if by_column:
            np.subtract(X.T, shift[:, None], out=A.T[1 : 1 + d])
        else:
            np.subtract(X, shift, out=A[:, 1 : 1 + d])
        np.subtract(Y, y_shift, out=A[:, 1 + d :])
        if w is not None:
            A *= np.sqrt(w).astype(dtype, copy=False)[:, None]
        return A
    place = place_of(X)
    xp = place.xp
    A = xp.concat([place.ones((m, 1)), as_float64(X) - shift, as_float64(Y) - y_shift], axis=1)
    return xp.astype(A if w is None else A * xp.sqrt(w)[:, None], dtype, copy=False)


def gram(A: Array) -> Array:
    """A'A as a dense float64 array, multiplied in A's own precision."""
    if is_sparse(A):
        return (A.T @ A).toarray()
    if type(A) is np.ndarray and _panels_pay(A):
        return _gram_by_panels(A)
    xp = namespace(A)
    return xp.astype(A.T @ A, xp.float64, copy=False)


@functools.cache
def _has_small_kernels() -> bool:
    kinds = {library.get("architecture") for library in blas_libraries().info()}
    return bool(kinds & {"SkylakeX", "Cooperlake", "SapphireRapids"})


def _panels_pay(A: np.ndarray) -> bool:
    m, d = A.shape
    return m >= 4 * PANEL_ROWS and d <= PANEL_MAX_COLUMNS and _has_small_kernels()


def _gram_by_panels(A: np.ndarray) -> np.ndarray:
    """The upper triangle as stacks of small products, up to four times faster than one syrk."""
    m, d = A.shape
    whole = m - m % PANEL_ROWS
    stack = A[:whole].reshape(-1, PANEL_ROWS, d)
    G = np.zeros((d, d))
    width = min(PANEL_COLUMNS, -(-d // 2))
    for start in range(0, d, width):
        stop = min(start + width, d)
        # NumPy hands a panel times itself to syrk, so the last one takes a column too many.
        left = start - 1 if stop == d else start
        products = stack[:, :, start:stop].mT @ stack[:, :, left:]
        np.add.reduce(products, axis=0, dtype=np.float64, out=G[start:stop, left:])
    G = np.where(_upper_mask(d), G, G.T)
    return G if whole == m else G + A[whole:].T @ A[whole:]


@functools.cache
def _upper_mask(d: int) -> np.ndarray:
    return np.tri(d, dtype=bool).T
