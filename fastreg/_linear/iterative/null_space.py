"""The null space of X, known only through products with X, and the least-norm slopes within it.

Conjugate gradients on Hx = Hu find the part of u that X can see. The rest, Πu = u - H⁺Hu, is u's
projection on the null space. So each projection costs a solve, and no basis is ever stored.

A probe is a random vector u. Its projection Πu is zero if X has full rank, and almost surely not
otherwise, so one solve tests the rank.
"""

import itertools
import math

from ..._backend import HOST, Array, fetch, move, ops, to_device, to_host
from ..._backend.arrays import ratio
from ..equation import NormalEquation
from ..gradient_descent import Cost
from .conjugate_gradients import conjugate_gradients
from .descent import Descent
from .methods import Settings
from .objective import Objective

PROBE_SEED = 0x9E3779B9  # not one that data is likely to have been drawn with
NEGLIGIBLE = 1e-4  # a probe's part along a given direction is shorter only once in 10,000 times
PROJECTION = Settings("cg", tol=1e-7)
MAX_PROJECTION_ERROR = 1e-5  # a projection that rounding stops at a larger error is of no use
REFINEMENTS = 3  # projections of the probe; each gains seven digits or more
UNIT_GAP = 30  # where columns' units differ by more, a pass tests if the null space splits there
NORM_TOL = 1e-8  # of the move to the least norm, relative to θ
MAX_NORM_STEPS = 300  # each takes two projections
MAX_IDLE_STEPS = 3  # in a row that hardly move θ; they end the search for the least norm
MEMBER_SHARE = 1e-8  # of a null vector's largest entry: a column with more is always collinear


class UnresolvedError(Exception):
    """Iteration cannot tell the null space from directions that matter, or not in its budget."""


def random_probe(J: Objective) -> Array:
    """A standard normal vector from a fixed seed, with zeros at the constant columns."""
    v = J.device.normal((J.b.shape[0], 1), seed=PROBE_SEED)
    return v * J.xp.sign(J.scaling.factor)


def is_negligible(probe_left: Array) -> bool:
    return bool(_lengths(probe_left)[0] < NEGLIGIBLE)


def _lengths(V: Array) -> Array:
    """Each column's length, on the host."""
    return HOST.xp.sqrt(to_host(ops.column_dots(V, V)))


