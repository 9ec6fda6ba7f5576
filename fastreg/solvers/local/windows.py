"""The last stage, which answers every query: each gets its own nearest rows and its own origin.

Weights are handled as logarithms, so none underflows. A window grows until the rows beyond it
cannot matter. Its normal equation is tried first, then refined, and else left to `elimination`.
"""

import math
from dataclasses import dataclass

from ...backend import Array, threads, tiles
from ..arrays import EPS, TINY
from . import elimination, systems
from .kernels import GAUSSIAN
from .problem import Problem

FIRST_SIZE = 32  # rows in a first window
BATCH_ENTRIES = 1 << 19  # of the terms of a batch of windows
NEGLIGIBLE = -38.0  # the log of the share of weight that may lie beyond a window
EDGE = 1e-13  # rows this close to a window's edge, in its squared radius, lie on it
MAX_REFINED_GAIN = 1e7
REFINEMENTS = 3
SMALL_WINDOW = 192  # rows; smaller windows are gathered faster than tiles are multiplied
MANY_QUERIES = 2048


def stage(problem: Problem, Q: Array, largest: int | None = None) -> Array:
    """Answer the queries whose windows hold up to `largest` rows: by default, all."""
    xp, n, out = problem.place.xp, problem.n_rows, problem.unanswered(Q.shape[1])
    pending, m = problem.place.arange(Q.shape[1]), _first_size(problem)
    while pending.shape[0]:
        m = n if 2 * m > n else m
        values, crowded = _answer_all(problem, xp.take(Q, pending, axis=1), m)
        out, pending = tiles.put_columns_(out, pending, values), pending[xp.isnan(values[0, :])]
        if m == n or (largest and m >= largest):
            break
        m *= 2 if largest else 16 if crowded and not problem.kernel.is_compact else 4
    return out


