"""The normal equation of a measured problem, for one penalty: (X'X + αI) coef = X'y."""

from functools import cached_property
from typing import NamedTuple, Protocol

from .._backend import Array, Device, ops, to_host
from .._backend.arrays import plus_diagonal
from .._data import Block, reduce_pieces
from .accuracy import significance
from .preprocessing import Preprocessor
from .statistics import BLOCK_ROWS_PER_COLUMN, Measurements, dense_height, measure_weights

FEW_COLUMNS = 32  # a dense P with more columns would outgrow the sparse block that it comes from
ENOUGH_BLOCK_ROWS = 1024  # a pass asks for no taller blocks, however wide P is, to bound memory


class Products(NamedTuple):
    """The products of P = X @ V + [0, y], whose m + k columns end with those of the k targets.

    Where V ends with -coef, P ends with the residuals. X includes the rows √α·I of any penalty.
    """

    XtP: Array  # (p, m + k)
    PtP: Array  # (m, m + k): the first m rows of P'P
    squares: Array  # (k,): the last k entries of its diagonal


class Equation(Protocol):
    """What a factorisation needs: a `NormalEquation`, or its transpose for the dual form."""

    device: Device
    Xty: Array
    yty: Array
    norms: Array  # (p,): each term's length, which the rounding of `matrix` is relative to
    noise: Array  # (p,): how much of that length may be rounding, in the input or in our sums

    @property
    def arithmetic_noise(self) -> Array:
        """The part of `noise` that our own float64 sums cause."""

    @property
    def matrix(self) -> Array:
        """X'X + αI."""

    @property
    def design_effect(self) -> float:
        """The factor by which unequal weights may inflate an F statistic."""

    def residuals(self, rss: Array, rank: int) -> significance.Residuals:
        """Return the rss and degrees of freedom of the data, for a solution of this rank."""

    def products(self, V: Array, k: int = 0) -> Products:
        """Measure the `Products` of X @ V in one pass, with y added to its last k columns."""


class NormalEquation:
    """The `Equation` (X'X + αI) coef = X'y. The same measurements serve for any alpha."""

    def __init__(self, measured: Measurements, alpha: float) -> None:
        self.measured, self.problem, self.alpha = measured, measured.problem, alpha
        self.Xty, self.yty, self.noise = measured.Xty, measured.yty, measured.noise
        self.device = measured.problem.device
        self.penalties: Array = None  # (p,): α for each slope and 0 for the intercept, if α > 0
        squares = measured.squares
        if alpha:
            self.penalties = self.device.zeros(squares.shape[0])
            self.penalties[self.problem.n_intercept :] = self.problem.penalty(alpha)
            squares = squares + self.penalties
        self.norms = self.device.xp.sqrt(squares)

    @property
    def arithmetic_noise(self) -> Array:
        return self.measured.arithmetic_noise

    @cached_property
    def design_effect(self) -> float:
        """Kish's design effect. With weights, the first use takes a pass."""
        return significance.design_effect(self.measured.n_rows, *measure_weights(self.measured))

    def residuals(self, rss: Array, rank: int) -> significance.Residuals:
        return significance.Residuals(to_host(rss), self.measured.n_rows - rank)

    @property
    def matrix(self) -> Array:
        XtX = self.measured.XtX
        return plus_diagonal(XtX, self.penalties) if self.alpha else XtX

    def products(self, V: Array, k: int = 0) -> Products:
        problem, m = self.problem, V.shape[1] - k
        full = problem.with_intercept_row(V)
        total, XtP, PtP, squares = problem.reduce(
            _block_products,
            full,
            problem.preprocessor.offsets(full),
            k,
            min_rows=min(BLOCK_ROWS_PER_COLUMN * V.shape[1], ENOUGH_BLOCK_ROWS),
            result_size=V.shape[0] * V.shape[1] if V.shape[1] > FEW_COLUMNS else 0,
        )
        XtP = problem.preprocessor.term_products(total, XtP)[1 - problem.n_intercept :, :]
        if not self.alpha:
            return Products(XtP, PtP, squares)
        penalised = self.penalties[:, None] * V
        PtP = PtP + V[:, :m].T @ penalised if m else PtP
        return Products(XtP + penalised, PtP, squares + ops.column_dots(V[:, m:], penalised[:, m:]))


def _block_products(
    block: Block, preprocessor: Preprocessor, V: Array, offsets: Array, k: int
) -> tuple[Array, ...]:
    """Return 1'WP and X'WP for the loaded X, then the `PtP` and `squares` of `Products`."""
    m = V.shape[1] - k

    def on_piece(piece: Block) -> tuple[Array, ...]:
        loaded = preprocessor.load(piece)
        P = preprocessor.combine(loaded, V, k, offsets)
        WP = P if loaded.w is None else P * loaded.w[:, None]
        PtP, squares = P[:, :m].T @ WP, ops.column_dots(P[:, m:], WP[:, m:])
        return ops.column_sums(WP), ops.transposed_times(loaded.X, WP), PtP, squares

    if m > FEW_COLUMNS:
        return reduce_pieces(on_piece, block, dense_height(block))
    return on_piece(block)