class NullSpace:
    """The null space of J's rows, to be found in at most `passes` passes.

    A penalty hides it, so the projections have an objective of their own, without one. If a descent
    on J has solved for the probe, `probe_left` is the probe less that solution, and
    `least_curvature` is the least along its steps.
    """

    def __init__(
        self,
        J: Objective,
        passes: float,
        probe_left: Array = None,
        least_curvature: float = math.inf,
    ) -> None:
        self.J = Objective(NormalEquation(J.measured, 0.0)) if J.equation.alpha else J
        self.passes = passes  # that are left
        self.least_curvature = self.J.expected_curvature
        if probe_left is None or self.J is not J:
            probe_left = random_probe(self.J)
        else:
            self.least_curvature = least_curvature
        self.rescale = ratio(J.scaling.factor, self.J.scaling.factor)  # from J's θ to self.J's
        self.vector = self._refined(probe_left)  # a random one in the null space; None at full rank

    def project(self, U: Array, error: Array = None) -> Array:
        """ΠU, with about this error in each column, if one is given."""
        scale = _lengths(U) if error is None else error / PROJECTION.tol
        if not scale.any():
            return U
        descent = Descent(self.J, PROJECTION, self.J.times_H(U), scale)
        stopping, max_steps = descent.stopping, min(self.passes, PROJECTION.max_steps)
        stopping.least_curvature = self.least_curvature

        def is_over(descent: Descent) -> bool:
            is_futile = stopping.rounding_floor > MAX_PROJECTION_ERROR * stopping.least_curvature
            return stopping.is_met or descent.n_steps >= max_steps or is_futile

        descent.run(is_over)
        self.passes = self.passes - descent.n_steps - 1
        self.least_curvature = stopping.least_curvature
        if self.passes < 0 or not descent.errors[-1] <= MAX_PROJECTION_ERROR:
            raise UnresolvedError
        return U - descent.theta

    def _refined(self, u: Array) -> Array:
        """Project u until it is a null vector, or return None if it vanishes.

        If neither happens, columns are nearly but not exactly collinear.
        """
        error = None
        for _ in range(REFINEMENTS):
            u = self.project(u, error)
            if is_negligible(u):
                return None
            if self._is_null(u)[0]:
                return u
            error = HOST.xp.minimum(10 * self._noise(u), PROJECTION.tol * _lengths(u))
        raise UnresolvedError

    def _noise(self, U: Array) -> Array:
        """How much of the scaled features' product with each column may be rounding."""
        noise = self.J.measured.noise @ abs(self.J.term_coefficients(U))
        return to_host(noise) / math.sqrt(self.J.measured.weight)

    def _is_null(self, U: Array) -> Array:
        """Whether the features' product with each column is rounding. It takes a pass."""
        squares = to_host(self.J.equation.products(self.J.term_coefficients(U)).PtP).diagonal()
        return squares <= 2 * self.J.measured.weight * self._noise(U) ** 2

    def least_norm(self, theta: Array) -> Array:
        """The θ with the same fitted values whose slopes, in the data's units, are shortest.

        It minimises θ'Mθ, for the diagonal M of squared units, by conjugate gradients within the
        null space. There the matrix is ΠMΠ, and ΠM⁻¹Π preconditions it.
        """
        u, M = self._metric()
        theta = theta * self.rescale
        # Minimise along the known null vector first. If the null space is a line, that is all.
        theta = theta - u * ((M * u).T @ theta / ((M * u).T @ u))
        tolerances, device = NORM_TOL * _lengths(theta), self.J.device

        def unless_small(V: Array, step: Array) -> Array:
            """V, with zeros in the columns whose step is within the tolerance."""
            return V * to_device((_lengths(step) > tolerances).astype(float), device)

        def precondition(gradient: Array) -> Array:
            # The gradient gathers the errors of all projections, which M⁻¹ would magnify.
            gradient = self.project(unless_small(gradient, ratio(gradient, M)))
            step = ratio(gradient, M)
            step = self.project(unless_small(step, step))
            return unless_small(step, step)

        norm = Cost(times_H=lambda p: self.project(M * p), b=0.0)
        steps = conjugate_gradients(norm, theta, norm.times_H(theta), precondition)
        n_idle = 0  # the preconditioner may overrate the error, so steps that stay small end it too
        for moved, _ in itertools.islice(steps, MAX_NORM_STEPS):
            change = _lengths(moved - theta)
            theta = moved
            n_idle = n_idle + 1 if (change <= tolerances / 10).all() else 0
            if n_idle == MAX_IDLE_STEPS or not change.any():
                return ratio(theta, self.rescale)
        raise UnresolvedError

    def _metric(self) -> tuple[Array, Array]:
        """The null vector and M, both zero in columns that take no part in the null space.

        Otherwise the rounding in such a column would decide, if its unit is small.
        """
        xp, device, units = HOST.xp, self.J.device, self.J.problem.term_units().features
        u, factor, units = fetch(self.vector, self.J.scaling.factor, units)
        takes_part = abs(u) > min(self._noise(self.vector)[0], MEMBER_SHARE * abs(u).max())
        unit = xp.where(takes_part, factor * (units.min() / units), 0.0)
        # Rounding would also decide among collinear columns of very different units. But where the
        # null space splits at a gap between units, each side has its own least norm. The gap can
        # then be closed without changing the answer.
        ranked = xp.sort(unit[takes_part])
        is_gap = ranked[1:] > UNIT_GAP * ranked[:-1]
        below, above = ranked[:-1][is_gap], ranked[1:][is_gap]
        if below.size:
            splits_here = self._is_null(to_device(u * (takes_part & (unit <= below)), device))
            gaps = xp.where(splits_here & (unit <= below), above / below, 1.0)
            unit = unit * gaps.prod(axis=1, keepdims=True)
        return move((u * takes_part, (unit / unit.max()) ** 2), device)

    def part_of_gradient(self, theta: Array, gradient: Array) -> Array:
        """The part of the gradient at θ that lies along the null space.

        Rounded input has one, which descent would follow to huge slopes. If that explains y, the
        columns only seemed collinear.
        """
        J, k = self.J, theta.shape[1]
        along = self.project(self.project(ratio(gradient, self.rescale)))
        fit = J.term_coefficients(theta * self.rescale, add_y_mean=True)
        V = J.xp.concat([J.term_coefficients(along), -fit], axis=1)
        found, diagonal = J.equation.products(V, k), J.xp.linalg.diagonal
        explained = ratio(diagonal(found.PtP[:, k:]) ** 2, diagonal(found.PtP[:, :k]))
        dimensions = math.ceil(_lengths(self.vector)[0] ** 2)  # |Πu|² estimates the trace of Π
        if J.explains_y(to_host(explained), to_host(found.squares), dimensions):
            raise UnresolvedError
        return along * self.rescale
