"""Averaged stochastic gradient descent (Polyak and Juditsky, 1992), on rows that are seen once.

Each mini-batch B takes a step θ ← θ - η ∇J_B(θ). The fit is a running average of those θ, in which
later steps count more (Shamir and Zhang, 2013). It needs only O(features) memory.
"""

import itertools
import math
from dataclasses import replace
from functools import partial

from ..._backend import Array, move, namespace, ops, progress
from ..._backend.arrays import floor_power_of_two, ratio
from ..._data import ArrayRows, Block
from ..preprocessing import MILD_OFFSET, Preprocessor, Units
from ..result import LinearFit
from ..statistics import Measurements, block_rss, rounding_noise
from .objective import largest_eigenvalue
from .scaling import Spreads, cost_at_zero, feature_spreads
from .sgd_state import ROWS_PER_STEP, SGDState
from .svrg import automatic_batch_size

STEPS_PER_CALL = 8  # at least, if there are enough rows; later calls add more
MAX_STEP_ROWS = 2048  # more rows hardly sharpen a gradient, so a long call takes more steps
FIRST_RATE = 0.5  # the automatic learning rate of the first step
DECAY_STEPS = 200  # the rate falls as 1/√steps after about this many
RECENCY = 3  # in the average, step t has a weight of about t to this power
CURVATURE_ROWS = 32  # divergence is judged on at least this many rows, lest one outlier decide
SAMPLED_BATCHES = 32  # their curvatures give the learning rate that an error message suggests
MAX_SLOPE = 1e150  # a larger one is about to overflow when it is squared
SAFE_SIZE = 1e40  # values beyond this or its inverse are taken in other units


