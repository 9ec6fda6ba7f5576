"""Three ways to solve windows from their own rows. Each answers only where it is accurate.

All three find the *row weights* l of the fit Σ l_i·y_i, which are a row of the smoother matrix.
"""

import math
from collections.abc import Callable
from typing import Any

from ..._backend import Array
from ..._backend.arrays import EPS, at_rows
from ..._backend.portable.window_terms import DenseTerms, StackedTerms
from .. import penalty, systems
from ..outputs import Outputs
from ..problem import LocalProblem, TooCostly
from . import elimination, pseudoinverse
from .weighting import LOG_NEGLIGIBLE, Neighbourhoods, one_row_each

REFINEMENTS = 3  # at most, before a window goes to a slower method
NEGLIGIBLE_RESIDUAL = 1e-14  # in scaled terms: little more than rounding
MAX_LOG_PENALTY = 200.0  # over the heaviest row: it holds the slopes at zero, and cannot overflow


class WindowTerms:
    """Each query's weighted least-squares problem, with terms in (x - origin) / scale.

    `design` is the design matrix, with the methods of `DenseTerms`, and w is (queries, m). A
    penalty appends its own rows to `design`, `w`, `log_w` and `Y`.
    """

    def __init__(
        self, nearby: Neighbourhoods, w: Array, design: Any, origin: Array, scale: Array
    ) -> None:
        problem, xp = nearby.problem, nearby.problem.device.xp
        self.nearby, self.problem = nearby, problem
        self.origin, self.scale = origin, scale
        self.design = self.design_without_penalty = design
        self.w, self.log_w = w, nearby.log_w
        self.total_weight = xp.sum(w, axis=1)
        self.Y = xp.permute_dims(at_rows(problem.Y, nearby.rows), (1, 2, 0))  # (queries, m, k)
        self.query_terms = problem.polynomial.terms((nearby.Q - origin) / scale)
        self.x = problem.functional(self.query_terms)  # the wanted value is x'β
        if problem.penalty:
            self._add_penalty_rows()

    def _add_penalty_rows(self) -> None:
        problem, xp = self.problem, self.problem.device.xp
        n_queries, m, k = self.Y.shape
        R = penalty.rows(problem.polynomial, self.query_terms, xp.ones_like(problem.frame.scale))
        log_w = xp.minimum(math.log(problem.penalty) - self.nearby.log_unit, MAX_LOG_PENALTY)
        log_w = xp.broadcast_to(log_w[:, None], (n_queries, R.shape[1]))
        self.design = StackedTerms(self.design, m, DenseTerms(R.mT))
        self.log_w = xp.concat([self.log_w, log_w], axis=1)
        self.w = xp.concat([self.w, xp.exp(log_w)], axis=1)
        self.Y = xp.concat([self.Y, problem.device.zeros((n_queries, R.shape[1], k))], axis=1)

    @classmethod
    def about_mean(cls, nearby: Neighbourhoods) -> "WindowTerms":
        """Take the terms in radii about each window's weighted mean, if there is an intercept."""
        problem, X = nearby.problem, nearby.X
        xp, polynomial = problem.device.xp, problem.polynomial
        w = xp.exp(nearby.log_w)
        if polynomial.intercept:  # measured from the heaviest row, a constant feature is exactly 0
            heaviest = one_row_each(X, xp.argmax(w, axis=1))
            origin = heaviest[:, :, 0] + xp.vecdot(X - heaviest, w) / xp.sum(w, axis=1)
        else:
            origin = xp.zeros_like(nearby.Q)
        scale = problem.frame.scale * nearby.radius
        Z = xp.where(nearby.log_w > -math.inf, X - origin[:, :, None], 0.0)
        A = xp.permute_dims(polynomial.terms(Z / scale[:, :, None]), (1, 0, 2))
        return cls(nearby, w, DenseTerms(A), origin, scale)

    @property
    def offset(self) -> Array:
        """The magnitude of the origin, which sets how coarsely the data is rounded."""
        return abs(self.origin) / self.scale

    def largest_terms_outside(self) -> Array:
        """Bound the terms of the rows outside each window that could matter: (terms, queries)."""
        problem, xp = self.problem, self.problem.device.xp
        extent = problem.frame.farthest(self.origin)
        if problem.polynomial.intercept:  # farther out, the kernel falls faster than the terms grow
            window_size = xp.sqrt(xp.max(self.nearby.squared_distances, axis=1))
            extent = xp.minimum(extent, 2 * window_size + 1)
        return problem.polynomial.terms(extent)

    def outputs(self, is_accurate: Array, row_weights: Array, beta: Array) -> Outputs:
        """Return the outputs, given each row's weight in each fit, (queries, m)."""
        nearby, problem, xp = self.nearby, self.problem, self.problem.device.xp
        fitted = (row_weights[:, None, :] @ self.Y)[:, 0, :].T
        w = at_rows(problem.w, nearby.rows)
        row_weights = row_weights[:, : w.shape[1]]  # without those of the penalty's rows
        per_weight = row_weights / xp.where(w > 0, w, 1.0)
        influence = xp.sum(xp.where(nearby.squared_distances == 0, per_weight, 0.0), axis=1)
        variance = shortfall = None
        if problem.variance_weights is not None:
            u = at_rows(problem.variance_weights, nearby.rows)
            variance = xp.vecdot(per_weight, per_weight * u)
        if problem.shortfall:
            reproduced = self.design_without_penalty.sums(row_weights[:, :, None])[:, :, 0].T
            shortfall = (self.x - reproduced)[problem.polynomial.linear, :] * self.scale
        if problem.coefficients:
            beta = problem.in_data_units(beta, self.query_terms, self.origin, self.scale)
        found = problem.outputs(self.scale, fitted, influence, variance, shortfall, beta)
        return found.only_where(is_accurate)


