"""The QR factor that a direct fit keeps, for later batches and for inference."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from .._backend import Array, device_of
from .._backend.arrays import column_norms
from .problem import LeastSquaresProblem
from .statistics import rounding_noise


@dataclass(frozen=True)
class QRFactor:
    """R and Q'y, where QR = √w · [1, X - shift] and y = √w · (Y - y_shift), in the data's units.

    These few rows have the same least-squares solution as all the data. R need not be square or
    triangular: only R'R and R'Q'y matter. Without an intercept there is no column of ones, and the
    shifts are zero.
    """

    R: Array  # (rows, p)
    Qty: Array  # (rows, k)
    residual_norm: Array  # (k,): the length of the part of each target that Q'y leaves out
    shift: Array  # (d,)
    y_shift: Array  # (k,)
    n_rows: int  # the data's rows of positive weight
    log_weights: float  # the sum of their log weights
    precision: Any  # the input's machine epsilon: a float, or a list with one for each feature
    alpha: float = 0.0  # a ridge penalty that R already includes
    merges: int = 1  # how many blocks went into R; its rounding grows as the root of this
    # Each of these is None unless it was measured on all the rows.
    total_weight: float | None = None
    squared_weights: float | None = None  # the sum of w²
    means: Array | None = None  # (d,): kept only where there is no column of ones to give them

    @property
    def n_intercept(self) -> int:
        """The column of the first feature: 1 with an intercept, else 0."""
        return self.R.shape[1] - self.shift.shape[0]

    @property
    def weight(self) -> float:
        """The sum of the weights (0 without an intercept, where nothing needs it)."""
        return float(self.R[:, 0] @ self.R[:, 0]) if self.n_intercept else 0.0

    def shifted(self, shift: Array, y_shift: Array) -> "QRFactor":
        """Return the factor of the same data, with other shifts subtracted from X and Y."""
        if not self.n_intercept:
            return self
        xp, ones = device_of(shift).xp, self.R[:, :1]
        R = xp.concat([ones, self.R[:, 1:] + ones * (self.shift - shift)], axis=1)
        Qty = self.Qty + ones * (self.y_shift - y_shift)
        return replace(self, R=R, Qty=Qty, shift=shift, y_shift=y_shift)

    def residual_norms(self, slopes: Array, intercept: Array) -> Array:
        """Return the length of each target's weighted residuals. R must include no penalty."""
        xp = device_of(slopes).xp
        at_shift = intercept + self.shift @ slopes - self.y_shift
        coef = xp.concat([at_shift[None, :][: self.n_intercept, :], slopes])
        return xp.hypot(column_norms(self.R @ coef - self.Qty), self.residual_norm)


def noise_of(kept: QRFactor, lengths: Array | None = None) -> Array:
    """Return how much of each term's length may be rounding. Pass the `lengths` if known."""
    lengths = column_norms(kept.R) if lengths is None else lengths
    return rounding_noise(lengths, kept.shift, kept.weight, kept.precision, kept.merges)


class RowCounts(NamedTuple):
    """Sums over the rows of positive weight. Each is a number or a scalar on a device."""

    n_rows: Any
    log_weights: Any
    total_weight: Any
    squared_weights: Any  # None if it was not measured


class CompressedRows(NamedTuple):
    """A few rows that stand for many, in the problem's units: a `QRFactor` in the making."""

    Xy: Array  # (rows, p + k): [R, Q'y]
    counts: RowCounts
    totals: Any  # (d,): the weighted sum of each feature, needed only without an intercept
    merges: int = 1

    def as_factor(
        self, problem: LeastSquaresProblem, residual_norm: Array, alpha: float
    ) -> QRFactor:
        """Convert the rows to the data's units, in which `residual_norm` is given."""
        preprocessor, counts = problem.preprocessor, self.counts
        p = problem.n_intercept + problem.rows.n_features
        R, Qty = self.Xy[:, :p], self.Xy[:, p:]
        shift, y_shift = preprocessor.shift, preprocessor.y_shift
        total_weight = float(counts.total_weight)
        means = None if problem.n_intercept else self.totals / total_weight
        if preprocessor.units is not None:
            units = problem.term_units()
            R, Qty = R * (units.x * units.root_w), Qty * (units.y * units.root_w)
            shift, y_shift = shift * preprocessor.units.x, y_shift * units.y
            total_weight *= float(units.root_w[0]) ** 2
            means = None if means is None else means * units.x
        squared_weights = counts.squared_weights
        return QRFactor(
            R,
            Qty,
            residual_norm,
            shift,
            y_shift,
            n_rows=int(counts.n_rows),
            log_weights=float(counts.log_weights),
            precision=problem.rows.precision,
            alpha=alpha,
            merges=self.merges,
            total_weight=total_weight,
            squared_weights=None if squared_weights is None else float(squared_weights),
            means=means,
        )
