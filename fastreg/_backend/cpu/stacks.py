"""The batched primitives in NumPy, with fewer temporaries and no loops over short axes."""

import numpy as np
import scipy.sparse

from ..device import Array
from ..portable import stacks

# Eliminating in all systems at once is faster than LAPACK on each, if they are small and many.
MAX_VECTORISED_UNKNOWNS = 6
MIN_SYSTEMS_PER_UNKNOWN = 16
BINCOUNT_ENTRIES = 1 << 14  # fewer are added up before a sparse matrix could be built
EINSUM_ENTRIES = 1 << 12  # on fewer entries, einsum's overhead costs more than a temporary


@stacks.multiply_into.register
def _multiply_into(out: np.ndarray, rows: slice, a: Array, b: Array) -> None:
    np.multiply(a, b, out=out[rows])


@stacks.sum_of_products.register
def _sum_of_products(a: np.ndarray, b: Array, axis: int = 0) -> Array:
    if a.size <= EINSUM_ENTRIES:
        return (a * b).sum(axis=axis)
    axes = list(range(a.ndim))
    return np.einsum(a, axes, b, axes, [i for i in axes if i != axis])


@stacks.segment_sum.register
def _segment_sum(values: np.ndarray, starts: Array) -> Array:
    return np.add.reduceat(values, starts, axis=0)


@stacks.group_sums.register(np.ndarray)
@stacks.group_sums.register(scipy.sparse.csr_array)
def _group_sums(X: Array, groups: Array, count: int, factors: Array | None = None) -> Array:
    """Multiply X by the groups' indicator matrix. Building that in CSC format needs no sort."""
    m, d = X.shape
    if isinstance(X, np.ndarray) and 0 < X.size <= BINCOUNT_ENTRIES:
        cells = groups[:, None] * np.intp(d) + np.arange(d)
        terms = X if factors is None else X * factors[:, None]
        return np.bincount(cells.ravel(), terms.ravel(), count * d).reshape(count, d)
    entries = np.ones(m) if factors is None else factors
    indicators = scipy.sparse.csc_array((entries, groups, np.arange(m + 1)), shape=(count, m))
    return indicators @ X if isinstance(X, np.ndarray) else (indicators.tocsr() @ X).toarray()


@stacks.scatter_.register
def _scatter(out: np.ndarray, columns: Array, values: Array) -> Array:
    for row, new in zip(out, values, strict=True):
        row[columns] = new
    return out


@stacks.solve_batched.register
def _solve_batched(M: np.ndarray, R: Array) -> Array:
    p = M.shape[0]
    if p > MAX_VECTORISED_UNKNOWNS or M.shape[2] < MIN_SYSTEMS_PER_UNKNOWN * p:
        return stacks.solve_each(M.transpose(2, 0, 1), R.transpose(2, 0, 1)).transpose(1, 2, 0)
    A = np.concatenate([M, R], axis=1)
    for j in range(p):  # Gauss-Jordan elimination; each step drops the column that it clears
        row = A[j, 1:, :] / A[j, :1, :]
        A = A[:, 1:, :] - A[:, :1, :] * row
        A[j, :, :] = row
    return A
