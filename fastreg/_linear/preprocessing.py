"""How rows become the terms A = [1, X - shift] and the targets Y - y_shift.

The shifts are rough means, from a sample. They keep large offsets out of the sums, where they would
cancel. They need not be exact, since the intercept absorbs the remainder.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

from .._backend import HOST, Array, move, namespace, ops
from .._backend.arrays import TINY, floor_power_of_two, ratio
from .._data import ArrayRows, Block, Rows

OUT_OF_RANGE = "The fit leaves the range of float64. Give X, y and the weights units nearer to 1."

# The sample that the shifts are taken from. It need only give a rough mean.
MIN_SAMPLE_ROWS, SAMPLE_ROWS, SAMPLE_ENTRIES = 8, 256, 1 << 17

# Means, in standard deviations, that are small enough to be left in the data.
SMALL_OFFSET = 4  # it costs a Gram matrix about one digit
TINY_OFFSET = 0.5  # bounds their root mean square beyond FEW_FEATURES, since their effects add up
FEW_FEATURES = 64
MILD_OFFSET = 64  # it costs a product with a vector under two digits

# Shifting a sparse column fills it in. That is done only if the mean makes up this share of its sum
# of squares, in which case it is nearly full anyway.
SPARSE_MEAN_SHARE = 0.99
RESTORED_ERROR = 1e-9  # a slope that changes more on its way to the data's units has left the range


class Units(NamedTuple):
    """Powers of two that bring extreme data near 1: for each feature, each target, and w."""

    x: Array
    y: Array
    w: Array

    def divide(self, block: Block) -> Block:
        """Return the block in these units."""
        X, Y, w = block
        X, Y = ops.scale_columns(X, 1 / self.x), ops.scale_columns(Y, 1 / self.y)
        return Block(X, Y, None if w is None else w / self.w)

    def restore(self, slopes: Array) -> Array:
        """Return the slopes in the data's own units, or raise if float64 cannot hold them."""
        unit = self.y / self.x[:, None]
        restored = slopes * unit
        round_trip_error = abs(ratio(restored, unit) - slopes)
        if not namespace(unit).all(round_trip_error < RESTORED_ERROR * (1 + abs(slopes))):
            raise ValueError(OUT_OF_RANGE)
        return restored


@dataclass(frozen=True)
class Preprocessor:
    """The shifts and units that each block gets. It holds no rows, so it can be sent to workers."""

    shift: Array  # (d,)
    y_shift: Array  # (k,)
    units: Units | None = None  # None unless the data's squares would overflow or underflow
    subtract: bool = True  # False: a product with X may apply the shift to its result instead
    is_shifted: bool = True  # False: the shift is zero

    def in_units(self, block: Block) -> Block:
        return block if self.units is None else self.units.divide(block)

    def load(self, block: Block) -> Block:
        """Return the block with X in float64, and with the shift subtracted if `subtract`."""
        X, Y, w = self.in_units(block)
        return Block(ops.subtract_row(X, self.shift) if self.subtract else ops.as_float64(X), Y, w)

    def matrix(self, block: Block) -> Array:
        """Return √w · [A, Y - y_shift] as one dense array."""
        X, Y, w = self.in_units(block)
        return ops.augment(ops.dense(X), Y, w, self.shift, self.y_shift)

    def offsets(self, V: Array) -> Array:
        """Return the row of constants c for which A @ V = (loaded X) @ V[1:] + c."""
        is_in_X = self.subtract or not self.is_shifted
        return V[0, :] if is_in_X else V[0, :] - self.shift @ V[1:, :]

    def combine(self, loaded: Block, V: Array, k: int = 0, offsets: Array = None) -> Array:
        """Return P = A @ V, with the targets added to its last k columns."""
        P = ops.times(loaded.X, V[1:, :])
        P += self.offsets(V) if offsets is None else offsets
        if k:
            P[:, V.shape[1] - k :] += ops.as_float64(loaded.Y) - self.y_shift
        return P

    def term_products(self, total: Array, XtP: Array) -> Array:
        """Return A'WP, from `total` = 1'WP and `XtP` = (loaded X)'WP."""
        if self.is_shifted and not self.subtract:
            XtP = XtP - self.shift[:, None] * total
        return namespace(XtP).concat([total[None, :], XtP])


