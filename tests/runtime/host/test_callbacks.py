"""PyFunc and its siblings. What takes an `engine` from ENGINES also runs on TensorFlow."""

import gc
import weakref

import numpy as np
import pytest

import graphkiln as gk
from graphkiln import errors
from graphkiln.ir.types import F32
from support.engines import ENGINES, TARGETS, session_on
from support.graph_builder import Graph, Tensor

on_all = pytest.mark.parametrize("engine", ENGINES)
on_ours = pytest.mark.parametrize("engine", TARGETS)


def call(engine, function, result_dtypes, *arguments, op_type="PyFunc"):
    g = Graph()
    results = g.py_func(function, [g.const(a, a.dtype) for a in arguments], result_dtypes, op_type)
    with session_on(engine, g) as session:
        return session.run(results)


@on_all
@pytest.mark.parametrize("op_type", ["PyFunc", "PyFuncStateless", "EagerPyFunc"])
def test_arrays_go_in_and_out(engine, op_type):
    x = np.float32([[1, 2], [3, 4]])
    total, product = call(engine, lambda a, b: [a + b, a * b], [np.float32] * 2, x, x.T, op_type=op_type)
    assert (total.tolist(), product.tolist()) == ((x + x.T).tolist(), (x * x.T).tolist())


@on_all
def test_rank_zero_arrives_as_a_scalar(engine):
    seen = []
    assert call(engine, lambda *a: seen.extend(a), [], np.array(2, np.int32), np.array(b"a\0", object)) is None
    assert [(type(a), a) for a in seen] == [(np.int32, 2), (bytes, b"a\0")]


@on_all
def test_python_values_as_results(engine):
    dtypes = [np.float64, np.int64, bool, object, np.float64]
    *scalars, matrix = call(engine, lambda: (1.5, 2, True, "é", [[1.0], [2.0]]), dtypes)
    assert (scalars, matrix.tolist()) == ([1.5, 2, True, "é".encode()], [[1], [2]])


@on_all
def test_only_the_eager_op_casts(engine):
    result = call(engine, lambda a: a.numpy().sum() * 1.5, [np.float32], np.int32([1, 2]), op_type="EagerPyFunc")
    assert (result, result.dtype) == (4.5, np.float32)
    with pytest.raises(errors.InvalidArgumentError, match=r"0-th value returned by .* is double, but expects float"):
        call(engine, lambda: 1.5, [np.float32])


@on_all
def test_results_that_do_not_fit(engine):
    with pytest.raises(errors.InvalidArgumentError, match="returns 1 values, but expects to see 2 values"):
        call(engine, lambda: 1.5, [np.float64] * 2)
    with pytest.raises(errors.InvalidArgumentError, match="returns 0 values, but expects to see 1 values"):
        call(engine, lambda: None, [np.float64])
    with pytest.raises(errors.InternalError, match="Unsupported object type dict"):
        call(engine, lambda: {"a": 1}, [np.float64])


@on_all
@pytest.mark.parametrize(
    ("raised", "expected"),
    [
        (ValueError, errors.InvalidArgumentError),
        (TypeError, errors.InvalidArgumentError),
        (UnicodeError, errors.InvalidArgumentError),
        (StopIteration, errors.OutOfRangeError),
        (MemoryError, errors.ResourceExhaustedError),
        (NotImplementedError, errors.UnimplementedError),
        (KeyError, errors.UnknownError),
        (errors.NotFoundError, errors.UnknownError),
    ],
)
def test_exceptions_become_error_classes(engine, raised, expected):
    def the_users_function():
        raise raised("blah")

    with pytest.raises(expected, match=f"(?s){raised.__name__}: .?blah.*in the_users_function") as caught:
        call(engine, the_users_function, [])
    assert engine == "tensorflow" or type(caught.value.__cause__) is raised


@on_all
def test_a_callback_runs_on_each_trip_of_a_loop(engine):
    g, seen = Graph(), []
    below_three = g.function("test", [np.int32], lambda f, i: f.op("Less", i, f.const(3, np.int32)))
    step = g.function("step", [np.int32], lambda f, i: f.py_func(lambda n: seen.append(n) or n + 1, [i], [np.int32]))
    y = g.op("While", [g.const(0, np.int32)], cond=below_three, body=step)
    with session_on(engine, g) as session:
        assert (session.run(y), seen) == (3, [0, 1, 2])


@on_all
def test_a_callback_on_a_missing_device(engine):
    g = Graph()
    y = g.py_func(lambda: 1.0, [], [np.float64], device="/device:GPU:0")
    refused = pytest.raises(errors.InvalidArgumentError, match="Cannot assign a device")
    with session_on(engine, g, soft_placement=False) as session, refused:
        session.run(y)


