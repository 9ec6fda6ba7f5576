"""The residual r = y - X @ coef and X'r in double-double arithmetic, which has about 32 digits.

A number is the exact sum of two float64 numbers. The error-free sum is Knuth's TwoSum, and the
error-free product is Dekker's (1971). Long sums extract the leading bits of their terms, after
Rump, Ogita and Oishi (2008).

Nothing here may be `@fused`: a compiler could merge a product with a sum, and change its rounding.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from ..._backend import Array, device_of, is_sparse, namespace, ops
from ..._data import Block, reduce_pieces, thread_memory
from ..equation import NormalEquation
from ..preprocessing import Preprocessor

SPLITTER = 2.0**27 + 1  # Veltkamp's constant, which splits a float64 into halves of 26 bits
GRID_MARGIN = 4  # a grid this many times the sum of |terms| leaves room for every partial sum
COPIES = 8  # the temporaries that a piece of X needs, each of its own size
MIN_PIECE_ROWS = 16  # with fewer, merging the pieces' sums would cost as much as making them


class Pair(NamedTuple):
    """The array high + low."""

    high: Array
    low: Array

    def at(self, index: Any) -> "Pair":
        return Pair(self.high[index], self.low[index])


def two_sum(a: Array, b: Array) -> Pair:
    """Return a + b, rounded, with its exact rounding error."""
    total = a + b
    from_b = total - a
    return Pair(total, (a - (total - from_b)) + (b - from_b))


def plus(a: Pair, b: Pair) -> Pair:
    high, low = two_sum(a.high, b.high)
    return two_sum(high, low + a.low + b.low)


def _split(a: Array) -> Pair:
    """Split a into two halves that are short enough to multiply without rounding."""
    scaled = SPLITTER * a
    high = scaled - (scaled - a)
    return Pair(high, a - high)


def _times(a: Array, b: Pair, a_halves: Pair | None = None) -> Pair:
    """Return a · b. `a_halves` is `_split(a)`, if the caller has it."""
    a1, a2 = a_halves or _split(a)
    b1, b2 = _split(b.high)
    product = a * b.high
    return Pair(product, (((a1 * b1 - product) + a1 * b2) + a2 * b1) + a2 * b2 + a * b.low)


def _sum_on_grid(terms: Pair, grid: Array, add_up: Callable[[Array], Array]) -> Pair:
    """Return add_up(terms). Rounded to the last bit of `grid`, the terms add up exactly."""
    leading = (grid + terms.high) - grid
    return two_sum(add_up(leading), add_up((terms.high - leading) + terms.low))


def _sum(terms: Pair) -> Pair:
    xp = namespace(terms.high)
    return _sum_on_grid(terms, GRID_MARGIN * xp.sum(xp.abs(terms.high)), xp.sum)


class _DenseTerms:
    """The matrix [1, X] for a dense X, with its products with a double-double vector."""

    def __init__(self, X: Array) -> None:
        self.device = device_of(X)
        transposed = self.device.ones((1 + X.shape[1], X.shape[0]))
        transposed[1:, :] = ops.as_float64(X).T
        self.parts = transposed, *_split(transposed), abs(transposed)

    def _product(self, v: Pair, A: Array, A1: Array, A2: Array, abs_A: Array) -> Pair:
        """Return A @ v, for A with the halves A1 and A2.

        As in `_sum_on_grid`, the products' `leading` bits add up exactly. Products of halves are
        exact, and give the `rest`. That is below the grid's last bit, so float64 may round it.
        """
        (v1, v2), ones = _split(v.high), self.device.ones(A.shape[1])
        grid = GRID_MARGIN * ops.times(abs_A, abs(v.high))[:, None]
        leading = A * v.high
        leading += grid
        leading -= grid
        rest = A1 * v1
        rest -= leading
        rest += A1 * v2
        rest += A2 * v1
        low = ops.times(rest, ones) + ops.times(A2, v2) + ops.times(A, v.low)
        return two_sum(ops.times(leading, ones), low)

    def times(self, v: Pair) -> Pair:
        return self._product(v, *(part.T for part in self.parts))

    def transposed_times(self, r: Pair) -> Pair:
        return self._product(r, *self.parts)


class _SparseTerms:
    """The matrix [1, X] for an X in CSR format. The products read only its stored entries."""

    def __init__(self, X: Array) -> None:
        self.X = X
        self.device = device_of(X)
        self.halves = _split(X.data)
        positions = self.device.arange(X.data.shape[0])
        self.row_of_entry = self.device.xp.searchsorted(X.indptr, positions, side="right") - 1

    def _product(self, v: Pair, transposed: bool) -> Pair:
        """Return X @ v, or X' @ v."""
        X = self.X
        ones = self.device.ones(X.shape[0 if transposed else 1])
        index_in_v = self.row_of_entry if transposed else X.indices
        index_in_result = X.indices if transposed else self.row_of_entry

        def add_up(entries: Array) -> Array:
            M = ops.with_entries(X, entries)
            return (M.T if transposed else M) @ ones

        terms = _times(X.data, v.at(index_in_v), self.halves)
        return _sum_on_grid(terms, GRID_MARGIN * add_up(abs(terms.high))[index_in_result], add_up)

    def times(self, v: Pair) -> Pair:
        return plus(self._product(v.at(slice(1, None)), transposed=False), v.at(0))

    def transposed_times(self, r: Pair) -> Pair:
        xp, total, Xtr = self.device.xp, _sum(r), self._product(r, transposed=True)
        return Pair(xp.concat([total.high[None], Xtr.high]), xp.concat([total.low[None], Xtr.low]))


