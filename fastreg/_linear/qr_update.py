"""Updating a QR factor with more rows, which makes `partial_fit` exact.

Each batch is reduced to its own R and Q'y. The QR factor of two such factors, one stacked on the
other, is that of both sets of rows.
"""

from dataclasses import replace

from .._backend import HOST, Array, device_of, move, ops
from .._backend.arrays import column_norms
from .._data import ArrayRows
from . import qr
from .accuracy.error_bounds import QR_LIKE_INFLATION, REFINED_ERROR
from .accuracy.rank_revealing import factorize
from .accuracy.refinement import refine
from .equation import NormalEquation
from .factor import inflation
from .problem import LeastSquaresProblem
from .qr_factor import QRFactor
from .statistics import Measurements

MIN_RSS_SHARE = 1e-4  # of y'y; a smaller rss = y'y - z'z has lost over four digits to cancellation


def factor_of_batch(problem: LeastSquaresProblem, known: Measurements | None = None) -> QRFactor:
    """Factorise a batch: by Cholesky QR where that loses no digits, and else by Householder QR."""
    rows, xp = problem.rows, problem.device.xp
    measured = known or qr.measure_batch(problem)
    if measured is None:
        return qr.by_householder(problem)
    # Drop only exact dependence. A column that looks like rounding in this batch is judged later,
    # on all the batches together.
    equation = NormalEquation(replace(measured, noise=measured.arithmetic_noise), 0.0)
    factor = factorize(equation, QR_LIKE_INFLATION)
    if xp.any(inflation(factor.basis, equation.norms) > QR_LIKE_INFLATION):
        return qr.by_householder(measured.problem)
    if factor.last_step is None and xp.any(factor.rss < MIN_RSS_SHARE * equation.yty):
        factor, _ = refine(equation, factor, REFINED_ERROR)
    squared_weights = None  # other sources would have to be read again for it
    if isinstance(rows, ArrayRows):
        squared_weights = float(rows.n_rows if rows.w is None else rows.w @ rows.w)
    return replace(qr.from_cholesky(equation, factor), squared_weights=squared_weights)


def merge(a: QRFactor | None, b: QRFactor) -> QRFactor:
    """Return the factor of both sets of rows, on the device of `b`. None stands for no rows."""
    if a is None:
        return b
    device = device_of(b.R)
    xp, a = device.xp, move(a, device)
    if a.weight > b.weight:
        b = b.shifted(a.shift, a.y_shift)
    else:
        a = a.shifted(b.shift, b.y_shift)
    stacked = xp.concat([xp.concat([part.R, part.Qty], axis=1) for part in (a, b)])
    triangle = ops.triangular_factor(stacked)
    p = a.R.shape[1]
    r = min(p, triangle.shape[0])
    residuals = [triangle[r:, p:], a.residual_norm[None, :], b.residual_norm[None, :]]
    merged = QRFactor(
        R=triangle[:r, :p],
        Qty=triangle[:r, p:],
        residual_norm=column_norms(xp.concat(residuals)),
        shift=a.shift,
        y_shift=a.y_shift,
        n_rows=a.n_rows + b.n_rows,
        log_weights=a.log_weights + b.log_weights,
        precision=HOST.xp.maximum(a.precision, b.precision).tolist(),  # a float or a list
        alpha=a.alpha + b.alpha,
        merges=a.merges + b.merges,
        total_weight=_sum_if_known(a.total_weight, b.total_weight),
        squared_weights=_sum_if_known(a.squared_weights, b.squared_weights),
        means=_merged_means(a, b),
    )
    if not merged.n_intercept:
        return merged
    # Move the shifts to the means of all rows so far, so that drifting data stays centred.
    means = triangle[0, 1:] / triangle[0, 0]
    return merged.shifted(a.shift + means[: p - 1], a.y_shift + means[p - 1 :])


def _sum_if_known(a: float | None, b: float | None) -> float | None:
    return None if a is None or b is None else a + b


def _merged_means(a: QRFactor, b: QRFactor) -> Array | None:
    if a.means is None or b.means is None or not (a.total_weight and b.total_weight):
        return None
    if a.total_weight < b.total_weight:  # start from the heavier side, so that nothing cancels
        return _merged_means(b, a)
    return a.means + (b.means - a.means) * (b.total_weight / (a.total_weight + b.total_weight))
