"""The nodes of `keras.ops` and of TensorFlow's functions, with drawn arguments, against Keras 3 and Keras 2."""

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.keras._operations.keras3 import FUNCTIONS
from support.keras_calls import ROUNDS, check_built_here, check_draws, sample
from support.keras_oracle import FORMS, assert_keras3_reads_ours, assert_reads, randomise, real_keras

pytestmark = pytest.mark.oracle


def mixed(d):
    """Two operands whose dtypes need promotion, of which the second is never zero."""
    first = d.pick(d.floats, d.whole, lambda: d.whole(low=0, dtype="uint8"), lambda: d.whole(dtype="int64"))()
    return first, d.pick(lambda: 2, lambda: 1.5, lambda: d.floats(4, 1, low=1), lambda: d.whole(low=1))()


def windows(d):
    return {"strides": d.pick(1, 2), "padding": d.pick("valid", "same")}


def images(d):
    first = d.flag()
    x = d.floats(*((3, 7, 5) if first else (7, 5, 3)), low=0, high=1)
    return {"images": x, "data_format": "channels_first" if first else "channels_last"}


def matrices(d):
    return d.floats(3, 3, low=0, high=0.3) + np.eye(3, dtype="float32")


def each(names, arguments):
    return {name: lambda d, name=name: arguments(d) for name in names.split()}


