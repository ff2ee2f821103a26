"""Gradients through a loop over a list that is itself inside a loop or a branch, and other lists in lists."""

import contextlib
import itertools

import numpy as np
import pytest

import graphkiln as gk
from support.both_sessions import tensorflow_session

pytestmark = pytest.mark.oracle

X = np.random.default_rng(0).normal(size=(3, 2)).astype(np.float32)


def growing(tf, f, p, x):
    """Through an array that has no size at first, and whose elements differ in length."""

    def step(i, parts):
        return i + 1, parts.write(i, f(x)[: i + 1])

    start = tf.TensorArray(tf.float32, 0, dynamic_size=True, infer_shape=False, element_shape=[None, None])
    return x * tf.reduce_sum(tf.while_loop(lambda i, _: i < 2, step, [0, start])[1].concat())


# Each wraps `f`, a function from a matrix to one of the same shape, in control flow.
NESTS = {
    "map": lambda tf, f, p, x: tf.map_fn(lambda row: f(tf.stack([row, row * 0.5]))[0] * tf.reduce_sum(row), x),
    "scan": lambda tf, f, p, x: tf.scan(lambda a, row: tf.tanh(a * row + f(tf.stack([row, a, row * a]))[2]), x),
    "loop": lambda tf, f, p, x: tf.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, tf.sin(f(y)) * x), [0, x])[1],
    "cond": lambda tf, f, p, x: tf.cond(p, lambda: f(x) * x, lambda: tf.cos(x)),
    "either": lambda tf, f, p, x: tf.cond(tf.reduce_sum(x) > 0.3, lambda: tf.sin(f(x)), lambda: f(x * x) * x),
    "growing": growing,
}
MODES = ("v1", "v2", "intermediates")


@contextlib.contextmanager
def graph_with(mode):
    tf = pytest.importorskip("tensorflow")
    v1 = tf.compat.v1
    (v1.disable_control_flow_v2 if mode == "v1" else v1.enable_control_flow_v2)()
    v1.experimental.output_all_intermediates(mode == "intermediates" or None)
    try:
        with tf.Graph().as_default():
            yield tf
    finally:
        v1.enable_control_flow_v2()
        v1.experimental.output_all_intermediates(None)


def assert_like_tensorflow(fetches, all_feeds, target="reference"):
    with tensorflow_session() as theirs, gk.Session(target=target) as ours:
        for feeds in all_feeds:
            for found, expected in zip(ours.run(fetches, feeds), theirs.run(fetches, feeds), strict=True):
                np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5, strict=True)


def check_nesting(mode, names, shape=(None, 2), target="reference", order=1):
    with graph_with(mode) as tf:
        x, p = tf.compat.v1.placeholder(tf.float32, shape), tf.compat.v1.placeholder(tf.bool, shape and ())

        def nested(names):
            return lambda x: NESTS[names[0]](tf, nested(names[1:]), p, x) if names else tf.tanh(x) * x

        fetches = [nested(names)(x)]
        for _ in range(order):
            fetches += map(tf.convert_to_tensor, tf.gradients(tf.reduce_sum(tf.square(fetches[-1])), x))
        assert_like_tensorflow(fetches, [{x: X, p: True}, {x: -X[:2], p: False}], target)


@pytest.mark.parametrize(
    ("outer", "inner", "mode"),
    list(itertools.product(("map", "scan", "loop", "cond", "either"), ("map", "scan", "growing"), MODES)),
)
@pytest.mark.sampled(4)
def test_two_levels(outer, inner, mode):
    check_nesting(mode, [outer, inner])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("names", [("loop", "cond", "scan"), ("cond", "loop", "map")], ids="-".join)
@pytest.mark.sampled(6)
def test_three_levels(mode, names):
    check_nesting(mode, names)


@pytest.mark.parametrize("mode", ["v1", "v2"])
def test_in_machine_code(mode):
    check_nesting(mode, ["loop", "scan"], target="cpu")


def test_with_inputs_of_unknown_rank():
    check_nesting("v1", ["loop", "map"], shape=None)


@pytest.mark.parametrize("outer", ["cond", "loop"])
@pytest.mark.sampled(2)
def test_second_derivatives(outer):
    check_nesting("intermediates", [outer, "map"], order=2)


def test_an_optional_from_either_branch_is_read_in_another():
    with graph_with("v2") as tf:
        p, optional = tf.compat.v1.placeholder(tf.bool, ()), tf.experimental.Optional
        made = tf.cond(
            p, lambda: optional.from_value(X)._variant_tensor, lambda: optional.from_value(X[0])._variant_tensor
        )

        def total():
            (value,) = tf.raw_ops.OptionalGetValue(optional=made, output_types=[tf.float32], output_shapes=[None])
            return tf.reduce_sum(value)

        found = tf.cond(tf.raw_ops.OptionalHasValue(optional=made), total, lambda: 0.0)
        assert_like_tensorflow([found], [{p: True}, {p: False}])


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_a_list_is_reshaped_as_a_scalar(target):
    with graph_with("v2") as tf:
        x = tf.compat.v1.placeholder(tf.float32, [None, 2])
        items = tf.raw_ops.TensorListFromTensor(tensor=x, element_shape=[2])
        same = [tf.reshape(items, []), tf.reshape(tf.reshape(items, [-1, 1]), [])]
        stacked = [
            tf.raw_ops.TensorListStack(input_handle=y, element_shape=[2], element_dtype=tf.float32) for y in same
        ]
        assert_like_tensorflow(stacked, [{x: X}], target)
