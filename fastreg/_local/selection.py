"""What a local model learns in `fit`: its bandwidths or its span, and its robustness weights."""

from dataclasses import replace
from typing import NamedTuple

from .._backend import HOST, Array, Device, device_of, move
from . import loess, spread
from .bandwidth import folds
from .bandwidth.search import search_bandwidths
from .bandwidth.span import search_span
from .interpolation import interpolated
from .model import LocalFit, Predictor
from .smoother import Smoother

RESIDUAL_ERROR = 0.05  # for `residual_scale`; a robustness weight then moves by under 0.003
CURVED = 0.9  # the data is not a line if the least error is below this share of the widest fit's


class ChosenFit(NamedTuple):
    """A fit, and if a search chose it, what it was chosen from, on the device of the fit's rows."""

    fit: LocalFit
    tried: Array = None  # bandwidths (tries, features) or spans (tries,), in rising order
    scores: Array = None  # (tries,): their leave-one-out mean squared errors


def with_best_bandwidth(fit: LocalFit, device: Device, is_automatic: bool) -> ChosenFit:
    """Choose the bandwidths of least leave-one-out error. A constant feature gets 1.

    `is_automatic` stands for alpha="auto". Then alpha grows with the number of copies of each row,
    so that repeating the table changes nothing. The fits are also clipped, unless the data follows
    the global line. Otherwise that line would carry a query with an outlying x to a wild value.
    """
    p = Predictor.at_rows(fit, device)
    left_out = folds.of(p.rows, p.fit.Y, p.fit.w)
    copies = p.rows.total / left_out.rows.shape[0] if is_automatic else 1
    window = replace(p.window, alpha=p.window.alpha * copies)
    curve = search_bandwidths(p.X, p.rows, p.precision, window, p.fit.Y, p.fit.w, left_out, p.trend)
    d = fit.X.shape[0]
    best, tried = HOST.ones(d), HOST.ones((len(curve.scores), d))
    best[p.kept] = curve.best
    tried[:, p.kept] = curve.tried
    is_bounded = bool(is_automatic and curve.scores.min() < CURVED * curve.scores[-1])
    fit = replace(fit, scale=best, alpha=fit.alpha * copies, is_bounded=is_bounded)
    return ChosenFit(fit, *move((tried, curve.scores), device_of(fit.X)))


def with_best_span(fit: LocalFit, iterations: int, device: Device) -> ChosenFit:
    """Choose the span of least leave-one-out error.

    With robust iterations, the first span only serves to find the outliers. The search is then
    repeated with each row weighted by its least robustness weight among the targets.
    """
    p = Predictor.at_rows(fit, device)
    Y, w = p.fit.Y * spread.target_factors(p.fit.Y, p.fit.w), p.fit.w
    curve = search_span(p.smoother(Y, w), Y, w)
    if iterations:
        robust = robustness(replace(p.fit, span=float(curve.best)), iterations, device)
        w = w * device.xp.min(robust, axis=0)
        if device.xp.any(w > 0):
            curve = search_span(p.smoother(Y, w), Y, w)
    fit = replace(fit, span=float(curve.best))
    return ChosenFit(fit, *move((curve.tried, curve.scores), device_of(fit.X)))


def robustness(fit: LocalFit, iterations: int, device: Device) -> Array:
    """Each target's robustness weights: shape (targets, n)."""
    p = Predictor.at_rows(fit, device)

    def smoother_of(Y: Array, w: Array) -> Smoother:
        # The weights depend on the residuals, which may be far smaller than y's deviation.
        direct = p.direct_smoother(Y, w)
        if not fit.is_interpolated:
            return direct
        return interpolated.for_residuals(direct, p.X, Y, RESIDUAL_ERROR)

    weights = [
        loess.robustness_weights(smoother_of, p.fit.Y[j, :], p.fit.w, iterations)
        for j in range(fit.Y.shape[0])
    ]
    return p.device.xp.stack(weights)
