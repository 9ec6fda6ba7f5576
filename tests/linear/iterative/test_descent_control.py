"""A descent can be started, followed, stopped and resumed, and its steps are a plain loop's."""

import copy

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

import fastreg
from fastreg import GDRegressor, LinearRegression, Ridge, RidgeCV, plot, solvers
from fastreg._backend import to_host
from fastreg._linear.iterative import held_out
from tests.references import assert_model, error, fitted, loss, noisy_problem, svd_fit

METHODS = ("batch", "momentum", "minibatch", "cg")
PLAIN = {"method": "batch", "scale": False, "learning_rate": 0.01}
may_fall_short = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture(params=["at once", "later", "never"])
def hessian(request, tune):
    if request.param != "at once":
        tune(upfront_hessian_features=0, passes_per_hessian=3, host_algebra_size=0)
    if request.param == "never":
        tune(hessian_max_features=0)


class Log(list):
    """A callback that keeps what it is given, and stops at a step."""

    def __init__(self, last=None):
        self.last = last

    def __call__(self, step, theta, loss):
        self.append((step, to_host(theta), loss))
        return step == self.last

    @property
    def thetas(self):
        return np.array([theta for _, theta, _ in self])


def by_hand(X, y, steps, w=None, alpha=0.0, start=None, first=1):
    """θ after each step at the rate of `PLAIN`, with a row for each target."""
    A, w = np.hstack([np.ones((len(X), first)), X]), np.ones(len(X)) if w is None else w
    theta, path = np.zeros((*y.shape[1:], A.shape[1])) if start is None else start, []
    penalty = alpha * (np.arange(A.shape[1]) >= first)
    for _ in range(steps):
        theta = theta - 0.01 * ((theta @ A.T - y.T) * w @ A + penalty * theta) / w.sum()
        path.append(theta)
    return np.array(path)


def losses_of(thetas, X, y, w=None, alpha=0.0):
    return [loss(X, y, theta[..., 1:], theta[..., 0], w, alpha) for theta in thetas]


def in_batches(*arrays):
    return lambda: (tuple(a[i : i + 25] for a in arrays) for i in range(0, len(arrays[0]), 25))


@may_fall_short
@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("alpha", [0.0, 5.0])
def test_unscaled_steps_are_the_textbooks(xp, rng, hessian, first, alpha):
    X, y = noisy_problem(rng, 60, 3, 2)
    X = np.column_stack([X, X[:, 0], np.full(60, 2.0)])  # nothing is projected or ignored
    w, start, log = rng.random(60), rng.normal(size=(2, 5 + first)), Log()
    model = GDRegressor(**PLAIN, alpha=alpha, max_iter=9, fit_intercept=bool(first), callback=log)
    initial = {"coef_init": xp(start[:, first:]), "intercept_init": start[:, 0] * first}
    model.fit(xp(X), xp(y), xp(w), **initial)
    path = by_hand(X, y, 9, w, alpha, start, first)
    assert [step for step, _, _ in log] == list(range(1, 10))
    assert error(log.thetas, path) < 1e-13
    assert_model(model, (path[-1][:, first:], path[-1][:, 0] * first), 1e-13)
    expected = [loss(X, y, t[:, first:], t[:, 0] * first, w, alpha) for t in path]
    assert_allclose(to_host(model.loss_history_), expected, rtol=1e-11)
    assert_allclose([value for _, _, value in log], expected, rtol=1e-11)


