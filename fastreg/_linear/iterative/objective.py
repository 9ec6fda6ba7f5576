"""The H and b of the cost J(θ), for centred and scaled features Z (see `scaling`).

    H = (Z'WZ + alpha · diag(factor²)) / m,    b = Z'Wy / m

W holds the sample weights, and m is their sum. The slopes are θ · factor.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

from ..._backend import HOST, Array, device_of, fetch, fused, namespace, ops, to_device, to_host
from ..._backend.arrays import EPS, divide_or_zero, plus_diagonal, ratio
from ..._data import Rows
from .. import qr
from ..accuracy import significance
from ..accuracy.error_bounds import MAX_INFLATION
from ..accuracy.rank_revealing import factorize, find_hidden_null
from ..equation import NormalEquation
from ..factor import Factor, minimum_norm
from ..gradient_descent import Cost
from ..qr_factor import QRFactor
from ..statistics import largest_epsilon, measure_gram
from .scaling import Scaling, block_gram_matmul, cost_at_zero, feature_spreads

POWER_STEPS = 8  # a rough largest curvature will do: descent corrects it as it goes
STRONG_PENALTY = 10  # alpha is strong if the median column's sum of squares is under this times it
MAX_MIN_ROWS = 1024  # the most rows that a product with many columns demands of a block
DESCENT_ERROR_SHARE = 1e-10  # of y's sum of squares: less may be the error of the descent itself
LEAST_PENALTY_CURVATURE = 1e-10  # a penalty's curvature below this is lost in rounding


class Coefficients(NamedTuple):
    """A model in the data's units."""

    slopes: Array  # (d, k)
    intercept: Array  # (k,)

    def theta(self, n_intercept: int) -> Array:
        """A new array (n_intercept + d, k) that holds the intercept, if any, above the slopes."""
        return namespace(self.slopes).concat(
            [self.intercept[None, :][:n_intercept, :], self.slopes]
        )


def passes_before_hessian(rows: Rows) -> float:
    """How many passes cost as much as forming H. It is infinite if H is too large to store."""
    d, tuning = rows.n_features, rows.device.tuning
    if d <= tuning.upfront_hessian_features:
        return 0
    if d > tuning.hessian_max_features or d * d > 4 * rows.n_entries:
        return math.inf
    return tuning.passes_per_hessian + d // tuning.features_per_pass


def largest_eigenvalue(times: Callable[[Array], Array], like: Array) -> float:
    """A lower bound by power iteration, for a matrix that multiplies arrays as tall as `like`."""
    V = device_of(like).normal((like.shape[0], 1))
    for _ in range(POWER_STEPS):
        V = times(ratio(V, ops.column_dots(V, V) ** 0.5))
    return float(ops.column_dots(V, V)[0]) ** 0.5


@fused
def _scale_factors(xp: Any, squares: Array, varies: Array, weight: float) -> Array:
    return xp.where(varies, divide_or_zero(xp, 1.0, xp.sqrt(squares / weight)), 0.0)


@fused
def _penalty_curvatures(xp: Any, squares: Array, varies: Array, penalty: Array) -> Array:
    """The penalty's part of H's diagonal, which is at most 1. A constant feature gets 2."""
    return xp.where(varies, penalty / squares, 2.0)


def _shared_squares(squares: Array, n: int) -> float:
    """The t with Σ min(squares, t) = n·t, for the sorted sums of squares of columns of n rows.

    Columns with less than t span the rows only together, so scaling each by itself would spread
    their eigenvalues apart. They are all scaled as if they had t.
    """
    if squares.size <= n:
        return 0.0
    return float((HOST.xp.cumulative_sum(squares)[-n:] / (1 + HOST.arange(n))).min())


