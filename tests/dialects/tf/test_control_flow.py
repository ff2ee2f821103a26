"""Branches, loops and run-time specialisation, through the public interface."""

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.ir.types import F32
from support.engines import TARGETS
from support.graph_builder import Graph

pytestmark = pytest.mark.parametrize("target", TARGETS)


def compiled(graph, result, target):
    return gk.compile(graph.proto, outputs=[result.name], target=target)


def squared(g, x):
    return g.op("MatMul", x, x, name="square")


def counting_loop(g, limit, start, step):
    """`start` after `step(graph, x)` has been applied `limit` times."""
    types = [np.int32, np.int32, start.dtype]
    cond = g.function("cond", types, lambda g, i, n, x: g.op("Less", i, n))
    body = g.function("body", types, lambda g, i, n, x: [g.op("AddV2", i, g.const(1, np.int32)), n, step(g, x)])
    return g.op("While", [g.const(0, np.int32), limit, start], cond=cond, body=body)[2]


def test_a_branch_that_cannot_work_fails_only_when_taken(target):
    g = Graph()
    branches = {
        "then_branch": g.function("bad", [F32], squared),
        "else_branch": g.function("good", [F32], lambda g, x: g.op("Neg", x)),
    }
    y = g.op("If", g.placeholder("p", [], bool), [g.placeholder("x", [1, 2])], Tout=(F32,), **branches)
    model = compiled(g, y, target)
    with pytest.raises(gk.errors.InvalidArgumentError, match=r"square.*Dimensions must be equal"):
        model.run({"p": True, "x": [[1.0, 2.0]]})
    assert model.run({"p": False, "x": [[1.0, 2.0]]})[0].tolist() == [[-1, -2]]


def test_a_body_that_cannot_work_fails_only_when_entered(target):
    g = Graph()
    model = compiled(g, counting_loop(g, g.placeholder("n", [], np.int32), g.const([[1, 2]]), squared), target)
    assert model.run({"n": 0})[0].tolist() == [[1, 2]]
    with pytest.raises(gk.errors.InvalidArgumentError, match="square"):
        model.run({"n": 1})


def test_a_carried_value_may_change_extent(target):
    g = Graph()
    doubled = counting_loop(
        g,
        g.placeholder("n", [], np.int32),
        g.const([1, 2]),
        lambda g, x: g.op("ConcatV2", [x, x], g.const(0, np.int32)),
    )
    assert compiled(g, doubled, target).run({"n": 3})[0].tolist() == [1, 2] * 8


def test_a_carried_value_may_change_rank(target):
    g = Graph()
    deeper = counting_loop(g, g.placeholder("n", [], np.int32), g.const([1, 2]), lambda g, x: g.op("Pack", [x, x]))
    model = compiled(g, deeper, target)
    for count in (0, 3, 1):
        np.testing.assert_array_equal(model.run({"n": count})[0], np.broadcast_to([1, 2], (2,) * (count + 1)))


def test_ranks_and_axes_that_come_at_run_time(target):
    g = Graph()
    total = g.op("Sum", g.op("Squeeze", g.placeholder("x")), g.placeholder("axis", [], np.int32))
    model = compiled(g, g.op("Neg", total), target)
    for shape, axis in (((2, 1, 3), 0), ((2, 1, 3), 1), ((4,), 0), ((2, 2, 3), -1)):
        x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
        np.testing.assert_array_equal(model.run({"x": x, "axis": axis})[0], -x.squeeze().sum(axis), strict=True)


def test_a_failed_assertion_shows_its_data_and_does_not_stick(target):
    g = Graph()
    x = g.placeholder("x", [4])
    holds = g.op("All", g.op("Less", x, g.const(9)), g.const(0, np.int32))
    check = g.op("Assert", holds, [g.const(b"too big", object), x], name="guard")
    model = compiled(g, g.op("Identity", x, after=[check]), target)
    with pytest.raises(gk.errors.InvalidArgumentError, match=r"guard.*assertion failed: \[too big\] \[1 2.5 10...\]"):
        model.run({"x": [1, 2.5, 10, 0]})
    assert model.run({"x": [1.0, 2.0, 3.0, 4.0]})[0].tolist() == [1, 2, 3, 4]


def test_a_tensor_array_of_fixed_size_refuses_to_grow(target):
    g = Graph()
    handle, flow = g.op("TensorArrayV3", g.const(2, np.int32), dtype=F32)
    flow = g.op("TensorArrayWriteV3", handle, g.placeholder("at", [], np.int32), g.const([7, 8]), flow)
    model = compiled(g, g.op("TensorArrayGatherV3", handle, g.const([0, 1], np.int32), flow, dtype=F32), target)
    assert model.run({"at": 1})[0].tolist() == [[0, 0], [7, 8]]
    with pytest.raises(gk.errors.InvalidArgumentError, match="array is not resizeable"):
        model.run({"at": 2})


def test_an_empty_result_of_the_host_still_tells_its_other_extents(target):
    g = Graph()
    y = g.op("Reshape", g.placeholder("x"), g.const([0, -1], np.int32))
    assert compiled(g, y, target)(np.zeros((2, 0, 3), np.float32)).shape == (0, 6)
