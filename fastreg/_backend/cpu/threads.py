"""Run the blocks of a job on our own threads, while BLAS is limited to one thread.

BLAS parallelises the tall, narrow products of regression poorly. The number of threads is BLAS's
own setting, so OMP_NUM_THREADS, threadpoolctl and joblib all govern it, within any CPU quota or
affinity mask. No thread outlives its call.
"""

import contextlib
import contextvars
import functools
import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from .. import memory, progress
from . import blas

Item = TypeVar("Item")
Result = TypeVar("Result")

# After Ctrl-C, wait this long for a thread to start. One that never does stays listed for ever.
START_SECONDS = 1.0
POLL_SECONDS = 0.001
END_OF_QUEUE = -1

_in_worker = contextvars.ContextVar("fastreg_in_worker", default=False)


@contextlib.contextmanager
def as_worker() -> Iterator[None]:
    """Mark this thread as one of many, so that the loops inside start no threads of their own."""
    memory.recycle_freed_blocks()  # Dask's workers come here without a public call
    token = _in_worker.set(True)
    try:
        yield
    finally:
        _in_worker.reset(token)


def _wait_after_failure(threads: list[threading.Thread]) -> None:
    """Wait for the threads to end. Ctrl-C during `start` or `join` leaves `join` unreliable."""
    deadline = time.monotonic() + START_SECONDS
    while listed := set(threads).intersection(threading.enumerate()):
        if time.monotonic() > deadline and all(thread.ident is None for thread in listed):
            return
        time.sleep(POLL_SECONDS)


def _side_by_side(
    work: Callable[[Item], Result], shares: Sequence[Item], stop: Callable[[], None]
) -> list[Result]:
    """Return work(share) for each share: the first on this thread, and each other on a new one.

    An error or Ctrl-C calls `stop`. An executor would take twice as long to start and to end.
    """
    results: list[Any] = [None] * len(shares)
    errors: list[BaseException] = []

    def on_new_thread(position: int) -> None:
        try:
            results[position] = work(shares[position])
        except BaseException as error:
            stop()
            errors.append(error)

    threads = [
        threading.Thread(target=contextvars.copy_context().run, args=(on_new_thread, position))
        for position in range(1, len(shares))
    ]
    try:
        for thread in threads:
            thread.start()
        results[0] = work(shares[0])
        for thread in threads:
            thread.join()
        if errors:
            raise errors[0]
    except BaseException:
        stop()
        _wait_after_failure(threads)
        errors.clear()  # their tracebacks hold this list, and would keep the job's data alive
        raise
    return results


def _run(
    work: Callable[[Iterable[Item]], Result],
    items: Sequence[Item],
    split: Callable[[int], list[Iterable[Item]]],
    parallel: bool,
) -> list[Result]:
    """Return work(share) for each thread's share of the items, as given by split(n_threads).

    An error or Ctrl-C in any thread stops them all.
    """
    stopped = False

    def until_stopped(share: Iterable[Item]) -> Iterator[Item]:
        for position, item in enumerate(share):
            if stopped and position:  # `work` may need at least one item
                return
            yield item
            advance()

    def stop() -> None:
        nonlocal stopped
        stopped = True

    def worker(share: Iterable[Item]) -> Result:
        with as_worker(), blas.single_threaded_if(True):
            return work(until_stopped(share))

    with progress.counting(len(items), "block") as advance:
        if not parallel or _in_worker.get():
            return [work(until_stopped(items))]
        with blas.single_threaded() as n_threads:
            return _side_by_side(worker, split(min(n_threads, len(items))), stop)


def parallel_reduce(
    function: Callable[[Item], Result],
    merge: Callable[[Result, Result], Result],
    items: Sequence[Item],
    parallel: bool,
) -> Result:
    """Return function(item) for all the items, merged into one result.

    Each thread takes one consecutive run of items. So the order of the merges, and with it the
    rounding, depends on the number of threads alone, and not on their timing.
    """
    n = len(items)
    if n == 1:
        return function(items[0])

    def work(share: Iterable[Item]) -> Result:
        return functools.reduce(merge, map(function, share))

    def split(n_threads: int) -> list[Iterable[Item]]:
        return [items[n * i // n_threads : n * (i + 1) // n_threads] for i in range(n_threads)]

    return functools.reduce(merge, _run(work, items, split, parallel))


def _queue_readers(positions: range, n_threads: int) -> list[Iterable[int]]:
    """Return an iterator for each thread. They all draw the positions from one queue.

    In free-threaded Python, a single shared iterator could hand out a position twice.
    """
    waiting: queue.SimpleQueue[int] = queue.SimpleQueue()
    for position in (*positions, *[END_OF_QUEUE] * n_threads):
        waiting.put(position)
    return [iter(waiting.get, END_OF_QUEUE) for _ in range(n_threads)]


def parallel_map(
    function: Callable[[Item], Result], items: Sequence[Item], parallel: bool
) -> list[Result]:
    """Return function(item) for each item. Threads take the next item as they come free."""
    if len(items) <= 1:
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    positions = range(len(items))

    def work(share: Iterable[int]) -> None:
        for position in share:
            results[position] = function(items[position])

    _run(work, positions, functools.partial(_queue_readers, positions), parallel)
    return results
