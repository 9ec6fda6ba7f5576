"""The stage for any number of features: the moments of nearby queries are Φ @ W, tile by tile.

Nearby queries form a *group*, whose terms share one origin and therefore one Φ. `ops.kernel_sums`
takes the product for a *batch*, which is one group on the host, and as many as memory allows on a
GPU. It may skip the rows beyond a cutoff distance, whose weight then counts as error.
"""

import math
from typing import Any

from ..._backend import Array, fetch, fused, ops
from ..._backend.arrays import EPS, at_rows
from ..._backend.portable.kernel_sums import Sources
from .. import systems
from ..geometry import in_bandwidths
from ..outputs import Outputs
from ..problem import LocalProblem
from . import runs

# Building Φ must cost less than fitting each window by itself.
MAX_MOMENTS = 30_000  # with more, too few queries fit in memory together
MAX_TERMS_PER_QUERY = 6

GROUP_WIDTHS = (100.0, 32.0, 7.0)  # in bandwidths, by degree: a wider group loses more digits
COMPACT_NARROWING = 3  # a compact kernel's rows lie about this many times nearer than a Gaussian's
MAX_OFFSET_SQUARED = 1e4  # in radii from a group's centre; distances lose EPS times this
SKIPPED_SHARE = 1e-20  # of a window's weight, at most, at degree 0; a tenth of it for each degree
FEW_QUERIES = 24  # so few LOESS queries are grouped without an estimate of their radii
BISECTED_ROWS = 64  # with more rows of one feature, binary search finds the radii sooner
SUMS_PER_WEIGHT = 50  # adding to this many sums takes as long as computing the weight

# A larger group shares Φ and Python's calls among more queries. A smaller one skips more rows.
MIN_GROUP, MIN_COMPACT_GROUP, MAX_GROUP = 256, 64, 1024  # queries
QUERIES_PER_SUM = 8  # at least, so that building Φ costs little next to multiplying it
ENOUGH_GROUPS = 256  # with more queries than fill these, the groups grow
MIN_THREAD_GROUP = 32  # queries, in a group that is halved to keep two threads busy
GROUP_PAIRS = 1 << 21  # of rows and queries: with fewer, a group's fixed cost dominates
MAX_GROUP_OF_FEW_ROWS = 4096  # queries, in a group that grows to reach GROUP_PAIRS


def applies(problem: LocalProblem, n_queries: int) -> bool:
    polynomial = problem.polynomial
    return (
        polynomial.n_moments <= MAX_MOMENTS
        and polynomial.n_terms <= MAX_TERMS_PER_QUERY * n_queries
        and not problem.kernel.has_jump  # the rounding of a distance could switch a row on or off
    )


def stage(problem: LocalProblem, Q: Array) -> Outputs | None:
    return at_bandwidths(problem, Q, None) if applies(problem, Q.shape[1]) else None


