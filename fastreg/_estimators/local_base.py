"""What `LWLR` and `Loess` share: keeping the rows, and predictions, intervals and slopes."""

from typing import Any, Self

from .._backend import Array, device_of, to_device
from .._data import ArrayRows
from .._data.missing import with_nan
from .._data.validation import array_rows
from .._local.model import LocalFit, Predictor
from .._local.uncertainty import Uncertainty
from .._local.unique_points import UniquePoints
from . import local_prediction
from .base import Regressor
from .intervals import checked_level, new_row_deviations
from .parameters import flag, is_auto, one_of


class LocalModel(Regressor):
    """Keeps a copy of the rows, and fits a weighted polynomial around each query.

    A query is a row at which to predict. A subclass supplies `_fit_rows`.
    """

    _fit_: LocalFit
    _y_is_vector_: bool
    _cache_: dict[str, Any]
    _default_variance = "constant"  # what variance="auto" means

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Keep a copy of the rows, choose the window if it is "auto", and return the model.

        The local regressions themselves are solved in `predict`.

        Parameters
        ----------
        X : (rows, features)
            A dense array of any backend, or a frame.
        y : (rows,) or (rows, targets)
            The values to predict.
        sample_weight : (rows,), optional
            Multiplies each row's kernel weight.
        """
        with self._working(X):
            rows = array_rows(X, y, sample_weight, reading=self._reading())
            fit, attributes = self._fit_rows(rows)
        self._store(rows, _fit_=fit, _y_is_vector_=rows.y_is_vector, _cache_={}, **attributes)
        return self

    def _fit_rows(self, rows: ArrayRows) -> tuple[LocalFit, dict[str, Any]]:
        """Return the fit, and the subclass's own fitted attributes by name."""
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        """Leave the cache out of a pickle."""
        state = dict(super().__getstate__())
        return state | {"_cache_": {}} if "_cache_" in state else state

    def _prepare(self, queries: ArrayRows) -> tuple[Predictor, UniquePoints]:
        job = local_prediction.job_for(self._fit_, queries, self.backend, self._cache_)
        return job.predictor, job.points

    def predict(self, X: Any) -> Array:
        """Return the local fit at each row of X, as X's kind of array."""
        queries = self._queries(X)
        with self._working(X):
            fitted = local_prediction.predict(self._fit_, queries, self.backend, self._cache_)
            return local_prediction.as_predictions(fitted, queries, self._y_is_vector_)

    def predict_interval(
        self,
        X: Any,
        *,
        level: float = 0.95,
        kind: str = "prediction",
        sample_weight: Any = None,
        variance: str = "auto",
    ) -> tuple[Array, Array]:
        """Return the ends (low, high) of an interval at each row, each shaped like `predict(X)`.

        Like R's, the intervals allow for noise, but not for the bias of smoothing.

        Parameters
        ----------
        X : (rows, features)
        level : float
            The coverage of the intervals.
        kind : {"prediction", "confidence"}
            An interval for a new observation, or for the mean.
        sample_weight : number or (rows,), optional
            The weight of each new observation, on the scale of the fit's: its variance is σ² over
            the weight. 1 if not given.
        variance : {"auto", "local", "constant"}
            Whether the noise is estimated near each query, or once for all as in R. "auto" is
            "local" for `LWLR`, and "constant" for `Loess`.
        """
        is_local = self._is_local(variance)
        level = checked_level(level)
        queries = self._queries(X, sample_weight)
        with self._working(X):
            # The half-width is t · σ · √(fit_error² + noise²), with the last two in units of σ.
            noise = new_row_deviations(kind, queries)
            predictor, Q = self._prepare(queries)
            uncertainty = self._uncertainty(predictor)
            t_sigma = uncertainty.deviations(Q, is_local, level)
            fitted, fit_error = uncertainty.fits(Q)
            spread = predictor.device.xp.hypot(fit_error, to_device(noise, predictor.device))
            half_width = spread * t_sigma
            low = local_prediction.as_predictions(fitted - half_width, queries, self._y_is_vector_)
            high = local_prediction.as_predictions(fitted + half_width, queries, self._y_is_vector_)
            return low, high

    def predict_gradient(self, X: Any, return_std: bool = False, *, variance: str = "auto") -> Any:
        """Return the slope of each local polynomial at its own row of X, in the data's units.

        The shape is (rows, features) or (rows, targets, features), and the type float64. At degree
        0, it is the slope of a local line on the same weights.

        Parameters
        ----------
        X : (rows, features)
        return_std : bool
            Return (slopes, standard errors). Those allow for noise but not bias, and are infinite
            for a slope that the nearby rows do not determine.
        variance : {"auto", "local", "constant"}
            As in `predict_interval`.
        """
        is_local = self._is_local(variance)
        queries = self._queries(X)
        with self._working(X):
            job = local_prediction.job_for(self._fit_, queries, self.backend, self._cache_)
            slopes = self._by_row(job.gradient(), queries)
            if not flag("return_std", return_std):
                return slopes
            predictor, Q = job.predictor, job.points
            uncertainty = self._uncertainty(predictor)
            deviations = uncertainty.deviations(Q, is_local)
            return slopes, self._by_row(uncertainty.slopes(Q) * deviations, queries)

    def _is_local(self, variance: str) -> bool:
        """Whether `variance` asks for the noise to be estimated near each query."""
        one_of("variance", variance, ("auto", "local", "constant"))
        return (self._default_variance if is_auto(variance) else variance) == "local"

    def _uncertainty(self, predictor: Predictor) -> Uncertainty:
        cached = self._cache_.get("uncertainty")
        if cached is None or cached.predictor is not predictor:
            cached = self._cache_["uncertainty"] = Uncertainty(predictor)
        return cached

    def _by_row(self, values: Array, queries: ArrayRows) -> Array:
        """Turn (terms, targets, queries) into (queries, [targets,] terms), where X lives."""
        values = device_of(values).xp.permute_dims(values, (2, 1, 0))
        values = to_device(values[:, 0, :] if self._y_is_vector_ else values, queries.input_device)
        return with_nan(values, queries.incomplete)

    def local_coefficients(self, X: Any) -> Array:
        """Return the polynomial that is fitted at each row of X.

        It is a polynomial in the features themselves, not in their offsets from that row.

        The shape is (rows, terms) or (rows, targets, terms), and the type float64. The terms are
        the intercept if there is one, the features, and at degree 2 x0², x0·x1, ..., x1², ...
        """
        queries = self._queries(X)
        with self._working(X):
            predictor, Q = self._prepare(queries)
            return self._by_row(predictor.coefficients(Q), queries)
