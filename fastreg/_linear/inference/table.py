"""The figures of a regression table, defined as in R's `lm`."""

import math
from dataclasses import dataclass

from ..._backend import Array, device_of, distributions, namespace
from ..._backend.arrays import TINY, column_norms, ratio
from ..._data import Block
from ..qr_factor import QRFactor
from .constant import intercept_term
from .covariance import Covariance
from .sandwich import Sandwich
from .solved_fit import SolvedFit, centred, project


@dataclass(frozen=True, repr=False, eq=False)
class Statistics:
    """The numbers of a `Summary`, which documents each of them."""

    # Of shape (targets, terms), with the intercept first.
    estimates: Array
    std_errors: Array
    t_values: Array
    p_values: Array
    conf_low: Array
    conf_high: Array

    # Of shape (targets,).
    sigma: Array
    r2: Array
    adjusted_r2: Array
    f_statistic: Array
    f_p_value: Array
    log_likelihood: Array
    aic: Array
    bic: Array

    # Shared by all targets.
    identifiable: Array
    n_rows: int
    rank: int
    df_model: int
    df_residual: int
    df_test: int
    level: float
    robust: str | None
    lags: int | None
    n_clusters: tuple[int, ...]
    _covariance: Covariance


def statistics(
    fit: SolvedFit,
    qr: QRFactor,
    estimates: Array,
    level: float,
    sandwich: Sandwich | None = None,
) -> Statistics:
    """The table for the estimates (targets, terms). Without a sandwich, errors are classical."""
    xp = namespace(estimates)
    constant = intercept_term(qr)
    n_constant = int(constant is not None)
    n, df, df_model = fit.n_rows, fit.df, fit.rank - n_constant

    # These norms are the roots of the explained and the total sum of squares.
    fitted = centred(qr, qr.R @ fit.coef[1 - qr.n_intercept :, :], constant)
    explained = column_norms(fitted) if df_model else xp.zeros_like(fit.residual_norm)
    total = xp.hypot(explained, fit.residual_norm)

    loadings, identifiable = _loadings(fit, qr.n_intercept)
    covariance = Covariance(fit, qr, loadings, identifiable, sandwich)
    errors = _standard_errors(covariance)
    t = estimates / errors
    half_width = distributions.t_critical(level, covariance.df) * errors
    if sandwich is None:
        wald = (explained / fit.sigma) ** 2
    else:
        wald = _robust_wald(fit, qr, sandwich, fitted / fit.residual_norm, constant)
    f = wald / (df_model or math.nan)

    log_likelihood = _log_likelihood(fit, qr.log_weights)
    n_parameters = fit.rank + 1  # sigma is a parameter too
    return Statistics(
        estimates=estimates,
        std_errors=errors,
        t_values=t,
        p_values=distributions.t_p_value(t, covariance.df),
        conf_low=estimates - half_width,
        conf_high=estimates + half_width,
        sigma=fit.sigma,
        r2=(explained / total) ** 2,
        adjusted_r2=1 - (fit.sigma / total) ** 2 * (n - n_constant),
        f_statistic=f,
        f_p_value=distributions.f_p_value(f, df_model, covariance.df),
        log_likelihood=log_likelihood,
        aic=2 * n_parameters - 2 * log_likelihood,
        bic=math.log(n) * n_parameters - 2 * log_likelihood,
        identifiable=identifiable,
        n_rows=n,
        rank=fit.rank,
        df_model=df_model,
        df_residual=df,
        df_test=covariance.df,
        level=level,
        robust=sandwich.kind if sandwich else None,
        lags=sandwich.lags if sandwich else None,
        n_clusters=sandwich.n_clusters if sandwich else (),
        _covariance=covariance,
    )


def _loadings(fit: SolvedFit, n_intercept: int) -> tuple[Array, Array]:
    """The `loadings` and `identifiable` of `Covariance`.

    The intercept is the fitted value at the origin, so it is treated as a prediction there.
    """
    if not n_intercept:
        return fit.basis[1:, :], fit.identifiable
    xp, origin = namespace(fit.matrix), fit.origin[None, :]
    _, U, is_outside = project(fit, Block(origin, origin[:, :0], None), fit.precision)
    is_known = xp.ones_like(fit.identifiable[:1]) if is_outside is None else ~is_outside
    return xp.concat([U, fit.basis[1:, :]]), xp.concat([is_known, fit.identifiable])


def _standard_errors(covariance: Covariance) -> Array:
    """(targets, terms): the roots of the covariance's diagonal, with NaN where it is unknown."""
    fit, sandwich, L = covariance.model, covariance.sandwich, covariance.loadings.T
    norms = column_norms(L)
    if sandwich is None:
        deviations = fit.sigma[:, None]
    else:
        deviations = fit.residual_norm[:, None] * sandwich.deviations(ratio(L, norms))
    return namespace(L).where(covariance.identifiable, deviations * norms, math.nan)


def _log_likelihood(fit: SolvedFit, log_weights: float) -> Array:
    """The Gaussian log-likelihood at the variance RSS / n. It is NaN without residual freedom."""
    xp, n = namespace(fit.residual_norm), fit.n_rows
    log_variance = 2 * xp.log(fit.residual_norm) - math.log(n) + (0.0 if fit.df > 0 else math.nan)
    return (log_weights - n * (math.log(2 * math.pi) + 1 + log_variance)) / 2


def _robust_wald(
    fit: SolvedFit, qr: QRFactor, sandwich: Sandwich, fitted: Array, constant: int | None
) -> Array:
    """The Wald statistic for all slopes being zero, or NaN if their covariance is singular.

    `fitted` holds the centred fitted values in the coordinates of R's rows, over the residual norm.
    """
    device = device_of(fitted)
    xp = device.xp
    if fit.rank == int(constant is not None):  # there are no slopes
        return device.ones(fitted.shape[1]) * math.nan
    Q = qr.R @ fit.basis[1 - qr.n_intercept :, :]
    # The slopes span the directions that are orthogonal to the constant column.
    slopes = device.eye(fit.rank)
    if constant is not None:
        slopes = xp.linalg.qr(Q.T @ qr.R[:, constant : constant + 1], mode="complete")[0][:, 1:]
    return sandwich.wald(slopes, fitted.T @ Q @ slopes)


def condition_number(qr: QRFactor, loadings: Array) -> float:
    """The condition number of √w · [1, X], as its norm times the norm of its inverse.

    Both are largest singular values, which stay accurate where a smallest one would not.
    """
    n_terms, rank = loadings.shape
    if rank < n_terms:
        return math.inf
    R = qr.shifted(namespace(loadings).zeros_like(qr.shift), qr.y_shift).R
    return _spectral_norm(R) * _spectral_norm(loadings)


def _spectral_norm(M: Array) -> float:
    """The largest singular value. M is scaled first, so that M'M cannot overflow."""
    xp = namespace(M)
    largest = float(xp.max(xp.abs(M))) + TINY
    M = M / largest
    return largest * math.sqrt(float(xp.linalg.eigvalsh(M.T @ M)[-1]))
