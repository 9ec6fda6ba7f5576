"""The base class of all estimators. It stores a fit, checks later input against it, and scores."""

import contextlib
import functools
import inspect
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from .._backend import Array, device_of, progress, running_on
from .._data import ArrayRows, Rows
from .._data.checks import paired
from .._data.encoding import Encoding
from .._data.frames import names_of
from .._data.labels import Names, check_columns, check_targets
from .._data.missing import NoWeightError, no_complete_row
from .._data.reading import ReadOptions
from .._data.validation import query_rows
from ..metrics import r2_of_complete_rows, r2_score
from .parameters import one_of


def drops_missing(missing: Any) -> bool:
    """Check the `missing` parameter, and return whether it is "drop"."""
    return one_of("missing", missing, ("raise", "drop")) == "drop"


def warn_unconverged(message: str) -> None:
    """Issue a `ConvergenceWarning` that points at the line which called fastreg."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, ConvergenceWarning, stacklevel=level)


class Regressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """A scikit-learn regressor that remembers the columns it was fitted on.

    Fitted attributes are set only once a fit has succeeded, so an error changes nothing.
    """

    backend: str | None
    progress: str | bool
    missing: str = "raise"

    n_features_in_: int
    feature_names_in_: np.ndarray  # only after a fit on a frame whose labels are all text
    n_dropped_: int
    _encoding_: Encoding
    _columns_: Names  # the column labels of X, whether or not they are text
    _targets_: Names  # the column labels of y
    _y_is_narrow_: bool  # whether y was float32 or narrower, so that predictions may be too

    def predict(self, X: Any) -> Array:
        raise NotImplementedError

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R² of the predictions for X, averaged over the targets."""
        self._require_fit()
        X, y, sample_weight = paired(X, y, sample_weight)
        check_targets(self._targets_, names_of(y))
        r2 = r2_of_complete_rows if drops_missing(self.missing) else r2_score
        return r2(y, self.predict(X), sample_weight)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "drop"
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "n_features_in_" in self.__dict__

    @contextlib.contextmanager
    def _working(self, X: Any) -> Iterator[None]:
        """Run a method's body with X's device as the current one, and with the progress bar."""
        with running_on(device_of(X)), progress.showing(self.progress, type(self).__name__):
            try:
                yield
            except NoWeightError:
                if self.missing == "drop":
                    raise no_complete_row() from None
                raise

    def _reading(self) -> ReadOptions:
        """Return the rules by which `fit` reads missing values and categories."""
        return ReadOptions(drops_missing(self.missing), removes_rows=True)

    def _fitted_reading(self) -> ReadOptions:
        """Return the rules for rows after the fit, which must have its columns and levels."""
        self._require_fit()
        check = functools.partial(
            check_columns, type(self).__name__, self.n_features_in_, self._columns_
        )
        return self._reading()._replace(encoding=self._encoding_, check_columns=check)

    def _store(self, rows: Rows, **fitted: Any) -> None:
        """Replace every fitted attribute. Their names end with an underscore, private ones too."""
        for name in [name for name in self.__dict__ if name.endswith("_")]:
            del self.__dict__[name]
        if rows.names and all(isinstance(name, str) for name in rows.names):
            fitted["feature_names_in_"] = np.array(rows.names, dtype=object)
        fitted.setdefault("n_dropped_", rows.n_dropped)
        self.__dict__.update(
            fitted,
            _encoding_=rows.encoding,
            _columns_=rows.names,
            _targets_=rows.target_names,
            _y_is_narrow_=rows.y_is_narrow,
            n_features_in_=rows.n_columns,
        )

    def _require_fit(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def _check_columns(self, n_columns: int, names: Names) -> None:
        self._require_fit()
        check_columns(type(self).__name__, self.n_features_in_, self._columns_, n_columns, names)

    def _queries(self, X: Any, sample_weight: Any = None) -> ArrayRows:
        """Return X as rows to predict at, checked against the fitted columns."""
        queries = query_rows(X, sample_weight, self._fitted_reading())
        self._check_columns(queries.n_columns, queries.names)
        queries.y_is_narrow = self._y_is_narrow_
        return queries
