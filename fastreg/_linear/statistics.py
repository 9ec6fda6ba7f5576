"""The passes over the rows that measure a problem, and the records that they return.

In the records' names, X stands for the terms [1, X - shift] and y for Y - y_shift. Every product
is weighted. The `GramStats` or `ColumnStats` of two sets of rows add up field by field.

A column's *noise* is a bound on the length of its rounding error. Part of it comes from the type of
the input, such as float32, and the *arithmetic noise* comes from our own float64 sums.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._backend import HOST, Array, device_of, fetch, fused, is_sparse, namespace, ops
from .._backend.arrays import EPS
from .._data import Block, reduce_pieces
from .._data.checks import require_weight
from .preprocessing import OUT_OF_RANGE, Preprocessor
from .problem import LeastSquaresProblem

SAFE_SQUARES = 1e120  # a sum of squares above this, or below its inverse, calls for other units
ARITHMETIC_NOISE = 32 * EPS  # the relative error of float64 sums over shifted columns
SUM_ROUNDING = 1e-10  # the relative error of a sum of equal numbers, whose roundings do not cancel

# The least rows that a pass asks a block to have, so that adding up the results costs little.
BLOCK_ROWS_PER_COLUMN = 4  # of a result that is a matrix
MIN_GRAM_BLOCK_ROWS, ENOUGH_GRAM_BLOCK_ROWS = 1024, 4096  # the range of that, for a Gram matrix
MIN_COLUMN_BLOCK_ROWS = 32  # for results that are vectors

# A sparse block is made dense in pieces.
MIN_DENSE_ROWS = 1024  # shorter pieces would multiply slowly
DENSE_PIECES_PER_BUDGET = 128  # a taller one takes at most one such part of `tuning.piece_entries`


class GramStats(NamedTuple):
    """The sums that the normal equation needs. X always includes the column of ones here."""

    XtX: Array  # (1 + d, 1 + d)
    Xty: Array  # (1 + d, k)
    yty: Array  # (k,): the diagonal only
    n_rows: Any  # the rows of positive weight
    log_weights: Any  # the sum of their log weights

    @property
    def sums(self) -> Array:
        return self.XtX[0, :]

    @property
    def squares(self) -> Array:
        return namespace(self.XtX).linalg.diagonal(self.XtX)


class ColumnStats(NamedTuple):
    """`GramStats` with only the first row of X'X and its diagonal."""

    sums: Array
    squares: Array
    Xty: Array
    yty: Array
    n_rows: Any
    log_weights: Any


@dataclass(frozen=True)
class Measurements:
    """The sums over all rows, for the model's p terms and in the problem's units."""

    problem: LeastSquaresProblem  # the one that was asked about, or the same in safer units
    weight: float  # the sum of the weights
    n_rows: int  # the rows of positive weight
    log_weights: float  # the sum of their log weights
    totals: Array  # (d,): the sum of each shifted feature
    y_totals: Array  # (k,): the sum of each shifted target
    squares: Array  # (p,): each term's sum of squares
    noise: Array  # (p,): how much of each term's length may be rounding
    Xty: Array  # (p, k)
    yty: Array  # (k,)
    XtX: Array | None  # (p, p), or None after `measure_columns`

    @property
    def total_weight(self) -> float:
        """The sum of the weights as the user gave them."""
        units = self.problem.preprocessor.units
        return self.weight * (1.0 if units is None else float(units.w[0]))

    @property
    def arithmetic_noise(self) -> Array:
        """The part of `noise` that float64 sums cause. A shorter direction counts as zero."""
        preprocessor, lengths = self.problem.preprocessor, self.problem.device.xp.sqrt(self.squares)
        if preprocessor.subtract:
            return ARITHMETIC_NOISE * lengths
        return rounding_noise(lengths, preprocessor.shift, self.weight, 0.0)

    @classmethod
    def of(
        cls, problem: LeastSquaresProblem, stats: GramStats | ColumnStats, host_stats: ColumnStats
    ) -> "Measurements":
        """Make the record from the sums of a pass, and their copy `on_host(stats)`."""
        skip = 1 - problem.n_intercept  # leaves out the column of ones if it is not a term
        squares = stats.squares[skip:]
        weight = float(host_stats.squares[0])
        lengths = problem.device.xp.sqrt(squares)
        noise = rounding_noise(lengths, problem.preprocessor.shift, weight, problem.rows.precision)
        return cls(
            problem,
            weight,
            n_rows=int(host_stats.n_rows),
            log_weights=float(host_stats.log_weights),
            totals=stats.sums[1:],
            y_totals=stats.Xty[0, :],
            squares=squares,
            noise=noise,
            Xty=stats.Xty[skip:, :],
            yty=stats.yty,
            XtX=stats.XtX[skip:, skip:] if isinstance(stats, GramStats) else None,
        )


