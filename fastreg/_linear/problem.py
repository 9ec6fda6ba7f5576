"""A least-squares problem: the rows, and how they become terms. It never changes once it is made.

Coefficient arrays have one row for each term, the intercept first if there is one.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._backend import HOST, Array, Device, move
from .._backend.arrays import floor_power_of_two
from .._data import Rows
from .._data.checks import largest_values
from .._data.rows import Result
from . import preprocessing
from .preprocessing import Preprocessor, SampleMoments, Units

MIN_UNIT_PER_ROOT_ALPHA = 1e-50  # in units of at least this times √α, the penalty is under 1e100


class TermUnits(NamedTuple):
    """The units that a problem is solved in. They are all 1 unless the data is extreme."""

    x: Array  # (p,): of each term
    y: Array  # (k,): of each target
    root_w: Array  # (1,): of the square roots of the weights
    n_intercept: int

    @property
    def features(self) -> Array:
        """(d, 1): the units of the features."""
        return self.x[self.n_intercept :, None]


@dataclass(frozen=True)
class LeastSquaresProblem:
    """The data of a fit: X, y and the weights in `rows`, and whether there is an intercept."""

    rows: Rows
    n_intercept: int  # 1 with an intercept, else 0; so also the index of the first slope
    preprocessor: Preprocessor
    sample_moments: SampleMoments | None  # on the host
    device: Device  # holds the preprocessor and the results of passes, and solves

    @classmethod
    def of(
        cls, rows: Rows, fit_intercept: bool, units: Units | None = None
    ) -> "LeastSquaresProblem":
        """Set up the problem from a small sample of the rows."""
        preprocessor, moments = preprocessing.choose(rows, fit_intercept, units)
        device = rows.device.for_algebra(rows.n_features)
        preprocessor = preprocessor if device is HOST else move(preprocessor, device)
        return cls(rows, int(fit_intercept), preprocessor, moments, device)

    def in_safe_units(self, alpha: float) -> "LeastSquaresProblem":
        """Return the problem in units in which no sum overflows or underflows. It takes a pass."""
        xp, rows = HOST.xp, self.rows
        x, y, w = largest_values(rows)
        w = floor_power_of_two(w)
        if rows.n_features > rows.n_rows:  # separate units would change which norm is least
            x = xp.max(x) * xp.ones_like(x)
        least_unit = math.sqrt(alpha) / xp.sqrt(w) * MIN_UNIT_PER_ROOT_ALPHA
        x = floor_power_of_two(xp.maximum(x, least_unit))
        return self.of(rows, bool(self.n_intercept), Units(x, floor_power_of_two(y), w))

    def reduce(self, function: Callable[..., Result], *arguments: Any, **options: Any) -> Result:
        """Take a pass: add up function(block, preprocessor, *arguments), as `Rows.reduce` does."""
        return self.rows.reduce(function, self.preprocessor, *arguments, to=self.device, **options)

    def penalty(self, alpha: float) -> Array:
        """Return the penalty on the slopes, in the problem's units: a float, or one for each."""
        if (units := self.preprocessor.units) is None:
            return alpha
        return (math.sqrt(alpha) / self.device.xp.sqrt(units.w) / units.x) ** 2

    def with_intercept_row(self, V: Array) -> Array:
        """Return V with a first row for the column of ones: zeros, if there is no intercept."""
        if self.n_intercept:
            return V
        return self.device.xp.concat([self.device.zeros((1, V.shape[1])), V])

    def intercept_of(self, coef: Array) -> Array:
        """Return the intercept for the unshifted data, from the coefficients of shifted terms."""
        if not self.n_intercept:
            return self.device.zeros(coef.shape[1])
        return self.preprocessor.y_shift + coef[0, :] - self.preprocessor.shift @ coef[1:, :]

    def in_data_units(self, slopes: Array, intercept: Array) -> tuple[Array, Array]:
        """Convert slopes and intercept from the problem's units to those of the data."""
        if (units := self.preprocessor.units) is None:
            return slopes, intercept
        return units.restore(slopes), intercept * units.y

    def term_units(self) -> TermUnits:
        ones, xp, first = self.device.ones, self.device.xp, self.n_intercept
        if (units := self.preprocessor.units) is None:
            p = first + self.rows.n_features
            return TermUnits(ones(p), ones(self.rows.n_targets), ones(1), first)
        return TermUnits(xp.concat([ones(first), units.x]), units.y, xp.sqrt(units.w), first)
