"""The mathematics, as plain functions: arrays in, a small result out."""

from .functions import gradient_descent, least_squares, loess, lwlr
from .linear.result import LinearFit

__all__ = ["LinearFit", "gradient_descent", "least_squares", "loess", "lwlr"]
