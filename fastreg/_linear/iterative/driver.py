"""A fit by descent from start to end: it decides whether to store H, and builds the result."""

import math
from dataclasses import replace

from ..._backend import HOST
from .. import direct
from ..accuracy import mixed_precision
from ..equation import NormalEquation
from ..problem import LeastSquaresProblem
from ..result import LinearFit
from ..statistics import measure_columns, measure_gram
from . import matrix_free
from .averaged_sgd import state_after
from .descent import Condition, Descent
from .methods import Settings
from .monitor import Monitor
from .objective import Coefficients, Objective, passes_before_hessian
from .step_sums import measure_steps
from .unscaled import UnscaledObjective

STEPS_BEFORE_NEWTON = 20  # are taken on data where no descent can confirm its convergence
SIX_DIGITS = 1e-6  # the default tolerance, and the tightest that reduced precision can serve


def solve(
    problem: LeastSquaresProblem,
    alpha: float,
    settings: Settings,
    start: Coefficients | None = None,
    monitor: Monitor | None = None,
) -> LinearFit:
    """Fit by descent. If that falls short and the settings allow it, end on a Newton step."""
    rows = problem.rows
    descent = descend(problem, alpha, settings, None, start, monitor)
    is_final = descent.is_within_tolerance or descent.is_stopped or not settings.allows_newton_step
    if is_final or not direct.fits_in_memory(direct.gram_size(rows), rows.device):
        fit = replace(result(descent), qr_factor=descent.J.qr_factor())
    else:
        fit = _after_newton_step(descent, problem, alpha)
    return fit if monitor is None else monitor.finish(fit)


def descend(
    problem: LeastSquaresProblem,
    alpha: float,
    settings: Settings,
    aim: float | None = None,
    start: Coefficients | None = None,
    monitor: Monitor | None = None,
) -> Descent:
    """Descend to the tolerance. Steps with a stored H are cheap, and go on to `aim` if given."""
    rows, max_steps = problem.rows, settings.max_steps
    objective = Objective if settings.scale else UnscaledObjective
    if rows.n_features <= rows.device.tuning.upfront_hessian_features:
        may_reduce = aim is None and settings.tol >= SIX_DIGITS and settings.scale
        with rows.preparing_for(rows.n_features):
            reduced = mixed_precision.measure_to_six_digits(problem, alpha) if may_reduce else None
            equation = NormalEquation(measure_gram(problem, alpha, reduced), alpha)
            J = objective(equation) if reduced is None else Objective(equation, is_reduced=True)
            J.store_hessian()
        descent = Descent(J, settings).begin(start, monitor)
    else:
        J = objective(NormalEquation(measure_columns(problem, alpha), alpha))
        passes = passes_before_hessian(rows)
        if passes == math.inf:
            return descend_matrix_free(J, settings, _after(max_steps), math.inf, start, monitor)
        # H is formed once the passes have cost as much as it does, or if columns seem collinear.
        descent = descend_matrix_free(
            J, settings, _after(min(max_steps, passes)), 0, start, monitor
        )
        if descent.is_within_tolerance or _after(max_steps)(descent):
            return descent
        descent.store_hessian()
    has_patience = monitor is not None and monitor.patience is not None
    if settings.allows_newton_step and aim is None and not has_patience and _cannot_finish(descent):
        max_steps = min(max_steps, descent.n_steps + STEPS_BEFORE_NEWTON)
    descent.converge(_after(max_steps), aim)
    return descent


def descend_matrix_free(
    J: Objective,
    settings: Settings,
    gives_up: Condition,
    spare: float = math.inf,
    start: Coefficients | None = None,
    monitor: Monitor | None = None,
) -> Descent:
    """Descend with a pass for each step, and spend up to `spare` more on collinear columns."""
    converge = matrix_free.converge_scaled if settings.scale else matrix_free.converge_unscaled
    with J.problem.rows.preparing_for(None):
        return converge(Descent(J, settings).begin(start, monitor), gives_up, spare)


def _after(n_steps: float) -> Condition:
    return lambda descent: descent.n_steps >= n_steps or descent.is_stopped


def _cannot_finish(descent: Descent) -> bool:
    """Whether H is so nearly singular that rounding alone keeps the error above the tolerance."""
    tol = max(descent.settings.tol, SIX_DIGITS)
    return (descent.J.least_eigenvalue or 0) * tol < descent.stopping.rounding_floor


def result(descent: Descent) -> LinearFit:
    """The fit at the descent's θ."""
    J = descent.J
    slopes, intercept = J.model(descent.theta)
    return LinearFit(
        slopes,
        intercept,
        descent.settings.method,
        n_iter=descent.n_steps,
        converged=descent.is_within_tolerance,
        losses=J.losses(HOST.xp.stack(descent.mse_changes)),
        initial_loss=float(J.losses(descent.initial_mse_change)),
        sgd_state=state_after(J.measured, J.spreads, slopes),
    )


def _after_newton_step(descent: Descent, problem: LeastSquaresProblem, alpha: float) -> LinearFit:
    """The fit after θ ← θ - H⁻¹∇J(θ). J is quadratic, so that is the direct solution."""
    J, rows = descent.J, problem.rows
    known = None if J.is_reduced else J.equation.measured
    exact = direct.solve(problem, alpha, solver="normal", known=known)
    theta = J.scaling.theta_of(exact.coef, J.problem)
    before, after = (descent.theta, descent.gradient), (theta, J.gradient(theta))
    (sums,) = measure_steps(before, [after], descent.b)
    descent.mse_changes.append(HOST.xp.minimum(sums.mse_change, descent.mse_changes[-1]))
    descent.report(theta, Coefficients(exact.coef, exact.intercept))
    is_small = rows.n_features <= rows.device.tuning.hessian_max_features
    return replace(
        result(descent),
        coef=exact.coef,
        intercept=exact.intercept,
        solver=f"{descent.settings.method}+newton",
        converged=True,
        qr_factor=exact.qr_factor if is_small else None,
        sgd_state=state_after(J.measured, J.spreads, exact.coef),
    )
