"""X for `plot.fit` and `plot.surface`: its columns to draw, and new rows at which to predict."""

from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._backend import ops, to_host
from .._data.checks import check_matrix_shape
from .._data.conversion import read_values
from .._data.frames import as_narwhals, is_pandas, names_of
from .._data.labels import check_names
from .._data.survey import Tally
from .._data.table import CATEGORIES, DATES, NUMBERS, Table, recoded
from . import points
from .inputs import checked_pair, floats, usable_rows, value_at
from .variable import SECONDS_PER_DAY, Variable

NANOSECOND_DAYS = 100_000  # a 64-bit count of nanoseconds overflows a little beyond this many days


class Features:
    """A plot's X and y, checked against the model.

    `values` holds X as a matrix of numbers, or as a `Table` if it has dates or categories. `rows`
    holds the positions of the rows to draw.
    """

    def __init__(self, model: Any, X: Any, y: Any) -> None:
        check_is_fitted(model)
        self.X, self.y = checked_pair(model, X, y)
        self.names = names_of(self.X)
        check_names(getattr(model, "_columns_", None), self.names, "Select the columns as in fit.")
        values = read_values(self.X, "X")[0]
        check_matrix_shape(tuple(values.shape))
        self.values = values if isinstance(values, Table) else to_host(values)  # sparse stays so
        self.n_columns = values.shape[1]
        self.rows = usable_rows(model, self._row_means(), self.y)

    def _row_means(self) -> np.ndarray:
        """Return each row's mean, which is NaN or infinite if any value in the row is."""
        with np.errstate(invalid="ignore"):
            if not isinstance(self.values, Table):
                return self.values @ np.full(self.n_columns, 1 / self.n_columns)
            total = np.zeros(self.values.shape[0])
            for column in self.values.columns:
                total += np.where(column.missing(), np.nan, column.values[:] / self.n_columns)
            return total

    def column(self, j: int) -> Variable:
        """Return column j, at the rows to draw."""
        name = self.names[j] if self.names else ("x" if self.n_columns == 1 else f"x{j}")
        if not isinstance(self.values, Table):
            return Variable(name, floats(ops.dense(self.values[:, j : j + 1]))[self.rows, 0])
        column = self.values.columns[j]
        values = column.values[:][self.rows]
        if column.kind != CATEGORIES:
            zone = getattr(value_at(self.X, int(self.rows[0]), j), "tzinfo", None)
            return Variable(name, floats(values), column.kind, time_zone=zone)
        levels = list(Tally.of(column._replace(values=values), None).counts)  # ordered as in fit
        places = {level: i for i, level in enumerate(levels)}
        codes = recoded(values, [places.get(level, -1) for level in column.levels])
        return Variable(name, floats(codes), CATEGORIES, levels)

    def grid(self, varying: dict[int, np.ndarray]) -> Any:
        """Return rows to predict at, as X's kind of table.

        `varying` gives the values of some columns. The others hold their median or commonest level.
        """
        n = len(next(iter(varying.values())))
        sample = points.sample_rows(len(self.rows))
        if not isinstance(self.values, Table):
            medians = np.median(floats(ops.dense(self.values[self.rows[sample]])), axis=0)
            grid = np.tile(medians, (n, 1))
            grid[:, list(varying)] = np.column_stack(list(varying.values()))
            return grid
        columns = []
        for j, column in enumerate(map(self.column, range(self.n_columns))):
            if column.kind == CATEGORIES:
                typical = np.bincount(column.values.astype(np.intp)).argmax()
            else:
                typical = np.median(column.values[sample])
            columns.append(_in_own_type(column, varying.get(j, np.full(n, typical))))
        if self.names is None:
            return np.array([list(column) for column in columns], dtype=object).T
        if is_pandas(self.X):  # its labels may be of any type, or repeated
            return type(self.X)(dict(enumerate(columns))).set_axis(self.X.columns, axis=1)
        named = dict(zip(self.names, columns, strict=True))
        return nw.from_dict(named, backend=as_narwhals(self.X).implementation).to_native()

    def one_feature(self, feature: int | str | None) -> int:
        """Return the index of the chosen column, or of the only one that varies."""
        if feature is not None:
            return self._index(feature, "feature=")
        varying = self._varying(2)
        if len(varying) > 1:
            raise ValueError(
                "Several columns of X vary. Choose one with feature=, or use plot.predicted."
            )
        return varying[0] if varying else 0

    def two_features(self, features: Sequence[int | str] | None) -> list[int]:
        """Return the indices of the chosen columns, or of the only two numeric ones that vary."""
        if features is None:
            pair = self._varying(3, numeric=True)
            if len(pair) > 2:
                raise ValueError(
                    "More than two columns of X vary. Choose two with features=(a, b)."
                )
            if len(pair) < 2:
                raise ValueError(
                    "A map needs two numeric columns that vary. For one, use plot.fit."
                )
            return pair
        given = list(features) if np.iterable(features) and not isinstance(features, str) else []
        pair = [self._index(feature, "In features=, ") for feature in given]
        if len(set(pair)) != 2 or len(pair) != 2:
            raise ValueError(
                f"features={features!r} is not a pair of different columns. Pass features=(a, b), "
                "or use plot.fit for one."
            )
        for column in map(self.column, pair):
            if column.kind == CATEGORIES or not np.ptp(column.values):
                fault = "categorical" if column.kind == CATEGORIES else "constant"
                raise ValueError(
                    f"Column {column.name!r} is {fault}, and a map needs two numeric columns that "
                    "vary. Choose another, or use plot.fit."
                )
        return pair

    def _varying(self, most: int, numeric: bool = False) -> list[int]:
        """Return up to `most` columns that vary, so not the textbook's column of ones."""
        found: list[int] = []
        for j, column in enumerate(map(self.column, range(self.n_columns))):
            if np.ptp(column.values) and not (numeric and column.kind == CATEGORIES):
                found.append(j)
            if len(found) == most:
                break
        return found

    def _index(self, feature: Any, argument: str) -> int:
        """Find a column by its name or position. `argument` starts the error message."""
        if self.names and feature in self.names:
            return self.names.index(feature)
        if isinstance(feature, int | np.integer) and -self.n_columns <= feature < self.n_columns:
            return int(feature) % self.n_columns
        raise ValueError(
            f"{argument}{feature!r} is not in X. Use a column's name or an index below "
            f"{self.n_columns}."
        )


def _in_own_type(variable: Variable, values: np.ndarray) -> np.ndarray:
    """Convert float values back to the variable's own type: text, dates in UTC or durations."""
    if variable.kind == NUMBERS:
        return values
    if variable.kind == CATEGORIES:
        return np.array(variable.levels, dtype=object)[values.astype(np.intp)]
    unit, per_second = ("ns", 1e9) if np.abs(values).max() < NANOSECOND_DAYS else ("us", 1e6)
    ticks = np.round(values * (SECONDS_PER_DAY * per_second)).astype(np.int64)
    return ticks.view(f"datetime64[{unit}]" if variable.kind == DATES else f"timedelta64[{unit}]")
