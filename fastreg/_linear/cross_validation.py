"""Cross-validation for the price of one pass.

With the Gram matrix G of a held-out set, its training set's is the total less G, and the held-out
sum of squares of a fit v = [intercept, slopes, -1] is v'Gv. Where either subtraction loses too
many digits, that quantity is summed over the rows instead. Without Gram matrices, all of them are.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from .._backend import HOST, Array, device_of, fetch, move, ops
from .._backend.arrays import spans
from .._data import ArrayRows, Block, reduce_pieces, subsets
from .._data.missing import NoWeightError
from .._data.subsets import Subset
from . import coordinates
from .preprocessing import Preprocessor
from .problem import LeastSquaresProblem
from .statistics import (
    GramStats,
    Measurements,
    block_gram_stats,
    gram_pass_options,
    measure_columns,
    measure_gram,
    measure_in_safe_range,
    on_host,
)

xp = HOST.xp

# Where a subtraction leaves less than these shares, the rows are read again.
MIN_TRAINING_SHARE = 1e-5  # of a column's sum of squares, left to a training set
MIN_ERROR_SHARE = 1e-7  # of the size of the terms in v'Gv, left as the squared error


class Split(NamedTuple):
    test: Subset
    train: Subset | None = None  # None: all other rows


class HeldOutErrors(NamedTuple):
    """Weighted means over a held-out set, on the host and in the data's units."""

    errors: Array  # (fits, targets): squared
    variances: Array  # (targets,): of y about its own mean


@dataclass(frozen=True)
class Fold:
    """One split: the measurements to fit on, and the rows to score the fits on."""

    train: Measurements  # if it holds a Gram matrix, its `problem` may still read all rows
    test: Subset
    problem: LeastSquaresProblem  # of all rows
    gram: GramStats | None  # of the held-out rows, on the host

    def held_out(self, slopes: Array, intercepts: Array) -> HeldOutErrors | None:
        """The errors of slopes (fits, features, targets) on the host. None if no row has weight."""
        problem = self.problem
        preprocessor, units = fetch(problem.preprocessor, problem.term_units())
        slopes = slopes * (units.features / units.y)
        levels = intercepts / units.y - preprocessor.y_shift + preprocessor.shift @ slopes
        V = xp.concat([levels[:, None, :], slopes], axis=1)  # (fits, shifted terms, targets)
        sums = None if self.gram is None else _sums_from_gram(self.gram, V)
        if sums is None:
            (sums,) = subsets.reduce_each(
                problem.rows,
                [self.test],
                _sums_from_rows,
                problem.preprocessor,
                -V.transpose(1, 0, 2).reshape(V.shape[1], -1),
                to=HOST,
                min_rows=problem.rows.device.tuning.min_piece_rows,
            )
        if sums is None or not sums.weight:
            return None
        errors = sums.squared_errors.reshape(len(V), -1) / sums.weight
        variances = xp.maximum(sums.yty / sums.weight - (sums.y_totals / sums.weight) ** 2, 0.0)
        return HeldOutErrors(errors * units.y * units.y, variances * units.y * units.y)


class _HeldOutSums(NamedTuple):
    """Weighted sums over held-out rows."""

    weight: Array
    y_totals: Array
    yty: Array
    squared_errors: Array  # for each fit and target


def _sums_from_gram(G: GramStats, V: Array) -> _HeldOutSums | None:
    """The sums for the fits V, or None if cancellation leaves their errors too few digits."""
    columns = V.transpose(2, 1, 0)
    errors = G.yty[:, None] + xp.sum(columns * (G.XtX @ columns - 2 * G.Xty.T[:, :, None]), axis=1)
    uncancelled = (xp.sqrt(G.squares) @ abs(columns) + xp.sqrt(G.yty)[:, None]) ** 2
    if not (errors >= MIN_ERROR_SHARE * uncancelled).all():
        return None
    return _HeldOutSums(G.XtX[0, 0], G.Xty[0], G.yty, errors.T)


def _sums_from_rows(block: Block, preprocessor: Preprocessor, V: Array) -> _HeldOutSums:
    """A block's sums. V holds minus the fits side by side, with their targets running fastest."""

    def on_piece(piece: Block) -> _HeldOutSums:
        _, Y, w = loaded = preprocessor.load(piece)
        device, (m, k) = device_of(Y), Y.shape
        Y = ops.as_float64(Y) - preprocessor.y_shift
        P = preprocessor.combine(loaded, V)
        errors = device.xp.reshape(device.xp.reshape(P, (m, -1, k)) + Y[:, None, :], (m, -1))
        w = device.ones(m) if w is None else w
        return _HeldOutSums(
            device.xp.sum(w), w @ Y, ops.column_squares(Y, w), ops.column_squares(errors, w)
        )

    return reduce_pieces(on_piece, block, coordinates.piece_height(block, V.shape[1]))


