"""The preprocessing layers: known values, files, and refusals."""

import json
import zipfile

import numpy as np
import pytest

import graphkiln as gk

keras, layers = gk.keras, gk.keras.layers
IMAGES = np.arange(48, dtype=np.float32).reshape(2, 4, 6, 1)


def text_model(layer):
    return keras.Sequential([keras.Input((), dtype="string", name="texts"), layer])


def edited(path, old, new):
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name).replace(old, new) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)


def test_normalization_adapts_to_batches_as_to_the_whole():
    data = np.random.default_rng(0).normal(5, 3, (50, 2)).astype("float32")
    layer = layers.Normalization()
    layer.adapt((rows, None) for rows in np.split(data, [3, 30]))
    np.testing.assert_allclose(layer(data), (data - data.mean(0)) / data.std(0), atol=1e-5)


def test_a_vocabulary_may_come_after_the_model_and_may_change(tmp_path):
    model = text_model(layer := layers.TextVectorization(output_sequence_length=3))
    with pytest.raises(gk.errors.InvalidArgumentError, match="has no vocabulary; call its adapt"):
        model.predict(["a"])
    layer.adapt(["The cat, the dog.", "dog the"])
    assert layer.get_vocabulary() == ["", "[UNK]", "the", "dog", "cat"]
    assert model.predict(["cat bird"]).tolist() == [[4, 1, 0]]
    layer.set_vocabulary(["bird"])
    assert model.predict(["cat bird"]).tolist() == [[1, 2, 0]]
    model.save(tmp_path / "model.keras")
    gk.compile(tmp_path / "model.keras").save(tmp_path / "model.kiln")
    assert gk.load(tmp_path / "model.kiln").run({"texts": ["Bird!"]})[0].tolist() == [[2, 0, 0]]


def test_line_breaks_in_tokens_survive_a_file(tmp_path):
    (layer := layers.TextVectorization(split="character")).adapt(["a\nb\r\u2028"])
    text_model(layer).save(tmp_path / "model.keras")
    assert keras.models.load_model(tmp_path / "model.keras").layers[0].get_vocabulary() == layer.get_vocabulary()


def test_a_vocabulary_that_windows_wrote(tmp_path):
    (path := tmp_path / "words.txt").write_bytes("\ufeffé\r\nb\r\n".encode())
    assert layers.StringLookup(vocabulary=path)(["b", "é", "c"]).numpy().tolist() == [2, 1, 0]


def test_a_config_cannot_have_another_file_read(tmp_path):
    (words := tmp_path / "words.txt").write_text("secret\n")
    text_model(layers.StringLookup(vocabulary=["a"])).save(path := tmp_path / "model.keras")
    edited(path, b'["a"]', json.dumps(str(words)).encode())
    with pytest.raises(gk.errors.InvalidArgumentError, match=r"names the file .*words.txt.* which is not read"):
        gk.compile(path)
    model = keras.models.load_model(path)
    assert model.layers[0].get_vocabulary() == ["[UNK]"]
    model.layers[0].set_vocabulary(words)
    assert model.predict(["secret"]).tolist() == [1]


def test_a_vocabulary_that_lost_lines_is_refused(tmp_path):
    (layer := layers.StringLookup()).adapt(["first", "second"])
    text_model(layer).save(path := tmp_path / "model.keras")
    edited(path, b"\nfirst", b"")
    with pytest.raises(gk.errors.InvalidArgumentError, match="should have 3 tokens, but the file has 2"):
        gk.compile(path)


def test_weights_of_keras_2_hold_a_vocabulary():
    (layer := layers.TextVectorization()).set_weights([np.array([b"b", b"a"], object)])
    assert layer(["a c b"]).numpy().tolist() == [[3, 1, 2]]


def test_with_no_place_for_unknown_tokens_they_are_an_error():
    layer = layers.IntegerLookup(vocabulary=[4, 8], num_oov_indices=0)
    assert layer(np.array([8, 4])).numpy().tolist() == [1, 0]
    with pytest.raises(gk.errors.InvalidArgumentError, match=r"must be in the vocabulary.*\[1\]"):
        layer(np.array([8, 77]))


def test_a_layer_takes_python_values():
    assert layers.Rescaling(2)([[1, 2]]).numpy().tolist() == [[2, 4]]
    assert layers.IntegerLookup(vocabulary=[4, 8])([8, 4]).numpy().tolist() == [2, 1]
    assert layers.TextVectorization(vocabulary=["a"])("b a").numpy().tolist() == [1, 2]
    assert layers.HashedCrossing(5)((["A", "B", "A"], [101, 101, 101])).numpy().tolist() == [1, 4, 1]


