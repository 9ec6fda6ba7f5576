"""Recipes for data. Each prints as its shape, and `make(scale)` shrinks it for a smoke run."""

import functools
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import scipy.sparse

from fastreg._backend import HOST

CHECKED = 50  # predictions that are compared with the truth
BLOCK_ENTRIES = 1 << 22  # large arrays are made and checked in pieces, to spare memory


@dataclass(eq=False)
class Data:
    X: Any
    y: Any
    w: Any = None
    Q: Any = None  # the queries
    head: Any = None  # X's first rows, on the host
    groups: Any = None  # each row's cluster

    @property
    def weights(self):
        return {} if self.w is None else {"sample_weight": self.w}

    @property
    def nbytes(self):
        if hasattr(self.X, "nnz"):
            return self.X.data.nbytes + self.X.indices.nbytes
        return getattr(self.X, "nbytes", 8 * self.X.shape[0] * self.X.shape[1])

    @functools.cached_property
    def on_gpu(self):
        import cupy
        from cupyx.scipy.sparse import csr_matrix

        def put(x):
            return x if x is None else (csr_matrix if hasattr(x, "nnz") else cupy.asarray)(x)

        return replace(self, X=put(self.X), y=put(self.y), w=put(self.w), Q=put(self.Q))


def blocks(length, width):
    step = max(1, BLOCK_ENTRIES // width)
    return [slice(start, start + step) for start in range(0, length, step)]


def short(n):
    for unit, suffix in ((10**6, "M"), (1000, "k")):
        if n % unit == 0:
            return f"{n // unit}{suffix}"
    return f"{n:,}"


def _shrunk(n, scale, least):
    return min(n, max(least, int(n * scale)))


def _label(shape, *traits):
    return " ".join(["×".join(map(short, shape)), *filter(None, traits)])


def reference_folder():
    folder = os.environ.get("FASTREG_REFERENCE_DATA")
    return Path(folder) if folder else None


def _stored(X, storage):
    if storage in ("pandas", "Polars"):
        columns = {f"x{j}": X[:, j].copy() for j in range(X.shape[1])}
        return pytest.importorskip(storage.lower()).DataFrame(columns)
    if storage == "strided":
        return np.repeat(X, 2, axis=1)[:, ::2]
    return np.asfortranarray(X) if storage == "Fortran" else X


@dataclass(frozen=True)
class Dense:
    rows: int
    features: int
    kind: str = ""  # "correlated" (and uncentred), "collinear" or "ill-conditioned"
    storage: str = ""  # "Fortran", "strided", "pandas", "Polars" or "float32"
    weighted: bool = False
    targets: int = 1

    def __str__(self):
        many = self.targets > 1 and f"{self.targets} targets"
        shape = self.rows, self.features
        return _label(shape, self.kind, self.storage, self.weighted and "weighted", many)

    def _distort(self, X):
        d = X.shape[1]
        if self.kind == "correlated":  # one common factor, units over two decades, large means
            X += X[:, :1].copy()
            X += np.linspace(-30, 100, d)
            X *= np.geomspace(0.1, 10, d)
        elif self.kind == "collinear":
            X[:, -1] = X[:, 0] + X[:, 1]
        elif self.kind == "ill-conditioned":  # a condition number of 1e7 that no scaling removes
            turn = np.linalg.qr(np.random.default_rng(1).standard_normal((d, d)))[0]
            X[:] = X * np.geomspace(1, 1e-7, d) @ turn

    def make(self, scale):
        rng = np.random.default_rng(0)
        n, d = _shrunk(self.rows, scale, 300), _shrunk(self.features, scale**0.5, 20)
        if 10 * n * d > HOST.free_bytes():
            pytest.skip(f"{self} does not fit in memory")
        X = np.empty((n, d), np.float32 if self.storage == "float32" else float)
        coef, y = rng.standard_normal((d, self.targets)), rng.standard_normal((n, self.targets))
        for rows in blocks(n, d):
            block = rng.random(out=X[rows], dtype=X.dtype)
            block -= 0.5
            block *= 12**0.5
            self._distort(block)
            y[rows] += block @ coef + 3
        y = (y[:, 0] if self.targets == 1 else y).astype(X.dtype)
        w = rng.uniform(0.1, 2, n) if self.weighted else None
        stored = _stored(X, self.storage)
        return Data(stored, y, w, stored, X[:CHECKED])


@dataclass(frozen=True)
class Clustered:
    """Dense rows in clusters that come in no order. A cluster's rows share part of their error."""

    rows: int
    features: int
    clusters: int

    def __str__(self):
        return _label((self.rows, self.features), f"in {short(self.clusters)} clusters")

    def make(self, scale):
        rng, data = np.random.default_rng(1), Dense(self.rows, self.features).make(scale)
        count = _shrunk(self.clusters, scale, 30)
        groups = rng.integers(count, size=len(data.y))
        return replace(data, y=data.y + rng.standard_normal(count)[groups], groups=groups)


@dataclass(frozen=True)
class Categorical:
    """A pandas frame of numbers, and of categorical columns with so many levels each."""

    rows: int
    numbers: int
    levels: tuple[int, ...]

    def __str__(self):
        categories = f"and {len(self.levels)} categories of {sum(self.levels)} levels"
        return _label((self.rows, self.numbers), categories)

    def make(self, scale):
        pandas, rng = pytest.importorskip("pandas"), np.random.default_rng(1)
        n = _shrunk(self.rows, scale, 20 * max(self.levels))
        data = Dense(n, self.numbers, storage="pandas").make(1)
        for j, count in enumerate(self.levels):
            codes, labels = rng.permutation(n) % count, [f"level {i:04}" for i in range(count)]
            data.X[f"c{j}"] = pandas.Categorical.from_codes(codes, labels)
            data.y += rng.standard_normal(count)[codes]
        return replace(data, head=data.X[:CHECKED])


@dataclass(frozen=True)
class Sparse:
    rows: int
    features: int
    per_row: int = 40
    columns: str = "skewed"  # a few columns hold most entries, as with words; "even"; "hashed"

    def __str__(self):
        return _label((self.rows, self.features), f"sparse, {self.columns} columns")

    def make(self, scale):
        rng = np.random.default_rng(0)
        n, d = _shrunk(self.rows, scale, 300), _shrunk(self.features, scale, 150)
        k = min(self.per_row, max(1, d // 5))
        columns = d * rng.random(n * k) ** (3 if self.columns == "skewed" else 1)
        if self.columns == "hashed":  # words by Zipf's law, in a twentieth of the columns
            columns = rng.permutation(d)[((d / 20) ** rng.random(n * k)).astype(int)]
        starts = np.arange(0, n * k + 1, k, dtype=np.int32)
        X = scipy.sparse.csr_array((rng.random(n * k), columns.astype(np.int32), starts), (n, d))
        X.sum_duplicates()
        y = X @ rng.standard_normal(d) + rng.standard_normal(n)
        return Data(X, y, None, X, X[:CHECKED])


@dataclass(frozen=True)
class FewMatter:
    """Another recipe's X, of whose features only a share has any effect."""

    recipe: Any
    share: float

    def __str__(self):
        return f"{self.recipe}, {self.share:.0%} matter"

    def make(self, scale):
        rng, data = np.random.default_rng(1), self.recipe.make(scale)
        (n, d), X = data.X.shape, data.X
        if not scipy.sparse.issparse(X):
            X += rng.standard_normal((n, 1))  # a common factor
        coef = rng.standard_normal(d) * (rng.permutation(d) < self.share * d)
        return replace(data, y=X @ coef + rng.standard_normal(n))


@dataclass(frozen=True)
class Wavy:
    """A smooth surface on the unit cube. Without `queries`, the rows are the queries."""

    rows: int
    features: int
    queries: int = 0
    # "normal", "clustered" (heavy-tailed, far from zero), "spiky" (on a few very narrow peaks),
    # "one-hot" (one category beside one number), "tied" (the last feature has three values),
    # "weighted" or "float32"
    kind: str = ""

    def __str__(self):
        at = self.queries and f"at {short(self.queries)} quer{'ies' if self.queries > 1 else 'y'}"
        return _label((self.rows, self.features), self.kind, at)

    def make(self, scale):
        rng = np.random.default_rng(0)
        n, m = _shrunk(self.rows, scale, 500), _shrunk(self.queries, scale, 100)
        points = rng.random((n + m, self.features))
        if self.kind == "normal":
            points = rng.normal(0.5, 12**-0.5, points.shape)
        if self.kind == "clustered":
            points = 1000 + np.round(3 * points) / 3 + 0.02 * rng.standard_t(4, points.shape)
        if self.kind == "spiky":
            points = np.round(8 * points) + 1e-4 * rng.standard_normal(points.shape)
        if self.kind == "tied":
            points[:, -1] = np.floor(3 * points[:, -1])
        if self.kind == "one-hot":
            points[:, 1:] = np.eye(self.features - 1)[rng.permutation(n + m) % (self.features - 1)]
        y = np.sin(6 * points[:n]).sum(axis=1) + 0.1 * rng.standard_normal(n)
        if self.kind == "float32":
            points, y = points.astype(np.float32), y.astype(np.float32)
        w = rng.uniform(0.1, 2, n) if self.kind == "weighted" else None
        return Data(points[:n], y, w, points[n:] if m else points[:n])


TABLES = {
    "bike_hour": ("cnt", ["dteday", "casual", "registered"]),
    "california_housing": ("median_house_value", []),
    "diamonds": ("price", []),
}


@dataclass(frozen=True)
class Table:
    """A real table: complete rows, text one-hot encoded with every level, nothing scaled."""

    name: str
    columns: tuple[str, ...] = ()

    def __str__(self):
        return f"{self.name} by {' and '.join(self.columns)}" if self.columns else self.name

    def make(self, scale):
        pandas, folder = pytest.importorskip("pandas"), reference_folder()
        if folder is None:
            pytest.skip("FASTREG_REFERENCE_DATA does not name the folder of reference data")
        target, unused = TABLES[self.name]
        frame = pandas.read_csv(folder / "real" / f"{self.name}.csv").drop(columns=unused).dropna()
        frame = frame.sample(_shrunk(len(frame), scale, 5000), random_state=0)
        y = frame.pop(target).to_numpy(float)
        X = frame[list(self.columns)] if self.columns else pandas.get_dummies(frame)
        X = np.ascontiguousarray(X.to_numpy(float))
        return Data(X, y, None, X, X[:CHECKED])
