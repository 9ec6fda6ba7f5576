"""Plots of a model's search for its alpha, bandwidth or span."""

from typing import Any

import numpy as np

from . import canvas
from .canvas import Axes, Style
from .inputs import floats, required_attribute, target_index

MOST_NAMED = 10  # the paths that get a name: as many as matplotlib has colours
MOST_PATHS = 200  # only the largest paths are drawn, since more would fill the picture
LEGEND_ROWS = 6  # a longer legend gets two columns
CV_MODELS = "a RidgeCV, a LassoCV or an ElasticNetCV"
UNNAMED: Style = {"color": "0.75", "linewidth": 0.6, "zorder": 1}


def path(model: Any, *, target: int | None = None, ax: "Axes | None" = None, **style: Any) -> Axes:
    """Plot the coefficients of a `RidgeCV`, `LassoCV` or `ElasticNetCV` against alpha.

    A dashed line marks the chosen alpha. The ten largest terms get a colour and a name each. With
    a `label` or a `color`, or on axes that have lines already, all the model's paths share one
    colour and one entry in the legend.
    """
    style = canvas.checked_style(style)
    paths = floats(required_attribute(model, "coef_path_", CV_MODELS))
    if paths.ndim == 3:
        paths = paths[:, target_index(paths.shape[1], target), :]
    alphas, order = _rising_alphas(model)
    largest = np.argsort(-np.abs(paths).max(axis=0))[:MOST_PATHS]
    paths = paths[:, largest][order].T  # (terms, alphas), the largest term first

    ax = canvas.get_axes(ax)
    if style.keys() & {"label", "color"} or ax.lines:
        color = _draw_in_one_colour(ax, alphas, paths, style, model)
        _mark_alpha(ax, model, target, canvas.GUIDE | {"color": color})
    else:
        for values, term in zip(paths[:MOST_NAMED], model.terms_[largest], strict=False):
            canvas.line(ax, alphas, values, style, canvas.escaped(term))
        for values in paths[MOST_NAMED:]:
            canvas.line(ax, alphas, values, style, **UNNAMED)
        _mark_alpha(ax, model, target, canvas.GUIDE)
    canvas.log_scale(ax, "x")
    n_columns = 1 if len(ax.get_legend_handles_labels()[1]) <= LEGEND_ROWS else 2
    return canvas.finish(
        ax, "alpha", "coefficient", loc="upper right", fontsize="small", ncols=n_columns
    )


def _draw_in_one_colour(
    ax: Axes, alphas: np.ndarray, paths: np.ndarray, style: Style, model: Any
) -> Any:
    """Draw all of a model's paths under one label, and return their colour."""
    look = {"linestyle": "-."} if ax.lines else {}  # earlier paths may have taken every colour
    color = canvas.model_line(ax, alphas, paths[0], style, model, **look).get_color()
    for values in paths[1:]:
        canvas.line(ax, alphas, values, style | {"color": color, "label": "_nolegend_"}, **look)
    return color


def ridge_path(
    model: Any, *, target: int | None = None, ax: "Axes | None" = None, **style: Any
) -> Axes:
    """Plot the coefficients against alpha. This is another name for `path`."""
    return path(model, target=target, ax=ax, **style)


def cv_error(
    model: Any, *, target: int | None = None, ax: "Axes | None" = None, **style: Any
) -> Axes:
    """Plot the held-out mean squared error against alpha, and mark the chosen alpha.

    The model is a `RidgeCV`, a `LassoCV` or an `ElasticNetCV`, which is shown at its `l1_ratio_`.
    With several folds, a band shows one standard error of their mean. `target` is only for a
    `RidgeCV` that chose an alpha for each target.
    """
    style = canvas.checked_style(style)
    required_attribute(model, "coef_path_", CV_MODELS)
    errors = floats(model.mse_path_ if hasattr(model, "mse_path_") else model.cv_errors_[:, None])
    if floats(model.alpha_).ndim:  # each target has its own
        errors = errors[target_index(len(errors), target)]
    elif target is not None:
        raise ValueError("This model has one error curve for all its targets. Leave out target.")
    elif errors.ndim == 3:
        errors = errors[_ratio_index(model)]
    alphas, order = _rising_alphas(model)
    errors = errors[order]  # (alphas, folds)
    mean = errors.mean(axis=1)
    n_folds = errors.shape[1]

    ax = canvas.get_axes(ax)
    color = canvas.model_line(ax, alphas, mean, style, model, marker=".").get_color()
    if n_folds > 1:
        spread = errors.std(axis=1, ddof=1) / np.sqrt(n_folds)
        ax.fill_between(alphas, mean - spread, mean + spread, color=color, alpha=0.2, linewidth=0)
    _mark_alpha(ax, model, target, canvas.GUIDE | {"color": color})
    canvas.log_scale(ax, "x")
    canvas.log_scale(ax, "y", canvas.LOG_RATIO)
    return canvas.finish(ax, "alpha", "held-out mean squared error")


def _ratio_index(model: Any) -> int:
    """Return the position of the chosen `l1_ratio` among those tried."""
    return floats(model.l1_ratio).tolist().index(model.l1_ratio_)


def _rising_alphas(model: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the alphas of the model's path in rising order, and their positions in it."""
    alphas = floats(model.alphas_)
    alphas = alphas[_ratio_index(model)] if alphas.ndim == 2 else alphas
    order = np.argsort(alphas)
    return alphas[order], order


def _mark_alpha(ax: Axes, model: Any, target: int | None, look: Style) -> None:
    """Draw a vertical line at the chosen alpha."""
    chosen = floats(model.alpha_)
    alpha = float(chosen[target] if chosen.ndim else chosen)
    ax.axvline(alpha, label=canvas.label_once(ax, f"alpha = {alpha:.3g}"), **look)


def bandwidth(model: Any, *, ax: "Axes | None" = None, **style: Any) -> Axes:
    """Plot the leave-one-out error of each bandwidth or span tried, and mark the chosen one.

    The model is an `LWLR(bandwidth="auto")` or a `Loess(span="auto")`. Of several features, the
    axis shows the bandwidth of the first that varies.
    """
    style = canvas.checked_style(style)
    if hasattr(model, "span_scores_"):
        scores = model.span_scores_
        tried, chosen, title = floats(model.span_grid_), model.span_, "span"
    else:
        owner = "an LWLR with bandwidth='auto', or a Loess with span='auto'"
        scores = required_attribute(model, "bandwidth_scores_", owner)
        j = int(np.argmax(np.ptp(floats(model._fit_.X), axis=1) > 0))
        tried, chosen = floats(model.bandwidth_grid_)[:, j], floats(model._fit_.scale)[j]
        title = _bandwidth_title(model, j)
    ax = canvas.get_axes(ax)
    color = canvas.line(ax, tried, floats(scores), style, marker=".").get_color()
    label = canvas.label_once(ax, f"chosen: {chosen:.3g}")
    ax.axvline(chosen, label=label, **canvas.GUIDE | {"color": color})
    canvas.log_scale(ax, "x")
    canvas.log_scale(ax, "y", canvas.LOG_RATIO)
    return canvas.finish(ax, title, "leave-one-out squared error")


def _bandwidth_title(model: Any, j: int) -> str:
    feature = model._columns_[j] if model._columns_ else f"x{j}"
    unit = ", in days" if j in model._encoding_.kinds else ""
    which = "" if model._fit_.X.shape[0] == 1 else f" of {feature} (the others in proportion)"
    return f"bandwidth{which}{unit}"
