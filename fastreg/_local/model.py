"""A fitted local regression, `LocalFit`, and the `Predictor` that evaluates it at queries.

Local regression is lazy: a fit is only the training rows and the settings. Small problems are
answered by the textbook formula in `lwlr`, and all others by a `Smoother`.
"""

import functools
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from .._backend import HOST, Array, Device, device_of, move, to_device, to_host
from .._backend.arrays import EPS, submatrix
from . import loess, lwlr, rounding
from .interpolation import interpolated
from .kernels import KERNELS
from .lwlr_rounding import PreparedRows
from .polynomial import Polynomial
from .smoother import Smoother
from .trend import Trend
from .unique_points import UniquePoints
from .window import Window

# The textbook formula holds every row's products w·xx' and w·xy in memory at once. They may have
# this many times the entries that `tuning.direct_pairs` allows the matrix of kernel weights.
DIRECT_PRODUCTS_RATIO = 4


@dataclass(frozen=True)
class LocalFit:
    """The training rows and the settings. Arrays are float64, with a column for each row."""

    X: Array  # (features, n)
    Y: Array  # (targets, n)
    w: Array  # (n,)
    precision: Any  # the input's machine epsilon: a float, or a list with one for each feature
    kernel: str
    degree: int
    intercept: bool
    scale: Array  # (features,), on any device: the bandwidths, or what Loess divides features by
    span: float | None = None  # Loess's share of the rows in a window; None for fixed bandwidths
    robust: Array | None = None  # (targets, n): robustness weights
    alpha: float = 0.0  # the penalty that pulls the local slopes toward the global line's
    is_bounded: bool = False  # whether fits are clipped to [min y - range, max y + range]
    is_interpolated: bool = False  # Loess's surface="interpolate"

    @property
    def polynomial(self) -> Polynomial:
        return Polynomial(self.X.shape[0], self.degree, self.intercept)


def are_equal(a: Array, b: Array) -> Array:
    """Whether a and b are equal up to the rounding of a few operations, like 0.3 and 0.1 + 0.2."""
    return abs(a - b) <= 2 * EPS * abs(a)


class Extremes(NamedTuple):
    """The least and the greatest value of each feature."""

    low: Array
    high: Array

    @classmethod
    def of(cls, points: Array) -> "Extremes":
        xp = device_of(points).xp
        return cls(xp.min(points, axis=1), xp.max(points, axis=1))

    def constant_features(self) -> dict[int, float]:
        """Map each constant feature to its value. The extremes must be on the host.

        If all are constant, none is listed, since distances need at least one feature.
        """
        is_constant = are_equal(self.low, self.high).tolist()
        if all(is_constant):
            return {}
        return {j: float(self.low[j]) for j in range(len(is_constant)) if is_constant[j]}


