"""The elastic net's objective in centred and scaled features, and its duality gap.

    Σ w·(y - X·coef - intercept)² / 2Σw + l1·|coef|₁ + l2·|coef|² / 2
        = J(0) - b'θ + θ'Hθ / 2 + Σ l1·|θ|

On the right, H holds the ridge part and has a unit diagonal, and each entry of θ has its own l1.
"""

import functools
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ..._backend import Array, fetch, fused, ops, to_host
from ..._backend.arrays import TINY, plus_diagonal, ratio
from ..._data import ArrayRows
from ..._data.mapped import mapped
from ..gradient_descent import Cost
from ..iterative.scaling import Scaling, block_gram_matmul, cost_at_zero, feature_spreads
from ..problem import LeastSquaresProblem
from ..statistics import Measurements

ASSUMED_CURVATURE = 1e-6  # stands in for H's least eigenvalue where no penalty bounds the gap
MIN_BLOCK_ROWS = 32  # however wide X is: each block's result has a row for every feature


class Penalty(NamedTuple):
    """The weights l1 and l2 in the data's units, and whether coefficients must not be negative."""

    l1: float
    l2: float
    positive: bool = False


@dataclass(frozen=True)
class LassoObjective:
    """The right-hand side above."""

    problem: LeastSquaresProblem
    weight: float  # Σw
    n_rows: int
    scaling: Scaling
    b: Array  # (features, targets)
    at_zero: Array  # (targets,): J(0)
    l1: Array  # (features, targets)
    penalty: Penalty
    measured: Measurements | None  # None in the result of `on_features`

    @classmethod
    def of(cls, measured: Measurements, penalty: Penalty) -> "LassoObjective":
        problem, weight = measured.problem, measured.weight
        xp, first = problem.device.xp, problem.n_intercept
        units = problem.term_units()
        mean, spread, varies = feature_spreads(measured)
        l2 = (penalty.l2**0.5 / units.features[:, 0]) ** 2
        lengths = xp.sqrt(spread / weight + l2)
        factor = xp.where(varies, ratio(xp.ones_like(l2), lengths), 0.0)[:, None]
        scaling = Scaling.of(problem.preprocessor, mean, factor, weight * l2[:, None])
        b = scaling.scaled_products(measured.Xty, first) / weight
        at_zero = cost_at_zero(measured)
        l1 = penalty.l1 * factor / units.features / units.y
        return cls(problem, weight, measured.n_rows, scaling, b, at_zero, l1, penalty, measured)

    def times_H(self, V: Array) -> Array:
        """H @ V, by one pass."""
        one_pass = functools.partial(
            self.problem.reduce, block_gram_matmul, min_rows=MIN_BLOCK_ROWS
        )
        return self.scaling.times_H(V, one_pass, self.weight)

    def gradient(self, theta: Array) -> Array:
        """The gradient of the quadratic part."""
        return Cost(self.times_H, self.b).gradient(theta)

    def hessian(self, measured: Measurements) -> Array:
        """H on the host, from the measurements that hold the Gram matrix."""
        assert measured.XtX is not None
        first = self.problem.n_intercept
        XtX, scaling = fetch(measured.XtX[first:, first:], self.scaling)
        H = XtX / self.weight - scaling.mean[:, None] * scaling.mean
        H = plus_diagonal(H, scaling.penalty[:, 0] / self.weight)
        H *= scaling.factor
        H *= scaling.factor.T
        return H

    def violations(self, theta: Array, gradient: Array) -> Array:
        """By how much each entry of θ breaks its optimality condition. It is ≤ 0 if it does not."""
        return _violations(theta, gradient, self.l1, -1.0 if self.penalty.positive else 1.0)

    def gap(self, theta: Array, gradient: Array) -> Array:
        """For each target, a bound on how far the objective lies above its minimum."""
        xp = self.problem.device.xp
        if not self.penalty.l1:  # the bound of a strongly convex function: Σ violation² / 2μ
            ridge = self.scaling.penalty * self.scaling.factor**2 / self.weight
            violations = xp.maximum(self.violations(theta, gradient), 0.0)
            curvature = xp.maximum(ridge, ASSUMED_CURVATURE)
            return ops.column_dots(violations, violations / curvature) / 2
        # The residual is a feasible point of the dual problem once it is scaled by `share`. The
        # gap is the objective at θ less the dual objective at that point.
        correlation = -gradient if self.penalty.positive else xp.abs(gradient)
        share = 1 / xp.maximum(xp.max(correlation / (self.l1 + TINY), axis=0), 1.0)
        theta_g = ops.column_dots(theta, gradient)
        mse = xp.maximum(2 * self.at_zero - ops.column_dots(theta, self.b) + theta_g, 0.0)
        penalty = ops.column_dots(self.l1, xp.abs(theta))
        return (1 - share) ** 2 * mse / 2 + share * theta_g + penalty

    def on_features(self, chosen: Array) -> "LassoObjective":
        """The objective of the chosen features alone, with all other coefficients held at zero."""
        problem, xp = self.problem, self.problem.device.xp
        indices, s = to_host(chosen), self.scaling

        def pick(A: Array) -> Array:
            return xp.take(A, chosen, axis=0)

        preprocessor, rows = problem.preprocessor, problem.rows
        units = preprocessor.units and preprocessor.units._replace(x=pick(preprocessor.units.x))
        preprocessor = replace(preprocessor, shift=pick(preprocessor.shift), units=units)
        rows = mapped(rows, functools.partial(_with_columns, indices))
        return replace(
            self,
            problem=replace(problem, rows=rows, preprocessor=preprocessor),
            scaling=Scaling(pick(s.mean), pick(s.factor), pick(s.offset), pick(s.penalty)),
            b=pick(self.b),
            l1=pick(self.l1),
            measured=None,
        )


@fused
def _violations(xp: Any, theta: Array, gradient: Array, l1: Array, side: float) -> Array:
    """The violations. `side` is -1 if θ must not be negative, and else 1."""
    if_inactive = xp.maximum(-gradient, side * gradient) - l1
    return xp.where(theta == 0, if_inactive, xp.abs(gradient + l1 * xp.sign(theta)))


def _with_columns(columns: Array, part: ArrayRows) -> ArrayRows:
    X, precision = ops.take_columns(part.X, columns), part.precision
    if isinstance(precision, list):
        precision = [precision[j] for j in columns]
    return ArrayRows(X, part.Y, part.w, part.device, precision=precision)
