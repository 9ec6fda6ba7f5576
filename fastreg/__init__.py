"""Fast, accurate regression on NumPy and CuPy."""

from . import metrics, plot, solvers
from .backend import available_backends
from .estimators.gradient import GDRegressor
from .estimators.least_squares import LinearRegression, Ridge
from .estimators.local import LWLR, Loess
from .estimators.ridge_cv import RidgeCV
from .saving import load, save

__version__ = "0.1.0"

__all__ = [
    "LWLR",
    "GDRegressor",
    "LinearRegression",
    "Loess",
    "Ridge",
    "RidgeCV",
    "available_backends",
    "load",
    "metrics",
    "plot",
    "save",
    "solvers",
]
