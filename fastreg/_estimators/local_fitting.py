"""Build the `LocalFit` of LWLR or LOESS from checked rows and the user's parameters.

The estimators and the plain functions both call these. A fit only copies the rows and chooses the
window; the regressions themselves are solved when there are queries.
"""

from dataclasses import replace
from typing import Any

from .._backend import HOST, Array, Device, choose_device, device_of, fetch, ops, to_device, to_host
from .._data import ArrayRows
from .._data.checks import largest_values, require_weight
from .._local import loess, selection
from .._local.dispatch import fit_cost, require_few_terms
from .._local.kernels import KERNELS
from .._local.model import LocalFit
from .._local.selection import ChosenFit
from .bandwidths import checked_bandwidths
from .parameters import count, flag, is_auto, number, one_of

# The alpha that goes with an automatic bandwidth. It gives the global slopes the influence of one
# row that lies a bandwidth from the query.
AUTO_ALPHA = 1.0
SEARCH_QUERIES = 10_000  # in choosing a device, a bandwidth search counts as this many queries
FAST_FEATURES = 2  # with up to this many features, the time grows as rows + queries


def fit_lwlr(
    rows: ArrayRows,
    *,
    bandwidth: Any,
    alpha: Any,
    kernel: str,
    degree: int,
    fit_intercept: bool,
    backend: str | None,
) -> ChosenFit:
    """Check the parameters of `LWLR`, and choose the bandwidths if they are "auto"."""
    one_of("kernel", kernel, KERNELS)
    fit_intercept = flag("fit_intercept", fit_intercept)
    fit = _unscaled_fit(rows, kernel, degree, fit_intercept, keep_zero_weights=False)
    device = device_for(fit, backend, rows.input_device, SEARCH_QUERIES)
    is_auto_alpha = is_auto(alpha)
    if is_auto_alpha:
        alpha = AUTO_ALPHA if is_auto(bandwidth) else 0.0
    fit = replace(fit, alpha=number("alpha", alpha, other=", or 'auto'"))
    if not is_auto(bandwidth):
        return ChosenFit(replace(fit, scale=HOST.floats(checked_bandwidths(bandwidth, rows))))
    return selection.with_best_bandwidth(fit, device, is_automatic=is_auto_alpha)


def fit_loess(
    rows: ArrayRows,
    *,
    span: Any,
    degree: int,
    robust_iterations: int,
    normalize: bool,
    surface: str,
    backend: str | None,
) -> ChosenFit:
    """Check the parameters of `Loess`, choose the span if it is "auto", and weigh down outliers."""
    first_span = 1.0 if is_auto(span) else number("span", span, positive=True, other=", or 'auto'")
    iterations = count("robust_iterations", robust_iterations, least=0)
    # A span is a share of all rows, so those of weight zero must stay.
    fit = _unscaled_fit(rows, "tricube", degree, fit_intercept=True, keep_zero_weights=True)
    scale = to_host(loess.units(fit.X, flag("normalize", normalize))[:, 0])
    is_interpolated = one_of("surface", surface, ("direct", "interpolate")) == "interpolate"
    fit = replace(fit, span=first_span, scale=scale, is_interpolated=is_interpolated)
    device = device_for(fit, backend, rows.input_device, rows.n_rows)
    tried = scores = None
    if is_auto(span):
        fit, tried, scores = selection.with_best_span(fit, iterations, device)
    if iterations:
        robust = selection.robustness(fit, iterations, device)
        fit = replace(fit, robust=to_device(robust, rows.input_device))
    return ChosenFit(fit, tried, scores)


def _unscaled_fit(
    rows: ArrayRows, kernel: str, degree: Any, fit_intercept: bool, keep_zero_weights: bool
) -> LocalFit:
    """Copy and check the rows, on their own device. Each feature's scale is left at 1."""
    require_dense(rows)
    degree = int(one_of("degree", degree, (0, 1, 2)))
    if not degree and not fit_intercept:
        raise ValueError("degree=0 with fit_intercept=False leaves nothing to fit. Change either.")
    xp = rows.input_device.xp
    X, Y, w = rows.whole()
    X, Y = transposed_copy(X), transposed_copy(Y)
    w = rows.input_device.ones(rows.n_rows) if w is None else w + 0.0  # the sum is a copy
    X_is_finite, Y_is_finite, largest_weight, has_zero_weights = fetch(
        xp.all(xp.isfinite(X)),
        xp.all(xp.isfinite(Y)),
        xp.max(w),
        rows.w is not None and xp.any(w == 0),
    )
    if not (X_is_finite and Y_is_finite):
        largest_values(rows)  # raises the error that names the NaN or infinity
    require_weight(float(largest_weight))
    if has_zero_weights and not keep_zero_weights:
        weighted = xp.nonzero(w)[0]
        X, Y, w = (xp.take(A, weighted, axis=-1) for A in (X, Y, w))
    scale = HOST.ones(rows.n_features)
    fit = LocalFit(X, Y, w, rows.precision, kernel, degree, fit_intercept, scale)
    require_few_terms(fit.polynomial)
    return fit


def transposed_copy(matrix: Array) -> Array:
    """Return a float64 copy of `matrix.T`, in which each feature's values are contiguous."""
    xp = device_of(matrix).xp
    flat = xp.reshape(ops.as_float64(matrix).T, (-1,), copy=True)
    return xp.reshape(flat, matrix.shape[::-1])


def require_dense(rows: ArrayRows) -> None:
    if rows.is_sparse:
        raise TypeError("Local regression needs dense data, and X is sparse. Pass X.toarray().")


def device_for(fit: LocalFit, backend: str | None, input_device: Device, n_queries: int) -> Device:
    """Return the device on which to solve the fit at this many queries."""
    n_features, n_rows = fit.X.shape
    n_pairs = n_rows + n_queries if n_features <= FAST_FEATURES else n_rows * n_queries
    n_bytes = 8 * n_features * (n_rows + n_queries)
    return choose_device(backend, input_device, n_pairs * fit_cost(fit.polynomial), n_bytes)