def test_sparse_tokens_and_counts():
    ids = gk.SparseTensor([[0, 0], [0, 1], [2, 0]], [3, 3, 1], [3, 2])
    counts = layers.CategoryEncoding(4, "count", sparse=True)(ids)
    assert (counts.indices.tolist(), counts.values.tolist()) == ([[0, 3], [2, 1]], [2, 1])


def test_old_spellings():
    from graphkiln.keras.layers.experimental import preprocessing

    assert preprocessing.CategoryEncoding(max_tokens=3, output_mode="binary")(np.array([[2, 2]])).numpy().tolist() == [
        [0, 0, 1]
    ]
    assert preprocessing.Discretization(bins=[0.0, 1.0])(np.array([-1.0, 0, 1])).numpy().tolist() == [0, 1, 2]
    assert preprocessing.IntegerLookup(mask_value=0, oov_value=-2, vocabulary=[7]).get_vocabulary() == [0, -2, 7]


def test_flips_differ_between_images_and_calls():
    layer, x = layers.RandomFlip("horizontal", seed=1), np.repeat(IMAGES[:1], 40, 0)
    first, second = (layer(x).numpy() for _ in range(2))
    assert {image.tobytes() for image in first} == {x[0].tobytes(), x[0, :, ::-1].tobytes()}
    assert not np.array_equal(first, second)
    np.testing.assert_array_equal(layer(x, training=False), x)


def test_crops_come_from_every_place():
    layer = layers.RandomCrop(3, 5, seed=1)
    crops = {layer(IMAGES).numpy().tobytes() for _ in range(40)}
    assert crops == {IMAGES[:, top : top + 3, left : left + 5].tobytes() for top in (0, 1) for left in (0, 1)}


def test_contrast_keeps_the_mean_and_stays_within_its_factor():
    x = np.repeat(IMAGES[:1] + 100, 40, 0)
    y = layers.RandomContrast((0.1, 0.5), seed=1)(x).numpy()
    ratios = y.std((1, 2, 3)) / x[0].std()
    np.testing.assert_allclose(y.mean((1, 2, 3)), x.mean(), rtol=1e-5)
    assert 0.9 <= ratios.min() < 1 < 1.3 < ratios.max() <= 1.5


def test_augmentation_that_is_missing_does_not_pass_for_none():
    model = keras.Sequential([keras.Input((4, 6, 1)), layers.RandomShear(0.2)])
    np.testing.assert_array_equal(model.predict(IMAGES), IMAGES)
    with pytest.raises(gk.errors.UnimplementedError, match="RandomShear, is supported only at inference"):
        model(IMAGES, training=True)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: layers.Resizing(4, 4, "smooth"), "interpolation must be"),
        (lambda: layers.CenterCrop(0, 4), "height must be a whole number from 1"),
        (lambda: layers.Normalization(mean=1.0), "both mean and variance"),
        (lambda: layers.Normalization(mean=[1, 2], variance=[1, 2])(keras.Input((3,))), "does not fit"),
        (lambda: layers.Normalization()(keras.Input((None,))), "known sizes"),
        (lambda: layers.CategoryEncoding(3, "int"), "output_mode must be one of 'one_hot'"),
        (lambda: layers.Discretization([2, 1]), "sorted"),
        (lambda: layers.Discretization(num_bins=3)(IMAGES), "no boundaries yet"),
        (lambda: layers.Hashing(0), "num_bins must be a whole number from 1"),
        (lambda: layers.Hashing(3, salt="pepper"), "a salt is"),
        (lambda: layers.HashedCrossing(3)([keras.Input((2,), dtype="int32")] * 2), "one whole number or string"),
        (lambda: layers.StringLookup(vocabulary=["a", "a"]), "more than once"),
        (lambda: layers.StringLookup(vocabulary=[1]), "list of strings"),
        (lambda: layers.StringLookup(2, vocabulary=["a", "b"]), "max_tokens is 2"),
        (lambda: layers.StringLookup(vocabulary=["a"], output_mode="tf_idf"), "idf_weights"),
        (lambda: layers.StringLookup(vocabulary=["a"])(IMAGES), "dtype string, got float32"),
        (lambda: layers.StringLookup(num_oov_indices=10**12), "past the limit"),
        (lambda: layers.IntegerLookup(vocabulary=[1, 0], mask_token=0), "mask_token 0 is in the vocabulary"),
        (lambda: layers.TextVectorization(ngrams=10**9), "ngrams takes"),
        (lambda: layers.TextVectorization()(keras.Input((2,), dtype="string")), "last axis is 1"),
        (lambda: layers.TextVectorization.from_config({"standardize": "clean", "split": "cut"}), "'clean'.*'cut'"),
        (lambda: layers.MelSpectrogram(16, 4, 32)(keras.Input((64,))), "fft_length of at least"),
    ],
)
def test_refusals(make, words):
    with pytest.raises(gk.errors.OpError, match=words):
        make()
