"""The cluster-robust covariance (Liang and Zeger, 1986), for errors correlated within clusters.

A row's score is w · residual · [1, x]. The meat of the sandwich is c · Σ s s' over each cluster's
sum s of scores, where c = G / (G - 1) · (n - 1) / (n - rank) for G clusters.

With two ways of clustering, a cell is a pair of labels. The meat is then that of the first way plus
that of the second, less that of the cells (Cameron, Gelbach and Miller, 2011). With one way, the
cells are the clusters.

One pass sums the scores by cell. Only those sums, and not the rows, are multiplied by the basis.
"""

import functools
import math
from dataclasses import dataclass

from ..._backend import Array, device_of, is_sparse, namespace, ops, to_device, to_host
from ..._data import ArrayRows, Block, Rows
from ..._data.cluster_codes import ClusterCells
from ..._data.clusters import LabelSource
from ..._data.rows import MIN_ROWS
from .residuals import CheckSums, require_matching_sums, scaled_residuals
from .sandwich import NEGLIGIBLE, Sandwich, outer_products
from .solved_fit import SolvedFit

PEAK_COPIES = 4  # copies of the sums that are held at once, while they are merged and transformed


def sandwich(fit: SolvedFit, rows: Rows, labels: LabelSource) -> Sandwich:
    """The covariance for one or two ways of clustering, from one pass over the training rows."""
    device, k = device_of(fit.matrix), rows.n_targets
    xp, n, p = device.xp, fit.n_rows, fit.matrix.shape[0]
    total, squares = rows.reduce_parts(functools.partial(_part_sums, labels), fit, to=device)
    total = total.joined()
    cells, sums = total.cells[0], total.sums[0]
    cell_sizes = to_host(sums[:, 0])
    require_matching_sums(fit, rows, CheckSums(fit.rank, squares, cell_sizes.sum()))
    ways = cells.clusters(cell_sizes > 0)
    scores = xp.concat([sums[:, 1 + j * p : 1 + (j + 1) * p] @ fit.basis for j in range(k)], axis=1)

    def meat_of(S: Array, G: int) -> Array:
        return outer_products(S, k) * (G / (G - 1) * (n - 1) / (fit.df or math.nan))

    meat = positive_terms = meat_of(scores, int((cell_sizes > 0).sum()))
    if len(ways) == 2:
        first, second = (
            meat_of(_group_sums(scores, way.codes, way.size), way.n_counted) for way in ways
        )
        positive_terms = first + second
        meat = positive_terms - meat
    # Rounding is judged against the mean variance, plus the classical one, which is about 1 / n.
    trace = xp.sum(xp.linalg.diagonal(positive_terms), axis=1, keepdims=True)
    min_variance = NEGLIGIBLE * (1 / n + trace / max(fit.rank, 1))
    n_clusters = tuple(way.n_counted for way in ways)
    return Sandwich("cluster", meat, min_variance=min_variance, n_clusters=n_clusters)


@dataclass(frozen=True)
class CellSums:
    """Sums by cell, in pieces that come from parts of the rows. A cell may be in several pieces.

    A piece has a row for each of its cells. Column 0 counts the cell's rows of positive weight, and
    each target's 1 + features scores follow.
    """

    cells: list[ClusterCells]
    sums: list[Array]

    def __add__(self, other: "CellSums") -> "CellSums":
        both = CellSums(self.cells + other.cells, self.sums + other.sums)
        # Joining only when the pieces have doubled keeps many small batches linear in time.
        return both.joined() if sum(map(len, both.cells)) >= 2 * len(both.cells[0]) else both

    def joined(self) -> "CellSums":
        """The sums in a single piece, which has each cell once."""
        if len(self.cells) == 1:
            return self
        sums = namespace(self.sums[0]).concat(self.sums)
        codes, cells = ClusterCells.union(self.cells)
        return CellSums([cells], [_group_sums(sums, codes, len(cells))])


def _group_sums(rows: Array, codes: Array, n_groups: int) -> Array:
    return ops.group_sums(rows, to_device(codes, device_of(rows)), n_groups)


def _part_sums(labels: LabelSource, part: ArrayRows, fit: SolvedFit) -> tuple[CellSums, Array]:
    """The sums by cell over one part of the rows, and its sums of squared scaled residuals."""
    codes, cells = ClusterCells.of(labels(part))
    device, size = part.device, len(cells) * (1 + part.n_targets * (1 + part.n_features))
    if size > device.tuning.piece_entries and 8 * PEAK_COPIES * size > device.free_bytes():
        raise MemoryError(
            f"Clustered errors need {size:,} sums for {len(cells):,} clusters, or pairs of them, "
            "which do not fit in memory. Cluster one way, or more coarsely, or fit fewer terms."
        )
    # As a column of Y, the codes follow their rows into blocks, threads and devices.
    y_device = device_of(part.Y)
    columns = ops.as_float64(part.Y), ops.as_float64(to_device(codes, y_device)[:, None])
    coded = ArrayRows(part.X, y_device.xp.concat(columns, axis=1), part.w, device)
    # A block holds at least as many entries as its sums, so that merging them is not the main cost.
    min_rows = max(math.ceil(size / (1 + part.n_entries / part.n_rows)), MIN_ROWS)
    sums, squares = coded.reduce(
        _block_sums, fit, len(cells), to=device, min_rows=min_rows, result_size=size
    )
    return CellSums([cells], [sums]), squares


def _block_sums(block: Block, fit: SolvedFit, n_cells: int) -> tuple[Array, Array]:
    """A piece of `CellSums`, and the sums of squared scaled residuals.

    The last column of the block's Y holds each row's cell.
    """
    device, k = device_of(block.Y), block.Y.shape[1] - 1
    xp, preprocessor = device.xp, fit.preprocessor(is_sparse(block.X))
    loaded = preprocessor.load(block._replace(Y=block.Y[:, :k]))
    root_w = device.ones((block.Y.shape[0], 1)) if block.w is None else xp.sqrt(block.w)[:, None]
    e = scaled_residuals(fit, preprocessor.combine(loaded, -fit.coef, k), root_w)

    codes, weighted = xp.astype(block.Y[:, k], xp.int64), root_w * e
    X = ops.as_csr(loaded.X) if is_sparse(loaded.X) else loaded.X
    columns = [ops.group_sums(xp.sign(root_w), codes, n_cells)]
    for j in range(k):
        total = ops.group_sums(weighted[:, j : j + 1], codes, n_cells)
        products = ops.group_sums(X, codes, n_cells, weighted[:, j])
        columns += [total, products if preprocessor.subtract else products - total * fit.shift]
    return xp.concat(columns, axis=1), ops.column_dots(e, e)
