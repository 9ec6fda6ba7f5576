"""What the linear estimators share: fitting from any source of rows, and predicting."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from .._backend import HOST, Array, fetch, move, running_on
from .._data import ArrayRows, MappedRows, Rows
from .._data.batches import BatchRows
from .._data.dask import as_rows, checked_matrix
from .._data.frames import names_of
from .._data.labels import Names, check_targets
from .._data.lazy import is_dask
from .._data.lazy_queries import RowFunction, map_lazily
from .._data.reading import ReadOptions
from .._linear import new_terms, result
from .._linear.qr_factor import QRFactor
from .._linear.result import LinearFit
from ..metrics import r2_of_rows
from .base import Regressor, drops_missing, warn_unconverged


def column_labels(names: Names, n_columns: int) -> Sequence[Any]:
    """Return a frame's labels, or x0, x1 and so on for an array."""
    return names or [f"x{j}" for j in range(n_columns)]


def factor_to_store(fit: LinearFit, rows: Rows) -> QRFactor | None:
    """Return the fit's QR factor, moved to the host if the fit ran away from X's own device."""
    return fit.qr_factor if rows.device == rows.input_device else move(fit.qr_factor, HOST)


def require_same_intercept(had_intercept: bool, fit_intercept: bool) -> None:
    if had_intercept != fit_intercept:
        raise ValueError("fit_intercept changed between batches. Call fit to restart.")


