"""The numeric layers, on values that are known without Keras."""

import json
import zipfile

import h5py
import numpy as np
import pytest

import graphkiln as gk
from graphkiln import keras
from graphkiln.ir.errors import OpError
from graphkiln.keras import layers
from graphkiln.keras._core.scopes import reading

RAMP = np.arange(1, 7, dtype=np.float32).reshape(1, 6, 1)
ONES = {"kernel_initializer": "ones"}


def read(version, class_name, **config):
    with reading.set(version=version):
        return layers.deserialize({"class_name": class_name, "config": config})


def test_windows_over_a_ramp():
    x = keras.Input((None, 1))
    expected = {
        layers.Conv1D(1, 2, padding="causal", dilation_rate=2, **ONES): [1, 2, 4, 6, 8, 10],
        layers.Conv1DTranspose(1, 2, dilation_rate=3, **ONES): [1, 2, 3, 5, 7, 9, 4, 5, 6],
        layers.AveragePooling1D(4, padding="same"): [2, 5],
        layers.AdaptiveAveragePooling1D(4): [1.5, 2.5, 4.5, 5.5],
        layers.AdaptiveMaxPooling1D(4): [2, 3, 5, 6],
        layers.Cropping1D((1, 3)): [2, 3],
        layers.SimpleRNN(1, None, recurrent_initializer="ones", return_sequences=True, **ONES): [1, 3, 6, 10, 15, 21],
    }
    found = keras.Model(x, [layer(x) for layer in expected]).predict(RAMP)
    assert [y.ravel().tolist() for y in found] == list(expected.values())


def test_a_depthwise_convolution_takes_a_stride_for_each_axis():
    layer = layers.DepthwiseConv2D(1, (1, 2), depth_multiplier=2, use_bias=False)
    layer.build((None, 1, 3, 2))
    layer.set_weights([np.reshape([1, 10, 100, 1000], (1, 1, 2, 2))])
    assert layer(RAMP.reshape(1, 1, 3, 2)).tolist() == [[[[1, 10, 200, 2000], [5, 50, 600, 6000]]]]


def test_a_sparse_input_tells_dense_its_width():
    model = keras.Sequential([keras.Input((3,), sparse=True), layers.Dense(1, **ONES)])
    assert model.output_shape == (None, 1)
    x = gk.SparseTensor([[0, 0], [0, 2], [2, 1]], np.float32([1, 2, 5]), [3, 3])
    assert model.predict(x).tolist() == [[3], [0], [5]]


@pytest.mark.parametrize(("version", "mean"), [((2, 13), 7.0), ((3, 8), 7.0), ((3, 16), 7.0 * 0.75)])
def test_a_recurrent_layer_keeps_the_mask_if_its_keras_did(version, mean):
    layer = read(version, "SimpleRNN", units=1, activation=None, return_sequences=True, zero_output_for_mask=True)
    model = keras.Sequential([keras.Input((4, 1)), layers.Masking(), layer, layers.GlobalAveragePooling1D()])
    layer.set_weights([[[1]], [[0]], [0]])
    assert model.predict(np.float32([[[6], [0], [7], [8]]])).item() == mean


@pytest.mark.parametrize(("version", "mean"), [((2, 13), 4), ((3, 0), 3), ((3, 16), 4.5)])
def test_a_sum_has_the_mask_that_its_keras_gave_it(version, mean):
    inputs = [keras.Input((3, 1)) for _ in range(2)]
    y = layers.GlobalAveragePooling1D()(read(version, "Add", trainable=True)([layers.Masking()(x) for x in inputs]))
    assert keras.Model(inputs, y).predict(list(np.float32([[1, 5, 0], [3, 0, 0]]).reshape(2, 1, 3, 1))).item() == mean


@pytest.mark.parametrize(("last", "is_needed"), [(layers.GlobalAveragePooling1D, True), (layers.Flatten, False)])
def test_a_file_names_an_old_rule_only_if_the_result_depends_on_it(last, is_needed, tmp_path):
    old = read((2, 13), "LSTM", units=1, return_sequences=True)
    keras.Sequential([keras.Input((4, 1)), layers.Masking(), old, last()]).save(tmp_path / "model.keras")
    with zipfile.ZipFile(tmp_path / "model.keras") as archive:
        config = json.loads(archive.read("config.json"))["config"]["layers"][2]["config"]
    assert config.get("rules_of_keras") == ([2, 13] if is_needed else None)


