"""Our threads and BLAS's: how many run, and what is left after a fit, a fork or Ctrl-C."""

import contextlib
import functools
import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import joblib
import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from fastreg import LinearRegression, Ridge
from fastreg._backend import arrays
from fastreg._backend.cpu import blas, threads
from fastreg._linear import statistics
from tests.references import make, noisy_problem


def thread_count():
    with blas.single_threaded() as count:
        return count


@pytest.fixture
def machine(monkeypatch):
    """A function that sets how many cores there are, and how many this process may use."""

    def set_cores(cores, usable):
        monkeypatch.setattr(os, "cpu_count", lambda: cores)
        monkeypatch.setattr(joblib, "cpu_count", lambda: usable)

    return set_cores


@pytest.fixture(params=["blas", "accelerate"])
def any_blas(request, monkeypatch):
    monkeypatch.delenv("VECLIB_MAXIMUM_THREADS", raising=False)
    if request.param == "accelerate":
        monkeypatch.setattr(blas.blas_libraries(), "lib_controllers", [])


@pytest.mark.usefixtures("any_blas")
class TestThreadCount:
    @pytest.mark.parametrize(
        ("cores", "usable", "limit", "expected"),
        [(2, 2, 1, 1), (2, 2, 3, 3), (2, 2, 32, 32), (64, 4, 32, 4), (64, 4, 3, 3)],
    )
    def test_the_count_is_the_users_limit_within_any_quota(
        self, machine, cores, usable, limit, expected
    ):
        machine(cores, usable)
        with threadpool_limits(limit):
            assert thread_count() == expected

    @pytest.mark.skipif(sys.platform != "linux", reason="the mask is set through Linux's call")
    def test_an_affinity_mask_set_after_the_import_counts(self):
        def pinned():
            thread_count()  # MKL's OpenMP resets a thread's mask on its first call
            os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # for this thread alone
            blas._usable_cores.cache_clear()  # as it is after a second
            return thread_count()

        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(pinned).result() == 1

    def test_small_fits_do_not_read_the_quota(self, rng, monkeypatch):
        monkeypatch.setattr(joblib, "cpu_count", None)
        Ridge().fit(*noisy_problem(rng, 100, 40))


class TestAccelerate:
    @pytest.mark.parametrize(("value", "expected"), [("2", 2), ("9", 5), ("0", 5), ("many", 5)])
    def test_veclib_maximum_threads_is_a_limit(self, machine, monkeypatch, value, expected):
        machine(8, 8)
        monkeypatch.setattr(blas.blas_libraries(), "lib_controllers", [])
        monkeypatch.setenv("VECLIB_MAXIMUM_THREADS", value)
        with threadpool_limits(5):
            assert thread_count() == expected

    def test_omp_num_threads_is_a_limit(self):
        script = (
            "from fastreg._backend.cpu import blas\n"
            "blas.blas_libraries().lib_controllers = []\n"
            "with blas.single_threaded() as count: print(count)"
        )
        variables = {**os.environ, "OMP_NUM_THREADS": "1"}
        assert int(subprocess.check_output([sys.executable, "-c", script], env=variables)) == 1


class FakeMkl:
    """A global count, which a thread's own overrides unless that is 0."""

    internal_api = "mkl"

    def __init__(self):
        self.local, self.everywhere = threading.local(), 2

    @property
    def num_threads(self):
        return getattr(self.local, "count", 0) or self.everywhere

    def set_num_threads(self, count):
        replaced, self.local.count = getattr(self.local, "count", 0), count
        return replaced


