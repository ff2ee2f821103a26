"""`graphkiln.tf` on the example's frozen graph and on graphkiln's own exports, with no TensorFlow."""

import importlib
import shutil
from pathlib import Path

import numpy as np
import pytest

import graphkiln as gk
import graphkiln.tf as tf
from graphkiln._formats.schema import message_class

EXAMPLES = Path(__file__).parents[3] / "examples"
DRAWINGS, PROBABILITIES = np.load(EXAMPLES / "drawings.npy"), np.load(EXAMPLES / "probabilities.npy")
v1 = tf.compat.v1


@pytest.fixture
def graph():
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(tf.GraphDef.FromString((EXAMPLES / "shapes.pb").read_bytes()))
        yield graph


def export(folder, start=2.0):
    w, vector = gk.Variable([start, start], name="w"), gk.TensorSpec([2])
    signatures = {
        "serving_default": gk.function(lambda x: {"y": x * w}, [vector]),
        "grow": gk.function(lambda by, times: {"w": w.assign_add(by * times)}, [vector, vector]),
    }
    gk.export_saved_model(signatures, folder, overwrite=True)
    return folder


def predicted(model):
    return model.signatures["serving_default"](tf.constant([1.0, 2.0]))["y"].numpy().tolist()


def test_a_frozen_graph_runs_and_grows(graph):
    x, y = (graph.get_tensor_by_name(f"import/{name}:0") for name in ("drawings", "probabilities"))
    assert (x.shape.as_list(), y.shape.as_list(), y.dtype) == ([None, 16, 16, 1], [None, 4], np.float32)
    with v1.Session(config=v1.ConfigProto(intra_op_parallelism_threads=1)) as session:
        np.testing.assert_allclose(y.eval({x: DRAWINGS}), PROBABILITIES, atol=1e-5)
        found = session.run(
            {"best": tf.argmax(np.float32(2) * y, 1), "op": y.op, "five": tf.add(2, 3)},
            {y: [[0, 0, 1, 0]], x: DRAWINGS},
        )
    assert found == {"best": [2], "op": None, "five": 5}


