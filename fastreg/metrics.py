"""Measures of fit, computed in float64 where the arrays live.

A column of shape (n, 1) counts as a vector, so the two are never broadcast against each other.
Several targets give the mean of their scores. Dask data is reduced on the workers.
"""

import math
from typing import Any, NamedTuple

from ._backend import HOST, Array, Device, device_of, fetch, ignore_fp_warnings, ops, running_on
from ._backend.arrays import TINY, floor_power_of_two
from ._data import ArrayRows, Block, MappedRows, Rows, missing
from ._data.checks import largest_values, paired, require_weight
from ._data.conversion import as_numbers
from ._data.dask import DaskRows
from ._data.frames import is_dask_frame, names_of
from ._data.labels import check_targets
from ._data.lazy import is_dask
from ._data.validation import as_weights, dense_on

__all__ = ["mean_squared_error", "pearson_r", "r2_score"]

_LABELS = ("y_true", "y_pred", "sample_weight")
# Mean squares within this range are far from overflow and underflow. Others are measured again
# from rescaled values.
_SMALLEST_SAFE, _LARGEST_SAFE = 1e-200, 1e200


class _Sums(NamedTuple):
    """Weighted sums for each target, where a is y_true and b is y_pred, each less a constant."""

    weight: Array
    squared_error: Array
    a: Array
    aa: Array
    b: Array = 0.0  # the last three are summed only for a correlation
    bb: Array = 0.0
    ab: Array = 0.0


class _Moments(NamedTuple):
    """Weighted means for each target, on the host. The last two are 0 except for a correlation."""

    squared_error: Array
    true_variance: Array
    pred_variance: Array
    covariance: Array


def mean_squared_error(y_true: Any, y_pred: Any, sample_weight: Any = None) -> float:
    """Return the mean of (y_true - y_pred)², weighted by `sample_weight`.

    y_true and y_pred are (rows,) or (rows, targets). Several targets give the mean of their errors.
    """
    moments, unit = _measure(y_true, y_pred, sample_weight)
    with ignore_fp_warnings():
        return float(HOST.xp.mean(moments.squared_error * unit * unit))


def r2_score(y_true: Any, y_pred: Any, sample_weight: Any = None) -> float:
    """Return R² = 1 - Σw(y_true - y_pred)² / Σw(y_true - mean)², where w is `sample_weight`.

    For a constant y_true it is 1 if the predictions are exact, and else 0. Several targets give
    the mean of their scores.
    """
    with running_on(_common_device(y_true, y_pred)):
        return r2_of_rows(_as_rows(y_true, y_pred, sample_weight))


def pearson_r(y_true: Any, y_pred: Any, sample_weight: Any = None) -> float:
    """Return Pearson's correlation coefficient of y_true and y_pred, weighted by `sample_weight`.

    It is NaN if either is constant. Several targets give the mean of their coefficients.
    """
    moments, _ = _measure(y_true, y_pred, sample_weight, correlate=True)
    xp = HOST.xp
    both_vary = (moments.true_variance > 0) & (moments.pred_variance > 0)
    with ignore_fp_warnings():
        r = moments.covariance / xp.sqrt(moments.true_variance) / xp.sqrt(moments.pred_variance)
    return float(xp.mean(xp.clip(xp.where(both_vary, r, math.nan), -1.0, 1.0)))


def r2_of_rows(rows: Rows) -> float:
    """Return `r2_score` for rows whose X is y_true and whose Y is y_pred."""
    moments, _ = _moments_in_safe_units(rows, correlate=False)
    xp = HOST.xp
    errors, variance = moments.squared_error, moments.true_variance
    if_constant = xp.astype(errors == 0, xp.float64)
    with ignore_fp_warnings():
        return float(xp.where(variance > 0, 1 - errors / variance, if_constant).sum()) / len(errors)


def r2_of_complete_rows(y_true: Any, y_pred: Any, sample_weight: Any = None) -> float:
    """Return `r2_score` for data in memory, without the rows that hold NaN."""
    with running_on(_common_device(y_true, y_pred)):
        rows = _in_memory(y_true, y_pred, sample_weight, allows_nan=True)
        incomplete = missing.incomplete_rows(Block(rows.X, rows.Y, rows.w))
        if incomplete is not None:
            if rows.device.xp.all(incomplete):
                raise missing.no_complete_row()
            block = missing.weightless(missing.filled(rows.X), rows.Y, rows.w, incomplete)
            rows = ArrayRows(*block)
        return r2_of_rows(rows)


def _common_device(y_true: Any, y_pred: Any) -> Device:
    """Return the device to compute on: y_true's, unless that is the host."""
    return device_of(y_pred if device_of(y_true).is_host else y_true)


def _as_rows(y_true: Any, y_pred: Any, sample_weight: Any) -> Rows:
    """Return rows whose X is y_true and whose Y is y_pred."""
    if is_dask(y_pred):  # predictions stay where X was
        rows = _on_dask(y_pred, y_true, sample_weight, ("y_pred", "y_true", "sample_weight"))
        return MappedRows(rows, _swapped)
    if is_dask(y_true):
        return _on_dask(y_true, y_pred, sample_weight, _LABELS)
    return _in_memory(y_true, y_pred, sample_weight)


