"""Averaged mini-batch descent on rows that are seen once, in O(features) memory."""

import math
from dataclasses import dataclass, replace

from ...backend import Array, Place, namespace, progress
from ...blocks import ArrayRows
from ..arrays import EPS, dots, ratio
from .design import Design
from .minibatch import automatic_size, batch_products
from .objective import Objective
from .result import LinearFit
from .terms import Terms

FIRST_RATE = 0.5
DECAY_STEPS = 200  # the rate falls as 1/√steps after about this many


@dataclass(frozen=True)
class Stream:
    """The moments of all rows seen, the latest slopes and their running average, in data units."""

    weight: float
    mean: Array  # zero without an intercept, like y_mean
    deviation: Array  # the root mean square about `mean`
    y_mean: Array
    latest: Array
    average: Array
    n_steps: int

    @classmethod
    def after(cls, J: Objective, slopes: Array, n_steps: int) -> "Stream":
        """The state that a descent on J leaves behind."""
        design, first = J.design, J.design.first
        x, y, root_w = design.term_units()
        y_mean = design.terms.y_shift + design.y_totals * (first / design.weight)
        return cls(
            design.weight * float(root_w[0]) ** 2,
            (design.terms.shift + J.scaling.mean) * x[first:],
            J.xp.sqrt(J.spread / design.weight) * x[first:],
            y_mean * y,
            slopes,
            slopes,
            n_steps,
        )

    def to(self, place: Place) -> "Stream":
        names = ("mean", "deviation", "y_mean", "latest", "average")
        return replace(self, **{name: place.put(getattr(self, name)) for name in names})

    def with_moments_of(self, other: "Stream") -> "Stream":
        xp, weight = namespace(self.mean), self.weight + other.weight
        share, gap = other.weight / weight, other.mean - self.mean
        within = xp.hypot(self.deviation * (1 - share) ** 0.5, other.deviation * share**0.5)
        return replace(
            self,
            weight=weight,
            mean=self.mean + share * gap,
            deviation=xp.hypot(within, gap * (share * (1 - share)) ** 0.5),
            y_mean=self.y_mean + share * (other.y_mean - self.y_mean),
        )


def divergence(rate: float, safe: float) -> ValueError:
    return ValueError(
        f"Gradient descent diverges with learning_rate={rate:g}. On this data "
        f"learning_rate={0.9 * safe:.2g} works, and so does learning_rate='auto'."
    )


def add_batch(
    seen: Stream | None, design: Design, rate: float | None, size: int | None, seed: int
) -> LinearFit:
    """One shuffled pass over the design's rows, going on from `seen`."""
    rows, xp, J = design.rows, design.xp, Objective(design)
    assert isinstance(rows, ArrayRows)
    here = Stream.after(J, xp.zeros_like(J.b), 0)
    state = here if seen is None else seen.to(design.place).with_moments_of(here)
    size = min(size or automatic_size(rows), rows.n_rows)

    terms = Terms(state.mean, state.y_mean, subtract=not rows.is_sparse)
    penalty = design.alpha / state.weight
    noise = (design.place.floats(rows.precision) + EPS) * xp.abs(state.mean)
    scale = xp.hypot(state.deviation, math.sqrt(penalty) * xp.ones_like(noise))
    factor = xp.where(state.deviation > noise, ratio(1.0, scale), 0.0)[:, None]
    batch_weight = here.weight * size / rows.n_rows
    slopes, average, n_steps = state.latest, state.average, state.n_steps
    zeros, k, curvatures = xp.zeros_like(slopes[:1, :]), rows.n_targets, []

    with progress.counting(-(-rows.n_rows // size), "step") as advance:
        for batch in rows.shuffled(size, (seed, n_steps)):
            pull = batch_products(terms, xp.concat([zeros, -slopes]), k, batch)[1:, :]
            downhill = factor * (pull / batch_weight - penalty * slopes)
            direction = factor * downhill
            bend = batch_products(terms, xp.concat([zeros, direction]), 0, batch)[1:, :]
            bend = bend / batch_weight + penalty * direction
            curvatures.append(ratio(dots(direction, bend), dots(downhill, downhill)))
            # No automatic step goes past the batch's own minimum.
            slowness = math.sqrt(1 + n_steps / DECAY_STEPS) / FIRST_RATE
            slopes = slopes + direction * (rate or 1 / xp.maximum(curvatures[-1], slowness))
            n_steps += 1
            average = average + (slopes - average) * (4 / (n_steps + 3))  # later steps count more
            advance()

    met = xp.stack(curvatures)
    if rate and not (rate * float(xp.mean(met)) <= 2 and xp.all(xp.isfinite(slopes))):
        raise divergence(rate, 1 / float(xp.max(xp.where(xp.isfinite(met), met, 1.0))))
    V = xp.concat([zeros, -average])
    (squares,) = rows.reduce(lambda block: terms.probe_sums(V, terms.offsets(V), k, block)[3:])
    loss = xp.sum(squares / here.weight + penalty * dots(average, average), keepdims=True) / 2
    return LinearFit(
        average,
        state.y_mean - state.mean @ average,
        "minibatch",
        n_iter=1,
        converged=False,
        losses=loss,
        stream=replace(state, latest=slopes, average=average, n_steps=n_steps),
    )