OPS = {
    **each(
        "absolute abs negative sign square ceil floor cos sin tan tanh sinh cosh arctan arcsinh",
        lambda d: [d.numbers()],
    ),
    **each("exp exp2 expm1 fabs deg2rad rad2deg trunc isnan isinf isfinite copy ravel", lambda d: [d.numbers()]),
    **each(
        "arccos arcsin arctanh erfinv log log1p log2 log10 sqrt rsqrt reciprocal",
        lambda d: [d.floats(low=0.1, high=0.9)],
    ),
    **each(
        "erf erfc real imag conj conjugate stop_gradient relu relu6 selu sigmoid silu swish",
        lambda d: [d.floats()],
    ),
    **each("hard_sigmoid hard_silu hard_swish hard_tanh log_sigmoid softplus softsign", lambda d: [d.floats() * 2]),
    **each("sparse_plus sparse_sigmoid tanh_shrink", lambda d: [d.floats()]),
    **each("celu elu leaky_relu hard_shrink soft_shrink squareplus", lambda d: [d.floats(), d.uniform(0.1, 2)]),
    **each("add subtract multiply divide true_divide divide_no_nan maximum minimum mod floor_divide", mixed),
    **each("equal not_equal less less_equal greater greater_equal", mixed),
    **each("arctan2 logaddexp", lambda d: [d.floats(), d.floats(1, 6)]),
    **each("logical_and logical_or logical_xor", lambda d: [d.truths(), d.pick(d.truths, d.whole)()]),
    **each("bitwise_and bitwise_or bitwise_xor", lambda d: [d.whole(), d.whole()]),
    **each("bitwise_not bitwise_invert logical_not", lambda d: [d.whole()]),
    **each("sum mean max min amax amin prod std var", lambda d: [d.numbers(), d.axes(), d.flag()]),
    **each("all any", lambda d: [d.pick(d.truths, d.whole)(), d.axes(), d.flag()]),
    **each("argmax argmin", lambda d: [d.floats(), d.pick(None, d.axis()), d.flag()]),
    **each("cumsum cumprod", lambda d: [d.numbers(), d.axis(), d.pick(None, "float32")]),
    **each("sort argsort sparsemax", lambda d: [d.floats(), d.axis()]),
    **each("softmax log_softmax", lambda d: [d.floats(), d.pick(-1, 1, (1, 2))]),
    **each("zeros_like ones_like cast convert_to_tensor array", lambda d: [d.numbers(), d.pick("int32", "float16")]),
    **each("tril triu", lambda d: [d.numbers(), d.randrange(-2, 3)]),
    **each("concatenate stack", lambda d: [[d.numbers(), d.numbers()], d.axis()]),
    **each("hstack vstack", lambda d: [[d.numbers(), d.numbers()]]),
    **each("det inv", lambda d: [matrices(d)]),
    **each("fft fft2", lambda d: [(d.floats(), d.floats())]),
    **each("segment_sum segment_max", lambda d: [d.floats(), np.array([1, 0, 1], "int32"), 2]),
    **each("max_pool average_pool", lambda d: [d.floats(7, 6, 2), d.pick(2, (3, 2)), *windows(d).values()]),
    **each("conv depthwise_conv", lambda d: [d.floats(7, 6, 2), d.constant(3, 2, 2, 3), *windows(d).values()]),
    **each("one_hot multi_hot", lambda d: [d.whole(5, low=0), 5, -1, d.pick(None, "int32")]),
    **each("rgb_to_grayscale rgb_to_hsv hsv_to_rgb", images),
    "arccosh": lambda d: [d.floats(low=1.1)],
    "power": lambda d: [d.floats(low=0.1), d.pick(2, 0.5, -1)],
    "round": lambda d: [d.floats(), d.pick(0, 1)],
    "clip": lambda d: [d.numbers(), -1, d.pick(0, 1)],
    "where": lambda d: [d.pick(d.truths, d.whole)(), *mixed(d)],
    "isclose": lambda d: [d.floats(), d.floats(), 0.3, 0.1],
    "nan_to_num": lambda d: [d.whole(low=-1, high=2) / d.whole(low=0, high=2), 2.0, d.pick(None, 5.0)],
    "gelu": lambda d: [d.floats(), d.flag()],
    "glu": lambda d: [d.floats(), d.pick(1, -1)],
    "threshold": lambda d: [d.floats(), 0.3, -1.0],
    "logsumexp": lambda d: [d.floats(), d.axes(), d.flag()],
    "count_nonzero": lambda d: [d.whole(), d.axes()],
    "average": lambda d: [d.floats(), d.pick(2, -1), d.pick(None, abs(d.constant(6)))],
    "top_k": lambda d: [d.floats(), d.randrange(1, 5)],
    "matmul": lambda d: [
        d.numbers(), d.pick(lambda: d.floats(6, 2), lambda: d.constant(6, 2), lambda: d.constant(6))(),
    ],
    "dot": lambda d: [d.floats(), d.constant(*d.pick((6,), (6, 2), (2, 6, 3)))],
    "outer": lambda d: [d.floats(2), d.numbers(3)],
    "tensordot": lambda d: [d.floats(), d.constant(4, 6, 2), d.pick(2, [[1], [0]])],
    "einsum": lambda d: [d.pick("bij,bkj->bik", "...ij,...ij->...i"), d.floats(), d.numbers()],
    "norm": lambda d: [
        d.floats(), *d.pick((None, -1), (1, 1), (3, 2), ("fro", (1, 2)), (1, (1, 2)), (-1, (2, 1))), d.flag(),
    ],
    "cholesky": lambda d: [d.floats(1, 1, low=1) * np.array([[2, 1], [1, 3]], "float32"), d.flag()],
    "rfft": lambda d: [d.floats(), d.pick(None, 4, 8)],
    "irfft": lambda d: [(d.floats(), d.floats()), d.pick(None, 8)],
    "stft": lambda d: [d.floats(40), d.pick(8, 5), 3, 8, d.pick("hann", "hamming", None), d.flag()],
    "extract_sequences": lambda d: [d.floats(20), 5, d.pick(2, 3)],
    "get_item": lambda d: [d.floats(), d.pick(0, (..., None), (slice(None), -1), (slice(None), slice(3, 0, -2), 1))],
    "reshape": lambda d: [d.floats(), d.pick((-1, 24), (-1, 2, 3, 4))],
    "expand_dims": lambda d: [d.floats(), d.pick(d.axis(4), (1, -1))],
    "squeeze": lambda d: [d.floats(1, 3, 1), d.pick(1, -1, (1, 3))],
    "transpose": lambda d: [d.floats(), d.pick(None, (0, 2, 1), (1, 2, 0))],
    "moveaxis": lambda d: [d.floats(), d.axis(), d.axis()],
    "swapaxes": lambda d: [d.floats(), d.axis(), d.axis()],
    "broadcast_to": lambda d: [d.floats(1, 6), (2, 3, 4, 6)],
    "append": lambda d: [d.floats(), d.numbers(), d.pick(None, 1)],
    "split": lambda d: [d.floats(), d.pick(2, [1, 3]), d.pick(1, -1)],
    "unstack": lambda d: [d.floats(), None, d.pick(1, -1)],
    "tile": lambda d: [d.floats(), d.pick((1, 2, 1), (2,), (2, 1, 1, 2))],
    "repeat": lambda d: [d.floats(), 2, d.pick(None, 1, -1)],
    "flip": lambda d: [d.floats(), d.axes()],
    "roll": lambda d: [d.floats(), d.pick(1, -2), d.pick(None, 1, (1, 2))],
    "pad": lambda d: [
        d.floats(), d.pick(1, (1, 2), ((0, 0), (1, 2), (0, 1))), *d.pick(("reflect",), ("constant", 2.0)),
    ],
    "take": lambda d: [d.floats(), d.whole(2, high=3), d.pick(None, d.axis())],
    "take_along_axis": lambda d: [d.floats(), *d.pick(lambda: (d.whole(4, 2), 2), lambda: (d.whole(3, 1), 1))()],
    "diff": lambda d: [d.numbers(), d.pick(1, 2), d.pick(1, -1)],
    "full_like": lambda d: [d.numbers(), 3, d.pick(None, "float32")],
    "saturate_cast": lambda d: [d.floats() * 1e10, d.pick("uint8", "int16", "float16")],
    "slice": lambda d: [d.floats(), (0, 1, 2), (2, d.pick(2, 3), 3)],
    "slice_update": lambda d: [d.floats(), (0, 1, 2), d.floats(2, 3)],
    "scatter": lambda d: [np.array([[0], [3], [0]], "int32"), d.floats(2), (4, 2)],
    "scatter_update": lambda d: [
        d.floats(2), np.array([[0], [2]], "int32"), d.constant(2, 2), d.pick(None, "add", "max"),
    ],
    "separable_conv": lambda d: [d.floats(7, 6, 2), d.constant(3, 2, 2, 2), d.constant(1, 1, 4, 3), d.pick(1, 2)],
    "moments": lambda d: [d.floats(), d.pick([1], [0, 2]), d.flag()],
    "batch_normalization": lambda d: [d.floats(), d.constant(4), abs(d.constant(4)), 1, d.constant(4), d.constant(4)],
    "layer_normalization": lambda d: [d.floats(), d.pick(None, d.constant(6)), d.pick(None, d.constant(6)), -1],
    "rms_normalization": lambda d: [d.floats(), d.pick(None, d.constant(6)), d.pick(-1, (1, 2)), d.pick(None, 0.1)],
    "normalize": lambda d: [d.floats(), d.pick(1, -1), d.pick(1, 2, 3)],
    "dot_product_attention": lambda d: [
        d.floats(5, 4, 3), *(d.floats(5, heads, 3) for heads in [d.pick(2, 4)] * 2),
        d.pick(None, d.constant(1, 4, 5, 5)), d.pick(None, d.constant(1, 1, 5, 5) > -1), d.pick(None, 0.3), d.flag(),
    ],
    "depth_to_space": lambda d: [d.floats(2, 3, 8), 2],
    "space_to_depth": lambda d: [d.floats(4, 6, 2), 2],
    "resize": lambda d: {
        "size": (d.randrange(2, 12), d.randrange(2, 12)), "interpolation": d.pick("bilinear", "nearest", "bicubic"),
        d.pick("crop_to_aspect_ratio", "pad_to_aspect_ratio"): d.flag(), "fill_value": 0.5, **images(d),
    },
    "pad_images": lambda d: {"top_padding": 1, "target_height": 10, "left_padding": 0, "right_padding": 2, **images(d)},
    "crop_images": lambda d: {
        "top_cropping": 1, "bottom_cropping": 2, "right_cropping": 1, "target_width": 3, **images(d),
    },
    "extract_patches": lambda d: {"size": d.pick(2, (3, 2)), **windows(d), **images(d)},
}  # fmt: skip
MAKERS = {
    "arange": (1, 9, 2),
    "eye": (3, 4, 1),
    "full": ((2, 3), 1.5),
    "ones": ((2,), "int32"),
    "zeros": ((2, 1),),
}


