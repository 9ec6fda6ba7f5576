"""Non-negative least squares and ridge: the elastic net with l1 = 0 and slopes ≥ 0.

Where columns are collinear and there is no penalty, many slopes fit equally well. As in the other
solvers, the fit takes those of least norm.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from .._backend import HOST, Array, device_of, move
from .._backend.arrays import EPS, column_norms
from .._data import ArrayRows, Rows
from . import direct, elastic_net, per_target, qr
from .accuracy.error_bounds import trusted_inflation
from .accuracy.rank_revealing import factorize
from .elastic_net import Penalty, Stopping
from .equation import NormalEquation
from .lasso import active_set
from .problem import LeastSquaresProblem
from .qr_factor import QRFactor
from .result import LinearFit
from .statistics import Measurements, measure_gram

xp = HOST.xp

SAME_FIT = 1e-10  # of y: predictions that differ by less are the same
IN_NULL_SPACE = 1e-10  # a slope with a shorter row in the null space's basis is held fixed
ZERO_ROUNDING = 64 * EPS  # of a slope before its move: if less is left, it is zero
SOLVER_LABELS = ("active set", "working sets")  # the values of `solver` in a non-negative fit
STOPPING = Stopping(tol=1e-16)  # the gap is a square: this leaves a gradient of 1e-8 or less


def _solve(measured: Measurements, alphas: Sequence[float]) -> LinearFit:
    """A minimum for each target, which need not be the one of least norm."""

    def solve_one(alpha: float, targets: list[int]) -> LinearFit:
        own = measured if len(alphas) == 1 else per_target.restricted(measured, targets)
        return elastic_net.solve(own, Penalty(0.0, alpha / measured.total_weight, True), STOPPING)

    return per_target.solve_each_alpha(alphas, solve_one)


def solve(rows: Rows, alphas: Sequence[float], fit_intercept: bool, solver: str) -> LinearFit:
    """The fit for one alpha, or one for each target.

    `solver` is "auto", or "normal" to insist on the Gram matrix.
    """
    with elastic_net.preparing(rows):
        problem = LeastSquaresProblem.of(rows, fit_intercept)
        if solver == "normal":
            direct.require_memory(rows.n_features, HOST)
            measured = measure_gram(problem, 0.0)
        else:
            measured = elastic_net.measure(problem)
        fit = _solve(measured, alphas)
        if measured.XtX is None:
            return fit
        equation = NormalEquation(measured, 0.0)
        factor = factorize(equation, trusted_inflation(measured))
        qr_factor = qr.from_cholesky(equation, factor)
        if factor.null.shape[1] and not all(alphas):
            return _with_least_norm(fit, qr_factor, alphas)
        return replace(fit, qr_factor=qr_factor)


class _CentredRows(NamedTuple):
    """A few rows that have the same least-squares fits as the centred data, and its means."""

    X: Array
    Y: Array
    x_mean: Array
    y_mean: Array


def _centred(qr_factor: QRFactor) -> _CentredRows:
    """Centre the rows of a factor that is on the host."""
    first = qr_factor.n_intercept
    ones, X, Y = qr_factor.R[:, :first], qr_factor.R[:, first:], qr_factor.Qty
    to_mean = ones.T / (qr_factor.weight or 1.0)
    x_mean, y_mean = to_mean @ X, to_mean @ Y
    X, Y = X - ones @ x_mean, Y - ones @ y_mean
    noise = qr.noise_of(replace(qr_factor, precision=0.0))[first:]
    X *= column_norms(X) > noise  # a shorter column is constant
    return _CentredRows(
        X, Y, qr_factor.shift + x_mean.sum(axis=0), qr_factor.y_shift + y_mean.sum(axis=0)
    )


def from_factor(qr_factor: QRFactor, alphas: Sequence[float]) -> LinearFit:
    """The fit of the rows that a factor stands for."""
    centred = _centred(move(qr_factor, HOST))
    measured = measure_gram(LeastSquaresProblem.of(ArrayRows(centred.X, centred.Y), False), 0.0)
    fit = _solve(measured, [alpha - qr_factor.alpha for alpha in alphas])
    return _with_least_norm(fit, qr_factor, alphas)


def _with_least_norm(fit: LinearFit, qr_factor: QRFactor, alphas: Sequence[float]) -> LinearFit:
    """The fit with its intercept and factor, and with the least norm for targets of alpha = 0."""
    own, slopes = move((qr_factor, fit.coef), HOST)
    X, Y, x_mean, y_mean = _centred(own)
    null = None if all(alphas) else qr.solve_factor(own)[0].null[own.n_intercept :]
    if null is not None and null.shape[1]:
        N = xp.linalg.qr(null)[0]
        for j in xp.flatnonzero(xp.broadcast_to(alphas, y_mean.shape) == 0):
            shorter = _shortest(slopes[:, j], N)
            # Rounding may leave no room to move, and the search then ends on another fit.
            if abs(X @ (shorter - slopes[:, j])).max() <= SAME_FIT * abs(Y[:, j]).max():
                slopes[:, j] = shorter
    slopes, intercept = move((slopes, y_mean - x_mean @ slopes), device_of(qr_factor.R))
    return replace(fit, coef=slopes, intercept=intercept, qr_factor=qr_factor)


def _shortest(slopes: Array, N: Array) -> Array:
    """The shortest slopes + N·t that are not negative, for an orthonormal N.

    They are s + NN'λ, where s is the shortest of any sign, and λ ≥ 0 minimises |N'λ|² / 2 + s'λ.
    """
    free = xp.flatnonzero(column_norms(N.T) > IN_NULL_SPACE)
    N, own, shortest = N[free], slopes[free], slopes.copy()
    s, lengths = own - N @ (N.T @ own), column_norms(N.T)
    unit, zeros = N / lengths[:, None], HOST.zeros(len(free))
    dual = active_set.Quadratic(unit @ unit.T, -s / lengths, positive=True)
    multipliers = active_set.solve(dual, zeros, zeros)
    moved = s + N @ (unit.T @ multipliers)
    shortest[free] = xp.where((multipliers > 0) | (moved <= ZERO_ROUNDING * abs(s)), 0.0, moved)
    return shortest
