"""The leave-one-out error of a smoother, without refitting.

Leaving a row out turns its residual e into e / (1 - leverage), as in the PRESS statistic (Allen,
1974). A row is *isolated* if its leverage is so near 1 that this loses its digits. Only such rows
are fitted again, without themselves.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from ..._backend import Array, fetch, ops
from ..._backend.arrays import TINY, ratio
from ..._backend.random import sample_indices
from .. import dispatch
from ..moments import tiled
from ..moments.gauss_transform import transform
from ..outputs import Outputs
from ..problem import LocalProblem, TooCostly
from ..smoother import Smoother
from ..trend import Trend

SCORED_ROWS = 32, 5000  # the least and the most that are scored; the budget decides between them
SCORING_BUDGET = 1e10  # multiply-adds for one bandwidth
ISOLATED = 1e-4  # a row is isolated if 1 - leverage is smaller
ISOLATED_WITH_PENALTY = 1e-7  # such systems are well conditioned, so more digits may cancel
MAX_ISOLATED_SHARE = 0.25  # with more isolated rows, the bandwidth is too narrow to smooth


class _Sample(NamedTuple):
    """Distinct rows that are scored. Each array has them along its last axis."""

    X: Array
    Y: Array
    w: Array
    share: Array  # of the weight at this x that is left out at one time
    variance: Array  # of y among the rows at this x
    # If there is a global line, leaving the row out changes its slopes by the product of these.
    trend_direction: Array = None
    trend_residual: Array = None


class _Outcome(NamedTuple):
    """What the fits at one bandwidth show."""

    total: float  # Σ w·error² over the rows that are not isolated; NaN if a fit is missing
    n_isolated: int
    interpolates: bool  # whether every fit rests on the rows at its own x alone


def sample_size(problem: LocalProblem) -> int:
    """Return how many distinct rows are scored."""
    if dispatch.is_linear_time(problem):
        return min(problem.n_rows, problem.device.tuning.scored_rows)
    return min(problem.n_rows, dispatch.affordable_fits(problem, SCORING_BUDGET, *SCORED_ROWS))


class LeaveOneOutScorer:
    """The leave-one-out error on a fixed sample of rows, at multiples of a smoother's bandwidths.

    Y and w are those of the unmerged rows. If Y holds the residuals of a `trend`, each row is left
    out of that too. `share` is as in `Folds`.
    """

    def __init__(
        self, smoother: Smoother, Y: Array, w: Array, share: Array, trend: Trend | None
    ) -> None:
        self.problem = problem = replace(smoother.problem, shortfall=trend is not None)
        self.smoother, self.trend = smoother, trend
        self.xp = xp = problem.device.xp
        self.unit = float(smoother.host_y_unit.max())  # of the errors, for all targets
        self.y_units = (smoother.y_unit / self.unit)[:, :, None]
        self.y_range = (xp.max(problem.Y, axis=1) - xp.min(problem.Y, axis=1))[:, None, None]
        self.isolated = ISOLATED_WITH_PENALTY if problem.penalty else ISOLATED

        size = sample_size(problem)
        rows = sample_indices(problem.device, problem.n_rows, size)
        variance = self._variance_at_ties(Y, w)
        arrays = problem.geometry.X, problem.Y, problem.w, share, variance
        self.sample = _Sample(*(xp.take(A, rows, axis=-1) for A in arrays))
        if trend is not None:
            self.sample = self._with_trend(self.sample, trend)
        within_ties, self.weight = map(float, fetch(problem.w @ variance, xp.sum(self.sample.w)))
        self.within_ties = within_ties / problem.total_weight  # the error that no fit can remove
        self.is_too_narrow = False  # whether no multiple below the last one scored can do better

        # Tiles can take several bandwidths in each launch. The linear-time methods cannot.
        is_linear_time = dispatch.is_linear_time(problem) and transform.is_large(problem, size)
        is_tiled = not is_linear_time and tiled.applies(problem, size)
        self.at_once = problem.device.tuning.bandwidths_at_once if is_tiled else 1
        self._fitted_ahead: dict[float, tuple[Outputs, _Outcome]] = {}

    def _variance_at_ties(self, Y: Array, w: Array) -> Array:
        """Return y's variance at each distinct x, in `unit`, averaged over the targets."""
        smoother, problem, rows = self.smoother, self.problem, self.smoother.rows
        if rows.counts is None:
            return problem.device.zeros(problem.n_rows)
        scatter = (Y - rows.expand(problem.Y * smoother.y_unit + smoother.y_shift)) / self.unit
        squares = w / smoother.w_unit * self.xp.mean(scatter * scatter, axis=0)
        return rows.sum(squares) / (problem.w + TINY)

    def _with_trend(self, sample: _Sample, trend: Trend) -> _Sample:
        """Add how each row's absence changes the line's slopes: (X'WX)⁻¹·x·w·e / (1 - leverage)."""
        problem, U = self.problem, trend.whiten(sample.X - trend.centre)
        w = sample.share * sample.w * self.smoother.w_unit
        leverage = w * (ops.sum_of_products(U, U) + int(trend.intercept) / trend.total_weight)
        mean = problem.Y @ problem.w / problem.total_weight
        residual = sample.Y - mean[:, None] if trend.intercept else sample.Y
        direction = U * ratio(w, 1 - leverage - self.isolated**2)
        return sample._replace(trend_direction=direction, trend_residual=residual)

    def at(self, multiple: float) -> LocalProblem:
        """Return the problem at this multiple of the bandwidths."""
        return replace(self.problem, geometry=self.smoother.widened(multiple).problem.geometry)

    def look_ahead(self, multiples: list[float]) -> None:
        """Fit at the multiples that may be scored next, if the device takes several together."""
        multiples = multiples[: self.at_once]
        if len(multiples) > 1 and multiples[0] not in self._fitted_ahead:
            found = tiled.at_bandwidths(self.problem, self.sample.X, multiples)
            sets = found.in_sets(len(multiples))
            for i, outcome in enumerate(self._outcomes(sets)):
                own = Outputs(sets.layout, sets.packed[:, i, :])
                self._fitted_ahead[multiples[i]] = own, outcome

    def __call__(self, multiple: float, hopeless: float) -> float:
        """Return the mean squared error in `unit`, less `within_ties`.

        It is infinite if the multiple is too narrow to use. An error that is sure to exceed
        `hopeless` may be returned as infinite too, which saves refitting the isolated rows.
        """
        problem = self.at(multiple)
        problem = replace(problem, max_elimination=problem.device.tuning.max_elimination)
        try:
            return self._total(problem, multiple, hopeless * self.weight) / self.weight
        except TooCostly:
            self.is_too_narrow = True
            return math.inf

    def _total(self, problem: LocalProblem, multiple: float, hopeless: float) -> float:
        """Return Σ w·error² over the sample."""
        found, outcome = self._fit_sample(problem, multiple)
        has_many_isolated = outcome.n_isolated > MAX_ISOLATED_SHARE * self.sample.w.shape[0]
        self.is_too_narrow = has_many_isolated or outcome.interpolates
        if not outcome.n_isolated:
            return outcome.total
        if has_many_isolated or outcome.total > hopeless:
            return math.inf
        return outcome.total + self._total_of_isolated(problem, found)

    def _fit_sample(self, problem: LocalProblem, multiple: float) -> tuple[Outputs, _Outcome]:
        """Fit at the sample's rows, or finish what `look_ahead` has begun."""
        if multiple in self._fitted_ahead:
            found, outcome = self._fitted_ahead.pop(multiple)
            if not math.isnan(outcome.total):
                return found, outcome
            found = dispatch.answer(problem, self.sample.X, stages=dispatch.FALLBACK, out=found)
        else:
            found = dispatch.answer(problem, self.sample.X)
        return found, self._outcomes(found.in_sets(1))[0]

    def _total_of_isolated(self, problem: LocalProblem, found: Outputs) -> float:
        """Refit each isolated row without itself, and return Σ w·error² over those rows."""
        xp, sample = self.xp, self.sample
        leverage = sample.w * found.influence
        rows = xp.nonzero(1 - sample.share * leverage < self.isolated)[0]
        isolated = _Sample(*(A if A is None else xp.take(A, rows, axis=-1) for A in sample))
        without = replace(problem, leave_out=True)
        refitted = dispatch.answer(without, isolated.X, stages=dispatch.FALLBACK)
        errors, _ = self._errors(isolated, refitted.in_sets(1))
        return float(self._totals(errors, isolated.w)[0])

    def _errors(self, sample: _Sample, found: Outputs) -> tuple[Array, Array]:
        """Return y less its fit, had the global line not seen the row: (targets, bandwidths, rows).

        Also return the multiple of the row's residual from that line which this adds.
        """
        errors = sample.Y[:, None, :] - found.fitted
        if self.trend is None:
            return errors, 0.0
        xp, (d, n_bandwidths, n) = self.xp, found.shortfall.shape
        steps = self.trend.whiten(xp.reshape(found.shortfall, (d, -1)))
        steps = xp.reshape(steps, (steps.shape[0], n_bandwidths, n))
        trend_effect = ops.sum_of_products(steps, sample.trend_direction[:, None, :])
        return errors + trend_effect * sample.trend_residual[:, None, :], trend_effect

    def _outcomes(self, found: Outputs) -> list[_Outcome]:
        """Return each bandwidth's outcome from outputs (..., bandwidths, rows), with one wait."""
        xp, sample = self.xp, self.sample
        leverage = sample.w * found.influence
        from_others = 1 - sample.share * leverage  # the share of the fit that the other rows give
        is_isolated = from_others < self.isolated
        errors, trend_effect = self._errors(sample, found)
        errors = xp.where(is_isolated, 0.0, errors / from_others)
        # Where tied rows leave one at a time, their scatter about their mean is inflated too.
        inflation = xp.where(sample.share < 1, ((1 + trend_effect) / from_others) ** 2 - 1, 0.0)
        columns = fetch(
            self._totals(errors, sample.w) + (inflation * sample.variance) @ sample.w,
            xp.count_nonzero(is_isolated, axis=1),
            xp.all(leverage > 1 - ISOLATED, axis=1),
        )
        return list(map(_Outcome, *(column.tolist() for column in columns)))

    def _totals(self, errors: Array, w: Array) -> Array:
        """Return Σ w·error² for each bandwidth, averaged over the targets.

        No error counts for more than y's range, or one outlying x would decide the search.
        """
        xp = self.xp
        errors = xp.minimum(xp.abs(errors), self.y_range) * self.y_units
        return xp.mean(errors * errors, axis=0) @ w
