"""Clustered and Newey–West errors, the covariance matrix and Wald tests, against statsmodels."""

import datetime
import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import statsmodels.api as sm
from numpy.testing import assert_allclose

import fastreg
from fastreg import LinearRegression
from fastreg._backend import device_of, ops, to_device, to_host
from fastreg._data import cluster_codes

N = 1500


def close(got, expected, rtol=1e-9):
    assert to_host(got).shape == np.shape(expected)
    assert_allclose(to_host(got), expected, rtol=rtol, equal_nan=False)


def panel(rng, n=N):
    """Rows of 40 firms and 23 days, with errors that share both. Some weights are zero."""
    firm, day = rng.integers(40, size=n), rng.integers(23, size=n)
    X = rng.normal(size=(n, 3)) + rng.normal(size=(40, 3))[firm] + [0, 5, -2]
    noise = rng.normal(size=(n, 2)) + rng.normal(size=(40, 2))[firm] + rng.normal(size=(23, 2))[day]
    w = rng.uniform(0.2, 3, n) * (rng.random(n) > 0.1) * (firm != 7)
    w[300:700] = 0  # whole blocks
    return X, X @ rng.normal(0, 0.2, (3, 2)) + noise, w, firm, day


def statsmodels_fit(X, y, w=None, intercept=True, cluster=None, robust=None, lags=None):
    w = np.ones(len(y)) if w is None else w
    A, kept, options = np.c_[np.ones(len(X)), X] if intercept else X, w > 0, {}
    if cluster is not None:
        groups = np.transpose(cluster)[kept]
        options = {"cov_type": "cluster", "cov_kwds": {"groups": groups}}
    elif robust:
        options = {"cov_type": robust, "cov_kwds": {"maxlags": lags} if robust == "HAC" else None}
    return sm.WLS(y[kept], A[kept], w[kept]).fit(use_t=True, **options)


def assert_same(summary, expected, target=None):
    def own(name):
        values = to_host(getattr(summary, name))
        return values if target is None else values[target]

    close(own("std_errors"), expected.bse)
    close(own("p_values"), expected.pvalues)
    close(own("conf_low"), expected.conf_int()[:, 0])
    close(own("covariance"), expected.cov_params())
    close(own("f_statistic"), np.squeeze(expected.fvalue))
    close(own("f_p_value"), np.squeeze(expected.f_pvalue))


def kinds(firm, day):
    """The options of `summary` for each kind of covariance."""
    return {
        "classical": {},
        "HC3": {"robust": "HC3"},
        "HAC": {"robust": "HAC", "lags": 6},
        "one way": {"cluster": firm},
        "two ways": {"cluster": (firm, day)},
    }


KINDS = list(kinds(None, None))


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("kind", KINDS)
def test_covariances_and_tests_match_statsmodels(xp, small_blocks, rng, kind, intercept):
    X, Y, w, firm, day = panel(rng)
    data = xp(X), xp(Y), xp(w)
    model = LinearRegression(fit_intercept=intercept).fit(*data)
    summary = model.summary(*data, **kinds(xp(firm), xp(day))[kind])
    C, values = rng.normal(size=(2, 3 + intercept)), rng.normal(0, 0.1, (2, 2))
    test = summary.test(xp(C), xp(values))
    assert device_of(summary.covariance) == device_of(test.p_value) == xp.device
    for j in range(2):
        expected = statsmodels_fit(X, Y[:, j], w, intercept, **kinds(firm, day)[kind])
        assert_same(summary, expected, j)
        theirs = expected.f_test((C, values[j]))
        close(to_host(test.f_statistic)[j], theirs.fvalue)
        close(to_host(test.p_value)[j], theirs.pvalue)
        assert test.df == (theirs.df_num, theirs.df_denom)


@pytest.mark.parametrize("lags", [0, 1, 2, 6, 400, None])
def test_newey_west_errors_hold_for_lags_shorter_and_longer_than_a_block(
    xp, small_blocks, rng, lags
):
    X, Y, *_ = panel(rng)
    data = xp(X), xp(Y[:, 0])
    summary = LinearRegression().fit(*data).summary(*data, robust="HAC", lags=lags)
    assert summary.lags == (7 if lags is None else lags)
    assert_same(summary, statsmodels_fit(X, Y[:, 0], robust="HAC", lags=summary.lags))
    assert f"Newey-West standard errors with {summary.lags} lag" in repr(summary)


