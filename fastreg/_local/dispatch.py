"""The stages of a large local fit. Each answers the queries that it can, and passes on the rest."""

from collections.abc import Callable, Iterable
from functools import partial

from .._backend import Array
from .fallback import indicators, windows
from .moments import exponential, prefix_sums, tiled
from .moments.gauss_transform import transform
from .outputs import Outputs
from .polynomial import Polynomial
from .problem import LocalProblem

# A stage takes distinct queries (features, q), sorted by the first feature. It answers those that
# it can answer accurately, or returns None if it does not apply to the problem.
Stage = Callable[[LocalProblem, Array], Outputs | None]

STAGES: dict[str, Stage] = {  # in the order in which they are tried
    "Gauss transform": transform.stage,
    "prefix sums": prefix_sums.stage,
    "prefix sums in zones": partial(prefix_sums.stage, in_zones=True),
    "exponential scan": exponential.stage,
    "indicators": indicators.stage,
    "small windows": windows.small_stage,
    "tiles": tiled.stage,
    "windows": windows.stage,
}
FALLBACK = ("indicators", "windows")  # together they answer any query, and honour `leave_out`

MAX_TERMS = 1000  # 999 features at degree 1, or 43 at degree 2
WEIGHT_COST = 60  # a kernel weight takes about as long as this many multiply-adds


def answer(
    problem: LocalProblem,
    Q: Array,
    stages: Iterable[str] | None = None,
    out: Outputs | None = None,
) -> Outputs:
    """Return the outputs of distinct queries Q (features, q), sorted by the first feature.

    Each of `stages` (by default, all) gets the queries that are still unanswered. If some are
    answered already, pass their outputs as `out`.
    """
    xp, pending = problem.device.xp, None
    if out is not None:
        pending = out.unanswered()
        if not pending.shape[0]:
            return out
        Q = xp.take(Q, pending, axis=1)
    elif not Q.shape[1]:
        return problem.unanswered(0)
    for name in stages or STAGES:
        found = STAGES[name](problem, Q)
        if found is None:
            continue
        left = found.unanswered()
        if out is None:
            out = found
        else:
            out.put(pending, found)
        if not left.shape[0]:
            return out
        pending = left if pending is None else xp.take(pending, left)
        Q = xp.take(Q, left, axis=1)
    raise ValueError(
        "A query lies so many bandwidths from the rows that its distance overflows float64. "
        "Use a larger bandwidth, or one for each feature."
    )


def is_linear_time(problem: LocalProblem) -> bool:
    """Whether the cost can be expected to grow with rows plus queries, not with their product."""
    has_transform = transform.applies(problem) and problem.polynomial.n_features < 3
    return has_transform or prefix_sums.applies(problem) or exponential.applies(problem)


def fit_cost(polynomial: Polynomial) -> int:
    """Return the multiply-adds for one row in one query's window."""
    return WEIGHT_COST + polynomial.n_moments


def affordable_fits(problem: LocalProblem, budget: float, least: int, most: int) -> int:
    """Return how many fits over all rows take `budget` multiply-adds, within these limits."""
    return min(max(int(budget / (problem.n_rows * fit_cost(problem.polynomial))), least), most)


def require_few_terms(polynomial: Polynomial) -> None:
    if polynomial.n_terms > MAX_TERMS:
        raise ValueError(
            f"A local polynomial of degree {polynomial.degree} in {polynomial.n_features} features "
            f"has {polynomial.n_terms:,} terms, and every query would solve for them all; "
            f"the limit is {MAX_TERMS:,}. Lower the degree, use fewer features, or fit Ridge."
        )
