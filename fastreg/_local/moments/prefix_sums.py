"""One feature and a polynomial kernel: exact moments in O(rows + queries), from prefix sums.

This is the updating method of Fan and Marron (1994) and of Seifert, Brockmann, Engel and Gasser
(1994). `power_sums` has its formula. Powers of x are taken about the centre of each run of nearby
queries, which keeps that formula from cancelling.

It still cancels where a window's weight lies far from its query, or in a small part of the window,
as in a tail or a tight cluster. Those queries get a second try, in which a run's rows are cut into
three *zones*: the left edge, the core and the right edge. Each zone takes powers about its own
median row, and the three sets of moments are then added.
"""

import functools
import itertools
from typing import NamedTuple

from ..._backend import HOST, Array, fetch, ops, to_host
from ..._backend.arrays import ratio, spans
from .. import systems
from ..geometry import in_bandwidths
from ..outputs import Outputs
from ..polynomial import shifted_moments
from ..problem import LocalProblem
from .power_sums import PIECES_AT_ONCE, PowerSums, from_edge, squared_kernel
from .runs import PaddedRuns, Run, distance_to_ends, find_runs, in_batches, radii, window_cuts

MIN_QUERIES = 32  # fewer are quicker in tiles
SUMS_PER_ROW = 128  # about the most that are held for a row, with several targets
WORK_PER_ROW = 20  # in array entries, to decide on threads
ROWS_PER_QUERY = 16  # with sparser queries, fewer go together, so that their rows stay in cache
CORE_RADIUS = 0.8  # in radii: beyond it, the kernel is expanded about its edge
LEFT, CORE, RIGHT = -1, 0, 1  # the zones, each as the side of the query on which it lies


class _Intervals(NamedTuple):
    """The queries' windows, each from q - h to q + h."""

    q: Array
    h: Array
    cuts: Array  # (3, queries), as `window_cuts` gives them


def applies(problem: LocalProblem) -> bool:
    polynomial = problem.polynomial
    return problem.kernel.is_compact and polynomial.n_features == 1 and polynomial.intercept


def stage(problem: LocalProblem, Q: Array, in_zones: bool = False) -> Outputs | None:
    device, tuning, n_queries = problem.device, problem.device.tuning, Q.shape[1]
    is_large = n_queries >= MIN_QUERIES and n_queries * problem.n_rows >= tuning.prefix_min_pairs
    if not (is_large and applies(problem)):
        return None
    q = Q[0, :]
    h = radii(problem, q)
    cuts = window_cuts(problem.geometry.X[0, :], q, h)
    runs = find_runs(tuning.run_min_pairs, *fetch(q, h, cuts[0, :], cuts[2, :]))
    piece = device.affordable(tuning.prefix_piece_rows, SUMS_PER_ROW)
    on_batch = functools.partial(_answer, problem, _Intervals(q, h, cuts), piece, in_zones)
    batches = in_batches(runs, PIECES_AT_ONCE * piece)
    pieces = problem.parallel_map(on_batch, batches, WORK_PER_ROW * problem.n_rows)
    return problem.gather(n_queries, pieces)