def dates(g):
    return np.datetime64("2020-01-01", "ns") + g.astype("m8[D]")


LABELS = {
    "list": lambda g: g.tolist(),
    "negative": lambda g: (6 * g - 120).astype(np.int8),
    "huge": lambda g: np.uint64(2**63) + g.astype(np.uint64),
    "scattered": lambda g: g * 10**12,
    "float": lambda g: g / 7,
    "text": lambda g: np.char.add("firm ", g.astype(str)),
    "mixed list": lambda g: [str(i // 2) if i % 2 else i // 2 for i in g.tolist()],
    "dates": dates,
    "date objects": lambda g: [datetime.date(2000 + i, 1, 1) for i in g],
    "zoned": lambda g: pd.Series(dates(g)).dt.tz_localize("Asia/Tokyo"),
    "categorical": lambda g: pd.Categorical(g, categories=range(99, -1, -1)),
    "categorical series": lambda g: pd.Series(g).astype(str).astype("category"),
    "index": pd.Index,
    "nullable": lambda g: pd.Series(g + 2**60, dtype="Int64"),
    "frame": lambda g: pd.DataFrame({"g": g}),
    "Polars": lambda g: pl.Series(g).cast(pl.String).cast(pl.Categorical),
    "lazy Polars": lambda g: pl.LazyFrame({"g": g}),
    "Arrow": lambda g: pa.array(g.astype(str)),
    "Dask": lambda g: da.from_array(g, 400),
}


@pytest.mark.parametrize("kind", LABELS)
def test_labels_may_be_of_any_kind(rng, kind):
    X, Y, _, firm, _ = panel(rng)
    summary = LinearRegression().fit(X, Y[:, 0]).summary(X, Y[:, 0], cluster=LABELS[kind](firm))
    close(summary.std_errors, statsmodels_fit(X, Y[:, 0], cluster=firm).bse)
    assert (summary.n_clusters, summary.df_test, summary.robust) == ((40,), 39, "cluster")


@pytest.mark.parametrize("kind", ["scattered", "float", "text", "mixed list", "dates"])
def test_labels_need_no_pandas(rng, monkeypatch, kind):
    X, Y, _, firm, _ = panel(rng)
    expected = statsmodels_fit(X, Y[:, 0], cluster=firm).bse
    monkeypatch.setattr(cluster_codes.dependencies, "get_pandas", lambda: None)
    summary = LinearRegression().fit(X, Y[:, 0]).summary(X, Y[:, 0], cluster=LABELS[kind](firm))
    close(summary.std_errors, expected)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table])
def test_two_ways_may_be_columns_vectors_or_names(rng, library):
    X, Y, _, firm, day = panel(rng)
    X[:, 2], y = day, Y[:, 0]
    features, text = {"a": X[:, 0], "b": X[:, 1], "day": day}, firm.astype(str)
    model, expected = (
        LinearRegression().fit(library(features), y),
        statsmodels_fit(X, y, cluster=(firm, day)),
    )
    for cluster in np.c_[firm, day], library({"f": text, "d": day}), (text, "day"), [firm, day]:
        close(model.summary(library(features), y, cluster=cluster).std_errors, expected.bse)
    summary = model.summary(library({"firm": text, **features}), y, cluster=["firm", "day"])
    assert_same(summary, expected)
    assert "from 40 and 23 clusters" in repr(summary) and "F(3, 22)" in repr(summary)


