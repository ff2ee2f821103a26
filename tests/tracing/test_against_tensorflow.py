"""Values, gradients and exports of traced programs, against TensorFlow with Grappler off."""

import numpy as np
import pytest

import graphkiln as gk
from support.traced_programs import PROGRAMS

pytestmark = pytest.mark.oracle
tf = pytest.importorskip("tensorflow")

SECOND_ORDER = ["leaky_relu", "softmax", "sparse cross entropy", "batch norm NHWC 2", "conv2d strided", "pools", "cond"]
SECOND_ORDER += ["einsum", "elman", "kinks"]


@pytest.fixture(autouse=True, scope="module")
def without_grappler():
    before = tf.config.optimizer.get_experimental_options().get("disable_meta_optimizer", False)
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    yield
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": before})


def weighted(m, y):
    """A scalar to which each element adds with a weight of its own."""
    weights = m.reshape(m.cos(m.cast(m.range(m.size(y)), np.float32)), m.shape(y))
    return m.reduce_sum(y * weights)


def traced(name, order):
    def results(*arrays):
        xs = [x for x in arrays if x.dtype == np.float32]
        found = [PROGRAMS[name][0](gk.ops, *arrays)]
        for _ in range(order):
            last = found[-len(xs) :]
            found += gk.gradients([weighted(gk.ops, y) for y in last], xs, unconnected_gradients="zero")
        return found

    return gk.function(results)


def expected(name, order):
    function, arrays = PROGRAMS[name]
    tensors = list(map(tf.constant, arrays))
    xs = [x for x in tensors if x.dtype == tf.float32]

    def results(order):
        if not order:
            return [function(tf, *tensors)]
        with tf.GradientTape() as tape:
            tape.watch(xs)
            found = results(order - 1)
            total = tf.add_n([weighted(tf, y) for y in found[-len(xs) :]])
        return found + [tf.convert_to_tensor(g) for g in tape.gradient(total, xs, unconnected_gradients="zero")]

    return [y.numpy() for y in results(order)]


def assert_close(found, wanted):
    for position, (a, b) in enumerate(zip(found, wanted, strict=True)):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        np.testing.assert_allclose(
            a, b, rtol=1e-4, atol=2e-5 * np.abs(b[np.isfinite(b)]).max(initial=1), err_msg=f"result {position}"
        )


def run_in_tensorflow(concrete, arrays):
    graph_def = tf.compat.v1.GraphDef.FromString(concrete.as_graph_def().SerializeToString())
    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.Graph().as_default(), tf.compat.v1.Session(config=config) as session:
        tf.import_graph_def(graph_def, name="")
        feeds = {f"{spec.name}:0": x for spec, x in zip(concrete.inputs, arrays)}
        return list(map(np.asarray, session.run([f"{spec.name}:0" for spec in concrete.outputs], feeds)))


@pytest.mark.parametrize("name", PROGRAMS)
def test_values_and_gradients_are_tensorflows_here_and_in_the_export(name):
    order, arrays = 2 if name in SECOND_ORDER else 1, PROGRAMS[name][1]
    function, wanted = traced(name, order), expected(name, order)
    assert_close(function(*arrays), wanted)
    assert_close(run_in_tensorflow(function.get_concrete_function(*arrays), arrays), wanted)


@pytest.mark.parametrize(
    "name", ["stft", "batch matmul", "broadcasting", "batch norm NCHW 2", "elman", "pools", "conv2d strided", "masks"]
)
def test_with_unknown_extents(name):
    arrays = PROGRAMS[name][1]
    specs = [
        gk.TensorSpec([None, *x.shape[1:]] if x.ndim and (i == 0 or "conv" not in name) else x.shape, x.dtype)
        for i, x in enumerate(arrays)
    ]
    concrete, wanted = traced(name, 1).get_concrete_function(*specs), expected(name, 1)
    assert_close(concrete(*arrays), wanted)
    assert_close(run_in_tensorflow(concrete, arrays), wanted)
    assert_close(
        gk.compile(concrete, [s.name for s in concrete.inputs], [s.name for s in concrete.outputs])(*arrays), wanted
    )


