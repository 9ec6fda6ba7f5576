"""A Gaussian kernel in few dimensions: moments in O(rows + queries), to rounding.

Within a cell two bandwidths wide the kernel is a polynomial of modest degree in both the row and
the query. So a cell's rows are summed into Chebyshev moments, those are convolved from cell to cell
one axis at a time, and each query evaluates the Chebyshev series of its own cell.
"""

import functools
import math

from ...backend import Array, Place, threads, tiles, to_host
from ..arrays import EPS
from . import systems
from .cells import Cells, Chunks, Grid, routes
from .kernels import GAUSSIAN
from .problem import Problem

MAX_FEATURES = 3
REACH = 6  # cells on either side; the weight beyond is under 1e-27
NODES = (20, 22, 24)  # along each axis, by degree: enough for an error near 1e-15
SQUARED_KERNEL_NODES = 6  # more, since the squared kernel is narrower
SERIES_NOISE = 2.0  # of a cell's series, over EPS and the weight near it
BATCH_ENTRIES = 1 << 19
SLAB_ENTRIES = 1 << 22  # of the series that are held at one time

# Nanoseconds, to choose between this and tiles: for a pair in a tile, and here for a point, a
# multiply-add in a matmul, and starting at all.
PAIR, POINT, MULTIPLY_ADD, START = 1.5, 60.0, 0.05, 1.5e6


def applies(problem: Problem) -> bool:
    polynomial = problem.polynomial
    few = polynomial.n_features <= MAX_FEATURES
    return problem.kernel is GAUSSIAN and few and polynomial.intercept


def chebyshev(place: Place, u: Array, count: int) -> Array:
    """T_0(u), ..., T_{count - 1}(u) along a new first axis."""
    xp, twice = place.xp, 2 * u
    T = xp.empty((count, *u.shape), dtype=xp.float64, device=place.device)
    T[0, ...], T[1, ...] = 1.0, u
    for j in range(2, count):
        tiles.multiply_into(T, slice(j, j + 1), T[j - 1 : j, ...], twice)
        T[j, ...] -= T[j - 2, ...]
    return T


def _translation(place: Place, nodes: int, width: float, sharpness: int, top: int) -> Array:
    """Takes a cell's moments to the series of Σ kernel · (x - q)**a in a cell at each offset.

    The shape is (offset, moment, a, coefficient). `width` is in bandwidths.
    """
    xp, count = place.xp, place.floats(list(range(nodes)))
    # Angles are reduced in integers, or their rounding would be the largest error of all.
    turns = (count[:, None] * (2 * count + 1)) % (4 * nodes)
    cosines = xp.cos(turns * (math.pi / (2 * nodes)))
    to_series = cosines * xp.where(count > 0, 2 / nodes, xp.full_like(count, 1 / nodes))[:, None]
    offsets = place.floats(list(range(-REACH, REACH + 1)))[:, None, None]
    gaps = width * (offsets + (cosines[1, :, None] - cosines[1, :]) / 2)
    kernel = xp.exp(-0.5 * sharpness * gaps * gaps)
    return xp.stack([to_series @ (kernel * gaps**a) @ to_series.T for a in range(top + 1)], axis=2)


