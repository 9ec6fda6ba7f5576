"""The design matrix of numbers and categories, without storing the categories' indicators."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._backend import HOST
from .._backend.cpu.categorical import CategoricalMatrix, Category
from .column_matrix import ColumnMatrix


class Indicators(NamedTuple):
    """A column for each of `n_levels` levels. A row whose code is -1 has a zero in all of them."""

    codes: np.ndarray  # of any signed integer type
    n_levels: int


class _Level:
    """One level's indicator, as a column of a `ColumnMatrix`."""

    def __init__(self, codes: np.ndarray, level: int) -> None:
        self.codes, self.level = codes, level

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> np.ndarray:
        return self.codes[rows] == self.level


def design_matrix(columns: Sequence[Any]) -> Any:
    """Return the columns side by side as a float64 matrix. Each is a vector or `Indicators`."""
    numbers, positions, categories = [], [], []
    width = 0
    for column in columns:
        if isinstance(column, Indicators):
            if column.n_levels:
                categories.append(Category(column.codes, width, column.n_levels))
            width += column.n_levels
        else:
            numbers.append(column)
            positions.append(width)
            width += 1
    n_rows = len(columns[0].codes if isinstance(columns[0], Indicators) else columns[0])
    n_indicators = width - len(numbers)
    if n_indicators > HOST.tuning.dense_levels * len(categories):
        dense = _matrix(numbers, n_rows)
        return CategoricalMatrix(dense, np.array(positions, int), categories)
    for category in categories:  # insert the indicators among the numbers, from left to right
        levels = [_Level(category.codes, level) for level in range(category.size)]
        numbers[category.start : category.start] = levels
    return _matrix(numbers, n_rows)


def _matrix(columns: list[Any], n_rows: int) -> Any:
    return ColumnMatrix(columns, np.float64).copied_if_small() if columns else np.empty((n_rows, 0))