@pytest.mark.parametrize("kind", KINDS[1:])
@pytest.mark.parametrize(
    "source", ["sparse", "Dask", "Dask frame", "batches", "frame batches", "loaded", "cg"]
)
def test_every_source_of_rows_gives_the_same_errors(small_blocks, rng, tmp_path, source, kind):
    X, Y, w, firm, day = panel(rng)
    X[:, 0] *= X[:, 0] > 1
    X[:, 1] += 100
    y, options = Y[:, 0], kinds(firm, day)[kind]
    expected = statsmodels_fit(X - [0, 100, 0], y, w, **options)
    frame = pd.DataFrame(X, columns=list("abc")).assign(y=y, w=w, firm=firm.astype(str), day=day)
    named = kinds("firm", "day")[kind]
    extra = [*np.atleast_1d(named.get("cluster", [])).tolist()]
    model, data = LinearRegression(solver="cg" if source == "cg" else "auto"), (X, y, w)
    cuts = [slice(*ends) for ends in [(0, 2), (2, 2), (2, 5), (5, 350), (350, 600), (600, N)]]

    def frames(extra):
        return lambda: ((frame[[*"abc", *extra]][s], y[s], w[s]) for s in cuts)

    if source == "batches":
        data = (lambda: ((X[s], y[s], w[s]) for s in cuts),)
        model.fit_batches(*data)
    elif source == "frame batches":
        model.fit_batches(frames([]))
        data, options = (frames(extra),), named
    elif source == "Dask frame":
        lazy = dd.from_pandas(frame, npartitions=11)
        model.fit(lazy[list("abc")], lazy.y, lazy.w)
        data, options = (lazy[[*"abc", *extra]], lazy.y, lazy.w), named
    else:
        if source == "sparse":
            data = scipy.sparse.csr_array(X), y, w
        elif source == "Dask":
            data = da.from_array(X, ((2, 3, 0, 345, 250, 900), 3)), y, w
            options = kinds(da.from_array(firm, 333), dates(day))[kind]
        model.fit(*data)
    if source == "loaded":
        fastreg.save(model, tmp_path / "model")
        model = fastreg.load(tmp_path / "model")
    summary = model.summary(*data, **options)
    close(summary.covariance[1:, 1:], expected.cov_params()[1:, 1:])
    close(summary.p_values[1:], expected.pvalues[1:])


def test_sparse_rows_and_batches_may_be_on_a_device(xp, small_blocks, rng):
    X, Y, w, firm, day = panel(rng)
    X[:, 0], y = X[:, 0] * (X[:, 0] > 0), Y[:, 0]
    expected = statsmodels_fit(X, y, w, cluster=(firm, day))

    def batches():
        return ((xp(X[s]), xp(y[s]), xp(w[s])) for s in (slice(700), slice(700, N)))

    model = LinearRegression().fit_batches(batches)
    assert_same(model.summary(batches, cluster=(xp(firm), day.astype(str))), expected)
    if xp.name != "strict":
        sparse = to_device(scipy.sparse.csr_array(X), xp.device)
        assert_same(model.summary(sparse, xp(y), xp(w), cluster=(firm, xp(day / 2))), expected)
        streamed = LinearRegression(backend=xp.name).fit(X, y, w)
        assert_same(streamed.summary(X, y, w, cluster=(firm, day)), expected)
        close(
            streamed.summary(X, y, w, robust="HAC", lags=3).std_errors,
            statsmodels_fit(X, y, w, robust="HAC", lags=3).bse,
        )


@pytest.mark.parametrize(("m", "d", "count"), [(1, 1, 1), (257, 3, 300), (1031, 1, 7), (90, 33, 2)])
def test_sums_by_group_match_a_loop(xp, rng, m, d, count):
    X, groups, factors = rng.normal(size=(m, d)), rng.integers(count, size=m), rng.normal(size=m)
    X *= X > -0.5
    expected = np.array([factors[groups == g] @ X[groups == g] for g in range(count)])
    blocks = [xp(X), xp(X.T).T]
    blocks += [] if xp.name == "strict" else [to_device(scipy.sparse.csr_array(X), xp.device)]
    for block in blocks:
        for function in ops.group_sums, ops.group_sums.dispatch(object):
            got = function(block, xp(groups), count, xp(factors))
            assert_allclose(to_host(got), expected, rtol=1e-12, atol=1e-13)


def test_missing_labels_matter_only_in_rows_that_count(rng):
    X, Y, w, firm, _ = panel(rng)
    y = Y[:, 0]
    model, expected = LinearRegression().fit(X, y, w), statsmodels_fit(X, y, w, cluster=firm).bse
    for make in (
        lambda gaps: np.where(gaps, np.nan, firm),
        lambda gaps: np.ma.array(firm, mask=gaps),
        lambda gaps: [np.nan if gap else str(g) for g, gap in zip(firm, gaps, strict=True)],
        lambda gaps: pd.Series(dates(firm)).mask(gaps),
        lambda gaps: pd.Series(firm, dtype="category").mask(gaps),
        lambda gaps: pd.Series(firm + 2**60, dtype="Int64").mask(gaps),
        lambda gaps: pa.array(firm + 2**60, mask=gaps),
    ):
        close(model.summary(X, y, w, cluster=make(w == 0)).std_errors, expected)
        with pytest.raises(ValueError, match="missing label"):
            model.summary(X, y, w, cluster=make(np.arange(N) == w.argmax()))


