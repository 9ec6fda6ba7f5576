"""Separates the *dominant* columns of wide data: those that are far longer than the others.

Each entry of XX' is a sum along rows, in which such columns would swamp the others. So they are
factorised apart, as a tall problem. A rotation of the rows then confines them to the first few
rows, with exact zeros below. They thus enter only a corner of the dual form's matrix, and Cholesky
factorisation is not harmed by the scale of that corner.
"""

from collections.abc import Callable
from typing import NamedTuple

from .._backend import HOST, Array, move, ops, to_device, to_host
from .._backend.arrays import column_norms
from .._data import ArrayRows
from . import coordinates
from .accuracy.error_bounds import QR_LIKE_INFLATION
from .accuracy.rank_revealing import factorize
from .equation import NormalEquation
from .problem import LeastSquaresProblem
from .statistics import ARITHMETIC_NOISE, measure_gram

MAX_LENGTH_RATIO = 1e6  # up to this ratio, refinement in the dual form regains all digits
CHEAP_COLUMNS = 512  # this many columns cost little to factorise, even if the rows are fewer


class Dominant(NamedTuple):
    """The h dominant columns H, weighted and centred, as rotation.T @ H = [top; 0]."""

    indices: Array  # (h,): their positions in X
    places: Array  # (d,): 1 + a feature's position in `indices`, or 0 if it is not dominant
    others: Array  # (d, 1): 0.0 for a dominant feature, and 1.0 for any other
    rotation: Array  # an orthogonal matrix
    top: Array  # (rank of H, h), with its longest rows first


def find(squares: Array, noise: Array, n_rows: int) -> list[int]:
    """Return the dominant columns, from each column's sum of squares and noise on the host."""
    xp = HOST.xp
    nonzero = squares[squares > noise * noise]
    count = nonzero.shape[0]
    if not count or nonzero.max() <= MAX_LENGTH_RATIO**2 * nonzero.min():
        return []
    # Compare with the shortest column that the fit may need. The longest n_rows columns can fit any
    # y, unless they depend on each other. In case they do, go further down, as far as the lower
    # quartile, while that is cheap.
    position = min(count - n_rows, max(count - CHEAP_COLUMNS, count // 4))
    reference = xp.sort(nonzero)[max(0, position)]
    return xp.nonzero(squares > MAX_LENGTH_RATIO**2 * reference)[0].tolist()


def separate(
    problem: LeastSquaresProblem,
    columns: Array,
    indices: list[int],
    centre: Callable[[Array], Array],
) -> Dominant:
    """Factorise the columns of X at `indices`, and find the rotation that confines them.

    `columns` is X'. `centre` weights and centres the rows of its argument, as the dual form does.
    """
    xp = HOST.xp
    U, coefficients = _orthonormal_basis(problem, _rows_of_columns(problem, columns, indices))
    U = to_host(centre(to_device(U, problem.device)))

    # Householder QR keeps the digits of small rows only if the large rows come first.
    order = xp.argsort(-xp.sum(xp.abs(U), axis=1))
    Q, R = xp.linalg.qr(U[order], mode="complete")
    places = xp.zeros(problem.rows.n_features, dtype=xp.int64)
    places[indices] = 1 + HOST.arange(len(indices))
    separated = Dominant(
        indices=HOST.indices(indices),
        places=places,
        others=1.0 * (places == 0)[:, None],
        rotation=Q[xp.argsort(order)],
        top=R[: U.shape[1], :] @ coefficients,
    )
    return move(separated, problem.device)


def _rows_of_columns(problem: LeastSquaresProblem, columns: Array, indices: list[int]) -> ArrayRows:
    """Return the problem's rows with only the columns at `indices`, dense and on the host."""
    rows = problem.rows
    assert isinstance(rows, ArrayRows)
    slices = (ops.dense(ops.slice_rows(columns, slice(j, j + 1))) for j in indices)
    H = HOST.xp.concat([to_host(ops.as_float64(column)) for column in slices]).T
    precision = rows.precision
    precision = precision if isinstance(precision, float) else [precision[j] for j in indices]
    return ArrayRows(H, *move((rows.Y, rows.w), HOST), precision=precision)


def _orthonormal_basis(wide: LeastSquaresProblem, rows: ArrayRows) -> tuple[Array, Array]:
    """Return U and C for which the centred columns of `rows` are U @ C, in the units of `wide`.

    The columns of U are orthonormal once its rows are weighted.
    """
    n_intercept = wide.n_intercept
    measured = measure_gram(LeastSquaresProblem.of(rows, bool(n_intercept)), 0.0)
    tall = measured.problem
    factor = factorize(NormalEquation(measured, 0.0), QR_LIKE_INFLATION)

    wide_units, tall_units = move(wide.term_units(), HOST), tall.term_units()
    to_wide_units = tall_units.x / wide_units.x[-1] * tall_units.root_w / wide_units.root_w
    Q, R = _pivoted_qr(factor.root * to_wide_units, n_intercept)
    basis = tall.with_intercept_row(factor.basis @ Q[:, n_intercept:])
    U, _ = coordinates.combine(rows.whole(), tall.preprocessor, basis, 0)
    return U * (wide_units.root_w / tall_units.root_w), R[n_intercept:, n_intercept:]


def _pivoted_qr(M: Array, n_intercept: int) -> tuple[Array, Array]:
    """Return M = Q @ R, by Householder QR with column pivoting (Businger and Golub, 1965).

    The first pivot is the column of ones, if there is one. The columns of R stay in M's order. What
    remains of a column is set to zero once it is within that column's rounding, or it could be
    chosen before a shorter column that is real.
    """
    xp, (r, p) = HOST.xp, M.shape
    noise = ARITHMETIC_NOISE * column_norms(M)
    M = xp.concat([M, HOST.eye(r)], axis=1)  # the reflections turn the identity into Q'
    for i in range(r):
        lengths = column_norms(M[i:, :p])
        M[i:, :p] *= lengths > noise
        j = 0 if i < n_intercept else int(xp.argmax(lengths * (lengths > noise)))
        if lengths[j] <= noise[j]:
            return M[:i, p:].T, M[:i, :p]
        v = M[i:, j] / lengths[j]
        v[0] += 1.0 if v[0] > 0 else -1.0
        M[i:, :] -= v[:, None] * (v @ M[i:, :] / abs(v[0]))
        noise = xp.hypot(noise, abs(M[i, :p] / lengths[j]) * noise[j])  # the pivot's is passed on
    return M[:, p:].T, M[:, :p]
