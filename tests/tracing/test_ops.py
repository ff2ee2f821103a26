import numpy as np
import pytest

import graphkiln as gk
from graphkiln import ops
from graphkiln._tracing.running import eager
from support.traced_programs import PROGRAMS

A = np.arange(60, dtype=np.float32).reshape(3, 4, 5)
INDICES = [
    (1,), (-1, slice(None, None, -2)), (..., None, 2), (slice(1, None), 0, slice(-3, 9)), (), ([2, -1],),
    (slice(None), [[0], [3]], [1, -2]), ([0, 1], slice(None), 2), (None, ..., [4]), (A[:, :, 0] % 2 == 0,),
    (slice(None), np.array([True, False, True, True])), (np.int64(1), np.array(2)),
]  # fmt: skip


@pytest.mark.parametrize("index", INDICES, ids=str)
def test_indexing_is_numpys(index):
    np.testing.assert_array_equal(gk.function(lambda x: x[index], target="reference")(A), A[index], strict=True)


def test_indices_may_be_tensors():
    f = gk.function(lambda x, i: (x[i], x[:, i - 1 : i + 1], x[x > 57]), target="reference")
    for found, wanted in zip(f(A, np.int32(2)), (A[2], A[:, 1:3], A[A > 57])):
        np.testing.assert_array_equal(found, wanted)
    with pytest.raises(TypeError, match="valid indices"):
        gk.function(lambda x: x[1.5])(A)


def test_operators_are_numpys_with_arrays_on_either_side():
    def every(x, y):
        return [
            x + y,
            y - x,
            2 * x,
            y / x,
            x // 2,
            -7 % x,
            x**2,
            y @ x,
            -x,
            abs(x),
            (x < y) | (y >= 2) & ~(x == 3) ^ (x != y),
        ]

    x, y = np.array([[1, -2], [3, 4]], np.float32), np.array([[2, 2], [1, 5]], np.float32)
    for found, wanted in zip(gk.function(lambda x: every(x, y))(x), every(x, y), strict=True):
        np.testing.assert_allclose(found, wanted, strict=True)


def test_python_numbers_become_what_they_do_in_tensorflow():
    found = [
        ops.add(1, 2),
        ops.add(1, 2.5),
        ops.divide(1, 2),
        ops.constant(2**40),
        ops.multiply(np.ones(2), 3),
        ops.sqrt(4),
    ]
    assert [x.dtype.name for x in found] == ["int32", "float32", "float64", "int64", "float64", "float32"]
    assert ops.cast(1, ops.bfloat16).dtype.name == "bfloat16" and gk.TensorSpec([2], ops.string).shape == [2]
    with pytest.raises(TypeError, match="cannot be used as int64"):
        ops.multiply(np.arange(2), 0.5)


def test_an_op_on_arrays_is_compiled_once_for_all_sizes():
    ops.reduce_sum(ops.exp(A), 1)
    count = len(eager._kernels)
    np.testing.assert_allclose(ops.reduce_sum(ops.exp(A[:2, 1:]), 1), np.exp(A[:2, 1:]).sum(1), rtol=1e-6)
    assert len(eager._kernels) == count


@pytest.mark.parametrize("name", ["einsum of four", "elman", "nested loops", "scan", "softmax", "conv1d", "switch"])
def test_programs_give_the_same_on_arrays(name):
    function, arrays = PROGRAMS[name]
    traced = gk.function(lambda *xs: function(ops, *xs), target="reference")
    np.testing.assert_allclose(function(ops, *arrays), traced(*arrays), atol=1e-5, rtol=1e-5, strict=True)


def test_softmax_on_an_axis_of_a_tensor_of_unknown_rank_and_names():
    f = gk.function(lambda x: ops.nn.softmax(x, 0, name="shares"), [gk.TensorSpec(None)], target="reference")
    np.testing.assert_allclose(f(A / 9), np.exp(A / 9) / np.exp(A / 9).sum(0), rtol=1e-5)
    assert {"shares", "shares/Softmax"} <= {node.name for node in gk.export_graph_def(f).node}


def test_raw_ops_take_the_arguments_of_tf_raw_ops():
    top = ops.raw.TopKV2(input=[1.0, 3.0, 2.0], k=2)
    assert top.values.tolist() == [3, 2] and top.indices.tolist() == [1, 2]
    assert ops.raw.Any(input=[False, True], axis=0)
    assert [part.tolist() for part in ops.raw.Split(axis=0, value=[1, 2], num_split=2)] == [[1], [2]]
    assert ops.raw.Sum(input=[[1, 2]], axis=1).tolist() == [3]
    with pytest.raises(AttributeError, match="did you mean MatMul"):
        ops.raw.Matmul  # noqa: B018
    with pytest.raises(TypeError, match="missing a required"):
        ops.raw.MatMul(a=A[0])


@pytest.mark.parametrize("wrap", [gk.function, lambda f: f])
def test_assert(wrap):
    f = wrap(lambda x: ops.Assert(x[0] > 0, ["not positive:", x]))
    assert f(np.array([1, 2])) is None
    with pytest.raises(gk.errors.InvalidArgumentError, match=r"assertion failed: \[not positive:\] \[-1 2\]"):
        f(np.array([-1, 2]))


def test_loops_with_a_limit_and_arrays_that_grow():
    @gk.function
    def squares(limit):
        start = 0, ops.TensorArray(np.int32, 0, dynamic_size=True)
        return ops.while_loop(
            lambda *_: True, lambda i, xs: (i + 1, xs.write(i, i * i)), start, maximum_iterations=limit
        )[1].stack()

    assert squares(np.int32(4)).tolist() == [0, 1, 4, 9] and squares(np.int32(0)).tolist() == []


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (lambda x: ops.while_loop(lambda x: x[0] < 9, lambda x: ops.concat([x, x], 0), [x]), "shape_invariants"),
        (lambda x: ops.while_loop(lambda x: x[0] < 9, lambda x: (x, x), [x]), "structure of loop_vars"),
        (lambda x: ops.cond(x[0] > 0, lambda: x, lambda: 1), "same dtypes"),
        (lambda x: ops.cond(x[0] > 0, lambda: x, lambda: (x, x)), "same structure"),
        (lambda x: ops.cond(x > 0, lambda: x, lambda: x), "must be a scalar"),
        (lambda x: ops.cond(x[0] > 0, x, x), "must be a function"),
        (lambda x: ops.einsum("i,i", x), "Got 1 arguments"),
        (lambda x: ops.nn.dropout(x, 1.0), "rate in the range"),
        (lambda x: object(), "must return tensors"),
    ],
)
def test_misuse_is_explained(body, words):
    with pytest.raises(ValueError, match=words):
        gk.function(body)(A[0, 0])
