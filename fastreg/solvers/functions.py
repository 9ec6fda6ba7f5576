"""The solvers as plain functions on arrays. Parameters mean what they do in the estimators."""

from typing import Any

from ..backend import quiet
from ..blocks.lazy import as_rows
from .linear import choice, descent
from .linear.design import Design
from .linear.result import LinearFit
from .settings import descent_settings, flag, number


def least_squares(
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    alpha: float = 0.0,
    fit_intercept: bool = True,
    solver: str = "auto",
    backend: str | None = None,
) -> LinearFit:
    """Minimise `sum(w * (y - X @ coef - intercept)**2) + alpha * |coef|**2`."""
    alpha, fit_intercept = number("alpha", alpha), flag("fit_intercept", fit_intercept)
    with quiet():
        rows = as_rows(X, y, sample_weight, backend)
        return choice.solve(rows, alpha, fit_intercept, solver, False).shaped_like(rows)


def gradient_descent(
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    method: str = "auto",
    alpha: float = 0.0,
    learning_rate: float | str = "auto",
    batch_size: int | str = "auto",
    max_iter: int | None = None,
    tol: float = 1e-6,
    fit_intercept: bool = True,
    random_state: Any = None,
    backend: str | None = None,
) -> LinearFit:
    """Minimise the same objective by a gradient method. Check the result's `converged`."""
    settings = descent_settings(method, learning_rate, batch_size, max_iter, tol, random_state)
    alpha, fit_intercept = number("alpha", alpha), flag("fit_intercept", fit_intercept)
    with quiet():
        rows = as_rows(X, y, sample_weight, backend)
        return descent.solve(Design(rows, alpha, fit_intercept), settings).shaped_like(rows)
