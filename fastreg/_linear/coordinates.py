"""Passes over the rows of X @ V, from which come leverage, intervals and leave-one-out errors.

X @ V can be far wider than a block of X, so blocks are taken in pieces of bounded size.
"""

import functools
from collections.abc import Callable
from typing import Any

from .._backend import Array, Device, device_of, namespace
from .._data import Block, Rows, reduce_pieces
from .preprocessing import Preprocessor


def piece_height(block: Block, width: int) -> int:
    """Return how many rows to take at a time, if the result has `width` columns."""
    device = device_of(block.Y)
    return max(
        device.tuning.min_piece_rows,
        device.affordable(device.tuning.piece_entries) // max(width, 1),
    )


def _over_pieces(function: Callable[..., Any], width: int, block: Block, *arguments: Any) -> Any:
    return reduce_pieces(function, block, piece_height(block, width), *arguments)


def reduce(
    rows: Rows,
    function: Callable[..., tuple[Any, ...]],
    *arguments: Any,
    width: int,
    to: Device,
    result_size: int = 0,
) -> Any:
    """Add up function(piece, *arguments) over all rows, in pieces sized for `width` columns.

    Lists in the result are joined, in the order of the rows.
    """
    on_block = functools.partial(_over_pieces, function, width)
    min_rows = rows.device.tuning.min_piece_rows
    size = max(result_size, min_rows * width)
    return rows.reduce(on_block, *arguments, to=to, min_rows=min_rows, result_size=size)


def combine(
    block: Block, preprocessor: Preprocessor, V: Array, k: int
) -> tuple[Array, Array | None]:
    """Return [1, X - shift] @ V with y added to its last k columns, and a column of √w or None."""
    loaded = preprocessor.load(block)
    P = preprocessor.combine(loaded, V, k)
    return P, None if loaded.w is None else namespace(loaded.w).sqrt(loaded.w)[:, None]