@may_fall_short
@pytest.mark.parametrize("kind", ["sparse", "frame", "map", "batches", "dask", "heavy"])
def test_every_input_takes_the_same_steps_and_is_held_out_alike(rng, hessian, kind, tmp_path):
    X, y = noisy_problem(rng, 60, 2)
    level, w = rng.integers(2, size=60), rng.random(60)
    X = np.column_stack([X, level == 0, level == 1])
    np.save(tmp_path / "X.npy", X)
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "c": np.array(["p", "q"])[level]})
    gap = pd.DataFrame({"a": [np.nan], "b": [1.0], "c": ["p"]})
    data = {
        "sparse": (scipy.sparse.csr_array(X), y, w),
        "frame": (pd.concat([frame, gap], ignore_index=True), np.append(y, 1), np.append(w, 1)),
        "map": (np.load(tmp_path / "X.npy", mmap_mode="r"), y, w),
        "batches": in_batches(frame, y, w),
        "dask": (da.from_array(X, chunks=(40, 4)), y, w),
        "heavy": (X, y, w * 1e200),
    }[kind]
    model = GDRegressor(**PLAIN, max_iter=6, missing="drop")
    if kind == "batches":
        model.fit_batches(data, validation=data)
    else:
        model.fit(*data, validation=data)
    path = by_hand(X, y, 6, w)
    assert_model(model, (path[-1][1:], path[-1][0]), 1e-13)
    assert_allclose(model.validation_history_, losses_of(path, X, y, w), rtol=1e-11)


@pytest.mark.parametrize("scale", [True, False])
@pytest.mark.parametrize("method", METHODS)
def test_every_method_reaches_the_minimum_from_a_start(xp, rng, hessian, method, scale):
    X = rng.normal(0.3, 1, (80, 3))
    y, log = X @ [1, 2, 3] + 4 + rng.normal(size=80), Log()
    model = GDRegressor(method=method, scale=scale, callback=log, random_state=0)
    model.fit(xp(X), xp(y), coef_init=[9, -9, 9], intercept_init=-5)
    assert model.converged_ and model.solver_ == method
    assert_model(model, svd_fit(X, y), 1e-5)
    assert_allclose(to_host(model.loss_history_), losses_of(log.thetas, X, y), rtol=1e-9)


@pytest.mark.parametrize("shape", [(50, 4), (8, 20)])
@pytest.mark.parametrize("alpha", [0.0, 0.5])
def test_a_start_does_not_change_the_model_even_at_the_minimum(rng, hessian, shape, alpha):
    X, y = noisy_problem(rng, *shape)
    X[:, 1] = 2 * X[:, 0]
    model = GDRegressor(alpha=alpha, max_iter=500, warm_start=True)
    for start in (rng.normal(size=shape[1]), None):
        assert_model(model.fit(X, y, coef_init=start), svd_fit(X, y, alpha=alpha), 1e-5)
    assert np.abs(model.fit(X, np.ones(len(X))).coef_).max() < 1e-5


def test_unscaled_descent_warns_about_a_feature_of_tiny_values(rng, hessian):
    X = rng.normal(size=(80, 2))
    with pytest.warns(ConvergenceWarning, match="scale=True"):
        GDRegressor(method="batch", scale=False, max_iter=300).fit(X * [1, 1e-12], X @ [1, 1])


@may_fall_short
@pytest.mark.parametrize("scale", [True, False])
@pytest.mark.parametrize("rate", [0.002, "auto"])
def test_two_fits_of_k_steps_equal_one_of_2k(xp, rng, hessian, scale, rate, tmp_path):
    X, y = noisy_problem(rng, 60, 4, 2)
    data = xp(X + X[:, :1]), xp(y)
    options = {"method": "batch", "scale": scale, "learning_rate": rate}
    half = GDRegressor(**options, max_iter=5, warm_start=True, callback=Log(), patience=9)
    fastreg.save(half.fit(*data, validation=data), tmp_path / "model")
    loaded = fastreg.load(tmp_path / "model")
    assert loaded.callback is None and half.callback and loaded.best_iter_ == 5
    assert_allclose(loaded.validation_history_, to_host(half.validation_history_))
    whole = GDRegressor(**options, max_iter=10).fit(*data)
    for model in (half, loaded):
        assert_model(model.fit(*data, validation=data), fitted(whole), 1e-12)


