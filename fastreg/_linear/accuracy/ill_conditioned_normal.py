"""The normal equation of collinear or nearly collinear columns, where plain Cholesky fails."""

from dataclasses import replace

from ..._backend.arrays import EPS
from .. import qr
from ..equation import NormalEquation
from ..result import LinearFit
from .error_bounds import QR_LIKE_INFLATION, trusted_inflation
from .rank_revealing import factorize_in_rounds, find_hidden_null
from .refinement import refine_if_needed


def solve(equation: NormalEquation, for_inference: bool) -> LinearFit:
    """Solve by a rank-revealing factorisation. Collinear columns get the slopes of least norm."""
    factor = factorize_in_rounds(equation, trusted_inflation(equation.measured))
    if unpenalised := find_hidden_null(equation, factor, QR_LIKE_INFLATION):
        # The penalty is added once the collinear columns are gone.
        return replace(qr.solve(qr.from_cholesky(*unpenalised), equation.alpha), solver="normal")
    solution = refine_if_needed(equation, factor, EPS, exact_rss=for_inference)
    return solution.as_fit(equation, qr.from_cholesky(equation, solution.factor))
