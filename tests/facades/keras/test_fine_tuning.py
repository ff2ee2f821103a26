"""Training goes on from one file in graphkiln and in the Keras that wrote it."""

import warnings

import numpy as np
import pytest

import graphkiln as gk
from support.keras_oracle import real_keras, saved

pytestmark = pytest.mark.oracle
STEPS, BATCH = 100, 8


def dense(k, rng):
    x = k.Input((6,))
    shared = k.layers.Dense(8, "tanh", kernel_regularizer=k.regularizers.L2(0.01), activity_regularizer="l1")(x)
    kind = k.layers.Dense(3, "softmax", kernel_constraint=k.constraints.MaxNorm(0.8), name="kind")(shared)
    model = k.Model(x, [kind, k.layers.Dense(1, name="size")(shared)])
    losses = {"kind": k.losses.CategoricalCrossentropy(label_smoothing=0.1), "size": "mse"}
    optimizer = k.optimizers.AdamW(0.003, clipnorm=0.5)
    model.compile(optimizer, losses, loss_weights={"kind": 1.0, "size": 0.3}, metrics={"kind": ["accuracy"]})
    x = rng.normal(size=(STEPS * BATCH, 6))
    return model, x, {"kind": np.eye(3)[x[:, :3].argmax(1)], "size": x[:, 3:4]}


def convolutional(k, rng):
    layers = k.layers
    base = k.Sequential([k.Input((10, 10, 2)), layers.Conv2D(4, 3), layers.BatchNormalization(), layers.ReLU()])
    base.trainable = False
    top = [layers.SeparableConv2D(6, 3, 2, "same", use_bias=False), layers.BatchNormalization(momentum=0.9)]
    top += [layers.Activation("tanh"), layers.MaxPooling2D(), layers.GlobalAveragePooling2D()]
    model = k.Sequential([k.Input((10, 10, 2)), base, *top, layers.Dense(3, "softmax")])
    model.compile(k.optimizers.SGD(0.02, 0.9), "sparse_categorical_crossentropy", metrics=["accuracy"])
    x = rng.normal(size=(STEPS * BATCH, 10, 10, 2))
    return model, x, x[:, 0, :3, 0].argmax(1)


def recurrent(k, rng):
    """The mask goes from the embedding to the LSTM, and to the loss of the second output."""
    words = k.Input((7,), dtype="int32")
    embedded = k.layers.Embedding(9, 5, mask_zero=True)(words)
    whole = k.layers.Dense(1, "sigmoid", name="whole")(k.layers.LSTM(6)(embedded))
    model = k.Model(words, [whole, k.layers.Dense(1, "sigmoid", name="each")(embedded)])
    model.compile("adam", ["binary_crossentropy"] * 2, metrics=[["accuracy"], ["accuracy"]])
    x = rng.integers(1, 9, (STEPS * BATCH, 7)) * (np.arange(7) < rng.integers(1, 8, (STEPS * BATCH, 1)))
    return model, x.astype(np.int32), {"whole": x[:, :1] % 2.0, "each": (x % 2.0)[..., None]}


def attention(k, rng):
    x = k.Input((5, 8))
    # The keys' bias has a gradient of zero, of which an adaptive optimizer would scale up the rounding errors.
    attended = k.layers.MultiHeadAttention(2, 4, use_bias=False)(x, x, use_causal_mask=True)
    mixed = k.layers.Dense(8, "gelu")(k.layers.LayerNormalization()(k.layers.Add()([x, attended])))
    model = k.Model(x, k.layers.Dense(4)(mixed))
    rate = k.optimizers.schedules.CosineDecay(0.003, 80, alpha=0.1)
    model.compile(k.optimizers.RMSprop(rate), k.losses.SparseCategoricalCrossentropy(from_logits=True))
    x = rng.normal(size=(STEPS * BATCH, 5, 8))
    return model, x, x[:, :, :4].cumsum(1).argmax(-1)


def batch(data, step):
    if isinstance(data, dict):
        return {name: batch(item, step) for name, item in data.items()}
    return data[step * BATCH : (step + 1) * BATCH].astype(np.float32 if data.dtype.kind == "f" else data.dtype)


def started(build, generation):
    """It has taken some steps, so that the optimizer has state."""
    keras = real_keras(generation)
    keras.utils.set_random_seed(0)
    model, x, y = build(keras, np.random.default_rng(0))
    for step in range(3):
        model.train_on_batch(batch(x, step), batch(y, step))
    return model, x, y


def assert_follows(ours, theirs, x, y, steps):
    for step in range(steps):
        found, wanted = (m.train_on_batch(batch(x, step), batch(y, step), return_dict=True) for m in (ours, theirs))
        assert found == pytest.approx(wanted, rel=1e-3), step
    for layer, original in zip(ours.layers, theirs.layers, strict=True):
        for found, wanted in zip(layer.get_weights(), original.get_weights(), strict=True):
            np.testing.assert_allclose(found, wanted, atol=1e-3, err_msg=layer.name)


@pytest.mark.parametrize(
    ("build", "generation", "form"),
    [
        *((build, 3, "keras") for build in (dense, convolutional, recurrent, attention)),
        (dense, 2, "h5"),
        *(pytest.param(build, 2, "h5", marks=pytest.mark.long) for build in (convolutional, recurrent, attention)),
        *(pytest.param(dense, *case, marks=pytest.mark.long) for case in [(2, "keras"), (3, "h5")]),
    ],
)
def test_fine_tuning_follows_keras(build, generation, form, tmp_path):
    theirs, x, y = started(build, generation)
    with warnings.catch_warnings(action="error"):
        ours = gk.keras.models.load_model(saved(theirs, form, tmp_path))
    assert_follows(ours, theirs, x, y, STEPS)


@pytest.mark.parametrize("generation", [2, 3])
def test_keras_3_goes_on_from_our_file(generation, tmp_path):
    theirs, x, y = started(dense, generation)
    ours = gk.keras.models.load_model(saved(theirs, "h5", tmp_path))
    ours.train_on_batch(batch(x, 0), batch(y, 0))
    ours.save(tmp_path / "ours.keras")
    assert_follows(ours, real_keras(3).models.load_model(tmp_path / "ours.keras"), x, y, 5)


def test_fit_gives_the_history_of_keras():
    rng, histories = np.random.default_rng(0), []
    x, weights = rng.normal(size=(90, 4)), [rng.normal(size=(4, 1)), np.zeros(1)]
    for k in (gk.keras, real_keras(3)):
        model = k.Sequential([k.Input((4,)), k.layers.Dense(1, "sigmoid")])
        model.set_weights(weights)
        model.compile(k.optimizers.SGD(3.0), "bce", metrics=["acc", "AUC"], weighted_metrics=["acc"])
        callbacks = [k.callbacks.ReduceLROnPlateau(factor=0.5, patience=1, min_delta=0.02, cooldown=2)]
        callbacks.append(k.callbacks.EarlyStopping(min_delta=0.01, patience=3, restore_best_weights=True))
        options = {"validation_split": 0.2, "shuffle": False, "class_weight": {1: 2.0}, "initial_epoch": 1}
        history = model.fit(x, x[:, 0] > 0.3, 16, 30, 0, callbacks, **options).history
        evaluated = model.evaluate(x, x[:, 0] > 0, 50, 0, sample_weight=x[:, 1] ** 2, return_dict=True)
        histories.append(history | {"evaluated": evaluated})
    assert histories[0] == {name: pytest.approx(values, rel=1e-4) for name, values in histories[1].items()}
    assert len(histories[0]["loss"]) < 29
    assert len(set(histories[0]["learning_rate"])) > 1
