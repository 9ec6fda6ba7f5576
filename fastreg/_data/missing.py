"""Rows with missing values ("incomplete" rows), for `missing="drop"`.

Removing such rows would copy X. Instead they stay in place, with 0 for each NaN and a weight of 0.
"""

import operator
from typing import Any

import numpy as np

from .._backend import Array, device_of, is_sparse, namespace, ops
from .array import ArrayRows
from .column_matrix import is_worth_copying
from .rows import Block, Rows

CURE = 'Fill them in, or leave those rows out: an estimator does so with missing="drop".'


class NoWeightError(ValueError):
    """The rows are valid, but none of them has a positive weight."""


def no_complete_row() -> NoWeightError:
    return NoWeightError(
        "No row is left to use: each has a missing value or a sample_weight of zero. Drop the "
        "columns that are mostly missing, or fill them in."
    )


def _incomplete_in_block(block: Block, mean_weights: Array) -> Array:
    """Return a mask of the rows that hold NaN, found by one product with X.

    A row's mean is NaN if one of its values is. A row with both +inf and -inf is marked too, but
    its infinities are refused later.
    """
    xp = namespace(block.Y)
    found = xp.isnan(ops.times(block.X, mean_weights))
    if block.Y.shape[1]:
        found |= xp.any(xp.isnan(ops.as_float64(block.Y)), axis=1)
    return found if block.w is None else found | xp.isnan(block.w)


def incomplete_rows(block: Block) -> Array | None:
    """Return a mask of the rows that hold NaN, or None if none does. It takes one pass."""
    rows = ArrayRows(*block)
    with np.errstate(all="ignore"), rows.device.active():
        # Half of the mean cannot overflow, so finite values never give inf - inf.
        mean_weights = rows.device.ones(rows.n_features) / (2 * rows.n_features)
        found = rows.map(_incomplete_in_block, mean_weights)
        return found if rows.device.xp.any(found) else None


def _incomplete_mask(part: ArrayRows) -> list[Array]:
    """Return the part's mask in a list, so that adding the parts' results collects them."""
    mask = part.input_device.zeros(part.n_rows) > 0 if part.incomplete is None else part.incomplete
    return [mask]


def incomplete_among(rows: Rows) -> Array | None:
    """Return a mask of the rows that were dropped, or None. The rows must have had a pass."""
    if not rows.n_dropped:
        return None
    masks = rows.reduce_parts(_incomplete_mask, merge=operator.add, to=rows.input_device)
    return rows.input_device.xp.concat(masks)


class _ZeroFilled:
    """A large matrix on the host that yields its blocks with 0 for NaN, and so is not copied."""

    ndim = 2

    def __init__(self, X: Any) -> None:
        self.X, self.shape = X, X.shape

    @property
    def dtype(self) -> np.dtype:
        return self.X.dtype

    def __getitem__(self, key: Any) -> np.ndarray:
        return _zero_for_nan(self.X[key])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self[:]

    @property
    def T(self) -> "_ZeroFilled":
        return _ZeroFilled(self.X.T)


def _zero_for_nan(x: Array) -> Array:
    xp = namespace(x)
    return xp.where(xp.isnan(x), 0.0, x) if xp.isdtype(x.dtype, "real floating") else x


def filled(X: Array) -> Array:
    """Return X with 0 for NaN. Infinity stays, to be refused later."""
    if is_sparse(X):
        return ops.with_entries(X, _zero_for_nan(X.data))
    if X.ndim == 2 and device_of(X).is_host:
        return _zero_for_nan(X[:]) if is_worth_copying(X.shape) else _ZeroFilled(X)
    return _zero_for_nan(X)


def weightless(X: Array, Y: Array, w: Array | None, incomplete: Array) -> Block:
    """Return the block with a weight of 0 for incomplete rows. X must be `filled` already."""
    device = device_of(incomplete)
    w = device.ones(incomplete.shape[0]) if w is None else w
    return Block(X, _zero_for_nan(Y), device.xp.where(incomplete, 0.0, w))


def with_nan(values: Array, incomplete: Array | None) -> Array:
    """Return the results for each row, with NaN for the incomplete rows."""
    if incomplete is None:
        return values
    xp = namespace(values)
    return xp.where(xp.reshape(incomplete, (-1,) + (1,) * (values.ndim - 1)), xp.nan, values)
