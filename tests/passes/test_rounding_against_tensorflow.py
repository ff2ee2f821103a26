"""Whole numbers, zeros and large means go through layers into decisions, which must all be TensorFlow's."""

import numpy as np
import pytest

import graphkiln as gk
from support.both_sessions import tensorflow_session

pytestmark = pytest.mark.oracle
tf = pytest.importorskip("tensorflow").compat.v1

CHANNELS = 32
SHAPE = (4, 16, 16, CHANNELS)
LAYERS = {
    "convolution": ((3, 3, CHANNELS, CHANNELS), lambda x, w: tf.nn.conv2d(x, w, 1, "SAME")),
    "transposed": ((3, 3, CHANNELS, CHANNELS), lambda x, w: tf.nn.conv2d_transpose(x, w, SHAPE, 1)),
    "depthwise": ((3, 3, CHANNELS, 1), lambda x, w: tf.nn.depthwise_conv2d(x, w, [1] * 4, "SAME")),
    "product": ((CHANNELS, CHANNELS), tf.matmul),
}
ROUTES = {
    "direct": lambda y: y,
    "elementwise": lambda y: tf.nn.leaky_relu(-y, 0.5),
    "moved": lambda y: tf.concat([tf.transpose(y, [0, 2, 1, 3]), y[:1]], 0),
    "pooled": lambda y: tf.nn.max_pool2d(y, 2, 2, "VALID"),
    "branch": lambda y: tf.cond(tf.placeholder_with_default(True, [], "flag"), lambda: -y, lambda: y),
    "loop": lambda y: tf.while_loop(lambda i, _: i < 3, lambda i, z: (i + 1, -z), (0, y))[1],
    "list": lambda y: tf.map_fn(tf.negative, y),
}
STEPS = {
    "greater": lambda y: y > 0,
    "equal": lambda y: tf.equal(y, 1),
    "floor": tf.floor,
    "ceil": tf.ceil,
    "cast": lambda y: tf.cast(y, tf.int32),
    "argmax": lambda y: tf.argmax(y, -1),
    "top": lambda y: tf.math.top_k(y, 3).indices,
    "text": lambda y: tf.as_string(y[0, :2], precision=7),
}
# With real weights only the zeros are exact, so the test reads those from each result.
POLES = {
    "root": (lambda y: tf.sqrt(tf.abs(y)), lambda result: result == 0),
    "logarithm": (lambda y: tf.log(y * y), np.isinf),
    "divisor": (lambda y: 1 / y, np.isinf),
    "unit": (lambda y: tf.nn.l2_normalize(y, -1), lambda result: result == 0),
    "flag": (lambda y: tf.cast(y, tf.bool), np.asarray),
}


def pick(random, choices):
    return choices[random.choice(list(choices))]


def normalised(random, y, mean):
    def vector(number):
        return np.full(CHANNELS, number, np.float32)

    if random.integers(2):
        return (y - mean) / float(random.choice([3, 7, 9, 255]))
    statistics = vector(mean), vector(0.75), 0.25
    # With an offset, TensorFlow's own answer would depend on whether oneDNN fuses it with the product.
    return tf.nn.fused_batch_norm(y, vector(1 / 3), vector(0), *statistics, is_training=False)[0]


def both(result, feeds):
    if "flag" in (op.name for op in result.graph.get_operations()):
        feeds["flag:0"] = True
    with tensorflow_session() as theirs, gk.Session() as ours:
        return ours.run(result, feeds), theirs.run(result, feeds)


@pytest.mark.parametrize("seed", range(40))
def test_whole_numbers_and_large_means(seed):
    random = np.random.default_rng([0, seed])
    shape, layer = pick(random, LAYERS)
    weights, mean = random.integers(-2, 3, shape).astype("f"), float(random.choice([0, 1e4, 1e6]))
    with tf.Graph().as_default():
        x, w = tf.placeholder(tf.float32, SHAPE), tf.constant(weights)
        feeds = {x: random.integers(0, 4, SHAPE) * (random.random(SHAPE) < 0.1)}
        feeds |= {w: weights} if random.integers(2) else {}
        y = normalised(random, layer(x, w) + mean, mean)
        np.testing.assert_array_equal(*both(pick(random, STEPS)(pick(random, ROUTES)(y)), feeds))


@pytest.mark.parametrize("seed", range(20))
def test_zeros_under_real_weights(seed):
    random = np.random.default_rng([1, seed])
    (shape, layer), (pole, read) = LAYERS[random.choice(["convolution", "transposed"])], pick(random, POLES)
    image = np.zeros(SHAPE, "f")
    image[:, 5:10, 6:11] = random.standard_normal((SHAPE[0], 5, 5, CHANNELS))
    with tf.Graph().as_default():
        x = tf.placeholder(tf.float32, SHAPE)
        y = layer(x, random.standard_normal(shape).astype("f")) / 3
        ours, theirs = map(read, both(pole(pick(random, ROUTES)(y)), {x: image}))
    assert 0 < theirs.mean() < 1
    np.testing.assert_array_equal(ours, theirs)
