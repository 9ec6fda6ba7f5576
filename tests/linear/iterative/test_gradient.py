"""What is particular to `GDRegressor`: its steps, its history, its warnings and its stream."""

import re

import numpy as np
import pytest
import scipy.sparse
from sklearn.exceptions import ConvergenceWarning

from fastreg import GDRegressor, Ridge, load, save, solvers
from fastreg._backend import to_host
from tests.references import (
    assert_model,
    error,
    exact_fit,
    fitted,
    loss,
    noisy_problem,
    planted,
    svd_fit,
)

METHODS = ("batch", "momentum", "minibatch", "cg")


def test_batch_is_the_textbooks_loop_on_standardised_features(xp, rng):
    X, y = noisy_problem(rng, 50, 3)
    Z, theta, history = (X - X.mean(axis=0)) / X.std(axis=0), np.zeros(3), []
    for _ in range(7):
        theta -= 0.1 * Z.T @ (Z @ theta + y.mean() - y) / 50
        history.append(np.sum((Z @ theta + y.mean() - y) ** 2) / (2 * 50))
    with pytest.warns(ConvergenceWarning):
        model = GDRegressor(learning_rate=0.1, max_iter=7).fit(xp(X), xp(y))
    assert (model.solver_, model.n_iter_, model.converged_) == ("batch", 7, False)
    assert error(model.coef_, theta / X.std(axis=0)) < 1e-13
    assert error(model.loss_history_, history) < 1e-13


@pytest.mark.parametrize("method", METHODS)
def test_the_history_ends_on_the_objective(xp, rng, method):
    X, y = noisy_problem(rng, 80, 4, targets=2)
    w = rng.uniform(0, 9, 80)
    model = GDRegressor(method=method, alpha=5.0, random_state=0).fit(xp(X), xp(y), xp(w))
    history = to_host(model.loss_history_)
    assert history.shape == (model.n_iter_,)
    assert history[-1] == pytest.approx(loss(X, y, *fitted(model), w, 5.0), rel=1e-11)
    assert method == "momentum" or np.all(np.diff(history) < 1e-12 * history[0])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("d", [8, 140])
@pytest.mark.parametrize("condition", [3, 100, 1e6])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_converged_means_that_the_coefficients_are_right(rng, method, d, condition):
    X = planted(rng, 400, d, condition)
    y = X @ rng.normal(size=d) + 0.01 * rng.normal(size=400)
    model = GDRegressor(method=method, max_iter=300, tol=1e-4, random_state=0).fit(X, y)
    scale = X.std(axis=0)
    expected = svd_fit(X, y)[0] * scale
    assert model.converged_ or condition > 3
    if model.converged_:
        assert np.linalg.norm(model.coef_ * scale - expected) < 1.01e-4 * np.linalg.norm(expected)


@pytest.mark.parametrize("method", METHODS)
def test_stopping_short_warns_at_the_callers_line(rng, method):
    X, y = planted(rng, 100, 10, 100), rng.normal(size=100)
    with pytest.warns(ConvergenceWarning, match="2 steps.*max_iter") as caught:
        model = GDRegressor(method=method, max_iter=2).fit(X, y)
    assert not model.converged_
    assert caught[0].filename == __file__


def test_exact_models_warn_when_forced_iteration_falls_short(rng):
    with pytest.warns(ConvergenceWarning, match="solver='auto'"):
        Ridge(0.0, solver="cg").fit(planted(rng, 100, 10, 1e8), rng.normal(size=100))


def test_a_descent_with_default_settings_that_stalls_ends_on_a_newton_step(rng):
    X, y = planted(rng, 100, 10, 1e8), rng.normal(size=100)
    model = GDRegressor().fit(X, y)
    assert (model.solver_, model.converged_) == ("cg+newton", True)
    assert_model(model, exact_fit(X, y))


def named_rate(fit):
    with pytest.raises(ValueError, match="diverges") as caught:
        fit()
    return float(re.search(r"learning_rate=(\S+) works", str(caught.value))[1])