@pytest.mark.usefixtures("small_blocks")
class TestMkl:
    @pytest.fixture(params=["fake", "real"])
    def mkl(self, request, small_blocks, monkeypatch):
        """A global count of 2, and none for this thread. mkl-service sets the real one."""
        if request.param == "fake":
            fake = FakeMkl()
            fake.info = dict
            monkeypatch.setattr(blas.blas_libraries(), "lib_controllers", [fake])
            yield SimpleNamespace(
                get_max_threads=lambda: fake.num_threads,
                set_num_threads=lambda count: setattr(fake, "everywhere", count),
                set_num_threads_local=fake.set_num_threads,
            )
            return
        mkl = pytest.importorskip("mkl")
        if not blas.blas_libraries().select(internal_api="mkl"):
            pytest.skip("BLAS is not MKL")
        own, dynamic = mkl.set_num_threads_local(0), mkl.get_dynamic()
        everywhere = mkl.get_max_threads()
        mkl.set_dynamic(False)  # or it reports no more threads than cores
        mkl.set_num_threads(2)
        yield mkl
        mkl.set_num_threads(everywhere)
        mkl.set_dynamic(dynamic)
        mkl.set_num_threads_local(own)

    @pytest.mark.parametrize("own", [0, 2, 3])
    @pytest.mark.parametrize("fails", [False, True])
    def test_a_thread_follows_the_global_count_only_if_it_did_before(self, mkl, rng, own, fails):
        X, y = noisy_problem(rng, 5000, 3)
        X[-1, -1] = np.nan if fails else 0
        mkl.set_num_threads_local(own)
        with pytest.raises(ValueError) if fails else contextlib.nullcontext():
            Ridge().fit(X, y)
        assert mkl.get_max_threads() == (own or 2)
        mkl.set_num_threads(5)
        assert mkl.get_max_threads() == (own or 5)

    def test_a_global_change_during_a_fit_is_kept(self, mkl):
        with blas.single_threaded():
            mkl.set_num_threads(5)
            assert mkl.get_max_threads() == 1
        assert mkl.get_max_threads() == 5

    def test_overlapping_fits_each_have_their_own_threads_count(self, mkl):
        together = threading.Barrier(3, timeout=60)

        def fit(own):
            mkl.set_num_threads_local(own)
            with blas.single_threaded() as count:
                together.wait()
                inside = threads.parallel_map(lambda _: mkl.get_max_threads(), range(9), True)
            together.wait()
            mkl.set_num_threads(5)
            return count, set(inside), mkl.get_max_threads()

        with ThreadPoolExecutor(3) as pool:
            assert list(pool.map(fit, [0, 1, 3])) == [(2, {1}, 5), (1, {1}, 1), (3, {1}, 3)]


def blas_threads():
    return [library["num_threads"] for library in blas.blas_libraries().info()]


def slopes(data):
    return LinearRegression().fit(*data).coef_


