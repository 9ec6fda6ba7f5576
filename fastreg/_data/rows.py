"""`Rows`, the interface of every source of training data, and `Block`, what it hands out."""

import abc
import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self, TypeVar

from .._backend import HOST, Array, Device, ops
from .._backend.arrays import spans
from .encoding import NUMBERS_ONLY, Encoding

Result = TypeVar("Result")

MIN_ROWS = 8  # in a block, by default; with fewer, merging the results is most of the work


class Block(NamedTuple):
    """m rows: X (m, d) in the input's type, Y (m, k), and float64 weights w (m,) or None."""

    X: Array
    Y: Array
    w: Array | None = None


def add(total: Any, more: Any) -> Any:
    """Add two tuples or records of sums field by field. The arrays of `total` are overwritten."""
    merged = list(total)
    for i, value in enumerate(more):
        merged[i] += value
    return getattr(total, "_make", tuple)(merged)


def cut(block: Block, height: int) -> list[Block]:
    """Cut the block into pieces of at most `height` rows."""
    X, Y, w = block
    if X.shape[0] <= height:
        return [block]
    return [
        Block(ops.slice_rows(X, rows), Y[rows, :], None if w is None else w[rows])
        for rows in spans(X.shape[0], height)
    ]


def reduce_pieces(
    function: Callable[..., Result],
    block: Block,
    height: int,
    *arguments: Any,
    merge: Callable[[Result, Result], Result] = add,
) -> Result:
    """Merge function(piece, *arguments) over the block's pieces of at most `height` rows."""
    if block.X.shape[0] <= height:
        return function(block, *arguments)
    return functools.reduce(merge, (function(piece, *arguments) for piece in cut(block, height)))


class Rows(abc.ABC):
    """Training rows that can be read many times, one block at a time.

    A source consists of parts: one array, the batches of a stream, or Dask's chunks. A subclass
    only says how to visit its parts, in `reduce_parts`. Each part is an `ArrayRows`, which cuts
    itself into blocks and shares them among threads.

    Functions given to a source may be sent to other processes. The arrays among their `arguments`
    are moved to where each part is computed on, and the merged result is moved to the device `to`.
    """

    n_features: int  # the number of terms, after categories are encoded
    n_targets: int
    device: Device  # where blocks are computed on; the host, if workers decide that
    input_device: Device  # where the user's data lives, and so where results belong
    precision: Any  # the input's machine epsilon: one number, or one for each column
    is_sparse: bool
    y_is_vector: bool  # whether the user gave y as shape (n,), not (n, k)
    y_is_narrow: bool  # whether y is float32 or narrower; for queries, the y of the fit
    names: Sequence[Any] | None  # of the user's columns
    target_names: Sequence[Any] | None
    encoding: Encoding = NUMBERS_ONLY
    n_dropped = 0  # rows with missing values; batches and Dask know it only after a pass

    @property
    def n_columns(self) -> int:
        """The number of the user's columns, before categories are encoded."""
        encoding, d = self.encoding, self.n_features
        return encoding.n_columns(d) if encoding.levels else d

    @property
    @abc.abstractmethod
    def n_rows(self) -> int: ...

    @property
    def n_entries(self) -> int:
        """The number of values of X that are stored, or an upper bound on it."""
        return self.n_rows * self.n_features

    @property
    def least_rows(self) -> int:
        """A lower bound on `n_rows` that is known without a pass over the data."""
        return self.n_rows

    @property
    def is_resident(self) -> bool:
        """Whether all rows lie on `device`, so that a pass neither reads nor uploads them."""
        return False

    def preparing_for(self, gram_size: int | None) -> contextlib.AbstractContextManager[Any]:
        """Return a context in which the threads and the storage of X suit the coming solve.

        `gram_size` is the side of the matrix that a direct solver will factorise, or None for an
        iterative solver, which makes many passes.
        """
        return contextlib.nullcontext()

    @abc.abstractmethod
    def reduce_parts(
        self,
        function: Callable[..., Result],
        *arguments: Any,
        merge: Callable[[Result, Result], Result] = add,
        to: Device = HOST,
    ) -> Result:
        """Merge function(part, *arguments) over the parts that hold rows."""

    @abc.abstractmethod
    def sample(self, size: int) -> Block:
        """Return about `size` rows that are cheap to read, on whichever device holds them."""

    def reduce(
        self,
        function: Callable[..., Result],
        *arguments: Any,
        merge: Callable[[Result, Result], Result] = add,
        to: Device = HOST,
        min_rows: int = MIN_ROWS,
        result_size: int = 0,
    ) -> Result:
        """Merge function(block, *arguments) over all blocks: one pass over the data.

        If the function's result is large, as a Gram matrix is, set two options. `min_rows` makes
        blocks tall enough that merging results costs little compared with computing them.
        `result_size`, the number of entries in a result, lets the pass budget for each thread's
        copy.
        """

        def on_part(part: Rows, *moved: Any) -> Result:
            return part.reduce(
                function,
                *moved,
                merge=merge,
                to=part.device,
                min_rows=min_rows,
                result_size=result_size,
            )

        return self.reduce_parts(on_part, *arguments, merge=merge, to=to)

    def copy_description(self, other: "Rows", device: Device | None = None) -> Self:
        """Copy the attributes declared above from `other`. `device` replaces its two devices."""
        for name in Rows.__annotations__:
            setattr(self, name, getattr(other, name))
        if device is not None:
            self.device = self.input_device = device
        return self
