"""The converter on the public graphs and models in ../shared."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

import graphkiln as gk
from graphkiln.dialects.tf import dtypes
from graphkiln.frontend.export.graph_def import export_graph_def
from graphkiln.frontend.readers import load_model, read_model
from graphkiln.frontend.tensorflow.file import GRAPH_DEF
from graphkiln.frontend.translation import Request, translate
from graphkiln.ir.text.parser import parse_module
from graphkiln.ir.text.printer import print_module
from graphkiln.ir.types import format_shape

SHARED = Path(__file__).resolve().parents[3] / "shared"
pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(not (SHARED / "graphs").is_dir(), reason="needs the shared graphs"),
    pytest.mark.filterwarnings("ignore:.*are not registered"),
]


def round_trip(module, **options):
    text = print_module(module, locations=True, **options)
    is_fixed_point = print_module(parse_module(text), locations=True, **options) == text
    assert is_fixed_point  # not the comparison itself, which pytest would take minutes to explain
    return text


@pytest.fixture(scope="module")
def index():
    return json.loads((SHARED / "graphs" / "index.json").read_text())


@pytest.fixture(scope="module")
def graphs(index):
    """By name, the file and its module. Only one that TensorFlow rejects may be rejected."""
    found = {}
    for name, facts in index.items():
        try:
            file = read_model(SHARED / "graphs" / name)
            found[name] = file, translate(file, Request())
        except gk.errors.InvalidArgumentError:
            assert not facts["tf_imports"], name
    return found


def test_graphs_round_trip(graphs):
    for _, module in graphs.values():
        round_trip(module)


def test_cases_round_trip():
    cases = sorted(SHARED.glob("cases/*/*/case.json"))
    assert cases
    for case in cases:
        round_trip(translate(read_model(case.parent / json.loads(case.read_text())["model"]), Request()))


@pytest.mark.skipif(not shutil.which("mlir-opt-19"), reason="needs Debian's mlir-19-tools")
def test_mlir_opt_reads_the_generic_form(graphs):
    for name, (_, module) in graphs.items():
        text = print_module(module, generic=True, locations=True)
        command = ["mlir-opt-19", "--allow-unregistered-dialect", "-o", "/dev/null"]
        result = subprocess.run(command, input=text, text=True, capture_output=True)
        assert result.returncode == 0, f"{name}: {result.stderr[:500]}"


@pytest.mark.oracle
def test_tensorflow_imports_what_we_export(graphs, index):
    tf = pytest.importorskip("tensorflow").compat.v1
    for name, (file, module) in graphs.items():
        if index[name]["tf_imports"]:
            with tf.Graph().as_default() as graph:
                tf.import_graph_def(tf.GraphDef.FromString(export_graph_def(module).SerializeToString()), name="")
            if file.kind == GRAPH_DEF:
                assert {op.name for op in graph.get_operations()} >= file.graph.protos.keys(), name


@pytest.mark.oracle
def test_we_parse_what_tensorflow_prints(graphs, index):
    tf = pytest.importorskip("tensorflow").compat.v1
    from tensorflow.python import pywrap_mlir

    parsed = 0
    for name, (file, _) in graphs.items():
        if not index[name]["tf_imports"] or file.kind != GRAPH_DEF or not file.graph.likely_outputs():
            continue
        if any(node.op in ("_Arg", "Switch", "Enter") for node in file.content.node):
            continue  # not a plain straight-line graph
        model = load_model(file)
        try:
            text = pywrap_mlir.import_graphdef(
                tf.GraphDef.FromString(file.content.SerializeToString()),
                "tf-standard-pipeline",
                True,
                [port.tensor for port in model.inputs],
                [dtypes.enum_name(port.type.dtype) for port in model.inputs],
                [format_shape(port.type.shape).strip("[]").replace("<unknown>", "*") for port in model.inputs],
                [port.tensor for port in model.outputs],
            )
        except tf.errors.OpError:
            continue
        if "tf_executor" not in text and not text.startswith("// error"):
            round_trip(parse_module(text, name))
            parsed += 1
    assert parsed >= 90
