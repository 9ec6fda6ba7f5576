"""Least squares by QR: with X = QR, the solution is coef = R⁻¹ Q'y.

Q is never formed. The triangular factor of [X, y] holds both R and Q'y, and it is found in one pass
by TSQR (Demmel, Grigori, Hoemmen and Langou, 2012): factorise each block of rows, stack the
triangles, and factorise the stack. Ridge appends the rows √α·I to R.
"""

import math
from dataclasses import replace

from .._backend import Array, device_of, fetch, ops
from .._backend.arrays import column_norms
from .._data import Block, reduce_pieces
from .._data.checks import largest_values, require_weight
from .._data.rows import add
from .accuracy import ill_conditioned_qr
from .accuracy.error_bounds import QR_LIKE_INFLATION
from .equation import NormalEquation
from .factor import Factor, is_nearly_singular, is_resolved, minimum_norm
from .preprocessing import OUT_OF_RANGE, Preprocessor
from .problem import LeastSquaresProblem
from .qr_factor import CompressedRows, QRFactor, RowCounts, noise_of
from .result import LinearFit
from .statistics import (
    SAFE_SQUARES,
    Measurements,
    count_rows,
    dense_height,
    measure_gram,
    weight_sums,
)

MAX_STACK_HEIGHT = 1.5  # times its width; a shorter stack would shrink too little to be worth a QR
BLOCK_ROWS_PER_FEATURE = 8  # with this many, merging the triangles costs less than making them


def solve(kept: QRFactor, alpha: float) -> LinearFit:
    """Return the fit of the rows that `kept` stands for, with penalty `alpha`."""
    factor, _ = solve_factor(kept, alpha)
    if alpha and not kept.alpha and is_nearly_singular(factor, column_norms(kept.R)):
        factor = _without_collinear_columns(kept, alpha, factor)
    slopes, intercept = factor.coef[kept.n_intercept :, :], kept.y_shift
    if kept.n_intercept:
        intercept = intercept + factor.coef[0, :] - kept.shift @ slopes
    rank = factor.basis.shape[1] - kept.n_intercept
    return LinearFit(slopes, intercept, "qr", rank, qr_factor=kept)


def solve_factor(kept: QRFactor, alpha: float = 0.0) -> tuple[Factor, Array]:
    """Minimise |R @ coef - Q'y|² + α|slopes|², on the device that holds `kept`.

    Return the `Factor`, for the shifted terms in the data's units, and the length of each target's
    residual, since its square `factor.rss` may overflow.
    """
    device, R, Qty = device_of(kept.R), kept.R, kept.Qty
    if alpha < kept.alpha:
        raise ValueError(
            f"alpha was {kept.alpha:g} in fit and cannot be lowered afterwards. Fit again, or "
            "use partial_fit from the first batch on."
        )
    # A wide R gets these rows even if they are zero, or all its columns would have to share a unit.
    if alpha > kept.alpha or R.shape[0] < R.shape[1]:
        penalty = math.sqrt(alpha - kept.alpha) * device.eye(R.shape[1])[kept.n_intercept :, :]
        R = device.xp.concat([R, penalty])
        Qty = device.xp.concat([Qty, device.zeros((penalty.shape[0], Qty.shape[1]))])
    elif (factor := _by_substitution(kept)) is not None:
        return factor, kept.residual_norm
    return ill_conditioned_qr.solve(R, Qty, kept)


def _by_substitution(kept: QRFactor) -> Factor | None:
    """Return coef = R⁻¹ Q'y, or None unless R is a well-conditioned triangle."""
    device, R = device_of(kept.R), kept.R
    xp = device.xp
    if R.shape[0] != R.shape[1]:
        return None
    R_inverse = ops.invert_upper(R)
    coef = R_inverse @ kept.Qty
    coef = coef + R_inverse @ (kept.Qty - R @ coef)  # one step of iterative refinement

    lengths = xp.sqrt(ops.column_dots(R, R))
    noise = noise_of(kept, lengths)
    is_usable = is_resolved(R_inverse, lengths, noise, QR_LIKE_INFLATION)
    is_usable &= lengths * lengths > 1 / SAFE_SQUARES
    if not xp.all(is_usable) & xp.all(xp.triu(R) == R) & xp.all(xp.isfinite(coef)):
        return None
    null, rss = R_inverse[:, :0], kept.residual_norm**2
    return Factor(R_inverse, null, R, coef, rss, noise=noise, null_noise=device.zeros(0))


