"""Exact linear fits: `LinearRegression` and `Ridge`."""

import numbers
from typing import Any, Self

from .._backend import Array
from .._data import Rows
from .._data.dask import as_rows
from .._data.reading import ReadOptions
from .._linear import auto, direct, nonnegative, per_target
from .._linear.problem import LeastSquaresProblem
from .._linear.qr_factor import QRFactor
from .._linear.result import LinearFit
from .inference import InferenceMixin
from .linear_base import LinearModel, factor_to_store, require_same_intercept
from .parameters import flag, is_by_name, number, numbers_of, one_of

# For each `solver_`: why such a fit may have kept no QR factor, and which fit would keep one.
_WHY_NO_FACTOR = {
    "normal": ("solver='auto' took a quicker one in TF32 or float32", "solver='normal'"),
    "cg": ("it ran conjugate gradients", "solver='normal' on more rows than features"),
    "dual": ("it had more features than rows", "solver='normal' on more rows"),
    "working sets": ("it iterated to positive slopes", "solver='normal'"),
}


class ExactModel(LinearModel):
    """Least squares with a ridge penalty, which a subclass supplies through `_alphas`.

    A direct solve keeps the QR factor of the data, to which `partial_fit` adds further rows.
    """

    positive: bool
    solver: str
    _for_inference = False  # whether the fit also keeps what `summary` needs

    loss_history_: Array  # only after an iterative solver
    _qr_factor_: QRFactor | None

    def _alphas(self, rows: Rows) -> list[float]:
        """Return one penalty for all targets, or one for each."""
        return [0.0]

    def _check_parameters(self) -> None:
        one_of("solver", self.solver, auto.SOLVERS)
        if flag("positive", self.positive) and self.solver not in ("auto", "normal"):
            raise ValueError(
                f"solver={self.solver!r} cannot keep slopes positive. Use 'auto' or 'normal'."
            )
        flag("fit_intercept", self.fit_intercept)

    def _fit_rows(self, rows: Rows) -> None:
        self._check_parameters()
        fit_intercept = bool(self.fit_intercept)
        alphas = self._alphas(rows)
        if self.positive:
            fit = nonnegative.solve(rows, alphas, fit_intercept, self.solver)
        elif len(alphas) > 1:
            fit = per_target.solve(rows, alphas, fit_intercept, self.solver)
        else:
            fit = auto.solve(rows, alphas[0], fit_intercept, self.solver, self._for_inference)
        cure = "The data is badly conditioned: use solver='auto' or more alpha."
        self._warn_if_unconverged(fit, cure)
        self._store_exact_fit(rows, fit)

    def _store_exact_fit(self, rows: Rows, fit: LinearFit, **fitted: Any) -> None:
        factor = factor_to_store(fit, rows)
        if self._for_inference:
            fitted.update(rank_=fit.rank, _cache_={})
            if factor is None:
                fitted["_n_rows_"] = rows.n_rows
        self._store_fit(rows, fit, _qr_factor_=factor, **fitted)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add a batch of rows to the model, and return it. The arguments are those of `fit`.

        The result equals one `fit` on all rows so far, however they were cut into batches.
        """
        self._check_parameters()
        fit_intercept = bool(self.fit_intercept)
        with self._working(X):
            rows = as_rows(X, y, sample_weight, self.backend, self._stream_reading())
            factor = None
            if self.__sklearn_is_fitted__():
                self._match_to_fit(rows)
                factor = self._qr_factor("partial_fit", "use partial_fit from the first batch on")
                require_same_intercept(bool(factor.n_intercept), fit_intercept)
                factor = self._with_new_levels(factor, rows)
            alphas = self._alphas(rows)
            with rows.preparing_for(rows.n_features):
                problem = LeastSquaresProblem.of(rows, fit_intercept)
                fit = direct.add_batch(factor, problem, min(alphas))
            if self.positive and fit.qr_factor is not None:
                fit = nonnegative.from_factor(fit.qr_factor, alphas)
            elif len(alphas) > 1:
                fit = per_target.from_factor(fit, alphas)
            self._store_exact_fit(rows, fit, n_dropped_=self._dropped_so_far(rows))
        return self

    def _qr_factor(self, purpose: str, cure: str) -> QRFactor:
        """Return the kept QR factor, or raise an error that says why `purpose` cannot run."""
        self._require_fit()
        if self._qr_factor_ is None:
            reason, other_fit = _WHY_NO_FACTOR.get(
                self.solver_, (f"it used {self.solver_!r}", "solver='normal'")
            )
            raise ValueError(
                f"{purpose} needs a factor of the data, and this fit kept none: {reason}. "
                f"Fit with {other_fit}, or {cure}."
            )
        return self._qr_factor_


class LinearRegression(ExactModel, InferenceMixin):
    """Least squares: minimises `sum(w * (y - X @ coef - intercept)**2)`.

    w is `sample_weight`, or 1. Collinear features get the slopes of least norm. A column of text or
    categories gets a term for each level but its first; without an intercept, the first such
    column keeps them all.

    After a fit, `summary` gives standard errors and tests, `predict_interval` gives intervals, and
    `influence` gives leverage and Cook's distance.

    Parameters
    ----------
    fit_intercept : bool
        Whether to fit an intercept. Without one, `intercept_` is 0.
    positive : bool
        Allow no negative slope; the intercept stays free. Such a fit has no summary or intervals.
    solver : {"auto", "normal", "qr", "cg"}
        "normal" solves the normal equation X'X θ = X'y, with iterative refinement where the data
        needs it. "qr" is Householder QR, in one pass. "cg" is conjugate gradients. "auto" decides
        from shape, sparsity and free memory. With more features than rows, a direct solve takes
        the dual form, which works with XX' in place of X'X.
    missing : {"raise", "drop"}
        "drop" leaves out rows with a missing value in X, y or the weights, and predicts NaN for
        incomplete rows.
    backend : {None, "numpy", "cupy", "auto"}
        Where to compute. None is where X lives, and "auto" takes a GPU where that should be faster.
    progress : {"auto", True, False}
        Whether to show a progress bar. "auto" does for slow fits, on a terminal or in a notebook.

    Attributes
    ----------
    coef_ : (terms,) or (targets, terms), float64
        The slopes. A numeric column is one term, and a categorical column is several.
    intercept_ : scalar or (targets,)
    terms_ : (terms,) of str
        The name of each coefficient: a column's label, or a level such as `cut[Good]`.
    rank_ : int or None
        The rank of the centred features; None after conjugate gradients, or with `positive`.
    solver_ : {"normal", "dual", "qr", "cg", "active set", "working sets"}
        The solver that ran. The last two are those for `positive`.
    n_iter_ : int
        The number of steps of an iterative solver, and at least 1.
    converged_ : bool
        Whether the solver met its tolerance.
    loss_history_ : (n_iter_,)
        Only after an iterative solver: the loss after each step, as in `GDRegressor`.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : (n_features_in_,) of str
        The labels of those columns. Only after a fit on a frame whose labels are all text.
    n_dropped_ : int
        The number of rows left out for missing values.
    """

    rank_: int | None

    _for_inference = True

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        positive: bool = False,
        solver: str = "auto",
        missing: str = "raise",
        backend: str | None = None,
        progress: str | bool = "auto",
    ) -> None:
        self.fit_intercept = fit_intercept
        self.positive = positive
        self.solver = solver
        self.missing = missing
        self.backend = backend
        self.progress = progress

    def _reading(self) -> ReadOptions:
        # Without an intercept, the first categorical column keeps all its levels.
        first_baseline = 0 if flag("fit_intercept", self.fit_intercept) else 1
        return super()._reading()._replace(first_baseline=first_baseline, ignores_unseen=False)


class Ridge(ExactModel):
    """Ridge: minimises `sum(w * (y - X @ coef - intercept)**2) + alpha * |coef|**2`.

    The method is Hoerl and Kennard's (1970). Each level of a categorical column gets a term. There
    is no summary and there are no intervals: the penalty biases the estimates by an unknown amount.

    Parameters
    ----------
    alpha : float or (targets,)
        The penalty, in the data's own units. The intercept is not penalised.
    fit_intercept, positive, solver, missing, backend, progress
        As in `LinearRegression`.

    Attributes
    ----------
    coef_, intercept_, terms_, solver_, n_iter_, converged_, loss_history_
        As in `LinearRegression`.
    n_features_in_, feature_names_in_, n_dropped_
        As in `LinearRegression`.
    """

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        positive: bool = False,
        solver: str = "auto",
        missing: str = "raise",
        backend: str | None = None,
        progress: str | bool = "auto",
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.positive = positive
        self.solver = solver
        self.missing = missing
        self.backend = backend
        self.progress = progress

    def _alphas(self, rows: Rows) -> list[float]:
        alpha: Any = self.alpha
        if isinstance(alpha, numbers.Real | str | dict | None):
            return [number("alpha", alpha, other=", or a list with one for each target")]
        alphas = numbers_of("alpha", alpha)
        names = rows.target_names
        if len(alphas) not in (1, rows.n_targets):
            raise ValueError(
                f"alpha={alphas} does not suit y, which has {rows.n_targets} target(s). Use "
                "one number, or one for each target. RidgeCV chooses among several."
            )
        if names and is_by_name(alpha) and list(alpha.keys()) != list(names):
            raise ValueError(
                f"alpha is labelled {list(alpha.keys())}, but y has the columns {list(names)}. "
                "Give it y's labels, in their order."
            )
        return alphas