class LinearModel(Regressor):
    """A model that predicts X @ coef_.T + intercept_.

    A subclass supplies `_fit_rows`, which ends by calling `_store_fit`.
    """

    fit_intercept: bool

    coef_: Array
    intercept_: Array
    solver_: str
    n_iter_: int
    converged_: bool

    @property
    def terms_(self) -> np.ndarray:
        """The name of each entry of `coef_`: a column's label, or a level such as `cut[Good]`."""
        labels = self._column_labels()
        return np.array(self._encoding_.term_names(labels), dtype=object)

    def _column_labels(self) -> Sequence[Any]:
        self._require_fit()
        return column_labels(self._columns_, self.n_features_in_)

    def _terms_by_column(self) -> dict[Any, list[int]]:
        """Map each column's label to the positions of its terms in `terms_`."""
        labels = self._column_labels()
        terms: dict[Any, list[int]] = {}
        for label, positions in zip(labels, self._encoding_.positions(len(labels)), strict=True):
            terms.setdefault(label, []).extend(positions)
        return terms

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model, and return it.

        Parameters
        ----------
        X : (rows, features)
            An array of any backend, a frame, a sparse array, a memory map, or Dask data.
            A frame's text and categories are encoded, and dates and durations count in days.
        y : (rows,) or (rows, targets)
            The values to predict.
        sample_weight : (rows,), optional
            Multiplies each squared residual.
        """
        with self._working(X):
            self._fit_rows(as_rows(X, y, sample_weight, self.backend, self._reading()))
        return self

    def fit_batches(self, make_batches: Callable[[], Iterable[Any]]) -> Self:
        """Fit as `fit` would on all batches together, holding one at a time.

        `make_batches()` yields (X, y) or (X, y, sample_weight), and is called for each pass.
        """
        with self._working_on_batches(make_batches, self.backend, self._reading()) as rows:
            self._fit_rows(rows)
        return self

    @contextlib.contextmanager
    def _working_on_batches(
        self, make_batches: Callable[[], Iterable[Any]], backend: str | None, reading: ReadOptions
    ) -> Iterator[Rows]:
        with self._working(None):
            rows = BatchRows(make_batches, backend, reading)
            with rows.input_device.active():
                yield rows

    def predict(self, X: Any) -> Array:
        """Return X @ coef_.T + intercept_, as X's kind of array. For Dask it is lazy."""
        if is_dask(X):
            self._require_fit()
            function = functools.partial(result.predict, *fetch(self.coef_, self.intercept_))
            return self._map_lazily(X, function)[0]
        queries = self._queries(X)
        with running_on(queries.device):
            return result.predict(self.coef_, self.intercept_, queries)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return R² of the predictions for X, averaged over the targets.

        X may instead be a function that yields batches, as in `score_batches`. Then pass no y.
        """
        reading = self._fitted_reading()
        if callable(X):
            if y is not None or sample_weight is not None:
                raise ValueError(
                    "X is a function, whose batches hold their own y and weights. Call "
                    "score(make_batches) with nothing else."
                )
            return self.score_batches(X)
        if y is None:
            raise ValueError(
                "score requires y to be passed, but the target y is None. Call score(X, y), or "
                "pass a function that yields the batches, such as `lambda: batches`."
            )
        if is_dask(X):
            X = self._lazy_queries(X)
        elif not (reading.drops_missing and self._encoding_.levels):
            return super().score(X, y, sample_weight)
        # Read X together with y: a row that is dropped for lack of y may hold an unseen level.
        with self._working(X):
            return self._score_rows(as_rows(X, y, sample_weight, None, reading))

    def score_batches(self, make_batches: Callable[[], Iterable[Any]]) -> float:
        """Return the `score` of all batches together, holding one at a time.

        `make_batches` is as in `fit_batches`.
        """
        with self._working_on_batches(make_batches, None, self._fitted_reading()) as rows:
            return self._score_rows(rows)

    def _score_rows(self, rows: Rows) -> float:
        self._check_rows(rows)
        coef, intercept = fetch(self.coef_, self.intercept_)
        transform = functools.partial(_y_and_predictions, coef, intercept, self._y_is_narrow_)
        return r2_of_rows(MappedRows(rows, transform))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _lazy_queries(self, X: Any) -> Any:
        """Check the columns of a Dask array or frame, as `_queries` does for the rest."""
        X = checked_matrix(X)
        self._check_columns(X.shape[1], names_of(X))
        return X

    def _map_lazily(self, X: Any, function: RowFunction, count: int = 1) -> list[Any]:
        """Apply `function` to Dask data. Return `count` lazy results, shaped like predictions."""
        X = self._lazy_queries(X)
        targets = tuple(self.coef_.shape[:-1])
        return map_lazily(X, self._fitted_reading(), function, targets, self._y_is_narrow_, count)

    def _reading(self) -> ReadOptions:
        return ReadOptions(drops_missing(self.missing), encodes=True, ignores_unseen=True)

    def _stream_reading(self) -> ReadOptions:
        """Return the rules by which `partial_fit` reads rows, which may bring new levels."""
        reading = self._fitted_reading() if self.__sklearn_is_fitted__() else self._reading()
        return reading._replace(is_stream=True)

    def _term_conversion(self, rows: Rows) -> tuple[Array, Array]:
        """Return T and c such that X in the fitted terms is X @ T + c in these rows' terms."""
        return self._encoding_.conversion(rows.encoding, self.n_features_in_)

    def _with_new_levels(self, factor: QRFactor | None, rows: Rows) -> Any:
        """Return the earlier rows' factor, with terms for any levels that these rows add."""
        if rows.encoding == self._encoding_:
            return factor
        if factor is not None:
            return new_terms.widen_factor(factor, *self._term_conversion(rows))
        known = self._encoding_.levels
        j = next(j for j in known if known[j] != rows.encoding.levels[j])
        level = min(set(rows.encoding.levels[j]) - set(known[j]))
        label = self._column_labels()[j]
        raise ValueError(
            f"Column {label!r} of X holds the new level {level!r}, and this descent "
            "cannot add terms. Start again with a categorical type that declares all the levels "
            "in the first call of partial_fit, or use fit_batches."
        )

    def _dropped_so_far(self, rows: Rows) -> int:
        """Count the rows dropped by all calls of `partial_fit`, this one included."""
        return getattr(self, "n_dropped_", 0) + rows.n_dropped

    def _fit_rows(self, rows: Rows) -> None:
        raise NotImplementedError

    def _store_fit(self, rows: Rows, fit: LinearFit, **fitted: Any) -> None:
        """Store a solver's result as the fitted attributes, with any further ones in `fitted`."""
        fit = fit.shaped_like(rows)
        if fit.losses is not None:
            fitted.setdefault("loss_history_", fit.losses)
        fitted = {"n_iter_": max(fit.n_iter, 1), "converged_": fit.converged, **fitted}
        self._store(rows, coef_=fit.coef, intercept_=fit.intercept, solver_=fit.solver, **fitted)

    def _warn_if_unconverged(self, fit: LinearFit, cure: str) -> None:
        if not (fit.converged or fit.stopped_early):
            warn_unconverged(
                f"{type(self).__name__} stopped after {fit.n_iter} steps of {fit.solver!r}, short "
                f"of its tolerance. {cure}"
            )

    def _check_rows(self, rows: Rows) -> None:
        """Refuse rows with other columns or targets than the fit's."""
        self._check_columns(rows.n_columns, rows.names)
        n_targets = 1 if self.coef_.ndim == 1 else self.coef_.shape[0]
        if rows.n_targets != n_targets:
            raise ValueError(
                f"y has {rows.n_targets} targets, but the model was fitted on {n_targets}. "
                "Pass the same targets, or call fit to start again."
            )
        check_targets(self._targets_, rows.target_names)

    def _match_to_fit(self, rows: Rows) -> None:
        """Check the rows against the fit, and give them its labels and its shape of y."""
        self._check_rows(rows)
        rows.y_is_vector = self.coef_.ndim == 1
        rows.names = self._columns_
        rows.target_names = self._targets_ or rows.target_names
        rows.y_is_narrow &= self._y_is_narrow_


def _y_and_predictions(
    coef: Array, intercept: Array, y_is_narrow: bool, part: ArrayRows
) -> ArrayRows:
    """Return rows to score: their X is the part's y, and their Y is its predictions."""
    queries = ArrayRows(part.X, part.Y[:, :0], precision=part.precision, names=part.names)
    queries.y_is_narrow = y_is_narrow
    queries.encoding = part.encoding
    predictions = result.predict(coef, intercept, queries)
    return ArrayRows(part.Y, queries.device.xp.reshape(predictions, part.Y.shape), part.w)
