"""A checksum that tells whether two passes read the same rows, in any order and any batches.

A random projection turns each row's features into one number t, and its targets into one number s.
The fingerprint is the weighted 3 × 3 Gram matrix of [1, t, s].
"""

import operator
from typing import NamedTuple

import numpy as np

from .._backend import HOST, Array, device_of, ops
from .array import ArrayRows
from .rows import Block

TOLERANCE = 1e-8  # relative: far above the rounding of reordered sums, and below a row's share


class Projection(NamedTuple):
    """t = x · features and s = (y - y_shift) · targets. Weights are divided by `weight_unit`."""

    features: Array
    targets: Array
    y_shift: Array
    weight_unit: float

    @classmethod
    def for_sample(cls, sample: Block) -> "Projection":
        """Return a projection that is scaled to this sample, which is on the host."""
        X, Y, w = sample
        if w is not None and w.any():
            X, Y = (ops.take_rows(A, np.flatnonzero(w)) for A in (X, Y))
        Y = ops.as_float64(Y)
        unit = 1.0 if w is None else float(w.max()) or 1.0
        return cls(_direction(X, seed=0), _direction(Y - Y[0], seed=1), Y[0], unit)


def _direction(A: Array, seed: int) -> Array:
    """Return a random vector, scaled so that each column of A contributes about equally."""
    sizes = ops.largest_in_columns(A)
    return HOST.normal(A.shape[1], seed) / np.where(sizes > 0, sizes, 1.0)


def _sums(block: Block, projection: Projection) -> Array:
    device = device_of(block.Y)
    t = ops.times(block.X, projection.features)
    s = ops.times(ops.subtract_row(block.Y, projection.y_shift), projection.targets)
    A = device.xp.stack([device.ones(t.shape[0]), t, s])
    if block.w is not None:
        A *= device.xp.sqrt(block.w / projection.weight_unit)
    return A @ A.T


def fingerprint(part: ArrayRows, projection: Projection) -> Array:
    """Return the part's term of the fingerprint, computed and left where the part lives."""
    unmoved = ArrayRows(part.X, part.Y, part.w)
    with unmoved.device.active():
        return unmoved.reduce(_sums, projection, merge=operator.add, to=unmoved.device)


def fingerprints_differ(first: np.ndarray, later: np.ndarray) -> bool:
    """Whether two passes read different rows. If the first is not finite, nothing is known."""
    lengths = np.sqrt(first.diagonal())
    is_close = np.abs(later - first) <= TOLERANCE * np.outer(lengths, lengths)
    return bool(np.isfinite(first).all() and not is_close.all())
