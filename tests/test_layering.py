"""A folder imports only from itself and the folders before it."""

import ast
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
LAYERS = ["ir", "dialects", "runtime", "frontend", "passes", "backends", "compiler", "tools"]


def imported_modules(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "a relative import hides the layer that it reaches"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def violations(folder, source):
    """The imports of `source` that a file in `folder` may not have."""

    def is_allowed(module):
        package, part, *_ = [*module.split("."), ""]
        if package != "graphkiln":
            return package not in ("tensorflow", "support")
        if folder.startswith("dialects/prim") and part == "dialects":
            return module.startswith("graphkiln.dialects.prim")
        return LAYERS.index(part if part in LAYERS else "compiler") <= LAYERS.index(folder.split("/")[0])

    return [module for module in imported_modules(source) if not is_allowed(module)]


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_go_one_way(layer):
    files = sorted((ROOT / layer).rglob("*.py"))
    found = {str(file): violations(file.parent.relative_to(ROOT).as_posix(), file.read_text()) for file in files}
    assert found
    assert {file: modules for file, modules in found.items() if modules} == {}


@pytest.mark.parametrize(
    ("folder", "line"),
    [
        ("ir", "from graphkiln.dialects.prim import scalars"),
        ("runtime", "def f():\n    from graphkiln import passes"),
        ("backends/cpu", "import graphkiln"),
        ("passes", "from graphkiln import errors"),
        ("dialects/prim", "from graphkiln.dialects import tf"),
        ("tools", "import tensorflow as tf"),
    ],
)
def test_a_wrong_import_is_caught(folder, line):
    assert len(violations(folder, line)) == 1


def test_every_package_is_in_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {file.parent.relative_to(ROOT).parts for layer in LAYERS for file in (ROOT / layer).rglob("*.py")}
    assert set(listed) == {".".join(("graphkiln", *parts[parts[0] == "compiler" :])) for parts in folders}