def measure_gram(
    problem: LeastSquaresProblem, alpha: float, known: Measurements | None = None
) -> Measurements:
    """Measure X'X, X'y and y'y in one pass that also validates the data, unless `known` has them.

    `alpha` is not added. It only guides the choice of units for extreme data.
    """
    if known is not None and known.XtX is not None:
        return known
    return measure_in_safe_range(problem if known is None else known.problem, gram_stats, alpha)


def measure_columns(
    problem: LeastSquaresProblem, alpha: float, known: Measurements | None = None
) -> Measurements:
    """Measure what `measure_gram` does, but for X'X, unless it is `known`. It is far cheaper."""
    return known or measure_in_safe_range(problem, _column_stats, alpha)


def _column_stats(problem: LeastSquaresProblem) -> ColumnStats:
    return problem.reduce(_block_column_stats, min_rows=MIN_COLUMN_BLOCK_ROWS)


def gram_stats(problem: LeastSquaresProblem, reduced: bool = False) -> GramStats:
    """Add up the blocks' `GramStats`. With `reduced`, products are in float32 or TF32."""
    return problem.reduce(block_gram_stats, reduced, **gram_pass_options(problem))


def gram_pass_options(problem: LeastSquaresProblem) -> dict[str, Any]:
    """Return the options of `Rows.reduce` that suit a pass for X'X."""
    d = problem.rows.n_features
    return {"min_rows": gram_block_rows(d), "result_size": d * d}


def gram_block_rows(size: int, least: int = MIN_GRAM_BLOCK_ROWS) -> int:
    """Return the least rows that a block should have, for a Gram matrix of this size."""
    return min(max(BLOCK_ROWS_PER_COLUMN * size, least), ENOUGH_GRAM_BLOCK_ROWS)


def measure_in_safe_range(
    problem: LeastSquaresProblem, measure: Callable[[LeastSquaresProblem], Any], alpha: float
) -> Measurements:
    """Take the pass `measure`, and take it again in other units if its sums left the safe range.

    A NaN or an infinity in the data shows in the sums, and raises an error that names its place.
    """
    stats = measure(problem)
    host_stats = on_host(stats)
    if not _is_in_range(host_stats):
        problem = problem.in_safe_units(alpha)
        stats = measure(problem)
        host_stats = on_host(stats)
        sums = host_stats.sums, host_stats.squares, host_stats.Xty, host_stats.yty
        if not all(HOST.xp.all(HOST.xp.isfinite(part)) for part in sums):
            raise ValueError(OUT_OF_RANGE)
    require_weight(int(host_stats.n_rows))
    return Measurements.of(problem, stats, host_stats)


def on_host(stats: GramStats | ColumnStats) -> ColumnStats:
    """Copy all but the Gram matrix to the host, with one wait for the device."""
    counts = stats.n_rows, stats.log_weights
    return ColumnStats(*fetch(stats.sums, stats.squares, stats.Xty, stats.yty, *counts))


def _is_in_range(stats: ColumnStats) -> bool:
    xp = HOST.xp
    squares = xp.concat([stats.squares, stats.yty])
    if 1 / SAFE_SQUARES < squares.min() <= squares.max() < SAFE_SQUARES:
        return True
    # A tiny sum of squares is an underflow, unless the column's other sums show it to be all zeros.
    others = xp.abs(stats.sums) + xp.sum(xp.abs(stats.Xty), axis=1)
    is_zero = xp.concat([others, xp.sum(xp.abs(stats.Xty), axis=0)]) == 0
    return bool(xp.all((squares < SAFE_SQUARES) & ((squares > 1 / SAFE_SQUARES) | is_zero)))


def rounding_noise(
    lengths: Array, shift: Array, weight: float, precision: Any, merges: int = 1
) -> Array:
    """Return each term's noise, from the lengths of the shifted terms.

    The input adds its machine epsilon, `precision`, times the length before the shift.
    """
    device, d = device_of(lengths), shift.shape[0]
    precision = precision if isinstance(precision, float) else device.floats(precision)
    noise = (ARITHMETIC_NOISE * math.sqrt(merges)) * lengths
    features = slice(lengths.shape[0] - d, None)  # the column of ones is exact
    noise[features] += _input_noise(lengths[features], shift, math.sqrt(weight), precision + EPS)
    return noise


