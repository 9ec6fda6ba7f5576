"""Heteroskedasticity-consistent covariances, for rows whose errors have unequal variances.

The meat of the sandwich is Σ e² u u' / (1 - h)^power over the rows u, with residuals e and
leverages h. HC0 is White's (1980), with power 0. HC1 multiplies it by n / (n - rank), and HC2 and
HC3 have the powers 1 and 2 (MacKinnon and White, 1985).
"""

import functools
import math

from ..._backend import Array, namespace, ops
from ..._backend.arrays import ratio
from ..._data import Block, Rows
from .residuals import RowResiduals, checked_sums
from .sandwich import Sandwich
from .solved_fit import SolvedFit

HC_POWERS = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2}


def sandwich(fit: SolvedFit, rows: Rows, kind: str) -> Sandwich:
    """The covariance named by a key of `HC_POWERS`, from one pass over the training rows."""
    on_block = functools.partial(_block_sums, HC_POWERS[kind])
    meat, unknown = checked_sums(rows, on_block, fit, result_size=rows.n_targets * fit.rank**2)
    if fit.df <= 0:
        meat = meat * math.nan
    elif kind == "HC1":
        meat = meat * (fit.n_rows / fit.df)
    return Sandwich(kind, meat, unknown=None if type(unknown) is float else unknown)


def _block_sums(power: int, _: Block, measured: RowResiduals, e: Array) -> tuple[Array, Array]:
    """The block's part of `Sandwich.meat`, and of `Sandwich.unknown` (0.0 if none)."""
    xp, U = namespace(measured.U), measured.U
    inflated, unknown = e, 0.0
    if power:
        inflated = ratio(e, measured.one_minus_leverage ** (power / 2))
        has_full_leverage = measured.one_minus_leverage[:, 0] == 0  # then e² / (1 - h) is 0 / 0
        if xp.any(has_full_leverage):
            unknown = ops.self_product(U[has_full_leverage])
    meat = xp.stack([ops.self_product(U * inflated[:, j : j + 1]) for j in range(e.shape[1])])
    return meat, unknown