DEEP = {
    "max_pool3d": (lambda x: gk.ops.nn.max_pool3d(x, 2, 1, "SAME"), (2, 3, 3, 3, 2)),
    "avg_pool3d": (lambda x: gk.ops.nn.avg_pool3d(x, 3, 2, "SAME"), (2, 4, 4, 4, 2)),
    "tile": (lambda x: gk.ops.tile(x, [2, 2, 2, 2]), (2, 3, 2, 3)),
    "mapped pool": (
        lambda x: gk.vectorized_map(lambda row: gk.ops.nn.max_pool(row, 2, 1, "SAME"), x),
        (2, 2, 3, 3, 2),
    ),
    "broadcast": (lambda x: x * gk.ops.transpose(x, [1, 0, 3, 2, 5, 4]), (2, 1, 3, 1, 2, 1)),
    "slices": (
        lambda x: gk.ops.pad(x[1:, ..., ::-2, 1:], [[1, 0], *[[0, 0]] * 7, [0, 2]]),
        (2, 1, 2, 1, 2, 1, 2, 3, 3),
    ),
}


@pytest.mark.long
@pytest.mark.parametrize("is_static", [True, False])
@pytest.mark.parametrize("name", DEEP)
def test_an_export_keeps_to_the_ranks_that_tensorflow_has_kernels_for(name, is_static):
    function, shape = DEEP[name]
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    spec = gk.TensorSpec(shape if is_static else [None, *shape[1:]])
    f = gk.function(lambda x: [y := function(x), *gk.gradients(weighted(gk.ops, y), x)], [spec], target="reference")
    assert_close(run_in_tensorflow(f.get_concrete_function(), [x]), f(x))


@pytest.mark.long
def test_tensorflow_loads_inputs_with_any_names(tmp_path):
    specs = [gk.TensorSpec([], name=name) for name in ("in/a", "in-a", "_b", "my input:0")]
    concrete = gk.function(lambda a, b, c, d: a + 2 * b + 4 * c + 8 * d).get_concrete_function(*specs)
    values = np.float32([1, 10, 100, 1000])
    assert run_in_tensorflow(concrete, values) == [8421]
    gk.export_saved_model(concrete, tmp_path)
    loaded = tf.saved_model.load(str(tmp_path))
    feeds = {spec.name: tf.constant(x) for spec, x in zip(concrete.inputs, values)}
    assert loaded.signatures["serving_default"](**feeds)["output_0"] == 8421


def boxes_and_scores(*batch):
    numbers = np.random.default_rng(3)
    corners = numbers.integers(0, 6, (*batch, 40, 2))
    boxes = np.concatenate([corners, corners + numbers.integers(1, 5, corners.shape)], -1)
    return boxes.astype(np.float32), numbers.random((*batch, 40), np.float32)


