"""The terms of b windows, p terms by m rows, held densely or sparsely behind the same products."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse

from .places import Array

SPARSE_SHARE = 0.1  # of entries that are not zero; with more, BLAS on all of them is faster


@dataclass(frozen=True)
class Dense:
    A: Array  # (b, p, m)

    def gram(self, w: Array) -> Array:
        """A·diag(w)·A' for w (b, m): shape (b, p, p)."""
        return (self.A * w[:, None, :]) @ self.A.mT

    def sums(self, values: Array) -> Array:
        """A·values for values (b, m, c): shape (b, p, c)."""
        return self.A @ values

    def at_rows(self, coefficients: Array) -> Array:
        """A'·coefficients for coefficients (b, p, c): shape (b, m, c)."""
        return (coefficients.mT @ self.A).mT


@dataclass(frozen=True)
class Sparse(Dense):
    """One window on the host: A is a CSR array (p, m)."""

    def gram(self, w: Array) -> Array:
        A = self.A
        weighted = scipy.sparse.csr_array((A.data * w[0, A.indices], A.indices, A.indptr), A.shape)
        return (weighted @ A.T).toarray()[None]

    def sums(self, values: Array) -> Array:
        return (self.A @ values[0])[None]

    def at_rows(self, coefficients: Array) -> Array:
        return (self.A.T @ coefficients[0])[None]

    def squared_lengths(self) -> Array:
        """Of each row's terms after the first: shape (1, m)."""
        return self.A[1:].power(2).sum(axis=0)[None]


class SparseRows:
    """Host points (features, n) that are mostly zeros, as one-hot features are."""

    def __init__(self, X: np.ndarray) -> None:
        self.X = scipy.sparse.csr_array(X)
        self.ones = scipy.sparse.csr_array(np.ones((1, X.shape[1])))

    @staticmethod
    def suits(X: Array) -> bool:
        return type(X) is np.ndarray and bool(np.count_nonzero(X) <= SPARSE_SHARE * X.size)

    @classmethod
    def of(cls, X: Array) -> "SparseRows | None":
        return cls(X) if cls.suits(X) else None

    def about(self, origin: np.ndarray, scale: np.ndarray) -> Sparse:
        """The terms 1 and (x - origin) / scale, for columns (features, 1)."""
        Z = self.X - scipy.sparse.csr_array(origin) @ self.ones
        Z.data /= np.repeat(scale[:, 0], np.diff(Z.indptr))
        return Sparse(scipy.sparse.vstack([self.ones, Z], format="csr"))