def largest_epsilon(precision: float | list[float]) -> float:
    """The machine epsilon of the least precise column."""
    return precision if isinstance(precision, float) else max(precision)


def centred_share(means: Array, lengths: Array, weight: float) -> Array:
    """Return Σw(x - mean)² / Σwx² for each column: 0 for a constant, and NaN for all zeros."""
    return abs(1 - (means * math.sqrt(weight) / lengths) ** 2)


@fused
def _input_noise(xp: Any, lengths: Array, shift: Array, root_weight: float, eps: Any) -> Array:
    return eps * (lengths + xp.abs(shift) * root_weight)


def block_gram_stats(block: Block, preprocessor: Preprocessor, reduced: bool) -> GramStats:
    """Return one block's sums. A sparse block with few zeros is quicker to multiply dense."""
    if not (is_sparse(block.X) and ops.is_nearly_dense(block.X)):
        return _gram_stats(block, preprocessor, reduced)

    def on_piece(piece: Block) -> GramStats:
        return _gram_stats(piece._replace(X=ops.dense(piece.X)), preprocessor, reduced)

    return reduce_pieces(on_piece, block, dense_height(block))


def dense_height(block: Block) -> int:
    """Return how many rows of the block to make dense at a time: all, if it is dense already."""
    (m, d), device = block.X.shape, device_of(block.Y)
    if not is_sparse(block.X):
        return m
    budget = device.affordable(device.tuning.piece_entries)
    return max(MIN_DENSE_ROWS, d, budget // (DENSE_PIECES_PER_BUDGET * d))


def _gram_stats(block: Block, preprocessor: Preprocessor, reduced: bool) -> GramStats:
    X, Y, w = preprocessor.in_units(block)
    shift = preprocessor.shift if preprocessor.is_shifted else None
    gram = ops.gram(X, Y, w, shift, preprocessor.y_shift, reduced)
    return GramStats(*gram, *count_rows(block))


def _block_column_stats(block: Block, preprocessor: Preprocessor) -> ColumnStats:
    X, Y, w = preprocessor.load(block)
    device, shift = device_of(Y), preprocessor.shift
    xp = device.xp
    Y = ops.as_float64(Y) - preprocessor.y_shift
    Z = xp.concat([device.ones((Y.shape[0], 1)), Y], axis=1)  # X'Z holds both the sums and X'y
    WZ = Z if w is None else Z * w[:, None]
    totals, XtZ = Z[:, 0] @ WZ, ops.transposed_times(X, WZ)
    squares = ops.column_squares(X, w)
    if preprocessor.is_shifted and not preprocessor.subtract:  # Σw(x - shift)², expanded
        squares = xp.maximum(squares - shift * (2 * XtZ[:, 0] - shift * totals[0]), 0.0)
    AtZ = preprocessor.term_products(totals, XtZ)
    squares = xp.concat([totals[:1], squares])
    return ColumnStats(
        AtZ[:, 0], squares, AtZ[:, 1:], ops.column_dots(Y, WZ[:, 1:]), *count_rows(block)
    )


def block_rss(block: Block, preprocessor: Preprocessor, coef: Array) -> tuple[Array]:
    """Return each target's weighted sum of squared residuals, for `coef` of shape (1 + d, k)."""
    loaded = preprocessor.load(block)
    r = preprocessor.combine(loaded, -coef, coef.shape[1])
    return (ops.column_dots(r, r if loaded.w is None else r * loaded.w[:, None]),)


@fused
def _count_and_log(xp: Any, w: Array) -> tuple[Array, Array]:
    return xp.sign(w), xp.log(xp.where(w > 0, w, 1.0))


def count_rows(block: Block) -> tuple[Any, Any]:
    """Return the count of rows of positive weight and the sum of log w, still on the device."""
    if block.w is None:
        return block.Y.shape[0], 0.0
    xp = namespace(block.w)
    counts, logs = _count_and_log(block.w)
    return xp.sum(counts), xp.sum(logs)


def weight_sums(block: Block) -> tuple[Any, Any]:
    """Return the sums of w and of w², still on the device."""
    if block.w is None:
        return block.Y.shape[0], block.Y.shape[0]
    return namespace(block.w).sum(block.w), block.w @ block.w


def measure_weights(measured: Measurements) -> tuple[float, float]:
    """Return the sums of w and of w² over all rows. It takes a pass, unless every w is 1."""
    if not measured.log_weights and measured.weight == measured.n_rows:
        return measured.weight, measured.weight
    total, squares = measured.problem.rows.reduce(weight_sums)
    return float(total), float(squares)
