"""Dask arrays and frames as a source of rows.

Each worker reduces its own chunks, and only the merged result returns to the caller.
"""

import contextlib
import copy
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from .._backend import HOST, Array, Device, ignore_fp_warnings, move, progress, running_on
from .._backend.arrays import spans
from .._backend.cpu import blas, threads
from .._backend.foreign import working_device
from .array import ArrayRows
from .checks import ARGUMENTS, check_matrix_shape, require_target
from .fingerprint import Projection, fingerprint, fingerprints_differ
from .frames import is_dask_frame, may_hold_categories, names_of
from .lazy import is_dask, with_known_width
from .pairing import changed_rows, paired_chunks
from .reading import STRICT, ReadOptions
from .rows import Block, Result, Rows, add
from .sampling import host_sample, weighted_sample
from .survey import Survey
from .validation import array_rows, survey_rows

FAN_IN = 8  # results merged by one task; a larger value means fewer tasks, and more memory

Merge = Callable[[Any, Any], Any]


def checked_matrix(X: Any) -> Any:
    """Return a Dask X after the checks of its shape that need no count of its rows."""
    X = with_known_width(X)
    check_matrix_shape((math.nan, *X.shape[1:]) if is_dask_frame(X) else X.shape)
    return X


@contextlib.contextmanager
def as_task(device: Device) -> Iterator[None]:
    """Run a Dask task on one thread and without a progress bar, since Dask provides both."""
    with (
        threads.as_worker(),
        blas.single_threaded_if(True),
        progress.showing(False, ""),
        running_on(device),
    ):
        yield


