"""Ridge with an alpha for each target. Targets that share one are solved together."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

from .._backend import HOST, namespace
from .._backend.arrays import submatrix
from .._data import ArrayRows, Rows
from .._data.mapped import mapped
from . import auto, direct, dual, qr
from .dual_equation import DualEquation
from .problem import LeastSquaresProblem
from .result import LinearFit
from .statistics import Measurements, measure_columns, measure_gram

STEPS_PER_FIT = 40  # conjugate gradients take about this many steps for each alpha


def solve_each_alpha(
    alphas: Sequence[float], solve: Callable[[float, list[int]], LinearFit]
) -> LinearFit:
    """Call solve(alpha, its targets) for each distinct alpha, and join the fits into one.

    `solve` may fit all targets instead of those asked for. If it does so for the least alpha, the
    QR factor of that fit is kept.
    """
    groups = {a: [j for j, own in enumerate(alphas) if own == a] for a in sorted(set(alphas))}
    fits = [solve(alpha, targets) for alpha, targets in groups.items()]
    if len(fits) == 1:
        return fits[0]
    xp = namespace(fits[0].coef)
    parts = []
    for fit, targets in zip(fits, groups.values(), strict=True):
        coef = xp.concat([fit.intercept[None, :], fit.coef])
        parts.append(submatrix(coef, None, targets) if coef.shape[1] == len(alphas) else coef)
    order = [j for targets in groups.values() for j in targets]
    coef = submatrix(xp.concat(parts, axis=1), None, HOST.xp.argsort(order).tolist())
    return LinearFit(
        coef[1:, :],
        coef[0, :],
        fits[0].solver,
        n_iter=max(fit.n_iter for fit in fits),
        converged=all(fit.converged for fit in fits),
        qr_factor=fits[0].qr_factor if fits[0].coef.shape[1] == len(alphas) else None,
    )


def _with_targets(targets: list[int], part: ArrayRows) -> ArrayRows:
    Y = submatrix(part.Y, None, targets)
    return ArrayRows(part.X, Y, part.w, part.device, precision=part.precision)


def _problem_for(problem: LeastSquaresProblem, targets: list[int]) -> LeastSquaresProblem:
    """Return the problem of these targets alone."""
    rows, old = problem.rows, problem.preprocessor
    units = old.units and old.units._replace(y=submatrix(old.units.y, targets))
    return replace(
        problem,
        rows=mapped(rows, functools.partial(_with_targets, targets)),
        preprocessor=replace(old, y_shift=submatrix(old.y_shift, targets), units=units),
    )


def restricted(measured: Measurements, targets: list[int]) -> Measurements:
    """Return the measurements of these targets alone."""
    if len(targets) == measured.yty.shape[0]:
        return measured
    return replace(
        measured,
        problem=_problem_for(measured.problem, targets),
        y_totals=submatrix(measured.y_totals, targets),
        Xty=submatrix(measured.Xty, None, targets),
        yty=submatrix(measured.yty, targets),
    )


def from_gram(measured: Measurements, alphas: Sequence[float]) -> LinearFit:
    """Solve the normal equation for each alpha, all from the same X'X."""

    def solve_one(alpha: float, targets: list[int]) -> LinearFit:
        known = measured if alpha == min(alphas) else restricted(measured, targets)
        return direct.solve_normal(known.problem, alpha, known=known)

    return solve_each_alpha(alphas, solve_one)


def from_dual(B: DualEquation, alphas: Sequence[float]) -> LinearFit:
    """Solve the dual form for each alpha, all from the same BB'."""
    return solve_each_alpha(alphas, lambda alpha, _: dual.solve(B, alpha))


def from_factor(least: LinearFit, alphas: Sequence[float]) -> LinearFit:
    """Solve for each alpha from the QR factor of `least`, the fit at the least alpha."""
    kept = least.qr_factor
    assert kept is not None
    return solve_each_alpha(
        alphas, lambda alpha, _: least if alpha == min(alphas) else qr.solve(kept, alpha)
    )


def solve(rows: Rows, alphas: Sequence[float], fit_intercept: bool, solver: str) -> LinearFit:
    """Fit ridge with one alpha for each target, by any solver that `auto.solve` takes."""
    n_fits = len(set(alphas))
    if n_fits == 1:
        return auto.solve(rows, alphas[0], fit_intercept, solver, for_inference=False)
    with rows.preparing_for(direct.gram_size(rows)):
        problem = LeastSquaresProblem.of(rows, fit_intercept)
        if solver in ("normal", "qr") or (
            solver == "auto" and auto.suits_direct(problem, n_fits * STEPS_PER_FIT)
        ):
            return _solve_directly(problem, alphas, solver)

        def solve_one(alpha: float, targets: list[int]) -> LinearFit:
            return auto.SOLVERS[solver](_problem_for(problem, targets), alpha, False)

        return solve_each_alpha(alphas, solve_one)


def _solve_directly(
    problem: LeastSquaresProblem, alphas: Sequence[float], solver: str
) -> LinearFit:
    """Form the Gram matrix or the QR factor once, and solve with it for each alpha."""
    rows = problem.rows
    direct.require_memory(direct.gram_size(rows), rows.device)
    if direct.is_wide(rows):
        B = DualEquation(measure_columns(problem, max(alphas)))
        return replace(from_dual(B, alphas), qr_factor=direct.wide_factor(B.problem))
    if solver == "qr":
        return from_factor(direct.solve(problem, min(alphas), solver="qr"), alphas)
    return from_gram(measure_gram(problem, max(alphas)), alphas)