def call_of(name):
    def call(api, d):
        function, given = getattr(api.ops, name, None) or getattr(api.ops.image, name), OPS[name](d)
        return function(**given) if isinstance(given, dict) else function(*given)

    return call


def operators(api, d):
    x, y, b = d.floats(), d.whole(low=1), d.truths()
    return [
        2 - x,
        x / y,
        2**x,
        y // 2,
        y % 3,
        -x,
        abs(x),
        x @ d.constant(6, 2),
        (x < y) & ~b | (x >= 1),
        x[:, ::2, None],
    ]


IN_KERAS_3 = {name: call_of(name) for name in OPS} | {"operators": operators}


def test_every_op_has_a_draw():
    assert FUNCTIONS.keys() - OPS.keys() - MAKERS.keys() == {"size"}  # which makes no node any more


@pytest.mark.parametrize("name", MAKERS)
def test_ops_that_take_no_tensor(name):
    found, expected = (np.asarray(getattr(api.ops, name)(*MAKERS[name])) for api in (gk.keras, real_keras(3)))
    np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("seed", range(4 * ROUNDS - 2))
def test_keras_ops_in_files(seed, tmp_path):
    check_draws(3, sample(IN_KERAS_3, seed, 4), seed, ("keras", "json")[seed % 2], tmp_path)


