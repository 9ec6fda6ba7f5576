"""Ridge's slopes for many alphas, from one singular value decomposition.

    X = U diag(s) V',    z = U'y,    slopes = V (z · s / (s² + alpha))

X and y are weighted and centred. Below, r is X's rank, a counts the alphas and k the targets.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .._backend import HOST, Array, device_of, namespace, ops
from . import dual
from .accuracy.rank_revealing import factorize
from .dual_equation import DualEquation
from .factor import Factor, minimum_norm
from .problem import LeastSquaresProblem

GRID_SIZE = 50  # alphas in an automatic grid
MAX_EXPONENT = 307  # of 10, within the range of float64
GRID_MARGINS = 1e-8, 1e3  # times the least and the greatest s²: from almost no shrinkage to total
PLAIN_SVD_RANGE = 1e4  # singular values that differ by more need the slower Jacobi method


@dataclass(frozen=True)
class Spectrum:
    """The singular values in the data's units, y's components, and the penalties to try."""

    s: Array  # (r,)
    z: Array  # (r, k)
    alphas: Array

    def shrinkage(self) -> Array:
        """g = alpha / (s² + alpha), (r, a): the share of each component that each alpha removes."""
        return 1 / (1 + (self.s[:, None] / namespace(self.s).sqrt(self.alphas)) ** 2)

    def shrunk_z(self) -> Array:
        """(1 - g) · z, (r, a · k), with the targets running fastest."""
        xp, (r, k) = namespace(self.s), self.z.shape
        share = 1 / (1 + (xp.sqrt(self.alphas) / self.s[:, None]) ** 2)
        return xp.reshape(share[:, :, None] * self.z[:, None, :], (r, self.alphas.shape[0] * k))


class Decomposition(NamedTuple):
    spectrum: Spectrum
    slopes: Array  # (features, a · k), for X in the data's units and y in the problem's
    factor: Factor
    vectors: Array  # tall: the rotation of the factor's basis into [ones, U]; wide: U, made square
    to_slopes: Array = None  # tall: the slopes that give each column of U


def grid(
    s: Array, alphas: Sequence[float] | None, margins: tuple[float, float] = GRID_MARGINS
) -> Array:
    """The given alphas, or else a geometric grid that reaches beyond all s² by the margins."""
    device = device_of(s)
    if alphas is not None:
        return device.floats(alphas)
    ends = (float(device.xp.min(s)), float(device.xp.max(s))) if s.shape[0] else (1.0, 1.0)
    low, high = (
        min(max(2 * math.log10(end) + math.log10(margin), -MAX_EXPONENT), MAX_EXPONENT)
        for end, margin in zip(ends, margins, strict=True)
    )
    return device.floats(HOST.xp.logspace(low, high, GRID_SIZE))


def of_tall(
    problem: LeastSquaresProblem, factor: Factor, alphas: Sequence[float] | None
) -> Decomposition:
    """Decompose tall data, from the factor of its Gram matrix without a penalty."""
    rotation, s, to_slopes = _components(problem, factor)
    z = rotation[:, problem.n_intercept :].T @ (factor.root @ factor.coef)
    spectrum = Spectrum(s, z, grid(s, alphas))
    return Decomposition(spectrum, to_slopes @ spectrum.shrunk_z(), factor, rotation, to_slopes)


def _components(problem: LeastSquaresProblem, factor: Factor) -> tuple[Array, Array, Array]:
    """The rotation of the factor's basis into [ones, U]; s; and the slopes that give each of U.

    It decomposes the inverse factor, which is accurate row by row whatever the columns' units.
    """
    xp, first = problem.device.xp, problem.n_intercept
    units = problem.term_units()
    Q = problem.device.eye(factor.basis.shape[1])
    if first:
        Q = xp.linalg.qr(factor.root[:, :1], mode="complete")[0]
    B = minimum_norm(factor.basis, factor.null, first, units.x)[first:, :] @ Q[:, first:]
    B = B / units.features
    if not B.shape[1]:
        return Q, problem.device.zeros(0), B
    V, inverse_s, Wt = xp.linalg.svd(B, full_matrices=False)
    if inverse_s[0] > PLAIN_SVD_RANGE * inverse_s[-1]:
        V, inverse_s, Wt = ops.jacobi_svd(B)
    rotation = xp.concat([Q[:, :first], Q[:, first:] @ Wt.T], axis=1)
    return rotation, units.root_w / inverse_s, V * inverse_s


def of_wide(B: DualEquation, alphas: Sequence[float] | None) -> Decomposition:
    """Decompose wide data through the dual form, where U is small."""
    units = B.problem.term_units()
    factor = factorize(B, dual.MAX_DUAL_INFLATION)
    U, s, to_rows = _singular_vectors(B, factor)
    U_range = U[:, : s.shape[0]]  # the columns within X's range
    data_s = s * units.x[-1] * units.root_w
    spectrum = Spectrum(data_s, U_range.T @ B.y, grid(data_s, alphas))
    slopes = _wide_slopes(B, to_rows, U_range, s, spectrum.shrunk_z())
    return Decomposition(spectrum, slopes / units.x[-1], factor, U)


def _singular_vectors(B: DualEquation, factor: Factor) -> tuple[Array, Array, Array]:
    """B's U and s, and the dual coefficients U / s² that fit U.

    They come from the SVD of the factor, or from the faster eigh of BB' if that loses no digits.
    """
    xp, root = B.xp, factor.root
    if B.dominant is None and root.shape[0] == root.shape[1]:
        squares, U = xp.linalg.eigh(B.matrix)
        if squares[-1] < PLAIN_SVD_RANGE * squares[0]:
            return U, xp.sqrt(squares), U / squares
    if B.dominant is None:
        U, s, Wt = xp.linalg.svd(root.T)
    else:
        U, s, Wt = ops.jacobi_svd(root.T)
        U = xp.concat([U, xp.linalg.qr(U, mode="complete")[0][:, U.shape[1] :]], axis=1)
    return U, s, factor.basis @ Wt.T / s


def _wide_slopes(B: DualEquation, to_rows: Array, U: Array, s: Array, shrunk_z: Array) -> Array:
    """The slopes that fit U @ shrunk_z, where B' @ to_rows fits U."""
    slopes = B.transposed_times(to_rows @ shrunk_z)
    if s.shape[0] and B.xp.max(s) > PLAIN_SVD_RANGE * B.xp.min(s):  # one step of refinement
        slopes = slopes + B.transposed_times(to_rows @ (shrunk_z - U.T @ B.times(slopes)))
    return slopes
