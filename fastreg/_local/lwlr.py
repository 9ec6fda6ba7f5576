"""Locally weighted regression as the textbook has it: at each query x, θ = (X'WX)⁻¹ X'Wy.

Small problems are solved here. Large ones, and those whose answer rounding may have spoilt, go to
`dispatch`, which takes the same sums by other means. Arrays have the rows, or the q queries, on
their last axis. x is a point's p polynomial terms, and there are k targets.
"""

from .._backend import Array, device_of, namespace, ops
from . import penalty
from .lwlr_rounding import PreparedRows, is_accurate
from .window import Window


def fit_at(Q: Array, rows: PreparedRows, window: Window, with_slopes: bool = False) -> Array | None:
    """Return the fits (1, k, q) at the queries Q (features, q), or None if one is inaccurate.

    For a single query, `with_slopes` gives all of θ: the fit, then its slopes in bandwidths.
    """
    xp, polynomial = namespace(Q), window.polynomial
    origin = Q[:, Q.shape[1] // 2, None]  # near the queries, so that few digits cancel
    Q, X = (Q - origin) / rows.scale, (rows.X - origin) / rows.scale

    W = weights(ops.squared_distances(Q, X), window).T  # (rows, queries)
    sums = polynomial.products(X, rows.w, rows.Y) @ W  # Σ w·xx' and Σ w·xy, for each query
    XtWX, XtWy = polynomial.matrix(sums), polynomial.right_side(sums)  # (p, p, q) and (p, k, q)
    x = polynomial.terms(Q)
    if window.alpha:
        XtWX += window.alpha * penalty.matrix(polynomial, x, xp.ones_like(origin))
    # The fit is x'θ. With the identity matrix in place of x, that product is θ itself.
    x = device_of(Q).eye(polynomial.n_terms)[:, :, None] if with_slopes else x[:, None, :]

    # The same solve gives v = (X'WX)⁻¹x, which tells how far rounding can move the fit.
    theta_and_v = ops.solve_batched(XtWX, xp.concat([XtWy, x], axis=1))
    theta = theta_and_v[:, : XtWy.shape[1], :]  # (p, k, q)
    fitted = ops.sum_of_products(theta[:, None, :, :], x[:, :, None, :])  # x'θ

    if not is_accurate(fitted, theta_and_v, XtWX, W, Q, rows, window):
        return None
    fitted[0, ...] += rows.y_shift
    return fitted


def weights(squared_distances: Array, window: Window) -> Array:
    """Return the kernel at squared distances (queries, rows) in bandwidths. It overwrites them."""
    s, kernel = squared_distances, window.kernel
    if window.neighbours:  # LOESS: each query's radius is the distance to its k-th nearest row
        s *= window.stretch**-2 / ops.kth_smallest_(s + 0.0, window.neighbours)[:, None]
    s = namespace(s).sqrt(s) if kernel.has_cusp else s
    if kernel.factor != 1:
        s *= kernel.factor
    return ops.kernel_weights_(s, kernel)
