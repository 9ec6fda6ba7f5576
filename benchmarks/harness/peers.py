"""How each peer is called. One that is not installed skips its benchmark."""

import functools

import numpy as np
import pytest
import scipy.sparse
from sklearn import linear_model

from . import truth
from .case import Timed, first_rows, fit, linear_answer, loosest
from .data import CHECKED

SVD_ENTRIES = 1_000_000  # past this, scikit-learn's LinearRegression is far behind its Ridge
SAMPLE_ROWS = 300  # on which KernelReg's search is run whole, to count its evaluations


def intel(name, **settings):
    return lambda: getattr(pytest.importorskip("sklearnex.linear_model"), name)(**settings)


def sklearn(name, **settings):
    return lambda: getattr(linear_model, name)(**settings)


@functools.cache
def _compiled_skglm():
    module, X = (
        pytest.importorskip("skglm"),
        scipy.sparse.random_array((50, 20), density=0.5, rng=0),
    )
    module.Lasso(1e-3).fit(X.tocsr(), np.arange(50.0))
    return module


def skglm(alpha, tol):
    """Its tolerance bounds the gradient, so it is given as a share of alpha."""
    return _compiled_skglm().Lasso(alpha, tol=tol * alpha)


def exact_models(alpha, with_svd=False):
    """The peers' direct solvers. scikit-learn's Ridge is also its fast least squares."""
    models = {
        "sklearn Ridge": sklearn("Ridge", alpha=alpha),
        "sklearnex": intel("Ridge", alpha=alpha) if alpha else intel("LinearRegression"),
    }
    if with_svd and not alpha:
        models["sklearn LinearRegression"] = sklearn("LinearRegression")
    return models


def exact_fits(alpha, data, hard=False):
    models = exact_models(alpha, hard or data.rows * data.features <= SVD_ENTRIES)
    return {name: fit(make) for name, make in models.items()}


def iterative_ridge(*solvers, alpha=1.0):
    def contender(solver):
        return loosest(lambda tol: fit(sklearn("Ridge", alpha=alpha, solver=solver, tol=tol)), 1e-4)

    return {f"sklearn {solver}": contender(solver) for solver in solvers}