WORDS = np.array([[b"a bc", b""], [b" Dd e f", b"12"]], object)
NUMBERS = np.arange(-5, 7, dtype=np.int32).reshape(3, 4)
CALLS = {
    "suppression": (lambda m, *xs: m.image.non_max_suppression_padded(*xs, 30, 0.5, 0.2), *boxes_and_scores()),
    "padded suppression": (
        lambda m, *xs: m.image.non_max_suppression_padded(*xs, 30, 0.25, 0.3, True),
        *boxes_and_scores(2),
    ),
    "strings": (
        lambda m, x: m.strings.join([m.strings.upper(x), m.strings.regex_replace(x, "[a-c]", "_")], "-"),
        WORDS,
    ),
    "split": (lambda m, x: (m.strings.split(x).flat_values, m.strings.split(x).nested_row_splits), WORDS),
    "hashes": (lambda m, x: m.strings.as_string(m.strings.to_hash_bucket_fast(m.strings.reduce_join(x, 1), 97)), WORDS),
    "integers": (
        lambda m, x: (
            m.divide(x, 2),
            m.math.floordiv(x, 3),
            m.argsort(m.abs(x), stable=True),
            m.math.bincount(m.abs(x)),
        ),
        NUMBERS,
    ),
    "making": (
        lambda m, x: (
            m.linspace(0.0, 1.0, 4),
            m.sequence_mask(x[2]),
            m.meshgrid(x[0], x[:, 0]),
            m.range(2, 5.0),
            m.repeat(x, [1, 0, 2], 0),
        ),
        NUMBERS,
    ),
    "seeded": (
        lambda m, x: (
            m.random.uniform([3], seed=4),
            m.nn.dropout(m.cast(x, np.float32), 0.5, seed=1),
            m.random.normal([2]),
        ),
        NUMBERS,
    ),
    "gather from the end": (lambda m, x: m.gather(m.reshape(x, [2, 3, 2]), [[1], [0]], batch_dims=-1), NUMBERS),
    "diagonals": (
        lambda m, x: (
            m.linalg.diag(x, k=1, padding_value=9),
            m.linalg.diag_part(x, k=(-1, 1)),
            m.linalg.set_diag(x, x[0, :2], k=2),
        ),
        NUMBERS,
    ),
    "counting": (
        lambda m, x: (
            m.math.bincount(m.abs(x), axis=-1),
            m.math.bincount(m.abs(x), binary_output=True),
            m.math.confusion_matrix(x[2] % 3, x[0] % 2),
            m.math.top_k(x, 2, index_type=np.int64)[1],
            *m.unique_with_counts(x[0] // 2),
            m.unravel_index(x[2], [3, 3]),
            m.math.invert_permutation(x[2] % 4),
            m.broadcast_dynamic_shape(m.shape(x), [2, 1, 1]),
        ),
        NUMBERS,
    ),
    "formulas": (
        lambda m, x: (
            m.math.polyval([2.0, 0.5, -1.0], x),
            m.math.reciprocal_no_nan(x),
            m.math.scalar_mul(2, x),
            m.nn.weighted_cross_entropy_with_logits(x * x, x, 3),
            *m.linalg.normalize(x, axis=1),
            m.linalg.lstsq(x, x[:, :1], 1.0),
            m.image.resize(x[..., None], [6, 4], preserve_aspect_ratio=True),
            *(m.image.resize(x[..., None], [2, 5], method, antialias=True) for method in ("bicubic", "gaussian")),
            m.abs(m.signal.stft(x, m.cast(x[2, 0] * 8, np.int32), 1)),
        ),
        NUMBERS.astype(np.float32) / 8,
    ),
    "loops": (
        lambda m, x: (
            m.scan(lambda a, b: 2 * a + b, x, None, 10, True, False, True, True),
            m.map_fn(lambda row: row[0] > 0, x, fn_output_signature=tf.bool, infer_shape=False),
            m.TensorArray(np.int32, 3).scatter([2, 0, 1], x, name="rows").stack(name="all"),
        ),
        NUMBERS,
    ),
    "images": (
        lambda m, x: (
            *(m.image.rot90(x, k) for k in range(-1, 3)),
            m.image.transpose(x[0]),
            m.image.crop_to_bounding_box(x, 1, 0, 1, 2),
            m.image.pad_to_bounding_box(x[0], 1, 2, 4, 5),
            m.image.grayscale_to_rgb(m.image.rgb_to_grayscale(x)),
            m.image.per_image_standardization(x),
            m.image.per_image_standardization(x[0] * 0),
        ),
        np.arange(36, dtype=np.uint8).reshape(2, 2, 3, 3) * 7,
    ),
    "image dtypes": (
        lambda m, x: (
            *(m.image.convert_image_dtype(x, dtype, saturate=True) for dtype in (np.uint8, np.int16)),
            *(
                m.image.convert_image_dtype(m.cast(x * 20000, np.int16), dtype, saturate=True)
                for dtype in (np.uint8, np.int8, np.uint16, np.int32, np.float32)
            ),
        ),
        np.float32([-1.5, -0.3, 0, 0.4, 1, 1.5]),
    ),
    "mel": (
        lambda m, x: (
            m.cast(m.signal.linear_to_mel_weight_matrix(5, 17, 16000, 0.0, 8000.0, m.float64), np.float32),
            m.signal.mfccs_from_log_mel_spectrograms(x),
        ),
        NUMBERS.astype(np.float32) / 8,
    ),
    "stateless": (lambda m, x: m.random.stateless_normal([3], x[2, :2]), NUMBERS),
}
SLOW_CALLS = {"counting", "diagonals", "formulas", "image dtypes", "images", "loops", "mel"}


@pytest.mark.parametrize("is_traced", [False, True])
@pytest.mark.parametrize("name", [pytest.param(n, marks=pytest.mark.long) if n in SLOW_CALLS else n for n in CALLS])
def test_other_functions(name, is_traced):
    function, *arrays = CALLS[name]

    def results(m, decorate):
        m.random.set_seed(7)
        try:
            return tf.nest.flatten(
                (decorate if is_traced else lambda f: f)(lambda *xs: function(m, *xs))(*map(m.constant, arrays))
            )
        finally:
            m.random.set_seed(None)

    for found, wanted in zip(
        results(gk.ops, gk.function), results(tf, lambda f: tf.function(f, autograph=False)), strict=True
    ):
        assert found.dtype == wanted.dtype.as_numpy_dtype
        if found.dtype == np.float32:
            np.testing.assert_allclose(found, wanted, atol=1e-6)
        else:
            np.testing.assert_array_equal(found, wanted.numpy())
