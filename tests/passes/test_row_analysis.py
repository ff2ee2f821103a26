"""The proof that rows are independent: what it accepts, what it blames, and that what it accepts is true."""

import os
import random

import numpy as np
import pytest

import graphkiln as gk
from graphkiln._batching import prove_rows
from graphkiln.runtime.batching.requests import RowLayout, _deal
from support.graph_builder import Graph, element, shape_attr


def ints(g, value):
    return g.const(value, np.int32)


def reshape(g, x, *shape, **options):
    return g.op("Reshape", x, g.op("Pack", [ints(g, n) if isinstance(n, int) else n for n in shape]), **options)


def transpose(g, x, *perm):
    return g.op("Transpose", x, ints(g, perm))


def rows_of(g, x, **options):
    return g.op("GatherV2", g.op("Shape", x), ints(g, 0), ints(g, 0), **options)


def over_images(g, op_type, x, *filters, **options):
    return g.op(op_type, reshape(g, x, -1, 2, 3, 1), *filters, strides=(1,) * 4, padding="SAME", **options)


def time_major(g, x):
    flat = g.op("MatMul", reshape(g, transpose(g, x, 1, 0, 2), -1, 3), g.const(np.arange(9).reshape(3, 3)))
    return transpose(g, reshape(g, g.op("AddV2", flat, g.const([1, 2, 3])), 2, -1, 3), 1, 0, 2)


def recurrent(g, x, mixes=False):
    """Runs over the second axis, and keeps each state in a list."""
    any_shape, f32 = ints(g, [-1, 3]), element(np.float32)
    steps = g.op("TensorListFromTensor", transpose(g, x, 1, 0, 2), any_shape)
    kept = g.op("TensorListReserve", any_shape, ints(g, 2), element_dtype=f32)
    zeros = g.op("Fill", g.op("Pack", [rows_of(g, x), ints(g, 3)]), g.const(0))
    carried = [ints(g, 0), zeros, steps, kept]

    def body(f, i, state, steps, kept):
        state = f.op("Cumsum", state, ints(f, 0 if mixes else 1), name="culprit")
        state = f.op("AddV2", state, f.op("TensorListGetItem", steps, i, ints(f, [-1, 3]), element_dtype=f32))
        return [f.op("AddV2", i, ints(f, 1)), state, steps, f.op("TensorListSetItem", kept, i, state)]

    types = [tensor.dtype for tensor in carried]
    cond = g.function("cond", types, lambda f, i, *_: f.op("Less", i, ints(f, 2)))
    kept = g.op("While", carried, cond=cond, body=g.function("body", types, body))[3]
    return transpose(g, g.op("TensorListStack", kept, any_shape, element_dtype=f32), 1, 0, 2)


def branching(g, x, reduction, asserts):
    holds = g.op(reduction, g.op("Less", x, g.const(100)), ints(g, [0, 1, 2]), name="culprit")

    def otherwise(f, holds, x):
        return f.op("Neg", x, after=[f.op("Assert", holds, [x])] if asserts else [])

    types = [np.bool_, np.float32]
    branches = {"then_branch": g.function("fine", types, lambda f, _, x: f.op("Identity", x))}
    branches["else_branch"] = g.function("otherwise", types, otherwise)
    if asserts:
        g.proto.library.function[-1].control_ret["check"] = g.proto.library.function[-1].node_def[0].name
        g.proto.library.function[-1].signature.control_output.append("check")
    return g.op("If", holds, [holds, x], Tout=(x.dtype,), **branches)


def hashed(g, x):
    return g.op("StringToHashBucketFast", g.op("AsString", x), num_buckets=1000)


def mapped(g, x, row=lambda f, x, i, own: own, start=0, place=lambda f, i: i):
    """`tf.map_fn`. `row` gives what is stored from all the rows, the number of the one at hand, and that one."""
    shape, f32, count = ints(g, [2, 3]), element(np.float32), rows_of(g, x, name="culprit_count")
    kept = g.op("TensorListReserve", shape, count, element_dtype=f32)
    carried = [ints(g, start), count, x, g.op("TensorListFromTensor", x, shape), kept]

    def body(f, i, count, x, rows, kept):
        own = f.op("TensorListGetItem", rows, i, ints(f, [2, 3]), element_dtype=f32)
        kept = f.op("TensorListSetItem", kept, place(f, i), f.op("Cumsum", row(f, x, i, own), ints(f, 0)))
        return [f.op("AddV2", i, ints(f, 1)), count, x, rows, kept]

    types = [tensor.dtype for tensor in carried]
    cond = g.function("cond", types, lambda f, i, count, *_: f.op("Less", i, count))
    kept = g.op("While", carried, cond=cond, body=g.function("body", types, body), name="culprit")[4]
    return g.op("TensorListStack", kept, shape, element_dtype=f32)


