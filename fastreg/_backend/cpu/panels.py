"""Products of tall, narrow blocks, computed as batched products of *panels* of a few rows each.

On AVX-512 processors, OpenBLAS multiplies small matrices without packing (copying) them. That is up
to four times faster than one call of syrk, BLAS's routine for A'A. Also, NumPy releases the GIL
only if a product's result has some hundreds of entries, which a batched result has.
"""

import functools
import math

import numpy as np

from ..device import HOST
from .blas import blas_libraries

ROWS, COLUMNS = 256, 32  # the shape of a panel; OpenBLAS would pack a larger one
SMALL_PRODUCT = 1e6  # the most multiply-adds that OpenBLAS does without packing
MIN_PANELS = 4  # a shorter block gains nothing
MAX_FORTRAN_WIDTH = 48  # for A'A of a column-major A, syrk is faster beyond this width
MAX_RESULT_WIDTH = 64  # for A V, one product is faster if V has more columns
VECTOR_LENGTH = 8  # the float64 numbers in an AVX-512 register


@functools.cache
def has_small_kernels() -> bool:
    """Whether OpenBLAS runs on a processor for which it has routines that do not pack."""
    kinds = {library.get("architecture") for library in blas_libraries().info()}
    return bool(kinds & {"SkylakeX", "Cooperlake", "SapphireRapids"})


def suit(A: np.ndarray) -> bool:
    """Whether A is tall and narrow enough to gain from panels, on this processor."""
    is_narrow = 0 < A.shape[1] <= HOST.tuning.panel_width
    return A.shape[0] >= MIN_PANELS * ROWS and is_narrow and has_small_kernels()


def are_small(left: int, rows: int, right: int) -> bool:
    """Whether OpenBLAS would pack a (left, rows) @ (rows, right) product, but not its panels."""
    return left * ROWS * right <= SMALL_PRODUCT < left * rows * right and has_small_kernels()


def beat_syrk(A: np.ndarray) -> bool:
    """Whether `gram` is faster than A.T @ A."""
    is_row_major = A.strides[0] > A.strides[1]
    return suit(A) and A.shape[1] > 1 and (is_row_major or A.shape[1] <= MAX_FORTRAN_WIDTH)


def _stacked(A: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return views of A's whole panels (count, ROWS, columns), and of the rows left over."""
    count = A.shape[0] // ROWS
    return A[: count * ROWS].reshape(count, ROWS, A.shape[1]), A[count * ROWS :]


def product(A: np.ndarray, B: np.ndarray) -> np.ndarray:
    """A'B in float64."""
    (a, a_rest), (b, b_rest) = _stacked(A), _stacked(B)
    total = np.add.reduce(a.mT @ b, axis=0, dtype=np.float64)
    return total + a_rest.T @ b_rest if a_rest.size else total


def times(A: np.ndarray, V: np.ndarray) -> np.ndarray:
    """A V in float64."""
    out = np.empty((A.shape[0], V.shape[1]))
    stack, rest = _stacked(A)
    out_stack, out_rest = _stacked(out)
    V = np.ascontiguousarray(V)
    np.matmul(stack, V, out=out_stack)
    np.matmul(rest, V, out=out_rest)
    return out


def gram(A: np.ndarray) -> np.ndarray:
    """A'A in float64. Its upper triangle is computed in strips of rows, and then mirrored."""
    stack, rest = _stacked(A)
    d = A.shape[1]
    G = np.zeros((d, d))
    # A strip takes half of the columns, rounded up to whole registers, and at most a panel's.
    step = VECTOR_LENGTH if d > VECTOR_LENGTH else 1
    width = min(COLUMNS, step * math.ceil(d / (2 * step)))
    for start in range(0, d, width):
        stop = min(start + width, d)
        # NumPy hands a panel times itself to syrk. So the last strip starts one column early.
        left = max(0, start - 1) if stop == d else start
        products = stack[:, :, start:stop].mT @ stack[:, :, left:]
        np.add.reduce(products, axis=0, dtype=np.float64, out=G[start:stop, left:])
    G = np.where(_upper_mask(d), G, G.T)
    return G + rest.T @ rest if rest.size else G


@functools.cache
def _upper_mask(d: int) -> np.ndarray:
    return np.tri(d, dtype=bool).T
