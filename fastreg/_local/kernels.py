"""How a row's weight falls with u, its distance from the query in bandwidths.

Each function takes s = factor · u², or factor · u if the kernel has a cusp at zero. The factor is 1
unless KERNELS gives another. A matrix product yields s at no cost, which saves a pass over it here.

To add a kernel, write its weight function and enter it in KERNELS. `Kernel` has the rules.
"""

from typing import Any

from .._backend import Array
from .kernel_spec import Kernel, Weight


def gaussian(xp: Any) -> Weight:
    def weight(s: Array) -> Array:  # exp(-u²/2), given s = -u²/2
        return xp.exp(s)

    return weight


def exponential(xp: Any) -> Weight:
    def weight(s: Array) -> Array:  # exp(-u), given s = -u
        return xp.exp(s)

    return weight


def tricube(xp: Any) -> Weight:
    def weight(s: Array) -> Array:  # (1 - u³)³, given s = u²
        s *= xp.sqrt(s)
        base = xp.maximum(xp.subtract(1.0, s), 0.0)
        cube = base * base
        cube *= base
        return cube

    return weight


def epanechnikov(xp: Any) -> Weight:
    def weight(s: Array) -> Array:  # 1 - u², given s = u²
        return xp.maximum(xp.subtract(1.0, s), 0.0)

    return weight


KERNELS = {
    "gaussian": Kernel(gaussian, power=2, factor=-0.5),
    "exponential": Kernel(exponential, power=1, factor=-1.0),
    "tricube": Kernel(tricube, polynomial=(1, 0, 0, -3, 0, 0, 3, 0, 0, -1)),
    "epanechnikov": Kernel(epanechnikov, polynomial=(1, 0, -1)),
}
GAUSSIAN = KERNELS["gaussian"]
