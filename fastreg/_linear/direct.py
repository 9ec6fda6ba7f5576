"""Entry points of the direct solvers. They check for memory, and send wide data to the dual."""

from dataclasses import replace

from .._backend import Device, move
from .._data import ArrayRows, Rows
from .._data.missing import NoWeightError
from . import dual, normal_equation, qr, qr_update
from .accuracy import mixed_precision
from .dual_equation import DualEquation
from .problem import LeastSquaresProblem
from .qr_factor import QRFactor
from .result import LinearFit
from .statistics import Measurements, measure_columns

MAX_GRAM_SIZE = 100_000  # the textbook's threshold: 80 GB for one copy
# The peak memory of a solve, in copies of the Gram matrix.
GRAM_COPIES = 9  # the matrix, its factor, that factor's inverse, and temporaries
QR_COPIES = 15  # a stack of factors and LAPACK's copy of it, then the solve
ALWAYS_FREE_BYTES = 1 << 26  # a smaller solve does not spend time asking how much memory is free


def solve(
    problem: LeastSquaresProblem,
    alpha: float,
    for_inference: bool = False,
    solver: str = "auto",
    known: Measurements | None = None,
) -> LinearFit:
    """Solve by the dual form if the data is wide, and else by `solver`.

    That is "qr", "normal", or "auto" for the normal equation in mixed precision where it is faster.
    `known` holds what an earlier pass has measured.
    """
    rows = problem.rows
    if is_wide(rows):
        return solve_dual(problem, alpha, known)
    if solver == "qr":
        require_memory(rows.n_features, rows.device, QR_COPIES)
        return qr.solve(qr.by_householder(problem), alpha)
    require_memory(rows.n_features, rows.device)
    fit = mixed_precision.solve(problem, alpha, for_inference) if solver == "auto" else None
    return fit or normal_equation.solve(problem, alpha, for_inference, known)


def solve_normal(
    problem: LeastSquaresProblem, alpha: float, known: Measurements | None = None
) -> LinearFit:
    """Solve the normal equation in float64, whatever the shape of the data."""
    require_memory(problem.rows.n_features, problem.rows.device)
    return normal_equation.solve(problem, alpha, known=known)


def solve_dual(
    problem: LeastSquaresProblem, alpha: float, known: Measurements | None = None
) -> LinearFit:
    """Solve in the dual form, whatever the shape of the data."""
    require_memory(problem.rows.n_rows, problem.rows.device)
    measured = measure_columns(problem, alpha, known)
    fit = dual.solve(DualEquation(measured), alpha)
    return replace(fit, qr_factor=wide_factor(measured.problem))


def wide_factor(problem: LeastSquaresProblem) -> QRFactor | None:
    """Return the QR factor of wide data, or None if it is too large to keep: it is as big as X."""
    rows = problem.rows
    is_small = rows.n_rows * rows.n_features <= rows.device.tuning.kept_wide_entries
    return qr.by_householder(problem) if is_small and rows.n_features >= rows.n_rows else None


def add_batch(seen: QRFactor | None, problem: LeastSquaresProblem, alpha: float) -> LinearFit:
    """Return the exact fit of the problem's rows together with the earlier ones in `seen`."""
    require_memory(problem.rows.n_features, problem.rows.device, QR_COPIES)
    try:
        batch = qr_update.factor_of_batch(problem)
    except NoWeightError:
        if seen is None:
            raise
        return qr.solve(move(seen, problem.device), alpha)
    return qr.solve(qr_update.merge(seen, batch), alpha)


def is_wide(rows: Rows) -> bool:
    """Whether the dual form applies. It reads X by columns, so X must be one array."""
    return isinstance(rows, ArrayRows) and rows.n_features > rows.n_rows


def gram_size(rows: Rows) -> int:
    """Return the side of the matrix that a direct solve factorises: X'X, or XX' if X is wide."""
    return rows.n_rows if is_wide(rows) else rows.n_features


def fits_in_memory(size: int, device: Device, copies: int = GRAM_COPIES) -> bool:
    needed = 8 * copies * size**2
    return needed < ALWAYS_FREE_BYTES or (size <= MAX_GRAM_SIZE and needed < device.free_bytes())


def require_memory(size: int, device: Device, copies: int = GRAM_COPIES) -> None:
    if not fits_in_memory(size, device, copies):
        raise MemoryError(
            f"A direct solve needs a {size:,} × {size:,} matrix of {8e-9 * size**2:,.1f} GB, and "
            f"{8e-9 * copies * size**2:,.1f} GB in all; {1e-9 * device.free_bytes():,.1f} GB "
            "is free. Use fit with solver='cg' or 'auto', or GDRegressor."
        )
