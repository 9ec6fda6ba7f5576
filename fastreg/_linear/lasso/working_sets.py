"""Many features: solve on those that matter most, check all, and repeat until the gap is small.

A working set holds the active features, and those with the largest violations (Johnson and
Guestrin, 2015). A small one is solved exactly on its Gram matrix, and a large one by FISTA.
"""

import itertools
import math
from typing import NamedTuple

from ..._backend import HOST, Array, fetch, ops, progress, to_device
from .. import auto
from . import exact
from .objective import LassoObjective
from .proximal_gradient import fista

MIN_SET_SHARE = 0.02  # of min(rows, features): smaller sets take more rounds, each a pass over X
GROWTH = 4  # a set may hold this many times the active features
MAX_COPIED_SHARE = 0.25  # of dense features: for a larger set, FISTA runs on all of X, uncopied
SET_GRAM_BUDGET = 40  # a set's Gram matrix is formed if it costs no more than this many steps
ILL_CONDITIONED_SHARE = 0.25  # with this many features for each row, FISTA converges slowly
TIGHTENING = 0.03  # a set that may still lack features is solved to this share of the whole gap
SPARE_ROUNDS = 8  # exact solves that may follow once the gap is small enough
MIN_STEPS_PER_CHECK = 3  # the gap costs as much work on vectors as a step does


class Solution(NamedTuple):
    theta: Array
    gap: Array  # for each target, on the host
    n_steps: int


class _Round(NamedTuple):
    """The outcome of solving on one working set."""

    theta: Array
    n_steps: int
    is_exact: bool = False


def solve(J: LassoObjective, theta: Array, goal: Array, max_steps: int) -> Solution:
    """Go on from θ until each target's duality gap is below its goal, or the steps run out."""
    n_steps, spare_rounds = 0, SPARE_ROUNDS
    was_exact = False  # whether θ is the exact minimum on the last working set
    with progress.counting(None, "working set") as advance:
        while True:
            is_zero = not n_steps and not J.problem.device.xp.any(theta != 0)
            gradient = -J.b if is_zero else J.gradient(theta)
            gap, priority = _check_all_features(J, theta, gradient)
            if HOST.xp.all(gap <= goal):
                # After an exact solve, or from the last fit of a path, the exact answer is so near
                # that it is worth another round.
                is_near = was_exact or not n_steps
                if not (is_near and spare_rounds and _any_inactive_violation(priority)):
                    return Solution(theta, gap, n_steps)
                spare_rounds -= 1
            if n_steps >= max_steps:
                return Solution(theta, gap, n_steps)

            chosen, is_complete = _choose_set(J, priority)
            steps_left = max_steps - n_steps
            if _is_too_large_to_copy(J, len(chosen)):
                found: _Round | None = _descend(J, theta, gradient, goal, steps_left)
            else:
                aim = goal / 2 if is_complete else HOST.xp.maximum(goal / 2, TIGHTENING * gap)
                found = _solve_on_set(J, chosen, theta, gradient, aim, steps_left, was_exact)
            if found is None:  # rounding is all that is left of the gap
                return Solution(theta, HOST.xp.minimum(gap, goal), n_steps)
            theta, was_exact = found.theta, found.is_exact
            n_steps += found.n_steps
            advance()


def _check_all_features(J: LassoObjective, theta: Array, gradient: Array) -> tuple[Array, ...]:
    """Each target's gap, and each feature's priority: infinite if active, else its violation."""
    xp = J.problem.device.xp
    is_active = xp.any(theta != 0, axis=1)
    priority = xp.where(is_active, math.inf, xp.max(J.violations(theta, gradient), axis=1))
    return fetch(J.gap(theta, gradient), priority)


def _any_inactive_violation(priority: Array) -> bool:
    return bool(HOST.xp.any((priority > 0) & (priority < math.inf)))


def _choose_set(J: LassoObjective, priority: Array) -> tuple[Array, bool]:
    """The sorted indices of the next working set, and whether it holds every violation."""
    xp = HOST.xp
    size = max(
        J.problem.device.tuning.first_working_set,
        int(MIN_SET_SHARE * min(J.n_rows, len(priority))),
        GROWTH * xp.count_nonzero(xp.isinf(priority)),
    )
    wanted = xp.flatnonzero(priority > 0)
    if wanted.size <= size:
        return wanted, True
    return xp.sort(xp.argpartition(-priority, size)[:size]), False


def _is_slow_for_fista(J: LassoObjective, size: int) -> bool:
    """Whether a set of this size is likely ill-conditioned, yet small enough to solve exactly."""
    return ILL_CONDITIONED_SHARE * J.n_rows <= size <= J.problem.device.tuning.max_exact_working_set


def _is_too_large_to_copy(J: LassoObjective, size: int) -> bool:
    if J.problem.rows.is_sparse or _is_slow_for_fista(J, size):
        return False
    return size > max(J.problem.device.tuning.first_working_set, MAX_COPIED_SHARE * J.b.shape[0])


def suits_exact(part: LassoObjective) -> bool:
    """Whether a working set is better solved on its Gram matrix than by FISTA."""
    size = part.b.shape[0]
    return _is_slow_for_fista(part, size) or auto.suits_gram(part.problem, SET_GRAM_BUDGET)


def _solve_on_set(
    J: LassoObjective,
    chosen: Array,
    theta: Array,
    gradient: Array,
    goal: Array,
    max_steps: int,
    was_exact: bool,
) -> _Round | None:
    """Minimise over the chosen features. None if θ was exact, and no feature becomes active."""
    xp, chosen = J.problem.device.xp, to_device(chosen, J.problem.device)
    part = J.on_features(chosen)
    start, gradient = (xp.take(A, chosen, axis=0) for A in (theta, gradient))
    if suits_exact(part):
        found = _Round(exact.solve(part, start)[0], n_steps=1, is_exact=True)
        if was_exact and not xp.any((found.theta != 0) & (start == 0)):
            return None
    else:
        found = _descend(part, start, gradient, goal, max_steps)
    return found._replace(theta=ops.scatter_(xp.zeros_like(theta.T), chosen, found.theta.T).T)


def _descend(
    J: LassoObjective, theta: Array, gradient: Array, goal: Array, max_steps: int
) -> _Round:
    """Take steps of FISTA until the gap is below the goal."""
    per_check = max(MIN_STEPS_PER_CHECK, J.problem.rows.device.tuning.steps_per_check)
    steps, n_steps = fista(J.gradient, theta, gradient, J.l1, J.penalty.positive), 0
    with J.problem.rows.preparing_for(None):
        while n_steps < max_steps:
            count = min(per_check, max_steps - n_steps)
            *_, (theta, gradient) = itertools.islice(steps, count)
            n_steps += count
            if HOST.xp.all(fetch(J.gap(theta, gradient))[0] <= goal):
                break
    return _Round(theta, n_steps)
