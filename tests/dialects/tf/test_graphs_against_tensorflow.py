"""Seeded graphs of several ops with their gradients, and whole training loops, compared with TensorFlow."""

import os

import numpy as np
import pytest

import graphkiln as gk
from support.engines import TARGETS
from support.op_draws import Dice
from support.shapes import compare_shapes

pytestmark = pytest.mark.oracle
tf = pytest.importorskip("tensorflow")
v1 = tf.compat.v1

SEEDS = range(12 * int(os.environ.get("GRAPHKILN_TEST_DRAWS", "1")))


def without_grappler():
    config = v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return config


def dense(d, x, _):
    return tf.nn.bias_add(tf.einsum("abc,cd->abd", x, d.tensor([x.shape[2], 5]) / 8), d.tensor([5]))


def normalised(d, x, _):
    mean, variance = tf.nn.moments(x, [d.axis(3)], keepdims=True)
    return (x - mean) * tf.math.rsqrt(variance + 1)


def like(x, y):
    """`y`, averaged where it does not broadcast against `x`."""
    return tf.reduce_mean(y, [axis for axis in range(3) if x.shape[axis] != y.shape[axis]], keepdims=True)


# Each takes two tensors of rank 3 with static shapes, and is smooth so that rounding cannot flip a choice.
STEPS = [
    lambda d, x, y: d.pick(tf.add, tf.subtract, tf.multiply)(x, like(x, y)),
    lambda d, x, y: d.pick(tf.tanh, tf.sigmoid, tf.sin, tf.nn.softplus, tf.nn.elu, tf.nn.gelu, tf.nn.softmax)(x),
    lambda d, x, y: tf.transpose(x, d.rng.permutation(3)),
    lambda d, x, y: tf.reshape(x, [tf.shape(x)[1], -1, d.pick(1, tf.shape(x)[0])]),
    lambda d, x, y: tf.concat([x, tf.broadcast_to(like(x, y), tf.shape(x))], d.axis(3)),
    lambda d, x, y: tf.pad(x, [d.ints(2, 0, 1) for _ in range(3)]),
    lambda d, x, y: x[:, :: d.pick(-1, 2), -3:],
    lambda d, x, y: tf.tile(x, d.rng.permutation([1, 1, 2])),
    lambda d, x, y: tf.cumsum(x, d.axis(3), exclusive=d.flag(), reverse=d.flag()) / 4,
    lambda d, x, y: d.pick(tf.reduce_mean, tf.reduce_logsumexp)(x, d.axis(3), keepdims=True),
    lambda d, x, y: tf.tanh(tf.matmul(x, x, transpose_b=True) / 8),
    lambda d, x, y: tf.gather(x, d.tensor([4], "int32", low=0, high=99) % tf.shape(x)[1], axis=1),
    lambda d, x, y: tf.nn.conv1d(x, d.tensor([3, x.shape[2], 4]) / 8, d.int(1, 2), "SAME"),
    lambda d, x, y: tf.nn.avg_pool1d(x, 2, d.int(1, 2), "SAME"),
    lambda d, x, y: tf.cond(tf.size(y) % 2 > 0, lambda: tf.tanh(x), lambda: x / 2),
    lambda d, x, y: tf.scan(lambda total, row: tf.tanh(total) / 2 + row, x),
    dense,
    normalised,
]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_graph(seed):
    d = Dice("graph", seed)
    arrays = [d.tensor(d.shape(3, 3, empty=0), low=-1, high=1) for _ in range(2)]
    with tf.Graph().as_default() as graph:
        inputs = [v1.placeholder(tf.float32, array.shape) for array in arrays]
        values = inputs[:]
        for _ in range(d.int(3, 9)):
            values.append(d.pick(*STEPS)(d, d.pick(*values[-2:]), d.pick(*values)))
        gradients = [g for g in tf.gradients(tf.sin(values[-1]), inputs) if g is not None]
        outputs = [tf.convert_to_tensor(x).name for x in (*values[-2:], *gradients)]
    feeds = {x.name: array for x, array in zip(inputs, arrays)}
    with v1.Session(graph=graph, config=without_grappler()) as session:
        expected = session.run(outputs, feeds)
    assert not compare_shapes(graph)[0]
    for target, shape in (("reference", None), ("cpu", None), ("cpu", [None] * 3)):
        shapes = shape and dict.fromkeys(feeds, shape)
        found = gk.compile(graph, list(feeds), outputs, shapes=shapes, target=target).run(feeds)
        for got, want in zip(found, expected, strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5 * max(np.abs(want).max(), 1), strict=True)


OPTIMIZERS = {
    "momentum": lambda: v1.train.MomentumOptimizer(0.05, 0.9),
    "rmsprop": lambda: v1.train.RMSPropOptimizer(0.003, momentum=0.5),
    "ftrl": lambda: v1.train.FtrlOptimizer(
        0.5, initial_accumulator_value=0.001, l1_regularization_strength=1e-3, l2_regularization_strength=1e-3
    ),
    "adam": lambda: v1.train.AdamOptimizer(0.01),
}


@pytest.mark.parametrize("use_resource", [False, True])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_training_follows_tensorflows_losses_for_100_steps(optimizer, use_resource):
    """An embedding gives sparse updates, seeded dropout draws afresh at each step, and the batch size varies."""
    rng = np.random.default_rng(0)
    with tf.Graph().as_default() as graph:
        v1.set_random_seed(1)
        words, labels = v1.placeholder(tf.int32, [None, 3]), v1.placeholder(tf.int32, [None])
        table, hidden, bias, head = (
            v1.Variable(v1.truncated_normal(shape, stddev=0.3), use_resource=use_resource)
            for shape in ([20, 4], [12, 16], [16], [16, 3])
        )
        features = tf.tanh(tf.reshape(tf.gather(table, words), [-1, 12]) @ hidden + bias)
        logits = tf.nn.dropout(features, 0.1) @ head
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        with tf.control_dependencies([loss]):
            train = OPTIMIZERS[optimizer]().minimize(loss)
        start = v1.global_variables_initializer()
    batches = [rng.integers(0, 20, (rng.integers(16, 33), 3), np.int32) for _ in range(100)]

    def losses(session):
        with session:
            session.run(start)
            return [session.run([loss, train], {words: batch, labels: batch[:, 0] % 3})[0] for batch in batches]

    config = without_grappler()
    config.inter_op_parallelism_threads = 1
    expected = losses(v1.Session(graph=graph, config=config))
    assert np.mean(expected[-10:]) < 0.9 * np.mean(expected[:10])
    for target in TARGETS:
        np.testing.assert_allclose(losses(gk.Session(graph, target=target)), expected, rtol=1e-3)
