"""Ridge for many alphas without a Gram matrix: (H + αR)θ = b, on one subspace for them all.

H and b are those of the unpenalised cost in scaled features, where the penalty is a diagonal R. On
the span of V, the best θ is V·c, where (V'HV + α·V'RV)·c = V'b (a Galerkin projection). That takes
no pass over the rows. If its residual is too large, conjugate gradients correct θ with the diagonal
scaling that suits this α, and the correction joins V. So each alpha's steps serve all the others.
"""

from collections.abc import Sequence

from .._backend import HOST, Array, fetch, ops, progress, to_device
from .._backend.arrays import ratio
from .equation import NormalEquation
from .iterative.objective import Objective
from .statistics import Measurements

MAX_STEPS = 1000  # for one alpha
MIN_UNEXPLAINED = 1e-10  # of J(0): without this floor, an exact fit could meet no tolerance
RANK_TOL = 1e-13  # directions of V with a smaller share of the curvature are rounding


class _Subspace:
    """A subspace for each target. V and HV are (targets, vectors, features)."""

    def __init__(self, J: Objective, R: Array, capacity: int) -> None:
        self.J, self.R = J, R
        self.size = 0  # the vectors so far
        d, k = J.b.shape
        self.V, self.HV = (J.device.zeros((k, capacity, d)) for _ in range(2))
        self.VHV, self.VRV = (HOST.zeros((k, capacity, capacity)) for _ in range(2))
        self.Vb = HOST.zeros((k, capacity, 1))

    def add(self, v: Array, Hv: Array) -> None:
        """Append a vector, and its row and column in each projected matrix."""
        m = self.size
        self.V[:, m, :], self.HV[:, m, :] = v.T, Hv.T
        self.size += 1
        V = self.V[:, : m + 1, :]
        VHv, VRv, self.Vb[:, m, 0] = fetch(
            V @ Hv.T[:, :, None], V @ (self.R * v).T[:, :, None], ops.column_dots(v, self.J.b)
        )
        for matrix, column in ((self.VHV, VHv), (self.VRV, VRv)):
            matrix[:, m, : m + 1] = matrix[:, : m + 1, m] = column[:, :, 0]

    def coordinates(self, alpha: float) -> Array:
        """The c of this alpha, (targets, 1, vectors), on the host."""
        xp, m = HOST.xp, self.size
        A = self.VHV[:, :m, :m] + alpha * self.VRV[:, :m, :m]
        scale = ratio(1.0, xp.sqrt(abs(xp.linalg.diagonal(A))))[:, :, None]
        inverse = xp.linalg.pinv(A * scale * scale.mT, RANK_TOL, hermitian=True)
        return (scale * (inverse @ (scale * self.Vb[:, :m]))).mT

    def best(self, alpha: float) -> tuple[Array, Array]:
        """The best θ within the subspace, and Hθ."""
        c = to_device(self.coordinates(alpha), self.J.device)
        theta, H_theta = ((c @ M[:, : self.size, :])[:, 0, :].T for M in (self.V, self.HV))
        return theta, H_theta


def _extend(space: _Subspace, alpha: float, preconditioner: Array, tol: float) -> bool:
    """Extend the subspace until it holds this alpha's solution. Return whether it does.

    The new vector v solves (H + αR)v = r by preconditioned conjugate gradients, where r is the
    residual of the best θ so far.
    """
    J, xp, ridge = space.J, space.J.xp, alpha * space.R
    v = Hv = p = xp.zeros_like(J.b)
    theta, H_theta = space.best(alpha) if space.size else (v, Hv)
    r = J.b - H_theta - ridge * theta
    explained = ops.column_dots(theta, J.b + r)  # 2 (J(0) - J(θ)), with the penalty
    previous_rz, n_steps = J.device.zeros(v.shape[1]), 0
    while True:
        z = preconditioner * r
        rz = ops.column_dots(r, z)
        # The error r'z is relative to what the fit explains of y, or leaves if that is less.
        unexplained = xp.maximum(2 * J.at_zero - explained, MIN_UNEXPLAINED * J.at_zero)
        is_done = rz <= tol**2 * xp.abs(xp.minimum(explained, unexplained))
        converged = bool(xp.all(is_done))
        if converged or n_steps == MAX_STEPS:
            break
        p = z + ratio(rz, previous_rz) * p
        Hp = J.times_H(p)
        Ap = Hp + ridge * p
        step = xp.where(is_done, 0.0, ratio(rz, ops.column_dots(p, Ap)))
        v, Hv, r = v + step * p, Hv + step * Hp, r - step * Ap
        explained = explained + step * rz
        previous_rz = rz
        n_steps += 1
    if n_steps:
        space.add(v, Hv)
    return converged


def path(measured: Measurements, alphas: Sequence[float], tol: float) -> tuple[Array, bool]:
    """The slopes (alphas, features, targets) on the host, and whether all met the tolerance."""
    problem = measured.problem
    unit = max(alphas) or 1.0  # R is the penalty of this alpha
    J = Objective(NormalEquation(measured, 0.0))
    factor = J.scaling.factor
    R = (problem.penalty(unit) * factor[:, 0] ** 2 / measured.weight)[:, None]
    space = _Subspace(J, R, len(alphas))
    converged = True
    with problem.rows.preparing_for(None), progress.counting(len(alphas), "alpha") as advance:
        for alpha in sorted(alphas, reverse=True):
            own_factor = Objective(NormalEquation(measured, alpha)).scaling.factor
            converged &= _extend(space, alpha / unit, ratio(own_factor, factor) ** 2, tol)
            advance()
    if not space.size:
        return HOST.zeros((len(alphas), *J.b.shape)), converged
    C = HOST.xp.concat([space.coordinates(alpha / unit) for alpha in alphas], axis=1)
    thetas, factor, units = fetch(
        to_device(C, J.device) @ space.V[:, : space.size, :], factor, problem.term_units()
    )
    slopes = thetas.transpose(1, 2, 0)
    slopes *= factor * (units.y / units.features)
    return slopes, converged
