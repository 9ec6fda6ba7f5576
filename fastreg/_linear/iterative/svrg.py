"""Mini-batch descent with variance reduction: SVRG (Johnson and Zhang, 2013).

An epoch starts at θ₀, where the full gradient is known, and for each shuffled batch B takes

    θ ← θ - η (∇J(θ₀) + H_B (θ - θ₀)),    where H_B is the Hessian of the batch.

The noise in that gradient fades as θ converges, and does not depend on y, so the order of the rows
does not matter. The epoch's average move then serves conjugate gradients as a search direction.
"""

import functools
import itertools
from typing import NamedTuple

from ..._backend import Array, namespace, ops
from ..._data import ArrayRows, Block, Rows
from ..preprocessing import Preprocessor
from .objective import Objective
from .scaling import Scaling, block_gram_matmul

STEPS_PER_EPOCH = 128  # more steps make more progress an epoch, at Python's cost for each
MAX_BATCH_ENTRIES = 1 << 18  # of X; a large data set takes more steps rather than larger ones
MIN_BATCH_ROWS = 32  # a smaller batch takes hardly less time, and is noisier
ENTRIES_PER_FEATURE = 8  # at least, in a sparse batch, since each step updates every coefficient
MIN_CURVATURE = 1e-3  # it keeps the learning rate finite where H is zero


def automatic_batch_size(rows: Rows, steps: int = STEPS_PER_EPOCH) -> int:
    """The rows in a batch, if one pass is to take about this many steps."""
    per_row = max(1.0, rows.n_entries / rows.n_rows)
    size = min(rows.n_rows / steps, MAX_BATCH_ENTRIES / per_row)
    return int(max(MIN_BATCH_ROWS, size, ENTRIES_PER_FEATURE * rows.n_features / per_row))


def _largest_row(block: Block, preprocessor: Preprocessor, scaling: Scaling) -> float:
    """The largest weighted squared length of a row of scaled features."""
    X, _, w = preprocessor.load(block)
    mean, factors = -scaling.offset, scaling.factor[:, 0] ** 2
    squares = ops.squared(X) @ factors - 2 * ops.times(X, mean * factors) + (mean * mean) @ factors
    squares = squares + 1 if scaling.has_ones else squares
    return float(namespace(squares).max(squares if w is None else squares * w))


class _EpochPlan(NamedTuple):
    """How an epoch runs."""

    rate: float
    size: int  # of a batch
    share: float  # a batch's share of all rows
    batch_weight: float
    seed: tuple[int, int]


def _epoch(
    part: ArrayRows, preprocessor: Preprocessor, scaling: Scaling, plan: _EpochPlan, gradient: Array
) -> tuple[Array]:
    """The average of the iterates, as a move from the epoch's start, times the part's rows."""
    xp = namespace(gradient)
    move, total = xp.zeros_like(gradient), xp.zeros_like(gradient)
    count = 0
    for batch in part.shuffled(plan.size, plan.seed):
        on_batch = functools.partial(block_gram_matmul, batch, preprocessor)
        change = scaling.times_H(move, on_batch, plan.batch_weight, plan.share)
        move = move - plan.rate * (gradient + change)
        total, count = total + move, count + 1
    return (total * (part.n_rows / count),)


class SVRG:
    """Runs epochs. Each part of a distributed source runs its own, and their moves are averaged."""

    def __init__(self, J: Objective, size: int | None, rate: float | None, seed: int) -> None:
        rows = J.problem.rows
        self.J, self.rate = J, rate
        self.seeds = zip(itertools.repeat(seed), itertools.count())
        self.size = min(size or automatic_batch_size(rows), rows.n_rows)
        self.share = self.size / rows.n_rows
        self.batch_weight = J.measured.weight * self.share
        longest = J.problem.reduce(_largest_row, J.scaling, merge=max)
        self.row_curvature = longest / self.batch_weight  # the most that one row adds to a batch's

    def safe_rate(self) -> float:
        """A learning rate at which no batch diverges."""
        return 1 / (self.J.largest_curvature + self.row_curvature + MIN_CURVATURE)

    def epoch(self, gradient: Array) -> Array:
        """The average move of one epoch, from a θ that has this gradient."""
        problem, rate = self.J.problem, self.rate or self.safe_rate()
        plan = _EpochPlan(rate, self.size, self.share, self.batch_weight, next(self.seeds))
        (move,) = problem.rows.reduce_parts(
            _epoch, problem.preprocessor, self.J.scaling, plan, gradient, to=problem.device
        )
        return move / problem.rows.n_rows