@pytest.mark.usefixtures("small_blocks")
class TestThreads:
    @pytest.fixture(autouse=True)
    def nothing_is_left_behind(self, small_blocks):
        before = blas_threads(), set(threading.enumerate())
        yield
        assert blas_threads() == before[0]
        assert set(threading.enumerate()) <= before[1]

    @pytest.fixture
    def data(self, rng):
        return noisy_problem(rng, 30_000, 3)

    @pytest.mark.parametrize("solver", ["auto", "gd-cg"])
    def test_a_source_of_batches_runs_with_its_own_blas_threads(self, rng, solver):
        (X, y), before, seen = noisy_problem(rng, 900, 150), blas_threads(), []

        def batches():
            for rows in arrays.spans(900, 300):
                seen.append(blas_threads())
                yield X[rows], y[rows]

        make(solver).fit_batches(batches)
        assert seen and all(counts == before for counts in seen)

    def test_the_last_of_overlapping_fits_lifts_the_limit_from_any_thread(self):
        if not blas.blas_libraries().select(threading_layer="pthreads"):
            pytest.skip("this BLAS has no process-wide setting")
        before, limit = blas_threads(), blas.single_threaded()
        with ThreadPoolExecutor(1) as other:
            with blas.single_threaded():
                other.submit(limit.__enter__).result()
            assert set(blas_threads()) == {1}
            other.submit(limit.__exit__, None, None, None).result()
            assert blas_threads() == before
            with threadpool_limits(2, "blas"):  # the other thread is alive, but does not block this
                assert set(blas_threads()) == {2}

    def test_a_setting_that_each_thread_has_is_limited_and_restored_in_each(self, monkeypatch):
        class OpenMpBlas(threading.local):
            internal_api, threading_layer, num_threads = "openblas", "openmp", 4

            def set_num_threads(self, count):
                self.num_threads = count

        library = OpenMpBlas()
        with monkeypatch.context() as patch:
            patch.setattr(blas.blas_libraries(), "lib_controllers", [library])
            seen = threads.parallel_reduce(
                lambda _: {library.num_threads}, set.union, range(8), True
            )
        assert (seen, library.num_threads) == ({1}, 4)

    def test_overlapping_fits_give_the_same_bits(self, data):
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(slopes, [data] * 16))
            alone = pool.submit(slopes, data).result()  # MKL's count differs on the main thread
        assert all(np.array_equal(result, alone) for result in results)

    @pytest.mark.skipif(sys.platform != "linux", reason="forking is safe on Linux only")
    @pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
    def test_a_worker_forked_during_a_fit_can_fit(self, data):
        expected, before = slopes(data), blas_threads()
        with blas.single_threaded(), multiprocessing.get_context("fork").Pool(1) as pool:
            assert np.array_equal(pool.apply_async(slopes, [data]).get(60), expected)
            assert pool.apply_async(blas_threads).get(60) == before

    @pytest.mark.parametrize("failure", [KeyboardInterrupt, MemoryError])
    def test_ctrl_c_or_an_error_stops_every_thread_and_keeps_the_model(
        self, data, monkeypatch, failure
    ):
        model, calls, gram_sums = Ridge().fit(*data), [], statistics.block_gram_stats
        coef, struck = model.coef_, threading.Event()

        def strike(*arguments, **options):
            calls.append(1)
            on_main = threading.current_thread() is threading.main_thread()
            if on_main != (failure is KeyboardInterrupt):
                struck.wait(60)
                return gram_sums(*arguments, **options)
            try:
                if failure is KeyboardInterrupt:
                    signal.raise_signal(signal.SIGINT)
                raise MemoryError
            finally:
                struck.set()

        monkeypatch.setattr(statistics, "block_gram_stats", strike)
        with pytest.raises(failure):
            model.fit(*(np.repeat(array, 10, axis=0) for array in data))
        assert len(calls) < 300_000 / 256 / 4
        assert model.coef_ is coef

    def test_ctrl_c_while_blas_is_being_limited(self, data, monkeypatch):
        if not blas.blas_libraries():
            pytest.skip("this BLAS cannot be limited")
        library = blas.blas_libraries().lib_controllers[0]
        real = library.set_num_threads

        def interrupted(count):
            real(count)
            if count == 1:
                raise KeyboardInterrupt

        monkeypatch.setattr(library, "set_num_threads", interrupted)
        with pytest.raises(KeyboardInterrupt):
            slopes(data)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("parallel", [False, True])
def test_threads_keep_the_order_of_the_items(parallel):
    items = list(range(50))
    assert threads.parallel_reduce(lambda i: [i], list.__add__, items, parallel) == items
    assert threads.parallel_map(lambda i: i, items, parallel) == items


@pytest.mark.usefixtures("small_blocks")
def test_threads_take_each_item_once_and_share_no_iterator(monkeypatch):
    run, shares, seen = threads._run, [], []

    def spy(work, items, split, parallel):
        shares.extend(split(3))
        return run(work, items, split, parallel)

    monkeypatch.setattr(threads, "_run", spy)
    threads.parallel_map(seen.append, range(30_000), True)
    assert sorted(seen) == list(range(30_000))  # only free-threaded Python can fail this
    assert len({id(share) for share in shares}) == 3


def test_a_thread_that_cannot_start_leaves_none_running(monkeypatch):
    start, started = threading.Thread.start, []

    def start_only_one(thread):
        if started:
            raise RuntimeError("can't start new thread")
        started.append(thread)
        start(thread)

    stopped = threading.Event()
    monkeypatch.setattr(threading.Thread, "start", start_only_one)
    with pytest.raises(RuntimeError, match="can't start"):
        threads._side_by_side(stopped.wait, [60, 60, 60], stopped.set)
    assert stopped.is_set() and started[0] not in threading.enumerate()


@pytest.mark.parametrize("failing", [{0}, {2}, {0, 2}, {1, 2}])
def test_failed_threads_do_not_keep_the_jobs_data_alive(failing):
    def work(data, share):
        if share in failing:
            raise MemoryError

    data = np.zeros(1)
    job, alive = functools.partial(work, data), weakref.ref(data)
    gc.disable()
    try:
        with contextlib.suppress(MemoryError):
            threads._side_by_side(job, range(3), lambda: None)
        del data, job
        assert alive() is None
    finally:
        gc.enable()
