"""Moments under a polynomial kernel, as combinations of prefix sums of powers of x.

For a query at t with the radius h, the kernel on each side of it is a polynomial Σ c_j·z**j in the
row's coordinate z. So Σ kernel · w · z**a = Σ c_j · (Σ w·z**(a + j)), and each inner sum is the
difference of two prefix sums. Here z, t and h are scaled so that |z| ≤ 1 within a run.
"""

import functools
import math

from ..._backend import HOST, Array, fetch, ops
from ..._backend.arrays import spans
from ..problem import LocalProblem
from .runs import padded_length

PIECES_AT_ONCE = 4  # the prefix sums of this many pieces of rows are held together


@functools.cache
def _shift_table(polynomial: tuple[float, ...], side: int) -> list[list[float]]:
    """Row j, times the powers of t, is the coefficient of v**j in polynomial(side · (v + t))."""
    n = len(polynomial)
    signed = [c * side**i for i, c in enumerate(polynomial)] + [0.0] * n
    return [[signed[j + e] * math.comb(j + e, j) for e in range(n)] for j in range(n)]


def squared_kernel(polynomial: tuple[float, ...]) -> tuple[float, ...]:
    """Return the coefficients of the polynomial's square."""
    return tuple(HOST.xp.convolve(polynomial, polynomial).tolist())


def from_edge(polynomial: tuple[float, ...]) -> tuple[float, ...]:
    """Rewrite a kernel as a polynomial in 1 - u, in which nothing cancels near the edge."""
    return tuple(
        (-1) ** j * sum(c * math.comb(i, j) for i, c in enumerate(polynomial))
        for j in range(len(polynomial))
    )


class PowerSums:
    """Prefix sums of weights · z**j over each run's rows, which give the moments under one kernel.

    `weights` is (sets, runs, rows), where the sets are w and w·y, say. z is (runs, rows). A long
    run comes alone, and keeps only the sums at the start of each `piece` of rows. The sums within
    a piece are then computed when they are needed.
    """

    def __init__(
        self, problem: LocalProblem, kernel: tuple[float, ...], weights: Array, z: Array, piece: int
    ) -> None:
        self.device = device = problem.device
        self.weights, self.z, self.piece = weights, z, piece
        self.n_terms, self.n_moments = problem.polynomial.n_terms, problem.polynomial.n_moments
        self.kernel_size = len(kernel)
        self.n_powers = self.kernel_size + self.n_moments - 1
        self.tables = [device.floats(_shift_table(kernel, side)) for side in (-1, 1)]

        length = z.shape[1]
        self.all_sums = self._prefix_sums(0, length) if length <= PIECES_AT_ONCE * piece else None
        if self.all_sums is None:
            self.before_piece = [device.zeros((self.n_powers, weights.shape[0]))]
            for rows in spans(length, piece):
                powers = ops.powers(device.xp.ones_like(z[0, rows]), z[0, rows], self.n_powers)
                self.before_piece.append(self.before_piece[-1] + powers @ weights[:, 0, rows].T)

    def _prefix_sums(self, start: int, stop: int) -> Array:
        """Return the sums from `start` to each row up to `stop`: (j, sets, runs · padded rows)."""
        n, (n_sets, n_runs, _) = stop - start, self.weights.shape
        padded = self.device.zeros((1 + n_sets, n_runs, padded_length(n)))
        padded[0, :, 1 : n + 1] = self.z[:, start:stop]
        padded[1:, :, 1 : n + 1] = self.weights[:, :, start:stop]
        sums = ops.running_sums_(ops.powers(padded[1:, ...], padded[0, ...], self.n_powers))
        return self.device.xp.reshape(sums, (self.n_powers, n_sets, -1))

    def _on_each_side(self, cuts: Array) -> list[Array]:
        """Return the sums from the first cut to the second, and from the second to the third."""
        xp = self.device.xp
        if self.all_sums is not None:
            at_cut = [xp.take(self.all_sums, cuts[i, :], axis=2) for i in range(3)]
            return [at_cut[1] - at_cut[0], at_cut[2] - at_cut[1]]
        at_cut, before = [], []
        lows, highs = fetch(xp.min(cuts, axis=1), xp.max(cuts, axis=1))
        for i in range(3):
            piece = min(int(lows[i]), self.z.shape[1] - 1) // self.piece
            start = piece * self.piece
            sums = self._prefix_sums(start, int(highs[i]))
            at_cut.append(xp.take(sums, cuts[i, :] - start, axis=2))
            before.append(self.before_piece[piece][:, :, None])
        sides = [at_cut[1] - at_cut[0], at_cut[2] - at_cut[1]]
        for i, sums in enumerate(sides):
            sums += before[i + 1] - before[i]
        return sides

    def moments(self, t: Array, h: Array, cuts: Array) -> Array:
        """Return Σ kernel · weights · z**a, shape (a, sets, queries), for queries at t."""
        xp, size = self.device.xp, self.kernel_size
        ones, total = xp.ones_like(t), 0.0
        shifts, scales = ops.powers(ones, -t / h, size), ops.powers(ones, 1 / h, size)
        for table, sums in zip(self.tables, self._on_each_side(cuts), strict=True):
            c = ((table @ shifts) * scales)[:, None, :]
            moments = [
                ops.sum_of_products(sums[a : a + size, ...], c) for a in range(self.n_moments)
            ]
            total = total + xp.stack(moments)
        return total

    def totals(self, ends: Array) -> Array:
        """Return the first set's sums over all of each run's rows: (j, runs)."""
        if self.all_sums is None:
            return self.before_piece[-1][:, :1]
        return self.device.xp.take(self.all_sums[:, 0, :], ends, axis=1)

    def error(self, ends: Array) -> Array:
        """Estimate the error of X'WX's diagonal in EPS, (terms, runs), for queries near z = 0.

        A prefix sum's rounding is in proportion to its run's total, however small the window.
        """
        return self.kernel_size / 2 * self.totals(ends)[: self.n_moments : 2, :]

    def coefficient_bounds(self, t: Array, h: Array) -> Array:
        """Bound each |c_j| by the sum of its parts' magnitudes: (j, queries)."""
        xp, ones = self.device.xp, self.device.xp.ones_like(t)
        shifts = ops.powers(ones, xp.abs(t) / h, self.kernel_size)
        scales = ops.powers(ones, 1 / h, self.kernel_size)
        return (xp.abs(self.tables[0]) @ shifts) * scales

    def error_at(self, totals: Array, t: Array, h: Array) -> Array:
        """Bound the same error as `error` for queries at any t, given their runs' `totals`."""
        xp, c = self.device.xp, self.coefficient_bounds(t, h)
        # Σ w·|z|**j for an odd j is at most the geometric mean of its neighbours, and |z| ≤ 1.
        even = xp.abs(totals[::2, :])
        odd = xp.sqrt(even * xp.concat([even[1:, :], even[-1:, :]]))
        absolute = xp.reshape(xp.stack([even, odd], axis=1), (-1, totals.shape[1]))
        parts = (absolute[2 * a : 2 * a + self.kernel_size, :] for a in range(self.n_terms))
        return xp.stack([xp.sum(part * c, axis=0) for part in parts])