INDEPENDENT = {
    "softmax": lambda g, x: g.op("Softmax", x),
    "attention": lambda g, x: g.op("BatchMatMulV2", x, x, adj_y=True),
    "flattened": lambda g, x: reshape(g, g.op("Neg", reshape(g, x, -1)), rows_of(g, x), 6),
    "rows come out flat": lambda g, x: reshape(g, x, -1, 3),
    "rows come out last": lambda g, x: transpose(g, x, 2, 1, 0),
    "time-major": time_major,
    "top k": lambda g, x: g.op("TopKV2", x, ints(g, 2))[0],
    "argmax": lambda g, x: g.op("ArgMax", x, ints(g, 1)),
    "pooling": lambda g, x: over_images(g, "MaxPool", x, ksize=(1, 2, 2, 1)),
    "convolution": lambda g, x: over_images(g, "Conv2D", x, g.const(np.ones((2, 2, 1, 2)))),
    "tiled constant": lambda g, x: g.op("Tile", g.const([[1, 2]]), g.op("Pack", [rows_of(g, x), ints(g, 1)])),
    "constant": lambda g, x: g.const([1, 2]),
    "recurrent": recurrent,
    "assertion": lambda g, x: branching(g, x, "All", asserts=True),
    "strings": hashed,
    "map": mapped,
}

MIXING = {
    "mean": lambda g, x: g.op("Sub", x, g.op("Mean", x, ints(g, 0), name="culprit")),
    "running total": lambda g, x: g.op("Cumsum", x, ints(g, 0), name="culprit"),
    "reversed": lambda g, x: g.op("ReverseV2", x, ints(g, [0]), name="culprit"),
    "all pairs": lambda g, x: g.op("MatMul", *[reshape(g, x, -1, 6)] * 2, transpose_b=True, name="culprit"),
    "scrambling reshape": lambda g, x: reshape(g, transpose(g, x, 1, 0, 2), -1, 2, 3, name="culprit"),
    "interleaved": lambda g, x: reshape(g, transpose(g, x, 1, 0, 2), -1, 3, name="culprit"),
    "stacked twice": lambda g, x: g.op("ConcatV2", [x, x], ints(g, 0), name="culprit"),
    "number of rows": lambda g, x: g.op("Mul", x, g.op("Cast", rows_of(g, x, name="culprit"), DstT=x.dtype)),
    "row numbers": lambda g, x: g.op("Range", ints(g, 0), rows_of(g, x), ints(g, 1), name="culprit"),
    "first row": lambda g, x: g.op("GatherV2", x, ints(g, [0]), ints(g, 0), name="culprit"),
    "fixed number of rows": lambda g, x: g.op("AddV2", x, g.const(np.ones((4, 2, 3))), name="culprit"),
    "random": lambda g, x: g.op("Mul", x, g.op("RandomUniform", ints(g, []), dtype=x.dtype, name="culprit")),
    "branch on all rows": lambda g, x: branching(g, x, "All", asserts=False),
    "assertion on any row": lambda g, x: branching(g, x, "Any", asserts=True),
    "recurrent": lambda g, x: recurrent(g, x, mixes=True),
    "map of places": lambda g, x: mapped(g, x, lambda f, x, i, own: f.op("Mul", own, f.op("Cast", i, DstT=x.dtype))),
    "map of all rows": lambda g, x: mapped(g, x, lambda f, x, *_: f.op("Sum", x, ints(f, 0), name="culprit")),
    "map that skips a row": lambda g, x: mapped(g, x, start=1),
    "map into one place": lambda g, x: mapped(g, x, place=lambda f, i: ints(f, 0)),
    "where": lambda g, x: g.op("Where", x, name="culprit"),
    "callback": lambda g, x: g.py_func(lambda x: x, [x], [np.float32], name="culprit"),
}


def compiled(build):
    g = Graph()
    y = build(g, g.placeholder("x", [None, 2, 3]))
    return gk.compile(g.proto, ["x"], [y.name], target="reference", py_funcs=g.py_funcs)


def assert_rows_are_independent(model, layout):
    sizes = [1, 3, 2]
    requests = [np.random.default_rng(size).integers(-9, 9, (size, 2, 3)).astype(np.float32) for size in sizes]
    for request, part in zip(requests, _deal(model(np.concatenate(requests)), layout.result_axes[0], sizes)):
        np.testing.assert_allclose(part, model(request), rtol=1e-6, strict=True)


@pytest.mark.parametrize("name", INDEPENDENT)
def test_independent_rows_are_proved(name):
    model = compiled(INDEPENDENT[name])
    layout = prove_rows(model)
    assert isinstance(layout, RowLayout), layout
    assert_rows_are_independent(model, layout)


@pytest.mark.parametrize("name", MIXING)
def test_the_op_that_mixes_rows_is_named(name):
    assert "culprit" in prove_rows(compiled(MIXING[name]))


