"""A least-squares fit in the form that standard errors, tests and intervals are computed from.

Let A = √w · [1, X - shift] be the weighted design matrix. In place of (A'A)⁻¹ the fit keeps a
factor `basis` with (A'A)⁻¹ = basis @ basis.T, so A @ basis has orthonormal columns. The fitted
value at a row a then has the standard error sigma · |a @ basis|.

With collinear columns, A @ null = 0 for some directions `null`. The data then determines the fitted
value at a only if a @ null = 0 too, which says that a is a combination of training rows.

Norms are kept in place of sums of squares throughout, since the squares overflow first.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from ..._backend import Array, Device, device_of, is_sparse, ops
from ..._backend.arrays import column_norms
from ..._data import Block
from .. import coordinates, direct
from ..factor import is_more_than_noise, minimum_norm
from ..preprocessing import MILD_OFFSET, Preprocessor
from ..qr import solve_factor
from ..qr_factor import QRFactor
from ..statistics import largest_epsilon

ROUNDING_MARGIN = 4  # a row is outside the data's span if it is off by this multiple of rounding


@dataclass(frozen=True)
class SolvedFit:
    """A solved least-squares fit of rank r, with d features and k targets.

    Read `matrix` through `basis`, `null` and `coef`. They are stored side by side so that a single
    product with X serves all three. Row 0 belongs to the intercept, and is zero if there is none.
    """

    matrix: Array  # (1 + d, r + null directions + k)
    null_noise: Array  # for each null direction, the norm that rounding alone may give A @ null
    identifiable: Array  # (d,): whether the data determines the feature's slope
    residual_norm: Array  # (k,): the norm of √w · (y - fitted)
    y_norm: Array  # (k,): the norm of √w · y, centred if there is an intercept
    shift: Array  # (d,): subtracted from X
    y_shift: Array  # (k,): subtracted from y
    origin: Array  # (d,): the row whose fitted value is the intercept; 0 except in constant columns
    rank: int  # the intercept included
    n_rows: int  # those of positive weight
    precision: float  # the machine epsilon of the least precise input column
    has_large_shift: bool  # whether X @ V - shift @ V would lose digits, unlike (X - shift) @ V

    @property
    def n_null(self) -> int:
        """The number of null directions."""
        return int(self.null_noise.shape[0])

    @property
    def basis(self) -> Array:
        """(1 + d, r): a factor of (A'A)⁻¹."""
        return self.matrix[:, : self.rank]

    @property
    def null(self) -> Array:
        """(1 + d, n_null): the directions in which the data leaves the coefficients open."""
        return self.matrix[:, self.rank : self.rank + self.n_null]

    @property
    def coef(self) -> Array:
        """(1 + d, k): the coefficients of y - y_shift on [1, X - shift]."""
        return self.matrix[:, self.rank + self.n_null :]

    @property
    def df(self) -> int:
        """The residual degrees of freedom."""
        return self.n_rows - self.rank

    @property
    def sigma(self) -> Array:
        """(k,): the estimated standard deviation of the noise in a row of weight 1."""
        return self.residual_norm / (math.sqrt(self.df) if self.df > 0 else math.nan)

    def preprocessor(self, X_is_sparse: bool) -> Preprocessor:
        """What shifts rows as the fit did. Sparse rows stay sparse unless a shift is large."""
        subtract = self.has_large_shift or not X_is_sparse
        return Preprocessor(self.shift, self.y_shift, subtract=subtract)


def from_qr(qr: QRFactor) -> SolvedFit:
    """Solve the QR factor that a fit kept. It takes no pass over the data."""
    device, n_intercept = device_of(qr.R), qr.n_intercept
    xp = device.xp
    require_memory(qr.shift.shape[0], device)
    factor, residual_norm = solve_factor(qr)
    rank, norms = factor.basis.shape[1], column_norms(qr.R)
    if qr.R.shape[0] == rank:  # R's own rows are fitted exactly, so their residual is rounding
        residual_norm = qr.residual_norm
    noise: Array = factor.noise
    is_in_null = is_more_than_noise(factor.null, factor.null_noise, factor.basis)

    basis = minimum_norm(factor.basis, factor.null, n_intercept, xp.ones_like(norms))
    matrix = xp.concat([basis, factor.null, factor.coef], axis=1)
    if not n_intercept:
        matrix = xp.concat([device.zeros((1, matrix.shape[1])), matrix])

    ones_term = 0 if n_intercept else None
    centred_norms = column_norms(centred(qr, qr.R, ones_term))[n_intercept:]
    origin = xp.zeros_like(qr.shift)
    if n_intercept:
        # A constant column has no slope, so the intercept may be read off at that column's value.
        means = qr.shift + (qr.R[:, 0] / norms[0] @ qr.R[:, 1:]) / norms[0]
        origin = xp.where(centred_norms <= 2 * noise[1:], means, 0.0)
    shift_norms = xp.abs(qr.shift) * math.sqrt(qr.weight)
    return SolvedFit(
        matrix=matrix,
        null_noise=noise @ xp.abs(factor.null),
        identifiable=~xp.any(is_in_null[n_intercept:, :], axis=1),
        residual_norm=residual_norm,
        y_norm=xp.hypot(column_norms(centred(qr, qr.Qty, ones_term)), qr.residual_norm),
        shift=qr.shift,
        y_shift=qr.y_shift,
        origin=origin,
        rank=rank,
        n_rows=qr.n_rows,
        precision=largest_epsilon(qr.precision),
        has_large_shift=bool(xp.any(shift_norms > MILD_OFFSET * centred_norms)),
    )


class ProjectedRows(NamedTuple):
    """The m rows a = [1, x - shift] of a block, multiplied by the fit's matrices."""

    fitted: Array  # (m, k)
    U: Array  # (m, r): a @ basis
    is_outside: Array | None  # (m,): whether a is outside the data's span; None at full rank


def project(fit: SolvedFit, block: Block, precision: float) -> ProjectedRows:
    """Evaluate the fit at the block's rows, whose machine epsilon is `precision`."""
    xp, null_start, coef_start = device_of(fit.matrix).xp, fit.rank, fit.rank + fit.n_null
    P, _ = coordinates.combine(block, fit.preprocessor(is_sparse(block.X)), fit.matrix, 0)
    U, outside = P[:, :null_start], None
    if fit.n_null:
        null = xp.abs(fit.null[1:, :])
        X = ops.as_csr(block.X) if is_sparse(block.X) else ops.as_float64(block.X)
        rounding = max(precision, fit.precision) * (abs(X) @ null + xp.abs(fit.shift) @ null)
        outside = is_outside_span(fit, U, P[:, null_start:coef_start], rounding)
    return ProjectedRows(P[:, coef_start:] + fit.y_shift, U, outside)


def is_outside_span(fit: SolvedFit, U: Array, along_null: Array, own_rounding: Array) -> Array:
    """Which rows a are not combinations of training rows, from U = a @ basis and a @ null.

    Even for a combination, a @ null is not exactly zero. It inherits up to |U| times the rounding
    of the training rows, and adds `own_rounding`.
    """
    xp = device_of(U).xp
    rounding = xp.sqrt(ops.column_dots(U.T, U.T))[:, None] * fit.null_noise + own_rounding
    return xp.any(xp.abs(along_null) > ROUNDING_MARGIN * rounding, axis=1)


def centred(qr: QRFactor, M: Array, constant: int | None) -> Array:
    """Centre columns M that are in the coordinates of R's rows, such as R itself or Q'y.

    That removes their projection on column `constant` of R. If it is None, M is left as it is.
    """
    if constant is None:
        return M
    ones = qr.R[:, constant : constant + 1]
    ones = ones / column_norms(ones)
    return M - ones @ (ones.T @ M)


def require_memory(d: int, device: Device) -> None:
    if not direct.fits_in_memory(d, device):
        raise MemoryError(
            f"Inference on {d:,} features needs {d:,} × {d:,} matrices, which do not fit in "
            "memory. Fit on fewer features."
        )