@on_ours
def test_a_callback_cannot_change_feeds_or_earlier_results(engine):
    kept = np.zeros(2, np.float32)

    def meddle(x):
        x += 1
        kept[:] = x
        return kept

    for shape in ([2], None):
        g = Graph()
        x = g.placeholder("x", shape)
        model = gk.compile(
            g.proto, outputs=[g.py_func(meddle, [x], [np.float32]), x], py_funcs=g.py_funcs, target=engine
        )
        feed = np.float32([1, 2])
        first = model(feed)
        model(feed * 10)
        assert [a.tolist() for a in (*first, feed)] == [[2, 3], [1, 2], [1, 2]]


@on_ours
def test_a_callback_may_call_its_own_model(engine):
    g = Graph()
    n = g.placeholder("n", [], np.int64)
    y = g.op("Mul", n, g.py_func(lambda k: model(k - 1) if k > 1 else 1, [n], [np.int64]))
    model = gk.compile(g.proto, outputs=[y], py_funcs=g.py_funcs, target=engine)
    assert model(5) == 120


@on_ours
def test_an_interrupt_passes_through(engine):
    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        call(engine, interrupt, [])


def test_unbound_tokens_are_reported_when_compiling():
    g = Graph()
    y = g.py_func(abs, [g.op("Neg", g.py_func(abs, [g.placeholder("x")], [np.float32]))], [np.float32])
    with pytest.raises(errors.InvalidArgumentError, match=r"py_funcs=\{.callback_0.: function, .callback_1.: "):
        gk.compile(g.proto, outputs=[y])


@on_ours
def test_a_custom_op_is_supplied_by_type(engine):
    g = Graph()
    x = g.placeholder("x", [None])
    scaled = Tensor(g.node("Scale", [x], factor=3, unused="a"), F32)
    g.node("Scale", [g.op("Neg", scaled)], factor=2, name="y")
    with pytest.raises(errors.UnimplementedError, match="Scale"):
        gk.compile(g.proto, outputs=["y"], target=engine)
    model = gk.compile(g.proto, outputs=["y"], target=engine, py_funcs={"Scale": lambda x, *, factor: x * factor})
    assert model([1, 2]).tolist() == [-6, -12]


@on_ours
def test_dropped_models_let_go_of_their_callbacks(engine):
    def build_and_run(offset):
        def add(x):
            return x + np.float32(offset)

        g = Graph()
        y = g.batch_function(lambda f, rows: f.py_func(add, [rows], [np.float32]), [g.placeholder("x", [None])])
        model = gk.compile(g.proto, outputs=[g.op("Neg", y)], py_funcs=g.py_funcs, target=engine)
        assert model([1]).tolist() == [-1 - offset]
        return weakref.ref(add)

    callbacks = [build_and_run(offset) for offset in range(10)]
    gc.collect()
    assert [reference() for reference in callbacks] == [None] * 10


COLLATZ = """
node { name: "n" op: "Placeholder"
  attr { key: "dtype" value { type: DT_INT64 } } attr { key: "shape" value { shape {} } } }
node { name: "loop" op: "While" input: "n"
  attr { key: "T" value { list { type: DT_INT64 } } }
  attr { key: "cond" value { func { name: "above_one" } } }
  attr { key: "body" value { func { name: "step" } } } }
versions { producer: 1000 }
library {
  function {
    signature { name: "above_one" input_arg { name: "n" type: DT_INT64 } output_arg { name: "go" type: DT_BOOL } }
    node_def { name: "one" op: "Const" attr { key: "dtype" value { type: DT_INT64 } }
      attr { key: "value" value { tensor { dtype: DT_INT64 tensor_shape {} int64_val: 1 } } } }
    node_def { name: "test" op: "Greater" input: "n" input: "one:output:0" attr { key: "T" value { type: DT_INT64 } } }
    ret { key: "go" value: "test:z:0" } }
  function {
    signature { name: "step" input_arg { name: "n" type: DT_INT64 } output_arg { name: "next" type: DT_INT64 } }
    node_def { name: "call" op: "PyFunc" input: "n" attr { key: "token" value { s: "collatz" } }
      attr { key: "Tin" value { list { type: DT_INT64 } } } attr { key: "Tout" value { list { type: DT_INT64 } } } }
    node_def { name: "scalar" op: "EnsureShape" input: "call:output:0"
      attr { key: "T" value { type: DT_INT64 } } attr { key: "shape" value { shape {} } } }
    ret { key: "next" value: "scalar:output:0" } }
}
"""


def test_a_host_op_runs_inside_a_native_loop():
    seen = []

    def collatz(n):
        seen.append(int(n))
        return 3 * n + 1 if n % 2 else n // 2

    model = gk.compile(COLLATZ.encode(), outputs=["loop"], py_funcs={"collatz": collatz})
    assert model.run({"n": 6}) == [1]
    assert seen == [6, 3, 10, 5, 16, 8, 4, 2]
    planned = model.ir("loop")
    assert planned.index('"prim.while"') < planned.index('handler = "py_func"')