def state_after(measured: Measurements, spreads: Spreads, slopes: Array) -> SGDState:
    """The state that a descent on the measured rows leaves behind."""
    problem, weight, n = measured.problem, measured.weight, measured.n_rows
    preprocessor, units = problem.preprocessor, problem.preprocessor.units
    mean = preprocessor.shift + spreads.mean
    deviation = problem.device.xp.sqrt(spreads.spread / weight)
    y_mean = preprocessor.y_shift + measured.y_totals * (problem.n_intercept / weight)
    if units is not None:
        weight *= float(units.w[0])
        mean, deviation, y_mean = mean * units.x, deviation * units.x, y_mean * units.y
    return SGDState(weight, mean, deviation, y_mean, slopes, slopes, n // ROWS_PER_STEP, n)


def with_rows(seen: SGDState | None, measured: Measurements) -> SGDState:
    """The state with the moments of the measured rows added, before any step on them."""
    device, rows = measured.problem.device, measured.problem.rows
    zero = device.zeros((rows.n_features, rows.n_targets))
    own = state_after(measured, feature_spreads(measured), zero)
    return replace(own, n_steps=0) if seen is None else move(seen, device).with_moments_of(own)


def as_fit(state: SGDState, losses: Array) -> LinearFit:
    intercept = state.y_mean - state.mean @ state.average
    return LinearFit(
        state.average,
        intercept,
        "minibatch",
        n_iter=1,
        converged=False,
        losses=losses,
        sgd_state=state,
    )


def divergence_error(rate: float, safe: float) -> ValueError:
    return ValueError(
        f"Gradient descent diverges with learning_rate={rate:g}. On this data "
        f"learning_rate={0.9 * safe:.2g} works, and so does learning_rate='auto'."
    )


def _units(state: SGDState, measured: Measurements, alpha: float) -> tuple[Units, bool]:
    """The units of the features, targets and weights, and whether any of those is extreme.

    If so, the units are powers of two near their sizes. Otherwise they are all 1.
    """
    problem, xp = measured.problem, measured.problem.device.xp
    x = xp.hypot(state.mean, state.deviation) + math.sqrt(alpha) / math.sqrt(state.weight)
    y = xp.sqrt(xp.abs(cost_at_zero(measured))) + xp.abs(problem.preprocessor.y_shift)
    y = y * problem.term_units().y + xp.abs(state.y_mean)
    w = problem.device.floats([state.weight / state.n_rows])
    sizes = floor_power_of_two(xp.concat([x, y, w]))
    extreme = bool(xp.any((sizes > SAFE_SIZE) | (sizes < 1 / SAFE_SIZE)))
    sizes = sizes if extreme else xp.ones_like(sizes)
    d = x.shape[0]
    return Units(sizes[:d], sizes[d:-1], sizes[-1:]), extreme


def _products(batch: Block, preprocessor: Preprocessor, slopes: Array, k: int) -> Array:
    """(X - shift)'WP, for P = (X - shift) @ slopes with k targets added to it."""
    loaded = preprocessor.load(batch)
    P = preprocessor.combine(loaded, _with_zero_intercept(slopes), k)
    WP = P if loaded.w is None else P * loaded.w[:, None]
    XtP = ops.transposed_times(loaded.X, WP)
    return preprocessor.term_products(ops.column_sums(WP), XtP)[1:, :]


def _with_zero_intercept(slopes: Array) -> Array:
    xp = namespace(slopes)
    return xp.concat([xp.zeros_like(slopes[:1, :]), slopes])


class NewRows:
    """The rows of one call of `partial_fit`, with centring and units that suit all rows so far.

    `state` holds the moments of all rows.
    """

    def __init__(self, seen: SGDState | None, measured: Measurements, alpha: float) -> None:
        problem = measured.problem
        assert isinstance(problem.rows, ArrayRows)
        self.rows = rows = problem.rows
        self.n_rows, self.weight = measured.n_rows, measured.total_weight
        state = with_rows(seen, measured)
        units, extreme = _units(state, measured, alpha)
        self.state, self.units = state, units = move((state, units), rows.device)

        mean, self.deviation = state.mean / units.x, state.deviation / units.x
        is_far = abs(mean) > MILD_OFFSET * self.deviation
        subtract = not rows.is_sparse and bool(rows.device.xp.any(is_far))
        y_mean = state.y_mean / units.y
        self.preprocessor = Preprocessor(mean, y_mean, units if extreme else None, subtract)
        self.penalty = ((math.sqrt(alpha) / math.sqrt(state.weight) / units.x) ** 2)[:, None]

    def in_units(self, slopes: Array) -> Array:
        return ratio(slopes, self.units.y / self.units.x[:, None])

    def in_data_units(self, slopes: Array) -> Array:
        return slopes if self.preprocessor.units is None else self.units.restore(slopes)

    def loss(self, slopes: Array) -> Array:
        """J on the new rows, as an array of one entry, for slopes in the data's units."""
        rows, units, slopes = self.rows, self.units, self.in_units(slopes)
        coef = _with_zero_intercept(slopes)
        (squares,) = rows.reduce(block_rss, self.preprocessor, coef, to=rows.device)
        penalties = ops.column_dots(slopes, self.penalty * slopes)
        losses = squares * (units.w / self.weight) + penalties
        return rows.device.xp.sum(losses * units.y * units.y, keepdims=True) / 2


class _MiniBatchCost:
    """J on a mini-batch of `size` new rows, in features that are scaled by all rows seen."""

    def __init__(self, new: NewRows, size: int) -> None:
        state, deviation, xp = new.state, new.deviation, new.rows.device.xp
        self.preprocessor, self.penalty = new.preprocessor, new.penalty
        self.varies = deviation > rounding_noise(deviation, new.preprocessor.shift, 1.0, 0.0)
        lengths = xp.sqrt(deviation**2 + new.penalty[:, 0])
        self.factor = ratio(xp.astype(self.varies, xp.float64), lengths)[:, None]
        # A mini-batch's average weight over all rows seen, so that a heavier one moves θ further.
        share = size * new.n_rows / state.n_rows / new.rows.n_rows
        self.weight = state.weight / new.units.w * share

    def negative_gradient(self, slopes: Array, batch: Block) -> Array:
        Xtr = _products(batch, self.preprocessor, -slopes, slopes.shape[1])
        return self.factor * (Xtr / self.weight - self.penalty * slopes)

    def times_H(self, v: Array, batch: Block) -> Array:
        direction = self.factor * v
        products = _products(batch, self.preprocessor, direction, 0)
        return self.factor * (products / self.weight + self.penalty * direction)


def descend(new: NewRows, rate: float | None, size: int | None, seed: int) -> LinearFit:
    """The fit after one shuffled pass over the new rows, in mini-batches of `size` rows."""
    rows, state, xp = new.rows, new.state, new.rows.device.xp
    wanted_steps = max(STEPS_PER_CALL, rows.n_rows // MAX_STEP_ROWS)
    size = min(size or automatic_batch_size(rows, wanted_steps), rows.n_rows)
    J = _MiniBatchCost(new, size)
    slopes, average = new.in_units(state.latest), new.in_units(state.average)
    n_steps, curvatures = state.n_steps, []

    with progress.counting(math.ceil(rows.n_rows / size), "step") as advance:
        for batch in rows.shuffled(size, (seed, n_steps)):
            p = J.negative_gradient(slopes, batch)
            curvatures.append(ratio(ops.column_dots(p, J.times_H(p, batch)), ops.column_dots(p, p)))
            # An automatic rate follows the schedule, but never passes the batch's own minimum.
            inverse_rate = math.sqrt(1 + n_steps / DECAY_STEPS) / FIRST_RATE
            slopes = slopes + J.factor * p * (rate or 1 / xp.maximum(curvatures[-1], inverse_rate))
            n_steps += 1
            average = average + (slopes - average) * ((RECENCY + 1) / (n_steps + RECENCY))
            advance()

    share = min(1.0, new.n_rows / min(state.n_rows, CURVATURE_ROWS))
    curvature = (1 - share) * state.curvature + share * float(xp.mean(xp.stack(curvatures)))
    if rate and not (rate * curvature <= 2 and xp.all(xp.abs(slopes) < MAX_SLOPE)):
        raise divergence_error(rate, _safe_rate(J, new, size, seed))
    slopes, average = new.in_data_units(slopes), new.in_data_units(average)
    state = replace(state, latest=slopes, average=average, n_steps=n_steps, curvature=curvature)
    return as_fit(state, new.loss(average))


def _safe_rate(J: _MiniBatchCost, new: NewRows, size: int, seed: int) -> float:
    """1 over the largest curvature of a sample of mini-batches."""
    batches = itertools.islice(new.rows.shuffled(size, seed), SAMPLED_BATCHES)
    largest = [largest_eigenvalue(partial(J.times_H, batch=b), J.factor) for b in batches]
    of_one_row = int(new.rows.device.xp.count_nonzero(J.varies)) / size
    return 1 / max(*largest, new.state.curvature, of_one_row)