def sgd(d, epochs=1, shuffle=False):
    """SGDRegressor at its best: averaged, and for the fewest epochs that suffice.

    Not shuffling is faster, and is right only because these rows come in random order.
    """
    settings = {"max_iter": epochs, "average": min(3000, len(d.y) // 2), "shuffle": shuffle}
    timed = fit(sklearn("SGDRegressor", penalty=None, tol=None, **settings))(d)
    timed.note = f"averaged, max_iter={epochs}"
    timed.tighter = lambda _: sgd(d, 2 * epochs, shuffle) if epochs < 64 else None
    return timed


def statsmodels(use, answer=lambda result: result, fitted=False):
    """Time `use(ols, data)`, where `ols` is a model, or with `fitted` its results."""

    def contender(d):
        api = pytest.importorskip("statsmodels.api")
        A = api.add_constant(d.X)
        if not fitted:
            return Timed(lambda: use(api.OLS(d.y, A), A), answer)
        results = api.OLS(d.y, A).fit()
        return Timed(lambda: use(results, A), answer)

    return contender


def glum():
    """Unpenalised least squares, with the first level of each category dropped."""
    model = pytest.importorskip("glum").GeneralizedLinearRegressor
    return model(family="normal", alpha=0, drop_first=True)


def torch_normal_equation(d, alpha=0.0):
    """Centre, multiply and solve. Host arrays are first moved by `cupy.asarray`."""
    torch, cupy = pytest.importorskip("torch"), pytest.importorskip("cupy")
    if not torch.cuda.is_available():
        pytest.skip("PyTorch has no GPU")

    def solve():
        X, y = (torch.from_dlpack(cupy.asarray(a)) for a in (d.X, d.y))
        mean, level = X.mean(0), y.mean()
        A = X - mean
        gram = A.T @ A
        gram.diagonal().add_(alpha)
        coef = torch.linalg.solve(gram, A.T @ (y - level))
        return coef, level - mean @ coef

    return Timed(solve, lambda result: linear_answer(*(part.cpu().numpy() for part in result), d))


def _lsmr(tol):
    def contender(d):
        lsmr = pytest.importorskip("cupyx.scipy.sparse.linalg").lsmr
        return Timed(
            lambda: lsmr(d.X, d.y, damp=1.0, atol=tol, btol=tol, maxiter=5000)[0],
            lambda coef: linear_answer(coef, 0.0, d),
        )

    return contender


cupy_lsmr = loosest(_lsmr, 1e-6)

KEOPS_KERNELS = {
    "gaussian": lambda u2: (-0.5 * u2).exp(),
    "exponential": lambda u2: (-u2.sqrt()).exp(),
    "tricube": lambda u2: (1 - u2 * u2.sqrt()).relu() ** 3,
    "epanechnikov": lambda u2: (1 - u2).relu(),
}


def keops(bandwidth, kernel="gaussian"):
    """Local lines: KeOps takes the weighted sums of products, and one batched solve follows."""

    def contender(d):
        on_host = isinstance(d.X, np.ndarray)
        lazy = pytest.importorskip("pykeops.numpy" if on_host else "pykeops.torch").LazyTensor
        xp = np if on_host else pytest.importorskip("cupy")
        give = (lambda a: a) if on_host else pytest.importorskip("torch").from_dlpack
        take = np.asarray if on_host else xp.from_dlpack
        terms = d.X.shape[1] + 1
        i, j = (xp.asarray(index) for index in np.triu_indices(terms))

        def predict(Q):
            Z, Zq = ((points - d.X[0]) / bandwidth for points in (d.X, Q))
            A, Aq = (xp.concatenate([xp.ones_like(z[:, :1]), z], axis=1) for z in (Z, Zq))
            products = xp.concatenate([A[:, i] * A[:, j], A * d.y[:, None]], axis=1)
            products = xp.ascontiguousarray(products if d.w is None else products * d.w[:, None])
            squares = ((lazy(give(Zq[:, None])) - lazy(give(Z[None]))) ** 2).sum(-1)
            weighted = KEOPS_KERNELS[kernel](squares) * lazy(give(products[None]))
            sums = take(weighted.sum(1, backend="CPU" if on_host else "GPU"))
            gram = xp.empty((len(Q), terms, terms), sums.dtype)
            gram[:, i, j] = gram[:, j, i] = sums[:, :-terms]
            return (Aq * xp.linalg.solve(gram, sums[:, -terms:, None])[..., 0]).sum(axis=1)

        predict(d.Q[:2])  # compiles the formula
        return Timed(lambda: predict(d.Q), first_rows)

    return contender


def loop(weights, degree=1, term=0):
    """The textbook's loop over queries, on the data's backend, scaled from the first few."""

    def at(d, query):
        Z = d.X - query
        w = weights(np.sqrt(np.einsum("ij,ij->i", Z, Z)))
        ones = np.ones_like(Z[:, :1])
        A = np.concatenate([ones, Z], axis=1) if degree == 1 else truth.polynomial(Z, degree)
        weighted = A.T * (w if d.w is None else w * d.w)
        return float(np.linalg.solve(weighted @ A, weighted @ d.y)[term])

    def contender(d):
        queries = d.Q[:CHECKED]
        return Timed(lambda: [at(d, q) for q in queries], scaled_by=len(d.Q) / len(queries))

    return contender


def fastlowess(span, robust_iterations=0):
    def contender(d):
        make, x = pytest.importorskip("fastlowess").Lowess, d.X[:, 0]
        exact = {"delta": 0.0, "boundary_policy": "noboundary", "scaling_method": "mar"}
        return Timed(
            lambda: make(fraction=span, iterations=robust_iterations, **exact).fit(x, d.y),
            lambda result: first_rows(np.asarray(result.y)),
        )

    return contender


def fastloess(span, degree=1):
    def contender(d):
        model = pytest.importorskip("fastloess").Loess(
            span,
            iterations=0,
            degree=("constant", "linear", "quadratic")[degree],
            dimensions=d.X.shape[1],
            distance_metric="euclidean",
            surface_mode="direct",
            boundary_policy="noboundary",
        )
        return Timed(lambda: model.fit(d.X.ravel(), d.y), lambda r: first_rows(np.asarray(r.y)))

    return contender


def kernel_reg_bandwidth(d):
    """One evaluation of `KernelReg(bw="cv_ls")`'s objective, times the number it needs."""
    base = pytest.importorskip("statsmodels.nonparametric.kernel_regression").KernelReg
    evaluations = []

    class Counting(base):
        def cv_loo(self, bw, func):
            evaluations.append(bw)
            return super().cv_loo(bw, func)

    found = Counting(d.y[:SAMPLE_ROWS], d.X[:SAMPLE_ROWS], "c", bw="cv_ls").bw
    found = found * (SAMPLE_ROWS / len(d.y)) ** 0.2  # the best bandwidth falls as rows^(-1/5)
    model = base(d.y, d.X, "c", bw=found)
    return Timed(lambda: model.cv_loo(found, model.est["ll"]), lambda _: found, len(evaluations))
