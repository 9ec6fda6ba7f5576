"""The matrix B of the dual form: BB', B'a and B @ slopes, from passes over the columns of X.

B is X weighted and centred, and is never stored. Subtracting the means would make BB' singular. So
centring is done by a Householder reflection that maps the column of ones onto one row, which is
then dropped: with an intercept, B has n - 1 rows.

If a few columns are far longer than the others, the rows are also rotated as `dominant` describes.
The passes then leave those columns out, and their part is added separately.
"""

import math
from collections.abc import Callable
from typing import Any

from .._backend import HOST, Array, fetch, is_sparse, ops, to_device, to_host
from .._backend.arrays import column_norms
from .._data import ArrayRows, Block, reduce_pieces
from . import dominant
from .accuracy.significance import Residuals
from .equation import FEW_COLUMNS, Products
from .statistics import ARITHMETIC_NOISE, Measurements, dense_height, gram_block_rows

MEDIAN_SAMPLE = 1 << 14  # features that a median is taken from; sorting more would hold up a GPU
MIN_BLOCK_COLUMNS = 256  # with fewer, adding up the blocks' results costs as much as making them


class DualEquation:
    """The `Equation` of B', whose terms are the rows of B and whose `matrix` is BB'.

    It has no targets of its own, so `Xty` and `yty` are empty. `y` holds the problem's targets,
    weighted and centred like B.
    """

    design_effect = 1.0

    def __init__(self, measured: Measurements) -> None:
        self.measured, self.problem = measured, measured.problem
        rows, preprocessor = self.problem.rows, self.problem.preprocessor
        assert isinstance(rows, ArrayRows)
        self.device, self.xp = self.problem.device, self.problem.device.xp
        units = preprocessor.units
        self.unit = None if units is None else float(units.x[0])  # wide data has one for all
        self._columns, self._subtract = rows.columns(), preprocessor.subtract

        w = self.device.ones(rows.n_rows) if rows.w is None else to_device(rows.w, self.device)
        # The reflection maps √w onto the heaviest row, the pivot.
        self._pivot = 0 if rows.w is None else int(self.xp.argmax(w))
        self.root_w = self.xp.sqrt(w if units is None or rows.w is None else w / units.w)[:, None]
        self._householder = self.root_w / math.sqrt(measured.weight)
        self._householder[self._pivot, :] += 1

        self.dominant: dominant.Dominant | None = None
        n_intercept = self.problem.n_intercept
        squares, noise = fetch(measured.squares[n_intercept:], measured.noise[n_intercept:])
        if indices := dominant.find(squares, noise, rows.n_rows):
            self.dominant = dominant.separate(self.problem, self._columns, indices, self.centre)
            noise = noise * (to_host(self.dominant.places) == 0)

        Y = ops.as_float64(to_device(rows.Y, self.device))
        self.y = self.centre((Y if units is None else Y / units.y) - preprocessor.y_shift)
        self._measure(_rounding_of_all_features(noise[noise > 0]))
        if self.dominant is not None:
            self._add_dominant_columns(self.dominant)
        self.Xty, self.yty = self.matrix[:, :0], self.norms[:0]
        # Any further direction fits one more row exactly, so y is no evidence for it.
        self.arithmetic_noise = self.noise

    def residuals(self, rss: Array, rank: int) -> Residuals:
        return Residuals(to_host(rss), 0)

    # Centring.

    def centre(self, M: Array) -> Array:
        """Apply to the n rows of M the map that turns X into B: weight, centre and rotate."""
        M = self.root_w * M
        M = self._without_pivot(self._reflect(M)) if self.problem.n_intercept else M
        return M if self.dominant is None else self.dominant.rotation.T @ M

    def centre_transposed(self, V: Array) -> Array:
        """Apply the transpose of that map, so that B'V = X' @ centre_transposed(V)."""
        V = V if self.dominant is None else self.dominant.rotation @ V
        if self.problem.n_intercept:  # put a row of zeros back at the pivot
            zeros = self.device.zeros((1, V.shape[1]))
            V = self._reflect(self.xp.concat([V[: self._pivot, :], zeros, V[self._pivot :, :]]))
        return self.root_w * V

    def _reflect(self, M: Array) -> Array:
        v = self._householder
        return M - v @ (v.T @ M / v[self._pivot, 0])

    def _without_pivot(self, M: Array) -> Array:
        return self.xp.concat([M[: self._pivot, ...], M[self._pivot + 1 :, ...]])

    # Products with B, one pass each.

    def _measure(self, feature_noise: float) -> None:
        """Set `matrix` = BB', the `norms` of B's rows and their `noise`, from the other columns."""
        problem, xp, n = self.problem, self.xp, self.root_w.shape[0]
        # Centring removes any shift. Subtracting it first only saves digits.
        subtract = problem.preprocessor.is_shifted
        (XXt,) = self._reduce_others(
            lambda block: (ops.self_product(self._load_others(block, subtract).T),),
            min_rows=gram_block_rows(n, least=MIN_BLOCK_COLUMNS),
            result_size=n * n,
        )
        self.matrix = self.centre(self.centre(XXt).T)
        lengths = xp.sqrt(xp.linalg.diagonal(XXt)) * self.root_w[:, 0]
        share = self.root_w[:, 0] / math.sqrt(self.measured.weight)
        if problem.n_intercept:  # centring mixes some of every row into each
            lengths = self._without_pivot(lengths + share * (share @ lengths))
            share = self._without_pivot(share)
        self.norms = lengths
        self.noise = ARITHMETIC_NOISE * lengths + feature_noise * share

    def _add_dominant_columns(self, columns: dominant.Dominant) -> None:
        """Rotate the norms and the noise, and add the dominant columns to the leading corner."""
        xp, top = self.xp, columns.top
        mixing = columns.rotation.T**2
        self.norms = xp.sqrt(mixing @ self.norms**2)
        self.noise = xp.sqrt(mixing @ self.noise**2)
        r, lengths = top.shape[0], column_norms(top.T)
        self.matrix[:r, :r] += top @ top.T
        self.norms[:r] += lengths
        self.noise[:r] += ARITHMETIC_NOISE * lengths

    def transposed_times(self, a: Array) -> Array:
        """Return B'a, of shape (d, k)."""
        slopes = self._columns_as_rows().map(
            lambda block, a: ops.transposed_times(self._load(block, self._subtract), a),
            self.centre_transposed(a),
        )
        slopes = to_device(slopes, self.device)
        if self.dominant is None:
            return slopes
        xp, top = self.xp, self.dominant.top
        padded = xp.concat([self.device.zeros((1, a.shape[1])), top.T @ a[: top.shape[0], :]])
        of_dominant = xp.take(padded, self.dominant.places, axis=0)
        return xp.where(self.dominant.others > 0, slopes, of_dominant)

    def times(self, slopes: Array) -> Array:
        """Return B @ slopes."""
        others = slopes if self.dominant is None else slopes * self.dominant.others
        (fitted,) = self._columns_as_rows(others).reduce(
            lambda block: (self._load(block, self._subtract) @ block.Y,), to=self.device
        )
        fitted = self.centre(fitted)
        if self.dominant is not None:
            top = self.dominant.top
            fitted[: top.shape[0], :] += top @ self.xp.take(slopes, self.dominant.indices, axis=0)
        return fitted

    def products(self, V: Array, k: int = 0) -> Products:
        """Return BP and P'P for P = B'V. There are no targets, so k is 0."""

        def on_piece(piece: Block, a: Array) -> tuple[Array, Array]:
            X = self._load_others(piece, self._subtract)
            P = ops.transposed_times(X, a)
            return X @ P, P.T @ P

        if not V.shape[1]:
            return Products(V, V[:0, :], self.yty)
        XP, PtP = self._reduce_others(
            lambda block, a: reduce_pieces(on_piece, block, dense_height(block), a),
            self.centre_transposed(V),
            min_rows=MIN_BLOCK_COLUMNS,
            result_size=V.shape[0] * V.shape[1] if V.shape[1] > FEW_COLUMNS else 0,
        )
        BP = self.centre(XP)
        if self.dominant is not None:
            top = self.dominant.top
            P = top.T @ V[: top.shape[0], :]
            BP[: top.shape[0], :] += top @ P
            PtP = PtP + P.T @ P
        return Products(BP, PtP, self.yty)

    # Reading X by blocks of columns.

    def _columns_as_rows(self, by_feature: Array | None = None) -> ArrayRows:
        """Return X' as a source of rows, so that a pass cuts it into blocks of features.

        A block's `w` holds the shifts of its features, and its `Y` their rows of `by_feature`.
        """
        shift, device = self.problem.preprocessor.shift, self.problem.rows.device
        Y = self.device.zeros((shift.shape[0], 0)) if by_feature is None else by_feature
        return ArrayRows(self._columns, to_device(Y, device), to_device(shift, device), device)

    def _load(self, block: Block, subtract: bool) -> Array:
        """Return the block's columns of X, in the problem's unit, less their shifts if asked."""
        X = ops.as_csr(block.X.T) if is_sparse(block.X) else ops.as_float64(block.X.T)
        X = X if self.unit is None else X / self.unit
        return ops.subtract_row(X, block.w) if subtract else X

    def _reduce_others(
        self, function: Callable[..., tuple[Array, ...]], *arguments: Any, **options: Any
    ) -> tuple[Array, ...]:
        """Take a pass in which `function` may call `_load_others` on its block."""
        rows = self._columns_as_rows(None if self.dominant is None else self.dominant.others)
        return rows.reduce(function, *arguments, to=self.device, **options)

    def _load_others(self, block: Block, subtract: bool) -> Array:
        """Return the block's columns as `_load` does, but with zeros for the dominant ones."""
        X = self._load(block, subtract)
        return X if self.dominant is None else ops.scale_columns(X, block.Y[:, 0])


def _rounding_of_all_features(noise: Array) -> float:
    """Estimate the length of the rounding in all of X, from each feature's `noise` on the host.

    Each feature is rounded on its own scale, so the median stands for them all: √count · median.
    """
    count = noise.shape[0]
    sample = HOST.xp.sort(noise[:: 1 + count // MEDIAN_SAMPLE])
    return float(sample[sample.shape[0] // 2]) * math.sqrt(count) if count else 0.0