@pytest.mark.parametrize("seed", range(6 * ROUNDS - 5))
def test_keras_ops_here(seed, tmp_path):
    check_built_here(sample(IN_KERAS_3, seed, 6), seed, tmp_path)


def test_ops_in_hdf5_differ_from_layers_of_their_names(tmp_path):
    def both(api, d):
        x, y = d.floats(), d.floats()
        return [api.layers.Add()([x + y, y])[:, 1:], api.layers.Softmax()(api.ops.softmax(x, 1)), api.ops.sum(x * 2, 1)]

    check_draws(3, {"both": both}, 0, "h5", tmp_path)


def with_tensorflow(draws):
    return {name: lambda api, d, draw=draw: draw(__import__("tensorflow"), d) for name, draw in draws.items()}


def by_name(names, arguments):
    def call(tf, d, name):
        for part in name.split("."):
            tf = getattr(tf, part)
        return tf(*arguments(d))

    return {name: lambda tf, d, name=name: call(tf, d, name) for name in names.split()}


def computed_shapes(tf, d):
    x = d.fed(d.constant(3, 4, 6), (None, 6))
    batch, steps = tf.shape(x)[0], tf.shape(x)[1]
    heads = tf.reshape(x, (batch, steps, 2, 3))
    return [
        d.api.layers.Dense(2)(heads),
        x[:, : steps - 1],
        tf.range(steps),
        tf.zeros((batch, 2)),
        tf.tile(x, [1, steps, 1]),
    ]


def ragged(tf, d):
    x = d.whole(5, low=0, high=3)
    rows = tf.RaggedTensor.from_tensor(x, padding=0)
    again = tf.RaggedTensor.from_value_rowids(rows.values * 2, rows.value_rowids(), rows.nrows())
    return [rows, rows.to_tensor(-1), rows.row_lengths(), again, rows.to_sparse(), rows.row_splits]


def backend(tf, d):
    K, x = d.api.backend, d.floats()
    return [
        K.sum(x, 1), K.std(x, -1), K.batch_dot(x, x, 2), K.batch_flatten(x), K.dot(x, tf.constant(d.constant(6, 2))),
        K.relu(x, 0.1, 1.0), K.hard_sigmoid(x), K.repeat_elements(x, 2, 1), K.temporal_padding(x), K.sqrt(x),
        K.l2_normalize(x, 1), K.permute_dimensions(x, (0, 2, 1)), K.any(x > 1, 1), K.repeat(x[:, 0], 2),
    ]  # fmt: skip