@pytest.mark.oracle
@pytest.mark.parametrize("has_tensor_arrays", [False, True])
def test_tensorflows_own_map_over_encoded_images_is_proved(has_tensor_arrays, monkeypatch):
    tf = pytest.importorskip("tensorflow")
    from tensorflow.python.ops import control_flow_util

    monkeypatch.setattr(control_flow_util, "ENABLE_CONTROL_FLOW_V2", not has_tensor_arrays)
    with tf.Graph().as_default() as graph:
        files = tf.compat.v1.placeholder(tf.string, [None])
        y = tf.map_fn(lambda x: tf.image.resize(tf.io.decode_jpeg(x, 3), [2, 2]), files, fn_output_signature=tf.float32)
    assert has_tensor_arrays == any(op.type == "TensorArrayV3" for op in graph.get_operations())
    assert prove_rows(gk.compile(graph, outputs=[y.name], target="reference")) == RowLayout((True,), (0,))


def test_dilation_by_space_to_batch_is_proved_for_any_length():
    g = Graph()
    block, none = ints(g, [2]), ints(g, [[0, 0]])
    spread = g.op("SpaceToBatchND", g.placeholder("x", [None, None, 3]), block, none)
    g.op("BatchToSpaceND", g.op("Cumsum", spread, ints(g, 1)), block, none)
    model = gk.compile(g.proto, target="reference")
    assert prove_rows(model) == RowLayout((True,), (0,))
    assert_rows_are_independent(model, prove_rows(model))


def test_a_variable_that_is_written_is_not_batched():
    g = Graph()
    x, calls = g.placeholder("x", [None]), g.resource_variable("calls", 0)
    g.op("Identity", x, name="y", after=[g.op("AssignAddVariableOp", calls, g.const(1), name="count")])
    assert "'count'" in prove_rows(gk.compile(g.proto, ["x"], ["y"], init=["calls/init"], target="reference"))


def test_an_input_of_fixed_size_says_how_to_open_it():
    g = Graph()
    g.op("Neg", g.op("Placeholder", name="x", dtype=element(np.float32), shape=shape_attr([1, 4])))
    assert "shapes=" in prove_rows(gk.compile(g.proto, target="reference"))
    assert prove_rows(gk.compile(g.proto, shapes={"x": [None, 4]}, target="reference")) == RowLayout((True,), (0,))


def random_program(dice):
    """Moves, reshapes and combines along any axis. Each extent is a number, and whether the rows multiply it."""

    def build(g, x):
        count, shape, earlier = rows_of(g, x), [(1, True), (2, False), (3, False)], {}

        def reshaped(x):
            return reshape(g, x, *(g.op("Mul", count, ints(g, n)) if has_rows else n for n, has_rows in shape))

        for _ in range(dice.randint(2, 7)):
            earlier.setdefault(tuple(shape), x)
            axis, step = dice.randrange(len(shape)), dice.choice("ttrrrrasvcgb")
            if step == "t":
                perm = dice.sample(range(len(shape)), len(shape))
                x, shape = transpose(g, x, *perm), [shape[axis] for axis in perm]
            elif step == "r":
                factors = [(n // k, False) for n, _ in shape for k in [2 if n % 2 == 0 else 1]]
                factors += [(2, False) for n, _ in shape if n % 2 == 0] + [(1, True) for _, rows in shape if rows]
                shape = [(1, False)] * dice.randint(1, 3)
                for n, has_rows in factors:
                    at = dice.randrange(len(shape))
                    shape[at] = shape[at][0] * n, shape[at][1] or has_rows
                x = reshaped(x)
            elif step == "a":
                x = g.op("AddV2", g.op("Mul", x, g.const(2)), earlier[tuple(shape)])
            elif step == "s":
                x = g.op("Cumsum", x, ints(g, axis))
            elif step == "v":
                x = g.op("ReverseV2", x, ints(g, [axis]))
            elif step == "c":
                x, shape[axis] = (
                    g.op("ConcatV2", [x, g.op("Neg", x)], ints(g, axis)),
                    (2 * shape[axis][0], shape[axis][1]),
                )
            elif step == "g":
                x, shape[axis] = g.op("GatherV2", x, ints(g, [0, 0]), ints(g, axis)), (2, False)
            else:
                x = g.op("Sub", x, g.op("Max", x, ints(g, axis), keep_dims=True))
        return x

    return build


def test_whatever_is_proved_is_true():
    """GRAPHKILN_TEST_DRAWS multiplies the number of programs."""
    proved, programs = 0, 80 * int(os.environ.get("GRAPHKILN_TEST_DRAWS", 1))
    for seed in range(programs):
        model = compiled(random_program(random.Random(seed)))
        if isinstance(layout := prove_rows(model), RowLayout):
            assert_rows_are_independent(model, layout)
            proved += 1
    assert 0.2 < proved / programs < 0.8
