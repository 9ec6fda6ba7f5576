"""The solvers as plain functions on arrays. Parameters mean what they do in the estimators.

X and y are as in the estimators' `fit`, but categorical columns are not encoded.
"""

import functools
from collections.abc import Callable
from typing import Any

from ._backend import Array, device_of, running_on
from ._data import ArrayRows
from ._data.dask import as_rows
from ._data.labels import Names, check_names
from ._data.reading import ReadOptions
from ._data.validation import array_rows, query_rows
from ._estimators import local_prediction
from ._estimators.base import drops_missing
from ._estimators.descent_control import checked_start
from ._estimators.gradient import GDRegressor
from ._estimators.local_fitting import fit_loess, fit_lwlr
from ._estimators.parameters import flag, number
from ._linear import auto
from ._linear.result import LinearFit
from ._local.model import LocalFit

__all__ = ["LinearFit", "gradient_descent", "least_squares", "loess", "lwlr"]


def least_squares(
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    alpha: float = 0.0,
    fit_intercept: bool = True,
    solver: str = "auto",
    missing: str = "raise",
    backend: str | None = None,
) -> LinearFit:
    """Minimise `sum(w * (y - X @ coef - intercept)**2) + alpha * |coef|**2`.

    w is `sample_weight`, or 1. The other parameters are those of `Ridge`, with one alpha for all
    targets. The result's `coef` and `intercept` are shaped like an estimator's.
    """
    alpha, fit_intercept = number("alpha", alpha), flag("fit_intercept", fit_intercept)
    with running_on(device_of(X)):
        rows = as_rows(X, y, sample_weight, backend, ReadOptions(drops_missing(missing)))
        return auto.solve(rows, alpha, fit_intercept, solver, False).shaped_like(rows)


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
    scale: bool = True,
    coef_init: Any = None,
    intercept_init: Any = None,
    validation: Any = None,
    patience: int | None = None,
    callback: Callable[[int, Array, float], Any] | None = None,
    fit_intercept: bool = True,
    random_state: Any = None,
    missing: str = "raise",
    backend: str | None = None,
) -> LinearFit:
    """Minimise the objective of `least_squares` by a gradient method.

    The parameters are those of `GDRegressor` and of its `fit`. A descent that stops short of `tol`
    gives no warning here, so check the result's `converged`.
    """
    model = GDRegressor(
        method=method,
        alpha=alpha,
        learning_rate=learning_rate,
        batch_size=batch_size,
        max_iter=max_iter,
        tol=tol,
        scale=scale,
        patience=patience,
        callback=callback,
        fit_intercept=fit_intercept,
        random_state=random_state,
        backend=backend,
    )
    with running_on(device_of(X)):
        reading = ReadOptions(drops_missing(missing))
        rows = as_rows(X, y, sample_weight, backend, reading)
        start = checked_start(rows, flag("fit_intercept", fit_intercept), coef_init, intercept_init)
        return model._descend(rows, reading, start, validation).shaped_like(rows)


def lwlr(
    X: Any,
    y: Any,
    queries: Any,
    sample_weight: Any = None,
    *,
    bandwidth: Any = "auto",
    alpha: float | str = "auto",
    kernel: str = "gaussian",
    degree: int = 1,
    fit_intercept: bool = True,
    missing: str = "raise",
    backend: str | None = None,
) -> Array:
    """Return the locally weighted regression of y on X, evaluated at each row of `queries`.

    It equals `LWLR(...).fit(X, y, sample_weight).predict(queries)`, and has the same parameters.
    """
    with running_on(device_of(X)):
        reading = ReadOptions(drops_missing(missing), removes_rows=True)
        rows = array_rows(X, y, sample_weight, reading=reading)
        result = fit_lwlr(
            rows,
            bandwidth=bandwidth,
            alpha=alpha,
            kernel=kernel,
            degree=degree,
            fit_intercept=fit_intercept,
            backend=backend,
        )
        return _predict_locally(result.fit, rows, queries, reading, backend)


def loess(
    X: Any,
    y: Any,
    queries: Any,
    sample_weight: Any = None,
    *,
    span: float | str = 0.75,
    degree: int = 2,
    robust_iterations: int = 0,
    normalize: bool = True,
    surface: str = "direct",
    missing: str = "raise",
    backend: str | None = None,
) -> Array:
    """Return the LOESS fit of y on X, as in R's `loess`, evaluated at each row of `queries`.

    It equals `Loess(...).fit(X, y, sample_weight).predict(queries)`, and has the same parameters.
    """
    with running_on(device_of(X)):
        reading = ReadOptions(drops_missing(missing), removes_rows=True)
        rows = array_rows(X, y, sample_weight, reading=reading)
        result = fit_loess(
            rows,
            span=span,
            degree=degree,
            robust_iterations=robust_iterations,
            normalize=normalize,
            surface=surface,
            backend=backend,
        )
        return _predict_locally(result.fit, rows, queries, reading, backend)


def _check_queries(rows: ArrayRows, n_columns: int, names: Names) -> None:
    mismatch = "X and the queries differ in their columns. Pass the same ones, in order."
    check_names(rows.names, names, mismatch)
    if n_columns != rows.n_features:
        raise ValueError(mismatch)


def _predict_locally(
    fit: LocalFit, rows: ArrayRows, points: Any, reading: ReadOptions, backend: str | None
) -> Array:
    """Read `points` with the columns of the training rows, and evaluate the fit there."""
    check = functools.partial(_check_queries, rows)
    reading = reading._replace(encoding=rows.encoding, check_columns=check, source="the rows")
    queries = query_rows(points, None, reading)
    queries.y_is_narrow = rows.y_is_narrow
    check(queries.n_features, queries.names)
    fitted = local_prediction.predict(fit, queries, backend, {})
    return local_prediction.as_predictions(fitted, queries, rows.y_is_vector)