def small_stage(problem: Problem, Q: Array) -> Array | None:
    """Go first where many queries have few rows each, as a sample of them shows."""
    n_queries = Q.shape[1]
    if n_queries < MANY_QUERIES or problem.n_rows < 8 * SMALL_WINDOW:
        return None
    sample = Q[:, :: n_queries // 16]
    rows = problem.geometry.neighbours.nearest(problem.geometry.scaled(sample), SMALL_WINDOW)
    if 2 * int(problem.place.xp.count_nonzero(_Windows.of(problem, sample, rows).whole)) < 16:
        return None
    return stage(problem, Q, SMALL_WINDOW)


def _first_size(problem: Problem) -> int:
    if problem.neighbours is None:
        return FIRST_SIZE if problem.n_rows > 8 * FIRST_SIZE else problem.n_rows
    counts = problem.geometry.counts
    copies = 1.0 if counts is None else int(problem.place.xp.sum(counts)) / problem.n_rows
    return math.ceil(problem.neighbours / copies * problem.stretch**2) + 1


def _answer_all(problem: Problem, Q: Array, m: int) -> tuple[Array, bool]:
    """The outputs from windows of m rows, and whether the weight hardly falls within them."""
    xp, geometry, polynomial = problem.place.xp, problem.geometry, problem.polynomial
    each = m * (polynomial.n_terms + problem.Y.shape[0] + Q.shape[0])
    each = max(each, geometry.neighbours.prepare(Q.shape[1], m))
    spans = threads.spans(Q.shape[1], max(1, problem.tile_entries(BATCH_ENTRIES) // each))

    def on_batch(span: slice) -> tuple[Array, float]:
        rows = geometry.neighbours.nearest(geometry.scaled(Q[:, span]), m)
        windows = _Windows.of(problem, Q[:, span], rows)
        return windows.answer(), float(xp.min(windows.fall))

    values, falls = zip(*problem.each(on_batch, spans, Q.shape[1] * each), strict=True)
    return xp.concat(values, axis=1), min(falls) > -2


def _at(values: Array, rows: Array, xp: Array) -> Array:
    """values[..., rows]."""
    flat = xp.take(values, xp.reshape(rows, (-1,)), axis=values.ndim - 1)
    return xp.reshape(flat, (*values.shape[:-1], *rows.shape))


@dataclass
class _Windows:
    """A batch of queries, each with the same number of rows. Weights are relative to the largest."""

    problem: Problem
    Q: Array  # (features, queries)
    rows: Array  # (queries, m)
    X: Array  # (features, queries, m)
    square: Array  # (queries, m): squared distances in bandwidths
    log_w: Array  # (queries, m)
    beyond: Array  # (queries,): the log of a bound on the weight outside the window
    fall: Array  # (queries,): the log of the kernel at the farthest row, over that at the nearest
    radius: Array  # (queries,), in bandwidths

    @classmethod
    def of(cls, problem: Problem, Q: Array, rows: Array) -> "_Windows":
        xp, geometry = problem.place.xp, problem.geometry
        X, w = _at(geometry.X, rows, xp), _at(problem.w, rows, xp)
        Z = (X - Q[:, :, None]) / geometry.scale[:, :, None]
        square = xp.sum(Z * Z, axis=0)
        w = xp.where(square > 0, w, 0.0) if problem.leave_out else w
        radius = xp.ones_like(square[:, 0])
        if problem.kernel.is_compact:
            log_kernel, fall, radius = _compact_kernel(problem, rows, square, w)
        else:
            log_kernel = _falling_kernel(problem, X, Z, square)
            fall = xp.min(log_kernel, axis=1)
        log_w = log_kernel + xp.log(w)
        top = xp.max(log_w, axis=1)
        beyond = fall + math.log(problem.total_weight) - top
        if rows.shape[1] == problem.n_rows:
            beyond = xp.full_like(top, -math.inf)
        return cls(problem, Q, rows, X, square, log_w - top[:, None], beyond, fall, radius)

    @property
    def whole(self) -> Array:
        return self.beyond < NEGLIGIBLE

    def only(self, chosen: Array) -> "_Windows":
        xp = self.problem.place.xp
        Q, X = (xp.take(A, chosen, axis=1) for A in (self.Q, self.X))
        rest = (self.rows, self.square, self.log_w, self.beyond, self.fall, self.radius)
        rows, *rest_chosen = (xp.take(A, chosen, axis=0) for A in rest)
        return _Windows(self.problem, Q, rows, X, *rest_chosen)

    def answer(self) -> Array:
        problem, xp = self.problem, self.problem.place.xp
        out, pending = problem.unanswered(self.Q.shape[1]), xp.nonzero(self.whole)[0]
        enough_rows = 2 * self.rows.shape[1] >= problem.polynomial.n_terms
        for method in (_by_normal_equation, _by_elimination)[1 - enough_rows :]:
            if pending.shape[0]:
                some = self if pending.shape[0] == self.Q.shape[1] else self.only(pending)
                values = method(_Terms(some))
                out = tiles.put_columns_(out, pending, values)
                pending = pending[xp.isnan(values[0, :])]
        return out


def _falling_kernel(problem: Problem, X: Array, Z: Array, square: Array) -> Array:
    """The log kernel less that of the nearest row, without subtracting two large distances."""
    xp = problem.place.xp
    nearest = xp.argmin(square, axis=1)[None, :, None] + xp.zeros_like(X[:, :, :1], dtype=xp.int64)
    step = (X - xp.take_along_axis(X, nearest, axis=2)) / problem.geometry.scale[:, :, None]
    excess = xp.sum(step * (Z + xp.take_along_axis(Z, nearest, axis=2)), axis=0)
    if problem.kernel is GAUSSIAN:
        return -0.5 * excess
    distance = xp.sqrt(square)
    return -excess / (distance + xp.min(distance, axis=1, keepdims=True) + TINY)


def _compact_kernel(problem: Problem, rows: Array, square: Array, w: Array) -> tuple[Array, ...]:
    """The log kernel, its bound outside the rows, and the radius.

    A window with no weight inside its edge takes the nearest rows that have some, equally.
    """
    xp, counts = problem.place.xp, problem.geometry.counts
    farthest, edge = xp.max(square, axis=1), xp.ones_like(square[:, 0])
    if problem.neighbours:
        if counts is None:
            edge = tiles.kth_smallest_(square + 0.0, problem.neighbours)
            held = xp.full_like(rows[:, 0], rows.shape[1])
        else:
            edge = tiles.weighted_kth(square, problem.neighbours, _at(counts, rows, xp))
            held = xp.sum(_at(counts, rows, xp), axis=1)
        edge = xp.where(held >= problem.neighbours, edge * problem.stretch**2, math.inf)
    assert problem.kernel.of_square
    inside = square < edge[:, None] * (1 - EDGE)
    kernel = problem.kernel.of_square(xp.where(inside, square / edge[:, None], 1.0))

    empty = ~xp.any(inside & (w > 0), axis=1)
    nearest = xp.min(xp.where(w > 0, square, math.inf), axis=1) * (1 + EDGE)
    kernel = xp.where(empty[:, None], xp.astype(square <= nearest[:, None], xp.float64), kernel)
    closed = xp.where(empty, farthest > nearest, farthest >= edge * (1 - EDGE))
    fall = xp.where(closed, -math.inf, xp.zeros_like(edge))
    radius = xp.sqrt(xp.where((edge > 0) & (edge < math.inf), edge, 1.0))
    return xp.log(kernel), fall, radius


class _Terms:
    """Each window's terms about its weighted mean: A (queries, terms, m), and `at` the query."""

    def __init__(self, windows: _Windows) -> None:
        self.windows, self.problem = windows, windows.problem
        problem, X = windows.problem, windows.X
        xp, polynomial = problem.place.xp, problem.polynomial
        self.w = xp.exp(windows.log_w)
        self.mass = xp.sum(self.w, axis=1)
        self.origin = xp.zeros_like(windows.Q)
        if polynomial.intercept:  # taken from the heaviest row, so a constant feature becomes zero
            top = xp.argmax(self.w, axis=1)[None, :, None] + xp.zeros_like(
                X[:, :, :1], dtype=xp.int64
            )
            first = xp.take_along_axis(X, top, axis=2)
            self.origin = first[:, :, 0] + xp.vecdot(X - first, self.w) / self.mass
        self.scale = problem.geometry.scale * windows.radius
        Z = xp.where(windows.log_w > -math.inf, X - self.origin[:, :, None], 0.0)
        self.A = xp.permute_dims(polynomial.terms(Z / self.scale[:, :, None]), (1, 0, 2))
        self.at = polynomial.terms((windows.Q - self.origin) / self.scale)
        self.Y = xp.permute_dims(_at(problem.Y, windows.rows, xp), (1, 2, 0))

    def outside(self) -> Array:
        """A bound on the terms of the rows that could matter beyond each window."""
        windows, problem = self.windows, self.problem
        xp = problem.place.xp
        reach = 2 * xp.sqrt(xp.max(windows.square, axis=1)) + 1
        extent = problem.geometry.farthest(self.origin)
        return problem.polynomial.terms(
            xp.minimum(extent, reach) if problem.polynomial.intercept else extent
        )

    def outputs(self, sound: Array, row_weights: Array, beta: Array) -> Array:
        """The outputs, from each row's weight in each fit, (queries, m)."""
        windows, problem, xp = self.windows, self.problem, self.problem.place.xp
        fitted = (row_weights[:, None, :] @ self.Y)[:, 0, :].T
        w = _at(problem.w, windows.rows, xp)
        per_weight = row_weights / xp.where(w > 0, w, 1.0)
        influence = xp.sum(xp.where(windows.square == 0, per_weight, 0.0), axis=1)
        variance = None
        if problem.variance_weights is not None:
            variance = xp.vecdot(
                per_weight, per_weight * _at(problem.variance_weights, windows.rows, xp)
            )
        if problem.coefficients:
            beta = problem.polynomial.about_zero(beta, self.origin, self.scale)
        return problem.outputs(sound, fitted, influence, variance, beta)


def _by_normal_equation(terms: _Terms) -> Array:
    problem, A, at = terms.problem, terms.A, terms.at
    xp = problem.place.xp
    beyond = xp.exp(terms.windows.beyond)
    WA = A * terms.w[:, None, :]
    M, b = (xp.permute_dims(WA @ B, (1, 2, 0)) for B in (A.mT, terms.Y))
    equations = systems.Systems.scaled(problem, M, (beyond / EPS + 1e-200) * terms.outside() ** 2)
    fit = systems.solve(problem, equations, b, at, terms.mass)
    row_weights, sound = (fit.v.T[:, None, :] @ WA)[:, 0, :], fit.sound

    # The rows' weights must reproduce the query's terms. Refining that on the rows themselves
    # removes the ridge, and mends a poorly conditioned system.
    for refinement in range(1 + REFINEMENTS * (not problem.coefficients)):
        defect = at - (A @ row_weights[:, :, None])[:, :, 0].T
        if refinement:
            size = xp.max(xp.abs(defect) * equations.unit, axis=0) * xp.sqrt(terms.mass)
            sound |= (size < 1e-14) & (fit.gain < MAX_REFINED_GAIN) & (fit.gain * beyond < 1e-14)
            if xp.all(sound):
                break
        v = equations.solve(defect[:, None, :])[:, 0, :] * equations.unit
        row_weights = row_weights + (v.T[:, None, :] @ WA)[:, 0, :]
    return terms.outputs(sound, row_weights, fit.beta)


def _by_elimination(terms: _Terms) -> Array:
    problem, windows, xp = terms.problem, terms.windows, terms.problem.place.xp
    offset = xp.abs(terms.origin) / terms.scale
    fit = elimination.fit(problem, terms.A, terms.at.T, windows.log_w, offset.T)
    outside = windows.beyond + 2 * xp.log(xp.max(terms.outside(), axis=0))
    sound = (windows.beyond == -math.inf) | (outside < fit.weakest + NEGLIGIBLE)
    beta = None
    if problem.coefficients:
        beta = xp.permute_dims(fit.to_coefficients @ (fit.from_targets @ terms.Y), (1, 2, 0))
    return terms.outputs(sound, fit.row_weights, beta)
