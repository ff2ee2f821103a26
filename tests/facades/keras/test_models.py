"""Building models with `gk.keras`."""

import copy
import pickle

import numpy as np
import pytest

import graphkiln as gk
from graphkiln import keras, ops
from graphkiln.keras import layers

X = np.arange(12, dtype=np.float32).reshape(4, 3) / 10


class Scale(keras.Layer):
    def __init__(self, start=2.0, **kwargs):
        super().__init__(**kwargs)
        self.start = start

    def build(self, input_shape):
        self.factor = self.add_weight(shape=input_shape[-1:], initializer=keras.initializers.Constant(self.start))

    def call(self, x, training=None):
        return x * self.factor + (100.0 if training else 0.0)


class Twice(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.steps = [Scale(), Scale(3.0)]

    def call(self, x):
        return self.steps[1](self.steps[0](x))


def test_inputs():
    assert (keras.Input((3,)).shape, keras.Input(3, 8, "int32").shape) == ((None, 3), (8, 3))
    assert keras.Input(tensor=np.zeros((2, 5), np.int8)).type_spec == gk.TensorSpec((2, 5), np.int8)
    assert keras.Input((4,), sparse=True).type_spec == gk.SparseTensorSpec((None, 4))
    assert keras.Input((None, 2), ragged=True).type_spec == gk.RaggedTensorSpec((None, None, 2), ragged_rank=1)
    for wrong in ({}, {"shape": (1,), "sparse": True, "ragged": True}, {"shape": (1,), "batch_shape": (1, 1)}):
        with pytest.raises(ValueError, match="an input"):
            keras.Input(**wrong)


def test_sparse_and_ragged_values_go_through_in_batches():
    sparse, ragged = keras.Input((3,), sparse=True, name="s"), keras.Input((None, None), ragged=True, name="r")
    model = keras.Model([sparse, ragged], [layers.Lambda(lambda x: x)(x) for x in (sparse, ragged)])
    s = gk.SparseTensor([[0, 1], [2, 0], [2, 2]], np.float32([1, 2, 3]), [3, 3])
    r = gk.RaggedTensor(gk.RaggedTensor(np.float32([1, 2, 3]), [0, 2, 2, 3]), [0, 1, 1, 3])
    for found in (model.predict([s, r], batch_size=2), gk.compile(model, target="reference")(s, r)):
        np.testing.assert_array_equal(found[0].to_dense(), s.to_dense())
        assert found[1].to_list() == [[[1, 2]], [], [[], [3]]]


def test_a_layer_runs_at_once_in_a_trace_and_in_a_model():
    layer = Scale()
    np.testing.assert_allclose(layer(X.astype(np.float64)).numpy(), 2 * X)
    np.testing.assert_allclose(gk.function(lambda x: layer(x, training=True))(X), 2 * X + 100)
    model = keras.Sequential([keras.Input((3,)), layer])
    np.testing.assert_allclose(model(X, training=True), 2 * X + 100)
    np.testing.assert_allclose(model.predict(X.tolist(), batch_size=3), 2 * X)


def test_predictions_follow_the_weights_and_the_layers():
    model = keras.Sequential([layers.Dense(1, input_shape=(3,), use_bias=False, kernel_initializer="ones")])
    for factor in (1, -2, -3):
        np.testing.assert_allclose(model.predict(X), factor * X.sum(1, keepdims=True), rtol=1e-6)
        np.testing.assert_allclose(model(X), factor * X.sum(1, keepdims=True), rtol=1e-6)
        model.set_weights([np.full((3, 1), -abs(factor) - 1)])
    model.layers[0].activation = keras.activations.relu
    assert not model.predict(X).any()
    model.add(Scale())
    model.layers[0].activation = ops.abs
    np.testing.assert_allclose(model.predict(X), 8 * X.sum(1, keepdims=True), rtol=1e-6)


def test_predictions_follow_a_variable_that_is_no_weight():
    offset = gk.Variable(0.0)
    model = keras.Sequential([keras.Input((3,)), layers.Lambda(lambda x: x + offset)])
    for value in (1.0, 2.0):
        offset.assign(value)
        np.testing.assert_allclose(model.predict(X), X + value)


def test_shapes_and_signatures():
    dense = layers.Dense(5, dtype="float64")
    assert dense.compute_output_shape((None, 7, 2)) == (None, 7, 5)
    assert dense.compute_output_signature(gk.TensorSpec((3, 2), np.float64)) == gk.TensorSpec((3, 5), np.float64)
    assert [w.shape for w in dense.weights] == [(2, 5), (5,)] and dense.count_params() == 15
    with pytest.raises(TypeError, match="takes a spec"):
        dense.compute_output_signature((3, 2))
    with pytest.raises(ValueError, match=f"in the layer '{dense.name}'"):
        dense(keras.Input((3,)))


def test_an_unbuilt_sequential(tmp_path):
    model = keras.Sequential([layers.Dense(2)])
    for use in (model.summary, model.get_weights, lambda: gk.compile(model), lambda: model.save(tmp_path / "m.keras")):
        with pytest.raises(ValueError, match="not built"):
            use()
    assert not list(tmp_path.iterdir())
    found = model.predict(X)
    np.testing.assert_allclose(gk.compile(model)(X[:1]), found[:1], rtol=1e-6)


def test_a_subclass_is_saved_with_its_arguments(tmp_path):
    model = keras.Sequential([Scale(5.0, name="first"), Twice()])
    model.build((None, 3))
    model.get_layer("first").set_weights([np.full(3, 7)])
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras", {"Scale": Scale, "Twice": Twice})
    assert loaded.layers[0].start == 5
    np.testing.assert_allclose(loaded.predict(X), 42 * X, rtol=1e-6)
    (alone := Twice())(X)
    alone.save(tmp_path / "alone.keras")
    compiled = gk.compile(tmp_path / "alone.keras", custom_objects={"Twice": Twice})
    np.testing.assert_allclose(compiled.run({"input_1": X[:1]})[0], 6 * X[:1], rtol=1e-6)


def test_freezing_reaches_down():
    inner = keras.Sequential([keras.Input((3,)), layers.Dense(2), layers.BatchNormalization()])
    model = keras.Sequential([inner, layers.Dense(1)])
    assert (len(model.trainable_weights), len(model.non_trainable_weights)) == (6, 2)
    inner.trainable = False
    assert len(model.trainable_weights) == 2 and not inner.layers[1].trainable


def test_ops_on_symbolic_tensors_become_layers():
    x = keras.Input((6,))
    rows = ops.reshape(x * 2.0 + 1.0, [ops.shape(x)[0], ops.shape(x)[1] // 2, 2])
    assert rows.shape == (None, 3, 2)
    model = keras.Model(x, ops.reduce_max(rows, axis=1)[:, 0])
    np.testing.assert_allclose(model.predict(X.reshape(2, 6)), [1.8, 3.0], rtol=1e-6)


def test_inputs_by_name_in_any_dtype_and_with_an_axis_less():
    a, b = keras.Input((1,), name="a"), keras.Input((1,), name="b", dtype="int32")
    model = keras.Model({"left": a, "right": b}, {"sum": a + ops.cast(b, "float32")})
    for given in ({"left": [1, 2], "right": np.array([3.0, 4.0])}, {"a": [[1], [2]], "b": [3, 4], "spare": 0}):
        assert model.predict(given)["sum"].tolist() == [[4], [6]]
    assert [y.name for y in gk.compile(model, target="reference").outputs] == ["sum"]
    with pytest.raises(ValueError, match="takes left, right, got left"):
        model.predict({"left": [1]})
    with pytest.raises(ValueError, match=r"'left' must have the shape \(None, 1\), got \(4, 3\)"):
        model.predict([X, X])


def test_summary():
    inner = keras.Sequential([keras.Input((3,)), layers.Dense(1000, name="wide")], name="inner")
    keras.Sequential([inner], name="outer").summary(print_fn=(lines := []).append, expand_nested=True)
    assert lines[0] == 'Model: "outer"' and lines[-3] == "Total params: 4,000"
    assert lines[4].split() == ["wide", "(Dense)", "(None,", "1000)", "4,000"]


def test_a_chain_of_thousands_of_layers_needs_no_recursion():
    x = y = keras.Input((1,))
    for _ in range(2000):
        y = layers.Identity()(y)
    assert len(keras.Model.from_config(keras.Model(x, y).get_config()).layers) == 2001


def test_utilities():
    assert keras.utils.to_categorical([[2], [0]]).tolist() == [[0, 0, 1], [1, 0, 0]]
    pad = keras.preprocessing.sequence.pad_sequences
    assert pad([[1, 2, 3], [4], []], 2).tolist() == [[2, 3], [0, 4], [0, 0]]
    assert pad([[1, 2, 3], [4]], 2, padding="post", truncating="post", value=9).tolist() == [[1, 2], [4, 9]]
    assert keras.applications.mobilenet_v2.preprocess_input(np.uint8([0, 255])).tolist() == [-1, 1]


def test_a_copy_has_weights_of_its_own():
    layer = layers.Dense(1, kernel_initializer="ones", kernel_regularizer="l2")
    before = layer(X)
    for other in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        other.set_weights([np.zeros((3, 1)), [5]])
        assert (other(X) == 5).all() and other.kernel.regularizer.l2 == 0.01
    np.testing.assert_array_equal(layer(X), before)


def test_a_copy_of_a_model_brings_its_custom_objects():
    own = layers.Lambda(lambda x: x + 1.0), layers.Activation(lambda x: -x), Scale(3.0)
    model = keras.Sequential([keras.Input((3,)), *own])
    model.set_weights([np.full(3, 2)])
    np.testing.assert_allclose(copy.deepcopy(model).predict(X), -2 * (X + 1), rtol=1e-6)
    np.testing.assert_allclose(keras.models.clone_model(model).predict(X), -3 * (X + 1), rtol=1e-6)


class Tuned(keras.Model):
    def __init__(self, factor=1.0):
        super().__init__()
        self._factor, self.offsets = factor, [gk.Variable(0.0)]

    def call(model, x):
        return x * model._factor + model.offsets[0]


def test_a_subclass_keeps_its_arguments_and_its_plain_variables(tmp_path):
    (model := Tuned(10.0)).offsets[0].assign(5.0)
    np.testing.assert_allclose(model.predict(X), 10 * X + 5, rtol=1e-6)
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras", {"Tuned": Tuned})
    np.testing.assert_allclose(loaded.predict(X), 10 * X + 5, rtol=1e-6)
    loaded._factor = 2.0
    np.testing.assert_allclose(loaded.predict(X), 2 * X + 5, rtol=1e-6)


def test_freezing_one_weight_keeps_its_place_and_its_value():
    model = keras.Sequential([keras.Input((3,)), norm := layers.LayerNormalization()])
    model.compile("sgd", "mse")
    model.train_on_batch(X, X)
    norm.gamma.trainable, (gamma, beta) = False, model.get_weights()
    model.train_on_batch(X, X)
    after = copy.deepcopy(model).get_weights()
    assert (after[0] == gamma).all() and (after[1] != beta).all() and abs(after[1]).max() < 0.5


def test_a_layer_that_nested_models_share_stays_one():
    shared = layers.Dense(3)
    model = keras.Sequential([keras.Sequential([keras.Input((3,)), shared]), shared])
    loaded = copy.deepcopy(model)
    assert len(loaded.weights) == 2
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
