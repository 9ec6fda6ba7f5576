"""The dual form where rows are dependent or nearly so, and plain Cholesky of BB' fails.

The rank-revealing factorisation gives an orthonormal basis B' @ basis of the row space of B. With
slopes = B' @ basis @ z, the fit is root.T @ z and |slopes| = |z|. So z solves a small ridge
problem, which is done by QR and then refined against the data.
"""

import math

from ..._backend import Array, ops
from ..._backend.arrays import TINY
from ..dual_equation import DualEquation
from ..statistics import ARITHMETIC_NOISE
from .error_bounds import REFINED_ERROR
from .rank_revealing import factorize

MAX_STEPS = 16  # of refinement: many, since a step corrects only part of the residual
CORRECTED_SHARE = 1e-3  # a step corrects the components that are at least this share of the largest
MAX_STALLED_STEPS = 3  # steps in a row that may fail to halve a residual that is still large


def slopes_and_rank(B: DualEquation, alpha: float, limit: float) -> tuple[Array, int]:
    """Return the ridge slopes and the rank of B. `limit` is the VIF up to which BB' is trusted."""
    xp, y, factor = B.xp, B.y, factorize(B, limit)
    rank, n = factor.root.shape
    z = B.device.zeros((rank, y.shape[1]))
    if not rank:
        return B.transposed_times(factor.basis @ z), 0
    Q, R = xp.linalg.qr(xp.concat([factor.root.T, math.sqrt(alpha) * B.device.eye(rank)]))
    R_inverse = ops.invert_upper(R)

    Qt_residual, slopes = Q[:n, :].T @ y, 0.0
    best_slopes, least_error, n_stalled = None, math.inf, 0
    for _ in range(MAX_STEPS):
        step = R_inverse @ Qt_residual
        z = z + step
        slopes = slopes + B.transposed_times(factor.basis @ step)
        Qt_residual = Q[:n, :].T @ (y - B.times(slopes)) - math.sqrt(alpha) * (Q[n:, :].T @ z)

        shares = ops.column_dots(Qt_residual, Qt_residual) / (ops.column_dots(y, y) + TINY)
        error = float(xp.max(shares)) ** 0.5
        n_stalled = 0 if error < least_error / 2 else n_stalled + 1
        if best_slopes is None or error < least_error:
            best_slopes, least_error = slopes, error
        patience = 0 if least_error < REFINED_ERROR else MAX_STALLED_STEPS
        if least_error < ARITHMETIC_NOISE or n_stalled > patience:
            break
        # A step along a short direction of B adds rounding along the long ones. So correct the
        # largest components of the residual by themselves.
        sizes = xp.abs(Qt_residual)
        Qt_residual = xp.where(sizes > CORRECTED_SHARE * xp.max(sizes, axis=0), Qt_residual, 0.0)
    return best_slopes, rank
