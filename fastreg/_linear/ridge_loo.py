"""Ridge's exact leave-one-out errors for many alphas, from one singular value decomposition.

If row i is left out of the fit, its error is (Allen, 1974)

    residualᵢ / (1 - leverageᵢ)  =  (eᵢ + Σⱼ Uᵢⱼ gⱼ zⱼ) / (slackᵢ + Σⱼ Uᵢⱼ² gⱼ).

The weighted, centred X is U diag(s) V', z = U'y, and g = alpha / (s² + alpha) is the share of each
component that the penalty removes. Without a penalty, e is the residual and slack is 1 - leverage.
Below, r is X's rank, a counts the alphas and k the targets.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from .._backend import HOST, Array, fetch, namespace, ops
from .._backend.arrays import EPS, column_norms, ratio
from .._data import ArrayRows, Block
from . import coordinates, ridge_spectrum
from .accuracy.error_bounds import MAX_INFLATION, trusted_inflation
from .accuracy.rank_revealing import factorize
from .accuracy.refinement import refine_if_needed
from .dual_equation import DualEquation
from .equation import NormalEquation
from .factor import Factor, inflation
from .predictions import Predictions, targets_and_weights
from .preprocessing import Preprocessor
from .ridge_spectrum import Spectrum
from .statistics import Measurements

SMALL_SLACK = 1e-3  # below this, 1 - leverage loses too many digits and is summed another way
HAT_ROUNDING = 256 * EPS  # in a row of the hat matrix, if X is well conditioned


class _Formula(NamedTuple):
    """The formula above, for some of the rows."""

    U: Array  # (rows, r)
    e: Array  # (rows, k)
    slack: Array  # (rows, 1)
    g: Array  # (r, a)
    z: Array  # (r, k)

    def errors_by_target(self) -> Iterator[Array]:
        """Yield each target's errors, (rows, a)."""
        U, e, slack, g, z = self
        denominator = (U * U) @ g
        denominator += slack
        for j in range(z.shape[1]):
            errors = U @ (g * z[:, j : j + 1])
            errors += e[:, j : j + 1]
            errors /= denominator
            yield errors

    def errors(self) -> Array:
        """All errors, (rows, a, k)."""
        return namespace(self.U).stack(list(self.errors_by_target()), axis=2)

    def squares(self) -> Array:
        """The squared errors summed over the rows, (a, k)."""
        sums = [ops.column_squares(errors) for errors in self.errors_by_target()]
        return namespace(self.U).stack(sums, axis=1)


class LeaveOneOut(NamedTuple):
    """The errors and fits of all alphas, with the targets in the problem's units."""

    alphas: Array  # (a,)
    squares: Array  # (a, k): the weighted sums of squared errors
    slopes: Array  # (features, a · k)
    predict: Callable[[slice], Predictions]  # each row from the others, for some of the alphas


class _HighLeverageRows(NamedTuple):
    """Rows of which some may have leverage 1, that is, a slack below `noise` squared.

    Such a row's e is zero too, so only the proportions of g matter. They have a limit at alpha = 0,
    which gives the error of the minimum-norm fit.
    """

    U: Array
    e: Array
    slack: Array
    noise: float

    def _formulas(self, spectrum: Spectrum) -> Iterator[tuple[Array, _Formula]]:
        """Yield a mask and a formula for the rows of leverage below 1, and for those of 1."""
        U, e, slack, noise = self
        xp, s, z = namespace(U), spectrum.s, spectrum.z
        is_one = (slack[:, 0] <= noise**2) & (s.shape[0] > 0)
        if not xp.all(is_one):
            rest = ~is_one
            yield rest, _Formula(U[rest], e[rest], slack[rest], spectrum.shrinkage(), z)
        if xp.any(is_one):
            size = xp.hypot(s[:, None], xp.sqrt(spectrum.alphas))
            g = (xp.min(size, axis=0) / size) ** 2
            yield is_one, _Formula(U[is_one], 0 * e[is_one], 0 * slack[is_one], g, z)

    def squares(self, spectrum: Spectrum) -> Array:
        """The squared errors summed over the rows, (a, k)."""
        return sum(formula.squares() for _, formula in self._formulas(spectrum))

    def errors(self, spectrum: Spectrum) -> Array:
        """All errors, (rows, a, k), on the host."""
        errors = HOST.zeros((self.e.shape[0], spectrum.alphas.shape[0], self.e.shape[1]))
        for mask, formula in self._formulas(spectrum):
            mask, values = fetch(mask, formula.errors())
            errors[mask] = values
        return errors


