"""Training rows prepared once for local fits at any queries: merged, shifted and scaled."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from .._backend import HOST, Array, fetch, move
from .._backend.arrays import TINY, floor_power_of_two, spans
from .dispatch import answer, is_linear_time
from .geometry import CoordinateFrame, Geometry
from .outputs import Outputs
from .problem import LocalProblem
from .spread import nearest_to_zero, sample_of
from .unique_points import UniquePoints
from .window import Window

# The linear-time stages hold sums for every row and target. To bound their memory, they take a few
# targets at a time once there are many rows.
TARGETS_AT_ONCE, MANY_ROWS = 8, 1000
OUTLYING_Y = 256.0  # in y's unit: with a larger y, the error of Σ w·y needs a bound of its own
MAX_UNIT_IN_MEDIANS = 16  # errors are judged in y's unit, so a smaller unit demands more digits
MIN_UNIT_IN_MEANS = 1e-100  # keeps the squares of y finite


@dataclass(frozen=True)
class Smoothed:
    """Local fits at q queries for k targets, in y's own units. `Outputs` defines the fields.

    What was not asked for is None.
    """

    fitted: Array  # (k, q)
    influence: Array  # (q,)
    variance: Array  # (q,)
    shortfall: Array  # (features, q)
    coefficients: Array  # (terms, k, q)


class Smoother:
    """Training rows with targets Y (k, n) and weights w (n,), ready for queries.

    Its `problem` has tied rows merged, the targets (Y - y_shift) / y_unit and the weights
    w / w_unit. The units are powers of two, so dividing by them is exact. `precision` (features, 1)
    is the input's machine epsilon, on the host.
    """

    def __init__(
        self, rows: UniquePoints, precision: Array, window: Window, Y: Array, w: Array
    ) -> None:
        self.rows, self.window, self.precision = rows, window, precision
        # Interpolation replaces this function.
        self.answer: Callable[[LocalProblem, Array], Outputs] = answer
        xp, X = rows.device.xp, rows.points
        heaviest = xp.argmax(w, keepdims=True)
        w_unit = floor_power_of_two(xp.take(w, heaviest))
        # A row of no weight gets the heaviest row's y, so that its own cannot affect y's unit.
        Y = xp.where(w > 0, Y, xp.take(Y, heaviest, axis=1))
        w = w / w_unit
        low, high = xp.min(Y, axis=1, keepdims=True), xp.max(Y, axis=1, keepdims=True)
        has_intercept = window.polynomial.intercept
        self.y_shift = nearest_to_zero(low, high) if has_intercept else xp.zeros_like(low)
        Y = Y - self.y_shift
        abs_y = xp.abs(Y)
        mean_abs_y = xp.sum(abs_y / Y.shape[1], axis=1, keepdims=True)

        # All that the host needs comes in one download.
        y_sizes, (low, high, shift), (w_unit, total_weight), (x_low, x_high, x_sample) = fetch(
            (mean_abs_y, sample_of(abs_y)),
            (low, high, self.y_shift),
            (w_unit, xp.sum(w)),
            (xp.min(X, axis=1, keepdims=True), xp.max(X, axis=1, keepdims=True), sample_of(X)),
        )
        x_median = HOST.xp.sort(x_sample, axis=1)[:, x_sample.shape[1] // 2, None]
        frame = CoordinateFrame(x_low, x_high, x_median, window.scale, precision)
        self.host_y_shift, self.host_y_unit = shift, _y_unit(*y_sizes)
        self.y_unit, self.w_unit = move(self.host_y_unit, rows.device), float(w_unit[0])
        largest_y = HOST.xp.maximum(high - shift, shift - low)
        has_outliers = (largest_y >= OUTLYING_Y * self.host_y_unit).any()

        Y = Y / self.y_unit
        merged_w = rows.sum(w)
        merged_Y = rows.sum(Y) if rows.counts is None else rows.sum(w * Y) / (merged_w + TINY)
        self.problem = LocalProblem(
            geometry=Geometry.of(rows, frame),
            w=merged_w,
            Y=merged_Y,
            n_rows=merged_w.shape[0],
            total_weight=float(total_weight),
            outlier_weight=float(xp.max(xp.abs(merged_Y) @ merged_w)) if has_outliers else 0.0,
            kernel=window.kernel,
            polynomial=window.polynomial,
            neighbours=window.neighbours,
            stretch=window.stretch,
            may_be_collinear=window.may_be_collinear,
            penalty=window.alpha * float(total_weight) / rows.total,
        )

    def widened(self, factors: Array) -> "Smoother":
        """Return a copy whose bandwidths are multiplied by a number, or by host (features, 1)."""
        other = copy.copy(self)
        other.window = replace(self.window, scale=self.window.scale * factors)
        frame = replace(self.problem.geometry.host_frame, scale=other.window.scale)
        other.problem = replace(self.problem, geometry=Geometry.of(self.rows, frame))
        return other

    def at(
        self, queries: UniquePoints, variance_weights: Array | None = None, **wanted: Any
    ) -> Smoothed:
        """Fit at the queries. Variance weights are given for each row, relative to `w_unit`.

        `wanted` sets further fields of `LocalProblem`.
        """
        xp, k = self.rows.device.xp, self.problem.Y.shape[0]
        merged = None if variance_weights is None else self.rows.sum(variance_weights)
        shortfall = merged is not None and (self.problem.penalty > 0 or "along" in wanted)
        problem = replace(self.problem, variance_weights=merged, shortfall=shortfall, **wanted)
        at_once = TARGETS_AT_ONCE if is_linear_time(problem) and problem.n_rows > MANY_ROWS else k
        parts = []
        for targets in spans(k, at_once):
            found = self.answer(replace(problem, Y=problem.Y[targets, :]), queries.points)
            parts.append(found.map(queries.expand))

        fitted = xp.concat([part.fitted for part in parts]) * self.y_unit
        if problem.along is None:
            fitted += self.y_shift
        beta = None
        if problem.coefficients:
            beta = xp.concat([part.coefficients for part in parts], axis=1) * self.y_unit
            beta[0, ...] += self.y_shift
        last = parts[-1]  # the other outputs do not depend on y
        return Smoothed(fitted, last.influence, last.variance, last.shortfall, beta)


def _y_unit(mean: Array, sample: Array) -> Array:
    """Return a power of two near each target's mean |y|, (k, 1), given a sample of |y|.

    Where a few outliers dominate the mean, a multiple of the median of the non-zero |y| is used.
    """
    xp = HOST.xp
    sample = xp.sort(sample, axis=1)
    n_nonzero = xp.count_nonzero(sample, axis=1, keepdims=True)
    median = xp.take_along_axis(sample, sample.shape[1] - 1 - n_nonzero // 2, axis=1)
    cap = xp.maximum(MAX_UNIT_IN_MEDIANS * median, MIN_UNIT_IN_MEANS * mean)
    return floor_power_of_two(xp.where(median > 0, xp.minimum(mean, cap), mean))
