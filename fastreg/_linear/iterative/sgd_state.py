"""What a descent keeps, so that `partial_fit` can go on from it."""

from dataclasses import dataclass, replace

from ..._backend import Array, namespace

ROWS_PER_STEP = 32  # in the running average, a finished fit counts as one step per this many rows


@dataclass(frozen=True)
class SGDState:
    """The moments of all rows seen, the latest slopes and their running average, in data units."""

    weight: float
    mean: Array  # zero without an intercept, like y_mean
    deviation: Array  # the root mean square about `mean`
    y_mean: Array
    latest: Array
    average: Array
    n_steps: int
    n_rows: int  # those of positive weight
    curvature: float = 1.0  # the mean along recent steps, in scaled features

    def ending_at(self, slopes: Array) -> "SGDState":
        """The state after an exact fit of the same rows."""
        return replace(self, latest=slopes, average=slopes, n_steps=self.n_rows // ROWS_PER_STEP)

    def with_moments_of(self, other: "SGDState") -> "SGDState":
        """This state, with the means and deviations of its own rows and the other's together."""
        xp, weight = namespace(self.mean), self.weight + other.weight
        # Start from the heavier side's means, so that nothing cancels if the other's are huge.
        heavy, light = (self, other) if self.weight >= other.weight else (other, self)
        share, gap = light.weight / weight, light.mean - heavy.mean
        within = xp.hypot(heavy.deviation * (1 - share) ** 0.5, light.deviation * share**0.5)
        return replace(
            self,
            weight=weight,
            n_rows=self.n_rows + other.n_rows,
            mean=heavy.mean + share * gap,
            deviation=xp.hypot(within, gap * (share * (1 - share)) ** 0.5),
            y_mean=heavy.y_mean + share * (light.y_mean - heavy.y_mean),
        )
