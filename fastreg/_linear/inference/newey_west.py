"""The HAC covariance of Newey and West (1987), for rows in time order with correlated errors.

The meat of the sandwich is Σ (1 - |i - j| / (L + 1)) sᵢ sⱼ' over the pairs of scores at most L rows
apart. A row's score s is the row times its residual.

Slide a window of L + 1 rows over the data, letting it overhang both ends. Rows i and j are together
in L + 1 - |i - j| of its positions. So the meat equals Σ v v' / (L + 1) over the moving sums v of
the scores, which takes one matrix product, whatever L is.
"""

import functools
import math
from dataclasses import dataclass

from ..._backend import Array, device_of, namespace
from ..._data import Block, Rows
from .residuals import RowResiduals, checked_sums
from .sandwich import Sandwich, outer_products
from .solved_fit import SolvedFit


def default_lags(n_rows: int) -> int:
    """The rule of thumb of Newey and West (1994)."""
    return min(math.floor(4 * (n_rows / 100) ** (2 / 9)), n_rows - 1)


def sandwich(fit: SolvedFit, rows: Rows, lags: int | None) -> Sandwich:
    """The covariance, with no small-sample correction. Rows of weight 0 are not time steps."""
    if lags is None:
        lags = default_lags(fit.n_rows)
    if lags >= fit.n_rows:
        raise ValueError(
            f"lags={lags} reaches beyond the {fit.n_rows} rows that count. Use far fewer lags "
            f"than rows, or leave lags out for the default, {default_lags(fit.n_rows)}."
        )
    k = rows.n_targets
    size = k * fit.rank * (fit.rank + 2 * lags)
    (moving,) = checked_sums(rows, functools.partial(_block_sums, lags), fit, result_size=size)
    meat = moving.meat + outer_products(moving.overhanging, k)
    return Sandwich("HAC", meat / (lags + 1 if fit.df > 0 else math.nan), lags=lags)


@dataclass(frozen=True)
class MovingSums:
    """The moving sums v of the scores over consecutive rows. `earlier + later` joins two runs."""

    meat: Array  # (k, r, r): Σ v v' over the windows that lie wholly inside the run
    overhanging: Array  # the first L and the last L sums, which neighbouring runs still add to
    lags: int

    @classmethod
    def of(cls, sums: Array, lags: int, k: int, meat: Array = 0.0) -> "MovingSums":
        """Add the complete ones among `sums` (windows, k · r) to `meat`, and keep the others."""
        stop = max(lags, sums.shape[0] - lags)
        overhanging = namespace(sums).concat([sums[:lags, :], _rows_from(sums, stop)])
        return cls(meat + outer_products(_rows_from(sums[:stop, :], lags), k), overhanging, lags)

    def __add__(self, later: "MovingSums") -> "MovingSums":
        a, b, lags = self.overhanging, later.overhanging, self.lags
        start = a.shape[0] - lags
        shared = _rows_from(a, start) + b[:lags, :]  # the windows that hold rows of both runs
        sums = namespace(a).concat([a[:start, :], shared, _rows_from(b, lags)])
        return MovingSums.of(sums, lags, self.meat.shape[0], self.meat + later.meat)


def _block_sums(lags: int, block: Block, measured: RowResiduals, e: Array) -> tuple[MovingSums]:
    U = measured.U
    (m, r), k = U.shape, e.shape[1]
    scores = namespace(U).reshape(e[:, :, None] * U[:, None, :], (m, k * r))
    if block.w is not None:
        scores = scores[block.w > 0]
    return (MovingSums.of(_window_sums(scores, lags), lags, k),)


def _window_sums(scores: Array, lags: int) -> Array:
    """(rows + lags, columns): the sum over each window of lags + 1 rows that holds any row.

    Windows start at one row. Each further bit of lags + 1 doubles them, and a 1 adds another row.
    """
    device = device_of(scores)
    zeros = device.zeros((lags, scores.shape[1]))
    sums = padded = device.xp.concat([zeros, scores, zeros])
    length = 1
    for bit in f"{lags + 1:b}"[1:]:
        sums, length = sums[:-length, :] + sums[length:, :], 2 * length
        if bit == "1":
            sums, length = sums[:-1, :] + padded[length:, :], length + 1
    return sums


def _rows_from(A: Array, start: int) -> Array:
    """A[start:], which the Array API leaves undefined where it is empty."""
    return A[start:, :] if start < A.shape[0] else A[:0, :]
