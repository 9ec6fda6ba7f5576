"""A Cholesky factorisation that is as accurate as QR and reveals the rank.

X'X has the digits to *resolve* a column only if the other columns do not explain nearly all of it.
So the factorisation goes in rounds, like block Gram-Schmidt with reorthogonalisation:

1. Pivoted Cholesky takes the columns that the current Gram matrix resolves into the basis.
2. Each remaining column is replaced by its residual on the basis. One pass over the data measures
   the Gram matrix of these residuals, which has all its digits again.
3. A residual within the rounding of the arithmetic is *null*, and is dropped. A longer one that is
   within the rounding of the input is *weak*. Weak ones wait until no others remain, and are then
   dropped unless they explain y (see `weak_directions`).
"""

from typing import NamedTuple

from ..._backend import HOST, Array, device_of, fetch, ops
from ..._backend.arrays import TINY, column_norms, ratio, submatrix
from ..equation import Equation, NormalEquation
from ..factor import Factor, is_more_than_noise, is_nearly_singular, is_resolved, solve_cholesky
from . import significance
from .weak_directions import WeakDirections, is_among, takes_part

MAX_ROUNDS = 24  # each round gains a digit or more, so this is never the reason to stop
SUBTRACTION_MARGIN = 1e-9  # of a sum of squares: what subtracting its explained part may get wrong
NOISE_MARGIN = 2  # a sum of squares up to this many times the squared noise counts as noise


def factorize(equation: Equation, limit: float) -> Factor:
    """Factorise and solve: by plain Cholesky if no VIF exceeds `limit`, and else in rounds."""
    return solve_cholesky(equation, limit) or factorize_in_rounds(equation, limit)


def factorize_in_rounds(equation: Equation, limit: float) -> Factor:
    """Factorise and solve, trusting each round's Gram matrix up to a VIF of `limit`."""
    state = _Factorization(equation, limit)
    pending = _Pending(
        terms=list(range(equation.Xty.shape[0])),
        V=state.identity,
        gram=equation.matrix,
        Xty=equation.Xty,
        norms=equation.norms,
    )
    for round_number in range(1, MAX_ROUNDS + 1):
        terms, V = state.extend_basis(pending)
        pending = state.measure_residuals(terms, V)
        remaining = state.drop_null(pending, is_last_round=round_number == MAX_ROUNDS)
        if not remaining:
            break
        pending = pending.select(remaining)
    return state.as_factor()


def find_hidden_null(
    equation: NormalEquation, factor: Factor, limit: float
) -> tuple[NormalEquation, Factor] | None:
    """If a tiny penalty hides collinear columns, return the equation without it, and its factor."""
    if not (equation.alpha and is_nearly_singular(factor, equation.norms)):
        return None
    unpenalised = NormalEquation(equation.measured, 0.0)
    found = factorize(unpenalised, limit)
    return (unpenalised, found) if found.null.shape[1] else None


class _Pending(NamedTuple):
    """The m terms that are neither in the basis nor dropped, as their residuals X @ V on it."""

    terms: list[int]
    V: Array  # (p, m)
    gram: Array  # (m, m): the residuals' products with each other
    Xty: Array  # (m, k): their products with what the basis leaves of y
    norms: Array  # (m,): their lengths as measured, which the rounding of `gram` is relative to

    def select(self, positions: list[int]) -> "_Pending":
        return _Pending(
            [self.terms[i] for i in positions],
            submatrix(self.V, None, positions),
            submatrix(self.gram, positions, positions),
            submatrix(self.Xty, positions),
            submatrix(self.norms, positions),
        )


