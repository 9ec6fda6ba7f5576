"""Bad input gets an error that names its cause, and leaves the model as it was."""

import datetime

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.exceptions import NotFittedError

from fastreg import GDRegressor, LinearRegression, Ridge
from tests.references import SOLVERS, make, noisy_problem

X, Y = noisy_problem(np.random.default_rng(0), 8, 3)
ONES = np.ones(8)


def spoilt(array, value):
    """Return a copy of the array whose last entry is `value`."""
    array = array.astype(type(value) if isinstance(value, float) else object)
    array.flat[-1] = value
    return array


def assert_refused(model, message, *data, kind=ValueError):
    """Check that `fit` raises this error, and changes no attribute of the model."""
    before = dict(vars(model))
    with pytest.raises(kind, match=message):
        model.fit(*data)
    assert all(vars(model)[name] is before[name] for name in {*before, *vars(model)})


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("d", [3, 140])
def test_values_that_are_not_finite_are_found_by_every_solver(xp, rng, solver, d):
    A, y = noisy_problem(rng, 8, d)
    model = make(solver).fit(A, y)
    for value, word in ((np.nan, "NaN"), (np.inf, "infinity"), (-np.inf, "infinity")):
        message = f"X contains {word}.* column {d - 1}"
        assert_refused(model, message, xp(spoilt(A, value)), xp(y))
        assert_refused(model, message, xp(spoilt(A, value)), xp(y), xp(spoilt(ONES, 0.0)))
        assert_refused(model, message, scipy.sparse.csr_array(spoilt(A, value)), y)
        assert_refused(model, f"y contains {word}", xp(A), xp(spoilt(y, value)))
        assert_refused(model, "sample_weight contains NaN", xp(A), y, xp(spoilt(ONES, value)))
    assert_refused(model, "Every sample_weight is zero", xp(A), xp(y), xp(0 * ONES))


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("store", [np.asarray, np.asfortranarray, scipy.sparse.csr_array])
def test_a_nan_is_found_in_a_late_block_and_under_a_zero_slope(rng, store):
    A, y = noisy_problem(rng, 3000, 3)
    A[:, 2] = 1
    model = Ridge().fit(A, y)
    A[2001, 2] = np.nan
    for call in (model.predict, lambda A: model.fit(A, y)):
        with pytest.raises(ValueError, match=r"NaN.*column 2"):
            call(store(A))


@pytest.mark.parametrize("estimator", [LinearRegression, GDRegressor])
@pytest.mark.parametrize(
    ("message", "data"),
    [
        ("0 sample", (X[:0], Y[:0])),
        ("0 sample", (pd.DataFrame(X)[:0], Y[:0])),
        ("0 feature", (X[:, :0], Y)),
        ("0 feature", (pd.DataFrame(index=range(8)), Y)),
        (r"X.reshape\(-1, 1\)", (Y, Y)),
        (r"df\[\['x'\]\]", (pd.Series(Y), Y)),
        ("2-D", (X[:, :, None], Y)),
        ("2-D", (None, Y)),
        ("2-D", (scipy.sparse.coo_array(Y), Y)),
        ("differ in length", ([[1, 2], [3]], [1, 2])),
        ("8 and 7 rows", (X, Y[1:])),
        ("y is None", (X, None)),
        ("y has shape", (X, 3.0)),
        ("y has shape", (X, X[:, :0])),
        ("y has shape", (X, X[:, :, None])),
        ("negative value, -1", (X, Y, -ONES)),
        ("sample_weight has shape", (X, Y, ONES[1:])),
        ("sample_weight has shape", (X, Y, ONES[:, None])),
        ("sample_weight holds text", (X, Y, "balanced")),
        ("X holds text", (X.astype(str), Y)),
        ("X holds text, such as '1.5'", (spoilt(X, "1.5"), Y)),
        ("y holds text", (X, pd.Series(list("abcdefgh")))),
        ("no fixed length", (X.astype(int).astype("m8[M]"), Y)),
        ("Column 0 of X holds complex", (pd.DataFrame(X + 1j), Y)),
        ("Complex", (X + 1j, Y)),
        ("Complex", (scipy.sparse.csr_array(X + 1j), Y)),
        ("missing", (spoilt(X, None), Y)),
        ("missing", (spoilt(X, pd.NA), Y)),
        ("missing", (np.ma.masked_greater(X, X.mean()), Y)),
    ],
)
def test_bad_data(estimator, message, data):
    assert_refused(estimator().fit(X, Y), message, *data)


def test_values_of_other_types_are_refused():
    assert_refused(Ridge(), "X holds.*date", spoilt(X, datetime.date.min), Y, kind=TypeError)
    assert_refused(Ridge(), "y is sparse", X, scipy.sparse.csr_array(X), kind=TypeError)


@pytest.mark.parametrize(
    ("estimator", "name", "values"),
    [
        (Ridge, "alpha", [-1, np.nan, np.inf, "1", None, [1, 2], True]),
        (Ridge, "solver", ["svd", None, ["qr"]]),
        (Ridge, "fit_intercept", ["no", None, 0]),
        (Ridge, "backend", ["gpu", np]),
        (Ridge, "progress", ["yes", None]),
        (GDRegressor, "alpha", [-1]),
        (GDRegressor, "method", ["adam"]),
        (GDRegressor, "learning_rate", [0, -1, "optimal", np.inf]),
        (GDRegressor, "batch_size", [0, 2.5]),
        (GDRegressor, "max_iter", [0, 1.5]),
        (GDRegressor, "tol", [-1, None]),
        (GDRegressor, "random_state", [-1, "seed"]),
    ],
)
def test_bad_parameters(estimator, name, values):
    for value in values:
        assert_refused(estimator(**{name: value}), f"^{name}=.* Use ", X, Y)


@pytest.mark.parametrize("estimator", [LinearRegression, Ridge, GDRegressor])
def test_bad_queries(xp, estimator):
    with pytest.raises(NotFittedError, match="Call fit first"):
        estimator().predict(xp(X))
    model = estimator().fit(xp(X), xp(Y))
    for message, queries in [
        ("X has 2 features.*expecting 3", X[:, :2]),
        (r"reshape\(1, -1\)", X[0]),
        ("NaN", spoilt(X, np.nan)),
        ("infinity", spoilt(X, np.inf)),
        ("0 sample", X[:0]),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(xp(queries))


@pytest.mark.parametrize("n", [1, 100, 2000])
@pytest.mark.parametrize("shape", [(8,), (8, 1), (8, 2)])
@pytest.mark.parametrize("d", [1, 2])
def test_a_model_whose_slopes_are_all_zero_still_finds_a_nan(xp, n, shape, d):
    model = LinearRegression().fit(X[:, :d], np.ones(shape))
    with pytest.raises(ValueError, match="NaN"):
        model.predict(xp(spoilt(np.ones((n, d)), np.nan)))
