"""`partial_fit`: an exact update of a QR factor if features are few, and else averaged SGD."""

import math
from dataclasses import replace

from ..._backend import move, ops
from ..._data.missing import NoWeightError
from .. import direct, qr, qr_update
from ..problem import LeastSquaresProblem
from ..qr_factor import QRFactor
from ..result import LinearFit
from ..statistics import measure_columns
from . import averaged_sgd
from .averaged_sgd import NewRows, as_fit
from .methods import Settings
from .sgd_state import SGDState


def add_batch(
    seen: SGDState | None,
    factor: QRFactor | None,
    problem: LeastSquaresProblem,
    alpha: float,
    settings: Settings,
) -> LinearFit:
    """The fit of the earlier rows and the problem's. `seen` sums up the earlier rows, and so does
    `factor` if it has been kept.

    An exact fit updates the SGD state too, so that any later call can go on by descent.
    """
    rows = problem.rows
    rate, size = settings.learning_rate, settings.batch_size
    holds_all_rows = seen is None or (factor is not None and factor.alpha <= alpha)
    is_cheap = rows.n_features <= rows.device.tuning.hessian_max_features
    is_cheap = is_cheap and direct.fits_in_memory(rows.n_features, rows.device, direct.QR_COPIES)
    is_exact = holds_all_rows and is_cheap and rate is None and size is None
    try:
        if is_exact:
            with rows.preparing_for(rows.n_features):
                return _exactly(seen, factor, problem, alpha)
        new = NewRows(seen, measure_columns(problem, alpha), alpha)
    except NoWeightError:
        if seen is None:
            raise
        fit = as_fit(move(seen, problem.device), problem.device.zeros(0))
        if not is_exact:
            return replace(fit, qr_factor=factor)
        exact = direct.add_batch(factor, problem, alpha)
        return replace(exact, losses=fit.losses, sgd_state=seen)
    return averaged_sgd.descend(new, rate, size, settings.seed)


def _exactly(
    seen: SGDState | None, factor: QRFactor | None, problem: LeastSquaresProblem, alpha: float
) -> LinearFit:
    """The exact fit of all rows. Its loss is J on the new rows, which their own factor gives."""
    known = qr.measure_batch(problem)
    measured = measure_columns(problem, alpha, known)
    batch = qr_update.factor_of_batch(problem, known)
    fit = qr.solve(qr_update.merge(factor, batch), alpha)
    state, xp = averaged_sgd.with_rows(seen, measured).ending_at(fit.coef), problem.device.xp
    errors = batch.residual_norms(fit.coef, fit.intercept) / math.sqrt(measured.total_weight)
    penalties = fit.coef * (math.sqrt(alpha) / math.sqrt(state.weight))
    loss = xp.sum(errors * errors + ops.column_dots(penalties, penalties), keepdims=True) / 2
    return replace(fit, losses=loss, sgd_state=state)