class Objective:
    """J(θ) = J(0) - b'θ + θ'Hθ / 2. A product with H takes a pass, until H is stored.

    The intercept is no part of θ: with centred features its best value is known.
    """

    def __init__(
        self, equation: NormalEquation, is_reduced: bool = False, constant: Array = None
    ) -> None:
        """`constant` is a mask of more features to be taken as constant."""
        measured, problem = equation.measured, equation.problem
        self.equation, self.measured, self.problem = equation, measured, problem
        self.device, self.xp = equation.device, equation.device.xp
        self.is_reduced = is_reduced  # whether the Gram matrix was summed in reduced precision

        penalty = problem.penalty(equation.alpha)
        self.spreads = feature_spreads(measured)
        mean, _, varies = self.spreads
        varies = varies if constant is None else varies & ~constant
        # The columns' lengths alone may show that H has a curvature as low as `expected_curvature`.
        squares, self.expected_curvature = self._squares_to_scale_by(varies, penalty)
        factor = _scale_factors(squares, varies, measured.weight)[:, None]
        penalties = penalty if isinstance(penalty, float) else penalty[:, None]
        self.scaling = Scaling.of(problem.preprocessor, mean, factor, penalties)
        self.b = self._scaled_means(measured.Xty)
        self.at_zero = cost_at_zero(measured)

        # Scaled steps leave the row space, and among collinear columns only the penalty leads back.
        self.penalty_curvature: float | None = None  # its lower bound on H's eigenvalues, if useful
        if equation.alpha and not self.stays_in_row_space:
            least = float(self.xp.min(_penalty_curvatures(squares, varies, penalty)))
            self.penalty_curvature = least if LEAST_PENALTY_CURVATURE < least <= 1 else None
        self.largest_curvature = 0.0  # a lower bound on H's largest eigenvalue

        # `store_hessian` sets these.
        self.H: Array = None
        self.factored: tuple[NormalEquation, Factor] | None = None
        self.null: Array = None  # an orthonormal basis of H's null space, if it has one
        self.least_eigenvalue: float | None = None  # outside that null space

    def times_H(self, V: Array) -> Array:
        """H @ V."""
        if self.H is not None:
            return self.H @ V

        def one_pass(slopes: Array, offsets: Array) -> tuple[Array, Array]:
            # A block's result has a row for each feature, and should be smaller than the block.
            min_rows = min(4 * V.shape[1], MAX_MIN_ROWS)
            return self.problem.reduce(block_gram_matmul, slopes, offsets, min_rows=min_rows)

        return self.scaling.times_H(V, one_pass, self.measured.weight)

    def gradient(self, theta: Array) -> Array:
        return Cost(self.times_H, self.b).gradient(theta)

    @property
    def stays_in_row_space(self) -> bool:
        """Whether all columns have one scale, so that descent ends at the least norm by itself."""
        return self.expected_curvature < math.inf

    @property
    def has_low_precision_input(self) -> bool:
        """Whether any column came in less precision than float64."""
        return largest_epsilon(self.problem.rows.precision) > EPS

    @property
    def has_curvature_bound(self) -> bool:
        """Whether the penalty or the scales bound the curvature wherever steps can go."""
        return self.penalty_curvature is not None or self.stays_in_row_space

    def _squares_to_scale_by(self, varies: Array, penalty: Array) -> tuple[Array, float]:
        """The sum of squares that each column's factor brings to 1, and `expected_curvature`."""
        squares, n = self.spreads.spread + penalty, self.measured.n_rows
        if n > self.problem.rows.n_features:
            return squares, math.inf
        xp = HOST.xp
        spread, varies, penalties = fetch(self.spreads.spread, varies, penalty)
        ranked, largest_penalty = xp.sort(spread[varies]), float(xp.max(penalties))
        if not ranked.size:
            return squares, math.inf
        if ranked[ranked.size // 2] <= STRONG_PENALTY * largest_penalty:
            shared = _shared_squares(ranked, n)
            return self.xp.maximum(self.spreads.spread, shared) + penalty, math.inf
        # Without a strong penalty, wide data gets one scale for all columns. Descent then never
        # leaves the row space of X, and so ends at the least norm.
        common = float(xp.mean(ranked)) + largest_penalty
        # The longest columns cannot span more rows than their number; the rest falls to the others.
        n_short = max(1, ranked.size - n)
        least = float(xp.sum(ranked[:n_short])) / min(n_short, n) + largest_penalty
        return common * self.xp.ones_like(squares), least / common

    def _scaled_means(self, XtP: Array) -> Array:
        """Z'WP / m, from the weighted products of the terms with P."""
        return self.scaling.scaled_products(XtP, self.problem.n_intercept) / self.measured.weight

    def estimate_largest_curvature(self) -> None:
        """Estimate H's largest eigenvalue, which limits the learning rate."""
        if self.H is None:
            self.largest_curvature = max(
                self.largest_curvature, largest_eigenvalue(self.times_H, self.b)
            )

    def _factorize(self) -> tuple[Array, Array]:
        """Measure and factorise the equation. Return the matrix to descend on, and its null space.

        Descent ignores that null space, and `minimum_norm` decides there. If the penalty is too
        small to resolve collinear columns, the factor is that of the equation without it.
        """
        alpha = self.equation.alpha
        self.equation = NormalEquation(measure_gram(self.problem, alpha, self.measured), alpha)
        factor = factorize(self.equation, MAX_INFLATION)
        unpenalised = find_hidden_null(self.equation, factor, MAX_INFLATION)
        self.factored = unpenalised or (self.equation, factor)
        matrix, null = self.equation.matrix, self.factored[1].null
        if unpenalised:  # the penalty counts only for the part of the slopes of least norm
            root = self.xp.sqrt(self.equation.penalties)[:, None]
            part = root * self.xp.linalg.qr(root * null)[0]
            matrix = matrix - part @ part.T
        return matrix, null

    def store_hessian(self) -> None:
        """Form H, so that the same steps need no more passes, and learn its extreme eigenvalues."""
        xp, first, factor = self.xp, self.problem.n_intercept, self.scaling.factor
        matrix, null = self._factorize()
        H = self._scaled_means(self._scaled_means(matrix).T) * self.measured.weight
        # This projects on the directions that descent ignores: constant columns and the null space.
        ignored = plus_diagonal(xp.zeros_like(H), xp.astype(factor[:, 0] == 0, xp.float64))
        if null.shape[1]:  # along it, H and b hold only rounding
            self.null = Q = xp.linalg.qr(null[first:, :] / xp.where(factor > 0, factor, 1.0))[0]
            H = H - Q @ (Q.T @ H)
            H = H - (H @ Q) @ Q.T
            self.b = self.b - Q @ (Q.T @ self.b)
            ignored = ignored + Q @ Q.T
        # Their eigenvalues move from 0 to 0.5, so that the least one belongs to another direction.
        (eigenvalues,) = fetch(xp.linalg.eigvalsh(H + 0.5 * ignored))
        self.H = H
        self.least_eigenvalue = float(eigenvalues[0])
        self.largest_curvature = float(eigenvalues[-1])

    def explains_y(self, explained: Array, rss: Array, n_directions: int = 1) -> Array:
        """Whether directions that take `explained` out of `rss` do more than rounding would.

        Both are sums of squares on the host, with a last axis of targets.
        """
        residuals = significance.Residuals(rss, self.measured.n_rows, self.equation.design_effect)
        squares = 2 * DESCENT_ERROR_SHARE * self.measured.weight * to_host(self.at_zero)
        return significance.explains_y(explained, HOST.xp.sqrt(squares), residuals, n_directions)

    def qr_factor(self) -> QRFactor | None:
        """The factor from which later batches can go on exactly, if H was stored."""
        return None if self.factored is None else qr.from_cholesky(*self.factored)

    def term_coefficients(self, theta: Array, add_y_mean: bool = False) -> Array:
        """The coefficients of the problem's terms that give Zθ, or Zθ plus the mean of y."""
        return self.scaling.term_coefficients(theta, self.measured, add_y_mean)

    def model(self, theta: Array) -> Coefficients:
        """The slopes and the intercept that θ stands for."""
        problem, first = self.problem, self.problem.n_intercept
        # Steps that read the rows may have followed their rounding into the null space.
        coef = self.term_coefficients(self._without_null(theta), add_y_mean=True)
        if self.factored is not None:
            coef = minimum_norm(coef, self.factored[1].null, first, problem.term_units().x)
        return Coefficients(*problem.in_data_units(coef[first:, :], problem.intercept_of(coef)))

    def start_at(self, start: Coefficients | None) -> Array | None:
        """The θ that a descent starts from, or None for zero. The intercept follows the slopes."""
        if start is None:
            return None
        slopes = to_device(start.slopes, self.device)
        return self._without_null(self.scaling.theta_of(slopes, self.problem))

    def _without_null(self, theta: Array) -> Array:
        return theta if self.null is None else theta - self.null @ (self.null.T @ theta)

    def losses(self, mse_changes: Array) -> Array:
        """J in the data's units, summed over the targets, for each row of 2 (J(θ) - J(0))."""
        at_zero, y_units = self._loss_scale
        losses = HOST.xp.maximum(at_zero + mse_changes / 2, 0.0)
        return losses.sum(axis=-1) if y_units is None else losses @ y_units**2

    @cached_property
    def _loss_scale(self) -> tuple[Array, ...]:
        units = self.problem.preprocessor.units
        return fetch(self.at_zero, None if units is None else units.y)