def _predictions(measured: Measurements, Y: Array, w: Array, errors: Array) -> Predictions:
    """The predictions behind weighted errors in the problem's units. All are on the host."""
    (units,) = fetch(measured.problem.term_units())
    errors *= units.y * (units.root_w / HOST.xp.sqrt(w))[:, None, None]
    return Predictions(Y, w, Y[:, None, :] - errors)


def _hat_noise(factor: Factor, norms: Array) -> float:
    """The rounding in a row of the hat matrix, from the Gram matrix and from products with X."""
    vif = max(1.0, float(namespace(norms).max(inflation(factor.basis, norms))))
    return HAT_ROUNDING * (min(vif, MAX_INFLATION) + math.sqrt(vif))


# Tall data: U is never stored. For each block, the terms times a matrix V give [ones, U, -fit].


def tall(measured: Measurements, alphas: Sequence[float] | None) -> LeaveOneOut:
    """Leave each row out, given the Gram matrix. Without alphas, it takes an automatic grid."""
    problem, equation = measured.problem, NormalEquation(measured, 0.0)
    xp, first = problem.device.xp, problem.n_intercept
    factor = factorize(equation, trusted_inflation(measured))
    factor = refine_if_needed(equation, factor, EPS, exact_rss=True).factor
    svd = ridge_spectrum.of_tall(problem, factor, alphas)
    spectrum = svd.spectrum
    V = problem.with_intercept_row(xp.concat([factor.basis @ svd.vectors, -factor.coef], axis=1))

    def one_pass(
        function: Callable[..., Any], *more: Any, width: int, to: Any = problem.device
    ) -> Any:
        """Sum function(block, preprocessor, V, *more), which makes `width` columns beyond V's."""
        return coordinates.reduce(
            problem.rows, function, problem.preprocessor, V, *more, width=width + V.shape[1], to=to
        )

    width, high = 2 * spectrum.alphas.shape[0], None
    squares, n_high = one_pass(_ordinary_sums, first, spectrum.shrinkage(), spectrum.z, width=width)
    if n_high > 0:
        T = xp.concat(one_pass(_high_leverage_rows, width=width)[0])
        h_slack, h_e = one_pass(_high_leverage_sums, T, width=T.shape[0])
        h = ops.column_dots(T.T, T.T)[:, None]
        U, slack = T[:, first:], h_slack[:, None] / h
        noise = _hat_noise(factor, equation.norms)
        U = xp.where(slack <= noise**2, _without_noise(equation, U, svd.to_slopes, noise), U)
        high = _HighLeverageRows(U, h_e / h, slack, noise)
        squares += high.squares(spectrum)

    def predict(span: slice) -> Predictions:
        some = replace(spectrum, alphas=spectrum.alphas[span])
        pieces = one_pass(_ordinary_errors, first, some.shrinkage(), some.z, width=width, to=HOST)
        Y, w, errors, is_high = map(HOST.xp.concat, pieces)
        if high is not None:
            errors[is_high] = high.errors(some)
        return _predictions(measured, Y[w > 0], w[w > 0], errors[w > 0])

    return LeaveOneOut(spectrum.alphas, squares, svd.slopes, predict)


def _without_noise(equation: NormalEquation, U: Array, to_slopes: Array, noise: float) -> Array:
    """Recompute the tiny entries in rows of U that have leverage 1, since g may magnify them.

    Some slopes v fit such a row alone. Most columns take no part in that, which makes v exact where
    U holds only rounding, and U follows from v.
    """
    xp, problem = equation.device.xp, equation.problem
    v = U @ to_slopes.T
    lengths = (equation.norms * problem.term_units().x)[problem.n_intercept :]
    v = xp.where(xp.abs(v) * lengths > noise, v, 0.0)
    inverse_s = column_norms(to_slopes)
    V = to_slopes / inverse_s
    return xp.where(xp.abs(v) @ xp.abs(V) < inverse_s, v @ V / inverse_s, U)


