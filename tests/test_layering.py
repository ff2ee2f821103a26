"""A folder imports only from itself and the folders before it, and no file imports itself by way of others."""

import ast
import graphlib
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
LAYERS = [
    *("ir", "formats", "dialects", "runtime", "frontend", "passes", "backends"),
    *("compiler", "tracing", "facades", "serving", "tools"),
]
WAYS_BACK = {
    ("graphkiln._model", "graphkiln._artifact"),  # the pickle of a model has to name the function that loads one
    ("graphkiln.frontend.keras.reader", "graphkiln.keras._models.lowering"),  # a config is a program for `gk.keras`
}
SETUP = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]


def module_of(file):
    homes = [(package, ROOT / folder) for package, folder in SETUP["package-dir"].items()]
    package, folder = max((home for home in homes if file.is_relative_to(home[1])), key=lambda home: home[1])
    return ".".join([package, *file.relative_to(folder).with_suffix("").parts]).removesuffix(".__init__")


FILES = {module_of(file): file for layer in LAYERS for file in sorted((ROOT / layer).rglob("*.py"))}


def imported_modules(node):
    """Also those that a function imports late or by a string, but not those that are only for type checking."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        assert node.level == 0, "a relative import hides the layer that it reaches"
        names = (f"{node.module}.{alias.name}" for alias in node.names)
        yield from (name if name in FILES else node.module for name in names)
    elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "resolve_name")):
        names = (name.value.partition(":")[0] for name in node.args[:1] if isinstance(name, ast.Constant))
        yield from (name for name in names if name.startswith("graphkiln"))
    is_for_types = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    for child in node.orelse if is_for_types else ast.iter_child_nodes(node):
        yield from imported_modules(child)


def violations(folder, source):
    """The imports of `source` that a file in `folder` may not have."""

    def is_allowed(module):
        if module not in FILES:
            return module.partition(".")[0] not in ("tensorflow", "support")
        home = FILES[module].relative_to(ROOT).parts
        if folder.startswith("dialects/prim") and home[0] == "dialects":
            return home[1] == "prim"
        return LAYERS.index(home[0]) <= LAYERS.index(folder.split("/")[0])

    return [module for module in imported_modules(ast.parse(source)) if not is_allowed(module)]


def test_imports_go_one_way():
    found = {name: violations(f.parent.relative_to(ROOT).as_posix(), f.read_text()) for name, f in FILES.items()}
    assert {(name, module) for name, modules in found.items() for module in modules} - WAYS_BACK == set()


@pytest.mark.parametrize(
    ("folder", "line"),
    [
        ("ir", "from graphkiln.dialects.prim import scalars"),
        ("runtime", "def f():\n    from graphkiln import passes"),
        ("backends/cpu", "import graphkiln"),
        ("passes", "from graphkiln import errors"),
        ("compiler", "from graphkiln import ops"),
        ("dialects/prim", "from graphkiln.dialects import tf"),
        ("tools", "import tensorflow as tf"),
    ],
)
def test_a_wrong_import_is_caught(folder, line):
    assert len(violations(folder, line)) == 1


def modules_run_by(importer, source):
    """An import also runs the packages around its module, unless they are around the importer too."""
    for module in imported_modules(ast.parse(source)):
        if (importer, module) in WAYS_BACK:
            continue
        yield module
        while (module := module.rpartition(".")[0]) and not f"{importer}.".startswith(f"{module}."):
            yield module


def cycle_among(sources):
    """The modules of one cycle, or none."""
    graph = {name: set(modules_run_by(name, text)) for name, text in sources.items()}
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return []


def test_no_import_leads_back_to_its_file():
    assert cycle_among({name: file.read_text() for name, file in FILES.items()}) == []


@pytest.mark.parametrize(
    ("source", "cycle"),
    [
        ("import graphkiln", {"graphkiln", "b", "c"}),
        ("def f():\n    from b import name", {"b", "c"}),
        ("importlib.import_module('graphkiln')", {"graphkiln", "b", "c"}),
        ("pkgutil.resolve_name('graphkiln:name')", {"graphkiln", "b", "c"}),
        ("import b.inner", {"b", "c"}),
        ("if TYPE_CHECKING:\n    import graphkiln", set()),
    ],
)
def test_a_cycle_is_caught(source, cycle):
    assert set(cycle_among({"graphkiln": "import b", "b": "import c", "c": source})) == cycle


def test_every_package_is_in_the_wheel():
    assert set(SETUP["packages"]) == {module_of(file.with_name("__init__.py")) for file in FILES.values()}
