"""Encode X's categories and handle its missing values, in the way that a model asks for."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._backend import Array, Device, choose_device, device_of, is_sparse
from .._backend.arrays import EPS
from . import missing
from .array import ArrayRows
from .column_matrix import ColumnMatrix
from .encoding import NUMBERS_ONLY, Encoding
from .indicators import Indicators, design_matrix
from .labels import Names
from .rows import Block
from .survey import Survey, changed_kind
from .table import CATEGORIES, NUMBERS, Column, Table, all_missing, common_precision, recoded

# `backend="auto"` takes a fit to cost min(n, d) operations for each entry of X, as a direct solver
# does. Larger problems are solved iteratively, at a cost of about this many.
MAX_OPERATIONS_PER_ENTRY = 2000

_UNSEEN = -2  # the code of a level that the encoding lacks; -1 is that of a row with no indicator
_ENCODING_CURE = (
    "If it stands for numbers, convert it. Only the linear estimators encode categories: fit a "
    "model for each level, or encode it with pandas.get_dummies(X, drop_first=True)."
)


class ReadOptions(NamedTuple):
    """The options for reading rows. By default, categories and missing values are errors."""

    drops_missing: bool = False  # whether rows with missing values are left out, not refused
    removes_rows: bool = False  # whether they are really removed, not given a weight of 0
    encodes: bool = False  # whether categorical columns are encoded, not refused
    # The categorical columns from this one on (0 is the first) omit their first level's indicator.
    # With None, every level has one.
    first_baseline: int | None = None
    ignores_unseen: bool = False  # whether an unknown level has no effect, instead of being refused
    is_stream: bool = False  # whether these rows may add levels to the encoding, as in partial_fit
    encoding: Encoding | None = None  # None if it is to be learnt from these rows
    check_columns: Callable[[int, Names], None] | None = None  # called with their number and names
    source: str = "fit"  # where the encoding came from, for error messages

    @property
    def learns_encoding(self) -> bool:
        """Whether the rows being read decide the encoding, or may add levels to it."""
        return self.encoding is None or self.is_stream

    def encoding_for(self, survey: Survey) -> Encoding:
        """Return the encoding that covers the surveyed rows, and any levels known before."""
        old = self.encoding
        # A stream cannot see its later rows, so it starts with every level that a type declares.
        keeps_unused = self.is_stream and old is None
        levels = {}
        for j, tally in sorted(survey.tallies.items()):
            known = old.levels[j] if old else []
            kept = set(known)
            if tally.is_text:
                tally.check_text(survey.names[j], kept)
            kept.update(level for level, count in tally.counts.items() if count or keeps_unused)
            levels[j] = [level for level in tally.order_after(known) if level in kept]
            if not levels[j]:
                raise missing.no_complete_row()
        if old:
            return Encoding(old.kinds, old.levels | levels, old.baselines)
        kinds = {j: kind for j, kind in enumerate(survey.kinds) if kind and kind != NUMBERS}
        baselines = [] if self.first_baseline is None else list(levels)[self.first_baseline :]
        return Encoding(kinds, levels, baselines)

    def fixed(self, encoding: Encoding) -> "ReadOptions":
        """Return these options with an encoding that later rows can no longer change."""
        return self._replace(encoding=encoding, is_stream=False)


STRICT = ReadOptions()


def prepare(
    block: Block, precision: Any, names: Names, reading: ReadOptions, backend: str | None = None
) -> ArrayRows:
    """Encode X, which may be a `Table`. If incomplete rows are dropped, give them weight 0."""
    X, Y, w = block
    encoding = reading.encoding or NUMBERS_ONLY
    if isinstance(X, Table) or encoding.kinds:
        table, incomplete = checked_table(block, names, reading)
        if reading.learns_encoding:
            encoding = reading.encoding_for(Survey.of(table, incomplete))
        if encoding.levels:
            X, precision = _encoded(table, encoding, incomplete, reading.ignores_unseen)
        else:
            X = table.numbers("X")
    else:
        incomplete = missing.incomplete_rows(block) if reading.drops_missing else None
    if incomplete is not None:
        with device_of(incomplete).active():
            X = X if encoding.levels else missing.filled(X)
            X, Y, w = missing.weightless(X, Y, w, incomplete)
    device = None if backend is None else _chosen_device(X, backend)
    rows = ArrayRows(X, Y, w, device, precision=precision, names=names)
    rows.encoding = encoding
    rows.incomplete = incomplete
    return rows


def _chosen_device(X: Array, backend: str) -> Device:
    n, d = X.shape
    entries = X.nnz if is_sparse(X) else n * d
    operations = entries * min(n, d, MAX_OPERATIONS_PER_ENTRY)
    return choose_device(backend, device_of(X), operations, 8 * entries)


def checked_table(
    block: Block, names: Names, reading: ReadOptions
) -> tuple[Table, np.ndarray | None]:
    """Return X as a table of the expected kinds, and a mask of any rows to drop, or None."""
    X, Y, w = block
    if reading.check_columns:
        reading.check_columns(X.shape[1], names)
    table = X if isinstance(X, Table) else _as_table(X, names)
    if reading.encoding is not None:
        table = _with_expected_kinds(table, reading.encoding, reading.source)
    elif not reading.encodes and table.has_categories:
        table.numbers("X", _ENCODING_CURE)  # raises, unless those columns have no values
    found = np.zeros(table.shape[0], bool)
    for name, column in zip(table.names, table.columns, strict=True):
        if reading.drops_missing:
            found |= column.missing()
        elif column.kind == CATEGORIES and column.missing().any():
            raise ValueError(f"X contains missing values in column {name!r}. {missing.CURE}")
    if reading.drops_missing:
        found |= np.isnan(Y).any(axis=1) | (w is not None and np.isnan(w))
    return table, found if found.any() else None


def _as_table(X: Array, names: Names) -> Table:
    if is_sparse(X) or not device_of(X).is_host:
        raise ValueError(
            "X holds only numbers, where the model has columns of categories, dates or durations. "
            "Pass a frame with the same kinds of column each time."
        )
    vectors = X.columns if isinstance(X, ColumnMatrix) else X.T
    return Table([Column(NUMBERS, vector) for vector in vectors], names)


def _with_expected_kinds(table: Table, encoding: Encoding, source: str) -> Table:
    """Refuse a column whose kind changed. One without any value takes the expected kind."""
    columns = list(table.columns)
    for j, column in enumerate(columns):
        kind = encoding.kinds.get(j, NUMBERS)
        if column.kind != kind:
            if not column.missing().all():
                raise changed_kind(table.names[j], column.kind, kind, source)
            columns[j] = all_missing(kind, table.shape[0])
    return Table(columns, table.names)


def _encoded(
    table: Table, encoding: Encoding, incomplete: np.ndarray | None, ignores_unseen: bool
) -> tuple[Array, Any]:
    """Return the design matrix, and the precision of its columns."""
    parts: list[Any] = []
    precisions: list[float] = []
    for j, column in enumerate(table.columns):
        if j not in encoding.levels:
            has_missing = incomplete is not None and column.missing().any()
            parts.append(missing.filled(column.values[:]) if has_missing else column.values)
            precisions.append(column.precision)
            continue
        indicators = _indicators(table, j, encoding, incomplete, ignores_unseen)
        parts.append(indicators)
        precisions += [EPS] * indicators.n_levels
    if not precisions:
        raise ValueError(
            "Each column of X has one level only, which leaves no term to fit. Add a column that "
            "varies, or for partial_fit, declare all the levels in a categorical type."
        )
    return design_matrix(parts), common_precision(precisions)


def _indicators(
    table: Table, j: int, encoding: Encoding, incomplete: np.ndarray | None, ignores_unseen: bool
) -> Indicators:
    """Translate column j's own codes into positions among the encoding's indicators."""
    column = table.columns[j]
    term_levels = encoding.term_levels(j)
    # The first level has no indicator if it is the baseline. Otherwise its entry is overwritten.
    code_of = {encoding.levels[j][0]: -1} | {level: i for i, level in enumerate(term_levels)}
    unseen_code = -1 if ignores_unseen else _UNSEEN
    new_codes = [code_of.get(level, unseen_code) for level in column.levels]
    codes = recoded(column.values, new_codes)
    if incomplete is not None:
        codes[incomplete] = -1
    if _UNSEEN in new_codes and codes.min() == _UNSEEN:
        raise ValueError(
            f"Column {table.names[j]!r} of X holds the level "
            f"{column.levels[column.values[codes.argmin()]]!r}, which fit never saw. Leave "
            "those rows out, fit on rows that have it, or use Ridge, where it has no effect."
        )
    return Indicators(codes, len(term_levels))
