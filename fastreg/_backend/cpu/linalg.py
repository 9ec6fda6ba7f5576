"""The factorisations of `portable.linalg`, by direct calls of LAPACK."""

import math
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from scipy.linalg import lapack

from ..portable import linalg
from . import blas

SERIAL_SIZE = 32  # up to this order, setting the limit would cost more than it saves
THREADED_SIZE = 2500  # from this order on, threads gain more than the spinning costs


def _scipy_threads(S: np.ndarray) -> AbstractContextManager[Any]:
    """Return a context that keeps a factorisation of moderate size on one thread.

    SciPy has a BLAS of its own. Its threads would compete for the cores on which those of NumPy's
    BLAS still spin after the last product.
    """
    return blas.single_threaded_if(SERIAL_SIZE < S.shape[0] < THREADED_SIZE)


@linalg.cholesky_and_inverse.register
def _cholesky_and_inverse(S: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    with _scipy_threads(S):
        U, failed = lapack.dpotrf(S.T)
        return U, np.broadcast_to(math.nan, S.shape) if failed else _invert_upper(U)


@linalg.invert_upper.register
def _invert_upper(U: np.ndarray) -> np.ndarray:
    with _scipy_threads(U):
        return lapack.dtrtri(U)[0] if U.size else U


@linalg.triangular_factor.register
def _triangular_factor(A: np.ndarray) -> Any:
    return np.linalg.qr(A, mode="r")


@linalg.pivots_above_one.register
def _pivots_above_one(S: np.ndarray) -> list[int]:
    if not S.size or not S.diagonal().max() > 1:
        return []
    with _scipy_threads(S):
        _, order, rank, _ = lapack.dpstrf(S.T, tol=1.0)
    return (order[:rank] - 1).tolist()


@linalg.jacobi_svd.register
def _jacobi_svd(A: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    # These options allow badly scaled rows and columns, and neither cut nor perturb small values.
    s, U, V, work, _, info = lapack.dgejsv(A, joba=2, jobr=0, jobp=0)
    if info:
        raise np.linalg.LinAlgError("The Jacobi SVD did not converge.")
    return U, s * (work[0] / work[1]), V.T