def _without_collinear_columns(kept: QRFactor, alpha: float, factor: Factor) -> Factor:
    """If columns are collinear, redo the ridge solution `factor` with R cut down to its rank."""
    unpenalised, residual_norm = solve_factor(kept)
    null, R = unpenalised.null, unpenalised.root
    if not null.shape[1]:
        return factor
    truncated = replace(kept, R=R, Qty=R @ unpenalised.coef, residual_norm=residual_norm)
    factor, _ = solve_factor(truncated, alpha)
    units = device_of(null).ones(null.shape[0])
    return replace(factor, coef=minimum_norm(factor.coef, null, kept.n_intercept, units))


def by_householder(problem: LeastSquaresProblem) -> QRFactor:
    """Return R and Q'y from one pass of TSQR. The pass also validates the data."""
    d, xp = problem.rows.n_features, problem.device.xp
    rows = problem.reduce(
        _factorize_block,
        problem.n_intercept,
        merge=_stack,
        min_rows=BLOCK_ROWS_PER_FEATURE * d,
        result_size=d * d,
    )
    is_finite, counts = fetch(xp.all(xp.isfinite(rows.Xy)), rows.counts)
    if not is_finite:
        largest_values(problem.rows)  # raises an error that names any NaN or infinity
        raise ValueError(OUT_OF_RANGE)
    require_weight(int(counts.n_rows))
    residual_norm = problem.device.zeros(problem.rows.n_targets)  # the rows hold all of y
    return rows._replace(counts=counts).as_factor(problem, residual_norm, alpha=0.0)


def _factorize_block(block: Block, preprocessor: Preprocessor, n_intercept: int) -> CompressedRows:
    def on_piece(piece: Block) -> CompressedRows:
        Xy = preprocessor.matrix(piece)  # √w · [1, X, y]
        totals = 0.0 if n_intercept else Xy[:, 0] @ Xy[:, 1 : 1 + piece.X.shape[1]]
        Xy = Xy[:, 1 - n_intercept :]
        if Xy.shape[0] > Xy.shape[1]:
            Xy = ops.triangular_factor(Xy)
        return CompressedRows(Xy, RowCounts(*count_rows(piece), *weight_sums(piece)), totals)

    return reduce_pieces(on_piece, block, dense_height(block), merge=_stack)


def _stack(a: CompressedRows, b: CompressedRows) -> CompressedRows:
    Xy = device_of(a.Xy).xp.concat([a.Xy, b.Xy])
    if Xy.shape[0] > MAX_STACK_HEIGHT * Xy.shape[1]:
        Xy = ops.triangular_factor(Xy)
    return CompressedRows(Xy, add(a.counts, b.counts), a.totals + b.totals, a.merges + b.merges)


def from_cholesky(equation: NormalEquation, factor: Factor) -> QRFactor:
    """Return R and Q'y from a solved normal equation: the Cholesky factor of X'X is the R of X."""
    problem, measured, xp = equation.problem, equation.measured, equation.device.xp
    Xy = xp.concat([factor.root, factor.root @ factor.coef], axis=1)
    residual_norm = xp.sqrt(xp.maximum(factor.rss, 0.0))
    if problem.preprocessor.units is not None:
        units = problem.term_units()
        residual_norm = residual_norm * units.y * units.root_w
    counts = RowCounts(measured.n_rows, measured.log_weights, measured.weight, None)
    rows = CompressedRows(Xy, counts, measured.totals)
    return rows.as_factor(problem, residual_norm, equation.alpha)


MIN_GRAM_ENTRIES = 1 << 13  # for a smaller batch, QR costs less than checking its Gram matrix


def measure_batch(problem: LeastSquaresProblem) -> Measurements | None:
    """Measure a batch's Gram matrix, or return None if Householder QR would be as quick."""
    rows = problem.rows
    is_small = rows.n_rows <= 2 * rows.n_features or rows.n_entries < MIN_GRAM_ENTRIES
    return None if is_small else measure_gram(problem, 0.0)
