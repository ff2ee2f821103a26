"""Seeded draws of each numeric layer's arguments, compared with Keras 2 and Keras 3.

`GRAPHKILN_TEST_DRAWS=20` makes a long run, and `GRAPHKILN_TEST_TARGETS=ptx-sim` one for another target.
"""

import os
import zlib

import numpy as np
import pytest

import graphkiln as gk
from support.keras_draws import DRAWS, Draw
from support.keras_oracle import FORMS, assert_same, randomise, real_keras, saved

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