class SampleMoments(NamedTuple):
    """Each feature's mean and standard deviation in a sample of the rows."""

    mean: Array
    deviation: Array


def choose(
    rows: Rows, fit_intercept: bool, units: Units | None
) -> tuple[Preprocessor, SampleMoments | None]:
    """Choose the preprocessor from a sample, on the host. Only large dense data gets moments."""
    xp, d = HOST.xp, rows.n_features
    if not fit_intercept:
        return _unshifted(d, HOST.zeros(rows.n_targets), units), None
    size = SAMPLE_ROWS
    if not rows.is_sparse:
        size = max(MIN_SAMPLE_ROWS, min(SAMPLE_ROWS, SAMPLE_ENTRIES // d))
    sample = move(rows.sample(size), HOST)
    X, Y, w = sample if units is None else units.divide(sample)
    X, Y = ops.as_float64(X), ops.as_float64(Y)
    share = HOST.ones(Y.shape[0]) / Y.shape[0] if w is None else w / (xp.sum(w) + TINY)
    # Means are taken about the heaviest row, so that a constant column shifts to exact zeros.
    heaviest = 0 if w is None else int(xp.argmax(w))
    y_shift = Y[heaviest, :] + share @ (Y - Y[heaviest, :])

    if rows.is_sparse:
        mean = X.T @ share
        is_far = (mean * mean > SPARSE_MEAN_SHARE * ops.column_squares(X, share)) & (Y.shape[0] > 1)
        shift = xp.where(is_far, ops.dense(X[heaviest : heaviest + 1])[0, :], 0.0)
        is_shifted = bool(xp.any(is_far))
        return Preprocessor(shift, y_shift, units, is_shifted, is_shifted), None

    differences = X - X[heaviest, :]
    offset = share @ differences
    mean = X[heaviest, :] + offset
    if rows.least_rows * d <= rows.device.tuning.always_centred_entries / 4:
        return Preprocessor(mean, y_shift, units), None  # subtracting costs less than deciding
    differences *= differences
    moments = SampleMoments(mean, xp.sqrt(xp.maximum(share @ differences - offset * offset, 0.0)))
    return _for_large_data(rows, moments, y_shift, units), moments


def _unshifted(n_features: int, y_shift: Array, units: Units | None) -> Preprocessor:
    return Preprocessor(HOST.zeros(n_features), y_shift, units, subtract=False, is_shifted=False)


def _for_large_data(
    rows: Rows, moments: SampleMoments, y_shift: Array, units: Units | None
) -> Preprocessor:
    """Save the time of subtracting the means from every block, if they are small enough."""
    xp, d = HOST.xp, rows.n_features
    mean, deviation = moments
    offsets = xp.where(mean == 0, 0.0, xp.abs(mean) / deviation)
    largest = offsets.max()
    are_small = largest <= SMALL_OFFSET and (
        d <= FEW_FEATURES or offsets @ offsets <= d * TINY_OFFSET**2
    )
    # Other sources are sampled from their first part only, which says too little about the rest.
    if isinstance(rows, ArrayRows) and are_small:
        return _unshifted(d, y_shift, units)
    is_large = rows.least_rows * d >= rows.device.tuning.always_centred_entries
    is_mild = is_large and largest <= MILD_OFFSET
    return Preprocessor(mean, y_shift, units, subtract=not is_mild)


def with_rounded_shift(preprocessor: Preprocessor, moments: SampleMoments) -> Preprocessor:
    """Round the means to a few bits, so that float32 products of small integers are exact."""
    xp = namespace(moments.mean)
    step = floor_power_of_two(moments.deviation)
    shift = xp.where(moments.deviation > 0, xp.round(moments.mean / step) * step, moments.mean)
    return replace(preprocessor, shift=shift, is_shifted=bool(xp.any(shift != 0)))
