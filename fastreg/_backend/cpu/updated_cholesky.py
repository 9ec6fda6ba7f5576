"""The Cholesky factor of a principal submatrix, updated as a few indices join or leave it."""

import functools
from collections.abc import Callable

import numpy as np
from scipy.linalg import blas, lapack

MIN_UPDATED_SIZE = 128  # a smaller matrix is faster to factorise again than to update
MAX_CHANGED_SHARE = 0.125  # so is one in which a larger share of the indices has changed
DAMPING_GROWTH = 16  # after a failed factorisation; less would take more attempts
QR_BLOCK = 16  # LAPACK's block size


def _substitute(U: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Solve U'U x = b."""
    return blas.dtrsv(U, blas.dtrsv(U, b, trans=1))


class UpdatedCholesky:
    """U'U = H[order][:, order] + damping·I. An update costs size², a new factor size³."""

    def __init__(self, H: np.ndarray) -> None:
        self.H = H
        self.order = np.arange(0)  # the chosen indices, in the order in which they joined
        self.U = H[:0, :0]
        self.damping = 0.0

    def solver(self, chosen: np.ndarray, damping: float) -> Callable[[np.ndarray], np.ndarray]:
        """Return a function that solves (H[chosen][:, chosen] + damping·I) x = b.

        `chosen` must be sorted. The damping is a starting value: an updated factor keeps its old
        one, and a new factor raises it if it must.
        """
        if not (len(chosen) >= MIN_UPDATED_SIZE and self._update(chosen)):
            self._factorize(chosen, damping)
            return functools.partial(_substitute, self.U)
        U, positions = self.U, np.searchsorted(chosen, self.order)

        def solve(b: np.ndarray) -> np.ndarray:
            x = np.empty_like(b)
            x[positions] = _substitute(U, b[positions])
            return x

        return solve

    def _factorize(self, chosen: np.ndarray, damping: float) -> None:
        """Factorise from scratch, raising the damping until the matrix is positive definite."""
        while damping <= 1:
            S = self.H.take(chosen, axis=0).take(chosen, axis=1)
            S.ravel()[:: len(S) + 1] += damping
            U, failed = lapack.dpotrf(S.T, overwrite_a=True)
            if not failed:
                self.order, self.U, self.damping = chosen, U, damping
                return
            damping *= DAMPING_GROWTH
        raise np.linalg.LinAlgError("The matrix is far from positive definite.")

    def _update(self, chosen: np.ndarray) -> bool:
        """Try to update the factor to that of `chosen`, and return whether that succeeded."""
        is_chosen = np.zeros(len(self.H), bool)
        is_chosen[chosen] = True
        stays = is_chosen[self.order]
        is_chosen[self.order] = False
        joining = np.flatnonzero(is_chosen)
        n_leaving = int((~stays).sum())
        if n_leaving + joining.size > MAX_CHANGED_SHARE * len(chosen):
            return False
        if n_leaving:
            self._remove(stays)
        return self._append(joining) if joining.size else True

    def _remove(self, stays: np.ndarray) -> None:
        """Keep only the columns of U where `stays` is True.

        The rows that lose their diagonal entry are merged into the others by a QR factorisation.
        """
        kept = self.U.T[stays]
        triangle, extra_rows = kept.compress(stays, axis=1).T, kept[:, ~stays].T
        self.U = lapack.dtpqrt(0, QR_BLOCK, triangle, extra_rows, overwrite_a=True)[0]
        self.order = self.order[stays]

    def _append(self, joining: np.ndarray) -> bool:
        """Grow U to [[U, border], [0, corner]]. Return False if that is not positive definite.

        U' border = H[order][:, joining], and `corner` is the factor of the Schur complement.
        """
        rows, size = self.H[joining], len(self.order)
        border = lapack.dtrtrs(self.U, rows[:, self.order].T, trans=1)[0]
        complement = rows[:, joining] + self.damping * np.eye(len(rows)) - border.T @ border
        corner, failed = lapack.dpotrf(complement)
        if failed:
            return False
        U = np.empty((size + len(joining),) * 2, order="F")
        U[:size, :size], U[:size, size:] = self.U, border
        U[size:, :size], U[size:, size:] = 0.0, corner
        self.U, self.order = U, np.concatenate([self.order, joining])
        return True