class _Plan:
    """The grid for one set of queries, and the cells whose queries repay a series."""

    def __init__(self, problem: Problem, Q: Array) -> None:
        self.problem, self.place, self.xp = problem, problem.place, problem.place.xp
        geometry, xp, self.d = problem.geometry, self.xp, Q.shape[0]
        extent, wide = geometry.high - geometry.low, 2 * geometry.scale
        width = xp.where(extent > 0, xp.minimum(wide, extent), wide)
        self.grid = Grid.about(geometry.X[:, problem.n_rows // 2, None], width)
        self.widths = to_host(self.grid.width / geometry.scale)[:, 0].tolist()
        self.sources = Cells.of(self.grid.keys(geometry.X, 0)[0], self.d == 1)
        keys, clear = self.grid.keys(Q, REACH + 1)
        self.targets = Cells.of(keys, self.d == 1)
        firsts = self.targets.starts
        firsts = firsts if self.targets.order is None else xp.take(self.targets.order, firsts)
        self.clear = xp.take(clear, firsts) & xp.all(xp.abs(self.grid.middle) < 2.0**44)
        self.nodes = NODES[problem.polynomial.degree]
        self.nodes += SQUARED_KERNEL_NODES * (problem.variance_weights is not None)

    def convolve(self, plan: list[Array], values: Array, taps: list[Array]) -> Array:
        """Convolve one number for each source cell."""
        xp = self.xp
        for route, tap in zip(plan, taps, strict=True):
            padded = xp.concat([values, self.place.zeros(1)])
            values = xp.reshape(xp.take(padded, xp.reshape(route, (-1,))), route.shape) @ tap
        return values

    def choose(self) -> bool:
        """Keep the target cells that gain over tiles. Return whether they repay the rows' part."""
        problem, xp, size = self.problem, self.xp, self.nodes**self.d
        n_series = problem.polynomial.n_moments + problem.polynomial.n_terms * problem.Y.shape[0]
        per_cell = 2 * MULTIPLY_ADD * self.d * n_series * size * self.nodes * (2 * REACH + 1)
        counts = xp.astype(self.targets.counts, xp.float64)
        hopeful = self.clear & (counts * (PAIR * problem.n_rows) > per_cell) & (counts > 2)
        if not xp.any(hopeful):
            return False
        self.targets, counts = self.targets.only(hopeful), counts[hopeful]
        plan = routes(self.grid, self.sources.keys, self.targets.keys, REACH)
        rows = xp.astype(self.sources.counts, xp.float64)
        near = self.convolve(plan, rows, [self.place.ones(2 * REACH + 1)] * self.d)
        gain = counts * (PAIR * near - POINT - MULTIPLY_ADD * n_series * size) - per_cell
        self.targets = self.targets.only(gain > 0)
        per_row = POINT + MULTIPLY_ADD * size * (1 + problem.Y.shape[0])
        rows_part = per_row * problem.n_rows + 2 * size * rows.shape[0]
        fits = size * rows.shape[0] < max(4 * SLAB_ENTRIES, 50 * problem.n_rows)
        return fits and float(xp.sum(xp.maximum(gain, 0.0))) > START + rows_part

    def bases(self, points: Array, size: int) -> tuple[Array, Array]:
        """Chebyshev products at points in chunks: of the first axis, and of the others together.

        The shapes are (chunks, nodes, size) and (chunks, nodes**(d - 1), size). With one feature,
        its polynomials are the second, and the first is a single 1.
        """
        xp = self.xp
        T = chebyshev(self.place, self.grid.within(points), self.nodes)
        T = xp.permute_dims(xp.reshape(T, (self.nodes, self.d, -1, size)), (1, 2, 0, 3))
        rest = T[-1, ...]
        if self.d == 3:
            rest = xp.reshape(T[1, :, :, None, :] * rest[:, None, :, :], (rest.shape[0], -1, size))
        return T[0, ...] if self.d > 1 else T[0, :, :1, :], rest

    def chunks(self, cells: Cells) -> tuple[Chunks, list[slice]]:
        entries = self.problem.tile_entries(BATCH_ENTRIES)
        per_point = self.nodes * (1, 8, 2 * self.nodes)[self.d - 1]
        chunks = Chunks(cells, (8, 32, 128)[self.d - 1], min(1024, entries // per_point))
        return chunks, threads.spans(chunks.count, max(1, entries // (per_point * chunks.size)))

    def moments(self, series: Array) -> Array:
        """Σ series · T_i(u_0) · T_j(u_1)... over each source cell: (cells, series, nodes**d)."""
        xp, (chunks, batches) = self.xp, self.chunks(self.sources)

        def on_batch(span: slice) -> Array:
            rows, real = chunks.points(span)
            first, rest = self.bases(xp.take(self.problem.geometry.X, rows, axis=1), chunks.size)
            values = xp.where(real, xp.take(series, rows, axis=1), 0.0)
            values = xp.permute_dims(
                xp.reshape(values, (series.shape[0], -1, chunks.size)), (1, 0, 2)
            )
            left = xp.reshape(
                values[:, :, None, :] * first[:, None, :, :], (first.shape[0], -1, chunks.size)
            )
            return xp.reshape(left @ rest.mT, (first.shape[0], series.shape[0], -1))

        parts = self.problem.each(on_batch, batches, self.problem.n_rows * self.nodes**self.d)
        return tiles.segment_sums(xp.concat(parts), chunks.firsts)

    def translate(self, plan: list[Array], moments: Array, top: int, sharpness: int) -> list[Array]:
        """From one series' moments to each target cell's series of each monomial up to `top`."""
        xp, nodes = self.xp, self.nodes
        found: dict[tuple[int, ...], Array] = {(): moments}
        for axis, route in enumerate(plan):
            G = _translation(self.place, nodes, self.widths[axis], sharpness, top)
            n_inputs = next(iter(found.values())).shape[0]
            used = xp.any(route < n_inputs, axis=0) | (self.place.arange(2 * REACH + 1) == REACH)
            route, G = route.T[used].T, G[used]
            inputs, found = found, {}
            for monomial, values in inputs.items():
                count = top - len(monomial) + 1
                out = self._along_axis(
                    route, values, xp.reshape(G[:, :, :count, :], (-1, count * nodes))
                )
                for a in range(count):
                    part = out[:, :, a * nodes : (a + 1) * nodes]
                    found[(*monomial, *[axis] * a)] = xp.reshape(part, (out.shape[0], -1))
        return [found[monomial] for monomial in self.problem.polynomial.factors(top)]

    def _along_axis(self, route: Array, values: Array, G: Array) -> Array:
        """Convolve the leading axis of each cell's tensor, which becomes the last."""
        xp, rest = self.xp, self.nodes ** (self.d - 1)
        values = xp.concat([values, xp.zeros_like(values[:1, :])])

        def on_batch(span: slice) -> Array:
            near = xp.take(values, xp.reshape(route[span, :], (-1,)), axis=0)
            if rest == 1:
                return (xp.reshape(near, (-1, G.shape[0])) @ G)[:, None, :]
            return xp.reshape(near, (-1, G.shape[0], rest)).mT @ G

        step = max(1, self.problem.tile_entries(BATCH_ENTRIES) // (G.shape[0] * rest))
        batches = threads.spans(route.shape[0], step)
        return xp.concat(self.problem.each(on_batch, batches, route.shape[0] * G.shape[0] * rest))

    def noise(self, plan: list[Array], masses: Array, total: float) -> Array:
        """For each term and target cell: the series' error and the weight out of reach, over EPS."""
        place, xp, polynomial = self.place, self.xp, self.problem.polynomial
        gaps = place.floats([max(0, abs(offset) - 1) for offset in range(-REACH, REACH + 1)])
        taps = [xp.exp(-0.25 * (gaps * width) ** 2) for width in self.widths]
        half = place.floats(self.widths)[:, None] / 2
        noise = SERIES_NOISE * self.convolve(plan, masses, taps) * polynomial.terms(half) ** 2
        rows = xp.astype(self.sources.counts, xp.float64)
        missed = self.convolve(plan, rows, [xp.ones_like(gaps)] * self.d) < self.problem.n_rows
        # An axis whose cells are narrow has two of them at most, and `_near_data` sees to it.
        reach = REACH * max(self.widths)
        beyond = total * math.exp(-0.5 * reach**2) / EPS * polynomial.terms(2 * REACH * half) ** 2
        return noise + xp.astype(missed, xp.float64) * beyond


def _near_data(plan: _Plan, Q: Array) -> Array:
    """Whether, along each axis with narrow cells, all rows are within a query's reach."""
    geometry, xp = plan.problem.geometry, plan.xp
    widths = plan.grid.width / geometry.scale
    return xp.all((widths > 1.8) | (geometry.farthest(Q) < REACH * widths), axis=0)


def stage(problem: Problem, Q: Array) -> Array | None:
    """One-dimensional queries must be sorted."""
    xp, polynomial, n_queries = problem.place.xp, problem.polynomial, Q.shape[1]
    worth_planning = applies(problem) and n_queries * problem.n_rows * PAIR > 2 * START
    if not worth_planning or not (plan := _Plan(problem, Q)).choose():
        return None

    k, degree, has_variance = (
        problem.Y.shape[0],
        polynomial.degree,
        problem.variance_weights is not None,
    )
    series = [problem.w[None, :], problem.w * problem.Y]
    if problem.variance_weights is not None:
        series.append(problem.variance_weights[None, :])
    moments = plan.moments(xp.concat(series))
    jobs = [(2 * degree, 1), *[(degree, 1)] * k, *[(2 * degree, 2)] * has_variance]
    n_sums = polynomial.n_moments + k * polynomial.n_terms

    def on_batch(
        chunks: Chunks, coefficients: Array, noises: list[Array], span: slice
    ) -> tuple[Array, Array]:
        members, real = chunks.points(span)
        cells, points = chunks.cell[span], xp.take(Q, members, axis=1)
        first, rest = plan.bases(points, chunks.size)
        C = xp.reshape(xp.take(coefficients, cells, axis=0), (cells.shape[0], -1, rest.shape[1]))
        values = xp.reshape(C @ rest, (cells.shape[0], -1, first.shape[1], chunks.size))
        values = xp.sum(values * first[:, None, :, :], axis=2) if plan.d > 1 else values[:, :, 0, :]
        sums = xp.reshape(xp.permute_dims(values, (1, 0, 2)), (values.shape[1], -1))
        owners = xp.reshape(xp.broadcast_to(cells[:, None], (cells.shape[0], chunks.size)), (-1,))
        noise, *squared_noise = (xp.take(bound, owners, axis=1) for bound in noises)
        found = systems.Moments(
            sums[:n_sums, :],
            sums[n_sums:, :] if has_variance else None,
            noise,
            polynomial.terms(xp.zeros_like(points)),
            points,
            problem.geometry.scale,
            *squared_noise,
        )
        kept = xp.nonzero(real if min(plan.widths) > 1.8 else real & _near_data(plan, points))[0]
        return xp.take(members, kept), xp.take(systems.answer(problem, found), kept, axis=1)

    pieces, targets = [], plan.targets
    per_cell = plan.nodes**plan.d * (n_sums + has_variance * polynomial.n_moments)
    for slab in threads.spans(targets.keys.shape[0], max(1, SLAB_ENTRIES // per_cell)):
        cells = targets.only(slab)
        route = routes(plan.grid, plan.sources.keys, cells.keys, REACH)
        parts = [plan.translate(route, moments[:, j, :], *job) for j, job in enumerate(jobs)]
        coefficients = xp.stack([values for part in parts for values in part], axis=1)
        masses = [moments[:, j, 0] for j in (0, k + 1)[: 1 + has_variance]]
        noises = [plan.noise(route, mass, float(xp.sum(mass))) for mass in masses]
        chunks, batches = plan.chunks(cells)
        function = functools.partial(on_batch, chunks, coefficients, noises)
        pieces += problem.each(function, batches, chunks.count * chunks.size * per_cell)
    return problem.gather(n_queries, pieces)
