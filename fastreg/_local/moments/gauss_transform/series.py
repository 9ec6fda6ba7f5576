"""Gaussian sums as Chebyshev series on a grid of cells.

Within a cell two bandwidths wide the kernel is, to rounding, a polynomial of modest degree in both
the row and the query. So a cell's rows are summed into Chebyshev moments, those are convolved from
cell to cell one axis at a time, and each query evaluates the series of its own cell.
"""

import functools
import math

from ...._backend import HOST, Array, device_of, move, ops, to_device
from ...._backend.arrays import EPS, at_rows, spans
from ...._backend.portable.grouping import Chunks, GridCells
from ...problem import LocalProblem
from .cells import Grid, within

CELL_WIDTH = 2  # in bandwidths
MIN_FULL_WIDTH = 1.8  # what rounding may leave of that; a narrower cell was cut to the data's range
NEAR_CELLS = 6  # on either side, whose rows are summed; the weight beyond is under 1e-27
NODES_BY_DEGREE = (20, 22, 24)  # Chebyshev nodes along each axis, for an error near 1e-15
SQUARED_KERNEL_NODES = 6  # added for the squared kernel, which is narrower
SERIES_ERROR = 2.0  # of a cell's series, in EPS times the weight near the cell
# A cell's points are multiplied in chunks of one size. Larger ones run faster and pad more.
MIN_CHUNK_SIZES = (8, 32, 128)  # by number of features
MAX_CHUNK_SIZE = 1024
CHUNKS_PER_CELL = 4  # in a cell of average size
GATHER_SHARE = 4  # a convolution gathers one over this of a batch's entries, to stay in cache


@functools.lru_cache(maxsize=32)
def _translation(nodes: int, width: float, kernel_power: int, degree: int) -> Array:
    """Return the matrices that take a source cell's moments to a query cell's series.

    The series are those of Σ kernel**kernel_power · (x - q)**a, for a up to the degree. The shape
    is (offset between the cells, moment, a, coefficient). `width` is in bandwidths.
    """
    xp, count = HOST.xp, HOST.floats(range(nodes))
    # Angles are reduced in integers, or their rounding would be the largest error of all.
    turns = (count[:, None] * (2 * count + 1)) % (4 * nodes)
    cosines = xp.cos(turns * (math.pi / (2 * nodes)))
    to_series = cosines * xp.where(count > 0, 2 / nodes, 1 / nodes)[:, None]
    offsets = HOST.floats(range(-NEAR_CELLS, NEAR_CELLS + 1))[:, None, None]
    gaps = width * (offsets + (cosines[1, :, None] - cosines[1, :]) / 2)
    at_nodes = [xp.exp(-0.5 * kernel_power * gaps * gaps)]
    for _ in range(degree):
        at_nodes.append(at_nodes[-1] * gaps)
    return xp.stack([to_series @ values @ to_series.T for values in at_nodes], axis=2)