def _in_memory(y_true: Any, y_pred: Any, sample_weight: Any, allows_nan: bool = False) -> ArrayRows:
    y_true, y_pred, sample_weight = paired(y_true, y_pred, sample_weight, labels=_LABELS)
    check_targets(names_of(y_true), names_of(y_pred), "y_pred", "y_true")
    a, b = as_numbers(y_true, "y_true")[0], as_numbers(y_pred, "y_pred")[0]
    input_device = _common_device(a, b)
    a = dense_on(input_device, a, "y_true")
    b = dense_on(input_device, b, "y_pred", "y_true")
    a, b = _as_columns(a, b)
    return ArrayRows(a, b, as_weights(input_device, sample_weight, a.shape[0], allows_nan))


def _on_dask(lazy: Any, other: Any, sample_weight: Any, labels: tuple[str, ...]) -> Rows:
    """Return rows whose X is the Dask data `lazy`, and whose Y is `other`."""
    check_targets(names_of(lazy), names_of(other), labels[1], labels[0])
    if lazy.ndim == 1:
        lazy = lazy.to_frame() if is_dask_frame(lazy) else lazy[:, None]
    rows = DaskRows(lazy, other, sample_weight, None, labels)
    if rows.n_features != rows.n_targets:
        raise ValueError(
            f"{labels[0]} and {labels[1]} have {rows.n_features} and {rows.n_targets} columns. "
            "They need the same targets."
        )
    return rows


def _swapped(part: ArrayRows) -> ArrayRows:
    return ArrayRows(part.Y, part.X[:, :], part.w)


def _as_columns(y_true: Array, y_pred: Array) -> tuple[Array, Array]:
    """Return both as (rows, targets), and check that their shapes agree."""
    a, b = (v[:, None] if v.ndim == 1 else v for v in (y_true, y_pred))
    if a.shape != b.shape or a.ndim != 2 or 0 in a.shape:
        raise ValueError(
            f"y_true and y_pred have shapes {tuple(y_true.shape)} and {tuple(y_pred.shape)}. They "
            "need the same rows, at least one, and the same targets."
        )
    return a, b


def _measure(
    y_true: Any, y_pred: Any, sample_weight: Any, correlate: bool = False
) -> tuple[_Moments, Array]:
    with running_on(_common_device(y_true, y_pred)):
        return _moments_in_safe_units(_as_rows(y_true, y_pred, sample_weight), correlate)


def _moments_in_safe_units(rows: Rows, correlate: bool) -> tuple[_Moments, Array]:
    """Return the moments of the values divided by a unit for each target, and those units.

    The units are 1, unless squares would overflow or underflow. Then they are powers of two.
    """
    xp = HOST.xp
    moments = _moments(rows, correlate)
    size = moments.squared_error + moments.true_variance + moments.pred_variance
    least = xp.minimum(moments.true_variance, moments.pred_variance) if correlate else size
    if size.max() < _LARGEST_SAFE and least.min() > _SMALLEST_SAFE:
        return moments, xp.ones_like(size)
    largest = xp.stack(largest_values(rows, ("y_true", "y_pred"))[:2])
    # A correlation may take each argument in a unit of its own; a difference may not.
    units = floor_power_of_two(largest if correlate else xp.max(largest, axis=0, keepdims=True))
    return _moments(rows, correlate, units), units[0, :]


def _in_units(a: Array, b: Array, units: Array | None) -> tuple[Array, Array]:
    """Return a and b in float64, divided by the first and the last row of `units`."""
    a, b = ops.as_float64(a), ops.as_float64(b)
    return (a, b) if units is None else (a / units[0, :], b / units[-1, :])


def _moments(rows: Rows, correlate: bool, units: Array | None = None) -> _Moments:
    """Measure the moments in one pass. Below, a is y_true and b is y_pred."""
    # Subtract the values of the heaviest sampled row, so that a constant cancels exactly.
    X, Y, weights = fetch(*rows.sample(1))
    top = 0 if weights is None else int(weights.argmax())
    heaviest = 1.0 if weights is None else float(weights[top])
    require_weight(heaviest)
    origins = _in_units(X[top : top + 1, :], Y[top : top + 1, :], units)

    def block_sums(block: Block, units: Array, a0: Array, b0: Array) -> _Sums:
        a, b = _in_units(block.X, block.Y, units)
        w = None if block.w is None else block.w / heaviest

        def total(u: Array) -> Array:
            return ops.column_sums(u) if w is None else w @ u

        def product(u: Array, v: Array) -> Array:
            return ops.column_dots(u, v if w is None else v * w[:, None])

        error = a - b
        a = a - a0
        weight = float(a.shape[0]) if w is None else device_of(w).xp.sum(w)
        sums = (weight, product(error, error), total(a), product(a, a))
        if not correlate:
            return _Sums(*sums)
        b = b - b0
        return _Sums(*sums, total(b), product(b, b), product(a, b))

    weight, *totals = rows.reduce(block_sums, units, *origins)
    squared_error, a, aa, b, bb, ab = (total / (weight + TINY) for total in totals)
    return _Moments(squared_error, aa - a * a, bb - b * b, ab - a * b)
