"""Linear fits against exact arithmetic, on the kinds of data that other libraries get wrong."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse

from fastreg import LinearRegression, Ridge
from fastreg._backend import to_host
from fastreg._data import Block
from fastreg._linear.accuracy import double_double
from fastreg._linear.preprocessing import Preprocessor
from tests.references import (
    DIRECT,
    SOLVERS,
    error,
    exact_fit,
    fitted,
    make,
    noisy_problem,
    planted,
    tolerance,
)

every_solver = pytest.mark.parametrize("solver", SOLVERS)
exact_solvers = pytest.mark.parametrize("solver", ["auto", "qr"])


def assert_exact(xp, solver, X, y, w=None, alpha=0.0, tol=None, **options):
    """Compare with exact arithmetic: each slope on its column's scale, and the intercept."""
    model = make(solver, alpha, **options).fit(xp(X), xp(y), xp(w))
    coef, intercept = fitted(model)
    expected = exact_fit(X, y, w, alpha, **options)
    scale, tol = X.std(axis=0, dtype=float), tol or tolerance(solver)
    assert model.converged_
    assert error(coef * scale, expected[0] * scale) < tol
    intercept_scale = np.abs(expected[0] * X.mean(axis=0)).sum() + np.abs(expected[1]).max()
    assert np.abs(intercept - expected[1]).max() <= tol * intercept_scale
    return model


@every_solver
@pytest.mark.parametrize(("alpha", "fit_intercept"), [(0, True), (7.0, True), (0.5, False)])
def test_weights_targets_and_penalty_mean_the_same_to_every_solver(
    xp, rng, solver, alpha, fit_intercept
):
    X, y = noisy_problem(rng, 60, 3, targets=2)
    X, w = X - 2, rng.uniform(0.2, 3, 60)
    model = assert_exact(xp, solver, X, y, w, alpha, fit_intercept=fit_intercept)
    assert model.coef_.shape == (2, 3)
    assert model.intercept_.shape == (2,)


@every_solver
class TestFailuresReportedInOtherLibraries:
    def test_a_small_float32_column_is_not_cut_off(self, xp, rng, solver):
        X = (rng.normal(size=(2000, 2)) * [3, 2e-5]).astype("f4")
        assert_exact(xp, solver, X, (X @ [1, 9e4] - 2).astype("f4"))

    def test_columns_in_billions_and_in_hundredths(self, xp, rng, solver):
        X = rng.uniform(size=(50, 2)) * [8e9, 0.01]
        assert_exact(xp, solver, X, X @ [1e-9, 400] + 2)

    def test_epoch_milliseconds_do_not_hide_the_intercept(self, xp, solver):
        days = np.arange(30.0)
        assert_exact(xp, solver, 1.7e12 + 8.64e7 * days[:, None], 4 - 0.25 * days)

    def test_all_dummies_give_the_group_means(self, xp, rng, solver):
        group = rng.choice(4, 900, p=[0.1, 0.2, 0.3, 0.4])
        y = 3.0 * group**2 + rng.normal(size=900)
        means = np.bincount(group, y) / np.bincount(group)
        coef, intercept = fitted(make(solver).fit(xp(np.eye(4)[group]), xp(y)))
        assert error(coef, means - means.mean()) < tolerance(solver)
        assert error(intercept, means.mean()) < tolerance(solver)

    def test_weighted_sparse_columns_in_mixed_units(self, rng, solver):
        units = np.geomspace(1e-3, 1e4, 6)
        X = rng.binomial(1, 0.3, (80, 6)) * rng.uniform(size=(80, 6)) * units
        y, w = X @ (1 / units) + rng.normal(5, 0.1, 80), rng.integers(1, 6, 80)
        coef, intercept = fitted(make(solver).fit(scipy.sparse.csr_array(X), y, w))
        expected = exact_fit(X, y, w)
        assert error(coef * units, expected[0] * units) < tolerance(solver)
        assert error(intercept, expected[1]) < tolerance(solver)

    def test_raw_floor_areas_and_room_counts(self, xp, rng, solver):
        X = np.c_[rng.uniform(500, 4000, 70), rng.integers(1, 6, 70)]
        assert_exact(xp, solver, X, X @ [140, 9000] + 3e4)