def test_a_frozen_graph_is_compiled_once_for_all_runs_of_a_script(graph, tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHKILN_CACHE_MIB", "50")
    monkeypatch.setenv("GRAPHKILN_CACHE_DIR", str(tmp_path))
    first = v1.Session().run("import/probabilities:0", {"import/drawings:0": DRAWINGS})
    monkeypatch.setattr("graphkiln._driver.Compiler.compile", None)
    assert (v1.Session().run("import/probabilities:0", {"import/drawings:0": DRAWINGS}) == first).all()


def test_mistakes_with_a_graph_are_named(graph):
    with pytest.raises(KeyError, match="did you mean 'import/drawings'"):
        graph.get_tensor_by_name("drawings:0")
    with pytest.raises(ValueError, match="refers to an Operation"):
        graph.get_tensor_by_name("import/drawings")
    with pytest.raises(TypeError, match="must be a GraphDef, got bytes"):
        tf.import_graph_def(b"")
    with pytest.raises(ValueError, match=r"not found in graph_def: \['x:0'\]"):
        tf.import_graph_def(graph.as_graph_def(), {"x:0": 1.0})
    with pytest.raises(tf.errors.UnimplementedError, match=r"tf\.Variable cannot be part of a tf\.Graph"):
        graph.get_tensor_by_name("import/drawings:0") * tf.Variable(2.0)


def test_signatures_share_their_variables(tmp_path):
    model = tf.saved_model.load(export(tmp_path))
    assert (list(model.signatures), predicted(model)) == (["grow", "serving_default"], [2, 4])
    model.signatures["grow"](by=[1, 2], times=[1, 1])
    assert (predicted(model), model.variables[0][1].numpy()) == ([3, 8], 4)
    model.variables[0].assign([0, 1])
    assert (predicted(model), predicted(tf.saved_model.load(tmp_path))) == ([0, 2], [2, 4])
    with pytest.raises(TypeError, match=r"takes the keyword arguments \['by', 'times'\]"):
        model.signatures["grow"]([1, 2], [1, 1])
    with pytest.raises(KeyError, match=r"it has \['grow', 'serving_default'\]"):
        model.signatures["predict"]


def test_a_signature_becomes_part_of_a_trace(tmp_path):
    model = tf.saved_model.load(export(tmp_path))
    slope = tf.function(lambda x: gk.gradients(model.signatures["serving_default"](x)["y"] * x, x)[0])
    assert slope(tf.constant([1.0, 3.0])).numpy().tolist() == [4, 12]
    with pytest.warns(UserWarning, match="keeps its variables as they were"):
        model.variables[0].assign([0, 0])


@pytest.mark.parametrize("change", [shutil.rmtree, lambda folder: export(folder, 9.0)], ids=["deleted", "replaced"])
def test_a_loaded_model_outlives_its_folder(tmp_path, change):
    model = tf.saved_model.load(export(tmp_path / "m"))
    change(tmp_path / "m")
    assert (predicted(model), model.variables[0].numpy().tolist()) == ([2, 4], [2, 2])


def test_a_file_that_is_rewritten_in_place_is_an_error(tmp_path):
    model = tf.saved_model.load(export(tmp_path))
    (tmp_path / "variables/variables.index").write_bytes(b"other")
    with pytest.raises(tf.errors.FailedPreconditionError, match="has changed since it was loaded"):
        predicted(model)


def test_the_old_loader_restores_into_a_session(tmp_path):
    with v1.Session(graph=tf.Graph()) as session:
        signature = v1.saved_model.loader.load(session, ["serve"], export(tmp_path)).signature_def["serving_default"]
        assert session.run(signature.outputs["y"].name, {signature.inputs["x"].name: [1, 2]}).tolist() == [2, 4]


def test_what_is_no_saved_model_says_so(tmp_path):
    with pytest.raises(OSError, match="this folder is not a SavedModel"):
        tf.saved_model.load(tmp_path)
    with pytest.raises(ValueError, match=r"this is a GraphDef \(binary\); gk.compile reads it"):
        tf.saved_model.load(EXAMPLES / "shapes.pb")


def test_a_damaged_object_graph_is_named(tmp_path):
    file = export(tmp_path) / "saved_model.pb"
    saved = message_class("SavedModel").FromString(file.read_bytes())
    nodes = saved.meta_graphs[0].object_graph_def.nodes
    nodes.add(children=[{"node_id": 1, "local_name": "f"}, {"node_id": 7, "local_name": "lost"}])
    nodes.add(function={"concrete_functions": ["absent"]})
    file.write_bytes(saved.SerializeToString())
    model = tf.saved_model.load(tmp_path)
    for name, words in [("f", "description of 'f' cannot be read"), ("lost", "has no object 7")]:
        with pytest.raises(tf.errors.DataLossError, match=words):
            getattr(model, name)
    assert predicted(model) == [2, 4]


def test_a_script_may_use_any_file_but_a_model_may_not(tmp_path):
    tf.io.write_file(name := str(tmp_path / "private/note"), "text")
    read = tf.function(tf.io.read_file, [tf.TensorSpec([], tf.string)])
    assert tf.io.read_file(name).numpy() == read(name).numpy() == b"text"
    gk.export_saved_model(read, tmp_path / "model")
    signature = tf.saved_model.load(tmp_path / "model").signatures["serving_default"]
    for call in (signature, tf.function(lambda x: signature(x))):
        with pytest.raises(tf.errors.OpError, match="may read only in"):
            call(tf.constant(name))
    allowed = tf.saved_model.load(tmp_path / "model", allow_read=tmp_path)
    assert allowed.signatures["serving_default"](name)["output_0"].numpy() == b"text"


def test_dtypes_are_numpys_too():
    assert np.zeros(1, tf.uint8).dtype == tf.uint8 == np.uint8 != tf.int8
    assert (tf.as_dtype(1), tf.as_dtype("half").max, tf.constant("a").dtype) == (tf.float32, 65504, tf.string)
    assert (tf.string.name, tf.int64.as_numpy_dtype, {np.dtype("f4"): 1}[tf.float32]) == ("string", np.int64, 1)


def test_functions_methods_and_variables_give_eager_tensors():
    class Counter:
        total = tf.Variable([0, 0])

        @tf.function(target="reference")
        def add(self, x):
            return self.total.assign_add(x)[1]

    counter = Counter()
    assert counter.add(tf.constant([1, 2])).numpy() == 2
    counter.total[:1].assign([5])
    assert ((counter.total * 2).numpy().tolist(), counter.total[0].numpy()) == ([10, 4], 5)
    assert (isinstance(tf.ones([1]), tf.Tensor), tf.is_tensor(np.ones(1))) == (True, False)


@pytest.mark.parametrize("path", ["compat.v1", "compat.v1.keras.layers", "keras.models", "io.gfile", "nn"])
def test_a_namespace_can_be_imported(path):
    assert importlib.import_module(f"graphkiln.tf.{path}") is eval(f"tf.{path}")


def test_a_missing_name_says_so():
    with pytest.raises(AttributeError, match=r"has no tf\.data\. .*docs/tensorflow-swap\.md"):
        _ = tf.data
    with pytest.raises(AttributeError, match=r"has no tf\.nn\.sofmax\..*did you mean 'softmax'"):
        _ = tf.nn.sofmax
    with pytest.raises(ModuleNotFoundError, match=r"graphkiln\.tf\.lite"):
        importlib.import_module("graphkiln.tf.lite")
    assert tf.keras.layers.Dense is gk.keras.layers.Dense


def test_a_star_imports_all_of_a_namespace():
    exec("from graphkiln.tf.keras.layers import *", names := {})
    assert {"Dense", "LSTM", "TFSMLayer"} <= names.keys()
