"""Each query's nearest rows and their weights, as logarithms, so that none underflows."""

import math
from dataclasses import dataclass, fields
from typing import NamedTuple

from ..._backend import Array, namespace, ops
from ..._backend.arrays import TINY, at_rows
from ..problem import LocalProblem

LOG_NEGLIGIBLE = -38.0  # the log of a share of weight that changes no digit: about EPS / 7
EDGE = 1e-13  # a row whose u² is this close to 1 lies on the window's edge, and has no weight


def one_row_each(X: Array, chosen: Array) -> Array:
    """Take from X (features, queries, m) each query's chosen row: shape (features, queries, 1)."""
    xp = namespace(X)
    return xp.take_along_axis(X, xp.broadcast_to(chosen[:, None], (*X.shape[:2], 1)), axis=2)


@dataclass
class Neighbourhoods:
    """A batch of queries, each with its m nearest rows. Weights are relative to its largest."""

    problem: LocalProblem
    Q: Array  # (features, queries)
    X: Array  # (features, queries, m), or None if only the distances were taken
    rows: Array  # (queries, m): their indices
    squared_distances: Array  # (queries, m), in bandwidths
    log_w: Array  # (queries, m): the kernel times the row's own weight
    log_outside: Array  # (queries,): a bound on the total weight of all other rows
    radius: Array  # (queries,), in bandwidths
    log_unit: Array  # (queries,): the largest weight itself

    @classmethod
    def of(cls, problem: LocalProblem, Q: Array, rows: Array) -> "Neighbourhoods":
        X = at_rows(problem.geometry.X, rows)
        Z = (X - Q[:, :, None]) / problem.frame.scale[:, :, None]
        squares = problem.device.xp.sum(Z * Z, axis=0)
        excess = None if problem.kernel.is_compact else _excess(problem, X, Z, squares)
        return cls.from_distances(problem, Q, rows, X, squares, excess)

    @classmethod
    def from_distances(
        cls, problem: LocalProblem, Q: Array, rows: Array, X: Array, squares: Array, excess: Array
    ) -> "Neighbourhoods":
        """Weigh rows by their squared distances, and by the excess of those over the least."""
        xp, w = problem.device.xp, at_rows(problem.w, rows)
        if problem.leave_out:
            w = xp.where(squares > 0, w, 0.0)
        if problem.kernel.is_compact:
            kernel = _compact_kernel(problem, rows, squares, w)
        else:
            kernel = _decaying_kernel(problem, squares, excess)
        log_w = kernel.log_values + xp.log(w)
        log_largest = xp.max(log_w, axis=1)
        if rows.shape[1] == problem.n_rows:
            log_outside = xp.full_like(log_largest, -math.inf)
        else:
            log_outside = kernel.log_decay + math.log(problem.sum_bound) - log_largest
        return cls(
            problem,
            Q,
            X,
            rows,
            squares,
            log_w=log_w - log_largest[:, None],
            log_outside=log_outside,
            radius=kernel.radius,
            log_unit=log_largest + kernel.log_unit,
        )

    @property
    def is_complete(self) -> Array:
        """Whether the weight of all other rows is negligible, for each query."""
        return self.log_outside < LOG_NEGLIGIBLE

    def only(self, chosen: Array) -> "Neighbourhoods":
        """Return those of the queries with these indices."""
        take = self.problem.device.xp.take
        taken = {
            name: take(getattr(self, name), chosen, axis=1 if name in ("Q", "X") else 0)
            for name in (field.name for field in fields(self))
            if name != "problem"
        }
        return Neighbourhoods(self.problem, **taken)


class _LogKernel(NamedTuple):
    """The kernel at each query's rows, which is exp(log_unit + log_values)."""

    log_values: Array  # (queries, m)
    log_unit: Array  # (queries,)
    log_decay: Array  # (queries,): a bound on the kernel at any other row, over that at the nearest
    radius: Array  # (queries,), in bandwidths


def _excess(problem: LocalProblem, X: Array, Z: Array, squares: Array) -> Array:
    """Return each squared distance less the nearest row's, without subtracting large numbers."""
    xp = problem.device.xp
    nearest = xp.argmin(squares, axis=1)
    step = (X - one_row_each(X, nearest)) / problem.frame.scale[:, :, None]
    return xp.sum(step * (Z + one_row_each(Z, nearest)), axis=0)


def _decaying_kernel(problem: LocalProblem, squares: Array, excess: Array) -> _LogKernel:
    """Evaluate exp(-u**p / p) relative to the nearest row's, which is at u0.

    The log is -(u**p - u0**p) / p. That is written as a multiple of the excess u² - u0², so that
    nothing cancels far from the rows.
    """
    xp, p = problem.device.xp, problem.kernel.power
    least = xp.min(squares, axis=1, keepdims=True)
    if p == 1:
        log_values = -excess / (xp.sqrt(squares) + xp.sqrt(least) + TINY)
    else:
        log_values = excess * (-1 / p)
        if p > 2:  # a**n - b**n = (a - b) · Σ a**i · b**(n - 1 - i)
            log_values *= sum(squares**i * least ** (p // 2 - 1 - i) for i in range(p // 2))
    log_unit = -(least[:, 0] ** (p / 2)) / p
    return _LogKernel(log_values, log_unit, xp.min(log_values, axis=1), xp.ones_like(log_unit))


def _compact_kernel(problem: LocalProblem, rows: Array, squares: Array, w: Array) -> _LogKernel:
    """Evaluate a compact kernel.

    If no row of any weight lies inside a window, the nearest ones that have weight count equally.
    """
    xp, kernel = problem.device.xp, problem.kernel
    edge = _squared_radii(problem, rows, squares)
    is_inside = squares < edge[:, None] * (1 - EDGE)
    u_squared = xp.where(is_inside, squares / edge[:, None], 1.0)
    s = kernel.factor * (xp.sqrt(u_squared) if kernel.has_cusp else u_squared)
    values = ops.kernel_weights_(s, kernel)

    is_empty = ~xp.any(is_inside & (w > 0), axis=1)
    nearest = xp.min(xp.where(w > 0, squares, math.inf), axis=1) * (1 + EDGE)
    values = xp.where(is_empty[:, None], xp.astype(squares <= nearest[:, None], xp.float64), values)
    farthest, zeros = xp.max(squares, axis=1), xp.zeros_like(edge)
    has_all_rows = xp.where(is_empty, farthest > nearest, farthest >= edge * (1 - EDGE))
    return _LogKernel(
        log_values=xp.log(values),
        log_unit=xp.where(is_empty, -math.inf, zeros),
        log_decay=xp.where(has_all_rows, -math.inf, zeros),
        radius=xp.sqrt(xp.where((edge > 0) & (edge < math.inf), edge, 1.0)),
    )


def _squared_radii(problem: LocalProblem, rows: Array, squares: Array) -> Array:
    """Return each query's squared radius. It is infinite if LOESS needs more rows than these."""
    xp, counts = problem.device.xp, problem.geometry.counts
    if not problem.neighbours:
        return xp.ones_like(squares[:, 0])
    if counts is None:
        kth = ops.kth_smallest_(squares + 0.0, problem.neighbours)
        n_rows = xp.full_like(rows[:, 0], rows.shape[1])
    else:
        counts = at_rows(counts, rows)
        kth = ops.kth_smallest_(squares, problem.neighbours, counts)
        n_rows = xp.sum(counts, axis=1)
    return xp.where(n_rows >= problem.neighbours, kth * problem.stretch**2, math.inf)
