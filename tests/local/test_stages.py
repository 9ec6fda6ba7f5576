"""Each stage of local regression, alone, against the plain definition."""

import numpy as np
import pytest

from benchmarks.reports.stages import answered_by
from fastreg import LWLR, Loess
from fastreg._backend import ignore_fp_warnings, ops, to_host
from fastreg._local import dispatch
from fastreg._local.kernels import KERNELS
from fastreg._local.outputs import Layout, Outputs
from fastreg._local.polynomial import Polynomial
from fastreg._local.smoother import Smoother
from fastreg._local.unique_points import UniquePoints
from fastreg._local.window import Window
from tests.local.references import exact_gaussian, smoother_rows, terms
from tests.local.stages import solve_by_elimination

LAYOUTS = {
    "uniform": lambda rng, n, d: rng.random((n, d)),
    "clustered": lambda rng, n, d: rng.normal(0, 0.1, (n, d)) + rng.integers(0, 2, (n, 1)),
    "heavy tails": lambda rng, n, d: 0.15 * rng.standard_t(2, (n, d)),
    "ties": lambda rng, n, d: rng.random((n, d)).round(2),
    "offset": lambda rng, n, d: rng.random((n, d)) + 1.7e9,
}


@pytest.fixture(autouse=True)
def no_plain_formula(tune):
    tune(direct_pairs=0)


def check_stage(xp, rng, stage, layout, d, kernel, degree, k=1.0, span=None, n=700):
    """Most queries must be answered by this stage, and all that it answers must be right."""
    X, Q = LAYOUTS[layout](rng, n, d), LAYOUTS[layout](rng, 150, d)
    Y = np.c_[np.sin(5 * (X - X[0])).sum(axis=1), rng.normal(size=n) + 100]
    w = rng.uniform(0.1, 2, n)

    scale, precision = np.full((d, 1), k), np.full((d, 1), 2.0**-52)
    neighbours = None if span is None else int(n * span)
    window = Window(KERNELS[kernel], Polynomial(d, degree), scale, neighbours)

    def answer(problem, queries):
        found = dispatch.STAGES[stage](problem, queries)
        assert found is not None, "the stage declined; it must accept variance weights here"
        return found

    with ignore_fp_warnings():
        smoother = Smoother(UniquePoints(xp(X.T)), precision, window, xp(Y.T), xp(w))
        smoother.answer = answer
        found = smoother.at(UniquePoints(xp(Q.T)), xp(w / smoother.w_unit))
    done = to_host(found.variance) > 0  # it is NaN for an unanswered query
    assert done.mean() > 0.5
    L = smoother_rows(X, Q[done], k, kernel, degree, w, span)
    assert to_host(found.fitted).T[done] == pytest.approx(L @ Y, rel=1e-11, abs=1e-9)
    variance = to_host(found.variance)[done] / smoother.w_unit
    assert variance == pytest.approx(L**2 @ (1 / w), rel=1e-9)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("d", "degree"), [(1, 0), (1, 1), (1, 2), (2, 1)])
def test_gauss_transform(xp, rng, tune, layout, d, degree):
    tune(tile_pair=1e4)
    check_stage(xp, rng, "Gauss transform", layout, d, "gaussian", degree, 0.1 * d)


@pytest.mark.parametrize(("d", "degree", "k"), [(2, 2, 0.2), (3, 1, 0.4), (1, 2, 50), (2, 1, 50)])
def test_gauss_transform_with_more_terms_or_a_wide_kernel(xp, rng, tune, d, degree, k):
    tune(tile_pair=1e5)
    check_stage(xp, rng, "Gauss transform", "uniform", d, "gaussian", degree, k)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("kernel", "degree", "span"),
    [("tricube", 1, 0.3), ("tricube", 2, 1.0), ("tricube", 0, None), ("epanechnikov", 2, None)],
)
@pytest.mark.parametrize("stage", ["prefix sums", "prefix sums in zones"])
def test_prefix_sums(xp, rng, tune, stage, layout, kernel, degree, span):
    tune(prefix_min_pairs=0, run_min_pairs=1, prefix_piece_rows=2048 if degree == 1 else 20)
    check_stage(xp, rng, stage, layout, 1, kernel, degree, 0.4, span)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("degree", [0, 1, 2])
def test_exponential_scan(xp, rng, tune, layout, degree):
    tune(scan_row_pairs=0)
    check_stage(xp, rng, "exponential scan", layout, 1, "exponential", degree, 0.1, n=1101)