class Predictor:
    """A fit prepared on a device. It caches whatever does not depend on the queries.

    `ignored` maps features to their values, for features that have one value in all training rows
    and all queries. They add nothing to any distance, so the work is done on the other, `kept`
    features. In a fit without an intercept, an ignored feature other than zero, such as the
    textbook's column of ones, serves as the intercept.
    """

    def __init__(self, fit: LocalFit, ignored: dict[int, float], device: Device) -> None:
        d, n = fit.X.shape
        self.fit = move(fit, device)
        self.device = device
        self.ignored = ignored
        self.kept = sorted(set(range(d)) - set(ignored))
        self.intercept_feature = (
            None if fit.intercept else next((j for j in ignored if ignored[j]), None)
        )
        has_intercept = fit.intercept or self.intercept_feature is not None
        neighbours, stretch = (None, 1.0) if fit.span is None else loess.neighbourhood(fit.span, n)
        self.window = Window(
            KERNELS[fit.kernel],
            Polynomial(len(self.kept), fit.degree, has_intercept),
            self._kept(to_host(fit.scale)[:, None]),
            neighbours,
            stretch,
            alpha=fit.alpha if fit.degree else 0.0,  # a local mean has no slopes to penalise
            may_be_collinear=lambda: self._may_be_collinear,
        )
        self.precision = self._kept((HOST.floats(fit.precision) * HOST.ones(d))[:, None])

    @classmethod
    def at_rows(cls, fit: LocalFit, device: Device) -> "Predictor":
        """The predictor for queries that are the training rows."""
        extremes = move(Extremes.of(fit.X), HOST)
        return cls(fit, extremes.constant_features(), device)

    # Small problems, by the textbook formula.

    def predict_directly(self, Q: Array) -> Array | None:
        """The fits (targets, q) at Q (features, q), or None if the formula is slow or inexact."""
        if not self._suits_formula(Q.shape[1]):
            return None
        Q = self._kept(Q)
        result = lwlr.fit_at(Q, self._formula_rows, self.window)
        if result is None:
            return None
        fitted = result[0, ...]
        return fitted if self.trend is None else self._clipped(fitted + self.trend.at(Q))

    def gradient_directly(self, Q: Array) -> Array | None:
        """The slopes at a single query, as in `gradient`, or None as in `predict_directly`."""
        sloped = self.with_slopes
        if Q.shape[1] > 1 or not sloped._suits_formula(1):
            return None
        rows, window = sloped._formula_rows, sloped.window
        theta = lwlr.fit_at(sloped._kept(Q), rows, window, with_slopes=True)
        if theta is None:
            return None
        return sloped._full_gradient(theta[window.polynomial.linear, ...] / rows.scale[:, :, None])

    def _suits_formula(self, n_queries: int) -> bool:
        fit, polynomial = self.fit, self.window.polynomial
        k, n = fit.Y.shape
        max_pairs = self.device.tuning.direct_pairs
        n_products = (n + n_queries) * (polynomial.n_moments + polynomial.n_terms * k)
        is_small = n * n_queries <= max_pairs and n_products <= DIRECT_PRODUCTS_RATIO * max_pairs
        weights_vary = fit.robust is not None and k > 1  # from one target to another
        return is_small and polynomial.intercept and not (weights_vary or fit.is_interpolated)

    @functools.cached_property
    def _formula_rows(self) -> PreparedRows:
        w = self.fit.w if self.fit.robust is None else self.fit.w * self.fit.robust[0, :]
        scale, precision = (to_device(A, self.device) for A in (self.window.scale, self.precision))
        return PreparedRows.of(self.X, self.Y, w, scale, precision)

    # Problems of any size, by smoothers.

    def queries(self, Q: Array, is_training: bool) -> UniquePoints:
        """The distinct columns of Q (features, q). `is_training` says that Q is the fit's X."""
        return self.rows if is_training else UniquePoints(self._kept(Q))

    def predict(self, queries: UniquePoints) -> Array:
        """The fits at the queries: shape (targets, q)."""
        parts = [smoother.at(queries).fitted for smoother, _ in self.smoothers]
        return self.add_trend(self.device.xp.concat(parts), queries)

    def gradient(self, queries: UniquePoints) -> Array:
        """The slopes of each query's polynomial at that query: shape (features, targets, q)."""
        sloped = self.with_slopes
        beta = sloped._smoothed_coefficients(queries, about_query=True)
        return sloped._full_gradient(beta[sloped.window.polynomial.linear, ...])

    def coefficients(self, queries: UniquePoints) -> Array:
        """Each query's polynomial in the user's own features: shape (terms, targets, q)."""
        beta = self._smoothed_coefficients(queries, about_query=False)
        if self.trend is not None:
            beta[self.window.polynomial.linear, ...] += self.trend.slopes[:, :, None]
            beta[0, ...] += self.trend.at(self.device.xp.zeros_like(self.trend.centre))
        return self._for_all_terms(beta)

    def _smoothed_coefficients(self, queries: UniquePoints, about_query: bool) -> Array:
        """The local coefficients of the kept features, without the trend."""
        parts = [
            smoother.at(queries, coefficients=True, about_query=about_query).coefficients
            for smoother, _ in self.smoothers
        ]
        return self.device.xp.concat(parts, axis=1)

    def direct_smoother(self, Y: Array, w: Array) -> Smoother:
        """A smoother with the fit's rows and window, for any targets Y and weights w."""
        return Smoother(self.rows, self.precision, self.window, Y, w)

    def smoother(self, Y: Array, w: Array) -> Smoother:
        """A `direct_smoother`, which interpolates if the fit does."""
        direct = self.direct_smoother(Y, w)
        return interpolated.interpolating(direct) if self.fit.is_interpolated else direct

    @functools.cached_property
    def smoothers(self) -> list[tuple[Smoother, Array]]:
        """Smoothers with their robustness weights. A robust fit needs one for each target."""
        fit = self.fit
        if fit.robust is None:
            return [(self.smoother(self.Y, fit.w), 1.0)]
        weights = [fit.robust[j, :] for j in range(fit.Y.shape[0])]
        return [(self.smoother(fit.Y[j : j + 1, :], fit.w * r), r) for j, r in enumerate(weights)]

    @functools.cached_property
    def with_slopes(self) -> "Predictor":
        """This predictor, or at degree 0, which has no slopes, a local line on the same weights."""
        if self.fit.degree:
            return self
        return Predictor(replace(self.fit, degree=1), self.ignored, self.device)

    # The training rows.

    @functools.cached_property
    def X(self) -> Array:
        """The kept features of the training rows."""
        return self._kept(self.fit.X)

    @functools.cached_property
    def Y(self) -> Array:
        """What is smoothed: the targets less any trend."""
        return self.fit.Y if self.trend is None else self.fit.Y - self.trend.at(self.X)

    @functools.cached_property
    def rows(self) -> UniquePoints:
        """The distinct columns of X."""
        return rounding.distinct_rows(self.X, self.precision)

    @functools.cached_property
    def _may_be_collinear(self) -> bool:
        """Whether a window may treat variation as small as the input's rounding as no variation.

        For input coarser than float64 the global line decides. Like any linear fit, it keeps a
        direction that small if the direction explains y.
        """
        return self.precision.max() <= EPS or self._global_line.is_collinear

    # The global line.

    @property
    def trend(self) -> Trend | None:
        """The global line if there is a penalty. The local fits are then of its residuals."""
        return self._global_line if self.window.alpha else None

    @functools.cached_property
    def _global_line(self) -> Trend:
        intercept, precision = self.window.polynomial.intercept, self.precision[:, 0].tolist()
        return Trend(self.X, self.fit.Y, self.fit.w, intercept, precision)

    def add_trend(self, fitted: Array, queries: UniquePoints) -> Array:
        """Turn the smoothers' fits (targets, q) into fits of y."""
        if self.trend is None:
            return fitted
        return self._clipped(fitted + queries.expand(self.trend.at(queries.points)))

    def _full_gradient(self, slopes: Array) -> Array:
        """Turn the local slopes of the kept features into the slopes of y along all features."""
        if self.trend is not None:
            slopes = slopes + self.trend.slopes[:, :, None]
        return self.for_all_features(slopes, 0.0)

    def _clipped(self, fitted: Array) -> Array:
        if not self.fit.is_bounded:
            return fitted
        xp = self.device.xp
        low, high = self._limits
        return xp.minimum(xp.maximum(fitted, low), high)

    @functools.cached_property
    def _limits(self) -> tuple[Array, Array]:
        xp, Y = self.device.xp, self.fit.Y
        low, high = xp.min(Y, axis=1, keepdims=True), xp.max(Y, axis=1, keepdims=True)
        return low - (high - low), high + (high - low)

    # Between the kept features and all features.

    def _kept(self, points: Array) -> Array:
        return points if len(self.kept) == points.shape[0] else submatrix(points, self.kept)

    def for_all_features(self, values: Array, fill: float) -> Array:
        """Extend values (kept features, ...) to all features, with `fill` for the ignored ones."""
        if not self.ignored:
            return values
        xp, position = self.device.xp, {j: i for i, j in enumerate(self.kept)}
        values = xp.concat([values, xp.full_like(values[:1, ...], fill)])
        return submatrix(
            values, [position.get(j, len(self.kept)) for j in range(self.fit.X.shape[0])]
        )

    def _for_all_terms(self, beta: Array) -> Array:
        """Extend coefficients (terms, ...) of the kept features to the polynomial in all features.

        A term with an ignored feature gets 0, unless it serves as the intercept.
        """
        xp, degree, polynomial = self.device.xp, self.fit.degree, self.window.polynomial
        kept_terms = polynomial.factors(degree)[1 - polynomial.intercept :]
        position = {tuple(self.kept[j] for j in term): i for i, term in enumerate(kept_terms)}
        if self.intercept_feature is not None:
            position[(self.intercept_feature,)] = position[()]
            beta[0, ...] /= self.ignored[self.intercept_feature]
        all_terms = self.fit.polynomial.factors(degree)[1 - self.fit.intercept :]
        beta = xp.concat([beta, xp.zeros_like(beta[:1, ...])])
        return submatrix(beta, [position.get(term, len(kept_terms)) for term in all_terms])
