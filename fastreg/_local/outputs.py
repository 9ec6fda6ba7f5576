"""The record that a stage returns: named outputs for each query, and which queries have none."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .._backend import Array, Device, namespace, ops


class Layout(NamedTuple):
    """How many numbers each output has for one query. An output that is not wanted has none."""

    targets: int
    variance: int  # 0 or 1
    shortfall: int
    coefficients: int

    @property
    def size(self) -> int:
        return sum(self) + 1  # the influence is always there


@dataclass(slots=True)
class Outputs:
    """The results of local fits. Each fit is Σ l_i·y_i over the training rows i.

    The queries lie along the last axis. An output that was not asked for is None. All outputs are
    views of one array, so that moving, scattering or interpolating them takes one operation. An
    unanswered query has NaN there. No other module knows the order of that array's rows.
    """

    layout: Layout
    packed: Array  # (layout.size, queries)

    @classmethod
    def of(
        cls,
        layout: Layout,
        fitted: Array,
        influence: Array,
        variance: Array,
        shortfall: Array,
        coefficients: Array,
    ) -> "Outputs":
        """Pack the outputs that the layout asks for, and ignore the others."""
        xp, parts = namespace(fitted), [fitted, influence[None, :]]
        if layout.variance:
            parts.append(variance[None, :])
        if layout.shortfall:
            parts.append(shortfall)
        if layout.coefficients:
            parts.append(xp.reshape(coefficients, (layout.coefficients, -1)))
        return cls(layout, xp.concat(parts))

    @classmethod
    def full(cls, layout: Layout, n_queries: int, value: float, device: Device) -> "Outputs":
        xp, shape = device.xp, (layout.size, n_queries)
        return cls(layout, xp.full(shape, value, dtype=xp.float64, device=device.native))

    @classmethod
    def concat(cls, parts: Sequence["Outputs"]) -> "Outputs":
        """Join the outputs of several sets of queries."""
        arrays = [part.packed for part in parts]
        return cls(parts[0].layout, namespace(arrays[0]).concat(arrays, axis=1))

    @property
    def fitted(self) -> Array:
        """The fits: (targets, queries)."""
        return self.packed[: self.layout.targets, ...]

    @fitted.setter
    def fitted(self, values: Array) -> None:
        self.packed[: self.layout.targets, ...] = values

    @property
    def influence(self) -> Array:
        """l_i / w_i for a row at the query, (queries,). Times w_i, it is that row's leverage."""
        return self.packed[self.layout.targets, ...]

    @property
    def variance(self) -> Array:
        """Σ (l_i / w_i)²·u_i for the problem's variance weights u: (queries,)."""
        return self.packed[self.layout.targets + 1, ...] if self.layout.variance else None

    @property
    def shortfall(self) -> Array:
        """The query less Σ l_i·x_i: (features, queries).

        If y is linear in x, the fit's bias is minus this times the slopes. It is zero unless there
        is a penalty, or a direction that the window's rows do not determine.
        """
        if not self.layout.shortfall:
            return None
        start = self.layout.targets + 1 + self.layout.variance
        return self.packed[start : start + self.layout.shortfall, ...]

    @property
    def coefficients(self) -> Array:
        """The local polynomials: (terms, targets, queries)."""
        if not self.layout.coefficients:
            return None
        values = self.packed[-self.layout.coefficients :, ...]
        return namespace(values).reshape(values, (-1, self.layout.targets, *values.shape[1:]))

    @property
    def is_unanswered(self) -> Array:
        return namespace(self.packed).isnan(self.packed[0, ...])

    def unanswered(self) -> Array:
        """Return the indices of the queries that have no answer."""
        return namespace(self.packed).nonzero(self.is_unanswered)[0]

    def only_where(self, is_answered: Array) -> "Outputs":
        """Return a copy in which the other queries are unanswered."""
        xp = namespace(self.packed)
        return Outputs(self.layout, xp.where(is_answered, self.packed, math.nan))

    def put(self, queries: Array, found: "Outputs") -> None:
        """Store `found` as the outputs of the queries with these indices."""
        self.packed = ops.scatter_(self.packed, queries, found.packed)

    def map(self, function: Callable[[Array], Array]) -> "Outputs":
        """Apply to all outputs a function of the query axes, which leaves the first axis alone."""
        return Outputs(self.layout, function(self.packed))

    def in_sets(self, n_sets: int) -> "Outputs":
        """Return the same outputs with the two query axes (set, query within its set)."""
        shape = (self.layout.size, n_sets, -1)
        return Outputs(self.layout, namespace(self.packed).reshape(self.packed, shape))