@pytest.mark.parametrize("method", METHODS[:3])
@pytest.mark.parametrize("d", [6, 150])
@pytest.mark.parametrize("rate", [3.0, 1e3, 1e200])
def test_a_diverging_rate_is_an_error_that_names_one_that_works(rng, method, d, rate):
    X, y = noisy_problem(rng, 1000, d)
    X += 0.2 * X[:, :1]
    model = GDRegressor(method=method, learning_rate=rate, random_state=0)
    model.set_params(learning_rate=named_rate(lambda: model.fit(X, y)))
    assert not hasattr(model, "coef_")
    assert_model(model.fit(X, y), svd_fit(X, y), 1e-5)


@pytest.mark.parametrize("method", METHODS[:3])
@pytest.mark.parametrize("share", [0.5, 1.3, 1.9, 2.1])
def test_near_the_limit_a_rate_converges_or_is_refused(rng, method, share):
    X, y = noisy_problem(rng, 600, 5)
    X += X[:, :1]
    rate = share / np.linalg.eigvalsh(np.corrcoef(X.T))[-1]
    model = GDRegressor(method=method, learning_rate=rate, random_state=0)
    try:
        model.fit(X, y)
    except ValueError:
        assert share > 1
        model.set_params(learning_rate=named_rate(lambda: model.fit(X, y))).fit(X, y)
    assert_model(model, svd_fit(X, y), 1e-5)


def test_minibatch_is_reproducible_from_its_seed(rng):
    X, y = noisy_problem(rng, 300, 5)
    for seed in (int, np.random.default_rng, np.random.RandomState):
        a, b, c = (GDRegressor(batch_size=16, random_state=seed(s)).fit(X, y) for s in (1, 1, 2))
        assert a.solver_ == "minibatch"
        assert np.array_equal(a.coef_, b.coef_)
        assert not np.array_equal(a.coef_, c.coef_)


@pytest.mark.parametrize("size", [1, 7, 10**6])
def test_any_batch_size_converges(rng, size):
    X, y = noisy_problem(rng, 100, 4)
    model = GDRegressor(batch_size=size, max_iter=50, random_state=0).fit(X, y)
    assert_model(model, exact_fit(X, y), 1e-5)


def test_the_plain_functions_are_the_estimators(xp, rng):
    X, y = noisy_problem(rng, 40, 3)
    coef, intercept = exact_fit(X, y, None, 2.0)
    for function in (solvers.least_squares, solvers.gradient_descent):
        fit = function(xp(X), xp(y), alpha=2.0)
        assert fit.converged
        assert max(error(fit.coef, coef), error(fit.intercept, intercept)) < 1e-6


