"""Which stage of local regression answers the queries, on real tables with clusters and ties."""

from functools import partial
from unittest import mock

import fastreg
from fastreg._local.dispatch import STAGES

from ..harness.data import Table
from .tables import markdown

TABLES = {  # and a narrow bandwidth for each
    Table("california_housing", ("latitude", "longitude")): 0.02,
    Table("diamonds", ("carat",)): 0.01,
    Table("bike_hour", ("hr",)): 0.3,
}


def answered_by(model, X):
    """Count the distinct queries that each stage answers in `model.predict(X)`."""
    counts = dict.fromkeys(STAGES, 0)

    def counted(name, stage, problem, Q):
        if (found := stage(problem, Q)) is not None:
            counts[name] += Q.shape[1] - len(found.unanswered())
        return found

    with mock.patch.dict(STAGES, {name: partial(counted, name, STAGES[name]) for name in STAGES}):
        model.predict(X)
    return counts


def _row(table, data, model):
    counts = answered_by(model.fit(data.X, data.y), data.X)
    total = sum(counts.values())
    shares = [f"{100 * count / total:.2f}%" if count else "" for count in counts.values()]
    return [str(table), f"`{model!r}`", f"{total:,}", *shares]


def table(_folder):
    rows = []
    for recipe, narrow in TABLES.items():
        data = recipe.make(1)
        models = fastreg.LWLR(), fastreg.LWLR(narrow), fastreg.Loess()
        rows += [_row(recipe, data, model) for model in models]
    return markdown(["table", "model", "distinct queries", *STAGES], rows)
