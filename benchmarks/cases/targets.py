"""The headline jobs, each with the ratio that it should reach."""

from functools import partial

import numpy as np

import fastreg

from ..harness import peers, truth
from ..harness.case import Case, fit, gram
from ..harness.data import Categorical, Clustered, Dense, FewMatter, Sparse, Wavy
from . import jobs

K, M = 1000, 1_000_000
BANDWIDTHS = {1: 0.05, 3: 0.2, 8: 0.5, 16: 0.8}  # by number of features
SHAPES = [(200, 1), (10 * K, 20), (4 * M, 8), (100 * K, 1000), (M, 100)]


def _cpu():
    for data in [*(Dense(*shape) for shape in SHAPES), Dense(M, 100, storage="float32")]:
        yield jobs.exact(data)
        yield jobs.exact(data, alpha=1.0)
    for shape in SHAPES[1:4]:
        yield jobs.exact(Dense(*shape, "correlated"))
    for shape in (2 * M, 30), (M, 100), (200 * K, 500):
        for alpha in 0.0, 1.0:
            yield jobs.exact(Dense(*shape, "correlated"), alpha, target=2.5)
    yield jobs.descent(Dense(M, 100), target=5)
    shuffling = {"SGDRegressor": partial(peers.sgd, shuffle=True)}
    yield jobs.descent(Dense(M, 100), note=", peer shuffles", peers=shuffling, target=5)

    sparse_cg = peers.iterative_ridge("sparse_cg")
    yield jobs.large_ridge(Sparse(400 * K, 200 * K), sparse_cg, target=10)
    yield jobs.large_ridge(Sparse(400 * K, 200 * K, columns="even"), sparse_cg)
    wide = {
        "sklearn cholesky": fit(peers.sklearn("Ridge")),
        **peers.iterative_ridge("lsqr", "sparse_cg"),
    }
    yield jobs.large_ridge(Dense(2 * K, 150 * K), wide)

    yield jobs.ridge_cv(Dense(200 * K, 100), np.logspace(-2, 4, 50), target=10)
    yield jobs.ridge_search(Sparse(400 * K, 200 * K), 10)
    for shape, target in {(200 * K, 100): 40, (20 * K, 500): 10, (2 * K, 20): 2}.items():
        yield jobs.lasso_cv(FewMatter(Dense(*shape), 0.2), target=target)
    yield jobs.lasso(FewMatter(Sparse(400 * K, 200 * K, per_row=20), 0.02), 0.01)
    yield jobs.summary(Dense(200 * K, 100), target=20, floor=gram)
    yield jobs.clustered_errors(Clustered(M, 10, 5 * K), target=5)
    yield jobs.categories(Categorical(M, 10, (8, 50, 500)), target=4)

    for d, k in BANDWIDTHS.items():
        yield jobs.lwlr(Wavy(20 * K, d, 20 * K), k, target=10 if d >= 8 else 4)
    for d, k in {4: 0.15, 5: 0.2, 6: 0.25}.items():
        yield jobs.lwlr(Wavy(20 * K, d, 20 * K, "normal"), k, target=8)
    yield jobs.lwlr(Wavy(M, 1, M), 0.01, against=["loop"], target=30_000)
    yield jobs.lwlr(Wavy(200 * K, 2, 200 * K), 0.05, against=["loop"], target=500)
    rivals = {"fastlowess": peers.fastlowess(0.3)}
    yield jobs.loess(Wavy(100 * K, 1), 0.3, rivals=rivals, target=100)
    rivals = {"fastloess": peers.fastloess(0.3)}
    yield jobs.loess(Wavy(10 * K, 3), 0.3, rivals=rivals, target=10)
    rivals = {"fastlowess": peers.fastlowess(300 / M)}
    yield jobs.loess(Wavy(M, 1), 300 / M, rivals=rivals, target=20)
    yield jobs.interpolated_loess(Wavy(M, 2), target=200)
    yield jobs.bandwidth_choice(Wavy(5 * K, 1), target=100)


def _gpu():
    name, gpu = "LinearRegression.fit", {"backend": "cupy"}
    ours = fit(partial(fastreg.LinearRegression, backend="cupy"))
    torch = {"PyTorch": peers.torch_normal_equation}
    shapes = [(64 * M, 8), (8 * M, 100), (M, 1000), (256 * K, 4096)]
    for data in [*(Dense(*shape) for shape in shapes), Dense(8 * M, 100, "correlated")]:
        yield Case(name, data, ours, torch, truth.linear(), floor=gram, **gpu)
    ridge = fit(partial(fastreg.Ridge, backend="cupy"))
    rivals = {"PyTorch": partial(peers.torch_normal_equation, alpha=1.0)}
    yield Case("Ridge.fit", Dense(M, 1000), ridge, rivals, truth.linear(1.0), floor=gram, **gpu)
    for data in Dense(2700 * K, 100), Dense(M, 1000):
        host = {"target": 3, "from_host": True, **gpu}
        yield Case(f"{name} from host memory", data, ours, torch, truth.linear(), **host)
    yield Case(
        "Ridge.fit, no intercept",
        Sparse(4 * M, M, per_row=50),
        fit(partial(fastreg.Ridge, fit_intercept=False)),
        {"CuPy lsmr": peers.cupy_lsmr},
        truth.linear(1.0, intercept=False),
        target=10,
        **jobs.ITERATIVE,
        **gpu,
    )

    for d, k in sorted({**BANDWIDTHS, 5: 0.3}.items()):
        yield jobs.lwlr(Wavy(100 * K, d, 100 * K), k, **gpu)
    for kernel in "exponential", "tricube", "epanechnikov":
        yield jobs.lwlr(Wavy(100 * K, 3, 100 * K), 0.4, kernel, **gpu)
    yield jobs.lwlr(Wavy(10 * M, 1, 10 * M), 0.01, against=["loop"], **gpu)
    yield jobs.loess(Wavy(M, 1), 0.3, **gpu)
    yield jobs.loess(Wavy(100 * K, 3), 0.3, **gpu)


CASES = [*_cpu(), *_gpu()]
