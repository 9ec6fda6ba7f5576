"""Small array operations that would take several lines of the Array API."""

from functools import singledispatch
from typing import Any

from .device import Array, device_of, namespace
from .portable.elementwise import fused
from .portable.products import column_dots

EPS = 2.0**-52  # the machine epsilon of float64
TINY = 1e-300  # near the smallest float64; it keeps a divisor or a logarithm's argument above zero


def spans(n: int, size: int) -> list[slice]:
    """Cut range(n) into slices of `size`; the last may be shorter."""
    return [slice(start, min(start + size, n)) for start in range(0, n, size)]


@singledispatch
def column_norms(A: Array) -> Array:
    """Return each column's Euclidean norm, even if its squares would overflow or underflow."""
    xp = namespace(A)
    if not A.shape[0]:
        return device_of(A).zeros(A.shape[1])
    largest = xp.max(abs(A), axis=0) + TINY
    scaled = A / largest
    return largest * xp.sqrt(column_dots(scaled, scaled))


def divide_or_zero(xp: Any, top: Array, bottom: Array) -> Array:
    """top / bottom, or zero where bottom is not positive. Other fused formulas can call it."""
    return xp.where(bottom > 0, top / xp.where(bottom > 0, bottom, 1.0), 0.0)


ratio = fused(divide_or_zero)  # called as ratio(top, bottom)


def submatrix(A: Array, rows: list[int] | None = None, columns: list[int] | None = None) -> Array:
    """Return A[rows][:, columns]. None selects all rows or all columns."""
    device = device_of(A)
    for axis, chosen in enumerate((rows, columns)):
        if chosen is not None:
            A = device.xp.take(A, device.indices(chosen), axis=axis)
    return A


def at_rows(values: Array, rows: Array) -> Array:
    """Return values[..., rows], for indices of any shape."""
    xp = namespace(values)
    flat = xp.take(values, xp.reshape(rows, (-1,)), axis=values.ndim - 1)
    return xp.reshape(flat, (*values.shape[:-1], *rows.shape))


def plus_diagonal(S: Array, diagonal: Array) -> Array:
    """Return a copy of S with a number or a vector added to its diagonal."""
    n, xp = S.shape[0], namespace(S)
    flat = xp.reshape(S, (-1,), copy=True)
    flat[:: n + 1] += diagonal
    return xp.reshape(flat, (n, n))


@fused
def floor_power_of_two(xp: Any, x: Array) -> Array:
    """Round x down to a power of two, and 0 to 1. Dividing by the result causes no rounding."""
    return xp.where(x > 0, xp.pow(2.0, xp.floor(xp.log2(xp.where(x > TINY, x, TINY)))), 1.0)