@pytest.mark.parametrize("case", ["sentinel", "narrow", "tails", "skewed", "two clusters"])
def test_one_feature_leaves_hardly_a_query_to_the_quadratic_stages(rng, case):
    x, y = rng.normal(size=(40_000, 1)), rng.normal(size=40_000)
    x = {"sentinel": np.where(x < -0.5, 0, 1.7e9 + 1e6 * x), "skewed": np.exp(x / 2)}.get(case, x)
    x = x + 1000 * (rng.random(x.shape) < 0.4) * (case == "two clusters")
    model = Loess(300 / len(x), degree=1) if case == "narrow" else Loess()
    counts = answered_by(model.fit(x, y), x)
    assert sum(counts.values()) == len(np.unique(x))
    assert counts["small windows"] + counts["tiles"] + counts["windows"] < 64
    some = np.argsort(x[:, 0])[[0, 5, 50, 20_000, -51, -6, -1]]
    expected = smoother_rows(x, x[some], 1.0, "tricube", model.degree, span=model.span) @ y
    assert model.predict(x)[some] == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("stage", ["tiles", "windows"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("d", "kernel", "degree", "k", "span"),
    [
        (1, "gaussian", 2, 0.15, None),
        (2, "gaussian", 1, 0.3, None),
        (2, "exponential", 1, 0.1, None),
        (2, "epanechnikov", 0, 0.3, None),
        (2, "tricube", 2, 1.0, 0.2),
    ],
)
def test_tiles_and_windows(xp, rng, stage, layout, d, kernel, degree, k, span):
    if layout == "heavy tails" and kernel == "gaussian":
        k *= 8  # the reference cannot follow weights that range too widely
    check_stage(xp, rng, stage, layout, d, kernel, degree, k, span, n=1100)


@pytest.mark.parametrize("stage", ["tiles", "windows"])
def test_skipped_rows_do_not_matter(xp, rng, stage):
    check_stage(xp, rng, stage, "uniform", 2, "gaussian", 1, 0.03, n=3000)


@pytest.mark.parametrize(("d", "span"), [(1, None), (2, None), (2, 0.004)])
def test_many_small_windows(rng, d, span):
    X, Q = rng.random((5000, d)), rng.random((2500, d))
    y, k = rng.normal(size=5000), 0.0006 if d == 1 else 0.008
    model = Loess(span, degree=1, normalize=False) if span else LWLR(k)
    L = smoother_rows(X, Q[:40], k, "tricube" if span else "gaussian", span=span)
    assert model.fit(X, y).predict(Q)[:40] == pytest.approx(L @ y, abs=1e-9)


@pytest.mark.parametrize(("degree", "intercept"), [(1, True), (2, True), (1, False), (2, False)])
def test_elimination_alone(xp, rng, monkeypatch, degree, intercept):
    solve_by_elimination(monkeypatch)
    X, y, Q = rng.random((300, 2)), rng.normal(size=300), rng.random((20, 2))
    model = LWLR(0.2, degree=degree, fit_intercept=intercept).fit(xp(X), xp(y))
    expected = smoother_rows(X, Q, 0.2, degree=degree, intercept=intercept) @ y
    assert to_host(model.predict(xp(Q))) == pytest.approx(expected, abs=1e-11)
    beta = to_host(model.local_coefficients(xp(Q)))
    assert (beta * terms(Q, degree, intercept)).sum(axis=1) == pytest.approx(expected, abs=1e-11)


@pytest.mark.parametrize("seed", range(6))
def test_weights_of_any_range_give_the_exact_fit(xp, seed):
    """Rows on a grid: the heavy ones are tied or collinear, and light ones decide the rest."""
    rng = np.random.default_rng(seed)
    d, degree = 2 + seed % 2, 1 + (seed in (0, 2))
    X, y = rng.integers(0, 5, (60, d)).astype(float), rng.normal(size=60)
    Q = np.r_[X[:3], rng.integers(0, 9, (3, d)) / 2, rng.uniform(-2, 6, (4, d))]
    expected = exact_gaussian(X, y, Q, 0.1, degree, digits=900)
    got = to_host(LWLR(0.1, degree=degree).fit(xp(X), xp(y)).predict(xp(Q)))
    assert got == pytest.approx(expected, rel=1e-9, abs=1e-9)


def test_outputs_keep_their_names_when_packed_and_scattered(xp, rng):
    layout = Layout(targets=2, variance=1, shortfall=3, coefficients=8)
    shapes = {"fitted": [2], "influence": [], "variance": [], "shortfall": [3]}
    shapes["coefficients"] = [4, 2]
    values = {name: rng.random((*shape, 3)) for name, shape in shapes.items()}
    found = Outputs.of(layout, **{name: xp(array) for name, array in values.items()})
    out = Outputs.full(layout, 5, np.nan, xp.device)
    out.put(xp([4, 0, 2]), found.only_where(xp([True, True, False])))
    assert to_host(out.unanswered()).tolist() == [1, 2, 3]
    for name, array in values.items():
        assert np.array_equal(to_host(getattr(out, name))[..., [4, 0]], array[..., :2])


def test_primitives_equal_plain_loops(xp, rng):
    values, starts = rng.normal(size=(40, 2)), np.array([0, 1, 7, 8, 30])
    expected = [part.sum(axis=0) for part in np.split(values, starts[1:])]
    assert to_host(ops.segment_sum(xp(values), xp(starts))) == pytest.approx(np.array(expected))

    D = rng.random((5, 30))
    for counts in (None, rng.integers(1, 3, 30), rng.integers(1, 40, 30)):
        expected = np.sort(np.repeat(D, 1 if counts is None else counts, axis=1))[:, 16]
        assert np.array_equal(to_host(ops.kth_smallest_(xp(D.copy()), 17, xp(counts))), expected)

    for p in (2, 9):
        A, R = rng.normal(size=(200, p, 3 * p)), rng.normal(size=(200, p, 2))
        x = ops.solve_batched(xp((A @ A.mT).transpose(1, 2, 0)), xp(R.transpose(1, 2, 0)))
        assert A @ A.mT @ to_host(x).transpose(2, 0, 1) == pytest.approx(R)


@pytest.mark.parametrize("d", [1, 3, 20])
def test_neighbours_are_the_nearest(xp, rng, d):
    X, Q = np.sort(rng.normal(size=(d, 500))), 2 * rng.normal(size=(d, 30))
    found = to_host(ops.neighbour_search(xp(X)).nearest(xp(Q), 7))
    expected = np.argsort(((Q[:, :, None] - X[:, None, :]) ** 2).sum(axis=0))[:, :7]
    assert np.array_equal(np.sort(found), np.sort(expected))