WITH_EQUIVALENTS = with_tensorflow({
    **by_name(
        "abs negative square exp sin cos tanh sigmoid floor round sign identity stop_gradient",
        lambda d: [d.floats()],
    ),
    **by_name(
        "nn.relu nn.relu6 nn.elu nn.selu nn.gelu nn.silu nn.softplus nn.softmax nn.leaky_relu",
        lambda d: [d.floats()],
    ),
    **by_name("sqrt math.rsqrt math.log math.log1p math.erf math.ceil", lambda d: [d.floats(low=0.1)]),
    **by_name(
        "add subtract multiply divide maximum minimum less equal",
        lambda d: [d.floats(), d.pick(d.floats, lambda: 2)()],
    ),
    **by_name("reduce_sum reduce_mean reduce_max reduce_min reduce_prod", lambda d: [d.floats(), d.axes(), d.flag()]),
    **by_name("concat stack", lambda d: [[d.floats(), d.floats()], d.axis()]),
    "operators": lambda tf, d: [(x := d.floats()) + d.constant(6), 2 - x, x / 3, x**2, -x, x @ d.constant(6, 2)],
    "indexing": lambda tf, d: d.floats()[d.pick(0, np.s_[:2, None], np.s_[:, -1], np.s_[:, 3:0:-2, 1])],
    "reshape": lambda tf, d: tf.reshape(d.floats(), (-1, 2, 12)),
    "transpose": lambda tf, d: tf.transpose(d.floats(), d.pick(None, (0, 2, 1))),
    "expand_dims": lambda tf, d: tf.squeeze(tf.expand_dims(d.floats(1, 3), -1), 1),
    "cast": lambda tf, d: tf.cast(d.floats(), d.pick(tf.int32, "float16", tf.bool)),
    "clip_by_value": lambda tf, d: tf.clip_by_value(d.floats(), -1, 0.5),
    "where": lambda tf, d: tf.where(d.truths(), 1.0, d.floats()),
    "split": lambda tf, d: [*tf.split(d.floats(), 2, -1), *tf.unstack(d.floats(2, 3), axis=1)],
})  # fmt: skip
WITHOUT = with_tensorflow({
    **by_name(
        "math.reduce_std math.reduce_variance reduce_logsumexp compat.v1.reduce_sum",
        lambda d: [d.floats(), d.axes()],
    ),
    **by_name("argmax argmin cumsum sort argsort math.l2_normalize nn.log_softmax", lambda d: [d.floats(), d.axis()]),
    **by_name("compat.v1.argmax compat.v1.nn.softmax compat.v1.expand_dims", lambda d: [d.floats(), d.pick(1, -1)]),
    **by_name(
        "zeros_like ones_like shape size linalg.matrix_transpose nn.softsign math.is_nan",
        lambda d: [d.floats()],
    ),
    **by_name("math.squared_difference math.divide_no_nan atan2 math.floormod", lambda d: [d.floats(), d.floats(1, 6)]),
    **by_name("truediv math.floordiv compat.v1.div bitwise.bitwise_xor", lambda d: [d.whole(), d.whole(low=1)]),
    **by_name(
        "image.rgb_to_grayscale image.flip_left_right image.per_image_standardization",
        lambda d: [d.floats(4, 5, 3)],
    ),
    **by_name(
        "nn.max_pool nn.avg_pool2d compat.v1.nn.max_pool",
        lambda d: [d.floats(5, 5, 2), 2, 2, d.pick("SAME", "VALID")],
    ),
    **by_name(
        "nn.conv2d compat.v1.nn.conv2d nn.depthwise_conv2d",
        lambda d: [d.floats(5, 5, 2), d.constant(3, 3, 2, 2), [1] * 4, "SAME"],
    ),
    **by_name("nn.depth_to_space nn.space_to_depth compat.v1.depth_to_space", lambda d: [d.floats(2, 4, 4), 2]),
    **by_name(
        "compat.v1.image.resize_bilinear compat.v1.image.resize_nearest_neighbor",
        lambda d: [d.floats(4, 5, 2), (7, 3), d.flag()],
    ),
    **by_name("strings.lower strings.length strings.strip strings.split", lambda d: [d.among([" A b", "c", ""])]),
    "computed shapes": computed_shapes,
    "ragged": ragged,
    "backend": backend,
    "resize": lambda tf, d: tf.image.resize(d.floats(4, 5, 2), (7, 3), d.pick("bilinear", "nearest", "area")),
    "patches": lambda tf, d: tf.image.extract_patches(d.floats(4, 4, 2), [1, 2, 2, 1], [1, 2, 2, 1], [1] * 4, "VALID"),
    "gather": lambda tf, d: tf.gather(d.floats(), d.whole(2, low=0), axis=d.pick(1, 2), batch_dims=d.pick(0, 1)),
    "gather_nd": lambda tf, d: tf.gather_nd(d.floats(), d.whole(2, 1, low=0), batch_dims=1),
    "pad": lambda tf, d: tf.pad(d.floats(), [[0, 0], [1, 2], [0, 1]], d.pick("CONSTANT", "REFLECT")),
    "one_hot": lambda tf, d: tf.one_hot(d.whole(), 3),
    "top_k": lambda tf, d: list(tf.math.top_k(d.floats(), 2)),
    "moments": lambda tf, d: list(tf.nn.moments(d.floats(), [1], keepdims=d.flag())),
    "norm": lambda tf, d: tf.norm(d.floats(), d.pick("euclidean", 1), -1),
    "matmul": lambda tf, d: tf.matmul(d.floats(), d.floats(), transpose_b=True),
    "tensordot": lambda tf, d: tf.tensordot(d.floats(), d.constant(6, 2), 1),
    "band_part": lambda tf, d: tf.linalg.band_part(d.floats(), -1, 0),
    "split by sizes": lambda tf, d: tf.split(d.floats(), [1, 5], -1),
    "boolean_mask": lambda tf, d: tf.boolean_mask(d.floats(), d.truths(4)),
    "sequence_mask": lambda tf, d: tf.sequence_mask(d.whole(2, low=0), 5, tf.float32),
    "roll": lambda tf, d: [tf.roll(x := d.floats(), 1, 1), tf.reverse(x, [2]), tf.repeat(x, 2, 1), tf.add_n([x, x])],
    "strided_slice": lambda tf, d: tf.strided_slice(d.floats(), [0, 1], [2, 4], [1, 2], begin_mask=1),
    "stft": lambda tf, d: tf.abs(tf.signal.stft(d.floats(40), 8, 4)),
    "dropout": lambda tf, d: tf.nn.dropout(d.floats(), 0.0),
    "regex_replace": lambda tf, d: tf.strings.regex_replace(d.among(["a<br />b", "c"], 1), "<br />", " "),
})  # fmt: skip


