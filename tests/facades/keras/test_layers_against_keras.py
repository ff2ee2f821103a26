"""Seeded draws of each numeric layer's arguments, compared with Keras 2 and Keras 3.

`GRAPHKILN_TEST_DRAWS=20` makes a long run, and `GRAPHKILN_TEST_TARGETS=ptx-sim` one for another target.
"""

import importlib
import os
import zlib

import numpy as np
import pytest

import graphkiln as gk
from support.keras_draws import DRAWS, Draw
from support.keras_oracle import (
    FORMS,
    assert_keras3_reads_ours,
    assert_reads,
    assert_same,
    randomise,
    real_keras,
    saved,
)

pytestmark = [pytest.mark.oracle, pytest.mark.filterwarnings("ignore")]
tf = pytest.importorskip("tensorflow")

ROUNDS = int(os.environ.get("GRAPHKILN_TEST_DRAWS", "1"))
TARGET = os.environ.get("GRAPHKILN_TEST_TARGETS", "cpu").split(",")[-1]
CASES = [(name, generation, n) for n in range(ROUNDS) for name, (_, found) in DRAWS.items() for generation in found]
NO_KERNEL = (tf.errors.UnimplementedError, tf.errors.InvalidArgumentError, tf.errors.NotFoundError)


def drawn(name, generation, seed, is_training=False):
    keras, rng = real_keras(generation), np.random.default_rng([zlib.crc32(name.encode()), generation, seed])
    d = Draw(keras, generation, rng, is_training)
    outputs = tf.nest.flatten(DRAWS[name][0](d))
    return d, randomise(keras.Model(one_or_all(d.inputs), outputs), rng)


def one_or_all(items):
    return items[0] if len(items) == 1 else list(items)


def by_tensorflow(function, feeds):
    """XLA has what TensorFlow's own kernels lack on a CPU, such as channels first."""
    try:
        results = function(*map(tf.constant, feeds))
    except NO_KERNEL:
        results = tf.function(function, jit_compile=True, autograph=False)(*map(tf.constant, feeds))
    return [np.asarray(y) for y in tf.nest.flatten(results)]


def predicted(model, feeds):
    return by_tensorflow(lambda *xs: model(one_or_all(xs), training=False), feeds)


@pytest.mark.parametrize(("name", "generation", "seed"), CASES)
def test_a_file_gives_what_keras_does_and_keras_3_reads_it_back(name, generation, seed, tmp_path):
    d, model = drawn(name, generation, seed)
    expected = predicted(model, d.feeds)
    path = saved(model, FORMS[(seed + len(name) + generation) % len(FORMS)], tmp_path)
    compiled = gk.compile(path, target=TARGET)
    assert_same(compiled.run(dict(zip((spec.name for spec in compiled.inputs), d.feeds))), expected)

    gk.keras.models.load_model(path).save(tmp_path / "ours.keras")
    try:
        again = real_keras(3).models.load_model(tmp_path / "ours.keras")
    except (TypeError, ValueError):
        if d.is_in_keras3:
            raise
        ours = gk.keras.models.load_model(tmp_path / "ours.keras")
        assert_same(tf.nest.flatten(ours.predict_on_batch(one_or_all(d.feeds))), expected)
    else:
        assert_same(predicted(again, d.feeds), expected)


def training_step(model, ops):
    """The outputs in training, and the gradients of a sum of them for the weights and the inputs."""
    weights = sorted(model.trainable_weights, key=lambda weight: weight.numpy().sum())  # Keras 2 has another order

    def step(*xs):
        floats = [x for x in xs if "float" in str(x.dtype)]
        with tf.GradientTape() as tape:
            tape.watch(floats if ops is tf else [])
            outputs = tf.nest.flatten(model(one_or_all(xs), training=True))
            loss = sum(ops.reduce_sum(ops.sin(y + 0.5)) for y in outputs)
        sources = [*(getattr(weight, "_value", weight) if ops is tf else weight for weight in weights), *floats]
        gradients = (tape.gradient if ops is tf else gk.gradients)(loss, sources, unconnected_gradients="zero")
        return [*outputs, *map(ops.convert_to_tensor, gradients)]

    return step


@pytest.mark.parametrize(("name", "generation", "seed"), CASES[:: 1 if ROUNDS > 1 else 4])
def test_training_has_the_results_gradients_and_updates_of_keras(name, generation, seed, tmp_path):
    d, model = drawn(name, generation, seed, is_training=True)
    ours = gk.keras.models.load_model(saved(model, "keras", tmp_path))
    found = gk.function(training_step(ours, gk.ops))(*d.feeds)
    expected = by_tensorflow(training_step(model, tf), d.feeds)
    assert_same(list(map(np.asarray, found)), expected, rtol=1e-3, atol=1e-4)
    for layer in model.layers:
        assert_same(*(sorted(x.get_weights(), key=np.sum) for x in (ours.get_layer(layer.name), layer)))


RNG = np.random.default_rng(0)
STEPS = RNG.normal(size=(2, 4, 3)).astype(np.float32)


