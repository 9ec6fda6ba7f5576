"""Fast, accurate regression on NumPy and CuPy."""

from . import metrics, solvers
from .backend import available_backends
from .estimators.gradient import GDRegressor
from .estimators.least_squares import LinearRegression, Ridge

__version__ = "0.1.0"

__all__ = ["GDRegressor", "LinearRegression", "Ridge", "available_backends", "metrics", "solvers"]
