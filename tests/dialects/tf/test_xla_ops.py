"""The `Xla*` ops against NumPy. TensorFlow has no kernels for them outside XLA, so they have no draws."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import graphkiln as gk
from graphkiln._formats.schema import message_class
from graphkiln.ir.attributes import bytes_to_text
from support.graph_builder import Graph

X = np.random.default_rng(0).integers(-4, 5, (3, 4, 5)).astype(np.float32)
STARTS = np.array([[0, 1], [9, -2], [2, 3], [0, 1]], np.int32)
CASES = {}


def case(function):
    return CASES.setdefault(function.__name__, function)


def numbers(kind, **fields):
    return bytes_to_text(message_class(f"Xla{kind}DimensionNumbers")(**fields).SerializeToString())


def ints(g, *lists):
    return [g.const(items, np.int32) for items in lists]


def binary(g, op_type):
    return g.function(f"{op_type}{len(g.proto.node)}", ["float32"] * 2, lambda f, a, b: f.op(op_type, a, b))


@case
def dot(g, x):
    axes = numbers("Dot", lhs_batching_dimensions=[2], rhs_batching_dimensions=[2], **{
        f"{side}_contracting_dimensions": [1] for side in ("lhs", "rhs")
    })  # fmt: skip
    y = g.op("XlaDot", x, g.const(X[:2]), dimension_numbers=axes, precision_config="")
    return [(y, np.einsum("ikb,jkb->bij", X, X[:2]))]


@case
def convolution(g, x):
    axes = numbers(
        "Convolution", input_feature_dimension=1, input_spatial_dimensions=[2], kernel_input_feature_dimension=1,
        kernel_spatial_dimensions=[2], output_feature_dimension=2, output_spatial_dimensions=[1],
    )  # fmt: skip
    w, spread = X[:2, :, :3], np.insert(X, range(1, 5), 0, 2)
    want = np.einsum("ncpk,fck->npf", sliding_window_view(np.pad(spread, [(0, 0), (0, 0), (3, 0)])[..., :-1], 3, 2), w)
    geometries = {stride: ints(g, [stride], [[3, -1]], [2], [1], 1) for stride in (1, 2)}
    return [
        (g.op("XlaConv", x, g.const(w), *geometry, dimension_numbers=axes, precision_config=""), want[:, ::stride])
        for stride, geometry in geometries.items()
    ]


@case
def gather_moves_a_window_to_fit(g, x):
    axes = numbers("Gather", offset_dims=[0, 2], collapsed_slice_dims=[1], start_index_map=[1, 2], index_vector_dim=1)
    y = g.op("XlaGather", x, *ints(g, STARTS, [3, 1, 2]), dimension_numbers=axes, indices_are_sorted=False)
    return [(y, np.stack([X[:, i, j : j + 2] for i, j in STARTS.clip(0, 3)], 1))]


@case
def scatter_drops_a_window_that_does_not_fit(g, x):
    axes = {"update_window_dims": [1, 2], "inserted_window_dims": [1], "scattered_dims_to_operand_dims": [1, 2]}
    attrs = {"dimension_numbers": numbers("Scatter", **axes, index_vector_dim=1), "indices_are_sorted": False}
    updates, pairs = X.reshape(4, 3, 5)[..., :2], []
    for op_type, function in (("AddV2", np.add), ("Sub", np.subtract)):
        want = X.copy()
        for (i, j), update in zip(STARTS[[0, 2, 3]], updates[[0, 2, 3]]):
            want[:, i, j : j + 2] = function(want[:, i, j : j + 2], update)
        y = g.op("XlaScatter", x, *ints(g, STARTS), g.const(updates), update_computation=binary(g, op_type), **attrs)
        pairs.append((y, want))
    return pairs


@case
def pad(g, x):
    y = g.op("XlaPad", x, g.const(7), *ints(g, [1, -1, 0], [0, 0, 2], [0, 1, 0]))
    return [(y, np.pad(np.insert(X, [1, 2, 3], 7, 1)[:, 1:], [(1, 0), (0, 0), (0, 2)], constant_values=7))]


@case
def reductions(g, x):
    def reduced(op_type):
        return g.op("XlaReduce", x, g.const(2), dimensions_to_reduce=(0, 2), reducer=binary(g, op_type))

    def running(padding):
        geometry = ints(g, [1, 1, 5], *[[1, 1, 1]] * 3, [[0, 0], [0, 0], padding])
        return g.op("XlaReduceWindow", x, g.const(0), *geometry, computation=binary(g, "AddV2"))

    return [
        *[(reduced("Maximum"), X.max((0, 2), initial=2)), (reduced("Sub"), 2 - X.sum((0, 2)))],
        *[(running([4, 0]), X.cumsum(2)), (running([0, 4]), X[..., ::-1].cumsum(2)[..., ::-1])],
        (running([4, 1]), np.concatenate([X.cumsum(2), X[..., 1:].sum(2, keepdims=True)], 2)),
    ]


@case
def select_and_scatter(g, x):
    operands = [*ints(g, [1, 4, 1], [1, 1, 1], [[0, 0]] * 3), g.const(X[:, :1]), g.const(1)]
    return [
        (
            g.op("XlaSelectAndScatter", x, *operands, select=binary(g, op_type), scatter=binary(g, "AddV2")),
            1 + X[:, :1] * (np.arange(4)[:, None] == best(X, 1, keepdims=True)),
        )
        for op_type, best in (("GreaterEqual", np.argmax), ("LessEqual", np.argmin))
    ]


@case
def sorts(g, x):
    def by_magnitude_then_down(f, a, b):
        first, second = f.op("Abs", a), f.op("Abs", b)
        tie = f.op("LogicalAnd", f.op("Equal", first, second), f.op("Greater", a, b))
        return f.op("LogicalOr", f.op("Less", first, second), tie)

    comparator = g.function("order", ["float32"] * 2, by_magnitude_then_down)
    y = g.op("XlaVariadicSort", [x], *ints(g, 1), comparator=comparator, is_stable=True)
    return [(y, np.take_along_axis(X, np.lexsort([-X, abs(X)], 1), 1)), (g.op("XlaSort", x), np.sort(X))]


@case
def precision(g, x):
    y = g.op("XlaReducePrecision", g.op("Mul", x, g.const(20001.7)), exponent_bits=5, mantissa_bits=10)
    with np.errstate(over="ignore"):
        return [(y, (X * np.float32(20001.7)).astype(np.float16))]


@case
def control_flow(g, x):
    double = g.function("double", ["float32"], lambda f, a: f.op("AddV2", a, a))
    negate = g.function("negate", ["float32"], lambda f, a: f.op("Neg", a))
    small = g.function("small", ["float32"], lambda f, a: f.op("Less", f.op("Max", a, *ints(f, [0, 1, 2])), f.const(9)))
    y = g.op("XlaIf", g.const(False, bool), [x], then_branch=double, else_branch=negate, Tout=(x.dtype,))
    return [(y, -X), (g.op("XlaWhile", [x], cond=small, body=double), 4 * X)]


def run(g, outputs, target="reference"):
    return gk.compile(g.proto, inputs=["x"], outputs=[y.name for y in outputs], target=target).run({"x": X})


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(("target", "shape"), [("reference", X.shape), ("cpu", [None, 4, 5])])
def test_op(name, target, shape):
    g = Graph()
    outputs, wanted = zip(*CASES[name](g, g.placeholder("x", shape)))
    for got, want in zip(run(g, outputs, target), wanted, strict=True):
        np.testing.assert_array_equal(got, want.astype(np.float32), strict=True)


def test_a_comparator_of_two_different_keys_is_refused():
    g = Graph()
    comparator = g.function("order", ["float32"] * 2, lambda f, a, b: f.op("Less", a, f.op("Abs", b)))
    y = g.op("XlaVariadicSort", [g.placeholder("x", X.shape)], *ints(g, 1), comparator=comparator, is_stable=True)
    with pytest.raises(gk.errors.UnimplementedError, match="comparator"):
        run(g, [y])
