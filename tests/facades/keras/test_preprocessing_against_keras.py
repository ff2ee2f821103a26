"""The preprocessing layers, with drawn arguments, against Keras 2 and Keras 3."""

import numpy as np
import pytest

import graphkiln as gk
from support.keras_calls import BATCH, ROUNDS, assert_alike, check_built_here, check_draws, sample
from support.keras_oracle import real_keras

pytestmark = pytest.mark.oracle

WORDS = ["a", "b", "the", "Kiln", "été", "x y", "z"]
TEXTS = ["The kiln, the KILN!", "a b  a\tb the", "", "été: l'été [z] a_b\\", "b", "z z z a the b kiln"]
MODES = ["int", "one_hot", "multi_hot", "count"]


def is_3(api):
    return api.__name__ != "tf_keras"


def drawn(d, **choices):
    return {name: d.choice(options) for name, options in choices.items()}


def rescaling(api, d):
    return api.layers.Rescaling(d.pick(1 / 255, [1, 2, 3]), d.pick(0, -1.0, [0.5, 1, 2]))(pictures(d))


def normalization(api, d):
    axis, shape = d.pick((-1, (6,)), (1, (4,)), ((1, 2), (4, 6)), (None, ()))
    moments = d.pick(
        {}, {"mean": 1.0, "variance": 2.0}, {"mean": d.constant(*shape), "variance": abs(d.constant(*shape))}
    )
    layer = api.layers.Normalization(axis, invert=d.flag(), **moments)
    if not moments:
        layer.adapt(d.constant(9, 4, 6) * 3 + 1)
    return layer(d.numbers())


def pictures(d, first=False):
    shape = (d.randrange(3, 12), d.randrange(3, 12))
    shape = (3, *shape) if first else (*shape, 3)
    feed = d.arrays.uniform(0, 255, (BATCH, *shape)).astype("float32")
    return d.fed(feed, (None, None, 3) if not first and d.random() < 0.3 else None)


def in_format(api, d):
    first = is_3(api) and d.flag()
    return pictures(d, first), {"data_format": "channels_first"} if first else {}


def resizing(api, d):
    x, options = in_format(api, d)
    options |= drawn(d, interpolation=["bilinear", "nearest", "bicubic", "lanczos5", *["area"] * (not is_3(api))])
    options |= {"antialias": True} if is_3(api) and d.flag() else {}
    options |= d.pick(
        {}, {"crop_to_aspect_ratio": True}, *[{"pad_to_aspect_ratio": True, "fill_value": 9.0}] * is_3(api)
    )
    return api.layers.Resizing(d.randrange(3, 9), d.randrange(3, 9), **options)(x)


def center_crop(api, d):
    x, options = in_format(api, d)
    size = (3, 3) if is_3(api) and None in x.shape[1:] else (d.randrange(3, 9), d.randrange(3, 9))
    return api.layers.CenterCrop(*size, **options)(x)


def ids(d, mode, items):
    """In a shape that this output mode takes."""
    return d.among(items, *d.pick((), (1,)) if mode == "one_hot" else (d.pick(1, 5),))


def encoding(d, modes=MODES):
    mode = d.choice(modes)
    return {"output_mode": mode, "sparse": mode in ("multi_hot", "count") and d.random() < 0.3}


def category_encoding(api, d):
    options = encoding(d, MODES[1:])
    layer, x = api.layers.CategoryEncoding(5, **options), ids(d, options["output_mode"], range(5))
    is_weighted = options == {"output_mode": "count", "sparse": False} and d.flag()
    return layer(x, count_weights=d.floats(*x.shape[1:])) if is_weighted else layer(x)


def discretization(api, d):
    options = encoding(d)
    layer = api.layers.Discretization(
        **d.pick({"bin_boundaries": [-1, 0, 0.5, 2]}, {"num_bins": d.pick(3, 7)}), **options
    )
    if layer.num_bins:
        layer.adapt(d.constant(d.pick(30, 450), 1))
    return layer(d.numbers(1 if options["output_mode"] == "one_hot" else 5))


