"""Subsets of any source's rows, by their positions in it, as cross-validation needs them."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .._backend import Device, device_of, ops, to_device
from .._backend.arrays import spans
from .array import ArrayRows
from .mapped import mapped
from .rows import Rows, add

Subset = slice | np.ndarray  # positions in rising order, which may repeat

PIECE_ENTRIES = 1 << 23  # copied at one time on the host, when a subset's rows are scattered


def _within(subset: Subset, part: ArrayRows) -> Subset:
    """Return the subset's positions that lie in the part, counted from its first row."""
    first, n = part.first_row, part.n_rows
    if isinstance(subset, slice):
        return slice(min(max(subset.start - first, 0), n), min(max(subset.stop - first, 0), n))
    start, stop = subset.searchsorted([first, first + n])
    return subset[start:stop] - first


def _pieces(subset: Subset, part: ArrayRows) -> Iterator[ArrayRows]:
    """Yield the part's rows in the subset: a view for a slice, or else copies of bounded size."""
    positions = _within(subset, part)
    if not isinstance(positions, slice):
        size = PIECE_ENTRIES if part.device.is_host else part.device.tuning.piece_entries
        height = max(1, part.device.affordable(size) * part.n_rows // (part.n_entries + 1))
        for span in spans(len(positions), height):
            yield ArrayRows(*part.take(positions[span]), part.device)
    elif positions.stop > positions.start:
        w = None if part.w is None else part.w[positions]
        yield ArrayRows(ops.view_rows(part.X, positions), part.Y[positions, :], w, part.device)


def _add_each(a: list[Any], b: list[Any]) -> list[Any]:
    """Add two lists of results entry by entry. None stands for no rows."""
    return [q if p is None else p if q is None else add(p, q) for p, q in zip(a, b, strict=True)]


def reduce_each(
    rows: Rows,
    subsets: Sequence[Subset],
    function: Callable[..., Any],
    *arguments: Any,
    to: Device,
    **options: Any,
) -> list[Any]:
    """Return `Rows.reduce` of each subset, all from one pass. An empty subset gives None."""

    def on_part(part: ArrayRows, *moved: Any) -> list[Any]:
        totals = []
        for subset in subsets:
            results = [
                piece.reduce(function, *moved, to=part.device, **options)
                for piece in _pieces(subset, part)
            ]
            totals.append(functools.reduce(add, results) if results else None)
        return totals

    return rows.reduce_parts(on_part, *arguments, merge=_add_each, to=to)


def _reweighted(subset: Subset, is_left_out: bool, part: ArrayRows) -> ArrayRows:
    """Multiply each row's weight by its count in the subset, or zero it there if `is_left_out`."""
    counts = np.bincount(np.arange(part.n_rows)[_within(subset, part)], minlength=part.n_rows)
    factors = to_device(1.0 * (counts == 0 if is_left_out else counts), device_of(part.Y))
    w = factors if part.w is None else factors * part.w
    return ArrayRows(part.X, part.Y, w, part.device, precision=part.precision)


def reweighted_to(rows: Rows, subset: Subset, is_left_out: bool = False) -> Rows:
    """Return the rows with a weight of 0 outside the subset, or inside it if `is_left_out`.

    X is not copied.
    """
    return mapped(rows, functools.partial(_reweighted, subset, is_left_out))
