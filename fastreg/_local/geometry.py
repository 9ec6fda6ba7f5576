"""Where the training points lie, how distance is measured, and the structures that search them."""

import functools
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from .._backend import HOST, Array, device_of, fused, move, ops
from .unique_points import UniquePoints

# In ranges of the feature. A wider bandwidth changes no weight, and would let the terms underflow.
MAX_BANDWIDTH = 1e20


@fused
def in_bandwidths(xp: Any, points: Array, origin: Array, scale: Array) -> Array:
    return (points - origin) / scale


@fused
def _farthest(xp: Any, origin: Array, low: Array, high: Array, scale: Array) -> Array:
    return xp.maximum(high - origin, origin - low) / scale


@dataclass(frozen=True)
class CoordinateFrame:
    """The bounding box of the training points, and the unit of distance. All are (features, 1)."""

    low: Array
    high: Array
    middle: Array  # a point among the bulk of the rows in every feature, whatever the outliers
    scale: Array  # the bandwidths
    precision: Array  # the input's machine epsilon

    def scaled(self, points: Array) -> Array:
        """Return coordinates for ranking by distance. Fits subtract a nearer origin instead."""
        return in_bandwidths(points, self.middle, self.scale)

    def farthest(self, origin: Array) -> Array:
        """Return the largest offset of any row from `origin`, in each feature's bandwidths."""
        return _farthest(origin, self.low, self.high, self.scale)


class SlidingWindow(NamedTuple):
    """All sets of `size` consecutive rows along one sorted feature."""

    size: int
    x: Array  # sorted, with tied rows repeated
    midpoints: Array  # of x[i] and x[i + size]: past it, row i + size is nearer than row i


class Geometry:
    """The distinct training points X (features, rows), and how often each occurs (None: once)."""

    def __init__(self, X: Array, counts: Array | None, host_frame: CoordinateFrame) -> None:
        self.X, self.counts, self.host_frame = X, counts, host_frame
        self.frame = move(host_frame, device_of(X))
        self._sliding_window: SlidingWindow | None = None

    @classmethod
    def of(cls, rows: UniquePoints, host_frame: CoordinateFrame) -> "Geometry":
        """Build it with the frame's bandwidths limited to `MAX_BANDWIDTH`."""
        xp, scale, extent = HOST.xp, host_frame.scale, host_frame.high - host_frame.low
        scale = xp.where(extent > 0, xp.minimum(scale, MAX_BANDWIDTH * extent), scale)
        return cls(rows.points, rows.counts, replace(host_frame, scale=scale))

    def sliding_window(self, size: int) -> SlidingWindow:
        """Return the windows of `size` rows, for a single feature. The last result is cached."""
        window = self._sliding_window
        if window is None or window.size != size:
            device, x = device_of(self.X), self.X[0, :]
            if self.counts is not None:
                ends = device.xp.cumulative_sum(self.counts)
                rows = device.xp.searchsorted(ends, device.arange(int(ends[-1])), side="right")
                x = device.xp.take(x, rows)
            halves = x / 2
            window = SlidingWindow(size, x, halves[: x.shape[0] - size] + halves[size:])
            self._sliding_window = window
        return window

    @functools.cached_property
    def neighbour_search(self) -> Any:
        return ops.neighbour_search(self.frame.scaled(self.X))

    @functools.cached_property
    def sparse(self) -> Any:
        """The points in a sparse form, or None unless they are mostly zeros."""
        return ops.sparse_points(self.X)