def test_a_variance_that_is_negative_or_rounding_gives_no_number(xp):
    rng = np.random.default_rng(0)
    a, b = np.arange(64) % 4, np.arange(64) // 4 % 4
    X, y = rng.normal(size=(64, 1)), (-1.0) ** (a + b) + 0.1 * rng.normal(size=64)
    summary = LinearRegression().fit(xp(X), xp(y)).summary(xp(X), xp(y), cluster=(a, b))
    expected = statsmodels_fit(X, y, cluster=(a, b)).cov_params()
    close(summary.covariance, expected)
    assert expected[0, 0] < 0 and np.isnan(to_host(summary.std_errors)[0])
    assert np.isnan(summary.test("intercept").p_value) and "zero or negative" in repr(summary)

    levels = xp(np.eye(4)[a][:, 1:])  # each cluster's residuals add up to zero
    summary = LinearRegression().fit(levels, xp(y)).summary(levels, xp(y), cluster=a)
    assert np.isnan(to_host(summary.std_errors)).all() and np.isnan(summary.f_statistic)

    X = xp(rng.normal(size=(64, 4)))
    summary = LinearRegression().fit(X, xp(y)).summary(X, xp(y), cluster=a)
    assert np.isnan(summary.f_statistic) and summary.test(["x0", "x1", "x2"]).f_statistic > 0


@pytest.mark.parametrize("kind", KINDS)
def test_wald_tests_lose_nothing_to_large_offsets(xp, rng, kind):
    X, Y, _, firm, day = panel(rng)
    X, y, offset = np.round(X * 64) / 64, Y[:, 0], 2.0**40
    options, data = kinds(firm, day)[kind], (xp(X + offset), xp(y))
    summary = LinearRegression().fit(*data).summary(*data, **options)
    expected = statsmodels_fit(X, y, **options)
    close(summary.test(["x0", "x2"]).f_statistic, expected.f_test(np.eye(4)[[1, 3]]).fvalue)
    close(summary.test(summary.names).f_statistic, expected.f_test(np.eye(4)).fvalue)
    rows = np.c_[np.ones(2), X[:2]]
    at_rows = summary.test(rows + np.array([0, offset, offset, offset]), [0.5, 1])
    close(at_rows.f_statistic, expected.f_test((rows, [0.5, 1])).fvalue)
    close(summary.test("intercept").p_value, to_host(summary.p_values)[0])


@pytest.mark.parametrize("kind", KINDS)
def test_collinear_columns_allow_only_estimable_contrasts(xp, rng, kind):
    X, Y, _, firm, day = panel(rng)
    X, y, options = np.c_[X[:, 0], np.eye(3)[firm % 3]], Y[:, 0], kinds(firm, day)[kind]
    model = LinearRegression().fit(xp(X), xp(y))
    summary = model.summary(xp(X), xp(y), names=["x", *"abc"], **options)
    expected = statsmodels_fit(X[:, :3], y, **options)
    test = summary.test([[0, 0, 1, 0, -1], [0, 0, 0, 1, -1], [1, 2, 0, 0, 1]], [0, 0.1, 0.2])
    theirs = expected.f_test(([[0, 0, 1, 0], [0, 0, 0, 1], [1, 2, 0, 0]], [0, 0.1, 0.2]))
    close([test.f_statistic, test.p_value], [theirs.fvalue, theirs.pvalue])
    covariance = to_host(summary.covariance)
    close(covariance[1, 1], expected.cov_params()[1, 1])
    assert np.isfinite(covariance).sum() == 1
    for hypothesis in "a", ["x", "intercept"], [0, 0, 1, 1, 0], [0, 0, 1e-200, 0, 0]:
        with pytest.raises(ValueError, match="does not determine"):
            summary.test(hypothesis)


def test_a_test_of_the_intercept_includes_a_constant_column(rng):
    X, Y, *_ = panel(rng)
    summary = LinearRegression().fit(np.c_[X, np.full(N, 5.0)], Y[:, 0]).summary()
    expected = statsmodels_fit(X, Y[:, 0]).pvalues[0]
    for hypothesis in "intercept", [1, 0, 0, 0, 0], [1, 0, 0, 0, 5]:
        close(summary.test(hypothesis).p_value, expected)