def hashing(api, d):
    items, options = d.pick(WORDS, range(-3, 9)), encoding(d) | drawn(d, salt=[None, 7, (1, 2)])
    layer = api.layers.Hashing(d.pick(1, 4, 50), mask_value=d.pick(None, items[0]), **options)
    return layer(d.among(items, 1 if options["output_mode"] == "one_hot" else 5))


def hashed_crossing(api, d):
    shape = d.pick((), (1,))
    layer = api.layers.HashedCrossing(d.pick(5, 99), d.pick("int", "one_hot"))
    return layer([d.among(d.pick(WORDS, range(9)), *shape) for _ in range(2)])


def with_vocabulary(d, make, tokens, data, mode):
    """Given, set, or adapted. The last two only where the file will keep it."""
    weights = {"idf_weights": abs(d.constant(len(tokens))).tolist()} if mode == "tf_idf" else {}
    way = d.pick("given", "set", "adapted") if d.keeps_assets else "given"
    layer = make(vocabulary=tokens, **weights) if way == "given" else make()
    if way == "set":
        layer.set_vocabulary(tokens, **weights)
    elif way == "adapted":
        layer.adapt(data)
    return layer


def lookup(api, d, kind, items, mask):
    options = encoding(d, [*MODES, "tf_idf"]) | drawn(d, num_oov_indices=[1, 1, 3], mask_token=[None, mask])
    options |= d.pick({}, {"max_tokens": 8}, {"max_tokens": 9, "pad_to_max_tokens": True})
    if is_3(api) and d.flag():
        options |= {"salt": d.pick(None, 5)} | ({"oov_method": "farmhash"} if kind == "IntegerLookup" else {})
    mode, data = options["output_mode"], d.arrays.choice(items, (12, 3 if is_3(api) else 1))
    layer = with_vocabulary(d, lambda **more: getattr(api.layers, kind)(**options, **more), items[:4], data, mode)
    return layer(ids(d, mode, [*items, mask]))


def inverted(api, d):
    kind, items, mask = d.pick(("StringLookup", WORDS, ""), ("IntegerLookup", [5, 9, -4], 0))
    options = drawn(d, num_oov_indices=[0, 1, 2], mask_token=[None, mask])
    return getattr(api.layers, kind)(vocabulary=items, invert=True, **options)(
        d.whole(4, low=-1, high=9, dtype="int64")
    )


def on_composites(api, d):
    rows = gk.RaggedTensor.from_rows([d.choices(WORDS, k=d.randrange(1, 4)) for _ in range(BATCH)])
    x = api.Input((None,), dtype="string", name=f"x{len(d.inputs):04}", ragged=True)
    d.inputs.append((x, rows))
    return [api.layers.StringLookup(vocabulary=WORDS[:4], output_mode=mode)(x) for mode in ("int", "count")]


def text_vectorization(api, d):
    options = encoding(d, ["int", "int", "multi_hot", "count", "tf_idf"])
    options |= drawn(
        d, standardize=["lower_and_strip_punctuation", "lower", "strip_punctuation", None],
        ngrams=[None, None, 2, (1, 3)], split=["whitespace", "whitespace", "character"], max_tokens=[None, 9],
    )  # fmt: skip
    if options["output_mode"] == "int":
        options |= d.pick({}, {"ragged": True}, {"output_sequence_length": d.pick(2, 30)})
    else:
        options["pad_to_max_tokens"] = bool(options["max_tokens"]) and d.flag()
    tokens, data = ["the", "a", "b", "kiln", "a b", "é"], np.array(TEXTS, object)
    layer = with_vocabulary(
        d, lambda **more: api.layers.TextVectorization(**options, **more), tokens, data, options["output_mode"]
    )
    return layer(d.among(TEXTS, *d.pick((), (1,))))


def text_in_pieces(api, d):
    options = drawn(d, ngrams=[None, 2], output_sequence_length=[None, 2, 9])
    return api.layers.TextVectorization(split=None, vocabulary=["a", "b", "a b", "kiln"], **options)(d.among(WORDS, 4))


