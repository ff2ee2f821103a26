"""`Model.save`, `gk.load` and pickling."""

import io
import multiprocessing
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import graphkiln as gk
from graphkiln import _artifact
from graphkiln._storage import release
from graphkiln.runtime.native import linking
from graphkiln.tools.cli import main
from support import artifacts
from support.artifacts import WEIGHTS
from support.graph_builder import Graph

X = np.float32([[1, 0, 2], [0, -1, 0]])
Y = np.maximum(X @ WEIGHTS, 0)
RELEASED = Path(__file__).parents[1] / "released"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def content():
    gk.compile(artifacts.dense()).save(stream := io.BytesIO())
    return stream.getvalue()


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere LLVM links the code")
def test_loading_imports_no_compiler_and_maps_the_weights(content):
    Path("m.kiln").write_bytes(content)
    script = """
import sys, numpy as np, graphkiln as gk
model = gk.load("m.kiln")
print(model(np.float32([[1, 0, 2]]))[0, 0])
print([name for name in sys.modules if name.startswith(("lark", "llvmlite", "graphkiln.passes", "graphkiln.ir.core"))])
print(model._executable.program.weights[0].flags.writeable)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == [str(Y[0, 0]), "[]", "False"]


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere LLVM links the code")
def test_a_model_that_checks_its_inputs_and_calls_the_host_loads_without_llvm():
    g = Graph()
    picked = g.op("GatherV2", g.const([[[2.0]], [[4.0]]]), g.placeholder("i", [], np.int32), g.const(0, np.int32))
    g.op("MatrixInverse", picked, name="y")
    gk.compile(g.proto).save("m.kiln")
    script = """
import sys, graphkiln as gk
sys.modules["llvmlite"] = None
model = gk.load("m.kiln")
print(model(1).item())
try:
    model(2)
except gk.errors.InvalidArgumentError as error:
    print(error.message)
