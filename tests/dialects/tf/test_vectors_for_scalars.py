"""Where TensorFlow's kernel takes a tensor of one element for a scalar, so does ours."""

import numpy as np
import pytest

import graphkiln as gk
from support.both_sessions import assert_same, outcome, tensorflow_session

pytestmark = pytest.mark.oracle

ROWS = np.arange(6, dtype=np.float32).reshape(3, 2)


def list_ops(tf, s):
    raw, like = tf.raw_ops, {"element_shape": [2], "element_dtype": tf.float32}
    items = raw.TensorListReserve(num_elements=s(2), **like)
    items = raw.TensorListSetItem(input_handle=items, index=s(1), item=ROWS[1])
    items = raw.TensorListResize(input_handle=items, size=s(3))
    scattered = raw.TensorListScatterV2(tensor=ROWS, indices=[2, 0, 1], element_shape=[2], num_elements=s(4))
    return [raw.TensorListGetItem(input_handle=x, index=s(1), **like) for x in (items, scattered)]


def tensor_array(tf, s):
    raw = tf.raw_ops
    handle, flow = raw.TensorArrayV3(size=s(2), dtype=tf.float32)
    flow = raw.TensorArrayWriteV3(handle=handle, index=s(1), value=ROWS, flow_in=flow)
    return raw.TensorArrayReadV3(handle=handle, index=s(1), flow_in=flow, dtype=tf.float32)


def table(tf, s):
    handle = tf.raw_ops.HashTableV2(key_dtype=tf.int64, value_dtype=tf.int64, shared_name="table")
    with tf.control_dependencies(
        [tf.raw_ops.LookupTableImportV2(table_handle=handle, keys=np.int64([1]), values=np.int64([5]))]
    ):
        return tf.raw_ops.LookupTableFindV2(table_handle=handle, keys=np.int64([1, 2]), default_value=s(np.int64(7)))


def optimizers(tf, s):
    raw, (var, slot) = tf.raw_ops, (tf.Variable(ROWS) for _ in range(2))
    with tf.control_dependencies([var.initializer, slot.initializer]):
        step = raw.ResourceApplyGradientDescent(var=var.handle, alpha=s(0.5), delta=ROWS)
    with tf.control_dependencies([step]):
        step = raw.ResourceApplyMomentum(var=var.handle, accum=slot.handle, lr=s(0.5), grad=ROWS, momentum=s(0.25))
    with tf.control_dependencies([step]):
        return var.read_value()


def control_flow(tf, s):
    branches = [tf.function(lambda k=k: tf.constant(k)).get_concrete_function() for k in (4, 5)]
    with tf.control_dependencies([tf.raw_ops.Assert(condition=s(True), data=[0])]):
        return [
            tf.raw_ops.Case(branch_index=s(0), input=[], Tout=[tf.int32], branches=branches),
            tf.raw_ops.If(cond=s(False), input=[], Tout=[tf.int32], then_branch=branches[0], else_branch=branches[1]),
        ]


def dataset(tf, s):
    numbers = tf.data.Dataset.range(s(np.int64(1)), s(np.int64(9))).skip(s(np.int64(1))).take(s(np.int64(5)))
    return numbers.reduce(np.int64(0), tf.add)


def images(tf, s):
    boxes = np.float32([[0, 0, 1, 1], [0, 0, 1, 1.1]])
    picture = tf.raw_ops.EncodeJpegVariableQuality(images=np.zeros((2, 2, 3), np.uint8), quality=s(50))
    return tf.raw_ops.NonMaxSuppression(boxes=boxes, scores=[1.0, 2.0], max_output_size=s(2)), tf.size(picture)


SCENARIOS = {
    "range": lambda tf, s: [tf.raw_ops.Range(start=s(k), limit=s(7 * k), delta=s(2 * k)) for k in (1, 0.5)],
    "fill": lambda tf, s: tf.raw_ops.Fill(dims=[2], value=s(3.0)),
    "axes": lambda tf, s: [
        tf.raw_ops.Concat(concat_dim=s(1), values=[ROWS, ROWS]),
        tf.raw_ops.ExpandDims(input=ROWS, axis=s(1)),
        tf.raw_ops.ConcatOffset(concat_dim=s(0), shape=[[1, 2], [3, 2]]),
    ],
    "band": lambda tf, s: tf.raw_ops.MatrixDiagPartV3(input=ROWS, k=[-1, 1], padding_value=s(9.0)),
    "gradients": lambda tf, s: [
        getattr(tf.raw_ops, f"{name}Grad")(y=s(0.5), dy=s(2.0))
        for name in ("Tanh", "Sigmoid", "Sqrt", "Rsqrt", "Reciprocal")
    ],
    **{f.__name__: f for f in (list_ops, tensor_array, table, optimizers, control_flow, dataset, images)},
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_each_scalar_in_turn(name):
    tf, scalars = pytest.importorskip("tensorflow"), {}

    def scalar(value):
        value = tf.make_ndarray(tf.make_tensor_proto(value))
        fed = tf.compat.v1.placeholder(value.dtype)
        scalars[fed] = value
        return fed

    with tf.Graph().as_default() as graph:
        fetches = SCENARIOS[name](tf, scalar)
        with tensorflow_session() as session:
            session.run(fetches, scalars)
        for changed, value in scalars.items():
            feeds = scalars | {changed: value.reshape(1)}
            with tensorflow_session() as session:
                expected = outcome(session, fetches, feeds)
            if isinstance(expected, str):
                continue
            for shapes in (
                {},
                {x: feed.shape for x, feed in feeds.items()},
                {x: () for x in feeds if x is not changed},
            ):
                with gk.Session(graph, target="reference", shapes=shapes) as session:
                    assert_same(session.run(fetches, feeds), expected)