def test_an_old_gru_resets_before_its_product():
    assert not read((2, 0), "GRU", units=1, implementation=0, input_dim=None, input_length=None).reset_after
    assert layers.GRU(1).reset_after


def test_kernels_of_theano_are_flipped(tmp_path):
    with h5py.File(tmp_path / "weights.h5", "w") as file:
        file.attrs.update(backend="theano", keras_version="2.0.8", layer_names=["conv"])
        file["conv/kernel"] = np.float32([1, 10]).reshape(2, 1, 1)
        file["conv"].attrs["weight_names"] = ["kernel"]
    model = keras.Sequential([keras.Input((6, 1)), layers.Conv1D(1, 2, use_bias=False)])
    model.load_weights(tmp_path / "weights.h5")
    assert model.get_weights()[0].ravel().tolist() == [10, 1]


def test_noise_is_drawn_anew_in_training_and_keeps_the_mean():
    stack = [layers.Dropout(0.25), layers.SpatialDropout1D(0.5), layers.GaussianNoise(2), layers.GaussianDropout(0.2)]
    draw, x = gk.function(lambda x: [layer(x, training=True) for layer in stack]), np.ones((200, 2, 100), np.float32)
    found = draw(x)
    np.testing.assert_allclose([y.mean() for y in found], 1, atol=0.05)
    np.testing.assert_allclose([y.std() for y in found], [3**-0.5, 1, 2, 0.5], atol=0.05)
    assert (found[1][:, 0] == found[1][:, 1]).all()
    assert all((first != second).any() for first, second in zip(found, draw(x)))


def test_alpha_dropout_keeps_the_mean_and_the_variance():
    y = layers.AlphaDropout(0.3)(np.random.default_rng(0).normal(size=50_000).astype(np.float32), training=True)
    np.testing.assert_allclose([y.mean(), y.std()], [0, 1], atol=0.03)
    assert 0.28 < np.unique(np.asarray(y), return_counts=True)[1].max() / y.size < 0.32


def test_a_recurrent_layer_drops_the_same_features_at_every_step():
    options = {"dropout": 0.5, "recurrent_dropout": 0.5, "recurrent_initializer": "ones", "return_sequences": True}
    y = layers.SimpleRNN(1, None, **options, **ONES)(np.ones((200, 3, 1), np.float32), training=True)
    assert np.unique(np.asarray(y)[..., 0], axis=0).tolist() == [[0, 0, 0], [2, 2, 2], [2, 6, 14]]


@pytest.mark.parametrize(
    ("make", "shape", "message"),
    [
        (lambda: layers.Dense(0), (3,), "units must be a whole number from 1"),
        (lambda: layers.Dropout(1.5), (3,), "rate must be from 0 to 1"),
        (lambda: layers.Conv2D(2, (1, 2, 3)), (4, 4, 1), "kernel_size must be one number or 2"),
        (lambda: layers.Conv2D(2, 1, padding="causal"), (4, 4, 1), "padding must be one of 'valid', 'same', got"),
        (lambda: layers.Conv1D(4, 1, groups=2), (4, 3), "a divisor of the 3 channels"),
        (lambda: layers.MaxPooling2D(), (4, 3), "a tensor of 4 axes"),
        (lambda: layers.Reshape((5, -1)), (4, 3), "of as many elements as"),
        (lambda: layers.Reshape([1] * 5000), (1,), "of fewer than 64 axes"),
        (lambda: layers.Permute((1, 1)), (4, 3), "each once"),
        (lambda: layers.Cropping1D(3), (4, 3), "within the input's shape"),
        (lambda: layers.EinsumDense("ab,bc", 2), (3,), "equation must be like"),
        (lambda: layers.GroupNormalization(2), (3,), "a divisor of 3"),
        (lambda: layers.LSTM(2, stateful=True), (4, 3), "give the input a batch_size"),
        (lambda: layers.Bidirectional(layers.Dense(1)), (4, 3), "a recurrent layer"),
        (lambda: layers.RNN(layers.Dense(1)), (4, 3), "a layer with a `state_size`"),
        (lambda: layers.Add(), (3,), "a list of some tensors"),
        (lambda: layers.Dense(2, lora_rank=1), (3,), "cannot train LoRA"),
        (lambda: layers.LocallyConnected1D(1, 2), (2_000_000_000, 1), "past the limit constant_bytes"),
    ],
)
def test_nonsense_gets_an_error_that_names_it(make, shape, message):
    with pytest.raises(OpError, match=message):
        make()(keras.Input(shape))
