"""CONTRIBUTING.md's recipes for a solver and for a gradient method, followed to the letter."""

import re
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from sklearn.exceptions import ConvergenceWarning

from fastreg import GDRegressor, LinearRegression, Ridge
from fastreg._linear import auto, normal_equation
from fastreg._linear.iterative.methods import METHODS, Method
from tests.references import assert_model, noisy_problem, svd_fit

GUIDE = (Path(__file__).parents[1] / "CONTRIBUTING.md").read_text(encoding="utf-8")


@pytest.fixture
def lu_solver(monkeypatch):
    names = dict(vars(normal_equation))  # it imports all that the recipe uses
    exec(re.search(r"(?s)```py\n(def solve.*?)```", GUIDE)[1], names)
    monkeypatch.setitem(auto.SOLVERS, "lu", names["solve"])


def test_a_new_solver_runs_on_every_backend(xp, rng, lu_solver):
    X, y = noisy_problem(rng, 200, 5, targets=2)
    w = rng.uniform(0.5, 2, 200)
    model = Ridge(3.0, solver="lu").fit(xp(X), xp(y), xp(w))
    assert model.solver_ == "lu"
    assert_model(model, svd_fit(X, y, w, 3.0))


def test_a_new_solver_reads_sparse_data_and_batches(rng, lu_solver):
    X, y = noisy_problem(rng, 200, 5)
    model = LinearRegression(solver="lu")
    assert_model(model.fit(scipy.sparse.csr_array(X), y), svd_fit(X, y))
    assert_model(model.fit_batches(lambda: [(X[:90], y[:90]), (X[90:], y[90:])]), svd_fit(X, y))
    with pytest.raises(ValueError, match="kept none: it used 'lu'"):
        model.summary()


def heavy_ball(J, theta, gradient, learning_rate):
    velocity = 0.0
    while True:
        velocity = 0.5 * velocity - learning_rate() * gradient
        theta = theta + velocity
        gradient = J.gradient(theta)
        yield theta, gradient


def test_a_new_gradient_method_converges(xp, rng, monkeypatch):
    monkeypatch.setitem(METHODS, "heavy ball", Method(heavy_ball, 1000))
    X, y = noisy_problem(rng, 200, 5)
    model = GDRegressor(method="heavy ball", max_iter=1000).fit(xp(X), xp(y))
    assert (model.solver_, model.converged_) == ("heavy ball", True)
    assert_model(model, svd_fit(X, y), 1e-5)


def steepest_descent(J, theta, gradient, learning_rate):
    """It divides 0 by 0 for a constant target."""
    while True:
        rate = (gradient * gradient).sum(axis=0) / (gradient * J.times_H(gradient)).sum(axis=0)
        theta = theta - rate * gradient
        gradient = J.gradient(theta)
        yield theta, gradient


def test_a_method_that_gives_nan_for_one_target_has_not_converged(rng, monkeypatch):
    monkeypatch.setitem(METHODS, "steepest", Method(steepest_descent, 1000))
    X, y = noisy_problem(rng, 200, 5)
    with pytest.warns(ConvergenceWarning):
        model = GDRegressor(method="steepest", max_iter=200).fit(X, np.c_[y, np.ones(200)])
    assert not model.converged_