class _ResidualSums(NamedTuple):
    """Sums over some rows, for the residuals r = Y - [1, X] @ coef."""

    Xtr: Pair  # (1 + d, k): [1, X]' W r
    rtr: Array  # (k,): the sum of w r²


def _merge(a: _ResidualSums, b: _ResidualSums) -> _ResidualSums:
    return _ResidualSums(plus(a.Xtr, b.Xtr), a.rtr + b.rtr)


def _sums_of_piece(piece: Block, preprocessor: Preprocessor, coef: Pair) -> _ResidualSums:
    X, Y, w = preprocessor.in_units(piece)
    xp, Y = namespace(Y), ops.as_float64(Y)
    terms = _SparseTerms(ops.as_csr(X)) if is_sparse(X) else _DenseTerms(X)
    by_target = []
    for j in range(Y.shape[1]):
        fitted = terms.times(Pair(coef.high[:, j], coef.low[:, j]))
        r = plus(Pair(Y[:, j], 0.0), Pair(-fitted.high, -fitted.low))
        wr = r if w is None else _times(w, r)
        by_target.append((*terms.transposed_times(wr), r.high @ wr.high))
    high, low, rtr = (xp.stack(part, axis=-1) for part in zip(*by_target, strict=True))
    return _ResidualSums(Pair(high, low), rtr)


def _sums_of_block(block: Block, preprocessor: Preprocessor, coef: Pair) -> _ResidualSums:
    """Work in small pieces, since each entry of X needs several temporaries."""
    device, (n, d) = device_of(block.Y), block.X.shape
    width = block.X.nnz // n if is_sparse(block.X) else d
    entries = thread_memory.affordable_entries(device, device.tuning.double_double_entries, COPIES)
    height = max(MIN_PIECE_ROWS, entries // (width + 1))
    return reduce_pieces(_sums_of_piece, block, height, preprocessor, coef, merge=_merge)


def residual_products(equation: NormalEquation, coef: Pair, penalty: Array) -> tuple[Array, Array]:
    """Return X'r - α · slopes for the shifted terms, and r'r + α · |slopes|², rounded to float64.

    `coef` is (1 + d, k), for the unshifted [1, X]. `penalty` is (d, 1): α for each slope. It takes
    one pass.
    """
    problem = equation.problem
    (high, low), rtr = problem.reduce(_sums_of_block, coef, merge=_merge)
    # (X - shift)'r = X'r - shift · 1'r
    shift_part = _times(-problem.preprocessor.shift[:, None], Pair(high[0, :], low[0, :]))
    Xtr = plus(Pair(high[1:, :], low[1:, :]), shift_part)
    if equation.alpha:
        slopes = Pair(coef.high[1:, :], coef.low[1:, :])
        Xtr = plus(Xtr, _times(-penalty, slopes))
        rtr = rtr + ops.column_dots(slopes.high, penalty * slopes.high)
    return equation.device.xp.concat([high[: problem.n_intercept, :], Xtr.high]), rtr
