"""Loops that change a little of a large value on each trip give TensorFlow's answers, and copy none of the rest."""

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.dialects.loop.kernels import CONSUMES
from graphkiln.dialects.prim import lists
from graphkiln.dialects.prim.control import WHILE
from graphkiln.passes.analysis.ownership import operations_in
from support.both_sessions import assert_same, tensorflow_session

pytestmark = pytest.mark.oracle
tf = pytest.importorskip("tensorflow")
v1 = tf.compat.v1


def over_rows(x, step, start):
    return tf.while_loop(lambda i, _: i < tf.shape(x)[0], lambda i, state: (i + 1, step(i, state)), (0, start))[1]


def growing(dtype, **options):
    return tf.TensorArray(dtype, 0, dynamic_size=True, **options)


def append_on_odd_trips(element):
    return lambda i, items: tf.cond(i % 2 > 0, lambda: items.write(items.size(), element(i)), lambda: items)


def scan_gradient(x):
    return tf.gradients(tf.scan(lambda total, row: tf.tanh(total * 0.5 + row), x), x)[0]


def gradient_of_several_reads(x):
    rows = tf.TensorArray(tf.float32, tf.shape(x)[0], clear_after_read=False).unstack(x)
    return tf.gradients(over_rows(x, lambda i, y: y * rows.read(i) + rows.read(i // 2) + rows.read(0), x[0]), x)[0]


def numbers_under_cond(x):
    return over_rows(x, append_on_odd_trips(lambda i: x[i]), growing(tf.float32)).stack()


def strings_under_cond(x):
    return over_rows(x, append_on_odd_trips(lambda i: tf.as_string(x[i])), growing(tf.string)).stack()


def map_to_strings(x):
    return tf.map_fn(tf.as_string, x[:, 0], fn_output_signature=tf.string)


def ragged_numbers(x, convert=tf.identity):
    items = growing(convert(x).dtype, infer_shape=False, element_shape=[None])
    return over_rows(x, lambda i, items: items.write(i, convert(x[i, : i % 3])), items).concat()


def ragged_strings(x):
    return ragged_numbers(x, tf.as_string)


@pytest.mark.parametrize("functional", [True, False])
@pytest.mark.parametrize(
    "program",
    [
        scan_gradient,
        gradient_of_several_reads,
        numbers_under_cond,
        strings_under_cond,
        map_to_strings,
        ragged_numbers,
        ragged_strings,
    ],
)
def test_no_trip_visits_a_whole_list(program, functional, request):
    if not functional:
        v1.disable_control_flow_v2()
        request.addfinalizer(v1.enable_control_flow_v2)
    rows = np.random.default_rng(0).random((7, 4), np.float32)
    with tf.Graph().as_default() as graph, tensorflow_session() as session:
        y = tf.identity(program(v1.placeholder(tf.float32, [None, 4], "x")), "y")
        expected = session.run(y, {"x:0": rows})
    model = gk.compile(graph.as_graph_def(), outputs=["y"])
    assert_same([model(rows), model(rows)], [expected] * 2)
    loops = [op for op in model._executable._planned.walk() if op.kind is WHILE]
    for op in (op for loop in loops for op in operations_in(loop.regions[1])):
        assert op.kind not in (WHILE, lists.LIST_NEW, lists.LIST_STACK, lists.LIST_SPLIT)
        assert op.kind not in (lists.LIST_SET, lists.LIST_RESIZE) or 0 in op.attrs[CONSUMES]
