"""The elastic net (Zou and Hastie, 2005), of which the lasso (Tibshirani, 1996) is the case l2 = 0.

    minimise  Σ w·(y - X·coef - intercept)² / 2Σw  +  l1·|coef|₁  +  l2·|coef|² / 2

With `positive`, coef must not be negative. Where the Gram matrix is affordable, an active-set
method finds the minimum exactly. Otherwise it is found on working sets of the features, until the
duality gap is small. Both methods are in `lasso`, which defines these terms.
"""

from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, NamedTuple

from .._backend import HOST, Array, to_device, to_host
from .._data import Rows
from . import auto
from .lasso import exact, working_sets
from .lasso.objective import LassoObjective, Penalty
from .problem import LeastSquaresProblem
from .result import LinearFit
from .statistics import Measurements, measure_columns, measure_gram

FULL_GRAM_BUDGET = 100  # an exact answer on all features is worth this many steps of descent


class Stopping(NamedTuple):
    """When the working-set method stops."""

    tol: float = 1e-6
    max_iter: int = 10_000

    def largest_gap(self, at_zero: Array) -> Array:
        """The duality gap to reach: `tol` times y's variance, 2 J(0), as in scikit-learn."""
        return 2 * self.tol * at_zero


def preparing(rows: Rows) -> AbstractContextManager[Any]:
    """The context for an active-set fit, whose factors are mostly small however wide X is."""
    return rows.preparing_for(min(rows.n_features, rows.device.tuning.always_direct_size))


def measure(problem: LeastSquaresProblem) -> Measurements:
    """The first pass. It forms the Gram matrix if that is within `FULL_GRAM_BUDGET`."""
    uses_gram = auto.suits_gram(problem, FULL_GRAM_BUDGET)
    return (measure_gram if uses_gram else measure_columns)(problem, 0.0)


def fit(
    rows: Rows, fit_intercept: bool, penalty: Penalty, stopping: Stopping, start: Array = None
) -> LinearFit:
    """Measure the rows, and minimise the objective above."""
    if not (penalty.l1 or penalty.positive):  # ridge's solvers are the more accurate
        weight = measure_columns(LeastSquaresProblem.of(rows, False), 0.0).total_weight
        return auto.solve(rows, penalty.l2 * weight, fit_intercept, "auto", False)
    with preparing(rows):
        return solve(measure(LeastSquaresProblem.of(rows, fit_intercept)), penalty, stopping, start)


def solve(
    measured: Measurements, penalty: Penalty, stopping: Stopping, start: Array = None
) -> LinearFit:
    """The fit of measured rows. `start` holds slopes (features, targets), on any device."""
    J = LassoObjective.of(measured, penalty)
    theta = _starting_theta(J, start)
    if measured.XtX is not None:
        theta, gap = exact.solve(J, theta)
        return _as_fit(measured, J, theta, gap, "active set")
    goal = stopping.largest_gap(to_host(J.at_zero))
    theta, gap, n_steps = working_sets.solve(J, theta, goal, stopping.max_iter)
    found = _as_fit(measured, J, theta, gap, "working sets")
    return replace(found, n_iter=n_steps, converged=bool((gap <= goal).all()))


def _starting_theta(J: LassoObjective, slopes: Array) -> Array:
    """θ for slopes in the data's units, or zero if they are None."""
    problem, xp = J.problem, J.problem.device.xp
    if slopes is None:
        return xp.zeros_like(J.b)
    theta = J.scaling.theta_of(to_device(slopes, problem.device), problem)
    return xp.maximum(theta, 0.0) if J.penalty.positive else theta


def _as_fit(
    measured: Measurements, J: LassoObjective, theta: Array, gap: Array, solver: str
) -> LinearFit:
    """The fit in the data's units."""
    problem = J.problem
    y_units = to_host(problem.term_units().y)
    coef = J.scaling.term_coefficients(theta, measured, add_y_mean=True)
    slopes = coef[problem.n_intercept :, :]
    slopes, intercept = problem.in_data_units(slopes, problem.intercept_of(coef))
    dual_gap = HOST.xp.maximum(gap, 0.0) * y_units * y_units
    return LinearFit(slopes, intercept, solver, dual_gap=dual_gap)