def _grams(problem: LeastSquaresProblem, sets: Sequence[Subset]) -> list[GramStats]:
    """The Gram matrix of each set of rows, on the host, from one pass."""
    d, k = problem.rows.n_features, problem.rows.n_targets
    found = subsets.reduce_each(
        problem.rows,
        sets,
        block_gram_stats,
        problem.preprocessor,
        False,
        to=HOST,
        **gram_pass_options(problem),
    )
    return [
        G or GramStats(HOST.zeros((1 + d, 1 + d)), HOST.zeros((1 + d, k)), HOST.zeros(k), 0, 0.0)
        for G in found
    ]


def _spreads(G: GramStats, is_centred: bool) -> Array:
    """The sums of squares of the ones, and of the features and targets about their means."""
    squares, totals = xp.concat([G.squares, G.yty]), xp.concat([[0.0], G.sums[1:], G.Xty[0]])
    return squares - is_centred * totals * totals / G.XtX[0, 0]


class CrossValidation:
    """The folds of a problem, and in `whole` the measurements of all its rows.

    With Gram matrices, those and the folds' algebra are on the host.
    """

    def __init__(
        self,
        problem: LeastSquaresProblem,
        splits: Sequence[Split],
        is_partition: bool,
        uses_gram: bool,
    ) -> None:
        """`is_partition` says that each row is held out exactly once."""
        self.splits, self._is_partition = splits, is_partition
        self._total: GramStats | None = None
        self._first_grams: list[Any] = []  # of the held-out sets that the first pass measures
        rows = problem.rows
        gram_entries = (1 + rows.n_features) ** 2
        self._folds_per_pass = max(1, rows.device.tuning.fold_gram_entries // gram_entries)
        if uses_gram:
            problem = replace(problem, preprocessor=move(problem.preprocessor, HOST), device=HOST)
            self.whole = measure_in_safe_range(problem, self._first_pass, 0.0)
        else:
            self.whole = measure_columns(problem, 0.0)

    def _first_pass(self, problem: LeastSquaresProblem) -> GramStats:
        """Keep the Gram matrices of the first held-out sets, and return that of all rows."""
        tests = [split.test for split in self.splits[: self._folds_per_pass]]
        if self._is_partition and len(tests) == len(self.splits):
            self._first_grams = _grams(problem, tests)
            total = GramStats(*map(sum, zip(*self._first_grams, strict=True)))
        else:
            total, *self._first_grams = _grams(problem, [slice(0, problem.rows.n_rows), *tests])
        self._total = total
        return total

    def folds(self) -> Iterator[Fold]:
        problem = self.whole.problem
        for span in spans(len(self.splits), self._folds_per_pass):
            splits, grams = self.splits[span], self._first_grams
            if not grams:
                grams = [None] * len(splits)
            elif span.start:
                grams = _grams(problem, [split.test for split in splits])
            for split, gram in zip(splits, grams, strict=True):
                yield Fold(self._training(split, gram), split.test, problem, gram)

    def _training(self, split: Split, held: GramStats | None) -> Measurements:
        """Measure a training set: by subtraction where that is accurate, and else from its rows."""
        problem, total = self.whole.problem, self._total
        if held is not None and total is not None and split.train is None:
            rest = GramStats(*(a - b for a, b in zip(total, held, strict=True)))
            before = xp.concat([total.squares, total.yty])
            if (_spreads(rest, bool(problem.n_intercept)) >= MIN_TRAINING_SHARE * before).all():
                return Measurements.of(problem, rest, on_host(rest))
        chosen = split.test if split.train is None else split.train
        rows = subsets.reweighted_to(problem.rows, chosen, is_left_out=split.train is None)
        if isinstance(rows, ArrayRows):  # the held-out rows may have drawn the shifts away
            problem = LeastSquaresProblem.of(rows, bool(problem.n_intercept))
        measure = measure_columns if held is None else measure_gram
        try:
            return measure(replace(problem, rows=rows), 0.0)
        except NoWeightError:
            raise ValueError(
                "A training set of cv has no row of any weight. Use a splitter that shuffles, or "
                "leave out the rows of weight zero."
            ) from None
