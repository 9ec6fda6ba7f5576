"""From the user's X, y and sample_weight to checked rows, and from results back to the user.

`array_rows` makes the rows that a model is fitted on, and `query_rows` those that it predicts at.
"""

import math
from typing import Any, NamedTuple

from .._backend import (
    Array,
    Device,
    device_of,
    fetch,
    is_sparse,
    namespace,
    ops,
    to_device,
    to_host,
)
from .._backend.foreign import foreign_device, returned_to
from . import missing
from .array import ArrayRows
from .checks import check_lengths, check_matrix_shape, largest_values, paired, require_target
from .conversion import as_numbers, is_narrow, read_values
from .frames import as_series, names_of
from .reading import STRICT, ReadOptions, checked_table, prepare
from .rows import Block, Rows
from .survey import Survey


def dense_on(input_device: Device, data: Array, label: str, leader: str = "X") -> Array:
    """Return numbers as a dense array on `input_device`, the device of the argument `leader`.

    Data on the host is moved there. Data on any other device is refused.
    """
    device = device_of(data)
    if device != input_device and not device.is_host:
        raise ValueError(
            f"{leader} and {label} are on different devices: {input_device} and {device}. "
            "Move them to the same one."
        )
    if is_sparse(data):
        raise TypeError(f"{label} is sparse. Pass {label}.toarray(), or to_dense() for a tensor.")
    # Slicing turns a matrix that is read by blocks, such as a large frame, into an array.
    return to_device(data[:] if device.is_host and data.ndim else data, input_device)


def as_weights(
    input_device: Device, sample_weight: Any, n_rows: int, allows_nan: bool = False
) -> Array | None:
    """Return checked float64 weights (n_rows,), or None. One number stands for equal weights."""
    if sample_weight is None:
        return None
    # Weights on the host are checked there, which spares a wait for the device.
    source = device_of(sample_weight)
    checked_on = source if source.is_host else input_device
    w, _ = as_numbers(as_series(sample_weight), "sample_weight")
    w = dense_on(checked_on, w, "sample_weight")
    xp = namespace(w)
    w = xp.astype(w, xp.float64, copy=False)
    check_lengths(n_rows, (n_rows,), tuple(w.shape))
    known = missing.filled(w) if allows_nan and w.ndim else w
    low, high = map(float, fetch(xp.min(known), xp.max(known)))
    if not (math.isfinite(low) and math.isfinite(high)):
        raise ValueError(
            "sample_weight contains NaN or infinity. Use 0 to leave a row out, or an estimator's "
            'missing="drop" for those with NaN.'
        )
    if low < 0:
        raise ValueError(f"sample_weight has a negative value, {low:g}. Use 0 to leave a row out.")
    return to_device(w, input_device) if w.ndim else low * input_device.ones(n_rows)


class _Features(NamedTuple):
    """X before its categories are encoded."""

    values: Array  # or a `Table`
    precision: Any
    names: list[Any] | None = None
    origin: Device | None = None  # where X came from, if it had to be copied to the host


class _Training(NamedTuple):
    """X, y and the weights before categories are encoded and incomplete rows are dropped."""

    block: Block
    features: _Features
    y_is_vector: bool
    y_is_narrow: bool
    target_names: list[Any] | None


def _read_features(X: Any) -> _Features:
    values, precision = read_values(X, "X")
    check_matrix_shape(tuple(values.shape))
    if values is X:
        return _Features(values, precision)
    return _Features(values, precision, names_of(X), foreign_device(X))


def _following_to_host(origin: Device, data: Any) -> Any:
    """Move data to the host if it is on `origin`, the device that X was copied from."""
    is_left_behind = device_of(data) == origin and foreign_device(data) is None
    return to_host(data) if is_left_behind else data