class ChebyshevExpansion:
    """A problem's grid, and the three steps on it: `moments`, `translate` and `evaluate`.

    A `plan`, which `cells.routes` makes on the host, says which cells add to which.
    """

    def __init__(self, problem: LocalProblem) -> None:
        self.problem, self.device, self.xp = problem, problem.device, problem.device.xp
        self.d = problem.polynomial.n_features
        frame = problem.geometry.host_frame
        # No cell is wider than the data, or the series' error would swamp the small terms.
        extent, width = frame.high - frame.low, CELL_WIDTH * frame.scale
        width = HOST.xp.where(extent > 0, HOST.xp.minimum(width, extent), width)
        grid = Grid.about(frame.middle, width)
        self.grid = move(grid, self.device)
        self.widths = (grid.width / frame.scale)[:, 0].tolist()  # in bandwidths
        self.sources = GridCells.of(self.grid.keys(problem.geometry.X), is_sorted=self.d == 1)
        self.batch_entries = self.device.affordable(self.device.tuning.series_entries)
        self.nodes = NODES_BY_DEGREE[problem.polynomial.degree]
        self.nodes += SQUARED_KERNEL_NODES * (problem.variance_weights is not None)
        self.size = self.nodes**self.d  # the coefficients of one series

    def covers(self, points: Array) -> Array:
        """Whether all rows that can matter at each point are within NEAR_CELLS cells of it."""
        # That many cells of full width always suffice. Narrower ones must hold all the rows.
        limits = [[math.inf if w > MIN_FULL_WIDTH else (NEAR_CELLS - 1) * w] for w in self.widths]
        is_near = self.problem.frame.farthest(points) <= self.device.floats(limits)
        return self.xp.all(is_near & self.grid.is_inside(points, NEAR_CELLS + 1), axis=0)

    def chunks(self, cells: GridCells) -> tuple[Chunks, list[slice]]:
        """Cut the cells' points into chunks, and return those with the batches that they form."""
        entries_per_point = self.nodes * (2, 10, 2 * self.nodes)[self.d - 1]  # of temporaries
        size = max(MIN_CHUNK_SIZES[self.d - 1], int(cells.counts.mean()) // CHUNKS_PER_CELL)
        batch_points = self.batch_entries // entries_per_point
        chunks = Chunks(cells, max(1, min(size, MAX_CHUNK_SIZE, batch_points)), self.device)
        return chunks, spans(chunks.count, max(1, batch_points // chunks.size))

    def _bases(self, points: Array, chunk_size: int) -> tuple[Array, Array]:
        """Return the Chebyshev polynomials of the first axis, and the products of the others'.

        The shapes are (chunks, nodes, chunk_size) and (chunks, nodes**(d - 1), chunk_size). With
        one feature, the second holds its polynomials and the first is just T_0 = 1.
        """
        xp, T = self.xp, ops.chebyshev(within(points, self.grid.width), self.nodes)
        T = xp.permute_dims(xp.reshape(T, (self.nodes, self.d, -1, chunk_size)), (1, 2, 0, 3))
        rest = T[-1, ...]
        if self.d == 3:
            products = T[1, :, :, None, :] * rest[:, None, :, :]
            rest = xp.reshape(products, (rest.shape[0], -1, chunk_size))
        return T[0, ...] if self.d > 1 else T[0, :, :1, :], rest

    def moments(self, weights: Array) -> Array:
        """Return Σ weights · T_i(u_0) · T_j(u_1)... over each source cell: (cells, sets, size).

        `weights` is (sets, rows), and u is a row's place in its cell.
        """
        xp, n_sets = self.xp, weights.shape[0]
        chunks, batches = self.chunks(self.sources)

        def on_batch(span: slice) -> Array:
            rows, is_real = chunks.points(span)
            first, rest = self._bases(xp.take(self.problem.geometry.X, rows, axis=1), chunks.size)
            values = xp.where(is_real, xp.take(weights, rows, axis=1), 0.0)
            values = xp.permute_dims(xp.reshape(values, (n_sets, -1, chunks.size)), (1, 0, 2))
            if self.d > 1:
                values = values[:, :, None, :] * first[:, None, :, :]
            left = xp.reshape(values, (rest.shape[0], -1, chunks.size))
            return xp.reshape(left @ rest.mT, (rest.shape[0], n_sets, -1))

        parts = self.problem.parallel_map(on_batch, batches, self.problem.n_rows * self.size)
        return ops.segment_sum(xp.concat(parts), to_device(chunks.firsts, self.device))

    def cell_sums(self, values: Array) -> Array:
        """Add up values (sets, rows) over each source cell: shape (cells, sets)."""
        order = self.sources.order
        values = values if order is None else self.xp.take(values, order, axis=1)
        return ops.segment_sum(values.T, to_device(self.sources.starts, self.device))

    def translate(
        self, plan: list[Array], moments: Array, degree: int, kernel_power: int = 1
    ) -> list[Array]:
        """Turn the source cells' moments (cells, size) into the query cells' series.

        Return a series (cells, size) of Σ kernel · weights · monomial(x - q) for each monomial up
        to the degree. The kernel and the monomials are products over the axes, which go in turn.
        """
        xp, nodes = self.xp, self.nodes
        series: dict[tuple[int, ...], Array] = {(): moments}  # by the monomial's features so far
        for axis, route in enumerate(plan):
            is_used = (route < series[()].shape[0]).any(axis=0)  # whether an offset finds any cell
            is_used[NEAR_CELLS] = True
            G = _translation(nodes, self.widths[axis], kernel_power, degree)[is_used]
            route = to_device(route[:, is_used], self.device)
            inputs, series = series, {}
            for monomial, values in inputs.items():
                n_powers = degree - len(monomial) + 1
                taps = to_device(G[:, :, :n_powers, :].reshape(-1, n_powers * nodes), self.device)
                out = self._along_axis(route, values, taps)
                for a in range(n_powers):
                    part = out[:, :, a * nodes : (a + 1) * nodes]
                    series[monomial + (axis,) * a] = xp.reshape(part, (out.shape[0], -1))
        return [series[monomial] for monomial in self.problem.polynomial.factors(degree)]

    def _along_axis(self, route: Array, values: Array, taps: Array) -> Array:
        """Convolve the leading axis of each cell's tensor with the taps. It becomes the last."""
        xp, rest = self.xp, self.size // self.nodes
        values = xp.concat([values, xp.zeros_like(values[:1, :])])  # zeros stand for an empty cell
        per_cell = taps.shape[0] * rest

        def on_batch(span: slice) -> Array:
            near = xp.take(values, xp.reshape(route[span, :], (-1,)), axis=0)
            if rest == 1:
                return (xp.reshape(near, (-1, taps.shape[0])) @ taps)[:, None, :]
            return xp.reshape(near, (-1, taps.shape[0], rest)).mT @ taps

        batches = spans(route.shape[0], max(1, self.batch_entries // (GATHER_SHARE * per_cell)))
        return xp.concat(self.problem.parallel_map(on_batch, batches, route.shape[0] * per_cell))

    def evaluate(self, coefficients: Array, points: Array) -> Array:
        """Evaluate each chunk's series (chunks, sums, size) at its points: shape (sums, points)."""
        xp, (n_chunks, n_sums, _) = self.xp, coefficients.shape
        first, rest = self._bases(points, points.shape[1] // n_chunks)
        values = xp.reshape(coefficients, (n_chunks, -1, rest.shape[1])) @ rest
        if self.d > 1:
            values = xp.reshape(values, (n_chunks, n_sums, self.nodes, -1))
            values = ops.sum_of_products(values, first[:, None, :, :], axis=2)
        return xp.reshape(xp.permute_dims(values, (1, 0, 2)), (n_sums, -1))

    def convolve(self, plan: list[Array], values: Array, taps: list[Array] | None = None) -> Array:
        """Convolve one number for each source cell with each axis's taps, which default to ones."""
        device = device_of(values)
        xp, taps = device.xp, taps or [HOST.ones(2 * NEAR_CELLS + 1)] * self.d
        for route, tap in move(list(zip(plan, taps, strict=True)), device):
            padded = xp.concat([xp.astype(values, xp.float64), device.zeros(1)])
            values = at_rows(padded, route) @ tap
        return values

    def error(self, plan: list[Array], cell_weights: Array) -> Array:
        """Bound the error of X'WX's diagonal in EPS, given each source cell's total weight.

        It is the series' own error, plus the weight beyond the near cells: (terms, query cells).
        """
        xp, terms = HOST.xp, self.problem.polynomial.terms
        gaps = HOST.floats([max(0, abs(i) - 1) for i in range(-NEAR_CELLS, NEAR_CELLS + 1)])
        taps = [xp.exp(-0.25 * (gaps * width) ** 2) for width in self.widths]
        near_weight = self.convolve(plan, cell_weights, taps)
        half_widths = HOST.floats(self.widths)[:, None] / 2
        far_kernel = math.exp(-0.5 * (MIN_FULL_WIDTH * NEAR_CELLS) ** 2)
        per_near_weight = SERIES_ERROR * terms(half_widths) ** 2
        per_far_weight = far_kernel / EPS * terms(2 * NEAR_CELLS * half_widths) ** 2
        per_near_weight, per_far_weight = move((per_near_weight, per_far_weight), self.device)
        return per_near_weight * near_weight + per_far_weight * self.xp.sum(cell_weights)
