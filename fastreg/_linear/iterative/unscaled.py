"""The cost J(θ) for `scale=False`: in the data's units, with the intercept as θ's first entry."""

import math

from ..._backend import HOST, Array, fetch, move
from ..equation import NormalEquation
from ..statistics import SAFE_SQUARES
from .objective import Coefficients, Objective


class UnscaledObjective(Objective):
    """H is [1, X]'[1, X] / m, and nothing is projected out of it or of θ.

    The intercept is measured from the preprocessor's shift of y, which is near y's mean. That
    changes no step, and keeps the loss from cancelling.
    """

    def __init__(self, equation: NormalEquation) -> None:
        super().__init__(equation)
        measured, first = self.measured, self.problem.n_intercept
        shift = self.problem.preprocessor.shift
        units = self.problem.term_units().features
        offset = shift if self.problem.preprocessor.subtract else self.xp.zeros_like(shift)
        self.scaling = self.scaling._replace(factor=units, offset=offset, has_ones=bool(first))
        self.b = self._from_shifted(measured.Xty) / measured.weight
        self.at_zero = measured.yty / (2 * measured.weight)
        self.penalty_curvature = None
        self.expected_curvature = self._least_feature_curvature()

    def _least_feature_curvature(self) -> float:
        """The least curvature along one slope, while the intercept makes up for its mean."""
        problem = self.problem
        mean, spread, varies = self.spreads
        units, weight = self.scaling.factor[:, 0], self.measured.weight
        variance = (spread + problem.penalty(self.equation.alpha)) / weight * units * units
        variance, mean, varies = fetch(
            variance, (mean + problem.preprocessor.shift) * units, varies
        )
        if not HOST.xp.all(variance + mean * mean < SAFE_SQUARES):
            raise ValueError(
                "X is too large for steps in its own units. Use scale=True, or rescale X."
            )
        return float((variance / (1 + mean * mean))[varies].min(initial=math.inf))

    def _from_shifted(self, XtP: Array) -> Array:
        """[1, X]'P, from the products of the shifted terms."""
        if not self.problem.n_intercept:
            return XtP * self.scaling.factor
        products = XtP[1:, :] + self.problem.preprocessor.shift[:, None] * XtP[0, :]
        return self.xp.concat([XtP[:1, :], products * self.scaling.factor])

    def store_hessian(self) -> None:
        _, null = self._factorize()
        H = self._from_shifted(self._from_shifted(self.equation.matrix).T) / self.measured.weight
        (eigenvalues,) = fetch(self.xp.linalg.eigvalsh(H))
        nullity = 0 if self.equation.alpha else min(null.shape[1], H.shape[0] - 1)
        self.H = H
        self.least_eigenvalue = float(eigenvalues[nullity])
        self.largest_curvature = float(eigenvalues[-1])

    def model(self, theta: Array) -> Coefficients:
        first, y_shift = self.problem.n_intercept, self.problem.preprocessor.y_shift
        intercept = theta[0, :] + y_shift if first else self.xp.zeros_like(y_shift)
        slopes = theta[first:, :] * self.scaling.factor
        return Coefficients(*self.problem.in_data_units(slopes, intercept))

    def start_at(self, start: Coefficients | None) -> Array:
        problem, y_units = self.problem, self.problem.term_units().y
        theta = self.xp.zeros_like(self.b)
        if start is not None:
            theta = move(start, self.device).theta(problem.n_intercept) / y_units
        if problem.n_intercept:
            theta[0, :] -= problem.preprocessor.y_shift
        return theta
