"""Cut y, the weights and any cluster labels into chunks that match those of a Dask X."""

import bisect
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from narwhals import dependencies

from .._backend import Array, device_of, to_host
from .checks import check_lengths
from .cluster_codes import check_label_count, label_values
from .conversion import as_numbers
from .frames import as_series, is_dask_frame
from .labels import index_of, reordered_index
from .lazy import chunks_of, in_memory, is_dask
from .validation import dense_on

HASH_MODULUS = 1 << 64  # sums of hashes wrap around as uint64 does


def changed_rows(symptom: str) -> ValueError:
    return ValueError(
        f"The Dask data changed between two evaluations: {symptom}. Call persist on the table that "
        "it comes from, or seed its random steps."
    )


class Extent(NamedTuple):
    """A chunk's height, and two hashes of its index: of its labels, and of their order."""

    height: int
    label_hash: int | None = None  # Σ hash(label), or None without an index
    order_hash: int = 0  # Σ position · hash(label)


def _extent(chunk: Any) -> Extent:
    index = index_of(chunk)
    if index is None:
        return Extent(chunk.shape[0])
    hashes = dependencies.get_pandas().util.hash_pandas_object(index).to_numpy()
    positions = np.arange(len(index), dtype=np.uint64)
    return Extent(len(index), int(hashes.sum()), int(hashes @ positions))


def _concatenated(extents: list[Extent]) -> Extent:
    """Return the extent that the chunks would have as one."""
    height = label_hash = order_hash = 0
    for extent in extents:
        label_hash += extent.label_hash or 0
        order_hash += extent.order_hash + height * (extent.label_hash or 0)
        height += extent.height
    if extents[0].label_hash is None:
        return Extent(height)
    return Extent(height, label_hash % HASH_MODULUS, order_hash % HASH_MODULUS)


def _extents(x: Any, chunks: list[Any]) -> list[Any]:
    """Return the extent of each chunk of a Dask collection, delayed unless it is known."""
    import dask

    if is_dask_frame(x) or math.isnan(x.shape[0]):
        return [dask.delayed(_extent)(chunk) for chunk in chunks]
    return [Extent(height) for height in x.chunks[0]]


def _on_host(data: Any, label: str) -> Array:
    if label == "cluster":
        return to_host(label_values(data))
    return to_host(dense_on(device_of(data), as_numbers(data, label)[0], label))


def _piece(chunk: Any, height: int, start: int, stop: int, label: str) -> Array:
    """Return rows start:stop of a chunk on the host, after checking that it kept its height."""
    if chunk.shape[0] != height:
        raise changed_rows(f"a chunk of {label} had {height} rows and then {chunk.shape[0]}")
    with device_of(chunk).active():
        rows = chunk if index_of(chunk) is None else chunk.iloc
        return _on_host(rows[start:stop], label)


def _rechunked(chunks: list[Any], old: Sequence[int], new: list[int], label: str) -> list[Any]:
    """Turn delayed chunks of the `old` heights into delayed host arrays of the `new` heights."""
    import dask

    starts = [0, *itertools.accumulate(old)]
    result = []
    for start, stop in itertools.pairwise([0, *itertools.accumulate(new)]):
        first = min(bisect.bisect_right(starts, start), len(old)) - 1
        end = max(bisect.bisect_left(starts, stop), first + 1)  # an empty chunk needs a piece too
        pieces = [
            dask.delayed(_piece)(
                chunks[i], old[i], max(start - starts[i], 0), stop - starts[i], label
            )
            for i in range(first, end)
        ]
        result.append(dask.delayed(np.concatenate)(pieces) if len(pieces) > 1 else pieces[0])
    return result


class _Argument(NamedTuple):
    """X, y, the weights or a column of cluster labels, with its rows measured."""

    label: str
    shape: Any  # None if the argument is None
    extent: Extent = Extent(0)  # of all its rows; needed only if it has an index
    values: Array | None = None  # on the host, if it is not on Dask
    chunks: list[Any] | None = None  # delayed, if it is on Dask
    heights: Sequence[int] = ()  # of those chunks

    def cut(self, heights: list[int]) -> list[Any]:
        """Return the argument as chunks of these heights."""
        import dask

        if self.chunks is not None:
            if self.heights == heights:
                return self.chunks
            return _rechunked(self.chunks, self.heights, heights, self.label)
        if self.values is None or not self.values.ndim:
            return [self.values] * len(heights)
        pieces = np.split(self.values, np.cumsum(heights[:-1], dtype=np.intp))
        return [dask.delayed(piece, traverse=False) for piece in pieces]


def _measured(data: Sequence[Any], labels: Sequence[str]) -> list[_Argument]:
    """Measure the arguments. Dask frames and chunks of unknown height take one pass, together."""
    import dask

    lazy = [i for i, x in enumerate(data) if is_dask(x)]
    chunks = dict(zip(lazy, chunks_of([data[i] for i in lazy]), strict=True))
    (extents,) = dask.compute({i: _extents(data[i], chunks[i]) for i in lazy})
    arguments = []
    for i, (x, label) in enumerate(zip(data, labels, strict=True)):
        if i in lazy:
            whole = _concatenated(extents[i])
            heights = [extent.height for extent in extents[i]]
            shape = (whole.height, *x.shape[1:])
            arguments.append(_Argument(label, shape, whole, chunks=chunks[i], heights=heights))
        elif x is None:
            arguments.append(_Argument(label, None))
        else:
            whole = Extent(0) if index_of(x) is None else _extent(x)
            values = _on_host(x, label)
            arguments.append(_Argument(label, values.shape, whole, values))
    return arguments


def _check_order(arguments: list[_Argument]) -> None:
    """Refuse two indexes that hold the same labels in different orders."""
    indexed = [argument for argument in arguments if argument.extent.label_hash is not None]
    for first, second in itertools.combinations(indexed, 2):
        a, b = first.extent, second.extent
        if a.label_hash == b.label_hash and a.order_hash != b.order_hash:
            raise reordered_index(second.label, first.label)


def paired_chunks(data: Sequence[Any], labels: Sequence[str]) -> tuple[list[Any], list[int]]:
    """Return a tuple of delayed chunks for each chunk of X, and the chunks' heights.

    `data`, like each tuple, is (X, y, w, *columns of cluster labels). X is a Dask collection.
    """
    X, y, w, *clusters = in_memory(data, keep_dask=True)
    # A Dask scalar has no rows to pair, so it is computed here.
    data = [
        x.compute() if is_dask(x) and not x.ndim else x for x in (X, y, as_series(w), *clusters)
    ]
    arguments = _measured(data, [*labels, *["cluster"] * len(clusters)])
    heights = list(arguments[0].heights)
    _, y_shape, w_shape, *cluster_shapes = (argument.shape for argument in arguments)
    check_lengths(sum(heights), y_shape, w_shape, labels)
    for shape in cluster_shapes:
        check_label_count(sum(heights), shape[0])
    _check_order(arguments)
    return list(zip(*(argument.cut(heights) for argument in arguments), strict=True)), heights
