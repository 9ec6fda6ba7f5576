"""Fast, accurate regression on NumPy and CuPy."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from . import metrics, solvers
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
    "save",
    "solvers",
]

if TYPE_CHECKING:
    from . import plot as plot
else:

    def __getattr__(name: str) -> ModuleType:
        """Import `fastreg.plot` on first use, since matplotlib is optional and slow to load."""
        if name == "plot":
            return importlib.import_module(".plot", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
