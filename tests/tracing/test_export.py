import numpy as np
import pytest

import graphkiln as gk
from graphkiln import compat, ops
from graphkiln._formats.schema import message_class
from graphkiln._tracing.export import Call, MetaGraph, Signature, export_graphs
from support.traced_programs import PROGRAMS

X = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)
NEWER = {"BatchMatMulV2": (2019, 4, 25), "FusedBatchNormV3": (2019, 6, 6), "StaticRegexReplace": (2018, 10, 10)}


def nodes(graph_def):
    return [*graph_def.node, *(node for function in graph_def.library.function for node in function.node_def)]


def reloaded(concrete, source=None):
    return gk.compile(
        source or concrete,
        *([spec.name for spec in side] for side in (concrete.inputs, concrete.outputs)),
        target="reference",
    )


@pytest.mark.parametrize(
    "name", ["elman", "nested loops", "growing", "pools", "conv2d strided", "stft", "scatters", "solvers"]
)
def test_gradients_come_back_from_a_graph_def(name):
    function, arrays = PROGRAMS[name]
    f = gk.function(lambda *xs: [y := function(ops, *xs), *gk.gradients(y * y, xs)], target="reference")
    for found, wanted in zip(reloaded(f.get_concrete_function(*arrays))(*arrays), f(*arrays), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("suffix", [".pb", ".pbtxt"])
def test_a_graph_def_has_the_variables_as_constants(tmp_path, suffix):
    v = gk.Variable(2.0)
    f = gk.function(lambda x: (ops.cond(x[0, 0] > 0, lambda: x * v, lambda: x), x), [gk.TensorSpec([None, 3])])
    gk.export_graph_def(f, tmp_path / f"f{suffix}")
    v.assign(5.0)
    model = gk.compile(tmp_path / f"f{suffix}", target="reference")
    assert [spec.name for spec in (*model.inputs, *model.outputs)] == ["x:0", "Identity:0", "Identity_1:0"]
    np.testing.assert_array_equal(model(X), [X * 2, X])


def test_what_cannot_be_exported_is_explained(tmp_path):
    v = gk.Variable(2.0, name="total")
    with pytest.raises(ValueError, match="assigns to the variable 'total'"):
        gk.export_graph_def(gk.function(lambda: v.assign(1.0)))
    with pytest.raises(ValueError, match="has no input_signature"):
        gk.export_graph_def(gk.function(lambda x: x))
    with pytest.raises(gk.errors.UnimplementedError, match="holds no Python code"):
        gk.export_saved_model(gk.function(lambda: gk.py_function(lambda: 1, [], np.int32)), tmp_path / "m")
    with pytest.raises(ValueError, match="returns nothing"):
        gk.export_saved_model(gk.function(lambda: None), tmp_path / "m")
    assert not (tmp_path / "m").exists()


def trainer(folder):
    w, steps = gk.Variable(np.ones((3, 1), np.float32)), gk.Variable(0, trainable=False)
    rows = [gk.TensorSpec([None, 3])]

    @gk.function(input_signature=rows)
    def train(x):
        ops.Assert(ops.size(x) > 0, ["no rows"])
        loss = ops.reduce_mean(ops.map_fn(lambda row: (ops.nn.dropout(row[None], 1e-9) @ w) ** 2, x))
        w.assign_sub(0.1 * gk.gradients(loss, w)[0])
        return {"loss": loss, "steps": steps.assign_add(1)}

    predict = gk.function(lambda x: x @ w, rows)
    train(X)
    gk.export_saved_model({"serving_default": predict, "train": train}, folder)
    return train, predict


def test_a_saved_model_goes_on_training_from_where_it_was(tmp_path):
    train, predict = trainer(tmp_path)
    np.testing.assert_allclose(gk.compile(tmp_path).run({"x": X})[0], predict(X), rtol=1e-6)
    model = gk.compile(tmp_path, signature="train")
    assert [spec.name for spec in model.outputs] == ["loss", "steps"]
    for _ in range(2):
        np.testing.assert_allclose(model(X), list(train(X).values()), rtol=1e-5)


@pytest.mark.oracle
def test_tensorflow_trains_a_saved_model_whose_signatures_share_their_variables(tmp_path):
    tf = pytest.importorskip("tensorflow")
    train, predict = trainer(tmp_path)
    loaded, untouched = tf.saved_model.load(tmp_path), tf.saved_model.load(tmp_path)
    first = predict(X)
    for _ in range(2):
        found, wanted = loaded.signatures["train"](x=X), train(X)
        np.testing.assert_allclose([found["loss"], found["steps"]], list(wanted.values()), rtol=1e-5)
    np.testing.assert_allclose(loaded.signatures["serving_default"](x=X)["output_0"], predict(X), rtol=1e-5)
    np.testing.assert_allclose(untouched.signatures["serving_default"](x=X)["output_0"], first, rtol=1e-5)
    assert [v.trainable for v in loaded.variables] == [True, False]


@pytest.mark.oracle
@pytest.mark.parametrize("has_gradient", [False, True])
def test_tensorflow_runs_the_assignments_that_no_output_needs(tmp_path, has_gradient):
    tf = pytest.importorskip("tensorflow")
    v = gk.Variable(1.0)
    nested = gk.function(lambda x: [v.assign_add(x), x][1])

    @gk.function(input_signature=[gk.TensorSpec([])])
    def f(x):
        before = v * 1
        ops.while_loop(
            lambda i: i < 2, lambda i: ops.cond(x > 0, lambda: [v.assign(v * 2), i + 1][1], lambda: i + 1), [0]
        )
        nested(gk.gradients(x * x, x)[0] if has_gradient else 2 * x)
        return before

    gk.export_saved_model(f, tmp_path)
    loaded = tf.saved_model.load(tmp_path)
    found = [float(loaded.signatures["serving_default"](x=tf.constant(3.0))["output_0"]) for _ in range(3)]
    assert found == [f(3) for _ in range(3)] == [1, 10, 46]


@pytest.mark.oracle
def test_tensorflow_runs_older_ops_strings_and_per_example_gradients(tmp_path):
    tf = pytest.importorskip("tensorflow")
    w, arrays = gk.Variable(X.T), (X, np.array([b"baa"], object))

    @gk.function
    def f(x, words):
        return [*with_newer_ops(x, words), gk.vectorized_map(lambda row: gk.gradients(ops.sin(row[None] @ w), w)[0], x)]

    with compat.forward_compatibility_horizon(2018, 1, 1):
        plain, raised = (g.get_concrete_function(*arrays) for g in (gk.function(with_newer_ops), f))
    gk.export_saved_model({"plain": plain, "raised": raised}, tmp_path)
    assert not {node.op for node in nodes(raised.as_graph_def())} & {"While", *NEWER}
    loaded = tf.saved_model.load(tmp_path)
    for key, concrete in {"plain": plain, "raised": raised}.items():
        found = loaded.signatures[key](x=arrays[0], words=tf.constant(arrays[1]))
        for position, wanted in enumerate(concrete(*arrays)):
            np.testing.assert_allclose(found[f"output_{position}"], wanted, atol=1e-5)


def test_the_horizon(monkeypatch):
    assert compat.forward_compatible(2020, 1, 1) and not compat.forward_compatible(2100, 1, 1)
    with compat.forward_compatibility_horizon(2018, 8, 2):
        assert compat.forward_compatible(2018, 8, 1) and not compat.forward_compatible(2018, 8, 2)
    monkeypatch.setenv("TF_FORWARD_COMPATIBILITY_DELTA_DAYS", "36500")
    assert compat.forward_compatible(2100, 1, 1)
    monkeypatch.setenv("TF_FORWARD_COMPATIBILITY_DELTA_DAYS", "soon")
    with pytest.raises(gk.errors.InvalidArgumentError, match="whole number of days"):
        compat.forward_compatible(2020, 1, 1)


def with_newer_ops(x, words):
    image, ones = ops.reshape(x, [2, 2, 1, 3]), np.ones(3, np.float32)
    return [
        ops.matmul(image, x, transpose_b=True),
        *ops.nn.fused_batch_norm(image, ones, ones, ones, ones, exponential_avg_factor=0.25),
        ops.gather(image, [[2, 0], [1, 1]], axis=-1, batch_dims=1),
        ops.strings.length(ops.strings.regex_replace(words, "a+", "")),
    ]


@pytest.mark.parametrize("horizon", [(2018, 10, 10), (2018, 10, 11), (2019, 4, 26), (2019, 6, 7), (2019, 9, 11)])
def test_older_ops_give_the_same_results(horizon):
    f, arrays = gk.function(with_newer_ops, target="reference"), (X, np.array([b"baa"], object))
    with compat.forward_compatibility_horizon(*horizon):
        concrete = f.get_concrete_function(*arrays)
    exported = nodes(concrete.as_graph_def())
    assert {node.op for node in exported} & NEWER.keys() == {name for name, date in NEWER.items() if horizon > date}
    assert any("batch_dims" in node.attr for node in exported) == (horizon > (2019, 9, 10))
    for found, wanted in zip(reloaded(concrete)(*arrays), f(*arrays), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-6)


def test_a_second_export_to_one_folder_is_not_silent(tmp_path, recwarn):
    vector, w = [gk.TensorSpec([None])], gk.Variable(3.0)
    gk.export_saved_model(gk.function(lambda x: x * w, vector), tmp_path)
    plain = gk.function(lambda x: x + 1, vector)
    with pytest.raises(gk.errors.AlreadyExistsError, match="overwrite=True"):
        gk.export_saved_model(plain, tmp_path, overwrite=False)
    assert gk.compile(tmp_path, target="reference")([2]) == 6
    with pytest.warns(UserWarning, match="already holds a SavedModel, which this export replaces"):
        gk.export_saved_model(plain, tmp_path)
    assert gk.compile(tmp_path, target="reference")([2]) == 3
    gk.export_saved_model(plain, tmp_path, overwrite=True)
    assert not recwarn.list


@pytest.mark.parametrize("has_variables", [False, True])
def test_nothing_of_a_replaced_model_is_left(tmp_path, has_variables):
    vector, w = [gk.TensorSpec([None])], gk.Variable(3.0)
    gk.export_saved_model(gk.function(lambda x: x * w, vector), tmp_path)
    for name in ("fingerprint.pb", "keras_metadata.pb", "variables/variables.data-00001-of-00002", "notes.txt"):
        (tmp_path / name).touch()
    gk.export_saved_model(gk.function(lambda x: x + (w if has_variables else 1), vector), tmp_path, overwrite=True)
    checkpoint = {"variables.index", "variables.data-00000-of-00001"} if has_variables else set()
    assert {file.name for file in tmp_path.rglob("*") if file.is_file()} == {"saved_model.pb", "notes.txt", *checkpoint}


def test_graphs_share_a_checkpoint_and_only_the_train_op_trains(tmp_path):
    w, step = gk.Variable(3.0, name="w"), gk.Variable(0, name="step")
    scalar = [gk.TensorSpec([])]
    forward = Call(gk.function(lambda x: x * w, scalar).get_concrete_function(), ["x"], ["y"])
    update = gk.function(lambda y: (w.assign(y), step.assign_add(1))[1], scalar).get_concrete_function()
    train = Signature([forward, Call(update, ["y"], ["step"])], ["y"], train_op="step")
    serve = MetaGraph(["serve"], {"serving_default": Signature([forward], ["y"])})
    export_graphs([serve, MetaGraph(["train"], {"train": train}, step)], tmp_path)
    assert gk.compile(tmp_path)(np.float32(2)) == 6
    metas = message_class("SavedModel").FromString((tmp_path / "saved_model.pb").read_bytes()).meta_graphs
    assert [len(meta.collection_def["variables"].bytes_list.value) for meta in metas] == [1, 2]
    signatures, session = metas[1].signature_def, gk.Session(tmp_path, tags=["train"])
    y, feeds = signatures["train"].outputs["y"].name, {signatures["train"].inputs["x"].name: 2.0}
    train_op = signatures["__saved_model_train_op"].outputs["__saved_model_train_op"].name
    assert [session.run(y, feeds) for _ in range(2)] == [6, 6]
    assert [session.run([y, train_op], feeds) for _ in range(2)] == [[6, 1], [12, 2]]