@pytest.mark.parametrize("seed", range(2 * ROUNDS - 1))
def test_tensorflow_functions_that_keras_3_has_too(seed, tmp_path):
    check_draws(2, sample(WITH_EQUIVALENTS, seed, 2), seed, FORMS[seed % 3], tmp_path)


@pytest.mark.parametrize("seed", range(2 * ROUNDS - 1))
def test_other_tensorflow_functions(seed, tmp_path):
    check_draws(2, sample(WITHOUT, seed, 2), seed, FORMS[(seed + 1) % 3], tmp_path, keras3_loads=False)
    with pytest.raises(ValueError, match="Could not deserialize class"):
        real_keras(3).models.load_model(tmp_path / "ours.keras")


def test_an_ellipsis_of_keras_2(tmp_path):
    check_draws(2, {"ellipsis": lambda api, d: d.floats()[..., 1:, None]}, 0, "h5", tmp_path)


def test_lambdas_saved_by_name(tmp_path):
    tf = pytest.importorskip("tensorflow")

    def of_keras(api, d):
        summed = api.layers.Lambda(api.ops.sum, arguments={"axis": 1})
        return [summed(x := d.floats()), *(api.layers.Lambda(f)(x) for f in (api.activations.gelu, api.ops.gelu))]

    def of_tensorflow(api, d):
        return [api.layers.Lambda(f)(d.floats()) for f in (tf.abs, tf.nn.softmax, tf.math.exp, tf.nn.silu)]

    check_draws(3, {"keras": of_keras}, 0, "keras", tmp_path)
    check_built_here({"keras": of_keras}, 0, tmp_path)
    check_draws(3, {"tensorflow": of_tensorflow}, 0, "keras", tmp_path, keras3_loads=False)


@pytest.mark.parametrize(("generation", "form"), [(2, "h5"), (2, "keras"), (3, "keras")])
def test_layers_of_applications(generation, form, tmp_path):
    keras = real_keras(generation)
    convnext, inception = (
        __import__(f"{keras.__name__}.src.applications.{name}", fromlist=["_"])
        for name in ("convnext", "inception_resnet_v2")
    )
    x = keras.Input((2, 3))
    y = inception.CustomScaleLayer(0.2)([x, convnext.StochasticDepth(0.5)(convnext.LayerScale(0.1, 3)(x))])
    feeds = [np.linspace(-1, 1, 12, dtype="float32").reshape(2, 2, 3)]
    path, expected = assert_reads(randomise(keras.Model(x, y), np.random.default_rng(0)), feeds, form, tmp_path)
    assert_keras3_reads_ours(path, feeds, expected, tmp_path)