@pytest.mark.parametrize(("generation", "form"), [(2, "h5"), (3, "keras")])
def test_stateful_layers_go_on_from_the_last_call_until_they_are_reset(generation, form, tmp_path):
    keras = real_keras(generation)
    layers, options = keras.layers, {"stateful": True, "return_sequences": True}
    stack = [layers.LSTM(3, **options), layers.Bidirectional(layers.GRU(2, **options)), layers.Reshape((4, 4, 1))]
    stack.append(layers.ConvLSTM1D(2, 2, recurrent_activation="sigmoid", **options))
    model = randomise(keras.Sequential([keras.Input((4, 3), batch_size=2), *stack]), RNG)
    path = saved(model, form, tmp_path)
    expected = [predicted(model, [STEPS]) for _ in range(3)]
    compiled, ours = gk.compile(path), gk.keras.models.load_model(path)
    for wanted in expected:
        assert_same(compiled.run({compiled.inputs[0].name: STEPS}), wanted)
        assert_same([ours.predict(STEPS)], wanted)
    ours.reset_states()
    assert_same([ours.predict(STEPS)], expected[0])
    assert_keras3_reads_ours(path, [STEPS], expected[0], tmp_path)


def cell_type(keras, ops):
    class Leaky(keras.layers.Layer):
        """Its output is not a state, and it takes a constant."""

        def __init__(self, units, **kwargs):
            super().__init__(**kwargs)
            self.units, self.state_size, self.output_size = units, [units, 1], 2 * units

        def build(self, input_shape):
            self.kernel = self.add_weight(name="kernel", shape=(3, self.units))

        def call(self, inputs, states, constants):
            h = ops.tanh(ops.matmul(inputs, self.kernel) + states[0] * constants[0])
            return ops.concat([h, h * states[1]], -1), [h, states[1] + 1]

        def get_config(self):
            return super().get_config() | {"units": self.units}

    return Leaky


@pytest.mark.parametrize("is_bidirectional", [False, True])
def test_a_custom_cell_with_constants_and_a_mask(is_bidirectional, tmp_path):
    keras = real_keras(2)
    inputs, feeds = [keras.Input((None, 3)), keras.Input((2,))], [STEPS * (STEPS[..., :1] > 0), STEPS[:, 0, :2]]
    with keras.utils.custom_object_scope({"Leaky": (leaky := cell_type(keras, tf))}):
        layer = keras.layers.RNN(leaky(2), return_sequences=True, return_state=True)
        layer = keras.layers.Bidirectional(layer) if is_bidirectional else layer
    model = randomise(keras.Model(inputs, layer(keras.layers.Masking()(inputs[0]), constants=inputs[1])), RNG)
    ours = gk.keras.models.load_model(saved(model, "h5", tmp_path), {"Leaky": cell_type(gk.keras, gk.ops)})
    assert_same(ours.predict(feeds), predicted(model, feeds))


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_cudnn_layers_compute_what_keras_converts_them_to(kind, tmp_path):
    keras = real_keras(2)
    cudnn = getattr(importlib.import_module(f"tf_keras.src.layers.rnn.cudnn_{kind.lower()}"), f"CuDNN{kind}")

    def model_of(layer):
        both = keras.layers.Bidirectional(layer(5, return_sequences=True))
        return keras.Sequential([keras.Input((4, 3)), both, layer(2, go_backwards=True)])

    path, plain = saved(randomise(model_of(cudnn), RNG), "h5", tmp_path), model_of(getattr(keras.layers, kind))
    plain.load_weights(path)
    assert_same([gk.keras.models.load_model(path).predict(STEPS)], expected := predicted(plain, [STEPS]))
    assert_keras3_reads_ours(path, [STEPS], expected, tmp_path)


def test_ragged_sequences(tmp_path):
    keras, rows = real_keras(2), [[1, 2, 3], [4], [2, 0]]
    layers, ids = keras.layers, keras.Input((None,), dtype="int32", ragged=True)
    x = layers.TimeDistributed(layers.Dense(2))(
        layers.Dropout(0.5)(layers.Dense(3, "relu")(layers.Embedding(5, 3)(ids)))
    )
    outputs = [
        layers.LSTM(2)(layers.GRU(2, return_sequences=True, go_backwards=True)(x)),
        layers.GlobalAveragePooling1D()(layers.Bidirectional(layers.SimpleRNN(2, return_sequences=True))(x)),
        layers.GlobalMaxPooling1D()(x),
    ]
    model = randomise(keras.Model(ids, outputs), RNG)
    ours = gk.keras.models.load_model(saved(model, "h5", tmp_path))
    assert_same(ours.predict(gk.RaggedTensor.from_rows(rows)), list(map(np.asarray, model(tf.ragged.constant(rows)))))


def test_kernels_that_lora_has_changed(tmp_path):
    keras = real_keras(3)
    layers = keras.layers
    stack = [layers.Embedding(5, 4), layers.Conv1D(3, 1), layers.Dense(3), layers.EinsumDense("abc,cd->abd", (None, 2))]
    model = keras.Sequential([keras.Input((3,), dtype="int32"), *stack])
    for layer in stack:
        layer.enable_lora(2)
    assert_reads(randomise(model, RNG), [np.array([[1, 4, -1]], np.int32)], "keras", tmp_path)


def test_weights_stay_with_their_layers_where_the_two_generations_order_them_differently(tmp_path):
    keras = real_keras(2)
    x = keras.Input((4, 3))
    query, value, key = (keras.layers.Dense(3)(x) for _ in range(3))
    model = randomise(keras.Model(x, keras.layers.MultiHeadAttention(1, 2)(query, value=value, key=key)), RNG)
    path, expected = assert_reads(model, [STEPS], "keras", tmp_path)
    assert_keras3_reads_ours(path, [STEPS], expected, tmp_path)
    assert_same(
        [gk.keras.models.load_model(saved(gk.keras.models.load_model(path), "json", tmp_path)).predict(STEPS)], expected
    )
