"""The covariance of the coefficients, and the Wald test of a hypothesis C @ coefficients = values.

Each row of C is a contrast. With gaps g = C @ coefficients - values, the Wald statistic is
g' (C · covariance · C')⁻¹ g. The covariance is kept as factors, and the test never multiplies them
out.
"""

import math

from ..._backend import Array, device_of, namespace, ops
from ..._backend.arrays import EPS, column_norms, ratio
from ..qr_factor import QRFactor
from .sandwich import Sandwich
from .solved_fit import SolvedFit, is_outside_span

REDUNDANT = 64 * EPS  # times the rank: a unit contrast this near the others' span follows from them


class Covariance:
    """The covariance of the terms: the intercept, if there is one, and then the slopes.

    `loadings` (terms, rank) is the fit's basis for X as the user gave it, without the shift. The
    classical covariance is sigma² · loadings @ loadings.T, and a `sandwich` replaces it by a robust
    one. `identifiable` (terms,) tells which terms the data determines.

    This is not a dataclass, so `move` leaves its large factors in place when it moves a summary.
    """

    def __init__(
        self,
        model: SolvedFit,
        qr: QRFactor,
        loadings: Array,
        identifiable: Array,
        sandwich: Sandwich | None,
    ) -> None:
        self.model = model
        self.qr = qr
        self.loadings = loadings
        self.identifiable = identifiable
        self.sandwich = sandwich
        # The degrees of freedom of t, and of F's denominator.
        self.df = min(sandwich.n_clusters) - 1 if sandwich and sandwich.n_clusters else model.df

    def matrix(self) -> Array:
        """(targets, terms, terms). A term of unknown variance has NaN in its row and column."""
        xp, is_known = namespace(self.loadings), self.identifiable
        if self.sandwich is None:
            root = self.model.sigma[:, None, None] * self.loadings
            matrix = root @ xp.matrix_transpose(root)
        else:
            root = self.model.residual_norm[:, None, None] * self.loadings
            matrix = root @ self.sandwich.meat @ xp.matrix_transpose(root)
            matrix = (matrix + xp.matrix_transpose(matrix)) / 2
            directions = ratio(self.loadings.T, column_norms(self.loadings.T))
            is_known = is_known & self.sandwich.is_known(directions)
        return xp.where(is_known[:, None] & is_known, matrix, math.nan)

    def is_estimable(self, C: Array) -> Array:
        """Whether the data determines each row of C @ coefficients."""
        fit, xp = self.model, namespace(C)
        C = self._with_intercept(C)
        shifted = self._shifted(C)
        # The terms of shifted @ null have these sizes before they cancel, which sets its rounding.
        sizes = (xp.abs(C[:, 1:]) + xp.abs(C[:, :1] * fit.shift)) @ xp.abs(fit.null[1:, :])
        U = shifted @ fit.basis
        norms = column_norms(U.T)[:, None]
        unit = xp.where(norms > 0, norms, 1.0)  # dividing by it keeps the squares from overflowing
        along_null = shifted @ fit.null / unit
        return ~is_outside_span(fit, U / unit, along_null, fit.precision * sizes / unit)

    def wald(self, C: Array, values: Array) -> Array:
        """Each target's statistic for C @ coefficients = values, which are (contrasts, targets)."""
        fit, xp = self.model, namespace(C)
        C, values = self._shifted_hypothesis(self._with_intercept(C), values)
        gaps = C @ fit.coef - values
        L = (C @ fit.basis).T  # the gaps have the classical covariance sigma² · L'L
        rank, n_contrasts = L.shape
        norms = column_norms(L)
        Q, R = xp.linalg.qr(ratio(L, norms))
        if n_contrasts > rank or xp.min(xp.abs(xp.linalg.diagonal(R))) <= REDUNDANT * rank:
            raise ValueError(
                "Some of the contrasts are zero, or follow from the others. Leave those out."
            )
        z = ops.invert_upper(R).T @ (gaps / norms[:, None])
        if self.sandwich is None:
            return (column_norms(z) / fit.sigma) ** 2
        return self.sandwich.wald(Q, (z / fit.residual_norm).T)

    def _with_intercept(self, C: Array) -> Array:
        """C with a column for each of [1, X], whether or not the fit has an intercept.

        The reported intercept includes the effect of constant columns. So a contrast of the
        intercept also gets each constant column that it leaves out.
        """
        device = device_of(C)
        if not self.qr.n_intercept:
            return device.xp.concat([device.zeros((C.shape[0], 1)), C], axis=1)
        slopes = device.xp.where(C[:, 1:] == 0, C[:, :1] * self.model.origin, C[:, 1:])
        return device.xp.concat([C[:, :1], slopes], axis=1)

    def _shifted(self, C: Array) -> Array:
        """Turn contrasts of the coefficients of [1, X] into those of [1, X - shift]."""
        return namespace(C).concat([C[:, :1], C[:, 1:] - C[:, :1] * self.model.shift], axis=1)

    def _shifted_hypothesis(self, C: Array, values: Array) -> tuple[Array, Array]:
        """An equivalent C and values for the coefficients of y - y_shift on [1, X - shift].

        A large shift would dominate every contrast of the intercept, and make them nearly parallel.
        So a step of Gaussian elimination first leaves the intercept in a single contrast.
        """
        xp, (n_contrasts, p) = namespace(C), C.shape
        if not xp.any(C[:, 0] != 0):
            return C, values
        M = xp.take(xp.concat([C, values], axis=1), xp.argsort(-xp.abs(C[:, 0])), axis=0)
        pivot = M[:1, :] / M[0, 0]
        shifted_values = pivot[:, p:] - self.model.y_shift
        shifted = xp.concat([self._shifted(pivot[:, :p]), shifted_values], axis=1)
        if n_contrasts > 1:
            others = M[1:, :] - M[1:, :1] * pivot
            others = ratio(others, xp.max(xp.abs(others[:, :p]), axis=1, keepdims=True))
            # The shift may make the pivot row nearly parallel to the others, so project them out.
            slopes = others[:, :p]
            shares = shifted[:, :p] @ slopes.T @ xp.linalg.pinv(slopes @ slopes.T)
            shifted = xp.concat([shifted - shares @ others, others])
        return shifted[:, :p], shifted[:, p:]
