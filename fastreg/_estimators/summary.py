"""The record that `LinearRegression.summary` returns, and how it prints."""

import functools
import html
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from .._backend import Array, device_of, fetch, running_on, to_device, to_host
from .._linear.inference.table import Statistics, condition_number
from .hypotheses import TermIndex, WaldTest, wald_test

_MARK = "[!]"  # marks a term that is not identifiable; ASCII, so that any console can print it
_NOT_IDENTIFIABLE = f"{_MARK} Not identifiable: constant, or collinear with other terms."
_FEW_CLUSTERS = "n/a: the clustered variance is zero or negative. F needs more clusters than terms."


class _Column(NamedTuple):
    """A column of the table, which has a value for each term."""

    attribute: str
    frame_label: str
    digits: int  # the significant digits that are printed


class _Section(NamedTuple):
    """The printed text for one target."""

    title: str
    table: list[list[str]]  # the header, and then a row for each term
    notes: list[str]  # the lines below the table


_COLUMNS = (
    _Column("estimates", "estimate", 6),
    _Column("std_errors", "std_error", 6),
    _Column("t_values", "t_value", 4),
    _Column("p_values", "p_value", 3),
    _Column("conf_low", "conf_low", 6),
    _Column("conf_high", "conf_high", 6),
)
_MEASURES_OF_FIT = (
    "sigma",
    "r2",
    "adjusted_r2",
    "f_statistic",
    "f_p_value",
    "log_likelihood",
    "aic",
    "bic",
)


