"""When a descent stops: once the error in θ, and not just in the loss, is within the tolerance.

As ∇J(θ) = H(θ - θ*) for the minimum θ*,

    |θ - θ*| / |θ| ≤ (|∇J(θ)| / |θ|) / λ,    where λ is H's least eigenvalue.

The term in brackets is called the relative gradient here. If H is stored, λ is known. If not, it is
estimated from the curvatures along the steps so far, and a ridge penalty bounds it from below.
"""

import math

from ..._backend import HOST, Array, device_of, fetch, namespace, ops, to_device
from ..._backend.arrays import EPS, TINY
from .objective import Objective
from .step_sums import Point, StepSums

UNSEEN_CURVATURE = 1e-3  # λ is assumed to be this share of the least curvature along any step
PENALTY_BOUND_SLACK = 100  # the penalty's bound is pessimistic, so it may exceed tol by this factor
NEAR_FLOOR = 100  # a gradient within this factor of the rounding floor may be nothing but rounding
FREEZE_SHARE = 1e-2  # of tol: a column with less error is frozen, or it would fit its rounding
MIN_TOL = 1e3 * EPS  # float64 cannot confirm a smaller error
MIN_MOVE = 1e-18  # of |move|² / |θ|²: the curvature along a shorter move is mostly rounding


class StoppingRule:
    """Estimates the relative error of the worst of θ's first k columns, step after step.

    Errors are relative to √(|θ|² + scale²), where `scale` is a number or has one for each column.
    """

    def __init__(self, J: Objective, tol: float, k: int, scale: Array) -> None:
        self.J, self.tol, self.k = J, tol, k
        self.scale_squared = scale**2
        self.errors = [math.inf]  # at the start, and after each step
        self.least_curvature = J.expected_curvature  # it falls when a step meets a smaller one
        self.is_at_floor = False  # whether rounding is all that is left of the gradient

    @property
    def is_met(self) -> bool:
        return self.errors[-1] <= max(self.tol, MIN_TOL)

    @property
    def rounding_floor(self) -> float:
        """The relative gradient that rounding alone causes."""
        return 4 * EPS * self.J.largest_curvature

    def learn_curvatures(self, step: StepSums) -> None:
        """Widen the known range of H's eigenvalues by the curvatures along a step."""
        sums = step.move_H_move.tolist(), step.move_squared.tolist(), step.theta_squared.tolist()
        curvatures = [
            move_H_move / move_squared
            for move_H_move, move_squared, theta_squared in zip(*sums, strict=True)
            if move_squared > MIN_MOVE * theta_squared and move_squared > 0
        ]
        self.J.largest_curvature = max([self.J.largest_curvature, *curvatures])
        self.least_curvature = min([self.least_curvature, *(c for c in curvatures if c > 0)])

    def record(self, step: StepSums) -> Array:
        """Append the error after a step, and return each column's relative gradient."""
        relative = self._relative_gradients(step.gradient_squared, step.theta_squared)
        worst = float(relative[: self.k].max())  # unlike Python's max, it never skips a NaN
        self.is_at_floor = worst <= self.rounding_floor
        self.errors.append(self._error(worst))
        return relative

    def revise(self, theta: Array, gradient: Array) -> None:
        """Replace the latest error by the one at this θ."""
        squares = fetch(ops.column_dots(gradient, gradient), ops.column_dots(theta, theta))
        self.errors[-1] = self._error(float(self._relative_gradients(*squares)[: self.k].max()))

    def mark_error_unknown(self) -> None:
        self.errors[-1] = math.inf

    def should_freeze(self, relative: float) -> bool:
        """Whether a column with this relative gradient has nothing to gain from more steps."""
        return relative <= self.rounding_floor or self._error(relative) <= FREEZE_SHARE * self.tol

    def _relative_gradients(self, gradient_squared: Array, theta_squared: Array) -> Array:
        denominator = theta_squared + TINY
        denominator[: self.k] += self.scale_squared
        return HOST.xp.sqrt(gradient_squared / denominator)

    def _error(self, relative: float) -> float:
        """The relative gradient over λ, with the best λ at hand."""
        J, floor = self.J, self.rounding_floor
        if J.least_eigenvalue is not None:
            return (relative + floor) / max(J.least_eigenvalue, TINY)
        if not math.isfinite(self.least_curvature):  # no step has moved, as from the minimum
            if J.penalty_curvature is not None:
                return (relative + floor) / J.penalty_curvature
            return 0.0 if relative == 0 else math.inf
        error = (relative / UNSEEN_CURVATURE + floor) / self.least_curvature
        if J.penalty_curvature is None:
            return error
        if relative < NEAR_FLOOR * floor:  # the estimate cannot fall further, so accept the bound
            error = min(error, (relative + floor) / J.penalty_curvature)
        return max(error, (relative - floor) / J.penalty_curvature / PENALTY_BOUND_SLACK)


class FrozenColumns:
    """Columns of θ that have converged, and keep their values while the others go on.

    On a singular H, conjugate gradients that go on after convergence diverge along the null space.
    """

    def __init__(self) -> None:
        self.mask: Array = None  # on the host
        self.point: Point = (None, None)
        self.sums: tuple[Array, ...] = ()

    def freeze(self, columns: list[bool], point: Point, sums: StepSums) -> None:
        mask = HOST.xp.asarray(columns)
        if (mask if self.mask is None else mask & ~self.mask).any():
            self.point, self.sums = self.restore_point(point), sums
            self.mask = mask if self.mask is None else mask | self.mask

    def restore_point(self, point: Point) -> Point:
        """θ and the gradient, with the frozen columns as they were."""
        if self.mask is None:
            return point
        xp, mask = namespace(point[0]), to_device(self.mask, device_of(point[0]))
        return xp.where(mask, self.point[0], point[0]), xp.where(mask, self.point[1], point[1])

    def restore_sums(self, sums: StepSums) -> StepSums:
        """A step's sums, with those of the frozen columns as they were."""
        if self.mask is None:
            return sums
        pairs = zip(self.sums, sums, strict=True)
        return StepSums(*(HOST.xp.where(self.mask, *pair) for pair in pairs))
