"""Repeat a descent for `plot.descent`: record its path, and J in the plane of two parameters."""

from typing import NamedTuple, Self

import numpy as np

from .._backend import Array, fetch, ops, to_device, to_host
from .._data.dask import as_rows
from .._linear.equation import NormalEquation
from .._linear.iterative import driver
from .._linear.iterative.monitor import Monitor
from .._linear.iterative.objective import Coefficients
from .._linear.iterative.unscaled import UnscaledObjective
from .._linear.problem import LeastSquaresProblem
from .._linear.statistics import measure_columns
from .gradient import GDRegressor
from .parameters import number


class _PathRecorder(Monitor):
    """Records two entries of θ at each step, and stops the descent at `last_step`."""

    def __init__(self, n_intercept: int, pair: list[int], target: int, last_step: int) -> None:
        super().__init__(None, None, None)
        self.n_intercept = n_intercept
        self.entries = pair, target
        self.last_step = last_step
        self.path: list[np.ndarray] = []

    def observe(self, step: int, model: Coefficients, loss: float) -> None:
        super().observe(step, model, loss)
        if step <= self.last_step:
            self.path.append(to_host(model.theta(self.n_intercept))[self.entries])
        self.is_stopped = step >= self.last_step


class Quadratic(NamedTuple):
    """J over two parameters, by its value and derivatives at `centre`, on the host.

    J is quadratic, so this expansion is exact.
    """

    centre: np.ndarray  # (2,)
    value: float
    gradient: np.ndarray  # (2,)
    hessian: np.ndarray  # (2, 2)

    @property
    def minimum(self) -> np.ndarray:
        return self.centre - np.linalg.lstsq(self.hessian, self.gradient, rcond=None)[0]

    def at(self, points: np.ndarray) -> np.ndarray:
        """Return J at points of shape (..., 2)."""
        step = points - self.centre
        return self.value + step @ self.gradient + np.sum(step @ self.hessian * step, axis=-1) / 2


class Replay(NamedTuple):
    """A descent in the plane of two parameters. The others are held at their fitted values in J."""

    path: np.ndarray  # (steps + 1, 2)
    loss: Quadratic

    @classmethod
    def of(
        cls, model: GDRegressor, X: Array, y: Array, w: Array, pair: list[int], target: int
    ) -> Self:
        """Repeat the model's descent on these rows. `pair` holds two positions in θ."""
        if model._initial_loss_ is None:
            raise ValueError(
                "This model comes from partial_fit or from an older file, so its steps cannot be "
                "repeated. Call fit first."
            )
        with model._working(X):
            rows = as_rows(X, y, w, model.backend, model._fitted_reading())
            model._check_rows(rows)
            settings = model._settings()
            alpha = number("alpha", model.alpha)
            problem = model._problem(rows)
            last_step = getattr(model, "best_iter_", model.n_iter_)
            recorder = _PathRecorder(problem.n_intercept, pair, target, last_step)
            start = Coefficients(*model._start_) if hasattr(model, "_start_") else None
            driver.solve(problem, alpha, settings, start, recorder)
            loss = _loss_around_fit(model, problem, alpha, pair, target)
        return cls(np.array(recorder.path), loss)


def _loss_around_fit(
    model: GDRegressor, problem: LeastSquaresProblem, alpha: float, pair: list[int], target: int
) -> Quadratic:
    """Expand one target's J around the fitted model, in the data's units."""
    J = UnscaledObjective(NormalEquation(measure_columns(problem, alpha), alpha))
    coef, intercept = fetch(model.coef_, model.intercept_)
    fitted = Coefficients(np.atleast_2d(coef).T, np.atleast_1d(intercept))
    theta = J.start_at(fitted)
    unit_vectors = np.zeros((J.b.shape[0], 2))
    unit_vectors[pair, [0, 1]] = 1
    gradient = J.gradient(theta)
    # With J = J(0) - b'θ + θ'Hθ/2 and ∇J = Hθ - b, the value is J(0) + θ'(∇J - b)/2.
    value, gradient, hessian_columns, y_unit = fetch(
        J.at_zero + ops.column_dots(theta, gradient - J.b) / 2,
        gradient,
        J.times_H(to_device(unit_vectors, J.device)),
        J.problem.term_units()[1],
    )
    return Quadratic(
        fitted.theta(problem.n_intercept)[pair, target],
        float(value[target] * y_unit[target] ** 2),
        gradient[pair, target] * y_unit[target],
        hessian_columns[pair],
    )
