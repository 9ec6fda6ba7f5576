"""Checks of the parameters that the estimators and the plain functions share.

Each check takes a parameter's name and value, and returns the value or raises a ValueError.
`other` is added to the end of the message, to name any other values that are allowed.
"""

import math
import numbers
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from .._backend import to_host

SEED_LIMIT = 2**31  # a drawn seed is below this, so that it fits a 32-bit integer


def number(name: str, value: Any, *, positive: bool = False, other: str = "") -> float:
    """Require a finite number of 0 or more, or with `positive`, above 0."""
    is_real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not is_real or not 0 <= float(value) < math.inf or (positive and value == 0):
        bound = "above 0" if positive else "of 0 or more"
        raise ValueError(f"{name}={value!r} is not valid. Use a finite number {bound}{other}.")
    return float(value)


def numbers_of(name: str, values: Any, other: str = "") -> list[float]:
    """Require one number or several, each of 0 or more, and return them as a list."""
    listed = values if isinstance(values, list | tuple) else np.atleast_1d(to_host(values)).tolist()
    if not listed:
        raise ValueError(f"{name} is empty. Give at least one number{other}.")
    return [number(name, value, other=f" for each entry{other}") for value in listed]


def count(name: str, value: Any, *, least: int = 1, other: str = "") -> int:
    """Require an integer of `least` or more."""
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or int(value) < least:
        raise ValueError(
            f"{name}={value!r} is not valid. Use an integer of {least} or more{other}."
        )
    return int(value)


def flag(name: str, value: Any) -> bool:
    """Require True or False."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name}={value!r} is not valid. Use True or False.")
    return bool(value)


def one_of(name: str, value: Any, options: Collection[Any]) -> Any:
    if not isinstance(value, str | numbers.Integral) or value not in options:
        raise ValueError(f"{name}={value!r} is unknown. Use one of {tuple(options)}.")
    return value


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def is_by_name(value: Any) -> bool:
    """Whether the value is a mapping, or a series whose labels are not just 0, 1, 2 and so on."""
    is_labelled = hasattr(value, "keys") and list(value.keys()) != list(range(len(value)))
    return is_labelled or isinstance(value, Mapping)


def seed_of(random_state: Any) -> int:
    """Turn scikit-learn's `random_state` into an integer seed."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(SEED_LIMIT))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(SEED_LIMIT))
    return count("random_state", random_state, least=0, other=", a NumPy generator or None")
