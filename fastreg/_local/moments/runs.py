"""Windows on one sorted feature, and *runs*: consecutive queries whose windows share most rows."""

import functools
import itertools
from typing import Any, NamedTuple

from ..._backend import Array, fused, namespace
from ..._backend.arrays import at_rows
from ..._backend.portable.stacks import SCAN_BLOCK
from ..fallback.weighting import EDGE
from ..problem import LocalProblem

# A run spans at most this share of its first query's radius. A radius changes no faster than its
# query, so that is at most half the radius at the run's centre. Wider runs share more sums, and
# lose more digits to cancellation.
RUN_WIDTH = 0.4
MIN_RUN_QUERIES = 4  # fewer are quicker in tiles


@fused
def distance_to_ends(xp: Any, q: Array, first: Array, last: Array) -> Array:
    """Return the distance from q to the farther end of the interval [first, last]."""
    return xp.maximum(q - first, last - q)


def radii(problem: LocalProblem, q: Array) -> Array:
    """Return the radius of each query in q (queries,), in the data's units."""
    xp, m = problem.device.xp, problem.neighbours
    if m is None:
        return problem.frame.scale[0, 0] * xp.ones_like(q)
    _, x, midpoints = problem.geometry.sliding_window(m)
    last = x.shape[0] - m
    start = xp.searchsorted(midpoints, q) if last else xp.zeros_like(q, dtype=xp.int64)
    # The midpoints are rounded, so the windows just before and after are tried too.
    starts = (xp.maximum(start - 1, 0), start, xp.minimum(start + 1, last))
    candidates = (distance_to_ends(q, xp.take(x, s), xp.take(x[m - 1 :], s)) for s in starts)
    return functools.reduce(xp.minimum, candidates) * problem.stretch


@fused
def _is_on_edge(xp: Any, x: Array, q: Array, h: Array) -> Array:
    return xp.abs(x - q) >= h * (1 - EDGE / 2)


def window_cuts(x: Array, q: Array, h: Array) -> Array:
    """Return (3, queries): where in x each window of radius h begins, passes its query, and ends.

    A row on the edge has no weight, and is left out: a far one would swamp the sums with rounding.
    """
    xp = namespace(x)
    start = xp.searchsorted(x, q - h)
    middle = xp.searchsorted(x, q)
    stop = xp.searchsorted(x, q + h, side="right")
    ends = xp.stack([xp.minimum(start, x.shape[0] - 1), xp.maximum(stop - 1, 0)])
    on_edge = _is_on_edge(at_rows(x, ends), q, h)
    start = xp.where(on_edge[0, :], xp.minimum(start + 1, middle), start)
    stop = xp.where(on_edge[1, :], xp.maximum(stop - 1, middle), stop)
    return xp.stack([start, middle, stop])


class Run(NamedTuple):
    """Nearby queries, the rows of all their windows, and the point that powers are taken about."""

    queries: slice
    rows: slice
    centre: float

    @property
    def length(self) -> int:
        return self.rows.stop - self.rows.start


def find_runs(min_pairs: int, q: Array, h: Array, first: Array, last: Array) -> list[Run]:
    """Cut sorted queries into runs, and return those with `min_pairs` pairs of rows and queries.

    Each query q has the radius h and the rows first..last - 1. All arrays are on the host.
    """
    min_queries = MIN_RUN_QUERIES if min_pairs else 1
    runs, start = [], 0
    while start < len(q):
        stop = int(q.searchsorted(q[start] + RUN_WIDTH * h[start], side="right"))
        pairs = (stop - start) * (last[start] - first[start])
        if pairs >= max(min_pairs, 1) and stop - start >= min_queries:
            rows = slice(int(first[start:stop].min()), int(last[start:stop].max()))
            centre = float(q[start] + (q[stop - 1] - q[start]) / 2)
            runs.append(Run(slice(start, stop), rows, centre))
        start = stop
    return runs


def in_batches(runs: list[Run], most_rows: int) -> list[list[Run]]:
    """Group runs so that a batch has up to `most_rows` padded rows. A longer run goes alone."""
    batches: list[list[Run]] = []
    for run in sorted(runs, key=lambda run: -run.length):
        if batches and (len(batches[-1]) + 1) * (batches[-1][0].length + SCAN_BLOCK) <= most_rows:
            batches[-1].append(run)
        else:
            batches.append([run])
    return batches


def padded_length(n: int) -> int:
    """Return the room for a leading zero and n rows, in whole blocks of the prefix sum."""
    return n + SCAN_BLOCK - n % SCAN_BLOCK


class PaddedRuns:
    """Several runs in one array: their rows padded to one length, their queries one after another.

    The runs' prefix sums lie end to end. Adding a run's `cut_offsets` to the index of a row gives
    the place of the sum up to that row, and its `ends` is the place of its total.
    """

    def __init__(self, problem: LocalProblem, runs: list[Run]) -> None:
        self.device, self.runs = problem.device, runs
        self.length = max(run.length for run in runs)
        xp, stride = self.device.xp, padded_length(self.length)
        query_stops = list(itertools.accumulate(r.queries.stop - r.queries.start for r in runs))
        self.n_queries = query_stops[-1]

        table = [  # one upload, with a column for each run
            [run.rows.start for run in runs],
            [run.rows.stop - 1 for run in runs],
            [i * stride + run.length for i, run in enumerate(runs)],
            [i * stride - run.rows.start for i, run in enumerate(runs)],
            [run.queries.stop - stop for run, stop in zip(runs, query_stops, strict=True)],
            query_stops,
        ]
        first_rows, last_rows, self.ends, self.cut_offsets, query_offsets, stops = xp.unstack(
            self.device.indices(table)
        )
        positions = self.device.arange(self.n_queries)
        if len(runs) > 1:
            self.run_of_query = xp.searchsorted(stops, positions, side="right")
            rows = first_rows[:, None] + self.device.arange(self.length)
            self.rows = xp.minimum(rows, last_rows[:, None])
        self.members = positions + self.by_query(query_offsets, slice(None))  # among all queries

    def at_rows(self, values: Array) -> Array:
        """Arrange values (..., all rows) as (..., runs, length). A run's last row pads it."""
        if len(self.runs) == 1:
            return values[..., None, self.runs[0].rows]
        return at_rows(values, self.rows)

    def by_query(self, values: Array, span: slice) -> Array:
        """Give each query in the span its run's entry of values (..., runs). One run broadcasts."""
        if len(self.runs) == 1:
            return values
        return self.device.xp.take(values, self.run_of_query[span], axis=-1)

    def at_queries(self, values: Array, span: slice) -> Array:
        """Select from values (..., all queries) a span of these runs' queries."""
        if len(self.runs) == 1:
            return values[..., self.runs[0].queries][..., span]
        return self.device.xp.take(values, self.members[span], axis=-1)
