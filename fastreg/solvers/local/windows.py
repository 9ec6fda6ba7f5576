"""The last stage, which answers every query: each gets its own nearest rows and its own origin.

A window grows until the rows beyond it cannot matter. Its normal equation is tried first, then
refined, and else left to `elimination`.
"""

import math

from ...backend import Array, threads, tiles
from ..arrays import EPS
from . import elimination, systems
from .problem import Problem
from .weighting import NEGLIGIBLE, Windows, at_rows

FIRST_SIZE = 32  # rows in a first window
BATCH_ENTRIES = 1 << 19  # of the terms of a batch of windows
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
    if 2 * int(problem.place.xp.count_nonzero(Windows.of(problem, sample, rows).whole)) < 16:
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
        windows = Windows.of(problem, Q[:, span], rows)
        return _answer(windows), float(xp.min(windows.fall))

    values, falls = zip(*problem.each(on_batch, spans, Q.shape[1] * each), strict=True)
    return xp.concat(values, axis=1), min(falls) > -2


def _answer(windows: Windows) -> Array:
    """The outputs of the windows that are whole and large enough, by the cheaper method first."""
    problem, xp, count = windows.problem, windows.problem.place.xp, windows.Q.shape[1]
    out, pending = problem.unanswered(count), xp.nonzero(windows.whole)[0]
    enough_rows = 2 * windows.rows.shape[1] >= problem.polynomial.n_terms
    for method in (_by_normal_equation, _by_elimination)[1 - enough_rows :]:
        if pending.shape[0]:
            values = method(_Terms(windows if pending.shape[0] == count else windows.only(pending)))
            out = tiles.put_columns_(out, pending, values)
            pending = pending[xp.isnan(values[0, :])]
    return out


class _Terms:
    """Each window's terms about its weighted mean: A (queries, terms, m), and `at` the query."""

    def __init__(self, windows: Windows) -> None:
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
        self.Y = xp.permute_dims(at_rows(problem.Y, windows.rows), (1, 2, 0))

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
        w = at_rows(problem.w, windows.rows)
        per_weight = row_weights / xp.where(w > 0, w, 1.0)
        influence = xp.sum(xp.where(windows.square == 0, per_weight, 0.0), axis=1)
        variance = None
        if problem.variance_weights is not None:
            variance = xp.vecdot(
                per_weight, per_weight * at_rows(problem.variance_weights, windows.rows)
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