class TestPartialFit:
    @pytest.fixture(autouse=True, params=["exact", "averaged"])
    def both_methods(self, request, tune):
        tune(hessian_max_features=1024 if request.param == "exact" else 0)

    def stream(self, X, y, size, w=None, put=np.asarray, **options):
        model = GDRegressor(random_state=0, **options)
        for start in range(0, len(y), size):
            rows = slice(start, start + size)
            model.partial_fit(put(X[rows]), y[rows], None if w is None else w[rows])
        return model

    def excess(self, model, X, y, w=None, alpha=0.0):
        best = svd_fit(X, y, w, alpha, model.fit_intercept)
        return loss(X, y, *fitted(model), w, alpha) / loss(X, y, *best, w, alpha) - 1

    @pytest.mark.parametrize("options", [{}, {"alpha": 500.0}, {"fit_intercept": False}])
    def test_one_pass_over_raw_features_nears_the_optimum(self, xp, rng, options):
        X, y = noisy_problem(rng, 4000, 4, targets=2)
        X = (X - X.mean(axis=0)) * [1, 1e3, 1e-3, 1] + [1e6, 0, 0, 0] * np.array(not options)
        model = self.stream(X, y, 500, put=xp, **options)
        assert self.excess(model, X, y, alpha=model.alpha) < 0.01
        assert model.loss_history_.shape == (model.n_iter_,) == (8,)

    def test_one_long_call_takes_enough_steps(self, rng):
        X = rng.normal(size=(200_000, 4)) + rng.normal(size=(200_000, 1))
        y = X @ [1, -2, 3, -2] + rng.normal(size=200_000)
        assert self.excess(GDRegressor(random_state=0).partial_fit(X, y), X, y) < 0.01

    @pytest.mark.parametrize("options", [{}, {"fit_intercept": False}, {"batch_size": 20}])
    def test_the_history_holds_each_batchs_objective(self, xp, rng, options):
        X, Y = noisy_problem(rng, 3500, 3, targets=2)
        X, w = X + np.linspace(0, 5, 3500)[:, None], rng.random(3500)
        model = GDRegressor(alpha=2.0, random_state=0, **options)
        for rows in (slice(0, 200), slice(200, 201), slice(201, 3500)):
            model.partial_fit(xp(X[rows]), xp(Y[rows]), xp(w[rows]))
            share = w[rows].sum() / w[: rows.stop].sum()  # of the penalty
            expected = loss(X[rows], Y[rows], *fitted(model), w[rows], 2.0 * share)
            assert to_host(model.loss_history_)[-1] == pytest.approx(expected, rel=1e-10)

    def test_sparse_batches_take_the_dense_steps(self, rng):
        X, y = noisy_problem(rng, 600, 4)
        X *= rng.random(X.shape) < 0.3
        dense = self.stream(X, y, 200, batch_size=20)
        sparse = self.stream(X, y, 200, put=scipy.sparse.csr_array, batch_size=20)
        assert_model(sparse, fitted(dense))

    def test_single_rows_near_the_optimum(self, rng):
        X, y = noisy_problem(rng, 1500, 3)
        assert self.excess(self.stream(X, y, 1), X, y) < 0.2

    def test_weights_count_between_batches_too(self, rng):
        X, heavy = rng.normal(size=(6000, 2)), np.arange(6000) // 50 % 2 == 0
        y, w = np.where(heavy, X[:, 0], -X[:, 0]), np.where(heavy, 9.0, 1.0)
        assert self.stream(X, y, 50, w).coef_ == pytest.approx([0.8, 0], abs=0.1)

    def test_a_small_batch_does_not_undo_a_fit(self, rng):
        X, y = noisy_problem(rng, 20_000, 4)
        model = GDRegressor(random_state=0).fit(X, y).partial_fit(X[:5], y[:5])
        assert self.excess(model, X, y) < 1e-3

    @pytest.mark.parametrize("units", [(2.0**520, 2.0**500, 1), (2.0**-560, 2.0**-540, 2.0**-500)])
    @pytest.mark.parametrize("size", [1, 20])
    def test_extreme_units_change_nothing(self, rng, units, size):
        X, y = noisy_problem(rng, 60, 3)
        w = rng.random(60)
        plain = self.stream(X, y, size, w)
        scaled = self.stream(X * units[0], y * units[1], size, w * units[2])
        assert error(scaled.predict(X * units[0]) / units[1], plain.predict(X)) < 1e-9

    @pytest.mark.parametrize("rate", [5.0, 1e200])
    @pytest.mark.parametrize(("n", "size"), [(4000, 1000), (400, 1)])
    def test_a_diverging_rate_names_one_that_works(self, rng, rate, n, size):
        X, y = noisy_problem(rng, n, 12)
        X += X[:, :1]
        works = named_rate(lambda: self.stream(X, y, size, learning_rate=rate))
        assert self.stream(X, y, size, learning_rate=works).score(X, y) > 0.8

    def test_only_minibatch_descent_offers_it(self):
        assert not hasattr(GDRegressor(method="cg"), "partial_fit")


