"""`GDRegressor`: linear regression by gradient methods."""

from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np
from sklearn.utils.metaestimators import available_if

from .._backend import Array, fetch, move, to_device
from .._data import Rows
from .._data.dask import as_rows
from .._data.reading import ReadOptions
from .._data.validation import array_rows
from .._linear import new_terms
from .._linear.iterative import driver, stream
from .._linear.iterative.methods import METHODS, Settings
from .._linear.iterative.objective import Coefficients
from .._linear.iterative.sgd_state import SGDState
from .._linear.problem import LeastSquaresProblem
from .._linear.qr_factor import QRFactor
from .._linear.result import LinearFit
from .descent_control import checked_monitor, checked_start, term_names
from .linear_base import LinearModel, factor_to_store, require_same_intercept
from .parameters import count, flag, is_auto, number, one_of, seed_of


def _has_partial_fit(model: "GDRegressor") -> bool:
    if model.method not in ("auto", "minibatch"):
        raise AttributeError("partial_fit needs method='minibatch' or 'auto'.")
    return True


class GDRegressor(LinearModel):
    """Gradient descent on `J = (sum(w * (y - X @ coef - intercept)**2) + alpha * |coef|**2) / 2Σw`.

    w is `sample_weight`, or 1. The steps are taken on centred and scaled features, without a copy
    of X. The fitted model is in the data's own units.

    Parameters
    ----------
    method : {"auto", "batch", "momentum", "minibatch", "cg"}
        "batch" is the textbook's rule, θ ← θ - learning_rate · ∇J. "momentum" is Nesterov's
        accelerated gradient, with restarts. "minibatch" steps on shuffled mini-batches and averages
        the iterates. "cg" is conjugate gradients. "auto" is "minibatch" if `batch_size` is set,
        "batch" if `learning_rate` is, and else "cg".
    alpha : float
        The ridge penalty, as in `Ridge`. It is `SGDRegressor`'s alpha times the number of rows.
    learning_rate : float or "auto"
        The step size, in scaled features unless `scale` is False. "cg" has none. A rate at which
        the descent diverges raises an error.
    batch_size : int or "auto"
        The number of rows in each step of "minibatch".
    max_iter : int or None
        The most steps (for "minibatch", epochs). With None and an automatic rate, a descent that
        stalls ends on one Newton step, where the Hessian fits in memory.
    tol : float
        Stop once the scaled coefficients' relative error is estimated to be below this.
    scale : bool
        False takes the steps on θ = (intercept, coef) in the data's units, with no centring and no
        Newton step. "batch" is then exactly θ ← θ - learning_rate · X'(Xθ - y) / m.
    warm_start : bool
        Start each fit from the model of the last one. Steps and histories count afresh.
    patience : int or None
        Early stopping: stop once the loss on `fit`'s `validation` has not improved for this many
        steps. The model with the least such loss is kept, however the fit ends.
    callback : callable or None
        Called as `callback(step, theta, loss)` after steps 1, 2 and so on; a true result stops the
        fit. `theta` is like `coef_`, with the intercept first if there is one. `save` leaves the
        callback out.
    random_state : int, generator or None
        Seeds the shuffling of "minibatch".
    fit_intercept, missing, backend, progress
        As in `LinearRegression`.

    Attributes
    ----------
    coef_, intercept_, terms_, n_features_in_, feature_names_in_, n_dropped_
        As in `LinearRegression`.
    solver_ : str
        The method that ran, with "+newton" if it ended on a Newton step. "qr" after an exact
        `partial_fit`.
    n_iter_ : int
        The number of steps, or of epochs for "minibatch". Each call of `partial_fit` adds one.
    converged_ : bool
        Whether the descent met `tol`.
    loss_history_ : (n_iter_,)
        J after each step, summed over the targets. `partial_fit` appends J on its batch.
    validation_history_ : (n_iter_,)
        With `validation`: J on the held-out rows after each step, without the penalty.
    best_iter_ : int
        With `patience`: the step whose model was kept. It is 0 if none improved on the start.
    """

    loss_history_: Array
    validation_history_: Array
    best_iter_: int
    _initial_loss_: float | None  # None after partial_fit
    _initial_validation_loss_: float  # only with `validation`
    _start_: tuple[Array, Array]  # the slopes and the intercept; only if a start was given
    _sgd_state_: SGDState
    _qr_factor_: QRFactor | None
    _centred_: bool  # `fit_intercept` at the time of the fit

    def __init__(
        self,
        *,
        method: str = "auto",
        alpha: float = 0.0,
        learning_rate: float | str = "auto",
        batch_size: int | str = "auto",
        max_iter: int | None = None,
        tol: float = 1e-6,
        scale: bool = True,
        warm_start: bool = False,
        patience: int | None = None,
        callback: Callable[[int, Array, float], Any] | None = None,
        fit_intercept: bool = True,
        random_state: Any = None,
        missing: str = "raise",
        backend: str | None = None,
        progress: str | bool = "auto",
    ) -> None:
        self.method = method
        self.alpha = alpha
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.tol = tol
        self.scale = scale
        self.warm_start = warm_start
        self.patience = patience
        self.callback = callback
        self.fit_intercept = fit_intercept
        self.random_state = random_state
        self.missing = missing
        self.backend = backend
        self.progress = progress

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        coef_init: Any = None,
        intercept_init: Any = None,
        validation: Any = None,
    ) -> Self:
        """Fit the model, and return it.

        Parameters
        ----------
        X, y, sample_weight
            As in `LinearRegression.fit`.
        coef_init, intercept_init : shaped like `coef_` and `intercept_`, optional
            The start, in place of zero or of a warm start. With `scale=True` the intercept is at
            every step the best one for the slopes, so its start has no effect.
        validation : (X, y), (X, y, sample_weight) or a function that yields those, optional
            Held-out rows, for `validation_history_` and `patience`.
        """
        with self._working(X):
            rows = as_rows(X, y, sample_weight, self.backend, self._reading())
            self._fit_rows(rows, coef_init, intercept_init, validation)
        return self

    def fit_batches(
        self,
        make_batches: Callable[[], Iterable[Any]],
        *,
        coef_init: Any = None,
        intercept_init: Any = None,
        validation: Any = None,
    ) -> Self:
        """Fit as `fit` would on all batches together, holding one at a time.

        `make_batches()` yields (X, y) or (X, y, sample_weight), and is called for each pass.
        The other arguments are those of `fit`.
        """
        with self._working_on_batches(make_batches, self.backend, self._reading()) as rows:
            self._fit_rows(rows, coef_init, intercept_init, validation)
        return self

    def _reading(self) -> ReadOptions:
        # As in `Ridge`, a penalty gives a level that the fit never saw a coefficient of zero.
        return super()._reading()._replace(ignores_unseen=number("alpha", self.alpha) > 0)

    def _settings(self) -> Settings:
        """Check the parameters of the descent. The method "auto" follows from the others."""
        method = one_of("method", self.method, ("auto", *METHODS))
        rate = size = limit = None
        if not is_auto(self.learning_rate):
            rate = number("learning_rate", self.learning_rate, positive=True, other=", or 'auto'")
        if not is_auto(self.batch_size):
            size = count("batch_size", self.batch_size, other=", or 'auto'")
        if self.max_iter is not None:
            limit = count("max_iter", self.max_iter, other=", or None")
        if method == "auto":
            method = "minibatch" if size else ("batch" if rate else "cg")
        tol, seed = number("tol", self.tol), seed_of(self.random_state)
        return Settings(method, rate, size, limit, tol, seed, flag("scale", self.scale))

    def _problem(self, rows: Rows) -> LeastSquaresProblem:
        return LeastSquaresProblem.of(rows, flag("fit_intercept", self.fit_intercept))

    def _descend(
        self, rows: Rows, reading: ReadOptions, start: Coefficients | None, validation: Any
    ) -> LinearFit:
        """Run the descent, and store nothing. `reading` is for the held-out rows."""
        settings = self._settings()
        alpha = number("alpha", self.alpha)
        problem = self._problem(rows)
        monitor = checked_monitor(
            rows,
            bool(problem.n_intercept),
            reading,
            self.backend,
            callback=self.callback,
            validation=validation,
            patience=self.patience,
        )
        return driver.solve(problem, alpha, settings, start, monitor)

    def _fit_rows(
        self, rows: Rows, coef_init: Any = None, intercept_init: Any = None, validation: Any = None
    ) -> None:
        has_intercept = flag("fit_intercept", self.fit_intercept)
        is_warm = flag("warm_start", self.warm_start) and self.__sklearn_is_fitted__()
        if is_warm and coef_init is None:
            coef_init = self._warm_coef(rows)
            if has_intercept and intercept_init is None:
                intercept_init = self.intercept_
        start = checked_start(rows, has_intercept, coef_init, intercept_init)
        fit = self._descend(rows, self._reading(), start, validation)

        cure = "use method='cg'" if self.scale else "use scale=True"
        self._warn_if_unconverged(fit, f"Raise max_iter, {cure}, or leave the settings automatic.")
        optional = {
            "_start_": None if start is None else tuple(start),
            "_initial_validation_loss_": fit.initial_validation_loss,
            "validation_history_": move(fit.validation_losses, rows.input_device),
            "best_iter_": fit.best_iter,
        }
        present = {name: value for name, value in optional.items() if value is not None}
        self._store_descent(rows, fit, **present)

    def _warm_coef(self, rows: Rows) -> np.ndarray:
        """Return the last fit's slopes, for these rows' terms. A new level starts at zero."""
        try:
            self._check_rows(rows)
        except ValueError as error:
            raise ValueError(f"{error} To start afresh, use warm_start=False.") from None
        coef = np.atleast_2d(*fetch(self.coef_))
        if rows.encoding == self._encoding_:
            return coef
        by_term = dict(zip(self.terms_, coef.T, strict=True))
        zero = np.zeros(len(coef))
        return np.stack([by_term.get(term, zero) for term in term_names(rows)], axis=1)

    def _store_descent(self, rows: Rows, fit: LinearFit, **fitted: Any) -> None:
        """Store the fit, with the state from which `partial_fit` goes on."""
        self._store_fit(
            rows,
            fit,
            _sgd_state_=move(fit.sgd_state, rows.input_device),
            _qr_factor_=factor_to_store(fit, rows),
            _centred_=bool(self.fit_intercept),
            _initial_loss_=fit.initial_loss,
            **fitted,
        )

    @available_if(_has_partial_fit)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add a batch of rows to the model, and return it.

        With up to 1024 features, the result is the exact fit of all rows so far. A call instead
        takes one shuffled pass of averaged mini-batch steps if there are more features, if
        `learning_rate` or `batch_size` has been set, or after a `fit` that formed no Hessian. The
        model then approaches the optimum, provided that the batches come in random order.

        `callback` and `patience` apply to `fit` and `fit_batches` only.
        """
        if not flag("scale", self.scale) and not is_auto(self.learning_rate):
            raise ValueError(
                "partial_fit takes its steps in scaled features, so it cannot apply a "
                "learning_rate with scale=False. Use scale=True, or call fit with warm_start=True."
            )
        with self._working(X):
            rows = array_rows(X, y, sample_weight, self.backend, self._stream_reading())
            state, factor = None, None
            losses = []
            if self.__sklearn_is_fitted__():
                self._match_to_fit(rows)
                state = self._sgd_state_
                factor = self._with_new_levels(self._qr_factor_, rows)
                if factor is not self._qr_factor_:
                    state = new_terms.widen_state(state, self._term_conversion(rows)[0])
                losses.append(to_device(self.loss_history_, rows.input_device))
                require_same_intercept(self._centred_, self.fit_intercept)
            settings = self._settings()
            alpha = number("alpha", self.alpha)
            fit = stream.add_batch(state, factor, self._problem(rows), alpha, settings)
            losses.append(to_device(fit.losses, rows.input_device))
            history = rows.input_device.xp.concat(losses)
            self._store_descent(
                rows,
                fit,
                loss_history_=history,
                n_iter_=history.shape[0],
                n_dropped_=self._dropped_so_far(rows),
            )
        return self