"""
    result, error = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert result == "0.25" and "2 is not in [0, 2)" in error


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_the_portable_half_of_a_file_never_stays_in_memory():
    g = Graph()
    weights = np.random.default_rng(0).random((1024, 4096), np.float32)
    g.op("MatMul", g.placeholder("x", [1, 1024]), g.const(weights), name="y")
    gk.compile(g.proto).save("large.kiln")
    model = gk.load("large.kiln")
    model(np.ones((1, 1024), np.float32))
    mapping = Path("/proc/self/smaps").read_text().partition("large.kiln")[2]
    assert int(mapping.partition("Rss:")[2].split()[0]) << 10 < 1.5 * weights.nbytes


def test_a_loaded_model_is_like_the_compiled_one(content):
    model, compiled = gk.load(content), gk.compile(artifacts.dense())
    assert (model.inputs, model.outputs) == (compiled.inputs, compiled.outputs)
    assert model.ir("prim") == compiled.ir("prim")
    np.testing.assert_array_equal(model.run({"x": X})[0], Y)
    model.save("again.kiln")
    assert Path("again.kiln").read_bytes() == content


@pytest.mark.parametrize("change", ["release", "processor", "target", "compile"])
def test_the_ir_is_compiled_where_the_code_does_not_suit(content, change, monkeypatch):
    stored = gk.load(content)._executable.program.code
    if change == "release":
        monkeypatch.setattr(release, "source_digest", lambda: "another")
    if change == "processor":
        monkeypatch.setenv("GRAPHKILN_CPU", "baseline")
    monkeypatch.setattr(_artifact, "revive", None)
    options = {"target": "reference"} if change == "target" else {}
    model = gk.compile(content) if change == "compile" else gk.load(content, **options)
    np.testing.assert_array_equal(model(X), Y)
    assert change != "processor" or model._executable.program.code != stored


def test_variables_and_assets_go_with_the_model(tmp_path):
    model = artifacts.with_state()
    model(["one"])
    model.save("m.kiln")
    os.remove("words.txt")
    model(["one"])
    for copy in (gk.load("m.kiln"), gk.compile("m.kiln"), pickle.loads(pickle.dumps(gk.load("m.kiln")))):
        np.testing.assert_array_equal(copy(words=["two"]), WEIGHTS[1] + WEIGHTS[2])


def test_values_that_init_drew_are_not_drawn_again():
    g = Graph()
    noise = g.op("RandomUniform", g.const([5], np.int32), dtype=g.const(0).dtype)
    g.op("AssignVariableOp", variable := g.resource_variable("v", np.zeros(5)), noise, name="draw")
    g.read(variable, name="y")
    model = gk.compile(g.proto, outputs=["y"], init=["draw"])
    assert model().all() and (pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(model))))() == model()).all()


def test_callbacks_are_pickled_but_not_saved():
    g = Graph()
    g.op("Identity", g.py_func(np.negative, [g.placeholder("x", [2])], [np.float32]), name="y")
    model = gk.compile(g.proto, outputs=["y"], py_funcs=g.py_funcs, target="reference")
    assert pickle.loads(pickle.dumps(model))([1, 2]).tolist() == [-1, -2]
    model.save("m.kiln")
    assert gk.load("m.kiln", py_funcs=g.py_funcs)([1, 2]).tolist() == [-1, -2]
    with pytest.raises(gk.errors.OpError, match="callback_0"):
        gk.load("m.kiln")


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_a_model_goes_to_another_process(content, method):
    with multiprocessing.get_context(method).Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply(gk.load(content), [X]), Y)


def test_any_damage_is_found_before_code_is_linked(content, monkeypatch):
    monkeypatch.setattr(linking, "Library", None)
    for place in [*range(7, 40), *range(40, len(content), 97), len(content) - 1]:
        for damaged in (content[:place], content[:place] + bytes([content[place] ^ 0x41]) + content[place + 1 :]):
            with pytest.raises(gk.errors.DataLossError, match="damaged"):
                gk.load(damaged)


def test_other_files_are_named(content):
    Path("m.pb").write_bytes(artifacts.dense().SerializeToString())
    Path("empty").touch()
    for name in ("m.pb", "empty"):
        with pytest.raises(gk.errors.InvalidArgumentError, match=f"{name}: this is not a .kiln file"):
            gk.load(name)
    with pytest.raises(gk.errors.NotFoundError, match="missing"):
        gk.load("missing")
    with pytest.raises(gk.errors.DataLossError, match="upgrade graphkiln"):
        gk.load(content[:7] + b"\x02" + content[8:])
    with pytest.raises(gk.errors.InvalidArgumentError, match=r"use graphkiln\.load"):
        gk.Session(content)


def test_saving_over_a_mapped_file_disturbs_no_reader(content):
    Path("m.kiln").write_bytes(content)
    model = gk.load("m.kiln")
    artifacts.with_state().save("m.kiln")
    np.testing.assert_array_equal(model(X), Y)


def test_the_commands_write_and_read_one():
    Path("m.pb").write_bytes(artifacts.dense().SerializeToString())
    for line, wanted in (
        ("compile m.pb -o m.kiln", ""),
        ("run m.kiln --input x=[[1,0,2]]", "y:0  float32  [1,40]"),
        ("inspect m.kiln", "graphkiln (.kiln)"),
        ("translate m.kiln", "tf.MatMul"),
    ):
        result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
        assert result.exit_code == 0 and wanted in result.output, result.output
    np.testing.assert_array_equal(gk.load("m.kiln")(X), Y)


def test_files_of_version_1_still_open():
    """These files are never written again: they stand for what users have stored."""
    np.testing.assert_array_equal(gk.load(RELEASED / "dense-1.kiln")(X), Y)
    np.testing.assert_array_equal(gk.load(RELEASED / "state-1.kiln")(["two"]), WEIGHTS[1] + WEIGHTS[2])
    np.testing.assert_array_equal(pickle.loads((RELEASED / "dense-1.pickle").read_bytes())(X), Y)
    looped = gk.compile(RELEASED / "loop-1.mlir")
    np.testing.assert_array_equal(looped(np.float32([[1, -2], [3, 4], [-9, 1]])), [[1, -2], [4, 2], [0, 0]])


def test_loading_what_is_not_an_artifact_points_to_compile(tmp_path):
    (tmp_path / "saved_model.pb").write_bytes(b"\x08\x01")
    (tmp_path / "empty.h5").touch()
    for source in (tmp_path, tmp_path / "saved_model.pb", tmp_path / "empty.h5", b"\x89HDF", object()):
        with pytest.raises(gk.errors.InvalidArgumentError, match=r"graphkiln\.compile"):
            gk.load(source)
