"""Choose a bandwidth by leave-one-out error, which the hat diagonal gives without refitting.

Tied rows have been merged, so they are left out together.
"""

import math
from dataclasses import dataclass, replace

from ...backend import Array, namespace, progress
from ..arrays import TINY, column_norms
from . import engine
from .engine import Smoother
from .problem import Problem, TooCostly

SCORED_ROWS = 32, 5000  # the range of the sample that is scored, as the budget allows
SCORED_ROWS_LINEAR_TIME = 20_000
SCORING_BUDGET = 1e10  # multiply-adds for one bandwidth
WIDEST = 8.0  # in deviations, times √features: a fit this wide is as good as global
ISOLATED = 1e-4  # a row with less of its fit from the others is refitted without itself
MAX_ISOLATED_SHARE = 0.25  # narrower bandwidths only interpolate
GIVE_UP = 1.3  # narrowing stops once the score is this many times the best
MAX_ELIMINATION = 1e8  # multiply-adds for one row; a bandwidth that needs more is too slow to use
HALVINGS, REFINEMENTS = 48, 3


@dataclass(frozen=True)
class Search:
    """The multiples of the scale that were tried, in rising order, their scores, and the best."""

    multiples: Array
    scores: Array
    best: float


def deviations(X: Array, w: Array) -> Array:
    """Each feature's weighted standard deviation, or 1 for a constant one: shape (features, 1)."""
    xp, from_first = namespace(X), X - X[:, :1]
    share = w / xp.max(w)
    share = share / xp.sum(share)
    centred = from_first - (from_first @ share)[:, None]
    spread = column_norms((centred * xp.sqrt(share)).T)[:, None]
    return xp.where(spread > 0, spread, 1.0)


class _Scorer:
    """The leave-one-out error of a fixed sample of the distinct rows."""

    def __init__(self, smoother: Smoother) -> None:
        problem, self.smoother = smoother.problem, smoother
        place, n = problem.place, problem.n_rows
        self.xp = xp = place.xp
        size = int(SCORING_BUDGET / (n * (60 + problem.polynomial.n_moments)))
        size = min(max(size, SCORED_ROWS[0]), SCORED_ROWS[1])
        size = min(n, SCORED_ROWS_LINEAR_TIME if engine.is_linear_time(problem) else size)
        rows = (2 * place.arange(size) + 1) * n // (2 * size)
        self.Q, self.Y = (xp.take(A, rows, axis=1) for A in (problem.geometry.X, problem.Y))
        self.w = xp.take(problem.w, rows)
        self.unit = float(xp.max(smoother.y_unit))

    def __call__(self, scale: Array) -> float:
        """The mean squared error in `unit`, or infinity for a scale that is too narrow to use."""
        problem = replace(self.smoother.rescaled(scale), max_elimination=MAX_ELIMINATION)
        try:
            return self._score(problem)
        except TooCostly:
            return math.inf

    def _score(self, problem: Problem) -> float:
        xp, k = self.xp, self.Y.shape[0]
        values = engine.answer(problem, self.Q)
        rest = 1 - self.w * values[k, :]
        alone = rest < ISOLATED
        if (n_alone := int(xp.count_nonzero(alone))) > MAX_ISOLATED_SHARE * alone.shape[0]:
            return math.inf
        errors = xp.where(alone, 0.0, (self.Y - values[:k, :]) / rest)
        total = self._total(errors, self.w)
        if n_alone:
            rows = xp.nonzero(alone)[0]
            Q, Y = (xp.take(A, rows, axis=1) for A in (self.Q, self.Y))
            refitted = engine.answer(replace(problem, leave_out=True), Q)[:k, :]
            total += self._total(Y - refitted, self.w[alone])
        return total / float(xp.sum(self.w))

    def _total(self, errors: Array, w: Array) -> float:
        errors = errors * (self.smoother.y_unit / self.unit)
        return float(self.xp.mean((errors * errors) @ w))


def search(smoother: Smoother, Y: Array, w: Array) -> Search:
    """Find the best multiple of the smoother's scale. Y and w are those of the unmerged rows."""
    scale, score, place = smoother.window.scale, _Scorer(smoother), smoother.problem.place
    widest = WIDEST * math.sqrt(scale.shape[0])
    widest *= 2 if smoother.window.kernel.is_compact else 1
    scores: dict[float, float] = {}  # by the number of halvings

    def best() -> float:
        """The widest of the bandwidths whose scores tie, to rounding, with the least."""
        least = min(scores.values())
        return min(h for h, value in scores.items() if value <= least * (1 + 1e-9) + 1e-22)

    with progress.counting(None, "bandwidth") as advance:

        def attempt(halvings: float) -> float:
            if halvings >= 0 and halvings not in scores:
                scores[halvings] = score(scale * (widest / 2**halvings))
                advance()
            return scores.get(halvings, math.inf)

        for halvings in range(HALVINGS):
            value = attempt(halvings)
            if value == math.inf or value > GIVE_UP * min(scores.values()) or value < 1e-22:
                break
        for refinement in range(1, 1 + REFINEMENTS * (min(scores.values()) < math.inf)):
            middle = best()
            if attempt(middle + 0.5**refinement) >= scores[middle]:
                attempt(middle - 0.5**refinement)

    tried = sorted((h for h in scores if scores[h] < math.inf or h == 0), reverse=True)
    within = _within_ties(smoother, Y, w)
    curve = place.floats([scores[h] for h in tried]) * score.unit * score.unit + within
    return Search(place.floats([widest / 2**h for h in tried]), curve, widest / 2 ** best())


def _within_ties(smoother: Smoother, Y: Array, w: Array) -> Array:
    """The part of the error that no bandwidth changes: y's scatter among tied rows."""
    rows, xp = smoother.rows, smoother.rows.place.xp
    if rows.counts is None:
        return 0.0
    scatter = Y - rows.spread(smoother.problem.Y * smoother.y_unit + smoother.y_shift)
    return xp.mean((scatter * scatter) @ (w / (xp.sum(w) + TINY)))