class _Pass(NamedTuple):
    """What a worker needs to compute function(part, *arguments) from a chunk."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    backend: str | None
    reading: ReadOptions
    projection: Projection | None  # None until a sample has been drawn


class _ChunkTotals(NamedTuple):
    """The merged result of one or more chunks, with their counts and their fingerprint."""

    result: Any
    n_rows: int
    n_dropped: int
    fingerprint: Array


def _on_chunk(
    job: _Pass, first_row: int, X: Any, y: Any, w: Any, *cluster_labels: Any
) -> _ChunkTotals | None:
    """Return the totals of one chunk, or None if it is empty.

    Only host arrays pass between tasks, since each worker may have a GPU of its own.
    """
    if not X.shape[0]:
        return None
    device = working_device(X)
    with as_task(device):
        y, w = move((y, w), device)
        part = array_rows(X, y, w, job.backend, job.reading)
        part.cluster_labels = cluster_labels
        part.first_row = first_row
        checksum = 0.0 if job.projection is None else fingerprint(part, job.projection)
        result = part.reduce_parts(job.function, *job.arguments, to=part.device)
        return move(_ChunkTotals(result, part.n_rows, part.n_dropped, checksum), HOST)


def _merge_totals(merge: Merge, a: _ChunkTotals, b: _ChunkTotals) -> _ChunkTotals:
    return _ChunkTotals(
        result=merge(a.result, b.result),
        n_rows=a.n_rows + b.n_rows,
        n_dropped=a.n_dropped + b.n_dropped,
        fingerprint=a.fingerprint + b.fingerprint,
    )


def _survey_chunk(reading: ReadOptions, X: Any, y: Any, w: Any) -> Survey | None:
    with as_task(HOST):
        return survey_rows(X, y, w, reading) if X.shape[0] else None


def _merge_present(merge: Merge, *results: Any) -> Any:
    """Merge the results of several tasks. None stands for no rows."""
    present = [result for result in results if result is not None]
    if not present:
        return None
    with ignore_fp_warnings():
        # Merging overwrites its first argument, which Dask may reuse after losing a worker.
        return functools.reduce(merge, present[1:], copy.deepcopy(present[0]))


def _tree_reduce(tasks: list[Any], merge: Merge) -> Any:
    """Compute the tasks, and merge their results on the workers, `FAN_IN` at a time."""
    import dask

    merged = dask.delayed(functools.partial(_merge_present, merge))
    while len(tasks) > 1:
        tasks = [merged(*tasks[span]) for span in spans(len(tasks), FAN_IN)]
    return tasks[0].compute()


def _describe(part: ArrayRows) -> ArrayRows:
    """Return a sample of the part on the host, which carries the description of its columns."""
    return ArrayRows(*host_sample(part)).copy_description(part, HOST)


class DaskRows(Rows):
    """The rows of a Dask X. y and the weights may be chunked in any way, or be in memory."""

    def __init__(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        backend: str | None,
        labels: Sequence[str] = ARGUMENTS,
        reading: ReadOptions = STRICT,
        clusters: Sequence[Any] = (),
    ) -> None:
        X = checked_matrix(X)
        require_target(y)
        self._chunks, heights = paired_chunks((X, y, sample_weight, *clusters), labels)
        self._starts = list(itertools.accumulate(heights[:-1], initial=0))
        self._n_rows = sum(heights)
        check_matrix_shape((self._n_rows, X.shape[1]))
        self._backend = None if backend == "auto" else backend
        self._projection: Projection | None = None
        self._fingerprint: Array | None = None
        self._reading = reading
        if reading.encodes and reading.learns_encoding and may_hold_categories(X):
            self._reading = reading.fixed(reading.encoding_for(self._survey()))

        first = next(chunk for chunk, height in zip(self._chunks, heights, strict=True) if height)
        described = self._task(_describe)(0, *first).compute()
        if described is None:
            raise changed_rows("a chunk had rows and then none")
        self.copy_description(described.result)
        self.target_names = names_of(y)
        self._reading = reading.fixed(self.encoding)
        self._sample = weighted_sample(self, described.result.whole())
        self._projection = Projection.for_sample(self._sample)

    def _survey(self) -> Survey:
        """Find the kinds and the levels of the columns, in one pass."""
        import dask

        task = dask.delayed(functools.partial(_survey_chunk, self._reading))
        survey = _tree_reduce([task(*chunk) for chunk in self._chunks], Survey.merge)
        if survey is None:
            raise changed_rows("it had rows and then none")
        return survey

    def _task(self, function: Callable[..., Any], *arguments: Any) -> Callable[..., Any]:
        """Return a delayed function of (first_row, *chunk) that gives the chunk's totals."""
        import dask

        job = _Pass(function, move(arguments, HOST), self._backend, self._reading, self._projection)
        # Inside a partial, Dask does not search the arguments for collections to compute.
        return dask.delayed(functools.partial(_on_chunk, job))

    @property
    def n_rows(self) -> int:
        return self._n_rows

    def sample(self, size: int) -> Block:
        return self._sample

    def reduce_parts(
        self,
        function: Callable[..., Result],
        *arguments: Any,
        merge: Callable[[Result, Result], Result] = add,
        to: Device = HOST,
    ) -> Result:
        task = self._task(function, *arguments)
        tasks = [
            task(start, *chunk) for start, chunk in zip(self._starts, self._chunks, strict=True)
        ]
        total = _tree_reduce(tasks, functools.partial(_merge_totals, merge))
        n_rows = 0 if total is None else total.n_rows
        if n_rows != self._n_rows:
            raise changed_rows(f"it had {self._n_rows} rows and then {n_rows}")
        self.n_dropped = total.n_dropped
        if self._fingerprint is None:
            self._fingerprint = None if self._projection is None else total.fingerprint
        elif fingerprints_differ(self._fingerprint, total.fingerprint):
            raise changed_rows("its rows hold other values")
        return move(total.result, to)


def as_rows(
    X: Any,
    y: Any,
    sample_weight: Any = None,
    backend: str | None = None,
    reading: ReadOptions = STRICT,
) -> Rows:
    """Check any kind of training data, and return it as rows for the linear solvers."""
    if is_dask(X):
        return DaskRows(X, y, sample_weight, backend, reading=reading)
    rows = array_rows(X, y, sample_weight, backend, reading)
    rows.keep_on_device()
    return rows
