"""Imports point down only, and no solver names a backend."""

import ast
from pathlib import Path

import pytest

import fastreg

ROOT = Path(fastreg.__file__).parent
LAYERS = ("backend", "blocks", "solvers")  # from the bottom; every other module is above them
FORBIDDEN = {
    "backend": {"sklearn", "matplotlib", "dask"},
    "blocks": {"sklearn", "matplotlib", "cupy", "cupyx"},
    "solvers": {"sklearn", "matplotlib", "cupy", "cupyx", "dask", "torch", "scipy", "numpy"},
}
HOST_ONLY = {"solvers/settings.py"}  # it checks parameters, which may be NumPy's scalars


def modules(layer):
    for path in sorted((ROOT / layer).rglob("*.py")):
        yield path.relative_to(ROOT), ast.parse(path.read_text(encoding="utf-8"))


def imports(path, tree):
    """Each imported name in full, as a list of its parts."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = ["fastreg", *path.parts][: -node.level] if node.level else []
            base += node.module.split(".") if node.module else []
            yield from ([*base, alias.name] for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down(layer):
    allowed = LAYERS[: LAYERS.index(layer) + 1]
    found = [(path, name) for path, tree in modules(layer) for name in imports(path, tree)]
    assert found
    for path, name in found:
        assert name[0] != "fastreg" or name[1] in allowed, (path, name)
        if not (name[0] == "numpy" and path.as_posix() in HOST_ONLY):
            assert name[0] not in FORBIDDEN[layer], (path, name)


def test_no_solver_names_a_backend():
    for path, tree in modules("solvers"):
        words = {
            getattr(node, "value", None) for node in ast.walk(tree) if type(node) is ast.Constant
        }
        words |= {getattr(node, "id", getattr(node, "attr", None)) for node in ast.walk(tree)}
        assert not words & {"numpy", "cupy", "is_cupy_array", "is_cupy_namespace"}, path
