"""Products of a NumPy block, arranged for the cache, for BLAS and for releasing the GIL.

BLAS's matrix product (gemm) first *packs* its factors: it copies them into a layout of its own.
With a thin factor that copy is most of the work, so several paths here avoid it.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays import column_norms
from ..device import Array
from ..portable import products
from ..portable.products import Gram
from . import panels

NARROW = 4  # with so few columns, NumPy's loop along each row costs more than transposing the block
NARROW_IF_SMALL = 16  # the same limit for a small block, which is transposed within the cache
# Rows are joined into runs of this many entries, to lengthen NumPy's inner loop. NumPy would copy
# shorter runs into a buffer of this size, which can take ten times as long as the subtraction.
RUN_ENTRIES = 8192
LONG_BLOCK_ROWS = 512  # in a shorter block, checking for a shift of zero does not save time
GEMV_MIN_COLUMNS = 16  # from here on, matrix-vector products (gemv) are faster than a thin gemm
FEW_TARGETS = 16  # up to here, computing Y'Y along with X'X costs less than a separate product
# BLAS multiplies tiles of this many columns. A last tile that lacks just one column takes longer
# than a full one, so it is filled with zeros. Filling a smaller one gains nothing.
TILE_WIDTH = 4
HYPOT_ENTRIES = 256  # on more entries, one call of hypot takes longer than scaling and squaring
SMALL_BLOCK_ENTRIES = 1 << 15  # copying a smaller block costs less than the extra calls to avoid it


def _blas_can_read(X: np.ndarray) -> bool:
    """Whether X's rows or columns are contiguous, with no axis reversed."""
    return X.flags.forc or (X.itemsize in X.strides and min(X.strides) > 0)


def _product_for(X: np.ndarray) -> Callable[..., np.ndarray]:
    """Only `dot` releases the GIL for a small result, but it would copy a strided X."""
    return np.dot if X.flags.forc else np.matmul


def _prefers_columns(X: np.ndarray) -> bool:
    """Whether a copy of X is best made in column-major (Fortran) order."""
    narrow = NARROW_IF_SMALL if X.size < SMALL_BLOCK_ENTRIES else NARROW
    return X.shape[1] <= narrow or abs(X.strides[0]) < abs(X.strides[1])


@products.as_float64.register
def _as_float64(X: np.ndarray) -> np.ndarray:
    if X.ndim == 2 and not _blas_can_read(X):
        return np.array(X, dtype=np.float64, order="K")
    return X.astype(np.float64, copy=False)


@products.take_rows.register
def _take_rows(X: np.ndarray, rows: Array) -> np.ndarray:
    return X.take(rows, axis=0) if X.flags.c_contiguous else X[rows]


@products.subtract_row.register
def _subtract_row(X: np.ndarray, row: Array, dtype: Any = np.float64) -> np.ndarray:
    return _subtract_into(np.empty(X.shape, dtype, "F" if _prefers_columns(X) else "C"), X, row)


def _subtract_into(out: np.ndarray, X: np.ndarray, row: np.ndarray) -> np.ndarray:
    """Write X - row into `out`, by the loop that is fastest for their layouts."""
    m, d = X.shape
    if X.dtype == out.dtype == np.float32 and np.array_equal(row.astype(X.dtype), row):
        row = row.astype(X.dtype)  # it is exact in float32, so X need not be converted
    if m >= LONG_BLOCK_ROWS and not row.any():
        np.copyto(out, X)  # this converts the dtype twice as fast as a subtraction
    elif out.strides[0] < out.strides[1]:
        np.subtract(X.T, row[:, None], out=out.T)
    elif X.size > 2 * RUN_ENTRIES and X.flags.c_contiguous and out.flags.c_contiguous:
        run_rows = math.ceil(RUN_ENTRIES / d)
        end, runs = m - m % run_rows, (-1, run_rows * d)
        np.subtract(X[:end].reshape(runs), np.tile(row, run_rows), out=out[:end].reshape(runs))
        np.subtract(X[end:], row, out=out[end:])
    else:
        np.subtract(X, row, out=out)
    return out


