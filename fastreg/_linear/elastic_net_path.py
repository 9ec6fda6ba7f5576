"""The elastic net's fits at falling penalties, each started from the one before.

With a Gram matrix, the whole path is exact. Without one, the path is followed for several penalties
on the Gram matrix of a working set, and one pass checks those fits against all the features.

Throughout, J is the objective with l1 = 1 and l2 = 0, and θ is in its scaled features.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from .._backend import HOST, Array, fetch, to_device
from .._backend.arrays import plus_diagonal, ratio
from .elastic_net import Stopping, preparing
from .lasso import active_set, working_sets
from .lasso.objective import LassoObjective, Penalty
from .statistics import Measurements, measure_gram

xp = HOST.xp

MAX_AHEAD = 16  # penalties on one working set; with more, its last fits would mostly lack features


class Path(NamedTuple):
    """The fits at all penalties, on the host and in the data's units."""

    slopes: Array  # (penalties, features, targets)
    intercepts: Array  # (penalties, targets)
    converged: bool


def largest_l1(measured: Measurements, positive: bool) -> float:
    """The least l1 at which every coefficient is zero."""
    J = LassoObjective.of(measured, Penalty(1.0, 0.0))
    xp = measured.problem.device.xp
    return float(xp.max(ratio(xp.maximum(J.b, 0.0) if positive else xp.abs(J.b), J.l1)))


def path(measured: Measurements, penalties: Sequence[Penalty], stopping: Stopping) -> Path:
    """The fits at the penalties, which come in falling order."""
    problem, first = measured.problem, measured.problem.n_intercept
    J = LassoObjective.of(measured, Penalty(1.0, 0.0, penalties[0].positive))
    with preparing(problem.rows):
        if measured.XtX is None:
            thetas, converged = _on_working_sets(J, measured, penalties, stopping)
        else:
            thetas, converged = _on_gram(J, measured, penalties, HOST.zeros(J.b.shape)), True
    scaling, y_mean, preprocessor, units = fetch(
        J.scaling, measured.y_totals / measured.weight, problem.preprocessor, problem.term_units()
    )
    slopes = thetas * scaling.factor
    x_mean = preprocessor.shift + scaling.mean
    intercepts = first * (preprocessor.y_shift + y_mean - x_mean @ slopes)
    return Path(slopes * (units.y / units.features), intercepts * units.y, converged)


def _unit_l2(J: LassoObjective) -> Array:
    """What an l2 penalty of 1 adds to H's diagonal: (features, 1)."""
    return (J.scaling.factor / J.problem.term_units().features) ** 2


def _on_gram(
    J: LassoObjective, measured: Measurements, penalties: Sequence[Penalty], start: Array
) -> Array:
    """The exact θ, (penalties, features, targets) on the host."""
    H, positive = J.hessian(measured), J.penalty.positive
    b, l1, l2 = fetch(J.b, J.l1, _unit_l2(J)[:, 0])

    def for_target(b: Array, l1: Array, theta: Array) -> Array:
        if not any(penalty.l2 for penalty in penalties):
            quadratic = active_set.Quadratic(H, b, positive, J.n_rows)
            return active_set.path(quadratic, l1, HOST.floats([p.l1 for p in penalties]), theta).T
        thetas = []
        for penalty in penalties:
            scale = xp.sqrt(1 + penalty.l2 * l2)  # it keeps the diagonal at 1
            ridged = plus_diagonal(H, penalty.l2 * l2) / (scale[:, None] * scale)
            quadratic = active_set.Quadratic(ridged, b / scale, positive)
            theta = active_set.solve(quadratic, penalty.l1 * l1 / scale, theta * scale) / scale
            thetas.append(theta)
        return xp.stack(thetas)

    return xp.stack([for_target(*each) for each in zip(b.T, l1.T, start.T, strict=True)], axis=2)