@every_solver
class TestInvariants:
    def test_units_and_offsets_do_not_change_predictions(self, xp, rng, solver):
        X, y = noisy_problem(rng, 50, 4)
        X = np.round(X * 64) / 64  # so that the moved columns are exact
        moved = (X + np.array([0, 2**20, -(2**16), 0])) * [2.0**-40, 1, 2.0**30, 2.0**50]
        coef, intercept = exact_fit(X, y)
        model = make(solver).fit(xp(moved), xp(y))
        assert error(model.predict(xp(moved)), X @ coef + intercept) < tolerance(solver)

    @pytest.mark.parametrize(("n", "d", "kept"), [(40, 3, 25), (3000, 3, 12), (14, 20, 8)])
    def test_a_zero_weight_is_a_dropped_row_whatever_it_holds(self, xp, rng, solver, n, d, kept):
        X, y = noisy_problem(rng, n, d)
        w = np.zeros(n)
        w[1 : kept + 1] = rng.uniform(1, 2, kept)
        X[w == 0], y[w == 0] = 1e30, -1e30
        coef, intercept = fitted(make(solver).fit(xp(X), xp(y), xp(w)))
        expected = exact_fit(X[w > 0], y[w > 0], w[w > 0])
        assert error(np.r_[coef, intercept], np.r_[expected]) < tolerance(solver)

    def test_float32_with_large_means_loses_only_its_own_rounding(self, xp, rng, solver):
        X = rng.normal([1e4, -3e5, 0], [1, 20, 1], (500, 3)).astype("f4")
        y = (X @ [2, 0.1, -1] + rng.normal(size=500)).astype("f4")
        model = assert_exact(xp, solver, X, y)
        coef, intercept = exact_fit(X, y)
        predictions = to_host(model.predict(xp(X)))
        assert predictions.dtype == np.float32
        assert error(predictions, X @ coef + intercept) < 2.0**-23

    def test_start_duration_and_end_are_collinear(self, xp, rng, solver):
        start, duration = 1.7e9 + rng.uniform(0, 1e4, 300), rng.uniform(0, 1e4, 300)
        X, y = np.c_[start, duration, start + duration], duration / 1e3 + rng.normal(size=300)
        (a, b), _ = exact_fit(X[:, :2], y)
        model = make(solver).fit(xp(X), xp(y))
        assert error(model.coef_, np.array([2 * a - b, 2 * b - a, a + b]) / 3) < 1e-5
        assert solver not in DIRECT or model.rank_ == 2

    def test_celsius_and_fahrenheit_in_float32_are_collinear(self, xp, rng, solver):
        celsius = rng.normal(15, 8, 400)
        X, y = np.c_[celsius, 1.8 * celsius + 32].astype("f4"), celsius + rng.normal(size=400)
        slope = exact_fit(X[:, :1], y)[0]
        model = make(solver).fit(xp(X), xp(y))
        assert error(model.coef_, slope * [1, 1.8] / (1 + 1.8**2)) < 1e-5
        assert solver not in DIRECT or model.rank_ == 1

    @pytest.mark.parametrize("dtype", ["f4", "f8"])
    def test_a_column_of_tenths_is_constant_even_when_rounded(self, xp, rng, solver, dtype):
        X, y = noisy_problem(rng, 700, 2)
        other = rng.uniform(1, 2, 700).astype(dtype)
        X = np.c_[X, np.full(700, 0.1), other * 0.1 / other].astype(dtype)
        assert np.ptp(X[:, 3]) > 0
        coef, intercept = fitted(make(solver).fit(xp(X), xp(y), xp(other)))
        expected = exact_fit(X[:, :2], y, other)
        assert error(np.r_[coef, intercept], np.r_[expected[0], 0, 0, expected[1]]) < 1e-5


@exact_solvers
@pytest.mark.parametrize("condition", [1e2, 1e5, 1e8, 1e11, 1e13])
def test_digits_follow_the_condition_number(xp, rng, solver, condition):
    X = planted(rng, 80, 6, condition)
    y, w = X @ rng.normal(size=(6, 2)) + 1, rng.uniform(0.5, 2, 80)
    # Householder QR is backward stable; the default refines on to the exact answer.
    tol = 1e-14 * condition if solver == "qr" else 1e-12
    assert assert_exact(xp, solver, X, y, w, tol=tol).rank_ == 6