@products.transposed_times.register
def _transposed_times(X: np.ndarray, P: Array) -> np.ndarray:
    k = P.shape[1]
    suits_gemv = X.flags.c_contiguous and X.dtype == np.float64 and X.shape[1] >= GEMV_MIN_COLUMNS
    if panels.suit(X) and k <= panels.COLUMNS and not (k == 1 and suits_gemv):
        return panels.product(P, X).T
    if k == 2 and suits_gemv and X.size >= SMALL_BLOCK_ENTRIES:
        return np.array([np.dot(column, X) for column in P.T]).T
    return _product_for(X)(P.T, X).T


@products.times.register
def _times(X: np.ndarray, V: Array) -> np.ndarray:
    X = _as_float64(X)
    if V.ndim == 2 and panels.suit(X) and 1 < V.shape[1] <= panels.MAX_RESULT_WIDTH:
        return panels.times(X, V)
    if V.size == X.shape[1] == 1:  # np.dot would give 0 for NaN · 0, and so hide a NaN in X
        return X * V if V.ndim == 2 else X[:, 0] * V
    return _product_for(X)(X, V)


@products.column_squares.register
def _column_squares(X: np.ndarray, w: Array | None = None) -> np.ndarray:
    if w is not None:
        return _transposed_times(X * X, w[:, None])[:, 0]
    return np.vecdot(X.T, X.T) if X.strides[0] == X.itemsize else np.einsum("ij,ij->j", X, X)


@column_norms.register
def _column_norms(A: np.ndarray) -> np.ndarray:
    if A.size > HYPOT_ENTRIES:
        return column_norms.dispatch(object)(A)
    return np.hypot.reduce(A, axis=0, initial=0.0)


@products.augment.register
def _augment(
    X: np.ndarray,
    Y: Array,
    w: Array | None,
    shift: Array,
    y_shift: Array,
    dtype: Any = np.float64,
    is_padded: bool = False,
) -> np.ndarray:
    """√w · [1, X - shift, Y - y_shift], and if `is_padded`, a column of zeros for `TILE_WIDTH`."""
    m, d = X.shape
    end = 1 + d + Y.shape[1]
    A = np.empty((m, end + is_padded), dtype, "F" if _prefers_columns(X) else "C")
    A[:, 0], A[:, end:] = 1, 0
    _subtract_into(A[:, 1 : 1 + d], X, shift)
    _subtract_into(A[:, 1 + d : end], Y, y_shift)
    if w is not None:
        A *= np.sqrt(w).astype(dtype, copy=False)[:, None]
    return A


@products.self_product.register
def _self_product(A: np.ndarray) -> np.ndarray:
    if panels.beat_syrk(A):
        return panels.gram(A)
    return _product_for(A)(A.T, A).astype(np.float64, copy=False)


@products.gram.register
def _gram(
    X: np.ndarray, Y: Array, w: Array, shift: Array, y_shift: Array, reduced: bool = False
) -> Gram:
    d, k = X.shape[1], Y.shape[1]
    dtype = np.float32 if reduced else np.float64
    is_shifted = shift is not None
    if not is_shifted:
        shift = np.zeros(d)
    if (_prefers_columns(X) or X.size < SMALL_BLOCK_ENTRIES) and k <= FEW_TARGETS:
        # Copying is cheap here, so multiply all of √w · [1, X - shift, Y - y_shift] by itself.
        p, end = 1 + d, 1 + d + k
        is_padded = (end + 1) % TILE_WIDTH == 0 and not panels.suit(X)
        G = _self_product(_augment(X, Y, w, shift, y_shift, dtype, is_padded))
        return Gram(G[:p, :p], G[:p, p:end], G.diagonal()[p:end].copy())

    # Otherwise keep X apart from Z = √w · [1, Y - y_shift], and copy X only if it must change.
    Z = _augment(X[:, :0], Y, w, shift[:0], y_shift, dtype)
    root_w = Z[:, :1]
    if w is not None or is_shifted or X.dtype != dtype or not _blas_can_read(X):
        X = _subtract_row(X, shift, dtype)
        if w is not None:
            X *= root_w
    XtX = _self_product(X)
    AtZ = np.concatenate([_transposed_times(Z, root_w).T, _transposed_times(X, Z)], dtype=float)
    AtA = np.empty((1 + d, 1 + d))
    AtA[1:, 1:] = XtX
    AtA[0, :] = AtA[:, 0] = AtZ[:, 0]
    return Gram(AtA, AtZ[:, 1:], _column_squares(Z[:, 1:]).astype(np.float64))
