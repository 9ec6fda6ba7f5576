"""Least-norm fits of singular windows, for the price of a few normal equations.

The directions that no row spans do not depend on the weights, so they are found without them. If
the weighted equation resolves all the others, its pseudo-inverse is refined on the rows, and the
free directions are then chosen to make the slopes shortest. Arrays hold b windows first.
"""

from dataclasses import dataclass

from ...backend import Array, designs, namespace, place_of, tiles
from ..arrays import EPS, TINY

RESOLVED = 1e-11  # a scaled eigenvalue above this gains three digits or more from each refinement
REFINEMENTS = 4
FREE = 64 * EPS  # the rows' length along a free direction, in scaled terms
MIN_INDEPENDENCE = 1e-6  # of the free directions in bandwidths, as an eigenvalue of their Gram


class _Inverse:
    """The pseudo-inverse of Gram matrices, once they are scaled to a unit diagonal."""

    def __init__(self, G: Array) -> None:
        xp = namespace(G)
        diagonal = xp.linalg.diagonal(G)[:, :, None]
        self.unit = xp.where(diagonal > TINY, diagonal**-0.5, 0.0)
        scaled = G * self.unit * self.unit.mT
        values, self.vectors = xp.linalg.eigh(xp.where(xp.isfinite(scaled), scaled, 0.0))
        self.is_free = values < RESOLVED  # these come first
        self.n_free = xp.count_nonzero(self.is_free, axis=1)
        self.reciprocals = xp.where(self.is_free, 0.0, 1 / values)[:, :, None]

    def __matmul__(self, R: Array) -> Array:
        V = self.vectors
        return self.unit * (V @ (self.reciprocals * (V.mT @ (self.unit * R))))


@dataclass
class Projected:
    sound: Array  # (b,)
    row_weights: Array  # (b, m): each row's weight in the fit at the query
    beta: Array | None  # (b, terms, targets)


def _free_directions(design: designs.Dense, held: Array) -> tuple[Array, Array, Array]:
    """The directions (b, terms, r), padded with zeros; which are real; and if the rows agree."""
    xp, inverse = namespace(held), _Inverse(design.gram(held))
    r = max(1, int(xp.max(inverse.n_free)))
    largest = xp.max(inverse.unit, axis=1, keepdims=True)
    N = inverse.vectors[:, :, :r] * xp.where(inverse.unit > 0, inverse.unit, largest)
    N = xp.where(inverse.is_free[:, None, :r], N, 0.0)
    for _ in range(REFINEMENTS):
        N = N - inverse @ design.sums(design.at_rows(N) * held[:, :, None])
    along = design.at_rows(N) * held[:, :, None]
    agree = xp.all(xp.sum(along * along, axis=1) < FREE**2, axis=1)
    return N / largest, inverse.is_free[:, :r], agree


def fit(
    design: designs.Dense, w: Array, held: Array, at: Array, Y: Array | None, intercept: bool
) -> Projected:
    """Fit at the terms `at` (b, terms, 1). `held` is 1 for rows whose true weight is not zero.

    The coefficients are found if the targets Y (b, m, targets) are given.
    """
    place, inverse, w = place_of(w), _Inverse(design.gram(w)), w[:, :, None]
    xp = place.xp
    N, is_real, sound = _free_directions(design, held)
    slopes = xp.where(place.arange(N.shape[1])[:, None] >= int(intercept), N, 0.0)
    G = xp.where(is_real[:, :, None], slopes.mT @ slopes, place.eye(N.shape[2]))
    sound &= xp.linalg.eigvalsh(xp.where(xp.isfinite(G), G, 0.0))[:, 0] > MIN_INDEPENDENCE
    sound &= inverse.n_free == xp.count_nonzero(is_real, axis=1)

    at, row_weights = at - slopes @ tiles.solve_each(G, N.mT @ at), xp.zeros_like(w)
    for _ in range(1 + REFINEMENTS):
        row_weights = row_weights + w * design.at_rows(inverse @ (at - design.sums(row_weights)))
    if Y is None:
        return Projected(sound, row_weights[:, :, 0], None)
    beta = inverse @ design.sums(w * Y)
    for _ in range(REFINEMENTS):
        beta = beta + inverse @ design.sums(w * (Y - design.at_rows(beta)))
    return Projected(sound, row_weights[:, :, 0], beta - N @ tiles.solve_each(G, slopes.mT @ beta))
