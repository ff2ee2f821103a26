"""Graphs of layers, live models and utilities, against the real Keras 2 and 3."""

import os

import numpy as np
import pytest
from click.testing import CliRunner

import graphkiln as gk
from graphkiln.tools.cli import main
from support.keras_oracle import (
    FORMS,
    assert_keras3_reads_ours,
    assert_reads,
    assert_same,
    randomise,
    real_keras,
    results_of,
)

pytestmark = pytest.mark.oracle
DRAWS = int(os.environ.get("GRAPHKILN_TEST_DRAWS", 2))
X = np.random.default_rng(0).normal(size=(2, 4, 3)).astype(np.float32)
X[0, 2:] = 0


def tangle(api, rng, depth=2, inputs=2, outputs=2):
    """Every weight has one shape, so that only the results can show that two have changed places."""
    starts = [api.Input((4, 3)) for _ in range(inputs)]
    tensors, made = list(starts), []
    for _ in range(rng.integers(3, 9)):
        x, y = (tensors[n] for n in rng.integers(len(tensors), size=2))
        match rng.integers(7 if depth else 5):
            case 0 if made:
                layer = made[rng.integers(len(made))]
            case 1:
                tensors.append(api.layers.Average()([x, y]))
                continue
            case 2:
                layer = api.layers.BatchNormalization()
            case 5:
                layer = tangle(api, rng, depth - 1, 1, 1)
            case 6:
                layer = api.Sequential([api.Input((4, 3)), api.layers.BatchNormalization(), api.layers.Dense(3)])
            case _:
                layer = api.layers.Dense(3, "tanh")
        tensors.append(layer(x))
        made.append(layer)
        if rng.random() < 0.3:
            layer.trainable = False
    ends = [api.layers.Add()([*tensors[-n - 2 :: 2], *starts]) for n in range(outputs)]
    return api.Model(*(x[0] if len(x) == 1 else x for x in (starts, ends)))


@pytest.mark.parametrize("seed", range(DRAWS))
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("generation", [2, 3])
def test_nested_shared_and_frozen_layers(tmp_path, generation, form, seed):
    rng = np.random.default_rng([generation, FORMS.index(form), seed])
    model = randomise(tangle(real_keras(generation), rng), rng)
    path, expected = assert_reads(model, [X, -X], form, tmp_path, "reference")
    assert_keras3_reads_ours(path, [X, -X], expected, tmp_path)


@pytest.mark.parametrize("seed", range(2 * DRAWS))
def test_a_model_built_here_has_the_weights_in_the_order_of_keras(tmp_path, seed):
    theirs, ours = (tangle(api, np.random.default_rng(seed)) for api in (real_keras(3), gk.keras))
    ours.set_weights(randomise(theirs, np.random.default_rng(seed)).get_weights())
    assert_same(gk.compile(ours, target="reference")(X, -X), expected := results_of(theirs, [X, -X]))
    ours.save(tmp_path / "ours.keras")
    assert_same(results_of(real_keras(3).models.load_model(tmp_path / "ours.keras"), [X, -X]), expected)


@pytest.mark.parametrize("generation", [2, 3])
def test_live_models(generation):
    api, tf = real_keras(generation), pytest.importorskip("tensorflow")

    class Own(api.Model):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            self.dense = api.layers.Dense(2)

        def call(self, x):
            return self.dense(x) ** 2

    def stack(*layers):
        return api.Sequential([api.Input((4, 3), name="x"), *layers, api.layers.Dense(2, name="y")])

    for model, names in [
        (stack(), "x y"),
        (stack(api.layers.Lambda(lambda x: tf.sin(x))), "x y"),
        (Own(), "input_1 output_1"),
    ]:
        expected, compiled = results_of(model, [X]), gk.compile(model)
        assert [spec.name for spec in compiled.inputs + compiled.outputs] == names.split()
        assert_same([compiled(X)], expected)


def test_utilities(tmp_path):
    keras, image = real_keras(3), pytest.importorskip("PIL.Image")
    image.fromarray(np.random.default_rng(0).integers(0, 256, (9, 7, 3), np.uint8)).save(path := tmp_path / "a.png")
    for options in (
        {},
        {"target_size": (4, 5)},
        {"color_mode": "grayscale", "target_size": (3, 3), "interpolation": "bilinear"},
    ):
        ours, theirs = (api.utils.img_to_array(api.utils.load_img(path, **options)) for api in (gk.keras, keras))
        assert_same([ours], [theirs])
    pixels = keras.utils.img_to_array(keras.utils.load_img(path))
    for name in set(dir(gk.keras.applications)) & set(dir(keras.applications)):
        if hasattr(ours := getattr(gk.keras.applications, name), "preprocess_input"):
            expected = getattr(keras.applications, name).preprocess_input(pixels.copy())
            assert_same([ours.preprocess_input(pixels)], [expected])


def subclass_of(api):
    class Own(api.Model):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            self.hidden, self.out = api.layers.Dense(3), api.layers.Dense(3)
            self.named, self.by = ({"y": api.layers.Dense(3), "b": api.layers.Dense(3)} for _ in range(2))

        def call(self, x):
            for pair in (self.named, self.by):
                x = pair["b"](pair["y"](x))
            return self.out(self.hidden(x))

    return Own


@pytest.mark.parametrize(
    ("generation", "name"), [(2, "w.h5"), (2, "w.weights.h5"), (2, "m.keras"), (3, "w.weights.h5"), (3, "m.keras")]
)
def test_the_weights_of_a_subclass(tmp_path, generation, name):
    theirs, ours = (subclass_of(api)() for api in (real_keras(generation), gk.keras))
    theirs(X), ours(X)
    randomise(theirs, np.random.default_rng(0))
    (theirs.save if name.endswith("keras") else theirs.save_weights)(str(tmp_path / name))
    ours.load_weights(tmp_path / name)
    ours.save_weights(tmp_path / "ours.weights.h5")
    ours.load_weights(tmp_path / "ours.weights.h5")
    assert_same([ours.predict(X)], results_of(theirs, [X]))


@pytest.mark.parametrize("generation", [2, 3])
def test_a_layer_that_nested_models_share(tmp_path, generation):
    api = real_keras(generation)
    shared, x = api.layers.Dense(3), api.Input((4, 3))
    inner = api.Model(x, api.layers.Dense(3)(shared(x)))
    model = randomise(api.Model(y := api.Input((4, 3)), shared(inner(y))), np.random.default_rng(0))
    path, expected = assert_reads(model, [X], "keras", tmp_path, "reference")
    assert_keras3_reads_ours(path, [X], expected, tmp_path)


def test_verify_sets_up_tables_and_state(tmp_path):
    real_keras(3)
    layers, words = gk.keras.layers, gk.keras.Input((2,), 1, "string", name="words")
    rows = layers.Embedding(3, 2)(layers.StringLookup(vocabulary=["a", "b"])(words))
    gk.keras.Model(words, layers.GRU(2, stateful=True)(rows)).save(path := str(tmp_path / "m.keras"))
    result = CliRunner().invoke(main, ["verify", path, "--input", 'words=[["b", "a"]]'])
    assert result.exit_code == 0 and "against tensorflow" in result.output, result.output
