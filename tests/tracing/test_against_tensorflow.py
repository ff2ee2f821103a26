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
    "stateless": (lambda m, x: m.random.stateless_normal([3], x[2, :2]), NUMBERS),
}


@pytest.mark.parametrize("is_traced", [False, True])
@pytest.mark.parametrize("name", CALLS)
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