@may_fall_short
def test_a_warm_start_follows_levels_by_name():
    model = GDRegressor(**PLAIN, max_iter=1, warm_start=True)
    (b, c), intercept = fitted(model.fit(pd.DataFrame({"k": ["b", "c"]}), [1.0, 2.0]))
    y = np.array([3.0, 1.0, 2.0])
    (theta,) = by_hand(np.eye(3), y, 1, start=np.array([intercept, 0, b, c]))
    assert_model(model.fit(pd.DataFrame({"k": ["a", "b", "c"]}), y), (theta[1:], theta[0]))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("last", [2, 5])
def test_a_callback_stops_without_a_warning_or_a_newton_step(xp, rng, hessian, method, last):
    X, y = noisy_problem(rng, 60, 9)
    model = GDRegressor(method=method, callback=(log := Log(last)), random_state=0)
    model.fit(xp(X + 3 * X[:, :1]), xp(y))
    assert (model.n_iter_, len(log), model.solver_, model.converged_) == (last, last, method, False)
    assert_model(model, (log.thetas[-1][1:], log.thetas[-1][0]), 1e-15)


def test_a_newton_step_is_reported_too(rng):
    X = rng.random((60, 1)) ** np.arange(1, 9)
    y = rng.normal(size=60)
    model = GDRegressor(method="batch", callback=(log := Log())).fit(X, y, validation=(X, y))
    assert model.solver_ == "batch+newton"
    assert len(log) == model.n_iter_ == len(model.validation_history_)
    assert_allclose(log.thetas[-1][1:], model.coef_)


def test_patience_keeps_the_best_model(xp, rng, hessian):
    X = rng.normal(size=(130, 20))
    y, w, log = X[:, :4].sum(1) + 2 * rng.normal(size=130), rng.random(100), Log()
    model = GDRegressor(learning_rate=0.2, alpha=0.1, patience=3, callback=log)
    model.fit(xp(X[:30]), xp(y[:30]), validation=(xp(X[30:]), xp(y[30:]), xp(w)))
    expected = losses_of(log.thetas, X[30:], y[30:], w)
    assert_allclose(to_host(model.validation_history_), expected, rtol=1e-11)
    assert 0 < model.best_iter_ == np.argmin(expected) + 1 == model.n_iter_ - 3
    best = log.thetas[model.best_iter_ - 1]
    assert_model(model, (best[1:], best[0]), 1e-15)
    fit = solvers.gradient_descent(
        X[:30], y[:30], learning_rate=0.2, alpha=0.1, patience=3, validation=(X[30:], y[30:], w)
    )
    assert fit.stopped_early and fit.best_iter == model.best_iter_


@pytest.mark.parametrize("noise", [1.0, 1e-7])
def test_held_out_rows_are_read_again_only_where_their_sums_cancel(rng, monkeypatch, noise):
    passes, real = [], held_out.block_rss
    monkeypatch.setattr(held_out, "block_rss", lambda *a: passes.append(1) or real(*a))
    X = rng.normal(size=(90, 3))
    y = X @ [1, 2, 3] + noise * rng.normal(size=90)
    model = GDRegressor(callback=(log := Log())).fit(X[:50], y[:50], validation=(X[50:], y[50:]))
    assert_allclose(model.validation_history_, losses_of(log.thetas, X[50:], y[50:]), rtol=1e-7)
    assert bool(passes) == (noise < 1)


ONES = np.ones((5, 2))


