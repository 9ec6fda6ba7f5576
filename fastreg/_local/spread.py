"""How widely each feature varies, for points of shape (features, n)."""

import math
from typing import Any, NamedTuple

from .._backend import HOST, Array, device_of, fetch, fused, move, namespace, to_device
from .._backend.arrays import TINY, column_norms
from .._backend.random import sample_indices

SAMPLE_SIZE = 256  # this many points are enough for a rough quantile
# A value is an outlier if it lies this many times the range between the first and the last decile
# beyond those deciles. A gap is wide if it is this many times the sum of the narrower gaps.
FENCE = 5.0
MAX_WIDE_GAPS = 2  # at most this many are narrowed in each feature


def sample_of(values: Array) -> Array:
    """At most `SAMPLE_SIZE` evenly spaced columns of `values`."""
    return values[:, :: 1 + values.shape[1] // SAMPLE_SIZE]


def deviations(X: Array, w: Array) -> Array:
    """Each feature's weighted standard deviation, or 1 for a constant one: shape (features, 1)."""
    xp = namespace(X)
    share = w / xp.max(w)  # so that the sum cannot overflow
    share = share / xp.sum(share)
    from_first = X - X[:, :1]  # so that a constant feature is exactly zero
    centred = from_first - (from_first @ share)[:, None]
    deviation = column_norms((centred * xp.sqrt(share)).T)[:, None]
    return xp.where(deviation > 0, deviation, 1.0)


def target_factors(Y: Array, w: Array) -> Array:
    """Factors (targets, 1) that give all targets the same deviation, or 1.0 for a single target.

    Without them, the target in the smallest units would decide a search by itself.
    """
    if Y.shape[0] == 1:
        return 1.0
    each = deviations(Y, w)
    return column_norms(each) / math.sqrt(Y.shape[0]) / each


def without_outliers(X: Array) -> Array:
    """X with its outliers clipped and its wide gaps narrowed, so that they set no deviation."""
    device = device_of(X)
    xp, chosen = device.xp, sample_indices(device, X.shape[1], SAMPLE_SIZE)
    sample = HOST.xp.sort(fetch(xp.take(X, chosen, axis=1))[0], axis=1)
    tenth = sample.shape[1] // 10
    low, high = sample[:, tenth, None], sample[:, sample.shape[1] - 1 - tenth, None]
    margin = HOST.xp.where(high > low, FENCE * (high - low), math.inf)
    low, high = low - margin, high + margin
    X = xp.minimum(xp.maximum(X, to_device(low, device)), to_device(high, device))
    for gap in move(_wide_gaps(HOST.xp.clip(sample, low, high)), device):
        X = X - gap.excess * xp.clip((X - gap.start) / gap.length, 0.0, 1.0)
    return X


class _Gap(NamedTuple):
    """A stretch without values in each feature. Arrays are (features, 1)."""

    start: Array
    length: Array
    excess: Array  # the length to remove; 0 in a feature whose gap is not wide


def _wide_gaps(sample: Array) -> list[_Gap]:
    """Gaps far wider than the rest of a sorted feature's range, such as the one up to a code -9999.

    They are listed from the right, so that narrowing one does not move those still to come.
    """
    xp, gaps = HOST.xp, HOST.xp.diff(sample, axis=1)
    if gaps.shape[1] <= MAX_WIDE_GAPS:
        return []
    widest = xp.sort(xp.argsort(gaps, axis=1)[:, -MAX_WIDE_GAPS:], axis=1)[:, ::-1]
    rest = xp.sum(xp.sort(gaps, axis=1)[:, :-MAX_WIDE_GAPS], axis=1, keepdims=True)
    starts, lengths = (xp.take_along_axis(A, widest, axis=1) for A in (sample, gaps))
    excess = xp.where((rest > 0) & (lengths > FENCE * rest), lengths - rest, 0.0)
    columns = [slice(i, i + 1) for i in range(MAX_WIDE_GAPS) if excess[:, i].any()]
    return [_Gap(starts[:, i], lengths[:, i] + TINY, excess[:, i]) for i in columns]


@fused
def nearest_to_zero(xp: Any, low: Array, high: Array) -> Array:
    """The point of [low, high] nearest to zero. Subtracting it makes no value there larger."""
    return xp.minimum(xp.maximum(low, 0.0), high)
