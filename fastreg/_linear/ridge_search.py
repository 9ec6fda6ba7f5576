"""The search for ridge's alpha: each alpha's slopes and held-out errors.

Where a decomposition is affordable, they are exact (`ridge_loo`, `ridge_spectrum`). Otherwise they
come from iteration (`ridge_subspace`).
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from .._backend import HOST, Array, fetch, namespace
from .._backend.random import sample_indices
from .._data import Rows, subsets
from . import auto, direct, per_target, predictions, ridge_loo, ridge_spectrum, ridge_subspace
from .accuracy.error_bounds import trusted_inflation
from .accuracy.rank_revealing import factorize
from .cross_validation import CrossValidation, Fold, Split
from .dual_equation import DualEquation
from .equation import NormalEquation
from .factor import Factor, solve_cholesky
from .iterative.scaling import feature_spreads
from .predictions import Predictions
from .problem import LeastSquaresProblem
from .result import LinearFit
from .statistics import Measurements, measure_columns, measure_gram

xp = HOST.xp

EXACT_SIZE = 2048  # up to this size of the Gram matrix, folds are always decomposed
EXACT_STEPS = 300  # a larger one is, if that takes no longer than this many steps of descent
HELD_OUT_PART = 10  # in place of leave-one-out, one row in this many is held out
ROUGH_TOL = 1e-3  # of an iterated path, well below the noise of one held-out part
FOLD_TOL = 1e-6  # of an iterated path on the user's folds, which should rank as exact fits do
COLUMN_MARGINS = 1e-4, 1e3  # without an SVD, the grid spans the columns' sums of squares by these


class Trial(NamedTuple):
    """Each alpha's errors on one set of held-out rows, on the host."""

    errors: Array  # (alphas, targets): the weighted mean squares, in the search's unit
    variances: Array  # (targets,): of the held-out y, in that unit
    predict: Callable[[slice], Predictions]  # for some of the alphas
    converged: bool = True


class AlphaSearch(NamedTuple):
    """All that is needed to choose an alpha, and to fit with it."""

    alphas: Array  # on the host
    slopes: Array  # (alphas, targets, features): the fits of all rows
    trials: Iterable[Trial]
    whole: Measurements  # of all rows
    refit: Callable[[Sequence[float]], LinearFit]  # for one alpha, or one for each target
    unit: float = 1.0  # of y, in which squared errors cannot overflow
    is_exact: bool = True


def _refit(whole: Measurements, B: DualEquation | None, alphas: Sequence[float]) -> LinearFit:
    """The fit of all rows, from what the search has already measured where that is possible."""
    problem = whole.problem
    if problem.preprocessor.units is None and B is not None:
        return per_target.from_dual(B, alphas)
    if problem.preprocessor.units is None and whole.XtX is not None:
        return per_target.from_gram(whole, alphas)
    # Units were chosen without the penalty, so a fit that needs them starts afresh.
    solver = "auto" if B is None and whole.XtX is None else "normal"
    return per_target.solve(problem.rows, alphas, bool(problem.n_intercept), solver)


def _by_alpha(slopes: Array, y_units: Array) -> Array:
    """A decomposition's slopes as (alphas, targets, features), in the data's units."""
    shape = (-1, y_units.shape[0], slopes.shape[0])
    return namespace(y_units).reshape(slopes.T, shape) * y_units[:, None]