def _on_working_sets(
    J: LassoObjective, measured: Measurements, penalties: Sequence[Penalty], stopping: Stopping
) -> tuple[Array, bool]:
    """θ as from `_on_gram`, and whether every duality gap met the tolerance."""
    b, l1, at_zero = fetch(J.b, J.l1, J.at_zero)
    goal = stopping.largest_gap(at_zero)
    thetas, converged = [HOST.zeros(b.shape)], True
    gradient, n_ahead = -b, MAX_AHEAD
    while left := penalties[len(thetas) - 1 :]:
        ahead = [penalty for penalty in left[:n_ahead] if penalty.l1]
        # The l1 below which each feature would become active, if the gradient stayed as it is.
        entry_l1 = ratio(-gradient if J.penalty.positive else abs(gradient), l1).max(axis=1)
        found, gradient = _solve_several(J, ahead, thetas[-1], entry_l1, goal)
        if not found:
            theta, is_within_goal = _solve_one(J, measured, left[0], thetas[-1], goal, stopping)
            found = [theta]
            converged &= is_within_goal
        thetas += found
        gradient = -b if gradient is None else gradient
        n_ahead = min(2 * len(found), MAX_AHEAD)
    return xp.stack(thetas[1:]), converged


def _solve_several(
    J: LassoObjective, penalties: Sequence[Penalty], theta: Array, entry_l1: Array, goal: Array
) -> tuple[list[Array], Array | None]:
    """The fits at the first penalties that one working set solves, and a gradient for the next set.

    The set holds θ's active features and those of the largest `entry_l1`. If it is too large to
    solve exactly, there are no fits and no gradient.
    """
    device, (d, k) = J.problem.device, theta.shape
    is_active = (theta != 0).any(axis=1)
    size = int(is_active.sum()) + device.tuning.first_working_set
    if not penalties or size > device.tuning.max_exact_working_set:
        return [], None
    chosen = xp.sort(xp.argsort(-xp.where(is_active, xp.inf, entry_l1))[:size])
    part = J.on_features(to_device(chosen, device))
    if not working_sets.suits_exact(part):
        return [], None
    guesses = HOST.zeros((d, len(penalties), k))
    on_part = _on_gram(part, measure_gram(part.problem, 0.0), penalties, theta[chosen])
    guesses[chosen] = on_part.transpose(1, 0, 2)
    is_solved, gradients = _check_guesses(J, penalties, guesses, chosen, goal)
    count = int(xp.append(is_solved, False).argmin())
    return list(guesses.transpose(1, 0, 2)[:count]), gradients[:, min(count, len(penalties) - 1), :]


def _check_guesses(
    J: LassoObjective, penalties: Sequence[Penalty], guesses: Array, chosen: Array, goal: Array
) -> tuple[Array, Array]:
    """Whether each penalty's guess is the minimum over all features, and the gradients there.

    The guesses and gradients are (features, penalties, targets). Each pair of a penalty and a
    target is treated as a target of its own, so that one pass checks them all.
    """
    device, (d, n_penalties, k) = J.problem.device, guesses.shape
    l1 = device.floats(xp.repeat([penalty.l1 for penalty in penalties], k))
    l2 = device.floats(xp.repeat([penalty.l2 for penalty in penalties], k))
    b, unit_l1, at_zero = (device.xp.tile(A, (n_penalties,)) for A in (J.b, J.l1, J.at_zero))
    pairs = replace(J, b=b, l1=unit_l1 * l1, at_zero=at_zero)
    theta = to_device(guesses.reshape(d, -1), device)
    gradient = pairs.gradient(theta) + _unit_l2(J) * l2 * theta
    gradient, gap, violations = fetch(
        gradient, pairs.gap(theta, gradient), pairs.violations(theta, gradient)
    )
    violations[chosen] = 0.0  # these were solved exactly, so only rounding is left
    is_solved = (gap.reshape(-1, k) <= goal) & (violations.max(axis=0).reshape(-1, k) <= 0)
    return is_solved.all(axis=1), gradient.reshape(guesses.shape)


def _solve_one(
    J: LassoObjective,
    measured: Measurements,
    penalty: Penalty,
    start: Array,
    goal: Array,
    stopping: Stopping,
) -> tuple[Array, bool]:
    """θ at one penalty by `working_sets`, and whether its gap met the goal."""
    own = LassoObjective.of(measured, penalty)
    rescale = ratio(J.scaling.factor, own.scaling.factor)
    start = to_device(start, J.problem.device) * rescale
    theta, gap, _ = working_sets.solve(own, start, goal, stopping.max_iter)
    return fetch(ratio(theta, rescale))[0], bool((gap <= goal).all())
