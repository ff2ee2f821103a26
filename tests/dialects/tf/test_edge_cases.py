"""Answers of TensorFlow's that a plain reading of NumPy or of its documents would get wrong."""

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.ir.types import I32
from support.engines import ENGINES, session_on
from support.graph_builder import Graph

NAN, INF, LEAST = np.nan, np.inf, np.finfo(np.float32).min
POOL = {"ksize": (1, 1, 2, 1), "strides": (1, 1, 2, 1), "padding": "SAME"}


def f(values):
    return np.array(values, np.float32)


def i(values):
    return np.array(values, np.int32)


def c(values):
    return np.array(values, np.complex64)


def s(values):
    return np.array(values, object)


def row(values):
    return f(values).reshape(1, 1, -1, 1)


def run(engine, op_type, operands, attrs):
    graph = Graph()
    inputs = [graph.placeholder(f"x{n}", [None] * x.ndim, x.dtype) for n, x in enumerate(operands)]
    result = graph.op(op_type, *inputs, name="op", **attrs)
    with session_on(engine, graph) as session:
        return session.run(result, dict(zip(inputs, operands)))


ANSWERS = [
    ("Div", [i([-7]), i([2])], {}, i([-3])),
    ("FloorDiv", [i([-7, -(2**31)]), i([2, -1])], {}, i([-4, -(2**31)])),
    ("FloorDiv", [f([1]), f([0.1])], {}, f([10])),
    ("FloorMod", [f([-7, 7]), f([2, -2])], {}, f([1, -1])),
    ("MulNoNan", [f([NAN]), f([0])], {}, f([0])),
    ("Cast", [f([NAN, INF, -1.9])], {"DstT": I32}, i([-(2**31), -(2**31), -1])),
    ("Relu", [f([NAN, -1])], {}, f([NAN, 0])),
    ("Round", [f([0.5, 1.5, 2.5])], {}, f([0, 2, 2])),
    ("Greater", [f([1e-39]), f([0])], {}, np.array([False])),
    ("ArgMax", [f([[1, NAN, 3, 3], [NAN] * 4]), i(1)], {}, np.array([2, 0])),
    ("MaxPool", [row([NAN, 1, -INF, -INF])], POOL, row([1, LEAST])),
    ("AvgPool", [row([1, 3, 8])], POOL, row([2, 8])),
    ("Mean", [f([]), i(0)], {}, f(NAN)),
    ("Mean", [i([2**31 - 1, 2**31 - 2]), i(0)], {}, i(2**31 - 2)),
    ("Max", [f([]), i(0)], {}, f(-INF)),
    ("Softmax", [f([[-INF, -INF]])], {}, f([[NAN, NAN]])),
    ("OneHot", [i([-1, 1, 2]), i(2), f(1), f(0)], {}, f([[0, 0], [0, 1], [0, 0]])),
    ("UnsortedSegmentMax", [f([5, 7]), i([-1, 1]), i(2)], {}, f([LEAST, 7])),
    ("SegmentMax", [f([-5, -7]), i([0, 2])], {}, f([-5, 0, -7])),
    ("Reshape", [np.zeros((0, 6), "f"), i([0, -1, 2])], {}, np.zeros((0, 3, 2), "f")),
    ("Equal", [f([1, 2]), f([1, 2, 3])], {"incompatible_shape_error": False}, np.array(False)),
    ("TanhGrad", [c([0.5 + 0.5j]), c([1])], {}, c([1 - 0.5j])),
    ("SigmoidGrad", [c([1 - 2j]), c([2 + 1j])], {}, c([6 + 8j])),
    ("ReciprocalGrad", [c([1 + 1j]), c([1])], {}, c([2j])),
    ("SqrtGrad", [f([0, 0, 2]), f([0, 1, 8])], {}, f([0, INF, 2])),
    ("RsqrtGrad", [f([INF]), f([0])], {}, f([0])),
    ("ReciprocalGrad", [f([INF]), f([0])], {}, f([0])),
    ("Betainc", [f([0, 1, 0, 0, 1, 0]), f([1, 0, 0, 1, 0, 1]), f([0.5, 0.5, 0.5, 0, 1, 2])], {}, f([1, 0, NAN] * 2)),
    ("Igamma", [f([INF]), f([2])], {}, f([0])),
    ("Zeta", [f([2, INF, INF]), f([INF, 1, 2])], {}, f([0, 1, 0])),
    ("GatherV2", [np.zeros((0, 0), "f"), i([0]), i(1)], {}, np.zeros((0, 1), "f")),
    ("GatherV2", [np.zeros((3, 0), "f"), i([5]), i(0)], {}, np.zeros((1, 0), "f")),
    ("UnsortedSegmentSum", [np.zeros((1, 0), "f"), i([5]), i(2)], {}, np.zeros((2, 0), "f")),
    ("ScatterNd", [i([[1], [2], [1]]), s([b"a", b"b", b"c"]), i([3])], {}, s([b"", b"ac", b"b"])),
    (
        "ScatterNd",
        [i([[1], [2]]), s([[b"a"], [b"b"]]), i([2, 1])],
        {"bad_indices_policy": "IGNORE"},
        s([[b""], [b"a"]]),
    ),
]

ERRORS = [
    ("FloorMod", [i([1]), i([0])], "Integer division by zero"),
    ("Pow", [i([2]), i([-1])], "Integers to negative integer powers are not allowed"),
    ("AddV2", [f([1, 2]), f([1, 2, 3])], r"Incompatible shapes: \[2\] vs. \[3\]"),
    ("GatherV2", [f([1, 2, 3]), i([0, -1]), i(0)], r"indices\[1\] = -1 is not in \[0, 3\)"),
    ("GatherNd", [f([[1, 2]]), i([[0, 2]])], r"indices\[0\] = \[0, 2\] does not index into"),
    ("ArgMax", [f([]), i(0)], "Reduction axis 0 is empty"),
    ("Sum", [f([[1]]), i([0, -2])], "duplicate dimension"),
    ("Reshape", [f([1, 2, 3]), i([2, -1])], "Input to reshape is a tensor with 3 values"),
]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("op_type", "operands", "attrs", "answer"), ANSWERS, ids=[case[0] for case in ANSWERS])
def test_answer(engine, op_type, operands, attrs, answer):
    np.testing.assert_array_equal(np.asarray(run(engine, op_type, operands, attrs)), answer, strict=True)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("op_type", "operands", "message"), ERRORS, ids=[case[0] for case in ERRORS])
def test_error_names_the_node(engine, op_type, operands, message):
    with pytest.raises(gk.errors.InvalidArgumentError, match=message) as caught:
        run(engine, op_type, operands, {})
    assert engine == "tensorflow" or "'op'" in caught.value.message


@pytest.mark.parametrize("engine", ENGINES)
def test_an_update_in_place_is_seen_by_what_runs_after_it(engine):
    g = Graph()
    fed, first = g.placeholder("x", [2]), g.const([0], np.int32)
    x = g.op("Neg", fed)
    alias, before = g.op("Identity", x), g.op("Square", x)
    added = g.op("InplaceAdd", alias, first, g.const([10]), after=[before])
    between = g.op("AddV2", x, added)
    again = g.op("InplaceSub", x, first, g.const([3]), after=[between])
    with session_on(engine, g) as session:
        found = session.run([before, between, again, x, added], {fed: [1, 2]})
    assert np.array(found).tolist() == [[1, 4], [18, -4], [6, -2], [6, -2], [6, -2]]
