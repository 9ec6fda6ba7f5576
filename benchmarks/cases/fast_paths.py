"""Each fast path on a job that suits it, beside the same call with that path switched off.

A fast path that gains nothing here should be deleted.
"""

import contextlib
import dataclasses
import math
import sys
from functools import partial
from unittest import mock

import pytest

import fastreg
from fastreg._backend import tuning
from fastreg._backend.cpu import panels
from fastreg._local import dispatch

from ..harness.case import Case, call
from ..harness.data import Categorical, Dense, FewMatter, Sparse, Wavy

LEAST_GAIN = 1.1


def _tuned(**changes):
    return lambda: mock.patch.dict(tuning.RECORDS, cpu=dataclasses.replace(tuning.CPU, **changes))


def _without_stage(name):
    return lambda: mock.patch.dict(dispatch.STAGES, {name: lambda problem, queries: None})


def _patched(name, value):
    return lambda: mock.patch(f"fastreg.{name}", value)


def _without_panels():
    if not panels.has_small_kernels():
        pytest.skip("panels are used only with OpenBLAS on AVX-512")
    return _tuned(panel_width=0)()


def _portable(file):
    """The portable primitives, in place of those that this file of `_backend/cpu` registers."""

    @contextlib.contextmanager
    def context():
        modules = [m for name, m in sys.modules.items() if name.startswith("fastreg._backend.")]
        primitives = {f for m in modules for f in vars(m).values() if _is_primitive(f)}
        with contextlib.ExitStack() as stack:
            for primitive in primitives:
                for kind, override in list(primitive.registry.items()):
                    if override.__module__ == f"fastreg._backend.cpu.{file}":
                        primitive.register(kind, primitive.dispatch(object))
                        stack.callback(primitive.register, kind, override)
            yield

    return context


def _is_primitive(value):
    return callable(value) and hasattr(value, "registry")


def _case(name, data, run, switched_off, tol=1e-7):
    """The two answers must agree."""

    def without(d):
        return dataclasses.replace(call(run)(d), context=switched_off)

    def truth(d):
        with switched_off():
            return run(d)

    rivals = {"fastreg without it": without}
    return Case(name, data, call(run), rivals, truth, tol, target=LEAST_GAIN, floor=None)


def _slopes(make):
    return lambda d: make().fit(d.X, d.y).coef_


def _fits(make, *arguments, **options):
    return lambda d: make(*arguments, **options).fit(d.X, d.y).predict(d.Q)


def _held_out(d):
    model = fastreg.GDRegressor(method="momentum")
    return model.fit(d.X, d.y, validation=(d.X, d.y)).validation_history_


def _interval(d):
    return fastreg.Loess().fit(d.X, d.y).predict_interval(d.Q)


def _linear():
    least_squares, ridge = _slopes(fastreg.LinearRegression), _slopes(fastreg.Ridge)
    tall = Dense(500_000, 30)
    yield _case("threads", tall, least_squares, _tuned(threaded_bytes=math.inf))
    yield _case("NumPy's own products", tall, least_squares, _portable("products"))
    yield _case("LAPACK's factorisations", Dense(3000, 1000), least_squares, _portable("linalg"))
    yield _case("no centring", tall, least_squares, _tuned(always_centred_entries=math.inf))
    yield _case("products in panels", Dense(4_000_000, 8), least_squares, _without_panels)
    only_float64 = _tuned(reduced_min_products=math.inf)
    yield _case("mixed precision", Dense(50_000, 600), ridge, only_float64)
    by_passes = _tuned(upfront_hessian_features=0, hessian_max_features=0)
    descent = _slopes(partial(fastreg.GDRegressor, method="momentum"))
    yield _case("descent on the Hessian", Dense(200_000, 30), descent, by_passes, 1e-4)
    all_columns = _tuned(min_empty_share=2)
    hashed = Sparse(10_000, 1 << 20, columns="hashed")
    yield _case("skipping empty columns", hashed, ridge, all_columns, 1e-6)
    table, all_dense = Categorical(100_000, 5, (7, 200)), _tuned(dense_levels=math.inf)
    yield _case("categories by their codes", table, least_squares, all_dense)
    one_by_one = _tuned(max_exact_working_set=0)
    wide, lasso = FewMatter(Dense(100, 2000), 0.01), _slopes(partial(fastreg.LassoCV, eps=0.02))
    yield _case("exact working sets", wide, lasso, one_by_one, 1e-2)
    never_dense = _patched("_backend.sparse.DENSE_SHARE", 2)
    yield _case("nearly dense sparse blocks", Sparse(50_000, 150, 30, "even"), ridge, never_dense)
    by_passes = _patched("_linear.iterative.held_out.ValidationLoss._from_gram", lambda *_: None)
    yield _case("held-out Gram matrix", Dense(50_000, 30, "correlated"), _held_out, by_passes)


def _local():
    LWLR, Loess, line = fastreg.LWLR, fastreg.Loess, Wavy(10_000, 1)
    yield _case("the plain formula", Wavy(1000, 1, 1), _fits(LWLR, 0.1), _tuned(direct_pairs=0))
    stages = [
        ("Gauss transform", line, _fits(LWLR, 0.05)),
        ("exponential scan", line, _fits(LWLR, 0.05, kernel="exponential")),
        ("prefix sums", line, _fits(Loess, 0.3)),
        ("prefix sums in zones", Wavy(10_000, 1, kind="spiky"), _fits(Loess, 0.3)),
        ("indicators", Wavy(10_000, 300, 50, "one-hot"), _fits(LWLR, 1.0)),
        ("small windows", Wavy(30_000, 2), _fits(Loess, 0.001, degree=1)),
    ]
    for stage, data, run in stages:
        yield _case(stage, data, run, _without_stage(stage))
    yield _case("pruned tiles", Wavy(10_000, 3), _fits(LWLR, 0.03), _portable("kernel_sums"))
    yield _case("NumPy's own stacks", Wavy(300, 2, 100_000), _fits(LWLR, 0.2), _portable("stacks"))
    yield _case("partitions and k-d trees", Wavy(4000, 3), _fits(Loess), _portable("neighbours"))
    one_hot, every_row = Wavy(3000, 151, 1, "one-hot"), "_local.fallback.elimination.SPARSE_SHARE"
    yield _case("sparse elimination", one_hot, _fits(LWLR, 0.05), _patched(every_row, -1))
    surface, tied = _fits(Loess, 0.3, surface="interpolate"), Wavy(20_000, 2, kind="tied")
    full_size = _patched("_local.interpolation.tree.NARROW", 0)
    yield _case("cells that shrink to their rows", tied, surface, full_size, 1e-2)
    direct = _patched("_local.interpolation.interpolated.applies", lambda *_: False)
    yield _case("interpolated residuals", Wavy(21_000, 2, 3), _interval, direct, 1e-3)


CASES = [*_linear(), *_local()]