def test_the_table_becomes_a_frame(xp, rng):
    X, Y, *_ = panel(rng)
    summary = LinearRegression().fit(xp(X), xp(Y[:, 1])).summary(names=["a", "b", "c"])
    frame, expected = summary.to_frame(), statsmodels_fit(X, Y[:, 1])
    assert frame.index.tolist() == ["intercept", "a", "b", "c"]
    assert " ".join(frame) == "estimate std_error t_value p_value conf_low conf_high"
    columns = expected.params, expected.bse, expected.tvalues, expected.pvalues
    close(frame.to_numpy(), np.column_stack([*columns, expected.conf_int()]))
    both = LinearRegression().fit(xp(X), pd.DataFrame(Y, columns=["u", "v"])).summary()
    close(both.to_frame().loc["v"].to_numpy(), frame.to_numpy())
    assert both.to_frame().index.names == ["target", "term"]


def test_a_summary_can_be_pickled_and_tested_later(rng):
    X, Y, _, firm, _ = panel(rng)
    summary = LinearRegression().fit(X, Y[:, 0]).summary(X, Y[:, 0], cluster=firm)
    assert pickle.loads(pickle.dumps(summary)).test("x1", 0.5) == summary.test("x1", 0.5)


def test_the_bike_table_clustered_by_day_matches_statsmodels(reference_data):
    table = pd.read_csv(reference_data / "real" / "bike_hour.csv")
    X, y = table[["temp", "hum", "windspeed", "workingday"]], table.cnt
    summary = LinearRegression().fit(X, y).summary(X, y, cluster=table.dteday)
    expected = statsmodels_fit(X.to_numpy(), y.to_numpy(), cluster=table.dteday.factorize()[0])
    assert summary.n_clusters == (731,)
    assert_same(summary, expected)


def test_bad_input_is_refused(rng):
    X, Y, _, firm, day = panel(rng)
    X, y, firms = pd.DataFrame(X, columns=list("abc")), Y[:, 0], pd.Series(firm)
    model, lazy = LinearRegression().fit(X, y), dd.from_pandas(X, npartitions=3)

    def batches():
        return ((X[i : i + 500], y[i : i + 500]) for i in range(0, N, 500))

    for data in (X, y), (lazy, y), (batches,):
        for options, message in [
            ({"cluster": firms[::-1]}, "index of cluster"),
            ({"cluster": firm[1:]}, "1499 labels, but X has 1500"),
            ({"cluster": firm[:9]}, "9 labels, but X has 1500"),
            ({"cluster": np.r_[firm, 1]}, "1501 labels"),
            ({"cluster": (firm, day * 0)}, "at least two clusters"),
            ({"cluster": np.c_[firm, day, day]}, "3 columns"),
            ({"cluster": ["a", "b", "c"]}, "one or two columns"),
            ({"cluster": "firm"}, "'firm' is taken as the name"),
            ({"cluster": firm, "robust": "HC1"}, "different covariances"),
            ({"lags": 3}, "robust='HAC'"),
            ({"robust": "HAC", "lags": -1}, "at least 0"),
            ({"robust": "HAC", "lags": 2.5}, "integer"),
            ({"robust": "HAC", "lags": N}, "beyond the 1500 rows"),
            ({"names": "abc"}, "list of 3 names"),
        ]:
            with pytest.raises(ValueError, match=message):
                model.summary(*data, **options)
    test = model.summary().test
    for call, message in [
        (lambda: model.summary(cluster=firm), "need the training data"),
        (lambda: model.summary(batches, y), "function alone"),
        (lambda: model.summary(X, y[::-1], cluster=firm), "not the data"),
        (lambda: model.summary(X, y[::-1], robust="HAC"), "not the data"),
        (lambda: model.summary(X.mask(X > 8), y, cluster=firm), "NaN"),
        (lambda: model.summary(names=[*"aab"]).test("a"), "Several terms"),
        (lambda: test("Intercept"), r"nearest are \['intercept'"),
        (lambda: test([]), "no terms"),
        (lambda: test([1, 0, 0]), "intercept included"),
        (lambda: test([1, 0, 0, np.nan]), "NaN"),
        (lambda: test([0, 0, 0, 0]), "are zero"),
        (lambda: test([[1, 1, 0, 0], [2, 2, 0, 0]]), "follow from the others"),
        (lambda: test([[1, 0.1, 0, 0], [0, 0.2, 0.7, 0], [1, 0.3, 0.7, 0]]), "follow from"),
        (lambda: test(np.eye(5, 4)), "follow from the others"),
        (lambda: test(["a", "b"], [1, 2, 3]), "2 contrasts"),
        (lambda: test(pd.Series([0, 1, 0, 0], ["intercept", *"cba"])), "order of summary.names"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