class TestSortedBatches:
    @pytest.fixture
    def data(self, rng):
        group = np.repeat(np.arange(6), 50)
        X = np.c_[np.eye(6)[group], rng.normal(size=(300, 2)) + group[:, None]]
        return X, X @ rng.normal(size=(8, 2)) + rng.normal(size=(300, 2)), rng.uniform(0.5, 2, 300)

    @pytest.mark.parametrize("first", ["partial_fit", "fit"])
    @pytest.mark.parametrize(("alpha", "fit_intercept"), [(0.0, True), (3.0, True), (0.0, False)])
    def test_each_call_fits_all_rows_so_far(self, xp, data, first, alpha, fit_intercept):
        X, Y, w = data
        model = GDRegressor(alpha=alpha, fit_intercept=fit_intercept)
        calls = getattr(model, first)(*(xp(M[:100]) for M in data)).n_iter_
        for stop in (200, 300):
            X_new, Y_new, w_new = batch = [M[stop - 100 : stop] for M in data]
            model.partial_fit(*map(xp, batch))
            assert_model(model, svd_fit(X[:stop], Y[:stop], w[:stop], alpha, fit_intercept))
        assert (model.solver_, model.converged_) == ("qr", True)
        assert model.loss_history_.shape == (calls + 2,)
        penalty = alpha * w_new.sum() / w.sum()
        expected = loss(X_new, Y_new, *fitted(model), w_new, penalty)
        assert to_host(model.loss_history_)[-1] == pytest.approx(expected)

    def test_it_goes_on_after_a_batch_without_weight_and_after_loading(self, data, tmp_path):
        X, Y, _ = data
        model = GDRegressor().partial_fit(X[:100], Y[:100]).partial_fit(X, Y, np.zeros(300))
        save(model, tmp_path / "model")
        assert_model(load(tmp_path / "model").partial_fit(X[100:], Y[100:]), svd_fit(X, Y))

    @pytest.mark.parametrize("change", [{"batch_size": 10}, {"learning_rate": 0.01}, {"alpha": 0}])
    def test_descent_takes_over_from_the_exact_fit(self, xp, rng, change):
        X, y = noisy_problem(rng, 4000, 3)
        model = GDRegressor(alpha=1.0, random_state=0).fit(xp(X[:2000]), xp(y[:2000]))
        model.partial_fit(xp(X[2000:3800]), xp(y[2000:3800]))
        model.set_params(**change).partial_fit(xp(X[3800:3900]), xp(y[3800:3900]))
        model.set_params(batch_size="auto", learning_rate="auto", alpha=1.0)
        assert model.partial_fit(xp(X[3900:]), xp(y[3900:])).solver_ == "minibatch"
        assert loss(X, y, *fitted(model)) < 1.01 * loss(X, y, *svd_fit(X, y))


@pytest.mark.parametrize("kind", ["normal", "two values", "offset", "correlated", "exact"])
def test_a_large_descent_meets_its_tolerance_whichever_precision_it_takes(rng, tune, kind):
    tune("cpu", reduced_min_products=0)
    X = rng.normal(size=(200_000, 26))
    X = {
        "two values": ((X > 0.5) - 0.3) / 0.458,
        "offset": X + 1e7,
        "correlated": X + 9 * X[:, :1],
    }.get(kind, X)
    y = (X - X[0]) @ rng.normal(size=26) + (kind != "exact") * rng.normal(size=len(X))
    model, centred, targets = GDRegressor(alpha=3.0).fit(X, y), X - X.mean(axis=0), y - y.mean()
    slopes = np.linalg.solve(centred.T @ centred + 3 * np.eye(26), targets @ centred)
    assert np.linalg.norm(model.coef_ - slopes) < 1e-6 * np.linalg.norm(slopes)
    least = (np.sum((targets - centred @ slopes) ** 2) + 3 * slopes @ slopes) / (2 * len(X))
    assert model.loss_history_[-1] == pytest.approx(least, rel=1e-4)


def test_light_rows_of_huge_values_cost_later_batches_no_digits(rng):
    X = rng.normal(size=(50, 1))
    model = GDRegressor(random_state=0)
    model.partial_fit(1e15 * X, 1.7e15 * X[:, 0] + 1, np.full(50, 1e-30))
    model.partial_fit(X, 1.7 * X[:, 0] + 1)
    model.set_params(learning_rate=1e-9).partial_fit(X, 1.7 * X[:, 0] + 1)
    assert model.intercept_ == pytest.approx(1, abs=1e-12)
    assert model.loss_history_[1:].max() < 1e-25