def mel_spectrogram(api, d):
    options = drawn(
        d, fft_length=[32, 64], sequence_stride=[7, 16], sequence_length=[None, 20], window=["hann", "hamming"],
        num_mel_bins=[4, 6], max_freq=[None, 6000, 9000], power_to_db=[True, False], top_db=[80.0, 10.0],
        mag_exp=[2.0, 1.0], ref_power=[1.0, 3.0],
    )  # fmt: skip
    return api.layers.MelSpectrogram(**options)(d.floats(100))


def stft_spectrogram(api, d):
    options = drawn(
        d, mode=["log", "magnitude", "psd", "real", "imag", "stft"], frame_length=[8, 11], frame_step=[None, 3],
        fft_length=[None, 32], window=["hann", "hamming", "blackman", None], periodic=[True, False],
        scaling=["density", "spectrum", None], padding=["valid", "same"], expand_dims=[True, False],
        data_format=["channels_last", "channels_first"],
    )  # fmt: skip
    return api.layers.STFTSpectrogram(**options)(d.floats(*(30, 2)[:: 1 if "last" in options["data_format"] else -1]))


def pipeline(api, d):
    inner = api.layers.Normalization()
    inner.adapt(d.constant(9, 3) * 50)
    return api.layers.Pipeline([api.layers.RandomFlip(), api.layers.CenterCrop(3, 3), inner])(pictures(d))


def at_inference(name, *args):
    def draw(api, d):
        return getattr(api.layers, name)(*args)(d.whole(6, 5, 3, low=0, high=255, dtype=d.dtype_of_images))

    return draw


def configured(draws, **settings):
    def draw(api, d, inner):
        vars(d).update({"keeps_assets": False, "dtype_of_images": "float32"} | settings)
        return inner(api, d)

    return {name: lambda api, d, inner=inner: draw(api, d, inner) for name, inner in draws.items()}


OF_TOKENS = {
    "StringLookup": lambda api, d: lookup(api, d, "StringLookup", WORDS, ""),
    "IntegerLookup": lambda api, d: lookup(api, d, "IntegerLookup", [7, -5, 2**40, 3, 11, 12], 0),
    "TextVectorization": text_vectorization,
}
COMMON = {
    draw.__name__: draw
    for draw in (
        rescaling, normalization, resizing, center_crop, category_encoding, discretization, hashing, hashed_crossing,
        inverted, text_in_pieces,
    )
}  # fmt: skip
RANDOM = {
    "RandomFlip": (), "RandomRotation": (0.2,), "RandomTranslation": (0.1, (0, 0.2)), "RandomZoom": (0.2,),
    "RandomContrast": (0.2,), "RandomBrightness": (0.2,),
}  # fmt: skip
WITH_DEFAULTS = """
    AugMix AutoContrast CutMix MixUp Mosaic RandAugment RandomColorJitter RandomElasticTransform RandomErasing
    RandomGaussianBlur RandomGrayscale RandomInvert RandomPerspective RandomShear Solarization
"""
RANDOM_IN_3 = {
    **RANDOM,
    **dict.fromkeys(WITH_DEFAULTS.split(), ()),
    **dict.fromkeys(("RandomColorDegeneration", "RandomHue", "RandomSaturation", "RandomSharpness"), (0.3,)),
    **dict.fromkeys(("RandomCrop", "Resizing", "CenterCrop"), (3, 4)),
    "RandomPosterization": (4,),
}
IMAGES_IN_3 = {name: at_inference(name, *args) for name, args in RANDOM_IN_3.items()}
ONLY_IN_3 = {draw.__name__: draw for draw in (mel_spectrogram, pipeline)}
STFT = {f"stft {n}": stft_spectrogram for n in range(2)}
IN_2 = configured(COMMON | OF_TOKENS | {name: at_inference(name, *args) for name, args in RANDOM.items()})
IN_3 = configured(COMMON | OF_TOKENS | ONLY_IN_3)
WITH_ASSETS = configured({f"{name} {n}": draw for name, draw in OF_TOKENS.items() for n in range(3)}, keeps_assets=True)
FLOAT_IMAGES, BYTE_IMAGES = (configured(IMAGES_IN_3, dtype_of_images=dtype) for dtype in ("float32", "uint8"))
ONLY_IN_2 = configured(
    {
        "ragged": on_composites,
        "RandomCrop": at_inference("RandomCrop", 3, 4),
        "RandomHeight": at_inference("RandomHeight", 0.2),
        "RandomWidth": at_inference("RandomWidth", 0.2),
        "Resizing": at_inference("Resizing", 3, 4),
    },
    dtype_of_images="uint8",
)


