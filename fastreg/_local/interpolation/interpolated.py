"""A smoother that interpolates its outputs, and fits directly where no surface covers a query."""

import copy
import math
from dataclasses import replace

from ..._backend import HOST, Array, fetch, move, to_device, to_host
from ..._backend.arrays import TINY
from ..._backend.random import sample_indices
from .. import dispatch, spread
from ..moments import tiled
from ..outputs import Outputs
from ..problem import LocalProblem
from ..smoother import Smoother
from ..unique_points import UniquePoints
from . import tree
from .surface import SIDE_NODES, Surface

# The errors that interpolation may add to each output.
FIT_ERROR = 1e-3  # of y's deviation
SLOPE_ERROR = 1e-2  # of y's deviation over the feature's
VARIANCE_ERROR = 1e-2  # relative
MIN_VARIANCE_ERROR = 1e-300  # absolute, so that no tolerance is zero
INFLUENCE_ERROR = 1e-3  # absolute, since it is subtracted from 1
SHORTFALL_ERROR = 1e-7  # in the feature's scale: it is zero wherever the window determines the fit

PILOT_ROWS = 100  # direct fits at this many rows show how small the residuals are
CELL_SHARE = 0.2  # of a window's rows that a cell may hold: R's `cell`


def applies(smoother: Smoother, n_queries: int) -> bool:
    """Whether interpolation can save time, which needs more queries than a cell has nodes.

    With one feature, direct fits take linear time anyway.
    """
    d, has_span = smoother.rows.points.shape[0], smoother.problem.neighbours is not None
    return has_span and d > 1 and n_queries > tree.ROWS_PER_NODE * SIDE_NODES**d


def interpolating(smoother: Smoother) -> Smoother:
    """Return the smoother of `surface="interpolate"`, whose tolerance is set by y's deviation."""
    problem = smoother.problem
    if not applies(smoother, problem.n_rows):
        return smoother
    xp, counts = problem.device.xp, smoother.rows.counts
    unweighted = xp.ones_like(problem.w) if counts is None else xp.astype(counts, xp.float64)
    deviation = xp.minimum(*(spread.deviations(problem.Y, w) for w in (unweighted, problem.w)))
    return with_surfaces(smoother, smoother.rows, to_host(deviation), covers_box=True)


def for_residuals(smoother: Smoother, X: Array, Y: Array, share: float) -> Smoother:
    """Return a smoother that interpolates at its rows (X, Y) to within `residual_scale`."""
    if not applies(smoother, smoother.problem.n_rows):
        return smoother
    return with_surfaces(smoother, smoother.rows, residual_scale(smoother, X, Y, share))


def residual_scale(smoother: Smoother, X: Array, Y: Array, share: float) -> Array:
    """Return the `y_scale` at which fits err by this share of the first decile of |residual|."""
    device = smoother.rows.device
    xp, pilot = device.xp, sample_indices(device, X.shape[1], min(PILOT_ROWS, X.shape[1]))
    X, Y = (xp.take(A, pilot, axis=1) for A in (X, Y))
    sizes = xp.sort(xp.abs(Y - smoother.at(UniquePoints(X)).fitted) / smoother.y_unit, axis=1)
    decile = to_host(sizes[:, X.shape[1] // 10, None])
    return share / FIT_ERROR * decile + TINY


def with_surfaces(
    smoother: Smoother, expected: UniquePoints, y_scale: Array, covers_box: bool = False
) -> Smoother:
    """Return a copy of the smoother that interpolates near the `expected` queries.

    Tolerances are shares of `y_scale`, which is (targets, 1) in y's unit. `covers_box` is as in
    `tree.build`.
    """
    other = copy.copy(smoother)
    other.answer = _Surfaces(expected, smoother.rows.total, y_scale, covers_box).answer
    return other


class _Surfaces:
    """A surface for each set of wanted outputs, built when it is first asked for."""

    def __init__(
        self, expected: UniquePoints, n_rows: int, y_scale: Array, covers_box: bool
    ) -> None:
        self.expected, self.queries_per_row = expected, expected.total / n_rows
        self.y_scale, self.covers_box = y_scale, covers_box
        self.built: dict[tuple[object, ...], tuple[Array, Surface]] = {}  # with its weights

    def answer(self, problem: LocalProblem, Q: Array) -> Outputs:
        """Do what `dispatch.answer` does, but interpolate where a surface covers the query."""
        if problem.coefficients and not problem.about_query:  # they have no scale for a tolerance
            return dispatch.answer(problem, Q)
        interpolated = Outputs(problem.layout, self._surface(problem).at(Q))
        out = dispatch.answer(problem, Q, out=interpolated)
        if problem.variance_weights is not None and problem.along is None and self.covers_box:
            # An interval is centred on exactly the fit that `predict` gives.
            out.fitted = self.answer(replace(problem, variance_weights=None), Q).fitted
        return out

    def _surface(self, problem: LocalProblem) -> Surface:
        """Return the cached surface, or build one if there is none for these variance weights."""
        u = problem.variance_weights
        key = u is None, problem.coefficients, problem.along
        kept = self.built.get(key)
        if kept is None or (u is not None and not problem.device.xp.all(kept[0] == u)):
            kept = self.built[key] = u, self._build(problem)
        return kept[1]

    def _build(self, problem: LocalProblem) -> Surface:
        assert problem.neighbours

        def fit_at(nodes: Array, is_needed: bool) -> Array:
            Q = to_device(nodes, problem.device)
            if is_needed:
                return to_host(dispatch.answer(problem, Q, stages=dispatch.FALLBACK).packed)
            return to_host(tiled.at_bandwidths(problem, Q, None).packed)

        points, counts = fetch(self.expected.points, self.expected.counts)
        surface = tree.build(
            fit_at,
            self._tolerance(problem),
            points,
            counts,
            problem.geometry.host_frame.scale[:, 0],
            CELL_SHARE * problem.neighbours * self.queries_per_row,
            self.covers_box,
        )
        return move(surface, problem.device)

    def _tolerance(self, problem: LocalProblem) -> tree.Tolerance:
        """Return the tolerance of each output. One that no caller reads may have any error."""
        absolute = Outputs.full(problem.layout, 1, math.inf, HOST)
        relative = Outputs.full(problem.layout, 1, 0.0, HOST)
        if problem.along is None and not problem.coefficients:
            absolute.fitted[:] = FIT_ERROR * self.y_scale
        if problem.variance_weights is not None:
            absolute.variance[:], relative.variance[:] = MIN_VARIANCE_ERROR, VARIANCE_ERROR
            absolute.influence[:] = INFLUENCE_ERROR if problem.along is None else math.inf
        if problem.shortfall:
            absolute.shortfall[:] = SHORTFALL_ERROR * problem.geometry.host_frame.scale
        if problem.coefficients:
            x_scale = to_host(spread.deviations(problem.geometry.X, problem.w))
            slopes = absolute.coefficients[problem.polynomial.linear, :, 0]
            slopes[:] = SLOPE_ERROR * self.y_scale.T / x_scale
        return tree.Tolerance(absolute.packed, relative.packed)