class _Factorization:
    """The factorisation so far. Its arrays mean what those of a `Factor` do."""

    rss: Array
    last_step: Array

    def __init__(self, equation: Equation, limit: float) -> None:
        self.equation, self.limit = equation, limit
        self.xp = equation.device.xp
        self.identity = equation.device.eye(equation.Xty.shape[0])
        self.basis, self.null = self.identity[:, :0], self.identity[:, :0]
        self.coef = equation.device.zeros(equation.Xty.shape)
        self.kept: list[int] = []  # the terms in the basis, in its order
        self.dropped: list[int] = []  # the terms of the null directions, in their order
        self.exactly_null: set[int] = set()  # the dropped terms that were null, not just weak
        self.weak = WeakDirections(equation)

    def extend_basis(self, pending: _Pending) -> tuple[list[int], Array]:
        """Add the resolved columns to the basis and the fit. Return the others' terms and V."""
        xp, V = self.xp, pending.V
        # Residuals that have cancelled least go first. Otherwise a short column would inherit the
        # rounding of long ones, and seem independent once more rows are merged in.
        uncancelled = self.equation.norms @ xp.abs(V)
        lengths = xp.maximum(pending.norms, uncancelled * xp.max(ratio(pending.norms, uncancelled)))
        noise = self.weak.noise(V, pending.terms)
        taken, R_inverse = _pivoted_cholesky(pending.gram, lengths, noise, self.limit)
        rest = _all_but(taken, len(pending.terms))

        new_basis = submatrix(V, None, taken) @ R_inverse
        self.basis = xp.concat([self.basis, new_basis], axis=1)
        self.coef = self.coef + new_basis @ (R_inverse.T @ submatrix(pending.Xty, taken))
        self.kept += [pending.terms[i] for i in taken]
        in_new_basis = R_inverse.T @ submatrix(pending.gram, taken, rest)
        V = submatrix(V, None, rest) - new_basis @ in_new_basis
        return [pending.terms[i] for i in rest], V

    def measure_residuals(self, terms: list[int], V: Array) -> _Pending:
        """Measure X @ V and y - X @ coef in one pass, and orthogonalise both again to the basis."""
        xp, m, k = self.xp, len(terms), self.coef.shape[1]
        measured = self.equation.products(xp.concat([V, -self.coef], axis=1), k)
        in_basis = self.basis.T @ measured.XtP  # (r, m + k); it would be zero but for rounding
        correction = self.basis @ in_basis
        self.last_step = correction[:, m:]
        self.coef = self.coef + self.last_step
        self.rss = measured.squares - ops.column_dots(in_basis[:, m:], in_basis[:, m:])
        products = measured.PtP - in_basis[:, :m].T @ in_basis
        norms = xp.sqrt(xp.linalg.diagonal(measured.PtP[:, :m]))
        return _Pending(terms, V - correction[:, :m], products[:, :m], products[:, m:], norms)

    def drop_null(self, pending: _Pending, is_last_round: bool) -> list[int]:
        """Move the residuals that are only rounding to `null`. Return the others' positions."""
        xp, terms, m = self.xp, pending.terms, len(pending.terms)
        squares, measured_squares, input_noise, arithmetic_noise = fetch(
            xp.linalg.diagonal(pending.gram),
            pending.norms**2,
            self.weak.noise(pending.V, terms),
            self.weak.arithmetic_noise @ xp.abs(pending.V),
        )
        at_most = squares + SUBTRACTION_MARGIN * measured_squares
        is_null = at_most <= NOISE_MARGIN * arithmetic_noise**2
        is_weak = (at_most <= NOISE_MARGIN * input_noise**2) & ~is_null
        is_weak &= squares > significance.RESOLVED_SHARE * measured_squares

        gone = HOST.xp.flatnonzero(is_null).tolist()
        self.exactly_null.update(terms[i] for i in gone)
        only_weak_remain = is_weak.any() and (is_null | is_weak).all()
        if is_last_round or (only_weak_remain and not self._admit_weak(pending, is_weak)):
            gone = list(range(m))
        self.null = xp.concat([self.null, submatrix(pending.V, None, gone)], axis=1)
        self.dropped += [terms[i] for i in gone]
        return _all_but(gone, m)

    def _admit_weak(self, pending: _Pending, is_weak: Array) -> bool:
        """Let the next round take the weak residuals that explain y. Return whether any does."""
        at = HOST.xp.flatnonzero(is_weak).tolist()
        return self.weak.admit(
            V=submatrix(pending.V, None, at),
            terms=[pending.terms[i] for i in at],
            gram=submatrix(pending.gram, at, at),
            Xty=submatrix(pending.Xty, at),
            coef=self.coef,
            residuals=self.equation.residuals(self.rss, len(self.kept)),
        )

    def as_factor(self) -> Factor:
        xp, noise, sizes = self.xp, self.weak.term_noise, self.xp.abs(self.null)
        is_exact = is_among(self.equation.device, self.dropped, self.exactly_null)
        null_noise = xp.where(is_exact, self.weak.arithmetic_noise @ sizes, noise @ sizes)
        R = ops.invert_upper(submatrix(self.basis, self.kept))  # the kept terms' Cholesky factor
        null = self._null_without_noise(R, null_noise)
        # A dropped term is minus the combination of kept ones in its null direction.
        root = xp.concat([R, -R @ submatrix(null, self.kept)], axis=1)
        root = submatrix(root, None, HOST.xp.argsort(self.kept + self.dropped).tolist())
        return Factor(
            self.basis, null, root, self.coef, self.rss, self.last_step, noise, null_noise
        )

    def _null_without_noise(self, R: Array, noise: Array) -> Array:
        """Zero the entries of `null` that are rounding, or tiny columns would seem collinear."""
        xp, null = self.xp, self.null
        if not (self.dropped and self.kept):
            return null
        # Nearly dependent terms absorb rounding in large entries that cancel each other. So zero
        # all such entries of a direction at once, and only if X @ null then stays within the noise.
        sparsest = xp.where(is_more_than_noise(null, noise, self.basis), null, 0.0)
        is_harmless = column_norms(R @ submatrix(null - sparsest, self.kept)) <= noise
        null = xp.where(is_harmless, sparsest, null)
        return xp.where(takes_part(null, self.dropped, self.equation.norms, noise), null, 0.0)


def _pivoted_cholesky(
    gram: Array, norms: Array, noise: Array, limit: float
) -> tuple[list[int], Array]:
    """Return the columns that the Gram matrix resolves, best first, and R⁻¹ for those columns."""
    xp = device_of(gram).xp
    min_length = xp.maximum(norms / limit**0.5, noise) + TINY**0.5
    order = ops.pivots_above_one(gram / min_length / min_length[:, None])
    while order:
        _, R_inverse = ops.cholesky_and_inverse(submatrix(gram, order, order))
        resolved = is_resolved(R_inverse, submatrix(norms, order), submatrix(noise, order), limit)
        has_inverse, resolved = fetch(xp.all(xp.isfinite(R_inverse)), resolved)
        if has_inverse:
            count = max(1, [*resolved.tolist(), False].index(False))  # up to the first unresolved
            return order[:count], R_inverse[:count, :count]
        order = order[: len(order) // 2]
    return [], gram[:0, :0]


def _all_but(positions: list[int], count: int) -> list[int]:
    return sorted(set(range(count)) - set(positions))