def suited_to(problem: LocalProblem, m: int) -> list[Callable[[WindowTerms], Outputs]]:
    """Return the methods to try on windows of m rows, cheapest first."""
    p = problem.polynomial.n_terms
    if 2 * m < p and not problem.penalty:
        return [by_elimination]
    may_hold_all_weight = m == problem.n_rows or problem.kernel.is_compact
    if p >= problem.device.tuning.projection_min_terms and may_hold_all_weight:
        return [by_normal_equation, by_projection, by_elimination]
    return [by_normal_equation, by_elimination]


def by_normal_equation(terms: WindowTerms) -> Outputs:
    """Solve X'WX β = X'Wy, with iterative refinement of the row weights."""
    problem, design, x, w = terms.problem, terms.design, terms.x, terms.w
    xp = problem.device.xp
    XtWX = xp.permute_dims(design.gram(w), (1, 2, 0))
    XtWy = xp.permute_dims(design.sums(w[:, :, None] * terms.Y), (1, 2, 0))
    outside = xp.exp(terms.nearby.log_outside)
    error = (outside / EPS + systems.UNDERFLOW_ERROR) * terms.largest_terms_outside() ** 2
    equations = systems.ScaledSystems.of(XtWX, error)
    fit = systems.solve(problem, equations, XtWy, x, terms.total_weight)
    row_weights = w * design.at_rows(fit.v.T[:, :, None])[:, :, 0]

    # The row weights must reproduce the query's terms: X'l = x. Refining that on the rows
    # themselves removes the ridge, and recovers the digits that poor conditioning has lost.
    is_accurate = fit.is_accurate
    for refinement in range(1 + REFINEMENTS * (not problem.coefficients)):
        residual = x - design.sums(row_weights[:, :, None])[:, :, 0].T
        if refinement:
            size = xp.max(xp.abs(residual) * equations.unit, axis=0) * xp.sqrt(terms.total_weight)
            is_accurate |= (
                (size < NEGLIGIBLE_RESIDUAL)
                & (fit.amplification < systems.MAX_REFINED_AMPLIFICATION)
                & (fit.amplification * outside < NEGLIGIBLE_RESIDUAL)
            )
            if xp.all(is_accurate):
                break
        v = equations.solve(residual[:, None, :])[:, 0, :] * equations.unit
        row_weights = row_weights + w * design.at_rows(v.T[:, :, None])[:, :, 0]
    return terms.outputs(is_accurate, row_weights, fit.beta)


def by_projection(terms: WindowTerms) -> Outputs:
    """Solve singular windows by `pseudoinverse`. A window must hold every row of any weight."""
    problem, xp = terms.problem, terms.problem.device.xp
    has_weight = xp.astype(terms.log_w > -math.inf, xp.float64)
    x = terms.x.T[:, :, None]
    fit = pseudoinverse.fit(problem, terms.design, terms.w, has_weight, x, terms.Y, terms.offset)
    beta = None if fit.beta is None else xp.permute_dims(fit.beta, (1, 2, 0))
    has_all_rows = terms.nearby.log_outside == -math.inf
    return terms.outputs(fit.is_accurate & has_all_rows, fit.row_weights, beta)


def by_elimination(terms: WindowTerms) -> Outputs:
    """Solve any window by `elimination`, unless a row outside it could outweigh a pivot."""
    problem, xp, A = terms.problem, terms.problem.device.xp, terms.design.A
    _, p, m = A.shape
    if p * m * min(p, m) > problem.max_elimination:
        raise TooCostly
    fit = elimination.fit(problem, A, terms.x.T, terms.log_w, terms.offset)
    log_outside = terms.nearby.log_outside
    outside_strength = log_outside + 2 * xp.log(xp.max(terms.largest_terms_outside(), axis=0))
    is_accurate = (log_outside == -math.inf) | (outside_strength < fit.weakest + LOG_NEGLIGIBLE)
    beta = None
    if problem.coefficients:
        beta = xp.permute_dims(fit.to_coefficients @ (fit.from_targets @ terms.Y), (1, 2, 0))
    return terms.outputs(is_accurate, fit.row_weights, beta)
