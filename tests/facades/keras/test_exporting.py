import numpy as np
import pytest

import graphkiln as gk
from graphkiln._formats.schema import message_class

k = gk.keras
RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(6, 5, 5, 2)).astype(np.float32), RNG.integers(3, size=6, dtype=np.int32)
FEEDS, TRAIN_OP = {"image": X, "kind_target": Y}, "__saved_model_train_op"


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """The folder, what the model gave when it was exported, and the losses of its next steps."""
    layers = [k.layers.DepthwiseConv2D(3, use_bias=False), k.layers.BatchNormalization(), k.layers.Flatten()]
    model = k.Sequential([k.Input((5, 5, 2), name="image"), *layers, k.layers.Dense(3, "softmax", name="kind")])
    model.compile(k.optimizers.Adam(0.02), "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.train_on_batch(X, Y)
    model.export(folder := tmp_path_factory.mktemp("model"))
    return folder, model.predict(X), model.test_on_batch(X, Y), [model.train_on_batch(X, Y)[0] for _ in range(3)]


def check_sessions(open_session, exported):
    folder, predictions, (loss, accuracy), losses = exported
    metas = message_class("SavedModel").FromString((folder / "saved_model.pb").read_bytes()).meta_graphs
    assert [list(meta.meta_info_def.tags) for meta in metas] == [["serve"], ["eval"], ["train"]]

    def opened(meta, key):
        signature = meta.signature_def[key]
        feeds = {info.name: FEEDS[name] for name, info in signature.inputs.items()}
        return open_session(list(meta.meta_info_def.tags)), feeds, {n: x.name for n, x in signature.outputs.items()}

    session, feeds, outputs = opened(metas[0], "serving_default")
    np.testing.assert_allclose(session.run(outputs["kind"], feeds), predictions, atol=1e-6)
    session, feeds, outputs = opened(metas[1], "eval")
    assert outputs.keys() == {"loss", "predictions/kind", "metrics/accuracy/value", "metrics/accuracy/update_op"}
    np.testing.assert_allclose(session.run(outputs["predictions/kind"], feeds), predictions, atol=1e-6)
    assert session.run(outputs["metrics/accuracy/value"]) == 0
    assert session.run([outputs["loss"], outputs["metrics/accuracy/update_op"]], feeds) == pytest.approx(
        [loss, accuracy], 1e-5
    )
    assert session.run(outputs["metrics/accuracy/value"]) == pytest.approx(accuracy)
    session, feeds, outputs = opened(metas[2], "train")
    train_op = metas[2].signature_def[TRAIN_OP].outputs[TRAIN_OP].name
    assert session.run(outputs["loss"], feeds) == pytest.approx(losses[0], 1e-5)
    steps = [session.run([outputs["loss"], train_op], feeds) for _ in losses]
    np.testing.assert_allclose(steps, list(zip(losses, [2, 3, 4])), rtol=1e-4)
    return session


def test_a_session_serves_evaluates_and_trains(exported):
    check_sessions(lambda tags: gk.Session(exported[0], tags=tags), exported)


def test_a_compiled_export_serves_and_trains(exported):
    folder, predictions, _, losses = exported
    np.testing.assert_allclose(gk.compile(folder)(X), predictions, atol=1e-6)
    step = gk.compile(folder, tags="train", signature="train_step")
    np.testing.assert_allclose([step.run(FEEDS) for _ in losses], list(zip([2, 3, 4], losses)), rtol=1e-4)


@pytest.mark.oracle
def test_tensorflow_serves_evaluates_and_trains(exported):
    tf, (folder, predictions, (loss, _), losses) = pytest.importorskip("tensorflow"), exported

    def open_session(tags):
        with tf.Graph().as_default():
            tf.compat.v1.saved_model.loader.load(session := tf.compat.v1.Session(), tags, str(folder))
        return session

    session = check_sessions(open_session, exported)
    with session.graph.as_default():
        assert session.run(tf.compat.v1.train.get_global_step()) == 4
    serving, evaluating, training = (tf.saved_model.load(folder, tags=[tag]) for tag in ("serve", "eval", "train"))
    np.testing.assert_allclose(serving.signatures["serve"](image=X)["kind"], predictions, atol=1e-6)
    assert evaluating.signatures["eval"](**FEEDS)["loss"].numpy() == pytest.approx(loss, 1e-5)
    training.signatures[TRAIN_OP](**FEEDS)
    assert training.signatures["train_step"](**FEEDS)["loss"].numpy() == pytest.approx(losses[1], 1e-4)


def test_a_sparse_input_trains_and_is_exported_as_its_parts(tmp_path):
    model = k.Sequential([k.Input((4,), sparse=True, name="x"), k.layers.Dense(1, name="y")])
    model.compile("sgd", "mse")
    x, y = gk.SparseTensor([[0, 1], [1, 3], [2, 0]], np.float32([1, 2, 3]), [3, 4]), np.ones((3, 1), np.float32)
    model.fit(x, y, 2, verbose=0)
    model.export(tmp_path)
    step = gk.compile(tmp_path, tags="train", signature="train_step")
    feeds = {"x_indices": x.indices, "x_values": x.values, "x_dense_shape": x.dense_shape, "y_target": y}
    assert [step.run(feeds)[1] for _ in range(2)] == pytest.approx([model.train_on_batch(x, y) for _ in range(2)])


@pytest.mark.long
def test_masks_reach_the_exported_loss_and_metrics_of_a_recurrent_model(tmp_path):
    layers = [k.layers.Embedding(5, 3, mask_zero=True), k.layers.GRU(2, return_sequences=True, name="y")]
    model = k.Sequential([k.Input((4,), dtype="int32", name="x"), *layers])
    model.compile("rmsprop", "mse", metrics=["mae"])
    model.export(tmp_path)
    feeds = {"x": np.int32([[1, 2, 0, 0], [3, 4, 1, 0]]), "y_target": RNG.normal(size=(2, 4, 2)).astype(np.float32)}
    evaluation = gk.compile(tmp_path, tags="eval")
    found = dict(zip((spec.name for spec in evaluation.outputs), evaluation.run(feeds)))
    assert [found["loss"], found["metrics/mae/update_op"]] == pytest.approx(model.test_on_batch(*feeds.values()))
    step = gk.compile(tmp_path, tags="train", signature="train_step")
    wanted = [model.train_on_batch(*feeds.values())[0] for _ in range(2)]
    assert [step.run(feeds)[1] for _ in range(2)] == pytest.approx(wanted, 1e-5)


def test_a_loss_that_calls_python_leaves_the_serving_graph(tmp_path):
    model = k.Sequential([k.Input((2,)), k.layers.Dense(1, kernel_initializer="ones")])
    model.compile("sgd", lambda y_true, y_pred: y_pred * gk.numpy_function(np.abs, [y_true], gk.TensorSpec([None, 1])))
    with pytest.warns(UserWarning, match="no eval or train graph: a call to Python"):
        model.export(tmp_path)
    assert gk.compile(tmp_path)(np.float32([[1, 2]])) == 3