@pytest.mark.parametrize("seed", range(40))
def test_random_tall_problems_with_offsets_units_and_noise(seed):
    rng = np.random.default_rng(seed)
    n, d = rng.choice([12, 100, 1500]), rng.integers(1, 8)
    X = planted(rng, n, d, 10 ** rng.uniform(0, 8)) + 10 ** rng.uniform(-2, 4, d)
    y = X @ rng.normal(size=d) + 10 ** rng.uniform(-9, 1) * rng.normal(size=n)
    w = 10 ** rng.uniform(-3, 3, n) if seed % 2 else None
    alpha = 10 ** rng.uniform(-12, 3) if seed % 3 == 0 else 0.0
    assert_exact(lambda a: a, "auto", X * 10 ** rng.uniform(-8, 8, d), y, w, alpha)


@pytest.mark.parametrize(
    ("solver", "alpha"),
    [("auto", 1e-6), *itertools.product(["auto", "qr", "cg", "gd-cg"], [0, 50])],
)
@pytest.mark.parametrize(("n", "d", "rank"), [(50, 8, 3), (9, 9, 5), (10, 30, 4), (15, 30, 14)])
def test_dependent_columns_get_the_least_norm(xp, rng, solver, n, d, rank, alpha):
    X = 1.0 * rng.integers(-9, 10, (n, rank)) @ rng.integers(-3, 4, (rank, d))
    X = (X + rng.integers(0, 1000, d)) * 2.0 ** rng.integers(-3, 4, d)
    model = assert_exact(xp, solver, X, rng.normal(size=(n, 2)), rng.uniform(1, 2, n), alpha)
    assert alpha or solver not in DIRECT or model.rank_ == rank


@exact_solvers
def test_the_least_norm_is_in_the_units_of_the_data(xp, rng, solver):
    base = 1.0 * rng.integers(-50, 50, (40, 3))
    X = np.c_[base, base[:, 0] - base[:, 1], base[:, 2]] * 2.0 ** np.array([20, 0, -20, -5, -30])
    y = rng.normal(size=40)
    np.testing.assert_allclose(fitted(make(solver).fit(xp(X), xp(y)))[0], exact_fit(X, y)[0], 1e-8)


@pytest.mark.parametrize("alpha", [0.0, 1e-6, 10.0])
@pytest.mark.parametrize("span", [0, 3, 6, 9])
@pytest.mark.parametrize("solver", ["auto", "gd-cg"])
def test_wide_data_with_mixed_units_and_duplicate_rows(xp, rng, solver, alpha, span):
    X, y = noisy_problem(rng, 16, 40)
    X[:, :3] *= 10.0**span
    X[5], X[9] = X[4], X[4]
    coef, intercept = fitted(make(solver, alpha).fit(xp(X), xp(y)))
    expected = exact_fit(X, y, None, alpha)
    assert error(coef, expected[0]) < tolerance(solver)
    assert error(X @ coef + intercept, X @ expected[0] + expected[1]) < tolerance(solver)


@every_solver
@pytest.mark.parametrize("alpha", [0.0, 3.0])
@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array])
def test_every_solver_gives_wide_data_the_same_model(rng, solver, alpha, store):
    X = rng.binomial(1, 0.3, (20, 150)) * rng.normal(1, 1, (20, 150)) * rng.uniform(0.2, 5, 150)
    y, w = rng.normal(size=(20, 2)), rng.uniform(0.5, 2, 20)
    coef, intercept = fitted(make(solver, alpha).fit(store(X), y, w))
    expected = exact_fit(X, y, w, alpha)
    assert error(coef, expected[0]) < tolerance(solver)
    assert error(intercept, expected[1]) < tolerance(solver)


def test_solver_names_what_ran(rng):
    tall, wide = noisy_problem(rng, 30, 4), noisy_problem(rng, 4, 30)
    ran = [LinearRegression(solver=s).fit(*tall).solver_ for s in ("auto", "normal", "qr", "cg")]
    assert ran == ["normal", "normal", "qr", "cg"]
    assert Ridge().fit(*wide).solver_ == "dual"