@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.parametrize(("generation", "form"), [(2, "h5"), (3, "keras")])
def test_layers_in_files(generation, form, seed, tmp_path):
    form = [form, "json", "h5" if form == "keras" else "keras"][seed % 3]
    check_draws(generation, IN_2 if generation == 2 else IN_3, seed, form, tmp_path)


@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.parametrize("generation", [2, 3])
def test_vocabularies_in_assets(generation, seed, tmp_path):
    check_draws(generation, WITH_ASSETS, seed, "keras", tmp_path)


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_layers_built_and_adapted_here(seed, tmp_path):
    check_built_here(IN_3 | sample(WITH_ASSETS, seed, 2), seed + 100, tmp_path)


@pytest.mark.parametrize("draws", [FLOAT_IMAGES, BYTE_IMAGES][:ROUNDS], ids=["floats", "bytes"][:ROUNDS])
def test_augmentation_at_inference(draws, tmp_path):
    check_draws(3, draws, 0, "keras", tmp_path)


@pytest.mark.parametrize("name", list(ONLY_IN_2)[1:])
def test_keras_3_refuses_what_it_would_misread(name, tmp_path):
    check_draws(2, {name: ONLY_IN_2[name]}, 0, "h5", tmp_path, keras3_loads=False)
    with pytest.raises((TypeError, ValueError), match="deserializ"):
        real_keras(3).models.load_model(tmp_path / "ours.keras")


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_stft_spectrogram(seed, tmp_path):
    pytest.importorskip("scipy")  # for Keras's windows
    check_draws(3, STFT, seed, "keras", tmp_path)
    check_built_here(STFT, seed, tmp_path)


def test_ragged_tokens(tmp_path):
    check_draws(2, {"ragged": on_composites}, 0, "keras", tmp_path, keras3_loads=False)


@pytest.mark.parametrize("fill_mode", ["reflect", "wrap", "constant", "nearest"][: 2 * ROUNDS])
def test_augmentation_in_training_with_nothing_left_to_chance(fill_mode):
    x = np.random.default_rng(0).uniform(0, 255, (2, 9, 7, 3)).astype("float32")
    calls = {
        "RandomRotation": ((0.1, 0.1), fill_mode), "RandomTranslation": ((0.2, 0.2), (-0.1, -0.1), fill_mode),
        "RandomZoom": ((0.3, 0.3), (-0.2, -0.2), fill_mode), "RandomBrightness": ((0.2, 0.2),),
    }  # fmt: skip
    found, expected = (
        [getattr(api.layers, name)(*args)(x, training=True) for name, args in calls.items()]
        for api in (gk.keras, real_keras(2))
    )
    assert_alike(found, expected, list(calls), tolerance=1e-3)


def test_tensorflow_runs_exported_vocabularies(tmp_path):
    tf = pytest.importorskip("tensorflow")
    layer = gk.keras.layers.TextVectorization(vocabulary=["a", "b"])
    function = gk.function(lambda texts: layer(texts), [gk.TensorSpec([None], "string")])
    texts, expected = ["b a c", "A"], [[3, 2, 1], [2, 0, 0]]
    gk.export_saved_model(function, tmp_path)
    loaded = tf.saved_model.load(str(tmp_path))
    assert loaded.signatures["serving_default"](texts=tf.constant(texts))["output_0"].numpy().tolist() == expected
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        signature = tf.compat.v1.saved_model.load(session, ["serve"], str(tmp_path)).signature_def["serving_default"]
        assert (
            session.run(signature.outputs["output_0"].name, {signature.inputs["texts"].name: texts}).tolist()
            == expected
        )
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(
            tf.compat.v1.GraphDef.FromString(gk.export_graph_def(function).SerializeToString()), name=""
        )
        session.run("init_all_tables")
        assert (
            session.run(f"{function.get_concrete_function().outputs[0].name}:0", {"texts:0": texts}).tolist()
            == expected
        )
