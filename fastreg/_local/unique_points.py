"""Find equal points by sorting, so that tied rows are merged and tied queries answered once."""

from .._backend import Array, device_of, ops
from .._backend.arrays import ratio
from .._backend.portable.grouping import run_lengths, run_starts


class UniquePoints:
    """The distinct columns of an array (features, n), sorted by the first feature.

    Their order does not depend on the order in which they came.

    Attributes
    ----------
    points : (features, distinct points)
    total : int
        n, the number of original points.
    order : (n,)
        The permutation that sorts the originals, and so puts equal ones next to each other.
    starts : (distinct points,)
        Where each distinct point's originals begin in that order.
    counts : (distinct points,) or None
        How many originals each has. None if no two are equal.
    """

    def __init__(self, points: Array) -> None:
        self.device = device_of(points)
        xp = self.device.xp
        d, self.total = points.shape
        self.order = xp.argsort(points[0, :], stable=False)
        self.starts = run_starts(xp.take(points[0, :], self.order))
        must_break_ties = d > 1 and self.starts.shape[0] < self.total
        if must_break_ties:
            self.order = _order_with_ties(points)
        self.points = xp.take(points, self.order, axis=1)
        if must_break_ties:
            self.starts = run_starts(self.points)
        self.counts: Array | None = None
        if self.starts.shape[0] < self.total:
            self.counts = run_lengths(self.starts, self.total)
            self.points = xp.take(self.points, self.starts, axis=1)

    def sum(self, values: Array) -> Array:
        """Add up values (..., original points) over the originals of each distinct point."""
        values = self.device.xp.take(values, self.order, axis=values.ndim - 1)
        if self.counts is None:
            return values
        if values.ndim == 1:
            return ops.segment_sum(values, self.starts)
        return ops.segment_sum(values.T, self.starts).T

    def representatives(self) -> Array:
        """For each distinct point, the position of one of its originals."""
        return self.order if self.counts is None else self.device.xp.take(self.order, self.starts)

    def labels(self) -> Array:
        """For each original point, the position of its distinct one, as a float."""
        xp = self.device.xp
        positions = xp.astype(self.device.arange(self.points.shape[1]), xp.float64)
        return self.expand(positions[None, :])[0, :]

    def expand(self, values: Array) -> Array:
        """Expand values (rows, distinct points) to a column for each original point."""
        xp = self.device.xp
        if self.counts is not None:
            owner = xp.searchsorted(self.starts, self.device.arange(self.total), side="right") - 1
            values = xp.take(values, owner, axis=1)
        return ops.scatter_(xp.empty_like(values), self.order, values)


def _order_with_ties(points: Array) -> Array:
    """Sort by the first feature, and break its ties by a random projection of all features.

    Equal points have equal projections, and other points hardly ever do. So two sorts bring equal
    points together, however many features there are.
    """
    device = device_of(points)
    xp = device.xp
    low = xp.min(points, axis=1, keepdims=True)
    ranges = xp.max(points, axis=1, keepdims=True) - low
    direction = ratio(device.normal((points.shape[0], 1)), ranges)
    order = xp.argsort(xp.sum((points - low) * direction, axis=0), stable=False)
    return xp.take(order, xp.argsort(xp.take(points[0, :], order), stable=True))