@pytest.mark.parametrize(
    ("parameters", "arguments", "message"),
    [
        ({"callback": lambda step, theta, loss: int("mine")}, {}, "mine"),
        ({"callback": lambda step: None}, {}, "three arguments"),
        ({"callback": 3}, {}, "three arguments"),
        ({"patience": 2}, {}, "no held-out rows"),
        ({"patience": 0}, {}, "patience=0"),
        ({"scale": "no"}, {}, "scale='no'"),
        ({"scale": False, "learning_rate": 1.0}, {}, "diverges"),
        ({"warm_start": 1}, {}, "warm_start=1"),
        ({"fit_intercept": False}, {"intercept_init": 1}, "no intercept"),
        ({}, {"coef_init": [1, 2, 3]}, "shape"),
        ({}, {"coef_init": [1, np.nan]}, "NaN"),
        ({}, {"coef_init": [1, 1e200]}, "too large"),
        ({}, {"coef_init": pd.Series({"x1": 1, "x0": 2})}, "labels"),
        ({}, {"validation": ONES}, "validation must be"),
        ({}, {"validation": (ONES[:, :1], ONES[:, 0])}, "In validation: X has 1 features"),
        ({}, {"validation": (ONES, ONES)}, "In validation: y has 2 targets"),
        ({}, {"validation": (ONES * np.nan, ONES[:, 0])}, "In validation: X contains"),
    ],
)
def test_an_error_names_its_cause_and_changes_nothing(rng, parameters, arguments, message):
    X, y = noisy_problem(rng, 30, 2)
    model = GDRegressor().fit(X, y).set_params(**parameters)
    before, coef = copy.copy(vars(model)), model.coef_.copy()
    with pytest.raises((TypeError, ValueError), match=message):
        model.fit(X, -y, **arguments)
    assert all(value is before[name] for name, value in vars(model).items())
    assert_allclose(model.coef_, coef, rtol=0)


@pytest.mark.parametrize("kind", [LinearRegression, Ridge, RidgeCV, fastreg.Lasso, GDRegressor])
def test_batches_score_as_their_rows_do(xp, rng, kind):
    (X, y), w = noisy_problem(rng, 60, 3, 2), rng.random(60)
    model = kind().fit(xp(X), xp(y))

    def batches():
        return (tuple(map(xp, batch)) for batch in in_batches(X, y, w)())

    expected = pytest.approx(model.score(xp(X), xp(y), xp(w)), rel=1e-12)
    assert model.score_batches(batches) == model.score(batches) == expected
    with pytest.raises(ValueError, match="expecting 3 features"):
        model.score(in_batches(X[:, :2], y))
    with pytest.raises(ValueError, match="nothing else"):
        model.score(batches, y)


def test_batches_are_read_with_the_levels_of_the_fit(rng):
    frame = pd.DataFrame({"x": rng.normal(size=60), "k": np.repeat(["a", "b", "c"], 20)})
    y, frame.loc[3, "x"] = rng.normal(size=60), np.nan
    model = Ridge(missing="drop").fit(frame[:40], y[:40])
    assert model.score(in_batches(frame, y)) == pytest.approx(model.score(frame, y), rel=1e-12)
    with pytest.raises(ValueError, match="never saw"):
        LinearRegression(missing="drop").fit(frame[:40], y[:40]).score(in_batches(frame, y))


@may_fall_short
def test_the_plots_show_the_path_and_the_losses_from_the_start(xp, rng):
    X, y = noisy_problem(rng, 60, 1)
    start, data, (left, right) = np.array([1.0, 2.0]), (xp(X), xp(y)), Figure().subplots(2)
    model = GDRegressor(**PLAIN, max_iter=7)
    model.fit(*data, intercept_init=1, coef_init=[2], validation=(xp(X[:9]), xp(y[:9])))
    path = np.vstack([start, by_hand(X, y, 7, start=start)])
    training, held = plot.loss(model, ax=left).lines
    assert_allclose(training.get_xydata(), np.column_stack([range(8), losses_of(path, X, y)]))
    assert_allclose(held.get_ydata(), losses_of(path, X[:9], y[:9]))

    assert_allclose(plot.descent(model, *data, ax=right).lines[0].get_xydata(), path)
    rings, cross = right.collections
    assert_allclose(losses_of(rings.get_paths()[5].vertices[:3], X, y), rings.levels[5], rtol=1e-3)
    slope, intercept = svd_fit(X, y)
    assert_allclose(cross.get_offsets()[0], [intercept, *slope])
    with pytest.raises(ValueError, match="two different"):
        plot.descent(model, *data, terms=["x0", "x7"], ax=right)
