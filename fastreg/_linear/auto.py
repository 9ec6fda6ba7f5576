"""The table of solvers, and the choice that `solver="auto"` makes among them.

To add a solver, enter it in `SOLVERS`. CONTRIBUTING.md has an example.

"auto" solves directly, unless conjugate gradients (CG) should finish sooner. How many steps CG will
need is unknown beforehand. So it gets the time that a direct solve would take, and gives up as soon
as its rate of convergence shows that this will not be enough.
"""

import math
from collections.abc import Callable
from functools import partial

from .._backend import HOST
from .._data import Rows
from . import direct, empty_columns
from .accuracy import mixed_precision
from .equation import NormalEquation
from .iterative import driver
from .iterative.descent import Descent
from .iterative.methods import Settings
from .iterative.objective import Objective
from .iterative.stopping import UNSEEN_CURVATURE
from .problem import LeastSquaresProblem
from .result import LinearFit
from .statistics import measure_columns

CG = Settings("cg", tol=1e-6)
CG_AIM = 1e-13  # where CG stands in for a direct solve, it goes on towards this error
# CG is not tried with a smaller budget. Even well-conditioned data takes most of these steps, and a
# direct solve has more digits.
FEWEST_STEPS = 20
MIN_TRIAL_STEPS = 4  # the rate of convergence is not judged on fewer steps
TRIALS_PER_BUDGET = 12  # nor before one such part of the budget is spent
MAX_BUDGETS = 2  # CG that seems close to its end may run on, up to this many budgets in all
MIXED_PRECISION_COST = 0.6  # of a Gram matrix in reduced precision, relative to float64
DENSIFIED_COST = 1.5  # of a Gram matrix of sparse blocks made dense, relative to dense data
DUAL_PASSES = 4  # the passes over X that the dual form takes, besides its Gram matrix


def _by_cg(problem: LeastSquaresProblem, alpha: float, for_inference: bool) -> LinearFit:
    return driver.result(driver.descend(problem, alpha, CG, aim=CG_AIM))


def _by_quickest(problem: LeastSquaresProblem, alpha: float, for_inference: bool) -> LinearFit:
    rows, tuning = problem.rows, problem.rows.device.tuning
    size = direct.gram_size(rows)
    if size <= tuning.always_direct_size:
        return direct.solve(problem, alpha, for_inference)
    if not direct.fits_in_memory(size, rows.device):
        return _by_cg(problem, alpha, for_inference)

    max_features = tuning.sparse_inference_features if rows.is_sparse else tuning.inference_features
    needs_factor = for_inference and rows.n_features <= max_features
    if needs_factor or (budget := steps_per_direct_solve(problem)) <= _fewest_steps(rows):
        return direct.solve(problem, alpha, for_inference)

    measured = measure_columns(problem, alpha)
    J = Objective(NormalEquation(measured, alpha))
    descent = driver.descend_matrix_free(
        J, CG, lambda state: _is_too_slow(state, budget), spare=budget
    )
    if descent.is_within_tolerance:
        return driver.result(descent)
    return direct.solve(problem, alpha, for_inference, known=measured)


# Each value of the `solver` parameter, with its function of (problem, alpha, for_inference).
SOLVERS: dict[str, Callable[[LeastSquaresProblem, float, bool], LinearFit]] = {
    "auto": _by_quickest,
    "normal": partial(direct.solve, solver="normal"),
    "qr": partial(direct.solve, solver="qr"),
    "cg": _by_cg,
}


def solve(
    rows: Rows, alpha: float, fit_intercept: bool, solver: str, for_inference: bool
) -> LinearFit:
    """Minimise the ridge objective. `for_inference` asks for a factor that `summary` can use."""
    if solver not in SOLVERS:
        raise ValueError(f"solver={solver!r} is unknown. Use one of {tuple(SOLVERS)}.")

    def solve_rows(rows: Rows) -> LinearFit:
        problem = LeastSquaresProblem.of(rows, fit_intercept)
        return SOLVERS[solver](problem, alpha, for_inference)

    with rows.preparing_for(direct.gram_size(rows)):
        return empty_columns.solve_without(rows, solve_rows)


def steps_per_direct_solve(problem: LeastSquaresProblem) -> float:
    """Estimate how many steps of CG take as long as a direct solve, on the rows' device."""
    rows, cost = problem.rows, problem.rows.device.tuning
    size, entries = direct.gram_size(rows), rows.n_entries
    other_side = rows.n_rows * rows.n_features / size
    gram = cost.gram_product * other_side * size**2
    if mixed_precision.may_be_faster(problem, for_inference=False):
        gram *= MIXED_PRECISION_COST
    if rows.is_sparse:
        gram = min(DENSIFIED_COST * gram, cost.sparse_gram_product * entries**2 / other_side)
        step = cost.sparse_step + cost.sparse_pass_entry * entries
    else:
        step = cost.dense_step + cost.dense_pass_entry * entries
    step += cost.step_feature * rows.n_features
    passes = DUAL_PASSES if direct.is_wide(rows) else 1
    return passes + (gram + cost.factor_cube * size**3 + cost.factor_square * size**2) / step


def suits_gram(problem: LeastSquaresProblem, steps: float) -> bool:
    """Whether X'X fits in memory, and solving with it takes no longer than `steps` steps of CG."""
    rows, d = problem.rows, problem.rows.n_features
    if d <= rows.device.tuning.always_direct_size:
        return True
    is_possible = not direct.is_wide(rows) and direct.fits_in_memory(d, HOST)
    return is_possible and steps_per_direct_solve(problem) <= steps


def suits_direct(problem: LeastSquaresProblem, steps: float) -> bool:
    """Whether a direct solve, by X'X or in the dual form, fits in memory and in `steps` steps."""
    size, device = direct.gram_size(problem.rows), problem.rows.device
    if size <= device.tuning.always_direct_size:
        return True
    return direct.fits_in_memory(size, device) and steps_per_direct_solve(problem) <= steps


def _fewest_steps(rows: Rows) -> float:
    """Estimate the steps that CG needs at best.

    Even on independent dense columns, a step multiplies the error by √(shorter side / longer side).
    """
    if rows.is_sparse:
        return FEWEST_STEPS
    log_gain = abs(math.log(rows.n_rows / rows.n_features)) / 2 + 1e-3  # not zero if X is square
    return max(FEWEST_STEPS, -math.log(CG.tol * UNSEEN_CURVATURE) / log_gain)


def _is_too_slow(state: Descent, budget: float) -> bool:
    """Whether the steps still needed, at the recent rate, would cost more than a direct solve."""
    taken = state.n_steps
    if taken < max(MIN_TRIAL_STEPS, budget / TRIALS_PER_BUDGET):
        return False
    halfway_error, error = min(state.errors[1 : taken // 2 + 1]), min(state.errors[1:])
    if not error < halfway_error:
        return True
    rate = math.log(halfway_error / error) / (taken - taken // 2)
    return math.log(error / CG.tol) / rate > budget or taken > MAX_BUDGETS * budget
