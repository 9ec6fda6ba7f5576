"""How many rows go into a block. `width` is always the mean number of entries in a row."""

import math

from .._backend import Array, Device, is_sparse, memory
from .._backend.cpu import blas

MIN_BLOCKS = 20 * blas.CORES  # so that the threads' copies of blocks are a small share of the data
WIDE_ROW = 32  # entries; wider rows take enough arithmetic for smaller blocks to repay a thread
LONG_ROW = 1 << 14  # entries; with longer rows, half the cache is left for vectors of that length
SPARSE_ENTRIES_PER_COLUMN = 8  # in a sparse block, so that it outweighs its dense result
FEW_BLOCKS = 32  # a smaller count is rounded down to a power of two, to share evenly among threads
MAPPED_BLOCKS = 64 * blas.CORES  # a mapped file may exceed memory, so copies must be smaller still
MAPPED_BLOCK_BYTES = 1 << 18  # smaller blocks of a file would spend their time in Python


def on_device(device: Device, n_rows: int, width: float, is_uploaded: bool) -> int:
    """Return the rows in a block on a device: as many as its memory allows."""
    min_bytes, block_bytes = device.tuning.block_bytes
    if is_uploaded:
        block_bytes = min(block_bytes, device.tuning.upload_block_bytes)
    if 8 * width * n_rows > min_bytes:  # small data is spared the query for free memory
        block_bytes = device.affordable(block_bytes // 8) * 8
    return max(1, int(block_bytes / (8 * width)))


def on_host(device: Device, X: Array, width: float, min_rows: int) -> int:
    """Return the rows in a block on the host: few enough to stay in the cache."""
    n, d = X.shape
    tuning = device.tuning
    min_bytes, max_bytes = tuning.block_bytes
    total_bytes = 8 * width * n
    if total_bytes <= MAPPED_BLOCK_BYTES < min_bytes:  # one block, whatever kind of array it is
        return n
    if is_sparse(X):
        entries = max(tuning.sparse_block_entries, SPARSE_ENTRIES_PER_COLUMN * d)
        return _equal_heights(n, width, entries, min_rows)

    if width > WIDE_ROW:
        min_bytes //= 2
    if width > LONG_ROW:
        max_bytes //= 2
    block_bytes = min(max(min_bytes, int(total_bytes) // MIN_BLOCKS), max_bytes)
    rows = _equal_heights(n, width, block_bytes // 8, min_rows)
    if memory.is_mapped(X):
        rows = min(rows, _in_mapped_file(X, width, min_rows))
    return max(1, min(rows, int(tuning.max_block_bytes / (8 * width))))


def _equal_heights(n_rows: int, width: float, entries: int, min_rows: int) -> int:
    """Return the height that cuts the rows into equal blocks of `entries` entries or more."""
    n_blocks = max(1, min(int(n_rows * width / entries), math.ceil(n_rows / min_rows)))
    if n_blocks < FEW_BLOCKS:
        n_blocks = 1 << (n_blocks.bit_length() - 1)
    return math.ceil(n_rows / n_blocks)


def _in_mapped_file(X: Array, width: float, min_rows: int) -> int:
    """Return a height whose float64 copy is a small share of the file.

    `min_rows` is granted up to d rows, since that block is no larger than the Gram matrix.
    """
    n, d = X.shape
    block_bytes = max(MAPPED_BLOCK_BYTES, X.nbytes / MAPPED_BLOCKS)
    return max(int(block_bytes / (8 * width)), min(min_rows, d if n > d else 1))
