"""The loss on held-out rows: from their Gram matrix where that is cheap and accurate."""

from ..._backend import HOST, Array, fetch, move, ops
from ..._data import Rows
from ..problem import LeastSquaresProblem
from ..statistics import block_rss, measure_columns, measure_gram
from .objective import Coefficients, passes_before_hessian

MIN_LOSS_SHARE = 1e-6  # of the sums that cancel in it: a smaller loss keeps under nine digits


class ValidationLoss:
    """The validation rows of a descent. A first pass measures them, and rejects bad values."""

    def __init__(self, rows: Rows) -> None:
        is_small = rows.n_features <= rows.device.tuning.upfront_hessian_features
        measure = measure_gram if is_small else measure_columns
        self.measured = measure(LeastSquaresProblem.of(rows, fit_intercept=True), 0.0)
        self.passes_left = passes_before_hessian(rows)  # until their Gram matrix is formed

    def loss(self, model: Coefficients) -> float:
        """Half the mean squared error, summed over the targets. It holds no penalty."""
        if self.passes_left <= 0:
            self.measured = measure_gram(self.measured.problem, 0.0, self.measured)
        problem, V = self.measured.problem, self._in_terms(model)
        squares = None if self.measured.XtX is None else self._from_gram(V)
        if squares is None:
            self.passes_left -= 1
            with problem.rows.preparing_for(None):
                (squares,) = fetch(*problem.reduce(block_rss, V))
        if (units := problem.preprocessor.units) is not None:
            squares = squares * fetch(units.y)[0] ** 2
        return float(squares.sum()) / (2 * self.measured.weight)

    def _in_terms(self, model: Coefficients) -> Array:
        """The model as coefficients of these rows' own shifted terms."""
        problem = self.measured.problem
        V, preprocessor = move(model, problem.device).theta(1), problem.preprocessor
        if preprocessor.units is not None:
            units = problem.term_units()
            V = V * (units.x[:, None] / units.y)
        V[0, :] += preprocessor.shift @ V[1:, :] - preprocessor.y_shift
        return V

    def _from_gram(self, V: Array) -> Array | None:
        """|y - XV|² on the host, or None if too much of it cancels."""
        measured = self.measured
        squares = measured.yty + ops.column_dots(V, measured.XtX @ V - 2 * measured.Xty)
        squares, size = fetch(squares, measured.yty + (measured.squares**0.5 @ abs(V)) ** 2)
        return squares if HOST.xp.all(squares >= MIN_LOSS_SHARE * size) else None
