"""A pass over the training rows for their residuals and leverages.

A fit does not keep its rows, so the user passes them again. The same pass checks that they are the
rows of the fit.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..._backend import Array, Device, device_of, is_sparse, namespace, ops
from ..._data import Block, Rows
from ..._data.checks import largest_values
from .. import coordinates
from ..statistics import count_rows
from .solved_fit import SolvedFit

# A leverage counts as 1 if it is this close, or within this many roundings of the input.
LEVERAGE_TOLERANCE = 1e-10
LEVERAGE_ROUNDINGS = 32
FLOAT32_EPS = 2.0**-23  # the factor of float16 data is as accurate as that of float32 data
SAME_DATA_TOLERANCE = 1e-3  # sums that differ from the fit's by a larger share are of other data


class RowResiduals(NamedTuple):
    """The residuals and leverages of m training rows, for a fit of rank r with k targets."""

    U: Array  # (m, r): √w · [1, x - shift] @ basis, whose columns are orthonormal over all rows
    leverage: Array  # (m, 1): the squared norm of each row of U
    one_minus_leverage: Array  # (m, 1): exactly 0 where it would be only rounding
    residuals: Array  # (m, k): y - fitted
    root_w: Array  # (m, 1): √w


@dataclass(frozen=True)
class CheckSums:
    """Sums over rows whose totals the fit already knows, so that other data can be told apart."""

    leverage: Any  # adds up to the rank
    squares: Array  # (k,): of the scaled residuals; each adds up to 1
    n_rows: Any  # those of positive weight

    def __add__(self, other: "CheckSums") -> "CheckSums":
        return CheckSums(
            self.leverage + other.leverage, self.squares + other.squares, self.n_rows + other.n_rows
        )


def measure(block: Block, fit: SolvedFit, V: Array) -> RowResiduals:
    """The block's residuals and leverages, from a single product with V = [basis, -coef]."""
    device, r = device_of(V), fit.rank
    P, root_w = coordinates.combine(block, fit.preprocessor(is_sparse(block.X)), V, V.shape[1] - r)
    U = P[:, :r] if root_w is None else P[:, :r] * root_w
    h = ops.column_dots(U.T, U.T)[:, None]
    tolerance = max(LEVERAGE_TOLERANCE, LEVERAGE_ROUNDINGS * min(fit.precision, FLOAT32_EPS))
    return RowResiduals(
        U=U,
        leverage=h,
        one_minus_leverage=device.xp.where(1 - h > tolerance, 1 - h, 0.0),
        residuals=P[:, r:],
        root_w=device.ones(h.shape) if root_w is None else root_w,
    )


def sum_over_rows(
    rows: Rows,
    function: Callable[..., tuple[Any, ...]],
    fit: SolvedFit,
    to: Device,
    result_size: int = 0,
) -> Any:
    """Add up function(block, its `RowResiduals`, fit) in one pass over the rows."""
    V = namespace(fit.matrix).concat([fit.basis, -fit.coef], axis=1)
    on_block = functools.partial(_measure_and_call, function)
    return coordinates.reduce(
        rows, on_block, fit, V, width=V.shape[1], to=to, result_size=result_size
    )


def _measure_and_call(
    function: Callable[..., tuple[Any, ...]], block: Block, fit: SolvedFit, V: Array
) -> tuple[Any, ...]:
    return function(block, measure(block, fit, V), fit)


def scaled_residuals(fit: SolvedFit, residuals: Array, root_w: Array) -> Array:
    """√w · residuals over the fit's residual norm, so that each target's squares add up to 1."""
    norm = namespace(residuals).where(fit.residual_norm > 0, fit.residual_norm, 1.0)
    return root_w * residuals / norm


def wrong_data_error(evidence: str) -> ValueError:
    """The error for data that is not the fit's."""
    return ValueError(
        f"This is not the data that the model was fitted on: {evidence}. Pass the X, y and "
        "sample_weight that were given to fit."
    )


def require_matching_sums(fit: SolvedFit, rows: Rows, sums: CheckSums) -> None:
    """Raise an error unless the sums over `rows` are those of the fit."""
    xp, n_rows, leverage = namespace(sums.squares), int(sums.n_rows), float(sums.leverage)
    if not (math.isfinite(leverage) and xp.all(xp.isfinite(sums.squares))):
        largest_values(rows)  # raises an error that names any NaN or infinity in the rows
    if n_rows != fit.n_rows:
        raise wrong_data_error(f"it has {n_rows} rows that count, where the fit had {fit.n_rows}")
    norm = xp.sqrt(sums.squares) * xp.where(fit.residual_norm > 0, fit.residual_norm, 1.0)
    margin = SAME_DATA_TOLERANCE * (fit.residual_norm + SAME_DATA_TOLERANCE * fit.y_norm)
    has_same_residuals = xp.all(xp.abs(norm - fit.residual_norm) <= margin)
    if not (has_same_residuals and abs(leverage - fit.rank) <= SAME_DATA_TOLERANCE * fit.rank):
        raise wrong_data_error("its residuals or leverages do not add up to the fit's")


def checked_sums(
    rows: Rows, function: Callable[..., tuple[Any, ...]], fit: SolvedFit, result_size: int = 0
) -> list[Any]:
    """Add up function(block, its `RowResiduals`, its `scaled_residuals`) in one pass.

    Raise an error unless `rows` are all the rows of the fit.
    """
    on_block, device = functools.partial(_with_check_sums, function), device_of(fit.matrix)
    checks, *sums = sum_over_rows(rows, on_block, fit, to=device, result_size=result_size)
    require_matching_sums(fit, rows, checks)
    return sums


def _with_check_sums(
    function: Callable[..., tuple[Any, ...]], block: Block, measured: RowResiduals, fit: SolvedFit
) -> tuple[Any, ...]:
    e = scaled_residuals(fit, measured.residuals, measured.root_w)
    leverage = namespace(e).sum(measured.leverage)
    checks = CheckSums(leverage, ops.column_dots(e, e), count_rows(block)[0])
    return checks, *function(block, measured, e)


def require_same_rows(fit: SolvedFit, rows: Rows) -> None:
    """Raise an error unless `rows` are all the rows of the fit. It takes one pass."""
    checked_sums(rows, lambda *_: (), fit)