@dataclass(frozen=True, repr=False, eq=False)
class Summary(Statistics):
    """A regression table, as `LinearRegression.summary` returns it.

    Print it, read its attributes, convert it with `to_frame`, or test a hypothesis with `test`.
    Its arrays are float64, and live where the model does. For a y of several columns, the
    attributes from `estimates` to `covariance` get a leading axis of targets.

    Attributes
    ----------
    estimates : (terms,)
        The coefficients. The intercept comes first, if there is one.
    std_errors, t_values, p_values, conf_low, conf_high : (terms,)
        Each coefficient's standard error, two-sided t test against zero, and confidence interval.
        They are NaN for a term that is not identifiable.
    sigma : float
        The residual standard error.
    r2, adjusted_r2 : float
        As in R, R² is taken about zero if there is no intercept. As in statsmodels, a constant
        column counts as an intercept.
    f_statistic, f_p_value : float
        The F test that all coefficients but the intercept are zero.
    log_likelihood, aic, bic : float
        For normal errors. As in R, AIC and BIC count sigma as a parameter.
    covariance : (terms, terms)
        The covariance of the estimates. It is NaN for terms that are not identifiable.
    names : list of str
        The name of each term.
    identifiable : (terms,) bool
        Whether the data determines the coefficient.
    n_rows, rank, df_model, df_residual : int
        Rows of weight zero do not count. The intercept counts in the rank.
    df_test : int
        The degrees of freedom of t and of F's denominator: `df_residual`, or with clusters, one
        less than the fewest of `n_clusters`.
    n_dropped : int
        The number of incomplete rows that the fit left out.
    condition_number : float
        The condition number of √w · [1, X] in the data's units; infinite for collinear columns.
    level : float
        The coverage of the confidence intervals.
    robust : {None, "HC0", "HC1", "HC2", "HC3", "HAC", "cluster"}
        The kind of covariance. None is the classical one.
    lags : int or None
        For "HAC", how many rows apart errors may be correlated.
    n_clusters : tuple of int
        The number of clusters, for each way of clustering.
    """

    names: list[str]
    n_dropped: int
    _terms: TermIndex
    _targets: Sequence[Any] | None

    @classmethod
    def of(cls, statistics: Statistics, y_is_vector: bool, **more: Any) -> Self:
        """Build a summary with the further fields in `more`. A vector y has no axis of targets."""
        fields = dict(vars(statistics))
        if y_is_vector:
            fields.update({c.attribute: fields[c.attribute][0, :] for c in _COLUMNS})
            fields.update({name: float(fields[name][0]) for name in _MEASURES_OF_FIT})
        return cls(**fields, **more)

    @functools.cached_property
    def covariance(self) -> Array:
        """The covariance of the estimates, (terms, terms). It is built on first use."""
        with running_on(device_of(self._covariance.loadings)):
            matrix = self._covariance.matrix()
            matrix = matrix[0, ...] if self.estimates.ndim == 1 else matrix
            return to_device(matrix, device_of(self.estimates))

    @functools.cached_property
    def condition_number(self) -> float:
        """The condition number of √w · [1, X]. It is computed on first use."""
        qr, loadings = self._covariance.qr, self._covariance.loadings
        with running_on(device_of(loadings)):
            return condition_number(qr, loadings)

    def test(self, terms_or_matrix: Any, value: Any = 0) -> WaldTest:
        """Test that some terms, or linear combinations of them, all equal `value`.

        This is Wald's F test, with this summary's covariance. The result is a `WaldTest`.

        Parameters
        ----------
        terms_or_matrix : a name, a list of names, (terms,) or (contrasts, terms)
            A name is a term's, or a column's, which stands for all its levels. A matrix has a row
            for each combination ("contrast"), and a column for each of `names`, the intercept
            included.
        value : number, (contrasts,) or (targets, contrasts)
            What each term or contrast equals under the hypothesis.
        """
        return wald_test(self._covariance, self._terms, terms_or_matrix, value, self.estimates)

    def to_frame(self) -> Any:
        """Return the table as a pandas frame, indexed by term, or by target and term."""
        try:
            import pandas
        except ImportError as error:
            raise ImportError("to_frame needs pandas: `pip install pandas`.") from error
        columns = fetch(*(getattr(self, column.attribute) for column in _COLUMNS))
        index = pandas.Index(self.names, name="term")
        if self.estimates.ndim == 2:
            targets = self._targets or range(self.estimates.shape[0])
            index = pandas.MultiIndex.from_product([targets, index], names=["target", "term"])
        data = {
            c.frame_label: values.reshape(-1) for c, values in zip(_COLUMNS, columns, strict=True)
        }
        return pandas.DataFrame(data, index)

    def __repr__(self) -> str:
        parts = []
        for title, table, notes in self._sections():
            widths = [max(map(len, column)) for column in zip(*table, strict=True)]
            lines = [
                "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
                for name, *cells in table
            ]
            parts.append("\n".join([title, "", *lines, "", *notes]))
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        def row(tag: str, cells: list[str]) -> str:
            return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

        return "".join(
            f"<table><caption>{html.escape(title)}</caption><thead>{row('th', head)}</thead>"
            f"<tbody>{''.join(row('td', cells) for cells in body)}</tbody></table>"
            f"<p>{'<br>'.join(map(html.escape, notes))}</p>"
            for title, (head, *body), notes in self._sections()
        )

    def _sections(self) -> list[_Section]:
        """Return the text for each target."""
        columns = {
            c.attribute: to_host(getattr(self, c.attribute)).reshape(-1, len(self.names))
            for c in _COLUMNS
        }
        measures = {name: to_host(getattr(self, name)).reshape(-1) for name in _MEASURES_OF_FIT}
        identifiable = to_host(self.identifiable)
        tail = 50 * (1 - self.level)  # the percentage that lies beyond each end of an interval
        header = ["", "estimate", "std. error", "t", "p", f"{tail:g}%", f"{100 - tail:g}%"]
        labels = [
            (name if name.isprintable() else repr(name)) + ("" if known else f" {_MARK}")
            for name, known in zip(self.names, identifiable, strict=True)
        ]
        title = f"Least squares on {self.n_rows:,} rows{self._kind_of_errors()}"

        sections = []
        n_targets = len(columns["estimates"])
        for target in range(n_targets):
            rows = [
                [label, *(_number(columns[c.attribute][target, j], c.digits) for c in _COLUMNS)]
                for j, label in enumerate(labels)
            ]
            notes = self._notes({name: _number(measures[name][target]) for name in measures})
            if not identifiable.all():
                notes.append(_NOT_IDENTIFIABLE)
            tests = [*columns["std_errors"][target][identifiable], measures["f_statistic"][target]]
            if self.n_clusters and any(map(math.isnan, tests)):
                notes.append(_FEW_CLUSTERS)
            suffix = f", target {target}" if n_targets > 1 else ""
            sections.append(_Section(title + suffix, [header, *rows], notes))
        return sections

    def _kind_of_errors(self) -> str:
        if self.n_clusters:
            counts = " and ".join(f"{count:,}" for count in self.n_clusters)
            return f", standard errors from {counts} clusters"
        if self.lags is not None:
            return f", Newey-West standard errors with {self.lags} lag{'s' * (self.lags != 1)}"
        return f", {self.robust} standard errors" if self.robust else ""

    def _notes(self, shown: dict[str, str]) -> list[str]:
        """Return the lines below a table, from the measures of fit as text."""
        dropped = f"Rows left out for missing values: {self.n_dropped:,}"
        return [
            *([dropped] if self.n_dropped else []),
            f"Residual standard error {shown['sigma']} on {self.df_residual:,} degrees of freedom",
            f"R^2 {shown['r2']}, adjusted {shown['adjusted_r2']}",
            f"F({self.df_model}, {self.df_test}) {shown['f_statistic']}, p {shown['f_p_value']}",
            f"Log-likelihood {shown['log_likelihood']}, AIC {shown['aic']}, BIC {shown['bic']}",
            f"Rank {self.rank} of {len(self.names)}, "
            f"condition number {_number(self.condition_number, 3)}",
        ]


def _number(value: float, digits: int = 6) -> str:
    return "n/a" if math.isnan(value) else f"{value:.{digits}g}"