def leave_one_out(rows: Rows, fit_intercept: bool, alphas: Sequence[float] | None) -> AlphaSearch:
    """Search by exact leave-one-out errors, or on one random split if memory is too small."""
    problem, n = LeastSquaresProblem.of(rows, fit_intercept), rows.n_rows
    if not direct.fits_in_memory(direct.gram_size(rows), rows.device):
        split = Split(sample_indices(HOST, n, max(1, n // HELD_OUT_PART)))
        validation = CrossValidation(problem, [split], is_partition=False, uses_gram=False)
        return _iterated(validation, alphas, ROUGH_TOL)
    is_wide = direct.is_wide(rows)
    whole = (measure_columns if is_wide else measure_gram)(problem, 0.0)
    if whole.n_rows < 2:
        raise ValueError("Leaving a row out needs two rows of positive weight, not 1 sample.")
    B = DualEquation(whole) if is_wide else None
    found = ridge_loo.wide(B, alphas) if B else ridge_loo.tall(whole, alphas)
    units = whole.problem.term_units().y
    grid, squares, y_units, yty, totals = fetch(
        found.alphas, found.squares, units, whole.yty, whole.y_totals
    )
    unit = float(y_units.max())
    to_mean = (y_units / unit) ** 2 / whole.weight
    trial = Trial(squares * to_mean, (yty - totals**2 / whole.weight) * to_mean, found.predict)
    refit = functools.partial(_refit, whole, B)
    return AlphaSearch(grid, _by_alpha(found.slopes, units), [trial], whole, refit, unit)


def on_splits(
    rows: Rows,
    fit_intercept: bool,
    alphas: Sequence[float] | None,
    splits: Sequence[Split],
    is_partition: bool,
) -> AlphaSearch:
    """Search by cross-validation on the given splits."""
    problem, size = LeastSquaresProblem.of(rows, fit_intercept), direct.gram_size(rows)
    is_exact = auto.suits_direct(problem, xp.inf if size <= EXACT_SIZE else EXACT_STEPS)
    uses_gram = is_exact and not direct.is_wide(rows)
    validation = CrossValidation(problem, splits, is_partition, uses_gram)
    if not is_exact:
        return _iterated(validation, alphas, FOLD_TOL)
    whole = validation.whole
    B = None if uses_gram else DualEquation(whole)
    grid, slopes = _exact_path(whole, alphas, B)
    trials = _trials(validation, lambda fold: (_training_path(fold, grid.tolist()), True))
    return AlphaSearch(grid, slopes.mT, trials, whole, functools.partial(_refit, whole, B))


def _exact_path(
    measured: Measurements,
    alphas: Sequence[float] | None,
    B: DualEquation | None,
    factor: Factor | None = None,
) -> tuple[Array, Array]:
    """The alphas and the slopes (alphas, features, targets), on the host."""
    if B is None:
        factor = factor or factorize(NormalEquation(measured, 0.0), trusted_inflation(measured))
        found = ridge_spectrum.of_tall(measured.problem, factor, alphas)
    else:
        found = ridge_spectrum.of_wide(B, alphas)
    grid, slopes, y = fetch(found.spectrum.alphas, found.slopes, measured.problem.term_units().y)
    return grid, _by_alpha(slopes, y).mT


def _training_path(fold: Fold, alphas: Sequence[float]) -> Array:
    """The exact slopes (alphas, features, targets) of a fold's training set."""
    train, rows = fold.train, fold.problem.rows
    if train.XtX is None:
        if train.n_rows <= train.problem.n_intercept:
            return HOST.zeros((len(alphas), rows.n_features, rows.n_targets))
        return _exact_path(train, alphas, DualEquation(train))[1]
    factor = solve_cholesky(NormalEquation(train, 0.0), trusted_inflation(train))
    if factor is None and train.problem.rows is rows:
        # The matrix came by subtraction. Only the training rows can tell what is collinear.
        rows = subsets.reweighted_to(rows, fold.test, is_left_out=True)
        train = replace(train, problem=replace(train.problem, rows=rows))
    return _exact_path(train, alphas, None, factor)[1]


def _iterated(
    validation: CrossValidation, alphas: Sequence[float] | None, tol: float
) -> AlphaSearch:
    """Search without a decomposition. The folds are solved to `tol`."""
    whole = validation.whole
    features, units = fetch(feature_spreads(whole), whole.problem.term_units())
    lengths = xp.sqrt(features.spread) * units.features[:, 0] * units.root_w
    grid = ridge_spectrum.grid(lengths[features.varies], alphas, COLUMN_MARGINS)
    slopes, _ = ridge_subspace.path(whole, grid.tolist(), ROUGH_TOL)
    trials = _trials(validation, lambda fold: ridge_subspace.path(fold.train, grid.tolist(), tol))
    refit = functools.partial(_refit, whole, None)
    return AlphaSearch(grid, slopes.mT, trials, whole, refit, is_exact=False)


def _trials(
    validation: CrossValidation, path_of: Callable[[Fold], tuple[Array, bool]]
) -> Iterator[Trial]:
    """Yield a trial for each fold whose held-out rows have any weight."""
    for fold in validation.folds():
        slopes, converged = path_of(fold)
        intercepts = _intercepts(fold.train, slopes)
        held = fold.held_out(slopes, intercepts)
        if held is not None:
            predict = functools.partial(_predict, fold, slopes, intercepts)
            yield Trial(held.errors, held.variances, predict, converged)


def _predict(fold: Fold, slopes: Array, intercepts: Array, span: slice) -> Predictions:
    return predictions.of_subset(fold.problem.rows, fold.test, slopes[span], intercepts[span])


def _intercepts(measured: Measurements, slopes: Array) -> Array:
    """The intercepts that put each fit through the means."""
    problem, first = measured.problem, measured.problem.n_intercept
    units = problem.term_units()
    x_mean, y_mean = fetch(
        (problem.preprocessor.shift + measured.totals / measured.weight) * units.x[first:],
        (problem.preprocessor.y_shift + measured.y_totals / measured.weight) * units.y,
    )
    return first * (y_mean - x_mean @ slopes)
