"""The rows of one array: dense, sparse or memory-mapped, on the host or on a device."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .._backend import HOST, Array, Device, device_of, is_sparse, move, ops, to_device, transfer
from .._backend.arrays import EPS, spans
from .._backend.cpu import blas, threads
from .._backend.device import ImplicitSparse
from . import block_sizes, thread_memory
from .rows import MIN_ROWS, Block, Result, Rows, add

# Large data is shuffled in runs of consecutive rows. Longer runs read faster and mix worse.
SHUFFLED_RUN_BYTES = 1 << 16
MIN_RUNS_PER_BATCH = 16

# In a direct solve, either our threads speed up the passes, or BLAS's speed up the factorisation.
TINY_GRAM_SIZE = 32  # up to this size, limiting BLAS's threads costs more than it saves
SERIAL_GRAM_SIZE = 700  # up to this size, the factorisation gains less than the passes lose
TALL_RATIO = 16  # with this many rows for each column, the passes are most of the work

# The work of a pass, relative to one product with a dense X. It decides whether to start threads.
SPARSE_WORK = 4
DIRECT_WORK = 4  # assumed for the passes of a direct solve, before they are known
ROWS_PER_EXTRA_WORK = 256  # a function that asks for taller blocks does more with each entry

DEVICE_HEADROOM = 2  # rows stay on a device only if this many copies of them would fit
SHRINK_STEP = 4  # each time that a device runs out of memory, blocks shrink by this factor
MAX_SHRINK_FACTOR = 64  # beyond this factor in all, the MemoryError is raised

Reader = Callable[[slice], Block]


class ArrayRows(Rows):
    """X (n, d), Y (n, k) and weights w (n,) or None, to be computed on at `device`.

    If X lives elsewhere, each block is copied to `device` as it is read ("streamed").
    """

    y_is_narrow = False
    first_row = 0  # the position of its first row, if it is one part of a larger source
    target_names: Sequence[Any] | None = None
    origin: Device | None = None  # where X came from, if it had to be copied to the host
    incomplete: Array | None = None  # a mask of rows with missing values, kept with a weight of 0
    cluster_labels: Sequence[Any] = ()  # the columns of cluster labels, if this is a Dask chunk

    def __init__(
        self,
        X: Array,
        Y: Array,
        w: Array | None = None,
        device: Device | None = None,
        *,
        precision: Any = EPS,
        y_is_vector: bool = False,
        names: Sequence[Any] | None = None,
    ) -> None:
        self.X, self.Y, self.w = X, Y, w
        self.n_features, self.n_targets = X.shape[1], Y.shape[1]
        self.input_device = device_of(X)
        self.device = device or self.input_device
        self.precision = precision
        self.y_is_vector = y_is_vector
        self.names = names
        self.is_sparse = is_sparse(X)
        self._is_streamed = self.device != self.input_device
        self._keeps_blocks = False  # whether the next pass leaves its blocks on the device
        self._is_prepared_for_products = False
        self._shrink_factor = 1
        self._spans: dict[int, list[slice]] = {}  # cached results of `spans`

    @property
    def n_rows(self) -> int:
        return self.X.shape[0]

    @property
    def n_entries(self) -> int:
        return self.X.nnz if self.is_sparse else super().n_entries

    @property
    def is_resident(self) -> bool:
        return not self._is_streamed

    def keep_on_device(self) -> None:
        """Let streamed rows stay on `device` if they fit there, so that they are copied once."""
        if not self._is_streamed:
            return
        # A sparse entry has an index too, and each row has its targets, weight and offset.
        numbers = self.n_entries * (1 + self.is_sparse) + self.n_rows * (self.n_targets + 2)
        if DEVICE_HEADROOM * 8 * numbers > self.device.free_bytes():
            return
        if self.is_sparse or self.device.is_host:
            self._store_on_device(*move((self.X, self.Y, self.w), self.device))
        else:  # Upload during the first pass, so that computing overlaps with the transfer.
            self._keeps_blocks = True

    def _store_on_device(self, X: Array, Y: Array, w: Array | None = None) -> None:
        """Replace the arrays by their copies on `device`, which ends the streaming."""
        self.X, self.Y, self.w = X, Y, w
        self._is_streamed = self._keeps_blocks = False
        self._spans.clear()

    def preparing_for(self, gram_size: int | None) -> contextlib.AbstractContextManager[Any]:
        if gram_size is not None:
            return blas.single_threaded_if(
                self.device.is_host and self._wants_serial_blas(gram_size)
            )
        if self.is_sparse and not self._is_prepared_for_products:
            # Slices of the converted matrix would lose the conversion, so it takes a single block.
            if self.is_resident and len(self.spans()) == 1:
                self.X = ops.for_many_products(self.X)
            self._is_prepared_for_products = True
        return blas.single_threaded_if(self.device.is_host)

    def _wants_serial_blas(self, gram_size: int) -> bool:
        """Whether to hold BLAS to one thread throughout a direct solve on the host."""
        if gram_size <= TINY_GRAM_SIZE:
            return False
        is_tall = max(self.n_rows, self.n_features) > TALL_RATIO * gram_size
        if gram_size > SERIAL_GRAM_SIZE and not is_tall:
            return False
        # Passes that are too large for our threads' memory budget need BLAS's threads instead.
        is_small = 8 * self.n_entries * DIRECT_WORK <= self.device.tuning.threaded_bytes
        return is_small or thread_memory.solve_within_budget(gram_size)

    @property
    def _width(self) -> float:
        """The mean number of entries in a row, with its targets and weight."""
        return self.n_entries / self.n_rows + self.n_targets + 1

    def spans(self, min_rows: int = MIN_ROWS) -> list[slice]:
        """Return the slice of rows of each block."""
        if min_rows not in self._spans:
            n, width = self.n_rows, self._width
            if self.device.is_host:
                height = block_sizes.on_host(self.device, self.X, width, min_rows)
            else:
                height = min(n, block_sizes.on_device(self.device, n, width, self._is_streamed))
            self._spans[min_rows] = spans(n, max(1, height // self._shrink_factor))
        return self._spans[min_rows]

    def block(self, span: slice) -> Block:
        is_all = self.is_sparse and span == slice(0, self.n_rows)
        X = self.X if is_all else ops.slice_rows(self.X, span)
        return self._on_device(Block(X, self.Y[span, :], None if self.w is None else self.w[span]))

    def _on_device(self, block: Block) -> Block:
        return move(block, self.device) if self._is_streamed else block

    def whole(self) -> Block:
        """Return all rows as one block, for methods that cannot work piece by piece."""
        return self.block(slice(0, self.n_rows))

    def columns(self) -> Array:
        """Return X transposed, (d, n), in a form that can be cut into blocks."""
        return ops.as_csr(ops.as_csr(self.X).T) if self.is_sparse else self.X.T

    def take(self, rows: Array) -> Block:
        """Return the rows at these positions, on the device that holds them."""
        rows = to_device(rows, device_of(self.Y))
        w = None if self.w is None else ops.take_rows(self.w, rows)
        return Block(ops.take_rows(self.X, rows), ops.take_rows(self.Y, rows), w)

    def sample(self, size: int) -> Block:
        if self.n_rows > size or isinstance(self.X, ImplicitSparse):
            return self.evenly_spaced(size)
        return Block(self.X if self.is_sparse else self.X[:, :], self.Y, self.w)

    def evenly_spaced(self, size: int) -> Block:
        """Return at most `size` evenly spaced rows. The row of largest weight is among them."""
        if size == 1 and self.w is None and not self.is_sparse:
            return Block(ops.slice_rows(self.X, slice(0, 1)), self.Y[:1, :])
        size = min(size, self.n_rows)
        chosen = np.arange(size) * (self.n_rows - 1) // max(size - 1, 1)
        if self.w is not None and size < self.n_rows:
            device = device_of(self.w)
            chosen = to_device(chosen, device)
            chosen[0] = device.xp.argmax(self.w)
        return self.take(chosen)

    def shuffled(self, size: int, seed: Any) -> Iterator[Block]:
        """Yield every row once, in random batches of about `size` rows.

        Large data is shuffled in short runs of rows, which disks and caches deliver whole.
        """
        n = self.n_rows
        row_bytes = 8 * self.n_entries / n
        run = 1
        if n * row_bytes > HOST.tuning.max_block_bytes:
            run = max(1, min(size // MIN_RUNS_PER_BATCH, int(SHUFFLED_RUN_BYTES / row_bytes)))
        starts = np.random.default_rng(seed).permutation(math.ceil(n / run)) * run
        for chosen in np.array_split(starts, math.ceil(n / size)):
            rows = (chosen[:, None] + np.arange(run)).ravel()
            yield self._on_device(self.take(rows[rows < n]))

    def _is_threaded(self, min_rows: int) -> bool:
        """Whether a pass is enough work to be worth starting threads."""
        work_per_byte = SPARSE_WORK if self.is_sparse else 1 + min_rows // ROWS_PER_EXTRA_WORK
        work = 8 * self.n_rows * self._width * work_per_byte
        return self.device.is_host and work > self.device.tuning.threaded_bytes

    def _plan_threads(
        self, slices: list[slice], min_rows: int, result_size: int
    ) -> tuple[list[slice], bool]:
        """Return the blocks of a pass, and whether to share them among our threads.

        With many threads the blocks may be cut smaller, to stay within the memory budget.
        """
        if len(slices) == 1 or not self._is_threaded(min_rows):
            return slices, False
        n_threads, width = thread_memory.thread_count(), self._width
        if not result_size:
            min_rows = thread_memory.MIN_BLOCK_ROWS
        elif not thread_memory.within_budget(n_threads, result_size, min_rows * width):
            return slices, False
        height = max(min_rows, thread_memory.block_rows(n_threads, width))
        if n_threads > 2 and not self.is_sparse and slices[0].stop > height:
            slices = spans(self.n_rows, height)
        return slices, True

    def _run_pass(self, run: Callable[[list[slice], Reader], Result], min_rows: int) -> Result:
        """Return run(slices, read). If a device runs out of memory, retry with smaller blocks."""
        while True:
            try:
                if self._is_streamed and not self.is_sparse and not self.device.is_host:
                    return self._streamed_pass(run, self.spans(min_rows))
                return run(self.spans(min_rows), self.block)
            except MemoryError:
                if self.device.is_host or self._shrink_factor >= MAX_SHRINK_FACTOR:
                    raise
                self._shrink_factor *= SHRINK_STEP
                self._keeps_blocks = False
                self._spans.clear()

    def _streamed_pass(
        self, run: Callable[[list[slice], Reader], Result], slices: list[slice]
    ) -> Result:
        """Run a pass in which the next block is uploaded while the current one is computed on.

        This relies on a device's passes reading their blocks in order.
        """
        device = self.device
        arrays = [x for x in (self.X, self.Y, self.w) if x is not None]
        kept = [transfer.empty_like(x, device) for x in arrays] if self._keeps_blocks else []
        blocks = transfer.iter_blocks(device.native, device, arrays, slices, kept)
        with contextlib.closing(blocks):
            result = run(slices, lambda _: Block(*next(blocks)))
        if kept:
            self._store_on_device(*kept)
        return result

    def reduce_parts(
        self,
        function: Callable[..., Result],
        *arguments: Any,
        merge: Callable[[Result, Result], Result] = add,
        to: Device = HOST,
    ) -> Result:
        return move(function(self, *move(arguments, self.device)), to)

    def reduce(
        self,
        function: Callable[..., Result],
        *arguments: Any,
        merge: Callable[[Result, Result], Result] = add,
        to: Device = HOST,
        min_rows: int = MIN_ROWS,
        result_size: int = 0,
    ) -> Result:
        moved = move(arguments, self.device)
        if self.is_sparse:  # Rows are short, so a block needs more of them to outweigh its result.
            min_rows = max(min_rows, int(result_size / self._width))

        def run(slices: list[slice], read: Reader) -> Result:
            if len(slices) == 1:
                return function(read(slices[0]), *moved)
            slices, is_threaded = self._plan_threads(slices, min_rows, result_size)
            return threads.parallel_reduce(
                lambda span: function(read(span), *moved), merge, slices, is_threaded
            )

        result = self._run_pass(run, min_rows)
        return result if to is self.device else move(result, to)

    def map(self, function: Callable[..., Array], *arguments: Any, dtype: Any = None) -> Array:
        """Stack function(block, *arguments) over all blocks into an (n, ...) array on `device`."""
        xp = self.device.xp
        moved = move(arguments, self.device)

        def run(slices: list[slice], read: Reader) -> Array:
            slices, is_threaded = self._plan_threads(slices, MIN_ROWS, result_size=0)
            # The first result gives the output's shape. Before starting our threads, compute it
            # from a single row, which is too little work to wake BLAS's own threads.
            first, *others = [slice(0, 1), *slices] if is_threaded else slices
            head = function(read(first), *moved)
            out_dtype = dtype or head.dtype
            if not others:
                return xp.astype(head, out_dtype, copy=False)
            out = xp.empty(
                (self.n_rows, *head.shape[1:]), dtype=out_dtype, device=self.device.native
            )

            def store(span: slice, values: Array) -> None:
                out[span, ...] = xp.astype(values, out_dtype, copy=False)

            store(first, head)
            threads.parallel_map(lambda s: store(s, function(read(s), *moved)), others, is_threaded)
            return out

        return self._run_pass(run, MIN_ROWS)