def _weighted(block: Block, preprocessor: Preprocessor, V: Array) -> tuple[Array, Array]:
    """The block's rows of [ones, U], and its weighted residuals."""
    k = block.Y.shape[1]
    P, root_w = coordinates.combine(block, preprocessor, V, k)
    if root_w is not None:
        P *= root_w
    return P[:, : V.shape[1] - k], P[:, V.shape[1] - k :]


def _ordinary(
    block: Block, preprocessor: Preprocessor, V: Array, first: int, g: Array, z: Array
) -> tuple[_Formula, Array]:
    """The block's formula, which gives 0 at rows of high leverage, and a mask of those rows."""
    U, e = _weighted(block, preprocessor, V)
    slack = 1 - ops.column_dots(U.T, U.T)
    is_high = slack < SMALL_SLACK
    slack = namespace(U).where(is_high, math.inf, slack)
    return _Formula(U[:, first:], e, slack[:, None], g, z), is_high


def _ordinary_sums(
    block: Block, preprocessor: Preprocessor, V: Array, first: int, g: Array, z: Array
) -> tuple[Array, Array]:
    """The squared errors summed over the rows of ordinary leverage, and a count of the others."""
    formula, is_high = _ordinary(block, preprocessor, V, first, g, z)
    return formula.squares(), namespace(is_high).count_nonzero(is_high)


def _ordinary_errors(
    block: Block, preprocessor: Preprocessor, V: Array, first: int, g: Array, z: Array
) -> tuple[list[Array], ...]:
    """Y, w, the errors at the rows of ordinary leverage, and a mask of the others.

    Each is in a list, so that summing over the blocks collects them.
    """
    formula, is_high = _ordinary(block, preprocessor, V, first, g, z)
    return tuple([A] for A in fetch(*targets_and_weights(block), formula.errors(), is_high))


def _high_leverage_rows(block: Block, preprocessor: Preprocessor, V: Array) -> tuple[list[Array]]:
    """The rows of [ones, U] that `_ordinary_sums` leaves out."""
    U, _ = _weighted(block, preprocessor, V)
    return ([U[1 - ops.column_dots(U.T, U.T) < SMALL_SLACK]],)


def _high_leverage_sums(
    block: Block, preprocessor: Preprocessor, V: Array, T: Array
) -> tuple[Array, Array]:
    """For the rows T of leverage h near 1: h · slack and h · e, as sums over the other rows.

    These follow from H² = H and H @ e = 0 for the hat matrix H, and nothing in them cancels.
    """
    U, e = _weighted(block, preprocessor, V)
    H = U @ T.T
    H = namespace(H).where(H > 0.5, 0.0, H)  # only a row's own entry is that large
    return ops.column_squares(H), -(H.T @ e)


# Wide data: U is square and small, and comes from the dual form's factor.


def wide(B: DualEquation, alphas: Sequence[float] | None) -> LeaveOneOut:
    """Leave each row out, through the dual form. Without alphas, it takes an automatic grid."""
    svd = ridge_spectrum.of_wide(B, alphas)
    spectrum, rank = svd.spectrum, svd.spectrum.s.shape[0]
    has_weight = B.root_w[:, 0] > 0
    U = ratio(B.centre_transposed(svd.vectors), B.root_w)[has_weight]
    # The components beyond the rank make up what the unpenalised fit leaves.
    N = U[:, rank:]
    e = N @ (svd.vectors[:, rank:].T @ B.y)
    slack = ops.column_dots(N.T, N.T)[:, None]
    high = _HighLeverageRows(U[:, :rank], e, slack, _hat_noise(svd.factor, B.norms))

    def predict(span: slice) -> Predictions:
        rows = B.problem.rows
        assert isinstance(rows, ArrayRows)
        (Y, w), kept = fetch(targets_and_weights(Block(rows.X, rows.Y, rows.w)), has_weight)
        errors = high.errors(replace(spectrum, alphas=spectrum.alphas[span]))
        return _predictions(B.measured, Y[kept], w[kept], errors)

    return LeaveOneOut(spectrum.alphas, high.squares(spectrum), svd.slopes, predict)