def _answer(
    problem: LocalProblem, intervals: _Intervals, piece: int, in_zones: bool, runs: list[Run]
) -> tuple[Array, Outputs]:
    """Return the indices of some runs' queries, and their outputs."""
    device = problem.device
    sums = _zones(problem, intervals, piece, runs) if in_zones else [_RunSums(problem, runs, piece)]
    padded = sums[0].padded

    def on_span(span: slice) -> Outputs:
        some = _Intervals(*(padded.at_queries(values, span) for values in intervals))
        parts = [part.moments(some, span) for part in sums]
        return systems.answer(problem, _added(problem, parts, some) if in_zones else parts[0])

    size = device.affordable(device.tuning.prefix_queries, SUMS_PER_ROW)
    size = min(size, ROWS_PER_QUERY * size * padded.n_queries // padded.length + 1)
    return padded.members, Outputs.concat([on_span(span) for span in spans(padded.n_queries, size)])


class _RunSums:
    """The power sums over all rows of some runs, about each run's centre."""

    def __init__(self, problem: LocalProblem, runs: list[Run], piece: int) -> None:
        device, xp = problem.device, problem.device.xp
        self.problem = problem
        self.padded = padded = PaddedRuns(problem, runs)
        x, w = padded.at_rows(problem.geometry.X[0, :]), padded.at_rows(problem.w[None, :])
        self.centres, self.units = self._centres_and_units(runs, x)
        z = in_bandwidths(x, self.centres[:, None], self.units[:, None])

        kernel = self._kernel()
        weights = xp.concat([w, w * padded.at_rows(problem.Y)])
        self.plain = PowerSums(problem, kernel, weights, z, piece)
        self.squared = None
        if problem.variance_weights is not None:
            weights = padded.at_rows(problem.variance_weights[None, :])
            self.squared = PowerSums(problem, squared_kernel(kernel), weights, z, piece)
        self.target_error = None
        if problem.weighted_abs_y is not None:
            is_real = device.arange(padded.length) < device.indices([[run.length] for run in runs])
            abs_y = xp.where(is_real, padded.at_rows(problem.weighted_abs_y), 0.0)
            self.target_error = len(kernel) / 2 * xp.sum(abs_y, axis=2)

    def _centres_and_units(self, runs: list[Run], x: Array) -> tuple[Array, Array]:
        centres = self.problem.device.floats([run.centre for run in runs])
        return centres, distance_to_ends(centres, x[:, 0], x[:, -1])

    def _kernel(self) -> tuple[float, ...]:
        return self.problem.kernel.polynomial

    def moments(self, intervals: _Intervals, span: slice) -> systems.Moments:
        """Return the moments of a span of the runs' queries, whose windows are `intervals`."""
        padded = self.padded
        centre, unit = padded.by_query(self.centres, span), padded.by_query(self.units, span)
        t = in_bandwidths(intervals.q, centre, unit)
        cuts = intervals.cuts + padded.by_query(padded.cut_offsets, span)
        found = self._summed(t, intervals.h / unit, cuts, centre, unit)
        found.error = padded.by_query(self.plain.error(padded.ends), span)
        if self.squared:
            found.error_of_squared = padded.by_query(self.squared.error(padded.ends), span)
        if self.target_error is not None:
            found.target_error = padded.by_query(self.target_error, span)
        return found

    def _summed(
        self, t: Array, h: Array, cuts: Array, centre: Array, unit: Array
    ) -> systems.Moments:
        """Return the moments in z = (x - centre) / unit, with their errors still to be set."""
        polynomial, xp = self.problem.polynomial, self.problem.device.xp
        found = self.plain.moments(t, h, cuts)
        by_target = xp.permute_dims(found[: polynomial.n_terms, 1:, :], (1, 0, 2))
        return systems.Moments(
            sums=xp.concat([found[:, 0, :], xp.reshape(by_target, (-1, found.shape[2]))]),
            squared=self.squared.moments(t, h, cuts)[:, 0, :] if self.squared else None,
            error=None,
            query_terms=polynomial.terms(t[None, :]),
            origin=centre[None, :],
            scale=unit[None, :],
        )


class _ZoneSums(_RunSums):
    """The power sums over one zone of some runs, about the zone's median row.

    The runs that it is given hold just that zone's rows, which may be none.
    """

    def __init__(self, problem: LocalProblem, runs: list[Run], piece: int, side: int) -> None:
        self.side = side
        starts, stops = [run.rows.start for run in runs], [run.rows.stop for run in runs]
        self.limits = problem.device.indices([starts, stops])

        def with_a_row(run: Run) -> Run:  # the limits keep an added row out of every window
            first = min(run.rows.start, problem.n_rows - 1)
            return run._replace(rows=slice(first, first + max(run.length, 1)))

        super().__init__(problem, [with_a_row(run) for run in runs], piece)

    def _centres_and_units(self, runs: list[Run], x: Array) -> tuple[Array, Array]:
        problem, xp = self.problem, self.problem.device.xp
        medians = problem.device.indices([(run.rows.start + run.rows.stop) // 2 for run in runs])
        centres = xp.take(problem.geometry.X[0, :], medians)
        units = distance_to_ends(centres, x[:, 0], x[:, -1])
        return centres, xp.where(units > 0, units, problem.frame.scale[0, 0])

    def _kernel(self) -> tuple[float, ...]:
        kernel = self.problem.kernel.polynomial
        return kernel if self.side == CORE else from_edge(kernel)

    def moments(self, intervals: _Intervals, span: slice) -> systems.Moments:
        padded, xp, (q, h, cuts) = self.padded, self.problem.device.xp, intervals
        centre, unit = padded.by_query(self.centres, span), padded.by_query(self.units, span)
        start, stop = xp.unstack(padded.by_query(self.limits, span))
        cuts = xp.minimum(xp.maximum(cuts, start), stop)
        has_rows = xp.astype(cuts[2, :] > cuts[0, :], xp.float64)
        if self.side == CORE:
            t = in_bandwidths(q, centre, unit)
        else:  # the edge takes the query's place, and all rows lie on its inner side
            t = (q - centre + self.side * h) / unit
            cuts = xp.stack([cuts[0, :], cuts[1 + self.side, :], cuts[2, :]])
        h = h / unit
        found = self._summed(t, h, cuts + padded.by_query(padded.cut_offsets, span), centre, unit)

        def error_of(sums: PowerSums) -> Array:
            return has_rows * sums.error_at(padded.by_query(sums.totals(padded.ends), span), t, h)

        found.error = error_of(self.plain)
        if self.squared:
            found.error_of_squared = error_of(self.squared)
        if self.target_error is not None:
            kernel_bound = xp.sum(self.plain.coefficient_bounds(t, h), axis=0)
            found.target_error = has_rows * padded.by_query(self.target_error, span) * kernel_bound
        return found


def _zones(
    problem: LocalProblem, intervals: _Intervals, piece: int, runs: list[Run]
) -> list[_RunSums]:
    """Return the sums of each zone that holds any rows, the longest first."""
    device, xp = problem.device, problem.device.xp
    first_queries = device.indices([run.queries.start for run in runs])
    core_radii = CORE_RADIUS * xp.take(intervals.h, first_queries)
    centres = device.floats([run.centre for run in runs])
    core_ends = xp.concat([centres - core_radii, centres + core_radii])
    borders = to_host(xp.searchsorted(problem.geometry.X[0, :], core_ends)).reshape(2, -1)
    starts, stops = [run.rows.start for run in runs], [run.rows.stop for run in runs]
    borders = [starts, *HOST.xp.clip(borders, starts, stops).tolist(), stops]
    zones: list[_RunSums] = []
    for side, (lows, highs) in zip((LEFT, CORE, RIGHT), itertools.pairwise(borders), strict=True):
        rows = map(slice, lows, highs)
        parts = [run._replace(rows=some) for run, some in zip(runs, rows, strict=True)]
        if any(part.length for part in parts):
            zones.append(_ZoneSums(problem, parts, piece, side))
    return sorted(zones, key=lambda zone: -zone.padded.length)


def _added(
    problem: LocalProblem, zones: list[systems.Moments], intervals: _Intervals
) -> systems.Moments:
    """Add up the zones' moments, in radii about each window's weighted mean."""
    polynomial, q, h = problem.polynomial, intervals.q, intervals.h
    origin = q
    if polynomial.degree:  # the mean is q + Σ w·(x - q) / Σ w
        offsets = (
            (m.origin[0, :] - q) * m.sums[0, :] + m.scale[0, :] * m.sums[1, :] for m in zones
        )
        origin = q + ratio(sum(offsets), sum(m.sums[0, :] for m in zones))
    changes = [(_Rescaling(problem, m, origin, h), m) for m in zones]
    total = systems.Moments(
        sums=sum(change.of_sums(m.sums) for change, m in changes),
        squared=None,
        error=sum(change.of_error(m.error) for change, m in changes),
        query_terms=polynomial.terms(((q - origin) / h)[None, :]),
        origin=origin[None, :],
        scale=h[None, :],
    )
    if problem.variance_weights is not None:
        total.squared = sum(change.of_moments(m.squared) for change, m in changes)
        total.error_of_squared = sum(change.of_error(m.error_of_squared) for change, m in changes)
    if problem.weighted_abs_y is not None:
        total.target_error = sum(m.target_error for m in zones)
    return total


class _Rescaling:
    """The change from a zone's coordinate z to (x - origin) / h, which is factor · z + gap."""

    def __init__(
        self, problem: LocalProblem, zone: systems.Moments, origin: Array, h: Array
    ) -> None:
        self.xp = xp = problem.device.xp
        self.n_terms, self.n_moments = problem.polynomial.n_terms, problem.polynomial.n_moments
        self.gap, self.factor = (zone.origin[0, :] - origin) / h, zone.scale[0, :] / h
        self.powers = ops.powers(xp.ones_like(h), self.factor * xp.ones_like(h), self.n_moments)

    def of_moments(self, moments: Array) -> Array:
        return shifted_moments(moments * self.powers[: moments.shape[0], :], self.gap)

    def of_sums(self, sums: Array) -> Array:
        """Convert the moments of w, and then those of each target's w·y."""
        ends = [0, *range(self.n_moments, sums.shape[0] + 1, self.n_terms)]
        return self.xp.concat([self.of_moments(sums[a:b, :]) for a, b in itertools.pairwise(ends)])

    def of_error(self, error: Array) -> Array:
        """Bound the errors of the new even moments, by Minkowski's inequality."""
        bounds = [error[0, :]]
        for a in range(1, self.n_terms):
            scaled = self.factor * error[a, :] ** (0.5 / a)
            shifted = self.xp.abs(self.gap) * error[0, :] ** (0.5 / a)
            bounds.append((scaled + shifted) ** (2 * a))
        return self.xp.stack(bounds)