@pytest.mark.parametrize("condition", [1e6, 1e9, 1e12])
@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array])
def test_a_large_residual_with_ill_conditioned_columns(rng, condition, store):
    """The first solution has no correct digit, so refinement must not give up on its first step."""
    X = planted(rng, 30, 4, condition)
    X = np.r_[X, X]
    noise = 1e3 * rng.integers(-9, 9, 30)
    y = np.round(X @ rng.normal(size=4) * 2**36) / 2**36 + np.r_[noise, -noise]
    # Double-double arithmetic leaves ε² · condition² times the residual's length.
    bound = 2.0**-104 * condition**2 * np.linalg.norm(y) + 1e-14
    assert error(LinearRegression().fit(store(X), y).coef_, exact_fit(X, y)[0]) < bound


def test_ill_conditioned_sparse_data_gets_the_digits_of_dense(xp, rng):
    X = planted(rng, 90, 5, 1e9) * rng.binomial(1, 0.6, (90, 1))
    X = np.c_[X, rng.binomial(1, 0.2, 90), np.zeros(90)]
    y, w = X @ rng.normal(size=(7, 2)) + 1, rng.uniform(0.5, 2, 90)
    backend = "cupy" if xp.name == "cupy" else None
    model = LinearRegression(backend=backend).fit(scipy.sparse.csr_array(X), y, w)
    assert error(model.coef_, exact_fit(X, y, w)[0]) < 1e-12


@pytest.mark.parametrize("seed", range(4))
def test_wide_data_with_huge_offsets_and_no_intercept_is_interpolated(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(15, 30)) * 10 ** rng.uniform(-2, 6, 30), rng.normal(size=15)
    X[:, :2] += [1e12, 1e10]
    assert error(LinearRegression(fit_intercept=False).fit(X, y).predict(X), y) < 1e-8


@pytest.mark.parametrize("route", ["auto", "qr", "cg", "gd-momentum", "sparse", "batches"])
@pytest.mark.parametrize("alpha", [1e-5, 1e-11, 1e-18, 1e-22])
def test_a_tiny_penalty_shares_dependent_columns_exactly(xp, rng, route, alpha):
    X = 1.0 * rng.integers(-50, 50, (90, 3))
    X = np.c_[X, X[:, 0] + X[:, 1], np.eye(3)[rng.integers(0, 3, 90)]]
    y = X @ rng.normal(size=7) + 10 * rng.normal(size=90)
    if route == "sparse":
        model = Ridge(alpha).fit(scipy.sparse.csr_array(X), y)
    elif route == "batches":
        model = Ridge(alpha).fit(xp(X[:40]), y[:40]).partial_fit(xp(X[40:]), y[40:])
    else:
        model = make(route, alpha).fit(xp(X), y)
    assert error(model.coef_, exact_fit(X, y, None, alpha)[0]) < tolerance(route)


@pytest.mark.parametrize("storage", [np.asarray, scipy.sparse.csr_array])
def test_double_double_sums_have_thirty_digits(rng, storage):
    X = rng.normal(size=(60, 4)) * np.geomspace(1e-9, 1e9, 4) * np.geomspace(1e-3, 1e3, 60)[:, None]
    high = rng.normal(size=(5, 1)) * np.geomspace(1e13, 1e-9, 5)[:, None]
    low, A = high * rng.normal(size=(5, 1)) * 1e-17, np.c_[np.ones(60), X]
    Y = A @ high  # so the residuals are only its rounding
    unshifted = Preprocessor(np.zeros(4), np.zeros(1))
    block, coef = Block(storage(X), Y), double_double.Pair(high, low)
    got = double_double._sums_of_block(block, unshifted, coef).Xtr

    exact = np.vectorize(Fraction)
    expected = exact(A).T @ (exact(Y) - exact(A) @ (exact(high) + exact(low)))
    errors = abs(exact(got.high) + exact(got.low) - expected)
    assert (errors < 1e-30 * (abs(A).T @ abs(A) @ abs(high))).all()
