"""Centre and scale the features without touching the data: a diagonal (Jacobi) preconditioner.

The scaled features Z = (X - mean) · factor are never formed. A product with Z is a product with X,
and a correction of the small vectors on either side.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from ..._backend import Array, fused, namespace, ops
from ..._backend.arrays import ratio
from ..._data import Block
from ..preprocessing import Preprocessor
from ..problem import LeastSquaresProblem
from ..statistics import Measurements, rounding_noise

MIN_SPREAD_SHARE = 1e-13  # of a sum of squares: if centring leaves less, that is its own rounding


class Spreads(NamedTuple):
    """Each has an entry for each feature."""

    mean: Array  # zero without an intercept
    spread: Array  # the weighted sum of squares about the mean
    varies: Array  # whether that is more than rounding


@fused
def _spread(xp: Any, squares: Array, totals: Array, mean: Array, noise: Array) -> tuple[Any, Any]:
    spread = xp.maximum(squares - totals * mean, 0.0)
    return spread, spread > xp.maximum(noise * noise, MIN_SPREAD_SHARE * squares)


def feature_spreads(measured: Measurements) -> Spreads:
    problem, weight = measured.problem, measured.weight
    mean = measured.totals * (problem.n_intercept / weight)
    squares = measured.squares[problem.n_intercept :]
    # What varies only within the input's rounding may still explain y, so it is not constant.
    noise = rounding_noise(problem.device.xp.sqrt(squares), problem.preprocessor.shift, weight, 0.0)
    return Spreads(mean, *_spread(squares, measured.totals, mean, noise))


def cost_at_zero(measured: Measurements) -> Array:
    """J(0) for each target: the cost with no slopes and the best intercept."""
    first, weight = measured.problem.n_intercept, measured.weight
    return (measured.yty - first * measured.y_totals**2 / weight) / (2 * weight)


class Scaling(NamedTuple):
    """Z = (X - shift - mean) · factor, where the shift is the preprocessor's."""

    mean: Array  # (d,)
    factor: Array  # (d, 1); zero for a constant column
    offset: Array  # (d,): minus the mean of X as the preprocessor loads it
    penalty: Array  # (d, 1) or a float: on each unscaled slope
    has_ones: bool = False  # whether `times_H` takes and gives a first row for the column of ones

    @classmethod
    def of(
        cls, preprocessor: Preprocessor, mean: Array, factor: Array, penalty: Array
    ) -> "Scaling":
        offset = -mean if preprocessor.subtract else -mean - preprocessor.shift
        return cls(mean, factor, offset, penalty)

    def term_coefficients(
        self, theta: Array, measured: Measurements, add_y_mean: bool = False
    ) -> Array:
        """The coefficients of the problem's terms that give Zθ, or Zθ plus the mean of y."""
        first, slopes = measured.problem.n_intercept, theta * self.factor
        coef = namespace(theta).concat([-(self.mean @ slopes)[None, :], slopes])[1 - first :, :]
        if first and add_y_mean:
            coef[0, :] += measured.y_totals / measured.weight
        return coef

    def theta_of(self, slopes: Array, problem: LeastSquaresProblem) -> Array:
        """The θ of slopes in the data's units."""
        units = problem.term_units()
        return ratio(slopes * (units.features / units.y), self.factor)

    def scaled_products(self, XtP: Array, has_intercept: int) -> Array:
        """Z'P, from the products of the problem's terms with P."""
        if not has_intercept:
            return XtP * self.factor
        return (XtP[1:, :] - self.mean[:, None] * XtP[0, :]) * self.factor

    def times_H(
        self, V: Array, gram_matmul: Callable[..., Any], weight: float, share: float = 1.0
    ) -> Array:
        """HV = (Z'W(ZV) + the penalty's part) / weight, for rows of that total weight.

        `gram_matmul` sums `block_gram_matmul` over those rows. `share` is their share of all
        rows, and so of the penalty.
        """
        slopes = (V[1:, :] if self.has_ones else V) * self.factor
        offsets = ops.times(self.offset[None, :], slopes)[0, :]
        total, XtP = gram_matmul(slopes, offsets + V[0, :] if self.has_ones else offsets)
        penalty = self.penalty if share == 1 else self.penalty * share
        HV = _assemble_HV(XtP, total, self.offset[:, None], penalty, slopes, self.factor, weight)
        return namespace(V).concat([total[None, :] / weight, HV]) if self.has_ones else HV


@fused
def _assemble_HV(
    xp: Any,
    XtP: Array,
    total: Array,
    offset: Array,
    penalty: Array,
    slopes: Array,
    factor: Array,
    weight: float,
) -> Array:
    HV = penalty * slopes
    HV += XtP
    HV += offset * total
    HV *= factor
    HV *= 1 / weight
    return HV


def block_gram_matmul(
    block: Block, preprocessor: Preprocessor, slopes: Array, offsets: Array
) -> tuple[Array, Array]:
    """1'WP and X'WP, for X as the preprocessor loads it and P = X @ slopes + offsets."""
    X, _, w = preprocessor.in_units(block)
    shift = preprocessor.shift if preprocessor.subtract else None
    return ops.gram_matmul(X, w, shift, slopes, offsets)
