"""The last stage, which answers every query: each gets its own nearest rows and its own origin.

A window grows until the rows outside it cannot matter. It is then solved by the first of `methods`
whose answer passes that method's check of its accuracy.
"""

import math

from ..._backend import Array, move
from ..._backend.arrays import spans
from ..outputs import Outputs
from ..problem import LocalProblem
from . import methods
from .weighting import Neighbourhoods

FIRST_SIZE = 32  # rows in a first window
MIN_WINDOWS = 8  # a search for nearest rows saves time only if the data fills this many windows
GROWTH = 4  # a window that is too small grows by this factor
SLOW_GROWTH = 2  # or by this one, if windows are expected to be small
LARGE_WINDOW = 1 << 22  # entries: larger ones go one at a time, or each thread would hold its own
SAMPLED_QUERIES = 16  # show whether the windows are small
MANY_QUERIES = 2048  # with fewer, that sample costs more than it can save


def stage(problem: LocalProblem, Q: Array, largest: int | None = None) -> Outputs:
    """Answer the queries whose windows hold up to `largest` rows: by default, all."""
    xp, n = problem.device.xp, problem.n_rows
    out = problem.unanswered(Q.shape[1])
    pending = problem.device.arange(Q.shape[1])
    m = _first_size(problem)
    while pending.shape[0]:
        m = n if 2 * m > n else m
        found = _answer_all(problem, xp.take(Q, pending, axis=1), m)
        out.put(pending, found)
        pending = pending[found.is_unanswered]
        if m == n or (largest and m >= largest):
            break
        m *= SLOW_GROWTH if largest else GROWTH
    return out


def small_stage(problem: LocalProblem, Q: Array) -> Outputs | None:
    """Answer the queries with small windows, if a sample shows that at least half have them."""
    n_queries, small = Q.shape[1], problem.device.tuning.small_window
    if not small or n_queries < MANY_QUERIES or problem.n_rows < MIN_WINDOWS * small:
        return None
    sample = Q[:, :: n_queries // SAMPLED_QUERIES]
    rows = problem.geometry.neighbour_search.nearest(problem.frame.scaled(sample), small)
    is_small = Neighbourhoods.of(problem, sample, rows).is_complete
    if 2 * int(problem.device.xp.count_nonzero(is_small)) < SAMPLED_QUERIES:
        return None
    return stage(problem, Q, small)


def _first_size(problem: LocalProblem) -> int:
    """Return the number of distinct rows to try first."""
    if problem.neighbours is None:
        return FIRST_SIZE if problem.n_rows > MIN_WINDOWS * FIRST_SIZE else problem.n_rows
    counts = problem.geometry.counts
    copies = 1.0 if counts is None else int(problem.device.xp.sum(counts)) / problem.n_rows
    return math.ceil(problem.neighbours / copies * problem.stretch**2) + 1


def _answer_all(problem: LocalProblem, Q: Array, m: int) -> Outputs:
    """Return the outputs from windows of m rows."""
    device, tuning = problem.device, problem.device.tuning
    search, (d, n_queries) = problem.geometry.neighbour_search, Q.shape
    entries = m * (problem.polynomial.n_terms + problem.Y.shape[0] + d)  # for each query
    entries = max(entries, search.prepare(n_queries, m))
    batches = spans(n_queries, max(1, device.affordable(tuning.window_entries) // entries))

    def on_batch(span: slice) -> Outputs:
        queries = Q[:, span]
        rows = search.nearest(problem.frame.scaled(queries), m)
        if queries.shape[1] * entries <= tuning.host_window_entries:
            nearby = Neighbourhoods.of(*problem.windows_on_host(queries, rows))
        else:
            nearby = Neighbourhoods.of(problem, queries, rows)
        return move(_answer(nearby), device)

    work = n_queries * entries if entries < LARGE_WINDOW else 0
    return Outputs.concat(problem.parallel_map(on_batch, batches, work))


def _answer(nearby: Neighbourhoods) -> Outputs:
    """Answer the queries whose windows are large enough, trying the cheapest method first."""
    problem, n_queries = nearby.problem, nearby.Q.shape[1]
    out = problem.unanswered(n_queries)
    pending = problem.device.xp.nonzero(nearby.is_complete)[0]
    for method in methods.suited_to(problem, nearby.rows.shape[1]):
        if pending.shape[0]:
            chosen = nearby if pending.shape[0] == n_queries else nearby.only(pending)
            found = method(methods.WindowTerms.about_mean(chosen))
            out.put(pending, found)
            pending = pending[found.is_unanswered]
    return out
