"""How the threads of a pass share a fixed memory budget, however many they are.

Each of our threads holds a block and a result. If those exceed the budget, the pass runs on one
thread and leaves the cores to BLAS, whose threads all work on the same block and result.
"""

from .._backend import HOST, Device
from .._backend.cpu import blas

BUDGET_PER_BLOCK_BYTE = 4  # where the blocks' size is free, they take a quarter of the budget
MIN_BLOCK_ROWS = 4  # in such a block; with fewer, merging its sums is most of the work
RESULT_COPIES = 7  # a total, a new result, and for QR their stack, LAPACK's copy and its factor
BLOCK_COPIES = 2  # the shifted block, and LAPACK's copy or a product with it

# Up to this result size, two of our threads beat BLAS's two. They need no budget, since the solve
# that follows takes as much memory.
TWO_THREAD_RESULT_SIZE = 2048**2

# A direct solve's blocks are taken to have max(1024, 8 d) rows. QR's, of 8 d, are the tallest.
SOLVE_MIN_ROWS = 1024
QR_ROWS_PER_COLUMN = 8


def thread_count() -> int:
    """Return the number of threads that a pass may use."""
    with blas.single_threaded() as n_threads:
        return n_threads


def within_budget(n_threads: int, result_size: int, block_size: float) -> bool:
    """Whether each thread may hold a result and a block with these numbers of entries."""
    if n_threads <= 2:
        return result_size <= TWO_THREAD_RESULT_SIZE
    entries_per_thread = RESULT_COPIES * result_size + BLOCK_COPIES * block_size
    return 8 * n_threads * entries_per_thread <= HOST.tuning.thread_budget_bytes


def solve_within_budget(gram_size: int) -> bool:
    """Whether our threads may run every pass of a direct solve with a Gram matrix of this side."""
    height = max(SOLVE_MIN_ROWS, QR_ROWS_PER_COLUMN * gram_size)
    return within_budget(thread_count(), gram_size * gram_size, height * gram_size)


def block_rows(n_threads: int, width: float) -> int:
    """Return the most rows of `width` entries that each thread's block may have."""
    return int(HOST.tuning.thread_budget_bytes / (BUDGET_PER_BLOCK_BYTE * 8 * n_threads * width))


def affordable_entries(device: Device, wanted: int, copies: int) -> int:
    """Return up to `wanted` entries, of which each of the device's threads may hold the copies."""
    if not device.is_host:
        return device.affordable(wanted)
    return min(wanted, HOST.tuning.thread_budget_bytes // (8 * copies * blas.CORES))
