"""Confidence and prediction intervals of a least-squares fit, from its QR factor alone.

At a row a the bounds are fitted ± t · sigma · √(|a @ basis|² + 1 / w). The term 1 / w is the noise
of a new observation, and a confidence interval for the mean leaves it out.
"""

import math

from ..._backend import Array, distributions, move, ops
from ..._data import ArrayRows, Block, cut
from ..._data.checks import largest_values
from ..._data.validation import result_dtype
from .. import coordinates
from ..statistics import largest_epsilon
from .solved_fit import SolvedFit, project


def intervals(fit: SolvedFit, level: float, new_rows: bool, queries: ArrayRows) -> Array:
    """(rows, k, 2): the bounds for the mean at each row, or for a new row of weight `queries.w`.

    They are infinite at a row whose fitted value the data does not determine.
    """
    fit, xp = move(fit, queries.device), queries.device.xp
    scale = distributions.t_critical(level, fit.df) * fit.sigma
    precision = largest_epsilon(queries.precision)
    is_finite = True

    def on_piece(piece: Block) -> Array:
        nonlocal is_finite
        fitted, U, is_outside = project(fit, piece, precision)
        variance = ops.column_dots(U.T, U.T)
        if not xp.isfinite(xp.sum(fitted)):
            is_finite = False
        if new_rows:
            variance += 1.0 if piece.w is None else 1 / piece.w
        half_width = xp.sqrt(variance)[:, None] * scale
        if is_outside is not None:
            half_width = xp.where(is_outside[:, None], math.inf, half_width)
        return xp.stack([fitted - half_width, fitted + half_width], axis=-1)

    def on_block(block: Block) -> Array:
        height = coordinates.piece_height(block, fit.matrix.shape[1])
        return xp.concat([on_piece(piece) for piece in cut(block, height)])

    bounds = queries.map(on_block, dtype=result_dtype(queries))
    if not is_finite:
        largest_values(queries)  # raises an error that names any NaN or infinity in the queries
    return bounds
