"""A sparse grid, whose cells are found by integer keys."""

from dataclasses import dataclass
from typing import Any

from ...._backend import Array, device_of, fused
from ...._backend.arrays import floor_power_of_two
from ...._backend.portable.grouping import run_starts

WIDTH_STEPS = 16  # a width is a multiple of one over this of a power of two, so it has few bits
KEY_BITS, AXIS_BITS = 60, 40  # the most that all axes take together, and that one takes
MAX_EXACT_CELL = 2.0**44  # farther from zero, a cell's index times its width may be rounded


@fused
def _cells(xp: Any, points: Array, width: Array, middle: Array, limit: float) -> Array:
    """Return each point's cell along each axis, counted from the middle one and clipped."""
    return xp.minimum(xp.maximum(xp.floor(points / width) - middle, -limit), limit)


@fused
def within(xp: Any, points: Array, width: Array) -> Array:
    """Return each point's place in its cell, from -1 to 1."""
    return (points - (xp.floor(points / width) + 0.5) * width) * (2 / width)


@dataclass(frozen=True)
class Grid:
    """Cells of a width with few bits, so that a point's place within its cell is exact."""

    width: Array  # (features, 1)
    middle: Array  # (features, 1): the cell that keys count from

    @classmethod
    def about(cls, point: Array, width: Array) -> "Grid":
        """Lay a grid around the point, with cells of about this width."""
        xp = device_of(width).xp
        step = floor_power_of_two(width) / WIDTH_STEPS
        width = xp.floor(width / step) * step
        return cls(width, xp.floor(point / width))

    @property
    def span(self) -> int:
        """The indices that a key has for each axis. Points use only the middle half of them."""
        return 1 << min(AXIS_BITS, KEY_BITS // self.width.shape[0])

    def stride(self, axis: int) -> int:
        """Return the difference between the keys of two neighbours along this axis."""
        return self.span ** (self.width.shape[0] - 1 - axis)

    def keys(self, points: Array) -> Array:
        """Return the key of each point's cell. Far points are clipped to the outermost cells."""
        xp, limit = device_of(points).xp, self.span // 4
        cells = _cells(points, self.width, self.middle, float(limit))
        cells = xp.astype(cells, xp.int64) + 2 * limit
        keys = cells[0, :]
        for axis in range(1, cells.shape[0]):
            keys = keys * self.span + cells[axis, :]
        return keys

    def is_inside(self, points: Array, margin: int) -> Array:
        """Whether each coordinate is in an exact cell, `margin` cells from the outermost ones."""
        xp, limit = device_of(points).xp, float(self.span // 4)
        is_clear = xp.abs(_cells(points, self.width, self.middle, limit)) < limit - margin
        return is_clear & (xp.abs(self.middle) < MAX_EXACT_CELL)


def lookup(keys: Array, wanted: Array) -> Array:
    """Return the position of each wanted key among sorted keys, or len(keys) if it is absent."""
    xp, n = device_of(keys).xp, keys.shape[0]
    flat = xp.reshape(wanted, (-1,))
    found = xp.minimum(xp.searchsorted(keys, flat), n - 1)
    return xp.reshape(xp.where(xp.take(keys, found) == flat, found, n), wanted.shape)


def routes(grid: Grid, sources: Array, targets: Array, radius: int) -> list[Array]:
    """Plan a convolution from source cells to target cells, given their keys, one axis at a time.

    For each axis, return an array (output cells, offsets) with the position of the input cell at
    each offset -radius..radius, as `lookup` gives it. One axis's outputs are the next one's inputs.
    """
    device, d = device_of(sources), grid.width.shape[0]
    xp, offsets = device.xp, device.arange(2 * radius + 1) - radius
    outputs = [targets]
    for axis in range(d - 1, 0, -1):
        wanted = xp.sort(xp.reshape(outputs[0][:, None] + offsets * grid.stride(axis), (-1,)))
        outputs.insert(0, xp.take(wanted, run_starts(wanted)))
    plan = []
    for axis, keys in enumerate(outputs):
        route = lookup(sources, keys[:, None] + offsets * grid.stride(axis))
        if axis < d - 1:  # drop the intermediate cells that get no input, but keep at least one
            kept = xp.any(route < sources.shape[0], axis=1) | (device.arange(keys.shape[0]) == 0)
            route, keys = route[kept], keys[kept]
        plan.append(route)
        sources = keys
    return plan