def _read_training(X: Any, y: Any, sample_weight: Any, reading: ReadOptions) -> _Training:
    X, y, sample_weight = paired(X, y, sample_weight)
    features = _read_features(X)
    require_target(y)
    if features.origin is not None:
        y = _following_to_host(features.origin, y)
        sample_weight = _following_to_host(features.origin, sample_weight)
    X = features.values
    n_rows, input_device = X.shape[0], device_of(X)
    target_names = names_of(y)
    y, y_precision = as_numbers(y, "y")
    y = dense_on(input_device, y, "y")
    check_lengths(n_rows, tuple(y.shape), None)
    w = as_weights(input_device, sample_weight, n_rows, reading.drops_missing)
    y_is_vector = y.ndim == 1
    block = Block(X, y[:, None] if y_is_vector else y, w)
    return _Training(block, features, y_is_vector, is_narrow(y_precision), target_names)


def survey_rows(X: Any, y: Any, sample_weight: Any, reading: ReadOptions) -> Survey:
    """Check one batch or chunk, and return the kinds and the levels of its columns."""
    data = _read_training(X, y, sample_weight, reading)
    return Survey.of(*checked_table(data.block, data.features.names, reading))


def _take_checked(rows: ArrayRows, chosen: Array, is_weighted: bool) -> ArrayRows:
    """Return the chosen rows. Infinity is an error even in the rows that are left out."""
    largest_values(rows)
    arrays = rows.X, rows.Y, rows.w if is_weighted else None
    X, Y, w = (None if x is None else ops.take_rows(x, chosen) for x in arrays)
    return ArrayRows(X, Y, w, rows.device).copy_description(rows)


def array_rows(
    X: Any,
    y: Any,
    sample_weight: Any = None,
    backend: str | None = None,
    reading: ReadOptions = STRICT,
) -> ArrayRows:
    """Check X, y and the weights, and return them as rows to be computed on by `backend`."""
    data = _read_training(X, y, sample_weight, reading)
    rows = prepare(data.block, data.features.precision, data.features.names, reading, backend)
    if rows.incomplete is not None:
        complete = namespace(rows.incomplete).nonzero(~rows.incomplete)[0]
        if reading.removes_rows:
            if not complete.shape[0]:
                raise missing.no_complete_row()
            rows = _take_checked(rows, complete, data.block.w is not None)
        rows.n_dropped = data.block.X.shape[0] - complete.shape[0]
    rows.y_is_vector = data.y_is_vector
    rows.y_is_narrow = data.y_is_narrow
    rows.target_names = data.target_names
    return rows


def query_rows(X: Any, sample_weight: Any = None, reading: ReadOptions = STRICT) -> ArrayRows:
    """Check X and any weights, and return them as rows without targets."""
    X, _, w = paired(X, None, sample_weight)
    X, precision, names, origin = _read_features(X)
    device, n = device_of(X), X.shape[0]
    if w is not None:
        with device.active():
            w = w if origin is None else _following_to_host(origin, w)
            w = as_weights(device, w, n, reading.drops_missing)
    queries = prepare(Block(X, device.zeros((n, 0)), w), precision, names, reading)
    incomplete = queries.incomplete
    if reading.removes_rows and incomplete is not None:
        # A query filled with zeros may lie far from the data, where local fits are slow. So the
        # first complete query stands in for each incomplete one, whose result becomes NaN anyway.
        with device.active():
            xp = device.xp
            stand_in = xp.argmin(xp.astype(incomplete, xp.int8))
            chosen = xp.where(incomplete, stand_in, device.arange(n))
            queries = _take_checked(queries, chosen, w is not None)
        queries.incomplete = incomplete
    queries.origin = origin
    return queries


def result_dtype(queries: Rows) -> Any:
    """Return float32 if the queries and the fit's y are float32 or narrower, and else float64."""
    xp = queries.device.xp
    return xp.float32 if queries.y_is_narrow and is_narrow(queries.precision) else xp.float64


def as_given(values: Array, queries: ArrayRows) -> Array:
    """Return results as the kind of array that the queries were given in, if that can hold them.

    The results for queries with missing values are NaN.
    """
    values = missing.with_nan(values, queries.incomplete)
    return values if queries.origin is None else returned_to(queries.origin, values)