def at_bandwidths(problem: LocalProblem, Q: Array, multiples: list[float] | None) -> Outputs:
    """Return the outputs of all queries at each multiple of the bandwidths in turn (None: at 1)."""
    device, polynomial = problem.device, problem.polynomial
    xp, n_queries = device.xp, Q.shape[1]
    copies = len(multiples or [1])
    width = GROUP_WIDTHS[polynomial.degree]
    width /= COMPACT_NARROWING if problem.kernel.is_compact else 1
    width *= min(multiples or [1])
    if problem.neighbours and n_queries > FEW_QUERIES:
        width *= _typical_radius(problem, Q)
    entries_per_query = copies * (problem.n_sums + polynomial.n_terms**2)
    batch_size = max(1, device.affordable(device.tuning.group_entries) // entries_per_query)
    group_size = _group_size(problem, n_queries)
    batches = ops.group_points(problem.frame.scaled(Q), width, group_size, batch_size)

    def on_batch(members: Array) -> tuple[Array, Outputs]:
        n_groups, size = members.shape
        indices, points = xp.reshape(members, (-1,)), at_rows(Q, members)
        if not multiples:
            return indices, _answer(problem, points, None)
        # Repeat each group for each multiple, with that multiple as its radius.
        squared_radii = device.floats([[m * m] for m in multiples for _ in range(n_groups)])
        found = _answer(problem, xp.tile(points, (1, copies, 1)), xp.tile(squared_radii, (1, size)))
        starts = device.indices([[i * n_queries] for i in range(copies)])
        return xp.reshape(starts + indices, (-1,)), found

    work = n_queries * problem.n_rows * (1 + problem.n_sums / SUMS_PER_WEIGHT)
    return problem.gather(copies * n_queries, problem.parallel_map(on_batch, batches, work))


def _group_size(problem: LocalProblem, n_queries: int) -> int:
    least = MIN_COMPACT_GROUP if problem.kernel.is_compact else MIN_GROUP
    size = min(max(least, QUERIES_PER_SUM * problem.n_sums, n_queries // ENOUGH_GROUPS), MAX_GROUP)
    size = max(size, min(GROUP_PAIRS // problem.n_rows, MAX_GROUP_OF_FEW_ROWS))
    if n_queries * problem.n_rows > 2 * problem.device.tuning.threaded_entries:  # for two threads
        size = min(size, max(MIN_THREAD_GROUP, math.ceil(n_queries / 2)))
    return size


def _typical_radius(problem: LocalProblem, Q: Array) -> float:
    """Return the median LOESS radius of about five evenly spaced queries."""
    geometry = problem.geometry
    assert problem.neighbours
    sample = problem.frame.scaled(Q[:, Q.shape[1] // 10 :: Q.shape[1] // 5])
    D = ops.squared_distances(sample, geometry.neighbour_search.rows)
    squares = sorted(fetch(ops.kth_smallest_(D, problem.neighbours, geometry.counts))[0].tolist())
    return math.sqrt(squares[len(squares) // 2]) * problem.stretch


def _squared_loess_radii(problem: LocalProblem, Q: Array, centres: Array) -> Array:
    """Return (groups, size), in bandwidths, for the queries Q (features, groups, size)."""
    xp, geometry, scale = problem.device.xp, problem.geometry, problem.frame.scale
    assert problem.neighbours
    if Q.shape[0] == 1 and problem.n_rows > BISECTED_ROWS:
        radii = runs.radii(problem, xp.reshape(Q, (-1,))) / scale[0, 0]
        return xp.reshape(radii * radii, Q.shape[1:])
    squares = ops.kth_distance(Q, centres, geometry.X, geometry.counts, scale, problem.neighbours)
    return squares * problem.stretch**2


def _answer(problem: LocalProblem, Q: Array, squared_radii: Array | None) -> Outputs:
    """Return the outputs of the queries Q (features, groups, size), group after group."""
    frame, kernel, polynomial = problem.frame, problem.kernel, problem.polynomial
    xp, scale, (d, groups, size) = problem.device.xp, frame.scale, Q.shape
    centres = ops.group_centres(Q)
    Z = in_bandwidths(Q, centres[:, :, None], scale[:, :, None])
    if problem.neighbours:
        squared_radii = _squared_loess_radii(problem, Q, centres)
    sums, squared, cutoff = _kernel_sums(problem, Z, centres, squared_radii)

    # From here on, all groups' queries lie along one axis.
    Q, Z = xp.reshape(Q, (d, -1)), xp.reshape(Z, (d, -1))
    if groups > 1:
        centres = xp.reshape(xp.broadcast_to(centres[:, :, None], (d, groups, size)), (d, -1))
    h_squared = (
        problem.device.ones(1) if squared_radii is None else xp.reshape(squared_radii, (-1,))
    )
    squared_offsets = ops.sum_of_products(Z, Z) / h_squared

    if kernel.is_compact:  # near the edge a weight is a small difference, wrong by u's rounding
        cutoff = 1.0
        weight_error = (1 + squared_offsets) * problem.mean_weight
    else:  # the weight of the skipped rows
        weight_error = max(problem.total_weight * kernel.at(cutoff) / EPS, systems.UNDERFLOW_ERROR)
    # Without an intercept, the terms are about zero instead of the group's centre.
    shift = 0.0 if polynomial.intercept else xp.abs(centres) / scale
    largest_terms = polynomial.terms(_extent(Z, h_squared, cutoff, frame.farthest(centres), shift))
    moments = systems.Moments(
        sums=sums,
        squared=squared,
        error=weight_error * largest_terms**2,
        query_terms=polynomial.terms(Z if polynomial.intercept else Q / scale),
        origin=centres if polynomial.intercept else xp.zeros_like(scale),
        scale=scale,
        multiple=xp.sqrt(h_squared) if problem.penalty else 1.0,
    )
    return systems.answer(problem, moments).only_where(squared_offsets < MAX_OFFSET_SQUARED)


def _kernel_sums(
    problem: LocalProblem, Z: Array, centres: Array, squared_radii: Array | None
) -> tuple[Array, Array | None, float]:
    """Return the sums, those of the squared kernel, and the distance out to which they go."""
    frame, kernel, polynomial = problem.frame, problem.kernel, problem.polynomial

    def cutoff_for(lightest_window: float) -> float:  # its weight is in rows of average weight
        share = SKIPPED_SHARE / problem.sum_bound / 10**polynomial.degree
        negligible = share * lightest_window * problem.mean_weight
        return kernel.reach(math.log(max(negligible, systems.UNDERFLOW_ERROR)))

    rows = problem.geometry.X, problem.Y, problem.w, problem.variance_weights, problem.mean_weight
    sources = Sources(*rows, frame.low, frame.high, frame.scale, kernel, polynomial)
    return ops.kernel_sums(Z, centres, squared_radii, sources, cutoff_for)


@fused
def _extent(
    xp: Any, Z: Array, squared_radii: Array, cutoff: float, farthest: Array, shift: Array
) -> Array:
    """Bound each coordinate of the rows that were summed, about an origin `shift` off centre."""
    return xp.minimum(xp.abs(Z) + cutoff * xp.sqrt(squared_radii), farthest) + shift
