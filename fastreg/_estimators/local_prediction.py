"""Evaluate a `LocalFit` at queries.

Each function takes a dictionary `cache`, in which the work that does not depend on the queries is
kept for the next call.
"""

import functools
from dataclasses import dataclass
from typing import Any

from .._backend import Array, device_of, fetch, to_device
from .._data import ArrayRows
from .._data.checks import largest_values
from .._data.validation import as_given, result_dtype
from .._local.model import Extremes, LocalFit, Predictor, are_equal
from .._local.unique_points import UniquePoints
from .local_fitting import device_for, require_dense, transposed_copy

Cache = dict[str, Any]


@dataclass
class Job:
    """Checked queries, with a predictor that suits them."""

    predictor: Predictor
    Q: Array  # (features, queries), on the predictor's device
    is_training: bool  # whether the queries are the training rows

    @functools.cached_property
    def points(self) -> UniquePoints:
        """The distinct queries. They are found on first use, since the formula needs none."""
        return self.predictor.queries(self.Q, self.is_training)

    def gradient(self) -> Array:
        """Return the local slopes, (features, targets, queries)."""
        slopes = self.predictor.gradient_directly(self.Q)
        return self.predictor.gradient(self.points) if slopes is None else slopes


def predict(fit: LocalFit, queries: ArrayRows, backend: str | None, cache: Cache) -> Array:
    """Return the fitted values, (targets, queries)."""
    job = job_for(fit, queries, backend, cache)
    fitted = job.predictor.predict_directly(job.Q)  # None unless the problem suits the formula
    return job.predictor.predict(job.points) if fitted is None else fitted


def as_predictions(values: Array, queries: ArrayRows, y_is_vector: bool) -> Array:
    """Give values (targets, queries) the shape of y, and the device and the type of the queries."""
    values = to_device(values[0, :] if y_is_vector else values.T, queries.input_device)
    values = queries.input_device.xp.astype(values, result_dtype(queries), copy=False)
    return as_given(values, queries)


def job_for(fit: LocalFit, queries: ArrayRows, backend: str | None, cache: Cache) -> Job:
    """Check the queries, and find or build their predictor."""
    require_dense(queries)
    device = device_for(fit, backend, queries.input_device, queries.n_rows)
    xp = queries.input_device.xp
    Q = transposed_copy(queries.whole().X)
    may_be_training = fit.X.shape == Q.shape and device_of(fit.X) == queries.input_device
    constants = cache.get("constants")
    with device_of(fit.X).active():
        extremes = Extremes.of(fit.X) if constants is None else None
    is_finite, extremes, is_training = fetch(  # one wait for all three
        xp.all(xp.isfinite(Q)), extremes, may_be_training and xp.all(Q == fit.X)
    )
    if not is_finite:
        largest_values(queries)  # raises the error that names the NaN or infinity
    if constants is None:
        constants = cache["constants"] = extremes.constant_features()

    # A predictor is made for one device, and ignores the features that are constant throughout.
    ignored = _shared_constants(fit, constants, Q) if constants else {}
    key = device, tuple(ignored)
    cached_key, predictor = cache.get("predictor", (None, None))
    if cached_key != key:
        predictor = Predictor(fit, ignored, device)
        cache["predictor"] = key, predictor
    return Job(predictor, to_device(Q, device), bool(is_training))


def _shared_constants(fit: LocalFit, constants: dict[int, float], Q: Array) -> dict[int, float]:
    """Return those of the rows' constant features that have the same value in all the queries."""
    low, high = fetch(*Extremes.of(Q))
    shared = {
        j: value
        for j, value in constants.items()
        if are_equal(value, low[j]) and are_equal(value, high[j])
    }
    if fit.alpha and not fit.intercept and any(constants[j] for j in constants.keys() - shared):
        raise ValueError(
            "A constant column served as the intercept in fit, but has other values here. Keep "
            "its value, or use alpha=0."
        )
    return shared
